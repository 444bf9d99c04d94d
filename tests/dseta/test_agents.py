import json
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest

import dseta
from dseta.agents import App, load_app
from dseta.model_core.events.records import Events, Reject
from dseta.model_core.releases.release import UNTRAINED
from dseta.simulator import TINY
from tests.docs.test_manual import blocks
from tests.support.engines import between, open_engine, stored_examples
from tests.support.processes import started
from tests.support.serving import call, eventually
from tests.support.updates import tiny_city

REJECTS = [Reject("trips", {"offset": number}, "", "why", str(number)) for number in range(6)]


@pytest.fixture(autouse=True)
def no_long_waits(monkeypatch):
    monkeypatch.setattr("dseta.agents.FIRST_RETRY_S", 0.01)
    monkeypatch.setattr("dseta.agents.STOP_S", 0.5)


@contextmanager
def learning(path, app):
    with open_engine(path, model="link-sum", train_from=None) as (engine, _), app.running(engine):
        yield engine


def lags(engine, stream="rejects"):
    backlog = engine.backlogs[stream]
    return [backlog.end - offset for offset in backlog.offsets.values()]


def test_trips_come_with_the_users_link_ids_and_the_answer_that_they_were_scored_with(tmp_path):
    app, trips, verdicts = App(), [], []
    app.trips.sink(trips.extend)

    @app.verdicts.sink
    async def note(batch):
        verdicts.extend(batch)

    city, _, events = tiny_city()
    stale = events.trips[:1].with_columns(pl.col("depart") - 86_400, trip_id=pl.lit("stale"))
    with learning(tmp_path, app) as engine:
        engine.ingest(Events(stale))
        engine.learn_history(between(events, stop=TINY.time_of(0, 14)))
        engine.ingest(between(events, stop=TINY.time_of(0, 16)))
        engine.run_until(TINY.time_of(0, 16))
        eventually(lambda: lags(engine, "trips") == lags(engine, "verdicts") == [0], 20)
        stored = dict(stored_examples(engine.store).filter("asked").select("trip_id", "eta_s").iter_rows())
        assert verdicts == [verdict for _, verdict in engine.store.verdicts.items()] != []
    by_id = {trip["trip_id"]: trip for trip in trips}
    assert len(trips) == len(stored)
    assert "answer" not in by_id.pop("stale")
    routes = dict(city.trips.select(pl.col("trip_id").cast(pl.String), "links").iter_rows())
    for name, trip in by_id.items():
        assert trip["links"] == list(map(str, routes[name]))
        assert trip["answer"]["eta_s"] == stored[name]
        assert (trip["answer"]["model_version"] == UNTRAINED) == (trip["depart"] < verdicts[0].time)


@pytest.mark.parametrize("fault", [ValueError, SystemExit, None])
def test_an_agent_that_fails_or_returns_goes_on_at_the_same_record(tmp_path, fault):
    app, seen = App(), []

    @app.rejects.agent
    async def flaky(stream):
        async for reject in stream:
            seen.append(reject.record)
            if reject.record == "2" and seen.count("2") < 3:
                if fault:
                    raise fault
                return

    with learning(tmp_path, app) as engine:
        engine.ingest(Events(rejects=REJECTS))
        eventually(lambda: lags(engine) == [0], 20)
    assert "".join(seen) == "01222345"


def test_a_hung_agent_holds_up_nobody_and_gets_its_records_after_a_restart(tmp_path):
    app, hang, quick, slow = App(), threading.Event(), [], []
    app.rejects.sink(quick.extend)

    @app.rejects.agent
    async def stuck(stream):
        async for _ in stream:
            hang.wait()

    with learning(tmp_path, app) as engine:
        engine.ingest(Events(rejects=REJECTS[:2]))
        engine.ingest(Events(rejects=REJECTS[2:4]))
        eventually(lambda: lags(engine) == [0, 4], 20)
    hang.set()
    mended = App()
    mended.rejects.sink(quick.extend)

    @mended.rejects.sink
    def stuck(batch):  # noqa: F811
        slow.extend(batch)

    with learning(tmp_path, mended) as engine:
        engine.ingest(Events(rejects=REJECTS[4:]))
        eventually(lambda: lags(engine) == [0, 0], 20)
    assert quick == slow == REJECTS
    with open_engine(tmp_path) as (_, store):
        assert not store.backlogs["rejects"].names()


def test_a_backlog_outlasts_a_run_without_agents_which_adds_nothing_but_not_its_agents_removal(tmp_path, caplog):
    app = App()

    @app.rejects.agent
    async def buffering(stream):
        async for _ in stream.take(2, within=1):
            pass

    with learning(tmp_path, app) as engine:
        engine.ingest(Events(rejects=REJECTS))
        eventually(lambda: "use a sink" in caplog.text, 20)
    with open_engine(tmp_path) as (engine, store):
        engine.ingest(Events(rejects=REJECTS))
        assert [batch for _, batch in store.backlogs["rejects"].items()] == [REJECTS]
    with learning(tmp_path, App()) as engine:
        assert not engine.store.backlogs["rejects"].names()


def test_mistakes_say_what_to_do(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    app = App()
    app.trips.sink(print)
    for mistake, advice in [
        (lambda: app.trips.sink(print), "a name of its own"),
        (lambda: app.trips.agent(len), "async def"),
        (lambda: load_app("no_such_team"), "cannot import"),
        (lambda: load_app("json"), "must have `app"),
    ]:
        with pytest.raises(dseta.InputError, match=advice):
            mistake()


HANGING = """
import asyncio, pathlib, time

@app.trips.agent
async def hanging(stream):
    async for trip in stream:
        while pathlib.Path("hang").exists():
            await asyncio.to_thread(time.sleep, 3600)
        print("at last:", trip["trip_id"], flush=True)
"""


def test_the_manuals_example_runs_and_a_hung_agent_loses_nothing_to_kill_9_nor_delays_a_stop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("team.py").write_text(blocks("docs/agents.md", "python")[0] + HANGING)
    Path("links.csv").write_text("link_id,from_node,to_node,length_m\n17,1,2,100\n18,2,1,100\n")
    Path("hang").touch()
    log = tmp_path / "log"
    flags = {"network": "links.csv", "timezone": "UTC", "store": "store", "agents": "team", "log": log}
    trips = [
        {"trip_id": f"t{n}", "depart": 1_700_000_100 + 600 * n, "duration_s": 900, "links": [17]} for n in range(5)
    ]
    with started("run", **flags) as learner:
        learner.wait_until_ready("/healthz")
        call(learner.port, "/v1/trips", json.dumps([*trips, trips[0] | {"duration_s": 0}]))
        learner.wait_for(lambda: "t0 was late on ['17']" in log.read_text() and "rejected: dur" in log.read_text())
        assert learner.metric("dseta_agent_lag_records") > 0
        assert call(learner.port, "/v1/eta", {"links": [17]})[0] == 200
    with started("run", **flags) as learner:
        learner.wait_until_ready("/healthz")
        assert learner.terminate() == 0
    Path("hang").unlink()
    with started("run", **flags) as learner:
        learner.wait_for(lambda: "at last: t0" in log.read_text())
