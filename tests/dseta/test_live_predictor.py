"""One contract, for a subscriber and for the replay that stands in for it."""

import pytest

import dseta
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.testing import Replay
from tests.support.recordings import at, tiny_recording
from tests.support.serving import eventually
from tests.support.updates import sample_updates


@pytest.fixture(params=["subscriber", "replay"])
def follow(request, tmp_path):
    """Gives a predictor as of 6:00, and a function that takes it on to the next version."""
    if request.param == "replay":
        tiny_recording(6, 8).save(tmp_path / "day.dseta")
        return lambda on_swap: (
            replay := Replay(tmp_path / "day.dseta", on_swap=on_swap),
            lambda: replay.advance(hours=1),
        )
    cluster = Cluster(request.getfixturevalue("brokers"), request.getfixturevalue("city"))
    publisher, updates = Publisher(cluster), sample_updates()[0]
    publisher.publish([update for update in updates if update.clock <= at(6)])
    hourly = next(update for update in updates if update.kind == "hourly" and update.clock > at(6))
    later = [update for update in updates if at(6) < update.clock <= hourly.clock]
    return lambda on_swap: (
        dseta.Subscriber(cluster.brokers, cluster.city, on_swap=on_swap),
        lambda: publisher.publish(later),
    )


def test_it_counts_and_announces_each_version_and_answers_even_once_closed(follow):
    announced, query = [], sample_updates()[1][0]

    def note_and_fail(version):
        announced.append(version)
        raise RuntimeError("the user's callback fails")

    async def asynchronous(_):
        pass

    with pytest.raises(dseta.InputError, match="plain function"):
        follow(asynchronous)
    predictor, move_on = follow(note_and_fail)
    assert isinstance(predictor, dseta.LivePredictor)
    with predictor:
        predictor.wait_until_ready(timeout_s=60)
        first = predictor.version
        assert (predictor.ready, predictor.swaps) == (True, 1)
        move_on()
        eventually(lambda: len(announced) == 2, 30)
        assert announced == [first, predictor.version] != [first, first]
        assert (predictor.swaps, predictor.skipped_updates) == (2, 0)
        assert min(predictor.model_age_s, predictor.traffic_age_s) >= 0
        with pytest.raises(dseta.QueryError):
            predictor.predict({})
    assert predictor.predict(query)["model_version"] == announced[1]
    assert ["error" in answer for answer in predictor.predict_batch([query, {}])] == [False, True]
