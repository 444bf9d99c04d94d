"""Encoding a city takes the GIL and a core from requests. While they are coming, it goes in short turns."""

import math
import time
from collections.abc import Callable

from model_core.models.base import LINKS_AT_ONCE

SHORT_TURN, REST_S = 1024, 0.002  # links
IDLE_AFTER_S = 0.05
PATIENCE_S = 6  # after this long the new version matters more


class Pacer:
    def __init__(self) -> None:
        self._asked_at = -math.inf

    def note_request(self) -> None:
        self._asked_at = time.monotonic()

    def turns(self) -> Callable[[], int]:
        """For `Snapshot.warmed`."""
        deadline = time.monotonic() + PATIENCE_S

        def turn() -> int:
            if time.monotonic() > min(self._asked_at + IDLE_AFTER_S, deadline):
                return LINKS_AT_ONCE
            time.sleep(REST_S)
            return SHORT_TURN

        return turn
