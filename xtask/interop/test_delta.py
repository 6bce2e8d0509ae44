"""vatn reads the Delta tables of Spark and delta-rs, and they read its changes."""

import contextlib
import datetime as dt
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError

from interop.engines import spark_delta
from interop.engines.vatn import Vatn
from interop.harness import foreign
from interop.harness.cli import Lake, VatnError, text
from interop.harness.served import served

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


@pytest.fixture(scope="module")
def unpacked(fixtures, tmp_path_factory):
    return foreign.unpack(fixtures, tmp_path_factory.mktemp("fixtures"))


@pytest.mark.parametrize("table", foreign.tables("delta"))
def test_a_fixture_gives_its_figures(unpacked, server, table):
    foreign.assert_figures(server, f"delta_scan({text(unpacked / table['path'])})", table)


@pytest.mark.parametrize("table", foreign.tables("delta", is_quick=lambda path: "/dv-" in path))
def test_a_fixture_keeps_its_rows_when_vatn_rewrites_it(unpacked, server, tmp_path, table):
    copy = shutil.copytree(unpacked / table["path"], tmp_path / "t")
    before = sorted(map(repr, peer(copy, "SELECT * FROM t")))
    server.sql(f"DROP TABLE IF EXISTS t; {declare(copy)}; INSERT OVERWRITE t SELECT * FROM t")
    foreign.assert_figures(server, "t", table)
    assert next(iter(DeltaTable(copy).history(1)))["engineInfo"].startswith("vatn/")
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


@pytest.mark.parametrize(
    "mapping", ["name", *(pytest.param(it, marks=pytest.mark.full) for it in ("none", "id"))]
)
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

    scan, counts = "SELECT sum(id) FROM t", "SELECT hits, misses FROM system.cache"
    with served(lake) as server:
        [(_, cold)], [(hits, warm)] = (server.query(f"{scan}; {counts}") for _ in range(2))
    assert hits >= cold == warm > 0


KEYS = ["a", "a b/c%20", "é=1+2", "x:y#?", None]
ROW = pa.schema({"id": pa.int32(), "n": pa.int32(), "k": pa.string()})
CONDITIONS = {
    "id % 3 = 0": lambda id_, n, k: id_ % 3 == 0,
    "n > 2": lambda id_, n, k: n is not None and n > 2,
    "n IS NULL": lambda id_, n, k: n is None,
    "k = 'a b/c%20'": lambda id_, n, k: k == "a b/c%20",
    "k IS NULL AND id < 20": lambda id_, n, k: k is None and id_ < 20,
}


def random_change(dice, path, rows):
    """One change as vatn's statement and as a call of delta-rs, and the rows after it."""
    ids, test = dice.sample(range(40), 5), dice.choice(list(CONDITIONS))
    new = [(id_, dice.choice([None, 1, 2, 3, 4]), dice.choice(KEYS)) for id_ in ids]
    kind = dice.choice(["append", "delete", "update", "merge", "overwrite", "optimize", "order", "merge"])
    if kind == "append":
        new = [(id_ + 40 + max(rows, default=(0,))[0], n, k) for id_, n, k in new]
    frame = pa.table(list(zip(*new, strict=True)), schema=ROW)
    values = ", ".join(
        f"({id_}, CAST({n or 'NULL'} AS INT), CAST({text(k) if k else 'NULL'} AS STRING))"
        for id_, n, k in new
    )
    met = [row for row in rows if CONDITIONS[test](*row)]
    unmet = [row for row in rows if row not in met]

    def merge(table):
        merging = table.merge(frame, "t.id = s.id", source_alias="s", target_alias="t")
        merging.when_matched_delete(
            "s.n = 1"
        ).when_matched_update_all().when_not_matched_insert_all().execute()

    known = {row[0] for row in rows}
    return {
        "append": (
            f"INSERT INTO t VALUES {values}",
            lambda _: write_deltalake(path, frame, mode="append"),
            rows + new,
        ),
        "overwrite": (
            f"INSERT OVERWRITE t VALUES {values}",
            lambda _: write_deltalake(path, frame, mode="overwrite"),
            new,
        ),
        "delete": (f"DELETE FROM t WHERE {test}", lambda table: table.delete(test), unmet),
        "update": (
            f"UPDATE t SET n = n + 1, k = 'a' WHERE {test}",
            lambda table: table.update({"n": "n + 1", "k": "'a'"}, predicate=test),
            unmet + [(id_, n and n + 1, "a") for id_, n, _ in met],
        ),
        "merge": (
            f"""MERGE INTO t USING (VALUES {values}) AS s(id, n, k) ON t.id = s.id WHEN MATCHED AND s.n = 1
            THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
            merge,
            [row for row in rows if row[0] not in ids]
            + [row for row in new if row[1] != 1 or row[0] not in known],
        ),
        "optimize": ("OPTIMIZE t", lambda table: table.optimize.compact(), rows),
        "order": ("OPTIMIZE t ZORDER BY (id, n)", lambda table: table.optimize.z_order(["id", "n"]), rows),
    }[kind]


def net(changes):
    total = Counter()
    for *row, kind in changes:
        total[tuple(row)] += 1 if kind in ("insert", "update_postimage") else -1
    return {row: times for row, times in total.items() if times}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 8))])
def test_vatn_and_delta_rs_take_random_turns(server, tmp_path, seed):
    dice, path, rows, versions = random.Random(seed), tmp_path / "t", [], {}
    settings = {
        "delta.checkpointInterval": "4",
        "delta.deletedFileRetentionDuration": "interval 0 hours",
        **FEED,
    }
    DeltaTable.create(path, ROW, partition_by=[] if seed % 2 else ["k"], configuration=settings)
    server.sql(f"DROP TABLE IF EXISTS t; {declare(path)}")
    select = "SELECT id, n, k FROM t {} ORDER BY id"
    for _ in range(30 if seed else 10):
        statement, call, rows = random_change(dice, path, rows)
        rows.sort()
        if dice.random() < 0.5:
            server.sql(statement)
        else:
            call(DeltaTable(path))
        assert server.query(select.format("")) == peer(path, select.format("")) == rows, statement
        versions[DeltaTable(path).version()] = rows
    for version in dice.sample(list(versions), 3):
        assert server.query(select.format(f"VERSION AS OF {version}")) == versions[version]
    for test, meets in CONDITIONS.items():
        query = select.format(f"WHERE {test}")
        assert server.query(query) == peer(path, query) == [row for row in rows if meets(*row)], test
    assert server.query(CHANGES.format("table_changes('t', 0)")) == peer_changes(path, 0)
    assert net(server.query("SELECT id, n, k, _change_type FROM table_changes('t', 0)")) == Counter(rows)

    strangers = [path / "notes.txt", path / "_hidden.parquet", path / "unfinished.parquet"]
    for file in strangers:
        file.write_text("not the table's")
    server.sql("VACUUM t")
    assert all(file.exists() for file in strangers)
    assert peer(path, select.format("")) == rows
    DeltaTable(path).vacuum(dry_run=False, full=True)
    assert server.query(select.format("")) == rows


def test_vatn_and_delta_rs_add_to_one_row_at_once(server, tmp_path):
    path = tmp_path / "t"
    write_deltalake(path, pa.table({"id": [0, 1], "n": [0, 0]}))
    server.sql(f"DROP TABLE IF EXISTS t; {declare(path)}")

    def theirs():
        committed = 0
        while committed < 4:
            with contextlib.suppress(CommitFailedError):
                DeltaTable(path).update({"n": "n + 1"}, predicate="id = 0")
                committed += 1

    with ThreadPoolExecutor() as pool:
        ours = pool.submit(server.sql, "UPDATE t SET n = n + 100 WHERE id = 0;" * 4)
        theirs()
        ours.result()
    assert server.query("SELECT * FROM t ORDER BY id") == peer(path) == [(0, 404), (1, 0)]


def test_delta_rs_heeds_the_properties_that_vatn_sets(server, tmp_path):
    path = tmp_path / "t"
    write_deltalake(path, pa.table({"id": [1, 2]}))
    change = "ALTER TABLE t SET TBLPROPERTIES ('delta.{}' = 'true')"
    server.sql(f"DROP TABLE IF EXISTS t; {declare(path)}; {change.format('enableChangeDataFeed')}")
    assert DeltaTable(path).protocol().min_writer_version == 4
    DeltaTable(path).delete("id = 1")
    assert server.query(CHANGES.format("table_changes('t', 1)")) == [(2, 1, "delete")]
    server.sql(change.format("appendOnly"))
    with pytest.raises(Exception, match="append-only"):
        DeltaTable(path).delete("id = 2")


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
        properties = {"delta.checkpointInterval": "2", **own}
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

    checks = []
    for kind in SPARK_TABLES:
        # The feed needs the files that VACUUM deletes, and Spark reads none beyond the retention.
        shutil.copytree(tmp_path / kind, tmp_path / f"{kind}_merged")
        *_, deleted = lake.sql(
            f"ALTER TABLE {kind} SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours')",
            f"OPTIMIZE {kind}",
            f"VACUUM {kind}",
        )
        assert deleted
        assert lake.query(f"SELECT count(*), sum(deleted_count) FROM {kind}.files") == [(3, 0)]
        assert (tmp_path / kind / "_delta_log/00000000000000000006.checkpoint.parquet").exists()
        checks += [select(at(kind)), f"DELETE FROM {at(kind)} WHERE n = 7 AND id > 20"]
    feeds = [kind + copy for kind, own in SPARK_TABLES.items() if own for copy in ("_merged", "_twin")]
    answers = spark_delta.run(tmp_path, *checks, *(changes(name) for name in feeds))
    assert answers[: len(checks) : 2] == list(expected.values())
    for name, rows in zip(feeds, answers[len(checks) :], strict=True):
        assert rows == answers[-1], name
        own = lake.query(CHANGES.format(f"delta_scan({text(tmp_path / name)}, starting_version => 1)"))
        assert own == rows, name
    for kind in SPARK_TABLES:
        assert lake.query(select(kind)) == [row for row in expected[kind] if row[0] <= 20]


@pytest.mark.full
def test_spark_finds_each_value_in_the_tables_that_vatn_makes(lake, tmp_path):
    values = {
        "s": f"'{'é' * 40}z'",
        "k": "'a b/c%20:+'",
        "d": "CAST('-123456789012345678901234.56' AS DECIMAL(30,2))",
        "day": "DATE '1969-12-31'",
        "ts": "TIMESTAMP '1969-12-31 23:59:59.000123'",
        "ntz": "TIMESTAMP_NTZ '2025-03-30 02:30:00.999999'",
        "f": "CAST(0.1 AS FLOAT)",
        "nan": "CAST('NaN' AS DOUBLE)",
        "b": "true",
    }
    row = ", ".join(f"{value} AS {name}" for name, value in values.items())
    layouts = {"none": "", "name": "PARTITIONED BY (k, d, day, ts, ntz, f, b)", "id": "PARTITIONED BY (k)"}
    tests = [f"{name} = {value}" for name, value in values.items()] + ["nested.a[0].b = 7 AND m['k'] = 1"]
    queries = []
    for mapping, layout in layouts.items():
        lake.sql(
            f"""CREATE TABLE {mapping} USING delta {layout} LOCATION {text(tmp_path / mapping)}
            TBLPROPERTIES ('delta.columnMapping.mode' = '{mapping}', 'delta.checkpointInterval' = '2') AS
            SELECT 1 AS id, {row}, map('k', 1) AS m,
              named_struct('a', array(named_struct('b', 7))) AS nested""",
            f"OPTIMIZE {mapping} ZORDER BY (id, s)",
            f"ALTER TABLE {mapping} SET TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')",
        )
        table = f"delta.`{tmp_path / mapping}`"
        queries += [
            f"SELECT id FROM {table} WHERE {' AND '.join(tests)}",
            f"DESCRIBE HISTORY {table}",
            f"UPDATE {table} SET id = 2",
        ]
    answers = spark_delta.run(tmp_path, *queries)
    assert answers[::3] == [[(1,)]] * 3
    operations = [[version[4] for version in history] for history in answers[1::3]]
    assert operations == [["SET TBLPROPERTIES", "OPTIMIZE", "CREATE TABLE AS SELECT"]] * 3
    for mapping in layouts:
        changes = f"SELECT id, _change_type FROM table_changes('{mapping}', 3) WHERE {' AND '.join(tests)}"
        assert lake.query(f"{changes} ORDER BY id") == [(1, "update_preimage"), (2, "update_postimage")]
