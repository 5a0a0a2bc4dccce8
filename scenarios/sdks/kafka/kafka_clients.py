"""The applications on each Kafka client as processes, and librdkafka's clients in this one."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from waiting import PATIENCE_SECONDS, wait_for

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "target" / "sdks"
TOPIC = "orders"
GROUP = "billing"
CLIENTS = ["java-3.9", "java-4", "librdkafka", "kafkajs"]


def command(client: str) -> list[str]:
    if client == "librdkafka":
        return [sys.executable, str(HERE / "application.py")]
    if client == "kafkajs":
        return ["node", str(HERE / "application.js")]
    jars = (CACHE / f"kafka-{client}.classpath").read_text().strip()
    quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *quick, quiet, "-cp", f"{CACHE / 'kafka-classes'}:{jars}", "Application"]


class Member:
    """An application that is consuming, and what it has printed."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.assigned = 0
        self.got: list[tuple[int, str]] = []
        self._process = process
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            match line.split():
                case ["assigned", count]:
                    self.assigned = int(count)
                case ["got", partition, value]:
                    self.got.append((int(partition), value))
                case _:
                    print(line, end="")

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(PATIENCE_SECONDS)
        self._listener.join()


class Kafka(ExitStack):
    """Makes clients for one bootstrap server and password, and closes them on exit."""

    def __init__(self, bootstrap: str, connection_string: str) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {
            "bootstrap.servers": bootstrap,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "$ConnectionString",
            "sasl.password": connection_string,
            "reconnect.backoff.max.ms": 200,
            "log_level": 0,
        }
        self._variables = os.environ | {
            "KAFKA_BOOTSTRAP_SERVERS": bootstrap,
            "EVENTHUB_CONNECTION_STRING": connection_string,
            "EVENTHUB_NAME": TOPIC,
            "EVENTHUB_CONSUMER_GROUP": GROUP,
        }
        self._admin: AdminClient | None = None

    def run(self, client: str, *arguments: str) -> None:
        argv = [*command(client), *arguments]
        subprocess.run(argv, env=self._variables, check=True, timeout=2 * PATIENCE_SECONDS)

    def member(self, client: str) -> Member:
        argv = [*command(client), "consume"]
        process = subprocess.Popen(argv, env=self._variables, stdout=subprocess.PIPE, text=True)
        self.callback(process.kill)
        return Member(process)

    def _with(self, options: dict[str, Any]) -> dict[str, Any]:
        return self.settings | {name.replace("_", "."): value for name, value in options.items()}

    @property
    def admin(self) -> AdminClient:
        self._admin = self._admin or AdminClient(self.settings)
        return self._admin

    def producer(self, **options: Any) -> Producer:
        return Producer(self._with(options))

    def consumer(self, **options: Any) -> Consumer:
        defaults = {"group_id": GROUP, "enable_auto_commit": False, "fetch_wait_max_ms": 100}
        consumer = Consumer(self._with(defaults | {"auto_offset_reset": "earliest"} | options))
        self.callback(consumer.close)
        return consumer

    def reader(self, offset: int = OFFSET_BEGINNING, **options: Any) -> Consumer:
        """A consumer of partition 0 that joins no group."""
        consumer = self.consumer(**options)
        consumer.assign([TopicPartition(TOPIC, 0, offset)])
        return consumer

    def send(self, *values: str, **options: Any) -> list[int]:
        return send(self.producer(**options), *values)

    def committed(self, partitions: int = 1) -> list[int]:
        asked = [TopicPartition(TOPIC, index) for index in range(partitions)]
        consumer = Consumer(self._with({"group_id": GROUP, "isolation_level": "read_uncommitted"}))
        try:
            return [found.offset for found in consumer.committed(asked, PATIENCE_SECONDS)]
        finally:
            consumer.close()


def send(producer: Producer, *values: str | bytes | None, **fields: Any) -> list[int]:
    """Sends to partition 0, and returns the offsets or raises the first error."""
    reports: list[Any] = []
    for value in values:
        producer.produce(
            TOPIC, value, partition=0, on_delivery=lambda *report: reports.append(report), **fields
        )
    if producer.flush(PATIENCE_SECONDS):
        raise TimeoutError("gave up waiting for acknowledgements")
    for error, _ in reports:
        if error:
            raise KafkaException(error)
    return [event.offset() for _, event in reports]


def take(consumer: Consumer, count: int) -> list[Any]:
    """The next `count` events. An error in their place is raised."""
    events: list[Any] = []

    def enough() -> bool:
        for event in consumer.consume(count - len(events), 0.1):
            if event.error():
                raise KafkaException(event.error())
            events.append(event)
        return len(events) == count

    wait_for(enough, f"{count} events")
    return events


def texts(consumer: Consumer, count: int) -> list[str]:
    return [event.value().decode() for event in take(consumer, count)]
