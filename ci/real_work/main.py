"""The command line, and what it prints."""

import argparse
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from . import catalog
from .catalog import CELL_MODES, Known, Mode
from .compare import Comparison, compare
from .reports import Outcome
from .runner import Runner, SuiteError

STORE = catalog.HERE.resolve().parents[1] / "target/real-work"


def _arguments(names: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs other projects' test suites outside and inside cells, and prints the "
        "tests that differ. Fails if one is not in known.toml. Needs root on Debian 12."
    )
    modes = [mode.value for mode in CELL_MODES]
    parser.add_argument("toolcell", type=Path, help="the binary to test")
    parser.add_argument("--quick", action="store_true", help="only the suites that CI runs")
    parser.add_argument("--suite", action="append", choices=names, help="only this; repeatable")
    parser.add_argument("--mode", action="append", choices=modes, help="only this; repeatable")
    parser.add_argument("--reruns", type=int, default=2, help="after a new difference (default 2)")
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("it needs root, to run the suites as a user of their own")
    if not arguments.toolcell.is_file():
        parser.error(f"{arguments.toolcell} is not a file")
    arguments.mode = [Mode(name) for name in arguments.mode or modes]
    return arguments


def _print_comparison(mode: Mode, comparison: Comparison) -> None:
    for difference in comparison.differences:
        label = f"known ({difference.known.kind})" if difference.known else "NEW"
        outcomes = f"{difference.outside.value} outside, {difference.inside.value} inside"
        print(f"  {mode.value}: {label}: {difference.test}: {outcomes}", flush=True)
    for test in comparison.unsteady:
        print(f"  {mode.value}: unsteady: {test}", flush=True)


def _measure(
    runner: Runner, modes: Sequence[Mode], known: Sequence[Known], reruns: int
) -> tuple[list[str], bool]:
    """Returns the suite's numbers for the table, and whether every difference is known."""
    runner.prepare()
    outside = [runner.run(Mode.OUTSIDE)]
    outcomes = list(outside[0].values())
    numbers = [len(outcomes), outcomes.count(Outcome.PASSED)]
    is_as_known = True
    for mode in modes:
        comparison = compare(runner, mode, outside, known, reruns)
        _print_comparison(mode, comparison)
        numbers.append(len(comparison.differences))
        is_as_known &= all(difference.known for difference in comparison.differences)
    return [f"{number:,}" for number in numbers], is_as_known


def main() -> int:
    suites, known = catalog.suites(), catalog.known_differences()
    arguments = _arguments([suite.name for suite in suites])
    # The suites' user must be able to read what is downloaded.
    os.umask(0o022)
    STORE.mkdir(parents=True, exist_ok=True)
    heading = ["Suite", "Language", "Tests", "Pass outside", *(m.value for m in arguments.mode)]
    rows, failed = [heading, ["---"] * len(heading)], []
    for suite in suites:
        if (arguments.quick and not suite.quick) or suite.name not in (
            arguments.suite or [suite.name]
        ):
            continue
        print(suite.name, flush=True)
        runner, start = Runner(suite, STORE, arguments.toolcell.resolve()), time.monotonic()
        try:
            numbers, is_as_known = _measure(runner, arguments.mode, known, arguments.reruns)
        except (SuiteError, LookupError, subprocess.CalledProcessError) as error:
            print(f"  {error}\n{getattr(error, 'stderr', '')}")
            numbers, is_as_known = [], False
        print(f"  took {time.monotonic() - start:.0f} s", flush=True)
        title = f"{suite.name} {suite.source.split()[-1]}{' (W)' * suite.tmp_in_workdir}"
        rows.append([title, suite.language, *numbers])
        failed += [] if is_as_known else [suite.name]
    print("", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    if failed:
        print(f"\nNot as known: {', '.join(failed)}. The last runs' output is in {STORE}/logs.")
    return 1 if failed else 0
