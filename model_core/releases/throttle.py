"""Throttles the encoding of links so that it doesn't starve requests."""

import time
from collections.abc import Iterator
from typing import NamedTuple

MAX_THROTTLED_S = 5  # after this long the new version matters more, and the rest is done at full speed


class Throttle(NamedTuple):
    links: int  # in a chunk
    sleep_ratio: float  # to the time that the chunk took

    def chunks(self, count: int) -> Iterator[tuple[int, int]]:
        """Where each starts and stops."""
        done, deadline = 0, time.monotonic() + MAX_THROTTLED_S
        while done < count:
            began = time.monotonic()
            first, done = done, min(done + (self if began < deadline else UNTHROTTLED).links, count)
            yield first, done
            ended = time.monotonic()
            if done < count and (sleep_s := min(self.sleep_ratio * (ended - began), deadline - ended)) > 0:
                time.sleep(sleep_s)


# Chunks this large leave the GIL mostly free, and still fit the cache.
UNTHROTTLED = Throttle(16_384, sleep_ratio=0)
# For `dseta serve`, where requests would pile up behind half a second of that.
THROTTLED = Throttle(4096, sleep_ratio=6)
