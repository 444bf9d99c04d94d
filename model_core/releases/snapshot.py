"""All that answers a query at one moment, and the payloads that carry it from the learner to a worker."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.bundle import Groups, as_array, pack, unpack
from dseta.model_core.errors import FormatError
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.models.batch import LinkBatch, RouteBatch
from dseta.model_core.models.layers import large_zeros
from dseta.model_core.releases.release import Release
from dseta.model_core.releases.throttle import UNTHROTTLED, Throttle
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.traffic.journal import ENTRY
from dseta.model_core.traffic.live import HINDSIGHT_S, Entries, LiveTraffic

ROUTES_TO_COMBINE = 8192  # about this many at once, however short they are


@dataclass(frozen=True)
class LinkTable:
    """Every link, encoded for the departures from `start` until the end of its slot."""

    start: float
    rows: Tensor

    def covers(self, depart: Floats) -> Any:
        return (depart >= self.start) & (depart < (self.start // SLOT_S + 1) * SLOT_S)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Immutable, so a request that holds one sees one version."""

    release: Release
    traffic: LiveTraffic
    calibration: Calibration
    clock: float
    traffic_at: float | None = None  # the end of the newest slot with a reading
    table: LinkTable | None = None

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def trained_at(self) -> float:
        return self.release.trained_at

    @property
    def network(self) -> Network:
        return self.traffic.network

    @property
    def zone(self) -> ZoneInfo:
        return self.traffic.calendar.zone

    def predict(self, routes: Routes) -> Floats:
        """[routes, 3]: eta, p10 and p90, in seconds."""
        if self.table is None or not (count := np.count_nonzero(cached := self.table.covers(routes.depart))):
            return self.answer(self.inputs(routes))
        if count == len(routes):
            at_once = min(self.release.model.links_to_combine, ROUTES_TO_COMBINE * len(routes.links) // len(routes))
            if len(routes.links) <= at_once:
                return self._combine(self.table.rows, routes)
            return np.concatenate([self._combine(self.table.rows, routes[run]) for run in routes.runs(at_once)])
        answers = np.empty((len(routes), 3))
        for rows in np.flatnonzero(cached), np.flatnonzero(~cached):
            answers[rows] = self.predict(routes.take(rows))
        return answers

    def inputs(self, routes: Routes) -> Inputs:
        return self.traffic.inputs(self.release.profile, routes, shape_of(routes, self.network))

    def answer(self, inputs: Inputs) -> Floats:
        """The direct path, which encodes only these routes' links."""
        return self.calibration.seconds(self.release.model.answer(inputs, self.traffic.calendar))

    @torch.inference_mode()
    def _combine(self, table: Tensor, routes: Routes) -> Floats:
        shape, week_slots = shape_of(routes, self.network), self.traffic.calendar.week_slots(routes.depart)
        inputs = self.traffic.route_inputs(self.release.profile, routes, shape, week_slots)
        batch = RouteBatch.of(self.network, routes.having(self.release.model.features), shape, inputs, week_slots)
        return self.calibration.seconds(
            self.release.model.combine(table, torch.from_numpy(routes.links), batch).numpy()
        )

    @torch.inference_mode()
    def warmed(self, now: float, throttle: Throttle = UNTHROTTLED) -> Snapshot:
        """With every link encoded for the slot of `now`."""
        start = max(now // SLOT_S * SLOT_S, self.clock)
        if self.table and self.table.start == start:
            return self
        week_slot, count = self.traffic.calendar.week_slots(np.array([float(start)])), len(self.network)
        areas = self.traffic.area_inputs(np.arange(CELLS, dtype=np.int32), np.full(CELLS, float(start)))

        def encoded(first: int, stop: int) -> Tensor:
            links = np.arange(first, stop, dtype=np.int32)
            times, week_slots = np.full(len(links), float(start)), week_slot.repeat(len(links))
            inputs = self.traffic.link_inputs(self.release.profile, links, times, week_slots, areas)
            return self.release.model.encode(LinkBatch.of(self.network, links, inputs, week_slots))

        table = large_zeros(count, encoded(0, 1).shape[1])
        for first, stop in throttle.chunks(count):
            table[first:stop] = encoded(first, stop)
        return replace(self, table=LinkTable(start, table))

    def checkpoint_payload(self) -> bytes:
        """The whole of it. This is also the format of a model file."""
        whole = {
            "network": as_array(encode_network(self.network)),
            "holidays": self.traffic.calendar.holidays,
            "release": as_array(self.release.checkpoint.encode()),
        }
        if self.release.parent:
            whole["hourly"] = as_array(self.release.encode())
        header = {"zone": self.zone.key, **self._header()}
        return pack(header, {"whole": whole, "entries": _plain(self.traffic.entries(self.clock - HINDSIGHT_S))})

    def slot_payload(self, entries: Entries) -> bytes:
        """What was added to reach this snapshot."""
        return pack(self._header(), {"entries": _plain(entries)})

    def _header(self) -> dict[str, Any]:
        return {"clock": self.clock, "traffic_at": self.traffic_at, "calibration": astuple(self.calibration)}

    @staticmethod
    def of(checkpoint: Update) -> Snapshot:
        return _decode_checkpoint(checkpoint.payload)

    @staticmethod
    def load(path: Path) -> Snapshot:
        try:
            return _decode_checkpoint(path.read_bytes())
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from None

    def apply(self, update: Update) -> Snapshot:
        if update.kind == "base":
            return Snapshot.of(update)
        with _decoding():
            if update.kind == "hourly":
                return replace(self, release=self.release.changed(update.payload), clock=update.clock, table=None)
            return self.with_slot(update.payload)

    def with_slot(self, payload: bytes) -> Snapshot:
        return _with_live(self.release, self.traffic, *unpack(payload), since=self.clock)


@lru_cache(maxsize=2)
def encode_network(network: Network) -> bytes:
    links = network.links.write_ipc(None, compression="zstd").getvalue()
    return pack({"origin": network.origin}, {"network": {"links": as_array(links)}})


@lru_cache(maxsize=1)  # a checkpoint comes every night, and mostly with the same network
def decode_network(payload: bytes) -> Network:
    header, groups = unpack(payload)
    return Network(pl.read_ipc(io.BytesIO(groups["network"]["links"].tobytes())), tuple(header["origin"]))


def _decode_checkpoint(payload: bytes) -> Snapshot:
    with _decoding():
        header, groups = unpack(payload)
        whole = groups["whole"]
        network = decode_network(whole["network"].tobytes())
        release = Release.decode(whole["release"].tobytes(), network)
        if "hourly" in whole:
            release = release.changed(whole["hourly"].tobytes())
        traffic = LiveTraffic.empty(network, Calendar(ZoneInfo(header["zone"]), whole["holidays"]))
        return _with_live(release, traffic, header, groups, since=header["clock"])


def _with_live(
    release: Release, traffic: LiveTraffic, header: dict[str, Any], groups: Groups, since: float
) -> Snapshot:
    entries = {name: array.view(ENTRY) for name, array in groups["entries"].items()}
    # Checked first, since the journals that are being served grow in place.
    if not all(np.isfinite(each[name]).all() for each in entries.values() for name in ("value", "weight")):
        raise ValueError("the live traffic is not finite")
    traffic = traffic.extended(entries, since - HINDSIGHT_S)
    return Snapshot(release, traffic, Calibration(*header["calibration"]), header["clock"], header["traffic_at"])


def _plain(entries: Entries) -> Entries:
    return {name: np.ascontiguousarray(array).view(np.int32) for name, array in entries.items()}


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise FormatError(f"the model's parts do not fit together ({error!r})") from error
