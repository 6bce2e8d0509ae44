"""`cargo xtask bench`. A wrong answer fails the run; a missed target is reported."""

import argparse
import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import (
    commits,
    compact,
    console,
    count,
    deletes,
    external,
    governance,
    jobs,
    load,
    lookups,
    merge,
    migration,
    planning,
    queries,
    refresh,
    server,
    upsert,
)
from bench.measure import BenchError, Options
from interop.harness import environment
from interop.harness.cli import VatnError


def _late(module: str, function: str) -> Callable[[Options], None]:
    """For the last ones, whose clients would add to the peak memory of every child that follows."""
    return lambda options: getattr(importlib.import_module(f"bench.{module}"), function)(options)


BENCHMARKS = {
    "tpch": queries.tpch,
    "tpch-pyiceberg": queries.tpch_by_pyiceberg,
    "tpch-external": external.run,
    "tpcds": queries.tpcds,
    "load": load.run,
    "merge": merge.run,
    "deletes": deletes.run,
    "compact": compact.run,
    "planning": planning.run,
    "migration": migration.run,
    "lookups": lookups.run,
    "count": count.run,
    "commits": commits.run,
    "server": server.run,
    "console": console.run,
    "upsert": upsert.run,
    "refresh": refresh.run,
    "jobs": jobs.run,
    "scale": queries.scale,
    "memory": queries.memory,
    "policies": governance.policies,
    "checks": governance.checks,
    "cluster": _late("cluster", "run"),
    "cache": _late("cache", "run"),
    "copy": _late("mirror", "copy"),
    "cdc": _late("mirror", "cdc"),
    "kafka": _late("kafka", "run"),
}
PEERS = ("DuckDB", "DataFusion", "Spark", "delta-rs", "PyIceberg", "Flink")


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: each in turn")
    parser.add_argument("--scale", type=float, default=1, help="the size of the data (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="rounds, of which the median counts (default: 3)")
    parser.add_argument("--without", action="append", default=[], choices=PEERS, help="a peer to leave out")
    parser.add_argument("--baseline", type=Path, help="for policies: a vatn from before the audit log")
    args = parser.parse_args()
    if args.scale <= 0 or args.runs <= 0:
        parser.error("--scale and --runs must be above zero")
    for name in set(args.names) - set(BENCHMARKS):
        parser.error(f"{name} is not a benchmark; they are {', '.join(BENCHMARKS)}")

    environment.isolate()
    environment.unwind_on_signals()
    environment.cached("bench").mkdir(exist_ok=True)
    print(f"measuring {environment.binary()}")
    for name in args.names or BENCHMARKS:
        print(f"\n{name}: scale {args.scale:g}, median of {args.runs}, {os.cpu_count()} cores", flush=True)
        # In the cache rather than the system's temporary folder, which may be held in memory.
        with tempfile.TemporaryDirectory(dir=environment.cached("bench")) as scratch:
            options = Options(args.scale, args.runs, Path(scratch), frozenset(args.without), args.baseline)
            BENCHMARKS[name](options)


try:
    main()
except (BenchError, VatnError) as error:
    sys.exit(f"error: {error}")
