"""The Ray actor that runs a node's one toolcell server."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._async_server import AsyncServer
from .._errors import ConnectionLost
from .._options import Json
from ._folder import WorkFolder, remove_abandoned
from ._hosted_cell import HostedCell
from ._reservation import is_released

_log = logging.getLogger("toolcell")
_SWEEP_INTERVAL_S = 2.0
# The server has caps of its own. One here would queue a cancellation behind what it should end.
_MAX_CONCURRENCY = 1_000_000


class Node:
    """Cells are known by the ids of their reservations, which no restarted server gives again."""

    def __init__(self, server_args: Sequence[str]) -> None:
        self._server_args = server_args
        self._server: AsyncServer | None = None
        self._starting = asyncio.Lock()
        self._cells: dict[str, tuple[HostedCell, PlacementGroup]] = {}
        self._sweeping: asyncio.Task[None] | None = None

    async def open(self, reservation: PlacementGroup, seed: bytes | None, params: Json) -> Json:
        self._sweeping = self._sweeping or asyncio.create_task(self._sweep())
        transport = (await self._live_server()).transport
        folder = await asyncio.to_thread(WorkFolder, seed)
        try:
            info = await transport.request("cell/open", {**params, "workdir": str(folder.path)})
        except BaseException:
            await asyncio.to_thread(folder.remove)
            raise
        self._cells[reservation.id.hex()] = HostedCell(transport, folder, info), reservation
        return info

    async def on_cell(self, key: str, method: str, *args: object) -> object:
        """Calls a method of `HostedCell`."""
        if key not in self._cells:
            raise ConnectionLost("closed", "the cell is closed")
        return await getattr(self._cells[key][0], method)(*args)

    async def close(self, key: str) -> None:
        if entry := self._cells.pop(key, None):
            await entry[0].close()

    async def _live_server(self) -> AsyncServer:
        async with self._starting:
            if self._server:
                try:
                    await self._server.transport.request("server/info", {})
                    return self._server
                except ConnectionLost:
                    dead, self._server = self._server, None
                    await dead.close()
            await asyncio.to_thread(remove_abandoned)
            server = AsyncServer(args=self._server_args)
            await server.open()
            self._server = server
            return server

    async def _sweep(self) -> None:
        """Closes the cells whose clients went away without doing so."""
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL_S)
            for key, (_, reservation) in list(self._cells.items()):
                try:
                    if await asyncio.to_thread(is_released, reservation):
                        await self.close(key)
                except Exception:  # noqa: BLE001 - one failure must not end the sweeping
                    _log.exception("cannot clear away an abandoned cell")


_NodeActor: Any = ray.remote(Node)


def node_actor(node_id: str, server_args: Sequence[str]) -> Any:
    """Finds or starts the node's actor. Other flags get another, so that none is ever dropped."""
    flags = hashlib.sha256(repr(list(server_args)).encode()).hexdigest()[:16]
    return _NodeActor.options(
        name=f"{node_id}-{flags}",
        namespace="toolcell",
        get_if_exists=True,
        # Other jobs' cells must outlive the job that happened to come first.
        lifetime="detached",
        scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        num_cpus=0,
        max_concurrency=_MAX_CONCURRENCY,
        # A command may have had its effect before the node was lost.
        max_restarts=0,
        max_task_retries=0,
    ).remote(list(server_args))
