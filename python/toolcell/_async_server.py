"""A server for any number of cells, for asyncio."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ._async_connection import AsyncConnection
from ._endpoint import Endpoint
from ._options import StrPath
from ._transport import AsyncTransport
from ._wire import check_protocol

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncServer:
    """`Server`, for one event loop. Nothing starts before `async with` or `open`."""

    version: str
    pid: int | None

    def __init__(
        self,
        *,
        socket: StrPath | None = None,
        binary: StrPath | None = None,
        audit_log: StrPath | None = None,
        args: Sequence[str] = (),
    ) -> None:
        self._reach = partial(Endpoint, path=socket, binary=binary, audit_log=audit_log, args=args)
        self._transport: AsyncTransport | None = None

    @property
    def transport(self) -> AsyncTransport:
        if self._transport is None:
            raise RuntimeError("the server is not open: use `async with`, or await open()")
        return self._transport

    async def open(self) -> Self:
        """Starts the server, or connects to it."""
        if self._transport is not None:
            raise RuntimeError("a server can be opened only once")
        endpoint = self._reach()
        self.pid = endpoint.process.pid if endpoint.process else None
        self._transport = await AsyncConnection.open(endpoint)
        try:
            info = await self.transport.request("server/info", {})
            check_protocol(info)
        except BaseException:
            await self.close()
            raise
        self.version = info["version"]
        return self

    async def close(self) -> None:
        """Closes this client's cells, and ends the process if it was started here."""
        if self._transport is not None:
            await self._transport.close()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
