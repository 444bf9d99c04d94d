"""Encoding a city takes the GIL and a core from queries. While they are coming, it goes in short turns."""

import math
import threading
import time
from collections.abc import Generator
from ctypes import c_double

from model_core.models.base import LINKS_AT_ONCE

SHORT_TURN = 2048  # links
REST = 5  # times as long as the turn took
IDLE_AFTER_S = 0.05
PATIENCE_S = 7  # after this long the new version matters more


class Pacer:
    def __init__(self, asked_at: c_double | None = None) -> None:
        """`asked_at` may be shared with other processes."""
        self._asked_at = c_double(-math.inf) if asked_at is None else asked_at
        self._turn = threading.Lock()

    def admit_query(self) -> None:
        """It waits out a short turn: passing the GIL to and fro would take longer."""
        self._asked_at.value = time.monotonic()
        if self._turn.locked():
            with self._turn:
                pass

    def turns(self) -> Generator[int, None, None]:
        """How many links to encode next. Close it after the last turn."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            if time.monotonic() >= min(self._asked_at.value + IDLE_AFTER_S, deadline):
                yield LINKS_AT_ONCE
            else:
                began = time.monotonic()
                with self._turn:
                    yield SHORT_TURN
                ended = time.monotonic()
                time.sleep(max(min(REST * (ended - began), deadline - ended), 0))
