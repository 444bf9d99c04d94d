import json
from contextlib import closing

import pytest

from dseta.model_core.errors import InputError
from dseta.model_core.events.layout import LayoutSettings
from dseta.serving.kafka import Cluster
from dseta.serving.settings import KafkaSettings, RegistrySettings
from dseta.settings import load_settings
from dseta.streams.kafka import topic_reader
from dseta.streams.messages.avro import NOT_AVRO, UNKNOWN_SCHEMA, Registry, RegistryError
from dseta.streams.messages.decoding import MAYBE_AVRO, Decoder
from tests.support.registry import PASSWORD, TRIP_SCHEMA, framed, registry_server
from tests.support.serving import eventually
from tests.support.streams import send
from tests.support.street import NOON, STREET, TRIP, ZONE

DECODER = Decoder(STREET, ZONE)
AVRO = framed(1, TRIP_SCHEMA, TRIP | {"depart": int(1000 * NOON)})
JSON = json.dumps(TRIP).encode()


@pytest.fixture
def server():
    with registry_server() as running:
        yield running


def test_avro_and_json_mix_and_give_the_same_trip(server):
    server.entries["/schemas/ids/2"] = {"schema": "{}", "schemaType": "JSON"}
    decoded = DECODER.trips(Registry(server.settings).as_json([AVRO, JSON, b"\0\0\0\0\2" + JSON]))
    assert decoded.rows.rows() == DECODER.trips([JSON]).rows.rows() * 3


def test_a_bad_message_is_rejected_alone_and_with_its_reason(server):
    server.entries["/schemas/ids/3"] = {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"}
    values = [AVRO[:-3], AVRO + b"x", b"\0\0\0\0\x09" + AVRO[5:], b"\0\0\0\0\3" + AVRO[5:], None, AVRO]
    decoded = DECODER.trips(Registry(server.settings).as_json(values))
    reasons = [NOT_AVRO, NOT_AVRO, UNKNOWN_SCHEMA, "is PROTOBUF; only Avro and JSON are read", "is empty"]
    assert ([fault.reason for fault in decoded.faults], decoded.message.tolist()) == (reasons, [5])


def test_without_a_registry_the_reject_says_to_set_one():
    assert [fault.reason for fault in DECODER.trips(Registry(None).as_json([AVRO])).faults] == [MAYBE_AVRO]


def test_a_layout_reaches_into_a_record_of_a_referenced_schema(server):
    stop = {"type": "record", "name": "Stop", "fields": [{"name": "ts", "type": "double"}]}
    ride = {"type": "record", "name": "Ride", "fields": TRIP_SCHEMA["fields"][::3]}

    def with_stops(first):
        return ride | {"fields": [*ride["fields"], {"name": "from", "type": first}, {"name": "to", "type": "Stop"}]}

    references = [{"name": "Stop", "subject": "a/stop", "version": 4}]
    server.entries["/schemas/ids/2"] = {"schema": json.dumps(with_stops("Stop")), "references": references}
    server.entries["/subjects/a%2Fstop/versions/4"] = {"schema": json.dumps(stop)}
    value = framed(2, with_stops(stop), TRIP | {"from": {"ts": NOON}, "to": {"ts": NOON + 90}})
    decoder = Decoder(STREET, ZONE, layout=LayoutSettings(trips={"depart": "from.ts", "arrive": "to.ts"}))
    assert decoder.trips(Registry(server.settings).as_json([value])).rows["duration_s"].to_list() == [90]


@pytest.mark.parametrize("outage", [(503, {}), (404, {"error_code": 404}), (404, "no such page"), (200, "a proxy")])
def test_a_registry_in_trouble_condemns_no_message_and_known_schemas_serve_on(server, outage):
    warm = Registry(server.settings)
    expected = warm.as_json([AVRO])
    server.outage = outage
    with pytest.raises(RegistryError, match="the Schema Registry at"):
        Registry(server.settings).as_json([AVRO])
    assert warm.as_json([AVRO]) == expected


def test_no_error_shows_the_password(server, monkeypatch):
    wrong = RegistrySettings(url=server.settings.url, username="dseta", password=f"not-{PASSWORD}")
    with pytest.raises(RegistryError, match="check its username and password") as refused:
        Registry(wrong).as_json([AVRO])
    monkeypatch.setenv("DSETA_KAFKA__SCHEMA_REGISTRY__URL", f"http://dseta:{PASSWORD}@127.0.0.1:{server.server_port}")
    with pytest.raises(InputError, match="not in the url") as in_url:
        load_settings()
    assert PASSWORD not in f"{refused.value} {in_url.value} {wrong!r}"


def test_a_reader_waits_for_the_registry_and_its_topic_does_not_seem_read(server, brokers, city, monkeypatch):
    monkeypatch.setattr(topic_reader, "REGISTRY_RETRY_S", 0)
    cluster = Cluster(brokers, city, KafkaSettings(schema_registry=server.settings))
    cluster.ensure_topics("trips")
    send(cluster, "trips", [AVRO])
    server.outage = 503, {}
    with closing(topic_reader.TopicReader(cluster, "trips")) as reader:
        reader.start(0, 0)
        eventually(lambda: reader.read(()) is None and reader.fault)
        assert reader.positions() == {}
        server.outage = None
        assert DECODER.trips(reader.read(()).values).rows["trip_id"].to_list() == ["t"]
        assert (reader.fault, reader.positions()) == (None, {f"{city}.trips/0": 1})
