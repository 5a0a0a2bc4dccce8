"""Sends an event and reads it back as production code would: TLS and `DefaultAzureCredential`.

    round_trip.py HOST HUB OPTIONS_AS_JSON

It is a program of its own because the credential reads its variables from the process, and so
that it can run on old releases of the SDK.
"""

import json
import sys
from typing import Any

import azure.eventhub
from azure.eventhub import EventData, EventHubConsumerClient, EventHubProducerClient, TransportType
from azure.identity import DefaultAzureCredential

import loopback

# Several frames, TLS records and WebSocket messages.
BODY = "0123456789" * 30_000


def main(host: str, hub: str, options: dict[str, Any]) -> None:
    loopback.confine()
    options["transport_type"] = TransportType[options["transport_type"]]
    credential = DefaultAzureCredential()
    with EventHubProducerClient(host, hub, credential, retry_total=0, **options) as producer:
        producer.send_batch([EventData(BODY)])
    consumer = EventHubConsumerClient(host, hub, "$Default", credential, retry_total=0, **options)

    def finish(_context: object, outcome: object) -> None:
        intact = isinstance(outcome, EventData) and outcome.body_as_str() == BODY
        print(f"{azure.eventhub.__version__} received" if intact else outcome)
        consumer.close()

    consumer.receive(finish, on_error=finish, partition_id="0", starting_position="-1")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
