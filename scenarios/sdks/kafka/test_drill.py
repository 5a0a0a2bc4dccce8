"""A drill judges a Kafka consumer as it does any other."""

import json
import subprocess
import sys
from pathlib import Path

from hubsim import binary


def test_librdkafka_gets_through_forced_failovers_with_nothing_skipped():
    application = [sys.executable, Path(__file__).with_name("application.py"), "consume"]
    drill = [binary(), "--json", "drill", "run", "forced-failover", "--patience", "100s"]
    ran = subprocess.run([*drill, "--", *application], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    report = json.loads(ran.stdout)
    assert report["lost"] >= 40, report
    assert report["skipped"] == report["stalled"] == 0, report
