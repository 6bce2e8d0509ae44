"""Pipes land each message exactly once, whatever becomes of the servers and the broker."""

import contextlib
import functools
import itertools
import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPException

import pytest

from interop.harness.catalog import EAGER_MAINTENANCE, configured
from interop.harness.cli import PATIENCE_SECONDS, with_options
from interop.harness.contract import Table
from interop.harness.served import served

PARTITIONS = 4
MESSAGES_PER_KEY = 5


class Stream:
    """Seeded updates of random keys, one in twenty a tombstone, and the rows that they should leave."""

    def __init__(self, kafka, count):
        self.kafka, self.topic = kafka, kafka.topic(PARTITIONS)
        self.sent, self.latest, self.tombstones = 0, {}, []
        self._random, self._keys = random.Random(count), count // MESSAGES_PER_KEY

    def _next(self):
        key, self.sent = self._random.randrange(self._keys), self.sent + 1
        if self._random.random() < 0.05:
            self.latest.pop(key, None)
            self.tombstones.append(self.sent)
            return str(key), None
        # The region changes too, so that the row moves to another of the table's partitions.
        row = {"id": key, "number": self.sent, "region": self.sent % 3, "note": f"{self._random.random()}"}
        self.latest[key] = row
        return str(key), json.dumps(row)

    def send(self, count):
        self.kafka.produce(self.topic, (self._next() for _ in range(count)))

    def create_pipes(self, run, version=2):
        """An upsert would hide a message that landed twice, so a second pipe appends each with its offset.

        That one has no key to delete by, so each tombstone is a reject.
        """
        source = {
            "brokers": self.kafka.plain,
            "topic": self.topic,
            "format": "json",
            "commit_interval": "200ms",
        }
        # Many commits, on the fastest machine too.
        source["batch_size"] = f"{max(self._keys // 1000, 8)}KB"
        run(
            "CREATE TABLE latest (id BIGINT NOT NULL, number BIGINT, region INT, note STRING) "
            f"PARTITIONED BY (region) TBLPROPERTIES ('format-version' = '{version}')"
        )
        run("CREATE TABLE history (part INT, place BIGINT, number BIGINT)")
        run(f"CREATE PIPE latest INTO latest FROM KAFKA {with_options({**source, 'key': 'id'})}")
        source |= {"metadata": "partition,offset", "max_rejects": self._keys}
        run(
            f"CREATE PIPE history INTO history FROM KAFKA {with_options(source)} "
            "AS SELECT _kafka_partition AS part, _kafka_offset AS place, number FROM source"
        )


def committed(run):
    """For each pipe, how many messages its stored offsets have passed."""
    counts = {"latest": 0, "history": 0}
    for pipe, value in run("SELECT pipe, value FROM system.pipe_positions WHERE key LIKE 'partition%'"):
        counts[pipe] += int(value)
    return counts


def await_commits(server, reached):
    """Polls often, so that it returns in the middle of a stream that takes a second."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not reached(committed(server.query)):
        pipes = server.sql("SELECT * FROM system.pipes")
        assert all(pipe["state"] != "paused" for pipe in pipes), pipes
        assert time.monotonic() < deadline, (pipes, server.log())
        time.sleep(0.02)


def catch_up(server, stream):
    await_commits(server, lambda counts: min(counts.values()) >= stream.sent)


def assert_exact(lake, stream, spark):
    """No server runs, so that the files which Spark is given stay."""
    assert sum(stream.kafka.ends(stream.topic)) == stream.sent
    assert lake.query("SELECT rejects FROM system.pipes WHERE name = 'latest'") == [(0,)]
    values, tombstones = [stream.latest[key] for key in sorted(stream.latest)], len(stream.tombstones)
    updates, numbers = stream.sent - tombstones, sum(range(stream.sent + 1)) - sum(stream.tombstones)
    files = dict(lake.query("SELECT name, metadata_location FROM system.tables"))
    for run, name in [
        (lambda sql: lake.sql(sql)[0], str),
        (spark.sql, lambda table: spark.register(Table(files[table], None))),
    ]:
        assert_same(run(f"SELECT * FROM {name('latest')} ORDER BY id"), values)
        counts = "count(*) AS rows, count(DISTINCT place * 10 + part) AS offsets, sum(number) AS numbers"
        assert run(f"SELECT {counts} FROM {name('history')}") == [
            {"rows": updates, "offsets": updates, "numbers": numbers}
        ]
        counts = "count(*) AS rows, count(DISTINCT place) AS offsets"
        assert run(f"SELECT {counts} FROM {name('history_rejects')}") == [
            {"rows": tombstones, "offsets": tombstones}
        ]


def assert_same(found, expected):
    """pytest would take minutes to show how two long lists differ."""
    pairs = itertools.zip_longest(found, expected)
    assert next((pair for pair in pairs if pair[0] != pair[1]), None) is None


@pytest.mark.parametrize(
    ("messages", "kills", "version"),
    [
        (10_000, 3, 2),
        pytest.param(1_000_000, 10, 2, marks=pytest.mark.full),
        pytest.param(1_000_000, 10, 3, marks=pytest.mark.full),
    ],
)
def test_kills_and_a_brokers_crash_leave_the_last_value_of_each_key(
    new_lake, kafka, spark, messages, kills, version
):
    lake, stream = configured(new_lake("folder"), EAGER_MAINTENANCE), Stream(kafka, messages)
    stream.create_pipes(lake.sql, version)
    draw, longest_wait, kills_left, has_crashed = random.Random(version), 0.4, kills, False
    while kills_left:
        share = (messages - stream.sent) // (kills_left + 1)
        with served(lake) as server:
            catch_up(server, stream)
            before = stream.sent
            stream.send(share // 3)
            if kills_left <= kills // 2 and not has_crashed:
                with kafka.down(kill=True):
                    has_crashed = True
            await_commits(server, lambda counts, before=before: min(counts.values()) > before)
            stream.send(share - share // 3)
            time.sleep(draw.uniform(0, longest_wait))
            server.kill()
        # A kill counts only if it came before the upserts had caught up.
        if committed(lake.query)["latest"] < stream.sent:
            kills_left -= 1
        else:
            longest_wait /= 2
            assert longest_wait > 0.001, "no kill finds the server at work"
    with served(lake) as server:
        stream.send(messages - stream.sent)
        catch_up(server, stream)
    assert has_crashed
    assert_exact(lake, stream, spark)


@contextlib.contextmanager
def two_servers(lake, folder):
    """Each has a lake folder of its own, as it would on a machine of its own."""
    other = replace(lake, folder=folder)
    with (
        served(configured(lake, EAGER_MAINTENANCE)) as first,
        served(configured(other, EAGER_MAINTENANCE)) as second,
    ):
        yield first, second


@contextlib.contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("messages", "freezes"), [(5_000, 2), pytest.param(200_000, 8, marks=pytest.mark.full)]
)
def test_a_server_that_thaws_after_its_lease_commits_no_offset_again(
    new_lake, postgres, kafka, spark, tmp_path, messages, freezes
):
    lake = new_lake("s3").with_variables(VATN_CATALOG_URL=postgres.fresh().url)
    stream, draw, share = Stream(kafka, messages), random.Random(messages), messages // freezes // 4
    with two_servers(lake, tmp_path) as servers:
        stream.create_pipes(servers[0].sql)
        for turn in range(freezes):
            # After the first turn the sleeper has both leases, since it alone was awake in the last.
            sleeper, other = servers[turn % 2], servers[1 - turn % 2]
            stream.send(share)
            catch_up(other, stream)
            stream.send(share)
            time.sleep(draw.uniform(0, 0.2))
            claims = other.log().count("running a pipe")
            with frozen(sleeper):
                stream.send(share)
                catch_up(other, stream)
            assert turn == 0 or other.log().count("running a pipe") > claims
            # It wakes with messages in hand that the other has committed, and finds more in the topic.
            stream.send(share)
        catch_up(servers[0], stream)
    assert_exact(lake, stream, spark)


@pytest.mark.parametrize("batches", [5, pytest.param(100, marks=pytest.mark.full)])
def test_pushes_that_are_sent_again_after_a_kill_land_once(new_lake, postgres, tmp_path, batches):
    clients, rows = 16, 50
    lake = new_lake("s3").with_variables(VATN_CATALOG_URL=postgres.fresh().url)
    with two_servers(lake, tmp_path) as (doomed, survivor):
        survivor.sql("CREATE TABLE marks (mark STRING)")
        survivor.sql("CREATE PIPE marks INTO marks FROM HTTP")
        acknowledged, unanswered = [], []

        def push(server, key):
            receipt = server.push("marks", "".join(f'{{"mark":"{key}-{n}"}}\n' for n in range(rows)), key)
            assert (receipt["rows"], receipt["rejects"]) == (rows, 0)
            return receipt["duplicate"]

        def client(number):
            server = doomed if number % 2 else survivor
            for key in (f"{number}-{batch}" for batch in range(batches)):
                try:
                    assert not push(server, key)
                except (OSError, HTTPException):
                    assert server is doomed
                    unanswered.append(key)
                    server = survivor
                    push(server, key)
                acknowledged.append(key)
                if server is doomed and len(acknowledged) >= clients * batches // 4:
                    doomed.process.kill()

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(client, range(clients)))
            assert unanswered
            with served(doomed.lake) as restarted:
                assert all(pool.map(functools.partial(push, restarted), acknowledged))
        total = clients * batches * rows
        assert survivor.query("SELECT count(*), count(DISTINCT mark) FROM marks") == [(total, total)]
        assert survivor.query("SELECT commits FROM system.pipes")[0][0] < clients * batches
