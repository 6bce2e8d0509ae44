"""Materialized views and pipes from tables, with other engines on both sides and with real servers."""

import contextlib
import random

import pyarrow as pa
import pytest
from pyiceberg.exceptions import RESTError

from interop.engines.duckdb import attach
from interop.harness.catalog import EAGER_MAINTENANCE, configured, wait_until
from interop.harness.cli import text
from interop.harness.served import served

ORDERS = pa.schema([("id", pa.int32()), ("city", pa.string()), ("amount", pa.int32())])
QUERIES = {
    "totals": "SELECT city, count(*) AS n, sum(amount) AS total, max(amount) AS top FROM {} GROUP BY city",
    "large": "SELECT id, city FROM {} WHERE amount >= 20",
}


def orders(*rows):
    return pa.Table.from_pylist([dict(zip(ORDERS.names, row, strict=True)) for row in rows], ORDERS)


def ordered(rows):
    return sorted(map(tuple, rows), key=repr)


@pytest.mark.filterwarnings("ignore:Merge on read")
@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.full)])
def test_other_engines_write_the_table_and_read_its_views(account, version):
    server, catalog, db = account.server, account.pyiceberg(), f"v{version}"
    duck = attach(server.iceberg_url, account.token)
    catalog.create_namespace(db)
    catalog.create_table(f"{db}.orders", ORDERS).append(orders((1, "Wuhan", 10), (2, "Xian", 20)))
    for name, query in QUERIES.items():
        server.sql(
            f"CREATE MATERIALIZED VIEW {db}.{name} TBLPROPERTIES ('format-version' = '{version}') "
            f"WITH ('rewrite_groups' = '0') AS {query.format(f'{db}.orders')}",
            token=account.token,
        )

    def refresh():
        """DuckDB works out what each view should hold."""
        for name, query in QUERIES.items():
            server.sql(f"REFRESH MATERIALIZED VIEW {db}.{name}")
            right = ordered(duck.execute(query.format(f"lake.{db}.orders")).fetchall())
            assert right
            assert ordered(duck.execute(f"FROM lake.{db}.{name}").fetchall()) == right
            read = catalog.load_table(f"{db}.{name}").scan().to_arrow().to_pylist()
            assert ordered(row.values() for row in read) == right
        modes = f"SELECT DISTINCT last_refresh_mode FROM system.materialized_views WHERE namespace = '{db}'"
        return server.query(modes)

    table = catalog.load_table(f"{db}.orders")
    first = table.current_snapshot().snapshot_id
    table.append(orders((3, "Wuhan", 30), (4, None, 40), (5, "Xian", None), (6, "Dali", 60)))
    assert refresh() == [("incremental",)]
    # PyIceberg copies the files that it deletes from, and DuckDB writes position deletes.
    table.overwrite(orders((3, "Xian", 25)), overwrite_filter="id = 3")
    duck.execute(f"DELETE FROM lake.{db}.orders WHERE id = 6")
    assert refresh() == [("incremental",)]
    table.refresh().manage_snapshots().rollback_to_snapshot(first).commit()
    assert refresh() == [("full",)]

    assert sorted(name for _, name in catalog.list_tables(db)) == ["large", "orders", "totals"]
    # PyIceberg cannot write version 3.
    if version == 2:
        with pytest.raises(RESTError, match="is a materialized view"):
            catalog.load_table(f"{db}.large").delete("id = 2")
    with pytest.raises(RESTError, match="DROP MATERIALIZED VIEW"):
        catalog.drop_table(f"{db}.totals")


@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=pytest.mark.full)])
def test_pushed_rows_reach_an_aggregate_once_while_servers_are_killed(new_lake, postgres, duckdb, rounds):
    variables = {"VATN_CATALOG_URL": postgres.fresh().url}
    lake = configured(new_lake("folder").with_variables(**variables), EAGER_MAINTENANCE)
    often = "WITH ('commit_interval' = '50ms')"
    lake.sql(
        "CREATE TABLE raw (id INT PRIMARY KEY, city STRING, amount INT)",
        "CREATE TABLE detail (city STRING, amount INT)",
        "CREATE PIPE pushed INTO raw FROM HTTP WITH ('format' = 'json')",
        f"CREATE PIPE cleaned INTO detail FROM TABLE raw {often} "
        "AS SELECT upper(city) AS city, amount FROM source WHERE amount > 0",
        f"CREATE MATERIALIZED VIEW totals TARGET LAG '1s' AS {QUERIES['totals'].format('detail')}",
    )
    draw, latest = random.Random(1), {}

    def push(server):
        rows = {key: (draw.choice("abc"), draw.randrange(-2, 9)) for key in draw.sample(range(40), 12)}
        latest.update(rows)
        lines = (f'{{"id":{key},"city":"{city}","amount":{n}}}\n' for key, (city, n) in rows.items())
        server.push("pushed", "".join(lines))

    def right():
        groups = {}
        for city, amount in latest.values():
            if amount > 0:
                groups.setdefault(city.upper(), []).append(amount)
        return ordered((city, len(own), sum(own), max(own)) for city, own in groups.items())

    def caught_up(server):
        wait_until("the view has it all", lambda: ordered(server.query("SELECT * FROM totals")) == right())

    with contextlib.ExitStack() as stack:
        older = stack.enter_context(served(lake))
        for _ in range(rounds):
            push(older)
            caught_up(older)
            newer = stack.enter_context(served(lake))
            for _ in range(draw.randrange(2, 6)):
                push(newer)
            older.kill()
            older = newer
        push(older)
        caught_up(older)
        recomputed = "SELECT reason FROM system.materialized_view_refreshes WHERE refresh_mode = 'full'"
        assert set(older.query(recomputed)) <= {("it had not been filled",)}
        [(location,)] = older.query("SELECT metadata_location FROM system.tables WHERE name = 'detail'")
        scan = QUERIES["totals"].format(f"iceberg_scan({text(location)})")
        assert ordered(duckdb.connection.execute(scan).fetchall()) == right()
