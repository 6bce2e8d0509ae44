"""Engines that are set to a Hive catalog use vatn's tables, at its Thrift listener."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest
from hive_metastore.ttypes import MetaException
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.exceptions import (
    CommitFailedException,
    NamespaceNotEmptyError,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.types import StringType

from interop.engines import flink as flink_engine
from interop.engines import trino as trino_engine
from interop.engines.spark_hive import SparkError, hive_spark
from interop.harness.catalog import configured, wait_until
from interop.harness.cli import Lake
from interop.harness.metastore import Metastore
from interop.harness.served import served

IDS = pa.schema([("id", pa.int64())])
# Hive 2.3's client and what it needs, among PySpark's jars.
HIVE_CLIENT = (
    "hive-common-* hive-exec-* hive-metastore-* hive-serde-* hive-shims-* hive-storage-api-* libfb303-* "
    "libthrift-* guava-* failureaccess-* commons-lang* jdo-api-* joda-time-*"
)


@contextlib.contextmanager
def listening(lake):
    """The door's user is no administrator, and may choose no location."""
    configured(lake, "[maintenance]\nenabled = false").sql(
        "CREATE DATABASE db", "CREATE USER etl", "GRANT ALL ON LAKE TO etl"
    )
    with served(lake, "--hive-listen=127.0.0.1:0", "--hive-user=etl") as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with listening(Lake(tmp_path_factory.mktemp("lake"))) as running:
        yield running


@pytest.fixture
def catalog(server):
    return HiveCatalog("lake", uri=server.addresses["hive"], ugi="someone:group")


def java_properties(server):
    warehouse = (server.lake.folder / "warehouse").resolve().as_uri()
    return {"uri": server.addresses["hive"], "warehouse": warehouse, "cache-enabled": "false"}


def rows_of(*ids):
    return pa.table({"id": ids}, IDS)


def ids_in(engine, table):
    return sorted(number for (number,) in engine.query(f"SELECT id FROM {table}"))


def scanned(catalog, table):
    return sorted(catalog.load_table(table).scan().to_arrow()["id"].to_pylist())


def test_pyiceberg_makes_changes_renames_and_drops_a_table(server, catalog):
    catalog.create_namespace("py", {"comment": "From Python"})
    catalog.update_namespace_properties("py", updates={"team": "data"})
    shown = catalog.load_namespace_properties("py")
    assert (shown["comment"], shown["team"]) == ("From Python", "data")
    assert ("py",) in catalog.list_namespaces()

    table = catalog.create_table("py.t", IDS)
    table.append(rows_of(1, 2))
    server.sql("INSERT INTO py.t VALUES (3)")
    table.refresh().delete("id = 1")
    with table.update_schema() as update:
        update.add_column("note", StringType())
    server.sql("UPDATE py.t SET note = 'seen' WHERE id = 3")
    assert server.query("SELECT id, note FROM py.t ORDER BY id") == [(2, None), (3, "seen")]
    assert scanned(catalog, "py.t") == [2, 3]
    with pytest.raises(TableAlreadyExistsError):
        catalog.create_table("py.t", IDS)

    catalog.rename_table("py.t", "py.u")
    assert catalog.list_tables("py") == [("py", "u")]
    assert ids_in(server, "py.u") == [2, 3]
    with pytest.raises(NamespaceNotEmptyError):
        catalog.drop_namespace("py")
    catalog.drop_table("py.u")
    with pytest.raises(NoSuchTableError):
        catalog.load_table("py.u")
    catalog.drop_namespace("py")


def test_pyiceberg_creates_a_table_with_its_rows_in_one_commit(server, catalog):
    with catalog.create_table_transaction("db.whole", IDS) as transaction:
        transaction.append(rows_of(1, 2))
    assert ids_in(server, "db.whole") == [1, 2]


def test_pyiceberg_commits_to_vatns_table_under_its_checks(server, catalog):
    server.sql("CREATE TABLE db.checked AS SELECT 1L AS id")
    server.sql("CREATE CHECK positive ON db.checked EXPECT (id > 0) ON FAILURE REJECT")
    with pytest.raises(MetaException, match="the check positive"):
        catalog.load_table("db.checked").append(rows_of(-1))
    catalog.load_table("db.checked").append(rows_of(2))
    assert ids_in(server, "db.checked") == scanned(catalog, "db.checked") == [1, 2]


def test_pyiceberg_and_vatn_append_at_once_and_lose_nothing(server):
    server.sql("CREATE TABLE db.raced (id BIGINT)")

    def has_appended(catalog, number):
        try:
            catalog.load_table("db.raced").append(rows_of(number))
        except (CommitFailedException, MetaException) as error:
            if isinstance(error, MetaException) and "The table has been modified" not in error.message:
                raise
            return False
        return True

    def append(numbers):
        catalog = HiveCatalog("lake", uri=server.addresses["hive"])
        for number in numbers:
            wait_until(f"{number} is in", lambda number=number: has_appended(catalog, number))

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(append, range(first, first + 4)) for first in (0, 4)]
        for number in range(8, 16):
            server.sql(f"INSERT INTO db.raced VALUES ({number})")
        for writer in writers:
            writer.result()
    assert ids_in(server, "db.raced") == list(range(16))


@pytest.fixture(scope="module")
def on_hive(spark, server):
    return spark.attached({"type": "hive", **java_properties(server)})


@pytest.mark.full
@pytest.mark.parametrize("version", [2, 3])
def test_spark_creates_writes_and_reads(server, on_hive, version):
    database = f"spark_v{version}"
    table = f"{database}.t"
    on_hive.query(f"CREATE NAMESPACE {database}")
    on_hive.query(
        f"CREATE TABLE {table} USING iceberg PARTITIONED BY (bucket(2, id)) TBLPROPERTIES "
        f"('format-version' = '{version}', 'write.merge.mode' = 'merge-on-read') AS SELECT id FROM range(4)"
    )
    server.sql(f"DELETE FROM {table} WHERE id = 0")
    on_hive.query(f"ALTER TABLE {table} ADD COLUMN note STRING")
    on_hive.query(
        f"MERGE INTO {table} t USING (SELECT id, 'new' AS note FROM range(3, 5)) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    server.sql(f"INSERT INTO {table} VALUES (5, 'own')")
    on_hive.query(f"CALL lake.system.rewrite_data_files('{table}', options => map('rewrite-all', 'true'))")
    on_hive.query(f"ALTER TABLE {table} RENAME TO {database}.u")
    expected = [(1, None), (2, None), (3, "new"), (4, "new"), (5, "own")]
    for engine in (on_hive, server):
        assert engine.query(f"SELECT * FROM {database}.u ORDER BY id") == expected
    assert [row[1] for row in on_hive.query(f"SHOW TABLES IN {database}")] == ["u"]

    on_hive.query(f"REPLACE TABLE {database}.u USING iceberg AS SELECT 9L AS id")
    assert ids_in(server, f"{database}.u") == [9]
    on_hive.query(f"DROP TABLE {database}.u")
    on_hive.query(f"DROP NAMESPACE {database}")
    assert (database,) not in server.query("SHOW DATABASES")


@pytest.mark.full
def test_spark_and_vatn_share_views(server, on_hive):
    on_hive.query("CREATE VIEW db.theirs AS SELECT 1 AS id")
    on_hive.query("CREATE OR REPLACE VIEW db.theirs AS SELECT 2 AS id")
    server.sql("CREATE VIEW db.ours AS SELECT 3 AS id")
    assert (ids_in(server, "db.theirs"), ids_in(on_hive, "db.ours")) == ([2], [3])
    assert sorted(row[1] for row in on_hive.query("SHOW VIEWS IN db")) == ["ours", "theirs"]
    on_hive.query("DROP VIEW db.theirs")
    assert [row[1] for row in on_hive.query("SHOW VIEWS IN db")] == ["ours"]


@pytest.mark.full
@pytest.mark.parametrize("locks", ["true", "false"])
def test_spark_and_vatn_append_at_once_and_lose_nothing(server, on_hive, locks):
    table = f"db.locks_{locks}"
    server.sql(
        f"CREATE TABLE {table} (id BIGINT) TBLPROPERTIES ('engine.hive.lock-enabled' = '{locks}', "
        "'commit.retry.num-retries' = '100', 'commit.retry.max-wait-ms' = '200')"
    )

    count = 0
    with ThreadPoolExecutor() as pool:
        for _ in range(4):
            theirs = pool.submit(on_hive.query, f"INSERT INTO {table} VALUES ({count})")
            # vatn commits faster than Spark can, so an endless stream would starve it.
            first = count = count + 1
            while count < first + 15 and not wait([theirs], timeout=0.1).done:
                server.sql(f"INSERT INTO {table} VALUES ({count})")
                count += 1
            theirs.result()
    assert count > 4
    assert ids_in(server, table) == ids_in(on_hive, table) == list(range(count))


@pytest.mark.full
def test_sparks_session_catalog_has_the_listener_for_its_only_metastore(server, tmp_path):
    door = Metastore(server.addresses["hive"], "", java_properties(server)["warehouse"], {}, {})
    own = "spark.sql.catalog.spark_catalog"
    settings = {own: "org.apache.iceberg.spark.SparkSessionCatalog", f"{own}.type": "hive"}
    with hive_spark(tmp_path, door, {**settings, f"{own}.cache-enabled": "false"}) as spark:
        spark.run(
            "CREATE DATABASE sessions",
            "USE sessions",
            "CREATE TABLE t (id BIGINT) USING iceberg",
            "INSERT INTO t VALUES (1)",
            "CREATE TABLE u USING iceberg AS SELECT id + 1 AS id FROM t",
        )
        server.sql("CREATE TABLE sessions.ours AS SELECT 3L AS id")
        spark.run("INSERT INTO ours SELECT * FROM u", "DROP TABLE u")
        assert ids_in(spark, "ours") == ids_in(server, "sessions.ours") == [2, 3]
        assert sorted(row[1] for row in spark.query("SHOW TABLES")) == ["ours", "t"]
        with pytest.raises(SparkError, match="is not an Iceberg table"):
            spark.run("CREATE TABLE plain (id INT) STORED AS PARQUET")
        spark.run("USE default", "DROP DATABASE sessions CASCADE")
    assert ("sessions",) not in server.query("SHOW DATABASES")


@pytest.mark.full
def test_flink_creates_writes_and_reads(server, tmp_path):
    folder = Path(pyspark.__file__).parent / "jars"
    jars = [jar for pattern in HIVE_CLIENT.split() for jar in folder.glob(pattern)]
    properties = {"catalog-type": "hive", **java_properties(server)}
    with flink_engine.flink(tmp_path, properties, more_jars=jars) as flink:
        flink.batch(
            "CREATE DATABASE lake.streams",
            "CREATE TABLE lake.streams.events (id BIGINT)",
            "INSERT INTO lake.streams.events VALUES (-1)",
            "SHOW CATALOGS",
        )
        server.sql("INSERT INTO streams.events VALUES (0)")
        assert sorted(flink.batch("SELECT id FROM lake.streams.events")) == [(-1,), (0,)]

        job = flink.stream(
            "CREATE TEMPORARY TABLE numbers (id BIGINT) WITH ('connector' = 'datagen', "
            "'rows-per-second' = '50', 'fields.id.kind' = 'sequence', 'fields.id.start' = '1', "
            "'fields.id.end' = '100000', 'scan.parallelism' = '1')",
            "INSERT INTO lake.streams.events SELECT id FROM numbers",
        )

        def has_streamed():
            job.check()
            server.sql("CALL system.rewrite_data_files('streams.events')")
            return len(ids_in(server, "streams.events")) > 300

        wait_until("Flink has committed several times", has_streamed)
        job.stop()
    ids = ids_in(server, "streams.events")
    assert ids == list(range(-1, len(ids) - 1))


@pytest.mark.full
def test_trino_creates_writes_and_reads(new_lake, minio, tmp_path):
    with listening(new_lake("s3")) as server:
        catalog = {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "hive_metastore",
            "hive.metastore.uri": server.addresses["hive"],
            "fs.hadoop.enabled": "false",
            "fs.native-s3.enabled": "true",
            "s3.endpoint": minio.endpoint,
            "s3.region": minio.region,
            "s3.path-style-access": "true",
            "s3.aws-access-key": minio.key,
            "s3.aws-secret-key": minio.secret,
        }
        with trino_engine.trino(tmp_path, catalog) as trino:
            trino.query("CREATE TABLE db.t AS SELECT BIGINT '1' AS id")
            server.sql("INSERT INTO db.t VALUES (2), (3)")
            trino.query("DELETE FROM db.t WHERE id = 2")
            trino.query("COMMENT ON TABLE db.t IS 'From Trino'")
            trino.query("ALTER TABLE db.t RENAME TO db.u")
            assert trino.query("SHOW TABLES FROM db") == [("u",)]
            assert ids_in(trino, "db.u") == ids_in(server, "db.u") == [1, 3]
