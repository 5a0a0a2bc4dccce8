"""Prints hubsim's CPU time and peak memory for jobs of a usual size, and 10 and 100 times that.

    python3 benches/scale.py target/dist/hubsim [JOB...]

It needs Linux, for /proc.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

PATIENCE = 120


@dataclass
class Job:
    """A scratch directory, and what its processes used: seconds in all, and the most MB of any."""

    binary: str
    directory: Path
    seconds: float = 0
    megabytes: float = 0
    address: str = ""

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        ours = {name: value for name, value in os.environ.items() if not name.startswith("HUBSIM_")}
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            [self.binary, *words], cwd=self.directory, env=ours, stdout=quiet, stderr=quiet
        )

    def finish(
        self, process: subprocess.Popen[bytes], *, stop: bool = False, status: int = 0
    ) -> None:
        # The peak that wait4 gives would include Python's own, from before the exec.
        while True:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    self.megabytes = max(self.megabytes, int(line.split()[1]) / 1000)
            if stop:
                process.terminate()
                stop = False
            ended, outcome, usage = os.wait4(process.pid, os.WNOHANG)
            if ended:
                break
            time.sleep(0.001)
        process.returncode = os.waitstatus_to_exitcode(outcome)
        assert process.returncode == status, f"{process.args!r} ended with {process.returncode}"
        self.seconds += usage.ru_utime + usage.ru_stime

    def run(self, *words: str) -> None:
        self.finish(self.start(*words, "--admin", self.address))

    @contextmanager
    def serving(self, *words: str) -> Iterator[Callable[..., None]]:
        ready = self.directory / "ready.json"
        ready.unlink(missing_ok=True)
        process = self.start("--ports", "auto", "--ready-file", str(ready), *words)
        try:
            deadline = time.monotonic() + PATIENCE
            while not ready.exists():
                assert process.poll() is None, "it ended"
                assert time.monotonic() < deadline, "it did not start"
                time.sleep(0.005)
            self.address = json.loads(ready.read_text())["http"]
            connection = HTTPConnection(self.address.removeprefix("http://"))

            def call(path: str, method: str = "GET", **headers: str) -> None:
                connection.request(
                    method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
                )
                answer = connection.getresponse()
                answer.read()
                assert answer.status < 300, f"{path}: {answer.status}"

            yield call
            self.finish(process, stop=True)
        finally:
            process.kill()

    def config(self, namespaces: list[object]) -> list[str]:
        text = json.dumps({"UserConfig": {"NamespaceConfig": namespaces}}, indent=2)
        (self.directory / "Config.json").write_text(text)
        return ["--config", "Config.json"]

    def start_twice(self, namespaces: list[object]) -> None:
        for _ in range(2):
            with self.serving(*self.config(namespaces), "--data", "data") as call:
                for path in ["/api/v1/namespaces", "/api/v1/hubs", "/metrics"]:
                    call(path)


def hub(name: str, groups: int = 1) -> object:
    return {
        "Name": name,
        "PartitionCount": 4,
        "ConsumerGroups": [{"Name": f"g{n}"} for n in range(groups)],
    }


def hubs(job: Job, size: int) -> None:
    job.start_twice([{"Entities": [hub(f"h{n}") for n in range(size)]}])


def groups(job: Job, size: int) -> None:
    job.start_twice([{"Entities": [hub("h", size - 1)]}])


def namespaces(job: Job, size: int) -> None:
    job.start_twice([{"Name": f"n{n}", "Entities": [hub("h")]} for n in range(size)])


def partitions(job: Job, size: int) -> None:
    with job.serving("--hub", f"h:{size}") as call:
        for partition in range(size):
            call(f"/h/partitions/{partition}/messages", "POST")
        job.run("tail", "h", "--no-follow")


def blobs(job: Job, size: int) -> None:
    with job.serving("--hub", "h:100") as call:
        call("/devstoreaccount1/marks?restype=container", "PUT", x_ms_version="2025-01-05")
        for number in range(size):
            name = f"/devstoreaccount1/marks/localhost/h/g{number // 100}/checkpoint/{number % 100}"
            call(
                name,
                "PUT",
                x_ms_version="2025-01-05",
                x_ms_blob_type="BlockBlob",
                x_ms_meta_offset="0",
            )
        call("/devstoreaccount1/marks?restype=container&comp=list", x_ms_version="2025-01-05")
        call("/api/v1/consumers")
        call("/metrics")


def config(job: Job, size: int) -> None:
    """The last namespace is a mistake, so the whole file is read and nothing starts."""
    entities = [hub(f"h{n}") for n in range(100)]
    words = job.config(
        [*({"Name": f"n{n}", "Entities": entities} for n in range(size // 100)), {"Name": ""}]
    )
    job.finish(job.start("--ports", "auto", *words), status=2)


def send(job: Job, name: str, size: int) -> None:
    with (job.directory / name).open("w") as file:
        file.writelines(f'{{"id": {n}, "pad": "{"x" * 75}"}}\n' for n in range(size))
    with job.serving("--hub", "h:4"):
        job.run("send", "h", "--file", name)


JOBS: dict[str, tuple[int, Callable[[Job, int], None]]] = {
    "hubs": (100, hubs),
    "groups": (100, groups),
    "namespaces": (10, namespaces),
    "partitions": (10, partitions),
    "blobs": (100, blobs),
    "config": (500, config),
    "send-lines": (10_000, lambda job, size: send(job, "events.txt", size)),
    "send-json": (10_000, lambda job, size: send(job, "events.json", size)),
}


def measure(binary: str, work: Callable[[Job, int], None], size: int) -> str:
    with tempfile.TemporaryDirectory() as directory:
        job = Job(binary, Path(directory))
        work(job, size)
    return f"{job.seconds * 1000:,.0f} ms, {job.megabytes:.0f} MB"


if __name__ == "__main__":
    for name in sys.argv[2:] or JOBS:
        usual, work = JOBS[name]
        figures = [
            measure(str(Path(sys.argv[1]).resolve()), work, usual * times) for times in (1, 10, 100)
        ]
        print(f"| {name} | {usual:,} | {' | '.join(figures)} |", flush=True)
