"""Finding the binary, and running it."""

import contextlib
import functools
import os
import platform
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

__version__ = "0.2.0"

Word = str | os.PathLike[str]


class HubsimError(RuntimeError):
    """hubsim could not be started, or refused something. `code` is the admin API's, if any."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def binary() -> str:
    """The path of the binary: `HUBSIM_BIN`, or else the one inside this package."""
    inside = Path(__file__).parent / "bin" / ("hubsim.exe" if os.name == "nt" else "hubsim")
    return _checked(os.environ.get("HUBSIM_BIN") or str(inside))


@functools.cache
def _checked(path: str) -> str:
    try:
        said = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=60)
    except OSError as error:
        here = f"{platform.system()} on {platform.machine()}"
        raise HubsimError(
            f"{path} cannot be run under {here}: {error.strerror}. "
            "Install the wheel for this platform, or build hubsim and set HUBSIM_BIN."
        ) from None
    found = (said.stdout + said.stderr).strip() or f"nothing, and ends with {said.returncode}"
    if found != f"hubsim {__version__}":
        raise HubsimError(f"this package needs hubsim {__version__}, and {path} says: {found}")
    return path


class Process:
    """The binary, running. It ends with this process, even if that is killed."""

    def __init__(self, arguments: Sequence[Word], without: Sequence[str] = ()) -> None:
        words = [binary(), "--json", "--stop-on-eof", *arguments]
        variables = {name: value for name, value in os.environ.items() if name not in without}
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, env=variables)
        assert self.popen.stdin
        assert self.popen.stdout
        self._input, self.output = self.popen.stdin, self.popen.stdout
        self._log: deque[bytes] = deque(maxlen=1000)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self.popen.stderr
        with self.popen.stderr as lines:
            for line in lines:
                self._log.append(line)

    @property
    def log(self) -> str:
        return b"".join(self._log.copy()).decode(errors="replace")

    def end(self) -> int:
        """Asks it to end, if it has not, and returns its exit status."""
        with contextlib.suppress(OSError):
            self._input.close()
        # A fork of this process may hold the input open.
        if os.name != "nt":
            self.popen.terminate()
        status = self.popen.wait()
        self._listener.join()
        self.output.close()
        return status

    def finish(self) -> tuple[int, bytes]:
        """Waits for it to end by itself, and returns its exit status and its output."""
        try:
            output = self.output.read()
            self.popen.wait()
        finally:
            status = self.end()
        return status, output
