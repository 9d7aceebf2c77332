"""Judges whether the server's memory keeps growing."""

from statistics import median

from failure import Failure

# An allocator keeps some of what a busy moment needed.
TOLERATED_KB = 2048


def thirds(samples_kb: list[int]) -> tuple[float, float, float]:
    """The early, middle and late median of three samples or more."""
    third = len(samples_kb) // 3
    return median(samples_kb[:third]), median(samples_kb[third:-third]), median(samples_kb[-third:])


def is_rising(samples_kb: list[int]) -> bool:
    """A single step up is a new high-water mark; a rise in both halves may be a leak."""
    early, middle, late = thirds(samples_kb)
    return min(middle - early, late - middle) > TOLERATED_KB / 8 and late - early > TOLERATED_KB


def check_flat(samples_kb: list[int]) -> None:
    if is_rising(samples_kb):
        raise Failure("memory keeps growing", f"RSS in kB after each round: {samples_kb}")
