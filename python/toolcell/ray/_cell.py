"""`toolcell.Cell`, on a node that Ray chooses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, overload

import ray

from .._approvals import Approver
from .._cell import Cell as LocalCell
from .._errors import SetupError
from .._options import CellOptions, Limits, StrPath
from .._server import Server
from ._diff import Diff
from ._link import NodeLink

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A local cell's defaults are shares of its host, which is not known until Ray has chosen one.
_DEFAULT_LIMITS: Limits = {"cpus": 1, "memory_mb": 1024}


class _NodeServer(Server):
    def __init__(self, link: NodeLink) -> None:
        self.transport = link


class Cell(LocalCell):
    """A cell in a new folder, filled from `seed`: a tar or zip archive or a git bundle.

    It holds `limits` and any custom `resources` in Ray until it is closed, and waits for them
    for up to `timeout` seconds. `server_args` are flags of `toolcell serve`.
    """

    def __init__(
        self,
        seed: StrPath | bytes | None = None,
        *,
        approve: Approver | None = None,
        resources: Mapping[str, float] | None = None,
        timeout: float | None = None,
        server_args: Sequence[str] = (),
        **options: Unpack[CellOptions],
    ) -> None:
        if not ray.is_initialized():
            # Ray would otherwise start a cluster on this machine, unasked.
            raise SetupError("connect_failed", "call ray.init() before opening a cell")
        if isinstance(server_args, str):
            raise TypeError("server_args must be a list of arguments, not one string")
        if local_only := {"audit_log", "binary", "server"} & options.keys():
            raise TypeError(f"a cell on Ray takes server_args in place of {min(local_only)}")
        limits = options["limits"] = {**_DEFAULT_LIMITS, **options.get("limits", {})}
        if not (limits["cpus"] > 0 and limits["memory_mb"] > 0):
            raise ValueError("cpus and memory_mb must be more than 0")
        # A project's cache is kept by the folder's path, which is never used again.
        options.setdefault("caches", "private")
        self._link = NodeLink(
            seed=seed if seed is None or isinstance(seed, bytes) else Path(seed).read_bytes(),
            needs={**(resources or {}), "CPU": limits["cpus"], "memory": limits["memory_mb"] << 20},
            timeout=timeout,
            server_args=server_args,
        )
        # The node puts the folder that it makes in the place of this one.
        super().__init__("/nonexistent", approve=approve, server=_NodeServer(self._link), **options)
        self.node_id: str = self._link.node_id

    @overload
    def diff(self, step: int) -> str: ...

    @overload
    def diff(self, *, max_bytes: int = ...) -> Diff: ...

    def diff(self, step: int | None = None, *, max_bytes: int = 256 << 20) -> Diff | str:
        """All that has changed since the seed. `max_bytes` bounds the changed files' total size.

        With `step`, it is that step of the history as a patch, as for a local cell.
        """
        if step is not None:
            return super().diff(step)
        diff: Diff = self._link.on_cell("diff", max_bytes)
        return diff
