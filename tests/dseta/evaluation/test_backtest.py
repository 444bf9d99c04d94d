import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from rich.progress import Progress

import dseta
from dseta.evaluation.backtest import backtest
from dseta.model_core.errors import InputError
from dseta.model_core.events.records import Question
from dseta.model_core.settings import LearningSettings
from dseta.simulator import TINY
from tests.support.engines import between
from tests.support.updates import TEST_FROM, ZONE, tiny_city

END = TINY.time_of(3, 3)
ANSWER = ["trip_id", "eta_s", "p10_s", "p90_s", "model_version"]


def run(events, test_from=TEST_FROM, ask=None, **options):
    settings = LearningSettings(model="wide-deep", ask=ask)
    return backtest(tiny_city()[1], ZONE, events, test_from, settings, Progress(disable=True), **options).result


@pytest.fixture(scope="module")
def events():
    return between(tiny_city()[2], stop=END)


@pytest.fixture(scope="module")
def result(events):
    return run(events, peers=True, ablate=True)


def test_nothing_known_only_after_a_departure_changes_its_prediction(events, result):
    cut = TINY.time_of(2, 17.37)
    later = pl.col("time") > cut
    changed = run(
        replace(
            events,
            trips=events.trips.with_columns(
                pl.when(later).then(1.5 * pl.col("duration_s")).otherwise("duration_s").alias("duration_s")
            ),
            readings=events.readings.with_columns(pl.when(later).then(5).otherwise("speed_kmh").alias("speed_kmh")),
        ),
        peers=True,
    )
    before = (result.trips["depart"] <= cut).to_numpy()
    assert result.trips.filter(before, later).height  # some were still on their way
    assert changed.trips.filter(before)[ANSWER].equals(result.trips.filter(before)[ANSWER])
    assert (changed.trips["eta_s"] != result.trips["eta_s"]).to_numpy()[~before].mean() > 0.9
    for name, eta_s in result.others.items():
        assert changed.others[name][before] == pytest.approx(eta_s[before], rel=1e-5), name


def test_the_model_beats_the_link_time_sum(result):
    actual = result.trips["duration_s"].to_numpy()
    assert abs(result.trips["eta_s"].to_numpy() - actual).mean() < abs(result.others["link_sum"] - actual).mean()


def test_each_ablation_takes_out_its_own_part(result):
    first_day = (result.trips["depart"] < TINY.time_of(3)).to_numpy()
    full, variants = result.trips["eta_s"].to_numpy(), result.ablations
    assert len(variants) == 6
    assert variants["No hourly updates"][first_day] == pytest.approx(result.others["frozen"][first_day], rel=1e-5)
    assert np.array_equal(variants["No hourly updates"], result.failure_sweep[1.0])
    for name in ("No nightly updates", "No distillation", "No replay of earlier days"):
        assert variants[name][first_day] == pytest.approx(full[first_day], rel=1e-5)
        assert variants[name][~first_day] != pytest.approx(full[~first_day], rel=1e-5)


def test_a_trip_is_scored_on_its_planned_route(events):
    planned = events.trips.with_columns(planned_links=pl.col("links").list.head(2))
    scored = run(between(replace(events, trips=planned), stop=TINY.time_of(2, 9))).trips
    assert (scored["question"] == Question.PLANNED).all()
    assert scored["links"].equals(scored["planned_links"])


@pytest.mark.parametrize("ask", ["planned", "points"])
def test_the_route_that_a_trip_went_on_to_drive_does_not_reach_its_prediction(events, ask):
    morning, links = between(events, stop=TINY.time_of(2, 8)), pl.col("links")
    last = pl.col("trip_id") == morning.trips.sort("depart")["trip_id"][-1]
    there_and_back = pl.when(last).then(pl.concat_list(links, links.list.reverse(), links)).otherwise(links)
    detoured = morning.trips.with_columns(links=there_and_back, link_times_s=pl.when(~last).then("link_times_s"))
    assert run(replace(morning, trips=detoured), ask=ask).trips[ANSWER].equals(run(morning, ask=ask).trips[ANSWER])


def test_a_test_period_without_trips_is_an_error(events):
    with pytest.raises(InputError, match="no valid trip departs"):
        run(events, TEST_FROM + timedelta(days=30))


def test_the_command_writes_a_row_for_each_valid_trip_and_a_reason_for_each_other(tmp_path):
    city = tiny_city()[0]
    trips = city.trips.filter(pl.col("depart") < TINY.time_of(2, 9))
    broken = trips[-1].with_columns(trip_id=pl.lit("broken"), duration_s=pl.lit(0, trips["duration_s"].dtype))
    another = trips[-1].with_columns(pl.col("duration_s") + 60)
    replace(city, trips=pl.concat([trips, broken, trips[-1], another])).write(tmp_path)
    flags = f"--network links.csv --trips trips.parquet --timezone {TINY.zone} --test-from {TINY.test_from} --out out"
    subprocess.run([sys.executable, "-m", "dseta", "backtest", *flags.split()], cwd=tmp_path, check=True)

    out, tested = tmp_path / "out", trips.filter(pl.col("depart") >= TINY.time_of(2))
    predictions = pl.read_csv(out / "predictions.csv")
    assert predictions.columns == ANSWER
    assert sorted(predictions["trip_id"]) == sorted(tested["trip_id"])
    rejects = (out / "rejected.jsonl").read_text().splitlines()
    assert [json.loads(line)["field"] for line in rejects] == ["duration_s", "trip_id"]
    assert json.loads((out / "metrics.json").read_text())["overall"]["trips"] == len(tested)
    assert dseta.load(out / "model.safetensors").predict({"links": tested["links"][0].to_list()})["eta_s"] > 0
