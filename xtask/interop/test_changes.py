"""Row changes, schema changes and compaction mean the same to vatn and to its peers."""

from dataclasses import replace

import pytest

from interop.engines.vatn import Vatn
from interop.harness.cases import INT, LONG, STRING
from interop.harness.contract import assert_reads
from interop.harness.filters import Filter
from interop.harness.values import schema_of

BEFORE = schema_of({"id": INT, "city": STRING, "n": INT})
AFTER = schema_of({"id": INT, "city": STRING, "total": LONG, "note": STRING})
FILTERS = [Filter("city", "=", "Oslo"), Filter("city", "IS NULL"), Filter("id", "<=", 3)]

MERGE = """
MERGE INTO {0} t
USING (SELECT * FROM VALUES (1, 'Oslo', 11), (5, 'a/b', 0), (9, 'Bergen', 90) AS v(id, city, n)) s
ON t.id = s.id
WHEN MATCHED AND s.n = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *
"""

# Statements that vatn and Spark both run, and the rows after them.
STEPS = {
    "delete": (
        ["DELETE FROM {0} WHERE n = 20"],
        [(1, "Oslo", 10), (3, "Oslo", 30), (4, "Oslo", None), (5, "a/b", 50), (6, "a/b", 60), (7, None, 70)],
    ),
    "delete_from_the_same_file": (
        ["DELETE FROM {0} WHERE n > 25 AND n < 35"],
        [(1, "Oslo", 10), (4, "Oslo", None), (5, "a/b", 50), (6, "a/b", 60), (7, None, 70)],
    ),
    "update_across_partitions": (
        ["UPDATE {0} SET city = 'Oslo', n = n + 1 WHERE id >= 6"],
        [(1, "Oslo", 10), (4, "Oslo", None), (5, "a/b", 50), (6, "Oslo", 61), (7, "Oslo", 71)],
    ),
    "merge": (
        [MERGE],
        [(1, "Oslo", 11), (4, "Oslo", None), (6, "Oslo", 61), (7, "Oslo", 71), (9, "Bergen", 90)],
    ),
    "alter_then_update": (
        [
            "ALTER TABLE {0} RENAME COLUMN n TO total",
            "ALTER TABLE {0} ALTER COLUMN total TYPE BIGINT",
            "ALTER TABLE {0} ADD COLUMN note STRING",
            "ALTER TABLE {0} ADD PARTITION FIELD bucket(2, id)",
            "UPDATE {0} SET total = 5000000000, note = 'new' WHERE id = 6",
            "DELETE FROM {0} WHERE id IN (7, 9)",
        ],
        [(1, "Oslo", 11, None), (4, "Oslo", None, None), (6, "Oslo", 5_000_000_000, "new")],
    ),
    "compact": (
        ["CALL system.rewrite_data_files(table => '{0}', options => map('rewrite-all', 'true'))"],
        [(1, "Oslo", 11, None), (4, "Oslo", None, None), (6, "Oslo", 5_000_000_000, "new")],
    ),
    "delete_after_compacting": (
        ["DELETE FROM {0} WHERE total IS NULL", "CALL system.rewrite_manifests('{0}')"],
        [(1, "Oslo", 11, None), (6, "Oslo", 5_000_000_000, "new")],
    ),
}

each_kind_of_table = pytest.mark.parametrize(
    ("version", "mode"),
    [
        (2, "merge-on-read"),
        pytest.param(2, "copy-on-write", marks=pytest.mark.full),
        pytest.param(3, "merge-on-read", marks=pytest.mark.full),
        pytest.param(3, "copy-on-write", marks=pytest.mark.full),
    ],
    scope="module",
)


def create(engine, name, version, mode):
    modes = "".join(f", 'write.{statement}.mode' = '{mode}'" for statement in ("delete", "update", "merge"))
    return engine.after(
        name,
        BEFORE,
        "CREATE DATABASE IF NOT EXISTS db",
        f"CREATE TABLE {name} (id INT, city STRING, n INT) USING iceberg PARTITIONED BY (city)"
        f" TBLPROPERTIES ('format-version' = '{version}'{modes})",
        f"INSERT INTO {name} VALUES (1, 'Oslo', 10), (2, 'Oslo', 20), (3, 'Oslo', 30), (4, 'Oslo', NULL),"
        " (5, 'a/b', 50), (6, 'a/b', 60), (7, NULL, 70)",
    )


def take_step(engine, name, step):
    """Returns the table after the step, and the rows that it should hold."""
    statements, rows = STEPS[step]
    schema = BEFORE if len(rows[0]) == len(BEFORE.fields) else AFTER
    table = engine.after(name, schema, *(statement.format(name) for statement in statements))
    return replace(table, name=None), [dict(zip(schema.column_names, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def changed_by_vatn(new_lake, version, mode):
    vatn = Vatn(new_lake("folder"))
    create(vatn, "db.t", version, mode)
    return vatn, {step: take_step(vatn, "db.t", step) for step in STEPS}


@each_kind_of_table
@pytest.mark.parametrize("reader", ["vatn", "pyiceberg", "duckdb", "spark"])
@pytest.mark.parametrize("step", STEPS)
def test_reader_follows_the_changes_of_vatn(request, changed_by_vatn, step, reader):
    vatn, steps = changed_by_vatn
    assert_reads(vatn if reader == "vatn" else request.getfixturevalue(reader), *steps[step], FILTERS)


@each_kind_of_table
def test_the_mode_decides_whether_a_delete_writes_delete_files(changed_by_vatn, spark, version, mode):
    name = spark.register(changed_by_vatn[1]["delete"][0])
    formats = [row["file_format"] for row in spark.sql(f"SELECT file_format FROM {name}.delete_files")]
    assert formats == ([] if mode == "copy-on-write" else ["PUFFIN" if version == 3 else "PARQUET"])


@each_kind_of_table
def test_spark_carries_on_after_vatn_and_vatn_follows(changed_by_vatn, spark):
    vatn, steps = changed_by_vatn
    first, *rest = STEPS
    name = spark.register(steps[first][0])
    for step in rest:
        table, rows = take_step(spark, name, step)
        assert_reads(vatn, table, rows, FILTERS)
    assert_reads(spark, table, rows, FILTERS)


@pytest.mark.full
@pytest.mark.parametrize("mode", ["merge-on-read", "copy-on-write"])
def test_spark_finds_each_row_under_its_first_id_after_vatn_changed_it(new_lake, spark, mode):
    vatn = Vatn(new_lake("folder"))

    def row_ids(table):
        return {
            row["id"]: row["_row_id"] for row in spark.sql(f"SELECT id, _row_id FROM {spark.register(table)}")
        }

    known = row_ids(create(vatn, "db.t", 3, mode))
    for step in STEPS:
        ids = row_ids(take_step(vatn, "db.t", step)[0])
        known = ids | known
        assert ids == {key: known[key] for key in ids}, step
        assert None not in known.values()
        assert len(set(known.values())) == len(known), step


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.full)])
@pytest.mark.parametrize("reader", ["pyiceberg", "duckdb", "spark"])
def test_reader_follows_upserts_whose_deletes_span_files(request, new_lake, tmp_path, reader, version):
    vatn, latest = Vatn(new_lake("folder")), {}
    options = f"'key' = 'id', 'partition_by' = 'city', 'table.format-version' = '{version}'"
    statements = []
    for n, ids in enumerate([range(6), range(6, 12), range(2, 10, 3), range(1, 12, 2)]):
        rows = {id: {"id": id, "city": ["Oslo", "a/b"][(id + n // 2) % 2], "n": n} for id in ids}
        latest |= rows
        path = tmp_path / f"{n}.csv"
        path.write_text("id,city,n\n" + "".join("{id},{city},{n}\n".format(**row) for row in rows.values()))
        statements.append(
            f"COPY INTO db.t FROM '{path}' WITH ({options}, 'columns' = 'id INT, city STRING, n INT')"
        )
    table = replace(vatn.after("db.t", BEFORE, *statements), name=None)
    assert_reads(request.getfixturevalue(reader), table, list(latest.values()), FILTERS)
