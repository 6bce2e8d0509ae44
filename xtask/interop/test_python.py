"""The Python client in `python/`, against a real server."""

import contextlib
import datetime
import itertools
import math
import socket
import subprocess
import sys
import threading
import traceback
import uuid
from decimal import Decimal
from urllib.parse import urlsplit

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import vatn
from interop.harness.catalog import wait_until
from interop.harness.certificates import self_signed
from interop.harness.cli import Lake
from interop.harness.environment import WORKSPACE
from interop.harness.served import served

_names = itertools.count()


@pytest.fixture
def conn(server):
    with vatn.connect(server.url, server.token) as conn:
        yield conn


@pytest.fixture
def name():
    return f"t{next(_names)}"


def rows(conn, sql, *params):
    return [tuple(row.values()) for row in conn.sql(sql, params).to_arrow().to_pylist()]


def wait_for_running(server, count):
    others = "SELECT count(*) FROM system.queries WHERE state = 'running' AND sql NOT LIKE '%system.queries%'"
    wait_until(f"{count} run", lambda: server.query(others) == [(count,)])


def test_results_come_as_arrow_pandas_and_polars(conn):
    query = "SELECT * FROM VALUES (9007199254740993, 'a', 1.50), (NULL, NULL, NULL) AS t(n, s, d)"
    expected = {"n": [2**53 + 1, None], "s": ["a", None], "d": [Decimal("1.50"), None]}
    assert conn.sql(query).to_arrow().to_pydict() == expected
    assert conn.sql(query).to_polars().to_dict(as_series=False) == expected
    assert pa.table(conn.sql(query)).to_pydict() == expected
    assert pl.DataFrame(conn.sql(query)).to_dict(as_series=False) == expected
    assert conn.sql(query).to_pandas()["n"].tolist() == [2**53 + 1, pd.NA]
    assert duckdb.from_arrow(conn.sql(query)).fetchall() == list(zip(*expected.values(), strict=True))
    empty = conn.sql(f"{query} WHERE false")
    assert (empty.schema.names, list(empty.to_pandas().columns)) == (["n", "s", "d"], ["n", "s", "d"])
    with pytest.raises(vatn.UsageError, match="already been read"):
        empty.to_arrow()


@pytest.mark.parametrize(
    ("form", "kind"), [("arrow", pa.RecordBatch), ("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_batches_have_the_size_that_is_asked_for(conn, form, kind):
    batches = list(conn.sql("SELECT id FROM range(25000) ORDER BY id").batches(form, size=10_000))
    assert [(type(batch), len(batch)) for batch in batches] == [(kind, 10_000), (kind, 10_000), (kind, 5000)]
    assert np.array_equal(np.concatenate([batch["id"].to_numpy() for batch in batches]), np.arange(25_000))


def test_an_endless_result_streams_and_closing_it_stops_the_query(server, conn):
    with conn.sql("SELECT id FROM range(1000000000000)") as result:
        batches = result.batches(size=3)
        assert len(next(batches)) == 3
        assert rows(conn, "SELECT 1") == [(1,)]
        wait_for_running(server, 1)
    wait_for_running(server, 0)
    with pytest.raises(vatn.UsageError, match="closed before its last row"):
        list(batches)
    conn.sql("SELECT id FROM range(1000000000000)")
    wait_for_running(server, 0)


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        10**30,
        0.1,
        -math.inf,
        Decimal("-12345678901234567890.123456789"),
        Decimal("0.001"),
        "it's \\ 北京 ?; --",
        b"\x00\xff",
        datetime.date(1, 1, 1),
        datetime.time(1, 2, 3, 4),
        datetime.datetime(1969, 1, 2, 3, 4, 5, 6),
        datetime.datetime(2025, 1, 2, 3, 4, 5, 6, datetime.timezone(datetime.timedelta(hours=5.5))),
        pd.Timestamp("2025-01-01 00:00:01"),
        np.int64(7),
        np.float32(1.5),
        [1, None, 3],
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_was(conn, value):
    assert rows(conn, "SELECT ? AS v", value) == [(value,)]


def test_other_parameters(conn):
    key = uuid.UUID(int=5)
    assert rows(conn, "SELECT isnan($1), $2 IS NULL, $3", math.nan, pd.NaT, key) == [(True, True, str(key))]
    assert rows(conn, "SELECT year(?)", np.datetime64("2025-01-01T00:00:01", "ns")) == [(2025,)]
    for wrong in ([{"a": 1}], [Decimal("NaN")], "abc", {"a": 1}):
        with pytest.raises(vatn.UsageError):
            conn.sql("SELECT ?", wrong)


COLUMNS = {
    "id": [1, 2],
    "word": ["a long word, beyond twelve bytes", None],
    "at": [
        datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC),
        datetime.datetime(2025, 1, 2, tzinfo=datetime.UTC),
    ],
    "tags": [["x"], []],
    "point": [{"x": 1.5}, None],
}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, dict])
def test_a_frame_is_written_in_one_commit(conn, name, make):
    assert conn.write(f"made.{name}", make(COLUMNS), partition_by="days(at)") == 2
    assert conn.sql(f"SELECT * FROM made.{name} ORDER BY id").to_arrow().to_pydict() == COLUMNS
    assert rows(conn, f"SELECT count(*) FROM made.{name}.snapshots") == [(1,)]
    assert rows(conn, f"SELECT count(*) FROM made.{name}.partitions") == [(2,)]


def test_modes_and_what_pandas_makes_of_values(conn, name):
    conn.write(name, {"id": [1, 2], "n": [10, 20], "kind": ["a", "b"]})
    grouped = pd.DataFrame({"n": [None, 30], "kind": pd.Categorical(["c", "d"])}, pd.Index([2, 3], name="id"))
    assert conn.write(name, grouped, mode="upsert", key="id") == 2
    conn.write(name, pd.DataFrame({"KIND": ["e"], "id": [4], "n": [None]}, index=[17]))
    assert rows(conn, f"SELECT * FROM {name} ORDER BY id") == [
        (1, 10, "a"),
        (2, None, "c"),
        (3, 30, "d"),
        (4, None, "e"),
    ]
    with pytest.raises(vatn.DataError, match="does not fit"):
        conn.write(name, {"id": [5.5]})
    with pytest.warns(vatn.ServerWarning, match="no column n, kind"):
        conn.write(name, {"id": [6]}, mode="overwrite")
    assert rows(conn, f"SELECT * FROM {name}") == [(6, None, None)]
    with pytest.raises(vatn.UsageError, match="durations"):
        conn.write(name, {"id": [[datetime.timedelta(days=1)]]})
    with pytest.raises(vatn.UsageError, match="LazyFrame"):
        conn.write(name, pl.LazyFrame({"id": [1]}))


def test_a_result_streams_into_a_table_and_a_failing_one_writes_nothing(conn, name):
    assert conn.write(name, conn.sql("SELECT id, string(id) AS word FROM range(50000)")) == 50_000
    with pytest.raises(vatn.DataError, match="zero"):
        conn.write(name, conn.sql("SELECT id, string(1 / (id - 40000)) AS word FROM range(50000)"))
    assert rows(conn, f"SELECT count(*), sum(id) FROM {name}") == [(50_000, 1_249_975_000)]


def test_a_transaction_commits_all_or_nothing(server, conn, name):
    conn.sql(f"CREATE TABLE {name} (n BIGINT)")
    stored = f"SELECT n FROM {name} ORDER BY n"
    with conn.transaction():
        assert conn.sql(f"INSERT INTO {name} VALUES (?), (2)", [1]).rows_affected == 2
        conn.write(name, {"n": [3]})
        assert (server.query(stored), conn.in_transaction) == ([], True)

    def change(then):
        with conn.transaction():
            conn.sql(f"UPDATE {name} SET n = 0")
            then()

    with pytest.raises(ZeroDivisionError):
        change(lambda: 1 / 0)
    with pytest.raises(vatn.ConflictError):
        change(lambda: server.sql(f"DELETE FROM {name} WHERE n = 2"))
    assert (rows(conn, stored), conn.in_transaction) == ([(1,), (3,)], False)


def test_each_connection_has_its_own_session_which_closing_rolls_back(server, conn, name, monkeypatch):
    monkeypatch.setenv("VATN_URL", server.url)
    monkeypatch.setenv("VATN_TOKEN", server.token)
    with vatn.connect() as other:
        other.sql("CREATE TEMPORARY TABLE mine AS SELECT 1 AS n")
        assert rows(other, "SELECT * FROM mine") == [(1,)]
        with pytest.raises(vatn.NotFoundError):
            conn.sql("SELECT * FROM mine")
        other.sql("BEGIN")
        other.write(name, {"n": [1]})
    with pytest.raises(vatn.UsageError, match="closed"):
        other.sql("COMMIT")
    assert rows(conn, f"SHOW TABLES LIKE '{name}'") == []


def test_cancel_from_another_thread(server, conn):
    def cancel():
        wait_for_running(server, 1)
        conn.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with pytest.raises(vatn.CancelledError):
        conn.sql("SELECT count(*) FROM range(1000000000000) WHERE id % 7 = 9").to_arrow()
    canceller.join()


def test_errors_are_typed_and_say_where_and_what_to_do(server, conn):
    with pytest.raises(vatn.SqlSyntaxError, match=r"line 2, column \d+"):
        conn.sql("SELECT 1\nFROM WHERE WHERE")
    conn.sql("CREATE TABLE orders (n INT)")
    with pytest.raises(vatn.NotFoundError) as missing:
        conn.sql("SELECT * FROM ordres")
    assert (missing.value.kind, missing.value.hint) == ("not_found", "did you mean default.orders?")
    conn.sql("CREATE USER guest")
    conn.sql("GRANT SELECT ON orders TO guest")
    with (
        vatn.connect(server.url, server.token_for("guest")) as guest,
        pytest.raises(vatn.PermissionDeniedError),
    ):
        guest.write("orders", {"n": [1]})
    with pytest.raises(vatn.InvalidError, match="mode"):
        conn.write("orders", {"n": np.random.default_rng(0).random(2_000_000)}, mode="merge")


def test_the_token_is_in_no_repr_or_error(server, conn):
    token = server.token
    assert token not in repr(conn) + repr(vars(conn)) + repr(conn.sql("SELECT 1"))
    for url, given, error in [
        (server.url, token + "x", vatn.AuthenticationError),
        (server.url, token + "\nx", vatn.UsageError),
        (token, server.url, vatn.UsageError),
        (server.url.replace("://", f"://admin:{token}@"), token, vatn.UsageError),
        (server.url + "/elsewhere", token, vatn.Error),
    ]:
        with pytest.raises(error) as raised:
            vatn.connect(url, given)
        assert token not in "".join(traceback.format_exception(raised.value))


@contextlib.contextmanager
def cutting_proxy(url, cut):
    """Passes an Arrow answer through `cut` and ends it properly, as a careless proxy would."""
    upstream = urlsplit(url)

    def relay(client):
        with client, socket.create_connection((upstream.hostname, upstream.port)) as server:
            request = b""
            while not request.endswith(b"0\r\n\r\n"):
                request += client.recv(65536)
            server.sendall(request)
            answer = server.makefile("rb")
            head = b"".join(iter(answer.readline, b"\r\n"))
            body = b""
            while b"chunked" in head and (size := int(answer.readline(), 16)):
                body += answer.read(size + 2)[:-2]
                if b"ndjson" in head:
                    break
            body = cut(body) if b"arrow" in head else body
            client.sendall(head + b"\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
            # A session lasts while its answer is held open.
            with contextlib.suppress(OSError):
                client.recv(1)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("lost_bytes", [8, 5000])
def test_a_stream_without_its_end_raises(server, lost_bytes):
    with (
        cutting_proxy(server.url, lambda body: body[:-lost_bytes]) as url,
        vatn.connect(url, server.token) as conn,
    ):
        with pytest.raises(vatn.TransportError, match="cut off"):
            conn.sql("SELECT id FROM range(30000)").to_arrow()
        with pytest.raises(pa.ArrowException, match="cut off"):
            pa.table(conn.sql("SELECT id FROM range(30000)"))


@pytest.mark.full
def test_a_server_that_dies_midway_raises(tmp_path):
    with served(Lake(tmp_path)) as server, vatn.connect(server.url, server.token) as conn:
        batches = conn.sql("SELECT id FROM range(1000000000000)").batches()
        next(batches)
        server.kill()
        with pytest.raises(vatn.TransportError, match="cut off"):
            list(batches)
        with pytest.raises(vatn.TransportError, match="cannot reach"):
            conn.sql("SELECT 1")


@pytest.mark.full
def test_it_needs_neither_pandas_nor_polars(server):
    program = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "numpy"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import vatn
with vatn.connect(sys.argv[1], input()) as conn:
    conn.write("bare", {"n": [41]})
    print(conn.sql("SELECT n + ? AS n FROM bare", [1]).to_arrow().to_pylist())
"""
    command = [sys.executable, "-c", program, server.url]
    done = subprocess.run(
        command, input=server.token, cwd=WORKSPACE / "python", capture_output=True, text=True
    )
    assert done.stdout == "[{'n': 42}]\n", done.stderr


def test_tls_with_a_private_authority(tmp_path):
    certificate, key = self_signed(tmp_path)
    with served(Lake(tmp_path / "lake"), "--tls-cert", certificate, "--tls-key", key) as server:
        with pytest.raises(vatn.TransportError, match="ca_file"):
            vatn.connect(server.url, server.token)
        with vatn.connect(server.url, server.token, ca_file=certificate) as conn:
            conn.write("t", {"n": [1]})
            assert rows(conn, "SELECT * FROM t") == [(1,)]


def test_polars_categories_are_written_as_text(conn):
    kinds = {"c": pl.Categorical, "e": pl.Enum(["x", "y"]), "l": pl.List(pl.Categorical)}
    values = {"c": ["x", None], "e": ["y", "x"], "l": [["x"], []]}
    conn.write("categories", pl.DataFrame(values, schema=kinds))
    assert conn.sql("SELECT * FROM categories").to_arrow().to_pydict() == values


def test_pushed_rows_keep_their_values_and_land_once_under_a_key(conn, name):
    columns = "id BIGINT, price DECIMAL(30,10), ratio DOUBLE, seen TIMESTAMP, tags ARRAY<STRING>"
    conn.sql(f"CREATE TABLE {name} ({columns})")
    conn.sql(f"CREATE PIPE `{name} in` INTO {name} FROM HTTP")
    seen = datetime.datetime(2025, 1, 31, 12, 0, 0, 5, tzinfo=datetime.UTC)
    row = {
        "price": Decimal("12345678901234567890.0123456789"),
        "ratio": -math.inf,
        "seen": seen,
        "tags": ['"ø\n'],
    }
    # Enough to be sent compressed.
    batch = [{"id": np.int64(number), **row} for number in range(1000)] + [{"id": "x"}]
    for duplicate in (False, True):
        assert conn.push(f"{name} in", batch, idempotency_key='"a b"') == vatn.Receipt(1000, 1, duplicate)
    assert conn.push(f"{name} in", "id,ratio\n-1,0.5\n") == vatn.Receipt(1, 0, False)
    assert rows(conn, f"SELECT * FROM {name} WHERE id = 999") == [(999, *row.values())]

    with pytest.raises(vatn.AlreadyExistsError, match="another body"):
        conn.push(f"{name} in", batch[:1], idempotency_key='"a b"')
    for wrong, key in [(row, None), ([{"id": b"1"}], None), (batch, "a\nb")]:
        with pytest.raises(vatn.UsageError):
            conn.push(f"{name} in", wrong, idempotency_key=key)
    with conn.transaction(), pytest.raises(vatn.UsageError, match="commits at once"):
        conn.push(f"{name} in", batch)
    assert rows(conn, f"SELECT count(*) FROM {name}") == [(1001,)]
