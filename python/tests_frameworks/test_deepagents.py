import pytest
from deep_agent import work
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_tests.integration_tests import SandboxIntegrationTests

import toolcell
from toolcell.deepagents import CellBackend


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        with toolcell.Cell(tmp_path_factory.mktemp("work"), mode="acceptEdits") as cell:
            yield CellBackend(cell)


class ScriptedModel(BaseChatModel):
    calls: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        results = [message.text for message in messages if message.type == "tool"]
        calls = [{"name": name, "args": args, "id": name} for name, args in self.calls]
        reply = AIMessage("\n".join(results), tool_calls=[] if results else calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def test_the_example_works_under_the_projects_rules(project):
    calls = [
        ("write_file", {"file_path": f"{project}/made", "content": "text"}),
        ("read_file", {"file_path": f"{project}/.env"}),
        ("execute", {"command": "cat .env"}),
    ]
    said = work(ScriptedModel(calls=calls), "Go")
    assert "Read(.env)" in said and "made-up-secret" not in said
    assert (project / "made").read_text() == "text"
