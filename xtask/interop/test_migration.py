"""Spark, PyIceberg and DuckDB read a migrated table, and find the rows of its source."""

import datetime as dt
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.table import StaticTable

from interop.engines.spark_hive import hive_spark
from interop.engines.vatn import Vatn
from interop.harness import foreign
from interop.harness import metastore as metastores
from interop.harness.cli import Lake, VatnError, text, with_options
from interop.harness.contract import Table, assert_reads
from interop.harness.filters import Filter
from interop.harness.values import canonical

MOMENT = dt.datetime(1969, 12, 31, 23, 59, 59, 999_999, tzinfo=dt.UTC)


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture(
    params=["duckdb", *(pytest.param(it, marks=pytest.mark.full) for it in ("pyiceberg", "spark"))]
)
def reader(request):
    return request.getfixturevalue(request.param)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def table_of(lake, name="t"):
    [(metadata,)] = lake.query(f"SELECT metadata_location FROM system.tables WHERE name = {text(name)}")
    return Table(metadata, StaticTable.from_metadata(metadata).schema(), f"default.{name}")


def migrate(lake, folder):
    """The table `t` afterwards, and how many of its files were reused and rewritten."""
    before = contents(folder)
    [[report]] = lake.sql("CALL system.migrate('t')")
    assert contents(folder) == before
    assert report["rows_count"] == report["source_rows_count"]
    return table_of(lake), (report["reused_files_count"], report["rewritten_files_count"])


def write(file, table, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, file, store_schema=False, **options)


def assert_same_rows(reader, table, expected):
    """In any order, for tables with no column `id`."""
    kind = table.schema.as_struct()
    left = [canonical(kind, row) for row in expected]
    for row in reader.read(table, [None])[0]:
        found = canonical(kind, row)
        assert found in left, f"{reader.name} gave a row that the source lacks"
        left.remove(found)
    assert not left, f"{reader.name} left rows out"


@pytest.fixture(scope="module")
def unpacked(fixtures, tmp_path_factory):
    return foreign.unpack(fixtures, tmp_path_factory.mktemp("fixtures"))


@pytest.mark.parametrize(
    "source", foreign.tables("delta", "hudi", is_quick=lambda path: "/dv-" in path or "v8_nonp" in path)
)
def test_each_delta_and_hudi_fixture_keeps_its_rows(unpacked, lake, reader, source):
    if reader.name == "pyiceberg" and any(word in source["path"] for word in ["all-types", "columnmapping"]):
        pytest.skip("PyIceberg makes a null array of structs empty")
    path = unpacked / source["path"]
    rows = lake.sql(f"CREATE TABLE t USING {source['format']} LOCATION {text(path)}", "SELECT * FROM t")[1]
    assert len(rows) == source["rows"]
    table, (reused, rewritten) = migrate(lake, path)
    # Logs, deletion vectors, lists whose elements have no id where all else has, and lists of two levels.
    if any(word in source["path"] for word in ["/mor/", "/dv-", "columnmapping", "cow/v6", "cow/v8"]):
        assert rewritten > 0 or "/mor/" in source["path"]
    else:
        assert reused > 0
        assert rewritten == 0
    for one in (Vatn(lake), reader):
        assert_same_rows(one, table, rows)


def test_hive_parquet_of_every_age_stays_where_it_is(lake, folder, reader):
    old = {
        "ID": pa.array([1], pa.int16()),
        "Seen": pa.array([MOMENT], pa.timestamp("us", "UTC")),
        "money": pa.array([Decimal("-1.50")], pa.decimal128(5, 2)),
        "Path": pa.array(
            [[{"X": 1, "gone": "a"}]], pa.list_(pa.struct({"X": pa.int32(), "gone": pa.string()}))
        ),
        "dropped": [{"a": [1]}],
    }
    new = {
        "money": pa.array([Decimal("7.25")], pa.decimal128(9, 2)),
        "id": [2],
        "seen": pa.array([MOMENT.replace(year=2025, microsecond=0)], pa.timestamp("ms", "UTC")),
        "city": ["not the folder's"],
    }
    write(folder / "city=a%2Fb/n=0/000000_0", pa.table(old), use_deprecated_int96_timestamps=True)
    write(folder / "city=__HIVE_DEFAULT_PARTITION__/n=-1/part.parquet", pa.table(new))
    lake.sql(
        "CREATE EXTERNAL TABLE t (id BIGINT, seen TIMESTAMP, money DECIMAL(9,2), path ARRAY<STRUCT<x: INT>>)"
        f" PARTITIONED BY (city STRING, n INT) STORED AS PARQUET LOCATION {text(folder)}",
        "MSCK REPAIR TABLE t",
    )
    table, counts = migrate(lake, folder)
    assert counts == (2, 0)
    names = ["id", "seen", "money", "path", "city", "n"]
    values = [
        (1, MOMENT, Decimal("-1.50"), [{"x": 1}], "a/b", 0),
        (2, MOMENT.replace(year=2025, microsecond=0), Decimal("7.25"), None, None, -1),
    ]
    filters = [
        Filter("id", "=", 1),
        Filter("city", "=", "a/b"),
        Filter("city", "IS NULL"),
        Filter("n", "<", 0),
    ]
    for one in (Vatn(lake), reader):
        assert_reads(one, table, [dict(zip(names, row, strict=True)) for row in values], filters)


def test_what_iceberg_would_misread_is_rewritten(lake, folder, reader):
    def with_ids(row, ids):
        fields = [
            pa.field(name, pa.int32(), metadata={"PARQUET:field_id": str(number)})
            for name, number in zip(["id", "n"], ids, strict=True)
        ]
        return pa.table([[value] for value in row], schema=pa.schema(fields))

    write(folder / "same-ids.parquet", with_ids([1, 10], [1, 2]))
    write(folder / "swapped-ids.parquet", with_ids([2, 20], [2, 1]))
    write(folder / "bytes.parquet", pa.table({"id": pa.array([3], pa.int32()), "name": ["é".encode()]}))
    write(folder / "unsigned.parquet", pa.table({"id": pa.array([4], pa.uint8())}))
    lake.sql(
        f"CREATE EXTERNAL TABLE t (id INT, n INT, name STRING) STORED AS PARQUET LOCATION {text(folder)}"
    )
    table, counts = migrate(lake, folder)
    assert counts == (1, 3)
    values = [(1, 10, None), (2, 20, None), (3, None, "é"), (4, None, None)]
    rows = [dict(zip(["id", "n", "name"], row, strict=True)) for row in values]
    assert_reads(reader, table, rows, [Filter("n", "=", 20)])


def delta_rows(folder):
    rows = QueryBuilder().register("t", DeltaTable(folder)).execute("SELECT * FROM t").read_all()
    return pa.table(rows).to_pylist()


def test_a_delta_table_goes_on_as_iceberg(lake, folder, reader):
    write_deltalake(folder, pa.table({"id": [1, 2, 3], "k": ["a b", "a b", None]}), partition_by=["k"])
    later = pa.table({"id": [4], "k": ["c/d"], "later": [0.5]})
    write_deltalake(folder, later, mode="append", schema_mode="merge")
    DeltaTable(folder).delete("id = 2")
    lake.sql(f"CREATE TABLE t USING delta LOCATION {text(folder)}")
    table, counts = migrate(lake, folder)
    assert counts == (3, 0)
    rows = delta_rows(folder)
    assert_reads(reader, table, rows, [Filter("k", "=", "c/d"), Filter("id", ">", 2)])

    lake.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET later = 1.5 WHERE id = 3")
    changed = [{"id": 3, "k": None, "later": 1.5}, {"id": 4, "k": "c/d", "later": 0.5}]
    assert_reads(reader, table_of(lake), changed)
    assert len(delta_rows(folder)) == 3


@pytest.fixture
def orc(lake, folder):
    pyarrow.orc.write_table(pa.table({"_col0": [1], "_col1": ["old"]}), folder / "000000_0")
    pyarrow.orc.write_table(pa.table({"Name": ["new"], "id": [2], "extra": [0]}), folder / "000001_0")
    seen = pa.array([dt.datetime(2025, 1, 1)], pa.timestamp("us"))
    pyarrow.orc.write_table(pa.table({"id": [3], "seen": seen}), folder / "000002_0")
    lake.sql(
        "CREATE EXTERNAL TABLE t (id BIGINT, name STRING, seen TIMESTAMP)"
        f" STORED AS ORC LOCATION {text(folder)}"
    )
    table, counts = migrate(lake, folder)
    assert counts == (2, 1)
    values = [(1, "old", None), (2, "new", None), (3, None, dt.datetime(2025, 1, 1, tzinfo=dt.UTC))]
    return table, [dict(zip(["id", "name", "seen"], row, strict=True)) for row in values]


@pytest.fixture
def avro(lake, folder):
    fields = [{"name": "Name", "type": ["null", "string"]}, {"name": "id", "type": "int"}]
    with (folder / "000000_0").open("wb") as file:
        schema = {"type": "record", "name": "row", "fields": fields}
        fastavro.writer(file, schema, [{"Name": "a", "id": 1}, {"id": 2}], codec="deflate")
    lake.sql(f"CREATE EXTERNAL TABLE t (id BIGINT, name STRING) STORED AS AVRO LOCATION {text(folder)}")
    table, counts = migrate(lake, folder)
    assert counts == (1, 0)
    return table, [{"id": 1, "name": "a"}, {"id": 2, "name": None}]


@pytest.mark.parametrize("kind", ["orc", "avro"])
def test_orc_and_avro_files_stay_until_they_are_compacted(request, lake, duckdb, kind):
    table, rows = request.getfixturevalue(kind)
    assert_reads(Vatn(lake), table, rows, [Filter("id", "=", 2)])
    lake.sql("CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))")
    assert_reads(duckdb, table_of(lake), rows)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["orc", "avro"])
def test_spark_reads_the_orc_and_avro_files_that_stayed(request, spark, kind):
    table, rows = request.getfixturevalue(kind)
    assert_reads(spark, table, rows, [Filter("id", "=", 2)])


def test_an_acid_file_is_refused_though_the_table_has_one_of_its_columns(lake, folder):
    names = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction"]
    columns = {**{name: [0] for name in names}, "row": [{"bucket": 1}]}
    pyarrow.orc.write_table(pa.table(columns), folder / "bucket_00000")
    lake.sql(f"CREATE EXTERNAL TABLE t (bucket BIGINT) STORED AS ORC LOCATION {text(folder)}")
    with pytest.raises(VatnError, match="Hive ACID tables are not supported"):
        lake.sql("CALL system.migrate('t')")
    assert lake.query("SELECT name, format FROM system.tables") == [("t", "hive")]


@pytest.mark.full
def test_a_metastores_database_becomes_iceberg_where_it_is(hdfs, tmp_path):
    kinds = {
        "pq": "STORED AS PARQUET",
        "orc": "STORED AS ORC",
        "txt": "STORED AS TEXTFILE",
        "ds": "USING parquet",
    }
    columns = "id INT, Name STRING, seen TIMESTAMP, tags ARRAY<STRING>, city STRING"
    first = "(1, 'Ása', TIMESTAMP '2025-01-01 10:00:00.123', array('a'), 'a/b')"
    select = "SELECT id, name, unix_millis(seen) AS s, tags[0] AS t, city FROM {} ORDER BY id"
    (tmp_path / "spark").mkdir()
    with (
        metastores.metastore(f"{hdfs.url}/migration", hdfs.properties(), hdfs.variables()) as metastore,
        hive_spark(tmp_path / "spark", metastore) as spark,
    ):
        spark.run("CREATE DATABASE shop")
        for name, storage in kinds.items():
            spark.run(
                f"CREATE TABLE shop.{name} ({columns}) {storage} PARTITIONED BY (city)",
                f"INSERT INTO shop.{name} VALUES {first}, (2, NULL, NULL, NULL, NULL)",
            )
        # From a text table, Spark gives a NULL partition as its folder's name.
        before = {name: spark.query(select.format(f"shop.{name}")) for name in kinds}
        rows = before["pq"]
        assert len(rows) == 2
        lake = Lake(tmp_path / "lake", metastore.variables)
        lake.sql(f"CREATE CATALOG old {with_options({'type': 'hive', 'uri': metastore.uri})}")

        lake.sql("CALL system.snapshot(source_database => 'old.shop', database => 'trial')")
        [report] = lake.sql("CALL system.migrate(database => 'old.shop')")
        assert {row["table"]: (row["state"], row["reused_files_count"]) for row in report} == {
            "old.shop.ds": ("done", 2),
            "old.shop.orc": ("done", 0),
            "old.shop.pq": ("done", 2),
            "old.shop.txt": ("done", 0),
        }
        for name in kinds:
            assert spark.query(select.format(f"ice.shop.{name}")) == rows, name
            assert spark.query(select.format(f"shop.{name}_backup_")) == before[name], name
            # The tables were managed ones, whose files a drop would have deleted.
            spark.run(f"DROP TABLE shop.{name}_backup_", f"DELETE FROM ice.shop.{name} WHERE id = 2")
            assert lake.query(select.format(f"old.shop.{name}")) == rows[:1], name
            assert lake.query(select.format(f"trial.{name}")) == rows, name
