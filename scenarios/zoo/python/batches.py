"""The SDK's processor, with a handler that takes a batch. The argument names the variant."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from azure.eventhub import EventData, PartitionContext
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore

from common import choose
from eventhubs import EARLIEST, blob_settings, close_on_sigterm, connect, handle, on_error

Batch = list[EventData]

pool = ThreadPoolExecutor(8)


def handle_all(context: PartitionContext, events: Iterable[EventData]) -> None:
    for event in events:
        handle(context, event)


def handle_side_by_side(context: PartitionContext, lanes: Iterable[Batch]) -> None:
    """Returns when every lane is finished, and raises if one failed."""

    def run(lane: Batch) -> None:
        for event in lane:
            handle(context, event, random.uniform(0, 0.02))

    list(pool.map(run, lanes))


def split(events: Batch, lane_of: Callable[[EventData], object]) -> Iterable[Batch]:
    lanes = defaultdict(list)
    for event in events:
        lanes[lane_of(event)].append(event)
    return lanes.values()


# Sound handlers.


def in_order(context: PartitionContext, events: Batch) -> None:
    handle_all(context, events)
    context.update_checkpoint(events[-1])


def sorted_by_key(context: PartitionContext, events: Batch) -> None:
    handle_all(context, sorted(events, key=lambda event: event.partition_key or b""))
    context.update_checkpoint(events[-1])


def keys_in_parallel(context: PartitionContext, events: Batch) -> None:
    handle_side_by_side(context, split(events, lambda event: event.partition_key))
    context.update_checkpoint(events[-1])


def worker_pool(context: PartitionContext, events: Batch) -> None:
    handle_side_by_side(context, split(events, lambda event: hash(event.partition_key) % 3))
    context.update_checkpoint(events[-1])


# Handlers with one bug each.


def checkpoint_first(context: PartitionContext, events: Batch) -> None:
    context.update_checkpoint(events[-1])
    handle_all(context, events)


def checkpoint_in_loop(context: PartitionContext, events: Batch) -> None:
    for event in events:
        handle(context, event)
        # With no argument, the SDK checkpoints the last event of the batch.
        context.update_checkpoint()


def newest_first(context: PartitionContext, events: Batch) -> None:
    handle_all(context, reversed(events))
    context.update_checkpoint(events[-1])


def parallel_ignoring_keys(context: PartitionContext, events: Batch) -> None:
    handle_side_by_side(context, ([event] for event in events))
    context.update_checkpoint(events[-1])


def first_of_batch(context: PartitionContext, events: Batch) -> None:
    handle_all(context, events[:1])
    context.update_checkpoint(events[-1])


HANDLERS = {
    "batches": in_order,
    "sorted-by-key": sorted_by_key,
    "keys-in-parallel": keys_in_parallel,
    "worker-pool": worker_pool,
    "batch-checkpoint-first": checkpoint_first,
    "checkpoint-in-loop": checkpoint_in_loop,
    "newest-first": newest_first,
    "parallel-ignoring-keys": parallel_ignoring_keys,
    "first-of-batch": first_of_batch,
}


def main() -> None:
    handler = choose(HANDLERS)

    def on_batch(context: PartitionContext, events: Batch) -> None:
        if events:
            handler(context, events)

    client = connect(BlobCheckpointStore.from_connection_string(*blob_settings()))
    close_on_sigterm(client)
    client.receive_batch(
        on_batch,
        max_batch_size=50,
        max_wait_time=0.5,
        on_error=on_error,
        starting_position=EARLIEST,
    )


if __name__ == "__main__":
    main()
