"""Encoding a city takes a core from queries: briefly and wholly, or for longer and in part."""

import time
from collections.abc import Iterator
from typing import NamedTuple

PATIENCE_S = 5  # after this long the new version matters more, and the rest is done at full pace


class Throttle(NamedTuple):
    links: int  # in a turn
    rest: float  # times as long as the turn took

    def turns(self, count: int) -> Iterator[tuple[int, int]]:
        """Where each starts and stops."""
        done, deadline = 0, time.monotonic() + PATIENCE_S
        while done < count:
            began = time.monotonic()
            first, done = done, min(done + (self if began < deadline else UNTHROTTLED).links, count)
            yield first, done
            ended = time.monotonic()
            if done < count and (rest_s := min(self.rest * (ended - began), deadline - ended)) > 0:
                time.sleep(rest_s)


# Turns this long leave the GIL mostly free, and still fit the cache.
UNTHROTTLED = Throttle(16_384, rest=0)
# For `dseta serve`, where requests would pile up behind half a second of that.
THROTTLED = Throttle(4096, rest=6)
