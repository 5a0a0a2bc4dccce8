"""Consumers that send an invoice to the hub `invoices` for each order, and print nothing."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from azure.eventhub import EventData, EventHubProducerClient, PartitionContext
from azure.eventhub.exceptions import EventHubError
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

from common import CONNECTION_STRING, VARIANT, choose, log
from eventhubs import EARLIEST, blob_settings, close_on_sigterm, connect, on_error

BUFFERED: dict[str, Any] = {
    "buffered_mode": True,
    "on_success": lambda _events, _partition: None,
    "on_error": lambda _events, _partition, error: log("error:", error),
    "max_wait_time": 0.05,
}
producer = EventHubProducerClient.from_connection_string(
    CONNECTION_STRING, eventhub_name="invoices", **(BUFFERED if VARIANT == "buffers-output" else {})
)


def send(orders: list[EventData]) -> None:
    ids = [json.loads(order.body_as_str())["id"] for order in orders]
    producer.send_batch([EventData(json.dumps({"invoice_for": id})) for id in ids])


def send_then_checkpoint(context: PartitionContext, orders: list[EventData]) -> None:
    # If this throws, the SDK closes the partition, and opens it again at the checkpoint.
    send(orders)
    context.update_checkpoint(orders[-1])


def checkpoint_then_send(context: PartitionContext, orders: list[EventData]) -> None:
    context.update_checkpoint(orders[-1])
    send(orders)


def swallows_send_errors(context: PartitionContext, orders: list[EventData]) -> None:
    with suppress(EventHubError):
        send(orders)
    context.update_checkpoint(orders[-1])


HANDLERS: dict[str, Callable[[PartitionContext, list[EventData]], None]] = {
    "forwards": send_then_checkpoint,
    # Its send only puts the events in a buffer.
    "buffers-output": send_then_checkpoint,
    "checkpoint-then-send": checkpoint_then_send,
    "swallows-send-errors": swallows_send_errors,
}


def main() -> None:
    handler = choose(HANDLERS)
    store: Any = BlobCheckpointStore.from_connection_string(*blob_settings())
    client = connect(store)
    close_on_sigterm(client)
    with producer:
        client.receive_batch(
            lambda context, orders: handler(context, orders) if orders else None,
            on_error=on_error,
            starting_position=EARLIEST,
            max_batch_size=50,
            max_wait_time=0.2,
        )


if __name__ == "__main__":
    main()
