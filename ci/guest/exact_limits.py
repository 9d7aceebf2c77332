"""Starts a server by the command line in its argument, and requires that a cgroup holds its cell's limits."""

import sys
import tempfile
from pathlib import Path

import toolcell

MIB = 1 << 20


def check(cell: toolcell.Cell) -> None:
    assert cell.info.limits_by == "cgroup", cell.info
    scopes = Path("/sys/fs/cgroup/user.slice").rglob("run-*.scope")
    limits = [limit for scope in scopes for limit in scope.rglob("memory.max")]
    [group] = [limit.parent for limit in limits if limit.read_text() == f"{100 * MIB}\n"]
    assert (group / "cpu.max").read_text().split()[0] != "max"

    assert not cell.call("Bash", {"command": "head -c 20M /dev/zero >/tmp/fits"}).is_error
    hog = cell.call("Bash", {"command": "python3 -c 'held = b\"x\" * (300 << 20)'"})
    assert hog.data["limit"] == "memory", hog
    peak = int((group / "memory.peak").read_text())
    print(f"memory peaked at {peak / MIB:.1f} MiB of 100")
    assert 90 * MIB < peak <= 100 * MIB

    crowd = cell.call("Bash", {"command": "for i in {1..200}; do sleep 30 & done; wait"})
    assert crowd.data["limit"] == "processes", crowd
    assert int((group / "pids.peak").read_text()) <= int((group / "pids.max").read_text())
    assert cell.call("Bash", {"command": "echo usable"}).text == "usable\n"


def main(line: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        starter, workdir = Path(scratch, "starter"), Path(scratch, "work")
        starter.write_text(f"#!/bin/sh\nexec {line}\n")
        starter.chmod(0o700)
        workdir.mkdir()
        limits: toolcell.Limits = {"memory_mb": 100, "processes": 20, "cpus": 1}
        with toolcell.Cell(workdir, binary=starter, mode="bypassPermissions", limits=limits) as cell:
            check(cell)


if __name__ == "__main__":
    main(sys.argv[1])
