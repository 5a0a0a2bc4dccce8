"""Gives a release's stored data its Kafka state. The argument is the broker's address."""

import random
import sys
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition

TOPIC = "payments"
BROKER: dict[str, Any] = {"bootstrap.servers": sys.argv[1]}


def send(producer: Producer, label: str) -> None:
    """The filler does not compress away, so that a transaction spans chunks."""
    filler = random.Random(label).randbytes(300).hex()
    for value in (label, filler):
        producer.produce(TOPIC, value, key="card-7", partition=0, headers={"label": label})
    assert producer.flush(30) == 0


def transact(producer: Producer, label: str, offset: int) -> None:
    producer.begin_transaction()
    send(producer, f"{label} 1")
    send(producer, f"{label} 2")
    group = Consumer(BROKER | {"group.id": "in-transaction"}).consumer_group_metadata()
    producer.send_offsets_to_transaction([TopicPartition(TOPIC, 0, offset)], group)


till = Producer(BROKER | {"transactional.id": "till"})
till.init_transactions(30)
transact(till, "committed", 3)
till.commit_transaction(30)
transact(till, "aborted", 4)
till.abort_transaction(30)

for codec in ("gzip", "snappy", "lz4", "zstd", "none"):
    send(Producer(BROKER | {"enable.idempotence": True, "compression.type": codec}), codec)

ledger = Consumer(BROKER | {"group.id": "ledger"})
ledger.commit(offsets=[TopicPartition(TOPIC, 0, 2, "a note")], asynchronous=False)
