"""The interface of a cell for asyncio, over any transport."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from . import _raw
from ._approvals import AsyncApprover
from ._async_server import AsyncServer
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
from ._transport import AsyncOutputHandler

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncCell:
    """`Cell`, for one event loop. Nothing starts before `async with` or `open`.

    Without `server`, it has a server of its own, started from `binary` and with `audit_log`.
    Without `approve`, whatever would be asked is refused.
    """

    def __init__(
        self,
        workdir: StrPath,
        *,
        approve: AsyncApprover | None = None,
        server: AsyncServer | None = None,
        binary: StrPath | None = None,
        audit_log: StrPath | None = None,
        **options: Unpack[CellOptions],
    ) -> None:
        if server is not None and (binary is not None or audit_log is not None):
            raise ValueError("binary and audit_log belong to the server, so pass them to that")
        self._params = open_params(workdir, options, approvals=approve is not None)
        self._approve = approve
        self._owns_server = server is None
        self._server = server or AsyncServer(binary=binary, audit_log=audit_log)
        self._info: CellInfo | None = None
        self._closed = False

    @property
    def info(self) -> CellInfo:
        """The cell as it was opened."""
        if self._info is None:
            raise RuntimeError("the cell is not open: use `async with`, or await open()")
        return self._info

    async def open(self) -> Self:
        """Sets the cell up."""
        if self._info is not None:
            raise RuntimeError("a cell can be opened only once")
        if self._owns_server:
            await self._server.open()
        try:
            opened = await self._server.transport.request("cell/open", self._params)
            self._info = parse(CellInfo, opened)
        except BaseException:
            if self._owns_server:
                await self._server.close()
            raise
        self._server.transport.set_approver(self.info.cell_id, self._approve)
        return self

    async def call(
        self,
        name: str,
        input: Mapping[str, Any],
        *,
        on_output: AsyncOutputHandler | None = None,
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
        return parse(
            ToolResult, await self._server.transport.request("tool/call", params, on_output)
        )

    def cancel(self) -> None:
        """Ends the calls that are running, which return their output so far. Jobs go on."""
        self._server.transport.cancel(self.info.cell_id)

    async def check(self, name: str, input: Mapping[str, Any]) -> Decision:
        """Says what the rules make of a call, and runs nothing."""
        return parse(Decision, await self._request("policy/check", name=name, input=input))

    async def tools(self) -> list[Tool]:
        """The tools that this cell does not deny."""
        listing = await self._request("tool/list")
        return [parse(Tool, tool) for tool in listing["tools"]]

    async def set_mode(self, mode: Mode) -> ModeChange:
        """Switches the permission mode."""
        return parse(ModeChange, await self._request("cell/set_mode", mode=mode))

    async def run(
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
        return _raw.process_result(await self._request("process/run", **params))

    async def read_pieces(
        self, path: StrPath, *, offset: int = 0, length: int | None = None
    ) -> AsyncIterator[bytes]:
        """A file's bytes, less than a MiB at a time."""
        reading = _raw.Reading(path, offset, length)
        while not reading.is_done:
            yield reading.take(await self._request("file/read", **reading.params()))

    async def read_file(
        self, path: StrPath, *, offset: int = 0, length: int | None = None
    ) -> bytes:
        """A file's bytes."""
        pieces = self.read_pieces(path, offset=offset, length=length)
        return b"".join([piece async for piece in pieces])

    async def write_file(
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
            written = await self._request("file/write", **params)
        return int(written["size"])

    async def stat(self, path: StrPath) -> FileInfo:
        """What a path leads to."""
        return parse(FileInfo, await self._request("file/stat", path=path))

    async def list_dir(self, path: StrPath = ".") -> list[FileEntry]:
        """A folder's entries, by name."""
        listing = await self._request("file/list", path=path)
        return [parse(FileEntry, entry) for entry in listing["entries"]]

    async def make_dir(self, path: StrPath, *, recursive: bool = False) -> None:
        """Makes a folder; with `recursive`, as `mkdir -p` does."""
        await self._request("file/mkdir", path=path, recursive=recursive)

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder; with `recursive`, any folder."""
        await self._request("file/remove", path=path, recursive=recursive)

    async def job_list(self) -> list[JobStatus]:
        """The running jobs, and the latest finished ones."""
        listing = await self._request("job/list")
        return [parse(JobStatus, job) for job in listing["jobs"]]

    async def job_output(self, job_id: str, *, offset: int = 0, wait_ms: int = 0) -> JobOutput:
        """A job's output from byte `offset`, waiting up to `wait_ms` if there is none yet."""
        output = await self._request("job/output", job_id=job_id, offset=offset, wait_ms=wait_ms)
        return parse(JobOutput, output)

    async def job_input(self, job_id: str, text: str = "", *, close: bool = False) -> None:
        """Writes to a job's input, and then ends that input if `close` is set."""
        await self._request("job/input", job_id=job_id, text=text, close=close)

    async def job_resize(self, job_id: str, *, rows: int, cols: int) -> None:
        """Resizes the terminal of a job that was started with `pty`."""
        await self._request("job/resize", job_id=job_id, rows=rows, cols=cols)

    async def job_stop(self, job_id: str) -> JobStatus:
        """Ends a job and all that it started."""
        return parse(JobStatus, await self._request("job/stop", job_id=job_id))

    async def history(self) -> list[Step]:
        """The steps of the working directory, oldest first. The cell needs `history=True`."""
        listing = await self._request("history/list")
        return [parse(Step, step) for step in listing["steps"]]

    async def diff(self, step: int) -> str:
        """What a step changed, as a patch that `git apply` takes."""
        answer = await self._request("history/diff", step=step)
        return str(answer["diff"])

    async def undo(self, to: int | None = None, *, force: bool = False) -> Undone:
        """Takes back the last step, or step `to` and all after it."""
        return parse(Undone, await self._request("history/undo", to=to, force=force))

    async def redo(self, *, force: bool = False) -> Redone:
        """Reverses the last undo."""
        return parse(Redone, await self._request("history/redo", force=force))

    async def close(self) -> None:
        """Ends every process of the cell. Closing twice does no harm."""
        if self._closed or self._info is None:
            return
        self._closed = True
        try:
            with contextlib.suppress(ConnectionLost):
                await self._request("cell/close")
        finally:
            self._server.transport.set_approver(self.info.cell_id, None)
            if self._owns_server:
                await self._server.close()

    async def _request(self, method: str, **params: object) -> Json:
        params["cell_id"] = self.info.cell_id
        return await self._server.transport.request(method, params)

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
