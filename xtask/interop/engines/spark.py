"""One local Spark session with Iceberg's runtime, and a Hadoop catalog named `peer`."""

import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiceberg.schema import Schema
from pyspark import SparkContext
from pyspark.sql import SparkSession

from interop.engines.pyiceberg import partition_spec
from interop.engines.vatn import values_clause
from interop.harness import jvm
from interop.harness.cli import Row, text
from interop.harness.contract import Case, Table
from interop.harness.environment import tool
from interop.harness.filters import Filter
from interop.harness.servers import Minio

SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.defaultCatalog": "peer",
    "spark.sql.catalog.peer": "org.apache.iceberg.spark.SparkCatalog",
    # Tables of a dozen rows: compiling and shuffling would cost more than they save.
    "spark.driver.extraJavaOptions": " ".join(jvm.OPTIONS),
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.shuffle.partitions": "1",
}


class Spark:
    name = "spark"

    def __init__(self, session: SparkSession, catalog: str = "peer") -> None:
        self.session = session
        java: Any = session._jvm
        self._iceberg = java.org.apache.iceberg
        self._catalog = self._iceberg.spark.Spark3Util.loadIcebergCatalog(session._jsparkSession, catalog)
        self._numbers = itertools.count()

    def attached(self, properties: Mapping[str, str]) -> "Spark":
        """Another session in the same JVM, whose default catalog is a REST catalog named `lake`."""
        session = self.session.newSession()
        session.conf.set("spark.sql.catalog.lake", SETTINGS["spark.sql.catalog.peer"])
        for name, value in {"type": "rest", **properties}.items():
            session.conf.set(f"spark.sql.catalog.lake.{name}", value)
        session.conf.set("spark.sql.defaultCatalog", "lake")
        # Only a statement loads a catalog with the settings of its own session.
        session.sql("SHOW NAMESPACES")
        return Spark(session, "lake")

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.session.sql(statement).collect()]

    def sql(self, statement: str) -> list[Row]:
        rows: list[Row] = self.session.sql(statement).toArrow().to_pylist()
        return rows

    def _identifier(self, name: str) -> Any:
        return self._iceberg.catalog.TableIdentifier.parse(name)

    def after(self, name: str, schema: Schema, *statements: str) -> Table:
        """The table `namespace.name` as it is once the statements have run."""
        for statement in statements:
            self.session.sql(statement)
        operations = self._catalog.loadTable(self._identifier(name)).operations()
        return Table(operations.current().metadataFileLocation(), schema)

    def write(self, case: Case, version: int = 2, properties: Mapping[str, str] | None = None) -> Table:
        # Through Iceberg's Java API, because Spark's SQL cannot declare UUID, FIXED or void.
        name = f"db.{case.name}_v{version}"
        schema = self._iceberg.SchemaParser.fromJson(case.schema.model_dump_json())
        spec = self._iceberg.PartitionSpecParser.fromJson(schema, partition_spec(case).model_dump_json())
        builder = self._catalog.buildTable(self._identifier(name), schema).withPartitionSpec(spec)
        for key, value in {"format-version": str(version), **(properties or {})}.items():
            builder.withProperty(key, value)
        builder.create()
        inserts = (f"INSERT INTO {name} {values_clause(case.schema, batch)}" for batch in case.batches)
        return self.after(name, case.schema, *inserts)

    def register(self, table: Table) -> str:
        """Gives the table a name in Spark's catalog."""
        name = f"registered.t{next(self._numbers)}"
        self.session.sql(f"CALL system.register_table({text(name)}, {text(table.metadata)})")
        return name

    def read(self, table: Table, filters: Sequence[Filter | None]) -> list[list[Row]]:
        name = self.register(table)
        source = name if table.snapshot is None else f"{name} VERSION AS OF {table.snapshot}"
        # One job for all the filters, in which each still has a scan of its own to prune.
        selects = (
            f"SELECT {number} AS scan, * FROM {source} WHERE {scan.sql(table.schema) if scan else 'true'}"
            for number, scan in enumerate(filters)
        )
        results: list[list[Row]] = [[] for _ in filters]
        for row in self.sql(" UNION ALL ".join(selects)):
            results[row.pop("scan")].append(row)
        return results


@contextlib.contextmanager
def spark(folder: Path, minio: Minio) -> Iterator[Spark]:
    os.environ.pop("SPARK_HOME", None)
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    catalog = {
        "type": "hadoop",
        "warehouse": str(folder / "warehouse"),
        "io-impl": "org.apache.iceberg.io.ResolvingFileIO",
        **minio.iceberg_properties(),
    }
    settings: dict[str, Any] = {
        **SETTINGS,
        **{f"spark.sql.catalog.peer.{name}": value for name, value in catalog.items()},
        "spark.driver.extraClassPath": str(tool("jars") / "*"),
        "spark.sql.warehouse.dir": str(folder / "unused"),
        "spark.local.dir": str(folder / "scratch"),
    }
    settings["spark.driver.extraJavaOptions"] += f" -Djava.io.tmpdir={folder}"
    try:
        session = SparkSession.builder.config(map=settings).getOrCreate()
        # PySpark's own handler turns Ctrl-C into the failure of one test, and the run goes on.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session.sql("CREATE NAMESPACE registered")
        yield Spark(session)
    finally:
        # A JVM that is asked to stop while it starts can hang, and all its files are in `folder`.
        gateway: Any = SparkContext._gateway
        if gateway is not None:
            gateway.close()
            gateway.proc.kill()
            gateway.proc.wait()
