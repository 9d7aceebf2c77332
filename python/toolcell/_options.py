"""The options of `cell/open`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Json = dict[str, Any]
StrPath = str | os.PathLike[str]
Mode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]


class Limits(TypedDict, total=False):
    """A cell's resource limits."""

    memory_mb: int
    processes: int
    cpus: float
    file_mb: int
    tmp_mb: int
    disk_mb: int


class CellOptions(TypedDict, total=False):
    """Passed on as they are; the server refuses a name that it does not know."""

    mode: Mode
    settings: Mapping[str, Any]
    setting_sources: Sequence[Literal["user", "project", "local"]]
    trust_project: bool
    strict_rules: bool
    call_only: Sequence[str]
    approval_timeout_ms: int
    hooks_on_host: bool
    limits: Limits
    env: Mapping[str, str]
    secrets: Mapping[str, str]
    credentials: Mapping[str, Sequence[str]]
    ssh_agent: bool
    network: Literal["filtered", "open"]
    host_ports: Sequence[int]
    publish_ports: Sequence[int]
    toolchains: bool
    caches: Literal["project", "private", "none"]
    keep_home: bool
    with_repository: bool
    history: bool
    history_mb: int
    writes: Literal["brokered", "direct"]
    isolation: Literal["auto", "namespaces", "landlock"]
    accept_unenforced: Sequence[str]


def open_params(workdir: StrPath, options: CellOptions, *, approvals: bool) -> Json:
    if not os.fspath(workdir):
        # An unset variable must not make the current folder writable.
        raise ValueError("workdir is empty")
    if "approvals" in options:
        raise TypeError("pass a callback as approve=, which turns approvals on")
    return {**options, "workdir": os.path.abspath(workdir), "approvals": approvals}
