"""The `hubsim` command."""

import os
import signal
import subprocess
import sys

from ._binary import HubsimError, binary


def main() -> None:
    try:
        command = [binary(), *sys.argv[1:]]
    except HubsimError as error:
        sys.exit(f"error: {error}")
    if os.name != "nt":
        os.execv(command[0], command)
    # Ctrl-C reaches the binary too, which ends in its own time.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
