from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from dseta.model_core.arrays import bundle
from dseta.model_core.errors import FormatError
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.validation.queries import parse_queries
from tests.support.updates import ZONE, sample_updates


@pytest.fixture(scope="module")
def snapshot():
    updates, _ = sample_updates()
    return reduce(Snapshot.apply, updates[1:], Snapshot.of(updates[0]))


def routes(snapshot, *ahead_s):
    queries = sample_updates()[1]
    asked = [{**query, "depart": snapshot.clock + ahead_s[at % len(ahead_s)]} for at, query in enumerate(queries)]
    return parse_queries(asked, snapshot.network, ZONE, snapshot.clock)[0]


def test_the_cached_and_the_direct_path_agree(snapshot):
    asked, warm = routes(snapshot, 0, 299, 300, -1, 7200), snapshot.warmed(snapshot.clock + 10)
    assert warm.table.start == snapshot.clock  # so it serves the first two of each five
    assert warm.predict(asked) == pytest.approx(snapshot.predict(asked), rel=1e-5)


def test_a_model_file_answers_as_the_updates_that_led_to_it(snapshot, tmp_path):
    (tmp_path / "model").write_bytes(snapshot.checkpoint_payload())
    loaded, asked = Snapshot.load(tmp_path / "model"), routes(snapshot, 0, -600, 1800)
    assert loaded.version == snapshot.version
    assert loaded.version.startswith("hourly")
    assert np.array_equal(loaded.predict(asked), snapshot.predict(asked))


def test_live_traffic_fades_out_of_a_departure_hours_ahead(snapshot):
    calm = replace(snapshot, traffic=snapshot.traffic.empty(snapshot.network, snapshot.traffic.calendar))
    now, later = (
        replace(asked, labels=0 * asked.labels) for asked in (routes(snapshot, 0), routes(snapshot, 3 * 3600))
    )
    assert (snapshot.predict(now) != calm.predict(now))[:, :3].all()
    assert np.array_equal(snapshot.predict(later), calm.predict(later))


def test_an_hourly_change_is_refused_on_another_base(snapshot):
    stale = next(update for update in sample_updates()[0] if update.kind == "hourly")
    with pytest.raises(FormatError, match="builds on initial"):
        snapshot.apply(stale)


def test_a_file_of_another_format_or_of_none_is_refused_by_name(snapshot, tmp_path):
    header, groups = bundle.unpack(snapshot.checkpoint_payload())
    (tmp_path / "newer").write_bytes(bundle.pack(header | {"format": 99}, groups))
    (tmp_path / "cut").write_bytes(snapshot.checkpoint_payload()[:-1])
    for name, reason in {"newer": "format 99", "cut": "damaged"}.items():
        with pytest.raises(FormatError, match=f"{name}: .*{reason}"):
            Snapshot.load(tmp_path / name)
