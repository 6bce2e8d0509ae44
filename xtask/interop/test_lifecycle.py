"""Other engines read tiered tables, and abandoned uploads leave real MinIO."""

import datetime as dt
import hashlib
import hmac
import re
import urllib.parse
import urllib.request

import pytest

from interop.engines.duckdb import attach
from interop.harness.catalog import configured, wait_until
from interop.harness.cluster import clustered
from interop.harness.servers import files_under

ROWS = [(1, "a", "2020-01-01"), (2, "B", "2020-01-01"), (4, "d", "2020-01-02"), (5, "e", "2199-01-01")]
# A data file of an old partition that has not moved.
OLD = re.compile(r"/tiered.*/data/dt=2020.*(?<!deletes)\.parquet$")
EMPTY = hashlib.sha256().hexdigest()


def s3(minio, method, path, query=""):
    """A signed request with no body, for what PyArrow cannot ask. `query` is in its canonical form."""
    time = dt.datetime.now(dt.UTC).strftime("%Y%m%dT%H%M%SZ")
    headers = {"host": minio.address, "x-amz-content-sha256": EMPTY, "x-amz-date": time}
    path, names = urllib.parse.quote(f"/{path}"), ";".join(headers)
    lines = [method, path, query, *(f"{name}:{value}" for name, value in headers.items()), "", names, EMPTY]
    scope, key = [time[:8], minio.region, "s3", "aws4_request"], f"AWS4{minio.secret}".encode()
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), digest])]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([minio.key, *scope])
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}"
    )
    request = urllib.request.Request(f"{minio.endpoint}{path}?{query}", method=method, headers=headers)
    with urllib.request.urlopen(request) as answer:
        return answer.headers, answer.read().decode()


def archive(minio):
    minio.store().create_dir("colder")
    keys = f"'access-key-id' = '{minio.key}', 'secret-access-key' = '{minio.secret}'"
    return (
        "CREATE STORAGE IF NOT EXISTS archive"
        f" WITH ('url' = 's3://colder/archive', 'endpoint' = '{minio.endpoint}', {keys})"
    )


def tiered(server, minio, name, version, place):
    minio.store().create_dir("colder")
    properties = f"TBLPROPERTIES ('format-version' = '{version}')"
    for statement in (
        f"CREATE TABLE {name} (id INT, v STRING, dt STRING) PARTITIONED BY (dt) {properties}",
        f"INSERT INTO {name} VALUES (1, 'a', '2020-01-01'), (2, 'b', '2020-01-01'), (3, 'c', '2020-01-02'),"
        " (4, 'd', '2020-01-02'), (5, 'e', '2199-01-01')",
        f"UPDATE {name} SET v = 'B' WHERE id = 2",
        f"DELETE FROM {name} WHERE id = 3",
        f"ALTER TABLE {name} SET TIERING AFTER '90 days' {place}",
    ):
        server.sql(statement)


def move(server, name):
    assert len(server.sql(f"CALL system.tier_partitions('{name}')")) == 2


def expire(server, name):
    server.sql(f"CALL system.expire_snapshots('{name}', older_than => TIMESTAMP '2999-01-01 00:00:00')")


@pytest.mark.parametrize(
    ("version", "place"),
    [(2, "LOCATION 's3://colder/lake'"), (3, "STORAGE CLASS 'reduced_redundancy'")],
    ids=["location", "class"],
)
def test_engines_with_vended_keys_read_a_tiered_table(account, minio, version, place):
    server, name = account.server, f"db.tiered{version}"
    tiered(server, minio, name, version, place)

    def assert_all_read(rows, snapshot=None):
        scanned = account.pyiceberg().load_table(name).scan(snapshot_id=snapshot).to_arrow().to_pylist()
        assert sorted(tuple(row.values()) for row in scanned) == rows
        duck = attach(server.iceberg_url, account.token)
        at, as_of = (f"AT (VERSION => {snapshot})", f"VERSION AS OF {snapshot}") if snapshot else ("", "")
        assert duck.sql(f"FROM lake.{name} {at} ORDER BY id").fetchall() == rows
        assert server.query(f"SELECT * FROM {name} {as_of} ORDER BY id") == rows

    hot = account.pyiceberg().load_table(name).current_snapshot().snapshot_id
    move(server, name)
    assert_all_read(ROWS, hot)
    expire(server, name)
    server.sql(f"CALL system.remove_orphan_files('{name}', older_than => TIMESTAMP '2999-01-01 00:00:00')")
    assert_all_read(ROWS)
    assert not [path for path in files_under(minio.store(), minio.bucket) if OLD.search(path)]

    cold = [path for (path,) in server.query(f"SELECT DISTINCT _file FROM {name} WHERE dt < '2021'")]
    classes = {s3(minio, "HEAD", path.removeprefix("s3://"))[0]["x-amz-storage-class"] for path in cold}
    assert classes == {"REDUCED_REDUNDANCY" if "CLASS" in place else None}
    assert {path.split("/")[2] for path in cold} == {minio.bucket if "CLASS" in place else "colder"}
    assert {row["status"] for row in server.sql(f"CALL system.doctor(table => '{name}')")} == {"ok"}

    server.sql(f"DELETE FROM {name} WHERE id = 1")
    assert_all_read(ROWS[1:])
    server.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('vatn.ttl' = '1 week')")
    server.sql(f"CALL system.expire_partitions('{name}')")
    assert_all_read(ROWS[3:])
    server.sql(f"DROP TABLE {name} PURGE")
    assert [path for path in files_under(minio.store(), "colder") if "tiered" in path] == []


def test_a_class_that_the_store_lacks_is_refused_at_once(account):
    account.server.sql("CREATE TABLE db.classless (day DATE) PARTITIONED BY (day)")
    with pytest.raises(Exception, match="InvalidStorageClass"):
        account.server.sql("ALTER TABLE db.classless SET TIERING AFTER '1 day' STORAGE CLASS 'GLACIER_IR'")


@pytest.mark.full
@pytest.mark.parametrize("version", [2, 3])
def test_spark_reads_and_changes_a_table_whose_tier_is_in_another_storage(account, minio, spark, version):
    server, name = account.server, f"db.sparks{version}"
    server.sql(archive(minio))
    tiered(server, minio, name, version, "LOCATION 's3://colder/archive'")
    engine, lineage = spark.attached(account.java_properties()), ", _row_id, _last_updated_sequence_number"
    query = f"SELECT *{lineage if version == 3 else ''} FROM {name} ORDER BY id"
    before = engine.query(query)
    move(server, name)
    expire(server, name)
    assert engine.query(query) == before == server.query(query)
    engine.sql(f"DELETE FROM {name} WHERE id = 1")
    assert server.query(f"FROM {name} ORDER BY id") == ROWS[1:]
    with pytest.raises(Exception, match="uses it"):
        server.sql("DROP STORAGE archive")


@pytest.mark.full
def test_workers_read_and_change_a_tiered_table_and_a_server_moves_partitions_unasked(new_lake, minio):
    lake = configured(new_lake("s3"), "[maintenance]\nquiet_seconds = 1")
    with clustered(lake, 1) as cluster:
        server, there = cluster.server, "SET execution = 'cluster'; "
        server.sql(archive(minio))
        tiered(server, minio, "t", 2, "LOCATION 's3://colder/archive'")
        wait_until(
            "they have moved", lambda: server.query("SELECT files_to_move FROM system.lifecycle") == [(0,)]
        )
        assert server.query(f"{there}SELECT * FROM t ORDER BY id") == ROWS
        server.sql(f"{there}DELETE FROM t WHERE id = 1")
        assert server.query(f"{there}SELECT * FROM t ORDER BY id") == ROWS[1:]
        assert server.query("SELECT DISTINCT worker FROM system.tasks") == [("w1",)]


def test_only_old_uploads_in_the_lakes_own_folders_are_aborted(new_lake, minio):
    lake = new_lake("s3")
    minio.store().create_dir("colder")
    *_, [tier], homes = lake.sql(
        "CREATE TABLE a (day DATE) PARTITIONED BY (day)",
        "CREATE TABLE b (id INT) TBLPROPERTIES ('gc.enabled' = 'false')",
        "CREATE TABLE c (id INT)",
        "ALTER TABLE a SET TIERING AFTER '1 day' LOCATION 's3://colder/uploads'",
        "SELECT tier_location FROM system.lifecycle",
        "SELECT location FROM system.tables ORDER BY name",
    )
    a, b, c = (home["location"] for home in homes)
    own = [f"{a}/data/k=x y+é/1.parquet", f"{tier['tier_location']}/2.parquet", f"{c}/data/3.parquet"]
    others = [f"{b}/data/4.parquet", f"{lake.variables['VATN_WAREHOUSE']}/5", "s3://colder/uploads/6"]
    for location in own + others:
        s3(minio, "POST", location.removeprefix("s3://"), "uploads=")

    def still_open(location):
        bucket, key = location.removeprefix("s3://").split("/", 1)
        query = f"prefix={urllib.parse.quote(key, safe='')}&uploads="
        return bool(re.search("<UploadId>", s3(minio, "GET", bucket, query)[1]))

    later = "older_than => TIMESTAMP '2999-01-01 00:00:00'"

    def aborted(arguments):
        return sorted(row[0] for row in lake.query(f"CALL system.abort_uploads({arguments})"))

    assert aborted("") == []
    assert aborted(f"{later}, dry_run => true") == sorted(own)
    assert aborted(f"'a', {later}") == sorted(own[:2])
    assert aborted(later) == own[2:]
    assert [location for location in own + others if still_open(location)] == others
