"""Waiting for conditions, with a deadline that only a fault should reach."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE = 120
STARTED = time.monotonic()
T = TypeVar("T")


class Stuck(Exception):
    """What was waited for in vain."""


def say(text: str) -> None:
    print(f"{time.strftime('%T')} {time.monotonic() - STARTED:6.1f}  {text}\n", end="", flush=True)


def until(what: str, find: Callable[[], T | None], patience: float = PATIENCE) -> T:
    since = time.monotonic()
    while not (found := find()):
        waited = time.monotonic() - since
        if waited > patience:
            raise Stuck(f"gave up waiting until {what}")
        time.sleep(min(0.05 + waited / 5, 0.5))
    return found
