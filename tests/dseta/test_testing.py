import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest
from typer.testing import CliRunner

import dseta
from dseta.cli import app
from dseta.model_core.events.layout import LayoutSettings
from dseta.streams.recordings.pseudonyms import pseudonymised
from dseta.streams.recordings.recorder import served_at
from dseta.testing import Replay
from tests.support.recordings import a_trip, at, tiny_recording, with_messages
from tests.support.serving import about
from tests.support.updates import sample_updates, tiny_city


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    recording = tiny_recording(6, 12)
    bad = with_messages(recording, [a_trip(7, duration_s=0)], time=at(7)).messages["trips"]
    trips = pl.concat([recording.messages["trips"], bad]).sort("time")
    path = tmp_path_factory.mktemp("recording") / "morning.dseta"
    replace(recording, messages=recording.messages | {"trips": trips}).save(path)
    return path


def test_results_repeat_exactly_however_the_time_is_advanced(dseta_replay, morning):
    leap, steps = dseta_replay(morning), dseta_replay(morning)
    leap.advance_to("2024-10-02T09:30")
    for _ in range(30):
        steps.advance(minutes=7)
    queries = [{"links": trip["links"]} for trip in leap.trips()]
    assert leap.now == steps.now
    assert leap.predict_batch(queries) == steps.predict_batch(queries)
    assert leap.versions == steps.versions
    assert leap.versions[1:] == [f"hourly-20241002T0{hour}00Z" for hour in (5, 6, 7)]
    assert leap.verdicts == steps.verdicts
    assert leap.model_age_s == 1800


def test_it_starts_with_the_answers_that_workers_gave(dseta_replay, morning, tmp_path):
    (tmp_path / "model").write_bytes(served_at(sample_updates()[0], at(6)).checkpoint_payload())
    replay = dseta_replay(morning)
    query = replay.trips()[0] | {"depart": at(6)}
    assert [replay.predict(query)] == about([dseta.load(tmp_path / "model").predict(query)])
    assert replay.predict(query) == replay.predict(query | {"depart": None})


def test_its_trips_have_a_teams_own_fields_as_a_query_takes_them(dseta_replay, tmp_path):
    recording = with_messages(tiny_recording(6, 12), [a_trip(7, vendor="acme", load_kg=900)], time=at(7))
    layout = LayoutSettings(features={"categorical": ["vendor"], "numeric": ["load_kg"]})
    replace(recording, layout=layout).save(tmp_path / "own.dseta")
    (trip,) = dseta_replay(tmp_path / "own.dseta").trips()
    assert (trip["vendor"], trip["load_kg"]) == ("acme", 900)


def test_what_has_not_happened_yet_does_not_change_an_answer(dseta_replay, morning, tmp_path):
    tiny_recording(6, 8).save(tmp_path / "short.dseta")
    whole, short = dseta_replay(morning), dseta_replay(tmp_path / "short.dseta")
    for replay in (whole, short):
        replay.advance(hours=2)
    assert whole.predict_batch(whole.trips()) == short.predict_batch(whole.trips())


def test_a_failed_update_raises_an_alert_and_the_old_model_serves_on(dseta_replay, morning):
    replay = dseta_replay(morning)
    first = replay.version
    replay.fail_next_update("nightly")
    replay.fail_next_update()
    replay.advance(hours=1)
    assert replay.versions == [first] == [replay.predict(replay.trips()[0])["model_version"]]
    assert [alert.kind for alert in replay.alerts] == ["update-refused"]
    replay.advance(hours=1)
    assert [verdict.accepted for verdict in replay.verdicts] == [False, True]
    assert replay.version != first


def test_rejects_appear_when_their_messages_were_received(dseta_replay, morning):
    replay = dseta_replay(morning)
    replay.advance(minutes=59)
    assert not replay.rejects
    replay.advance(minutes=1)
    assert [reject.field for reject in replay.rejects] == ["duration_s"]


def test_a_backtest_of_a_recording_gives_the_answers_of_its_replay(dseta_replay, morning, tmp_path):
    CliRunner().invoke(app, ["backtest", f"--recording={morning}", f"--out={tmp_path}"], catch_exceptions=False)
    predictions, replay = pl.read_csv(tmp_path / "predictions.csv"), dseta_replay(morning)
    trips = [trip for trip in replay.trips() if trip["depart"] >= at(6)]
    assert sorted(predictions["trip_id"]) == sorted(trip["trip_id"] for trip in trips)
    for trip in trips[::20]:
        replay.advance_to(trip["depart"])
        answer, row = (
            replay.predict(trip),
            predictions.row(by_predicate=pl.col("trip_id") == trip["trip_id"], named=True),
        )
        assert (row["eta_s"], row["model_version"]) == (
            pytest.approx(answer["eta_s"], abs=0.1),
            answer["model_version"],
        )
    assert len((tmp_path / "rejected.jsonl").read_text().splitlines()) == 1


def test_mistakes_say_what_to_do(dseta_replay, morning):
    replay = dseta_replay(morning)
    with pytest.raises(dseta.InputError, match="start another replay"):
        replay.advance_to("2024-10-02")
    with pytest.raises(dseta.InputError, match="ISO 8601"):
        replay.advance_to("08:00")
    with pytest.raises(dseta.InputError, match="one of initial, hourly, nightly"):
        replay.fail_next_update("daily")
    with pytest.raises(dseta.InputError, match="replay_day: there is no such setting"):
        Replay(morning, replay_day=3)


def test_the_plugin_imports_nothing_until_it_is_used():
    code = (
        "import sys, pytest; before = set(sys.modules); import dseta.pytest_plugin; print(*set(sys.modules) - before)"
    )
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) == {"dseta", "dseta.pytest_plugin"}


def test_a_trip_of_two_points_is_recorded_learned_from_and_will_do_as_a_query(dseta_replay, tmp_path):
    (ends,) = tiny_city()[0].between_points().trips.head(1).select("origin", "destination").to_dicts()
    recording = with_messages(tiny_recording(6, 12), [a_trip(7, links=None, **ends)], time=at(7))
    pseudonymised(recording).save(tmp_path / "points.dseta")
    replay = dseta_replay(tmp_path / "points.dseta")
    (trip,) = replay.trips()
    assert trip.items() >= ends.items()
    replay.advance(hours=2)
    assert replay.predict(trip)["distance_m"] > 0
    assert not replay.rejects
