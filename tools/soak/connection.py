"""A JSON-RPC client that accounts for every reply."""

import asyncio
import itertools
import json
from contextlib import suppress
from typing import Any

from failure import Failure
from server import Server

Json = dict[str, Any]

REPLY_SECONDS = 30
LONGEST_LINE = 64 << 20


class Dropped(Exception):
    """The soak itself ended the connection, so no more replies are owed."""


class Connection:
    def __init__(
        self, server: Server, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._server = server
        self._reader = reader
        self._writer = writer
        self._ids = itertools.count(1)
        self._owed: dict[int, asyncio.Future[Json | None]] = {}
        self._finished = False
        self.dropped = False

    @classmethod
    async def open(cls, server: Server) -> "Connection":
        try:
            streams = await asyncio.open_unix_connection(server.scratch.socket, limit=LONGEST_LINE)
        except OSError as error:
            if server.killed:
                raise Dropped from error
            server.check_alive()
            raise Failure("connection refused", error) from error
        return cls(server, *streams)

    async def listen(self) -> None:
        """Hands out replies until the connection ends."""
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                self._receive(line)
        if not (self.dropped or self._server.killed or self._finished):
            self._server.check_alive()
            raise Failure("lost reply", f"the server hung up, owing {sorted(self._owed)}")
        self.drop()

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError as error:
            raise Failure("garbled reply", line) from error
        if "method" in message or self.dropped:
            return
        reply = self._owed.pop(message.get("id"), None)
        if reply is None:
            raise Failure("doubled reply", message)
        reply.set_result(message)

    async def request(self, method: str, params: Json, cancel_after: float | None = None) -> Json:
        """The whole reply, with its `result` or `error`."""
        if self.dropped:
            raise Dropped
        number = next(self._ids)
        reply: asyncio.Future[Json | None] = asyncio.get_running_loop().create_future()
        self._owed[number] = reply
        self._send({"id": number, "method": method, "params": params})
        if cancel_after is not None:
            await asyncio.wait([reply], timeout=cancel_after)
            self._send({"method": "$/cancelRequest", "params": {"id": number}})
        await asyncio.wait([reply], timeout=REPLY_SECONDS)
        if not reply.done():
            raise Failure("lost reply", f"none in {REPLY_SECONDS} s to {method} {params}")
        if (message := reply.result()) is None:
            raise Dropped
        return message

    def _send(self, message: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def finish(self) -> None:
        """Closes the sending half only, so that a late second reply is still seen."""
        self._finished = True
        with suppress(OSError):
            self._writer.write_eof()

    def drop(self) -> None:
        self.dropped = True
        self._writer.transport.abort()
        while self._owed:
            self._owed.popitem()[1].set_result(None)
