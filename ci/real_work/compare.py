"""Finds the tests that end differently in a cell, and tells them from flaky ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from .catalog import Known, Mode
from .reports import Outcome, Outcomes
from .runner import Runner


@dataclass(frozen=True)
class Difference:
    test: str
    outside: Outcome
    inside: Outcome
    known: Known | None


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    # They differed at first, and then ended alike in some pair of runs.
    unsteady: list[str]


def compare(
    runner: Runner, mode: Mode, outside: list[Outcomes], known: Sequence[Known], reruns: int
) -> Comparison:
    """`outside` holds at least one run. Those that are added to it serve the other modes too."""
    inside = [runner.run(mode)]

    def seen(runs: list[Outcomes], test: str) -> list[Outcome]:
        return [run.get(test, Outcome.ABSENT) for run in runs]

    def still_differing(tests: Sequence[str]) -> list[str]:
        return [test for test in tests if set(seen(outside, test)).isdisjoint(seen(inside, test))]

    def entry_for(test: str) -> Known | None:
        return next((entry for entry in known if entry.covers(runner.suite, mode, test)), None)

    at_first = differing = still_differing(list(outside[0] | inside[0]))
    while len(inside) <= reruns and not all(map(entry_for, differing)):
        if len(outside) <= len(inside):
            outside.append(runner.run(Mode.OUTSIDE))
        else:
            inside.append(runner.run(mode))
        differing = still_differing(differing)
    return Comparison(
        [
            Difference(test, seen(outside, test)[0], seen(inside, test)[0], entry_for(test))
            for test in differing
        ],
        unsteady=[test for test in at_first if test not in differing],
    )
