"""Reads each test's outcome from what a test runner wrote."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from xml.etree import ElementTree


class Outcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    ABSENT = "did not run"


Outcomes = dict[str, Outcome]

# A line that has neither the group `passed` nor `skipped` is a failure.
LINES = {
    "tap": r"^(?:(?P<passed>ok)|not ok)(?: \d+)?(?: -)? (?P<name>.*?)(?P<skipped> ?# (?i:skip).*)?$",
    "go": r"^ *--- (?:(?P<passed>PASS)|(?P<skipped>SKIP)|FAIL): (?P<name>\S+)",
    "cargo": r"^test (?P<name>.+?) \.\.\. (?:(?P<passed>ok)|(?P<skipped>ignored)|FAILED)",
    "pjdfstest": r"^(?P<name>\w+::\S+) +(?:(?P<passed>ok)|(?P<skipped>skipped)|FAILED)$",
}


def read(report: str, log: Path, work: Path) -> Outcomes:
    found = _in_xml(work / "results.xml") if report == "junit" else _in_log(LINES[report], log)
    seen: Counter[str] = Counter()
    outcomes = {}
    for name, outcome in found:
        seen[name] += 1
        outcomes[name if seen[name] == 1 else f"{name} ({seen[name]})"] = outcome
    return outcomes


def _in_log(pattern: str, log: Path) -> Iterator[tuple[str, Outcome]]:
    for line in re.finditer(pattern, log.read_text(errors="replace"), re.MULTILINE):
        yield line["name"], _outcome(bool(line["passed"]), bool(line["skipped"]))


def _in_xml(path: Path) -> Iterator[tuple[str, Outcome]]:
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (FileNotFoundError, ElementTree.ParseError):
        return
    for case in cases:
        name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        tags = {child.tag for child in case}
        yield name, _outcome(not tags & {"failure", "error"}, "skipped" in tags)


def _outcome(passed: bool, skipped: bool) -> Outcome:
    return Outcome.SKIPPED if skipped else Outcome.PASSED if passed else Outcome.FAILED
