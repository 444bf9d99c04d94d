"""A recording's zip file, with its model left as bytes: decoding that takes torch, which a replay does not need."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from dseta.model_core.arrays.bundle import unpack
from dseta.model_core.errors import FormatError, InputError
from dseta.model_core.events.layout import Kind, LayoutSettings
from dseta.streams.files.feeds import Feed

FORMAT = 2  # 1 held a model of format 1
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
# By which of its fields is damaged.
_OF_ZIP = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError


class _Versioned(msgspec.Struct):
    format: int


class Header(_Versioned):
    end: float
    traffic_lag_s: float
    layout: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Archive:
    header: Header
    model: bytes
    messages: Mapping[Kind, pl.DataFrame]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("recording.json", msgspec.json.encode(self.header))
            archive.writestr("model.safetensors", self.model)
            for kind, messages in self.messages.items():
                messages.write_parquet(table := io.BytesIO())
                archive.writestr(f"{kind}.parquet", table.getvalue(), zipfile.ZIP_STORED)

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator[Self]:
        """Damage that the block finds is also reported as the file's."""
        if not path.is_file():
            raise InputError(f"there is no recording at {path.absolute()}; make one with `dseta record`")
        file = path.open("rb")  # outside the block, where an OSError means damage
        try:
            with file, zipfile.ZipFile(file) as archive:
                text = archive.read("recording.json")
                if (found := msgspec.json.decode(text, type=_Versioned).format) not in range(1, FORMAT + 1):
                    raise FormatError(f"it is in format {found}, and this version of dseta reads up to {FORMAT}")
                tables = {kind: pl.read_parquet(archive.read(f"{kind}.parquet"), schema=MESSAGES) for kind in KINDS}
                yield cls(msgspec.json.decode(text, type=Header), archive.read("model.safetensors"), tables)
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None
        except (*_OF_ZIP, KeyError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise FormatError(f"{path} is not from `dseta record`, or is damaged ({error})") from None

    def checked_zone(self) -> ZoneInfo:
        """The zip's checksums vouch for its members. This finds a part that was damaged before it went in."""
        LayoutSettings(**self.header.layout)
        header, groups = unpack(self.model)
        for part in {"network", "release", *groups["whole"].keys() & {"hourly"}}:
            unpack(groups["whole"][part].tobytes())
        return ZoneInfo(header["zone"])


def slices(messages: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return messages.iter_slices(len(messages) * SLICE_BYTES // (int(messages.estimated_size()) + 1) + 1)


def feeds_of(messages: Mapping[Kind, pl.DataFrame]) -> dict[Kind, Feed]:
    return {
        kind: ((part["time"].to_numpy(), part["value"].to_list()) for part in slices(table))
        for kind, table in messages.items()
    }
