"""The interface of a cell, over any transport."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from . import _raw
from ._approvals import Approver
from ._errors import ConnectionLost
from ._options import CellOptions, Json, Mode, StrPath, open_params
from ._results import (
    CellInfo,
    Decision,
    FileEntry,
    FileInfo,
    JobOutput,
    JobStatus,
    ModeChange,
    ProcessResult,
    Redone,
    Step,
    Tool,
    ToolResult,
    Undone,
    parse,
)
from ._server import Server
from ._transport import OutputHandler

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Cell:
    """A sandbox around one working directory. Any number of threads may share it.

    Without `server`, it has a server of its own, started from `binary` and with `audit_log`.
    Without `approve`, whatever would be asked is refused.
    """

    def __init__(
        self,
        workdir: StrPath,
        *,
        approve: Approver | None = None,
        server: Server | None = None,
        binary: StrPath | None = None,
        audit_log: StrPath | None = None,
        **options: Unpack[CellOptions],
    ) -> None:
        if server is not None and (binary is not None or audit_log is not None):
            raise ValueError("binary and audit_log belong to the server, so pass them to that")
        params = open_params(workdir, options, approvals=approve is not None)
        self._owns_server = server is None
        self._server = server or Server(binary=binary, audit_log=audit_log)
        self._closed = False
        try:
            self.info = parse(CellInfo, self._server.transport.request("cell/open", params))
        except BaseException:
            if self._owns_server:
                self._server.close()
            raise
        self._server.transport.set_approver(self.info.cell_id, approve)

    def call(
        self,
        name: str,
        input: Mapping[str, Any],
        *,
        on_output: OutputHandler | None = None,
        tool_use_id: str | None = None,
    ) -> ToolResult:
        """Runs a tool. A refusal or a failure is a result with `is_error`, not an exception."""
        params = {
            "cell_id": self.info.cell_id,
            "name": name,
            "input": input,
            "stream": on_output is not None,
            "tool_use_id": tool_use_id,
        }
        return parse(ToolResult, self._server.transport.request("tool/call", params, on_output))

    def cancel(self) -> None:
        """Ends the calls that are running, which return their output so far. Jobs go on."""
        self._server.transport.cancel(self.info.cell_id)

    def check(self, name: str, input: Mapping[str, Any]) -> Decision:
        """Says what the rules make of a call, and runs nothing."""
        return parse(Decision, self._request("policy/check", name=name, input=input))

    def tools(self) -> list[Tool]:
        """The tools that this cell does not deny."""
        listing = self._request("tool/list")
        return [parse(Tool, tool) for tool in listing["tools"]]

    def set_mode(self, mode: Mode) -> ModeChange:
        """Switches the permission mode."""
        return parse(ModeChange, self._request("cell/set_mode", mode=mode))

    def run(
        self,
        argv: Sequence[StrPath],
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        timeout_ms: int | None = None,
        max_output_bytes: int | None = None,
    ) -> ProcessResult:
        """Runs a program to its end. If it is refused or cannot start, that is a `RequestError`."""
        params = _raw.run_params(argv, cwd, env, stdin, timeout_ms, max_output_bytes)
        return _raw.process_result(self._request("process/run", **params))

    def read_pieces(
        self, path: StrPath, *, offset: int = 0, length: int | None = None
    ) -> Iterator[bytes]:
        """A file's bytes, less than a MiB at a time."""
        reading = _raw.Reading(path, offset, length)
        while not reading.is_done:
            yield reading.take(self._request("file/read", **reading.params()))

    def read_file(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """A file's bytes."""
        pieces = self.read_pieces(path, offset=offset, length=length)
        return b"".join(pieces)

    def write_file(
        self,
        path: StrPath,
        data: bytes | IO[bytes],
        *,
        append: bool = False,
        mode: int | None = None,
        parents: bool = False,
    ) -> int:
        """Writes bytes, or all that an open file holds, in pieces. Returns the file's size."""
        for params in _raw.write_params(path, data, append, mode, parents):
            written = self._request("file/write", **params)
        return int(written["size"])

    def stat(self, path: StrPath) -> FileInfo:
        """What a path leads to."""
        return parse(FileInfo, self._request("file/stat", path=path))

    def list_dir(self, path: StrPath = ".") -> list[FileEntry]:
        """A folder's entries, by name."""
        listing = self._request("file/list", path=path)
        return [parse(FileEntry, entry) for entry in listing["entries"]]

    def make_dir(self, path: StrPath, *, recursive: bool = False) -> None:
        """Makes a folder; with `recursive`, as `mkdir -p` does."""
        self._request("file/mkdir", path=path, recursive=recursive)

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder; with `recursive`, any folder."""
        self._request("file/remove", path=path, recursive=recursive)

    def job_list(self) -> list[JobStatus]:
        """The running jobs, and the latest finished ones."""
        listing = self._request("job/list")
        return [parse(JobStatus, job) for job in listing["jobs"]]

    def job_output(self, job_id: str, *, offset: int = 0, wait_ms: int = 0) -> JobOutput:
        """A job's output from byte `offset`, waiting up to `wait_ms` if there is none yet."""
        output = self._request("job/output", job_id=job_id, offset=offset, wait_ms=wait_ms)
        return parse(JobOutput, output)

    def job_input(self, job_id: str, text: str = "", *, close: bool = False) -> None:
        """Writes to a job's input, and then ends that input if `close` is set."""
        self._request("job/input", job_id=job_id, text=text, close=close)

    def job_resize(self, job_id: str, *, rows: int, cols: int) -> None:
        """Resizes the terminal of a job that was started with `pty`."""
        self._request("job/resize", job_id=job_id, rows=rows, cols=cols)

    def job_stop(self, job_id: str) -> JobStatus:
        """Ends a job and all that it started."""
        return parse(JobStatus, self._request("job/stop", job_id=job_id))

    def history(self) -> list[Step]:
        """The steps of the working directory, oldest first. The cell needs `history=True`."""
        listing = self._request("history/list")
        return [parse(Step, step) for step in listing["steps"]]

    def diff(self, step: int) -> str:
        """What a step changed, as a patch that `git apply` takes."""
        answer = self._request("history/diff", step=step)
        return str(answer["diff"])

    def undo(self, to: int | None = None, *, force: bool = False) -> Undone:
        """Takes back the last step, or step `to` and all after it."""
        return parse(Undone, self._request("history/undo", to=to, force=force))

    def redo(self, *, force: bool = False) -> Redone:
        """Reverses the last undo."""
        return parse(Redone, self._request("history/redo", force=force))

    def close(self) -> None:
        """Ends every process of the cell. Closing twice does no harm."""
        if self._closed:
            return
        self._closed = True
        try:
            with contextlib.suppress(ConnectionLost):
                self._request("cell/close")
        finally:
            self._server.transport.set_approver(self.info.cell_id, None)
            if self._owns_server:
                self._server.close()

    def _request(self, method: str, **params: object) -> Json:
        params["cell_id"] = self.info.cell_id
        return self._server.transport.request(method, params)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
