"""Producers of orders, with the SDK's default retries. The argument names the variant."""

import json
import os
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from azure.eventhub import EventData, EventHubProducerClient
from azure.eventhub.exceptions import EventHubError

from common import CONNECTION_STRING, HUB, choose, log
from database import Database

stopped = threading.Event()


def connect(**settings: Any) -> EventHubProducerClient:
    return EventHubProducerClient.from_connection_string(
        CONNECTION_STRING, eventhub_name=HUB, **settings
    )


def orders() -> Iterator[str]:
    while not stopped.wait(0.03):
        yield f"order-{uuid.uuid4().hex[:12]}"


def event(order: str) -> EventData:
    return EventData(json.dumps({"id": order}))


def claim(order: str) -> None:
    print(f"HUBSIM sent {order}\n", end="")


def try_to_send(producer: EventHubProducerClient, order: str) -> bool:
    try:
        producer.send_event(event(order))
    except EventHubError as error:
        log("error:", error)
        return False
    return True


def buffered(on_success: Callable[[str], None]) -> EventHubProducerClient:
    def accepted(events: list[EventData], _partition: str) -> None:
        for each in events:
            on_success(each.body_as_json()["id"])

    return connect(
        buffered_mode=True,
        on_success=accepted,
        on_error=lambda _events, _partition, error: log("error:", error),
    )


# Sound producers.


def sends_again() -> None:
    with connect() as producer:
        for order in orders():
            while not try_to_send(producer, order):
                pass
            claim(order)


def claims_on_success() -> None:
    with buffered(claim) as producer:
        for order in orders():
            producer.send_event(event(order))


def outbox(marks_first: bool = False) -> None:
    """Prints nothing. Its table says what it has sent."""
    database = Database("outbox (id text primary key, sent integer)")
    with connect() as producer:
        for new in orders():
            database.run("insert into outbox values (?, 0)", new)
            for (order,) in database.run("select id from outbox where sent = 0"):
                if marks_first:
                    database.run("update outbox set sent = 1 where id = ?", order)
                if try_to_send(producer, order):
                    database.run("update outbox set sent = 1 where id = ?", order)


# Producers with a bug.


def gives_up() -> None:
    with connect() as producer:
        for order in orders():
            try_to_send(producer, order)
            claim(order)


def takes_buffered_for_sent(flushes: bool) -> None:
    """It outlasts any refusal, so only a stop can lose an event."""
    producer = connect(
        buffered_mode=True,
        on_success=lambda _events, _partition: None,
        on_error=lambda events, _partition, _error: failed.extend(events),
    )
    failed: list[EventData] = []

    def send_again() -> None:
        while failed:
            producer.send_event(event(failed.pop().body_as_json()["id"]))

    for order in orders():
        send_again()
        producer.send_event(event(order))
        claim(order)
    while flushes:
        send_again()
        producer.flush()
        flushes = bool(failed)
    os._exit(0)


PRODUCERS: dict[str, Callable[[], None]] = {
    "sends-again": sends_again,
    "claims-on-success": claims_on_success,
    "outbox": outbox,
    "outbox-marks-first": lambda: outbox(marks_first=True),
    "gives-up": gives_up,
    "flushes": lambda: takes_buffered_for_sent(flushes=True),
    "never-flushes": lambda: takes_buffered_for_sent(flushes=False),
}

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    choose(PRODUCERS)()
