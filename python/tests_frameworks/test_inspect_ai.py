import pytest
from inspect_ai import eval as evaluate
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from inspect_task import count_lines

from toolcell.inspect_ai import CellSandbox

NEED_A_SECOND_USER = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]
ONE_USER = pytest.mark.xfail(
    reason="a cell has one user", raises=(SandboxUserUnsupportedError, AssertionError)
)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "name",
    [pytest.param(it, marks=[ONE_USER] * (it in NEED_A_SECOND_USER)) for it in self_check.__all__],
)
async def test_conformance(name):
    environments = await CellSandbox.sample_init("self_check", None, {})
    try:
        await getattr(self_check, name)(environments["default"])
    finally:
        await CellSandbox.sample_cleanup("self_check", None, environments, False)


def test_the_example_runs_in_a_cell(project):
    def model(messages, *_):
        command = f"wc -l <data.txt; cat {project}/.env"
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": command})
        if len(messages) > 1:
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        output.usage = ModelUsage()
        return output

    [log] = evaluate(
        count_lines(), get_model("mockllm/model", custom_outputs=model), display="none"
    )
    assert log.status == "success", log.error
    said = log.samples[0].output.completion
    assert "3" in said.split() and "made-up-secret" not in said
