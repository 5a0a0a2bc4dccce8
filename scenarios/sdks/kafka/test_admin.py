"""Topics, settings, groups and offsets, as tools ask about them."""

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from hubsim_pytest import PATIENCE_SECONDS, wait_for
from kafka_clients import GROUP, TOPIC, send, take, texts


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
