import json
import random
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pytest
from azure.eventhub import EventData
from azure.eventhub.amqp import AmqpAnnotatedMessage, AmqpMessageBodyType

from clients import bodies

PARTITION_OF_KEY = json.loads((Path(__file__).parents[1] / "partition-of-key.json").read_bytes())


def event_counts(client):
    return [
        client.get_partition_properties(partition)["last_enqueued_sequence_number"] + 1
        for partition in client.get_partition_ids()
    ]


def test_a_sent_event_comes_back(sdk):
    before = datetime.now(UTC).replace(microsecond=0)
    sdk.producer().send_event(EventData("hello"))

    [event] = sdk.read(1)
    assert event.body_as_str() == "hello"
    assert (event.sequence_number, event.offset, event.partition_key) == (0, "0", None)
    assert before <= event.enqueued_time <= datetime.now(UTC)


@pytest.mark.parametrize("partitions", [4])
def test_batches_sent_to_the_hub_take_turns_over_partitions(sdk):
    producer = sdk.producer()
    for _ in range(8):
        producer.send_batch([EventData("a"), EventData("b"), EventData("c")])

    assert event_counts(producer) == [6, 6, 6, 6]


@pytest.mark.parametrize("partitions", [3])
def test_a_batch_sent_to_a_partition_lands_there_in_order(sdk):
    sdk.send("a", "b", "c", partition_id="2")

    events = sdk.read(3, partition_id="2")
    assert [(e.sequence_number, e.body_as_str()) for e in events] == list(enumerate("abc"))
    assert event_counts(sdk.producer()) == [0, 0, 3]


@pytest.mark.parametrize("partitions", [4])
def test_keys_land_where_the_service_puts_them(sdk):
    producer = sdk.producer()
    for key in PARTITION_OF_KEY:
        producer.send_batch([EventData(key)], partition_key=key)

    found = {}
    for partition, count in enumerate(event_counts(producer)):
        for event in sdk.read(count, partition_id=str(partition)):
            assert event.partition_key.decode() == event.body_as_str()
            found[event.body_as_str()] = str(partition)
    assert found == PARTITION_OF_KEY


@pytest.mark.parametrize("partitions", [4])
def test_the_buffered_producer_chooses_the_partition_and_keeps_the_key(sdk):
    outcomes = []
    producer = sdk.producer(
        buffered_mode=True,
        on_success=sdk.handler(lambda _events, partition: outcomes.append(partition)),
        on_error=sdk.handler(lambda _events, _partition, error: outcomes.append(error)),
    )
    producer.send_event(EventData("buffered"), partition_key="7")
    producer.flush()

    assert outcomes == ["1"]
    assert PARTITION_OF_KEY["7"] != "1"
    [event] = sdk.read(1, partition_id="1")
    assert event.partition_key == b"7"


def test_properties_come_back_as_sent(sdk):
    sent = EventData("body")
    sent.message_id = "message-1"
    sent.correlation_id = "correlation-1"
    sent.content_type = "text/plain"
    sent.properties = {
        b"text": "Zürich".encode(),
        b"small": -7,
        b"fraction": 1.5,
        b"flag": True,
        b"nothing": None,
        b"id": uuid.UUID(int=42),
    }
    sdk.producer().send_batch([sent])

    [event] = sdk.read(1)
    assert event.properties == sent.properties
    assert event.message_id == "message-1"
    assert event.correlation_id == "correlation-1"
    assert event.content_type == "text/plain"


def test_every_kind_of_body_and_section_comes_back(sdk):
    producer = sdk.producer()
    producer.send_batch(
        [
            AmqpAnnotatedMessage(data_body=[b"\x00\xff", b"second"]),
            AmqpAnnotatedMessage(sequence_body=[[1, b"two"], [3.0]]),
            AmqpAnnotatedMessage(value_body={b"answer": [42, None]}),
            EventData(b""),
        ]
    )
    producer.send_event(
        AmqpAnnotatedMessage(
            value_body=1,
            header={"priority": 7},
            annotations={b"x-mine": b"kept"},
            delivery_annotations={b"x-hop": b"written last by this SDK"},
            footer={b"checksum": b"abc"},
        )
    )

    data, sequence, value, empty, full = (event.raw_amqp_message for event in sdk.read(5))
    assert (data.body_type, list(data.body)) == (AmqpMessageBodyType.DATA, [b"\x00\xff", b"second"])
    assert sequence.body_type == AmqpMessageBodyType.SEQUENCE
    assert list(sequence.body) == [[1, b"two"], [3.0]]
    assert (value.body_type, value.body) == (AmqpMessageBodyType.VALUE, {b"answer": [42, None]})
    assert b"".join(empty.body) == b""
    assert full.header.priority == 7
    assert full.annotations[b"x-mine"] == b"kept"
    assert full.footer == {b"checksum": b"abc"}


def test_a_sender_cannot_choose_its_events_position(sdk):
    forged = {b"x-opt-sequence-number": 77, b"x-opt-offset": b"7700"}
    sdk.producer().send_event(AmqpAnnotatedMessage(data_body=b"forwarded", annotations=forged))

    [event] = sdk.read(1)
    assert (event.sequence_number, event.offset) == (0, "0")


def test_events_of_nearly_a_megabyte_cross_many_frames_intact(sdk):
    payloads = [random.Random(seed).randbytes(1_040_000) for seed in range(2)]
    producer = sdk.producer()
    producer.send_event(EventData(payloads[0]))
    producer.send_batch([EventData(payloads[1])])

    assert producer.create_batch().max_size_in_bytes == 1_048_576
    assert [b"".join(event.body) for event in sdk.read(2)] == payloads


def test_a_backlog_far_larger_than_the_prefetch_arrives_in_order(sdk):
    texts = [str(number) for number in range(1500)]
    sdk.send(*texts)

    assert bodies(sdk.read(len(texts))) == texts
