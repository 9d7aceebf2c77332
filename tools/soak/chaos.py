"""The kills."""

import asyncio
import time
from contextlib import suppress
from random import Random

from cell import Cell, Unexpected
from connection import REPLY_SECONDS, Dropped
from failure import Failure
from fleet import Fleet
from processes import Process
from waiting import eventually, together
from workload import LONG_SLEEP

# The places in a line of descent from the server; see docs/architecture.md.
KEEPER, INIT, COMMAND = 0, 1, 4
KINDS = ("command", "broker", "cell", "client")


class Chaos:
    def __init__(self, fleet: Fleet, random: Random) -> None:
        self.fleet = fleet
        self.tally = fleet.tally
        self.random = random

    async def kill(self, kind: str) -> None:
        """Tries until a kill of this kind has hit something."""
        deadline = time.monotonic() + 2 * REPLY_SECONDS
        before = self.tally.kills[kind]
        while self.tally.kills[kind] == before:
            if time.monotonic() > deadline or not await eventually(self.fleet.cells, REPLY_SECONDS):
                raise Failure("nothing to kill", f"no {kind} was found")
            cell = self.random.choice(self.fleet.cells())
            if kind == "client":
                cell.connection.drop()
                self.tally.kills[kind] += 1
            else:
                await self._kill_inside(cell, kind)

    async def kill_server(self) -> None:
        """Turns every cell to editing, and strikes while an edit is unanswered."""
        self.fleet.edits_only = True
        await asyncio.sleep(self.random.uniform(0.02, 0.06))
        if not await eventually(lambda: self.tally.edits_in_flight, 2 * REPLY_SECONDS):
            raise Failure("nothing to kill", "no edit was under way")
        self.tally.edits_interrupted += self.tally.edits_in_flight
        self.tally.kills["server"] += 1
        self.fleet.stopping = True
        self.fleet.server.kill()

    async def _kill_inside(self, cell: Cell, kind: str) -> None:
        """A command with a name of its own shows which of the server's processes are the cell's."""
        token = self.tally.token()
        name = f"soak-{token}"
        answered = asyncio.Event()

        async def run_marker() -> None:
            command = f"{cell.workdir.record(token)}; exec -a {name} {LONG_SLEEP}"
            with suppress(Unexpected, Dropped):
                await cell.attempt("Bash", command=command)
            answered.set()

        async def strike() -> None:
            while not (line := self._lineage_of(name)):
                if answered.is_set():
                    return
                await asyncio.sleep(0.005)
            with cell.under_attack():
                victims = self._victims(kind, line)
                if sum(victim.signal() for victim in victims):
                    self.tally.kills[kind] += 1
                await answered.wait()
                if kind != "command":
                    await self._wait_for_end(line[INIT])

        await together(run_marker(), strike())

    def _lineage_of(self, name: str) -> list[Process] | None:
        for line in self.fleet.server.process.lineages():
            if len(line) > COMMAND and line[-1].command_line().startswith(f"{name} "):
                return line
        return None

    def _victims(self, kind: str, line: list[Process]) -> list[Process]:
        if kind != "command":
            return [line[INIT if kind == "broker" else KEEPER]]
        # The marker, and about half of what else the cell is running.
        others = [below[-1] for below in line[KEEPER].lineages() if len(below) >= COMMAND]
        return [line[-1], *(other for other in others if self.random.random() < 0.5)]

    async def _wait_for_end(self, init: Process) -> None:
        """The rest of the cell is looked for after the round."""
        if not await eventually(lambda: not (init.exists() and init.command_line()), REPLY_SECONDS):
            raise Failure("leaked process", f"init {init.pid} outlived the kill of its cell")
