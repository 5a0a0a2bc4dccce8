"""What a specimen is, and what its report must say."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ZOO = Path(__file__).resolve().parents[1]
ROOT = ZOO.parents[1]
CACHE = ROOT / "target" / "sdks"

Report = dict[str, Any]
Command = tuple[str, ...]


@dataclass(frozen=True)
class Expected:
    verdict: str
    # At least one of these counts is above zero.
    counts: tuple[str, ...] = ()
    # All of these counts are zero.
    zero: tuple[str, ...] = ()
    # These are among the reasons, causes or advice.
    words: str = ""
    evidence: str = ""

    def unmet_by(self, report: Report) -> str:
        """Says what was expected and not found. Empty if the report is right."""
        if "drills" in report:
            return next(filter(None, map(self.unmet_by, report["drills"])), "")
        explanations = list(report["reasons"])
        for anomaly in report.get("anomalies", []):
            explanations += [anomaly["cause"], anomaly["advice"]]
        if report["verdict"] != self.verdict:
            return self.verdict
        if self.counts and not any(report.get(count) for count in self.counts):
            return f"some {' or '.join(self.counts)}"
        if found := [count for count in self.zero if report.get(count)]:
            return f"no {' or '.join(found)}"
        if self.words not in " ".join(explanations):
            return f'the words "{self.words}"'
        if self.evidence and report["evidence"] != self.evidence:
            return f"{self.evidence} evidence"
        return ""


@dataclass(frozen=True)
class Specimen:
    name: str
    about: str
    command: Command
    drills: Mapping[str, Expected]
    flags: Sequence[str] = ()
    # What plays `old`, if it is not the same command.
    old: Command = ()
    # "postgres" or "frameworks".
    needs: str = ""

    def verdict_of_search(self) -> str:
        """Empty for one that is sound only in the drills that it is given, as its library is."""
        if any(expected.verdict == "fail" for expected in self.drills.values()):
            return "fail"
        return "pass" if {"all", "forced-failover", "producer"} & set(self.drills) else ""

    def arguments(self) -> list[str]:
        if not self.command:
            return [*self.flags]
        if not self.old:
            return [*self.flags, "--", *self.command]
        old, new = shlex.join(self.old), shlex.join(self.command)
        return [*self.flags, "--app", f"old={old}", "--app", f"new={new}"]


def command(library: str, style: str, variant: str) -> Command:
    """A style is a file's name. Python's has `_` for `-`."""
    # A team's shell is unlikely to have PYTHONUNBUFFERED, and it would hide unflushed output.
    python = ["env", "-u", "PYTHONUNBUFFERED"]
    script = [CACHE / "venv/bin/python", ZOO / "python" / f"{style.replace('-', '_')}.py", variant]
    node = ["node", ZOO / "javascript" / f"{style}.mjs", variant]
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]
    jars = (CACHE / "java.classpath").read_text()
    # Spark reaches into the JDK. The file lists a framework's jars.
    opened = "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED"
    framework = [*java[:-1], opened, f"@{CACHE / 'zoo' / style.title()}.arguments"]
    commands: dict[str, list[object]] = {
        "python": [*python, *script],
        "python-5.14": [*python, f"PYTHONPATH={CACHE / 'python-old'}", *script],
        "librdkafka": [*python, *script],
        "js": [*node],
        "js-5.12": [*node, "--old"],
        "kafkajs": [*node],
        "java": [*java, f"{CACHE / 'zoo'}:{jars}", style.title(), variant],
        **{name: [*framework, style.title(), variant] for name in ("streams", "spark")},
        "go": [CACHE / "zoo" / f"go-{style}", variant],
    }
    return tuple(map(str, commands[library]))
