"""A cell as the workspace of a Pydantic AI agent. Needs the extra `pydantic-ai`, and asyncio.

async with CellWorkspace("/srv/repo") as workspace:
    await agent.run("Fix the failing test", workspace=workspace)
"""

from __future__ import annotations

import asyncio
import math
import posixpath
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from ._async_cell import AsyncCell
from ._errors import ToolcellError
from ._for_frameworks import milliseconds, os_errors, status_of, texts_of
from ._options import CellOptions, StrPath
from ._results import FileInfo

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_MAX_OUTPUT_BYTES = 16 << 20
_GONE = ("unknown_cell", "closed", "server_gone", "invalid_workdir")
# A cell ends with this process, so a ref can name only one of these.
_OPEN_CELLS: dict[WorkspaceRef, AsyncCell] = {}


class CellWorkspace:
    """A workspace backend. The first operation opens its cell, and `aclose` ends it.

    Give it a folder, with the options of `AsyncCell`; the mode is acceptEdits unless they name
    one. Or give it an `AsyncCell` that is not yet open, or the `ref` of another in this process.
    """

    def __init__(
        self, place: StrPath | AsyncCell | WorkspaceRef, **options: Unpack[CellOptions]
    ) -> None:
        options.setdefault("mode", "acceptEdits")
        if not isinstance(place, AsyncCell | WorkspaceRef):
            place = AsyncCell(place, **options)
        self._place: AsyncCell | WorkspaceRef = place
        self._opening = asyncio.Lock()

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._place if isinstance(self._place, WorkspaceRef) else None

    async def cell(self) -> AsyncCell:
        """The open cell, for its history or its mode."""
        async with self._opening:
            if isinstance(self._place, AsyncCell):
                ref = WorkspaceRef(provider="toolcell", id=uuid.uuid4().hex)
                _OPEN_CELLS[ref] = await self._place.open()
                self._place = ref
        if self._place not in _OPEN_CELLS:
            raise WorkspaceUnavailableError("the cell is closed, or belongs to another process")
        return _OPEN_CELLS[self._place]

    @asynccontextmanager
    async def _using(self, path: str) -> AsyncIterator[AsyncCell]:
        try:
            with os_errors(path):
                yield await self.cell()
        except ToolcellError as error:
            if error.kind in _GONE:
                raise WorkspaceUnavailableError(error.message) from error
            raise

    async def working_dir(self) -> str:
        return (await self.cell()).info.workdir

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd=".", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: str | Sequence[str],
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string needs shell=True, and a list of words needs shell=False")
        if timeout is not None and not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive finite number or None")
        argv = ["sh", "-c", command] if isinstance(command, str) else list(command)
        try:
            async with self._using(cwd) as cell:
                result = await cell.run(
                    argv,
                    cwd=cwd,
                    env=env,
                    timeout_ms=milliseconds(timeout),
                    max_output_bytes=_MAX_OUTPUT_BYTES,
                )
        except OSError as error:
            return CommandResult(
                exit_code=status_of(error), stdout="", stderr=f"{error.strerror}\n"
            )
        await self.cell()  # It may have been closed under the command.
        stdout, stderr = texts_of(result)
        if result.limit == "timeout":
            raise WorkspaceTimeoutError(
                f"timed out after {timeout} s", stdout=stdout, stderr=stderr
            )
        if result.truncated:
            raise WorkspaceOutputLimitError(
                "the output is too long", limit=_MAX_OUTPUT_BYTES, stdout=stdout, stderr=stderr
            )
        return CommandResult(exit_code=result.status, stdout=stdout, stderr=stderr)

    async def realpath(self, path: str) -> str:
        result = await self.run(["realpath", "--canonicalize-missing", "--", path])
        if result.exit_code != 0:
            raise OSError(result.stderr)
        return result.stdout.removesuffix("\n")

    async def read_bytes(self, path: str) -> bytes:
        async with self._using(path) as cell:
            return await cell.read_file(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._using(path) as cell:
            await cell.write_file(path, data, parents=True)

    async def stat(self, path: str) -> FileEntry:
        async with self._using(path) as cell:
            return _entry(path, await cell.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        async with self._using(path) as cell:
            found = await cell.list_dir(path)
        entries = [_entry(posixpath.join(path, each.name), each) for each in found]
        for place, each in enumerate(found):
            if each.kind == "symlink":
                with suppress(OSError):
                    entries[place] = await self.stat(entries[place].path)
        return entries

    async def make_dir(self, path: str) -> None:
        async with self._using(path) as cell:
            await cell.make_dir(path, recursive=True)

    async def remove(self, path: str) -> None:
        async with self._using(path) as cell:
            if PurePosixPath(cell.info.workdir).is_relative_to(posixpath.normpath(path)):
                raise ValueError(f"{path} holds the working directory")
            await cell.remove(path, recursive=True)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except PermissionError:
            raise
        except OSError:
            return False
        return True

    async def aclose(self) -> None:
        """Ends every process of the cell. The working directory stays."""
        if self.ref is not None and (cell := _OPEN_CELLS.pop(self.ref, None)):
            await cell.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _entry(path: str, info: FileInfo) -> FileEntry:
    size = info.size if info.kind == "file" else None
    is_dir = info.kind == "directory"
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=is_dir, size=size)
