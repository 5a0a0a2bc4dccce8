"""Every specimen, the drills that it meets, and what each report must say."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from model import ZOO, Command, Expected, Specimen, command

SPECIMENS: list[Specimen] = []

# Left out: alias-failover and hub-recreated, in which no library is safe; geo-rollout and
# store-outage, which are added where they apply; and long-promotion, for its length.
EVERY_DRILL = """planned-failover forced-failover sync-failover failback lag-throttle enable-geo
    upgrade rollback mixed-fleet rebalance flaky-network tiered-failover"""

PASS = Expected("pass", zero=("crashes",), evidence="processed")
BOTH = "python js"
ALL = "python js python-5.14 js-5.12 java go"


def passes(drills: str, expected: Expected = PASS) -> dict[str, Expected]:
    return dict.fromkeys(["crash", *drills.split()], expected)


def fails(drills: str, *counts: str) -> dict[str, Expected]:
    return dict.fromkeys(drills.split(), Expected("fail", counts))


def add(
    libraries: str,
    application: str,
    about: str,
    drills: Mapping[str, Expected],
    *,
    name: str = "",
    flags: Sequence[str] = (),
    wrapper: Command = (),
    old: str = "",
    needs: str = "",
) -> None:
    """Adds a specimen for each library. `application` is a file's name and its variant."""
    style, variant = application.split()
    for library in libraries.split():
        new = (*wrapper, *command(library, style, variant))
        before = command(old, style, variant) if old else ()
        title = f"{library}/{name or variant}"
        SPECIMENS.append(Specimen(title, about, new, drills, flags, before, needs))


def producer(library: str, application: str) -> list[str]:
    return ["--producer", shlex.join(command(library, *application.split()))]


def add_producer(
    libraries: str, application: str, about: str, expected: Expected, *flags: str
) -> None:
    for library in libraries.split():
        name, arguments = f"{library}/{application.split()[1]}", producer(library, application)
        SPECIMENS.append(Specimen(name, about, (), {"producer": expected}, [*arguments, *flags]))


# fmt: off

# Sound: when they checkpoint. Of the Event Hubs libraries, only Python 5.15 is safe in
# forced-failover.
add("python", "events every-event", "checkpoints every event",
    passes(f"{EVERY_DRILL} store-outage"))
add("js java go", "events every-event", "checkpoints every event",
    passes("planned-failover rebalance store-outage"))
add("python-5.14 js-5.12", "events every-event", "checkpoints every event, with numeric offsets",
    passes("planned-failover upgrade"))
add("python", "events every-event", "is upgraded from 5.14 to 5.15",
    passes("upgrade rollback mixed-fleet"), name="two-releases", old="python-5.14")
add("js", "events every-event", "is upgraded from 5.12 to 6",
    passes("upgrade rollback mixed-fleet"), name="two-releases", old="js-5.12")
for every, what in {"25": "25 events", "100": "100 events", "2s": "2 s"}.items():
    add("python", f"events every-{every}", f"checkpoints every {what}", passes("forced-failover"))
    add("js", f"events every-{every}", f"checkpoints every {what}", passes("rebalance"))
add("python", "events never-checkpoints", "reads from the earliest event at every start",
    {"upgrade": Expected("inconclusive", zero=("skipped",), words="wrote no checkpoint")})
add("js", "events unawaited-checkpoint", "does not wait for the checkpoint after its work",
    passes("rebalance"))
add(BOTH, "events default-timers", "keeps the SDK's default timers", passes("planned-failover"))

# Sound: how they work.
add("python", "events slow", "takes 40 ms for an event", passes("forced-failover rebalance"))
add("js", "events slow", "takes 40 ms for an event", passes("planned-failover rebalance"))
add("python", "batches batches", "checkpoints after each batch", passes("forced-failover"))
add("js", "batches batches", "checkpoints after each batch", passes("flaky-network"))
add(BOTH, "batches sorted-by-key", "sorts each batch by key", passes("planned-failover"))
add(BOTH, "batches keys-in-parallel", "handles a batch's keys in parallel, and waits for all",
    passes("rebalance"))
add("python", "batches worker-pool", "deals keys to three workers, and waits for all",
    passes("flaky-network"))
add("python", "events worker-checkpoints", "has a thread do the work and then checkpoint",
    passes("upgrade"))
add(BOTH, "events crashes-once", "crashes once on one event, and then goes on",
    passes("upgrade", Expected("pass", ("crashes",), evidence="processed")))
add(BOTH, "events throws-once", "throws once, so the SDK goes back to the checkpoint",
    passes("upgrade"))

# Sound: what they print.
add("python", "events unflushed", "never flushes its output", passes("rebalance"))
add(BOTH, "events long-lines", "prints 4,000 bytes before each marker", passes("upgrade"))
add(BOTH, "events json-logs", "prints markers within JSON", passes("upgrade"))
add(BOTH, "events coloured", "prints markers with colour codes", passes("upgrade"))
add("python", "events id-markers", "names events by id", passes("forced-failover"))
add("js", "events id-markers", "names events by id", passes("planned-failover"))
add(BOTH, "events no-markers", "prints nothing",
    passes("planned-failover", replace(PASS, evidence="delivered")))
add(BOTH, "events every-event", "has its output piped through cat", passes("upgrade"),
    name="piped", wrapper=("sh", "-c", '"$@" | cat', "sh"))

# Sound: where they keep their place. Only `sqlite` can share a hub between instances.
add("python", "events sqlite", "keeps checkpoints and ownership in SQLite", passes(EVERY_DRILL))
add("python", "own-store own-file", "keeps offsets in files", passes("forced-failover"))
add("js", "own-store own-file", "keeps offsets in files", passes("planned-failover"))
add(BOTH, "own-store own-blob", "keeps a JSON blob for each partition", passes("store-outage"))
add("python", "lazy lazy", "reads only when a partition has grown, as Spark does",
    passes("planned-failover forced-failover"))
add("js", "lazy lazy", "reads only when a partition has grown, as Spark does",
    passes("planned-failover"))

# Sound: Kafka.
add("librdkafka", "kafka commit-after", "commits after the work",
    passes(f"{EVERY_DRILL} geo-rollout"))
add("librdkafka", "kafka store-after", "stores offsets after the work, for auto commit",
    passes("rebalance"))
add("librdkafka", "kafka id-markers", "names events by id", passes("planned-failover"))
add("librdkafka", "kafka no-markers", "prints nothing",
    passes("planned-failover", replace(PASS, evidence="delivered")))
add("librdkafka", "kafka own-offsets", "assigns itself offsets from files",
    passes("planned-failover"))
add("librdkafka", "kafka lazy", "lists offsets and fetches only what is new, as Spark does",
    passes("planned-failover"))
add("kafkajs", "kafka each-message", "awaits its work in eachMessage", passes("rebalance"))

# Bugs: a position ahead of the work. The drill cannot read an application's own store, so there
# only a skip shows it.
AHEAD, SKIPS = fails("crash", "ahead"), fails("crash", "skipped")
add(ALL, "events checkpoint-first", "checkpoints before the work", AHEAD)
add(BOTH, "batches batch-checkpoint-first", "checkpoints a batch before the work", AHEAD)
add("python", "batches checkpoint-in-loop", "checkpoints a batch's end after each event", AHEAD)
add("python", "events hands-off", "hands the work to a thread", AHEAD)
add("js", "events hands-off", "does not await the work", AHEAD)
add("js", "batches async-for-each", "gives forEach an async function", AHEAD)
add(BOTH, "events buffers", "checkpoints events that it holds in memory for up to 1 s", AHEAD)
add(BOTH, "own-store own-file-saved-first", "saves its offset in a file before the work", SKIPS)
add(BOTH, "own-store own-blob-saved-first", "saves its offset in a blob before the work", SKIPS)
add(BOTH, "lazy lazy-saved-first", "saves the end of a range before it reads the range", SKIPS)
add("librdkafka", "kafka commit-first", "commits before the work", AHEAD)
add("librdkafka", "kafka auto-commit", "leaves auto commit to run during the work", AHEAD)
add("librdkafka", "kafka hands-off", "hands the work to a thread, under auto commit", AHEAD)
add("librdkafka", "kafka own-offsets-saved-first", "saves its offset before the work", SKIPS)
add("kafkajs", "kafka hands-off", "does not await the work", AHEAD)

# Bugs: handlers.
add(BOTH, "events drops-one-in-seven", "drops one event in seven", fails("upgrade", "skipped"))
add(BOTH, "events drops-all", "drops every event", fails("upgrade", "skipped", "stalled"),
    flags=["--evidence", "processed"])
add(BOTH, "batches first-of-batch", "handles only the first event of a batch",
    fails("upgrade", "skipped"))
add(BOTH, "events swallows-error", "swallows the error of one event", fails("upgrade", "skipped"))
add(BOTH, "batches newest-first", "handles a batch backwards", fails("upgrade", "reordered"))
add(BOTH, "batches parallel-ignoring-keys", "handles events of one key in parallel",
    fails("upgrade", "reordered"))
add(BOTH, "events always-crashes", "crashes whenever it meets one event",
    fails("upgrade", "crashes"))
add(BOTH, "events always-throws", "throws whenever it meets one event",
    fails("upgrade", "stalled"), flags=["--patience", "30s"])
add("python", "events dedupes-by-number", "ignores sequence numbers that it has seen",
    fails("forced-failover", "skipped"))

# Bugs: where they start.
add(BOTH, "events starts-at-end", "starts at the end when it has no checkpoint",
    fails("tiered-failover", "skipped", "stalled"))
add(BOTH, "events ignores-checkpoints", "resumes at the end, whatever its checkpoints say",
    fails("upgrade crash", "skipped"))
add(BOTH, "own-store outage-as-empty", "starts at the end if its store does not answer",
    fails("store-outage", "skipped"))
add(BOTH, "own-store off-by-one", "saves the next number, and starts after that",
    fails("upgrade", "skipped"))

# Bugs: positions that a failover spoils. In all but the last two, the library is at fault.
CUT = fails("forced-failover", "skipped")
for every, what in {"event": "event", "25": "25 events", "100": "100 events"}.items():
    add("js", f"events every-{every}", f"reconnects by sequence number; checkpoints every {what}",
        CUT, name=f"by-number-every-{every}")
add("java go", "events every-event", "reconnects by sequence number", CUT, name="by-number")
add("python-5.14 js-5.12", "events every-event", "resumes by numeric offset", CUT,
    name="numeric-offsets")
add("python", "events every-event", "keeps asking for an offset from before geo-replication",
    fails("geo-rollout", "stalled"), name="idle-partition")
add("python", "own-store own-sequence-number", "keeps bare sequence numbers in files", CUT)
add("librdkafka", "kafka lazy", "keeps bare offsets in files, as Spark does", CUT,
    name="bare-offsets")

# Sinks. None of these prints a marker.
STORED = replace(PASS, evidence="stored")
SQLITE = ["--sink", 'sqlite3 "$HUBSIM_SCRATCH/app.db" "select * from orders"']
FILES = ["--sink", 'find "$HUBSIM_SCRATCH/orders" -type f -exec cat {} +']
POSTGRES = ["--sink", "psql -c 'table orders'", "--reset", "psql -c 'drop table if exists orders'"]
for suffix, sink, needs in [("", SQLITE, ""), ("-in-postgres", POSTGRES, "postgres")]:
    for variant, about, drills in [
        ("upsert", "writes by the order's id", passes("forced-failover rebalance", STORED)),
        ("plain-insert", "inserts with no key", fails("crash", "duplicated")),
        ("dedupes-by-number", "keys its rows by sequence number",
            fails("forced-failover", "missing")),
        ("checkpoint-then-commit", "checkpoints before it commits", fails("crash", "missing")),
    ]:
        add("python", f"sinks {variant}", about, drills, name=f"sink-{variant}{suffix}",
            flags=sink, needs=needs)
add("python", "sinks slow-batches", "takes up to 5 s for a batch, with no sign of life",
    {"upgrade": STORED}, flags=SQLITE)
add("js", "sinks upsert", "writes by the order's id", passes("rebalance", STORED),
    name="sink-upsert", flags=FILES)
add("js", "sinks plain-insert", "writes a new file each time", fails("crash", "duplicated"),
    name="sink-plain-insert", flags=FILES)
add("js", "sinks dedupes-by-number", "names its files by sequence number",
    fails("forced-failover", "missing"), name="sink-dedupes-by-number", flags=FILES)
add("python", "sinks sheds-backlog", "passes over a backlog of more than 250 when it restarts",
    {"all": STORED} | fails("explore"), flags=SQLITE)

# Pipelines, likewise.
INVOICES = ["--output-hub", "invoices"]
add("python", "pipeline forwards", "checkpoints once its send is accepted",
    passes("flaky-network forced-failover", STORED), flags=INVOICES)
add("js", "pipeline forwards", "checkpoints once its send is accepted",
    passes("flaky-network", STORED), flags=INVOICES)
for library, variant, about, drill in [
    ("python", "checkpoint-then-send", "checkpoints before it sends", "crash"),
    ("python", "buffers-output", "checkpoints what is still in its producer's buffer", "crash"),
    ("js", "unawaited-send", "does not await its send", "crash"),
    ("python", "swallows-send-errors", "goes on when a send fails", "flaky-network"),
    ("js", "throws-when-throttled", "lets a failed send throw", "flaky-network"),
]:
    add(library, f"pipeline {variant}", about, fails(drill, "missing"), flags=INVOICES)
for library in ("streams", "spark"):
    add(library, f"{library} forwards", "writes each order to another hub",
        passes("planned-failover", STORED), flags=INVOICES, needs="frameworks")
add("streams", "streams batches-in-memory", "holds records outside any state store",
    fails("crash", "missing"), flags=INVOICES, needs="frameworks")
add("spark", "spark forgets-its-place", "has a new checkpoint location at each start",
    fails("planned-failover", "missing"), flags=INVOICES, needs="frameworks")

# Producers.
DROPS = Expected("fail", ("dropped",))
OUTBOX = ("--sent", 'sqlite3 "$HUBSIM_SCRATCH/app.db" "select id from outbox where sent"')
add_producer(BOTH, "producers sends-again", "sends until it is answered", PASS)
add_producer("python", "producers claims-on-success", "buffers, and counts what is accepted", PASS)
add_producer("python", "producers flushes", "buffers, and flushes at a stop", PASS)
add_producer("python", "producers outbox", "marks its outbox after each send", PASS, *OUTBOX)
add_producer("librdkafka", "kafka-producers awaits-reports", "goes by delivery reports", PASS)
add_producer(BOTH, "producers gives-up", "goes on when the SDK's retries run out", DROPS)
add_producer("python", "producers never-flushes", "does not flush its buffer at a stop", DROPS)
add_producer("python", "producers outbox-marks-first", "marks its outbox first", DROPS, *OUTBOX)
add_producer("js", "producers fire-and-forget", "does not await its sends", DROPS)
add_producer("librdkafka", "kafka-producers fire-and-forget", "neither waits nor flushes", DROPS)

# From a producer's claim to a sink's row.
add("python", "sinks upsert", "stores what a JavaScript producer sends",
    passes("producer forced-failover", STORED), name="end-to-end",
    flags=[*SQLITE, *producer("js", "producers sends-again")])
add("python", "sinks dedupes-by-number", "keys that producer's orders by sequence number",
    fails("forced-failover", "missing"), name="end-to-end-by-number",
    flags=[*SQLITE, *producer("js", "producers sends-again")])

# No verdict can be given.
add(BOTH, "events every-event", "is sound, and outlives its command, as a container does",
    {"upgrade": Expected("inconclusive", zero=("skipped",), words="outlived")},
    name="outlives", wrapper=(str(ZOO / "outlive"),))

# fmt: on

# The runs of --quick.
QUICK = {
    ("python/every-event", "crash"),
    ("python/every-100", "forced-failover"),
    ("python/sqlite", "crash"),
    ("js/keys-in-parallel", "crash"),
    ("js/long-lines", "upgrade"),
    ("librdkafka/lazy", "planned-failover"),
    ("python/checkpoint-first", "crash"),
    ("js/hands-off", "crash"),
    ("librdkafka/commit-first", "crash"),
    ("python/swallows-error", "upgrade"),
    ("python/always-crashes", "upgrade"),
    ("js/by-number-every-100", "forced-failover"),
    ("python-5.14/numeric-offsets", "forced-failover"),
    ("python/outlives", "upgrade"),
    ("python/sink-dedupes-by-number", "forced-failover"),
    ("js/sink-plain-insert", "crash"),
    ("js/unawaited-send", "crash"),
    ("python/forwards", "crash"),
    ("librdkafka/fire-and-forget", "producer"),
    ("python/flushes", "producer"),
}

assert len({specimen.name for specimen in SPECIMENS}) == len(SPECIMENS), "a name is used twice"
assert {(each.name, drill) for each in SPECIMENS for drill in each.drills} >= QUICK
