#!/usr/bin/env python3
"""Times `bash -c true`, an unpack and a build: bare, in toolcell and in other sandboxes, in one run.

Usage: python3 benches/peers.py --binary target/release/toolcell [--chart FILE.svg]

Use a release build. It needs Node.js 20 with npm, and the Debian packages bubblewrap, socat and
ripgrep (srt needs all three), util-linux, iproute2, make and gcc. The npm packages are installed under
target/peers if they are absent; remove that folder to measure their newest versions.

Each sandbox has its working directory writable and no network; the open cell also denies
`Read(.env)`. The cases take turns, so that a change in the machine's load hits them alike, and
everything after the installation happens in a network namespace with loopback alone, so that
nothing can call out.
"""

import argparse
import json
import math
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

PEERS = Path(__file__).resolve().parent.parent / "target" / "peers"
MODULES = PEERS / "node_modules"
SRT = "@anthropic-ai/sandbox-runtime"
CODEX = "@openai/codex"
PROGRAMS = ("bash", "bwrap", "socat", "rg", "node", "npm", "unshare", "ip", "make", "cc")
DENY = "Read(.env)"
# A turn is this long and at least one run, after one run that is not timed. Without that run,
# a quick case would be charged for the caches that a slow one has just emptied.
TURN_SECONDS = 0.1

CODEX_CONFIG = """\
check_for_update_on_startup = false

[analytics]
enabled = false

[feedback]
enabled = false
"""


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: str


@dataclass(frozen=True)
class Case:
    name: str
    version: str
    run: Callable[[str], Outcome]


@dataclass(frozen=True)
class Work:
    """A longer command. `prepare` runs once and `reset` before each turn, unconfined and untimed."""

    name: str
    prepare: str
    reset: str
    command: str


WORK = (
    Work(
        "Unpacking 20,000 files",
        prepare="for dir in source/{1..400}; do mkdir -p $dir; for file in {1..50}; do"
        " printf '%0960d' 0 >$dir/$file; done; done; tar cf files.tar -C source .; rm -r source",
        reset="rm -rf out; mkdir out; sync",
        command="tar xf files.tar -C out",
    ),
    Work(
        "Building 40 C programs",
        prepare="mkdir build; for name in {1..40}; do"
        " printf '#include <stdio.h>\\nint main() { puts(\"\"); }' >build/p$name.c; done",
        reset="rm -f build/p{1..40}",
        command="make -s -j2 -C build p{1..40}",
    ),
)
WORK_ROUNDS = 5


class Scratch:
    """A working directory, and a home folder without anyone's login or settings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.work = root / "work"
        self.home = root / "home"
        self.codex_home = root / "codex"
        for folder in (self.work, self.home, self.codex_home):
            folder.mkdir()
        (self.work / ".env").write_text("TOKEN=example\n")
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "CODEX_HOME": str(self.codex_home),
        }

    def spawn(self, *argv: str | Path) -> Outcome:
        done = subprocess.run(
            argv,
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        return Outcome(done.returncode == 0, done.stdout + done.stderr)


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not installed; see --help")


def install_peers() -> None:
    if not all((MODULES / ".bin" / name).exists() for name in ("srt", "codex")):
        options = ["--prefix", str(PEERS), "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, SRT, CODEX], stdout=sys.stderr, check=True)


def package_version(package: str) -> str:
    return str(json.loads((MODULES / package / "package.json").read_text())["version"])


def restart_without_network() -> None:
    # Without root it takes a user namespace, whose capabilities are dropped once loopback is up.
    as_user = os.geteuid() != 0
    unshare = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if as_user else [])]
    drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"] if as_user else []
    loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.execvp("unshare", [*unshare, *loopback, *drop, sys.executable, *sys.argv, "--offline"])


@contextmanager
def open_cell(binary: Path, scratch: Scratch) -> Iterator[Callable[[str], Outcome]]:
    pipe = subprocess.PIPE
    with subprocess.Popen([binary, "serve"], stdin=pipe, stdout=pipe, env=scratch.env) as server:

        def request(method: str, **params: object) -> Any:
            assert server.stdin and server.stdout
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            server.stdin.write(json.dumps(message).encode() + b"\n")
            server.stdin.flush()
            reply = json.loads(server.stdout.readline())
            return reply.get("result") or sys.exit(f"{method} failed: {reply}")

        settings = {"permissions": {"deny": [DENY]}}
        cell = request(
            "cell/open", workdir=str(scratch.work), mode="acceptEdits", settings=settings
        )
        print(f"toolcell's isolation: {cell['isolation']}")

        def call(command: str) -> Outcome:
            given = {"command": command}
            result = request("tool/call", cell_id=cell["cell_id"], name="Bash", input=given)
            return Outcome(not result["is_error"], result["content"][0]["text"])

        yield call


def all_cases(binary: Path, scratch: Scratch, in_cell: Callable[[str], Outcome]) -> list[Case]:
    """The first is the bare one."""
    bash = program("bash")
    work = str(scratch.work)

    def under(*wrapper: str | Path) -> Callable[[str], Outcome]:
        return lambda command: scratch.spawn(*wrapper, bash, "-c", command)

    def version(tool: str | Path) -> str:
        return scratch.spawn(tool, "--version").output.split()[-1]

    (scratch.codex_home / "config.toml").write_text(CODEX_CONFIG)
    srt_settings = scratch.root / "srt.json"
    network: dict[str, list[str]] = {"allowedDomains": [], "deniedDomains": []}
    filesystem = {"denyRead": [], "allowWrite": [work], "denyWrite": []}
    srt_settings.write_text(json.dumps({"network": network, "filesystem": filesystem}))
    srt = (MODULES / ".bin" / "srt", "--settings", srt_settings, "-c")
    walls = ["--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/", "/"]
    walls += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", work, work]

    bash_version = under()('echo "${BASH_VERSION%%(*}"').output.strip()
    return [
        Case("bare bash", bash_version, under()),
        Case("toolcell, open cell", version(binary), in_cell),
        Case("toolcell run", version(binary), under(binary, "run", "--")),
        Case("bubblewrap", version("bwrap"), under(program("bwrap"), *walls)),
        # srt runs its `-c` in a bash of its own, so naming bash would start a second one.
        Case("srt", package_version(SRT), lambda command: scratch.spawn(*srt, command)),
        Case(
            "codex sandbox",
            package_version(CODEX),
            under(
                MODULES / ".bin" / "codex", "sandbox", "--permission-profile", ":workspace", "--"
            ),
        ),
    ]


def check_confinement(case: Case, scratch: Scratch, confined: bool) -> None:
    """Judged by what reaches the host, since a sandbox may give a write a private place."""
    for target, expected in ((scratch.work / "in", True), (scratch.root / "out", not confined)):
        outcome = case.run(f"touch {os.path.relpath(target, scratch.work)}")
        if target.exists() != expected:
            verb = "could not write" if expected else "wrote"
            sys.exit(f"{case.name} {verb} {target}\n{outcome.output}")
        target.unlink(missing_ok=True)


def time_once(case: Case, command: str = "true") -> float:
    start = time.perf_counter()
    outcome = case.run(command)
    seconds = time.perf_counter() - start
    if not outcome.succeeded:
        sys.exit(f"{case.name} failed\n{outcome.output}")
    return seconds


def median_milliseconds(cases: list[Case], rounds: int) -> dict[Case, float]:
    samples: dict[Case, list[float]] = {case: [] for case in cases}
    order = random.Random(0)
    for _ in range(rounds):
        for case in order.sample(cases, len(cases)):
            time_once(case)
            end = time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < end:
                samples[case].append(time_once(case))
    return {case: 1000 * statistics.median(times) for case, times in samples.items()}


def median_seconds(cases: list[Case], work: Work) -> dict[Case, float]:
    bare = cases[0]
    time_once(bare, work.prepare)
    samples: dict[Case, list[float]] = {case: [] for case in cases}
    order = random.Random(0)
    for _ in range(WORK_ROUNDS):
        for case in order.sample(cases, len(cases)):
            time_once(bare, work.reset)
            samples[case].append(time_once(case, work.command))
    return {case: statistics.median(times) for case, times in samples.items()}


def figure(value: float) -> str:
    """About three significant digits, and never an exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(medians: dict[Case, float], of_work: list[dict[Case, float]]) -> str:
    """Each figure is a ratio to the first case."""
    bare = next(iter(medians))
    rows = [["By", "Version", "`bash -c true`", *(work.name for work in WORK)]]
    rows.append(["---"] * len(rows[0]))
    for case, ms in medians.items():
        cells = [f"{figure(ms / medians[bare])}x ({figure(ms)} ms)"]
        cells += [f"{figure(times[case] / times[bare])}x" for times in of_work]
        rows.append([case.name, case.version, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(medians: dict[Case, float], bare: float, footnote: str) -> str:
    """On a card of its own, since a page's theme need not be the one that an image is told of."""
    width, left, right, top, row = 760, 210, 630, 68, 32
    bottom = top + row * len(medians)
    # The axis starts well below the least value, so that every bar has a length.
    low = math.floor(math.log10(min(medians.values()) / 1.5))
    high = math.ceil(math.log10(max(medians.values())))
    ink, faint, rule, ours, theirs = "#1f2328", "#59636e", "#d1d9e0", "#0969da", "#8c959f"

    def position(ms: float) -> float:
        return left + (right - left) * (math.log10(ms) - low) / (high - low)

    def text(x: float, y: float, words: str, fill: str = ink, more: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" fill="{fill}" {more}>{escape(words)}</text>'

    title = "Time to run bash -c true"
    height = bottom + 56
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
            f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">'
        ),
        f"<title>{title}</title>",
        (
            f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8" fill="#fff"'
            f' stroke="{rule}"/>'
        ),
        text(20, 30, title, more='font-size="16" font-weight="bold"'),
        text(
            20, 50, "Median milliseconds, and the ratio to bare. Log scale; less is better", faint
        ),
    ]
    for power in range(low, high + 1):
        x = position(10.0**power)
        parts.append(f'<path d="M{x:.0f} {top}V{bottom}" stroke="{rule}"/>')
        parts.append(text(x, bottom + 17, f"{10.0**power:,g} ms", faint, 'text-anchor="middle"'))
    for number, (case, ms) in enumerate(sorted(medians.items(), key=lambda item: item[1])):
        y, end = top + row * number + 6, position(ms)
        label = f"{figure(ms)} ms ({figure(ms / bare)}x)"
        colour = ours if case.name.startswith("toolcell") else theirs
        parts += [
            text(20, y + 15, case.name),
            text(left - 8, y + 15, case.version, faint, 'text-anchor="end" font-size="11"'),
            # Hides the grid line behind the label.
            f'<rect x="{end:.0f}" y="{y}" width="{7 * len(label) + 8}" height="20" fill="#fff"/>',
            f'<rect x="{left}" y="{y}" width="{end - left:.0f}" height="20" fill="{colour}"/>',
            text(end + 6, y + 15, label),
        ]
    parts += [text(20, bottom + 42, footnote, faint, 'font-size="11"'), "</svg>\n"]
    return "\n".join(parts)


def parse_arguments() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--binary", type=Path, required=True, help="the toolcell to measure")
    parser.add_argument("--chart", type=Path, help="write an SVG bar chart here")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each (%(default)s)")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if not arguments.offline:
        # An ordinary user's PATH may lack `ip`.
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        for name in PROGRAMS:
            program(name)
        install_peers()
        restart_without_network()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this network namespace has more than loopback")

    binary = arguments.binary.absolute()
    # Not in the system's temporary folder, which codex leaves writable and refuses as its home.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=PEERS) as root:
        scratch = Scratch(Path(root))
        with open_cell(binary, scratch) as in_cell:
            cases = all_cases(binary, scratch, in_cell)
            for case in cases:
                check_confinement(case, scratch, confined=case is not cases[0])
            medians = median_milliseconds(cases, arguments.rounds)
            of_work = [median_seconds(cases, work) for work in WORK]
        node = scratch.spawn("node", "--version").output.strip().removeprefix("v")

    system = os.uname()
    footnote = (
        f"Linux {'.'.join(system.release.split('.')[:2])}, {len(os.sched_getaffinity(0))}"
        f" {system.machine} CPUs, {arguments.rounds} interleaved rounds."
        f" srt and codex include starting Node.js {node}."
    )
    print(f"{footnote}\n\n{table(medians, of_work)}")
    if arguments.chart:
        arguments.chart.write_text(chart(medians, medians[cases[0]], footnote))


if __name__ == "__main__":
    main()
