"""An application on the SDK's event processor, which checkpoints after every event.

It takes its settings from the environment, prints a line of JSON for each event and error,
and stops cleanly on SIGTERM. `--async` selects the asynchronous client.
"""

import asyncio
import json
import os
import signal
import sys
import threading
from typing import Any

import azure.eventhub
from azure.eventhub import EventData

CLIENT_OPTIONS: dict[str, Any] = {
    "conn_str": os.environ["EVENTHUB_CONNECTION_STRING"],
    "eventhub_name": os.environ["EVENTHUB_NAME"],
    "consumer_group": os.environ["EVENTHUB_CONSUMER_GROUP"],
    "load_balancing_interval": 0.5,
    "partition_ownership_expiration_interval": 3,
    "retry_backoff_factor": 0.1,
}
STORE = (os.environ["BLOB_CONNECTION_STRING"], os.environ["BLOB_CONTAINER"])


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def report_event(partition: str, event: EventData) -> None:
    report(
        partition=partition,
        sequence=event.sequence_number,
        offset=event.offset,
        body=event.body_as_str(),
    )


def report_error(error: Exception) -> None:
    report(error=f"{type(error).__name__}: {error}")


def run_synchronous() -> None:
    from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

    def on_event(context: azure.eventhub.PartitionContext, event: EventData | None) -> None:
        if event:
            report_event(context.partition_id, event)
            context.update_checkpoint(event)

    client = azure.eventhub.EventHubConsumerClient.from_connection_string(
        checkpoint_store=BlobCheckpointStore.from_connection_string(*STORE), **CLIENT_OPTIONS
    )
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=client.close).start())
    client.receive(on_event, on_error=lambda _, error: report_error(error), starting_position="-1")


async def run_asynchronous() -> None:
    from azure.eventhub.aio import EventHubConsumerClient, PartitionContext
    from azure.eventhub.extensions.checkpointstoreblobaio import BlobCheckpointStore

    async def on_event(context: PartitionContext, event: EventData | None) -> None:
        if event:
            report_event(context.partition_id, event)
            await context.update_checkpoint(event)

    async def on_error(_context: PartitionContext, error: Exception) -> None:
        report_error(error)

    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    store = BlobCheckpointStore.from_connection_string(*STORE)
    client = EventHubConsumerClient.from_connection_string(checkpoint_store=store, **CLIENT_OPTIONS)
    async with store, client:
        receiving = asyncio.create_task(
            client.receive(on_event, on_error=on_error, starting_position="-1")
        )
        await stop.wait()
    await receiving


if __name__ == "__main__":
    report(version=azure.eventhub.__version__)
    if "--async" in sys.argv:
        asyncio.run(run_asynchronous())
    else:
        run_synchronous()
