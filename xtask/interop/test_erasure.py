"""After ERASE, readers that share no code with vatn find the value in no file, and every other row."""

import io
import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.exceptions import BadRequestError, CommitFailedException
from pyiceberg.table import StaticTable

from interop.engines.duckdb import attach
from interop.harness.cli import Lake

ANN = ("r4242", "Ann Quill")


def decoded(path) -> str:
    raw = path.read_bytes()
    if path.suffix == ".parquet":
        file = pq.ParquetFile(io.BytesIO(raw))
        return repr((file.read().to_pylist(), file.metadata.to_dict()))
    if path.suffix == ".avro":
        return repr(list(fastavro.reader(io.BytesIO(raw))))
    if raw.startswith(b"PFA1"):
        length, flags = int.from_bytes(raw[-12:-8], "little"), raw[-8:-4]
        blobs = json.loads(raw[-12 - length : -12])["blobs"]
        # Nothing in it is compressed, so its bytes are all that there is to search.
        assert flags == bytes(4)
        assert not any("compression-codec" in blob for blob in blobs)
    return ""


def holding(folder) -> set[str]:
    """The kinds of file that hold Ann in their path, their bytes or their rows."""
    found = set()
    for path in folder.rglob("*"):
        text = str(path) + (path.read_bytes().decode("latin-1") + decoded(path) if path.is_file() else "")
        if any(value in text for value in ANN):
            found.add(path.suffix)
    return found


def history(lake) -> dict[int, list[tuple]]:
    [(location,)] = lake.query("SELECT metadata_location FROM system.tables WHERE name = 'riders'")
    table = StaticTable.from_metadata(location)
    scans = {one.snapshot_id: table.scan(snapshot_id=one.snapshot_id) for one in table.snapshots()}
    return {
        key: sorted(tuple(row.values()) for row in scan.to_arrow().to_pylist()) for key, scan in scans.items()
    }


@pytest.mark.parametrize(("version", "layout"), [(2, ""), (3, "PARTITIONED BY (id)")])
def test_no_file_holds_the_value_and_history_has_the_rest(tmp_path, version, layout):
    lake = Lake(tmp_path)
    lake.sql(
        f"CREATE TABLE riders (id STRING, name STRING, n INT) {layout} TBLPROPERTIES ("
        f"'format-version' = '{version}',"
        " 'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')",
        "INSERT INTO riders VALUES ('r1', 'Bob', 1), ('r4242', 'Ann Quill', 2), ('r4242', 'Ann Quill', 3),"
        " ('r1', 'Bob', 4), ('r1', 'Bob', 5)",
        "ALTER TABLE riders CREATE BRANCH old",
        "DELETE FROM riders WHERE n IN (2, 4)",
        "ALTER TABLE riders ALTER COLUMN n TYPE BIGINT",
        "CREATE TABLE names AS SELECT id, name FROM riders",
        "ALTER TABLE riders DROP COLUMN name",
        "UPDATE riders SET n = n + 10 WHERE n < 4",
        "ANALYZE TABLE riders",
    )
    before = history(lake)
    assert holding(tmp_path) >= {".parquet", ".avro", ".db", *([".puffin"] if version == 3 else [])}
    lake.sql("ERASE FROM riders WHERE id = 'r4242' WITH DOWNSTREAM")
    assert holding(tmp_path) == set()
    after = history(lake)
    assert {key: after[key] for key in before} == {
        key: [row for row in rows if row[0] != "r4242"] for key, rows in before.items()
    }


def people(*ids):
    return pa.table({"id": list(ids)})


def test_engines_carry_on_and_cannot_commit_what_was_deleted_under_them(account):
    server = account.server
    server.sql("CREATE TABLE db.people AS SELECT * FROM VALUES ('r1'), ('r4242') AS v(id)")
    table = account.pyiceberg().load_table("db.people")
    slow = table.transaction()
    slow.append(people("lost"))
    server.sql("ERASE FROM db.people WHERE id = 'r4242'")
    with pytest.raises((CommitFailedException, BadRequestError)):
        slow.commit_transaction()
    # The branch stays where it is, so nothing but its files' absence can stop this one.
    slow = table.refresh().transaction()
    slow.append(people("lost too"))
    server.sql("ERASE FROM db.people WHERE id = 'nobody'")
    with pytest.raises(BadRequestError, match="ERASE has deleted files of people"):
        slow.commit_transaction()
    table.refresh().append(people("r2"))
    with attach(server.iceberg_url, account.token) as duck:
        assert duck.sql("SELECT id FROM lake.db.people ORDER BY id").fetchall() == [("r1",), ("r2",)]
    assert server.query("SELECT id FROM db.people ORDER BY id") == [("r1",), ("r2",)]


@pytest.mark.full
@pytest.mark.parametrize("version", [2, 3])
def test_spark_reads_and_changes_its_own_table_afterwards(account, spark, version):
    engine, name = spark.attached(account.java_properties()), f"db.erased_{version}"
    engine.sql(
        f"CREATE TABLE {name} (id STRING, n INT) USING iceberg"
        f" TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read')"
    )
    engine.sql(
        f"INSERT INTO {name} SELECT /*+ COALESCE(1) */ *"
        " FROM VALUES ('r4242', 1), ('r1', 2), ('r2', 3), ('r3', 4)"
    )
    [(first,)] = engine.query(f"SELECT snapshot_id FROM {name}.snapshots")
    engine.sql(f"DELETE FROM {name} WHERE n = 2")
    account.server.sql(f"ERASE FROM {name} WHERE id = 'r4242'")
    assert engine.query(f"SELECT n FROM {name} VERSION AS OF {first} ORDER BY n") == [(2,), (3,), (4,)]
    engine.sql(f"DELETE FROM {name} WHERE n = 3")
    assert (
        engine.query(f"SELECT * FROM {name}") == account.server.query(f"SELECT * FROM {name}") == [("r3", 4)]
    )


def test_a_catalog_in_postgresql_loses_the_value_too(tmp_path, postgres):
    database = postgres.fresh()
    lake = Lake(tmp_path, {"VATN_CATALOG_URL": database.url})
    lake.sql(
        "CREATE USER ana", "CREATE TABLE t AS SELECT 'r4242' AS id", "REQUEST SELECT ON t REASON 'for r4242'"
    )
    report = lake.query("ERASE FROM t WHERE id = 'r4242'")
    assert ("the catalog", "catalog", "erased") in [line[:3] for line in report]
    assert holding(tmp_path) == set()
    assert "r4242" not in repr(database.query("SELECT * FROM audit_events, access_requests"))
    assert lake.query("SELECT sum(statements) > 3 FROM system.usage") == [(True,)]
