"""What every Kafka client must be able to do."""

import pytest

from kafka_clients import CLIENTS, TOPIC, texts
from waiting import wait_for


def everywhere(*values):
    return [(partition, value) for partition in range(4) for value in values]


def send_everywhere(kafka, value):
    producer = kafka.producer()
    for partition in range(4):
        producer.produce(TOPIC, value, partition=partition)
    producer.flush()


@pytest.mark.parametrize("client", CLIENTS)
def test_a_group_rebalances_and_resumes_after_the_emulator_is_killed(start, client):
    # Long and repetitive, since librdkafka compresses only what gets smaller.
    a, b, c, d = (letter * 200 for letter in "abcd")
    _, kafka = start()
    first = kafka.member(client)
    kafka.run(client, "produce", a, b)
    wait_for(lambda: kafka.committed(4) == [2] * 4, "the first member's commits")

    second = kafka.member(client)
    wait_for(lambda: (first.assigned, second.assigned) == (2, 2), "the rebalance")
    send_everywhere(kafka, c)
    wait_for(lambda: kafka.committed(4) == [3] * 4, "both members' commits")
    first.stop()
    wait_for(lambda: second.assigned == 4, "the second member to take over")
    second.stop()
    assert sorted(first.got + second.got) == everywhere(a, b, c)
    assert [value for _, value in second.got] == [c, c]

    _, kafka = start()
    send_everywhere(kafka, d)
    resumed = kafka.member(client)
    wait_for(lambda: kafka.committed(4) == [4] * 4, "the commits after the restart")
    resumed.stop()
    assert sorted(resumed.got) == everywhere(d)


@pytest.mark.parametrize("client", CLIENTS)
def test_an_aborted_transaction_is_hidden_from_read_committed(kafka, client):
    member = kafka.member(client)
    values = ["first", "aborted", "second", "aborted-too", "last"]
    kafka.run(client, "transact", *values)
    wait_for(lambda: (0, "last") in member.got, "the last commit")
    assert [value for _, value in member.got] == ["first", "second", "last"]
    assert texts(kafka.reader(isolation_level="read_uncommitted"), 5) == values
