import sys

import pytest

from dseta.model_core.events.messages import Alert
from dseta.model_core.training import guard
from dseta.simulator import TINY
from tests.support.engines import between, in_outbox, open_engine, trained_store
from tests.support.updates import tiny_city

TORCHRUN = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
ON_LOOPBACK = "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
NIGHT = TINY.time_of(3)


def after_the_next_night(path, **settings):
    """The version that is then served, its error on the day's trips, and the alerts of refusals."""
    with open_engine(trained_store(path), **settings) as (engine, _):
        engine.ingest(between(tiny_city()[2], TINY.time_of(2), NIGHT))
        while job := engine.advance(NIGHT, newest=NIGHT + 86_400):
            engine.finish(job, job.run())
        release, context = engine.snapshot().release, engine.context("nightly", NIGHT)
        errors_s = guard.errors_s(release.model, context.trips(context.segments[-24:]), engine.calendar)
        refusals = [alert for alert in in_outbox(engine, Alert) if alert.kind == "update-refused"]
        return release.version, errors_s, refusals


@pytest.mark.parametrize("stage", ["nightly", "initial"])
def test_two_processes_under_torchrun_learn_what_one_does(tmp_path, monkeypatch, stage):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    if stage == "initial":
        monkeypatch.setattr("dseta.streams.engine.schedule.outgrown", lambda *_: True)
    trainer = *TORCHRUN, *ON_LOOPBACK, "-m", "dseta", "train"
    version, alone_s, _ = after_the_next_night(tmp_path / "one")
    same_version, together_s, alerts = after_the_next_night(tmp_path / "two", trainer=trainer)
    assert version.startswith(stage)
    assert (same_version, alerts) == (version, [])
    assert 0 < abs(together_s - alone_s).mean() < 0.05 * alone_s.mean()  # only their dropout differs
    assert together_s.mean() == pytest.approx(alone_s.mean(), rel=0.01)


def test_a_trainer_that_fails_is_a_refusal_and_the_old_model_serves_on(tmp_path):
    version, _, (alert,) = after_the_next_night(tmp_path, trainer=(sys.executable, "-c", "exit(3)"))
    assert version.startswith("initial")
    assert "ended with status 3" in alert.message
    assert not any((tmp_path / "training").iterdir())
