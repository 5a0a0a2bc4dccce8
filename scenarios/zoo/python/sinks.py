"""Consumers that write orders to a database, and print nothing. The argument names the variant."""

import json
import time
from collections.abc import Callable
from typing import Any

from azure.eventhub import EventData, PartitionContext
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

from common import VARIANT, choose
from database import Database
from eventhubs import EARLIEST, blob_settings, close_on_sigterm, connect, on_error

KEY = {"plain-insert": "", "dedupes-by-number": ", primary key (part, number)"}
COLUMNS = f"id text, part text, number bigint{KEY.get(VARIANT, ', primary key (id)')}"
STALE_AFTER = 250

database = Database(f"orders ({COLUMNS})")
newest: dict[str, int] = {}


def insert(context: PartitionContext, event: EventData, commit: bool = True) -> None:
    row = json.loads(event.body_as_str())["id"], context.partition_id, event.sequence_number
    database.run("insert into orders values (?, ?, ?) on conflict do nothing", *row, commit=commit)


def write_then_checkpoint(context: PartitionContext, events: list[EventData]) -> None:
    for event in events:
        insert(context, event, commit=event is events[-1])
    context.update_checkpoint(events[-1])


def slowly(context: PartitionContext, events: list[EventData]) -> None:
    time.sleep(0.1 * len(events))
    write_then_checkpoint(context, events)


def checkpoint_then_commit(context: PartitionContext, events: list[EventData]) -> None:
    for event in events:
        insert(context, event, commit=False)
    context.update_checkpoint(events[-1])
    database.run("select 1")


def sheds_backlog(context: PartitionContext, events: list[EventData]) -> None:
    """Takes what is far behind the partition's end, after a restart, for stale."""
    fresh = [e for e in events if (e.sequence_number or 0) > newest[context.partition_id]]
    if fresh:
        write_then_checkpoint(context, fresh)


HANDLERS: dict[str, Callable[[PartitionContext, list[EventData]], None]] = {
    "upsert": write_then_checkpoint,
    "slow-batches": slowly,
    # The bugs of these two are in the table's key.
    "plain-insert": write_then_checkpoint,
    "dedupes-by-number": write_then_checkpoint,
    "checkpoint-then-commit": checkpoint_then_commit,
    "sheds-backlog": sheds_backlog,
}


def main() -> None:
    handler = choose(HANDLERS)
    store: Any = BlobCheckpointStore.from_connection_string(*blob_settings())
    client = connect(store)
    if VARIANT == "sheds-backlog":
        is_a_restart = bool(database.run("select 1 from orders limit 1"))
        for partition in client.get_partition_ids():
            end = client.get_partition_properties(partition)["last_enqueued_sequence_number"]
            newest[partition] = end - STALE_AFTER if is_a_restart else -1
    close_on_sigterm(client)
    client.receive_batch(
        lambda context, events: handler(context, events) if events else None,
        on_error=on_error,
        starting_position=EARLIEST,
        max_batch_size=50,
        max_wait_time=0.2,
    )


if __name__ == "__main__":
    main()
