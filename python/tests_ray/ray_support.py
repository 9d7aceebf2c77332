"""What several test files share."""

import io
import subprocess
import tarfile
import time

import ray

NODE = {"num_cpus": 2, "memory": 4 << 30, "object_store_memory": 100 << 20}
ON_FIRST = {"first": 1}
ON_SECOND = {"second": 1}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def held_reservations():
    return sum(group["state"] != "REMOVED" for group in ray.util.placement_group_table().values())


def bash(cell, command):
    result = cell.call("Bash", {"command": command})
    assert not result.is_error, result.text
    return result.data["stdout"]


def git(folder, *args, input=None):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
    return subprocess.check_output(command, cwd=folder, input=input)


def tar_of(*entries):
    """Each entry is a name with its content, or with a type and a link's target."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, *rest in entries:
            entry, content = tarfile.TarInfo(name), b""
            if len(rest) == 1:
                content = rest[0]
            else:
                entry.type, entry.linkname = rest
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return archive.getvalue()
