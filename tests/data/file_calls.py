"""Makes seeded file system calls in the current folder, from several processes and threads.

    file_calls.py sequential|concurrent SEED CALLS [foreign-ids]

`sequential` has them take turns, and prints each result and then the tree. `concurrent` lets them
race, and prints the errors that occurred. It never sets a mode that would lock anyone out.
"""

import ctypes
import errno
import fcntl
import os
import random
import socket
import stat
import struct
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, AT_NOFOLLOW, AT_REMOVEDIR, AT_FOLLOW, AT_EMPTY = -100, 0x100, 0x200, 0x400, 0x1000
CLONE_FS, CLONE_FILES = 0x200, 0x400
PROCESSES, THREADS, SLOTS = 3, 2, 3
NAMES = ["a", "b", "c"]
OPEN_FLAGS = [
    (os.O_CREAT, 0.6), (os.O_EXCL, 0.2), (os.O_TRUNC, 0.25), (os.O_APPEND, 0.15), (os.O_NOFOLLOW, 0.15),
    (os.O_DIRECTORY, 0.08), (os.O_TMPFILE, 0.04), (os.O_PATH, 0.04), (os.O_CLOEXEC, 0.5), (os.O_DSYNC, 0.02),
    (os.O_NOCTTY, 0.1), (1 << 28, 0.02),
]

is_sequential = sys.argv[1] == "sequential"
seed, total = int(sys.argv[2]), int(sys.argv[3])
root = os.getcwd()


def call(name, *arguments):
    """Through the C library, since Python hides some errors and checks some arguments itself."""
    result = getattr(libc, name)(*(os.fsencode(word) if isinstance(word, str) else word for word in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def lives_under_another_name(fd):
    if fd < 0 or not os.readlink(f"/proc/self/fd/{fd}").endswith(" (deleted)"):
        return False
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names)
    return any(os.path.lexists(path) and os.lstat(path).st_ino == os.fstat(fd).st_ino for path in paths)


class Worker:
    """One thread. Its choices depend on its seed alone, so both runs make the same calls."""

    def __init__(self, number):
        self.random = random.Random(seed * 100 + number)
        self.slots = [-1] * SLOTS
        self.said = []

    def pick(self, *choices):
        choice = self.random.choice(choices)
        self.said.append(choice)
        return choice

    def path(self, may_climb=True):
        """`..` comes only last, and never as a place to stay, so nothing can leave the tree."""
        names = self.random.choices(NAMES, k=self.random.choice([1, 1, 1, 1, 2, 2, 2, 3]))
        ends = ["/", "//", "/.", "/" + "n" * 300] + ["/.."] * may_climb
        end = self.random.choice(ends) if self.random.random() < 0.12 else ""
        path = self.random.choice([""] * 12 + ["./", "/proc/thread-self/cwd/", "ROOT/", "ROOT/"]) + "/".join(names) + end
        return self.pick("" if self.random.random() < 0.01 else path).replace("ROOT", root)

    def fd(self):
        return self.slots[self.pick(*range(SLOTS))]

    def at(self, may_climb=True):
        slot = self.pick(None, None, None, *range(SLOTS))
        is_usable = slot is not None and (self.slots[slot] >= 0 or slot == 0)
        return self.slots[slot] if is_usable else AT_FDCWD, self.path(may_climb)

    def mode(self):
        closed = [0o000, 0o500, 0o300, 0o444] if is_sequential and self.random.random() < 0.2 else []
        return self.pick(*closed or [0o777, 0o755, 0o700, 0o1770, 0o2750])

    def keep(self, slot, fd):
        if self.slots[slot] >= 0:
            os.close(self.slots[slot])
        self.slots[slot] = fd

    def do_open(self):
        flags = self.random.choice([0, 1, 1, 2, 2] * 4 + [3])
        for flag, chance in OPEN_FLAGS:
            flags |= flag * (self.random.random() < chance)
        # Only a race could open a FIFO's other end.
        slot, at, mode = self.pick(*range(SLOTS)), self.at(False), self.mode()
        self.keep(slot, call("openat", *at, self.pick(flags | os.O_NONBLOCK), mode))
        return [fcntl.fcntl(self.slots[slot], request) for request in (fcntl.F_GETFL, fcntl.F_GETFD)]

    def do_open_folder(self):
        slot, at, flags = self.pick(*range(SLOTS)), self.at(False), self.pick(os.O_RDONLY, os.O_PATH)
        self.keep(slot, call("openat", *at, flags | os.O_DIRECTORY))

    def do_write(self):
        fd, text = self.fd(), self.pick(b"x", b"longer")
        return stat.S_ISREG(os.fstat(fd).st_mode) and os.write(fd, text)

    def do_mkdir(self):
        call("mkdirat", *self.at(), self.mode())

    def do_mknod(self):
        kind = self.pick(0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFDIR, stat.S_IFLNK)
        call("mknodat", *self.at(), kind | self.mode(), ctypes.c_ulong(0))

    def do_symlink(self):
        call("symlinkat", self.pick("a", "b", "c", "a/b", "b/", ".", ""), *self.at())

    def do_link(self):
        call("linkat", *self.at(), *self.at(), self.pick(0, 0, AT_FOLLOW, 1))

    def do_link_descriptor(self):
        fd, at = self.fd(), self.at()
        # A cell with a history cannot tell such a file from one that lives on in its store.
        if not (is_sequential and lives_under_another_name(fd)):
            call("linkat", AT_FDCWD, f"/proc/thread-self/fd/{fd}", *at, AT_FOLLOW)

    def do_rename(self):
        call("renameat2", *self.at(), *self.at(), self.pick(0, 0, 0, 0, 1, 2, 2, 3))

    def do_unlink(self):
        call("unlinkat", *self.at(), self.pick(0, 0, 0, AT_REMOVEDIR, AT_REMOVEDIR, 1))

    def do_truncate(self):
        call("truncate", self.path(), ctypes.c_long(self.pick(0, 3, 10, -1)))

    def do_chmod(self):
        call("fchmodat", *self.at(False), self.mode(), 0)

    def do_fchmod(self):
        call("fchmod", self.fd(), self.mode())

    def do_chown(self):
        user = self.pick("same", "own", *["other"] * ("foreign-ids" in sys.argv))
        id_of = {"same": -1, "own": os.getuid(), "other": 12345}
        call("fchownat", *self.at(False), id_of[user], -1, self.pick(0, AT_NOFOLLOW))

    def do_utime(self):
        call("utimensat", *self.at(False), struct.pack("4l", 5, 0, 5, 0), self.pick(0, AT_NOFOLLOW))

    def do_xattr(self):
        call(self.pick("setxattr", "lsetxattr"), self.path(False), "user.a", "b", 1, self.pick(0, 1, 2))

    def do_fxattr(self):
        call("fremovexattr", self.fd(), "user.a")

    def do_bind(self):
        path = "/".join(self.pick(*NAMES) for _ in range(self.pick(1, 2)))
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(path)

    def do_chdir(self):
        call("chdir", self.pick(None, None, "a", "b") or root)

    def do_umask(self):
        os.umask(self.pick(0o022, 0o077, 0))

    def step(self):
        common = ["open"] * 5 + ["mkdir", "rename", "unlink"] * 4
        name = self.random.choice(common + [name[3:] for name in dir(self) if name.startswith("do_")])
        self.said = []
        try:
            result = getattr(self, f"do_{name}")() or "ok"
        except OSError as error:
            result = errno.errorcode[error.errno]
        return name, result


def run_thread(number, turns, results):
    if number % THREADS:
        # Its descriptors, folder and umask are then not those of its process.
        call("unshare", CLONE_FILES | CLONE_FS)
    worker = Worker(number)
    os.write(results, b"\n")
    while os.read(turns, 1) == b"1":
        name, result = worker.step()
        os.write(results, f"{number} {name} {worker.said} = {result}\n".encode())
    if not is_sequential:
        errors = {"{1} from {0}".format(*worker.step()) for _ in range(total)}
        os.write(results, (",".join(error for error in errors if error.startswith("E")) + "\n").encode())


def print_tree(folder):
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        found = os.lstat(path)
        facts = [oct(found.st_mode), found.st_mtime == 5]
        if stat.S_ISLNK(found.st_mode):
            facts.append(os.readlink(path))
        else:
            os.chmod(path, 0o700)
            facts.append(os.listxattr(path))
        if stat.S_ISREG(found.st_mode):
            with open(path, "rb") as file:
                facts += [found.st_nlink, file.read()]
        print(path, facts)
        if stat.S_ISDIR(found.st_mode):
            print_tree(path)


def main():
    # Root has no capabilities in a cell, so it must do without outside too.
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    os.umask(0o022)
    for folder in ["a", "a/a", "a/b", "b"]:
        os.mkdir(folder)
    turns = [os.pipe() for _ in range(PROCESSES * THREADS)]
    results, results_end = os.pipe()
    for process in range(PROCESSES):
        if os.fork() == 0:
            threading.excepthook = lambda failure: (sys.excepthook(*failure[:3]), os.write(results_end, b"crash\n"))
            numbers = range(process * THREADS, (process + 1) * THREADS)
            threads = [threading.Thread(target=run_thread, args=(n, turns[n][0], results_end)) for n in numbers]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            os._exit(0)
    lines, order = os.fdopen(results), random.Random(seed)
    for _ in turns:
        lines.readline()
    for _ in range(total * is_sequential):
        os.write(order.choice(turns)[1], b"1")
        line = lines.readline()
        assert line != "crash\n"
        print(line, end="")
    for _, turn in turns:
        os.write(turn, b"0")
    if not is_sequential:
        print("\n".join(sorted({error for _ in turns for error in lines.readline().strip().split(",")})))
    for _ in range(PROCESSES):
        os.wait()
    os.chmod(root, 0o700)
    if is_sequential:
        print_tree(".")


main()
