"""hubsim's image under Testcontainers. It needs the extra `testcontainers`."""

from typing import Any

from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from . import Emulator

# It answers every protocol.
_PORT = 5672


class HubsimContainer(DockerContainer):
    """`with HubsimContainer() as container:` then `container.emulator().create_namespace()`."""

    def __init__(self, image: str = "hubsim", **options: Any) -> None:
        super().__init__(image, **options)
        self.with_exposed_ports(_PORT)
        self.waiting_for(LogMessageWaitStrategy("Emulator Service is Successfully Up!"))

    def emulator(self, key: str | None = None) -> Emulator:
        """Its connection strings and Kafka settings have the mapped port."""
        return Emulator.join(f"{self.get_container_host_ip()}:{self.get_exposed_port(_PORT)}", key)
