"""Holds a cell's share of a node.

It is a placement group and not an actor, so that a cell costs no Python process.
"""

import math
import time
from collections.abc import Mapping

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup

from ._errors import Unschedulable

_RECHECK_INTERVAL_S = 1.0


def reserve(needs: Mapping[str, float], timeout: float | None) -> tuple[PlacementGroup, str]:
    """Waits for room, and returns the reservation with the id of its node."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    _check_that_a_node_fits(needs)
    group = placement_group([dict(needs)])
    try:
        while not (group.wait(_RECHECK_INTERVAL_S) and (node_id := _node_of(group))):
            # The only node that was large enough may have gone since.
            _check_that_a_node_fits(needs)
            if time.monotonic() >= deadline:
                raise Unschedulable("no_room", f"no node had {needs} free within {timeout} s")
    except BaseException:
        release(group)
        raise
    return group, node_id


def release(group: PlacementGroup) -> None:
    remove_placement_group(group)


def is_released(group: PlacementGroup) -> bool:
    """Ray also releases it when the job that made it ends."""
    return placement_group_table(group).get("state") in (None, "REMOVED")


def _node_of(group: PlacementGroup) -> str:
    return str(placement_group_table(group)["bundles_to_node_id"][0])


def _check_that_a_node_fits(needs: Mapping[str, float]) -> None:
    nodes = ray.nodes()  # type: ignore[no-untyped-call, unused-ignore]
    totals = [node["Resources"] for node in nodes if node["Alive"]]
    if not any(all(has.get(name, 0) >= needs[name] for name in needs) for has in totals):
        most = {name: max((has.get(name, 0) for has in totals), default=0) for name in needs}
        message = f"no node has {needs}, even when idle; the most of each on any node is {most}"
        raise Unschedulable("no_node_fits", message)
