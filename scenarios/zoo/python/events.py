"""The SDK's processor, with a handler that takes one event. The argument names the variant."""

import atexit
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from azure.eventhub import EventData, PartitionContext
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

from common import OUTPUTS, VARIANT, choose, crash, first_time, log
from eventhubs import EARLIEST, LATEST, blob_settings, close_on_sigterm, connect, handle, on_error
from sqlite_store import SqliteCheckpointStore

counts: Counter[str] = Counter()
checkpointed_at: dict[str, float] = {}
highest: dict[str, int] = {}
worker = ThreadPoolExecutor(1)
room = threading.Semaphore(50)
buffer: deque[tuple[PartitionContext, EventData]] = deque()
flushing = threading.Lock()


def number(event: EventData) -> int:
    return event.sequence_number or 0


def is_bad(context: PartitionContext, event: EventData) -> bool:
    return (context.partition_id, number(event)) == ("0", 7)


def parse(context: PartitionContext, event: EventData) -> None:
    if is_bad(context, event):
        raise ValueError("cannot parse this order")


def flush() -> None:
    with flushing:
        while buffer:
            handle(*buffer.popleft())


def flush_every_second() -> None:
    while True:
        time.sleep(1)
        flush()


# Sound handlers.


def every_event(context: PartitionContext, event: EventData, seconds: float = 0) -> None:
    handle(context, event, seconds)
    context.update_checkpoint(event)


def by_count(context: PartitionContext, event: EventData, every: int) -> None:
    handle(context, event)
    counts[context.partition_id] += 1
    if counts[context.partition_id] % every == 0:
        context.update_checkpoint(event)


def by_time(context: PartitionContext, event: EventData) -> None:
    handle(context, event)
    now = time.monotonic()
    if now - checkpointed_at.setdefault(context.partition_id, now) >= 2:
        context.update_checkpoint(event)
        checkpointed_at[context.partition_id] = now


def thread_checkpoints(context: PartitionContext, event: EventData) -> None:
    room.acquire()
    worker.submit(every_event, context, event, 0.02).add_done_callback(lambda _: room.release())


def crashes_once(context: PartitionContext, event: EventData) -> None:
    if is_bad(context, event) and first_time():
        crash()
    every_event(context, event)


def throws_once(context: PartitionContext, event: EventData) -> None:
    # The SDK closes the partition, and opens it again at the checkpoint.
    if is_bad(context, event) and first_time():
        raise TimeoutError("the database did not answer")
    every_event(context, event)


# Handlers with one bug each.


def checkpoint_first(context: PartitionContext, event: EventData) -> None:
    context.update_checkpoint(event)
    handle(context, event)


def hands_off(context: PartitionContext, event: EventData) -> None:
    worker.submit(handle, context, event, 0.02)
    context.update_checkpoint(event)


def buffers(context: PartitionContext, event: EventData) -> None:
    buffer.append((context, event))
    context.update_checkpoint(event)


def drops_one_in_seven(context: PartitionContext, event: EventData) -> None:
    if number(event) % 7 != 3:
        handle(context, event)
    context.update_checkpoint(event)


def drops_all(context: PartitionContext, event: EventData) -> None:
    context.update_checkpoint(event)


def swallows_error(context: PartitionContext, event: EventData) -> None:
    try:
        parse(context, event)
        handle(context, event)
    except ValueError as error:
        log("ignored:", error)
    context.update_checkpoint(event)


def always_crashes(context: PartitionContext, event: EventData) -> None:
    if is_bad(context, event):
        crash()
    every_event(context, event)


def always_throws(context: PartitionContext, event: EventData) -> None:
    parse(context, event)
    every_event(context, event)


def dedupes_by_number(context: PartitionContext, event: EventData) -> None:
    # A forced failover gives the same numbers to new events.
    if number(event) > highest.get(context.partition_id, -1):
        handle(context, event)
        highest[context.partition_id] = number(event)
    context.update_checkpoint(event)


HANDLERS: dict[str, Callable[[PartitionContext, EventData], None]] = {
    **dict.fromkeys(["every-event", "default-timers", "sqlite", *OUTPUTS], every_event),
    "every-25": partial(by_count, every=25),
    "every-100": partial(by_count, every=100),
    "every-2s": by_time,
    "slow": partial(every_event, seconds=0.04),
    "never-checkpoints": handle,
    "worker-checkpoints": thread_checkpoints,
    "crashes-once": crashes_once,
    "throws-once": throws_once,
    "checkpoint-first": checkpoint_first,
    "hands-off": hands_off,
    "buffers": buffers,
    "drops-one-in-seven": drops_one_in_seven,
    "drops-all": drops_all,
    "swallows-error": swallows_error,
    "always-crashes": always_crashes,
    "always-throws": always_throws,
    "dedupes-by-number": dedupes_by_number,
    # The bugs of these two are in main.
    "starts-at-end": every_event,
    "ignores-checkpoints": every_event,
}


def main() -> None:
    handler = choose(HANDLERS)
    store: Any = BlobCheckpointStore.from_connection_string(*blob_settings())
    start = EARLIEST
    match VARIANT:
        case "sqlite":
            store = SqliteCheckpointStore()
        case "buffers":
            threading.Thread(target=flush_every_second, daemon=True).start()
            atexit.register(flush)
        case "starts-at-end":
            start = LATEST
        case "ignores-checkpoints":
            stored = store.list_checkpoints
            store.list_checkpoints = lambda *hub: [c | {"offset": LATEST} for c in stored(*hub)]

    def on_event(context: PartitionContext, event: EventData | None) -> None:
        if event:
            handler(context, event)

    client = connect(store)
    close_on_sigterm(client)
    client.receive(on_event, on_error=on_error, starting_position=start)


if __name__ == "__main__":
    main()
