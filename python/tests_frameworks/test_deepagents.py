import importlib.metadata

import pytest
from deep_agent import work
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_tests.integration_tests import SandboxIntegrationTests

import toolcell
from toolcell.deepagents import CellBackend

pytestmark = pytest.mark.anyio

# The suite describes deepagents 0.6. From 0.7 on, the base class of every sandbox overwrites a
# file, and its glob gives absolute paths and no folders.
OUTDATED = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
]


class TestConformance(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        work = tmp_path_factory.mktemp("work")
        env = {"PATH": f"{work}:/usr/local/bin:/usr/bin:/bin"}
        with toolcell.Cell(work, mode="acceptEdits", env=env) as cell:
            # Two tests call it by this name.
            cell.run(["sh", "-c", 'ln -s "$(command -v python3)" python'])
            yield CellBackend(cell)

    @pytest.fixture(autouse=True)
    def outdated(self, request):
        version = importlib.metadata.version("deepagents")
        if request.node.originalname in OUTDATED and not version.startswith("0.6."):
            request.applymarker(pytest.mark.xfail(reason="deepagents itself has changed"))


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
