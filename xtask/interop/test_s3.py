"""A warehouse and users' files on S3, played by MinIO: when it works, and when it does not."""

import collections
import gzip
import itertools
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from interop.engines.vatn import Vatn
from interop.harness.cases import CASES
from interop.harness.cli import PATIENCE_SECONDS, VatnError
from interop.harness.contract import assert_reads
from interop.harness.proxy import Verdict, proxy
from interop.harness.servers import files_under, free_port
from interop.harness.stores import assert_large_file_round_trip, assert_round_trip_and_purge

# A store that cannot be used is reported within seconds. This leaves room for a busy machine.
REFUSAL_SECONDS = 45

# What the name of each file of a commit holds, in the order of writing.
STAGES = [".parquet", ".avro", ".metadata.json"]


def prefix_of(lake):
    return lake.variables["VATN_WAREHOUSE"].partition("://")[2]


def state(lake):
    """All that a failed statement must leave as it was."""
    return lake.sql("SELECT namespace, name, metadata_location FROM system.tables", "SELECT * FROM db.t")


@pytest.fixture
def csv(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("id,name\n1,ana\n")
    return file


@pytest.fixture
def lake(new_lake, csv):
    """On MinIO, with one row in `db.t`."""
    lake = new_lake("s3")
    lake.load(csv, "db.t")
    return lake


@pytest.mark.parametrize("scheme", ["s3", "s3a", "s3n", "oss", "cos", "bos"])
def test_a_table_is_written_read_and_purged(new_lake, minio, scheme):
    lake = new_lake(scheme)
    assert_round_trip_and_purge(lake, minio.store(), prefix_of(lake))


def test_purge_spares_the_table_beside_it_and_a_plain_drop_keeps_the_files(lake, minio, csv):
    kept = files_under(minio.store(), prefix_of(lake))
    lake.load(csv, "db.t2")
    lake.sql("DROP TABLE db.t2 PURGE")
    assert files_under(minio.store(), prefix_of(lake)) == kept
    lake.sql("DROP TABLE db.t")
    assert {path for path in kept if path.endswith(".parquet")} <= set(
        files_under(minio.store(), prefix_of(lake))
    )


def test_a_large_file_is_uploaded_in_parts_and_a_failed_part_is_sent_again(new_lake, minio, tmp_path):
    parts = collections.Counter()

    def fail_each_part_once(request):
        if "partNumber=" not in request.target:
            return Verdict.FORWARD
        parts[request.target] += 1
        return Verdict.SLOW_DOWN if parts[request.target] == 1 else Verdict.FORWARD

    with proxy(minio.address, fail_each_part_once) as endpoint:
        assert_large_file_round_trip(new_lake("s3").with_variables(AWS_ENDPOINT_URL=endpoint), tmp_path)
    assert len(parts) > 1


def test_files_are_read_by_glob_and_loaded(new_lake, minio):
    lake, store, folder = new_lake("s3"), minio.store(), f"{minio.bucket}/in put"
    files = {
        "a+1.csv": b"id,name\n1,ana\n",
        "b%2F.csv": b"name,id\nbo,2\n",
        "c.csv.gz": gzip.compress(b"id,name\n3,cy\n"),
        "deeper/d.csv": b"id,name\n4,di\n",
    }
    for name, content in files.items():
        with store.open_output_stream(f"{folder}/{name}", compression=None) as file:
            file.write(content)
    for number in (1, 2):
        pq.write_table(pa.table({"id": [number]}), f"{folder}/{number}.parquet", filesystem=store)

    select = f"SELECT * FROM {{}}('s3://{folder}/{{}}') ORDER BY id"
    assert lake.query(select.format("read_csv", "*.csv")) == [(1, "ana"), (2, "bo")]
    assert lake.query(select.format("read_csv", "**/*.csv*")) == [(1, "ana"), (2, "bo"), (3, "cy"), (4, "di")]
    assert lake.query(select.format("read_parquet", "*.parquet")) == [(1,), (2,)]
    lake.load(f"s3://{folder}/c.csv.gz", "db.t")
    assert lake.query("SELECT * FROM db.t") == [(3, "cy")]
    with pytest.raises(VatnError, match=r"(?s)exited with 1 .*\n.*absent\.csv"):
        lake.query(select.format("read_csv", "absent.csv"))


@pytest.mark.parametrize("extension", ["csv", "json", "parquet"])
def test_copy_writes_a_file_that_duckdb_reads(lake, minio, duckdb, extension):
    target = f"s3://{minio.bucket}/out/rows.{extension}"
    lake.sql(f"COPY (SELECT * FROM db.t) TO '{target}'")
    assert duckdb.connection.execute(f"FROM read_{extension}('{target}')").fetchall() == [(1, "ana")]
    assert lake.query(f"SELECT * FROM read_{extension}('{target}')") == [(1, "ana")]


def assert_refused(lake, cause, *args):
    done = lake.run(*args, timeout=REFUSAL_SECONDS)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert re.search(cause, done.stderr, re.IGNORECASE), done.stderr
    assert lake.variables["AWS_SECRET_ACCESS_KEY"] not in done.stderr
    assert "panicked" not in done.stderr


def assert_all_refused(lake, cause, csv, **variables):
    before = state(lake)
    broken = lake.with_variables(**variables)
    commands = [
        ("sql", "-c", "SELECT * FROM db.t"),
        ("sql", "-c", "INSERT INTO db.t VALUES (2, 'bo')"),
        ("sql", "-c", f"SELECT * FROM read_csv('{lake.variables['VATN_WAREHOUSE']}/*.csv')"),
        ("load", csv, "--table", "db.other"),
    ]
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda command: assert_refused(broken, cause, *command), commands))
    assert state(lake) == before


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_named_and_commits_nothing(lake, csv, variable):
    assert_all_refused(lake, r"access.key|credentials|signature", csv, **{variable: "not-the-right-one"})


def test_a_closed_port_is_named_and_commits_nothing(lake, csv):
    address = f"127.0.0.1:{free_port()}"
    assert_all_refused(lake, re.escape(address), csv, AWS_ENDPOINT_URL=f"http://{address}")


def test_an_endpoint_that_never_answers_is_named_and_commits_nothing(lake, csv):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert_all_refused(lake, re.escape(address), csv, AWS_ENDPOINT_URL=f"http://{address}")


def test_a_missing_bucket_is_named_and_commits_nothing(new_lake, csv):
    lake = new_lake("s3").with_variables(VATN_WAREHOUSE="s3://never-made/warehouse")
    cause = r"(?s)(?=.*never-made)(?=.*bucket)"
    assert_refused(lake, cause, "load", csv, "--table", "db.t")
    assert_refused(lake, cause, "sql", "-c", "CREATE TABLE t (id INT)")
    assert_refused(lake, cause, "sql", "-c", "SELECT * FROM read_csv('s3://never-made/rows.csv')")
    assert lake.query("SELECT name FROM system.tables") == []


@pytest.mark.parametrize(
    "fault",
    [Verdict.SLOW_DOWN, Verdict.INTERNAL_ERROR, Verdict.HANG_UP, Verdict.FORWARD_BUT_REPORT_AN_ERROR],
    ids=lambda fault: fault.name.lower(),
)
def test_passing_faults_are_retried(new_lake, minio, fault):
    seen = set()

    def fail_each_request_once(request):
        verdict = Verdict.FORWARD if request in seen else fault
        seen.add(request)
        return verdict

    case = CASES["several_fields"]
    with proxy(minio.address, fail_each_request_once) as endpoint:
        vatn = Vatn(new_lake("s3").with_variables(AWS_ENDPOINT_URL=endpoint))
        assert_reads(vatn, vatn.write(case), case.rows, case.filters)
    assert {"GET", "PUT"} <= {request.method for request in seen}


def test_a_scan_asks_once_for_a_small_file_and_once_for_each_wanted_row_group(new_lake, minio):
    reads = []

    def count_reads(request):
        if request.method == "GET" and ".parquet" in request.target:
            reads.append(request.target)
        return Verdict.FORWARD

    def reads_for(query, expected, threads=1):
        counts = []
        for one in (lake.with_variables(VATN_CACHE_MEMORY="0"), lake):
            reads.clear()
            assert one.sql(f"SET threads = {threads}", query)[1] == [{"answer": expected}]
            counts.append(len(reads))
        # A row group may lie in the blocks that the cache has fetched for the footer.
        assert counts[1] <= counts[0]
        return counts[0]

    with proxy(minio.address, count_reads) as endpoint:
        lake = new_lake("s3").with_variables(AWS_ENDPOINT_URL=endpoint)
        lake.sql(
            "CREATE TABLE small PARTITIONED BY (part) AS SELECT id, id % 30 AS part FROM range(3000)",
            "SET threads = 1",
            "CREATE TABLE large TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '1000000',"
            " 'write.parquet.page-row-limit' = '1000')"
            " AS SELECT id, md5(string(id)) AS code, array(id) AS items, -id AS minus FROM range(300000)",
        )
        [(groups,)] = lake.query("SELECT size(split_offsets) FROM large.files")
        assert groups > 3
        assert reads_for("SELECT sum(id) AS answer FROM small", 2999 * 1500) == 30
        everything = "SELECT sum(id + minus + items[0] + length(code)) AS answer FROM large"
        assert reads_for(everything, 299999 * 150000 + 32 * 300000, threads=2) == 1 + groups
        one = "SELECT minus + items[0] + length(code) AS answer FROM large WHERE id = 123456"
        assert reads_for(one, 32) == 2


@pytest.mark.parametrize("stage", STAGES)
def test_a_failed_upload_fails_the_commit(lake, minio, csv, stage):
    before = state(lake)
    with proxy(
        minio.address, lambda request: Verdict.DENY if request.uploads(stage) else Verdict.FORWARD
    ) as endpoint:
        assert_refused(
            lake.with_variables(AWS_ENDPOINT_URL=endpoint), "denied|refused", "load", csv, "--table", "db.t"
        )
    assert state(lake) == before


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_eight_processes_inserting_at_once_lose_nothing(new_lake, duckdb, store):
    lake = new_lake(store)
    lake.sql("CREATE TABLE t (writer INT, turn INT) PARTITIONED BY (turn)")
    writers, turns = range(8), range(5)
    with ThreadPoolExecutor(len(writers)) as pool:
        list(
            pool.map(lambda n: lake.sql(*(f"INSERT INTO t VALUES ({n}, {turn})" for turn in turns)), writers)
        )

    expected = list(itertools.product(writers, turns))
    assert lake.query("SELECT * FROM t ORDER BY 1, 2") == expected
    assert lake.query("SELECT count(*) FROM default.t.snapshots") == [(len(expected),)]
    scan = f"FROM iceberg_scan('{Vatn(lake).metadata('default.t')}') ORDER BY ALL"
    assert duckdb.connection.execute(scan).fetchall() == expected


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("stage", STAGES)
def test_a_load_killed_during_an_upload_leaves_the_table_as_it_was(lake, minio, csv, stage, mode):
    before = state(lake)
    started = threading.Event()

    def kill_at_the_stage(request):
        if request.uploads(stage):
            started.wait()
            load.kill()
        return Verdict.FORWARD

    with proxy(minio.address, kill_at_the_stage) as endpoint:
        load = lake.with_variables(AWS_ENDPOINT_URL=endpoint).start(
            "load", csv, "--table", "db.t", "--mode", mode
        )
        started.set()
        load.communicate(timeout=PATIENCE_SECONDS)
    assert load.returncode == -signal.SIGKILL
    assert state(lake) == before
    lake.load(csv, "db.t")
    assert lake.query("SELECT count(*) FROM db.t") == [(2,)]


def test_a_load_killed_while_it_writes_to_a_folder_leaves_the_table_as_it_was(new_lake, csv, tmp_path):
    lake = new_lake("folder")
    lake.load(csv, "db.t", "--partition-by", "name")
    before, files = state(lake), len(list(lake.folder.rglob("*.parquet")))
    # So many partitions that the first of their files appears long before the commit.
    many = tmp_path / "many.csv"
    many.write_text("id,name\n" + "".join(f"{number},n{number}\n" for number in range(3000)))
    with lake.start("load", many, "--table", "db.t") as load:
        while load.poll() is None and len(list(lake.folder.rglob("*.parquet"))) == files:
            time.sleep(0.005)
        load.kill()
    assert load.returncode == -signal.SIGKILL
    assert state(lake) == before
    lake.load(csv, "db.t")
    assert lake.query("SELECT count(*) FROM db.t") == [(2,)]
