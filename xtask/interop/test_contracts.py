"""The workspace's own Rust tests that need a server."""

import os
import re
import subprocess

import pytest

from interop.harness.environment import WORKSPACE


def cargo_test(variables, binary, *arguments):
    """Returns how many tests passed."""
    command = ["cargo", "test", "--workspace", "--test", binary, "--", *arguments]
    done = subprocess.run(
        command, cwd=WORKSPACE, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.findall(r"test result: ok\. (\d+) passed", done.stdout)[-1])


def assert_store_keeps_the_contract(variables):
    assert cargo_test(variables, "storage", "--ignored", "an_object_store") == 1


def test_s3_keeps_the_storage_contract(minio):
    assert_store_keeps_the_contract({**minio.variables(), "VATN_TEST_STORE": f"s3://{minio.bucket}/contract"})


@pytest.mark.full
def test_azure_keeps_the_storage_contract(azurite):
    assert_store_keeps_the_contract(
        {**azurite.variables(), "VATN_TEST_STORE": f"az://{azurite.container}/contract"}
    )


@pytest.mark.full
def test_hdfs_keeps_the_storage_contract(hdfs):
    assert_store_keeps_the_contract({**hdfs.variables(), "VATN_TEST_STORE": f"{hdfs.url}/contract"})


@pytest.mark.parametrize(
    "tests",
    [
        pytest.param(["catalog"], id="catalog"),
        pytest.param(
            ["cli", "sql_files", "model", "pruning", "parameters"], id="sql", marks=pytest.mark.full
        ),
    ],
)
def test_postgresql_passes_the_tests_that_sqlite_does(postgres, tests):
    database = postgres.fresh()
    assert cargo_test({"VATN_TEST_CATALOG_URL": database.url}, *tests) > 0
    assert database.sql("SELECT 1 FROM pg_tables WHERE tablename = 'commits'"), "they ran on SQLite"
