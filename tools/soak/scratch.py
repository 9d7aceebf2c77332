"""The folder that holds all that a soak and its servers write, and their cgroup."""

import os
from pathlib import Path


class Scratch:
    def __init__(self, root: Path, cgroup: Path | None) -> None:
        self.root = root
        self.cgroup = cgroup
        self.home = root / "home"
        self.temp = root / "tmp"
        self.cache = root / "cache"
        self.work = root / "work"
        self.socket = root / "socket"
        self.log = root / "server.log"
        for folder in (self.home, self.temp, self.cache, self.work):
            folder.mkdir(mode=0o700)

    def environment(self) -> dict[str, str]:
        return {
            "PATH": os.defpath,
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "TOOLCELL_CACHE_DIR": str(self.cache),
            "TOOLCELL_STATE_DIR": str(self.root / "state"),
        }
