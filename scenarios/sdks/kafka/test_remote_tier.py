"""Kafka's clients on events that are only in the remote tier."""

import pytest
from confluent_kafka import TopicPartition

from kafka_clients import TOPIC, send, take, texts
from waiting import PATIENCE_SECONDS, wait_for

ACCOUNTS = [f"--tier={name}=scratch" for name in ("first", "second", "third")]
LIMITS = ["--tier-chunk-size=2KiB", "--tier-local-size=0", "--regions=east,west"]


def values(name, count=5):
    """Five of them fill a chunk."""
    return [f"{name}-{number}".ljust(500, ".") for number in range(count)]


def settle(emulator):
    wait_for(lambda: emulator.run("tier", "list")["settled"], "tiering")
    return emulator.run("tier", "chunks", TOPIC)


def asked(emulator, what):
    return sum(account["requests"][what] for account in emulator.run("tier", "list")["accounts"])


@pytest.mark.parametrize("cache", ["64MiB", "0"])
def test_read_committed_asks_only_for_the_transaction_indexes_that_exist(start, cache):
    emulator, kafka = start(*ACCOUNTS, *LIMITS, f"--tier-cache-size={cache}")
    producer, kept = kafka.producer(transactional_id="shop"), []
    producer.init_transactions(PATIENCE_SECONDS)
    for number in range(12):
        producer.begin_transaction()
        send(producer, *values(number))
        if number in (3, 7):
            producer.abort_transaction()
        else:
            producer.commit_transaction()
            kept += values(number)
    chunks = settle(emulator)
    assert len(chunks) >= 11
    assert not any(chunk["local"] for chunk in chunks)

    emulator.run("geo", "failover", "--to", "west", "--forced")
    assert len(texts(kafka.reader(isolation_level="read_uncommitted"), 60)) == 60
    assert asked(emulator, "transaction_index_fetches") == 0
    assert texts(kafka.reader(isolation_level="read_committed"), 50) == kept
    assert asked(emulator, "transaction_index_fetches") == 2
    assert asked(emulator, "position_index_fetches") == len(chunks)
    assert asked(emulator, "failures") == 0


def test_a_time_in_a_remote_chunk_is_found_and_read_from_without_an_error(start):
    emulator, kafka = start(*ACCOUNTS, *LIMITS)
    producer = kafka.producer()
    for number in range(6):
        send(producer, *values(number))
        emulator.run("clock", "advance", "1s")
    settle(emulator)
    events = take(kafka.reader(), 30)
    emulator.run("tier", "set", "--cache-size", "1MiB")
    for account in ("first", "second", "third"):
        emulator.run("tier", "fault", account, "--delay", "200ms")

    wanted = TopicPartition(TOPIC, 0, events[10].timestamp()[1])
    [found] = kafka.consumer().offsets_for_times([wanted], PATIENCE_SECONDS)
    assert found.offset == 10
    assert texts(kafka.reader(10), 20) == [
        value for number in range(2, 6) for value in values(number)
    ]
    assert not [entry for entry in emulator.run("journal")["entries"] if entry["kind"] == "refused"]
