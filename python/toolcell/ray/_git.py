"""Runs the node's git, with none of the node's configuration."""

import os
import subprocess
from pathlib import Path


class GitError(Exception):
    """Holds what git said."""


def git(folder: Path, *args: str, input: bytes = b"", succeeds: tuple[int, ...] = (0,)) -> bytes:
    """`folder` must be one that no cell has been able to write."""
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        # With no HOME either, there is no user's configuration to find.
        "GIT_CEILING_DIRECTORIES": str(folder.parent),
    }
    try:
        done = subprocess.run(
            ["git", *args], cwd=folder, env=env, input=input, capture_output=True, check=False
        )
    except OSError as error:
        raise GitError(f"cannot run git on this node: {error}") from error
    if done.returncode not in succeeds:
        raise GitError(done.stderr.decode(errors="replace").strip())
    return done.stdout
