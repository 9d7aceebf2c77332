"""Makes random changes to the current folder: random_changes.py SEED COUNT [git] [hard-links].

A change that the tree does not allow just fails, as it would for an agent.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import random
import shutil
import subprocess
import sys

seed, count, *extras = sys.argv[1:]
dice = random.Random(seed)
NAMES = ["a", "b", "c", "d e", "f\n\u00e9"]
GIT = [
    "add -A",
    "commit -qam more",
    "checkout -q -- .",
    "reset -q --hard HEAD~",
    "stash -q -u",
    "stash pop -q",
    "clean -qfdx",
    f"checkout -qb branch-{seed}",
    "gc -q --prune=now",
]


def entries():
    for top, folders, files in os.walk("."):
        folders[:] = sorted(set(folders) - {".git"})
        yield from (os.path.join(top, name) for name in folders + sorted(files))


def some(is_right=lambda path: True):
    return dice.choice([path for path in entries() if is_right(path)] or ["a"])


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def file():
    return some(os.path.isfile)


def anywhere():
    return os.path.join(dice.choice([".", some(is_folder)]), dice.choice(NAMES))


def content():
    lines = dice.choice([0, 1, 3, 3, 20, 4000])
    return b"".join(b"line %d\n" % dice.randrange(50) for _ in range(lines)) + dice.choice([b"", b"end"])


def opened(path, flags):
    return open(os.open(path, flags | os.O_NONBLOCK, 0o644), "wb", buffering=0)


def write():
    with opened(anywhere(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as out:
        out.write(content())


def append():
    with opened(file(), os.O_WRONLY | os.O_APPEND) as out:
        out.write(content())
        match dice.randrange(6):
            case 0:
                out.truncate(2)
            case 1:
                fcntl.fcntl(out, fcntl.F_SETFL, 0)
                os.pwrite(out.fileno(), b"start", 0)


def by_mapping():
    with open(file(), "r+b") as out, mmap.mmap(out.fileno(), 0) as memory:
        memory[dice.randrange(len(memory))] = ord("#")


def replace():
    with opened("draft", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as out:
        out.write(content())
    os.rename("draft", some())


def swap():
    ctypes.CDLL(None).renameat2(-100, os.fsencode(some()), -100, os.fsencode(some()), 2)


def remove(path=None):
    path = path or some()
    (shutil.rmtree if is_folder(path) else os.unlink)(path)


def change_kind():
    remove(path := some())
    dice.choice([os.mkdir, os.mkfifo, lambda path: os.symlink("a", path)])(path)


def change_mode():
    path = some(lambda path: not os.path.islink(path))
    os.chmod(path, dice.choice([0o700, 0o755, 0o555] if is_folder(path) else [0o600, 0o755, 0o444]))


def git():
    subprocess.run(["git", *dice.choice(GIT).split()], capture_output=True, check=False)


CHANGES = [
    *[write] * 4,
    *[append, lambda: os.mkdir(anywhere()), lambda: os.rename(some(), anywhere())] * 2,
    lambda: os.truncate(path := file(), os.path.getsize(path) // dice.choice([2, 10**6])),
    lambda: os.rename(some(is_folder), anywhere()),
    lambda: os.symlink(dice.choice(NAMES), anywhere()),
    lambda: os.utime(some(), ns=(5, dice.randrange(10**18)), follow_symlinks=False),
    *[by_mapping, replace, swap, remove, change_kind, change_mode],
    *[lambda: os.link(file(), anywhere(), follow_symlinks=False)] * ("hard-links" in extras),
    *[git] * 3 * ("git" in extras),
]
for _ in range(int(count)):
    with contextlib.suppress(OSError, ValueError):
        dice.choice(CHANGES)()
# So that no step is without effect.
with open(f"made-by-{seed}", "w") as out:
    out.write(seed)
