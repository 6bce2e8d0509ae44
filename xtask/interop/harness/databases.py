"""PostgreSQL, MySQL and MongoDB, each of which can stop and come back on the same port with the same data."""

import contextlib
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import psycopg
import pymongo
import pymysql
from pymysql.constants import CLIENT

from interop.harness.environment import tool
from interop.harness.servers import free_port, serve

USER = "vatn"


class Process:
    """A server's process, while there is one."""

    def __init__(self, serving: Callable[[], AbstractContextManager[object]]) -> None:
        self._serving = serving
        self._running = contextlib.ExitStack()

    def start(self) -> None:
        self._running.enter_context(self._serving())

    def stop(self) -> None:
        self._running.close()

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()


@dataclass(frozen=True)
class Database:
    """One database of a server, as its superuser reaches it."""

    process: Process
    port: int
    password: str
    name: str

    def fresh(self) -> Self:
        """An empty database on the same server."""
        other = replace(self, name=f"db_{secrets.token_hex(4)}")
        self._create(other.name)
        return other

    def _create(self, name: str) -> None:
        raise NotImplementedError

    def _url(self, scheme: str) -> str:
        return f"{scheme}://{USER}:{self.password}@127.0.0.1:{self.port}/{self.name}"


class Postgres(Database):
    @property
    def url(self) -> str:
        return self._url("postgres")

    def connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, script: str) -> list[str]:
        """Runs a script in psql, and returns the lines of its rows."""
        psql = [str(tool("postgresql") / "bin/psql"), self.url, "--no-psqlrc", "--set=ON_ERROR_STOP=1"]
        psql += ["--quiet", "--tuples-only", "--no-align", "--file=-"]
        done = subprocess.run(psql, input=script, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise OSError(done.stderr)
        return done.stdout.splitlines()

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            return connection.execute(statement.encode()).fetchall()

    def _create(self, name: str) -> None:
        self.sql(f"CREATE DATABASE {name}")


class Mysql(Database):
    @property
    def url(self) -> str:
        return self._url("mysql")

    def connect(self) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        # Without TLS, PyMySQL would need a library for RSA to send the password.
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user=USER,
            password=self.password,
            database=self.name,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            ssl={"check_hostname": False},
        )

    def sql(self, script: str) -> list[tuple[Any, ...]]:
        """Runs a script, and returns the rows of all its statements."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(script)
            rows = list(cursor.fetchall())
            while cursor.nextset():
                rows += cursor.fetchall()
            return rows

    query = sql

    def _create(self, name: str) -> None:
        self.sql(f"CREATE DATABASE {name}")


class Mongodb(Database):
    @property
    def url(self) -> str:
        return f"{self._url('mongodb')}?authSource=admin&directConnection=true"

    def connect(self) -> pymongo.MongoClient[dict[str, Any]]:
        return pymongo.MongoClient(self.url, tz_aware=True, uuidRepresentation="standard")

    def _create(self, name: str) -> None:
        """A database comes with its first collection."""


def _listens(port: int) -> None:
    socket.create_connection(("127.0.0.1", port)).close()


@functools.cache
def _postgres_for_anyone() -> tempfile.TemporaryDirectory[str]:
    """A copy of the programs, since no other user can enter root's cache. It goes when this process ends."""
    copy = tempfile.TemporaryDirectory(prefix="vatn-postgres-")
    Path(copy.name).chmod(0o755)
    clone = ["micromamba", "create", "--quiet", "--yes", "--clone", str(tool("postgresql"))]
    clone += ["--override-channels", "--channel", "conda-forge", "--prefix", f"{copy.name}/programs"]
    subprocess.run(clone, check=True)
    return copy


@contextlib.contextmanager
def postgres(*settings: str) -> Iterator[Postgres]:
    """With logical replication, unless the settings, each `name=value`, say otherwise."""
    with tempfile.TemporaryDirectory(prefix="vatn-postgres-") as name:
        folder, programs, port = Path(name), tool("postgresql"), free_port()
        options: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:
            # PostgreSQL does not run as root.
            programs = Path(_postgres_for_anyone().name, "programs")
            shutil.chown(folder, "nobody")
            options |= {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid, "extra_groups": []}
        command = [str(programs / "bin/postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        for setting in ("wal_level=logical", "max_replication_slots=100", "max_wal_senders=30", *settings):
            command += ["-c", setting]
        process = Process(lambda: serve(command, {}, lambda: server.sql("SELECT 1"), **options))
        server: Postgres = Postgres(process, port, secrets.token_hex(16), "postgres")
        (folder / "password").write_text(server.password)
        initdb = [str(programs / "bin/initdb"), "data", f"--username={USER}", "--pwfile=password"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **options)
        with process.running():
            yield server


@contextlib.contextmanager
def mysql(*flags: str) -> Iterator[Mysql]:
    """With GTIDs and a binlog of whole rows and their metadata, unless the flags say otherwise."""
    with tempfile.TemporaryDirectory(prefix="vatn-mysql-") as folder:
        port = free_port()
        mysqld = [str(tool("mysql") / "bin/mysqld"), "--no-defaults", f"--datadir={folder}/data"]
        mysqld += [f"--user={pwd.getpwuid(os.geteuid()).pw_name}", "--innodb-redo-log-capacity=32M"]
        command = [*mysqld, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        command += ["--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
        command += ["--binlog-row-metadata=FULL", *flags]

        def probe() -> None:
            try:
                server.sql("SELECT 1")
            except pymysql.OperationalError as error:
                raise OSError(error) from error

        process = Process(lambda: serve(command, {}, probe, signal.SIGTERM))
        server: Mysql = Mysql(process, port, secrets.token_hex(16), "mysql")
        Path(folder, "user.sql").write_text(
            f"CREATE USER {USER} IDENTIFIED BY '{server.password}';\n"
            f"GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;\n"
            "ALTER USER root@localhost ACCOUNT LOCK;\n"
        )
        initialize = [*mysqld, "--initialize-insecure", f"--init-file={folder}/user.sql"]
        done = subprocess.run(initialize, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"cannot make MySQL's folder:\n{done.stderr}")
        with process.running():
            yield server


@contextlib.contextmanager
def mongodb(*, is_replica_set: bool = True) -> Iterator[Mongodb]:
    """A replica set of one, which has snapshot reads, or a standalone server."""
    with tempfile.TemporaryDirectory(prefix="vatn-mongodb-") as folder:
        port, key = free_port(), Path(folder, "key")
        key.touch(0o600)
        key.write_text(secrets.token_hex(16))
        command = [str(tool("mongodb") / "bin/mongod"), "--dbpath", folder, "--nounixsocket", "--auth"]
        command += ["--bind_ip", "127.0.0.1", "--port", str(port), "--wiredTigerCacheSizeGB", "0.25"]
        command += ["--replSet", "one", "--keyFile", str(key)] if is_replica_set else []
        process = Process(lambda: serve(command, {}, lambda: _listens(port), signal.SIGTERM))
        server = Mongodb(process, port, secrets.token_hex(16), "admin")
        with process.running():
            # Until there is a user, the server lets loopback set it up.
            first: pymongo.MongoClient[dict[str, Any]]
            with pymongo.MongoClient("127.0.0.1", port, directConnection=True) as first:
                if is_replica_set:
                    members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
                    first.admin.command("replSetInitiate", {"_id": "one", "members": members})
                while not (hello := first.admin.command("hello"))["isWritablePrimary"]:
                    first.admin.command("hello", topologyVersion=hello["topologyVersion"], maxAwaitTimeMS=200)
                first.admin.command("createUser", USER, pwd=server.password, roles=["root"])
            yield server
