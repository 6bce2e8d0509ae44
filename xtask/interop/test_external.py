"""External tables over files that other programs wrote."""

import bz2
import datetime as dt
import gzip
import json
import struct
import zlib
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.dataset
import pyarrow.orc
import pyarrow.parquet
import pytest
from deltalake import write_deltalake

from interop.harness.cli import Lake, VatnError, results, script, text


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def create(lake, folder, definition):
    lake.sql(f"CREATE EXTERNAL TABLE t {definition} LOCATION {text(folder)}")


def test_old_parquet_keeps_its_int96_times_and_unmarked_text(lake, folder):
    times = [dt.datetime(1600, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 123456)]
    columns = {
        "ID": pa.array([1, 2], pa.int16()),
        "At": pa.array(times, pa.timestamp("us")),
        "name": [b"a", "é".encode()],
        "money": pa.array([Decimal("-1.50"), None], pa.decimal128(5, 2)),
        "Path": [[{"X": 1}], None],
    }
    pyarrow.parquet.write_table(
        pa.table(columns), folder / "000000_0", use_deprecated_int96_timestamps=True, store_schema=False
    )
    definition = "(id BIGINT, at TIMESTAMP, name STRING, money DECIMAL(9,2), path ARRAY<STRUCT<x: INT>>)"
    create(lake, folder, f"{definition} STORED AS PARQUET")
    assert lake.query("SELECT * FROM t ORDER BY id") == [
        (1, "1600-01-01T00:00:00Z", "a", Decimal("-1.50"), [{"x": 1}]),
        (2, "9999-12-31T23:59:59.123456Z", "é", None, None),
    ]
    assert lake.query("SELECT id FROM t WHERE at > TIMESTAMP '2300-01-01 00:00:00'") == [(2,)]


def julian(year, month, day):
    """A day of the Julian calendar, in days since 1970."""
    lengths = [31, 28 if year % 4 else 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    return (year - 1) * 365 + (year - 1) // 4 + sum(lengths[: month - 1]) + day - 719_165


@pytest.mark.parametrize(
    ("marks", "is_julian"),
    [
        ({"org.apache.spark.version": "2.4.8"}, True),
        pytest.param({"org.apache.spark.version": "3.5.1"}, False, marks=pytest.mark.full),
        pytest.param({"writer.date.proleptic": "false"}, True, marks=pytest.mark.full),
    ],
)
def test_early_days_are_those_that_their_writer_meant(lake, folder, marks, is_julian):
    edges = [dt.date(year, month, 1) for year in range(100, 1600, 100) for month in (2, 3)]
    days = [dt.date(1, 1, 1), *edges, dt.date(1582, 10, 4), dt.date(1582, 10, 15), dt.date(2025, 1, 31)]
    numbers = [
        julian(*day.timetuple()[:3]) if is_julian and day < days[-2] else (day - dt.date(1970, 1, 1)).days
        for day in days
    ]
    columns = {
        "day": pa.array(numbers, pa.date32()),
        "at": pa.array([number * 86_400_000_000 + 1 for number in numbers], pa.timestamp("us", "UTC")),
        "days": pa.array([[None, number] for number in numbers], pa.list_(pa.date32())),
    }
    table = pa.table(columns, metadata=marks)
    pyarrow.parquet.write_table(table, folder / "a", row_group_size=1, use_deprecated_int96_timestamps=True)
    create(lake, folder, "(day DATE, at TIMESTAMP, days ARRAY<DATE>) STORED AS PARQUET")
    read = ["SELECT * FROM t ORDER BY day", "SELECT count(*) AS n FROM t WHERE day = DATE '0001-01-01'"]
    *before, _, rows, count = lake.sql(*read, "CALL system.migrate('t')", *read)
    meant = [{"day": f"{day}", "at": f"{day}T00:00:00.000001Z", "days": [None, f"{day}"]} for day in days]
    assert before == [rows, count] == [meant, [{"n": 1}]]


def test_parquet_goes_by_names_whatever_field_ids_it_has(lake, folder):
    def field(name, number):
        return pa.field(name, pa.int32(), metadata={"PARQUET:field_id": str(number)})

    table = pa.table([[10], [20]], schema=pa.schema([field("a", 2), field("b", 1)]))
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    create(lake, folder, "(a INT, b INT) STORED AS PARQUET")
    assert lake.query("SELECT a, b FROM t WHERE a = 10") == [(10, 20)]


def test_orc_goes_by_position_only_where_its_columns_have_no_names(lake, folder):
    pyarrow.orc.write_table(pa.table({"_col0": [1], "_col1": ["old"]}), folder / "000000_0")
    pyarrow.orc.write_table(pa.table({"TAGS": [["x"]], "Name": ["new"], "id": [2]}), folder / "000001_0")
    create(lake, folder, "(id BIGINT, name STRING, tags ARRAY<STRING>) STORED AS ORC")
    assert lake.query("SELECT * FROM t ORDER BY id") == [(1, "old", None), (2, "new", ["x"])]
    assert lake.query("SELECT name FROM t ORDER BY name") == [("new",), ("old",)]
    assert lake.query("SELECT count(*) FROM t") == [(2,)]


def test_an_acid_file_is_refused_outside_its_folder_too(lake, folder):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    pyarrow.orc.write_table(
        pa.table({**{name: [0] for name in names}, "row": [{"id": 1}]}), folder / "bucket_00000"
    )
    create(lake, folder, "(id BIGINT) STORED AS ORC")
    with pytest.raises(VatnError, match="Hive ACID tables are not supported"):
        lake.query("SELECT * FROM t")


def test_avro_goes_by_name_and_a_default_is_never_taken_for_null(lake, folder):
    fields = [{"name": "Name", "type": ["null", "string"]}, {"name": "id", "type": "int"}]
    with (folder / "000000_0").open("wb") as file:
        schema = {"type": "record", "name": "row", "fields": fields}
        fastavro.writer(file, schema, [{"Name": "a", "id": 1}, {"id": 2}], codec="deflate")
    create(lake, folder, "(id BIGINT, name STRING, size INT) STORED AS AVRO")
    assert lake.query("SELECT * FROM t ORDER BY id") == [(1, "a", None), (2, None, None)]

    newer = json.dumps({**schema, "fields": [*fields, {"name": "size", "type": "int", "default": 7}]})
    lake.sql(f"ALTER TABLE t SET TBLPROPERTIES ('avro.schema.literal' = {text(newer)})")
    assert lake.query("SELECT sum(id) FROM t") == [(3,)]
    with pytest.raises(VatnError, match="lacks the column size"):
        lake.query("SELECT size FROM t")


def hadoop_snappy(plain):
    """Two blocks of two chunks each."""
    size, framed = len(plain) // 4 + 1, b""
    for block in (plain[: 2 * size], plain[2 * size :]):
        framed += struct.pack(">I", len(block))
        for chunk in (block[:size], block[size:]):
            stored = pa.compress(chunk, "snappy", asbytes=True)
            framed += struct.pack(">I", len(stored)) + stored
    return framed


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "deflate": zlib.compress,
    "zst": lambda plain: pa.compress(plain, "zstd", asbytes=True),
    "snappy": hadoop_snappy,
}


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_text_is_read_and_refused_when_cut(lake, folder, codec):
    stored = CODECS[codec]("".join(f"{n}\x01row {n}\n" for n in range(20_000)).encode())
    (folder / f"000000_0.{codec}").write_bytes(stored)
    create(lake, folder, "(n INT, s STRING)")
    assert lake.query("SELECT count(s), sum(n) FROM t") == [(20_000, sum(range(20_000)))]
    (folder / f"000000_0.{codec}").write_bytes(stored[: len(stored) // 2])
    with pytest.raises(VatnError, match="truncated or damaged"):
        lake.query("SELECT count(*) FROM t")


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_pyarrows_partitions_are_found(lake, folder, kind):
    rows = [(1, "São Paulo/SP=%", 2025), (2, None, -1)]
    for number, city, year in rows:
        partitioning = pyarrow.dataset.partitioning(
            pa.schema({"city": pa.string(), "year": pa.int32()}), flavor="hive"
        )
        place, _ = partitioning.format(
            (pyarrow.dataset.field("year") == year)
            & (pyarrow.dataset.field("city") == city if city else pyarrow.dataset.field("city").is_null())
        )
        (folder / place).mkdir(parents=True)
        getattr(pa, kind).write_table(pa.table({"id": [number]}), folder / place / "part")
    create(lake, folder, f"(id BIGINT) PARTITIONED BY (city STRING, year INT) STORED AS {kind}")
    lake.sql("MSCK REPAIR TABLE t")
    assert lake.query("SELECT * FROM t ORDER BY id") == rows


@pytest.mark.parametrize(("kind", "stored"), [("parquet", "PARQUET"), ("csv", "TEXTFILE")])
def test_partitions_in_a_bucket_are_found_and_a_replaced_file_is_read_anew(new_lake, minio, kind, stored):
    lake = new_lake("s3")
    place = f"s3://{minio.bucket}/outside-{lake.folder.name}"
    options = "(header false)" if kind == "csv" else ""

    def copy(number, key):
        return f"COPY (SELECT {number} AS n) TO '{place}/k={key}/part.{kind}' {options}"

    query = "SELECT n, k FROM t ORDER BY n"
    *_, before, _, after = lake.sql(
        copy(1, "a%2Fb"),
        copy(2, "c"),
        f"CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (k STRING) STORED AS {stored} LOCATION '{place}'",
        "MSCK REPAIR TABLE t",
        query,
        copy(3, "c"),
        query,
    )
    assert before == [{"n": 1, "k": "a/b"}, {"n": 2, "k": "c"}]
    assert after == [{"n": 1, "k": "a/b"}, {"n": 3, "k": "c"}]


def test_a_column_that_another_engine_adds_is_closed_to_masked_readers_until_a_refresh(lake, folder):
    def as_ana(statement):
        done = lake.run("sql", "--user", "ana", "--format", "jsonl", stdin=script([statement]))
        return results(done.stdout)[0] if done.returncode == 0 else done.stderr

    write_deltalake(folder, pa.table({"id": [1], "phone": ["13812345678"]}))
    lake.sql(
        f"CREATE TABLE t USING delta LOCATION {text(folder)}",
        "CREATE USER ana",
        "GRANT SELECT ON t TO ana",
        "ALTER TABLE t ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_phone",
    )
    moved = pa.table({"city": ["Oslo"], "phone": ["13900000000"], "id": [2]})
    write_deltalake(folder, moved, mode="overwrite", schema_mode="overwrite")
    assert lake.query("SELECT * FROM t") == [("Oslo", "13900000000", 2)]
    assert as_ana("SELECT id, phone FROM t") == [{"id": 2, "phone": "139****0000"}]
    assert "REFRESH TABLE" in as_ana("SELECT city FROM t")
    lake.sql("REFRESH TABLE t")
    assert as_ana("SELECT * FROM t") == [{"city": "Oslo", "phone": "139****0000", "id": 2}]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_sparks_partitioned_files_read_as_spark_wrote_them(lake, spark, folder, kind):
    query = """SELECT id, TIMESTAMP '2025-01-31 12:30:15.123456Z' AS at, map('k', array(id)) AS counts,
        CASE WHEN id > 0 THEN concat('n:', id, '/#%') END AS part, DATE '1969-12-31' AS day FROM range(3)"""
    spark.session.sql(query).write.partitionBy("part", "day").save(str(folder), kind, "overwrite")
    columns = "(id BIGINT, at TIMESTAMP, counts MAP<STRING, ARRAY<BIGINT>>)"
    create(lake, folder, f"{columns} PARTITIONED BY (part STRING, day DATE) STORED AS {kind}")
    lake.sql("ALTER TABLE t ADD PARTITION (part = 'n:1/#%', day = DATE '1969-12-31')")
    assert lake.query("SELECT id FROM t") == [(1,)]
    lake.sql("MSCK REPAIR TABLE t")
    assert lake.query("SELECT * FROM t ORDER BY id") == [
        (n, "2025-01-31T12:30:15.123456Z", {"k": [n]}, f"n:{n}/#%" if n else None, "1969-12-31")
        for n in range(3)
    ]
