"""The backtest: learn from the history, then answer each later trip as it leaves."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl
from rich.progress import Progress

from dseta.evaluation.ablation import Ablation
from dseta.evaluation.departures import Departures, link_sums
from dseta.evaluation.under_way import UnderWay
from dseta.model_core.arrays.memory import reuse_memory
from dseta.model_core.errors import InputError
from dseta.model_core.events.calendar import HOUR_S, Calendar
from dseta.model_core.events.messages import Alert, Verdict
from dseta.model_core.events.records import SLOT_S, TRIPS, Events, Reject
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.network import Network
from dseta.model_core.settings import LearningSettings
from dseta.model_core.traffic.inputs import OF_LINKS, OF_ROUTES, Inputs
from dseta.model_core.training.cross_fit import cross_fit
from dseta.model_core.training.history import Segment
from dseta.peers import compare, require_lightgbm
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.store import Store
from dseta.report.result import Result
from dseta.streams.duplicates import without_conflicts
from dseta.streams.engine import Engine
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
    """`events` are sorted by time. Each trip is answered as a worker would have answered it when it left."""
    if peers:
        require_lightgbm()
    if settings.ask == "points" and not network.drawn:
        raise InputError("--ask points needs a network with geometry")
    reuse_memory()
    events = without_conflicts(set_aside(events), network)
    events = replace(events, trips=events.trips.unique("trip_id", keep="first", maintain_order=True))
    with TemporaryDirectory(prefix="dseta-") as folder, _ScratchStore(Path(folder), durable=False) as store:
        threads = settings.threads if "threads" in settings.model_fields_set else min(os.process_cpu_count() or 1, 4)
        engine = Engine(network, zone, store, settings.model_copy(update={"train_from": test_from, "threads": threads}))
        if served:
            engine.adopt(served)
        start = engine.calendar.timestamp(test_from)
        tested = events.trips.filter(pl.col("depart") >= start).sort("depart", "trip_id")
        if driven := settings.ask == "driven":
            tested = tested.drop_nulls("links")
        if tested.is_empty():
            kind = "trip with a route" if driven else "trip"
            raise InputError(
                f"no valid {kind} departs from {test_from} on; {len(events.rejects)} records were rejected"
            )
        departures = Departures(tested, settings.ask, engine.network)
        under_way = UnderWay(tested, settings.ask, engine.network)
        engine.feed(events)

        for _ in progress.track([start], description="Learning from the history"):
            engine.run_until(start)
        first = engine.snapshot().release.estimator(driven).model
        known = _history(engine, start, driven) if peers else TRIPS.to_frame()
        for hour, leaving in progress.track(
            _hours(tested, engine.calendar), description="Living through the test days"
        ):
            engine.run_until(hour - HOUR_S)
            served = engine.snapshot()  # only traffic changes within an hour, and that is read as of each departure
            engine.run_until(hour)
            served = replace(served, traffic=engine.snapshot().traffic)
            departures.answer(served, leaving)
            under_way.answer(served, hour)
        engine.run_until(
            math.ceil(max(frame["time"][-1] for frame in (events.trips, events.readings) if len(frame)) / SLOT_S)
            * SLOT_S
        )

        trips, calendar = departures.trips(engine.network), engine.calendar
        others = {"link_sum": trips["link_sum_s"].to_numpy(), "frozen": departures.eta_s(first, calendar)}
        if peers:
            for _ in progress.track([start], description="Training the peers"):
                everything = pl.concat([known, trips], how="diagonal_relaxed")
                others |= compare(everything, start, engine.network, calendar)
        ablation = Ablation(engine, departures, first, start, driven, progress) if ablate else None
        messages = engine.drain()
        result = Result(
            trips.with_columns(holiday=calendar.on_holiday(trips["depart"].to_numpy())),
            others,
            engine.network,
            zone,
            title=f"Backtest from {test_from:%Y-%m-%d}",
            last_rest_day=calendar.last_rest_day,
            ablations=ablation.variants() if ablation else {},
            failure_sweep=ablation.failure_sweep() if ablation else {},
            quantiles=departures.quantiles(),
            time_left=under_way.answers(trips),
            verdicts=[message for message in messages if isinstance(message, Verdict)],
            alerts=[message for message in messages if isinstance(message, Alert)],
            rejected=len(events.rejects),
            unanswered=len(tested) - len(trips),
        )
        return Backtest(result, events.rejects, engine.snapshot())


def _hours(tested: pl.DataFrame, calendar: Calendar) -> list[tuple[int, int]]:
    """The end of each hour in which trips leave, and their number."""
    return list(Counter(map(calendar.hour_after, tested["depart"].to_list())).items())


def _history(engine: Engine, start: float, driven: bool) -> pl.DataFrame:
    """The trips that are stored as the test starts, as asked, with sums from profiles that had not seen them."""
    context = replace(engine.context("initial", start), segments=engine.store.segments(), driven=driven)
    if not engine.snapshot().release.grown_on:  # or else the first training has seen to that
        context = replace(cross_fit(context), driven=driven)
    known = context.trips(context.segments).filter("asked", pl.col("depart") < start)
    if known.is_empty():
        return known
    return known.drop(OF_LINKS, OF_ROUTES).with_columns(**link_sums(engine.network, Inputs.of(known)))
