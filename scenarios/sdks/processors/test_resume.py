"""The official processors keep their checkpoints in the emulator's own Blob endpoint."""

import pytest

from applications import Application, create_container
from clients import HUB, Sdk


@pytest.mark.parametrize("library", ["python", "python-async", "javascript", "java", "go"])
def test_a_stopped_processor_resumes_exactly(namespace, library):
    namespace.create_hub(HUB, partitions=2)
    create_container(namespace)

    def send_and_process(round_name, counts):
        sent = {
            partition: [f"{round_name}-{partition}-{number}" for number in range(count)]
            for partition, count in counts.items()
        }
        with Sdk(namespace.connection_string) as sdk:
            for partition, texts in sent.items():
                sdk.send(*texts, partition_id=partition)
        with Application(library, namespace, HUB) as application:
            application.wait_for(*(texts[-1] for texts in sent.values()))
            assert application.errors == []
            application.stop()
        for partition, texts in sent.items():
            events = [event for event in application.events if event["partition"] == partition]
            assert [event["body"] for event in events] == texts

    send_and_process("first", {"0": 5, "1": 3})
    send_and_process("second", {"0": 2, "1": 4})
