"""Kills steps, undos and redos at random points, and checks that the tree can be brought back."""

import asyncio
import json
import subprocess
import time
from pathlib import Path
from random import Random

import picture
import processes
from connection import REPLY_SECONDS
from failure import Failure
from leaks import Leaks
from scratch import Scratch
from tally import Tally

MAKE_TREE = """for d in a b c d; do mkdir -p $d/sub $d/empty; ln -s sub/1 $d/link
for f in {1..30}; do seq $((f * f * 9)) >$d/sub/$f; done; done"""
# `X` and `Y` stand for two of the tree's folders.
CHANGES = (
    "rm -r X",
    "mv X X.moved",
    "mv X/sub Y/empty/",
    "mv X/sub/1* Y/sub/",
    "cp -a X Y/copy",
    "chmod -R go= X",
    "sed -i s/1/one/ X/sub/*",
    "truncate -s 5 X/sub/*",
    'for f in X/sub/*; do echo new >"$f"; done',
    'for f in X/sub/*; do echo more >>"$f"; done',
    "rm X/link; mkdir X/link",
)
# Who dies: toolcell itself, which leaves the cell to notice; one process of its cell; or all.
VICTIMS = ("toolcell", "one", "all")


class Undoing:
    def __init__(self, binary: Path, scratch: Scratch, tally: Tally, random: Random) -> None:
        self._binary = binary
        self._scratch = scratch
        self._tally = tally
        self._random = random
        self._tree = scratch.work / "undoing"
        # How long each command took when it last ran to its end: kills are spread over that.
        self._seconds: dict[str, float] = {}
        self._story: list[str] = []

    async def run(self, rounds: int, isolations: list[str]) -> None:
        self._tree.mkdir()
        await (await self._start("bash", "-c", MAKE_TREE)).wait()
        before = picture.take(self._tree)
        for number in range(rounds):
            self._story = []
            # The first round only measures, and after it some steps are still left whole.
            may_kill = number > 0 and self._random.random() < 0.7
            step = ("--isolation", self._random.choice(isolations), "bash", "-c", self._script())
            await self._toolcell("run", *step, kill=may_kill)
            if await self._steps_in_effect():
                after = picture.take(self._tree)
                for command, wanted in (("undo", before), ("redo", after), ("undo", before)):
                    await self._reverse(command, kills=self._random.randrange(3) if number else 0)
                    picture.expect(self._tree, wanted, self._story)
            picture.expect(self._tree, before, self._story)
            self._tally.trees_brought_back += 1

    def _script(self) -> str:
        def fill(change: str) -> str:
            first, second = self._random.sample("abcd", 2)
            return change.replace("X", first).replace("Y", second)

        return "; ".join([*map(fill, self._random.choices(CHANGES, k=4)), "touch last"])

    async def _reverse(self, command: str, kills: int) -> None:
        """A kill may come after the work is done, and a second run would then go a step further."""
        wanted = 0 if command == "undo" else 1
        for attempt in range(kills + 1):
            await self._toolcell(command, kill=attempt < kills)
            if await self._steps_in_effect() == wanted:
                return
        raise Failure(f"{command} did not finish", self._story)

    async def _steps_in_effect(self) -> int:
        steps = json.loads(await self._toolcell("history", "--json", kill=False))["steps"]
        if flawed := [step for step in steps if step["damaged"] or not step["complete"]]:
            raise Failure("step not saved", f"{flawed} after {self._story}")
        return sum(not step["undone"] for step in steps)

    async def _toolcell(self, command: str, *arguments: str, kill: bool) -> bytes:
        self._story.append(" ".join((command, *arguments)))
        child = await self._start(self._binary, command, *arguments)
        started = time.monotonic()
        if kill:
            await asyncio.sleep(self._random.uniform(0, self._seconds.get(command, 0)))
            self._kill(child.pid, "step" if command == "run" else command)
        output, _ = await asyncio.wait_for(child.communicate(), REPLY_SECONDS)
        if kill:
            await Leaks(self._scratch).check_processes(None)
        elif child.returncode:
            raise Failure(f"{command} failed", f"{output!r} after {self._story}")
        else:
            self._seconds[command] = time.monotonic() - started
        return output

    def _kill(self, pid: int, kind: str) -> None:
        if not (toolcell := processes.find(pid)):
            return
        below = [line[-1] for line in toolcell.lineages()]
        choice = self._random.choice(VICTIMS) if below else "toolcell"
        if choice == "one":
            victims = [self._random.choice(below)]
        else:
            victims = [toolcell, *below] if choice == "all" else [toolcell]
        if sum(victim.signal() for victim in victims):
            self._story.append(f"(killed: {choice})")
            self._tally.kills[kind] += 1

    async def _start(self, *argv: str | Path) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *argv,
            cwd=self._tree,
            env=self._scratch.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
