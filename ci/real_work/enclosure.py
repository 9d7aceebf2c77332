"""Runs foreign code where it can reach nothing of this machine's, whether or not in a cell."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from .catalog import HERE

USER_ID = 61000
SECONDS_ALLOWED = 900
NAMESPACES = ("--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")


def hand_over(folder: Path) -> None:
    subprocess.run(["chown", "-hR", f"{USER_ID}:{USER_ID}", folder], check=True)


def run(script: str, root: Path, tools: Mapping[str, Path], log: Path) -> int | None:
    """Runs `script` in `root`/work, seen as /mnt/work, with each of `tools` at /opt/NAME.

    Returns its status, or None if it took too long.
    """
    (root / "home").mkdir()
    hand_over(root / "home")
    mounts = [part for name, path in tools.items() for part in (name, str(path))]
    command = ["unshare", *NAMESPACES, str(HERE / "enclose"), str(root), str(USER_ID), script]
    with log.open("wb") as output:
        try:
            done = subprocess.run(
                [*command, *mounts],
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=SECONDS_ALLOWED,
                check=False,
                umask=0o022,
            )
        except subprocess.TimeoutExpired:
            return None
    return done.returncode
