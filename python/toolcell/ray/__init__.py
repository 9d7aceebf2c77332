"""Cells on a Ray cluster.

with toolcell.ray.Cell("repo.tar.gz", mode="acceptEdits", limits={"cpus": 2}) as cell:
    cell.call("Bash", {"command": "make fix"})
    patch = cell.diff().patch
"""

try:
    import ray as _ray  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError(
        "toolcell.ray needs Ray: install the extra, toolcell[ray]", name="ray"
    ) from None

from ._cell import Cell
from ._diff import Diff
from ._errors import NodeLost, Unschedulable

__all__ = ["Cell", "Diff", "NodeLost", "Unschedulable"]
