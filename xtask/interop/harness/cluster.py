"""A server that takes workers, and `vatn worker` children that join it."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from interop.harness.cli import PATIENCE_SECONDS, Lake
from interop.harness.served import Served, greeting, served


@dataclass
class Worker:
    name: str
    process: subprocess.Popen[str]
    # What it printed once it had joined: `shuffle` and `health`.
    addresses: Mapping[str, str]
    work_folder: Path
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text(encoding="utf-8")

    def stop(self) -> int:
        """Has it drain, and returns its exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Cluster:
    server: Served
    # Of a user who may join the cluster, and do nothing else.
    token: str
    folder: Path
    children: contextlib.ExitStack
    workers: list[Worker] = field(default_factory=list)

    @property
    def address(self) -> str:
        return self.server.addresses["cluster"]

    def add_worker(
        self,
        *flags: str | Path,
        name: str | None = None,
        variables: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> Worker:
        """Starts a worker, of one slot unless a flag says otherwise, and waits until it has joined.

        `wrapper` is a command that runs the rest, such as `taskset -c 0`. A refusal is a `VatnError`.
        """
        name = name or f"w{len(self.workers) + 1}"
        work_folder, log_file = self.folder / name, self.folder / f"{name}.log"
        words = [str(flag) for flag in flags]
        usual = {"--join": self.address, "--name": name, "--slots": "1", "--work-dir": str(work_folder)}
        named = {word.partition("=")[0] for word in words}
        words += [f"{flag}={value}" for flag, value in usual.items() if flag not in named]
        lake = self.server.lake
        # A worker has no catalog.
        of_store = {key: value for key, value in lake.variables.items() if key != "VATN_CATALOG_URL"}
        with log_file.open("w", encoding="utf-8") as log:
            process = subprocess.Popen(
                [*wrapper, *lake.command("worker", *words)],
                env={**os.environ, **of_store, "VATN_TOKEN": self.token, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )
        self.children.enter_context(process)
        self.children.callback(process.kill)
        # Stops the worker if this process dies without unwinding.
        watchdog = subprocess.Popen(["sh", "-c", f"read _; kill -9 {process.pid}"], stdin=subprocess.PIPE)
        self.children.enter_context(watchdog)
        self.children.callback(watchdog.kill)
        self.workers.append(Worker(name, process, greeting(process, log_file), work_folder, log_file))
        return self.workers[-1]

    def serve_again(self, *flags: str | Path) -> None:
        """Starts a new server where the last one, which must have ended, took workers."""
        again = served(self.server.lake, "--cluster-listen", self.address, *flags)
        self.server = self.children.enter_context(again)


@contextlib.contextmanager
def clustered(lake: Lake, workers: int, *flags: str | Path) -> Iterator[Cluster]:
    """Serves the lake with these further flags, and starts so many workers."""
    listen = () if "--cluster-listen" in flags else ("--cluster-listen", "127.0.0.1:0")
    with contextlib.ExitStack() as children:
        folder = Path(children.enter_context(tempfile.TemporaryDirectory(prefix="vatn-cluster-")))
        server = children.enter_context(served(lake, *listen, *flags))
        server.sql("CREATE USER IF NOT EXISTS workers; GRANT JOIN CLUSTER ON LAKE TO workers")
        cluster = Cluster(server, server.token_for("workers"), folder, children)
        for _ in range(workers):
            cluster.add_worker()
        yield cluster
