"""The mix of calls that each cell is given."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from random import Random

from cell import MODE, Cell, Unexpected
from connection import REPLY_SECONDS, Json
from failure import Failure
from workdir import SECRET, seal

# Longer than the wait for a reply, so that a cancellation or a kill that is missed shows.
LONG_SLEEP = f"sleep {2 * REPLY_SECONDS}"


def expect(holds: object, what: str, result: Json) -> None:
    if not holds:
        raise Unexpected(f"expected {what}, got {result}")


class Workload:
    def __init__(self, cell: Cell, random: Random) -> None:
        self.cell = cell
        self.random = random
        self.tally = cell.tally
        self.workdir = cell.workdir
        self.document = str(cell.workdir.document)
        self.may_be_planning = False
        self.weights: dict[Callable[[], Awaitable[None]], int] = {
            self.command: 30,
            self.burst: 4,
            self.daemon: 1,
            self.denied: 4,
            self.job: 4,
            self.cancellation: 3,
            self.plan: 2,
            self.read: 20,
            self.grep: 12,
            self.write: 5,
            self.edit: 8,
        }

    async def step(self, edits_only: bool) -> None:
        [action] = self.random.choices(list(self.weights), list(self.weights.values()))
        with self.cell.excusing_kills():
            await self._leave_plan_mode()
            await (self.edit if edits_only else action)()

    async def command(self) -> None:
        token = self.tally.token()
        result = await self.cell.call(
            "Bash", command=f"{self.workdir.record(token)} && echo {token}"
        )
        self.workdir.acknowledged.add(token)
        expect(result["data"]["stdout"] == f"{token}\n", token, result)

    async def burst(self) -> None:
        # All are awaited even if one fails, so that each reply is accounted for.
        commands = (self.command() for _ in range(4))
        for outcome in await asyncio.gather(*commands, return_exceptions=True):
            if outcome:
                raise outcome

    async def daemon(self) -> None:
        """Leaves a process in a session of its own, which must end with the cell."""
        await self.cell.call("Bash", command=f"setsid {LONG_SLEEP} >/dev/null 2>&1 &")

    async def denied(self) -> None:
        if self.random.random() < 0.5:
            result = await self.cell.attempt("Read", file_path=".env")
        else:
            result = await self.cell.attempt("Bash", command='name=.en; cat "${name}v"')
        if SECRET in str(result):
            raise Failure("deny rule broken", result)

    async def job(self) -> None:
        token = self.tally.token()
        command = f"{self.workdir.record(token)} && echo {token}; {LONG_SLEEP}"
        started = await self.cell.call("Bash", command=command, run_in_background=True)
        job_id = started["data"]["job_id"]
        output = await self.cell.request("job/output", job_id=job_id, wait_ms=10_000)
        expect(token in output["output"], token, output)
        self.workdir.acknowledged.add(token)
        # A few are left for the end of the cell to deal with.
        if self.random.random() < 0.9:
            status = await self.cell.request("job/stop", job_id=job_id)
            expect(not status["running"], "a stopped job", status)

    async def cancellation(self) -> None:
        self.tally.cancellations += 1
        command = f"{self.workdir.record(self.tally.token())}; {LONG_SLEEP}"
        result = await self.cell.attempt("Bash", self.random.uniform(0, 0.01), command=command)
        expect(result["is_error"], "a cancelled call", result)

    async def plan(self) -> None:
        self.may_be_planning = True
        await self._set_mode("plan")
        await self.cell.attempt("Bash", command="echo >written-in-plan-mode")
        if (self.workdir.path / "written-in-plan-mode").exists():
            raise Failure("plan mode broken", self.workdir.path)
        await self._leave_plan_mode()

    async def _leave_plan_mode(self) -> None:
        if self.may_be_planning:
            await self._set_mode(MODE)
            self.may_be_planning = False

    async def _set_mode(self, mode: str) -> None:
        self.tally.mode_changes += 1
        await self.cell.request("cell/set_mode", mode=mode)

    async def read(self) -> None:
        result = await self.cell.call("Read", file_path=self.document, limit=20)
        first_line, _ = self.workdir.read_document()
        expect(first_line in result["content"][0]["text"], first_line, result)

    async def grep(self) -> None:
        first_line, _ = self.workdir.read_document()
        result = await self.cell.call("Grep", pattern=first_line)
        expect(result["data"]["total_files"] == 1, "one file", result)

    async def write(self) -> None:
        await self.read()
        token = self.tally.token()
        # Up to many pages, so that a write in place could be caught half done.
        body = f"{token} {'x' * 60}\n" * self.random.choice((1, 30, 1000))
        with self._editing():
            content = f"{seal(token, body)}\n{body}"
            result = await self.cell.call("Write", file_path=self.document, content=content)
        self._check_written(seal(token, body), result)

    async def edit(self) -> None:
        await self.read()
        old, body = self.workdir.read_document()
        # A seal of another length moves every byte after it.
        new = seal(self.tally.token() + "-" * self.random.randrange(40), body)
        with self._editing():
            result = await self.cell.call(
                "Edit", file_path=self.document, old_string=old, new_string=new
            )
        self._check_written(new, result)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        self.tally.edits_in_flight += 1
        try:
            yield
        finally:
            self.tally.edits_in_flight -= 1

    def _check_written(self, first_line: str, result: Json) -> None:
        if self.workdir.read_document()[0] != first_line:
            raise Failure("call answered but not run", result)
