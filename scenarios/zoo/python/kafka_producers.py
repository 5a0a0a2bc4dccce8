"""Producers of orders on confluent-kafka. The argument names the variant."""

import json
import signal
import uuid
from functools import partial

from confluent_kafka import KafkaError, Message, Producer

from common import HUB, choose, log
from kafka import CONNECTION, stopped


def delivered(order: str, error: KafkaError | None, _message: Message) -> None:
    log(f"error: {error}" if error else f"HUBSIM sent {order}")


def main() -> None:
    awaits_reports = choose({"awaits-reports": True, "fire-and-forget": False})
    producer = Producer(CONNECTION)
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    while not stopped.wait(0.2):
        order = f"order-{uuid.uuid4().hex[:12]}"
        body = json.dumps({"id": order})
        if awaits_reports:
            producer.produce(HUB, body, order, on_delivery=partial(delivered, order))
        else:
            producer.produce(HUB, body, order)
            log("HUBSIM sent", order)
        producer.poll(0)
    if awaits_reports:
        producer.flush(20)


if __name__ == "__main__":
    main()
