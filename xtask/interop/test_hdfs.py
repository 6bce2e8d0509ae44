"""A warehouse and sources in a real HDFS, with two NameNodes."""

import itertools
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.engines.vatn import Vatn
from interop.harness import hadoop, stores
from interop.harness.cases import CASES
from interop.harness.catalog import Account, configured
from interop.harness.cli import Lake, VatnError, text, with_options
from interop.harness.contract import assert_reads
from interop.harness.served import served

pytestmark = pytest.mark.full

NUMBERS = itertools.count()


@pytest.fixture
def root():
    """A folder of this test's own."""
    return f"/tests/{next(NUMBERS)}"


@pytest.fixture
def lake(hdfs, root, tmp_path):
    (tmp_path / "lake").mkdir()
    return Lake(tmp_path / "lake", {**hdfs.variables(), "VATN_WAREHOUSE": f"{hdfs.url}{root}/warehouse"})


@pytest.fixture
def folder(hdfs, root):
    return stores.Folder(
        f"{hdfs.url}{root}",
        lambda name, content: hdfs.write(f"{root}/{name}", content),
        lambda name: hdfs.read(f"{root}/{name}"),
        lambda: {path.removeprefix(f"{root}/") for path in hdfs.files(root)},
    )


@pytest.fixture(scope="module")
def spark_on_hdfs(spark, hdfs):
    hdfs.make_folder("/spark", hdfs.user, "755")
    settings = {f"hadoop.{name}": value for name, value in hdfs.properties().items()}
    return spark.attached({"type": "hadoop", "warehouse": f"{hdfs.url}/spark", **settings})


@pytest.mark.parametrize("address", ["name service", "name node", "default", "setting"])
def test_a_table_is_written_read_and_purged(hdfs, lake, root, address):
    url = {"name node": hdfs.active_url(), "default": "hdfs://"}.get(address, hdfs.url)
    lake = lake.with_variables(VATN_WAREHOUSE=f"{url}{root}")
    if address in ("name node", "setting"):
        lake = lake.with_variables(
            HADOOP_CONF_DIR="", HADOOP_NAME_SERVICES=f"lake={','.join(hdfs.name_nodes())}"
        )
    vatn, case = Vatn(lake), CASES["several_fields"]
    table = vatn.write(case)
    assert_reads(vatn, table, case.rows, case.filters)

    listed = lake.query(f"SELECT file_path, file_size_in_bytes FROM {table.name}.files")
    stored = {path: size for path, size in hdfs.files(root).items() if "/data/" in path}
    assert {path.removeprefix(url): size for path, size in listed} == stored

    home = table.metadata.removeprefix(url).rpartition("/metadata/")[0]
    assert hdfs.owner(home) == hdfs.user
    lake.sql(f"DROP TABLE {table.name} PURGE")
    assert not hdfs.exists(home)


def test_a_file_of_several_blocks_arrives_whole(hdfs, lake, root, tmp_path):
    stores.assert_large_file_round_trip(lake, tmp_path)
    assert [path for path in hdfs.files(root) if path.endswith(".tmp")] == []


def test_rows_change_and_maintenance_deletes_what_is_left_over(lake, folder):
    stores.assert_changes_and_maintenance(lake, folder)


def test_files_are_queried_loaded_and_exported(lake, folder):
    stores.assert_files_are_sources(lake, folder)


def test_a_replaced_file_is_never_served_from_the_cache(lake, folder):
    stores.assert_cache_is_never_stale(lake, folder)


def test_workers_read_and_write(lake):
    stores.assert_workers_read_and_write(lake)


def test_spark_and_vatn_read_each_others_tables(lake, spark_on_hdfs):
    vatn, case = Vatn(lake), CASES["several_fields"]
    assert_reads(vatn, spark_on_hdfs.write(case), case.rows, case.filters)
    spark_on_hdfs.session.sql("CREATE NAMESPACE IF NOT EXISTS registered")
    assert_reads(spark_on_hdfs, vatn.write(case), case.rows)


def test_an_empty_folder_holds_no_file_and_an_open_file_is_not_read_in_part(hdfs, lake, root):
    hdfs.make_folder(f"{root}/in/empty", hdfs.user, "755")
    count = f"SELECT count(*) FROM read_csv('{hdfs.url}{root}/in')"
    with pytest.raises(VatnError, match="holds no file"):
        lake.query(count)
    with hdfs.writing(f"{root}/in/a.csv", b"n\n1\n2\n"), pytest.raises(VatnError, match="still writing"):
        lake.query(count)
    assert lake.query(count) == [(2,)]


def test_a_server_writes_on_through_failovers(hdfs, lake):
    with served(configured(lake, "[maintenance]\nenabled = false")) as server, ThreadPoolExecutor(1) as pool:
        server.sql("CREATE TABLE t (id INT)")
        inserts = [pool.submit(server.sql, f"INSERT INTO t VALUES ({number})") for number in range(30)]
        inserts[5].result()
        hdfs.fail_over()
        inserts[15].result()
        with hdfs.without_the_active_name_node():
            for insert in inserts:
                insert.result()
            assert lake.query("SELECT count(*), count(DISTINCT id) FROM t") == [(30, 30)]


def test_the_user_owns_what_it_writes_and_is_held_to_permissions_and_quotas(hdfs, lake, root):
    hdfs.make_folder(root, "ana", "700")
    with pytest.raises(VatnError, match=r"Permission denied: user=bo(.|\n)*HADOOP_USER_NAME") as refusal:
        lake.with_variables(HADOOP_USER_NAME="bo").sql("CREATE TABLE t AS SELECT 1 AS id")
    assert "\tat org.apache" not in refusal.value.stderr

    lake = lake.with_variables(HADOOP_USER_NAME="ana")
    lake.sql("CREATE TABLE t AS SELECT 1 AS id")
    files = hdfs.files(root)
    assert {hdfs.owner(path) for path in files} == {"ana"}

    hdfs.limit_names(root, 1)
    with pytest.raises(VatnError, match="quota"):
        lake.sql("INSERT INTO t VALUES (2)")
    assert (lake.query("SELECT id FROM t"), hdfs.files(root)) == ([(1,)], files)


def test_a_storage_has_its_own_user_and_name_nodes(hdfs, root, tmp_path):
    hdfs.make_folder(root, "finance", "700")
    url = f"{hdfs.url}{root}"
    options = {"url": url, "user": "finance", "name-nodes": ",".join(hdfs.name_nodes())}
    lake = Lake(tmp_path, {"HADOOP_USER_NAME": "nobody"})
    lake.sql(
        f"CREATE STORAGE finance {with_options(options)}",
        f"CREATE DATABASE books LOCATION '{url}/books'",
        "CREATE TABLE books.t AS SELECT 1 AS id",
    )
    assert {hdfs.owner(path) for path in hdfs.files(root)} == {"finance"}
    assert lake.run("doctor").returncode == 0

    lake.sql("ALTER STORAGE finance SET ('user' = 'other')")
    with pytest.raises(VatnError, match=r"Permission denied(.|\n)*ALTER STORAGE"):
        lake.query("SELECT * FROM books.t")


def test_the_warehouse_is_closed_under_every_name_of_the_cluster(hdfs, lake, root):
    for name in ("warehouse/private.csv", "public.csv"):
        hdfs.write(f"{root}/{name}", b"n\n1\n")
    with served(lake) as server:
        token = Account.create(server, "ana", "READ FILES ON LAKE").token
        for url in (hdfs.url, hdfs.active_url(), "hdfs://"):
            assert server.sql(f"SELECT n FROM read_csv('{url}{root}/public.csv')", token=token) == [{"n": 1}]
            with pytest.raises(VatnError, match="only an administrator"):
                server.sql(f"SELECT n FROM read_csv('{url}{root}/warehouse/private.csv')", token=token)
    with pytest.raises(VatnError, match="reserved"):
        lake.query(f"SELECT * FROM read_csv({text(hdfs.url + '/.reserved/raw' + root + '/public.csv')})")


def test_doctor_names_what_is_wrong_within_seconds(hdfs, lake, root):
    hdfs.make_folder(root, hdfs.user, "755")
    lake.sql("CREATE TABLE t AS SELECT 1 AS id")
    assert lake.run("doctor").returncode == 0
    assert [path for path in hdfs.files(root) if "doctor" in path] == []

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        faults = [
            ({"VATN_WAREHOUSE": f"hdfs://127.0.0.1:{closed.getsockname()[1]}/w"}, "cannot reach HDFS"),
            ({"VATN_WAREHOUSE": f"{hdfs.standby_url()}/w"}, "no NameNode there is the active one"),
            ({"HADOOP_USER_NAME": "nobody"}, "Permission denied"),
        ]
        for variables, words in faults:
            start = time.monotonic()
            done = lake.with_variables(**variables).run("doctor")
            assert (done.returncode, words in done.stdout) == (1, True), done.stdout + done.stderr
            assert time.monotonic() - start < 60


def test_kerberos_signs_in_with_a_keytab_and_is_named_when_it_cannot(tmp_path):
    with hadoop.kerberized() as (hdfs, variables):
        lake = Lake(tmp_path / "lake", {**variables, "VATN_WAREHOUSE": f"{hdfs.url}/secure"})
        lake.sql("CREATE TABLE t AS SELECT id FROM range(1000)")
        assert lake.query("SELECT sum(id) FROM t") == [(499_500,)]
        assert {hdfs.owner(path) for path in hdfs.files("/secure")} == {"vatn"}

        without_a_ticket = lake.with_variables(HADOOP_KERBEROS_PRINCIPAL="", HADOOP_KERBEROS_KEYTAB="")
        services = f"lake={','.join(hdfs.name_nodes())}"
        unaware = without_a_ticket.with_variables(HADOOP_CONF_DIR="", HADOOP_NAME_SERVICES=services)
        for wrong in (without_a_ticket, unaware):
            with pytest.raises(VatnError, match="cannot sign in to HDFS with Kerberos"):
                wrong.query("SELECT sum(id) FROM t")
