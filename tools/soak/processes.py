"""Finds and signals the processes below this one, and no others.

The soak starts nothing but servers, and adopts their orphans. So whatever is below it descends
from one of its servers, and nothing that a server starts can get out from below it.
"""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
LIBC = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int) -> None:
    if LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "prctl")


def adopt_orphans() -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _read(pid: int, name: str) -> str:
    """Empty if the process has gone."""
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return ""


@dataclass(frozen=True)
class Process:
    """The start time tells a process from a later one with the same id."""

    pid: int
    started: int

    def command_line(self) -> str:
        return _read(self.pid, "cmdline").replace("\0", " ").strip()

    def exists(self) -> bool:
        return find(self.pid) == self

    def children(self) -> list["Process"]:
        try:
            threads = os.listdir(f"/proc/{self.pid}/task")
        except (FileNotFoundError, ProcessLookupError):
            return []
        pids = " ".join(_read(self.pid, f"task/{thread}/children") for thread in threads).split()
        return [child for pid in pids if (child := find(int(pid)))]

    def lineages(self) -> Iterator[list["Process"]]:
        """For each descendant, the line from a child of this process down to it."""
        for child in self.children():
            yield [child]
            for line in child.lineages():
                yield [child, *line]

    def signal(self, number: int = signal.SIGKILL) -> bool:
        """Whether the signal was sent. It is not, unless the process is below the soak."""
        try:
            pidfd = os.pidfd_open(self.pid)
        except OSError:
            if self.exists():
                raise
            return False
        try:
            # Checked after the open, so that the descriptor is of the process that was checked.
            if not (_is_below_soak(self.pid) and self.exists()):
                return False
            signal.pidfd_send_signal(pidfd, number)
            return True
        except ProcessLookupError:
            return False
        finally:
            os.close(pidfd)


def _parent_and_start(pid: int) -> tuple[int, int] | None:
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return (int(fields[1]), int(fields[19])) if fields else None


def _is_below_soak(pid: int) -> bool:
    while pid > 1 and (stat := _parent_and_start(pid)):
        pid = stat[0]
        if pid == os.getpid():
            return True
    return False


def find(pid: int) -> Process | None:
    stat = _parent_and_start(pid)
    return Process(pid, stat[1]) if stat else None


def survivors(server: Process | None) -> list[Process]:
    """Every process below the soak but the server, once adopted orphans have been reaped."""
    soak = find(os.getpid())
    assert soak
    for child in soak.children():
        if child != server:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
    return [line[-1] for line in soak.lineages() if line[-1] != server]


def resident_kb(process: Process) -> int:
    return int(_read(process.pid, "status").partition("VmRSS:")[2].split()[0])


def descriptors(process: Process) -> list[str]:
    """What each open descriptor refers to."""
    targets = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets
