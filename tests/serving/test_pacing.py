from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import c_double

import pytest

from model_core.models.base import LINKS_AT_ONCE
from serving import pacing
from serving.pacing import IDLE_AFTER_S, PATIENCE_S, REST, SHORT_TURN, Pacer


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


def test_encoding_rests_only_while_queries_are_coming(clock):
    turns = (pacer := Pacer()).turns()
    assert next(turns) == LINKS_AT_ONCE
    pacer.admit_query()
    assert next(turns) == SHORT_TURN
    clock.sleep(0.001)
    assert (next(turns), clock.now) == (SHORT_TURN, pytest.approx((1 + REST) * 0.001))
    clock.sleep(IDLE_AFTER_S)
    assert next(turns) == LINKS_AT_ONCE


def test_endless_queries_cannot_hold_a_version_back(clock):
    turns = Pacer(asked_at := c_double(0)).turns()
    while next(turns) == SHORT_TURN:
        clock.sleep(0.001)
        asked_at.value = clock.now
    assert clock.now == pytest.approx(PATIENCE_S, abs=0.01)


def test_a_turn_that_stalls_earns_no_rest_past_the_deadline(clock):
    turns = Pacer(c_double(0)).turns()
    next(turns)
    clock.sleep(PATIENCE_S / 2)
    assert (next(turns), clock.now) == (LINKS_AT_ONCE, PATIENCE_S)


def test_a_query_waits_for_a_short_turn_to_end_however_it_ends(clock):
    turns = (pacer := Pacer()).turns()
    pacer.admit_query()
    next(turns)
    with ThreadPoolExecutor() as pool:
        query = pool.submit(pacer.admit_query)
        waited = not wait([query], 0.05).done
        turns.close()
    assert waited
    assert query.result() is None
