"""Runs scripted repair tasks across a running Ray cluster, each in a cell of its own.

python examples/ray_fleet.py [COUNT]
"""

import argparse
import io
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor, as_completed

import ray

import toolcell.ray

CPUS_PER_CELL = 1
CHECK = {"command": "bash check.sh"}


def broken_project(number: int) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("double.sh", "echo $(($1 * 3))\n")
        files.writestr("check.sh", f'test "$(bash double.sh {number})" = {number * 2}\n')
    return archive.getvalue()


def repair(number: int) -> bytes:
    """Does what an agent would, and returns its patch."""
    limits: toolcell.Limits = {"cpus": CPUS_PER_CELL, "memory_mb": 256}
    with toolcell.ray.Cell(broken_project(number), mode="acceptEdits", limits=limits) as cell:
        failed_before = cell.call("Bash", CHECK).is_error
        cell.call("Read", {"file_path": "double.sh"})
        cell.call("Edit", {"file_path": "double.sh", "old_string": "* 3", "new_string": "* 2"})
        passes_now = not cell.call("Bash", CHECK).is_error
        return cell.diff().patch if failed_before and passes_now else b""


def show_progress(done: int, count: int) -> None:
    bar = "#" * (40 * done // count)
    print(f"\r[{bar:<40}] {done}/{count}", end="\n" * (done == count), file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=200)
    count: int = parser.parse_args().count

    ray.init(address="auto")
    started = time.monotonic()
    repaired = 0
    # A thread only waits, so there is one for each cell that the cluster has room for.
    with ThreadPoolExecutor(max(1, int(ray.cluster_resources()["CPU"] / CPUS_PER_CELL))) as pool:
        tasks = [pool.submit(repair, number) for number in range(1, count + 1)]
        for done, task in enumerate(as_completed(tasks), start=1):
            try:
                repaired += bool(task.result())
            except toolcell.ToolcellError as error:
                print(f"\n{error.kind}: {error}", file=sys.stderr)
            show_progress(done, count)
    print(f"{repaired} of {count} repaired in {time.monotonic() - started:.1f} s")
    return 0 if repaired == count else 1


if __name__ == "__main__":
    sys.exit(main())
