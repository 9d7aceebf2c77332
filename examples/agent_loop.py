#!/usr/bin/env python3
"""An agent loop with a scripted model, so it needs no API key.

Usage: python3 examples/agent_loop.py [PATH_TO_TOOLCELL]

It makes a small project with a bug, plans, fixes it, and runs into two walls on the way.
To use a real model, hand it the result of `tool/list` and pass its calls to `Toolcell.call`.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROJECT = {
    "stats.py": "def mean(values):\n    return sum(values) / (len(values) - 1)\n",
    "test_stats.py": (
        "import unittest\nfrom stats import mean\n\n"
        "class Mean(unittest.TestCase):\n"
        "    def test_mean(self):\n        self.assertEqual(mean([2, 4]), 3)\n"
    ),
}


class Toolcell:
    """One cell of a `toolcell serve` process."""

    def __init__(self, program: str, workdir: Path, mode: str) -> None:
        self.server = subprocess.Popen(
            [program, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )
        self.ids = itertools.count()
        self.cell_id = self.request("cell/open", workdir=str(workdir), mode=mode)["cell_id"]

    def request(self, method: str, **params: Any) -> Json:
        assert self.server.stdin and self.server.stdout
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        print(json.dumps(request), file=self.server.stdin, flush=True)
        for message in map(json.loads, self.server.stdout):
            if "error" in message:
                sys.exit(message["error"]["message"])
            if "result" in message:
                return dict(message["result"])
        sys.exit("toolcell exited")

    def set_mode(self, mode: str) -> None:
        print(f"\n== The user switches to {mode}")
        self.request("cell/set_mode", cell_id=self.cell_id, mode=mode)

    def call(self, name: str, tool_input: Json, *, should_fail: bool = False) -> Json:
        result = self.request("tool/call", cell_id=self.cell_id, name=name, input=tool_input)
        print(f"\n> {name} {json.dumps(tool_input)}")
        print(textwrap.indent(result["content"][0]["text"].rstrip(), "    "))
        if result["is_error"] != should_fail:
            sys.exit("that is not what the script expected")
        return result

    def close(self) -> None:
        self.server.communicate()


def fix_the_bug(cell: Toolcell, outside: Path) -> None:
    run_tests = {"command": "python3 -B -m unittest"}
    cell.call("Bash", run_tests, should_fail=True)
    path = cell.call("Grep", {"pattern": r"def mean\("})["data"]["files"][0]
    cell.call("Read", {"file_path": path})

    fix = {"file_path": path, "old_string": "(len(values) - 1)", "new_string": "len(values)"}
    cell.call("Edit", fix, should_fail=True)
    cell.call("Bash", {"command": "sed -i 's/ - 1//' stats.py"}, should_fail=True)

    cell.set_mode("acceptEdits")
    cell.call("Edit", fix)
    cell.call("Bash", run_tests)

    cell.call("Write", {"file_path": str(outside / "note"), "content": "hi"}, should_fail=True)
    cell.call("Bash", {"command": f"echo hi > {outside}/note"}, should_fail=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as workdir, tempfile.TemporaryDirectory() as outside:
        for name, content in PROJECT.items():
            Path(workdir, name).write_text(content)
        print("== The agent starts in plan mode")
        cell = Toolcell(sys.argv[1] if len(sys.argv) > 1 else "toolcell", Path(workdir), "plan")
        fix_the_bug(cell, Path(outside))
        cell.close()
        if any(Path(outside).iterdir()):
            sys.exit("a write reached the folder outside")
        print("\n== The bug is fixed, and nothing outside the project was touched")


if __name__ == "__main__":
    main()
