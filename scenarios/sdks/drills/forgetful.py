"""A planted fault: a processor that writes checkpoints, never reads them, and starts at the end.

It keeps the SDK's default timers, does not handle SIGTERM, and says what it processes.
With `--sound` it reads its checkpoints, and is otherwise the same.
"""

import os
import sys
from typing import Any

from azure.eventhub import EventData, EventHubConsumerClient, PartitionContext
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore


def on_event(context: PartitionContext, event: EventData | None) -> None:
    if event:
        # One write, so that the partitions' threads cannot mix their lines.
        sys.stdout.write(f"HUBSIM processed {context.partition_id} {event.offset}\n")
        if (event.sequence_number or 0) % 25 == 24:
            context.update_checkpoint(event)


store: Any = BlobCheckpointStore.from_connection_string(
    os.environ["BLOB_CONNECTION_STRING"], os.environ["BLOB_CONTAINER"]
)
if "--sound" not in sys.argv:
    store.list_checkpoints = lambda *_, **__: []

EventHubConsumerClient.from_connection_string(
    os.environ["EVENTHUB_CONNECTION_STRING"],
    os.environ["EVENTHUB_CONSUMER_GROUP"],
    eventhub_name=os.environ["EVENTHUB_NAME"],
    checkpoint_store=store,
).receive(on_event, starting_position="@latest")
