"""Tries the image without a Docker engine: its files, user and environment around a binary.

    sudo python docker/check_image.py target/x86_64-unknown-linux-musl/release/hubsim

It needs Linux, root and the Python SDK. The binary runs as process 1, in a directory that holds
only what the Dockerfile puts there, and in a network that has nothing but loopback.
"""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
DOCKERFILE = (HERE / "Dockerfile").read_text().replace("\\\n", "")
READY = "Emulator Service is Successfully Up!"
CONFIG = "Eventhubs_Emulator/ConfigFiles/Config.json"
# What a compose file for Microsoft's image sets.
MICROSOFT = {"ACCEPT_EULA": "Y", "BLOB_SERVER": "azurite", "METADATA_SERVER": "azurite"}


def instruction(name: str) -> str:
    return str(re.findall(rf"^{name} (.*)$", DOCKERFILE, re.MULTILINE)[-1])


def check(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}")


class Image:
    def __init__(self, root: Path, binary: Path) -> None:
        self.root, self.user = root, instruction("USER")
        root.chmod(0o755)
        subprocess.run(instruction("RUN").replace("/layout", str(root)), shell=True, check=True)
        installed = root / instruction("COPY").split()[-1].lstrip("/")
        installed.parent.mkdir(parents=True)
        shutil.copy(binary, installed)
        # The image's own binary is static, and needs none.
        linked = subprocess.run(["ldd", binary], capture_output=True, text=True).stdout
        for library in map(Path, re.findall(r"(/\S+) \(0x", linked)):
            (root / library.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library.relative_to("/"))
        # An engine gives every container these, whatever its image holds.
        (root / "dev/shm").mkdir(parents=True)
        (root / "dev/shm").chmod(0o1777)
        for name in ["null", "random", "urandom"]:
            os.mknod(root / "dev" / name, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
            (root / "dev" / name).chmod(0o666)

    def run(self, words: list[str], variables: dict[str, str]) -> subprocess.Popen[str]:
        user, group = self.user.split(":")
        inside = dict(pair.split("=") for pair in instruction("ENV").split()) | variables
        confine = [shutil.which("unshare") or "unshare", "--pid", "--fork", f"--root={self.root}"]
        return subprocess.Popen(
            [*confine, f"--setgid={group}", f"--setuid={user}", *words],
            env=inside,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def is_healthy(self, variables: dict[str, str]) -> bool:
        words = json.loads(instruction("HEALTHCHECK").split("CMD")[1])
        return self.run(words, variables).wait() == 0

    @contextmanager
    def serving(self, variables: dict[str, str], *flags: str) -> Iterator[str]:
        """Gives the output up to the ready line, and ends with SIGTERM."""
        process, output = self.run([*json.loads(instruction("ENTRYPOINT")), *flags], variables), ""
        while READY not in output and process.stdout and (line := process.stdout.readline()):
            output += line
        check(READY in output, "it prints the ready line" if READY in output else output)
        server = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        try:
            status = Path(f"/proc/{server}/status").read_text()
            check(
                re.search(r"NSpid:.*\t1\n", status) and "Uid:\t0" not in status,
                "process 1, not root",
            )
            yield output
        finally:
            asked = time.monotonic()
            os.kill(server, signal.SIGTERM)
            ended = process.wait(10)
        check(ended == 0, f"SIGTERM stops it, in {(time.monotonic() - asked) * 1000:.0f} ms")


def admin(path: str, port: int = 5300) -> str:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as answer:
        return str(answer.read().decode())


def run_example() -> str:
    """The example application, with a service's name and a mapped port leading to the emulator."""
    program = f"""
import loopback, runpy
loopback.confine({{"eventhubs": 5672}})
runpy.run_path({str(HERE / "failover/app.py")!r}, run_name="__main__")"""
    key = "SharedAccessKeyName=any;SharedAccessKey=any;UseDevelopmentEmulator=true"
    variables = {
        "PYTHONPATH": str(HERE.parent / "scenarios/sdks/python"),
        "HUBSIM_ADMIN": "http://eventhubs:15300",
        "EVENTHUB_NAME": "orders",
        "EVENTHUB_CONNECTION_STRING": f"Endpoint=sb://eventhubs:15672;{key}",
    }
    return subprocess.check_output([sys.executable, "-B", "-c", program], env=variables, text=True)


def main(image: Image) -> None:
    size = sum(file.stat().st_size for file in image.root.rglob("*") if file.is_file())
    check(not image.is_healthy({}), "the health check fails before it starts")

    config = image.root / CONFIG
    config.parent.mkdir(parents=True)
    hub = {"Name": "orders", "PartitionCount": "2", "ConsumerGroups": [{"Name": "cg1"}]}
    namespace = {"Type": "EventHub", "Name": "emulatorNs1", "Entities": [hub]}
    config.write_text(json.dumps({"UserConfig": {"NamespaceConfig": [namespace]}}))
    variables = MICROSOFT | {"CONFIG_PATH": "./Config.json", "HUBSIM_REGIONS": "east,west"}
    with image.serving(variables) as output:
        check("open credentials" in output, "it warns that it is open to the network")
        for port in instruction("EXPOSE").split():
            socket.create_connection(("127.0.0.2", int(port))).close()
        check(image.is_healthy(variables) and '"healthy"' in admin("/health"), "it is healthy")
        check("received 100 of 100" in run_example(), "the Python SDK works through a failover")
        ca = admin("/ca.pem")

    variables |= {"EMULATOR_HTTP_PORT": "5301"}
    with image.serving(variables):
        check(image.is_healthy(variables), "the health check follows EMULATOR_HTTP_PORT")
        partitions = json.loads(admin("/api/v1/hubs/orders", 5301))["partitions"]
        check(sum(each["events"] for each in partitions) >= 100, "the volume keeps the events")
        check(admin("/ca.pem", 5301) == ca, "the volume keeps the CA")

    image.user = "1000:1000"
    for entry in (image.root / "data").iterdir():
        subprocess.run(["rm", "-r", entry], check=True)
    with image.serving({}, "--http-port", "8080", "--key", "admin=secret"):
        check(image.is_healthy({}), "any user starts it, and the health check follows a flag")
        check(image.run(["hubsim", "hub", "list"], {}).wait() == 0, "a command finds the key")
    config.chmod(0o600)
    said = image.run(["hubsim"], {}).communicate()[0]
    check("runs as user 1000" in said, "a config that it cannot read is explained")
    config.unlink()

    (image.root / "locked").mkdir()
    refused = image.run(["hubsim"], {"HUBSIM_DATA": "/locked"})
    said = refused.communicate()[0].strip()
    check(
        refused.returncode == 1 and "/locked" in said, f"it stops without a place to write: {said}"
    )
    check(size < 30e6, f"the image's files take {size / 1e6:.1f} MB, of at most 30")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if "OWN_NETWORK" not in os.environ:
        again = ["env", "OWN_NETWORK=1", "unshare", "--net", sys.executable, *sys.argv]
        os.execvp(again[0], again)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as directory:
        main(Image(Path(directory), Path(sys.argv[1])))
