"""The data cache before real MinIO, across processes."""

import io
import os
import random
import subprocess
import urllib.request

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interop.harness.catalog import configured, wait_until
from interop.harness.cli import results, script
from interop.harness.cluster import clustered
from interop.harness.delay import delayed
from interop.harness.served import served

SUM = "SELECT sum(id), max(text) FROM t"
CREATE = "CREATE TABLE t AS SELECT id, md5(CAST(id AS STRING)) AS text FROM range(40000)"

# Some 24 MB that do not compress, more than the smallest cache takes.
LARGE = (
    "CREATE TABLE t TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed')"
    " AS SELECT id, repeat(md5(CAST(id AS STRING)), 20) AS text FROM range(36000)"
)


def on_disk(folder, size="32MB"):
    return {"VATN_CACHE_DIR": str(folder), "VATN_CACHE_SIZE": size}


def holds(folder, value):
    return any(value.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def data_requests(proxy):
    asked, proxy.requests[:] = [one for one in proxy.requests if one.endswith(".parquet")], []
    return asked


def test_the_disk_serves_after_a_kill_and_a_cold_scan_asks_no_more_than_without_it(new_lake, minio, tmp_path):
    lake = new_lake("s3")
    _, right = lake.sql(CREATE, SUM)
    with delayed(minio.address, 0) as proxy:
        lake = lake.with_variables(AWS_ENDPOINT_URL=proxy.url)
        assert lake.with_variables(VATN_CACHE_MEMORY="0").sql(SUM) == [right]
        uncached = data_requests(proxy)
        lake = lake.with_variables(**on_disk(tmp_path))
        with served(lake) as server:
            server.sql("CACHE TABLE t")
            assert 0 < len(data_requests(proxy)) <= len(uncached)
            assert server.sql(SUM) == right
            assert data_requests(proxy) == []
            [(rate,)] = server.query("SELECT hit_rate FROM system.cache")
            signed = {"Authorization": f"Bearer {server.token}"}
            with urllib.request.urlopen(
                urllib.request.Request(f"{server.url}/metrics", None, signed)
            ) as page:
                assert 0 < rate < 1
                assert f"\nvatn_cache_hit_rate {rate}\n" in page.read().decode()
            server.kill()
        assert lake.sql(SUM) == [right]
        assert data_requests(proxy) == []


def test_a_file_that_pyarrow_overwrites_is_read_anew(new_lake, minio, tmp_path):
    lake = new_lake("s3").with_variables(**on_disk(tmp_path))
    folder = f"{minio.bucket}/outside-{tmp_path.name}"

    def write(middle):
        pq.write_table(pa.table({"a": [1, middle, 9]}), file := io.BytesIO(), compression="none")
        with minio.store().open_output_stream(f"{folder}/x.parquet") as out:
            out.write(file.getvalue())

    write(5)
    queries = [
        "SELECT sum(a) AS a FROM t",
        f"SELECT sum(a) AS a FROM read_parquet('s3://{folder}/x.parquet')",
    ]
    with served(lake) as server:
        server.sql("CREATE TABLE t (a BIGINT)")
        server.sql(f"CALL system.add_files('t', '`parquet`.`s3://{folder}`')")
        for middle in (5, 6, 5, 7):
            write(middle)
            assert [server.query(query) for query in queries * 2] == [[(10 + middle,)]] * 4
    write(8)
    assert lake.sql(*queries) == [[{"a": 18}]] * 2


def test_a_damaged_disk_changes_no_answer_and_is_mended(new_lake, tmp_path):
    lake, dice = new_lake("s3").with_variables(**on_disk(tmp_path, "16MB")), random.Random(1)
    _, right = lake.sql(CREATE, SUM)

    def flip(held):
        for _ in range(20):
            held[dice.randrange(600_000)] ^= 0xFF
        return held

    for damage in (flip, lambda held: held[:300_000], lambda held: dice.randbytes(len(held))):
        for file in (tmp_path / "vatn-blocks").iterdir():
            file.write_bytes(damage(bytearray(file.read_bytes())))
        for is_mended in (False, True):
            found, [figures] = lake.sql(SUM, "SELECT misses, disk_problem FROM system.cache")
            assert (found, figures["misses"] == 0, figures["disk_problem"]) == (right, is_mended, None)


@pytest.mark.full
def test_the_disk_stays_within_its_size_and_a_full_one_changes_no_answer(new_lake, tmp_path):
    lake, small = new_lake("s3"), tmp_path / "small"
    _, right = lake.sql(LARGE, SUM)
    lake = lake.with_variables(VATN_CACHE_MEMORY="2MB")
    figures = "SELECT memory_bytes, disk_bytes, disk_problem FROM system.cache"
    *found, [used] = lake.with_variables(**on_disk(tmp_path, "16MB")).sql(SUM, SUM, figures)
    assert (found, used["disk_problem"]) == ([right] * 2, None)
    assert used["memory_bytes"] <= 2 << 20
    assert 8 << 20 < sum(file.stat().st_size for file in (tmp_path / "vatn-blocks").iterdir()) <= 16 << 20

    small.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m small "$0" && exec "$@"', small]
    if subprocess.run([*mounted, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine does not let the tests mount a small disk")
    done = subprocess.run(
        [*mounted, *lake.command("sql", "--format", "jsonl")],
        input=script(["CACHE TABLE t", SUM, SUM, figures]),
        env={**os.environ, **lake.variables, **on_disk(small, "1GB")},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    _, *found, [used] = results(done.stdout)
    assert found == [right] * 2
    assert "full" in used["disk_problem"]


@pytest.mark.full
def test_an_erasure_reaches_a_server_and_a_process_that_was_not_running(new_lake, tmp_path):
    lake, name = new_lake("s3"), "Ann Quill"
    lake.sql(LARGE.replace("36000", "10"), f"INSERT INTO t VALUES (77, '{name}')")
    serving, absent = (lake.with_variables(**on_disk(tmp_path / one, "16MB")) for one in "ab")
    absent.sql("CACHE TABLE t")
    with served(serving) as server:
        server.sql("CACHE TABLE t")
        assert all(holds(tmp_path / one, name) for one in "ab")
        # It has the server's settings, and so finds the folder taken.
        assert serving.query("SELECT count(text) FROM t WHERE text <> 'x'") == [(11,)]
        serving.sql("ERASE FROM t WHERE id = 77")
        held = "SELECT memory_bytes + disk_bytes FROM system.cache"
        wait_until("the cache is empty", lambda: server.query(held) == [(0,)])
        wait_until("its files are gone", lambda: not (tmp_path / "a/vatn-blocks").exists())
    absent.sql("SELECT 1")
    assert not holds(tmp_path, name)


@pytest.mark.full
def test_workers_keep_their_files_through_restarts_and_lose_them_to_an_erasure(new_lake, minio, tmp_path):
    lake, name, there = new_lake("s3"), "Ann Quill", "SET execution = 'cluster'; SET task_size = 3000; "
    lake.sql(
        "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('write.parquet.compression-codec' = 'uncompressed')"
        f" AS SELECT id, id % 24 AS p, concat('{name} ', id) AS text FROM range(120)",
        # An erasure from before the server's start is no news.
        "CLEAR CACHE",
    )
    [right] = lake.sql(SUM)
    with delayed(minio.address, 0) as proxy:
        lake = lake.with_variables(AWS_ENDPOINT_URL=proxy.url)
        with clustered(configured(lake, "[maintenance]\nenabled = false"), 0) as cluster:

            def start(worker):
                # With slots to spare, neither takes over the other's tasks.
                variables = on_disk(tmp_path / worker, "16MB")
                return cluster.add_worker("--slots=16", name=worker, variables=variables)

            first, _ = start("a"), start("b")
            cluster.server.sql(f"{there}CACHE TABLE t")
            assert len(data_requests(proxy)) >= 24
            assert cluster.server.sql(there + SUM) == right
            assert data_requests(proxy) == []
            used = "SELECT worker FROM system.cache WHERE hits > 0 AND disk_bytes > 0 ORDER BY 1"
            wait_until("both report hits", lambda: cluster.server.query(used) == [("a",), ("b",)])

            assert first.stop() == 0
            start("a")
            assert cluster.server.sql(there + SUM) == right
            assert data_requests(proxy) == []

            assert holds(tmp_path, name)
            cluster.server.sql("ERASE FROM t WHERE id = 7")
            assert not holds(tmp_path, name)
