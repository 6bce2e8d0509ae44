"""A real Hive Metastore and HDFS: vatn reads what Spark made there, and both commit to one table."""

import itertools
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from interop.engines.spark_hive import hive_spark
from interop.harness import metastore as servers
from interop.harness.cli import Lake, VatnError, with_options

pytestmark = pytest.mark.full

NUMBERS = itertools.count()

COLUMNS = """id INT, small SMALLINT, big BIGINT, ok BOOLEAN, ratio DOUBLE, price DECIMAL(10,2), Name STRING,
  born DATE, seen TIMESTAMP, tags ARRAY<STRING>, scores MAP<STRING,INT>, home STRUCT<zip:INT,street:STRING>"""
ROWS = """
(1, 7, 9007199254740993, true, 0.5, 12.50, 'Ása', DATE '1969-12-31', TIMESTAMP '2025-01-01 10:00:00.123',
  array('a', 'b'), map('k', 1), named_struct('zip', 101, 'street', 'Main'), 'a/b c', 1),
(2, -7, -1, false, -2.25, -0.01, '', DATE '2025-02-28', TIMESTAMP '1999-12-31 23:59:59',
  array('c', 'd'), map('k', 2), named_struct('zip', 102, 'street', 'Side'), 'x', 10),
(3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 2)"""
# Each value in a form that both engines give alike.
READ = """SELECT id, small, big, ok, CAST(ratio * 100 AS INT) AS r, CAST(price AS STRING) AS p, name,
  CAST(born AS STRING) AS b, unix_millis(seen) AS s, tags[1] AS t, scores['k'] AS k, home.street, city, day
FROM {} WHERE {} ORDER BY id"""
CONDITIONS = ["true", "city = 'a/b c'", "city IS NULL", "day > 1", "day < 10 AND id > 1", "day = 99"]


@pytest.fixture(scope="module")
def metastore(hdfs):
    with servers.metastore(f"{hdfs.url}/metastore", hdfs.properties(), hdfs.variables()) as server:
        yield server


@pytest.fixture(scope="module")
def spark(metastore, tmp_path_factory):
    with hive_spark(tmp_path_factory.mktemp("spark"), metastore) as engine:
        yield engine


@pytest.fixture
def lake(metastore, tmp_path):
    lake = Lake(tmp_path / "lake", metastore.variables)
    lake.sql(f"CREATE CATALOG old {with_options({'type': 'hive', 'uri': metastore.uri})}")
    return lake


@pytest.fixture
def db(spark):
    name = f"db{next(NUMBERS)}"
    spark.run(f"CREATE DATABASE {name}")
    return name


def assert_same(lake, spark, ours, theirs):
    found = lake.sql(*(READ.format(ours, condition) for condition in CONDITIONS))
    assert len(found[0]) == 3
    # With Hive's SerDes, Spark gives the name of NULL's folder as the value.
    theirs = f"(SELECT * EXCEPT (city), nullif(city, '__HIVE_DEFAULT_PARTITION__') AS city FROM {theirs})"
    for condition, rows in zip(CONDITIONS, found, strict=True):
        assert [tuple(row.values()) for row in rows] == spark.query(READ.format(theirs, condition)), condition


@pytest.mark.parametrize(
    "storage",
    [
        "STORED AS PARQUET",
        "STORED AS ORC",
        "STORED AS AVRO",
        "STORED AS TEXTFILE",
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' COLLECTION ITEMS TERMINATED BY ';' STORED AS TEXTFILE",
        "USING parquet",
        "USING orc",
        "USING parquet CLUSTERED BY (id) INTO 2 BUCKETS",
    ],
)
def test_reads_the_tables_that_spark_made(lake, spark, db, storage):
    # Avro has no such type, and Hive would record another than Spark does.
    columns = COLUMNS.replace("SMALLINT", "INT") if "AVRO" in storage else COLUMNS
    spark.run(
        f"CREATE TABLE {db}.t ({columns}, city STRING, day INT) {storage} PARTITIONED BY (city, day)",
        f"INSERT INTO {db}.t VALUES {ROWS}",
    )
    assert_same(lake, spark, f"old.{db}.t", f"{db}.t")


@pytest.mark.parametrize(
    ("storage", "setting"),
    [
        ("STORED AS PARQUET", "spark.sql.hive.convertMetastoreParquet=false"),
        ("STORED AS ORC", "spark.sql.hive.convertMetastoreOrc=false"),
        ("STORED AS TEXTFILE", "hive.exec.compress.output=true"),
        ("USING parquet", "spark.sql.parquet.datetimeRebaseModeInWrite=LEGACY"),
        ("USING orc", "spark.sql.orc.compression.codec=zlib"),
    ],
)
def test_early_days_and_padded_text_are_found_by_their_values(lake, spark, db, storage, setting):
    spark.run(
        f"SET {setting}",
        f"CREATE TABLE {db}.t (day DATE, at TIMESTAMP, code CHAR(4), days ARRAY<DATE>, land CHAR(3))"
        f" {storage} PARTITIONED BY (land)",
        f"INSERT INTO {db}.t VALUES (DATE '0001-01-01', TIMESTAMP '1500-06-01 01:02:03.456', 'ab',"
        " array(DATE '1582-10-04'), 'IS'), (DATE '2025-01-31', NULL, 'abcd', NULL, 'NOR')",
        f"RESET {setting.partition('=')[0]}",
    )
    conditions = ["day = DATE '0001-01-01'", "code = 'ab'", "land = 'IS'"]
    row = ("0001-01-01", "1500-06-01T01:02:03.456Z", "ab", ["1582-10-04"], "IS")
    for rows in lake.sql(*(f"SELECT * FROM old.{db}.t WHERE {condition}" for condition in conditions)):
        assert [tuple(found.values()) for found in rows] == [row]


def test_sparks_orc_has_times_without_a_zone(lake, spark, db):
    spark.run(f"CREATE TABLE {db}.t USING orc AS SELECT TIMESTAMP_NTZ '2025-01-31 10:00:00' AS at")
    assert lake.query(f"SELECT at FROM old.{db}.t") == [("2025-01-31T10:00:00",)]


DELIMITED = (
    "DELIMITED FIELDS TERMINATED BY '|' {} COLLECTION ITEMS TERMINATED BY ';' MAP KEYS TERMINATED BY ':'"
)
NESTED = (
    "a ARRAY<STRING>, m MAP<STRING,ARRAY<INT>>, s STRUCT<x:STRING,y:INT>",
    "a, map_keys(m) AS k, map_values(m) AS v, s IS NULL AS n, s.x, s.y",
    ["|", ";", ";", ":", ":", "\x04", "a", "n", "1", "\\N", "\\"],
)
SERDES = {
    "plain": (DELIMITED.format(""), *NESTED),
    "escaped": (DELIMITED.format(r"ESCAPED BY '\\'"), *NESTED),
    "numbers": (DELIMITED.format(""), "n INT, d DECIMAL(4,1)", "n, CAST(d AS STRING) AS d", "|-+..00159"),
    "quoted": (
        "SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde' WITH SERDEPROPERTIES ('separatorChar' = '|')",
        "a STRING, b STRING",
        "a, b",
        ["|", "a", " ", "\\a", '"a"', '"a|b"', '"a""b"', '"a\\"b"'],
    ),
}


@pytest.mark.parametrize("serde", SERDES)
def test_random_lines_are_split_as_hive_splits_them(lake, spark, db, hdfs, serde):
    (row_format, columns, read, pieces), dice = SERDES[serde], random.Random(1)
    lines = [f"{n}|{''.join(dice.choices(pieces, k=dice.randrange(16)))}\n" for n in range(2000)]
    hdfs.write(f"/{db}/lines", "".join(lines).encode())
    spark.run(
        f"CREATE EXTERNAL TABLE {db}.t (id STRING, {columns}) ROW FORMAT {row_format}"
        f" LOCATION '{hdfs.url}/{db}'"
    )
    query = f"SELECT id, {read} FROM {{}} ORDER BY id"
    assert lake.query(query.format(f"old.{db}.t")) == spark.query(query.format(f"{db}.t"))


def test_a_delimiter_that_is_set_twice_is_the_one_that_hive_takes(lake, spark, db, hdfs):
    hdfs.write(f"/{db}/k=1/line", b"1,2|3;4")
    commas, bars = "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','", "TBLPROPERTIES ('field.delim' = '|')"
    partitioned = f"PARTITIONED BY (k INT) LOCATION '{hdfs.url}/{db}'"
    spark.run(
        f"CREATE EXTERNAL TABLE {db}.a (first STRING) {commas} {bars} LOCATION '{hdfs.url}/{db}/k=1'",
        f"CREATE EXTERNAL TABLE {db}.b (first STRING) {commas} {bars} {partitioned}",
        f"CREATE EXTERNAL TABLE {db}.c (first STRING) STORED AS TEXTFILE {partitioned}",
        f"MSCK REPAIR TABLE {db}.b",
        f"MSCK REPAIR TABLE {db}.c",
        f"ALTER TABLE {db}.c SET SERDEPROPERTIES ('field.delim' = ';')",
    )
    for name, first in {"a": "1,2", "b": "1", "c": "1,2|3"}.items():
        assert spark.query(f"SELECT first FROM {db}.{name}") == [(first,)]
        assert lake.query(f"SELECT first FROM old.{db}.{name}") == [(first,)]


def test_reads_the_iceberg_table_that_spark_made_and_changed(lake, spark, db):
    table = f"ice.{db}.t"
    spark.run(
        f"CREATE TABLE {table} ({COLUMNS}, city STRING, day INT) USING iceberg PARTITIONED BY (city)"
        " TBLPROPERTIES ('write.update.mode' = 'merge-on-read')",
        f"INSERT INTO {table} VALUES {ROWS}",
        f"UPDATE {table} SET big = 5 WHERE id = 2",
    )
    assert_same(lake, spark, f"old.{db}.t", table)


def test_a_partition_is_read_where_and_as_the_metastore_says(lake, spark, db, metastore):
    table, elsewhere = f"{db}.t", f"{metastore.warehouse}/elsewhere-{db}"
    spark.run(
        f"CREATE EXTERNAL TABLE {table} (id INT) PARTITIONED BY (day INT) STORED AS TEXTFILE"
        f" LOCATION '{metastore.warehouse}/external-{db}'",
        f"INSERT INTO {table} VALUES (1, 1), (2, 2)",
        f"ALTER TABLE {table} DROP PARTITION (day = 2)",
        f"INSERT OVERWRITE DIRECTORY '{elsewhere}' USING parquet SELECT 3 AS id",
        f"ALTER TABLE {table} ADD PARTITION (day = 3) LOCATION '{elsewhere}'",
        f"ALTER TABLE {table} ADD PARTITION (day = 4)",
    )
    spark.ask("store_as_parquet", table, "day=3")
    assert lake.query(f"SELECT * FROM old.{table} ORDER BY id") == [(1, 1), (3, 3)]


def test_spark_follows_a_table_that_vatn_makes_alters_and_renames(lake, spark):
    lake.sql(
        "CREATE DATABASE old.Made COMMENT 'by vatn'",
        "CREATE TABLE old.made.Orders (id INT, gone STRING, at TIMESTAMP) PARTITIONED BY (days(at))",
        "INSERT INTO old.made.orders VALUES (1, 'a', TIMESTAMP '2025-01-01 00:00:00'), (2, 'b', NULL)",
        "ALTER TABLE old.made.orders DROP COLUMN gone",
        "ALTER TABLE old.made.orders SET TBLPROPERTIES ('note' = 'kept')",
        "ALTER TABLE old.made.orders RENAME TO sales",
    )
    spark.run("INSERT INTO ice.made.sales VALUES (3, NULL)")
    lake.sql("DELETE FROM old.made.sales WHERE id = 2")
    assert spark.query("SELECT id FROM ice.made.sales ORDER BY id") == [(1,), (3,)]
    assert spark.query("SELECT count(*) FROM ice.made.sales.metadata_log_entries") == [(6,)]
    parameters = spark.ask("parameters", "made.sales")
    assert (parameters["note"], parameters["EXTERNAL"]) == ("kept", "TRUE")

    lake.sql("DROP DATABASE old.made CASCADE")
    assert ("made",) not in spark.query("SHOW DATABASES")
    metadata = parameters["metadata_location"]
    assert lake.query(f"SELECT count(*) FROM iceberg_scan('{metadata}')") == [(2,)]


@pytest.mark.parametrize("locks", ["true", "false"])
def test_spark_and_vatn_commit_to_one_table_at_once(lake, spark, db, locks):
    table, each = f"{db}.t", 15
    spark.run(
        f"CREATE TABLE ice.{table} (writer STRING, n INT) USING iceberg TBLPROPERTIES ("
        f"'engine.hive.lock-enabled' = '{locks}', 'commit.retry.num-retries' = '100',"
        " 'commit.retry.max-wait-ms' = '300')"
    )

    def as_spark():
        spark.run(*(f"INSERT INTO ice.{table} VALUES ('spark', {n})" for n in range(each)))

    def as_vatn(writer):
        # For as long as Spark writes, however slow that is.
        done = 0
        while done < each or not sparks.done():
            lake.sql(f"INSERT INTO old.{table} VALUES ('{writer}', {done})")
            done += 1
        return [(writer, n) for n in range(done)]

    with ThreadPoolExecutor(3) as pool:
        sparks = pool.submit(as_spark)
        ours = list(pool.map(as_vatn, ["a", "b"]))
        sparks.result()
    expected = [*ours[0], *ours[1], *(("spark", n) for n in range(each))]
    read = "SELECT writer, n FROM {} ORDER BY writer, n"
    assert spark.query(read.format(f"ice.{table}")) == expected
    assert lake.query(read.format(f"old.{table}")) == expected
    history = spark.query(f"SELECT summary['engine-name'] FROM ice.{table}.snapshots ORDER BY committed_at")
    assert len(history) == len(expected)
    assert len(list(itertools.groupby(history))) > 3, "the writers did not take turns"
    assert spark.ask("count_locks") == 0


def test_a_commit_waits_for_the_lock_that_spark_holds(lake, spark, db):
    spark.run(f"CREATE TABLE ice.{db}.t (id INT) USING iceberg")
    lake.sql("ALTER CATALOG old SET ('lock-timeout' = '1s')")
    lock = spark.ask("lock", f"{db}.t")
    try:
        with pytest.raises(VatnError, match=f"spark on here has the lock {lock}"):
            lake.sql(f"INSERT INTO old.{db}.t VALUES (1)")
        assert spark.ask("count_locks") == 1
    finally:
        spark.ask("unlock", lock)
    lake.sql(f"INSERT INTO old.{db}.t VALUES (2)")
    assert spark.query(f"SELECT id FROM ice.{db}.t") == [(2,)]


def test_what_cannot_be_read_is_refused_by_name(lake, spark, db):
    spark.run(
        f"CREATE VIEW {db}.a_view AS SELECT 1 AS id",
        f"CREATE TABLE {db}.acid (id INT) CLUSTERED BY (id) INTO 2 BUCKETS STORED AS ORC"
        " TBLPROPERTIES ('transactional' = 'true')",
        f"CREATE TABLE {db}.columns (id INT) STORED AS RCFILE",
        f"CREATE TABLE {db}.lines (id INT) USING csv",
        f"CREATE TABLE {db}.sequences (id INT) STORED AS SEQUENCEFILE",
    )
    refusals = {
        "a_view": "it is a view",
        "acid": "Hive ACID table",
        "columns": "the SerDe .*ColumnarSerDe is not supported",
        "lines": "USING csv",
        "sequences": "SequenceFile",
    }
    for name, words in refusals.items():
        with pytest.raises(VatnError, match=words):
            lake.sql(f"SELECT * FROM old.{db}.{name}")
    assert [row[1] for row in lake.query(f"SHOW TABLES IN old.{db}")] == list(refusals)


def test_a_metastore_that_wants_kerberos_is_refused_by_name(lake, metastore):
    lake.sql(f"ALTER CATALOG old SET ('uri' = '{metastore.sasl_uri}')")
    # This release of Thrift only closes the connection. The Rust tests have the answer of older ones.
    with pytest.raises(VatnError, match=r"wants Kerberos.* none of these is supported"):
        lake.sql("SHOW DATABASES IN old")


def test_one_query_joins_an_iceberg_a_delta_a_hudi_and_a_hive_table(lake, spark, db, fixtures, tmp_path):
    hudi, delta = "hudi/cow/v8_nonpartitioned", tmp_path / "delta"
    with tarfile.open(fixtures / "fixtures/tables.tar.gz") as archive:
        archive.extractall(tmp_path, [one for one in archive if hudi in one.name], filter="data")
    write_deltalake(delta, pa.table({"id": [1, 2, 3, 4], "city": ["Oslo", "Rome", "Lima", "Baku"]}))
    DeltaTable(delta).delete("id = 3")
    spark.run(
        f"CREATE TABLE ice.{db}.orders USING iceberg AS SELECT * FROM VALUES (1, 10), (1, 5), (3, 7), (4, 1)"
        " AS t(id, amount)",
        f"CREATE TABLE {db}.tiers (id INT) PARTITIONED BY (tier STRING) STORED AS ORC",
        f"INSERT INTO {db}.tiers VALUES (1, 'gold'), (2, 'gold'), (3, 'iron'), (4, 'iron')",
    )
    # Spark gives Hive a placeholder for a Delta table's folder.
    spark.ask(
        "register",
        f"{db}.cities",
        (tmp_path / "cities-__PLACEHOLDER__").as_uri(),
        "org.apache.hadoop.mapred.SequenceFileInputFormat",
        {"spark.sql.sources.provider": "delta"},
        {"path": delta.as_uri()},
    )
    spark.ask(
        "register",
        f"{db}.people",
        (tmp_path / hudi).as_uri(),
        "org.apache.hudi.hadoop.HoodieParquetInputFormat",
        {},
        {},
    )
    joined = f"""SELECT p.name, c.city, t.tier, sum(o.amount) AS total FROM old.{db}.orders o
        JOIN old.{db}.cities c USING (id) JOIN old.{db}.people p USING (id) JOIN old.{db}.tiers t USING (id)
        GROUP BY p.name, c.city, t.tier ORDER BY p.name"""
    assert lake.query(joined) == [("Alice", "Oslo", "gold", 15), ("Diana", "Baku", "iron", 1)]

    lake.sql(f"INSERT INTO old.{db}.cities VALUES (5, 'Riga')")
    assert sorted(DeltaTable(delta).to_pyarrow_dataset().to_table()["id"].to_pylist()) == [1, 2, 4, 5]
