"""A recording: what was being served at one moment, and the messages that came after it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from dseta.model_core.events.layout import Kind, LayoutSettings
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import READINGS, TRIPS, Events, Reject, stacked
from dseta.model_core.releases.snapshot import Snapshot
from dseta.streams.duplicates import screen
from dseta.streams.messages.decoding import Decoder, reject_of
from dseta.streams.recordings.archive import FORMAT, KINDS, Archive, Header, slices
from dseta.streams.watermark import ERA_S, JUMP_S, MAX_STEP_S, reject_stray


@dataclass(frozen=True, eq=False)
class Recording:
    served: Snapshot  # its clock is the start
    end: float
    messages: Mapping[Kind, pl.DataFrame]  # in order of time
    layout: LayoutSettings
    traffic_lag_s: float

    @property
    def start(self) -> float:
        return self.served.clock

    def save(self, path: Path) -> None:
        header = Header(FORMAT, self.end, self.traffic_lag_s, self.layout.model_dump(exclude_defaults=True))
        Archive(header, self.served.checkpoint_payload(), self.messages).save(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        with Archive.opened(path) as archive:
            served, header = Snapshot.of(Update("base", 0, "", 0, archive.model)), archive.header
            return cls(served, header.end, archive.messages, LayoutSettings(**header.layout), header.traffic_lag_s)

    def decoder(self) -> Decoder:
        return Decoder(self.served.network, self.served.zone, self.traffic_lag_s, self.layout)

    def events(self) -> tuple[Events, list[float]]:
        """Each event is known no sooner than it was received. Beside them, when each of the rejects was."""
        decoder = self.decoder()
        tables, rejects = {"trips": [TRIPS.to_frame()], "traffic": [READINGS.to_frame()]}, []
        for kind in KINDS:
            for part in slices(self.messages[kind]):
                rows, refused = _decode(decoder, kind, part)
                tables[kind].append(rows)
                rejects += refused
        trips, readings = (stacked(tables[kind]).sort("time", maintain_order=True) for kind in KINDS)
        screened = screen(trips, self.served.network)
        rejects += zip(trips["time"].filter(screened.conflicting), screened.rejects, strict=True)
        rejects.sort(key=lambda timed: timed[0])
        trips = trips.filter(~screened.conflicting)
        return Events(trips, readings, [reject for _, reject in rejects]), [time for time, _ in rejects]


def _decode(decoder: Decoder, kind: Kind, messages: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[float, Reject]]]:
    values, received = messages["value"].to_list(), messages["time"].to_numpy()
    walls = messages["timestamp"].fill_null(np.inf).to_numpy()
    decoded = decoder.decode(kind, values)

    def place(message: int) -> dict[str, int]:
        return {name: number for name in ("partition", "offset") if (number := messages[name][message]) is not None}

    rejects = [(f.message, reject_of(f, kind, place(f.message), values[f.message])) for f in decoded.faults]
    times, at = decoded.rows["time"].to_numpy(), decoded.message
    stray = (times > np.minimum(received[at] + JUMP_S, walls[at] + MAX_STEP_S)) | (times < received[at] - ERA_S)
    # One reject for a whole slot, as from the learner.
    strays = decoded.rows.with_columns(message=at).filter(stray).unique(["message", "time"], maintain_order=True)
    for row in strays.iter_rows(named=True):
        rejects.append((row["message"], reject_stray(row, kind, place(row["message"]), walls[row["message"]])))
    rows = decoded.rows.with_columns(time=np.maximum(times, received[at])).filter(~stray)
    return rows, [(float(received[message]), reject) for message, reject in sorted(rejects, key=lambda one: one[0])]
