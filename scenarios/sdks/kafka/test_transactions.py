from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event
from time import monotonic
from uuid import uuid4

import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from kafka_clients import TOPIC, send, texts
from waiting import PATIENCE_SECONDS, wait_for


def begun(kafka, name="shop", **options):
    producer = kafka.producer(transactional_id=name, **options)
    producer.init_transactions(PATIENCE_SECONDS)
    producer.begin_transaction()
    return producer


def send_offset(kafka, producer, offset):
    group = kafka.consumer().consumer_group_metadata()
    producer.send_offsets_to_transaction([TopicPartition(TOPIC, 0, offset)], group)


def stable_end(kafka):
    return kafka.consumer().get_watermark_offsets(TopicPartition(TOPIC, 0), PATIENCE_SECONDS)[1]


def test_offsets_take_effect_with_the_commit_and_not_with_an_abort(kafka):
    producer = begun(kafka)
    send_offset(kafka, producer, 5)
    producer.commit_transaction()
    producer.begin_transaction()
    send_offset(kafka, producer, 9)
    assert kafka.committed() == [5]
    producer.abort_transaction()
    assert kafka.committed() == [5]


def test_a_successor_fences_a_producer_and_aborts_its_transaction(kafka):
    old = begun(kafka)
    send(old, "zombie")
    new = begun(kafka)
    send(new, "successor")
    new.commit_transaction()
    with pytest.raises(KafkaException) as refusal:
        old.commit_transaction()
    assert refusal.value.args[0].code() == KafkaError._FENCED
    assert texts(kafka.reader(), 1) == ["successor"]


def test_an_open_transaction_holds_readers_back_until_it_times_out(kafka, namespace):
    producer = begun(kafka, transaction_timeout_ms=600_000)
    send(producer, "abandoned")
    kafka.send("plain")
    assert stable_end(kafka) == 0
    namespace.run("clock", "advance", "11m")
    assert texts(kafka.reader(), 1) == ["plain"]


def test_a_transaction_is_still_open_after_a_kill_and_can_be_committed(start):
    emulator, kafka = start()
    ports = [f"--{name}-port={emulator.ready[name].split(':')[1]}" for name in ("kafka", "amqp")]
    kafka.run("librdkafka", "transact", "aborted", "before")
    producer = begun(kafka)
    send(producer, "across")
    send_offset(kafka, producer, 7)

    start(*ports)
    assert (stable_end(kafka), kafka.committed()[0] < 0) == (4, True)
    send(producer, "after")
    producer.commit_transaction(PATIENCE_SECONDS)
    assert texts(kafka.reader(), 3) == ["before", "across", "after"]
    assert kafka.committed() == [7]


def test_a_forced_failover_aborts_a_transaction_whose_commit_it_cut(kafka, namespace):
    namespace.run("geo", "enable", "--regions", "east,west")
    producer = begun(kafka)
    send(producer, "replicated")
    namespace.run("geo", "pause")
    send(producer, "lost")
    producer.commit_transaction()
    namespace.run("geo", "failover", "--to", "west", "--forced")
    kafka.send("after")
    assert texts(kafka.reader(), 1) == ["after"]


@pytest.mark.parametrize("tiered", [False, True], ids=["lost-index", "remote"])
def test_an_abort_is_found_in_a_later_chunk(start, tmp_path, tmp_path_factory, tiered):
    account = f"far=dir:{tmp_path_factory.mktemp('far')}"
    local = "0" if tiered else "1GiB"
    flags = ["--tier", account, "--tier-chunk-size", "64KiB", "--tier-local-size", local]
    emulator, kafka = start(*flags)
    producer, large = begun(kafka), "x" * 70_000
    for _ in range(3):
        send(producer, "aborted " + large)
    producer.abort_transaction()
    for _ in range(3):
        kafka.send("kept " + large)
    if tiered:
        wait_for(lambda: len(list(tmp_path.rglob("*.chunk"))) == 1, "the chunks to move")
    emulator.stop()
    for index in tmp_path.rglob("*.index"):
        index.unlink()

    _, kafka = start(*flags)
    reader = kafka.reader(fetch_message_max_bytes=1000)
    assert [text.split()[0] for text in texts(reader, 3)] == ["kept"] * 3


def test_a_purge_does_not_save_a_transaction_from_a_failover(kafka, namespace):
    namespace.create_hub("side")
    namespace.run("geo", "enable", "--regions", "east,west", "--paused")
    producer = begun(kafka)
    send(producer, "lost")
    producer.produce("side", "purged")
    send_offset(kafka, producer, 5)
    producer.commit_transaction()
    namespace.run("hub", "purge", "side")
    namespace.run("geo", "failover", "--to", "west", "--forced")
    kafka.send("after")
    assert (texts(kafka.reader(), 1), kafka.committed()[0] < 0) == (["after"], True)


def test_a_forced_failover_never_leaves_half_a_transaction(kafka, namespace):
    partitions = range(200)
    namespace.create_hub("wide", len(partitions))
    namespace.run("geo", "enable", "--regions", "east,west", "--delay", "1s")
    commits, stop = [], Event()

    def transact():
        while not stop.is_set():
            with suppress(KafkaException):
                producer = begun(kafka, linger_ms=0)
                while not stop.is_set():
                    name = uuid4().hex
                    for partition in partitions:
                        producer.produce("wide", name, partition=partition)
                    producer.commit_transaction(PATIENCE_SECONDS)
                    commits.append(monotonic())
                    producer.begin_transaction()

    def is_copied(index):
        return len(commits) > index and commits[-1] > commits[index] + 1

    with ThreadPoolExecutor() as pool:
        transacting = pool.submit(transact)
        try:
            for region in ["west", "east"] * 3:
                wait_for(partial(is_copied, len(commits)), "commits to be copied")
                namespace.run("geo", "failover", "--to", region, "--forced")
                namespace.run("geo", "delay", "1s")
        finally:
            stop.set()
        transacting.result()

    begun(kafka).abort_transaction()
    reader, seen, ended = kafka.consumer(enable_partition_eof=True), Counter(), set()
    reader.assign([TopicPartition("wide", index, OFFSET_BEGINNING) for index in partitions])
    while len(ended) < len(partitions):
        message = reader.poll(PATIENCE_SECONDS)
        ended.update([message.partition()] if message.error() else [])
        seen.update([] if message.error() else [message.value()])
    assert set(seen.values()) == {len(partitions)}
    assert len(seen) < len(commits), "no failover cut a commit"
