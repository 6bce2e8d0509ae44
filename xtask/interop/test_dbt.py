"""dbt, through its own PostgreSQL adapter, builds the project in `dbt_shop` while its source changes."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
from pyiceberg.table import StaticTable

from interop.harness import environment
from interop.harness.catalog import configured
from interop.harness.cli import PATIENCE_SECONDS, Lake
from interop.harness.databases import USER, Postgres
from interop.harness.served import Served, served

pytestmark = pytest.mark.full

SOURCE = """
    CREATE DATABASE raw;
    CREATE TABLE raw.orders (
        order_id INT, city_id INT, status STRING, amount DECIMAL(10,2), day DATE, updated_at TIMESTAMP_NTZ);
    INSERT INTO raw.orders VALUES
        (1, 1, 'paid', 10, '2025-01-01', '2025-01-01 10:00:00'),
        (2, 2, 'paid', 20, '2025-01-01', '2025-01-01 11:00:00'),
        (3, 1, 'open', 30, '2025-01-02', '2025-01-02 10:00:00');
    CREATE USER modeller; CREATE USER reader; CREATE USER auditor;
    GRANT SELECT ON raw.orders TO modeller; GRANT CREATE ON LAKE TO modeller
"""
CHANGES = """
    UPDATE raw.orders SET status = 'paid', amount = 35, updated_at = '2025-01-03 09:00:00' WHERE order_id = 3;
    INSERT INTO raw.orders VALUES (4, 2, 'open', 40, '2025-01-03', '2025-01-03 10:00:00');
    DELETE FROM raw.orders WHERE order_id = 1
"""
MANUAL = Path(__file__).parents[2] / "docs/dbt.md"
BATCHED = """
    {{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='order_id',
              event_time='updated_at', begin='2025-01-01', batch_size='day') }}
    select * from {{ ref('stg_orders') }}
"""
HARBOUR = "St. John's, \\ harbour"


@dataclass
class Shop:
    server: Served
    project: Path
    token: str

    def run(self, *words: str, status: int = 0, **profile: str) -> str:
        variables = {
            "SHOP_PORT": str(self.server.pg_port),
            "DBT_ENV_SECRET_TOKEN": self.token,
            "DO_NOT_TRACK": "1",
        }
        variables |= profile
        done = subprocess.run(
            [environment.tool("dbt") / "bin/dbt", *words],
            cwd=self.project,
            env={name: value for name, value in os.environ.items() if not name.startswith("DBT_")}
            | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def add_the_manuals_macros(self) -> None:
        (self.project / "macros").mkdir()
        (self.project / "macros/vatn.sql").write_text(MANUAL.read_text().split("```jinja")[1].split("```")[0])

    def dbt(self, *words: str, status: int = 0) -> dict[str, str]:
        """Runs dbt, and gives how each node ended."""
        self.run(*words, status=status)
        results = json.loads((self.project / "target/run_results.json").read_text())["results"]
        return {result["unique_id"].split(".")[2]: result["status"] for result in results}

    def build(self, *words: str) -> None:
        ended = self.dbt("build", *words)
        assert set(ended.values()) <= {"success", "pass"}, ended

    def rows(self, table: str, columns: str) -> list[tuple[object, ...]]:
        """A table's rows, on which vatn and PyIceberg must agree."""
        own = sorted(self.server.query(f"SELECT {columns} FROM analytics.{table}"))
        [(location,)] = self.server.query(
            f"SELECT metadata_location FROM system.tables WHERE name = '{table}'"
        )
        theirs = StaticTable.from_metadata(location).scan().to_arrow().select(columns.split(", ")).to_pylist()
        assert sorted(tuple(row.values()) for row in theirs) == own
        return own

    def readers(self, table: str) -> list[tuple[object, ...]]:
        return self.server.query(
            f"SELECT grantee FROM information_schema.role_table_grants WHERE table_name = '{table}'"
        )


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Shop]:
    project = shutil.copytree(Path(__file__).with_name("dbt_shop"), tmp_path / "shop")
    (tmp_path / "lake").mkdir()
    with served(configured(Lake(tmp_path / "lake"), "[maintenance]\nenabled = false")) as server:
        server.sql(SOURCE)
        yield Shop(server, project, server.token_for("modeller"))


def test_a_project_builds_twice_and_follows_its_source(shop: Shop) -> None:
    query = shop.server.query
    shop.build()
    assert shop.rows("city_totals", "city, orders, amount") == [("Reykjavík", 1, 10), (HARBOUR, 1, 20)]
    assert query("SELECT * FROM analytics.top_city") == [(HARBOUR,)]

    shop.server.sql(CHANGES)
    shop.build("--vars", "log_readers: [auditor]")
    assert shop.rows("cities", "name, area") == [("Reykjavík", 244.5), (HARBOUR, 446)]
    assert shop.rows("city_totals", "city, orders, amount") == [("Reykjavík", 1, 35), (HARBOUR, 1, 20)]
    assert query("SELECT * FROM analytics.top_city") == [("Reykjavík",)]
    # Order 1 has left the source, so a model that still has it was not simply built again.
    log = [(1, "paid"), (2, "paid"), (3, "open"), (3, "paid"), (4, "open")]
    assert shop.rows("order_log", "order_id, status") == log
    assert shop.rows("status_totals", "status, changes") == [("open", 2), ("paid", 3)]
    assert query("SELECT name, last_refresh_mode FROM system.materialized_views") == [
        ("status_totals", "incremental")
    ]
    assert shop.rows("orders_merged", "order_id, amount") == [(1, 10), (2, 20), (3, 35), (4, 40)]
    assert shop.rows("city_days", "city_id, amount") == [(1, 10), (1, 35), (2, 20), (2, 40)]

    history = "SELECT order_id, status, dbt_valid_to IS NULL FROM analytics.{} ORDER BY 1, dbt_valid_from"
    later = [(2, "paid", True), (3, "open", False), (3, "paid", True), (4, "open", True)]
    assert query(history.format("orders_by_time")) == [(1, "paid", True), *later]
    assert query(history.format("orders_by_status")) == [(1, "paid", False), *later]

    assert (shop.readers("city_totals"), shop.readers("order_log")) == ([("reader",)], [("auditor",)])
    assert query("SELECT table_name FROM information_schema.tables WHERE table_name LIKE '%dbt%'") == []

    shop.dbt("docs", "generate")
    nodes = json.loads((shop.project / "target/catalog.json").read_text())["nodes"]
    view, table = nodes["model.shop.stg_orders"], nodes["model.shop.city_totals"]
    assert (view["metadata"]["type"], view["metadata"]["comment"]) == ("VIEW", "Orders, as they've arrived")
    assert view["columns"]["order_id"]["comment"] == "The shop's own number"
    assert (table["columns"]["amount"]["type"], table["columns"]["city"]["comment"]) == (
        "numeric(12,2)",
        "Its name",
    )
    shop.dbt("source", "freshness")


def test_a_failing_test_fails_the_build_and_holds_what_follows(shop: Shop) -> None:
    shop.server.sql("INSERT INTO raw.orders VALUES (3, 9, 'lost', -1, '2025-01-02', '2025-01-02 11:00:00')")
    ended = shop.dbt("build", status=1)
    failed = {name.split("_")[0] for name, status in ended.items() if status == "fail"}
    assert failed == {"unique", "accepted", "relationships", "no"}
    assert (ended["not_null_stg_orders_order_id"], ended["city_totals"]) == ("pass", "skipped")
    assert shop.server.query("SELECT * FROM analytics_dbt_test__audit.no_negative_amounts") == [(3,)]


def test_models_change_their_columns_and_refresh_in_full(shop: Shop) -> None:
    shop.build("--select", "+orders_merged", "cities")
    shop.server.sql(CHANGES)
    shop.build("--select", "orders_merged", "--vars", "reshaped: true")
    reshaped = [
        (1, "1", None, None),
        (2, "2", None, None),
        (3, "1", Decimal(70), "PAID"),
        (4, "2", 80, "OPEN"),
    ]
    assert shop.rows("orders_merged", "order_id, city_id, doubled, shouted") == reshaped

    # With the macros from the manual, the table that is replaced gives up its files.
    shop.add_the_manuals_macros()
    [(folder,)] = shop.server.query("SELECT location FROM system.tables WHERE name = 'orders_merged'")
    (shop.project / "models/batched.sql").write_text(BATCHED)
    days = ("--event-time-start", "2025-01-02", "--event-time-end", "2025-01-04")
    shop.build("--select", "orders_merged", "batched", "--full-refresh", *days)
    assert shop.rows("batched", "order_id") == [(3,), (4,)]
    assert shop.rows("orders_merged", "order_id, status") == [(2, "paid"), (3, "paid"), (4, "open")]
    assert not list(Path(folder.removeprefix("file://")).rglob("*.parquet"))


def test_dbts_portable_macros_give_what_they_give_on_postgresql(shop: Shop, postgres: Postgres) -> None:
    shutil.move(shop.project / "portable.sql", shop.project / "models")
    show = ("show", "--select", "portable", "--output", "json", "--limit", "-1", "--quiet")
    other = {"SHOP_PORT": str(postgres.port), "SHOP_USER": USER, "SHOP_DATABASE": postgres.name}
    theirs = json.loads(shop.run(*show, **other, DBT_ENV_SECRET_TOKEN=postgres.password))["show"]
    shop.add_the_manuals_macros()
    assert len(theirs) == 3
    assert json.loads(shop.run(*show))["show"] == theirs
