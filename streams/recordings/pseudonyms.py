"""Taking the drivers' identities out of a recording.

Pseudonyms are numbered in order of appearance, so there is no key to lose and nothing to try guesses against.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import starmap
from typing import Any

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Ints
from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import LABELS
from dseta.model_core.events.layout import Kind
from dseta.model_core.events.records import label_key
from dseta.model_core.models.base import Model
from dseta.model_core.models.layers import Vocabulary
from dseta.model_core.models.weights import clone
from dseta.model_core.releases.release import Estimator
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.live import HINDSIGHT_S, LiveTraffic
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.validation.raw import JSON_ERRORS, parse_json, value_at
from dseta.streams.messages.decoding import split_records
from dseta.streams.recordings.archive import KINDS, slices
from dseta.streams.recordings.recording import Recording

_RENAMED = {"driver_id": "driver", "trip_id": "trip"}  # a trip's id is often made from its driver's
_OF_SHAPES = "type", "features", "geometry", "coordinates"
_NUMBERS_OR_TIME = re.compile(r"[-\d\s.,\[\]]*|\d{4}-\d\d-\d\d[T ][-+\d.:Z]*")


def pseudonymised(recording: Recording) -> Recording:
    """Only the fields that dseta reads are kept, since any other might name a driver."""
    scrubber = _Scrubber(recording)
    messages = {
        kind: recording.messages[kind].with_columns(value=pl.Series(scrubber.values(kind), dtype=pl.Binary))
        for kind in KINDS
    }
    return replace(recording, messages=messages, served=_rekeyed(recording.served, scrubber.keys))


class _Scrubber:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._link_ids = set(recording.served.network.ids["link_id"])
        self._names: dict[str, dict[str, str]] = {field: {} for field in _RENAMED}
        self.keys: dict[int, int] = {}  # of each label that occurs: before, and after

    def values(self, kind: Kind) -> list[bytes | None]:
        decoder, values = self._recording.decoder(), []
        paths = self._recording.layout.paths(kind)
        for part in slices(self._recording.messages[kind]):
            originals = part["value"].to_list()
            faults: list[dict[int | None, str]] = [{} for _ in originals]
            for fault in decoder.decode(kind, originals).faults:  # under None if it may concern the whole message
                faults[fault.message][fault.item if kind == "trips" and fault.count == 1 else None] = fault.field
            values += [value and self._message(value, paths, its) for value, its in zip(originals, faults, strict=True)]
        return values

    def _message(self, value: bytes, paths: Mapping[str, str], faults: Mapping[int | None, str]) -> bytes:
        try:
            texts, several = split_records(value)
        except InputError:
            return _masked_bytes(value)
        records, all_read = [], True
        for item, text in enumerate(texts):
            try:
                record = self._record(msgspec.json.decode(text), paths, faults.get(item, faults.get(None)))
                records.append(msgspec.json.encode(record))
            except JSON_ERRORS:
                records.append(_masked_bytes(bytes(text)))
                all_read = False
        return b"[%s]" % b",".join(records) if several and all_read else b"\n".join(records)

    def _record(self, record: Any, paths: Mapping[str, str], at_fault: str | None) -> Any:
        if not isinstance(record, dict):
            return 0
        kept: dict[str, Any] = {}
        for field, path in paths.items():
            value = record[path] if record.get(path) is not None else value_at(record, path.split("."))
            if value is None or value == "":
                continue
            if field in _RENAMED and field == at_fault:  # a good name would make a good record of it
                kept[path] = _masked(value) if isinstance(value, str) else []
            elif field in _RENAMED:
                kept[path] = self._pseudonym(field, _as_text(value))
            elif field.endswith("geojson"):
                kept[path] = _bare(value) if at_fault is None else {}
            else:
                kept[path] = value if at_fault is None else self._harmless(value)
            if (field in LABELS or field.startswith("label.")) and at_fault is None:
                self.keys[label_key(field, _as_text(value))] = label_key(field, _as_text(kept[path]))
        return kept

    def _pseudonym(self, field: str, name: str) -> str:
        """With the start in it, so that two recordings can be fed to one learner."""
        names = self._names[field]
        return names.setdefault(name, f"{_RENAMED[field]}-{self._recording.start:.0f}-{len(names) + 1}")

    def _harmless(self, value: Any) -> Any:
        """In a bad record anything may be anywhere, so text is kept only if it is numbers, a time or link ids."""
        if isinstance(value, str):
            known = _NUMBERS_OR_TIME.fullmatch(value) or self._link_ids.issuperset(value.split())
            return value if known else _masked(value)
        if isinstance(value, list):
            return [[] if isinstance(item, list) else self._harmless(item) for item in value]
        return {} if isinstance(value, dict) else value


def _bare(geojson: Any) -> Any:
    """Its shape alone, without a Feature's id and properties."""
    if isinstance(geojson, str):
        return _bare(parse_json(geojson) or {})
    if isinstance(geojson, dict):
        return {key: _bare(part) if key != "type" else part for key, part in geojson.items() if key in _OF_SHAPES}
    return [_bare(part) for part in geojson] if isinstance(geojson, list) else geojson


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _masked(text: str) -> str:
    return re.sub(r"\w", lambda found: "x" * len(found[0].encode()), text)


def _masked_bytes(value: bytes) -> bytes:
    """The punctuation stays, to show how the message was broken."""
    return re.sub(rb'[^{}\[\]":,\s]', b"x", value)


def _rekeyed(served: Snapshot, keys: Mapping[int, int]) -> Snapshot:
    """A model knows a driver by a checksum of the id, which could be guessed. It keeps only the labels that occur."""
    release = served.release
    keys = {**keys, **{key: key for key in (label_key(field.name, "") for field in release.model.features)}}

    def renamed(known: Ints) -> tuple[Ints, Ints]:
        """The new keys in order, after 0 for all the others, and the row that each had."""
        rows = sorted((keys[key], row) for row, key in enumerate(known.tolist()) if key in keys)
        new, old = np.array([(0, 0), *rows]).T.copy()
        return new, old

    def anonymous(profile: Profile, model: Model) -> Estimator:
        drivers, rows = renamed(profile.drivers)
        model, profile = clone(model), replace(profile, drivers=drivers, habits=profile.habits[rows])
        for table in model.layers(Vocabulary):
            table.keys, rows = renamed(table.keys)
            table.weight = table.weight[rows]
        return Estimator(profile, model)

    rekeyed = replace(release.checkpoint, estimators=tuple(starmap(anonymous, release.checkpoint.estimators)))
    if release.parent:
        rekeyed = rekeyed.changed(release.encode())
    # How each driver has fared in the last hours is keyed in the same way.
    entries = served.traffic.entries(served.clock - HINDSIGHT_S)
    live = {name: each for name, each in entries.items() if not name.startswith("drivers")}
    traffic = LiveTraffic.empty(served.network, served.traffic.calendar).extended(live, served.clock - HINDSIGHT_S)
    return replace(served, release=rekeyed, traffic=traffic)
