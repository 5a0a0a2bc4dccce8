"""Consumers on confluent-kafka, which is librdkafka. The argument names the variant."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition

from common import CONNECTION_STRING, GROUP, HUB, choose, log, read_position, work, write_position

CONNECTION: dict[str, Any] = {
    "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "$ConnectionString",
    "sasl.password": CONNECTION_STRING,
}
SETTINGS: dict[str, Any] = {
    **CONNECTION,
    "group.id": GROUP,
    "auto.offset.reset": "earliest",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 300,
    "auto.commit.interval.ms": 500,
    "fetch.wait.max.ms": 100,
}
MANUAL = {"enable.auto.commit": False}
AUTO = {"enable.auto.commit": True}

stopped = threading.Event()


def handle(event: Message, seconds: float = 0) -> None:
    work(event.partition(), event.offset(), event.value() or b"", seconds)


def poll(consumer: Consumer) -> Iterator[list[Message]]:
    while not stopped.is_set():
        if events := [event for event in consumer.consume(100, 0.1) if not event.error()]:
            yield events


def subscribe(consumer: Consumer) -> Iterator[list[Message]]:
    consumer.subscribe([HUB])
    return poll(consumer)


def assign(consumer: Consumer) -> Iterator[list[Message]]:
    starts = {p: int(read_position(p) or OFFSET_BEGINNING) for p in partitions(consumer)}
    consumer.assign([TopicPartition(HUB, partition, at) for partition, at in starts.items()])
    return poll(consumer)


def partitions(consumer: Consumer) -> list[int]:
    return list(consumer.list_topics(HUB, timeout=30).topics[HUB].partitions)


def save(event: Message) -> None:
    write_position(event.partition(), (event.offset() or 0) + 1)


@contextmanager
def logging_errors() -> Iterator[None]:
    """A rebalance or a failover can refuse a call. The next round makes up for it."""
    try:
        yield
    except KafkaException as error:
        log("error:", error)


# Sound consumers.


def commit_after(consumer: Consumer) -> None:
    for events in subscribe(consumer):
        for event in events:
            handle(event)
        with logging_errors():
            consumer.commit(asynchronous=False)


def store_after(consumer: Consumer) -> None:
    for events in subscribe(consumer):
        for event in events:
            handle(event, 0.02)
            with logging_errors():
                consumer.store_offsets(event)


def own_offsets(consumer: Consumer) -> None:
    for events in assign(consumer):
        for event in events:
            handle(event, 0.02)
            save(event)


def lazy(consumer: Consumer) -> None:
    """Micro-batches, as Spark makes them: it lists offsets, and fetches only what is new."""
    while not stopped.wait(0.5):
        with logging_errors():
            for partition in partitions(consumer):
                first, end = consumer.get_watermark_offsets(TopicPartition(HUB, partition), 10)
                start = int(read_position(partition) or first)
                if start < end:
                    write_position(partition, read_range(consumer, partition, start, end))


def read_range(consumer: Consumer, partition: int, start: int, end: int) -> int:
    consumer.assign([TopicPartition(HUB, partition, start)])
    while start < end and (event := consumer.poll(5)) is not None and not event.error():
        handle(event, 0.005)
        start = (event.offset() or 0) + 1
    consumer.unassign()
    return start


# Consumers with one bug each.


def commit_first(consumer: Consumer) -> None:
    for events in subscribe(consumer):
        with logging_errors():
            consumer.commit(asynchronous=False)
        for event in events:
            handle(event)


def auto_commit(consumer: Consumer) -> None:
    # By default, librdkafka commits in the background whatever it has handed out.
    for events in subscribe(consumer):
        for event in events:
            handle(event, 0.02)


def hands_off(consumer: Consumer) -> None:
    with ThreadPoolExecutor(1) as worker:
        for events in subscribe(consumer):
            for event in events:
                worker.submit(handle, event, 0.02)


def own_offsets_saved_first(consumer: Consumer) -> None:
    for events in assign(consumer):
        for event in events:
            save(event)
            handle(event, 0.02)


CONSUMERS: dict[str, tuple[Callable[[Consumer], None], dict[str, bool]]] = {
    "commit-after": (commit_after, MANUAL),
    "id-markers": (commit_after, MANUAL),
    "no-markers": (commit_after, MANUAL),
    "store-after": (store_after, AUTO | {"enable.auto.offset.store": False}),
    "own-offsets": (own_offsets, MANUAL),
    "lazy": (lazy, MANUAL),
    "commit-first": (commit_first, MANUAL),
    "auto-commit": (auto_commit, AUTO),
    "hands-off": (hands_off, AUTO),
    "own-offsets-saved-first": (own_offsets_saved_first, MANUAL),
}

if __name__ == "__main__":
    consume, settings = choose(CONSUMERS)
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    with closing(Consumer(SETTINGS | settings)) as opened:
        consume(opened)
