"""A cell's work folder on its node, beside a copy of how it began."""

import contextlib
import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._errors import RequestError
from ._diff import Diff, make_diff
from ._git import GitError
from ._seed import unpack
from ._tree import Tree

_PREFIX = "toolcell-ray-"


def remove_abandoned() -> None:
    """Removes this user's work folders whose actor has died, and its lock with it."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if (lock := _try_lock(folder)) is not None:
            # One that cannot be removed must not keep the node from working.
            with contextlib.suppress(subprocess.CalledProcessError):
                _remove_tree(folder)
            os.close(lock)


def _make_locked_folder() -> tuple[Path, int]:
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        # Until it is locked, another actor may take it for abandoned.
        try:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            continue
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return folder, lock
        os.close(lock)


def _try_lock(folder: Path) -> int | None:
    try:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        if os.fstat(lock).st_uid == os.geteuid():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
    os.close(lock)
    return None


def _remove_tree(folder: Path) -> None:
    # Unlike `shutil.rmtree`, these cope with locked folders and with any depth.
    subprocess.run(["chmod", "-Rf", "u+rwX", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=True)


class WorkFolder:
    """The cell sees only `path`."""

    def __init__(self, seed: bytes | None) -> None:
        self._root, self._lock = _make_locked_folder()
        self.path = self._root / "work"
        self._original = self._root / "original"
        try:
            self.path.mkdir()
            if seed is not None:
                unpack(seed, self.path)
            without_git = shutil.ignore_patterns(".git")
            shutil.copytree(self.path, self._original, symlinks=True, ignore=without_git)
            self._seeded_as = {file.st_ino: path for path, file in Tree(self.path).files.items()}
        except BaseException:
            self.remove()
            raise

    def diff(self, is_denied: Callable[[Path], bool], max_bytes: int) -> Diff:
        try:
            before, after = Tree(self._original), Tree(self.path)
            link_targets = self._targets_of_denied_links(before, is_denied)

            def may_show(path: str) -> bool:
                names = {path}
                # With direct writes, a hidden file can move with its folder to an open name.
                if path in after.files:
                    names.add(self._seeded_as.get(after.files[path].st_ino, path))
                return not any(
                    is_denied(self.path / name)
                    or any(map((self._original / name).is_relative_to, link_targets))
                    for name in names
                )

            with tempfile.TemporaryDirectory(dir=self._root) as scratch:
                return make_diff(before, after, Path(scratch), may_show, max_bytes)
        except (OSError, GitError) as error:
            raise RequestError("diff_failed", f"cannot make the diff: {error}") from error

    def remove(self) -> None:
        try:
            _remove_tree(self._root)
        finally:
            os.close(self._lock)

    def _targets_of_denied_links(
        self, original: Tree, is_denied: Callable[[Path], bool]
    ) -> list[Path]:
        """A cell hides these too, though no rule names them."""
        links = (path for path, file in original.files.items() if stat.S_ISLNK(file.st_mode))
        denied = (link for link in links if is_denied(self.path / link))
        targets = (Path(os.path.realpath(self._original / link)) for link in denied)
        return [target for target in targets if target.is_relative_to(self._original)]
