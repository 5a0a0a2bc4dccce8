"""Puts the binary into the wheel: the one that `packages/build.py` names, or else a new build."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        named = os.environ.get("HUBSIM_WHEEL_BINARY")
        binary = Path(named) if named else self._compile()
        own_platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["force_include"][str(binary)] = f"hubsim/bin/hubsim{binary.suffix}"
        build_data["tag"] = f"py3-none-{os.environ.get('HUBSIM_WHEEL_PLATFORM') or own_platform}"
        build_data["pure_python"] = False

    def _compile(self) -> Path:
        if not shutil.which("cargo"):
            raise RuntimeError("building hubsim from its source needs Rust; a wheel does not")
        target = Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"))
        build = ["cargo", "build", "--release", "--locked", "--package", "hubsim"]
        subprocess.run([*build, "--target-dir", target], cwd=self.root, check=True)
        return target / "release" / ("hubsim.exe" if os.name == "nt" else "hubsim")
