import json
import os
import re
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest
from azure.core.credentials import AccessToken
from azure.eventhub import EventData, EventHubProducerClient, TransportType
from azure.eventhub.exceptions import AuthenticationError, ConnectError, EventHubError
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore
from hubsim import Emulator

from clients import HUB, Sdk, bodies
from waiting import PATIENCE_SECONDS, wait_for

HERE = Path(__file__).parent
RELEASES = HERE.parents[2] / "target/sdks"
ADMIN, SENDER, READER = "admin=admin-secret", "sender=send-secret", "reader=read-secret"
TRANSPORTS = ["Amqp", "AmqpOverWebsocket"]


def start_strict(monkeypatch, *flags):
    monkeypatch.setenv("HUBSIM_KEY", f"{ADMIN};{SENDER}:send;{READER}:listen")
    return Emulator("--auth", "strict", "--hub", f"{HUB}:1", *flags)


@pytest.fixture
def strict(monkeypatch):
    with start_strict(monkeypatch) as emulator:
        yield emulator


def with_key(emulator, key):
    name, secret = key.split("=")
    return with_credential(emulator, f"SharedAccessKeyName={name};SharedAccessKey={secret}")


def with_credential(emulator, credential):
    return f"Endpoint=sb://{emulator.ready['amqp']};{credential};UseDevelopmentEmulator=true"


def over_tls(emulator, transport):
    return {
        "custom_endpoint_address": f"sb://{emulator.ready['amqps']}",
        "transport_type": TransportType[transport],
        "connection_verify": emulator.ready["ca_file"],
    }


def round_trip(emulator, host, options, identity=ADMIN, release=""):
    """Nothing is inherited, and each variable that names a source of tokens leads to hubsim."""
    environment = {
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": emulator.ready["http"] + "/msi/token",
        "IDENTITY_HEADER": identity,
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": emulator.ready["http"],
        "PYTHONPATH": release and os.fspath(RELEASES / f"python-{release}"),
    }
    options = {"connection_verify": emulator.ready["ca_file"], **options}
    command = [sys.executable, HERE / "round_trip.py", host, HUB, json.dumps(options)]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_connection_string_without_the_emulator_flag_works(strict, asynchronous, transport):
    real = "Endpoint=sb://localhost/;SharedAccessKeyName=admin;SharedAccessKey=admin-secret"
    texts = ["small", "large" * 100_000]
    with Sdk(real, asynchronous, **over_tls(strict, transport)) as sdk:
        sdk.send(*texts)
        assert bodies(sdk.read(2)) == texts


def test_a_websocket_needs_no_tls(strict, asynchronous):
    options = over_tls(strict, "AmqpOverWebsocket") | {"connection_verify": None}
    with Sdk(strict.connection_string, asynchronous, **options) as sdk:
        sdk.send("plain")
        assert bodies(sdk.read(1)) == ["plain"]


def test_any_host_name_gets_a_certificate_that_passes_strict_checks(emulator):
    context = ssl.create_default_context(cafile=emulator.ready["ca_file"])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    address = ("127.0.0.1", int(emulator.ready["amqps"].rsplit(":")[1]))
    for name in ["eventhubs", "my_service.compose.test", "127.0.0.1"]:
        with context.wrap_socket(socket.create_connection(address), server_hostname=name) as tls:
            assert name in [value for _, value in tls.getpeercert()["subjectAltName"]]


def test_another_emulators_ca_is_not_trusted(strict, emulator):
    options = over_tls(strict, "Amqp") | {"connection_verify": emulator.ready["ca_file"]}
    secure = strict.connection_string.replace("UseDevelopmentEmulator=true;", "")
    with Sdk(secure, **options) as sdk, pytest.raises(ConnectError, match="CERTIFICATE_VERIFY"):
        sdk.send("lost")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_default_azure_credential_works_unchanged(strict, transport):
    options = {"transport_type": transport, "custom_endpoint_address": strict.ready["amqps"]}
    assert "5.15.1 received" in round_trip(strict, "localhost", options)


def test_a_managed_identity_has_only_its_keys_rights(strict):
    options = {"transport_type": "Amqp", "custom_endpoint_address": strict.ready["amqps"]}
    assert "'Listen' claim(s)" in round_trip(strict, "localhost", options, SENDER)
    assert "InvalidSignature" in round_trip(strict, "localhost", options, "sender=wrong")
    assert strict.run("hub", "show", HUB)["partitions"][0]["events"] == 1


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("release", ["5.11.7", "5.10.1"])
def test_releases_from_before_the_emulator_flag_work(monkeypatch, release, transport):
    # 5.10.1 knows no port but 5671, so the emulator gets a loopback address of its own.
    host = "127." + ".".join(str(byte) for byte in (os.getpid() | 0x400000).to_bytes(3))
    with start_strict(monkeypatch, "--bind", host, "--amqps-port", "5671") as emulator:
        options = {"transport_type": transport}
        if transport != "Amqp":
            options["custom_endpoint_address"] = f"sb://{host}:5671"
        assert f"{release} received" in round_trip(emulator, host, options, release=release)


def test_each_bad_credential_is_refused(strict, asynchronous):
    def signed(*flags):
        token = strict.run("token", *flags)["token"]
        return with_credential(strict, f"SharedAccessSignature={token}")

    for connection_string, reason in [
        (with_key(strict, "admin=wrong"), "InvalidSignature"),
        (with_key(strict, "nobody=admin-secret"), "InvalidSignature"),
        (signed("other"), "InvalidAudience"),
    ]:
        with Sdk(connection_string, asynchronous) as sdk, pytest.raises(AuthenticationError):
            sdk.send("lost")
        assert reason in strict.run("journal")["entries"][-1]["reason"]
    missing = Sdk(strict.connection_string, asynchronous, eventhub_name="missing", retry_total=0)
    with missing, pytest.raises(AuthenticationError):
        missing.send("lost")
    with Sdk(signed(HUB, "--key", SENDER), asynchronous) as sdk:
        sdk.send("kept")
    with Sdk(with_key(strict, READER), asynchronous) as sdk:
        with pytest.raises(EventHubError, match="'Send' claim"):
            sdk.send("lost")
        assert bodies(sdk.read(1)) == ["kept"]


def test_the_checkpoint_store_needs_the_accounts_key(strict, emulator):
    def store(account_key):
        text = re.sub("AccountKey=[^;]+", account_key, strict.ready["blob_connection_string"])
        return BlobCheckpointStore.from_connection_string(text, "checkpoints")

    where = {"fully_qualified_namespace": "a", "eventhub_name": "b", "consumer_group": "$default"}
    right = store(r"\g<0>")
    right._container_client.create_container(metadata={"a_b": "1", "a1": "2"})
    right.update_checkpoint(where | {"partition_id": "0", "offset": "8", "sequence_number": 1})
    assert [each["offset"] for each in right.list_checkpoints(*where.values())] == ["8"]
    well_known = re.search("AccountKey=[^;]+", emulator.ready["blob_connection_string"])[0]
    with pytest.raises(Exception, match="AuthenticationFailed"):
        store(well_known).list_checkpoints(*where.values())


class ShortTokens:
    """Hands out tokens that last seconds, and says that they last an hour."""

    def __init__(self, emulator):
        self.emulator = emulator

    def get_token(self, *_scopes, **_options):
        made = self.emulator.run("token", "--jwt", "--ttl", "8s")
        return AccessToken(made["token"], int(time.time()) + 3600)


def test_a_link_closes_when_its_token_expires_and_the_sdk_comes_back(strict):
    credential = ShortTokens(strict)
    with EventHubProducerClient("localhost", HUB, credential, **over_tls(strict, "Amqp")) as client:
        client.send_event(EventData("before"))
        wait_for(lambda: "ExpiredToken" in json.dumps(strict.run("journal")), "the link to close")
        client.send_event(EventData("after"))
    assert strict.run("hub", "show", HUB)["partitions"][0]["events"] == 2


def test_a_tier_limits_the_message_size_and_units_throttle(sdk, namespace):
    namespace.run("limits", "set", "--sku", "basic", "--units", "1")
    producer = sdk.producer(retry_total=0)
    assert producer.create_batch().max_size_in_bytes == 262_144
    batch = [EventData("")] * 8000
    with pytest.raises(EventHubError, match=r"being throttled\. Error code : 50002"):  # noqa: PT012
        for _ in range(20):
            producer.send_batch(batch)
