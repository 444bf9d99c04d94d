"""Encoding a city takes a core from queries: briefly and wholly, or for longer and in part."""

import time
from collections.abc import Iterator
from typing import NamedTuple

LONGEST_REST_S = 0.02  # so that a busy machine does not hold a version back


class Pace(NamedTuple):
    links: int  # in a turn
    rest: float  # times as long as the turn took

    def turns(self, count: int) -> Iterator[tuple[int, int]]:
        """Where each starts and stops."""
        for first in range(0, count, self.links):
            began = time.monotonic()
            yield first, min(first + self.links, count)
            if self.rest and first + self.links < count:
                time.sleep(min(self.rest * (time.monotonic() - began), LONGEST_REST_S))


# Turns this long leave the GIL mostly free, and still fit the cache.
FULL_PACE = Pace(16_384, rest=0)
# For `dseta serve`, where requests would pile up behind half a second of that.
GENTLE_PACE = Pace(4096, rest=6)
