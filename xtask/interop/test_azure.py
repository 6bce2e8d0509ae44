"""A warehouse on Azure Blob Storage, played by Azurite."""

import base64
import socket

import pytest

from interop.harness import stores
from interop.harness.catalog import Account
from interop.harness.cli import Lake, VatnError
from interop.harness.served import served
from interop.harness.servers import files_under
from interop.harness.stores import assert_large_file_round_trip, assert_round_trip_and_purge

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    "root",
    [
        "az://{container}",
        "abfss://{container}@{account}.dfs.core.windows.net",
        "wasbs://{container}@{account}.blob.core.windows.net",
    ],
)
def test_a_table_is_written_read_and_purged(azurite, tmp_path, root):
    warehouse = f"{root.format(container=azurite.container, account=azurite.account)}/{tmp_path.name}"
    lake = Lake(tmp_path, {**azurite.variables(), "VATN_WAREHOUSE": warehouse})
    assert_round_trip_and_purge(lake, azurite.store(), f"{azurite.container}/{tmp_path.name}")


def test_a_large_file_arrives_whole(azurite, tmp_path):
    lake = Lake(
        tmp_path / "lake", {**azurite.variables(), "VATN_WAREHOUSE": f"az://{azurite.container}/large"}
    )
    assert_large_file_round_trip(lake, tmp_path)


@pytest.fixture
def prefix(azurite, tmp_path):
    return f"{azurite.container}/{tmp_path.name}"


@pytest.fixture
def lake(azurite, prefix, tmp_path):
    return Lake(tmp_path / "lake", {**azurite.variables(), "VATN_WAREHOUSE": f"az://{prefix}/warehouse"})


@pytest.fixture
def folder(azurite, prefix):
    store = azurite.store()

    def write(name, content):
        with store.open_output_stream(f"{prefix}/{name}", compression=None) as file:
            file.write(content)

    def read(name):
        with store.open_input_file(f"{prefix}/{name}") as file:
            return file.read()

    def names():
        return {path.removeprefix(f"{prefix}/") for path in files_under(store, prefix)}

    return stores.Folder(f"az://{prefix}", write, read, names)


def test_rows_change_and_maintenance_deletes_what_is_left_over(lake, folder):
    stores.assert_changes_and_maintenance(lake, folder)


def test_files_are_queried_loaded_and_exported(lake, folder):
    stores.assert_files_are_sources(lake, folder)


def test_a_replaced_file_is_never_served_from_the_cache(lake, folder):
    stores.assert_cache_is_never_stale(lake, folder)


def test_workers_read_and_write(lake):
    stores.assert_workers_read_and_write(lake)


def test_the_warehouse_is_closed_in_both_spellings(azurite, lake, folder, tmp_path):
    for name in ("warehouse/private.csv", "public.csv"):
        folder.write(name, b"n\n1\n")
    hadoops = f"abfss://{azurite.container}@{azurite.account}.dfs.core.windows.net/{tmp_path.name}"
    with served(lake) as server:
        token = Account.create(server, "ana", "READ FILES ON LAKE").token
        for url in (folder.url, hadoops):
            assert server.sql(f"SELECT n FROM read_csv('{url}/public.csv')", token=token) == [{"n": 1}]
            with pytest.raises(VatnError, match="only an administrator"):
                server.sql(f"SELECT n FROM read_csv('{url}/warehouse/private.csv')", token=token)
            with pytest.raises(VatnError, match="reads a backslash as a slash"):
                server.sql(rf"SELECT n FROM read_csv('{url}/warehouse\\private.csv')", token=token)


def test_a_pipe_loads_each_file_once(lake, folder):
    folder.write("in/a.csv", b"n\n1\n")
    lake.sql(
        f"CREATE PIPE p INTO t FROM FILES WITH ('path' = '{folder.url}/in', 'settle' = '0s')", "RUN PIPE p"
    )
    folder.write("in/b.csv", b"n\n2\n")
    lake.sql("RUN PIPE p", "RUN PIPE p")
    assert lake.query("SELECT n FROM t ORDER BY n") == [(1,), (2,)]


def test_a_wrong_key_container_or_endpoint_is_named(azurite, lake):
    wrong_key = base64.b64encode(b"w" * 32).decode()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        faults = [
            ({"AZURE_STORAGE_ACCOUNT_KEY": wrong_key}, "refused the credentials|check the key's rights"),
            ({"VATN_WAREHOUSE": "az://absent/w"}, "the bucket absent does not exist in Azure Storage"),
            (
                {"AZURITE_BLOB_STORAGE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"},
                "cannot reach Azure Storage",
            ),
        ]
        for variables, words in faults:
            with pytest.raises(VatnError, match=words) as refusal:
                lake.with_variables(**variables).sql("CREATE TABLE t AS SELECT 1 AS id")
            assert wrong_key not in refusal.value.stderr
            assert azurite.key not in refusal.value.stderr
