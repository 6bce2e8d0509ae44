"""Flink SQL with Iceberg's connector. Each job runs on a mini cluster of its own."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interop.harness import jvm
from interop.harness.cli import with_options

_SETTINGS = {
    "parallelism.default": "2",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    # A restart would hide the failure that caused it.
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
}


@dataclass(frozen=True)
class Job:
    """A streaming job, whose checkpoints outlive it."""

    _java: Any
    _result: Any
    _folder: Path

    def _client(self) -> Any:
        return self._result.getJobClient().get()

    def check(self) -> None:
        """Raises what made the job fail, if it has."""
        outcome = self._client().getJobExecutionResult()
        if outcome.isDone():
            outcome.get()

    def _wait(self) -> None:
        outcome = self._client().getJobExecutionResult()
        # A cancelled job's `get` throws, and PySpark, once loaded, takes every Java exception for its own.
        while not outcome.isDone():
            time.sleep(0.05)

    def cancel(self) -> Path:
        """Ends the job between checkpoints, as a crash would, and returns the last one that it completed."""
        self._client().cancel().get()
        self._wait()
        completed = (self._folder / str(self._client().getJobID().toString())).glob("chk-*/_metadata")
        return max((file.parent for file in completed), key=lambda path: int(path.name.removeprefix("chk-")))

    def stop(self) -> Path:
        """Commits all that the job has read, ends it, and returns its savepoint."""
        canonical = self._java.jvm.org.apache.flink.core.execution.SavepointFormatType.CANONICAL
        savepoint = self._client().stopWithSavepoint(False, self._folder.as_uri(), canonical).get()
        self._wait()
        return Path(savepoint.removeprefix("file:"))


class Flink:
    def __init__(self, java: Any, folder: Path, catalog: Mapping[str, str]) -> None:
        self._java = java
        self._folder = folder
        self._catalog = (
            f"CREATE CATALOG lake {with_options({'type': 'iceberg', 'catalog-type': 'rest', **catalog})}"
        )

    @property
    def pid(self) -> int:
        return int(self._java.java_process.pid)

    def _run(self, settings: Mapping[str, str], statements: tuple[str, ...]) -> Any:
        flink = self._java.jvm.org.apache.flink
        configuration = flink.configuration.Configuration.fromMap({**_SETTINGS, **settings})
        tables = flink.table.api.TableEnvironment.create(configuration)
        for statement in (self._catalog, *statements[:-1]):
            getattr(tables.executeSql(statement), "await")()
        return tables.executeSql(statements[-1])

    def batch(self, *statements: str) -> list[tuple[Any, ...]]:
        """Runs the statements to their end, and returns the rows of the last."""
        rows = self._run({"execution.runtime-mode": "batch"}, statements).collect()
        return [tuple(row.getField(place) for place in range(row.getArity())) for row in _drained(rows)]

    def start(self, settings: Mapping[str, str], *statements: str) -> Job:
        """Runs the statements, and returns while the last one goes on."""
        checkpoints = {
            "execution.checkpointing.interval": "1s",
            "execution.checkpointing.dir": self._folder.as_uri(),
            "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
        }
        return Job(self._java, self._run({**checkpoints, **settings}, statements), self._folder)

    def stream(self, *statements: str, resume_from: Path | None = None) -> Job:
        """The same, with a pause between checkpoints."""
        settings = {"execution.checkpointing.min-pause": "500ms"}
        if resume_from:
            settings["execution.state-recovery.path"] = resume_from.as_uri()
        return self.start(settings, *statements)


def _drained(iterator: Any) -> Iterator[Any]:
    """py4j's own loop would take a failed job for the end of its rows."""
    while iterator.hasNext():
        yield next(iterator)


@contextlib.contextmanager
def flink(
    folder: Path,
    catalog: Mapping[str, str],
    tuning: Sequence[str] = jvm.OPTIONS,
    more_jars: Sequence[Path] = (),
) -> Iterator[Flink]:
    """`catalog` has the properties of the catalog `lake`, which by default is a REST catalog."""
    opened = (f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "nio", "util"))
    with jvm.gateway("flink", *opened, tuning=tuning, more_jars=more_jars) as java:
        yield Flink(java, folder, catalog)
