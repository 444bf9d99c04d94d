"""An input and a kind of model that the source knows nothing of, trained on the samples of format 1."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import orjson
import pytest

from dseta import load
from dseta.model_core.events.layout import LayoutSettings
from dseta.model_core.events.records import Events
from dseta.model_core.models.base import Model, TrainingSpec, corrected, sum_along
from dseta.model_core.models.batch import LINK_FEATURES, route_features
from dseta.model_core.models.layers import Dense
from dseta.model_core.models.operators import exp, log
from dseta.model_core.settings import KINDS, LearningSettings
from dseta.replay_store.store import Store
from dseta.streams.engine import Engine
from dseta.streams.engine.takeover import known_network
from dseta.streams.messages.decoding import Decoder
from tests.support.engines import stored_trips

SAMPLES = Path(__file__).with_name("1")
ZONE = ZoneInfo("Europe/Berlin")
LAYOUT = LayoutSettings(features={"numeric": ["load_kg"], "categorical": ["vendor"]})


class Linear(Model):
    kind = "linear"
    spec = TrainingSpec("epochs", learning_rate=0.02)

    def __init__(self, network, random, features):
        super().__init__(network, random, features)
        self.deep = Dense(LINK_FEATURES, 1, random, gain=0)
        self.head = Dense(route_features(features), 3, random, gain=0)

    def encode(self, links):
        return links.seconds[:, None] * exp(0.1 * self.deep(links.features))

    def combine(self, table, rows, routes):
        return corrected(log(sum_along(table, rows, routes) + routes.overhead_s), self.head(routes.features))


@contextmanager
def given_loads(folder, kind, count):
    """The sample store, and then `count` of its routes again, on which a heavy load or one vendor takes longer."""
    shutil.unpack_archive(SAMPLES / "store.zip", folder)
    with Store(folder) as store:
        engine = Engine(known_network(store, None), ZONE, store, LearningSettings(model=kind, min_trips=50))
        ids, random = engine.network.links["link_id"], np.random.default_rng(0)
        old = stored_trips(store).sample(count, with_replacement=True, seed=0)
        queries, trips = [], []
        for number, (links, duration_s) in enumerate(old.select("links", "duration_s").iter_rows()):
            heavy, slow = (random.random(2) < 0.5).tolist()
            queries.append({"links": ids.gather(links).to_list(), "depart": engine.now + 30_000 * number / count})
            own = {"load_kg": 900 if heavy else 100, "vendor": "slow" if slow else "quick"}
            trips.append(queries[-1] | own | {"trip_id": number, "duration_s": duration_s * 1.3**heavy * 1.2**slow})
        decoded = Decoder(engine.network, ZONE, layout=LAYOUT).trips([orjson.dumps(trip) for trip in trips])
        engine.ingest(Events(decoded.rows))
        engine.run_until(engine.now + 86_400)
        (folder / "model").write_bytes(engine.snapshot().checkpoint_payload())
        yield engine.snapshot().release, load(folder / "model"), queries[:50]


def ratio(predictor, queries, first, second):
    etas = [[each["eta_s"] for each in predictor.predict_batch([q | own for q in queries])] for own in (first, second)]
    return np.median(np.divide(*etas))


def test_a_new_kind_of_model_learns_a_new_input_beside_trips_that_lack_it(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "linear", f"{__name__}:Linear")
    with given_loads(tmp_path, "linear", 1000) as (release, predictor, queries):
        assert release.model.kind == "linear"
        assert ratio(predictor, queries, {"load_kg": 900}, {"load_kg": 100}) == pytest.approx(1.3, abs=0.1)


def test_a_stored_model_gains_new_inputs_overnight(tmp_path, monkeypatch):
    monkeypatch.setattr("dseta.streams.engine.schedule.outgrown", lambda *_: False)
    with given_loads(tmp_path, "wide-deep", 5000) as (release, predictor, queries):
        assert release.checkpoint.version.startswith("nightly")
        assert ratio(predictor, queries, {"load_kg": 900}, {"load_kg": 100}) > 1.05
        assert ratio(predictor, queries, {"vendor": "slow"}, {"vendor": "quick"}) > 1.02
