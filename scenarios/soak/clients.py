"""The soak's official clients: librdkafka, and the Python SDK for AMQP. The argument is a role.

A producer reads `[partition, bodies, abort]` from each line of its input, sends that once, and
prints the outcome. The consumer prints `[partition, leader epoch, offset, body]` for each event.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal, Protocol

from azure.eventhub import EventData, EventHubProducerClient
from azure.eventhub.exceptions import EventHubError
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

Outcome = Literal["acknowledged", "aborted", "unknown"]

HUB = os.environ["EVENTHUB_NAME"]
CONNECTION_STRING = os.environ["EVENTHUB_CONNECTION_STRING"]
PATIENCE_SECONDS = 15
# The usual pauses would outlast the time between two kills.
KAFKA: dict[str, Any] = {
    "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
    "broker.address.family": "v4",
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "$ConnectionString",
    "sasl.password": CONNECTION_STRING,
    "reconnect.backoff.ms": 50,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
}


class Sender(Protocol):
    """One that raises is replaced by a new one."""

    def send(self, partition: int, bodies: list[str], abort: bool) -> Outcome: ...


class Amqp:
    def __init__(self) -> None:
        self._client = EventHubProducerClient.from_connection_string(
            CONNECTION_STRING, eventhub_name=HUB, retry_total=8, retry_backoff_factor=0.02
        )

    def send(self, partition: int, bodies: list[str], abort: bool) -> Outcome:
        events = [EventData(body) for body in bodies]
        try:
            self._client.send_batch(
                [*events], partition_id=str(partition), timeout=PATIENCE_SECONDS
            )
        except EventHubError:
            self._client.close()
            raise
        return "acknowledged"


class Idempotent:
    def __init__(self, **settings: str | int) -> None:
        own = {"enable.idempotence": True, "message.timeout.ms": PATIENCE_SECONDS * 1000}
        more = {name.replace("_", "."): value for name, value in settings.items()}
        self._producer = Producer(KAFKA | own | more)

    def send(self, partition: int, bodies: list[str], abort: bool) -> Outcome:
        errors: list[KafkaError | None] = []
        for body in bodies:
            self._producer.produce(
                HUB, body, partition=partition, on_delivery=lambda error, _: errors.append(error)
            )
        self._producer.flush()
        stored = sum(error is None for error in errors)
        return "acknowledged" if stored == len(bodies) else "unknown"


class Transactional(Idempotent):
    def __init__(self) -> None:
        super().__init__(
            transactional_id="soak",
            transaction_timeout_ms=PATIENCE_SECONDS * 1000,
            compression_type="lz4",
        )
        self._producer.init_transactions(PATIENCE_SECONDS)

    def send(self, partition: int, bodies: list[str], abort: bool) -> Outcome:
        self._producer.begin_transaction()
        if super().send(partition, bodies, abort) != "acknowledged" or abort:
            self._producer.abort_transaction(PATIENCE_SECONDS)
            return "aborted"
        self._producer.commit_transaction(PATIENCE_SECONDS)
        return "acknowledged"


def produce(make: Callable[[], Sender]) -> None:
    sender = None
    for line in sys.stdin:
        partition, bodies, abort = json.loads(line)
        outcome: Outcome = "aborted" if abort else "unknown"
        try:
            sender = sender or make()
            outcome = sender.send(partition, bodies, abort)
        # librdkafka's binding can wrap a fatal error in a SystemError.
        except (EventHubError, KafkaException, SystemError) as error:
            print(f"{time.time():.3f} starting afresh after {error!r}", file=sys.stderr)
            sender = None
        print(json.dumps(outcome), flush=True)


def consume() -> None:
    consumer = Consumer(
        KAFKA
        | {
            "group.id": "kafka",
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 500,
            "isolation.level": "read_committed",
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 500,
            "fetch.error.backoff.ms": 100,
        }
    )
    consumer.subscribe([HUB])
    parent = os.getppid()
    while os.getppid() == parent:
        # Not in batches: on finding a cut, librdkafka drops all that it has not yet handed over.
        event = consumer.poll(0.2)
        if event is None:
            continue
        if event.error():
            print(f"{time.time():.3f} {event.error()}", file=sys.stderr)
            continue
        body = (event.value() or b"").decode(errors="replace")
        place = [event.partition(), event.leader_epoch(), event.offset()]
        print(json.dumps([*place, body]), flush=True)


PRODUCERS: dict[str, Callable[[], Sender]] = {
    "amqp": Amqp,
    "idempotent": Idempotent,
    "transactional": Transactional,
}

if __name__ == "__main__":
    if sys.argv[1] == "consumer":
        consume()
    else:
        produce(PRODUCERS[sys.argv[1]])
