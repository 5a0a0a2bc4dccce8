import os
import socket
import subprocess
import sys
import time

import pytest
from azure.storage.blob import BlobServiceClient
from confluent_kafka import Producer

import hubsim
from hubsim.testcontainers import HubsimContainer


def test_events_come_back_whole_in_order_and_past_a_page(namespace):
    namespace.create_hub("eu/orders", 2)
    namespace.send("eu/orders", b"\xff\0", partition=1, properties={"n": 1, "é": "ü"})
    for number in range(600):
        namespace.send("eu/orders", f"é{number}" * 100, key="customer")
    events = namespace.wait_for_events("eu/orders", 601)
    (first,) = [event for event in events if event.key is None]
    assert (first.body, first.partition, first.properties) == (b"\xff\0", 1, {"n": "1", "é": "ü"})
    assert [it.text for it in events if it.key] == [f"é{number}" * 100 for number in range(600)]
    with pytest.raises(TimeoutError, match="601 of 602"):
        namespace.wait_for_events("eu/orders", 602, timeout=0)


@pytest.mark.hubsim(config="Config.json")
def test_a_namespace_has_what_the_config_and_the_test_make(namespace):
    namespace.create_group("invoices", "billing")
    namespace.create_container("leases")
    assert namespace.run("hub", "show", "invoices")["groups"] == ["$Default", "audit", "billing"]
    blobs = BlobServiceClient.from_connection_string(namespace.blob_connection_string)
    assert [container.name for container in blobs.list_containers()] == ["leases"]


def test_faults_and_failovers(namespace):
    namespace.create_hub("orders")
    namespace.add_fault("busy", hub="orders")
    with pytest.raises(hubsim.HubsimError) as refusal:
        namespace.send("orders", "refused")
    assert refusal.value.code == "busy"
    namespace.clear_faults()
    namespace.enable_geo("east", "west")
    namespace.pause_replication()
    namespace.send("orders", "lost")
    assert namespace.failover("west", forced=True) == 1
    assert (namespace.events("orders"), len(namespace.journal("failover"))) == ([], 1)


def test_one_with_a_key_is_joined_and_outlives_the_guest():
    with hubsim.Emulator("--key", "admin=se=cret") as host:
        with pytest.raises(hubsim.HubsimError, match="InvalidSignature"):
            hubsim.Emulator.join(host.ready["http"])
        with hubsim.Emulator.join(host.ready["amqp"], "admin=se=cret") as guest:
            guest.create_namespace("Config.json").send("invoices", "x")
        assert len(host.run("namespace", "list")) == 2
    with pytest.raises(hubsim.HubsimError, match="no hubsim answers"):
        host.create_namespace()


def test_a_container_gives_kafka_settings_that_work_through_one_port(emulator, monkeypatch):
    """No engine runs: an emulator's AMQP port stands in for the mapped one."""
    monkeypatch.setattr("testcontainers.core.container.DockerClient", lambda **_: None)
    container = HubsimContainer()
    container.get_container_host_ip = lambda: "127.0.0.1"
    container.get_exposed_port = {5672: emulator.ready["amqp"].split(":")[1]}.get
    namespace = container.emulator().create_namespace("Config.json")
    producer = Producer(namespace.kafka_settings)
    producer.produce("invoices", "by Kafka")
    producer.flush(30)
    assert [event.text for event in namespace.events("invoices")] == ["by Kafka"]


def test_a_failed_test_shows_the_log_and_a_mistyped_kind_is_no_empty_journal(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import contextlib, time
def test_it(namespace):
    with contextlib.suppress(Exception):
        namespace.send("absent", "x")
    while "absent" not in namespace.emulator.log:
        time.sleep(0.02)
    assert namespace.journal("refusd") == []
""")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", tmp_path], capture_output=True, text=True, timeout=60
    )
    assert "did you mean refused?" in done.stdout
    assert "Attach refused" in done.stdout.split("Captured hubsim log")[1]


def test_a_start_that_fails_says_why():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        with pytest.raises(hubsim.HubsimError, match=f"(?s)did not start.*{port}"):
            hubsim.Emulator("--amqp-port", port)


def test_a_drill_gives_a_report_that_fails_the_test():
    hubsim.drill("planned-failover").assert_passed()
    report = hubsim.drill("forced-failover", flags=["--generation", "js-6"])
    assert (report.verdict, bool(report), report["skipped"] > 0) == ("fail", False, True)
    with pytest.raises(AssertionError, match="skipped"):
        report.assert_passed()
    with pytest.raises(hubsim.HubsimError, match="no-such-drill"):
        hubsim.drill("no-such-drill")


@pytest.mark.parametrize("work", ["e = hubsim.Emulator()", "hubsim.drill('crash', WAIT)"])
def test_a_killed_run_leaves_no_process_and_no_directory(tmp_path, work):
    wait = [sys.executable, "-c", "import time; time.sleep(100)"]
    program = f"import hubsim, time; WAIT = {wait}; {work}; time.sleep(100)"
    variables = os.environ | {"TMPDIR": str(tmp_path), "TMP": str(tmp_path)}
    deadline = time.monotonic() + 60
    with subprocess.Popen([sys.executable, "-c", program], env=variables) as run:
        while not list(tmp_path.glob("*/files/catalogue")) and time.monotonic() < deadline:
            time.sleep(0.02)
        run.kill()
    # Only its own clean end removes the directory.
    while list(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert time.monotonic() < deadline
