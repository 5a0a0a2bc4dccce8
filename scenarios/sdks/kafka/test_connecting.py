"""Addresses, TLS, credentials and limits."""

import json

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from kafka_clients import TOPIC, Kafka, send, texts
from waiting import PATIENCE_SECONDS, wait_for

STRICT = ["--auth", "strict", "--key", "sender=s3cret:send", "--key", "admin=t0p"]


def advertised(kafka):
    [broker] = kafka.admin.list_topics(timeout=PATIENCE_SECONDS).brokers.values()
    return f"{broker.host}:{broker.port}"


def error_of(call, *arguments, **options):
    with pytest.raises(KafkaException) as refusal:
        call(*arguments, **options)
    return refusal.value.args[0].code()


def test_the_address_comes_from_the_flag_the_password_or_the_socket(start):
    emulator, kafka = start()
    bootstrap = emulator.ready["kafka"].replace("localhost", "127.0.0.1")
    assert advertised(kafka) == emulator.ready["amqp"]
    assert advertised(Kafka(bootstrap, "Endpoint=sb://localhost/")) == emulator.ready["kafka"]
    assert advertised(Kafka(bootstrap, "no endpoint")) == bootstrap
    _, kafka = start("--kafka-advertise", "127.0.0.1")
    assert advertised(kafka).startswith("127.0.0.1:")


def test_a_key_over_tls_and_a_token_are_held_to_their_rights(start):
    emulator, kafka = start(*STRICT)
    tls = {"security_protocol": "SASL_SSL", "ssl_ca_location": emulator.ready["ca_file"]}
    sender = Kafka(emulator.ready["kafka"], "SharedAccessKeyName=sender;SharedAccessKey=s3cret")
    with sender:
        sender.send("by key", **tls)
        assert error_of(texts, sender.reader(), 1) == KafkaError.TOPIC_AUTHORIZATION_FAILED

    token = emulator.run("token", "--jwt", "--key", "sender=s3cret")["token"]
    producer = Producer(
        {
            "bootstrap.servers": emulator.ready["kafka"],
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": emulator.ready["ca_file"],
            "sasl.mechanism": "OAUTHBEARER",
            "oauth_cb": lambda _: (token, 4e9),
        }
    )
    send(producer, "by token")
    assert texts(kafka.reader(), 2) == ["by key", "by token"]


def test_a_wrong_key_fails_the_login(start):
    emulator, _ = start(*STRICT)
    errors = []
    stranger = Kafka(emulator.ready["kafka"], "SharedAccessKeyName=sender;SharedAccessKey=wrong")
    producer = Producer(stranger.settings | {"error_cb": errors.append})
    wait_for(lambda: (producer.poll(0.1), errors)[1], "the refusal")
    assert errors[0].code() == KafkaError._AUTHENTICATION


def test_a_batch_over_the_limit_is_refused_and_a_tier_limits_compression(kafka, namespace):
    too_large = error_of(kafka.send, "x" * 1_046_529, message_max_bytes=2_000_000)
    assert too_large == KafkaError.MSG_SIZE_TOO_LARGE
    namespace.run("limits", "set", "--sku", "premium")
    not_gzip = error_of(kafka.send, "x" * 1000, compression_type="lz4")
    assert not_gzip == KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT
    assert kafka.send("x" * 1000, compression_type="gzip") == [0]
    assert namespace.run("hub", "show", TOPIC)["partitions"][0]["events"] == 1


def test_the_basic_tier_refuses_kafka_with_a_login_or_without(start):
    emulator, kafka = start("--sku", "basic")
    errors = []
    producer = Producer(kafka.settings | {"error_cb": errors.append})
    wait_for(lambda: (producer.poll(0.1), errors)[1], "the refusal")
    assert errors[0].code() == KafkaError._AUTHENTICATION
    assert "supported for Standard, Premium and Dedicated SKU only" in errors[0].str()

    with Kafka(emulator.ready["kafka"], "") as anonymous:
        anonymous.settings["security.protocol"] = "PLAINTEXT"
        assert error_of(anonymous.send, "refused") == KafkaError.TOPIC_AUTHORIZATION_FAILED
        assert error_of(anonymous.committed) == KafkaError.GROUP_AUTHORIZATION_FAILED
        assert anonymous.admin.list_topics(timeout=PATIENCE_SECONDS).topics == {}


def test_config_json_can_name_the_address(start, tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "Config.json"
    ours = {"KafkaAdvertise": "127.0.0.1"}
    config.write_text(json.dumps({"UserConfig": {"NamespaceConfig": {}}, "Hubsim": ours}))
    _, kafka = start("--config", config)
    assert advertised(kafka).startswith("127.0.0.1:")
