import gc
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import toolcell
from support import SLEEPER, children, has_ended, wait_until


def test_one_process_holds_many_cells(workdir):
    with toolcell.Server(args=["--deny", "Bash(rm *)"]) as server:
        with toolcell.Cell(workdir, server=server, env={"NAME": "first"}) as first:
            second = toolcell.Cell(workdir, server=server, mode="acceptEdits", env={"NAME": "2nd"})
            assert children() == {server.pid}
            assert first.check("Bash", {"command": "rm a"}).decision == "deny"
        with pytest.raises(toolcell.RequestError) as refused:
            first.tools()
        assert refused.value.kind == "unknown_cell"
        assert second.call("Bash", {"command": "echo $NAME"}).data["stdout"] == "2nd\n"
    with pytest.raises(toolcell.ConnectionLost) as lost:
        second.tools()
    assert lost.value.kind == "closed"
    second.close()


def test_clients_of_a_socket_come_and_go(socket_path, workdir):
    for word in ["one", "two"]:
        with toolcell.Server(socket=socket_path) as server:
            cell = toolcell.Cell(workdir, server=server, mode="acceptEdits")
            assert cell.call("Bash", {"command": f"echo {word}"}).data["stdout"] == f"{word}\n"


def test_the_audit_log_has_a_call_by_the_time_it_returns(workdir, tmp_path):
    log = tmp_path / "audit.jsonl"
    with toolcell.Cell(workdir, audit_log=log) as cell:
        cell.call("Bash", {"command": "echo audited"})
        records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {"command": "echo audited"} in [record.get("input") for record in records]


def test_an_audit_log_is_never_silently_dropped(workdir, tmp_path):
    with pytest.raises(ValueError, match="audit_log"):
        toolcell.Server(socket=tmp_path / "socket", audit_log=tmp_path / "log")
    with toolcell.Server() as server, pytest.raises(ValueError, match="audit_log"):
        toolcell.Cell(workdir, server=server, audit_log=tmp_path / "log")


def test_every_waiting_call_learns_that_the_server_died(workdir):
    with toolcell.Server() as server, ThreadPoolExecutor() as pool:
        cell = toolcell.Cell(workdir, server=server, mode="acceptEdits")
        calls = [pool.submit(cell.call, "Bash", SLEEPER) for _ in range(3)]
        wait_until((workdir / "started").exists)
        os.kill(server.pid, signal.SIGKILL)
        for call in calls:
            with pytest.raises(toolcell.ConnectionLost, match="killed by signal 9"):
                call.result()


def test_closing_the_server_releases_a_waiting_call(workdir):
    with ThreadPoolExecutor() as pool, toolcell.Server() as server:
        cell = toolcell.Cell(workdir, server=server, mode="acceptEdits")
        call = pool.submit(cell.call, "Bash", SLEEPER)
        wait_until((workdir / "started").exists)
    assert call.exception().kind == "closed"


def test_a_server_that_cannot_start_says_so(tmp_path):
    with pytest.raises(toolcell.ConnectionLost, match="exited with status 2"):
        toolcell.Server(args=["--no-such-flag"])
    with pytest.raises(toolcell.SetupError) as failed:
        toolcell.Server(socket=tmp_path / "nothing")
    assert failed.value.kind == "connect_failed"


def test_the_argument_overrides_the_variable_which_overrides_the_wheel(tmp_path, monkeypatch):
    binary = toolcell.find_binary()
    monkeypatch.setenv("TOOLCELL_BINARY", str(tmp_path / "missing"))
    with pytest.raises(toolcell.SetupError) as failed:
        toolcell.Server()
    assert failed.value.kind == "binary_not_found"
    with toolcell.Server(binary=binary) as server:
        assert server.version


def test_a_forgotten_cell_ends_its_server(workdir):
    cell = toolcell.Cell(workdir, approve=lambda _: False)
    assert children()
    del cell
    gc.collect()
    wait_until(lambda: not children())


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_server_does_not_outlive_python(workdir, ending):
    script = f"""if True:
        import os, toolcell
        server = toolcell.Server()
        cell = toolcell.Cell(".", server=server)
        print(server.pid, flush=True)
        {ending}"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=workdir, stdout=subprocess.PIPE, check=False
    )
    wait_until(lambda: has_ended(int(ran.stdout)))


def test_a_forked_child_neither_uses_nor_closes_its_parents_cell(workdir):
    script = """if True:
        import os, sys, toolcell
        with toolcell.Cell(".") as cell:
            if os.fork() == 0:
                try:
                    cell.tools()
                except toolcell.ConnectionLost:
                    sys.exit(print("refused"))
            os.wait()
            print(cell.call("Bash", {"command": "echo alive"}).data["stdout"], end="")"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=workdir, text=True)
    assert printed == "refused\nalive\n"
