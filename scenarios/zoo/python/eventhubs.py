"""What the applications on azure-eventhub share. PYTHONPATH chooses the SDK's release."""

import os
import signal
import threading
from typing import Any

from azure.eventhub import CheckpointStore, EventData, EventHubConsumerClient, PartitionContext

from common import CONNECTION_STRING, GROUP, HUB, VARIANT, log, work

EARLIEST, LATEST = "-1", "@latest"
SHORT_TIMERS: dict[str, Any] = {
    "load_balancing_interval": 0.5,
    "partition_ownership_expiration_interval": 3,
    "retry_backoff_factor": 0.1,
}


def connect(store: CheckpointStore | None = None) -> EventHubConsumerClient:
    timers = {} if VARIANT == "default-timers" else SHORT_TIMERS
    return EventHubConsumerClient.from_connection_string(
        CONNECTION_STRING, GROUP, eventhub_name=HUB, checkpoint_store=store, **timers
    )


def blob_settings() -> tuple[str, str]:
    return os.environ["BLOB_CONNECTION_STRING"], os.environ["BLOB_CONTAINER"]


def close_on_sigterm(client: EventHubConsumerClient) -> None:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=client.close).start())


def handle(context: PartitionContext, event: EventData, seconds: float = 0) -> None:
    work(context.partition_id, event.offset, event.body_as_str(), seconds)


def on_error(_context: PartitionContext, error: Exception) -> None:
    log("error:", repr(error))
