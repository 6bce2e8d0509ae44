"""Migrating a Hive table of 10,000 Parquet files: the time, and how much is read beside their footers."""

import itertools
import re
from pathlib import Path

from bench import measure
from bench.measure import BenchError, Options, Round
from bench.report import at_most, print_times
from interop.harness.cli import Lake, text

FILES, PARTITIONS, ROWS = 10_000, 100, 50_000
# A footer is asked for in one read of this size, unless it is longer.
FIRST_READ = 4096
# The process also reads its libraries, its catalog and the manifests that it has written.
MOST_TIMES_FOOTERS = 1.25


def _bytes_read() -> int | None:
    """By this process and those of its children that have ended. Only Linux tells."""
    counts = Path("/proc/self/io")
    found = re.search(r"rchar: (\d+)", counts.read_text()) if counts.exists() else None
    return int(found[1]) if found else None


def _lay_out(scratch: Path, files: int) -> Path:
    """Returns one of the files, all of which are links to their partition's first."""
    one = scratch / "one.parquet"
    rows = f"SELECT id, md5(CAST(id AS STRING)) AS word FROM range({ROWS})"
    Lake(scratch / "maker").sql(f"COPY ({rows}) TO {text(one)}")
    for number in range(files):
        folder = scratch / "t" / f"part={number % PARTITIONS}"
        if number < PARTITIONS:
            folder.mkdir(parents=True)
            (folder / "first.parquet").write_bytes(one.read_bytes())
        else:
            (folder / f"{number:06}.parquet").hardlink_to(folder / "first.parquet")
    return one


def run(options: Options) -> None:
    files, numbers = max(round(FILES * options.scale), 1), itertools.count()
    content = _lay_out(options.scratch, files).read_bytes()
    footers = files * max(int.from_bytes(content[-8:-4], "little") + 8, FIRST_READ)
    reads: list[int] = []

    def vatn() -> Round:
        lake = Lake(options.scratch / f"lake{next(numbers)}")
        lake.sql(
            "CREATE EXTERNAL TABLE t (id BIGINT, word STRING) PARTITIONED BY (part INT)"
            f" STORED AS PARQUET LOCATION {text(options.scratch / 't')}",
            "MSCK REPAIR TABLE t",
        )
        before = _bytes_read()
        migrated = measure.vatn_sql(lake, ["CALL system.migrate('t')"])
        after = _bytes_read()
        if before is not None and after is not None:
            reads.append(after - before)
        in_first = len(range(0, files, PARTITIONS))
        found = lake.query("SELECT count(*) FROM t WHERE part = 0 AND id = 7")
        if migrated.answers != [[[files, files, 0, files * ROWS, files * ROWS]]] or found != [(in_first,)]:
            raise BenchError(f"the migration of {files} files gave {migrated.answers}, and then {found}")
        return migrated

    print_times(options.interleaved({"vatn": vatn}), ["migrate"])
    if not reads:
        print("this system does not count the bytes that a process reads")
        return
    print(f"read {max(reads) / 1e6:.1f} MB, of {files * len(content) / 1e6:.0f} MB in {files} files")
    at_most(MOST_TIMES_FOOTERS, "times the bytes of the files' footers", max(reads) / footers)
