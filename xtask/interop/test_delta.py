"""vatn reads the Delta tables of Spark and delta-rs, and they read its changes."""

import datetime as dt
import json
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from interop.engines import spark_delta
from interop.engines.vatn import Vatn
from interop.harness.cli import Lake, VatnError, text
from interop.harness.environment import fixtures_folder
from interop.harness.values import quoted

FEED = {"delta.enableChangeDataFeed": "true"}
CHANGES = "SELECT _commit_version, id, _change_type FROM {} ORDER BY 1, 2, 3"


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


def declare(path):
    return f"CREATE TABLE t USING delta LOCATION {text(path)}"


def peer(path, query="SELECT * FROM t ORDER BY id", **options):
    """As delta-rs answers. Its other reader knows neither deletion vectors nor column mapping."""
    rows = pa.table(QueryBuilder().register("t", DeltaTable(path, **options)).execute(query).read_all())
    return [tuple(row.values()) for row in rows.to_pylist()]


def peer_changes(path, start):
    rows = pa.table(DeltaTable(path).load_cdf(starting_version=start).read_all()).to_pylist()
    return sorted((row["_commit_version"], row["id"], row["_change_type"]) for row in rows)


def delta_fixtures():
    folder = fixtures_folder()
    if folder is None:
        return [pytest.param(None, id="all")]
    tables = json.loads((folder / "fixtures/expected.json").read_text())
    return [pytest.param(it, id=it["path"].split("/")[1]) for it in tables if it["format"] == "delta"]


@pytest.fixture(scope="module")
def unpacked(fixtures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixtures")
    with tarfile.open(fixtures / "fixtures/tables.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("table", delta_fixtures())
def test_a_fixture_gives_its_figures_also_after_vatn_has_rewritten_it(unpacked, lake, tmp_path, table):
    expected = {"count(*)": table["rows"]}
    for column, figures in table["columns"].items():
        for figure, value in figures.items():
            expected[f"{'count' if figure == 'non_null' else figure}({quoted(column)})"] = value

    def figures_of(source):
        [row] = lake.query(f"SELECT {', '.join(expected)} FROM {source}")
        return dict(zip(expected, row, strict=True))

    assert figures_of(f"delta_scan({text(unpacked / table['path'])})") == expected

    copy = shutil.copytree(unpacked / table["path"], tmp_path / "t")
    before = sorted(map(repr, peer(copy, "SELECT * FROM t")))
    lake.sql(declare(copy), "INSERT OVERWRITE t SELECT * FROM t")
    assert figures_of("t") == expected
    assert DeltaTable(copy).history(1)[0]["engineInfo"].startswith("vatn/")
    assert sorted(map(repr, peer(copy, "SELECT * FROM t"))) == before


def test_vatn_follows_delta_rs(lake, tmp_path):
    path, keys = tmp_path / "t", ["a b/c%", "é=1", None]
    rows = pa.table({"id": range(9), "k": keys * 3, "n": range(9)})
    write_deltalake(path, rows, partition_by=["k"], configuration=FEED)
    table = DeltaTable(path)
    table.delete("id = 3")
    table.update(new_values={"n": 100}, predicate="id = 4")
    table.create_checkpoint()
    write_deltalake(path, pa.table({"id": [9], "k": ["é=1"], "n": [9]}), mode="append")
    DeltaTable(path).optimize.compact()
    lake.sql(declare(path))

    for version in range(5):
        own = lake.query(f"SELECT id, k, n FROM t VERSION AS OF {version} ORDER BY id")
        assert own == peer(path, "SELECT id, k, n FROM t ORDER BY id", version=version)
    assert lake.query(CHANGES.format("table_changes('t', 0)")) == peer_changes(path, 0)
    history = [(it["version"], it["operation"]) for it in DeltaTable(path).history()]
    assert [(row["version"], row["operation"]) for row in lake.sql("DESCRIBE HISTORY t")[0]] == history
    assert Vatn(lake).files_read_and_skipped("SELECT sum(n) FROM t WHERE k = 'a b/c%'") == (1, 2)

    DeltaTable(path).alter.add_constraint({"small": "n <= 100"})
    with pytest.raises(VatnError, match="the constraint small"):
        lake.sql("UPDATE t SET n = n + 1")


def test_delta_rs_reads_vatns_changes_feed_and_checkpoint(lake, tmp_path):
    path = tmp_path / "t"
    lake.sql(
        f"""CREATE TABLE t (id INT, n INT, k STRING) USING delta PARTITIONED BY (k) LOCATION {text(path)}
        TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '5',
          'delta.deletedFileRetentionDuration' = 'interval 0 hours')""",
        "INSERT INTO t VALUES (1, 1, 'a b/c%'), (2, 2, 'a b/c%'), (3, 3, NULL), (4, 4, NULL)",
        "UPDATE t SET n = 10 WHERE id = 1",
        """MERGE INTO t USING (VALUES (2, 0, 'x'), (3, 30, 'x'), (5, 5, 'x')) AS s(id, n, k) ON t.id = s.id
        WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
        "INSERT INTO t VALUES (6, 6, 'x')",
        "OPTIMIZE t",
    )
    assert peer_changes(path, 2) == [
        (2, 1, "update_postimage"),
        (2, 1, "update_preimage"),
        (3, 2, "delete"),
        (3, 3, "update_postimage"),
        (3, 3, "update_preimage"),
        (3, 5, "insert"),
        (4, 6, "insert"),
    ]
    assert lake.query("VACUUM t")
    assert len(list((path / "data").rglob("*.parquet"))) == 3
    # Only the checkpoint can tell of these now.
    for version in range(5):
        (path / f"_delta_log/{version:020}.json").unlink()
    expected = [(1, 10, "a b/c%"), (3, 30, "x"), (4, 4, None), (5, 5, "x"), (6, 6, "x")]
    assert peer(path, "SELECT id, n, k FROM t ORDER BY id") == expected
    DeltaTable(path).delete("id = 5")
    assert lake.query("SELECT id FROM t ORDER BY id") == [(1,), (3,), (4,), (6,)]


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_rs_finds_each_value_under_vatns_statistics(lake, tmp_path, mapping):
    path, long_text, number = tmp_path / "t", "é" * 40 + "z", "123456789012345678901234.56"
    lake.sql(
        f"""CREATE TABLE t USING delta LOCATION {text(path)}
        TBLPROPERTIES ('delta.columnMapping.mode' = '{mapping}') AS
        SELECT 1 AS id, '{long_text}' AS s, CAST('{number}' AS DECIMAL(30,2)) AS d, DATE '1969-12-31' AS day,
          TIMESTAMP_NTZ '1969-12-31 23:59:59.000123' AS ntz, CAST(0.5 AS DOUBLE) AS f,
          named_struct('a', array(named_struct('b', 7))) AS nested, map('k', 1) AS m"""
    )
    time = dt.datetime(1969, 12, 31, 23, 59, 59, 123)
    row = (1, long_text, Decimal(number), time.date(), time, 0.5, {"a": [{"b": 7}]}, [("k", 1)])
    assert peer(path) == [row]
    for test in (
        f"s = '{long_text}'",
        f"d = CAST('{number}' AS DECIMAL(30,2))",
        "day = '1969-12-31'",
        "ntz = '1969-12-31T23:59:59.000123'",
        "f = 0.5",
    ):
        assert peer(path, f"SELECT id FROM t WHERE {test}") == [(1,)], test


def test_vatn_and_delta_rs_append_at_once_on_s3(new_lake, minio, tmp_path):
    lake, path = new_lake("s3"), f"s3://{minio.bucket}/delta-{tmp_path.name}"
    options = {**minio.variables(), "AWS_ALLOW_HTTP": "true", "conditional_put": "etag"}
    write_deltalake(path, pa.table({"id": [0]}), storage_options=options)
    lake.sql(declare(path))

    def theirs():
        for number in range(1, 11):
            write_deltalake(path, pa.table({"id": [number]}), mode="append", storage_options=options)

    def ours(first):
        lake.sql(*(f"INSERT INTO t VALUES ({number})" for number in range(first, first + 5)))

    with ThreadPoolExecutor() as pool:
        for writer in [pool.submit(theirs), pool.submit(ours, 11), pool.submit(ours, 16)]:
            writer.result()
    expected = [(number,) for number in range(21)]
    assert lake.query("SELECT id FROM t ORDER BY id") == expected
    assert peer(path, storage_options=options) == expected


SPARK_TABLES = {
    "plain": {},
    "vectors": {"delta.enableDeletionVectors": "true", "delta.checkpointPolicy": "v2", **FEED},
    "by_name": {"delta.columnMapping.mode": "name", "delta.enableInCommitTimestamps": "true", **FEED},
    "by_id": {"delta.columnMapping.mode": "id", "delta.feature.rowTracking": "supported", **FEED},
}


@pytest.mark.full
def test_spark_reads_a_table_that_vatn_has_merged_optimised_and_vacuumed(lake, tmp_path):
    """Spark makes the same changes to a twin of each table, which must end equal."""

    def at(name):
        return f"delta.`{tmp_path / name}`"

    def merge(table):
        return f"""MERGE INTO {table} t USING (
          SELECT CAST(id AS INT) AS id, 7 AS n, concat('k', id % 2) AS k FROM range(15, 25)) s ON t.id = s.id
        WHEN MATCHED AND s.id = 16 THEN DELETE WHEN MATCHED THEN UPDATE SET n = s.n, k = s.k
        WHEN NOT MATCHED THEN INSERT (id, n, k) VALUES (s.id, s.n, s.k)"""

    def select(table):
        return f"SELECT id, n, k, p.x FROM {table} ORDER BY id"

    def changes(name):
        return CHANGES.format(f"table_changes_by_path({text(tmp_path / name)}, 1)")

    made = []
    for kind, own in SPARK_TABLES.items():
        properties = {"delta.checkpointInterval": "2", "delta.deletedFileRetentionDuration": "0 hours", **own}
        pairs = ", ".join(f"{text(name)} = {text(value)}" for name, value in properties.items())
        for table in (at(kind), at(f"{kind}_twin")):
            made += [
                f"""CREATE TABLE {table} (id INT, n TINYINT, k STRING, p STRUCT<x: INT>)
                USING delta PARTITIONED BY (k) TBLPROPERTIES ({pairs})""",
                f"""INSERT INTO {table} SELECT id, id, nullif(concat('k', id % 3), 'k2'),
                named_struct('x', CAST(id AS INT)) FROM range(20)""",
                f"DELETE FROM {table} WHERE id IN (3, 4, 17)",
            ]
        made.append(merge(at(f"{kind}_twin")))
    twins = spark_delta.run(tmp_path, *made, *(select(at(f"{kind}_twin")) for kind in SPARK_TABLES))
    expected = dict(zip(SPARK_TABLES, twins[len(made) :], strict=True))

    for kind in SPARK_TABLES:
        lake.sql(f"CREATE TABLE {kind} USING delta LOCATION {text(tmp_path / kind)}", merge(kind))
        assert lake.query(select(kind)) == expected[kind]
        assert lake.query(select(f"delta_scan({text(tmp_path / f'{kind}_twin')})")) == expected[kind]

    # The feed needs the files that VACUUM deletes.
    feeds = [kind + twin for kind, own in SPARK_TABLES.items() if own for twin in ("", "_twin")]
    told = spark_delta.run(tmp_path, *(changes(name) for name in feeds))
    for name, rows in zip(feeds, told, strict=True):
        assert rows == told[1], name
        own = lake.query(CHANGES.format(f"delta_scan({text(tmp_path / name)}, starting_version => 1)"))
        assert own == rows, name

    checks = []
    for kind in SPARK_TABLES:
        _, deleted = lake.sql(f"OPTIMIZE {kind}", f"VACUUM {kind}")
        assert deleted
        assert lake.query(f"SELECT count(*), sum(deleted_count) FROM {kind}.files") == [(3, 0)]
        assert (tmp_path / kind / "_delta_log/00000000000000000004.checkpoint.parquet").exists()
        checks += [select(at(kind)), f"DELETE FROM {at(kind)} WHERE n = 7 AND id > 20"]
    assert spark_delta.run(tmp_path, *checks)[::2] == list(expected.values())
    for kind in SPARK_TABLES:
        assert lake.query(select(kind)) == [row for row in expected[kind] if row[0] <= 20]
