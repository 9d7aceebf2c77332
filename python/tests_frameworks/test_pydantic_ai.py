import pytest
from pydantic_agent import work
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from toolcell.pydantic_ai import CellWorkspace


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    async def fresh_backend(self, tmp_path):
        made = []
        yield lambda: made.append(CellWorkspace(tmp_path)) or made[-1]
        for backend in made:
            await backend.aclose()

    @pytest.fixture
    def backend(self, fresh_backend):
        return fresh_backend()

    @pytest.fixture
    def attach_backend(self):
        return CellWorkspace

    @pytest.fixture
    def destroy_environment(self):
        return CellWorkspace.aclose


@pytest.mark.anyio
async def test_the_example_works_under_the_projects_rules(project):
    def model(messages, _):
        if len(messages) > 1:
            return ModelResponse([TextPart(messages[-1].parts[0].content)])
        command = "touch made; f=.e; cat ${f}nv"
        return ModelResponse([ToolCallPart("shell", {"command": command})])

    said = await work(FunctionModel(model), "Go")
    assert "Read(.env)" in said and "made-up-secret" not in said
    assert (project / "made").exists()
