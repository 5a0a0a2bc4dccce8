#!/usr/bin/env python3
"""Makes every package, with the binaries inside, in dist/.

It needs Python 3.11, and for each kind of package its own tool: npm, Maven or dotnet.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "target" / "packages"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
LICENSES = sorted(ROOT.glob("LICENSE-*"))


class Platform(NamedTuple):
    """What each ecosystem calls one of Rust's targets."""

    wheel: str
    node: str
    java: str
    dotnet: str


def linux(processor: str, short: str, is_static: bool) -> Platform:
    # A binary that needs the C library promises nothing about other machines.
    anywhere = f"manylinux_2_17_{processor}.musllinux_1_1_{processor}"
    wheel = anywhere if is_static else f"linux_{processor}"
    return Platform(wheel, f"linux-{short}", f"linux-{processor}", f"linux-{short}")


WINDOWS = Platform("win_amd64", "win32-x64", "windows-x86_64", "win-x64")
PLATFORMS = {
    "x86_64-unknown-linux-musl": linux("x86_64", "x64", True),
    "x86_64-unknown-linux-gnu": linux("x86_64", "x64", False),
    "aarch64-unknown-linux-musl": linux("aarch64", "arm64", True),
    "aarch64-unknown-linux-gnu": linux("aarch64", "arm64", False),
    "aarch64-apple-darwin": Platform(
        "macosx_11_0_arm64", "darwin-arm64", "mac-aarch64", "osx-arm64"
    ),
    "x86_64-apple-darwin": Platform("macosx_10_12_x86_64", "darwin-x64", "mac-x86_64", "osx-x64"),
    "x86_64-pc-windows-msvc": WINDOWS,
    "x86_64-pc-windows-gnu": WINDOWS,
}

Binaries = dict[str, Path]


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> None:
    program = shutil.which(command[0]) or sys.exit(f"{command[0]} is missing; or use --only")
    done = subprocess.run([program, *command[1:]], cwd=cwd, env=os.environ | variables, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed")


def copy_binary(target: str, binary: Path, directory: Path) -> Path:
    directory.mkdir(parents=True)
    copy = directory / ("hubsim.exe" if "windows" in target else "hubsim")
    shutil.copyfile(binary, copy).chmod(0o755)
    return copy


def place(binaries: Binaries, directory_of: Callable[[Platform], Path]) -> None:
    for target, binary in binaries.items():
        copy_binary(target, binary, directory_of(PLATFORMS[target]))


def source(name: str, work: Path, licenses: str = ".") -> Path:
    """A copy of a package's folder to build in."""
    built = shutil.ignore_patterns("node_modules", "target", "bin", "obj", "types")
    copy = Path(shutil.copytree(ROOT / "packages" / name, work / name, ignore=built))
    (copy / licenses).mkdir(parents=True, exist_ok=True)
    for file in LICENSES:
        shutil.copy(file, copy / licenses)
    return copy


def archives(binaries: Binaries, work: Path, out: Path) -> None:
    for target, binary in binaries.items():
        name = f"hubsim-{VERSION}-{target}"
        copy_binary(target, binary, work / name)
        for file in [*LICENSES, ROOT / "README.md"]:
            shutil.copy(file, work / name)
        shutil.make_archive(str(out / name), "zip" if "windows" in target else "gztar", work, name)


def python(binaries: Binaries, work: Path, out: Path) -> None:
    interpreter = TOOLS / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not shutil.which(interpreter):
        venv.create(TOOLS / "venv", with_pip=True)
    run(interpreter, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "hatchling")
    for target, binary in binaries.items():
        tag, copy = PLATFORMS[target].wheel, str(copy_binary(target, binary, work / target))
        build = ["-m", "hatchling", "build", "--target", "wheel", "--directory"]
        run(interpreter, *build, out, HUBSIM_WHEEL_PLATFORM=tag, HUBSIM_WHEEL_BINARY=copy)


def node(binaries: Binaries, work: Path, out: Path) -> None:
    copy = source("node", work)
    run("npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error", cwd=copy)
    run("npx", "--no-install", "tsc", cwd=copy)
    place(binaries, lambda platform: copy / "bin" / platform.node)
    run("npm", "pack", "--loglevel=error", "--pack-destination", out, cwd=copy)


def java(binaries: Binaries, work: Path, out: Path) -> None:
    """A Maven repository, for a project to name by its file: URL."""
    copy = source("java", work, "src/main/resources/META-INF")
    place(binaries, lambda platform: copy / "src/main/resources/hubsim/bin" / platform.java)
    run("mvn", "--batch-mode", "--quiet", "package", cwd=copy)
    artifact, name = out / "maven/hubsim/hubsim" / VERSION, f"hubsim-{VERSION}"
    artifact.mkdir(parents=True, exist_ok=True)
    shutil.copy(copy / "target" / f"{name}.jar", artifact)
    shutil.copy(copy / "pom.xml", artifact / f"{name}.pom")
    with zipfile.ZipFile(artifact / f"{name}-sources.jar", "w") as sources:
        for file in sorted((copy / "src/main/java/hubsim").iterdir()):
            sources.write(file, f"hubsim/{file.name}")
    for file in [*artifact.glob("*.jar"), *artifact.glob("*.pom")]:
        Path(f"{file}.sha1").write_text(hashlib.sha1(file.read_bytes()).hexdigest())


def dotnet(binaries: Binaries, work: Path, out: Path) -> None:
    copy = source("dotnet", work)
    place(binaries, lambda platform: copy / "runtimes" / platform.dotnet / "native")
    # It depends on nothing, so an empty source will do.
    quiet = ["--nologo", "--verbosity", "quiet", "--disable-build-servers"]
    run("dotnet", "pack", *quiet, "--source", work, "--output", out, cwd=copy)


def go(_: Binaries, work: Path, out: Path) -> None:
    name = f"hubsim-go-{VERSION}"
    source("go", work).rename(work / name)
    shutil.make_archive(str(out / name), "gztar", work, name)


KINDS = {kind.__name__: kind for kind in (archives, python, node, java, dotnet, go)}


def own_target() -> str:
    return subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()


def named_binary(text: str) -> tuple[str, Path]:
    target, _, path = text.rpartition("=")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    return target or own_target(), Path(path).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "a binary to pack; repeat it for each of Rust's targets (default: build this machine's)"
    parser.add_argument(
        "--binary", metavar="[TARGET=]PATH", type=named_binary, action="append", help=about
    )
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), help="these kinds")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="default: dist")
    asked = parser.parse_args()
    built = ROOT / "target/dist" / ("hubsim.exe" if os.name == "nt" else "hubsim")
    binaries: Binaries = dict(asked.binary or [(own_target(), built)])
    for target in binaries.keys() - PLATFORMS.keys():
        parser.error(f"no package is made for {target}; there are: {', '.join(PLATFORMS)}")
    if len({PLATFORMS[target].node for target in binaries}) < len(binaries):
        parser.error("two of the binaries are for one platform")
    if not asked.binary:
        build = ["build", "--locked", "--profile", "dist", "--package", "hubsim"]
        run("cargo", *build, "--target-dir", ROOT / "target")

    out: Path = asked.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for kind in asked.only:
        with tempfile.TemporaryDirectory() as work:
            KINDS[kind](binaries, Path(work), out)
    files = sorted(file for file in out.glob(f"?ubsim*{VERSION}*") if file.is_file())
    sums = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files]
    (out / "SHA256SUMS").write_text("".join(sums))
    print(f"The packages are in {out}.")


if __name__ == "__main__":
    main()
