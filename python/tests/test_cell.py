import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

import toolcell
from support import FIX, FIXED, IS_SLEEPER_GONE, RUN_TESTS, SLEEPER, wait_until


def test_a_bug_is_planned_and_then_fixed(project):
    with toolcell.Cell(project, mode="plan") as cell:
        failed = cell.call("Bash", RUN_TESTS)
        assert failed.is_error and failed.data["exit_code"] == 1
        assert "len(values) - 1" in cell.call("Read", {"file_path": project / "stats.py"}).text
        assert cell.check("Edit", FIX).decision == "deny"
        assert cell.call("Edit", FIX).denials[0].rule == "plan mode"

        assert cell.set_mode("acceptEdits").mode == "acceptEdits"
        changes = cell.call("Edit", FIX).changes
        assert changes == [toolcell.Change(str(project / "stats.py"), "modified")]
        assert not cell.call("Bash", RUN_TESTS).is_error
    assert (project / "stats.py").read_text() == FIXED


def test_options_reach_the_cell(workdir, monkeypatch):
    monkeypatch.chdir(workdir)
    with toolcell.Cell(
        ".",
        env={"GREETING": "hello"},
        secrets={"TOKEN": "made-up-value"},
        limits={"processes": 99},
        settings={"permissions": {"deny": ["Write"]}},
        mode="acceptEdits",
    ) as cell:
        assert (cell.info.workdir, cell.info.limits["processes"]) == (str(workdir), 99)
        echoed = cell.call("Bash", {"command": "echo $GREETING $TOKEN"})
        assert echoed.data["stdout"] == "hello [redacted:TOKEN]\n"
        names = [tool.name for tool in cell.tools()]
        assert "Bash" in names and "Write" not in names


def test_call_only_frees_processes_unless_rules_are_strict(workdir):
    (workdir / "Cargo.toml").touch()
    settings = {"permissions": {"deny": ["Read(./target/**)"]}}

    def is_warned_and_fails(**options):
        with toolcell.Cell(workdir, settings=settings, **options) as cell:
            result = cell.call("Bash", {"command": "install -D Cargo.toml target/out"})
            return "will break cargo" in str(cell.info.warnings), result.is_error

    assert is_warned_and_fails() == (True, True)
    assert is_warned_and_fails(call_only=["generated"]) == (False, False)
    assert is_warned_and_fails(call_only=["generated"], strict_rules=True) == (True, True)


def test_the_typed_options_are_those_that_the_server_knows(workdir):
    with pytest.raises(toolcell.RequestError) as refused:
        toolcell.Cell(workdir, misspelt=True)
    assert refused.value.kind == "invalid_params"
    known = set(refused.value.message.partition("expected one of")[2].split("`")[1::2])
    assert known - {"workdir", "approvals"} == set(toolcell.CellOptions.__annotations__)


def test_errors_have_a_kind_and_survive_pickling(cell, workdir):
    with pytest.raises(toolcell.RequestError) as refused:
        toolcell.Cell(workdir / "missing")
    copy = pickle.loads(pickle.dumps(refused.value))
    assert (copy.kind, str(copy)) == ("invalid_workdir", refused.value.message)
    with pytest.raises(toolcell.RequestError) as refused:
        cell.job_stop("none")
    assert refused.value.kind == "unknown_job"
    with pytest.raises(ValueError, match="empty"):
        toolcell.Cell("")


@pytest.mark.parametrize(
    "make",
    [
        lambda: "\ud800",
        lambda: float("nan"),
        lambda: 10**400,
        lambda: b"bytes",
        lambda: reduce(lambda inner, _: [inner], range(200), []),
        lambda: "x" * (64 << 20),
    ],
    ids=["surrogate", "nan", "huge number", "bytes", "deep", "long"],
)
def test_input_that_the_server_could_not_read_is_an_error_and_not_a_hang(cell, make):
    with pytest.raises(toolcell.UnsendableError):
        cell.call("Bash", {"command": "true", "description": make()})
    assert not cell.call("Bash", {"command": "true"}).is_error


def test_large_and_odd_text_arrives_whole(cell, workdir):
    content = 'é\u2028"\\😀\n' * 300_000
    assert not cell.call("Write", {"file_path": "big", "content": content}).is_error
    assert (workdir / "big").read_bytes() == content.encode()
    pieces = []
    cell.call("Bash", {"command": "cat big"}, on_output=pieces.append)
    assert "".join(piece.text for piece in pieces) == content


def test_output_streams_while_the_command_runs_and_a_handler_may_call_the_cell(cell):
    pieces = []

    def release(piece):
        pieces.append((piece.stream, piece.text))
        cell.call("Bash", {"command": "touch go"})

    command = "echo one; until [ -e go ]; do sleep 0.01; done; echo two >&2"
    cell.call("Bash", {"command": command}, on_output=release)
    assert pieces == [("stdout", "one\n"), ("stderr", "two\n")]


def test_an_error_in_the_output_handler_ends_the_command(cell):
    with pytest.raises(ZeroDivisionError):
        cell.call("Bash", SLEEPER, on_output=lambda _: 1 / 0)
    assert not cell.call("Bash", IS_SLEEPER_GONE).is_error


def test_ctrl_c_ends_the_call_and_keeps_the_cell(cell, workdir):
    def interrupt():
        wait_until((workdir / "started").exists)
        os.kill(os.getpid(), signal.SIGINT)

    # A test run in the background of a shell starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        cell.call("Bash", SLEEPER)
    signal.signal(signal.SIGINT, before)
    assert not cell.call("Bash", IS_SLEEPER_GONE).is_error


def test_another_thread_can_cancel(cell, workdir):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(cell.call, "Bash", SLEEPER)
        wait_until((workdir / "started").exists)
        assert cell.call("Bash", IS_SLEEPER_GONE).is_error
        cell.cancel()
        assert call.result().data["cancelled"] and call.result().data["stdout"] == "started\n"


def test_threads_get_their_own_answers(cell):
    def echo(number):
        return cell.call("Bash", {"command": f"echo {number}"}).data["stdout"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, range(200))) == [f"{number}\n" for number in range(200)]


def test_a_job_on_a_terminal_is_resized_typed_into_and_stopped(cell):
    job = {"command": "read; stty size; sleep 50", "run_in_background": True, "pty": True}
    job_id = cell.call("Bash", job).data["job_id"]
    cell.job_resize(job_id, rows=31, cols=101)
    cell.job_input(job_id, "\n")
    wait_until(lambda: "31 101" in cell.job_output(job_id, wait_ms=100).output)
    assert [(job.job_id, job.running) for job in cell.job_list()] == [(job_id, True)]
    assert not cell.job_stop(job_id).running


def test_a_job_is_read_from_an_offset(cell):
    job_id = cell.call("Bash", {"command": "cat", "run_in_background": True}).data["job_id"]
    cell.job_input(job_id, "abcdef", close=True)
    wait_until(lambda: not cell.job_output(job_id).running)
    output = cell.job_output(job_id, offset=4)
    assert (output.output, output.offset, output.exit_code) == ("ef", 6, 0)
