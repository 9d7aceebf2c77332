"""What a soak has done so far."""

import itertools
from collections import Counter


class Tally:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.kills: Counter[str] = Counter()
        self.cells: Counter[str] = Counter()
        self.cancellations = 0
        self.mode_changes = 0
        self.spoilt_by_kills = 0
        self.edits_in_flight = 0
        self.edits_interrupted = 0
        self.trees_brought_back = 0
        self._serials = itertools.count(1)

    def token(self) -> str:
        """A word that is used once in the soak."""
        return f"t{next(self._serials)}"
