"""Makes a patch of what a cell has changed.

git never looks at the work folder. It is handed the bytes of the changed files, in a new
repository, so no config, hook, attribute or link of the cell's can steer it.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._errors import RequestError
from ._git import git
from ._tree import Tree

# Other systems' spellings of `.git`. One of them makes `git apply` refuse the whole patch.
_GIT_ALIAS = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])", re.IGNORECASE)


@dataclass(frozen=True)
class Diff:
    """`patch` is for `git apply`. `withheld` names the changed paths that were kept out of it."""

    patch: bytes
    withheld: list[str]


def make_diff(
    before: Tree, after: Tree, scratch: Path, may_show: Callable[[str], bool], max_bytes: int
) -> Diff:
    git(scratch, "init", "--quiet", "--template=", "--bare", "objects")
    repository = scratch / "objects"
    created = after.files.keys() - before.files.keys()
    created -= _ignored(created, after, repository, may_show)
    changed = created | {path for path in before.files if _differs(path, before, after)}
    shown = {path for path in changed if not _GIT_ALIAS.search(path) and may_show(path)}

    sides = {"before": before, "after": after}
    size = sum(t.files[path].st_size for t in sides.values() for path in shown & t.files.keys())
    if size > max_bytes:
        message = f"the changed files hold {size} bytes, and max_bytes is {max_bytes}"
        raise RequestError("diff_too_large", message)
    commits = b"".join(_commit(name, tree, shown) for name, tree in sides.items())
    git(repository, "fast-import", "--quiet", input=commits)
    patch = git(repository, "diff-tree", "-r", "--patch", "--binary", "--no-renames", *sides)
    return Diff(patch, sorted(changed - shown))


def _differs(path: str, before: Tree, after: Tree) -> bool:
    return (
        path not in after.files
        or before.git_mode(path) != after.git_mode(path)
        or before.files[path].st_size != after.files[path].st_size
        or before.read(path) != after.read(path)
    )


def _ignored(
    paths: set[str], tree: Tree, repository: Path, may_show: Callable[[str], bool]
) -> set[str]:
    """Asks git in a folder that holds only copies of the `.gitignore` files."""
    copies = repository.with_name("ignore")
    for path, status in tree.files.items():
        is_list = os.path.basename(path) == ".gitignore" and status.st_size < 1 << 20
        if is_list and not _GIT_ALIAS.search(path) and may_show(path):
            (copies / path).parent.mkdir(parents=True, exist_ok=True)
            (copies / path).write_bytes(tree.read(path))
    if not paths or not copies.exists():
        return set()
    # The prefix keeps a leading colon from being read as a pathspec's magic.
    names = b"".join(b"./%s\0" % os.fsencode(path) for path in paths)
    command = [f"--git-dir={repository}", "--work-tree=.", "check-ignore", "--no-index", "--stdin"]
    ignored = git(copies, *command, "-z", input=names, succeeds=(0, 1))
    return {os.fsdecode(name.removeprefix(b"./")) for name in ignored.split(b"\0")}


def _commit(branch: str, tree: Tree, paths: set[str]) -> bytes:
    """In the format of `git fast-import`."""
    lines = [f"commit refs/heads/{branch}\ncommitter toolcell <> 0 +0000\ndata 0\n".encode()]
    for path in paths & tree.files.keys():
        quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
        content = tree.read(path)
        lines.append(b'M %o inline "%s"\ndata %d\n' % (tree.git_mode(path), quoted, len(content)))
        lines += [content, b"\n"]
    return b"".join(lines)
