"""One lifetime of `toolcell serve --socket`."""

import signal
import socket
import subprocess
from pathlib import Path

import processes
from failure import Failure
from scratch import Scratch
from waiting import eventually

START_AND_STOP_SECONDS = 15


class Server:
    def __init__(self, binary: Path, scratch: Scratch) -> None:
        self.scratch = scratch
        self.killed = False
        with scratch.log.open("w") as log:
            self._child = subprocess.Popen(
                [binary, "serve", "--socket", scratch.socket],
                cwd=scratch.root,
                env=scratch.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=self._prepare_child,  # noqa: PLW1509 (there is one thread)
            )
        process = processes.find(self._child.pid)
        assert process, "a child exists until it is waited for"
        self.process = process

    def _prepare_child(self) -> None:
        processes.die_with_parent()
        if self.scratch.cgroup:
            (self.scratch.cgroup / "cgroup.procs").write_text("0")

    async def wait_until_listening(self) -> None:
        if not await eventually(self._is_listening, START_AND_STOP_SECONDS):
            raise Failure("server did not start", self.scratch.log.read_text())

    def _is_listening(self) -> bool:
        self.check_alive()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.scratch.socket)) == 0

    def check_alive(self) -> None:
        if self._child.poll() is not None:
            log = self.scratch.log.read_text()[-1000:]
            raise Failure("server died", f"status {self._child.returncode}; {log}")

    def check_log(self) -> None:
        _, panic, rest = self.scratch.log.read_text(errors="replace").partition("panicked")
        if panic:
            raise Failure("panic", rest)

    def kill(self) -> None:
        self.killed = True
        self.process.signal()
        self._child.wait()

    async def stop(self) -> None:
        self.process.signal(signal.SIGTERM)
        if not await eventually(lambda: self._child.poll() is not None, START_AND_STOP_SECONDS):
            raise Failure("server did not stop", "it outlasted SIGTERM with no call running")
