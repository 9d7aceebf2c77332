"""What must be gone once no cell is open."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import processes
from failure import Failure
from scratch import Scratch
from server import Server
from waiting import eventually

# Clean-up is asynchronous, so a leak is what is still there after this long.
GRACE_SECONDS = 10


async def _expect_none(cause: str, find: Callable[[], Collection[object]]) -> None:
    if not await eventually(lambda: not find(), GRACE_SECONDS):
        raise Failure(cause, ", ".join(map(str, find())))


def _mounts() -> list[list[str]]:
    return [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]


class Leaks:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch

    async def check_processes(self, server: Server | None) -> None:
        def left() -> list[str]:
            found = processes.survivors(server.process if server else None)
            lines = {each.pid: each.command_line() or "a zombie" for each in found}
            return [
                f"{pid} ({line})"
                for pid, line in lines.items()
                if not (server and line.strip() == "toolcell-janitor")
            ]

        await _expect_none("leaked process", left)

    async def check(self, server: Server | None) -> None:
        await self.check_processes(server)
        await _expect_none("leaked mount", self._own_mounts)
        await _expect_none("leaked cgroup", lambda: self._cgroups(server))
        await _expect_none("leaked temp folder", self._temp_folders)
        await _expect_none("leftover temporary file", self._temporary_files)

    def _own_mounts(self) -> list[str]:
        # Others on the machine may mount things meanwhile.
        mine = self._scratch.root.name
        return [mount[4] for mount in _mounts() if mine in mount[3] or mine in mount[4]]

    def _cgroups(self, server: Server | None) -> list[Path]:
        parent = self._scratch.cgroup
        found = parent.glob("toolcell-*") if parent else ()
        return [cgroup for cgroup in found if not (server and cgroup.name == "toolcell-server")]

    def _temp_folders(self) -> list[Path]:
        # The folder that holds all of a user's cells stays, but empty.
        temp = self._scratch.temp
        holders = set(temp.glob("toolcell-[0-9]*"))
        return [path for top in (temp, *holders) for path in top.iterdir() if path not in holders]

    def _temporary_files(self) -> list[Path]:
        return list(self._scratch.work.glob("*/.toolcell-*"))


async def settled_descriptors(server: Server) -> int:
    """The count, once it has stopped changing."""
    before = -1
    while (count := len(processes.descriptors(server.process))) != before:
        before = count
        await asyncio.sleep(0.1)
    return count


async def check_descriptors(server: Server, baseline: int) -> int:
    def now() -> list[str]:
        return processes.descriptors(server.process)

    if not await eventually(lambda: len(now()) <= baseline, GRACE_SECONDS):
        kinds = dict(Counter(target.partition(":[")[0] for target in now()))
        raise Failure("leaked descriptor", f"{len(now())}, and {baseline} after warm-up: {kinds}")
    return len(now())
