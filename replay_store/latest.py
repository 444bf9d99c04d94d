"""A cache of decoded frames. Reads sweep the days over and over, so one of the least recently used would never hit."""

import threading

import polars as pl

COLUMN_BYTES = 512  # what a column takes beyond its values


class LatestFrames:
    """Keeps those whose names sort last, as many as fit. For any thread."""

    def __init__(self, most_bytes: int) -> None:
        self.is_full = False  # it has had to leave one out
        self._room, self._lock = most_bytes, threading.Lock()
        self._frames: dict[str, tuple[pl.DataFrame, int]] = {}

    def get(self, name: str) -> pl.DataFrame | None:
        return self._frames.get(name, (None, 0))[0]

    def offer(self, name: str, frame: pl.DataFrame) -> None:
        size = int(frame.estimated_size()) + COLUMN_BYTES * frame.width
        with self._lock:
            self._forget(name)
            self._frames[name], self._room = (frame, size), self._room - size
            while self._room < 0:
                self._forget(min(self._frames))
                self.is_full = True

    def drop(self, name: str) -> None:
        with self._lock:
            self._forget(name)

    def _forget(self, name: str) -> None:
        self._room += self._frames.pop(name, (None, 0))[1]
