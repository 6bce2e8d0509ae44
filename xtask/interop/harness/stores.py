"""Checks that hold for a warehouse on any object store, and in HDFS."""

import gzip
import hashlib
import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from interop.engines.vatn import Vatn
from interop.harness.cases import CASES
from interop.harness.cli import Lake
from interop.harness.cluster import clustered
from interop.harness.contract import assert_reads
from interop.harness.served import served
from interop.harness.servers import files_under

MIB = 2**20


def assert_round_trip_and_purge(lake: Lake, store: Any, prefix: str) -> None:
    """`prefix` is the warehouse as the PyArrow file system `store` names it."""
    vatn, case = Vatn(lake), CASES["several_fields"]
    table = vatn.write(case)
    assert table.metadata.startswith(lake.variables["VATN_WAREHOUSE"] + "/")
    assert_reads(vatn, table, case.rows, case.filters)

    listed = lake.query(f"SELECT file_path, file_size_in_bytes FROM {table.name}.files")
    data_files = {
        f"{prefix}{path.removeprefix(lake.variables['VATN_WAREHOUSE'])}": size for path, size in listed
    }
    assert data_files == {
        path: size for path, size in files_under(store, prefix).items() if ".parquet" in path
    }
    assert not list(lake.folder.rglob("*.parquet"))

    lake.sql(f"DROP TABLE {table.name} PURGE")
    assert [path for path in files_under(store, prefix) if case.name in path] == []


def assert_large_file_round_trip(lake: Lake, scratch: Path) -> None:
    """Loads bytes that do not compress, so that a data file must be uploaded in parts."""
    generator = random.Random(1)
    blobs = [generator.randbytes(8192) for _ in range(6000)]
    pq.write_table(pa.table({"id": range(len(blobs)), "blob": blobs}), scratch / "large.parquet")
    lake.load(scratch / "large.parquet", "db.large")
    [(largest,)] = lake.query("SELECT max(file_size_in_bytes) FROM db.large.files")
    assert largest > 16 * MIB
    digests = lake.query("SELECT md5(blob) FROM db.large ORDER BY id")
    assert digests == [(hashlib.md5(blob).hexdigest(),) for blob in blobs]


@dataclass(frozen=True)
class Folder:
    """The folder around a lake's `warehouse`, as a client other than vatn's sees it. Names are relative."""

    url: str
    write: Callable[[str, bytes], None]
    read: Callable[[str], bytes]
    names: Callable[[], set[str]]


def assert_changes_and_maintenance(lake: Lake, folder: Folder) -> None:
    lake.sql(
        "CREATE TABLE t PARTITIONED BY (slot)"
        " AS SELECT id, concat('12:0', id % 2, ' a/b') AS slot FROM range(100)",
        "DELETE FROM t WHERE id % 10 = 0",
        "UPDATE t SET id = -id WHERE id = 99",
        "CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true'))",
    )
    [(live,), *_] = lake.query("SELECT file_path FROM default.t.files")
    orphan = live.removeprefix(f"{folder.url}/").rpartition("/")[0] + "/orphan.parquet"
    folder.write(orphan, b"left over")
    any_age = "older_than => TIMESTAMP '2100-01-01 00:00:00'"
    [found] = lake.sql(f"CALL system.remove_orphan_files(table => 't', {any_age})")
    assert found == [{"orphan_file_location": f"{folder.url}/{orphan}"}]
    assert orphan not in folder.names()

    lake.sql("ERASE FROM t WHERE id = 1")
    files = (io.BytesIO(folder.read(name)) for name in folder.names() if name.endswith(".parquet"))
    tables = [table for table in map(pq.read_table, files) if "id" in table.column_names]
    assert tables
    assert not any(1 in table["id"].to_pylist() for table in tables)
    assert lake.query("SELECT count(*), sum(id) FROM t") == [(89, 4500 - 2 * 99 - 1)]
    assert lake.run("doctor").returncode == 0


def assert_files_are_sources(lake: Lake, folder: Folder) -> None:
    folder.write("in/day=1/a b.csv", b"n\n1\n2\n")
    folder.write("in/day=2/b.csv.gz", gzip.compress(b"n\n3\n"))
    folder.write("in/_SUCCESS", b"")
    assert lake.query(f"SELECT sum(n), sum(day) FROM read_csv('{folder.url}/in')") == [(6, 4)]
    assert lake.query(f"SELECT sum(n) FROM read_csv('{folder.url}/in/*/*.csv')") == [(3,)]

    load = f"COPY INTO t FROM '{folder.url}/in'"
    lake.sql("CREATE TABLE t (n INT, day INT)", load, load)
    lake.sql(f"COPY (SELECT n FROM t ORDER BY n) TO '{folder.url}/out/n.csv'")
    assert folder.read("out/n.csv") == b"n\n1\n2\n3\n"


def assert_cache_is_never_stale(lake: Lake, folder: Folder) -> None:
    """Each version of the file has the same size, and is read twice by one process."""
    with served(lake) as server:
        for value in (1, 2, 3):
            content = io.BytesIO()
            pq.write_table(pa.table({"n": [value] * 1000}), content, compression="none")
            folder.write("in/a.parquet", content.getvalue())
            for _ in range(2):
                total = server.query(f"SELECT sum(n) FROM read_parquet('{folder.url}/in/a.parquet')")
                assert total == [(1000 * value,)]
        assert server.query("SELECT sum(hits) > 0 FROM system.cache") == [(True,)]


def assert_workers_read_and_write(lake: Lake) -> None:
    on_workers = "SET execution = 'cluster'; SET task_size = 1;"
    with clustered(lake, 2) as cluster:
        server = cluster.server
        server.sql("CREATE TABLE seed PARTITIONED BY (bucket(4, id)) AS SELECT id FROM range(3000)")
        server.sql(f"{on_workers} CREATE TABLE t AS SELECT id FROM seed")
        server.sql(f"{on_workers} DELETE FROM t WHERE id >= 1000")
        assert server.query(f"{on_workers} SELECT sum(id) FROM t") == [(499_500,)]
        assert server.query("SELECT count(*) > 0 FROM system.tasks WHERE state = 'succeeded'") == [(True,)]
