import json
import random
from dataclasses import replace

import numpy as np
import pytest

from dseta.model_core.events.layout import LayoutSettings
from dseta.model_core.events.records import label_key
from dseta.model_core.models.weights import weights_of
from dseta.model_core.traffic.live import HINDSIGHT_S
from dseta.streams.recordings.pseudonyms import pseudonymised
from dseta.streams.recordings.recording import Recording
from dseta.testing import Replay
from tests.support.recordings import a_trip, at, tiny_recording, with_messages

NAME, NUMBER = "maria-rossi", 20000589


def everything(recording):
    return b"|".join(value or b"" for messages in recording.messages.values() for value in messages["value"])


def causes(recording):
    return [(reject.source, reject.place, reject.field, reject.reason) for reject in recording.events()[0].rejects]


def test_no_id_is_left_in_good_messages_or_bad_and_each_reject_keeps_its_cause():
    good = a_trip(1, driver_id=NAME, trip_id=f"{NAME}/7", note=f"driven by {NAME}", crew={"lead": NUMBER})
    text = json.dumps(good).encode()
    trips = [
        good,
        a_trip(2, driver_id=NUMBER, trip_id=f"1372636858{NUMBER}"),
        [a_trip(3, driver_id=str(NUMBER)), NAME, good | {"rain_mm": -1}],
        b"\0\0\0\0\7" + text,
        text + b"\n" + text[:-30],
        text[:-1],
        text.replace(b"rossi", b"ross\xed"),
        text.decode().encode("utf-16"),
        b"\0\0\0\0\7\x16" + NAME.encode(),
        None,
        good | {"duration_s": NAME, "weather": NAME},
        good | {"links": [NAME, {"by": NAME}]},
        good | {"driver_id": {"id": NAME}},
        good | {"driver_id": NAME * 30},
        good | {"depart": "2024-10-27T02:30"},
    ]
    slot = {"slot_start": at(1), "link_id": [1, 2], "speed_kmh": [30, NAME], "probe": NUMBER}
    before = with_messages(tiny_recording(), trips, [slot])
    after = pseudonymised(before)
    for leak in (b"maria", b"ross", str(NUMBER).encode()):
        assert leak not in everything(after).replace(b"\0", b"")
    assert [cause[:3] for cause in causes(after)] == [cause[:3] for cause in causes(before)]
    readable = [[cause for cause in causes(each) if cause[2]] for each in (before, after)]
    assert readable[0] == readable[1]
    old, new = (each.events()[0].trips for each in (before, after))
    assert new.drop("trip_id", "driver_id").equals(old.drop("trip_id", "driver_id"))
    for name in ("trip_id", "driver_id"):
        assert len(set(zip(old[name], new[name], strict=True))) == old[name].n_unique() == new[name].n_unique()


def test_messages_that_are_spoilt_at_random_leak_nothing():
    rng, text = random.Random(1), json.dumps(a_trip(1, driver_id=NAME)).encode()
    cuts = [sorted(rng.choices(range(len(text)), k=2)) for _ in range(500)]
    spoilt = [text[:start] + rng.choice([b"", b'"', b"\n", b"}", b'": "']) + text[stop:] for start, stop in cuts]
    before = with_messages(tiny_recording(), spoilt)
    after = pseudonymised(before)
    assert b"maria" not in everything(after)
    assert len(after.events()[0].trips) == len(before.events()[0].trips)


def test_a_driver_at_a_path_of_the_layout_is_found():
    recording = replace(tiny_recording(), layout=LayoutSettings(trips={"driver_id": "crew.id"}))
    after = pseudonymised(with_messages(recording, [a_trip(1, crew={"id": NAME, "name": NAME})]))
    assert b"maria" not in everything(after)
    assert after.events()[0].trips["driver_id"].to_list() == [f"driver-{at(0):.0f}-1"]


def test_the_model_knows_the_drivers_by_their_new_names_only(tmp_path):
    before = tiny_recording(15, 18)
    before.save(tmp_path / "before.dseta")
    pseudonymised(before).save(tmp_path / "after.dseta")
    old_keys = [label_key("driver_id", f"d{number}") for number in range(60)]

    def traces(recording):
        served = recording.served
        weights = [*weights_of(served.release.model).values(), *served.release.profile.arrays().values()]
        known = sum(np.isin(old_keys, array).sum() for array in weights if array.dtype == np.int64)
        return known, len(served.traffic.entries(served.clock - HINDSIGHT_S)["drivers"])

    assert min(traces(before)) > 0
    assert traces(Recording.load(tmp_path / "after.dseta")) == (0, 0)
    etas = []
    for name in ("before", "after"):
        with Replay(tmp_path / f"{name}.dseta") as replay:
            tomorrow = [trip | {"depart": at(40)} for trip in replay.trips()]  # when live inputs have faded
            etas.append([answer["eta_s"] for answer in replay.predict_batch(tomorrow)])
    assert etas[1] == pytest.approx(etas[0], rel=1e-6)
