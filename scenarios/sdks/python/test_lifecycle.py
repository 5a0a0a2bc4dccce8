"""What clients see when the emulator restarts, and when hubs change under them."""

import pytest
from azure.eventhub import EventData
from azure.eventhub.exceptions import EventHubError
from hubsim import Emulator

from clients import HUB, Sdk, bodies
from waiting import wait_for


@pytest.fixture
def asynchronous():
    """These tests are about the emulator, so one flavour of client is enough."""
    return False


def positions(events):
    return [(e.body_as_str(), e.sequence_number, e.offset, e.enqueued_time) for e in events]


@pytest.mark.parametrize("end", [Emulator.stop, Emulator.kill], ids=["sigterm", "sigkill"])
def test_acknowledged_events_survive_a_restart(tmp_path, end):
    flags = ["--data", tmp_path, "--hub", f"{HUB}:1"]
    with Emulator(*flags) as emulator, Sdk(emulator.connection_string) as sdk:
        sdk.send("a", "b")
        before = positions(sdk.read(2))
        sdk.producer().send_event(EventData("just acknowledged"))
        end(emulator)

    with Emulator(*flags) as emulator, Sdk(emulator.connection_string) as sdk:
        sdk.send("after")
        events = sdk.read(4)

    assert positions(events[:2]) == before
    assert bodies(events[2:]) == ["just acknowledged", "after"]
    assert [event.sequence_number for event in events] == [0, 1, 2, 3]


def test_a_namespace_made_while_running_survives_a_kill(tmp_path):
    with Emulator("--data", tmp_path) as first:
        namespace = first.create_namespace()
        namespace.create_hub(HUB, groups=["audit"])
        with Sdk(namespace.connection_string) as sdk:
            sdk.send("kept")
        first.kill()

    with Emulator("--data", tmp_path) as second:
        old_port, new_port = (e.ready["amqp"].rpartition(":")[2] for e in (first, second))
        with Sdk(namespace.connection_string.replace(f":{old_port}", f":{new_port}")) as sdk:
            assert bodies(sdk.read(1, consumer=sdk.consumer(consumer_group="audit"))) == ["kept"]


def test_an_open_producer_uses_added_partitions(sdk, namespace):
    producer = sdk.producer()
    producer.send_event(EventData("before"))
    namespace.run("hub", "update", HUB, "--partitions", "3")
    for _ in range(3):
        producer.send_event(EventData("after"))

    assert producer.get_partition_ids() == ["0", "1", "2"]
    assert bodies(sdk.read(2, partition_id="0")) == ["before", "after"]
    assert bodies(sdk.read(1, partition_id="1")) == ["after"]
    assert bodies(sdk.read(1, partition_id="2")) == ["after"]


def test_a_purge_empties_the_hub_and_sequence_numbers_go_on(sdk, namespace):
    sdk.send("a", "b")
    open_reader = sdk.reader()
    open_reader.take(2)
    namespace.run("hub", "purge", HUB)

    assert sdk.producer().get_partition_properties("0")["is_empty"]
    sdk.send("c")
    assert [(e.sequence_number, e.body_as_str()) for e in sdk.read(1)] == [(2, "c")]
    assert bodies(open_reader.take(3)) == ["a", "b", "c"]


def test_deleting_a_hub_fails_its_open_reader_and_producer(sdk, namespace):
    producer = sdk.producer()
    producer.send_event(EventData("a"))
    reader = sdk.reader(sdk.consumer(retry_total=0))
    reader.take(1)
    namespace.run("hub", "delete", HUB)

    wait_for(lambda: len(reader.errors) >= 2, "the detach, and the refusal of the next attach")
    reader.close()
    assert "was deleted" in str(reader.errors[0])
    assert "could not be found" in str(reader.errors[1])
    with pytest.raises(EventHubError, match="could not be found"):
        producer.send_event(EventData("b"))


def test_the_key_name_chooses_between_namespaces_on_one_port(emulator):
    namespaces = [emulator.create_namespace() for _ in range(2)]
    assert len({namespace.connection_string.split(";")[0] for namespace in namespaces}) == 1

    for namespace in namespaces:
        namespace.create_hub(HUB)
        with Sdk(namespace.connection_string) as sdk:
            sdk.send(namespace.name)
    for namespace in namespaces:
        with Sdk(namespace.connection_string) as sdk:
            assert bodies(sdk.read(1)) == [namespace.name]
            assert sdk.producer().get_partition_properties("0")["last_enqueued_offset"] == "0"
    with Sdk(emulator.connection_string) as sdk, pytest.raises(EventHubError, match="be found"):
        sdk.send("the default namespace has no such hub")
