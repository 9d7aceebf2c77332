"""Clients that keep cells busy, and come back when they are dropped."""

from contextlib import suppress
from random import Random

from cell import Cell
from connection import Connection, Dropped
from server import Server
from tally import Tally
from waiting import together
from workdir import Workdir
from workload import Workload

CLIENTS = 4


class Fleet:
    def __init__(self, server: Server, isolations: list[str], tally: Tally, random: Random) -> None:
        """There is one cell for each of `isolations`."""
        self.server = server
        self.tally = tally
        self.workdirs: list[Workdir] = []
        self.edits_only = False
        self.stopping = False
        self._isolations = isolations
        self._seed = random.getrandbits(64)
        self._working: list[Cell] = []

    def cells(self) -> list[Cell]:
        return [cell for cell in self._working if not cell.connection.dropped]

    async def run(self) -> None:
        count = min(CLIENTS, len(self._isolations))
        await together(*(self._client(n, self._isolations[n::count]) for n in range(count)))

    async def _client(self, number: int, isolations: list[str]) -> None:
        random = Random(self._seed + number)
        while not self.stopping:
            with suppress(Dropped):
                connection = await Connection.open(self.server)
                try:
                    await together(connection.listen(), self._use(connection, isolations, random))
                finally:
                    connection.drop()

    async def _use(self, connection: Connection, isolations: list[str], random: Random) -> None:
        await together(
            *(self._work(connection, kind, Random(random.getrandbits(64))) for kind in isolations)
        )
        connection.finish()

    async def _work(self, connection: Connection, isolation: str, random: Random) -> None:
        # A new folder each time, since a dropped client's last edit may still be on its way.
        workdir = Workdir(self.server.scratch.work / f"{isolation}-{self.tally.token()}")
        self.workdirs.append(workdir)
        cell = await Cell.open(connection, workdir, isolation, self.tally)
        workload = Workload(cell, random)
        self._working.append(cell)
        try:
            while not self.stopping:
                await workload.step(self.edits_only)
        finally:
            self._working.remove(cell)
        # The others end with their connection.
        if random.random() < 0.5:
            with cell.excusing_kills():
                await cell.request("cell/close")
