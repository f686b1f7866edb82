"""Messages that are not plain JSON."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.sources.registry import avro, framed, registry
from lifecycle_pipeline_tests.support import define, select

pytestmark = pytest.mark.server
FIELDS = {"v": {"type": "decimal", "scale": 2}, "host": {"type": "text", "from": "place.host"}}
PLACE = {"type": "record", "name": "Place", "fields": [{"name": "host", "type": ["null", "string"]}]}
TIME = {"name": "t", "type": {"type": "long", "logicalType": "timestamp-micros"}}
PRICE = {"name": "v", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}}
NOON = datetime(2024, 1, 1, 12, 0, 0, 1, tzinfo=UTC)


def reading(*fields):
    return {"type": "record", "name": "Reading", "fields": [TIME, PRICE, *fields]}


SCHEMAS = {
    "/schemas/ids/1": {"schema": json.dumps(reading())},
    "/schemas/ids/10": {
        "schema": json.dumps(reading({"name": "place", "type": "Place"})),
        "references": [{"name": "Place", "subject": "a/place", "version": 3}],
    },
    "/subjects/a%2Fplace/versions/3": {"schema": json.dumps(PLACE)},
    "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/4": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
}
FIRST = framed(1, avro(reading(), {"t": NOON, "v": Decimal("123456789012345678.91")}))
JSON = b'{"t": "2024-01-01T12:00:00.000001Z", "v": 3}'


@pytest.fixture
def topic(store, monkeypatch):
    """Sends the messages, and defines the source with the keys."""
    monkeypatch.setenv("REGISTRY_PASSWORD", servers.PASSWORD)
    with servers.kafka() as (producer, brokers):

        def feed(*messages, **keys):
            for message in messages:
                producer.produce("cpu", message, partition=0)
            assert producer.flush(30) == 0
            define(store, fields=FIELDS, sources=[{"kind": "kafka", "brokers": brokers, "topics": "cpu"} | keys])

        yield feed


def rejected(store):
    kept = select(store, "SELECT reason, text FROM rejected ORDER BY line")
    return [bytes.fromhex(text) if "hex" in reason else text.encode() for reason, text in kept]


def test_what_is_no_object_is_counted_and_kept_whole(store, topic):
    bad = [b"\0\0\0\0\0\0", b"\0", b"\x1a", b"", b" \n", b"\xff\\xff\n\r", b"two\nlines\r", b'{"v":\n', b"[1]"]
    topic(*bad, JSON + b"\n", framed(7, JSON), b'{"t": "2024-01-01", "v": "a"}')
    [report] = lp.collect(store, "d")
    assert (report.rows, report.rejected, rejected(store)[:-1]) == (2, len(bad) + 1, bad)
    define(store, fields=FIELDS, input={"missing": ["a"]})
    lp.collect_rejected(store, "d")
    assert (lp.status(store)[0].accepted, rejected(store)) == (3, bad)


def test_avro_and_json_are_read_by_the_schema_that_each_names(store, topic):
    newer = avro(reading({"name": "place", "type": PLACE}), {"t": NOON, "v": Decimal(2), "place": {"host": "é\n"}})
    bad = [FIRST[:-1], FIRST + b"\0", framed(99, b"\2"), framed(4, b"\x08\1")]
    with registry(SCHEMAS) as url:
        topic(FIRST, *bad, framed(10, newer), framed(3, JSON), format="avro", schema_registry=url)
        lp.collect(store, "d")
    assert select(store, "SELECT t, v::VARCHAR, host FROM collected ORDER BY v") == [
        (NOON, "2.00", "é\n"),
        (NOON, "3.00", None),
        (NOON, "123456789012345678.91", None),
    ]
    assert rejected(store) == bad


def test_avro_waits_on_the_broker_until_it_can_be_read(store, topic, monkeypatch):
    with pytest.raises(DefinitionError, match="schema_registry"):
        topic(FIRST, FIRST, format="avro")
    with registry(SCHEMAS) as url, registry({}) as other:
        for keys, said in (
            ({}, "format: avro"),
            ({"schema_registry": other}, "neither as Avro nor JSON"),
            ({"schema_registry": f"{url}/wrong"}, "404"),
            ({"schema_registry": url.replace("reader", "nobody")}, "401"),
        ):
            topic(**keys)
            with pytest.raises(InputError, match=said):
                lp.collect(store, "d")
        topic(schema_registry=url)
        assert [(each.rows, each.rejected) for each in lp.collect(store, "d")] == [(2, 0)]
