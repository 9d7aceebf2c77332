"""The sandbox `toolcell` for Inspect AI: a cell and an empty folder for each sample.

Needs the extra `inspect-ai`. `Task(sandbox="toolcell")` finds it by itself, and
`sandbox=("toolcell", "cell.json")` names a file with the options of `cell/open`.
"""

from __future__ import annotations

import json
import os
import pwd
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ._async_cell import AsyncCell
from ._for_frameworks import NOT_FOUND, milliseconds, os_errors, texts_of
from ._options import CellOptions

# More does not fit into one request, as Base64.
_MAX_STDIN_BYTES = 32 << 20
_MAX_OUTPUT_BYTES = 32 << 20
# An evaluation must not depend on the settings of whoever runs it, and has nobody to ask.
_DEFAULTS: CellOptions = {"mode": "bypassPermissions", "setting_sources": [], "caches": "private"}


@sandboxenv(name="toolcell")
class CellSandbox(SandboxEnvironment):
    """One sample's cell."""

    def __init__(self, cell: AsyncCell, cleanup: AsyncExitStack) -> None:
        super().__init__()
        self.cell = cell
        self._cleanup = cleanup

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise TypeError("the config of the sandbox toolcell is the name of a JSON file")
        options = _DEFAULTS.copy()
        options.update(json.loads(Path(config).read_bytes()) if config else {})
        async with AsyncExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="inspect-"))
            cell = await cleanup.enter_async_context(AsyncCell(folder, **options))
            return {"default": cls(cell, cleanup.pop_all())}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._cleanup.aclose()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        stdin = input.encode() if isinstance(input, str) else input or b""
        if len(stdin) > _MAX_STDIN_BYTES:
            file = (await self.cell.run(["mktemp"])).stdout.decode().strip()
            await self.write_file(file, stdin)
            cmd, stdin = ["sh", "-c", 'exec <"$0"; rm "$0"; exec "$@"', file, *cmd], b""
        limit = min(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _MAX_OUTPUT_BYTES)
        try:
            with os_errors(" ".join(cmd[:1])):
                result = await self.cell.run(
                    cmd,
                    cwd=cwd,
                    env=env,
                    stdin=stdin,
                    timeout_ms=milliseconds(timeout),
                    max_output_bytes=limit,
                )
        except FileNotFoundError as error:
            return ExecResult(False, NOT_FOUND, "", f"{error.strerror}\n")
        stdout, stderr = texts_of(result)
        if result.limit == "timeout":
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr, reason="command")
        if result.truncated:
            raise OutputLimitExceededError(f"{limit} bytes", stdout + stderr)
        return ExecResult(result.status == 0, result.status, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _check_user(user)
        data = contents.encode() if isinstance(contents, str) else contents
        with os_errors(file):
            await self.cell.write_file(file, data, parents=True)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        _check_user(user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with os_errors(file):
            data = await self.cell.read_file(file, length=limit + 1)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data


def _check_user(user: str | None) -> None:
    if user not in (None, str(os.geteuid())) and user != pwd.getpwuid(os.geteuid()).pw_name:
        raise SandboxUserUnsupportedError(f"a cell has only your own user, and not {user!r}")
