"""All that answers a query at one moment, and the payloads that carry it from the learner to a worker."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.bundle import Groups, as_array, pack, unpack
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import FormatError
from dseta.model_core.events.calendar import SUNDAY, Calendar
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S, Question, Routes
from dseta.model_core.models.batch import LinkBatch, RouteBatch
from dseta.model_core.models.layers import large_zeros
from dseta.model_core.releases.release import Estimator, Release
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import Measure, shape_of
from dseta.model_core.routing.holes import without_holes
from dseta.model_core.routing.questions import between_points
from dseta.model_core.traffic.carry_over import carried_routes
from dseta.model_core.traffic.inputs import SHOCK_INPUTS, Inputs
from dseta.model_core.traffic.journal import ENTRY
from dseta.model_core.traffic.live import HINDSIGHT_S, Entries, LiveTraffic

ROUTES_TO_COMBINE = 8192  # about this many at once, however short they are
LINKS_TO_ENCODE = 16_384  # at once: enough to leave the GIL mostly free, and few enough to fit the cache
ANSWERS = ("eta_s", "p10_s", "p90_s", "distance_m", "matched_share")
_NO_WAY = 4


@dataclass(frozen=True)
class LinkTable:
    """Every link, encoded for the departures from `start` until the end of its slot."""

    start: float
    rows: tuple[Floats, ...]  # for each estimator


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
        """[routes, ANSWERS]; NaN where two points have no way between them."""
        routes = carried_routes(routes, self.network)
        if routes.points is not None:
            routes = replace(between_points(routes, self.traffic, self.release.profiles.driven), points=None)
        start, stop = (self.table.start, (self.table.start // SLOT_S + 1) * SLOT_S) if self.table else (0.0, 0.0)
        paths, alike = _paths(routes.offsets, routes.question, routes.depart, float(start), float(stop))
        if alike and paths[0] != _NO_WAY:
            driven, cached = divmod(int(paths[0]), 2)
            most = self.release.estimator(bool(driven)).model.links_to_combine
            at_once = min(most, ROUTES_TO_COMBINE * len(routes.links) // len(routes))
            if len(routes.links) <= at_once:
                return self._time(routes, bool(driven), bool(cached))
            return np.concatenate([self._time(routes[run], bool(driven), bool(cached)) for run in routes.runs(at_once)])
        answers = np.full((len(routes), len(ANSWERS)), np.nan)
        for path in set(paths.tolist()) - {_NO_WAY}:
            answers[paths == path] = self.predict(routes.take(np.flatnonzero(paths == path)))
        return answers

    def inputs(self, routes: Routes) -> Inputs:
        """Here and in `answer`, the routes are all as driven, or none is."""
        inputs = self.traffic.inputs(self._estimator(routes).profile, routes, shape_of(routes, self.network))
        effect = self.traffic.district_effect(routes)
        return inputs if effect is None else inputs.shocked(effect)

    def answer(self, inputs: Inputs) -> Floats:
        """[routes, 3]: eta, p10 and p90, by the direct path, which encodes only these routes' links."""
        output = self._estimator(inputs.routes).model.answer(inputs, self.traffic.calendar)
        return self.calibration.seconds(output, inputs.routes.question)

    def _estimator(self, routes: Routes) -> Estimator:
        return self.release.estimator(Question.DRIVEN in routes.question[:1])

    def _time(self, routes: Routes, driven: bool, cached: bool) -> Floats:
        profile, model = self.release.estimator(driven)
        routes, shape, matched = without_holes(self.traffic, self.release.estimator(True).profile, routes)
        if self.table and cached:
            week_slots = self.traffic.calendar.week_slots(routes.depart)
            inputs = self.traffic.route_inputs(profile, routes, shape, week_slots)
            batch = RouteBatch.of(self.network, routes.having(model.features), shape, inputs, week_slots)
            output = model.combine(self.table.rows[-1 if driven else 0], routes.links, batch)
            output += inputs[:, SHOCK_INPUTS]
        else:
            output = model.answer(self.traffic.inputs(profile, routes, shape), self.traffic.calendar)
        if (effect := self.traffic.district_effect(routes)) is not None:
            output += effect
        return _answers(self.calibration.seconds(output, routes.question), shape.measures, matched)

    def warmed(self, now: float) -> Snapshot:
        """With every link encoded for the slot of `now`."""
        start = max(now // SLOT_S * SLOT_S, self.clock)
        if self.table and self.table.start == start:
            return self
        week_slot, count = self.traffic.calendar.week_slots(np.array([float(start)])), len(self.network)
        shared = self.traffic.shared_inputs(start)

        def encoded(estimator: Estimator, first: int, stop: int) -> Floats:
            links = np.arange(first, stop, dtype=np.int32)
            times, week_slots = np.full(len(links), float(start)), week_slot.repeat(len(links))
            inputs = self.traffic.link_inputs(estimator.profile, links, times, week_slots, shared)
            return estimator.model.encode(LinkBatch.of(self.network, links, inputs, week_slots))

        tables = tuple(large_zeros(count, encoded(each, 0, 1).shape[1]) for each in self.release.estimators)
        for first in range(0, count, LINKS_TO_ENCODE):
            stop = min(first + LINKS_TO_ENCODE, count)
            for table, estimator in zip(tables, self.release.estimators, strict=True):
                table[first:stop] = encoded(estimator, first, stop)
        return replace(self, table=LinkTable(start, tables))

    def checkpoint_payload(self) -> bytes:
        """The whole of it. This is also the format of a model file."""
        whole = {
            "network": as_array(encode_network(self.network)),
            "holidays": self.traffic.calendar.holidays,
            "release": as_array(self.release.checkpoint.encode()),
        }
        if self.release.parent:
            whole["hourly"] = as_array(self.release.encode())
        header = {"zone": self.zone.key, "last_rest_day": self.traffic.calendar.last_rest_day, **self._header()}
        return pack(header, {"whole": whole, "entries": _plain(self.traffic.entries(self.clock - HINDSIGHT_S))})

    def slot_payload(self, entries: Entries) -> bytes:
        """What was added to reach this snapshot."""
        return pack(self._header(), {"entries": _plain(entries)})

    def _header(self) -> dict[str, Any]:
        return {"clock": self.clock, "traffic_at": self.traffic_at, "calibration": self.calibration.stored}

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


@kernel
def _paths(offsets: Ints, question: Ints, depart: Floats, start: float, stop: float) -> tuple[Ints, bool]:
    """For each route, 2 if it is as driven, plus 1 if the link table serves it; and whether all are alike."""
    paths = 2 * (question == Question.DRIVEN.value) + ((depart >= start) & (depart < stop))
    paths[offsets[1:] == offsets[:-1]] = _NO_WAY
    return paths, len(paths) > 0 and bool((paths == paths[0]).all())


@kernel
def _answers(seconds: Floats, measures: Floats, matched: Floats | None) -> Floats:
    answers = np.empty((len(seconds), len(ANSWERS)))
    for row, distance_m in enumerate(measures[:, Measure.LENGTH_M]):
        for column in range(3):  # a vehicle that is there already need not pull out and stop
            answers[row, column] = seconds[row, column] / (seconds[row, 0] if distance_m < 1 else 1)
        answers[row, 3] = round(np.float64(distance_m), 1)
        answers[row, 4] = 1 if matched is None else round(matched[row], 4)
    return answers


@lru_cache(maxsize=2)
def encode_network(network: Network) -> bytes:
    tables = {name: getattr(network, name) for name in ("links", "overlaps", "former_ids")}
    arrays = {name: as_array(table.write_ipc(None, compression="zstd").getvalue()) for name, table in tables.items()}
    return pack({"origin": network.origin}, {"network": arrays})


@lru_cache(maxsize=1)  # a checkpoint comes every night, and mostly with the same network
def decode_network(payload: bytes) -> Network:
    header, groups = unpack(payload)
    tables = {name: pl.read_ipc(io.BytesIO(array.tobytes())) for name, array in groups["network"].items()}
    return Network(origin=tuple(header["origin"]), **tables)


def _decode_checkpoint(payload: bytes) -> Snapshot:
    with _decoding():
        header, groups = unpack(payload)
        whole = groups["whole"]
        network = decode_network(whole["network"].tobytes())
        release = Release.decode(whole["release"].tobytes(), network)
        if "hourly" in whole:
            release = release.changed(whole["hourly"].tobytes())
        calendar = Calendar(ZoneInfo(header["zone"]), whole["holidays"], int(header.get("last_rest_day", SUNDAY)))
        traffic = LiveTraffic.empty(network, calendar)
        return _with_live(release, traffic, header, groups, since=header["clock"])


def _with_live(
    release: Release, traffic: LiveTraffic, header: dict[str, Any], groups: Groups, since: float
) -> Snapshot:
    entries = {name: array.view(ENTRY) for name, array in groups["entries"].items()}
    # Checked first, since the journals that are being served grow in place.
    if not all(np.isfinite(each[name]).all() for each in entries.values() for name in ("value", "weight")):
        raise ValueError("the live traffic is not finite")
    traffic = traffic.extended(entries, since - HINDSIGHT_S)
    return Snapshot(release, traffic, Calibration.of(header["calibration"]), header["clock"], header["traffic_at"])


def _plain(entries: Entries) -> Entries:
    return {name: np.ascontiguousarray(array).view(np.int32) for name, array in entries.items()}


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise FormatError(f"the model's parts do not fit together ({error!r})") from error
