#!/usr/bin/env python3
"""Times a 200 MB file each way through the raw methods, against `base64` through a pipe.

Usage: python benches/transfer.py [ROUNDS]

Use a release build. The cases take turns, and each reads one file and writes another.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import toolcell

MEGABYTES = 200


def peak_megabytes(process: int | str) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1000


def measure(work: Path, rounds: int) -> None:
    source, copy = work / "source", work / "copy"
    with source.open("wb") as file:
        file.writelines(os.urandom(1_000_000) for _ in range(MEGABYTES))

    def through_pipe() -> None:
        subprocess.run("base64 -w0 source | base64 -d >copy", shell=True, cwd=work, check=True)

    def write() -> None:
        with source.open("rb") as file:
            cell.write_file(copy, file)

    def read() -> None:
        with copy.open("wb") as file:
            file.writelines(cell.read_pieces(source))

    cases: dict[str, Callable[[], None]] = {"base64": through_pipe, "write": write, "read": read}
    samples: dict[str, list[float]] = {name: [] for name in cases}
    with toolcell.Cell(work, mode="acceptEdits", setting_sources=[], caches="none") as cell:
        for _ in range(rounds):
            for name, case in cases.items():
                start = time.perf_counter()
                case()
                samples[name].append(time.perf_counter() - start)
                subprocess.run(["cmp", source, copy], check=True)
                copy.unlink()
        server = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()[0]
        peaks = f"client {peak_megabytes('self'):.0f} MB, server {peak_megabytes(server):.0f} MB"
    medians = {name: statistics.median(times) for name, times in samples.items()}
    for name, median in medians.items():
        print(
            f"{name:<8}{MEGABYTES / median:6.0f} MB/s {medians['base64'] / median:6.2f}x the speed"
        )
    print(f"Peak memory: {peaks}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), int(sys.argv[1]) if len(sys.argv) > 1 else 5)
