"""Reads a folder that a cell may be changing, and never follows a link out of it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

_MAX_PATH = 4095


class Tree:
    """`files` has the regular files and links by relative path, without any `.git`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, os.stat_result] = {}
        folders = [""]
        while folders:
            folder = folders.pop()
            # What a running job has just removed is simply not there.
            with contextlib.suppress(FileNotFoundError), self._open_folder(folder) as descriptor:
                for name in os.listdir(descriptor):
                    with contextlib.suppress(FileNotFoundError):
                        status = os.lstat(name, dir_fd=descriptor)
                        self._add(os.path.join(folder, name), status, folders)

    def git_mode(self, path: str) -> int:
        mode = self.files[path].st_mode
        if stat.S_ISLNK(mode):
            return stat.S_IFLNK
        return 0o100755 if mode & stat.S_IXUSR else 0o100644

    def read(self, path: str) -> bytes:
        """A link's text, or a file's content up to the size that it was listed with."""
        listed = self.files[path]
        folder, name = os.path.split(path)
        with self._open_folder(folder) as parent:
            if stat.S_ISLNK(listed.st_mode):
                return os.fsencode(os.readlink(name, dir_fd=parent))
            # Not blocking, in case it has become a FIFO.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            if not os.path.samestat(listed, os.fstat(descriptor)):
                raise OSError(f"{path!r} was replaced while it was being read")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(listed.st_size)
        finally:
            os.close(descriptor)

    def _add(self, path: str, status: os.stat_result, folders: list[str]) -> None:
        if len(path) > _MAX_PATH:
            raise OSError(f"a path is too long: {path[:80]!r}...")
        if os.path.basename(path) == ".git":
            return
        if stat.S_ISDIR(status.st_mode):
            folders.append(path)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self.files[path] = status

    @contextlib.contextmanager
    def _open_folder(self, folder: str) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor = os.open(self.root, flags)
        try:
            # One step at a time, since O_NOFOLLOW guards only the last.
            for name in filter(None, folder.split("/")):
                parent, descriptor = descriptor, os.open(name, flags, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)
