"""What several test files share."""

import base64
import os
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ASK_TOUCH = {"permissions": {"ask": ["Bash(touch *)"]}}
TOUCH = {"command": "touch made"}
# Holds a lock for as long as it lives, so that `IS_SLEEPER_GONE` can tell.
SLEEPER = {"command": "flock lock bash -c 'echo started; touch started; exec sleep 50'"}
IS_SLEEPER_GONE = {"command": "flock --nonblock lock true"}

RUN_TESTS = {"command": "/usr/bin/python3 -B -m unittest"}
FIX = {"file_path": "stats.py", "old_string": "(len(values) - 1)", "new_string": "len(values)"}
FIXED = "def mean(values):\n    return sum(values) / len(values)\n"


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def _status(pid):
    """The fields of /proc/PID/stat from the state on, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def has_ended(pid):
    status = _status(pid)
    return status is None or status[0] == "Z"


def children():
    """The pids of this process's children, unreaped ones included."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if (status := _status(pid)) and int(status[1]) == os.getpid()}
