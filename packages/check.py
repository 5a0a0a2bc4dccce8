#!/usr/bin/env python3
"""Installs each package from dist/ into an empty directory, with no Rust, and runs its tests.

A first test on the official SDK must also fail clearly with a wrong binary, and leave nothing.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Sequence
from pathlib import Path

from build import PLATFORMS, ROOT, VERSION, own_target

TESTS = ROOT / "packages" / "tests"
HERE = PLATFORMS[own_target()]
Command = Sequence[str | Path]


class Project:
    def __init__(self, kind: str, work: Path, dist: Path) -> None:
        self.dist, self.path, self.temporary = dist, work / kind, work / "tmp"
        shutil.copytree(TESTS / kind, self.path)
        shutil.copy(TESTS / "Config.json", self.path)
        self.temporary.mkdir()
        places = [it for it in os.get_exec_path() if not shutil.which("cargo", path=it)]
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("HUBSIM_")}
        self.variables["PATH"] = os.pathsep.join(places)
        self.variables |= dict.fromkeys(["TMPDIR", "TMP"], str(self.temporary))

    def attempt(self, command: Command, **variables: str) -> tuple[int, str]:
        program = shutil.which(command[0], path=self.variables["PATH"])
        done = subprocess.run(
            [program or sys.exit(f"{command[0]} is missing"), *command[1:]],
            cwd=self.path,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=900,
        )
        return done.returncode, done.stdout

    def run(self, *command: str | Path) -> str:
        status, output = self.attempt(command)
        return output if status == 0 else sys.exit(f"{output}\n{command[0]} failed")

    def test(self, first: Command, rest: Command | None) -> None:
        began = time.monotonic()
        self.run(*first)
        print(f"  its first test passed in {time.monotonic() - began:.1f} s")
        if rest:
            self.run(*rest)
        wrong = {
            "cannot be run": self.path / "Config.json",
            f"needs hubsim {VERSION}": sys.executable,
        }
        for words, binary in wrong.items():
            status, output = self.attempt(first, HUBSIM_BIN=str(binary))
            if status == 0 or words not in output:
                sys.exit(f"{output}\nwith {binary} as the binary, it should say: {words}")
        deadline = time.monotonic() + 30
        while left := list(self.temporary.glob("hubsim*")):
            if time.monotonic() > deadline:
                sys.exit(f"these are left behind: {left}")
            time.sleep(0.1)

    def unpack(self, pattern: str) -> Path:
        shutil.unpack_archive(next(self.dist.glob(pattern)), self.path.parent / "unpacked")
        return next((self.path.parent / "unpacked").glob(pattern))


def python(project: Project) -> None:
    venv.create(project.path / "venv", with_pip=True)
    scripts = project.path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    others = ["azure-eventhub==5.15.1", "azure-storage-blob", "confluent-kafka", "pytest-xdist"]
    project.run(scripts / "pip", "install", "--quiet", *others, "testcontainers")
    project.run(scripts / "pip", "install", "--no-index", "--find-links", project.dist, "hubsim")
    project.run(scripts / "hubsim", "run", "--", scripts / "hubsim", "health")
    pytest: Command = [scripts / "python", "-m", "pytest", "--quiet"]
    project.test([*pytest, "test_first.py"], [*pytest, "--numprocesses", "3", "test_api.py"])
    timing = "import hubsim, timeit\nwith hubsim.Emulator() as e:\n"
    timing += (
        " print(f'{timeit.timeit(lambda: e.create_namespace().delete(), number=200) * 5:.1f}')"
    )
    cost = project.run(scripts / "python", "-c", timing).strip()
    print(f"  a namespace is made and deleted in {cost} ms")


def node(project: Project) -> None:
    (project.path / "package.json").write_text("{}")
    others = ["@azure/event-hubs@6.0.4", "kafkajs@2.2.4", "testcontainers@11"]
    ours = project.dist / f"hubsim-{VERSION}.tgz"
    project.run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", ours, *others)
    project.test(["node", "--test", "first.test.mjs"], ["node", "--test", "api.test.cjs"])


def java(project: Project) -> None:
    named = [
        f"-Dhubsim.repository={(project.dist / 'maven').as_uri()}",
        f"-Dhubsim.version={VERSION}",
    ]
    # The home is where the jar unpacks its binary.
    maven = [
        "mvn",
        "--batch-mode",
        "--quiet",
        "test",
        *named,
        f"-DargLine=-Duser.home={project.path}",
    ]
    # Maven would otherwise take a jar of this version from an earlier run.
    cached = Path.home() / ".m2/repository/hubsim/hubsim" / VERSION
    shutil.rmtree(cached, ignore_errors=True)
    try:
        project.test([*maven, "-Dtest=FirstTest"], [*maven, "-Dtest=ApiTest"])
    finally:
        shutil.rmtree(cached, ignore_errors=True)


def go(project: Project) -> None:
    target = next(
        target
        for target, platform in PLATFORMS.items()
        if platform.node == HERE.node and any(project.dist.glob(f"hubsim-{VERSION}-{target}.*"))
    )
    binary = project.unpack(f"hubsim-{VERSION}-{target}*")
    project.variables["PATH"] += f"{os.pathsep}{binary}"
    for name in ("go.mod", "go.sum"):
        shutil.copy(ROOT / "scenarios/sdks/go" / name, project.path)
    project.run("go", "mod", "edit", f"-replace=hubsim={project.unpack(f'hubsim-go-{VERSION}*')}")
    project.run("go", "vet")
    project.test(["go", "test", "-count=1", "-run", "First"], ["go", "test", "-count=1"])


def dotnet(project: Project) -> None:
    # Its cache would otherwise keep a package of this version from an earlier run.
    project.variables["NUGET_PACKAGES"] = str(project.path.parent / "nuget")
    flags: Command = [
        "--source",
        project.dist,
        f"-p:HubsimVersion={VERSION}",
        "--disable-build-servers",
    ]
    project.run("dotnet", "build", *flags)
    project.test(["dotnet", "bin/Debug/net8.0/Shop.dll"], None)


KINDS = {kind.__name__: kind for kind in (python, node, java, go, dotnet)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), help="these kinds")
    parser.add_argument("--dist", type=Path, default=ROOT / "dist", help="default: dist")
    asked = parser.parse_args()
    for kind in asked.only:
        print(kind, flush=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
            KINDS[kind](Project(kind, Path(work), asked.dist.resolve()))


if __name__ == "__main__":
    main()
