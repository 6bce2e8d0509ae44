"""Checks guard other engines' commits, and hold while several writers race."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyiceberg.exceptions import BadRequestError, CommitFailedException

from interop.harness.catalog import Account, configured, wait_until
from interop.harness.cli import Lake
from interop.harness.served import served

ORDERS = pa.schema([("id", pa.int32()), ("amount", pa.int32())])


def orders(*rows):
    return pa.Table.from_pylist([dict(zip(ORDERS.names, row, strict=True)) for row in rows], ORDERS)


@pytest.fixture(scope="module")
def server(account):
    return account.server


def checked(server, table, action="REJECT"):
    server.sql(f"CREATE TABLE {table} AS SELECT 1 AS id, 10 AS amount")
    server.sql(f"CREATE CHECK positive ON {table} EXPECT (amount >= 0) ON FAILURE {action}")
    server.sql(f"CREATE CHECK one_each ON {table} EXPECT UNIQUE (id) ON FAILURE {action}")


def rows(server, table):
    return server.query(f"SELECT * FROM {table} ORDER BY id")


def version(server, name):
    return server.query(f"SELECT metadata_location FROM system.tables WHERE name = '{name}'")


@pytest.mark.parametrize("action", ["REJECT", "QUARANTINE"])
def test_pyiceberg_is_told_which_check_refused_its_append(account, server, action):
    name = f"python_{action.lower()}"
    checked(server, f"db.{name}", action)
    table, before = account.pyiceberg().load_table(f"db.{name}"), version(server, name)
    with pytest.raises(BadRequestError, match=f"the check positive on db.{name} refused"):
        table.append(orders((2, 20), (3, -30)))
    with pytest.raises(BadRequestError, match="the check one_each"):
        table.append(orders((1, 20)))
    assert version(server, name) == before

    table.append(orders((2, 20)))
    table.overwrite(orders((1, 11)), overwrite_filter="id = 1")
    assert rows(server, f"db.{name}") == [(1, 11), (2, 20)]
    assert server.query(
        "SELECT check_name, principal, rows_failed FROM system.check_results "
        f"WHERE table_name = 'db.{name}' AND outcome = 'rejected' ORDER BY checked_at"
    ) == [("positive", "engine", 1), ("one_each", "engine", 1)]


def test_pyiceberg_reads_a_quarantine_table_and_is_only_warned_by_warn(account, server):
    checked(server, "db.sifted", "QUARANTINE")
    server.sql("INSERT INTO db.sifted VALUES (2, -20)")
    held = account.pyiceberg().load_table("db.sifted_quarantine").scan().to_arrow().to_pylist()
    assert [(row["id"], row["_check"]) for row in held] == [(2, "positive")]

    server.sql("CREATE OR REPLACE CHECK positive ON db.sifted EXPECT (amount >= 0) ON FAILURE WARN")
    account.pyiceberg().load_table("db.sifted").append(orders((3, -30)))
    assert rows(server, "db.sifted") == [(1, 10), (3, -30)]
    assert server.query("SELECT table_name FROM system.check_results WHERE outcome = 'warned'") == [
        ("db.sifted",)
    ]


def test_spark_is_told_which_check_refused_its_change(account, server, spark):
    checked(server, "db.by_spark")
    engine, before = spark.attached(account.java_properties()), version(server, "by_spark")
    table = "db.by_spark"
    for statement, check in [
        (f"INSERT INTO {table} VALUES (2, 20), (3, -30)", "positive"),
        (f"INSERT INTO {table} VALUES (1, 20)", "one_each"),
        (f"ALTER TABLE {table} DROP COLUMN amount", "positive"),
    ]:
        with pytest.raises(Exception, match=f"the check {check} on db.by_spark"):
            engine.sql(statement)
    assert version(server, "by_spark") == before

    engine.sql(f"INSERT INTO {table} VALUES (2, 20), (3, 30)")
    # The row's old version is hidden by a delete file, and so is no double.
    engine.sql(f"UPDATE {table} SET amount = 21 WHERE id = 2")
    assert rows(server, "db.by_spark") == [(1, 10), (2, 21), (3, 30)]


@pytest.mark.parametrize("rounds", [2, pytest.param(25, marks=pytest.mark.full)])
def test_writers_on_two_servers_cannot_both_insert_one_key(tmp_path, postgres, rounds):
    variables = {"VATN_CATALOG_URL": postgres.fresh().url}
    lake = configured(Lake(tmp_path, variables), "[maintenance]\nenabled = false")
    with served(lake) as one, served(lake) as two, ThreadPoolExecutor(3) as pool:
        one.sql("CREATE DATABASE db")
        checked(one, "db.raced")
        catalog = Account.create(two, "engine", "ALL ON LAKE").pyiceberg()

        def by_python(key):
            while True:
                try:
                    return catalog.load_table("db.raced").append(orders((key, 0)))
                except CommitFailedException:
                    continue

        for key in range(2, 2 + rounds):
            insert = f"INSERT INTO db.raced VALUES ({key}, 0)"
            tries = [pool.submit(by_python, key), pool.submit(one.sql, insert), pool.submit(two.sql, insert)]
            errors = [str(error) for done in tries if (error := done.exception())]
            assert len(errors) == 2
            assert all("the check one_each" in error for error in errors), errors
        assert [key for key, _ in rows(two, "db.raced")] == list(range(1, 2 + rounds))
        assert one.query("SELECT runs, failures FROM system.quality_report")[0][1] > 0


def test_a_server_notices_a_table_that_has_gone_stale(tmp_path):
    with served(configured(Lake(tmp_path), "[quality]\ninterval_seconds = 1")) as server:
        server.sql("CREATE TABLE t AS SELECT now() - INTERVAL '2' HOUR AS at")
        server.sql("CREATE CHECK recent ON t EXPECT FRESH (at) WITHIN INTERVAL '1' HOUR")
        failed = "SELECT 1 FROM system.check_results WHERE operation = 'SCHEDULE' AND outcome = 'failed'"
        wait_until("the server has run the check", lambda: server.query(failed))
