"""Object stores on free loopback ports, for the tests of tiered storage."""

import base64
import os
import re
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from waiting import wait_for

ACCOUNTS = ("first", "second", "third", "fourth")


@contextmanager
def _node(arguments: Sequence[str], log: Path, **environment: str) -> Iterator[int]:
    """Runs a server, and yields the port that it announces."""
    with log.open("w") as output:
        process = subprocess.Popen(
            ["node", *arguments], stdout=output, stderr=output, env=os.environ | environment
        )
    try:
        announced = r"listen\w* on \S*127\.0\.0\.1:(\d+)"
        yield int(wait_for(lambda: re.search(announced, log.read_text()), arguments[0])[1])
    finally:
        process.kill()
        process.wait()


@dataclass(frozen=True)
class Azurite:
    port: int
    key: str
    log: Path

    def connection_string(self, account: str, port: int | None = None) -> str:
        endpoint = f"http://127.0.0.1:{port or self.port}/{account}"
        return f"AccountName={account};AccountKey={self.key};BlobEndpoint={endpoint}"

    def requests(self, container: str) -> list[tuple[str, str, str, int]]:
        """From its access log: the method, the account, what follows the container, the status."""
        line = rf'"(\w+) /(\w+)/{container}(\S*) HTTP/1.1" (\d+)'
        found = re.findall(line, self.log.read_text())
        return [(method, account, rest, int(status)) for method, account, rest, status in found]


@contextmanager
def azurite(scratch: Path) -> Iterator[Azurite]:
    key, log = base64.b64encode(os.urandom(32)).decode(), scratch / "azurite.log"
    script = Path(os.environ["AZURITE_HOME"], "node_modules/azurite/dist/src/blob/main.js")
    flags = [
        "--inMemoryPersistence",
        "--disableTelemetry",
        "--skipApiVersionCheck",
        "--blobPort",
        "0",
    ]
    accounts = ";".join(f"{account}:{key}" for account in ACCOUNTS)
    with _node([str(script), *flags], log, AZURITE_ACCOUNTS=accounts) as port:
        yield Azurite(port, key, log)


@contextmanager
def s3(scratch: Path, bucket: str) -> Iterator[str]:
    """Yields the bucket's location. Its objects are files under `scratch`."""
    script = Path(os.environ["S3RVER_HOME"], "node_modules/s3rver/bin/s3rver.js")
    flags = ["-a", "127.0.0.1", "-p", "0", "-d", str(scratch), "--configure-bucket", bucket]
    with _node([str(script), *flags], scratch / "s3.log") as port:
        keys = "AccessKeyId=S3RVER;SecretAccessKey=S3RVER"
        yield f"Bucket={bucket};Endpoint=http://127.0.0.1:{port};{keys}"


class Throttle(socketserver.ThreadingTCPServer):
    """Relays to a port, or answers as a busy storage account does while `on` is set."""

    daemon_threads = True

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = upstream
        self.port = self.server_address[1]
        self.on = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Throttle

    def handle(self) -> None:
        body = b"<Error><Code>ServerBusy</Code></Error>"
        busy = b"HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(body)
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            threading.Thread(target=self._answer, args=[upstream], daemon=True).start()
            with suppress(OSError):
                while (data := self.request.recv(1 << 16)) and not self.server.on:
                    upstream.sendall(data)
                self.request.sendall(busy + body)
                while self.request.recv(1 << 16):
                    pass

    def _answer(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.request.sendall(data)
