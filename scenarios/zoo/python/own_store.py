"""One instance that reads every partition and keeps its own positions, in files or in blobs."""

import json
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from azure.core.exceptions import AzureError, ResourceNotFoundError
from azure.eventhub import EventData, PartitionContext
from azure.eventhub.extensions.checkpointstoreblob._vendor.storage.blob import ContainerClient

from common import VARIANT, choose, log, read_position, write_position
from eventhubs import EARLIEST, LATEST, blob_settings, close_on_sigterm, connect, handle, on_error

# The SDK takes text for an offset and an integer for a sequence number, and starts after it.
Position = str | int


def load_offset(partition: str) -> Position:
    return read_position(partition) or EARLIEST


def save_offset(partition: str, event: EventData) -> None:
    write_position(partition, event.offset)


def load_number(partition: str) -> Position:
    saved = read_position(partition)
    return int(saved) if saved else EARLIEST


def save_number(partition: str, event: EventData) -> None:
    write_position(partition, event.sequence_number)


def save_next_number(partition: str, event: EventData) -> None:
    write_position(partition, (event.sequence_number or 0) + 1)


@cache
def container() -> Any:
    return ContainerClient.from_connection_string(*blob_settings(), retry_total=0)


def load_blob(partition: str) -> Position:
    while True:
        try:
            saved = container().download_blob(f"positions/{partition}.json").readall()
            return str(json.loads(saved)["offset"])
        except ResourceNotFoundError:
            return EARLIEST
        except AzureError as error:
            log("cannot load the position:", type(error).__name__)
            if VARIANT == "outage-as-empty":
                return LATEST
            time.sleep(0.5)


def save_blob(partition: str, event: EventData) -> None:
    position = json.dumps({"offset": event.offset})
    try:
        container().upload_blob(f"positions/{partition}.json", position, overwrite=True)
    except AzureError as error:
        log("the next event will save the position:", type(error).__name__)


STORES: dict[str, tuple[Callable[[str], Position], Callable[[str, EventData], None]]] = {
    "own-file": (load_offset, save_offset),
    "own-blob": (load_blob, save_blob),
    # One bug each.
    "own-file-saved-first": (load_offset, save_offset),
    "own-blob-saved-first": (load_blob, save_blob),
    "outage-as-empty": (load_blob, save_blob),
    "own-sequence-number": (load_number, save_number),
    "off-by-one": (load_number, save_next_number),
}


def main() -> None:
    load, save = choose(STORES)

    def on_event(context: PartitionContext, event: EventData | None) -> None:
        if not event:
            return
        if VARIANT.endswith("saved-first"):
            save(context.partition_id, event)
            handle(context, event, 0.02)
        else:
            handle(context, event, 0.02)
            save(context.partition_id, event)

    client = connect()
    positions = {partition: load(partition) for partition in client.get_partition_ids()}
    close_on_sigterm(client)
    client.receive(on_event, on_error=on_error, starting_position=positions)


if __name__ == "__main__":
    main()
