"""Answers queries from the model in hand, and switches to a new one without holding up a request."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, overload
from weakref import WeakSet

import pyarrow as pa
from numpy.typing import ArrayLike

from dseta.model_core.arrays.memory import release_memory
from dseta.model_core.errors import DsetaError, QueryError
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.releases.snapshot import Snapshot
from dseta.serving.answering import Answerer, Query
from dseta.serving.answers import Answer, Matrix, Refusal
from dseta.serving.validation import validate, validating

WARM_AHEAD_S = 20  # ample to encode every link of the largest city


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

    def warmed(self) -> Served:
        """With the link table of this slot, and of the next if that is about to begin."""
        now = self.now()
        snapshot, last = self._at(now).warmed(now), (now + WARM_AHEAD_S) // SLOT_S * SLOT_S
        return Served(snapshot, self.published_at, last + SLOT_S, snapshot.warmed(last) if last > now else None)

    def rehearse(self) -> None:
        """The first query would otherwise wait for indexes of the map, the router's bounds and kernels to load."""
        network = self.snapshot.network
        link, point = network.links["link_id"][-1], network.unproject(network.ends[-1:, 0])[0].tolist()
        drawn: list[Query] = [{"origin": point, "destination": point}, {"links": [link], "position": point}]
        self.answer([{"links": [link]}, {"links": [link, link]}, *(drawn if network.drawn else ())])

    def _at(self, now: float) -> Snapshot:
        return self.ahead if self.ahead and now >= self.warm_until - SLOT_S else self.snapshot

    def answerer(self) -> Answerer:
        now = self.now()
        return Answerer(self._at(now), now)

    def answer(self, queries: Sequence[Query]) -> list[Answer | Refusal]:
        return self.answerer().answer(queries)

    def matrix(self, request: Query) -> Matrix:
        return self.answerer().matrix(request)


class Predictor:
    """Safe to use from many threads at once."""

    share: Callable[[Served], Served] | None = None  # hands each version to other processes, and gives their copy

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
        return served.answerer().answer_table(queries) if isinstance(queries, pa.Table) else served.answer(queries)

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
                self._install(self._served.warmed())
        finally:
            self._switching.release()

    def apply(self, updates: Sequence[Update]) -> None:
        """All of the updates take effect, or none and FormatError is raised. For one thread at a time."""
        published_at = time.time()
        with self._switching:  # a journal must not grow while it is being shared
            snapshot = self._served.snapshot if self._served else None
            for update in updates:
                snapshot = advance(snapshot, update)
        if updates and snapshot:
            self.switch(Served(snapshot, published_at))

    def switch(self, served: Served) -> None:
        """Warms it, which is slow, and then serves it."""
        with self._switching:
            with validating(f"the model {served.snapshot.version}"):
                served = served.warmed()
                served.rehearse()
            self._install(served)

    def _install(self, served: Served) -> None:
        self._served = self.share(served) if self.share else served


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
    release_memory()  # the copies that decoding made
    with validating(str(path)):
        validate(snapshot)
    predictor.switch(Served(snapshot, published_at=snapshot.clock))
    return predictor
