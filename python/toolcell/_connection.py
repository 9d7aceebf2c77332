"""The blocking transport.

There is no reader thread on a call's path, since waking one costs a good part of a short call.
The threads that wait take turns to read, and sort what arrives into each other's inboxes.
"""

import contextlib
import itertools
import json
import os
import select
import socket
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass, field

from . import _wire
from ._approvals import Approver, PermissionRequest, answer_for, answer_for_failure
from ._endpoint import Endpoint
from ._errors import ConnectionLost
from ._options import Json
from ._results import Output, parse
from ._transport import OutputHandler

_READ_BYTES = 120 << 10
_IDLE_READ_INTERVAL_S = 0.05


@dataclass
class _Pending:
    cell_id: str | None
    inbox: deque[Json] = field(default_factory=deque)


class Connection:
    """Implements `Transport` on a socket."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._approvers: dict[str, Approver] = {}
        self._questions: dict[str, PermissionRequest] = {}
        self._lost: ConnectionLost | None = None
        # Reentrant, so that a signal handler may cancel.
        self._sending = threading.RLock()
        self._turn_ended = threading.Condition()
        self._reader: object = None
        self._reads_when_idle = False
        # Only the thread whose turn it is touches these two.
        self._received = bytearray()
        # How much of that is known to hold no newline.
        self._searched = 0
        self._readable = select.poll()
        self._readable.register(endpoint.socket, select.POLLIN)

    def request(self, method: str, params: Json, on_output: OutputHandler | None = None) -> Json:
        if os.getpid() != self._endpoint.owner:
            raise ConnectionLost("closed", "a forked process cannot use its parent's server")
        request_id = next(self._ids)
        line = _wire.encode(id=request_id, method=method, params=params)
        pending = _Pending(params.get("cell_id"))
        try:
            with self._sending:
                self._pending[request_id] = pending
                self._send(line)
            while "method" in (message := self._next_message(pending)):
                if on_output:
                    on_output(parse(Output, message["params"]))
        except BaseException:
            self._abandon(request_id, method, pending)
            raise
        finally:
            self._pending.pop(request_id, None)
        return _wire.result_of(message)

    def cancel(self, cell_id: str) -> None:
        for request_id, pending in self._pending.copy().items():
            if pending.cell_id == cell_id:
                self._send(_wire.cancellation(request_id))

    def set_approver(self, cell_id: str, approve: Approver | None) -> None:
        if approve is None:
            self._approvers.pop(cell_id, None)
            self._withdraw_questions(cell_id)
            return
        self._approvers[cell_id] = approve
        with self._turn_ended:
            if not self._reads_when_idle:
                self._reads_when_idle = True
                threading.Thread(
                    target=_read_when_idle, args=[weakref.ref(self)], name="toolcell", daemon=True
                ).start()

    def close(self) -> None:
        self._lose(ConnectionLost("closed", "the toolcell server is closed"))
        self._endpoint.close()

    def _send(self, line: bytes) -> None:
        # A server that has gone is found by the next read, which can also say why.
        with self._sending, contextlib.suppress(OSError):
            self._endpoint.socket.sendall(line, socket.MSG_NOSIGNAL)

    def _abandon(self, request_id: int, method: str, pending: _Pending) -> None:
        """Ends a request, and waits so that its command is gone when the caller goes on."""
        deadline = time.monotonic() + _wire.CANCEL_PATIENCE_S
        self._send(_wire.cancellation(request_id))
        with contextlib.suppress(ConnectionLost, TimeoutError):
            while "method" in (message := self._next_message(pending, deadline)):
                pass
            self._send(_wire.undoing(method, message))

    def _next_message(self, pending: _Pending, deadline: float | None = None) -> Json:
        while not pending.inbox:
            if self._lost:
                raise ConnectionLost(self._lost.kind, self._lost.message)
            timeout = None if deadline is None else deadline - time.monotonic()
            if timeout is not None and timeout <= 0:
                raise TimeoutError
            self._take_turn(pending, timeout)
        return pending.inbox.popleft()

    def _take_turn(self, pending: _Pending, timeout: float | None) -> None:
        """Reads once, or waits while another thread does."""
        try:
            with self._turn_ended:
                if pending.inbox or self._lost:
                    return
                if self._reader is not None:
                    self._turn_ended.wait(timeout)
                    return
                self._reader = pending
            self._read(timeout)
        finally:
            if self._reader is pending:
                with self._turn_ended:
                    self._reader = None
                    self._turn_ended.notify_all()

    def _read(self, timeout: float | None) -> None:
        try:
            # Whole lines are left over only if the last turn was interrupted.
            if self._received.find(b"\n", self._searched) < 0 and not self._receive(timeout):
                return
            while (end := self._received.find(b"\n", self._searched)) >= 0:
                self._searched = 0
                self._deliver(json.loads(self._received[:end]))
                del self._received[: end + 1]
            self._searched = len(self._received)
        except (EOFError, ConnectionError):
            self._lose(self._lost or self._endpoint.explain_loss())
        except (json.JSONDecodeError, UnicodeDecodeError):
            self._lose(ConnectionLost("server_gone", "the server's output is not JSON"))

    def _receive(self, timeout: float | None) -> bool:
        if not self._readable.poll(None if timeout is None else timeout * 1000):
            return False
        before = len(self._received)
        # Composed in C, so that no KeyboardInterrupt can fall between the read and the append.
        chunks = map(self._endpoint.socket.recv, [_READ_BYTES])
        with contextlib.suppress(OSError):
            deque(map(self._received.extend, chunks), maxlen=0)
        if len(self._received) == before:
            raise EOFError
        return True

    def _deliver(self, message: Json) -> None:
        if pending := self._pending.get(_wire.addressee(message)):
            pending.inbox.append(message)
        elif message.get("method") == "permission/request":
            question = parse(PermissionRequest, message["params"])
            self._questions[message["id"]] = question
            # On a thread of its own, so that a person's pause holds up no other call, and the
            # withdrawal of the question can still be read.
            threading.Thread(
                target=self._ask, args=[message["id"], question], name="toolcell", daemon=True
            ).start()
        elif message.get("method") == "$/cancelRequest":
            self._withdraw(message["params"]["id"])

    def _ask(self, question_id: str, question: PermissionRequest) -> None:
        approve = self._approvers.get(question.cell_id)
        try:
            answer = answer_for(approve(question) if approve else False)
        except BaseException as error:  # noqa: BLE001 - even sys.exit must not leave a call waiting
            answer = answer_for_failure(error)
        self._questions.pop(question_id, None)
        if not question.withdrawn.is_set():
            self._send(_wire.encode(id=question_id, result=answer))

    def _withdraw(self, question_id: str) -> None:
        if question := self._questions.get(question_id):
            question.withdrawn.set()

    def _withdraw_questions(self, cell_id: str | None = None) -> None:
        for question in self._questions.copy().values():
            if cell_id in (None, question.cell_id):
                question.withdrawn.set()

    def _lose(self, error: ConnectionLost) -> None:
        with self._turn_ended:
            self._lost = self._lost or error
            self._turn_ended.notify_all()
        self._withdraw_questions()


def _read_when_idle(reference: weakref.ref[Connection]) -> None:
    """A background job can ask a question while no call is there to read it."""
    while (connection := reference()) and not connection._lost:
        connection._take_turn(_Pending(None), timeout=0)
        del connection  # So that a forgotten server is still collected.
        time.sleep(_IDLE_READ_INTERVAL_S)
