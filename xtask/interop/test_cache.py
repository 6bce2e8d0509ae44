"""The data cache before real MinIO, across processes."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interop.harness.catalog import wait_until
from interop.harness.delay import delayed
from interop.harness.served import served

SUM = "SELECT sum(id), max(text) FROM t"
CREATE = "CREATE TABLE t AS SELECT id, md5(CAST(id AS STRING)) AS text FROM range(40000)"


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
        lake = lake.with_variables(VATN_CACHE_DIR=str(tmp_path), VATN_CACHE_SIZE="32MB")
        with served(lake) as server:
            server.sql("CACHE TABLE t")
            assert 0 < len(data_requests(proxy)) <= len(uncached)
            assert server.sql(SUM) == right
            assert data_requests(proxy) == []
            server.kill()
        assert lake.sql(SUM) == [right]
        assert data_requests(proxy) == []


def test_a_file_that_pyarrow_overwrites_is_read_anew(new_lake, minio, tmp_path):
    lake = new_lake("s3").with_variables(VATN_CACHE_DIR=str(tmp_path), VATN_CACHE_SIZE="32MB")
    folder = f"{minio.bucket}/outside-{tmp_path.name}"

    def write(middle):
        pq.write_table(pa.table({"a": [1, middle, 9]}), file := io.BytesIO(), compression="none")
        with minio.store().open_output_stream(f"{folder}/x.parquet") as out:
            out.write(file.getvalue())

    write(5)
    queries = ["SELECT sum(a) AS a FROM t", f"SELECT sum(a) AS a FROM read_parquet('s3://{folder}/x.parquet')"]
    with served(lake) as server:
        server.sql("CREATE TABLE t (a BIGINT)")
        server.sql(f"CALL system.add_files('t', '`parquet`.`s3://{folder}`')")
        for middle in (5, 6, 5, 7):
            write(middle)
            assert [server.query(query) for query in queries * 2] == [[(10 + middle,)]] * 4
    write(8)
    assert lake.sql(*queries) == [[{"a": 18}]] * 2


@pytest.mark.full
def test_an_erasure_by_another_process_empties_a_servers_cache(new_lake, tmp_path):
    lake = new_lake("s3")
    lake.sql(CREATE)
    with served(lake.with_variables(VATN_CACHE_DIR=str(tmp_path), VATN_CACHE_SIZE="32MB")) as server:
        server.sql("CACHE TABLE t")
        assert any((tmp_path / "vatn-blocks").iterdir())
        lake.sql("ERASE FROM t WHERE id = 7")
        held = "SELECT memory_bytes + disk_bytes FROM system.cache"
        wait_until("the cache is empty", lambda: server.query(held) == [(0,)])
        wait_until("its files are gone", lambda: not (tmp_path / "vatn-blocks").exists())
