"""Answers queries from the model in hand, and switches to a new one without holding up a request."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa

from model_core.arrays import Floats
from model_core.errors import DsetaError, FormatError
from model_core.messages import Update
from model_core.queries import QueryError, parse_queries
from model_core.records import LABELS, NUMBERS, SLOT_S, Routes
from model_core.snapshot import Snapshot
from serving.answers import Answer, Fault, Refusal

Query = Mapping[str, Any]
_FAULT = pa.struct({"field": pa.string(), "reason": pa.string()})


class NotReadyError(DsetaError):
    """No model has arrived yet."""


def advance(snapshot: Snapshot | None, update: Update) -> Snapshot:
    """The snapshot after `update`, once it has answered a query. Raises FormatError for an update that is unusable."""
    if update.kind == "base":
        snapshot = Snapshot.of(update)
    elif snapshot is None:
        raise FormatError(f"{update.kind} update {update.sequence} came before any base")
    else:
        snapshot = snapshot.apply(update)
    links = np.linspace(0, len(snapshot.network) - 1, 16, dtype=np.int32)
    context = np.zeros((1, len(LABELS)), np.int64), np.full((1, len(NUMBERS)), np.nan, np.float32)
    probe = Routes(links, np.array([0, len(links)]), np.array([float(snapshot.clock)]), *context)
    if not np.isfinite(snapshot.predict(probe)).all():
        raise FormatError(f"{update.kind} update {update.sequence} gives answers that are not finite")
    return snapshot


@dataclass(frozen=True)
class Served:
    """One version and its clock. Whoever holds it sees that version only."""

    snapshot: Snapshot
    published_at: float  # the wall time at which the learner's clock stood at `snapshot.clock`
    warm_slot: float = -1

    def now(self) -> float:
        return self.snapshot.clock + max(time.time() - self.published_at, 0.0)

    def warmed(self) -> "Served":
        now = self.now()
        return replace(self, snapshot=self.snapshot.warmed(now), warm_slot=now // SLOT_S)

    def answer(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        times, errors = self.times(queries)
        version = self.snapshot.version
        answers: list[Answer | Refusal] = [
            {"eta_s": eta, "p10_s": p10, "p90_s": p90, "model_version": version} for eta, p10, p90 in times.tolist()
        ]
        for position, error in errors.items():
            answers[position] = {"error": _fault(error)}
        return answers

    def answer_table(self, queries: pa.Table) -> pa.Table:
        times, errors = self.times(queries)
        refused, faults = None, pa.nulls(len(times), _FAULT)
        versions = pa.repeat(self.snapshot.version, len(times))
        if errors:
            refused = np.isin(np.arange(len(times)), list(errors))
            faults = pa.array([_fault(errors[position]) for position in sorted(errors)], _FAULT)
            faults = faults.take(pa.array(refused.cumsum() - 1, mask=~refused))
            versions = versions.take(pa.array(np.zeros(len(times), np.int8), mask=refused))
        eta, p10, p90 = (pa.array(column, pa.float64(), mask=refused) for column in times.T.astype(np.float64))
        return pa.table({"eta_s": eta, "p10_s": p10, "p90_s": p90, "model_version": versions, "error": faults})

    def times(self, queries: Sequence[Query] | pa.Table) -> tuple[Floats, Mapping[int, QueryError]]:
        """[queries, 3], where the rows of the bad queries mean nothing."""
        routes, errors = parse_queries(queries, self.snapshot.network, self.snapshot.zone, self.now())
        if len(routes) and not errors:
            return self.snapshot.predict(routes), errors
        times = np.zeros((len(queries), 3))
        if len(routes):
            times[np.delete(np.arange(len(queries)), list(errors))] = self.snapshot.predict(routes)
        return times, errors


def _fault(error: QueryError) -> Fault:
    return {"field": error.field, "reason": error.reason}


class Predictor:
    """Safe to use from many threads at once."""

    def __init__(self) -> None:
        self._served: Served | None = None
        self._switching = threading.Lock()

    @property
    def ready(self) -> bool:
        return self._served is not None

    @property
    def version(self) -> str:
        return self.served().snapshot.version

    @property
    def model_age_s(self) -> float:
        """Since the model was last trained."""
        served = self.served()
        return served.now() - served.snapshot.trained_at

    @property
    def traffic_age_s(self) -> float | None:
        """Since the newest traffic slot; None when there has been none."""
        served = self.served()
        return None if served.snapshot.traffic_at is None else served.now() - served.snapshot.traffic_at

    def predict(self, query: Query) -> Answer:
        """Raises QueryError, which names the field, for a bad query."""
        served = self.served()
        times, errors = served.times([query])
        if errors:
            raise errors[0]
        eta, p10, p90 = times[0].tolist()
        return {"eta_s": eta, "p10_s": p10, "p90_s": p90, "model_version": served.snapshot.version}

    @overload
    def predict_batch(self, queries: Sequence[Query]) -> list[Answer | Refusal]: ...
    @overload
    def predict_batch(self, queries: pa.Table) -> pa.Table: ...
    def predict_batch(self, queries: Sequence[Query] | pa.Table) -> list[Answer | Refusal] | pa.Table:
        """The answers in order, all from one version. A bad query gets an `error` in place of its answer."""
        served = self.served()
        return served.answer_table(queries) if isinstance(queries, pa.Table) else served.answer(queries)

    def served(self) -> Served:
        """The version in hand. When the slot has turned, its link table is encoded again in the background."""
        served = self._served
        if served is None:
            raise NotReadyError("no model has arrived yet")
        if served.now() // SLOT_S != served.warm_slot and self._switching.acquire(blocking=False):
            threading.Thread(target=self._warm_again, name="dseta-warm", daemon=False).start()
        return served

    def _warm_again(self) -> None:
        try:
            self._served = self._served and self._served.warmed()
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
            served = served.warmed()
            # The first query would otherwise wait for the index of link ids and for kernels to compile.
            served.answer([{"links": [served.snapshot.network.links["link_id"][-1]]}])
            self._served = served


def load(path: str | os.PathLike[str]) -> Predictor:
    """A predictor for a model file. A query without `depart` leaves at the present wall time."""
    snapshot, predictor = Snapshot.load(Path(path)), Predictor()
    predictor.switch(Served(snapshot, published_at=snapshot.clock))
    return predictor
