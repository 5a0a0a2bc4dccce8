"""Drills the zoo, and prints which drill caught which bug. Exits with 1 if a report is not the
expected one. HUBSIM_BIN names the binary under test (default: target/debug/hubsim)."""

import argparse
import json
import os
import shlex
import signal
import sys
import tomllib
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import postgres
from model import ROOT, Report, Specimen
from processes import burning, interrupted, run_drill
from specimens import QUICK, SPECIMENS

HUBSIM = os.environ.get("HUBSIM_BIN", str(ROOT / "target" / "debug" / "hubsim"))
COUNTS: tuple[str, ...]
COUNTS = ("skipped", "stalled", "reordered", "ahead", "missing", "duplicated", "dropped")
COUNTS += ("crashes", "repeated")
MOST_STEPS = 12


@dataclass(frozen=True)
class Trial:
    specimen: Specimen
    drill: str
    verdict: str
    # How long to search, if the drill is `explore`.
    time: str = "10m"

    def command(self, seed: int) -> list[str]:
        what = ["explore", "--time", self.time] if self.drill == "explore" else ["run", self.drill]
        return [HUBSIM, "--json", "drill", *what, "--seed", str(seed), *self.specimen.arguments()]

    def unmet_by(self, report: Report) -> str:
        if self.drill != "explore":
            return self.specimen.drills[self.drill].unmet_by(report)
        if report["verdict"] != self.verdict:
            return self.verdict
        return f"at most {MOST_STEPS} steps" if steps_found(report) > MOST_STEPS else ""

    def row(self, reports: list[Report]) -> str:
        """With several seeds, each count is a range, and the time is the longest."""
        verdicts = Counter(report["verdict"] for report in reports)
        verdict = ", ".join(f"{n} {word}" if reports[1:] else word for word, n in verdicts.items())
        wrong = {seed: unmet for seed, r in enumerate(reports, 1) if (unmet := self.unmet_by(r))}
        if wrong:
            wanted = " and ".join(dict.fromkeys(wrong.values()))
            verdict = f"**{verdict}; expected {wanted} (seed {', '.join(map(str, wrong))})**"
        seconds = f"{max(report['seconds'] for report in reports):.0f}"
        cells = [f"`{self.specimen.name}`", self.specimen.about, f"`{self.drill}`", verdict]
        return f"| {' | '.join([*cells, counts(reports), seconds])} |"


def steps_found(search: Report) -> int:
    return len(tomllib.loads(search["found"])["steps"]) if search.get("found") else 0


def searched(search: Report) -> str:
    if not search.get("found"):
        return f"{search['schedules']} schedules passed, {search['inconclusive']} not judged"
    took = search["seconds"] - search["shrinking_seconds"]
    return f"{counts([search['report']])} after {took:.0f} s, in {steps_found(search)} steps"


def counts(reports: list[Report]) -> str:
    if any("schedules" in report for report in reports):
        return "; ".join(searched(report) for report in reports if "schedules" in report)
    found = []
    for word in COUNTS:
        seen = sorted(report.get(word, 0) for report in reports)
        if seen[-1]:
            found.append(f"{seen[0]}{f' to {seen[-1]}' if seen[-1] > seen[0] else ''} {word}")
    return ", ".join(found) or "none"


def reasons(report: Report) -> list[str]:
    parts = [report, *report.get("drills", []), report.get("report") or {}]
    return [why for part in parts for why in part.get("reasons", [])]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scenarios/zoo/run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only specimens whose name contains one of these")
    add("--drill", action="append", help="only this drill; can be repeated")
    add("--only", choices=["pass", "fail", "inconclusive"], help="only runs that should end so")
    add("--quick", action="store_true", help=f"only the {len(QUICK)} runs that are meant for CI")
    add("--frameworks", action="store_true", help="the Spark and Kafka Streams jobs, and no others")
    add("--explore", metavar="TIME", help="search each specimen, in place of its drills")
    add("--seeds", type=positive, default=1, metavar="N", help="run under seeds 1 to N")
    add("--jobs", type=positive, default=2, metavar="N", help="runs at a time (default: 2)")
    add("--busy", action="store_true", help="keep every core busy meanwhile")
    add("--keep", type=Path, metavar="DIR", help="save each JSON report here")
    add("--list", action="store_true", help="print each run's command, and run nothing")
    add("--lint", action="store_true", help="lint the zoo; takes no other argument")
    options = parser.parse_intermixed_args()
    if options.lint:
        parser.error("--lint takes no other argument")
    for name in options.names:
        if not any(name in specimen.name for specimen in SPECIMENS):
            parser.error(f"no specimen's name contains {name!r}; see --list")
    options.trials = select(options)
    if not options.trials:
        parser.error("no run fits all of these; see --list")
    if not options.list and not (os.path.isfile(HUBSIM) and os.access(HUBSIM, os.X_OK)):
        parser.error(f"no binary at {HUBSIM}; run 'cargo build -p hubsim', or set HUBSIM_BIN")
    return options


def select(options: argparse.Namespace) -> list[Trial]:
    trials = []
    for specimen in SPECIMENS:
        verdicts = {drill: expected.verdict for drill, expected in specimen.drills.items()}
        if options.explore:
            verdicts = {"explore": specimen.verdict_of_search()}
        if (specimen.needs == "frameworks") == options.frameworks:
            time = options.explore or Trial.time
            trials += [Trial(specimen, *pair, time) for pair in verdicts.items() if pair[1]]
    return [
        trial
        for trial in trials
        if any(name in trial.specimen.name for name in options.names or [""])
        and trial.drill in (options.drill or [trial.drill])
        and options.only in (None, trial.verdict)
        and (not options.quick or (trial.specimen.name, trial.drill) in QUICK)
    ]


def run_all(options: argparse.Namespace, server: dict[str, str]) -> bool:
    """Prints the table as its rows come in. Returns whether every report was right."""
    seeds = range(1, options.seeds + 1)
    total, finished = len(options.trials) * len(seeds), count(1)

    def run(trial: Trial, seed: int) -> Report:
        if interrupted.is_set():
            return {}
        needs_one = trial.specimen.needs == "postgres"
        database = postgres.new_database(server, uuid.uuid4().hex) if needs_one else {}
        report = run_drill(trial.command(seed), database)
        if options.keep:
            name = f"{trial.specimen.name.replace('/', '.')}.{trial.drill}.{seed}.json"
            (options.keep / name).write_text(json.dumps(report, indent=2) + "\n")
        line = f"[{next(finished)}/{total}] {trial.specimen.name} in {trial.drill}, seed {seed}: "
        line += f"{report['verdict']} ({counts([report])}) in {report['seconds']:.0f} s"
        if unmet := trial.unmet_by(report):
            line += f"; EXPECTED {unmet}" + "".join(f"\n    {why}" for why in reasons(report))
        sys.stderr.write(line + "\n")
        return report

    print("| Specimen | What it does | Drill | Verdict | Counts | Seconds |")
    print("|---|---|---|---|---|---|", flush=True)
    wrong = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            rows = [(t, [pool.submit(run, t, seed) for seed in seeds]) for t in options.trials]
            for trial, runs in rows:
                reports = [each.result() for each in runs]
                if interrupted.is_set():
                    print("interrupted", file=sys.stderr)
                    return False
                wrong += sum(bool(trial.unmet_by(report)) for report in reports)
                print(trial.row(reports), flush=True)
        finally:
            # Whatever ended the loop, the pool must not go on to the remaining runs.
            interrupted.set()
    print(f"{total - wrong} of {total} runs ended as expected", file=sys.stderr)
    return not wrong


def main() -> int:
    options = parse_arguments()
    if options.list:
        for trial in options.trials:
            specimen = trial.specimen
            print(f"# {specimen.name} {specimen.about}: {trial.verdict} in {trial.drill}")
            print(shlex.join(trial.command(1)))
        return 0
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: interrupted.set())
    needs_postgres = any(trial.specimen.needs == "postgres" for trial in options.trials)
    with (
        postgres.serving() if needs_postgres else nullcontext(dict[str, str]()) as server,
        burning((os.cpu_count() or 1) if options.busy else 0),
    ):
        return 0 if run_all(options, server) else 1


if __name__ == "__main__":
    sys.exit(main())
