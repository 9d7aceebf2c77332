"""Reads the two tables: the suites, and the differences that are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path

import tomllib

HERE = Path(__file__).parent


class Mode(Enum):
    OUTSIDE = "outside"
    PLAIN = "plain"
    INIT = "init"
    LANDLOCK = "landlock"


CELL_MODES = (Mode.PLAIN, Mode.INIT, Mode.LANDLOCK)


@dataclass(frozen=True)
class Suite:
    """A table of suites.toml, which explains the fields."""

    name: str
    language: str
    source: str
    run: str
    report: str
    build: str = ""
    apt: Sequence[str] = ()
    pip: Sequence[str] = ()
    npm: Sequence[str] = ()
    conda: Sequence[str] = ()
    tmp_in_workdir: bool = False
    quick: bool = False


@dataclass(frozen=True)
class Known:
    """A table of known.toml, which explains the fields."""

    suite: str
    modes: Sequence[str]
    kind: str
    why: str
    tests: Sequence[str]

    def covers(self, suite: Suite, mode: Mode, test: str) -> bool:
        return (
            self.suite == suite.name
            and mode.value in self.modes
            and any(fnmatchcase(test, pattern) for pattern in self.tests)
        )


def suites() -> list[Suite]:
    tables = tomllib.loads((HERE / "suites.toml").read_text())
    return [Suite(name, **table) for name, table in tables.items()]


def known_differences() -> list[Known]:
    tables = tomllib.loads((HERE / "known.toml").read_text())
    return [Known(**table) for table in tables.get("known", [])]
