"""Pipes from and to a real Kafka broker. The schema registry is a stand-in."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import pytest

from interop.harness.catalog import wait_until
from interop.harness.cli import Lake, VatnError, with_options
from interop.harness.registry import registry
from interop.harness.served import served

RUN = "RUN PIPE p"
IDS = "SELECT id FROM t ORDER BY id"
DAY_MS = 86_400_000


@pytest.fixture
def lake(tmp_path) -> Lake:
    return Lake(tmp_path)


def create(kafka, topic: str, **options) -> str:
    options = {"brokers": kafka.plain, "topic": topic, "commit_interval": "200ms", **options}
    return f"CREATE OR REPLACE PIPE p INTO t FROM KAFKA {with_options(options)}"


def rows(*ids: int) -> list[tuple[str, str]]:
    return [(str(number), json.dumps({"id": number})) for number in ids]


def ids(lake, *statements: str) -> list[int]:
    return [row["id"] for row in lake.sql(*statements, IDS)[-1]]


def served_ids(server) -> list[int]:
    return [number for (number,) in server.query(IDS)]


def status(server) -> dict:
    return server.sql("SELECT state, lag, coalesce(last_error, '') AS error FROM system.pipes")[0]


def test_every_codec_and_a_large_message_are_read_with_their_metadata(kafka, lake):
    topic = kafka.topic(2, settings={"max.message.bytes": "9000000"})
    for number, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        producer = kafka.producer({"compression.type": codec, "message.max.bytes": 9_000_000})
        value = json.dumps({"id": number, "body": "x" * 3_000_000})
        producer.produce(
            topic, value, codec, partition=1, timestamp=DAY_MS, headers=[("by", b"a"), ("by", None)]
        )
        assert producer.flush(60) == 0
    lake.sql(create(kafka, topic, metadata="key,partition,offset,timestamp,headers"), RUN, RUN)
    found = lake.query(
        "SELECT id, length(body), _kafka_key, _kafka_partition, _kafka_offset, day(_kafka_timestamp), "
        "_kafka_headers FROM t ORDER BY id"
    )
    headers = [{"key": "by", "value": "61"}, {"key": "by", "value": None}]
    assert [row[2] for row in found] == ["none", "gzip", "snappy", "lz4", "zstd"]
    assert found[4] == (4, 3_000_000, "zstd", 1, 4, 2, headers)


def test_only_committed_messages_are_read_and_a_run_ends_whatever_the_topic_ends_in(kafka, lake):
    topic = kafka.topic()
    first, second = (kafka.producer({"transactional.id": f"{topic}-{name}"}) for name in "ab")
    first.init_transactions()
    second.init_transactions()

    def begin(producer, number: int) -> None:
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"id": number}))
        producer.flush()

    def settle(end: int) -> None:
        wait_until("the marker is written", lambda: kafka.ends(topic) == [end])

    begin(first, 1)
    first.commit_transaction()
    settle(2)
    assert ids(lake, create(kafka, topic), RUN) == [1]
    # What can be read now ends in an aborted message, whose marker lies beyond an open transaction.
    begin(first, 2)
    begin(second, 3)
    first.abort_transaction()
    settle(5)
    assert ids(lake, RUN) == [1]
    second.commit_transaction()
    begin(first, 4)
    first.abort_transaction()
    settle(8)
    assert ids(lake, RUN) == [1, 3]
    # Markers and aborted messages that retention takes are no loss.
    kafka.delete_before(topic, 0, 8)
    kafka.produce(topic, rows(5))
    assert ids(lake, RUN) == [1, 3, 5]


def test_a_pipe_starts_and_is_reset_at_a_time_at_offsets_and_at_either_end(kafka, lake):
    topic = kafka.topic(2)
    for number in range(3):
        kafka.produce(topic, rows(number), partition=0, timestamp=(number + 1) * DAY_MS)
    kafka.produce(topic, rows(10), partition=1, timestamp=DAY_MS)
    assert ids(lake, create(kafka, topic, start="1970-01-03 00:00:00"), RUN) == [1, 2]
    for to, expected in [
        ("EARLIEST", [0, 1, 2, 10]),
        ("TIMESTAMP '1970-01-03 00:00:01'", [2]),
        ("OFFSETS '1:0'", [10]),
        ("OFFSETS '0:2,1:earliest'", [2, 10]),
        ("TIMESTAMP '2100-01-01 00:00:00'", []),
        ("LATEST", []),
    ]:
        assert ids(lake, "DELETE FROM t", f"ALTER PIPE p RESET TO {to}", RUN) == expected, to
    kafka.add_partitions(topic, 3)
    kafka.produce(topic, rows(20), partition=2)
    assert ids(lake, RUN) == [20]


def test_offsets_lost_to_retention_stop_the_pipe_and_the_way_out_repeats_nothing(kafka, lake):
    topic = kafka.topic(2)
    kafka.produce(topic, rows(0), partition=0)
    kafka.produce(topic, rows(10), partition=1)
    lake.sql(create(kafka, topic), RUN)
    kafka.produce(topic, rows(1, 2, 3), partition=0)
    kafka.delete_before(topic, 0, 3)
    with pytest.raises(VatnError, match=r"(?s)lost to retention.*offsets 1 to 2 of partition 0") as stopped:
        lake.sql(RUN)
    assert lake.query("SELECT state FROM system.pipes") == [("paused",)]
    way_out = stopped.value.stderr.partition("without them, run ")[2].strip().split(", and then ")
    assert ids(lake, *way_out, RUN) == [0, 3, 10]


def test_a_server_follows_new_partitions_and_notices_a_recreated_topic(kafka, lake):
    topic = kafka.topic()
    kafka.produce(topic, rows(0))
    with served(lake) as server:
        server.sql(f"CREATE TABLE t (id INT); {create(kafka, topic)}")
        wait_until("the first row is there", lambda: served_ids(server) == [0])
        kafka.add_partitions(topic, 2)
        kafka.produce(topic, rows(1), partition=1)
        wait_until("the new partition is read", lambda: served_ids(server) == [0, 1])
        wait_until("there is no lag", lambda: status(server)["lag"] == 0)

        kafka.delete_topic(topic)
        kafka.topic(2, topic)
        kafka.produce(topic, rows(2, 3), partition=0)
        kafka.produce(topic, rows(4, 5), partition=1)
        wait_until("the pipe stops", lambda: status(server)["state"] == "paused")
        assert "has been recreated" in status(server)["error"]
        assert served_ids(server) == [0, 1]
    # A process that never saw the old topic knows too.
    with pytest.raises(VatnError, match="has been recreated"):
        lake.sql(RUN)
    assert ids(lake, "ALTER PIPE p RESET TO EARLIEST", RUN) == [0, 1, 2, 3, 4, 5]


def test_lag_counts_the_messages_that_are_left(kafka, lake):
    topic = kafka.topic()
    kafka.produce(topic, [(None, "bad"), *rows(*range(100_000))])
    with pytest.raises(VatnError, match="max_rejects"):
        lake.sql("CREATE TABLE t (id INT)", create(kafka, topic, max_rejects=0), RUN)
    [(lag, landed)] = lake.query("SELECT lag, (SELECT count(*) FROM t) FROM system.pipes")
    assert 0 < lag == 100_000 - landed


@pytest.mark.full
def test_a_broker_that_goes_away_is_retried_and_shows_in_the_last_error(kafka, lake):
    topic, copy = kafka.topic(), kafka.topic()
    kafka.produce(topic, rows(0))
    with served(lake) as server:
        out = with_options({"brokers": kafka.plain, "topic": copy, "key": "id", "commit_interval": "200ms"})
        server.sql(f"CREATE TABLE t (id INT); {create(kafka, topic)}")
        wait_until("the first row is there", lambda: served_ids(server) == [0])
        with kafka.down():
            wait_until("the pipe retries", lambda: status(server)["state"] == "retrying")
            assert f"cannot reach Kafka at {kafka.plain}" in status(server)["error"]
            server.sql(f"CREATE PIPE q INTO KAFKA FROM TABLE t {out}")
        kafka.produce(topic, rows(1))
        wait_until("both are published", lambda: len({one.key() for one in kafka.consume(copy)}) == 2)
        assert served_ids(server) == [0, 1]


def test_sasl_and_tls(kafka, lake):
    topic = kafka.topic()
    kafka.produce(topic, rows(1))
    login, trust = {"username": kafka.user, "password": kafka.password}, {"tls_ca": kafka.certificate}
    for options in [
        {"brokers": kafka.sasl, "security_protocol": "sasl_plaintext", **login},
        {
            "brokers": kafka.sasl,
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "SCRAM-SHA-256",
            **login,
        },
        {"brokers": kafka.sasl_tls, "sasl_mechanism": "SCRAM-SHA-512", **login, **trust},
        {"brokers": kafka.tls, "tls_ca": kafka.certificate.read_text()},
        {
            "brokers": kafka.mutual_tls,
            "tls_certificate": kafka.certificate,
            "tls_key": kafka.key.read_text(),
            **trust,
        },
    ]:
        fresh = ["DROP PIPE IF EXISTS p", "DROP TABLE IF EXISTS t", create(kafka, topic, **options), RUN]
        *_, shown, found = lake.sql(*fresh, "SHOW CREATE PIPE p", IDS)
        assert found == [{"id": 1}], options
        assert kafka.password not in str(shown)
        assert "PRIVATE KEY" not in str(shown)
    assert all(kafka.password.encode() not in file.read_bytes() for file in lake.folder.glob("catalog.db*"))


@pytest.mark.parametrize(
    ("listener", "options", "words"),
    [
        (
            "sasl",
            {"security_protocol": "sasl_plaintext", "username": "vatn", "password": "no"},
            "cannot sign in",
        ),
        ("tls", {"security_protocol": "ssl"}, "certificate verify failed"),
        ("plain", {}, "there is no topic absent"),
    ],
    ids=["password", "trust", "topic"],
)
def test_a_connection_that_fails_says_why(kafka, lake, listener, options, words):
    with pytest.raises(VatnError, match=words):
        lake.sql(create(kafka, "absent", brokers=getattr(kafka, listener), start="latest", **options))


def record(name: str, **fields) -> dict:
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def test_avro_keeps_its_types_and_waits_for_the_registry(kafka, lake):
    old = record("Order", id="long")
    new = record(
        "Order",
        id="long",
        price={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "logicalType": "timestamp-micros"},
        ref={"type": "string", "logicalType": "uuid"},
        ratio=["null", "double"],
        counts={"type": "map", "values": "int"},
        lines={"type": "array", "items": record("Line", item="string", raw="bytes")},
    )
    at, ref, price = (
        dt.datetime(2025, 1, 2, 3, 4, 5, 6, dt.UTC),
        uuid.UUID(int=7),
        Decimal("-123456789012345678.90"),
    )
    whole = {
        "id": 2,
        "price": price,
        "day": at.date(),
        "at": at,
        "ref": ref,
        "ratio": 0.5,
        "counts": {"a": 1},
    }
    topic = kafka.topic()
    with registry() as schemas, served(lake) as server:
        values = [
            (old, {"id": 1}),
            (new, {**whole, "lines": [{"item": "茶\n", "raw": b"\xff"}]}),
            (old, {"id": 3}),
        ]
        messages = [
            (schemas.encode("long", value["id"]), schemas.encode(schema, value)) for schema, value in values
        ]
        kafka.produce(topic, [*messages, (schemas.encode("long", 1), None)])
        schemas.is_away = True
        login = {"registry_username": schemas.user, "registry_password": schemas.password}
        server.sql("CREATE TABLE t (id BIGINT PRIMARY KEY)")
        server.sql(create(kafka, topic, format="avro", registry=schemas.url, add_columns="true", **login))
        wait_until("the pipe retries", lambda: "it answered 500" in status(server)["error"])
        schemas.is_away = False
        wait_until("the rows are there", lambda: served_ids(server) == [2, 3])
        assert server.query("SELECT count(*) FROM t_rejects") == [(0,)]
        assert server.query("SELECT * FROM t WHERE id = 2") == [
            (
                2,
                price,
                "2025-01-02",
                "2025-01-02T03:04:05.000006Z",
                str(ref),
                0.5,
                {"a": 1},
                [{"item": "茶\n", "raw": "ff"}],
            )
        ]


def test_published_changes_keep_each_keys_order_and_rebuild_the_table(kafka, lake):
    topic = kafka.topic(3, settings={"cleanup.policy": "compact"})
    out = with_options({"brokers": kafka.plain, "topic": topic, "format": "debezium-json"})
    lake.sql(
        "CREATE TABLE source (id INT PRIMARY KEY, n INT)",
        "INSERT INTO source SELECT id, 0 FROM range(20000)",
        f"CREATE PIPE out INTO KAFKA FROM TABLE source {out}",
        "UPDATE source SET n = 1 WHERE id % 2 = 0",
        "OPTIMIZE source",
        "DELETE FROM source WHERE id % 3 = 0",
        "RUN PIPE out",
        create(kafka, topic, format="debezium-json"),
        RUN,
    )
    sixth = [one.value() for one in kafka.consume(topic) if one.key() == b'{"id":6}']
    assert [value and json.loads(value)["op"] for value in sixth] == ["r", "u", "d", None]
    assert lake.query("SELECT * FROM t ORDER BY id") == lake.query("SELECT * FROM source ORDER BY id")


def test_a_row_that_the_topic_refuses_is_not_passed_over(kafka, lake):
    topic = kafka.topic(settings={"max.message.bytes": "9000000"})
    out = with_options({"brokers": kafka.plain, "topic": topic})
    with pytest.raises(VatnError, match=r"(?s)too large.*kafka\.message\.max\.bytes"):
        lake.sql(
            "CREATE TABLE t AS SELECT repeat('x', 2000000) AS body",
            f"CREATE PIPE p INTO KAFKA FROM TABLE t {out}",
            RUN,
        )
    lake.sql("ALTER PIPE p SET ('kafka.message.max.bytes' = '9000000')", RUN)
    assert [len(json.loads(one.value())["body"]) for one in kafka.consume(topic)] == [2_000_000]
