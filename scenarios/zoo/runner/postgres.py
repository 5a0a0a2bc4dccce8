"""A PostgreSQL server of the runner's own, on a socket in a temporary directory."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob(f"*/bin/{name}")))
    if found := shutil.which(name) or (debian and debian[-1]):
        return found
    raise SystemExit(f"PostgreSQL's {name} is not installed")


@contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Yields the variables that lead to it."""
    with tempfile.TemporaryDirectory(prefix="zoo-postgres-") as directory:
        # It refuses to run as root.
        user: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(directory, **user)
        how: dict[str, Any] = {"cwd": directory, "stdout": subprocess.DEVNULL, **user}
        initdb = [program("initdb"), "--no-sync", "--auth=trust", "--username=zoo", "data"]
        subprocess.run(initdb, check=True, **how)
        command = [program("postgres"), "-D", "data", "-F", "-h", "", "-k", directory]
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0, **how)
        try:
            while subprocess.run([program("pg_isready"), "-q", "-h", directory]).returncode:
                if server.poll() is not None:
                    raise SystemExit("PostgreSQL did not start")
                time.sleep(0.1)
            yield {"PGHOST": directory, "PGUSER": "zoo"}
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


def new_database(server: dict[str, str], name: str) -> dict[str, str]:
    subprocess.run([program("createdb"), name], env=os.environ | server, check=True)
    return server | {"PGDATABASE": name}
