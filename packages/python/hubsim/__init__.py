"""A local Azure Event Hubs emulator for tests. Under pytest, take the fixture `namespace`."""

from ._binary import HubsimError, __version__, binary
from ._drill import DrillReport, drill
from ._emulator import Emulator, Event, Namespace

__all__ = [
    "DrillReport",
    "Emulator",
    "Event",
    "HubsimError",
    "Namespace",
    "__version__",
    "binary",
    "drill",
]
