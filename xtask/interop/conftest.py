"""Servers and peers start when a test first asks for them, and stop when the run ends."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from interop.engines import spark as spark_engine
from interop.engines.duckdb import DuckDb
from interop.engines.pyiceberg import PyIceberg
from interop.harness import broker, databases, environment, hadoop, servers
from interop.harness.catalog import Account, configured
from interop.harness.cli import Lake
from interop.harness.cluster import Cluster, clustered
from interop.harness.served import Served, served


def pytest_configure() -> None:
    environment.isolate()
    environment.unwind_on_signals()


@pytest.fixture(scope="session")
def fixtures() -> Path:
    return environment.fixtures_folder() or pytest.skip("VATN_FIXTURES is not set")


@pytest.fixture(scope="session")
def minio() -> Iterator[servers.Minio]:
    with servers.minio() as server:
        yield server


@pytest.fixture(scope="session")
def azurite() -> Iterator[servers.Azurite]:
    with servers.azurite() as server:
        yield server


@pytest.fixture(scope="session")
def hdfs() -> Iterator[hadoop.Hdfs]:
    with hadoop.hdfs() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres() -> Iterator[databases.Postgres]:
    with databases.postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def mysql() -> Iterator[databases.Mysql]:
    with databases.mysql() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb() -> Iterator[databases.Mongodb]:
    with databases.mongodb() as server:
        yield server


@pytest.fixture(scope="session")
def kafka() -> Iterator[broker.Kafka]:
    with broker.kafka() as server:
        yield server


@pytest.fixture(scope="session")
def new_lake(tmp_path_factory: pytest.TempPathFactory, minio: servers.Minio) -> Callable[[str], Lake]:
    """Makes an empty lake, whose warehouse is in its `folder` or on MinIO under a URL scheme such as `s3`."""

    def make(store: str) -> Lake:
        folder = tmp_path_factory.mktemp("lake")
        if store == "folder":
            return Lake(folder)
        warehouse = f"{store}://{minio.bucket}/{folder.name}"
        return Lake(folder, {**minio.variables(), "VATN_WAREHOUSE": warehouse})

    return make


@pytest.fixture(scope="session")
def new_cluster(
    new_lake: Callable[[str], Lake], postgres: databases.Postgres
) -> Callable[..., contextlib.AbstractContextManager[Cluster]]:
    """`with new_cluster(3, *flags)` serves a new lake on MinIO and PostgreSQL, with three workers."""

    def make(workers: int, *flags: str) -> contextlib.AbstractContextManager[Cluster]:
        lake = new_lake("s3").with_variables(VATN_CATALOG_URL=postgres.fresh().url)
        return clustered(configured(lake, "[maintenance]\nenabled = false"), workers, *flags)

    return make


@pytest.fixture(scope="module")
def lake_settings() -> str:
    """The `vatn.toml` of the lake behind `account`. A suite may have its own."""
    return "[maintenance]\nenabled = false\n"


@pytest.fixture(scope="module")
def account(new_lake: Callable[[str], Lake], lake_settings: str) -> Iterator[Account]:
    """A user who may do all with the tables of a served lake on MinIO, but is no administrator."""
    with served(configured(new_lake("s3"), lake_settings)) as server:
        server.sql("CREATE DATABASE db")
        yield Account.create(server, "engine", "ALL ON LAKE")


@pytest.fixture(scope="session")
def pyiceberg(tmp_path_factory: pytest.TempPathFactory, minio: servers.Minio) -> PyIceberg:
    return PyIceberg(tmp_path_factory.mktemp("pyiceberg"), minio)


@pytest.fixture(scope="session")
def duckdb(minio: servers.Minio) -> DuckDb:
    return DuckDb(minio)


@pytest.fixture(scope="session")
def spark(tmp_path_factory: pytest.TempPathFactory, minio: servers.Minio) -> Iterator[spark_engine.Spark]:
    with spark_engine.spark(tmp_path_factory.mktemp("spark"), minio) as engine:
        yield engine


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    """A served lake in a folder, which no maintenance changes. Suites that need another override it."""
    lake = configured(Lake(tmp_path_factory.mktemp("lake")), "[maintenance]\nenabled = false")
    with served(lake) as running:
        yield running
