from datetime import UTC, datetime, timedelta

import pytest

from clients import HUB, bodies
from waiting import wait_for


def test_every_kind_of_position_starts_at_the_right_event(sdk):
    sdk.send("a")
    # Enqueued times have milliseconds. Each send opens a connection, which takes longer.
    sdk.send("b")
    sdk.send("c")
    a, b, c = sdk.read(3)
    assert a.enqueued_time < b.enqueued_time < c.enqueued_time
    # The SDK turns a time into milliseconds through a float, which can round it down.
    time_of_b = b.enqueued_time + timedelta(microseconds=500)

    def first(position, inclusive):
        events = sdk.read(1, starting_position=position, starting_position_inclusive=inclusive)
        return bodies(events)[0]

    for position in (b.offset, b.sequence_number, time_of_b):
        assert (first(position, True), first(position, False)) == ("b", "c"), position
    assert first(-1, False) == "a"


def test_latest_gives_only_what_is_sent_afterwards(sdk, namespace):
    sdk.send("before")
    reader = sdk.reader(starting_position="@latest")
    wait_for(lambda: namespace.journal("attached"), "the reader to attach")
    sdk.send("after")

    assert bodies(reader.take(1)) == ["after"]


def test_each_consumer_group_reads_everything(sdk):
    sdk.send("a", "b")

    for group in ("$Default", "audit", "AUDIT"):
        assert bodies(sdk.read(2, consumer=sdk.consumer(consumer_group=group))) == ["a", "b"]


@pytest.mark.parametrize("partitions", [2])
def test_hub_and_partition_properties(sdk):
    sdk.send("a", "b", "c", partition_id="0")
    last = sdk.read(3)[-1]
    consumer = sdk.consumer()

    hub = consumer.get_eventhub_properties()
    assert (hub["eventhub_name"], hub["partition_ids"]) == (HUB, ["0", "1"])
    assert abs(datetime.now(UTC) - hub["created_at"]) < timedelta(minutes=10)
    assert consumer.get_partition_properties("0") == {
        "eventhub_name": HUB,
        "id": "0",
        "beginning_sequence_number": 0,
        "last_enqueued_sequence_number": 2,
        "last_enqueued_offset": last.offset,
        "last_enqueued_time_utc": last.enqueued_time,
        "is_empty": False,
    }
    unused = consumer.get_partition_properties("1")
    assert unused["is_empty"]
    assert (unused["last_enqueued_sequence_number"], unused["last_enqueued_offset"]) == (-1, "-1")


def test_a_tracking_reader_learns_of_the_last_enqueued_event(sdk):
    sdk.send("a", "b", "c")
    reader = sdk.reader(track_last_enqueued_event_properties=True)
    last = reader.take(3)[-1]

    assert reader.last_enqueued["sequence_number"] == 2
    assert reader.last_enqueued["offset"] == last.offset
    assert reader.last_enqueued["enqueued_time"] == last.enqueued_time
    assert reader.last_enqueued["retrieval_time"] >= last.enqueued_time
