"""Batches of random keys through an upserting pipe, into a table and into one ten times as large."""

import functools
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from bench import measure
from bench.measure import BenchError, Options, Round
from bench.report import at_most, print_row
from interop.harness.cli import Lake
from interop.harness.served import served

ROWS, LARGER = 1_000_000, 10
BATCH_ROWS, BATCHES = 10_000, 15
MOST_SLOWDOWN = 2.0
# A prime, which scatters the keys so that no file's bounds rule one out.
STRIDE = 15_485_863

CHECK = "SELECT count(*), count(DISTINCT id), sum(version), sum(id * version) FROM orders"


def _upserts(scratch: Path, version: int, rows: int) -> Round:
    """The time from sending each batch until it is acknowledged. The first also builds the key index."""
    draw, seconds = random.Random(1), []
    latest: dict[int, int] = {}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        lake = Lake(Path(folder))
        (lake.folder / "vatn.toml").write_text("[maintenance]\nenabled = false\n")
        lake.sql(
            "CREATE TABLE orders (id BIGINT NOT NULL, version INT, amount DECIMAL(10, 2), note STRING) "
            f"TBLPROPERTIES ('format-version' = '{version}')",
            f"INSERT INTO orders SELECT id * {STRIDE} % {rows}, 0, id % 10000 / 100, md5(CAST(id AS STRING)) "
            f"FROM range({rows})",
            "CREATE PIPE updates INTO orders FROM HTTP WITH ('format' = 'json', 'key' = 'id')",
        )
        with served(lake) as server:
            for number in range(1, BATCHES + 2):
                keys = draw.sample(range(rows), min(BATCH_ROWS, rows))
                latest |= dict.fromkeys(keys, number)
                body = "".join(
                    f'{{"id":{key},"version":{number},"amount":1.50,"note":"{draw.getrandbits(128):032x}"}}\n'
                    for key in keys
                )
                started = time.perf_counter()
                server.push("updates", body)
                seconds.append(time.perf_counter() - started)
            peak = measure.take_peak(server.process.pid)
            found = server.query(CHECK)
    right = (rows, rows, sum(latest.values()), sum(key * number for key, number in latest.items()))
    if found != [right]:
        raise BenchError(f"the table of {rows} rows has the totals {found}, not {right}")
    return Round([seconds[0], median(seconds[1:])], [], [peak])


def run(options: Options) -> None:
    small = max(1, int(ROWS * options.scale))
    for version, deletes in {2: "position delete files", 3: "deletion vectors"}.items():
        rounds = options.interleaved(
            {
                f"{rows:,}": functools.partial(_upserts, options.scratch, version, rows)
                for rows in (small, small * LARGER)
            }
        )
        times = [measure.medians(own) for own in rounds.values()]
        print(f"batches of {BATCH_ROWS:,} keys, with {deletes}")
        print_row("table's rows", *rounds)
        for place, label in enumerate(("first batch", f"next {BATCHES}")):
            print_row(label, *(f"{own[place] * 1000:.0f} ms" for own in times))
        print_row("memory", *(f"{measure.peak_mib(own):.0f} MiB" for own in rounds.values()))
        at_most(MOST_SLOWDOWN, f"times as long in a table {LARGER} times as large", times[1][1] / times[0][1])
