"""The backtest: learn from the history, then answer each later trip as it leaves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from rich.progress import Progress

from dseta.evaluation.ablation import Ablation
from dseta.evaluation.departures import Departures, link_sums
from dseta.model_core.errors import InputError
from dseta.model_core.events.messages import Alert, Verdict
from dseta.model_core.events.records import SLOT_S, TRIPS, Events, Reject
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training.cross_fit import cross_fit
from dseta.model_core.training.history import Segment
from dseta.peers import compare, require_lightgbm
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.store import Store
from dseta.report.result import Result
from dseta.streams.engine import Engine
from dseta.streams.engine.intake import TICK_S
from dseta.streams.watermark import set_aside


@dataclass(frozen=True)
class Backtest:
    result: Result
    rejects: list[Reject]
    last: Snapshot  # what was being served at the end


class _ScratchStore(Store):
    """Keeps every day, for the comparisons afterwards. Training still sees only the days that a learner would have."""

    def expire(self, transaction: Transaction, segments: Sequence[Segment]) -> None:
        pass


def backtest(
    network: Network,
    zone: ZoneInfo,
    events: Events,
    test_from: datetime,
    settings: LearningSettings,
    progress: Progress,
    *,
    peers: bool = False,
    ablate: bool = False,
    served: Snapshot | None = None,
) -> Backtest:
    """`events` are sorted by time. The engine is never ahead of the departure that is being answered."""
    if peers:
        require_lightgbm()
    events = set_aside(events)
    events = replace(events, trips=events.trips.unique("trip_id", keep="first", maintain_order=True))
    with TemporaryDirectory(prefix="dseta-") as folder, _ScratchStore(Path(folder), durable=False) as store:
        engine = Engine(network, zone, store, settings.model_copy(update={"train_from": test_from}))
        if served:
            engine.adopt(served)
        start = engine.calendar.timestamp(test_from)
        tested = events.trips.filter(pl.col("depart") >= start).sort("depart", "trip_id")
        if tested.is_empty():
            raise InputError(f"no valid trip departs from {test_from} on; {len(events.rejects)} records were rejected")
        departures = Departures(tested)
        engine.feed(events)

        for _ in progress.track([start], description="Learning from the history"):
            engine.run_until(start)
        first = engine.snapshot().release
        known = _history(engine, start) if peers else TRIPS.to_frame()
        for step, leaving in progress.track(
            _steps(tested, events.readings), description="Living through the test days"
        ):
            engine.run_until(step)
            departures.answer(engine.snapshot(), leaving)
        engine.run_until(
            math.ceil(max(frame["time"][-1] for frame in (events.trips, events.readings) if len(frame)) / SLOT_S)
            * SLOT_S
        )

        trips, calendar = departures.trips(engine.network), engine.calendar
        others = {"link_sum": trips["link_sum_s"].to_numpy(), "frozen": departures.eta_s(first.model, calendar)}
        if peers:
            for _ in progress.track([start], description="Training the peers"):
                everything = pl.concat([known, trips], how="diagonal_relaxed")
                others |= compare(everything, start, engine.network, zone, calendar.holidays)
        ablation = Ablation(engine, departures, first.model, start, progress) if ablate else None
        messages = engine.drain()
        result = Result(
            trips.with_columns(holiday=calendar.on_holiday(trips["depart"].to_numpy())),
            others,
            engine.network,
            zone,
            title=f"Backtest from {test_from:%Y-%m-%d}",
            ablations=ablation.variants() if ablation else {},
            failure_sweep=ablation.failure_sweep() if ablation else {},
            verdicts=[message for message in messages if isinstance(message, Verdict)],
            alerts=[message for message in messages if isinstance(message, Alert)],
            rejected=len(events.rejects),
        )
        return Backtest(result, events.rejects, engine.snapshot())


def _steps(tested: pl.DataFrame, readings: pl.DataFrame) -> list[tuple[float, int]]:
    """The moments at which something new is served, each with the number of trips that leave before the next."""
    depart = tested["depart"].to_numpy()
    published = np.ceil(readings["time"].unique().to_numpy() / TICK_S) * TICK_S
    moments = np.union1d(depart // SLOT_S * SLOT_S, published)
    used, counts = np.unique(np.searchsorted(moments, depart, "right") - 1, return_counts=True)
    return list(zip(moments[used].tolist(), counts.tolist(), strict=True))


def _history(engine: Engine, start: float) -> pl.DataFrame:
    """The trips that are stored as the test starts, with link-time sums from profiles that had not seen them."""
    store = engine.store
    if not engine.snapshot().release.grown_on:  # or else the first training has seen to that
        cross_fit(engine.network, engine.calendar, store, store.segments(), lambda: None)
    frames = (store.trips(segment).filter(pl.col("depart") < start) for segment in store.segments() if segment.trips)
    known = [
        # Their sums are those of the routes driven.
        trips.select(*TRIPS).with_columns(
            **link_sums(engine.network, Inputs.of(trips)), planned_links=pl.lit(None, TRIPS["planned_links"])
        )
        for trips in frames
        if len(trips)
    ]
    return pl.concat(known or [TRIPS.to_frame()])
