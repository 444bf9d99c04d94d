"""What any released version stored opens whole, and answers as it did."""

import json
import shutil
from pathlib import Path
from unittest.mock import ANY
from zoneinfo import ZoneInfo

import msgspec
import pytest

from dseta.model_core.events.messages import Verdict
from dseta.model_core.events.records import Events, Question
from dseta.model_core.releases.snapshot import ANSWERS
from dseta.model_core.settings import LearningSettings
from dseta.replay_store.check import check
from dseta.replay_store.store import Store
from dseta.serving.predictor import Predictor, Served
from dseta.serving.topic import MANIFEST_KEY, Manifest
from dseta.streams.engine import Engine
from dseta.streams.engine.takeover import known_network
from dseta.testing import Replay
from tests.support.engines import in_outbox, stored_examples, stored_trips


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/expected.json")), ids=lambda path: path.parent.name)
def folder(request):
    return request.param.parent


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def about(answers):
    """Later versions say more."""
    return [
        dict.fromkeys(ANSWERS, ANY) | each | {name: pytest.approx(each[name], rel=1e-3) for name in ANSWERS[:3]}
        for each in answers
    ]


def test_a_store_opens_and_learning_goes_on(folder, expected, tmp_path):
    shutil.unpack_archive(folder / "store.zip", tmp_path)
    assert str(check(tmp_path)) == expected["store"]
    with Store(tmp_path) as store:
        settings = LearningSettings(model="wide-deep", min_trips=50)
        engine = Engine(known_network(store, None), ZoneInfo(expected["zone"]), store, settings)
        assert Served(engine.snapshot(), 0).answer(expected["queries"]) == about(expected["answers"])
        engine.run_until(engine.now + 86_400)
        verdicts = in_outbox(engine, Verdict)
        questions = set(stored_examples(store)["question"])
    assert (verdicts[0].stage, verdicts[0].accepted) == ("initial", True)  # for the questions that it lacked
    assert questions == set(Question)


def test_a_stored_trip_that_comes_again_is_a_duplicate(folder, expected, tmp_path):
    shutil.unpack_archive(folder / "store.zip", tmp_path)
    with Store(tmp_path) as store:
        engine = Engine(known_network(store, None), ZoneInfo(expected["zone"]), store, LearningSettings())
        engine.ingest(Events(trips := stored_trips(store)))
        assert (engine.stats.counts["duplicate_trips"], engine.stats.rejects) == (len(trips), {})


def test_a_serving_topic_is_followed(folder, expected):
    chunks, predictor = [], Predictor()
    for key, value in msgspec.msgpack.decode((folder / "topic.msgpack").read_bytes()):
        chunks.append(value)
        if key == MANIFEST_KEY:
            predictor.apply([Manifest.decode(value).assemble(chunks[:-1])])
            chunks = []
    assert predictor.predict_batch(expected["queries"]) == about(expected["answers"])


def test_a_recording_and_the_model_file_in_it_replay(folder, expected):
    with Replay(folder / "recording.dseta") as replay:
        assert len(replay.trips()) == expected["recording"]["trips"]
        assert replay.predict_batch(expected["queries"]) == about(expected["recording"]["answers"])
