"""One log, written by Kafka and read by the Event Hubs SDK, and the reverse."""

import json
from urllib.request import urlopen

import pytest
from azure.eventhub import EventData
from azure.eventhub.amqp import AmqpAnnotatedMessage

from clients import Sdk, bodies
from kafka_clients import send, take


@pytest.fixture
def sdk(namespace, kafka):
    with Sdk(namespace.connection_string) as clients:
        yield clients


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_the_sdk_reads_what_kafka_wrote(kafka, sdk, codec):
    values = [letter * 300 for letter in "abc"]
    producer = kafka.producer(compression_type=codec, linger_ms=1000)
    send(producer, *values, key="shop", headers=[("n", b"1"), ("n", b"2"), ("empty", None)])
    events = sdk.read(3)
    assert bodies(events) == values
    assert [event.sequence_number for event in events] == [0, 1, 2]
    assert events[0].properties == {b"n": b"2", b"empty": None}
    assert events[0].raw_amqp_message.annotations[b"x-opt-kafka-key"] == b"shop"
    assert events[0].partition_key == b"shop"
    enqueued = round(events[0].enqueued_time.timestamp() * 1000)
    assert take(kafka.reader(), 1)[0].timestamp()[1] == enqueued
    assert bodies(sdk.read(2, starting_position=events[0].offset)) == values[1:]


def test_kafka_reads_what_the_sdk_wrote(kafka, sdk):
    event = EventData("hello")
    event.properties = {"text": "abc", "number": 1000, "flag": True, "raw": b"\x00\x01"}
    event.message_id, event.content_type, event.correlation_id = "m-1", "text/plain", "dropped"
    in_parts = AmqpAnnotatedMessage(data_body=[b"in ", b"parts"])
    sdk.producer().send_batch([event, in_parts], partition_id="0")
    first, second = take(kafka.reader(), 2)
    assert (first.offset(), first.key(), first.value()) == (0, None, b"hello")
    assert first.headers() == [
        ("message-id", b"m-1"),
        ("content-type", b"text/plain"),
        ("text", b"\xa1\x03abc"),
        ("number", b"\x71\x00\x00\x03\xe8"),
        ("flag", b"\x56\x01"),
        ("raw", b"\x00\x01"),
    ]
    assert (second.offset(), second.value()) == (1, b"in parts")
    assert first.timestamp()[1] == round(sdk.read(1)[0].enqueued_time.timestamp() * 1000)


def test_a_partition_key_becomes_the_kafka_key(kafka, sdk):
    sdk.send("keyed", partition_key="shop")
    consumer = kafka.consumer()
    consumer.subscribe(["orders"])
    assert take(consumer, 1)[0].key() == b"shop"


def test_kafka_keeps_nulls_and_repeated_headers_and_the_sdk_survives_them(kafka, sdk):
    producer, headers = kafka.producer(), [("b", b"1"), ("a", None), ("b", b"")]
    send(producer, None, key=b"", headers=headers)
    send(producer, b"", b"last")
    null, empty = take(kafka.reader(), 2)
    assert (null.key(), null.value(), null.headers()) == (b"", None, headers)
    assert (empty.key(), empty.value()) == (None, b"")
    assert sdk.read(3)[2].body_as_str() == "last"


def test_the_sdk_never_sees_a_marker(kafka, sdk, namespace):
    kafka.run("librdkafka", "transact", "first", "aborted", "last")
    events = sdk.read(3)
    assert bodies(events) == ["first", "aborted", "last"]
    assert [event.sequence_number for event in events] == [0, 2, 4]
    assert namespace.run("backlog", "orders", "--partition", "0", "--after", "0")["backlog"] == 2


def test_the_console_finds_what_kafka_wrote(kafka, namespace):
    producer = kafka.producer(compression_type="zstd", linger_ms=1000)
    send(producer, "hay" * 99, "needle", "straw" * 99, key="shop")
    query = f"search=needle&namespace={namespace.name}"
    with urlopen(f"{namespace.emulator.ready['http']}/api/v1/hubs/orders/events?{query}") as page:
        [event] = json.load(page)["events"]
    assert event["sequence"] == 1
