"""The hazards that the drills exist to catch, caught in the real libraries."""

from pathlib import Path

import libraries

HERE = Path(__file__).parent


def causes(report, kind):
    return " ".join(found["cause"] for found in report["anomalies"] if found["kind"] == kind)


def upgrade(*flags):
    application = libraries.python(HERE / "forgetful.py", *flags)
    return libraries.hubsim("drill", "run", "upgrade", "--app", f"new={application}")


def test_javascript_skips_in_silence_when_it_reconnects_by_sequence_number():
    report = libraries.drill("forced-failover", "JS 6.0.4")
    assert (report["verdict"], report["skipped"]) == ("fail", 20), report
    assert "x-opt-sequence-number > '29'" in causes(report, "skipped")
    assert report["evidence"] == "delivered"


def test_python_loops_on_the_old_checkpoint_of_an_idle_partition():
    report = libraries.drill("geo-rollout", "Python 5.15.1")
    assert (report["verdict"], report["stalled"]) == ("fail", 10), report
    assert "invalid-offset" in causes(report, "stalled")


def test_an_old_library_replays_from_a_stale_numeric_offset():
    report = libraries.drill("planned-failover", "Python 5.14.0")
    assert (report["verdict"], report["repeated"]) == ("pass", 40), report
    assert "numeric offset" in causes(report, "repeated")


def test_java_passes_its_upgrade():
    report = libraries.drill("upgrade", "Java 5.21.5")
    assert (report["verdict"], report["acknowledged"]) == ("pass", 70), report


def test_an_application_with_default_timers_and_rare_checkpoints_passes():
    report = upgrade("--sound")
    assert (report["verdict"], report["evidence"]) == ("pass", "processed"), report
    assert report["acknowledged"] > 70
    assert any("released" in assumption for assumption in report["assumptions"])


def test_an_application_that_ignores_its_checkpoints_fails_with_the_skips_counted():
    report = upgrade()
    assert (report["verdict"], report["skipped"]) == ("fail", 30), report
    assert report["delivered"]["skipped"] == 30
    assert "did not use the checkpoint" in causes(report, "skipped")
