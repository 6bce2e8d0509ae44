"""Spark on a Hive Metastore: its own tables are `db.table`, and Iceberg's `ice.db.table`.

It has its own process and JVM, since Hive support is chosen at the start. They talk in lines of JSON.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from interop.engines.spark import SETTINGS
from interop.harness.environment import WORKSPACE, tool
from interop.harness.metastore import Metastore

# The JVM may print too.
_MARK = "answer: "


class SparkError(Exception):
    pass


class HiveSpark:
    """For one thread at a time."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def ask(self, action: str, *arguments: object) -> Any:
        """Calls a method of `_Peer`, in the other process."""
        print(json.dumps([action, arguments]), file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            if _MARK in line:
                error, result = json.loads(line.partition(_MARK)[2])
                if error:
                    raise SparkError(f"{action} {arguments}\n{error}")
                return result
        raise SparkError(f"Spark exited with {self._process.wait()}")

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """Values that JSON has no type for come as text."""
        return [tuple(row) for row in self.ask("sql", statement)]

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.ask("sql", statement)


class _Peer:
    def start(self, settings: dict[str, Any]) -> None:
        self._session = SparkSession.builder.config(map=settings).getOrCreate()
        java: Any = self._session._jvm
        self._java, hive = java, java.org.apache.hadoop.hive
        conf = hive.conf.HiveConf()
        conf.set("hive.metastore.uris", settings["spark.hadoop.hive.metastore.uris"])
        self._api, self._client = hive.metastore.api, hive.metastore.HiveMetaStoreClient(conf)

    def _list(self, *items: Any) -> Any:
        made = self._java.java.util.ArrayList()
        for item in items:
            made.add(item)
        return made

    def sql(self, statement: str) -> list[list[Any]]:
        return [list(row) for row in self._session.sql(statement).collect()]

    def register(
        self,
        name: str,
        location: str,
        input_format: str,
        parameters: Mapping[str, str],
        serde: Mapping[str, str],
    ) -> None:
        """Makes a record as Delta's and Hudi's own tools would, whose classes are not here."""
        info, storage, table = self._api.SerDeInfo(), self._api.StorageDescriptor(), self._api.Table()
        info.setSerializationLib("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe")
        for key, value in serde.items():
            info.putToParameters(key, value)
        storage.setSerdeInfo(info)
        storage.setCols(self._list(self._api.FieldSchema("col", "array<string>", "")))
        storage.setLocation(location)
        storage.setInputFormat(input_format)
        database, _, last = name.partition(".")
        table.setDbName(database)
        table.setTableName(last)
        table.setTableType("EXTERNAL_TABLE")
        table.setSd(storage)
        table.setPartitionKeys(self._list())
        for key, value in {"EXTERNAL": "TRUE", **parameters}.items():
            table.putToParameters(key, value)
        self._client.createTable(table)

    def store_as_parquet(self, name: str, partition: str) -> None:
        """What Hive's `SET FILEFORMAT` does, which Spark lacks."""
        database, _, last = name.partition(".")
        record = self._client.getPartition(database, last, partition)
        package = "org.apache.hadoop.hive.ql.io.parquet"
        record.getSd().setInputFormat(f"{package}.MapredParquetInputFormat")
        record.getSd().getSerdeInfo().setSerializationLib(f"{package}.serde.ParquetHiveSerDe")
        self._client.alter_partition(database, last, record)

    def parameters(self, name: str) -> dict[str, str]:
        return dict(self._client.getTable(*name.split(".")).getParameters())

    def lock(self, name: str) -> int:
        database, _, last = name.partition(".")
        part = self._api.LockComponent(self._api.LockType.EXCLUSIVE, self._api.LockLevel.TABLE, database)
        part.setTablename(last)
        return int(self._client.lock(self._api.LockRequest(self._list(part), "spark", "here")).getLockid())

    def unlock(self, lock: int) -> None:
        self._client.unlock(lock)

    def count_locks(self) -> int:
        return int(self._client.showLocks(self._api.ShowLocksRequest()).getLocksSize())


@contextlib.contextmanager
def hive_spark(
    folder: Path, metastore: Metastore, more: Mapping[str, str] | None = None
) -> Iterator[HiveSpark]:
    catalog = {"type": "hive", "uri": metastore.uri, "cache-enabled": "false"}
    hadoop = {
        **metastore.properties,
        "hive.metastore.uris": metastore.uri,
        "hive.exec.scratchdir": (folder / "hive").as_uri(),
        "hive.exec.dynamic.partition.mode": "nonstrict",
    }
    settings = {
        **{name: value for name, value in SETTINGS.items() if value != "peer" and ".peer" not in name},
        **{f"spark.sql.catalog.ice.{name}": value for name, value in catalog.items()},
        **{f"spark.hadoop.{name}": value for name, value in hadoop.items()},
        "spark.sql.catalog.ice": SETTINGS["spark.sql.catalog.peer"],
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": metastore.warehouse,
        "spark.driver.extraClassPath": str(tool("jars") / "*"),
        "spark.local.dir": str(folder / "scratch"),
        **(more or {}),
    }
    settings["spark.driver.extraJavaOptions"] += f" -Djava.io.tmpdir={folder}"
    variables = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    variables |= {
        **metastore.variables,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYTHONPATH": str(WORKSPACE / "xtask"),
    }
    # It ends when its input does, and its JVM with it.
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder,
        env=variables,
        encoding="utf-8",
    ) as process:
        try:
            spark = HiveSpark(process)
            spark.ask("start", settings)
            yield spark
        finally:
            process.kill()


def _main() -> None:
    peer = _Peer()
    for line in sys.stdin:
        action, arguments = json.loads(line)
        answer: tuple[str | None, Any]
        try:
            answer = None, getattr(peer, action)(*arguments)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"[:8000], None
        print(_MARK + json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    _main()
