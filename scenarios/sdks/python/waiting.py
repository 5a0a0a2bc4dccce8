"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE_SECONDS = 60.0

T = TypeVar("T")


def wait_for(probe: Callable[[], T | None], what: str) -> T:
    """Polls until `probe` returns something truthy, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found
