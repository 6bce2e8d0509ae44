"""Copying and following a PostgreSQL database, beside PostgreSQL's own tools."""

import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench import measure
from bench.data import lineitem_csv
from bench.measure import MIB, BenchError, Options, Round
from bench.report import at_least, at_most, print_times
from interop.harness.cli import Lake, text, with_options
from interop.harness.databases import Postgres, postgres
from interop.harness.environment import tool
from interop.harness.served import served

MOST_TIMES_PSQL = 1.5
BACKLOG, LEAST_SHARE_OF_DRAIN = 200_000, 0.5
LIVE_SECONDS, MOST_LAG_SECONDS = 30, 5.0
HUGE_ROWS, MOST_MIB = 10_000_000, 1024
SETTINGS = ("shared_buffers=2GB", "max_wal_size=16GB", "synchronous_commit=off", "autovacuum=off")

LINEITEM = """CREATE TABLE lineitem (l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber int,
    l_quantity numeric(15, 2), l_extendedprice numeric(15, 2), l_discount numeric(15, 2),
    l_tax numeric(15, 2), l_returnflag text, l_linestatus text, l_shipdate date, l_commitdate date,
    l_receiptdate date, l_shipinstruct text, l_shipmode text, l_comment text)"""
SUMS = {
    "lineitem": "sum(l_orderkey), sum(l_extendedprice), sum(length(l_comment)), count(DISTINCT l_shipdate)",
    "pgbench_accounts": "sum(aid), sum(abalance), sum(CAST(aid AS BIGINT) * abalance)",
    "pgbench_tellers": "sum(tid * tbalance)",
    "pgbench_branches": "sum(bid * bbalance)",
    "pgbench_history": "sum(aid), sum(delta)",
    "huge": "sum(id), sum(n), sum(length(note))",
}
BANK = [table for table in SUMS if table.startswith("pgbench_")]


def _program(name: str, *arguments: object) -> list[str]:
    return [str(word) for word in (tool("postgresql") / "bin" / name, *arguments)]


def _pgbench(source: Postgres, *arguments: object) -> str:
    command = _program("pgbench", *arguments, source.url)
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _pipe(folder: Path, source: Postgres, tables: str, mode: str) -> Lake:
    shutil.rmtree(folder, ignore_errors=True)
    lake = Lake(folder)
    lake.sql(
        f"CREATE CATALOG shop {with_options({'type': 'postgres', 'uri': source.url})}",
        f"CREATE PIPE mirror INTO default FROM CATALOG shop {with_options({'tables': tables, 'mode': mode})}",
    )
    return lake


def _run_pipe(lake: Lake) -> Round:
    return measure.whole_process(lake.command("sql", "-c", "RUN PIPE mirror"))


def _check(lake: Lake, source: Postgres, tables: Sequence[str]) -> None:
    for table in tables:
        query = f"SELECT count(*), {SUMS[table]} FROM {table}"
        if (found := lake.query(query)) != (right := source.query(query)):
            raise BenchError(f"the mirror of {table} has the totals {found}, not {right}")


def _first_copy(options: Options, source: Postgres, table: str) -> None:
    folder, file = options.scratch / "lake", options.scratch / "copy.txt"

    def psql() -> Round:
        file.unlink(missing_ok=True)
        return measure.whole_process(
            _program("psql", source.url, "-X", "-c", rf"\copy {table} TO {text(file)}")
        )

    # So that whoever goes first does not pay for the disk.
    psql()
    rounds = options.interleaved(
        {"vatn": lambda: _run_pipe(_pipe(folder, source, f"public.{table}", "snapshot")), "psql": psql}
    )
    times = print_times(rounds, [table.removeprefix("pgbench_")])
    _check(Lake(folder), source, [table])
    at_most(MOST_TIMES_PSQL, "times psql's time", times["vatn"][0] / times["psql"][0])


def copy(options: Options) -> None:
    with postgres(*SETTINGS) as source:
        source.sql(
            f"{LINEITEM};\n\\copy lineitem FROM {text(lineitem_csv(options.scale))} (FORMAT csv, HEADER)\n"
            "ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber); VACUUM ANALYZE lineitem"
        )
        _pgbench(source, "--initialize", "--scale", max(1, round(50 * options.scale)))
        source.sql("CHECKPOINT")
        for table in ("lineitem", "pgbench_accounts"):
            _first_copy(options, source, table)
    print("each copy has its table's count and sums")


def _backlog(options: Options, source: Postgres, lake: Lake) -> None:
    """Each round has a new backlog, and a new process that must first index the tables' keys."""
    source.sql("CREATE PUBLICATION peer FOR ALL TABLES")
    source.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
    count, file = max(2, round(BACKLOG * options.scale)), options.scratch / "drained"
    rounds: measure.Rounds = {"vatn": [], "pg_recvlogical": []}
    for number in range(options.runs):
        _pgbench(source, "--no-vacuum", "--protocol=prepared", "--client=2", "--transactions", count // 2)
        [end] = source.sql("CHECKPOINT; SELECT pg_current_wal_lsn()")
        drain = _program("pg_recvlogical", "--dbname", source.url, "--slot=peer", "--start", "--endpos", end)
        drain += [
            "-o",
            "proto_version=1",
            "-o",
            "publication_names=peer",
            "--fsync-interval=0",
            "-f",
            str(file),
        ]
        for name in sorted(rounds, reverse=number % 2 == 0):
            rounds[name].append(_run_pipe(lake) if name == "vatn" else measure.whole_process(drain))
        file.unlink()
        _check(lake, source, BANK)
    source.sql("SELECT pg_drop_replication_slot('peer'); DROP PUBLICATION peer")
    print(f"{count:,} of pgbench's transactions, of four rows each")
    ours, theirs = (own[0] for own in print_times(rounds, ["backlog"]).values())
    at_least(LEAST_SHARE_OF_DRAIN, "of pg_recvlogical's speed", theirs / ours)


def _lag(source: Postgres, lake: Lake) -> None:
    """The age of the newest transaction that a query finds, while pgbench runs flat out on the same cores."""
    newest = "SELECT unix_micros(CAST(max(mtime) AS TIMESTAMP)) FROM pgbench_history"
    command = _program("pgbench", "--no-vacuum", "--client=2", "--time", LIVE_SECONDS, source.url)
    lags = []
    with served(lake) as server, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as pgbench:
        started = time.time()
        while pgbench.poll() is None:
            [(micros,)] = server.query(newest)
            lags.append(time.time() - max(started, micros / 1e6))
            time.sleep(0.25)
        [rate] = re.findall(r"tps = (\d+)", pgbench.communicate()[0])
        peak = measure.take_peak(server.process.pid)
    _run_pipe(lake)
    _check(lake, source, BANK)
    print(f"at {rate} transactions a second, the median lag is {median(lags):.2f} s, in {peak / MIB:.0f} MiB")
    at_most(MOST_LAG_SECONDS, "s behind pgbench", max(lags))


def _huge(options: Options, source: Postgres) -> None:
    rows = max(1, round(HUGE_ROWS * options.scale))
    source.sql("CREATE TABLE huge (id bigint PRIMARY KEY, n int, note text)")
    lake = _pipe(options.scratch / "huge", source, "public.huge", "cdc")
    _run_pipe(lake)
    statements = {
        "insert": f"INSERT INTO huge SELECT n, n % 1000, md5(n::text) FROM generate_series(1, {rows}) n",
        "update": "UPDATE huge SET n = n + 1",
    }
    runs = []
    for statement in statements.values():
        source.sql(statement)
        runs.append(_run_pipe(lake))
        _check(lake, source, ["huge"])
    print(f"one transaction of {rows:,} rows")
    both = Round([one.seconds[0] for one in runs], [], [one.peaks[0] for one in runs])
    print_times({"vatn": [both]}, list(statements))
    at_most(MOST_MIB, "MiB of memory", measure.peak_mib([both]))


def cdc(options: Options) -> None:
    with postgres(*SETTINGS, "timezone=UTC") as source:
        _pgbench(source, "--initialize", "--scale", max(1, round(10 * options.scale)))
        source.sql("ALTER TABLE pgbench_history REPLICA IDENTITY FULL")
        lake = _pipe(options.scratch / "bank", source, "public.*", "cdc")
        _run_pipe(lake)
        _backlog(options, source, lake)
        _lag(source, lake)
        lake.sql("DROP PIPE mirror")
        _huge(options, source)
    print("each mirror has its source's counts and sums")
