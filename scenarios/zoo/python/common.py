"""What the Python applications share: the variant, the work, and the marker that follows it."""

import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn, TypeVar

T = TypeVar("T")

VARIANT = sys.argv[1] if len(sys.argv) > 1 else ""
CONNECTION_STRING = os.environ["EVENTHUB_CONNECTION_STRING"]
HUB = os.environ["EVENTHUB_NAME"]
GROUP = os.environ["EVENTHUB_CONSUMER_GROUP"]

# The variants that differ only in how they print.
OUTPUTS = ("unflushed", "long-lines", "json-logs", "coloured", "id-markers", "no-markers")


def choose(variants: Mapping[str, T]) -> T:
    if VARIANT not in variants:
        sys.exit(f"unknown variant {VARIANT!r}; choose from: {', '.join(variants)}")
    return variants[VARIANT]


def scratch(name: str) -> Path:
    return Path(os.environ["HUBSIM_SCRATCH"], name)


def read_position(partition: object) -> str | None:
    file = scratch(f"position-{partition}")
    return file.read_text() if file.exists() else None


def write_position(partition: object, position: object) -> None:
    """Replaces the file in one step, so that a kill cannot leave half a position."""
    draft = scratch(f"draft-{os.getpid()}")
    draft.write_text(str(position))
    draft.replace(scratch(f"position-{partition}"))


def first_time() -> bool:
    """True once in a run, however often the application is restarted."""
    try:
        scratch("happened").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def log(*words: object) -> None:
    sys.stderr.write(" ".join(map(str, words)) + "\n")


def crash() -> NoReturn:
    log("fatal: cannot parse this order")
    os._exit(1)


def work(partition: object, offset: object, body: str | bytes, seconds: float = 0) -> None:
    """Stands for the application's real work, and says when it is finished."""
    time.sleep(seconds)
    line, stream = f"HUBSIM processed {partition} {offset}", sys.stdout
    match VARIANT:
        case "no-markers":
            return
        case "id-markers":
            line = f"HUBSIM processed {json.loads(body)['id']}"
        case "long-lines":
            # The length varies, so that some markers lie across byte 4,096.
            line = f"DEBUG payload={'x' * (4040 + time.monotonic_ns() % 47)} {line}"
        case "json-logs":
            line, stream = json.dumps({"level": "info", "msg": line, "at": time.time()}), sys.stderr
        case "coloured":
            line = f"\x1b[32mINFO {line}\x1b[0m"
    # One write, so that threads cannot mix their lines.
    stream.write(line + "\n")
    if VARIANT != "unflushed":
        stream.flush()
