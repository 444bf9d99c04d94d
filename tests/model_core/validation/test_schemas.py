import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft4Validator, Draft202012Validator, validators
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.events.fields import FIELDS
from dseta.model_core.events.layout import STANDARD
from dseta.model_core.events.messages import Alert
from dseta.model_core.events.records import Reject
from dseta.model_core.validation import fixes
from dseta.model_core.validation.schemas import topic_schema
from dseta.streams.gps.messages import decode_fixes
from dseta.streams.messages.decoding import Decoder
from tests.support.street import NOON, READING, STREET, TRIP, ZONE, spoilt

# To later drafts 1e300 is an integer, though it has lost the digits that would make it an id.
Validator = validators.extend(Draft202012Validator, type_checker=Draft4Validator.TYPE_CHECKER)
DECODER = Decoder(STREET, ZONE)
DECODE = {"trips": DECODER.trips, "traffic": DECODER.traffic, "gps": lambda values: decode_fixes(values, ZONE)[0]}
FIX = {"trip_id": "t", "time": NOON, "lon": -8.6, "lat": 41.1}
MESSAGES = [
    ("trips", TRIP, [*STANDARD.paths("trips")]),
    ("traffic", READING, [*STANDARD.paths("traffic")]),
    ("traffic", READING | {"link_id": [100], "speed_kmh": [10]}, [*STANDARD.paths("traffic")]),
    ("gps", FIX, (*fixes.FIELDS, "end")),
    ("gps", FIX | {"time": [NOON], "lon": [-8.6], "lat": [41.1]}, (*fixes.FIELDS, "end")),
    ("gps", {"trip_id": "t", "end": True}, ("lon", "end")),
]
# These need the network, the calendar or another field.
BEYOND_A_SCHEMA = ("network", "link", "driven", "duration_s", "lengths", "ambiguous", "years", "out of range")


def verdicts(topic, message):
    """Whether the schema takes the message, and the decoder's reasons for not doing so."""
    text = msgspec.json.encode(message)
    fits = Validator(topic_schema(topic)).is_valid(json.loads(text))
    return fits, [fault.reason for fault in DECODE[topic]([text]).faults]


@pytest.mark.parametrize(("topic", "message", "fields"), MESSAGES)
@settings(max_examples=60)
@given(data=st.data())
def test_what_fits_a_schema_is_accepted(topic, message, fields, data):
    fits, reasons = verdicts(topic, data.draw(spoilt(message, fields)))
    assert not fits or all(any(word in reason for word in BEYOND_A_SCHEMA) for reason in reasons)


@pytest.mark.parametrize(("topic", "message", "fields"), MESSAGES)
def test_schema_and_decoder_agree_on_required_fields_and_on_limits(topic, message, fields):
    assert verdicts(topic, message) == (True, [])
    bad = [{name: value for name, value in message.items() if name != missing} for missing in message]
    bad += [
        message | {name: beyond}
        for name in fields
        if name in FIELDS and "number" in FIELDS[name].kind
        for beyond in (FIELDS[name].low - 1, FIELDS[name].high + 1)
    ]
    for each in bad:
        fits, reasons = verdicts(topic, each)
        assert (fits, bool(reasons)) == (False, True), each


@pytest.mark.parametrize(("topic", "message", "fields"), [MESSAGES[0], *MESSAGES[3:5]])
@pytest.mark.parametrize("name", ["x" * 64, "x" * 65, "x" * 257, 2**64 - 1, 10**300])
def test_schema_and_decoder_agree_on_the_length_of_ids(topic, message, fields, name):
    for field in {"trip_id", "driver_id"} & set(fields):
        fits, reasons = verdicts(topic, message | {field: name})
        assert fits != bool(reasons)


def test_the_trip_schema_names_every_field():
    assert set(topic_schema("trips")["properties"]) == set(STANDARD.paths("trips")) - {"arrive"}


@pytest.mark.parametrize(
    ("topic", "message"),
    [("rejected", Reject("f", {"line": 2}, "", "is bad", "x")), ("alerts", Alert(0, "drift", "up"))],
)
def test_the_command_prints_the_schema_of_what_the_learner_writes(topic, message):
    schema = json.loads(CliRunner().invoke(app, ["schema", topic]).output)
    Draft202012Validator.check_schema(schema)
    assert Draft202012Validator(schema).is_valid(msgspec.to_builtins(message))
    assert not Draft202012Validator(schema).is_valid({})
