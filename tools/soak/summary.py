"""The lines that a soak prints at its end."""

from collections import Counter

import memory
from schedule import Soak


def _counts(counter: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counter.items())) or "none"


def summary(soak: Soak, seconds: float) -> str:
    tally = soak.tally
    lines = [
        f"calls: {tally.calls.total()} in {seconds:.1f} s ({_counts(tally.calls)})",
        f"cancellations: {tally.cancellations}; mode changes: {tally.mode_changes}",
        f"cells: {_counts(tally.cells)}",
        f"kills: {_counts(tally.kills)}",
        f"edits in flight when a server was killed: {tally.edits_interrupted}",
        f"actions spoilt by a kill in their cell: {tally.spoilt_by_kills}",
        f"trees brought back by undo: {tally.trees_brought_back}",
    ]
    if len(soak.resident_kb) >= 3:
        early, _, late = (kb / 1024 for kb in memory.thirds(soak.resident_kb))
        lines += [
            f"longest server lifetime: {soak.longest_life_calls} calls",
            f"its RSS: {early:.1f} MiB early, {late:.1f} MiB late",
            f"its descriptors: {soak.descriptors[0]} after warm-up, {soak.descriptors[-1]} at last",
        ]
    return "\n".join(lines)
