"""The whole road with real libraries: a drill fails, the doctor says why, and migrate mends it."""

import json
import os
import shlex
import subprocess

from applications import CONTAINER, LIBRARIES, Application


def command_line(library):
    settings = [f"{name}={value}" for name, value in LIBRARIES[library].environment.items()]
    return shlex.join(["env", *settings, *map(str, LIBRARIES[library].command)])


def test_migrate_mends_the_idle_partition_that_fails_geo_rollout(namespace, tmp_path):
    def hubsim(*command):
        where = ["--admin", namespace.emulator.ready["http"], "--namespace", namespace.name]
        ran = subprocess.run(
            [os.environ["HUBSIM_BIN"], "--json", *where, *command],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.stdout, ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    names = ["--hub", "orders", "--group", "$Default", "--container", CONTAINER]
    old, new = f"old={command_line('python-old')}", f"new={command_line('python')}"
    versions = ["--app", old, "--app", new]
    _, report = hubsim("drill", "run", "geo-rollout", "--patience", "60s", *names, *versions)
    assert (report["verdict"], report["skipped"]) == ("fail", 0), report
    first = min(one["first"] for one in report["anomalies"] if one["kind"] == "stalled")

    # The drill has stopped the application, so whatever ownership is left is stale.
    names += ["--ownership-expiry", "0s"]
    status, found = hubsim("checkpoints", "doctor", *names)
    at_risk = [one["partition"] for one in found["checkpoints"] if one["at_risk"]]
    assert (status, at_risk) == (1, ["2"]), found
    assert found["steps"][0].startswith("orders/$default/2: the offset is numeric")

    status, plan = hubsim("checkpoints", "migrate", "--apply", *names)
    assert (status, [change["after"]["sequencenumber"] for change in plan["changes"]]) == (
        0,
        [str(first - 1)],
    )
    assert hubsim("checkpoints", "doctor", *names)[0] == 0

    namespace.run("send", "orders", "last", "--partition", "2")
    with Application("python", namespace, "orders") as application:
        application.wait_for("last")
    resumed = [event["sequence"] for event in application.events if event["partition"] == "2"]
    assert resumed == list(range(first, first + len(resumed)))
    assert len(resumed) > report["stalled"]
