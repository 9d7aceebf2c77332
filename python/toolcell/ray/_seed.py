"""Fills a new work folder from a tar archive, a zip archive or a git bundle."""

import io
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

from .._errors import SetupError
from ._git import git


def unpack(seed: bytes, work: Path) -> None:
    try:
        if seed.startswith((b"# v2 git bundle\n", b"# v3 git bundle\n")):
            _clone(seed, work)
        elif seed.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            _unzip(seed, work)
        elif tarfile.is_tarfile(io.BytesIO(seed)):
            _untar(seed, work)
        else:
            raise ValueError("it is not a tar archive, a zip archive or a git bundle")
    except Exception as error:  # Each decompressor has errors of its own.
        raise SetupError("invalid_seed", f"cannot unpack the seed: {error}") from error


def _clone(seed: bytes, work: Path) -> None:
    bundle = work.with_name("seed.bundle")
    bundle.write_bytes(seed)
    if not git(work.parent, "bundle", "list-heads", bundle.name, "HEAD"):
        raise ValueError("the bundle has no HEAD; make it with `git bundle create FILE HEAD`")
    git(work.parent, "clone", "--quiet", "--template=", bundle.name, work.name)
    git(work, "remote", "remove", "origin")
    bundle.unlink()


def _untar(seed: bytes, work: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(seed)) as archive:
        for entry in archive:
            if entry.isdir():
                _make_folders(work, _parts(entry.name))
            elif entry.issym():
                _vacate(work, entry.name).symlink_to(entry.linkname)
            # A hard link is read from the archive, so it cannot name a file of the node's.
            elif (entry.isfile() or entry.islnk()) and (content := archive.extractfile(entry)):
                _write(_vacate(work, entry.name), content, entry.mode)
            else:
                raise ValueError(f"{entry.name!r} is not a file, a folder or a link")


def _unzip(seed: bytes, work: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(seed)) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            if entry.is_dir():
                _make_folders(work, _parts(entry.filename))
            elif stat.S_ISLNK(mode):
                _vacate(work, entry.filename).symlink_to(archive.read(entry).decode())
            else:
                with archive.open(entry) as content:
                    _write(_vacate(work, entry.filename), content, mode)


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} would land outside the work folder")
    return path.parts


def _make_folders(work: Path, parts: tuple[str, ...]) -> Path:
    folder = work
    for part in parts:
        folder /= part
        if folder.is_symlink():
            link = str(folder.relative_to(work))
            raise ValueError(f"an entry under the link {link!r} could land outside the work folder")
        folder.mkdir(exist_ok=True)
    return folder


def _vacate(work: Path, name: str) -> Path:
    """A later entry replaces an earlier one, and is never written through it."""
    parts = _parts(name)
    if not parts:
        raise ValueError("a file has no name")
    path = _make_folders(work, parts[:-1]) / parts[-1]
    path.unlink(missing_ok=True)
    return path


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
