"""pytest fixtures for hubsim: one emulator per test process, and a namespace per test.

Copy this file into a project, and name it in `pytest_plugins` in `conftest.py`. It needs only
pytest and the `hubsim` binary, which it finds through `HUBSIM_BIN` or on the `PATH`.

    def test_orders(namespace):
        namespace.create_hub("orders", partitions=4)
        producer = EventHubProducerClient.from_connection_string(
            namespace.connection_string, eventhub_name="orders"
        )
"""

import json
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import pytest

BINARY = os.environ.get("HUBSIM_BIN", "hubsim")
PATIENCE_SECONDS = 60.0

T = TypeVar("T")


def wait_for(probe: Callable[[], T | None], what: str) -> T:
    """Polls until `probe` returns something truthy, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


class Emulator:
    """A `hubsim` process on free ports. `ready` holds its ready file."""

    def __init__(self, *flags: str | Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            ready_file = Path(scratch, "ready.json")
            self._process = subprocess.Popen(
                [BINARY, "--ports", "auto", "--ready-file", ready_file, *flags],
                stdout=subprocess.DEVNULL,
            )
            try:
                wait_for(lambda: self._started(ready_file), "hubsim to start")
            except BaseException:
                self.kill()
                raise
            self.ready: dict[str, Any] = json.loads(ready_file.read_text())
        self.connection_string: str = self.ready["connection_string"]

    def _started(self, ready_file: Path) -> bool:
        if (status := self._process.poll()) is not None:
            raise RuntimeError(f"hubsim exited with status {status}")
        return ready_file.exists()

    def run(self, *command: str) -> Any:
        """Runs a `hubsim` command against this emulator, and returns its JSON output."""
        done = subprocess.run(
            [BINARY, *command, "--admin", self.ready["http"], "--json"],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"hubsim {' '.join(command)}: {done.stderr}{done.stdout}")
        return json.loads(done.stdout) if done.stdout.strip() else None

    def create_namespace(self) -> "Namespace":
        created = self.run("namespace", "create", f"test-{uuid.uuid4().hex[:12]}")
        blobs = created.get("blob_connection_string") or ""
        return Namespace(self, created["name"], created["connection_string"], blobs)

    def stop(self) -> int:
        """Asks the emulator to stop, and returns its exit status."""
        self._process.terminate()
        return self._process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        """Ends the emulator as `kill -9` does."""
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@dataclass(frozen=True)
class Namespace:
    """Hubs, regions, a journal and a Blob account that no other test sees."""

    emulator: Emulator
    name: str
    connection_string: str
    # Empty if the Blob endpoint is off.
    blob_connection_string: str

    def run(self, *command: str) -> Any:
        """Runs a `hubsim` command in this namespace, and returns its JSON output."""
        return self.emulator.run(*command, "--namespace", self.name)

    def create_hub(self, name: str, partitions: int = 1, groups: Sequence[str] = ()) -> None:
        group_flags = [word for group in groups for word in ("--group", group)]
        self.run("hub", "create", name, "--partitions", str(partitions), *group_flags)

    def journal(self, *kinds: str) -> list[dict[str, Any]]:
        """What clients did and saw, oldest first: all entries, or those of the given kinds."""
        entries = self.run("journal")["entries"]
        return [entry for entry in entries if not kinds or entry["kind"] in kinds]


@pytest.fixture(scope="session")
def emulator() -> Iterator[Emulator]:
    with Emulator() as running:
        yield running


@pytest.fixture
def namespace(emulator: Emulator) -> Namespace:
    return emulator.create_namespace()
