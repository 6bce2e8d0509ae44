"""TPC-H on MinIO, with 20 ms added to each request: cold, warm, and beside the same tables in a folder."""

import json
import math
from collections.abc import Sequence

from bench import answers, measure
from bench.data import Suite
from bench.measure import BenchError, Options, Round
from bench.report import at_least, at_most, print_times
from interop.harness import servers
from interop.harness.cli import Lake
from interop.harness.delay import delayed

DELAY_SECONDS = 0.020
LEAST_TIMES_COLD = 3.0
MOST_TIMES_LOCAL = 1.2
# A file that is read between warming the cache and the queries, to tell their requests apart.
MARK = "mark.csv"


def run(options: Options) -> None:
    suite = Suite("tpch", options.scale)
    queries, files, size = suite.queries(), suite.files(), f"{math.ceil(options.scale)}GB"
    with servers.minio() as minio, delayed(minio.address, DELAY_SECONDS) as proxy:
        settings = {**minio.variables(), "VATN_WAREHOUSE": f"s3://{minio.bucket}/lake"}
        local, remote = Lake(options.scratch / "local"), Lake(options.scratch / "remote", settings)
        for table, file in files.items():
            for lake in (local, remote):
                lake.load(file, f"default.{table}")
        settings = {**minio.variables(), "AWS_ENDPOINT_URL": proxy.url}
        store = "".join(f"{name.lower()} = {json.dumps(value)}\n" for name, value in settings.items())

        def through(cache: str, statements: Sequence[str]) -> Round:
            (remote.folder / "vatn.toml").write_text(f"[storage]\n{store}[cache]\n{cache}\n")
            return measure.vatn_sql(remote, statements)

        in_memory, on_disk = f"memory = '{size}'", f"memory = 0\ndir = 'cache'\nsize = '{size}'"
        warming, second = [f"CACHE TABLE {table}" for table in files], slice(-len(queries), None)
        with minio.store().open_output_stream(f"{minio.bucket}/{MARK}") as mark:
            mark.write(b"a\n1\n")

        def warm() -> Round:
            marking = f"FROM read_csv('s3://{minio.bucket}/{MARK}')"
            done = through(in_memory, [*warming, marking, *queries * 2])
            if MARK not in proxy.requests[-1]:
                raise BenchError(f"a warm query has asked the store: {proxy.requests[-1]}")
            return done[second]

        # Nothing is cached for a cold query, not even metadata, but its connections are open.
        cold = [statement for query in queries for statement in ("CLEAR CACHE", query)]
        rounds = options.interleaved(
            {
                "warm": warm,
                "cold": lambda: through(in_memory, cold)[1::2],
                "local": lambda: measure.vatn_sql(local, queries * 2)[second],
            }
        )
        # Once, in a new process, with no memory for blocks.
        through(on_disk, warming)
        rounds["disk"] = [through(on_disk, queries * 2)[second]]
        totals = {name: sum(times) for name, times in print_times(rounds).items()}
        answers.check_all(rounds, suite.answers())
        print(f"all {len(queries)} answers are right in every round, and no warm query has asked the store")
    at_least(LEAST_TIMES_COLD, "times as fast warm as cold", totals["cold"] / totals["warm"])
    at_most(MOST_TIMES_LOCAL, "times the local total, warm", totals["warm"] / totals["local"])
    print(f"from the cache's disk alone, {totals['disk'] / totals['local']:.2f} times the local total")
