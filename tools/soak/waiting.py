"""Bounded waits, and tasks that fail together."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any


async def eventually(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition came to hold in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.005)
    return True


async def together(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs all of them. The first exception ends the rest, as with 3.11's TaskGroup."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        # Repeated, because before 3.12 `wait_for` can swallow a cancellation.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=0.05)
