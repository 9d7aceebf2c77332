"""A socket to a server, with the server's process if this client started it."""

import contextlib
import os
import socket
import subprocess
import weakref
from collections.abc import Sequence

from ._binary import find_binary
from ._errors import ConnectionLost, SetupError
from ._options import StrPath

_EXIT_PATIENCE_S = 10


class Endpoint:
    """`close` also runs when this is collected, and when Python exits."""

    def __init__(
        self,
        *,
        path: StrPath | None,
        binary: StrPath | None,
        audit_log: StrPath | None,
        args: Sequence[str],
    ) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        if isinstance(args, str):
            raise TypeError("args must be a list of arguments, not one string")
        if path is None:
            logging = [] if audit_log is None else ["--audit-log", os.path.abspath(audit_log)]
            self.socket, self.process = _start([find_binary(binary), "serve", *logging, *args])
        elif binary is not None or audit_log is not None or args:
            raise ValueError("binary, audit_log and args start a server, so socket excludes them")
        else:
            self.socket = _connect(os.fspath(path))
        self.owner = os.getpid()
        self._finalizer = weakref.finalize(self, _release, self.socket, self.process, self.owner)

    def close(self) -> None:
        self._finalizer()

    def explain_loss(self) -> ConnectionLost:
        """Says why the connection has ended, waiting a moment for the server's status."""
        what = "closed the connection"
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self.process.wait(timeout=1)
                what = f"exited with status {status}; its standard error may say why"
                if status < 0:
                    what = f"was killed by signal {-status}"
        return ConnectionLost("server_gone", f"the toolcell server {what}")


def _start(command: list[str]) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)  # Whatever `socket.setdefaulttimeout` says.
    with theirs:
        try:
            # In a session of its own, so that Ctrl-C ends one call and not every cell.
            return ours, subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
            )
        except OSError as error:
            ours.close()
            raise SetupError("start_failed", f"cannot start {command[0]}: {error}") from error


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(None)
    try:
        connection.connect(path)
    except OSError as error:
        connection.close()
        raise SetupError("connect_failed", f"cannot connect to {path}: {error}") from error
    return connection


def _release(ours: socket.socket, process: subprocess.Popen[bytes] | None, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked child shares the socket, and must leave its parent's cells alone.
    with contextlib.suppress(OSError):
        ours.shutdown(socket.SHUT_RDWR)
    if process:
        process.terminate()
        try:
            process.wait(_EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    ours.close()
