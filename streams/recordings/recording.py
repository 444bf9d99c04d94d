"""A recording: what was being served at one moment, and the messages that came after it, in one zip file."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

import msgspec
import numpy as np
import polars as pl

from model_core.errors import FormatError, InputError
from model_core.layout import LayoutSettings
from model_core.messages import Update
from model_core.records import READINGS, TRIPS, Events, Reject
from model_core.snapshot import Snapshot
from streams.clock import ERA_S, JUMP_S, STEP_S, reject_stray
from streams.files.feeds import Feed
from streams.messages.decoding import Decoder, Kind, reject_of

FORMAT = 1
KINDS: tuple[Kind, ...] = get_args(Kind)
MESSAGES = pl.Schema(
    {
        "time": pl.Float64(),  # when it was received, on the clock of the events
        "value": pl.Binary(),
        # As Kafka had them; null for a message that was made from a file.
        "partition": pl.Int32(),
        "offset": pl.Int64(),
        "timestamp": pl.Float64(),
    }
)
SLICE_BYTES = 2**24  # of messages that are decoded at once


class _Versioned(msgspec.Struct):
    format: int


class _Header(_Versioned):
    end: float
    traffic_lag_s: float
    layout: dict[str, Any]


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
        header = _Header(FORMAT, self.end, self.traffic_lag_s, self.layout.model_dump(exclude_defaults=True))
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("recording.json", msgspec.json.encode(header))
            archive.writestr("model.safetensors", self.served.base_payload())
            for kind, messages in self.messages.items():
                messages.write_parquet(table := io.BytesIO())
                archive.writestr(f"{kind}.parquet", table.getvalue(), zipfile.ZIP_STORED)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"there is no recording at {path.absolute()}; make one with `dseta record`")
        try:
            with zipfile.ZipFile(path) as archive:
                text = archive.read("recording.json")
                if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
                    raise FormatError(f"it is in format {found}, and this version of dseta reads format {FORMAT}")
                header = msgspec.json.decode(text, type=_Header)
                served = Snapshot.of(Update("base", 0, "", 0, archive.read("model.safetensors")))
                tables = {kind: pl.read_parquet(archive.read(f"{kind}.parquet"), schema=MESSAGES) for kind in KINDS}
            return cls(served, header.end, tables, LayoutSettings(**header.layout), header.traffic_lag_s)
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, pl.exceptions.PolarsError) as error:
            raise FormatError(f"{path} is not from `dseta record`, or is damaged ({error})") from None

    def decoder(self) -> Decoder:
        return Decoder(self.served.network, self.served.zone, self.traffic_lag_s, self.layout)

    def slices(self, kind: Kind) -> Iterator[pl.DataFrame]:
        messages = self.messages[kind]
        return messages.iter_slices(len(messages) * SLICE_BYTES // (int(messages.estimated_size()) + 1) + 1)

    def feed(self, kind: Kind) -> Feed:
        return ((part["time"].to_numpy(), part["value"].to_list()) for part in self.slices(kind))

    def events(self) -> tuple[Events, list[float]]:
        """Each event is known no sooner than it was received. Beside them, when each of the rejects was."""
        decoder = self.decoder()
        tables, rejects = {"trips": [TRIPS.to_frame()], "traffic": [READINGS.to_frame()]}, []
        for kind in KINDS:
            for part in self.slices(kind):
                rows, refused = _decode(decoder, kind, part)
                tables[kind].append(rows)
                rejects += refused
        rejects.sort(key=lambda timed: timed[0])
        trips, readings = (pl.concat(tables[kind], rechunk=True).sort("time", maintain_order=True) for kind in KINDS)
        return Events(trips, readings, [reject for _, reject in rejects]), [time for time, _ in rejects]


def _decode(decoder: Decoder, kind: Kind, messages: pl.DataFrame) -> tuple[pl.DataFrame, list[tuple[float, Reject]]]:
    values, received = messages["value"].to_list(), messages["time"].to_numpy()
    walls = messages["timestamp"].fill_null(np.inf).to_numpy()
    decoded = decoder.decode(kind, values)

    def place(message: int) -> dict[str, int]:
        return {name: number for name in ("partition", "offset") if (number := messages[name][message]) is not None}

    rejects = [(f.message, reject_of(f, kind, place(f.message), values[f.message])) for f in decoded.faults]
    times, at = decoded.rows["time"].to_numpy(), decoded.message
    stray = (times > np.minimum(received[at] + JUMP_S, walls[at] + STEP_S)) | (times < received[at] - ERA_S)
    # One reject for a whole slot, as from the learner.
    strays = decoded.rows.with_columns(message=at).filter(stray).unique(["message", "time"], maintain_order=True)
    for row in strays.iter_rows(named=True):
        rejects.append((row["message"], reject_stray(row, kind, place(row["message"]), walls[row["message"]])))
    rows = decoded.rows.with_columns(time=np.maximum(times, received[at])).filter(~stray)
    return rows, [(float(received[message]), reject) for message, reject in sorted(rejects, key=lambda one: one[0])]
