import asyncio
import inspect
import os
import signal

import pytest

import toolcell
from support import ASK_TOUCH, FIX, FIXED, IS_SLEEPER_GONE, RUN_TESTS, SLEEPER, TOUCH, wait_until

pytestmark = pytest.mark.anyio


def asking(workdir, approve, **options):
    return toolcell.AsyncCell(
        workdir, mode="acceptEdits", settings=ASK_TOUCH, approve=approve, **options
    )


async def test_both_cells_have_one_interface():
    for name, method in inspect.getmembers(toolcell.Cell, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            twin = inspect.signature(getattr(toolcell.AsyncCell, name))
            assert list(twin.parameters) == list(inspect.signature(method).parameters)


async def test_a_bug_is_planned_and_then_fixed(project):
    async with toolcell.AsyncCell(project, mode="plan") as cell:
        assert "Edit" in [tool.name for tool in await cell.tools()]
        assert (await cell.check("Edit", FIX)).decision == "deny"
        await cell.set_mode("acceptEdits")
        await cell.call("Read", {"file_path": "stats.py"})
        await cell.call("Edit", FIX)
        assert not (await cell.call("Bash", RUN_TESTS)).is_error
    assert (project / "stats.py").read_text() == FIXED


async def test_concurrent_calls_share_a_socket(socket_path, workdir):
    async with (
        toolcell.AsyncServer(socket=socket_path) as server,
        toolcell.AsyncCell(workdir, server=server) as cell,
    ):
        calls = [cell.call("Bash", {"command": f"echo {number}"}) for number in range(50)]
        printed = [int(result.data["stdout"]) for result in await asyncio.gather(*calls)]
    assert printed == list(range(50))


async def test_a_long_answer_arrives_whole(workdir):
    (workdir / "long").write_text(("x" * 90 + "\n") * 900)
    async with toolcell.AsyncCell(workdir) as cell:
        assert (await cell.call("Read", {"file_path": "long"})).text.count("x" * 90) == 900


async def test_cancelling_the_task_ends_the_command_and_cancelling_the_cell_returns(workdir):
    output = asyncio.Queue()
    async with toolcell.AsyncCell(workdir, mode="acceptEdits") as cell:
        call = asyncio.create_task(cell.call("Bash", SLEEPER, on_output=output.put))
        assert await output.get() == toolcell.Output("stdout", "started\n")
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert not (await cell.call("Bash", IS_SLEEPER_GONE)).is_error

        result = await cell.call("Bash", SLEEPER, on_output=lambda _: cell.cancel())
        assert result.data["cancelled"]


async def test_a_cancelled_open_leaves_no_cell(workdir):
    async with toolcell.AsyncServer() as server:
        opening = asyncio.create_task(toolcell.AsyncCell(workdir, server=server).open())
        await asyncio.sleep(0)
        opening.cancel()
        with pytest.raises(asyncio.CancelledError):
            await opening
        with pytest.raises(toolcell.RequestError, match="cell-1"):
            while True:
                await server.transport.request("job/list", {"cell_id": "cell-1"})


async def test_jobs(workdir):
    async with toolcell.AsyncCell(workdir, mode="acceptEdits") as cell:
        job = {"command": "read; stty size; sleep 50", "run_in_background": True, "pty": True}
        job_id = (await cell.call("Bash", job)).data["job_id"]
        await cell.job_resize(job_id, rows=31, cols=101)
        await cell.job_input(job_id, "\n")
        while "31 101" not in (await cell.job_output(job_id, wait_ms=100)).output:
            await asyncio.sleep(0.01)
        assert [job.running for job in await cell.job_list()] == [True]
        assert not (await cell.job_stop(job_id)).running


async def say_yes(_):
    return True


async def talk_nonsense(_):
    return "yes"


async def fail(_):
    raise RuntimeError


async def give_up(_):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("approve", "allowed"),
    [
        (say_yes, True),
        (lambda _: True, True),
        (talk_nonsense, False),
        (fail, False),
        (give_up, False),
    ],
)
async def test_only_a_yes_allows(workdir, approve, allowed):
    async with asking(workdir, approve) as cell:
        assert (await cell.call("Bash", TOUCH)).is_error != allowed
    assert (workdir / "made").exists() == allowed


async def test_a_withdrawn_question_cancels_its_callback(workdir):
    cancelled = asyncio.Queue()

    async def ponder(question):
        try:
            await asyncio.sleep(50)
        finally:
            cancelled.put_nowait(question)

    async with asking(workdir, ponder, approval_timeout_ms=100) as cell:
        assert (await cell.call("Bash", TOUCH)).is_error
        assert (await asyncio.wait_for(cancelled.get(), 20)).withdrawn.is_set()


async def test_a_waiting_call_learns_that_the_server_died(workdir):
    async with (
        toolcell.AsyncServer() as server,
        toolcell.AsyncCell(workdir, server=server, mode="acceptEdits") as cell,
    ):
        call = asyncio.create_task(cell.call("Bash", SLEEPER))
        await asyncio.to_thread(wait_until, (workdir / "started").exists)
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(toolcell.ConnectionLost, match="killed by signal 9"):
            await call


async def test_a_failed_open_is_a_typed_error(workdir):
    with pytest.raises(toolcell.RequestError) as refused:
        await toolcell.AsyncCell(workdir / "missing").open()
    assert refused.value.kind == "invalid_workdir"
