"""`hubsim run` around applications on `DefaultAzureCredential`."""

import os
import subprocess
import sys
from pathlib import Path

from hubsim import binary

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "target" / "sdks"
PYTHON = [sys.executable, HERE / "app.py"]
NODE = ["node", HERE.parent / "javascript" / "credential.js"]


def output_of(command, *flags):
    """Nothing is inherited, so each source of tokens is one that hubsim has set."""
    words = [binary(), "run", "--key", "admin=secret", *flags, "--", *command]
    variables = {"PATH": os.environ["PATH"]}
    done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_javascript_works_on_any_port():
    assert output_of(NODE, "--amqps-port", "0") == "sent 0\n"


def test_the_others_work_on_the_usual_port():
    """In one test, since only one at a time can have it."""
    classes = f"{CACHE / 'credential'}:{(CACHE / 'java-test.classpath').read_text()}"
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", classes, "App"]
    for command in [PYTHON, java, [CACHE / "credential" / "go"]]:
        assert output_of(command) == "sent 0\n"
