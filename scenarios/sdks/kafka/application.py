"""An ordinary application on librdkafka. Those on the other clients take the same commands.

    produce VALUE...    sends each value to each of four partitions, compressed
    transact VALUE...   a transaction for each, on partition 0; those named abort* are aborted
    consume             reads committed events in a group, until it is told to stop

It finds its broker, topic and group in the variables that a drill sets.
"""

import os
import signal
import sys
import threading
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

TOPIC = os.environ["EVENTHUB_NAME"]
SETTINGS: dict[str, Any] = {
    "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "$ConnectionString",
    "sasl.password": os.environ["EVENTHUB_CONNECTION_STRING"],
}


def produce(*values: str) -> None:
    for partition, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        producer = Producer(SETTINGS | {"compression.type": codec, "enable.idempotence": True})
        for value in values:
            producer.produce(TOPIC, value, partition=partition)
        producer.flush()


def transact(*values: str) -> None:
    producer = Producer(SETTINGS | {"transactional.id": "application"})
    producer.init_transactions()
    for value in values:
        producer.begin_transaction()
        producer.produce(TOPIC, value, partition=0)
        producer.flush()
        if value.startswith("abort"):
            producer.abort_transaction()
        else:
            producer.commit_transaction()


def consume() -> None:
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    consumer = Consumer(
        SETTINGS
        | {
            "group.id": os.environ["EVENTHUB_CONSUMER_GROUP"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 300,
        }
    )
    consumer.subscribe([TOPIC], on_assign=lambda _, held: print("assigned", len(held), flush=True))
    while not stopped.is_set():
        events = [event for event in consumer.consume(500, 0.1) if not event.error()]
        for event in events:
            print("got", event.partition(), (event.value() or b"").decode(), flush=True)
        try:
            if events:
                consumer.commit(asynchronous=False)
        except KafkaException as error:
            print("not committed:", error, file=sys.stderr)
    consumer.close()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["produce", *values]:
            produce(*values)
        case ["transact", *values]:
            transact(*values)
        case _:
            consume()
