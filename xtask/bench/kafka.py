"""JSON from a Kafka topic into a table, beside Flink's Iceberg sink, and how soon a message is queryable."""

import contextlib
import itertools
import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from bench import measure
from bench.measure import MIB, BenchError, Options, Round
from bench.report import at_least, at_most, print_row
from interop.engines.flink import flink
from interop.harness.broker import Kafka, Message, kafka
from interop.harness.cli import PATIENCE_SECONDS, Lake, with_options
from interop.harness.served import Served, served

MESSAGES = 3_000_000
PARTITIONS = 4
LEAST_TIMES_AS_FAST = 2.0
MOST_SHARE_OF_MEMORY = 0.25
TRICKLE_SECONDS, TRICKLE_PER_SECOND = 20, 200
MOST_DELAY_SECONDS = 2.0

COLUMNS = """(id BIGINT, user_id BIGINT, city STRING, status STRING, amount DECIMAL(10, 2), quantity INT,
    paid BOOLEAN, distance DOUBLE, event_time {timestamp}, session STRING)"""
CHECK = """SELECT count(*), count(DISTINCT id), sum(id), sum(user_id), sum(length(city) + length(status)),
    CAST(sum(amount) * 100 AS BIGINT), sum(quantity), count(*) FILTER (paid),
    sum(CAST(round(distance * 1000) AS BIGINT)), sum(epoch_ms(event_time) % 86400000), count(DISTINCT session)
FROM events"""
CITIES = ("Northport", "Eastbridge", "Lakeside", "Westfield", "Southgate", "Hillcrest")
STATUSES = ("requested", "accepted", "completed", "cancelled")

# Java's collector for throughput.
FLINK_JVM = ("-Xmx1g", "-XX:+UseParallelGC")
FLINK_SETTINGS = {
    "parallelism.default": str(min(os.cpu_count() or 1, PARTITIONS)),
    "pipeline.object-reuse": "true",
}


@dataclass
class Events:
    """Seeded messages, and what `CHECK` must give for them."""

    count: int
    size: int = 0
    totals: list[int] = field(default_factory=list)

    def __iter__(self) -> Iterator[Message]:
        draw = random.Random(1).getrandbits
        users = letters = cents = quantities = paid = metres = milliseconds = 0
        for number in range(self.count):
            user, price, quantity, length, flags = draw(20), draw(14), draw(3), draw(15), draw(16)
            city, status = CITIES[flags % len(CITIES)], STATUSES[flags >> 14]
            if number % 1000 == 0:
                second = datetime(2025, 1, 1) + timedelta(milliseconds=number)
                clock = f"{second:%Y-%m-%d %H:%M:%S}"
            value = (
                f'{{"id":{number},"user_id":{user},"city":"{city}","status":"{status}",'
                f'"amount":{price // 100}.{price % 100:02},"quantity":{quantity},'
                f'"paid":{"true" if flags & 256 else "false"},"distance":{length / 1000},'
                f'"event_time":"{clock}.{number % 1000:03}","session":"{draw(96):024x}"}}'
            )
            self.size += len(value)
            users, letters, cents = users + user, letters + len(city) + len(status), cents + price
            quantities, paid, metres = quantities + quantity, paid + (flags >> 8 & 1), metres + length
            milliseconds += number % 86_400_000
            yield str(number), value
        rows, ids = self.count, self.count * (self.count - 1) // 2
        self.totals = [rows, rows, ids, users, letters, cents, quantities, paid, metres, milliseconds, rows]


def _round(metadata: Path, started: float, peak: int) -> Round:
    """Two times for the whole topic: from the start, and at the pace between the first and last commits."""
    commits = sorted(
        (int(one["summary"]["total-records"]), one["timestamp-ms"] / 1000)
        for one in json.loads(metadata.read_text())["snapshots"]
        if one["summary"]["operation"] == "append" and int(one["summary"].get("added-records", 0))
    )
    (first_rows, first), (rows, last) = commits[0], commits[-1]
    whole = last - started
    paced = (last - first) * rows / (rows - first_rows) if len(commits) > 2 else whole
    return Round([whole, paced], measure.peer_sql("DuckDB", [CHECK], {"events": metadata}).answers, [peak])


@contextlib.contextmanager
def _server(scratch: Path) -> Iterator[Served]:
    """With the default settings, so it maintains the table meanwhile."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, served(Lake(Path(folder))) as server:
        server.sql(f"CREATE TABLE events {COLUMNS.format(timestamp='TIMESTAMP_NTZ')}")
        yield server


def _start_pipe(server: Served, broker: Kafka, topic: str) -> None:
    options = {"brokers": broker.plain, "topic": topic, "format": "json", "commit_interval": "1 second"}
    server.sql(f"CREATE PIPE feed INTO events FROM KAFKA {with_options(options)}")


def _await_rows(server: Served, count: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.query("SELECT count(*) FROM events")[0][0] < count:
        [pipe] = server.sql("SELECT * FROM system.pipes")
        if pipe["last_error"] or time.monotonic() > deadline:
            raise BenchError(f"the pipe did not take {count} messages: {pipe}")
        time.sleep(0.5)


def _vatn(scratch: Path, broker: Kafka, topic: str, count: int) -> Round:
    with _server(scratch) as server:
        started = time.time()
        _start_pipe(server, broker, topic)
        _await_rows(server, count)
        peak = measure.take_peak(server.process.pid)
        [(metadata,)] = server.query("SELECT metadata_location FROM system.tables WHERE name = 'events'")
        server.stop()
        return _round(Path(metadata.removeprefix("file://")), started, peak)


def _holding(folder: Path, count: int) -> Path | None:
    """The latest metadata file of a Hadoop catalog's table, once it has so many rows."""
    latest = max(folder.glob("v*.metadata.json"), key=lambda file: int(file.name[1:].split(".")[0]))
    snapshots = json.loads(latest.read_text()).get("snapshots", [])
    return latest if any(int(one["summary"]["total-records"]) >= count for one in snapshots) else None


@contextlib.contextmanager
def _flink(scratch: Path, broker: Kafka, topic: str, count: int) -> Iterator[Callable[[], Round]]:
    """One process for all rounds, after a pass that lets it compile its code.

    Its memory is that of the first pass, because each later one adds to what the last left behind.
    """
    columns, numbers = COLUMNS.format(timestamp="TIMESTAMP(6)"), itertools.count()
    source = {
        "connector": "kafka",
        "topic": topic,
        "format": "json",
        "properties.bootstrap.servers": broker.plain,
        "properties.max.poll.records": 10_000,
        "scan.startup.mode": "earliest-offset",
    }
    catalog = {"catalog-type": "hadoop", "warehouse": (scratch / "flink").as_uri()}
    with flink(scratch / "checkpoints", catalog, FLINK_JVM) as engine:

        def drain() -> tuple[Path, float]:
            table, started = f"events{next(numbers)}", time.time()
            # The source is unbounded, because the sink can lose a task's last rows when a bounded one ends.
            job = engine.start(
                FLINK_SETTINGS,
                "CREATE DATABASE IF NOT EXISTS lake.db",
                f"CREATE TABLE lake.db.{table} {columns}",
                f"CREATE TEMPORARY TABLE feed {columns} {with_options(source)}",
                f"INSERT INTO lake.db.{table} SELECT * FROM feed",
            )
            while not (metadata := _holding(scratch / "flink/db" / table / "metadata", count)):
                job.check()
                if time.time() - started > PATIENCE_SECONDS:
                    raise BenchError(f"Flink did not take {count} messages")
                time.sleep(0.5)
            job.cancel()
            return metadata, started

        drain()
        peak = measure.take_peak(engine.pid)
        yield lambda: _round(*drain(), peak)


def _throughput(options: Options, broker: Kafka) -> None:
    events, topic = Events(max(1, int(MESSAGES * options.scale))), broker.topic(PARTITIONS)
    broker.produce(topic, events)
    print(f"{events.count:,} messages of {events.size // events.count} bytes in {PARTITIONS} partitions")
    with contextlib.ExitStack() as running:
        contestants = {"vatn": lambda: _vatn(options.scratch, broker, topic, events.count)}
        if "Flink" not in options.left_out:
            contestants["Flink"] = running.enter_context(_flink(options.scratch, broker, topic, events.count))
        rounds = options.interleaved(contestants)
    for name, own in rounds.items():
        for one in own:
            if one.answers != [[events.totals]]:
                raise BenchError(f"{name}'s table has the totals {one.answers}, not {events.totals}")
    rates = {name: [events.count / time for time in measure.medians(own)] for name, own in rounds.items()}
    peaks = {name: max(one.peaks[0] for one in own) / MIB for name, own in rounds.items()}
    print_row("rows/s", *rounds)
    for place, label in enumerate(("with start", "running")):
        print_row(label, *(f"{own[place]:,.0f}" for own in rates.values()))
    print_row("memory", *(f"{peak:.0f} MiB" for peak in peaks.values()))
    print("each table has every message once, and the totals of every column, as DuckDB reads it")
    if "Flink" in rounds:
        at_least(LEAST_TIMES_AS_FAST, "times Flink's rows per second", rates["vatn"][1] / rates["Flink"][1])
        if peaks["Flink"]:
            at_most(MOST_SHARE_OF_MEMORY, "of Flink's memory", peaks["vatn"] / peaks["Flink"])


def _delay(options: Options, broker: Kafka) -> None:
    """From the moment that a message is due to be sent until a query has returned it."""
    topic, producer = broker.topic(PARTITIONS), broker.producer()
    unsent = iter(Events(TRICKLE_SECONDS * TRICKLE_PER_SECOND + 1))
    with _server(options.scratch) as server:
        _start_pipe(server, broker, topic)
        broker.produce(topic, [next(unsent)])
        _await_rows(server, 1)
        started, sent = time.monotonic(), 0
        due: dict[int, float] = {}
        delays: list[float] = []
        while len(delays) < TRICKLE_SECONDS * TRICKLE_PER_SECOND:
            owed = int((time.monotonic() - started) * TRICKLE_PER_SECOND) - sent
            for key, value in itertools.islice(unsent, owed):
                producer.produce(topic, value, key)
                sent += 1
                due[sent] = started + sent / TRICKLE_PER_SECOND
            time.sleep(0.02)
            found = server.query(f"SELECT id FROM events WHERE id >= {min(due, default=sent + 1)}")
            now = time.monotonic()
            delays += [now - due.pop(number) for (number,) in found if number in due]
            if now - started > PATIENCE_SECONDS:
                raise BenchError(f"{len(due)} messages never arrived")
    print(
        f"at {TRICKLE_PER_SECOND} a second, half of the messages are queryable after {median(delays):.2f} s"
    )
    at_most(MOST_DELAY_SECONDS, "s until the slowest is queryable", max(delays))


def run(options: Options) -> None:
    with kafka(("-Xmx512m", "-XX:+UseSerialGC")) as broker:
        _throughput(options, broker)
        _delay(options, broker)
