"""The console in Chromium: a catalog of 10,000 tables, and a result of 100,000 rows."""

import json
import os
import subprocess
from pathlib import Path
from statistics import median

from bench.data import made
from bench.measure import BenchError, Options
from bench.report import at_most, print_row
from interop.harness.cli import Lake
from interop.harness.served import served

CONSOLE = Path(__file__).parents[2] / "console"
TABLES = 10_000
IN_NAMESPACE = 100
ROWS = 100_000
MOST_SECONDS = 1.0
# Eight columns, of the types that results mostly have.
FILL = """CREATE TABLE trips AS SELECT id, 'trip-' || id AS name,
    array('Oslo', 'Bergen', 'Tromsø')[id % 3] AS city,
    date_add(DATE '2025-01-01', CAST(id % 365 AS INT)) AS day,
    CAST(1735689600 + id AS TIMESTAMP) AS started,
    CAST(id % 9973 / 100 AS DECIMAL(10, 2)) AS fare, sqrt(id) AS distance, nullif(id % 5, 0) AS riders
    FROM range({rows})"""


def _make(folder: Path, namespaces: int, rows: int) -> None:
    """The many tables have no rows, and each namespace is one commit."""
    lake = Lake(folder / "lake")
    lake.sql(FILL.format(rows=rows))
    for number in range(namespaces):
        tables = range(number * IN_NAMESPACE, (number + 1) * IN_NAMESPACE)
        lake.sql(
            f"CREATE NAMESPACE team_{number}; BEGIN;"
            + "".join(
                f"CREATE TABLE team_{number}.table_{table} (id BIGINT, note_{table} STRING, at TIMESTAMP);"
                for table in tables
            )
            + "COMMIT"
        )


def _round(lake: Lake, given: dict[str, object], out: Path) -> dict[str, float]:
    """The seconds of each step, on a new server and in a new browser."""
    with served(lake) as server:
        job = json.dumps({**given, "url": server.url, "token": server.token, "out": str(out)})
        done = subprocess.run(
            ["npx", "playwright", "test", "--config", "e2e/bench/config.ts"],
            cwd=CONSOLE,
            env={**os.environ, "VATN_BENCH": job},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode != 0:
        raise BenchError(f"the browser's part failed:\n{done.stdout[-4000:]}{done.stderr[-2000:]}")
    seconds: dict[str, float] = json.loads(out.read_text())
    return seconds


def run(options: Options) -> None:
    if not (CONSOLE / "node_modules" / "@playwright").exists():
        raise BenchError(f"Playwright is not installed; run `npm ci` in {CONSOLE}")
    namespaces = max(1, round(TABLES * options.scale / IN_NAMESPACE))
    # A grid keeps no more than five times as many.
    rows = max(100, round(ROWS * min(options.scale, 5)))
    folder = made(f"console-{options.scale:g}", lambda folder: _make(folder, namespaces, rows), FILL)
    last = namespaces * IN_NAMESPACE - 1
    given = {"namespace": f"team_{namespaces - 1}", "last": last, "rows": rows}
    lake = Lake(folder / "lake")
    rounds = [_round(lake, given, options.scratch / "seconds.json") for _ in range(options.runs)]
    seconds = {step: median(one[step] for one in rounds) for step in rounds[0]}
    print(f"{last + 1} tables, {rows} rows")
    for step, taken in seconds.items():
        print_row(f"{step:<28}", f"{taken:.3f} s")
    for part in ("catalog", "result"):
        slowest = max(taken for step, taken in seconds.items() if step.startswith(part))
        at_most(MOST_SECONDS, f"s for each step of the {part}", slowest)
