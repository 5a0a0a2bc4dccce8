"""Topics, settings, groups and offsets, as tools ask about them."""

from urllib.request import urlopen

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from kafka_clients import GROUP, TOPIC, send, take, texts
from waiting import PATIENCE_SECONDS, wait_for


def result(futures):
    [future] = futures.values()
    return future.result(PATIENCE_SECONDS)


def error_of(futures):
    with pytest.raises(KafkaException) as refusal:
        result(futures)
    return refusal.value.args[0].code()


def test_a_topic_is_made_grown_described_and_deleted_as_a_hub(kafka, namespace):
    admin, config = kafka.admin, {"retention.ms": "3600000", "segment.bytes": "1000"}
    result(admin.create_topics([NewTopic("made", 2, 3, config=config)]))
    result(admin.create_partitions([NewPartitions("made", 5)]))
    hub = namespace.run("hub", "show", "made")
    assert (len(hub["partitions"]), hub["retention"]) == (5, "1h")
    assert set(admin.list_topics(timeout=PATIENCE_SECONDS).topics) == {"made", TOPIC}
    described = result(admin.describe_configs([ConfigResource("topic", "made")]))
    assert {name: described[name].value for name in config} == config

    assert error_of(admin.create_topics([NewTopic("made", 1)])) == KafkaError.TOPIC_ALREADY_EXISTS
    assert error_of(admin.create_topics([NewTopic("a b", 1)])) == KafkaError.TOPIC_EXCEPTION
    assert (
        error_of(admin.create_partitions([NewPartitions("made", 4)]))
        == KafkaError.INVALID_PARTITIONS
    )
    result(admin.delete_topics(["made"]))
    assert error_of(admin.delete_topics(["made"])) == KafkaError.UNKNOWN_TOPIC_OR_PART


@pytest.mark.parametrize(("policy", "first"), [("compact", "old"), ("delete", "new")])
def test_only_a_compacted_topic_never_expires(kafka, namespace, policy, first):
    config = {"cleanup.policy": policy, "message.timestamp.type": "CreateTime"}
    result(kafka.admin.delete_topics([TOPIC]))
    result(kafka.admin.create_topics([NewTopic(TOPIC, 1, config=config)]))
    send(kafka.producer(), "old", timestamp=1234)
    namespace.run("clock", "advance", "30days")
    send(kafka.producer(), "new", timestamp=1234)
    [event] = take(kafka.reader(offset=0), 1)
    assert (event.value().decode(), event.timestamp()[1]) == (first, 1234)


def test_offsets_are_found_by_time(kafka, namespace):
    kafka.send("early")
    namespace.run("clock", "advance", "1h")
    kafka.send("late")
    late = take(kafka.reader(), 2)[1].timestamp()[1]
    consumer = kafka.consumer()
    asked = [[TopicPartition(TOPIC, 0, time)] for time in (0, late - 1, late, late + 1)]
    found = [consumer.offsets_for_times(one, PATIENCE_SECONDS)[0].offset for one in asked]
    assert found == [0, 1, 1, 2]


def test_a_group_is_listed_described_and_deleted(kafka):
    admin, member = kafka.admin, kafka.member("librdkafka")
    kafka.send("one")
    wait_for(lambda: kafka.committed() == [1], "the commit")
    assert [group.group_id for group in admin.list_consumer_groups().result().valid] == [GROUP]
    [described] = result(admin.describe_consumer_groups([GROUP])).members
    assert len(described.assignment.topic_partitions) == 4
    assert error_of(admin.delete_consumer_groups([GROUP])) == KafkaError.NON_EMPTY_GROUP
    member.stop()
    result(admin.delete_consumer_groups([GROUP]))
    assert kafka.committed()[0] < 0


def test_a_static_member_takes_its_old_place_without_waiting(kafka):
    # Were the first one's place not its own, the second would wait out a five-minute session.
    static = {"group_instance_id": "host-1", "session_timeout_ms": 300_000}
    kafka.send("one")
    for _ in range(2):
        consumer = kafka.consumer(**static)
        consumer.subscribe([TOPIC])
        assert texts(consumer, 1) == ["one"]
        consumer.close()
    [member] = result(kafka.admin.describe_consumer_groups([GROUP])).members
    assert member.group_instance_id == "host-1"


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_the_older_way_to_change_settings_resets_those_it_leaves_out(kafka, namespace):
    config = {"retention.ms": "3600000", "segment.bytes": "1000"}
    result(kafka.admin.create_topics([NewTopic("made", 1, config=config)]))
    replacement = ConfigResource("topic", "made", set_config={"cleanup.policy": "compact"})
    result(kafka.admin.alter_configs([replacement]))
    described = result(kafka.admin.describe_configs([ConfigResource("topic", "made")]))
    assert described["cleanup.policy"].value == "compact"
    assert "segment.bytes" not in described
    assert namespace.run("hub", "show", "made")["retention"] == "7days"


def test_backlog_counts_from_a_committed_offset_and_keeps_kinds_of_group_apart(kafka, namespace):
    def backlog(flag, group=GROUP):
        return namespace.run("backlog", TOPIC, "--partition", "0", flag, group)["backlog"]

    namespace.run("group", "create", TOPIC, GROUP)
    kafka.send("a", "b", "c", "d", "e")
    kafka.consumer().commit(offsets=[TopicPartition(TOPIC, 0, 2)], asynchronous=False)
    assert backlog("--kafka-group") == 3
    with pytest.raises(RuntimeError, match="no reader and no checkpoint"):
        backlog("--group")
    with pytest.raises(RuntimeError, match=f"those in use: {GROUP}"):
        backlog("--kafka-group", "other")
    with urlopen(f"{namespace.emulator.ready['http']}/metrics") as metrics:
        labels = f'"{namespace.name}",hub="{TOPIC}",group="{GROUP}",protocol="kafka",partition="0"'
        assert f"{labels}}} 3\n" in metrics.read().decode()
