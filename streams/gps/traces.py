"""The traces of one partition that are still open, and the resume point from which another matcher can rebuild them."""

import re
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

FIX_BYTES = 24  # time, lon and lat
MAX_FIXES = 100_000  # a trace that never ends would hold memory and the resume point for ever

Labels = tuple[str | None, ...]
Piece = tuple[str, Labels, bytes]  # some fixes of one trip


@dataclass
class Trace:
    trip_id: str
    labels: Labels
    first_offset: int
    last_offset: int = 0
    heard_at: float = 0.0
    fixes: bytearray = field(default_factory=bytearray)


class OpenTraces:
    """The resume point is the offset at which the oldest open trace starts, so that no fix is lost.

    Reading again from there also yields the tails of traces that were finished. A note beside the offset says how far
    reading had got, and which silent traces had been closed, so that those are dropped and not sent as new trips.
    """

    def __init__(self, silence_s: float, note: str | None) -> None:
        self._silence_s = silence_s
        self._open: OrderedDict[str, Trace] = OrderedDict()  # the longest silent first
        self._closed: list[Trace] = []
        self.clock = 0.0  # the latest message timestamp, by which silences are measured
        self.position = 0
        found = re.fullmatch(r"read (\d+), silent (\d+)", note or "")
        self.read_before, self._silent_before = map(int, found.groups()) if found else (0, 0)

    @property
    def rebuilding(self) -> bool:
        return self.position < self.read_before

    def take(self, offset: int, timestamp: float, pieces: Iterable[Piece], ends: Iterable[str]) -> None:
        """Take the partition's next message."""
        self._move(offset)
        self.clock = max(self.clock, timestamp)
        self.close_silent(0)
        for trip_id, labels, fixes in pieces:
            if (trace := self._open.get(trip_id)) is None:
                trace = self._open[trip_id] = Trace(trip_id, labels, offset)
            elif labels != trace.labels:
                trace.labels = tuple(old or new for old, new in zip(trace.labels, labels, strict=True))
            trace.fixes += fixes
            trace.last_offset, trace.heard_at = offset, self.clock
            self._open.move_to_end(trip_id)
            if len(trace.fixes) >= MAX_FIXES * FIX_BYTES:
                self._close(trip_id)
        for trip_id in ends:
            self._close(trip_id)
        self._move(offset + 1)

    def has_silent(self, idle_s: float) -> bool:
        """Whether a trace is due to be closed, `idle_s` after the last message."""
        if not self._open or self.rebuilding:
            return False
        return self.clock + idle_s - self._quietest().heard_at > self._silence_s

    def close_silent(self, idle_s: float) -> None:
        while self.has_silent(idle_s):
            self._close(self._quietest().trip_id)

    def pop_closed(self) -> list[Trace]:
        closed, self._closed = self._closed, []
        return closed

    def resume_point(self) -> tuple[int, str]:
        """The offset and the note to commit, once the closed traces are delivered and `rebuilding` is over."""
        start = min((trace.first_offset for trace in self._open.values()), default=self.position)
        return start, f"read {self.position}, silent {self._quietest().last_offset if self._open else self.position}"

    def _quietest(self) -> Trace:
        return next(iter(self._open.values()))

    def _close(self, trip_id: str) -> None:
        if (trace := self._open.pop(trip_id, None)) and not self.rebuilding:
            self._closed.append(trace)

    def _move(self, position: int) -> None:
        if self.rebuilding and position >= self.read_before:
            while self._open and self._quietest().last_offset < self._silent_before:
                self._close(self._quietest().trip_id)
        self.position = position
