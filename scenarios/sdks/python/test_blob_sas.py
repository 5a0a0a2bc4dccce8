"""Storage's shared access signatures under strict auth, as the SDK makes them."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from azure.core.exceptions import HttpResponseError
from azure.eventhub.extensions.checkpointstoreblob import BlobCheckpointStore
from azure.eventhub.extensions.checkpointstoreblob._vendor.storage import blob
from hubsim import Emulator

ACCOUNT, CONTAINER = "devstoreaccount1", "checkpoints"
WHERE = {"fully_qualified_namespace": "a", "eventhub_name": "b", "consumer_group": "$default"}


class Storage:
    def __init__(self, connection_string):
        fields = dict(part.split("=", 1) for part in connection_string.split(";") if part)
        self.url, self.key = fields["BlobEndpoint"], fields["AccountKey"]

    def sign(self, generate, *names, hours=1, **options):
        expiry = datetime.now(UTC) + timedelta(hours=hours)
        return generate(ACCOUNT, *names, account_key=self.key, expiry=expiry, **options)

    def container(self, sas, name=CONTAINER):
        return blob.ContainerClient.from_container_url(f"{self.url}/{name}?{sas}", retry_total=0)


@pytest.fixture(scope="module")
def storage():
    with Emulator("--auth", "strict", "--key", "admin=admin-secret") as emulator:
        storage = Storage(emulator.ready["blob_connection_string"])
        sas = storage.sign(blob.generate_account_sas, resource_types="c", permission="c")
        storage.container(sas).create_container()
        yield storage


def code_of(call, *arguments, **options):
    with pytest.raises(HttpResponseError) as refusal:
        call(*arguments, **options)
    assert refusal.value.status_code == 403
    return refusal.value.response.headers["x-ms-error-code"]


def test_a_container_s_sas_is_enough_for_a_checkpoint_store(storage):
    sas = storage.sign(blob.generate_container_sas, CONTAINER, permission="rwl")
    text = f"BlobEndpoint={storage.url};SharedAccessSignature={sas}"
    store = BlobCheckpointStore.from_connection_string(text, CONTAINER)
    store.update_checkpoint(WHERE | {"partition_id": "0", "offset": "8", "sequence_number": 1})
    assert [each["offset"] for each in store.list_checkpoints(*WHERE.values())] == ["8"]

    own, other = storage.container(sas), storage.container(sas, "other")
    assert code_of(own.create_container) == "AuthorizationFailure"
    assert code_of(own.delete_blob, "any") == "AuthorizationPermissionMismatch"
    assert code_of(other.upload_blob, "any", b"") == "AuthenticationFailed"


def test_a_blob_s_sas_reaches_only_that_blob_and_create_does_not_overwrite(storage):
    sas = storage.sign(blob.generate_blob_sas, CONTAINER, "a b/é", permission="rc")
    container = storage.container(sas)
    container.upload_blob("a b/é", b"once")
    assert container.download_blob("a b/é").readall() == b"once"
    overwritten = code_of(container.upload_blob, "a b/é", b"twice", overwrite=True)
    assert overwritten == "AuthorizationPermissionMismatch"
    assert code_of(container.upload_blob, "other", b"") == "AuthenticationFailed"


def test_an_account_s_sas_is_held_to_its_resource_types(storage):
    sas = storage.sign(blob.generate_account_sas, resource_types="o", permission="wl")
    storage.container(sas).upload_blob("by-account", b"")
    assert code_of(list, storage.container(sas).list_blobs()) == "AuthorizationResourceTypeMismatch"


def test_a_sas_that_is_altered_early_or_late_is_refused(storage):
    def sign(**options):
        return storage.sign(blob.generate_container_sas, CONTAINER, permission="l", **options)

    list(storage.container(sign()).list_blobs())
    early = sign(start=datetime.now(UTC) + timedelta(minutes=30))
    for sas in (re.sub(r"\bsp=l", "sp=rl", sign()), early, sign(hours=-1)):
        assert code_of(list, storage.container(sas).list_blobs()) == "AuthenticationFailed"
