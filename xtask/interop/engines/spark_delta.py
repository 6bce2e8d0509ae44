"""Spark with Delta Lake. Its extension is chosen at the start, so each call has its own process and JVM."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from interop.engines.spark import SETTINGS
from interop.harness.cli import PATIENCE_SECONDS
from interop.harness.environment import WORKSPACE, tool


def run(folder: Path, *statements: str) -> list[list[tuple[Any, ...]]]:
    """The rows of each statement. Values that JSON has no type for come as text."""
    settings = {
        **{name: value for name, value in SETTINGS.items() if value != "peer" and ".peer" not in name},
        "spark.jars": ",".join(sorted(str(jar) for jar in tool("delta-spark").glob("*.jar"))),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.local.dir": str(folder / "scratch"),
    }
    variables = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(WORKSPACE / "xtask"), "TZ": "UTC"}
    answer = folder / "answer.json"
    subprocess.run(
        [sys.executable, "-m", __name__, str(answer)],
        input=json.dumps([settings, statements]),
        cwd=folder,
        env=variables,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
        check=True,
    )
    results = json.loads(answer.read_text())
    if failures := [result for result in results if isinstance(result, str)]:
        raise RuntimeError("\n".join(failures))
    return [[tuple(row) for row in rows] for rows in results]


def _rows_or_error(session: SparkSession, statement: str) -> list[list[Any]] | str:
    try:
        return [list(row) for row in session.sql(statement).collect()]
    except Exception as error:
        return f"{statement}: {str(error)[:2000]}"


def _main() -> None:
    settings, statements = json.load(sys.stdin)
    session = SparkSession.builder.config(map=settings).getOrCreate()
    results = [_rows_or_error(session, statement) for statement in statements]
    Path(sys.argv[1]).write_text(json.dumps(results, default=str))
    session.stop()


if __name__ == "__main__":
    _main()
