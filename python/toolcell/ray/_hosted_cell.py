"""A cell as its node sees it."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field, fields
from pathlib import Path

from .._approvals import Allow, Deny, PermissionRequest
from .._errors import ConnectionLost, UnsendableError
from .._options import Json
from .._results import Output
from .._transport import AsyncTransport
from ._diff import Diff
from ._folder import WorkFolder

# The output since the last time, and the result if the request has ended.
Progress = tuple[list[Output], Json | None]
# A question's number, with its fields, or with None once it is withdrawn.
QuestionEvent = tuple[int, Json | None]


@dataclass
class _Request:
    task: asyncio.Task[Json] = field(init=False)
    output: list[Output] = field(default_factory=list)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def add_output(self, output: Output) -> None:
        self.output.append(output)
        self.has_news.set()


class HostedCell:
    """Ray carries calls one way only, so output and questions wait here to be fetched."""

    def __init__(self, transport: AsyncTransport, folder: WorkFolder, info: Json) -> None:
        self._transport = transport
        self._folder = folder
        self._id: str = info["cell_id"]
        self._requests: dict[int, _Request] = {}
        self._abandoned_early: set[int] = set()
        self._events: asyncio.Queue[QuestionEvent | None] = asyncio.Queue()
        self._answers: dict[int, asyncio.Future[Allow | Deny]] = {}
        self._question_numbers = itertools.count()
        self._diffing = asyncio.Lock()
        transport.set_approver(self._id, self._ask)

    async def start(self, number: int, method: str, params: Json) -> Progress:
        if number in self._abandoned_early:
            return [], {}
        request = self._requests[number] = _Request()
        sending = self._transport.request(method, params, request.add_output)
        request.task = asyncio.create_task(sending)
        request.task.add_done_callback(lambda _: request.has_news.set())
        return await self.follow(number)

    async def follow(self, number: int) -> Progress:
        request = self._requests[number]
        await request.has_news.wait()
        output, request.output = request.output, []
        if not request.task.done():
            request.has_news.clear()
            return output, None
        self._requests.pop(number, None)
        return output, {} if request.task.cancelled() else request.task.result()

    async def abandon(self, number: int) -> None:
        if request := self._requests.pop(number, None):
            request.task.cancel()
            await asyncio.gather(request.task, return_exceptions=True)
        else:
            # Ray may deliver a large request after a small one that was sent later.
            self._abandoned_early.add(number)

    async def cancel(self) -> None:
        self._transport.cancel(self._id)

    async def next_question(self) -> QuestionEvent | None:
        """None once the cell is closed."""
        return await self._events.get()

    async def answer(self, number: int, answer: Json) -> None:
        if (waiting := self._answers.get(number)) and not waiting.done():
            allowed = answer["decision"] == "allow"
            approval = Allow(answer.get("remember")) if allowed else Deny(answer.get("message"))
            waiting.set_result(approval)

    async def diff(self, max_bytes: int) -> Diff:
        loop = asyncio.get_running_loop()

        def is_denied(path: Path) -> bool:
            return asyncio.run_coroutine_threadsafe(self._is_read_denied(path), loop).result()

        async with self._diffing:
            return await asyncio.to_thread(self._folder.diff, is_denied, max_bytes)

    async def close(self) -> None:
        try:
            with contextlib.suppress(ConnectionLost):
                await self._transport.request("cell/close", {"cell_id": self._id})
        finally:
            self._transport.set_approver(self._id, None)
            self._events.put_nowait(None)
            async with self._diffing:
                await asyncio.to_thread(self._folder.remove)

    async def _is_read_denied(self, path: Path) -> bool:
        call = {"cell_id": self._id, "name": "Read", "input": {"file_path": str(path)}}
        try:
            verdict = await self._transport.request("policy/check", call)
        except UnsendableError:
            return True  # The rules cannot be asked about a name that is not UTF-8.
        return bool(verdict["decision"] == "deny")

    async def _ask(self, question: PermissionRequest) -> Allow | Deny:
        number = next(self._question_numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        sendable = {f.name: getattr(question, f.name) for f in fields(question) if f.init}
        self._events.put_nowait((number, sendable))
        try:
            return await self._answers[number]
        except asyncio.CancelledError:
            self._events.put_nowait((number, None))
            raise
        finally:
            del self._answers[number]
