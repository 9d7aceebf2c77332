"""The asyncio transport."""

import asyncio
import contextlib
import inspect
import itertools
import json
import sys
from dataclasses import dataclass, field

from . import _wire
from ._approvals import AsyncApprover, PermissionRequest, answer_for, answer_for_failure
from ._endpoint import Endpoint
from ._errors import ConnectionLost
from ._options import Json
from ._results import Output, parse
from ._transport import AsyncOutputHandler


@dataclass
class _Pending:
    cell_id: str | None
    inbox: asyncio.Queue[Json | ConnectionLost] = field(default_factory=asyncio.Queue)

    async def next_message(self) -> Json:
        message = await self.inbox.get()
        if isinstance(message, ConnectionLost):
            raise message
        return message

    async def reply(self) -> Json:
        while "method" in (message := await self.next_message()):
            pass
        return message


class AsyncConnection:
    """Implements `AsyncTransport` on a socket."""

    def __init__(
        self, endpoint: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._endpoint = endpoint
        self._writer = writer
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._approvers: dict[str, AsyncApprover] = {}
        self._questions: dict[str, tuple[PermissionRequest, asyncio.Task[None]]] = {}
        self._lost: ConnectionLost | None = None
        self._reading = asyncio.create_task(self._read(reader))

    @classmethod
    async def open(cls, endpoint: Endpoint) -> "AsyncConnection":
        try:
            # A copy, since the loop closes the socket that it is given.
            streams = await asyncio.open_unix_connection(
                sock=endpoint.socket.dup(), limit=sys.maxsize
            )
        except BaseException:
            endpoint.close()
            raise
        return cls(endpoint, *streams)

    async def request(
        self, method: str, params: Json, on_output: AsyncOutputHandler | None = None
    ) -> Json:
        if self._lost:
            raise ConnectionLost(self._lost.kind, self._lost.message)
        request_id = next(self._ids)
        self._send(_wire.encode(id=request_id, method=method, params=params))
        pending = self._pending[request_id] = _Pending(params.get("cell_id"))
        try:
            while "method" in (message := await pending.next_message()):
                handled = on_output(parse(Output, message["params"])) if on_output else None
                if inspect.isawaitable(handled):
                    await handled
        except (Exception, asyncio.CancelledError):
            await self._abandon(request_id, method, pending)
            raise
        finally:
            del self._pending[request_id]
        return _wire.result_of(message)

    def cancel(self, cell_id: str) -> None:
        for request_id, pending in self._pending.items():
            if pending.cell_id == cell_id:
                self._send(_wire.cancellation(request_id))

    def set_approver(self, cell_id: str, approve: AsyncApprover | None) -> None:
        if approve is None:
            self._approvers.pop(cell_id, None)
            self._withdraw_questions(cell_id)
        else:
            self._approvers[cell_id] = approve

    async def close(self) -> None:
        self._lose(ConnectionLost("closed", "the toolcell server is closed"))
        self._reading.cancel()
        self._writer.transport.abort()
        await asyncio.to_thread(self._endpoint.close)

    def _send(self, line: bytes) -> None:
        if not self._lost:
            self._writer.write(line)

    async def _abandon(self, request_id: int, method: str, pending: _Pending) -> None:
        """Ends a request, and waits so that its command is gone when the caller goes on."""
        if self._lost:
            return
        self._send(_wire.cancellation(request_id))
        with contextlib.suppress(ConnectionLost, asyncio.TimeoutError):
            reply = await asyncio.wait_for(pending.reply(), _wire.CANCEL_PATIENCE_S)
            self._send(_wire.undoing(method, reply))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                self._deliver(json.loads(await reader.readuntil()))
        except (EOFError, OSError):
            self._lose(await asyncio.to_thread(self._endpoint.explain_loss))
        except (json.JSONDecodeError, UnicodeDecodeError):
            self._lose(ConnectionLost("server_gone", "the server's output is not JSON"))
        finally:
            # However this task ends, no call may be left waiting for it.
            self._lose(ConnectionLost("closed", "the connection to the toolcell server has ended"))

    def _deliver(self, message: Json) -> None:
        if pending := self._pending.get(_wire.addressee(message)):
            pending.inbox.put_nowait(message)
        elif message.get("method") == "permission/request":
            question = parse(PermissionRequest, message["params"])
            asking = asyncio.create_task(self._ask(message["id"], question))
            self._questions[message["id"]] = (question, asking)
            asking.add_done_callback(lambda _: self._questions.pop(message["id"]))
        elif message.get("method") == "$/cancelRequest":
            self._withdraw(message["params"]["id"])

    async def _ask(self, question_id: str, question: PermissionRequest) -> None:
        approve = self._approvers.get(question.cell_id)
        answer = answer_for(False)
        try:
            approval = approve(question) if approve else False
            answer = answer_for(await approval if inspect.isawaitable(approval) else approval)
        except Exception as error:  # noqa: BLE001 - any failure is a refusal
            answer = answer_for_failure(error)
        finally:
            if not question.withdrawn.is_set():
                self._send(_wire.encode(id=question_id, result=answer))

    def _withdraw(self, question_id: str) -> None:
        if question_id in self._questions:
            question, asking = self._questions[question_id]
            question.withdrawn.set()
            asking.cancel()

    def _withdraw_questions(self, cell_id: str | None = None) -> None:
        for question_id, (question, _) in self._questions.items():
            if cell_id in (None, question.cell_id):
                self._withdraw(question_id)

    def _lose(self, error: ConnectionLost) -> None:
        if self._lost:
            return
        self._lost = error
        for pending in self._pending.values():
            pending.inbox.put_nowait(ConnectionLost(error.kind, error.message))
        self._withdraw_questions()
