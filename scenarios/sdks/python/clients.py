"""The SDK's synchronous and asynchronous clients behind one blocking face.

The two have separate AMQP stacks, so every test runs on both.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

import azure.eventhub
import azure.eventhub.aio
from azure.eventhub import EventData

from waiting import PATIENCE_SECONDS, wait_for

HUB = "orders"
EARLIEST = "-1"
QUICK_RETRIES = {"retry_total": 2, "retry_backoff_factor": 0.05}


def bodies(events: list[EventData]) -> list[str]:
    return [event.body_as_str() for event in events]


class Blocking:
    """Calls an asynchronous client's methods on `loop`, and waits for their results."""

    def __init__(self, client: object, loop: asyncio.AbstractEventLoop) -> None:
        self._client = client
        self._loop = loop

    def __getattr__(self, name: str) -> Callable[..., Any]:
        async def call(*args: Any, **kwargs: Any) -> Any:
            result = getattr(self._client, name)(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(
            call(*args, **kwargs), self._loop
        ).result()


class Reader:
    """A consumer that receives in the background, and keeps what it was given."""

    def __init__(self, sdk: "Sdk", consumer: Any, options: dict[str, Any]) -> None:
        self.events: list[EventData] = []
        self.errors: list[Exception] = []
        self.last_enqueued: dict[str, Any] | None = None
        self._consumer = consumer
        self._thread = threading.Thread(
            target=consumer.receive,
            args=[sdk.handler(self._on_event)],
            kwargs={"on_error": sdk.handler(self._on_error), **options},
            daemon=True,
        )
        self._thread.start()

    def _on_event(self, context: Any, event: EventData) -> None:
        self.last_enqueued = context.last_enqueued_event_properties
        self.events.append(event)

    def _on_error(self, _context: Any, error: Exception) -> None:
        self.errors.append(error)

    def take(self, count: int) -> list[EventData]:
        """Waits for `count` events in all, and returns every event so far."""
        try:
            wait_for(lambda: len(self.events) >= count, f"{count} events")
        except TimeoutError as timeout:
            timeout.add_note(f"got {len(self.events)}, and these errors: {self.errors}")
            raise
        return list(self.events)

    def failure(self) -> Exception:
        """Waits for the first error, and stops the reader, which would otherwise try again."""
        error = wait_for(lambda: self.errors, "an error")[0]
        self.close()
        return error

    def close(self) -> None:
        self._consumer.close()
        self._thread.join(PATIENCE_SECONDS)


class Sdk(ExitStack):
    """Makes clients of one flavour for one connection string, and closes them on exit."""

    def __init__(self, connection_string: str, asynchronous: bool = False, **options: Any) -> None:
        super().__init__()
        self._connection_string = connection_string
        self._options = {"eventhub_name": HUB, **QUICK_RETRIES, **options}
        self._module: Any = azure.eventhub.aio if asynchronous else azure.eventhub
        self._loop = asyncio.new_event_loop() if asynchronous else None
        if self._loop:
            thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            thread.start()
            self.callback(thread.join)
            self.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def handler(self, function: Callable[..., None]) -> Callable[..., Awaitable[None] | None]:
        """`function` in the form that this flavour's clients can call."""

        async def coroutine(*args: Any) -> None:
            function(*args)

        return coroutine if self._loop else function

    def _open(self, kind: Any, options: dict[str, Any]) -> Any:
        client = kind.from_connection_string(self._connection_string, **self._options | options)
        client = Blocking(client, self._loop) if self._loop else client
        self.callback(client.close)
        return client

    def producer(self, **options: Any) -> Any:
        return self._open(self._module.EventHubProducerClient, options)

    def consumer(self, **options: Any) -> Any:
        defaults = {"consumer_group": "$Default", "load_balancing_interval": 0.5}
        return self._open(self._module.EventHubConsumerClient, defaults | options)

    def reader(self, consumer: Any = None, **options: Any) -> Reader:
        """Starts receiving: partition 0 from its beginning, unless `options` say otherwise."""
        defaults = {"partition_id": "0", "starting_position": EARLIEST}
        reader = Reader(self, consumer or self.consumer(), defaults | options)
        self.callback(reader.close)
        return reader

    def send(self, *texts: str, **route: str) -> None:
        """Sends one batch on a connection of its own."""
        producer = self.producer()
        producer.send_batch([EventData(text) for text in texts], **route)
        producer.close()

    def read(self, count: int, **options: Any) -> list[EventData]:
        reader = self.reader(**options)
        events = reader.take(count)
        reader.close()
        return events
