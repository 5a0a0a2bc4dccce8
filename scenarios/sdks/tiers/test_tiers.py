"""Tiered storage in Azurite and in an S3 server, written and read back by the official SDK."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
from azure.eventhub import EventData
from azure.eventhub.extensions.checkpointstoreblob._vendor.storage.blob import (
    ContainerClient,
    generate_account_sas,
)
from hubsim import Emulator

import storage_servers
from clients import HUB, Sdk, bodies
from waiting import wait_for

THREE = storage_servers.ACCOUNTS[:3]


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with storage_servers.azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture
def container():
    return f"tier-{uuid.uuid4().hex}"


@pytest.fixture
def location(azurite, container):
    return lambda name, port=None: f"{azurite.connection_string(name, port)};Container={container}"


def tiered(accounts, *flags):
    """Each batch of `send` fills a chunk, and every copied chunk loses its local file."""
    limits = ["--tier-chunk-size", "4KiB", "--tier-local-size", "0"]
    tiers = [f"--tier={name}={where}" for name, where in accounts.items()]
    return Emulator("--hub", f"{HUB}:1", "--regions", "east,west", *limits, *tiers, *flags)


def texts(first, end):
    return [f"{number:0500}" for number in range(first, end)]


def send(emulator, first, end):
    with Sdk(emulator.connection_string) as sdk:
        producer = sdk.producer()
        for start in range(first, end, 10):
            producer.send_batch([EventData(text) for text in texts(start, start + 10)])
            emulator.run("clock", "advance", "1s")


def read(emulator, count, **options):
    with Sdk(emulator.connection_string) as sdk:
        return sdk.read(count, **options)


def status(emulator, holds=lambda found: found["settled"]):
    return wait_for(lambda: holds(found := emulator.run("tier", "list")) and found, "tiering")


def held(found):
    return [account["chunks"] for account in found["accounts"]]


def blobs(azurite, account, container):
    client = ContainerClient.from_connection_string(azurite.connection_string(account), container)
    return set(client.list_blob_names())


def test_three_accounts_are_read_back_after_a_failover_and_never_searched(
    azurite, container, location
):
    with tiered({name: location(name) for name in THREE}) as emulator:
        send(emulator, 0, 100)
        assert held(status(emulator)) == [3, 3, 3]
        chunks = emulator.run("tier", "chunks", HUB)
        assert not any(chunk["local"] for chunk in chunks)

        emulator.run("geo", "failover", "--to", "west", "--forced")
        before = len(azurite.requests(container))
        events = read(emulator, 100)
        assert bodies(events) == texts(0, 100)
        # Azurite's own log: an index and a block of each chunk, from its own account, and no more.
        expected = [("GET", chunk["account"], f"/{chunk['object']}", 206) for chunk in chunks]
        assert sorted(azurite.requests(container)[before:]) == sorted(expected * 2)
        assert not any("comp=list" in rest for _, _, rest, _ in azurite.requests(container))

        between = events[55].enqueued_time + timedelta(milliseconds=500)
        for position, first in [(34, 35), (events[47].offset, 48), (between, 60)]:
            emulator.run("tier", "set", "--cache-size", "1MiB")
            found = read(emulator, 100 - first, starting_position=position)
            assert bodies(found) == texts(first, 100)


def test_draining_and_a_crash_leave_exactly_the_objects_on_record(
    azurite, container, location, tmp_path
):
    allowed = f"--tier-allow=http://127.0.0.1:{azurite.port}/fourth"
    emulator = tiered({name: location(name) for name in THREE}, "--data", tmp_path, allowed)
    try:
        send(emulator, 0, 100)
        status(emulator)
        signature = generate_account_sas(
            "fourth", azurite.key, "sco", "rwdlc", datetime.now(UTC) + timedelta(hours=1)
        )
        endpoint = f"BlobEndpoint=http://127.0.0.1:{azurite.port}/fourth;Container={container}"
        emulator.run("tier", "add", "fourth", f"{endpoint};SharedAccessSignature={signature}")
        emulator.run("tier", "fault", "fourth", "--delay", "1h")
        emulator.run("tier", "drain", "first")
        wait_for(
            lambda: any(
                (method, account, code) == ("GET", "fourth", 200)
                for method, account, _, code in azurite.requests(container)
            ),
            "a copy that is written and not yet recorded",
        )
    finally:
        emulator.kill()

    with tiered({}, "--data", tmp_path) as emulator:
        assert held(status(emulator))[0] == 0
        chunks = emulator.run("tier", "chunks", HUB)
        for account in storage_servers.ACCOUNTS:
            on_record = {chunk["object"] for chunk in chunks if chunk["account"] == account}
            assert blobs(azurite, account, container) == on_record
        assert bodies(read(emulator, 100)) == texts(0, 100)


def test_a_throttling_account_delays_copies_and_reads_and_loses_nothing(azurite, location):
    with (
        storage_servers.Throttle(azurite.port) as throttle,
        tiered({"first": location("first", throttle.port)}) as emulator,
        Sdk(emulator.connection_string) as sdk,
    ):
        send(emulator, 0, 50)
        status(emulator)
        throttle.on = True
        send(emulator, 50, 100)
        found = status(emulator, lambda found: found["accounts"][0]["problem"])
        assert found["waiting_chunks"] == 5

        reader = sdk.reader()
        wait_for(
            lambda: "'first' is not available" in str(emulator.run("journal")), "a refused read"
        )
        assert reader.events == []
        throttle.on = False
        assert bodies(reader.take(100)) == texts(0, 100)
        assert held(status(emulator)) == [9]


def test_a_missing_blob_is_reported_by_account_and_name(azurite, container, location):
    with tiered({"second": location("second")}) as emulator, Sdk(emulator.connection_string) as sdk:
        send(emulator, 0, 20)
        status(emulator)
        [chunk] = emulator.run("tier", "chunks", HUB)
        connection = azurite.connection_string("second")
        ContainerClient.from_connection_string(connection, container).delete_blob(chunk["object"])
        expected = f"object '{chunk['object']}' in the storage account 'second' is missing"
        # This SDK attaches again without telling the application.
        reader = sdk.reader()
        wait_for(lambda: expected in str(emulator.run("journal")), "a refused read")
        assert reader.events == []
        assert expected in emulator.run("tier", "list")["accounts"][0]["problem"]


def test_s3_takes_gives_back_and_deletes_chunks(tmp_path):
    with storage_servers.s3(tmp_path, "tier") as bucket, tiered({"s3": bucket}) as emulator:
        send(emulator, 0, 50)
        assert held(status(emulator)) == [4]
        assert len(list(tmp_path.glob("tier/*_object"))) == 4
        assert bodies(read(emulator, 50)) == texts(0, 50)
        emulator.run("hub", "purge", HUB)
        status(emulator)
        assert list(tmp_path.glob("tier/*_object")) == []
