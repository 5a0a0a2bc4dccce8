"""Drills."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ._binary import HubsimError, Process, Word


@dataclass(frozen=True)
class DrillReport:
    """What a drill found. `report["skipped"]` gives any field of its JSON report."""

    passed: bool
    verdict: str
    """`pass`, `fail` or `inconclusive`."""
    json: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)
    """Its progress and, unless it passed, its report for people."""

    def __getitem__(self, name: str) -> Any:
        return self.json[name]

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(self.text)


def drill(name: Word, command: Sequence[Word] = (), flags: Sequence[Word] = ()) -> DrillReport:
    """Runs a built-in drill, `all`, or a file, with `command` as the consumer.

    It has an emulator of its own. `flags` are those of `hubsim drill run`.
    """
    if isinstance(command, str) or isinstance(flags, str):
        raise TypeError("give the command and the flags as lists of words")
    shared = ["HUBSIM_ADMIN", "HUBSIM_NAMESPACE"]
    process = Process(["drill", "run", name, *flags, "--", *command], without=shared)
    status, output = process.finish()
    if not output:
        raise HubsimError(f"the drill could not be run (status {status}): {process.log.strip()}")
    report = json.loads(output)
    return DrillReport(status == 0 and report["passed"], report["verdict"], report, process.log)
