"""A Spark job with OpenLineage's listener. It has its own JVM, since listeners are set at the start."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import SparkSession

from interop.engines.spark import SETTINGS
from interop.harness.catalog import Account
from interop.harness.cli import PATIENCE_SECONDS
from interop.harness.environment import WORKSPACE, tool


def run_reporting(account: Account, folder: Path, statements: Sequence[str]) -> None:
    """Runs statements on the account's lake, and returns once their events have been sent to its server."""
    catalog = {"type": "rest", **account.java_properties()}
    settings = {
        **{name: value for name, value in SETTINGS.items() if ".peer" not in name},
        **{f"spark.sql.catalog.lake.{name}": value for name, value in catalog.items()},
        "spark.sql.catalog.lake": SETTINGS["spark.sql.catalog.peer"],
        "spark.sql.defaultCatalog": "lake",
        "spark.driver.extraClassPath": f"{tool('jars') / '*'}:{tool('openlineage') / '*'}",
        "spark.sql.warehouse.dir": str(folder / "unused"),
        "spark.local.dir": str(folder / "scratch"),
        "spark.app.name": "nightly",
        "spark.extraListeners": "io.openlineage.spark.agent.OpenLineageSparkListener",
        "spark.openlineage.namespace": "spark",
        "spark.openlineage.transport.type": "http",
        "spark.openlineage.transport.url": account.server.url,
        "spark.openlineage.transport.timeoutInMillis": str(PATIENCE_SECONDS * 1000),
        "spark.openlineage.transport.auth.type": "api_key",
        "spark.openlineage.transport.auth.apiKey": account.token,
    }
    variables = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(WORKSPACE / "xtask")}
    subprocess.run(
        [sys.executable, "-m", __name__],
        input=json.dumps([settings, list(statements)]),
        cwd=folder,
        env=variables,
        encoding="utf-8",
        timeout=PATIENCE_SECONDS,
        check=True,
    )


def _main() -> None:
    settings, statements = json.load(sys.stdin)
    session = SparkSession.builder.config(map=settings).getOrCreate()
    for statement in statements:
        session.sql(statement)
        # The listener looks at a table when it gets to the event, which may be long after the statement.
        session.sparkContext._jsc.sc().listenerBus().waitUntilEmpty(PATIENCE_SECONDS * 1000)
    session.stop()


if __name__ == "__main__":
    _main()
