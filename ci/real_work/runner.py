"""Builds a suite once, and runs it on a fresh copy in each mode."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from . import enclosure, registries, reports
from .catalog import HERE, Mode, Suite

BASE_PACKAGES = ("iproute2", "python3-pip", "xz-utils")
COMMANDS = {
    Mode.OUTSIDE: "bash suite.sh",
    Mode.PLAIN: "/opt/toolcell run --isolation namespaces -- bash suite.sh",
    Mode.INIT: "/opt/toolcell init; /opt/toolcell run --isolation namespaces -- bash suite.sh",
    Mode.LANDLOCK: "/opt/toolcell run --isolation landlock -- bash suite.sh",
}
MAKE_VENV = """
/usr/bin/python3 -m venv --without-pip .venv
/usr/bin/python3 -m pip --python .venv/bin/python install --quiet --no-index --no-deps wheels/*
rm -r wheels
"""


class SuiteError(Exception):
    """A suite cannot be compared, whatever a cell does."""


@dataclass(frozen=True)
class Runner:
    suite: Suite
    store: Path
    toolcell: Path

    @property
    def built(self) -> Path:
        return self.store / "suites" / self.suite.name

    def log(self, name: str) -> Path:
        path = self.store / "logs" / self.suite.name / f"{name}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def prepare(self) -> None:
        registries.install_packages([*BASE_PACKAGES, *self.suite.apt])
        inputs = replace(self.suite, run="", report="", tmp_in_workdir=False, quick=False)
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
        stamp = self.built / "stamp"
        if stamp.exists() and stamp.read_text() == digest:
            return
        shutil.rmtree(self.built, ignore_errors=True)
        (self.built / "tools").mkdir(parents=True)
        with self._root() as root:
            (root / "work").mkdir()
            registries.fetch(self.suite, self.store, root / "work", self.built / "tools")
            enclosure.hand_over(root / "work")
            script = self._variables() + (MAKE_VENV if self.suite.pip else "") + self.suite.build
            if enclosure.run(script, root, self._tools(), self.log("build")) != 0:
                raise SuiteError(f"it does not build; see {self.log('build')}")
            (root / "work").rename(self.built / "work")
        stamp.write_text(digest)

    def run(self, mode: Mode) -> reports.Outcomes:
        log = self.log(mode.value)
        with self._root() as root:
            registries.output_of("cp", "--archive", self.built / "work", root)
            tmp = "export TMPDIR=$PWD/scratch; mkdir $TMPDIR\n" if self.suite.tmp_in_workdir else ""
            (root / "work/suite.sh").write_text(self._variables() + tmp + self.suite.run)
            enclosure.run(COMMANDS[mode], root, self._tools(), log)
            outcomes = reports.read(self.suite.report, log, root / "work")
        if mode == Mode.OUTSIDE and reports.Outcome.PASSED not in outcomes.values():
            raise SuiteError(f"no test passes outside a cell; see {log}")
        return outcomes

    @contextmanager
    def _root(self) -> Iterator[Path]:
        root = Path(tempfile.mkdtemp(prefix="run-", dir=self.store))
        try:
            root.chmod(0o755)
            yield root
        finally:
            # Some tests leave trees too deep for shutil.
            registries.output_of("rm", "--recursive", "--force", "--one-file-system", root)

    def _tools(self) -> dict[str, Path]:
        tools = {"toolcell": self.toolcell, "helpers": HERE / "helpers"}
        tools |= {path.name: path for path in (self.built / "tools").iterdir()}
        if self.suite.language == "Rust":
            tools["rust"] = Path(registries.output_of("rustc", "--print", "sysroot").strip())
        return tools

    def _variables(self) -> str:
        programs = "$PWD/.venv/bin:$PWD/node_modules/.bin:/opt/conda/bin:/opt/rust/bin"
        return f"export PATH={programs}:/usr/lib/go-1.19/bin:$PATH\n"
