#!/usr/bin/env python3
"""Times Bash `true` through the Python clients against a bare `bash -c true`.

Usage: python benches/python_client.py [ROUNDS]

Use a release build. The cases take turns, so that a change in the machine's load hits them alike.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import toolcell

WARM_UP_ROUNDS = 2
# Back to back, so that each call pays for the shell that the one before has started ahead.
CALLS_A_TURN = 50
BASH = shutil.which("bash") or "/bin/bash"
TRUE = {"command": "true"}


def spawn_bare() -> None:
    """With its output captured, as a tool needs it and as the other benchmarks have it."""
    subprocess.run([BASH, "-c", "true"], capture_output=True, check=True)


def spawn_least() -> None:
    """The floor: no pipes, no variables, and none of `subprocess`."""
    os.waitpid(os.posix_spawn(BASH, ["bash", "-c", "true"], {}), 0)


async def measure(workdir: str, rounds: int) -> dict[str, float]:
    options: toolcell.CellOptions = {"mode": "acceptEdits", "setting_sources": [], "caches": "none"}
    with toolcell.Cell(workdir, **options) as cell:
        async with toolcell.AsyncCell(workdir, **options) as async_cell:
            cases: dict[str, Callable[[], object]] = {
                "bare": spawn_bare,
                "Cell": lambda: cell.call("Bash", TRUE),
                "least": spawn_least,
                "AsyncCell": lambda: async_cell.call("Bash", TRUE),
            }
            samples: dict[str, list[float]] = {name: [] for name in cases}
            for _ in range(WARM_UP_ROUNDS + rounds):
                for name, case in cases.items():
                    start = time.perf_counter()
                    for _ in range(CALLS_A_TURN):
                        outcome = case()
                        result = await outcome if asyncio.iscoroutine(outcome) else outcome
                        if isinstance(result, toolcell.ToolResult) and result.is_error:
                            sys.exit(f"the call failed: {result.text}")
                    samples[name].append((time.perf_counter() - start) / CALLS_A_TURN)
    return {name: statistics.median(times[WARM_UP_ROUNDS:]) for name, times in samples.items()}


def main() -> None:
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 21
    with tempfile.TemporaryDirectory() as workdir:
        medians = asyncio.run(measure(workdir, rounds))
    print(f"Medians of {rounds} rounds with {toolcell.find_binary()}")
    for name, median in medians.items():
        ratios = (f"{median / medians[base]:7.2f}x {base}" for base in ["bare", "least"])
        print(f"{name:<10}{median * 1000:6.2f} ms", *ratios)


if __name__ == "__main__":
    main()
