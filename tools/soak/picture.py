"""All that an undo must give back of a tree."""

import hashlib
import os
import stat
from pathlib import Path

from failure import Failure

Picture = set[tuple[str, str, int, str]]


def take(top: Path) -> Picture:
    """Each entry's path, kind and mode, modification time, and content."""
    picture: Picture = set()
    for path in top.rglob("*"):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        else:
            content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        name = str(path.relative_to(top))
        picture.add((name, stat.filemode(status.st_mode), status.st_mtime_ns, content))
    return picture


def expect(top: Path, wanted: Picture, after: object) -> None:
    found = take(top)
    if found != wanted:
        missing, extra = sorted(wanted - found)[:3], sorted(found - wanted)[:3]
        raise Failure("tree not brought back", f"after {after}: {missing} became {extra}")
