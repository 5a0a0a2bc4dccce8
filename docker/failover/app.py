"""Sends orders, fails over to the other region half way, and checks that every order arrives."""

import json
import os
import sys
import threading
import urllib.request
import uuid

from azure.eventhub import (
    EventData,
    EventHubConsumerClient,
    EventHubProducerClient,
    PartitionContext,
)

CONNECTION_STRING = os.environ["EVENTHUB_CONNECTION_STRING"]
HUB = os.environ["EVENTHUB_NAME"]
GEO = os.environ["HUBSIM_ADMIN"] + "/api/v1/geo"


def fail_over() -> None:
    """The one step that is not Azure's SDK. `hubsim geo failover --to REGION` does the same."""
    with urllib.request.urlopen(GEO) as answer:
        primary, secondary = (region["name"] for region in json.load(answer)["regions"])
    urllib.request.urlopen(f"{GEO}/failover", json.dumps({"to": secondary}).encode()).close()
    print(f"failed over from {primary} to {secondary}")


def main() -> int:
    orders = [str(uuid.uuid4()) for _ in range(100)]
    missing, done = set(orders), threading.Event()

    def on_event(context: PartitionContext, event: EventData | None) -> None:
        if event:
            missing.discard(event.body_as_str())
            context.update_checkpoint(event)
        if not missing:
            done.set()

    consumer = EventHubConsumerClient.from_connection_string(
        CONNECTION_STRING, "$Default", eventhub_name=HUB, load_balancing_interval=1
    )
    producer = EventHubProducerClient.from_connection_string(CONNECTION_STRING, eventhub_name=HUB)
    with consumer, producer:
        start = {"starting_position": "-1"}
        threading.Thread(target=consumer.receive, args=[on_event], kwargs=start).start()
        for number, order in enumerate(orders):
            if number == len(orders) // 2:
                fail_over()
            producer.send_event(EventData(order), partition_key=order)
        done.wait(60)
    print(f"received {len(orders) - len(missing)} of {len(orders)} orders")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
