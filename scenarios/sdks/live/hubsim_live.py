"""A pytest plugin that stands in for Azure under Microsoft's live tests.

Their fixtures make hubs through Azure Resource Manager and get credentials from Microsoft's test
tools. Both are replaced here. Each worker has an emulator with strict auth, and the namespace's
host name leads to it on loopback, with TLS.
"""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import aiohttp.connector
import certifi
import pytest
from azure.identity import ManagedIdentityCredential
from azure.identity.aio import ManagedIdentityCredential as AsyncManagedIdentityCredential
from hubsim import Emulator

import loopback

NAMESPACE = "hubsim-live"
HOST = f"{NAMESPACE}.servicebus.windows.net"
ACCOUNT = "devstoreaccount1"
BLOB_HOST = f"{ACCOUNT}.blob.core.windows.net"
KEY_NAME, KEY = "RootManageSharedAccessKey", secrets.token_hex()

ports: dict[str, int] = {}
running: list[Emulator] = []


class Hubs:
    """The part of Resource Manager's `event_hubs` that the tests call."""

    def get(self, _group: str, _namespace: str, name: str) -> SimpleNamespace:
        hub = running[0].run("hub", "show", name)
        settings = {"partition_count": len(hub["partitions"]), "message_retention_in_days": 1}
        return SimpleNamespace(name=name, as_dict=lambda: settings)

    def create_or_update(
        self, group: str, namespace: str, name: str, hub: Mapping[str, Any]
    ) -> SimpleNamespace:
        exists = any(known["name"] == name for known in running[0].run("hub", "list"))
        days = hub.get("message_retention_in_days", 1)
        flags = [f"--partitions={hub['partition_count']}", f"--retention={days}d"]
        running[0].run("hub", "update" if exists else "create", name, *flags)
        return self.get(group, namespace, name)

    def delete(self, _group: str, _namespace: str, name: str) -> None:
        running[0].run("hub", "delete", name)


def resource_manager(*_: object, **__: object) -> SimpleNamespace:
    text = f"Endpoint=sb://{HOST}/;SharedAccessKeyName={KEY_NAME};SharedAccessKey={KEY}"
    keys = SimpleNamespace(primary_connection_string=text, key_name=KEY_NAME, primary_key=KEY)
    return SimpleNamespace(event_hubs=Hubs(), namespaces=SimpleNamespace(list_keys=lambda *_: keys))


def credential(is_async: bool = False) -> object:
    return AsyncManagedIdentityCredential() if is_async else ManagedIdentityCredential()


def provide(name: str, **members: object) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


loopback.confine(ports)
provide("azure.mgmt.eventhub", EventHubManagementClient=resource_manager)
provide("devtools_testutils", get_credential=credential, get_region_override=lambda region: region)


@pytest.fixture(scope="session", autouse=True)
def azure() -> Iterator[None]:
    os.environ["HUBSIM_KEY"] = f"{KEY_NAME}={KEY}"
    with Emulator("--auth", "strict", "--allow-host", BLOB_HOST) as emulator:
        running.append(emulator)
        for host, listener in [(HOST, "amqps"), (BLOB_HOST, "blob")]:
            ports[host] = int(emulator.ready[listener].rsplit(":", 1)[1])
        # Each library has its own place for what it trusts.
        ca_file = emulator.ready["ca_file"]
        certifi.where = lambda: ca_file
        aiohttp.connector._SSL_CONTEXT_VERIFIED.load_verify_locations(ca_file)
        os.environ.update(
            REQUESTS_CA_BUNDLE=ca_file,
            IDENTITY_ENDPOINT=emulator.ready["http"] + "/msi/token",
            IDENTITY_HEADER=os.environ["HUBSIM_KEY"],
            AZURE_STORAGE_ACCOUNT=ACCOUNT,
            AZURE_SUBSCRIPTION_ID="none",
            EVENTHUB_RESOURCE_GROUP="none",
            EVENT_HUB_NAMESPACE=NAMESPACE,
        )
        yield
