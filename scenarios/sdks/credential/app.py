"""Sends, and lists its container, with `DefaultAzureCredential`. Only the CA is for hubsim."""

import os

from azure.eventhub import EventData, EventHubProducerClient
from azure.identity import DefaultAzureCredential
from azure.storage.blob import ContainerClient

env, credential = os.environ, DefaultAzureCredential()
with EventHubProducerClient(
    env["EVENTHUB_NAMESPACE"],
    env["EVENTHUB_NAME"],
    credential,
    connection_verify=env.get("HUBSIM_CA_FILE"),
) as producer:
    producer.send_event(EventData("hello"))
container = ContainerClient(env["BLOB_ACCOUNT_URL"], env["BLOB_CONTAINER"], credential)
print("sent", len(list(container.list_blobs())))
