import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dseta.model_core.events.records import READINGS, TRIPS, Events
from dseta.streams.settings import StreamSettings
from dseta.streams.watermark import NEVER, Watermark, set_aside

MINUTE, HOUR, DAY = 60, 3600, 86400
EIGHT = datetime(2024, 3, 4, 8, tzinfo=UTC).timestamp()
TODAY = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
YEAR_2099 = datetime(2099, 1, 1, tzinfo=UTC).timestamp()
SETTINGS = StreamSettings(grace_s=30, idle_s=3)


class Stream:
    """A watermark with its partitions, and a wall clock that the test moves."""

    def __init__(self, *names, state=None, now=None):
        self.watermark, self.names, self.wall = Watermark(SETTINGS, state, now), names, TODAY
        self.stored, self.rejected = [], []
        for name in names:
            self.watermark.watch(name, self.wall)

    def read(self, name, *times):
        rows = pl.DataFrame({"time": times}, {"time": pl.Float64}) if times else None
        stored, rejected, _ = self.watermark.admit(name, rows, self.wall)
        self.stored += stored["time"].to_list()
        self.rejected += rejected["time"].to_list()

    def wait(self, seconds=0, behind=()):
        self.wall += seconds
        self.watermark.advance({name: self.wall for name in self.names if name not in behind})
        return self.watermark.now


def minutes(first, last):
    return [EIGHT + minute * MINUTE for minute in range(first, last + 1)]


def test_the_watermark_is_the_slowest_partition_less_the_grace():
    stream = Stream("a", "b")
    stream.read("a", *minutes(0, 30))
    assert stream.wait() == NEVER
    stream.read("b", *minutes(0, 10))
    assert stream.wait() == EIGHT + 10 * MINUTE - 30


def test_the_hour_closes_though_one_partition_is_silent_and_the_last_trip_is_at_0859():
    stream = Stream("a", "silent")
    stream.read("a", *minutes(0, 59))
    assert stream.wait(89) < EIGHT + HOUR <= stream.wait(1)


def test_a_partition_with_records_left_is_never_idle():
    stream = Stream("a", "b")
    stream.read("a", *minutes(0, 30))
    stream.read("b", *minutes(0, 10))
    assert stream.wait(HOUR, behind=["b"]) == EIGHT + 10 * MINUTE - 30


def test_a_partition_that_is_at_its_end_for_a_moment_still_holds_the_watermark():
    stream = Stream("trips", "traffic")
    stream.read("trips", *minutes(0, 10))
    stream.read("traffic", *minutes(0, 600))
    assert stream.wait(2, behind=["traffic"]) == EIGHT + 10 * MINUTE - 30
    assert stream.wait(1, behind=["traffic"]) == EIGHT + 600 * MINUTE - 30


def test_a_partition_that_brings_only_old_records_lets_go_of_the_watermark():
    stream = Stream("a", "stuck")
    for minute in range(10, 20):
        stream.read("a", *minutes(minute - 10, minute))
        stream.read("stuck", *minutes(0, 5))
        stream.wait(1)
    assert stream.watermark.now == EIGHT + 19 * MINUTE - 30


def test_after_a_pause_the_topic_that_wakes_first_waits_for_the_other():
    stream = Stream("trips", "traffic")
    stream.read("trips", *minutes(0, 10))
    stream.read("traffic", *minutes(0, 10))
    paused = stream.wait(20)
    stream.read("traffic", *minutes(11, 600))
    assert stream.wait(1) == paused < EIGHT + 10 * MINUTE


def test_a_recording_that_stops_ticks_for_an_hour_and_a_live_feed_for_ever():
    recording, live = Stream("a"), Stream("a")
    recording.read("a", *minutes(0, 10))
    live.read("a", TODAY - 5)
    assert recording.wait(3 * DAY) == EIGHT + 10 * MINUTE + HOUR
    assert live.wait(3 * DAY) == live.wall - 5 - 30


def test_the_watermark_does_not_pass_the_wall_clock():
    stream = Stream("a")
    stream.read("a", TODAY, TODAY + 1000, TODAY + 2000, TODAY + 3000)
    assert stream.wait() == TODAY - 30
    assert len(stream.stored) == 4


def test_partitions_that_run_ahead_wait_for_those_with_a_backlog():
    stream = Stream("trips", "traffic", "empty")
    stream.read("trips", *minutes(0, 600))
    stream.read("traffic", *minutes(0, 10))
    stream.wait(behind=["trips", "traffic"])
    assert stream.watermark.ahead() == {"trips"}
    stream.read("traffic", *minutes(11, 590))
    assert stream.watermark.ahead() == set()


@pytest.mark.parametrize("stray", [YEAR_2099, EIGHT + 7 * DAY, 60.0])
@pytest.mark.parametrize("first", [False, True])
def test_a_stray_record_is_rejected_and_does_not_move_the_watermark(stray, first):
    stream = Stream("a")
    if not first:
        stream.read("a", *minutes(0, 10))
    before = stream.wait()
    stream.read("a", stray)
    assert stream.wait() == before
    stream.read("a", *minutes(11, 20))
    assert stream.wait() == EIGHT + 20 * MINUTE - 30
    assert stream.rejected == [stray]
    assert stream.stored == minutes(11 if first else 0, 20)


def test_a_record_some_hours_ahead_is_stored_but_does_not_move_the_watermark():
    stream = Stream("a")
    stream.read("a", *minutes(0, 10), EIGHT + 8 * HOUR, *minutes(11, 12))
    assert stream.wait() == EIGHT + 12 * MINUTE - 30
    assert EIGHT + 8 * HOUR in stream.stored


def test_the_readings_of_one_slot_are_one_witness():
    stream = Stream("a")
    stream.read("a", *minutes(0, 10), *[EIGHT + 7 * DAY] * 5000)
    assert stream.wait() == EIGHT + 10 * MINUTE - 30
    assert stream.watermark.held() == 5000


def test_a_jump_that_several_records_confirm_is_followed_across_a_restart():
    stream = Stream("a")
    later = [time + 30 * DAY for time in minutes(0, 2)]
    stream.read("a", *minutes(0, 10), *later[:2])
    restarted = Stream("a", state=json.loads(json.dumps(stream.watermark.state(), allow_nan=False)), now=stream.wait())
    restarted.read("a", later[2])
    assert restarted.stored == later
    assert restarted.wait() == later[2] - 30


def test_a_partitions_only_record_is_stored_once_the_others_vouch_for_it():
    stream = Stream("busy", "thin")
    stream.read("thin", EIGHT + 1)
    stream.read("busy", *minutes(0, 10))
    assert stream.watermark.overtaken() == []
    stream.wait(3)
    assert stream.watermark.overtaken() == ["thin"]
    stream.read("thin")
    assert EIGHT + 1 in stream.stored


@settings(max_examples=50)
@given(st.lists(st.floats(1, 4 * DAY), min_size=3, max_size=40), st.integers(1, 10))
def test_a_thin_feed_loses_nothing_and_nothing_comes_late(gaps, batch):
    stream, times = Stream("a"), (EIGHT + np.cumsum(gaps)).tolist()
    for start in range(0, len(times), batch):
        assert stream.watermark.now < times[start]
        stream.read("a", *times[start : start + batch])
        stream.wait(behind=["a"])
    assert stream.stored[: len(times) - 1] == times[:-1]
    assert not stream.rejected
    assert stream.watermark.now >= times[-3] - 30
    assert set_aside(events(times)).rejects == []


def events(trip_times, reading_times=()):
    trips = [{"trip_id": str(number), "time": time} for number, time in enumerate(sorted(trip_times))]
    readings = [{"time": time, "speed_kmh": 30} for time in reading_times]
    return Events(pl.DataFrame(trips, TRIPS), pl.DataFrame(readings, READINGS))


def test_files_lose_only_their_strays():
    good = minutes(0, 100)
    kept = set_aside(events([60, 70, 80, 90, *good, good[-1] + 7 * DAY], [*good[::5], *[YEAR_2099] * 20]))
    assert kept.trips["time"].to_list() == good
    assert kept.readings["time"].to_list() == good[::5]
    assert [reject.source for reject in kept.rejects] == ["trips"] * 5 + ["traffic"] * 20
    assert "2099-01-01T00:00:00Z, which is far from" in kept.rejects[-1].reason


@pytest.mark.parametrize("times", [[], [EIGHT], [EIGHT, YEAR_2099], minutes(0, 50) + minutes(10**6, 10**6 + 50)])
def test_files_with_no_clear_majority_are_left_alone(times):
    assert set_aside(events(times)).trips["time"].to_list() == times


@settings(max_examples=100)
@given(st.lists(st.sampled_from([1, -MINUTE, HOUR, HOUR + 1, -2 * HOUR, -400 * DAY, 6 * DAY]), max_size=6))
def test_the_quick_way_for_a_steady_batch_changes_nothing(gaps):
    quick, slow = Stream("a"), Stream("a")
    slow.watermark._is_steady = lambda *_: False
    for stream in (quick, slow):
        stream.read("a", *minutes(-5, 0))
        stream.read("a", *(EIGHT + np.cumsum([0, *gaps])))
    assert (quick.stored, quick.rejected, quick.watermark.state()) == (
        slow.stored,
        slow.rejected,
        slow.watermark.state(),
    )
