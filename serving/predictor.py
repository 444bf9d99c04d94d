"""Answers queries from the model in hand, and switches to a new one without holding up a request."""

import math
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, cast, overload
from weakref import WeakSet

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import DsetaError, QueryError
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.journeys.answers import NO_WAY, answer_journeys
from dseta.model_core.journeys.matrix import matrix
from dseta.model_core.releases.snapshot import ANSWERS, Snapshot
from dseta.model_core.releases.throttle import UNTHROTTLED, Throttle
from dseta.model_core.validation.journeys import ROUTE_KEYS, Journey, is_plain, journey_of, plain_keys, sides_of
from dseta.model_core.validation.points import NO_GEOMETRY, faults_of
from dseta.model_core.validation.queries import parse_queries
from dseta.serving.answers import Answer, Matrix, Refusal
from dseta.serving.validation import validate, validating

Query = Mapping[str, Any]
WARM_AHEAD_S = 20  # ample to encode every link of the largest city
_FAULT = pa.struct({"field": pa.string(), "reason": pa.string()})
_COLUMNS = pa.schema(dict.fromkeys(ANSWERS, pa.float64()) | {"model_version": pa.string(), "error": _FAULT})


class NotReadyError(DsetaError):
    """No model has arrived yet."""


def advance(snapshot: Snapshot | None, update: Update) -> Snapshot:
    """The snapshot after `update`, once it has answered a query. Raises FormatError for an update that is unusable."""
    with validating(f"{update.kind} update {update.sequence}"):
        if snapshot is None and update.kind != "base":
            raise ValueError("it came before any checkpoint")
        after = snapshot.apply(update) if snapshot else Snapshot.of(update)
        validate(after, snapshot)
    return after


@dataclass(frozen=True)
class Served:
    """One version and its clock. Whoever holds it sees that version only."""

    snapshot: Snapshot
    published_at: float  # the wall time at which the learner's clock stood at `snapshot.clock`
    warm_until: float = -math.inf  # the end of the last slot that has a link table
    ahead: Snapshot | None = None  # with the table of that slot, if it had not yet begun

    def now(self) -> float:
        return self.snapshot.clock + max(time.time() - self.published_at, 0.0)

    def is_warm(self) -> bool:
        return self.now() + WARM_AHEAD_S < self.warm_until

    def warmed(self, throttle: Throttle = UNTHROTTLED) -> Served:
        """With the link table of this slot, and of the next if that is about to begin."""
        now = self.now()
        snapshot, last = self._at(now).warmed(now, throttle), (now + WARM_AHEAD_S) // SLOT_S * SLOT_S
        return Served(
            snapshot, self.published_at, last + SLOT_S, snapshot.warmed(last, throttle) if last > now else None
        )

    def rehearse(self) -> None:
        """The first query would otherwise wait for indexes of the map, the router's bounds and kernels to load."""
        network = self.snapshot.network
        link, point = network.links["link_id"][-1], network.unproject(network.ends[-1:, 0])[0].tolist()
        drawn: list[Query] = [{"origin": point, "destination": point}, {"links": [link], "position": point}]
        self.answer([{"links": [link]}, {"links": [link, link]}, *(drawn if network.drawn else ())])

    def _at(self, now: float) -> Snapshot:
        return self.ahead if self.ahead and now >= self.warm_until - SLOT_S else self.snapshot

    def answer(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        snapshot, plain = self.snapshot, plain_keys(self.snapshot.release.model.features)
        if all(type(query) is dict and plain.issuperset(query) for query in queries):
            return self._answer_plain(queries)
        answers: dict[int, Answer | Refusal] = {}
        routed, journeys = list(queries), {}
        for position, query in enumerate(queries):
            try:
                if isinstance(query, Mapping):
                    routed[position], journey = journey_of(query, snapshot.zone, snapshot.release.model.features)
                    journeys |= {position: journey} if journey else {}
            except QueryError as error:
                answers[position] = _refusal(error)
        others = [position for position in range(len(queries)) if position not in answers and position not in journeys]
        if others:
            answers |= zip(others, self._answer_plain([routed[at] for at in others]), strict=True)
        if journeys:
            answers |= zip(
                journeys, self._answer_journeys([routed[at] for at in journeys], [*journeys.values()]), strict=True
            )
        return [answers[position] for position in range(len(queries))]

    def _answer_plain(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        times, errors = self.times(queries)
        version = self.snapshot.version
        answers: list[Answer | Refusal] = [_answer(row, version) for row in times.tolist()]
        for position, error in errors.items():
            answers[position] = _refusal(error)
        return answers

    def _answer_journeys(self, queries: Sequence[Query], journeys: Sequence[Journey]) -> list[Answer | Refusal]:
        snapshot, routes, errors = self._parsed(queries)
        good = [journey for position, journey in enumerate(journeys) if position not in errors]
        answered = iter(answer_journeys(snapshot, routes, good) if good else ())
        outcomes = (errors.get(position) or next(answered) for position in range(len(queries)))
        return [_refusal(each) if isinstance(each, QueryError) else cast(Answer, each) for each in outcomes]

    def answer_table(self, queries: pa.Table) -> pa.Table:
        if not is_plain(queries.column_names, self.snapshot.release.model.features):
            answers = self.answer(queries.to_pylist())
            more = dict.fromkeys(name for answer in answers for name in answer if name not in _COLUMNS.names)
            columns = {name: pa.array([answer.get(name) for answer in answers]) for name in more}
            return reduce(
                lambda table, each: table.append_column(*each), columns.items(), pa.Table.from_pylist(answers, _COLUMNS)
            )
        times, errors = self.times(queries)
        refused, faults = None, pa.nulls(len(times), _FAULT)
        versions = pa.repeat(self.snapshot.version, len(times))
        if errors:
            refused = np.isin(np.arange(len(times)), list(errors))
            faults = pa.array([_refusal(errors[position])["error"] for position in sorted(errors)], _FAULT)
            faults = faults.take(pa.array(refused.cumsum() - 1, mask=~refused))
            versions = versions.take(pa.array(np.zeros(len(times), np.int8), mask=refused))
        columns = {name: pa.array(column, mask=refused) for name, column in zip(ANSWERS, times.T.copy(), strict=True)}
        return pa.table(columns | {"model_version": versions, "error": faults})

    def matrix(self, request: Query) -> Matrix:
        """Raises QueryError for a bad request."""
        network, sides = self.snapshot.network, sides_of(request, self.snapshot.release.model.features)
        if not network.drawn:
            raise QueryError("origins", NO_GEOMETRY)
        context = {key: value for key, value in request.items() if key not in ROUTE_KEYS}
        snapshot, query, errors = self._parsed([context | {"links": [network.links["link_id"][-1]]}])
        if errors:
            raise errors[0]
        points = {"origins": np.array(sides.origins), "destinations": np.array(sides.destinations)}
        cells = matrix(snapshot, query, *points.values())
        cells = np.where(np.isfinite(cells), cells, None) if not _is_finite(cells) else cells
        faults = [(f"{side}[{at}]", why) for side in points for at, why in faults_of(network, points[side]).items()]
        return {
            "eta_s": cells[..., 0].tolist(),
            "p10_s": cells[..., 1].tolist(),
            "p90_s": cells[..., 2].tolist(),
            "distance_m": cells[..., 3].tolist(),
            "model_version": snapshot.version,
            "errors": [{"field": field, "reason": reason} for field, reason in faults],
        }

    def _parsed(self, queries: Sequence[Query] | pa.Table) -> tuple[Snapshot, Routes, dict[int, QueryError]]:
        snapshot = self._at(now := self.now())
        return snapshot, *parse_queries(queries, snapshot.network, snapshot.zone, now, snapshot.release.model.features)

    def times(self, queries: Sequence[Query] | pa.Table) -> tuple[Floats, Mapping[int, QueryError]]:
        """[queries, ANSWERS], where the rows of the bad queries mean nothing."""
        snapshot, routes, errors = self._parsed(queries)
        if len(routes) and not errors:
            times = snapshot.predict(routes)
        else:
            times = np.zeros((len(queries), len(ANSWERS)))
            if len(routes):
                times[np.delete(np.arange(len(queries)), list(errors))] = snapshot.predict(routes)
        if not _is_finite(times):  # finite weights can still overflow on some route
            wild = QueryError("", f"has no finite answer from the model {snapshot.version}")
            for row in np.flatnonzero(~np.isfinite(times).all(1)).tolist():
                errors[row] = QueryError("destination", NO_WAY) if np.isnan(times[row]).all() else wild
        return times, errors


@kernel
def _is_finite(times: Floats) -> bool:
    return math.isfinite(times.sum())


def _answer(row: list[float], version: str) -> Answer:
    eta, p10, p90, distance_m, share = row
    return {
        "eta_s": eta,
        "p10_s": p10,
        "p90_s": p90,
        "distance_m": distance_m,
        "matched_share": share,
        "model_version": version,
    }


def _refusal(error: QueryError) -> Refusal:
    return {"error": {"field": error.field, "reason": error.reason}}


class Predictor:
    """Safe to use from many threads at once."""

    throttle = UNTHROTTLED  # of encoding, once there is a version to serve meanwhile

    def __init__(self) -> None:
        self._served: Served | None = None
        self._switching = threading.Lock()
        _predictors.add(self)

    @property
    def ready(self) -> bool:
        return self._served is not None

    @property
    def version(self) -> str:
        return self.served().snapshot.version

    @property
    def model_age_s(self) -> float:
        """Since the last trip that the model has learned from."""
        served = self.served()
        return served.now() - served.snapshot.release.learned_until

    @property
    def traffic_age_s(self) -> float | None:
        """Since the newest traffic slot; None when there has been none."""
        served = self.served()
        return None if served.snapshot.traffic_at is None else served.now() - served.snapshot.traffic_at

    def predict(self, query: Query) -> Answer:
        """Raises QueryError, which names the field, for a bad query."""
        (answer,) = self.served().answer([query])
        if "error" in answer:
            raise QueryError(**cast(Refusal, answer)["error"])
        return answer

    def matrix(self, origins: ArrayLike, destinations: ArrayLike, **context: Any) -> Matrix:
        """From each `[lon, lat]` to each. `context` is what a query takes beside its route, such as `depart`."""
        return self.served().matrix({**context, "origins": origins, "destinations": destinations})

    @overload
    def predict_batch(self, queries: Sequence[Query]) -> list[Answer | Refusal]: ...
    @overload
    def predict_batch(self, queries: pa.Table) -> pa.Table: ...
    def predict_batch(self, queries: Sequence[Query] | pa.Table) -> list[Answer | Refusal] | pa.Table:
        """The answers in order, all from one version. A bad query gets an `error` in place of its answer."""
        served = self.served()
        return served.answer_table(queries) if isinstance(queries, pa.Table) else served.answer(queries)

    def served(self) -> Served:
        """The version in hand. Before the slot turns, the next link table is encoded in the background."""
        served = self._served
        if served is None:
            raise NotReadyError("no model has arrived yet")
        if not served.is_warm() and self._switching.acquire(blocking=False):
            threading.Thread(target=self._warm_again, name="dseta-warm", daemon=False).start()
        return served

    def _warm_again(self) -> None:
        try:
            if self._served:
                self._install(self._served.warmed(self.throttle))
        finally:
            self._switching.release()

    def apply(self, updates: Sequence[Update]) -> None:
        """All of the updates take effect, or none and FormatError is raised. For one thread at a time."""
        snapshot = self._served.snapshot if self._served else None
        published_at = time.time()
        for update in updates:
            snapshot = advance(snapshot, update)
        if updates and snapshot:
            self.switch(Served(snapshot, published_at))

    def switch(self, served: Served) -> None:
        """Warms it, which is slow, and then serves it."""
        with self._switching:
            with validating(f"the model {served.snapshot.version}"):
                served = served.warmed(self.throttle if self.ready else UNTHROTTLED)
                served.rehearse()
            self._install(served)

    def _install(self, served: Served) -> None:
        self._served = served


def _after_fork() -> None:
    """The thread that was warming a version is not copied, but the lock that it held is."""
    for predictor in _predictors:
        predictor._switching = threading.Lock()


_predictors = WeakSet[Predictor]()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def load(path: str | os.PathLike[str]) -> Predictor:
    """A predictor for a model file. A query without `depart` leaves at the present wall time."""
    snapshot, predictor = Snapshot.load(Path(path)), Predictor()
    with validating(str(path)):
        validate(snapshot)
    predictor.switch(Served(snapshot, published_at=snapshot.clock))
    return predictor
