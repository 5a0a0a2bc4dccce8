"""One script of librdkafka calls. Each answer is reduced to what two brokers could agree on."""

import time
from collections.abc import Callable
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import KafkaException, TopicPartition, admin

PATIENCE = 60.0
TOPIC = "calls"


def result(futures: dict[Any, Any]) -> Any:
    [future] = futures.values()
    return future.result(PATIENCE)


def at(offset: int, partition: int = 0) -> list[TopicPartition]:
    return [TopicPartition(TOPIC, partition, offset)]


class Script:
    def __init__(self, server: str) -> None:
        self.settings: dict[str, Any] = {"bootstrap.servers": server, "log_level": 0}
        self.admin = admin.AdminClient(self.settings)
        self.answers: dict[str, str] = {}

    def ask(self, name: str, call: Callable[[], object]) -> None:
        try:
            self.answers[name] = repr(call())
        except KafkaException as error:
            self.answers[name] = error.args[0].name()

    def create(self, topic: str, partitions: int = 1, **options: Any) -> None:
        result(self.admin.create_topics([admin.NewTopic(topic, partitions, **options)]))
        while self.admin.list_topics(topic, PATIENCE).topics[topic].error:
            time.sleep(0.1)

    def producer(self, **options: Any) -> Any:
        named = {name.replace("_", "."): value for name, value in options.items()}
        return kafka.Producer(self.settings | named)

    def consumer(self, **options: Any) -> Any:
        options = {"group_id": "g", "enable_auto_commit": False} | options
        named = {name.replace("_", "."): value for name, value in options.items()}
        return kafka.Consumer(self.settings | {"auto.offset.reset": "error"} | named)

    def send(self, producer: Any, value: bytes | None, partition: int = 0, **fields: Any) -> object:
        reports: list[Any] = []
        fields["on_delivery"] = lambda *report: reports.append(report)
        producer.produce(TOPIC, value, partition=partition, **fields)
        producer.flush(PATIENCE)
        error, event = reports[0]
        return error.name() if error else event.offset()

    def read(
        self, start: list[TopicPartition], show: Callable[[Any], object], **options: Any
    ) -> object:
        """Everything up to the end of the partition, or the first error."""
        consumer, shown = self.consumer(enable_partition_eof=True, **options), []
        consumer.assign(start)
        while (event := consumer.poll(5)) is not None and not event.error():
            shown.append(show(event))
        consumer.close()
        return shown, event and event.error().name()

    def run(self) -> dict[str, str]:
        for part in (self.topics, self.events, self.groups, self.transactions):
            part()
        return self.answers

    def topics(self) -> None:
        ask, create, client = self.ask, self.create, self.admin
        resource = [admin.ConfigResource("topic", TOPIC)]

        def grow(count: int) -> object:
            return result(client.create_partitions([admin.NewPartitions(TOPIC, count)]))

        def setting(name: str) -> object:
            return result(client.describe_configs(resource))[name].value

        ask("create a topic", lambda: create(TOPIC, 2, config={"retention.ms": "-1"}))
        ask("create it again", lambda: create(TOPIC))
        ask("a name with a space", lambda: create("a b"))
        ask("a name that starts with an underscore", lambda: create("_schemas"))
        ask("a name that differs only in case", lambda: create(TOPIC.upper()))
        ask("no partitions", lambda: create("none", 0))
        ask("three replicas", lambda: create("three", replication_factor=3))
        ask("an unknown setting", lambda: create("odd", config={"colour": "red"}))
        ask("a bad setting", lambda: create("bad", config={"cleanup.policy": "burn"}))
        ask("add partitions", lambda: grow(3))
        ask("remove partitions", lambda: grow(1))
        for name in ("retention.ms", "cleanup.policy", "message.timestamp.type"):
            ask(f"the setting {name}", lambda name=name: setting(name))  # type: ignore[misc]
        ask("a missing topic", lambda: client.list_topics("gone", PATIENCE).topics["gone"].error)
        ask("delete a missing topic", lambda: result(client.delete_topics(["gone"])))

    def events(self) -> None:
        ask, read, producer = self.ask, self.read, self.producer(enable_idempotence=True)
        headers = [("a", b"1"), ("a", None)]
        ask("produce", lambda: self.send(producer, b"v", key=b"k", headers=headers, timestamp=1000))
        ask("produce a null", lambda: self.send(producer, None))
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            self.answers[codec] = repr(self.send(self.producer(compression_type=codec), b"z" * 99))
        large = self.producer(message_max_bytes=3_000_000)
        ask("produce 2 MB", lambda: self.send(large, b"x" * 2_000_000))
        ask("fetch", lambda: read(at(0), lambda e: (e.offset(), e.key(), e.value(), e.headers())))
        ask("fetch from the middle", lambda: read(at(4), lambda e: (e.offset(), e.leader_epoch())))
        ask("the producer's time", lambda: read(at(0), lambda e: e.timestamp()[1] == 1000))
        ask("fetch past the end", lambda: read(at(99), lambda e: e.offset()))
        consumer = self.consumer()
        ask("watermarks", lambda: consumer.get_watermark_offsets(at(0)[0], PATIENCE))
        ask("a time before all", lambda: consumer.offsets_for_times(at(1), PATIENCE)[0].offset)
        ask("a time after all", lambda: consumer.offsets_for_times(at(2**42), PATIENCE)[0].offset)
        ask("delete records", lambda: result(self.admin.delete_records(at(1))).low_watermark)

    def groups(self) -> None:
        ask, client, outsider = self.ask, self.admin, self.consumer()

        def state() -> object:
            group = result(client.describe_consumer_groups(["g"]))
            return group.state.name, group.partition_assignor, len(group.members)

        def listed() -> object:
            return [group.group_id for group in client.list_consumer_groups().result().valid]

        def commit(offset: int) -> object:
            return outsider.commit(offsets=at(offset), asynchronous=False)[0].offset

        ask("an offset never committed", lambda: outsider.committed(at(0), PATIENCE)[0].offset)
        ask("commit without joining", lambda: commit(3))
        ask("the committed offset", lambda: outsider.committed(at(0), PATIENCE)[0].offset)
        ask("describe a group with no members", state)
        ask("list a group with no members", listed)
        member = self.consumer(auto_offset_reset="earliest")
        member.subscribe([TOPIC])
        ask("resume from the commit", lambda: member.poll(PATIENCE).offset())
        ask("describe a live group", state)
        ask("list a live group", listed)
        ask("commit from outside a live group", lambda: commit(4))
        ask("delete a live group", lambda: result(client.delete_consumer_groups(["g"])))
        member.close()
        ask("delete a group", lambda: result(client.delete_consumer_groups(["g"])))
        ask("delete it again", lambda: result(client.delete_consumer_groups(["g"])))
        hasty = self.consumer(session_timeout_ms=1000, heartbeat_interval_ms=100)
        hasty.subscribe([TOPIC])
        ask("too short a session", lambda: hasty.poll(PATIENCE).error().name())

    def transactions(self) -> None:
        def read(level: str) -> object:
            return self.read(at(0, 1), lambda e: (e.offset(), e.value()), isolation_level=level)

        ask, producer = self.ask, self.producer(transactional_id="t")
        ask("take a transactional id", lambda: producer.init_transactions(PATIENCE))
        for ending in ("commit", "abort", "commit", None):
            producer.begin_transaction()
            self.send(producer, str(ending).encode(), 1)
            if ending:
                getattr(producer, f"{ending}_transaction")(PATIENCE)
        ask("read committed", lambda: read("read_committed"))
        ask("read uncommitted", lambda: read("read_uncommitted"))
        ask(
            "the last stable offset",
            lambda: self.consumer().get_watermark_offsets(at(0, 1)[0], PATIENCE),
        )
        self.producer(transactional_id="t").init_transactions(PATIENCE)
        ask("commit when fenced", lambda: producer.commit_transaction(PATIENCE))
        ask("read after the fencing", lambda: read("read_committed"))
        patient = self.producer(transactional_id="u", transaction_timeout_ms=1_000_000)
        ask("too long a transaction", lambda: patient.init_transactions(PATIENCE))
