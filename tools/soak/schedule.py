"""The course of a soak: servers that are killed, one that serves most of the calls, then undo."""

import asyncio
import shutil
from pathlib import Path
from random import Random

import leaks
import memory
import processes
from chaos import KINDS, Chaos
from fleet import Fleet
from scratch import Scratch
from server import Server
from tally import Tally
from undoing import Undoing
from waiting import eventually, together
from workdir import Workdir

SHARE_OF_KILLED_SERVERS = 0.35
CALLS_PER_SERVER_KILL = 1000
CALLS_PER_KILL = 150
CALLS_PER_ROUND = 5000
CALLS_PER_UNDONE_STEP = 200
# One to warm up, and three to tell a trend.
FEWEST_ROUNDS = 4


class Soak:
    def __init__(self, binary: Path, scratch: Scratch, isolations: list[str], seed: int) -> None:
        self.tally = Tally()
        self.longest_life_calls = 0
        self.resident_kb: list[int] = []
        self.descriptors: list[int] = []
        self._binary = binary
        self._scratch = scratch
        self._isolations = isolations
        self._random = Random(seed)
        self._leaks = leaks.Leaks(scratch)
        self._unaudited: list[Workdir] = []
        self._deck: list[str] = []
        self._server: Server | None = None

    async def run(self, calls: int) -> None:
        share = int(calls * SHARE_OF_KILLED_SERVERS)
        lives = max(2, share // CALLS_PER_SERVER_KILL)
        for _ in range(lives):
            await self._short_life(share // lives)
        made = self.tally.calls.total()
        await self._long_life(max(calls - made, made))
        undoing = Undoing(self._binary, self._scratch, self.tally, self._random)
        await undoing.run(calls // CALLS_PER_UNDONE_STEP, self._isolations)

    async def end_processes(self) -> None:
        """After a failure too, nothing of the soak's stays running."""
        if self._server:
            self._server.kill()
        await eventually(lambda: not [each.signal() for each in processes.survivors(None)], 10)

    async def _short_life(self, calls: int) -> None:
        server = await self._start()
        await self._round(server, calls, calls // CALLS_PER_KILL, kill_server=True)
        # Processes must go at once. What is on disk may wait for the next server.
        await self._leaks.check_processes(None)
        server.check_log()

    async def _long_life(self, calls: int) -> None:
        server = await self._start()
        before = self.tally.calls.total()
        rounds = max(FEWEST_ROUNDS, calls // CALLS_PER_ROUND)
        each = -(-calls // rounds)
        for number in range(2 * rounds):
            # A few rounds can all set a new high-water mark. A leak goes on in as many more.
            if number == rounds:
                if not memory.is_rising(self.resident_kb):
                    break
                self.resident_kb.clear()
            # The warm-up has every kind of kill, so that what those set up once is no leak.
            kills = max(each // CALLS_PER_KILL, len(KINDS) if number == 0 else 1)
            await self._round(server, each, kills, kill_server=False)
            self.longest_life_calls = self.tally.calls.total() - before
            await self._audit(server)
            if number == 0:
                self.descriptors.append(await leaks.settled_descriptors(server))
            else:
                self.descriptors.append(await leaks.check_descriptors(server, self.descriptors[0]))
                self.resident_kb.append(processes.resident_kb(server.process))
        await server.stop()
        await self._leaks.check(None)
        server.check_log()
        memory.check_flat(self.resident_kb)

    async def _start(self) -> Server:
        server = self._server = Server(self._binary, self._scratch)
        await server.wait_until_listening()
        await self._audit(server)
        return server

    async def _audit(self, server: Server) -> None:
        server.check_alive()
        server.check_log()
        await self._leaks.check(server)
        while self._unaudited:
            workdir = self._unaudited.pop()
            workdir.audit()
            shutil.rmtree(workdir.path)

    async def _round(self, server: Server, calls: int, kills: int, kill_server: bool) -> None:
        """Opens the cells, works and kills, and ends with every client gone."""
        fleet = Fleet(server, self._isolations, self.tally, self._random)
        chaos = Chaos(fleet, Random(self._random.getrandbits(64)))
        start = self.tally.calls.total()
        moments = sorted(self._random.randrange(calls) for _ in range(kills))

        async def reach(moment: int) -> None:
            while self.tally.calls.total() < start + moment:
                await asyncio.sleep(0.005)

        async def direct() -> None:
            for moment in moments:
                await reach(moment)
                await chaos.kill(self._next_kind())
            await reach(calls)
            if kill_server:
                await chaos.kill_server()
            fleet.stopping = True

        await together(fleet.run(), direct())
        self._unaudited += fleet.workdirs

    def _next_kind(self) -> str:
        """Dealt from a shuffled deck, so that even a short soak has every kind."""
        if not self._deck:
            self._deck = self._random.sample(KINDS, len(KINDS))
        return self._deck.pop()
