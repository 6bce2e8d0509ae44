"""TPC-H over Hive Parquet and Delta, beside Iceberg. All read the same files, so only the format differs."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from bench import answers, measure
from bench.data import Suite, metadata_files
from bench.measure import Options
from bench.report import at_most, print_times
from interop.harness.cli import Lake, text

MOST_TIMES_ICEBERG = 1.2

# In a process of its own, so that this one imports no engine.
_WRITE_LOG = "import sys, deltalake; deltalake.convert_to_deltalake(sys.argv[1])"


def _linked(lake: Lake, table: str, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for number, (path,) in enumerate(lake.query(f"SELECT file_path FROM default.{table}.files")):
        (folder / f"{number:05}.parquet").hardlink_to(path.removeprefix("file://"))
    return folder


def _definitions(iceberg: Lake, table: str, scratch: Path) -> dict[str, str]:
    columns = ", ".join(f"{name} {kind}" for name, kind, *_ in iceberg.query(f"DESCRIBE {table}"))
    hive, delta = (_linked(iceberg, table, scratch / format_ / table) for format_ in ("hive", "delta"))
    subprocess.run([sys.executable, "-c", _WRITE_LOG, delta], check=True)
    return {
        "Hive": f"CREATE EXTERNAL TABLE {table} ({columns}) STORED AS PARQUET LOCATION {text(hive)}",
        "Delta": f"CREATE TABLE {table} USING delta LOCATION {text(delta)}",
    }


def run(options: Options) -> None:
    suite = Suite("tpch", options.scale)
    iceberg, queries = suite.lake(), suite.queries()
    tables = {table: _definitions(iceberg, table, options.scratch) for table in metadata_files(iceberg)}
    lakes = {"Iceberg": iceberg}
    for format_ in ("Hive", "Delta"):
        create = [definitions[format_] for definitions in tables.values()]
        # Loading an Iceberg table counts its distinct values. An external one needs ANALYZE for that.
        analyze = [f"ANALYZE TABLE {table}" for table in tables]
        for name, statements in ((format_, create), (f"{format_} analyzed", create + analyze)):
            lakes[name] = Lake(options.scratch / "lakes" / name)
            lakes[name].sql(*statements)

    rounds = options.interleaved(
        {name: partial(measure.vatn_sql, lake, queries) for name, lake in lakes.items()}
    )
    times = print_times(rounds)
    answers.check_all(rounds, suite.answers())
    print(f"all {len(queries)} answers are right in every round")
    for name in list(lakes)[1:]:
        at_most(
            MOST_TIMES_ICEBERG, f"times Iceberg's total for {name}", sum(times[name]) / sum(times["Iceberg"])
        )
