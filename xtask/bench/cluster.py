"""Two workers against one, each pinned to a core, and what distribution itself costs."""

import os
import re
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from bench import answers
from bench.data import Suite
from bench.measure import MIB, BenchError, Options, Round, Rounds, cpu_seconds
from bench.report import at_least, print_row, print_times
from interop.harness.cli import Lake
from interop.harness.cluster import Cluster, clustered
from interop.harness.served import Served

GROWTH = 10
# The queries of TPC-H that spend most of their time reading and filtering lineitem.
SCAN_HEAVY = (1, 6, 12, 14, 19)
LEAST_SPEEDUP = 1.7
FILES = 20_000
IN_SMALL_TASKS = "SET execution = 'cluster'; SET task_size = '64KB'"
SCAN = "SELECT sum(l_quantity) FROM lineitem"
SHUFFLE = "SELECT count(*) FROM (SELECT DISTINCT l_partkey, l_suppkey FROM lineitem)"
# For each statement, the slots of each of two workers. Many slots stand in for many workers.
COSTS = {
    "small": ("SELECT max(n_name) FROM nation", 1),
    "scan": (SCAN, 1),
    "wide scan": (SCAN, 100),
    "shuffle": (SHUFFLE, 1),
    "wide shuffle": (SHUFFLE, 100),
}


def _timed(server: Served, settings: str, queries: Sequence[str]) -> Round:
    seconds, rows = [], []
    for query in queries:
        started = time.perf_counter()
        rows.append([list(row) for row in server.query(f"{settings}; {query}")])
        seconds.append(time.perf_counter() - started)
    return Round(seconds, rows, [0] * len(queries))


def _totals(server: Served) -> list[float]:
    """The tasks that have ended, the bytes that they shuffled, and the server's own CPU time."""
    request = urllib.request.Request(
        f"{server.url}/metrics", headers={"Authorization": f"Bearer {server.token}"}
    )
    with urllib.request.urlopen(request) as response:
        page = response.read().decode()
    names = ("vatn_cluster_tasks_total", "vatn_cluster_shuffle_bytes_total")
    counts = [sum(map(float, re.findall(rf"^{name}\S* (\S+)", page, re.MULTILINE))) for name in names]
    return [*counts, cpu_seconds(server.process.pid)]


def _memory(server: Served, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024


def _print_cost(label: str, server: Served, query: str, right: object, runs: int) -> None:
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    idle, before = _memory(server, "VmRSS"), _totals(server)
    measured = _timed(server, IN_SMALL_TASKS, [query] * runs)
    tasks, shuffled, cpu = ((now - then) / runs for then, now in zip(before, _totals(server), strict=True))
    if measured.answers != [right] * runs:
        raise BenchError(f"workers answer {measured.answers} to {query}, and not {right}")
    seconds, grown = sum(measured.seconds) / runs, max(0, _memory(server, "VmHWM") - idle)
    figures = f"{seconds:.3f} s", f"{tasks:.0f}", f"{shuffled / MIB:.0f} MiB", f"{cpu:.3f} s"
    print_row(label, *figures, f"{grown / MIB:.0f} MiB")


def _print_costs(cluster: Cluster, options: Options) -> None:
    print_row("", "time", "tasks", "shuffled", "server's CPU", "its growth")
    for label, (query, slots) in COSTS.items():
        workers = [cluster.add_worker(f"--slots={slots}") for _ in range(2)]
        [right] = _timed(cluster.server, "SET execution = 'local'", [query]).answers
        _timed(cluster.server, IN_SMALL_TASKS, [query])
        _print_cost(label, cluster.server, query, right, options.runs)
        for worker in workers:
            worker.stop()
    # Once, by a server that has read none of the table's manifests.
    lake, columns = Lake(options.scratch / "files"), "".join(f", id AS c{n}" for n in range(1, 16))
    lake.sql(
        "CREATE TABLE one AS SELECT 1 AS c1",
        f"CREATE TABLE t PARTITIONED BY (id) AS SELECT id{columns} FROM range({FILES})",
    )
    with clustered(lake, 2) as other:
        _timed(other.server, IN_SMALL_TASKS, ["SELECT sum(c1 % 2) FROM one"])
        _print_cost(f"{FILES} files", other.server, "SELECT sum(c1 % 2) FROM t", [[FILES // 2]], 1)


def run(options: Options) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise BenchError("this needs two cores")
    suite = Suite("tpch", options.scale * GROWTH)
    queries = [query for n, query in enumerate(suite.queries(), 1) if n in SCAN_HEAVY]
    right = [answer for n, answer in enumerate(suite.answers(), 1) if n in SCAN_HEAVY]
    with clustered(suite.lake(), 0) as cluster:

        def on(workers: int) -> Round:
            started = [cluster.add_worker(wrapper=("taskset", "-c", str(core))) for core in cores[:workers]]
            settings = f"SET execution = '{'cluster' if workers else 'local'}'"
            # The first pass reads footers and warms the page cache.
            measured = _timed(cluster.server, settings, [*queries, *queries])[len(queries) :]
            for worker in started:
                worker.stop()
            return measured

        rounds: Rounds = options.interleaved(
            {"one worker": lambda: on(1), "two workers": lambda: on(2), "server alone": lambda: on(0)}
        )
        _print_costs(cluster, options)
    times = print_times(rounds, [f"query {number}" for number in SCAN_HEAVY])
    answers.check_all(rounds, right)
    at_least(LEAST_SPEEDUP, "times one worker's speed", sum(times["one worker"]) / sum(times["two workers"]))
