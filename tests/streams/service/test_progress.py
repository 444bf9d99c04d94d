from types import SimpleNamespace

from dseta.streams.service.learner import STALLED_S
from dseta.streams.service.progress import Progress


def test_only_messages_that_wait_with_nothing_stored_and_no_training_are_a_fault(monkeypatch):
    clock, learner, lag = [0], SimpleNamespace(offsets={"a": 1}, training=None), {"a": 0}
    monkeypatch.setattr("dseta.streams.service.progress.time", SimpleNamespace(monotonic=lambda: clock[0]))
    progress = Progress(learner, lambda: lag)

    def later():
        clock[0] += STALLED_S + 1
        return progress.fault()

    assert later() is None
    lag["a"], learner.training = 5, "nightly"
    assert later() is None
    learner.training = None
    assert "5 messages are waiting" in later()
    learner.offsets["a"] += 1
    assert later() is None
