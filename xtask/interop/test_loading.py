"""`COPY INTO` and pipes from a bucket on MinIO, with their tables read back by DuckDB."""

import gzip
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interop.engines.vatn import Vatn
from interop.harness.catalog import wait_until
from interop.harness.cli import VatnError, text, with_options
from interop.harness.served import served


class Folder:
    """A folder in the bucket."""

    def __init__(self, minio):
        self.store, self.path = minio.store(), f"{minio.bucket}/landing {uuid.uuid4()}"
        self.url = f"s3://{self.path}/"

    def put(self, name, content):
        with self.store.open_output_stream(f"{self.path}/{name}", compression=None) as file:
            file.write(content)

    def delete(self, name):
        self.store.delete_file(f"{self.path}/{name}")


@pytest.fixture
def folder(minio):
    return Folder(minio)


@pytest.fixture
def lake(new_lake):
    return new_lake("s3")


@pytest.fixture
def read(lake, duckdb):
    """Some columns of a table, in order, as DuckDB finds them."""

    def rows(table, columns):
        scan = f"iceberg_scan({text(Vatn(lake).metadata(table))})"
        return duckdb.connection.execute(f"SELECT {columns} FROM {scan} ORDER BY ALL").fetchall()

    return rows


def ids(first, end):
    return ("id\n" + "".join(f"{number}\n" for number in range(first, end))).encode()


def test_copy_into_adds_only_new_objects_also_when_several_run_at_once(lake, folder, read):
    copy = f"COPY INTO db.t FROM {text(folder.url)} WITH (add_columns => true)"
    folder.put("a.csv", b"id\n1\n")
    folder.put("b.csv.part", b"id\n99\n")
    assert lake.query(copy) == [(f"{folder.url}a.csv", "loaded", 1, 0, None)]

    folder.put("a.csv", b"id\n1\n")
    folder.put("b+c%2F.csv.gz", gzip.compress(b"id\n2\n"))
    more = pa.table({"id": [3], "name": ["cy"]})
    pq.write_table(more, f"{folder.path}/deeper/d.parquet", filesystem=folder.store)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lake.query, [copy] * 4))
    assert sorted(map(len, reports)) == [0, 0, 0, 2]
    assert lake.query(copy.replace("s3://", "s3a://")) == []
    assert read("db.t", "id, name") == [(1, None), (2, None), (3, "cy")]

    folder.put("a.csv", b"id\n7\n")
    with pytest.raises(VatnError, match=r"a\.csv has changed since it was loaded"):
        lake.query(copy)


def test_bad_rows_land_in_a_rejects_table_that_others_read(lake, folder, read):
    folder.put("a.csv", b"id\n1\ntwo\n")
    folder.put("b.csv.gz", gzip.compress(ids(10, 1000))[:-20])
    lake.sql("CREATE DATABASE db", "CREATE TABLE db.t (id INT)")
    report = lake.query(f"COPY INTO db.t FROM {text(folder.url)} WITH (on_error => 'quarantine')")
    assert [row[1:4] for row in report] == [("loaded", 1, 1), ("failed", 0, 0)]
    assert read("db.t", "id") == [(1,)]
    assert read("db.t_rejects", "source, place, raw") == [(f"{folder.url}a.csv", "line 3", b"two")]


def test_a_served_pipe_loads_each_object_once_though_the_server_is_killed(lake, folder, read):
    options = {"path": folder.url, "poll_interval": "50ms", "commit_interval": "50ms", "batch_size": "4KB"}
    lake.sql("CREATE DATABASE db", f"CREATE PIPE p INTO db.t FROM FILES {with_options(options)}")
    folder.put("not data.csv", b"%PDF-1.7\n")
    for life in range(3):
        for number in range(life * 20, life * 20 + 20):
            folder.put(f"{number}.csv", ids(number * 500, number * 500 + 500))
        [(before,)] = lake.query("SELECT rows FROM system.pipes")
        with served(lake) as server:
            more = f"SELECT rows FROM system.pipes WHERE rows > {before}"
            wait_until("the pipe commits", lambda server=server, more=more: server.query(more))
            server.kill()
    lake.sql("RUN PIPE p")
    assert read("db.t", "id") == [(number,) for number in range(30_000)]
    assert read("db.t_rejects", "source") == [(f"{folder.url}not data.csv",)]


def test_a_log_that_is_uploaded_as_it_grows_and_then_compressed_is_read_once(lake, folder, read):
    lines = [f'10.0.0.1 - - [31/Jan/2025:10:00:00 +0000] "GET /{n} HTTP/1.1" 200 {n}\n' for n in range(400)]
    options = {"path": folder.url, "format": "log"}
    lake.sql("CREATE DATABASE db", f"CREATE PIPE p INTO db.t FROM FILES {with_options(options)}")
    for end in (1, 200):
        folder.put("access.log", "".join(lines[:end]).encode())
        lake.sql("RUN PIPE p")
    folder.put("access.log.1.gz", gzip.compress("".join(lines[:300]).encode()))
    folder.put("access.log", "".join(lines[300:]).encode())
    lake.sql("RUN PIPE p")
    folder.put("access.log.2.gz", gzip.compress("".join(lines[:300]).encode()))
    folder.delete("access.log.1.gz")
    lake.sql("RUN PIPE p")
    assert read("db.t", "bytes") == [(number,) for number in range(400)]
