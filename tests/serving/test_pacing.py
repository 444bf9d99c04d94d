import pytest

from model_core.models.base import LINKS_AT_ONCE
from serving import pacing
from serving.pacing import IDLE_AFTER_S, PATIENCE_S, REST_S, SHORT_TURN, Pacer


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    return clock


def test_encoding_rests_only_while_requests_are_coming(clock):
    turn = (pacer := Pacer()).turns()
    assert (turn(), clock.now) == (LINKS_AT_ONCE, 0)
    pacer.note_request()
    assert (turn(), clock.now) == (SHORT_TURN, REST_S)
    clock.sleep(IDLE_AFTER_S)
    assert turn() == LINKS_AT_ONCE


def test_endless_requests_cannot_hold_a_version_back(clock):
    turn = (pacer := Pacer()).turns()
    for _ in range(int(2 * PATIENCE_S / REST_S)):
        pacer.note_request()
        last = turn()
    assert last == LINKS_AT_ONCE
    assert clock.now == pytest.approx(PATIENCE_S, abs=2 * REST_S)
