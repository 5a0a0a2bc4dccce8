"""Micro-batches, as Spark makes them. It asks where each partition ends, opens a reader only if
there is something new, and keeps its place in a file."""

import signal
import threading

from azure.eventhub import EventData, PartitionContext
from azure.eventhub.exceptions import EventHubError

from common import VARIANT, choose, log, read_position, write_position
from eventhubs import EARLIEST, connect, handle, on_error


def read_range(partition: str, after: str, last_number: int) -> str:
    """Returns the offset of the last event that it handled."""
    reader = connect()
    reached = after

    def on_event(context: PartitionContext, event: EventData | None) -> None:
        nonlocal reached
        if event:
            handle(context, event, 0.005)
            reached = str(event.offset)
        if not event or (event.sequence_number or 0) >= last_number:
            reader.close()

    reader.receive(
        on_event,
        on_error=on_error,
        partition_id=partition,
        starting_position=after,
        max_wait_time=5,
    )
    return reached


def main() -> None:
    choose(dict.fromkeys(["lazy", "lazy-saved-first"]))
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    with connect() as client:
        while not stopped.wait(0.5):
            try:
                ends = [client.get_partition_properties(p) for p in client.get_partition_ids()]
            except EventHubError as error:
                log("error:", repr(error))
                continue
            for end in ends:
                partition, after = end["id"], read_position(end["id"]) or EARLIEST
                if end["is_empty"] or end["last_enqueued_offset"] == after:
                    continue
                if VARIANT == "lazy-saved-first":
                    write_position(partition, end["last_enqueued_offset"])
                reached = read_range(partition, after, end["last_enqueued_sequence_number"])
                write_position(partition, reached)


if __name__ == "__main__":
    main()
