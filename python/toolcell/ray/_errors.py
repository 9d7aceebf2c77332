"""What can go wrong only on a cluster."""

from .._errors import ConnectionLost, SetupError


class NodeLost(ConnectionLost):
    """The cell is gone with its node. A call that was under way may have run, but only once."""


class Unschedulable(SetupError):
    """No node is large enough for the cell, or none had room in time. Nothing ran."""
