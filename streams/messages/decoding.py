"""From the bytes of Kafka messages and HTTP bodies to rows. No input raises: what is wrong becomes a `Fault`."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Ints, offsets_of
from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import RECORD_CHARS
from dseta.model_core.events.layout import STANDARD, Kind, LayoutSettings
from dseta.model_core.events.records import Reject
from dseta.model_core.roads.network import Network
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.events import EventRules
from dseta.model_core.validation.ids import MAX_SHARED_CHARS
from dseta.model_core.validation.json_lists import NULL, column_of_json, count_items
from dseta.model_core.validation.raw import JSON_ERRORS, column_of, joined, json_fault, strict_json, value_at

REGISTRY_HEADER_BYTES = 5  # a zero byte and a schema's id
MAX_RECORDS = 100_000  # in one message
MAX_RECORD_BYTES = 2**22
MAX_FAULTS = 10_000  # in a batch; past this, those of one message with one cause are counted and not listed
PART_MESSAGES, PART_BYTES = 2000, 2**20

EMPTY = "is empty"
TOO_MANY = f"must hold at most {MAX_RECORDS} records"
TOO_LARGE = f"must be at most {MAX_RECORD_BYTES} bytes long"
NOT_AS_LONG = "must be a list as long as link_id"
MAYBE_AVRO = "is not JSON; if it is Avro, set kafka.schema_registry.url"

type Cause = tuple[str, str]  # a field and a reason
type Check = Callable[[dict[str, Any]], Cause | None]

_LINE = re.compile(rb"\S[^\r\n]*")


class Undecodable(bytes):
    """A message that could not be turned into JSON."""

    reason: str

    def __new__(cls, value: bytes, reason: str) -> Self:
        made = super().__new__(cls, value)
        made.reason = reason
        return made


@dataclass(frozen=True)
class Fault:
    """A message, or one item of it, that broke a rule."""

    message: int  # its position among the values
    item: int | None  # counted from 0 through the records or readings of a message that holds several
    field: str  # "" when the record as a whole is at fault
    reason: str
    count: int = 1  # the items that it stands for


@dataclass(frozen=True)
class Decoded:
    rows: pl.DataFrame  # TRIPS or READINGS, in the order of the messages
    message: Ints  # for each row, the position of its message among the values
    item: Ints  # and its position in a message that holds several, or else -1
    faults: list[Fault]


def reject_of(fault: Fault, source: str, place: Mapping[str, int], value: bytes | None) -> Reject:
    """`place` is where the message was, and `value` its bytes."""
    item = {} if fault.item is None else {"item": fault.item}
    count = {"count": fault.count} if fault.count > 1 else {}
    record = (value or b"")[:RECORD_CHARS].decode(errors="backslashreplace")
    return Reject(source, {**place, **item, **count}, fault.field, fault.reason, record)


class Decoder:
    """A value is one JSON record, an array of them, or JSON Lines. A traffic record may hold a slot as arrays."""

    def __init__(
        self, network: Network, zone: ZoneInfo, traffic_lag_s: float = 0.0, layout: LayoutSettings = STANDARD
    ) -> None:
        self._rules = EventRules(network, zone, traffic_lag_s, layout)
        self.features = layout.own
        self._trips = RecordFormat(layout.paths("trips"), routes=("links", "planned_links"))
        self._traffic = RecordFormat(layout.paths("traffic"))

    def decode(self, kind: Kind, values: Sequence[bytes | None]) -> Decoded:
        return self.trips(values) if kind == "trips" else self.traffic(values)

    def trips(self, values: Sequence[bytes | None]) -> Decoded:
        return checked(self._trips.parts(values), self._rules.trips)

    def traffic(self, values: Sequence[bytes | None]) -> Decoded:
        readings = (part.spread("link_id", part.columns, _uneven) for part in self._traffic.parts(values))
        return checked(readings, self._rules.readings)


@dataclass(frozen=True)
class Records:
    """Records as columns of Python values. A record that could not be read has a reason under `refused`."""

    columns: Mapping[str, Sequence[Any]]
    message: Ints
    several: Ints  # for each record, whether its message holds a list of them
    refused: dict[int, Cause]  # by record

    def spread(self, key: str, arrays: Collection[str], check: Check, dropped: Collection[int] = ()) -> Records:
        """Where `key` is a list that passes the `check`, a record for each item.

        Lists in the fields `arrays` go along item by item. Any other value holds for all the items.
        """
        if not dropped and list not in set(map(type, self.columns[key])):
            return self
        columns: dict[str, list[Any]] = {field: [] for field in self.columns}
        counts, several, refused = [], self.several.copy(), {}
        for record, items in enumerate(self.columns[key]):
            values = {field: column[record] for field, column in self.columns.items()}
            if fault := self.refused.get(record) or (check(values) if type(items) is list else None):
                refused[len(columns[key])] = fault
                values = dict.fromkeys(values)
            spread = type(values[key]) is list
            several[record] |= spread
            counts.append(len(items) if spread else int(record not in dropped))
            for field, value in values.items():
                columns[field] += value if spread and type(value) is list and field in arrays else [value] * counts[-1]
        return Records(columns, self.message.repeat(counts), several.repeat(counts), refused)


def checked(parts: Iterable[Records], rules: Callable[[Checks], pl.DataFrame]) -> Decoded:
    """Each part becomes columns before the next is made, so its Python objects never leave the processor's cache."""
    columns, by_cause, places, count = defaultdict(list), defaultdict(list), [], 0
    for part in parts:
        for field, values in part.columns.items():
            columns[field].append(_as_column(values))
        for record, cause in part.refused.items():
            by_cause[cause].append(count + record)
        places.append((part.message, part.several))
        count += len(part.message)
    message, several = map(np.concatenate, zip(*places, strict=True))
    checks = Checks(pl.DataFrame([joined(columns.pop(field)).alias(field) for field in list(columns)]))
    for (field, reason), records in by_cause.items():
        checks.refuse(field, {reason: np.bincount(records, minlength=count) > 0})
    rows = rules(checks)
    items = np.where(several, np.arange(count) - offsets_of(np.bincount(message))[message], -1)
    if len(rows) == count:
        return Decoded(rows, message, items, [])
    groups = message if count - len(rows) > MAX_FAULTS else np.arange(count)
    faults = [
        Fault(int(message[row]), int(items[row]) if several[row] else None, field, reason, alike)
        for row, field, reason, alike in checks.faults_by(groups)
    ]
    return Decoded(rows, message[checks.good], items[checks.good], faults)


def _as_column(values: Sequence[Any]) -> pl.Series:
    if values.count(None) == len(values):  # as most optional fields are
        return pl.Series(dtype=pl.Int64).clear(len(values))
    return column_of_json(values) if values and type(values[0]) is msgspec.Raw else column_of(values)


def _uneven(slot: dict[str, Any]) -> Cause | None:
    """Beside a list of links, a single value holds for them all, except a speed."""
    for field, value in slot.items():
        if type(value) is list:
            fits = len(value) == len(slot["link_id"])
        else:
            fits = field != "speed_kmh" and type(value) is not dict and len(str(value)) <= MAX_SHARED_CHARS
        if not fits:
            return field, NOT_AS_LONG
    return None


class RecordFormat:
    """Decodes only the keys that the layout names. Values may be of any type: the rules judge them."""

    def __init__(self, paths: Mapping[str, str], routes: Collection[str] = ()) -> None:
        """The fields `routes` are left as JSON, but for one that lies within an object or shares its key."""
        self._paths = paths
        keys = Counter(key for path in self._paths.values() for key in {path, path.split(".")[0]})
        raw = {key for key in keys if key in map(paths.get, routes) and "." not in key and keys[key] == 1}
        self._keys = list(keys)
        members = [
            (
                f"at_{at}",
                msgspec.Raw if key in raw else Any,
                msgspec.field(default=NULL if key in raw else None, name=key),
            )
            for at, key in enumerate(keys)
        ]
        record = msgspec.defstruct("Record", members, gc=False)
        self._blank, self._decode = record(), msgspec.json.Decoder(record).decode

    def parts(self, values: Sequence[bytes | None]) -> Iterator[Records]:
        """At least one."""
        size = sum(map(len, filter(None, values)))
        step = min(PART_MESSAGES, len(values) * PART_BYTES // (size + 1) + 1)
        return (self.parse(values[at : at + step], at) for at in range(0, len(values) or 1, step))

    def parse(self, values: Sequence[bytes | None], first: int = 0) -> Records:
        """`first` is the position of the first value in its batch."""
        records: list[Any] = []
        message, several = first + np.arange(len(values)), np.zeros(len(values), np.int8)
        counts, refused = np.ones(len(values), np.int64), {}
        small = values
        if max(map(len, filter(None, values)), default=0) > MAX_RECORD_BYTES:
            small = [value if len(value or b"") <= MAX_RECORD_BYTES else None for value in values]
        decoded = map(self._decode, small)  # type: ignore[arg-type]
        extra = 0  # records so far, less messages so far
        while len(records) - extra < len(values):
            try:
                records.extend(decoded)  # keeps what came before a failure, and resumes after it
            except (*JSON_ERRORS, TypeError):
                position = len(records) - extra
                try:
                    texts, several[position] = split_records(values[position] or b"")
                except InputError as error:
                    texts, refused[len(records)] = [b""], ("", str(error))
                counts[position], extra = len(texts), extra + len(texts) - 1
                for text in texts:
                    record, reason = self._read(text)
                    if reason:
                        refused.setdefault(len(records), ("", reason))
                    records.append(record)
        # Without records there are no columns, so the outer zip is not strict.
        by_key = dict(zip(self._keys, zip(*map(msgspec.structs.astuple, records), strict=True), strict=False))
        columns = {field: _at_path(by_key, path) for field, path in self._paths.items()}
        return Records(columns, message.repeat(counts), several.repeat(counts), refused)

    def _read(self, text: bytes | msgspec.Raw) -> tuple[Any, str | None]:
        try:
            return (self._decode(text), None) if len(text) <= MAX_RECORD_BYTES else (self._blank, TOO_LARGE)
        except JSON_ERRORS as error:
            return self._blank, json_fault(error) if len(text) else EMPTY


def _at_path(by_key: Mapping[str, Sequence[Any]], path: str) -> Sequence[Any]:
    values, (head, *keys) = by_key.get(path, ()), path.split(".")
    if not keys or not values:
        return values
    return [value_at(parent, keys) if flat is None else flat for flat, parent in zip(values, by_key[head], strict=True)]


def split_records(value: bytes) -> tuple[Sequence[bytes | msgspec.Raw], bool]:
    """The JSON of each record in a value that is not just one plain record, and whether it is a list of them.

    Raises InputError, with the reason alone, if the value as a whole is at fault.
    """
    if isinstance(value, Undecodable):
        raise InputError(value.reason)
    if value[:1] == b"\0" and len(value) > REGISTRY_HEADER_BYTES:
        value = value[REGISTRY_HEADER_BYTES:]
        if not value.lstrip().startswith((b"{", b"[")):
            raise InputError(MAYBE_AVRO)
    value = value.removeprefix(codecs.BOM_UTF8).strip()
    if value.startswith(b"{") and b"\n" not in value:
        return [strict_json(value) if len(value) <= MAX_RECORD_BYTES else value], False
    if value.startswith(b"[") and count_items(value) > MAX_RECORDS:
        raise InputError(TOO_MANY)
    value = strict_json(value)
    try:
        whole = msgspec.json.decode(value, type=list[msgspec.Raw] if value.startswith(b"[") else msgspec.Raw)
    except JSON_ERRORS:
        lines = [line[0].strip() for line in islice(_LINE.finditer(value), MAX_RECORDS + 1)]
        if len(lines) > MAX_RECORDS:
            raise InputError(TOO_MANY) from None
        # A broken record that is spread over lines is one fault, not one for each line.
        if len(lines) > 1 and any(line.startswith(b"{") and line.endswith(b"}") for line in lines[:2]):
            return lines, True
        return [value], False
    return (whole, True) if isinstance(whole, list) else ([value], False)
