"""Makes mixed calls to a toolcell server while killing commands, brokers, cells, clients and it.

Exits with 1, naming the cause, on a lost or doubled reply, a call that ran twice, a wrong result,
a torn file, a leak, memory that keeps growing, or a tree that undo does not bring back. The seed
fixes each cell's calls and the order of the kills; how they interleave is up to the machine.
"""

import argparse
import asyncio
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import processes
from failure import Failure
from fleet import CLIENTS
from schedule import Soak
from scratch import Scratch
from summary import summary

FEWEST_CALLS = 100


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, required=True, metavar="PATH", help="the toolcell to run")
    add("--calls", type=int, default=100_000, metavar="N", help="at least (%(default)s)")
    add("--seed", type=int, default=1, metavar="N", help="(%(default)s)")
    add("--cells", type=int, default=8, metavar="N", help="open at once (%(default)s)")
    add("--isolation", choices=("namespaces", "landlock", "both"), default="both")
    add("--cgroup", type=Path, metavar="DIR", help="an empty delegated cgroup to run the servers in")
    add("--deadline", type=float, default=1800, metavar="SECONDS", help="then fail (%(default)s)")
    arguments = parser.parse_args()
    if arguments.calls < FEWEST_CALLS:
        parser.error(f"--calls must be at least {FEWEST_CALLS}")
    if arguments.cells < (2 if arguments.isolation == "both" else 1):
        parser.error("--cells must be at least 1 for each isolation")
    if not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"{arguments.binary} is not a program")
    if arguments.cgroup and not os.access(arguments.cgroup / "cgroup.procs", os.W_OK):
        parser.error(f"{arguments.cgroup} is not a cgroup that this user can manage")
    return arguments


def isolations(choice: str, cells: int) -> list[str]:
    kinds = ("namespaces", "landlock") if choice == "both" else (choice,)
    # Cells are dealt to the clients in turn; the shift gives each client both kinds.
    return [kinds[(n + n // CLIENTS) % len(kinds)] for n in range(cells)]


async def run_within(soak: Soak, calls: int, deadline: float) -> None:
    task = asyncio.create_task(soak.run(calls))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        await asyncio.wait_for(task, deadline)
    except asyncio.TimeoutError:
        raise Failure("deadline", f"not done in {deadline:g} s") from None
    except asyncio.CancelledError:
        raise Failure("interrupted", "by a signal") from None
    finally:
        await soak.end_processes()


def main() -> int:
    arguments = parse_arguments()
    processes.adopt_orphans()
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="soak-", ignore_cleanup_errors=True) as root:
        cells = isolations(arguments.isolation, arguments.cells)
        scratch = Scratch(Path(root).resolve(), arguments.cgroup)
        soak = Soak(arguments.binary.absolute(), scratch, cells, arguments.seed)
        try:
            asyncio.run(run_within(soak, arguments.calls, arguments.deadline))
        except Failure as failure:
            print(f"FAILED with seed {arguments.seed}: {failure}", file=sys.stderr)
            return 1
        finally:
            print(summary(soak, time.monotonic() - started))
    print(f"passed with seed {arguments.seed}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
