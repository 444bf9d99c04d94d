import json
import zipfile
from contextlib import suppress
from itertools import product

import pytest
from polars.testing import assert_frame_equal

from dseta.model_core.errors import FormatError, InputError
from dseta.streams.recordings.archive import FORMAT, KINDS, MESSAGES, Archive, Header
from dseta.streams.recordings.recording import Recording
from tests.support.engines import between
from tests.support.recordings import a_trip, at, tiny_recording, with_messages
from tests.support.updates import tiny_city


def test_a_saved_recording_gives_the_events_of_its_span_and_the_model_of_its_start(tmp_path):
    tiny_recording(15, 18).save(tmp_path / "a.dseta")
    recording = Recording.load(tmp_path / "a.dseta")
    events, expected = recording.events()[0], between(tiny_city()[2], at(15), at(18))
    assert_frame_equal(events.trips, expected.trips)
    assert_frame_equal(events.readings, expected.readings)
    assert (recording.start, recording.end, recording.served.trained_at) == (at(15), at(18), at(15))
    assert recording.served.checkpoint_payload() == tiny_recording(15, 18).served.checkpoint_payload()


def test_an_event_is_known_no_sooner_than_it_was_received_and_strays_are_rejected():
    trips = [a_trip(7), b"{cut", a_trip(7 * 24), a_trip(7.5, depart="2001-01-01T00:00Z")]
    slot = {"slot_start": at(7), "link_id": [1, 2], "speed_kmh": [30, -1]}
    events, times = with_messages(tiny_recording(), trips, [slot], time=at(8)).events()
    assert events.trips["time"].to_list() == events.readings["time"].to_list() == [at(8)]
    assert [(reject.source, reject.place["offset"], reject.field) for reject in events.rejects] == [
        ("trips", 1, ""),
        ("trips", 2, "depart"),
        ("trips", 3, "depart"),
        ("traffic", 0, "speed_kmh"),
    ]
    assert times == [at(8)] * 4


def test_an_unknown_format_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.dseta", "w") as archive:
        archive.writestr("recording.json", json.dumps({"format": 99, "end": "of another type"}))
    with pytest.raises(FormatError, match=r"a\.dseta: it is in format 99"):
        Recording.load(tmp_path / "a.dseta")


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_damaged_file_is_refused(tmp_path, share):
    tiny_recording().save(path := tmp_path / "a.dseta")
    whole = path.read_bytes()
    place = int(share * len(whole))
    for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match="damaged"):
            Recording.load(path)


def test_no_damage_to_the_directory_of_the_zip_gives_a_traceback(tmp_path):
    Archive(Header(FORMAT, 0, 0, {}), b"model", dict.fromkeys(KINDS, MESSAGES.to_frame())).save(path := tmp_path / "a")
    whole = path.read_bytes()
    for place, bit in product(range(whole.index(b"PK\1\2"), len(whole)), (1, 64)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with suppress(FormatError), Archive.opened(path) as archive:
            assert archive.model == b"model"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_part_that_names_the_wrong_compression_is_refused(tmp_path, method):
    tiny_recording().save(path := tmp_path / "a")
    whole = bytearray(path.read_bytes())
    whole[whole.rindex(b"model.safetensors") - 36] = method
    path.write_bytes(whole)
    with pytest.raises(FormatError):
        Recording.load(path)


def test_a_missing_file_says_how_to_make_one(tmp_path):
    with pytest.raises(InputError, match="make one with `dseta record`"):
        Recording.load(tmp_path / "a.dseta")
