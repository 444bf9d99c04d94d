"""Few trips: `python -m benchmarks.cold_start [samples] [curve] [ablations]`."""

import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
from rich.progress import Progress

from benchmarks.real_cities import TEST_FROM, real_city
from dseta.evaluation.backtest import backtest
from dseta.model_core.accuracy.metrics import mae_s, rmse_s
from dseta.model_core.events.records import Events
from dseta.model_core.models.dagrn import Dagrn, PublishedDagrn
from dseta.model_core.releases.release import Estimator
from dseta.model_core.routing.questions import Logged
from dseta.model_core.settings import LearningSettings
from dseta.model_core.training import selection, thin_training
from dseta.model_core.training.cross_fit import cross_fit, fit_profiles
from dseta.replay_store.store import Store
from dseta.report.scores import measure
from dseta.report.terminal import print_summary
from dseta.streams.engine import Engine

SAMPLE_TRIPS, TEST_TRIPS = 2000, 5000
CURVE = 0, 200, 2000, 8000, 20_000
KINDS = "link-sum", "dagrn", "wide-deep"


def spaced(trips, count, first=0):
    return trips.gather_every(len(trips) // count, first).head(count)


def errors(actual, eta):
    return mae_s(actual, eta), rmse_s(actual, eta)


def show(title, rows):
    print(title)
    for name, found in rows.items():
        print(f"  {name:24}" + "".join(f"{value:9.1f}" for value in np.mean(found, axis=0)), flush=True)


def samples():
    """A backtest for each city, in which the test trips are reported only once all have left."""
    for city, start in TEST_FROM.items():
        (network, zone, trips), end = real_city(city), start.timestamp() + 7 * 86_400
        known = spaced(trips.filter(pl.col("time") < start.timestamp()), SAMPLE_TRIPS)
        tested = trips.filter(pl.col("depart") >= start.timestamp(), pl.col("time") < end)
        tested = spaced(tested, min(len(tested), TEST_TRIPS)).with_columns(time=end + 1.0 + pl.row_index())
        events = Events(pl.concat([known.sort("time"), tested]))
        result = backtest(network, zone, events, start, LearningSettings(), Progress(disable=True), peers=True).result
        print(city, result.verdicts[0].reason)
        print_summary(measure(result))


@contextmanager
def history(network, zone, known, tested):
    """What a first training would be given, and the inputs of plans that are asked about without live traffic."""
    with TemporaryDirectory() as folder, Store(Path(folder), durable=False) as store:
        engine = Engine(network, zone, store, LearningSettings(train_from=datetime(2100, 1, 1, tzinfo=zone)))
        snapshot, end = engine.snapshot(), engine.calendar.hour_after((known["time"].max() or 0) + 300)
        engine.ingest(Events(known))
        engine.run_until(end)
        context = engine.context("initial", end)
        if len(known):
            context = cross_fit(context)
            estimator = Estimator(fit_profiles(context, 1)[0], snapshot.release.model)
            snapshot = replace(snapshot, release=replace(snapshot.release, estimators=(estimator,)))
        yield context, snapshot.inputs(Logged.of(tested, network).plans)


def curve():
    """Each size is spread over the days before the test, and nothing is learned from the test set."""
    network, zone, trips = real_city("san-francisco")
    start = TEST_FROM["san-francisco"].timestamp()
    before, tested = trips.filter(pl.col("time") < start), spaced(trips.filter(pl.col("depart") >= start), 10_000)
    print(f"MAE by trips known\n  {'':8}" + "".join(f"{kind:>11}" for kind in (*KINDS, "auto")))
    for size in CURVE:
        with history(network, zone, spaced(before, size) if size else before.clear(), tested) as (context, inputs):
            models = {kind: selection.first_model(context, kind) for kind in (KINDS if size else KINDS[:1])}
            chosen = "link-sum"
            if size >= context.settings.min_trips:
                tried = {kind: models[kind] for kind in selection.kinds_to_try("auto", size)}
                chosen = selection.choose(tried, context.holdout(selection.HOLDOUT_TRIPS), context.calendar).model.kind
            found = {
                kind: mae_s(
                    tested["duration_s"].to_numpy(), selection.revise(context, model).eta_s(inputs, context.calendar)
                )
                for kind, model in models.items()
            }
        row = "".join(f"{found.get(kind, np.nan):11.1f}" for kind in (*KINDS, chosen))
        print(f"  {size:<8}{row} ({chosen})", flush=True)


def variants(base):
    """Table 4 of the paper, and a plain GRU."""

    class NoGraph(base):
        recipe = replace(base.recipe, graph_steps=0)

    class NoAttention(base):
        def attend(self, states, last, *_):
            return last

    class NoFilm(base):
        def modulate(self, links, *_):
            return links

    class NoGate(base):
        def fuse(self, last, attended, _):
            return (last + attended) / 2

    class PlainGru(NoGraph, NoAttention, NoFilm):
        pass

    def alike(_, routes, duration_s):
        return np.zeros(len(routes), int)

    parts = {"whole": base, "no graph": NoGraph, "no attention": NoAttention, "no FiLM": NoFilm, "no gate": NoGate}
    found = {name: (kind, thin_training.strata_of) for name, kind in parts.items()}
    return found | {"no stratification": (base, alike), "plain GRU": (PlainGru, alike)}


def ablations(count=3):
    """On the first samples of Porto, without learning during the test."""
    (network, zone, trips), rows = real_city("porto"), {}
    tried = variants(Dagrn) | {"as published": (PublishedDagrn, thin_training.strata_of)}
    for first in range(count):
        sample = spaced(trips, SAMPLE_TRIPS, first)
        known, tested = sample[: SAMPLE_TRIPS * 4 // 5], sample[SAMPLE_TRIPS * 4 // 5 :]
        with history(network, zone, known.filter(pl.col("time") < tested["depart"][0]), tested) as (context, inputs):
            for name, (kind, stratify) in ({"link-time sum": (None, None)} | tried).items():
                started, model = time.perf_counter(), selection.first_model(context, "link-sum")
                if kind:
                    model = kind(network, np.random.default_rng(first), ())
                    selection.revise(
                        context, thin_training.train(model, context, context.trips(context.segments), stratify)
                    )
                found = errors(tested["duration_s"].to_numpy(), model.eta_s(inputs, context.calendar))
                rows.setdefault(name, []).append((*found, time.perf_counter() - started))
    show(f"porto: mean MAE, RMSE and seconds of training, of {count} samples", rows)


def main():
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (samples, curve, ablations)}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
