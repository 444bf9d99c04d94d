"""A small part of `benchmarks.fuzz`, without Kafka."""

from random import Random

import pytest

from benchmarks.fuzz import Fuzzer, is_sane
from dseta.model_core.matching.matcher import Matcher
from dseta.streams.gps.messages import decode_fixes
from dseta.streams.messages.decoding import Decoder
from tests.support.updates import ZONE, tiny_city


@pytest.fixture
def fuzzer(tmp_path):
    return Fuzzer(tmp_path, Random(1))


def test_a_learner_refuses_over_limit_requests_and_outlives_bad_ones(fuzzer):
    with fuzzer.learner("store") as server:
        fuzzer.limits(server)
        statuses = fuzzer.http(server, 600)
    assert statuses.keys() >= {"trips 200", "trips 422", "traffic 200", "traffic 422", "eta 200", "eta 400", "eta 422"}


def test_bad_gps_messages_give_rejects_or_trips_that_can_be_read(fuzzer):
    network = tiny_city()[1]
    decoded, _ = decode_fixes(list(fuzzer.bad("gps", 1000)), ZONE)
    lines = [matched.json_lines() for matched in Matcher(network).match(decoded.rows)]
    trips = Decoder(network, ZONE).trips(lines)
    assert decoded.faults
    assert len(trips.rows) > 100
    assert {fault.field for fault in trips.faults} <= {"duration_s"}  # a jump in time can make a trip too quick


def test_a_spoilt_update_is_refused_or_gives_sane_answers(fuzzer):
    assert fuzzer.payloads(60).keys() == {"refused", "served"}


@pytest.mark.parametrize("eta_s", [None, float("nan"), float("inf"), -1, 3])
def test_the_fuzzer_notices_a_wild_answer(eta_s):
    assert not is_sane([{"error": {}}, {"p10_s": 1, "eta_s": eta_s, "p90_s": 2}])
