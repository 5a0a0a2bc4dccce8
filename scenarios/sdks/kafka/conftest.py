from contextlib import ExitStack

import pytest
from hubsim import Emulator

from kafka_clients import TOPIC, Kafka


@pytest.fixture
def kafka(namespace):
    namespace.create_hub(TOPIC, 4)
    with Kafka(namespace.emulator.ready["kafka"], namespace.connection_string) as clients:
        yield clients


@pytest.fixture
def start(tmp_path):
    """Starts an emulator of the test's own, after killing the last one, on the same data."""
    started = []

    def start(*flags):
        if started:
            started[-1].kill()
        started.append(Emulator("--data", tmp_path, "--hub", f"{TOPIC}:4", *flags))
        kafka = Kafka(started[-1].ready["kafka"], started[-1].connection_string)
        return started[-1], stack.enter_context(kafka)

    with ExitStack() as stack:
        stack.callback(lambda: [emulator.kill() for emulator in started])
        yield start
