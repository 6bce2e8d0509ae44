"""Refreshing materialized views after an append of 1% of their table, beside rebuilding them."""

from statistics import median

from bench import answers, measure
from bench.data import metadata_files
from bench.measure import BenchError, Options
from bench.report import at_least, print_row
from interop.harness.cli import Lake

ROWS, STORES, PRODUCTS, DAYS = 50_000_000, 200, 20_000, 365
LEAST_TIMES_AS_FAST = 10.0

# Each view's query, and one that sums it up for comparison.
VIEWS = {
    "totals": (
        "SELECT day, store_id, count(*) AS sales, sum(price * quantity) AS revenue, "
        "avg(quantity) AS basket, min(price) AS cheapest, max(price) AS dearest "
        "FROM sales GROUP BY day, store_id",
        "count(*), sum(sales), sum(revenue), sum(basket), sum(cheapest), sum(dearest)",
    ),
    "joined": (
        "SELECT year(day) AS sold_year, month(day) AS sold_month, region, category, "
        "sum(price * quantity) AS revenue, count(*) AS sales "
        "FROM sales JOIN stores USING (store_id) JOIN products USING (product_id) GROUP BY 1, 2, 3, 4",
        "count(*), sum(sales), sum(revenue), max(revenue)",
    ),
    "filtered": (
        "SELECT id, day, store_id, price * quantity AS amount FROM sales WHERE quantity >= 8",
        "count(*), sum(id), sum(amount)",
    ),
}


def _sales(first: int, end: int, rows: int) -> str:
    """Sales come in order of their days, and are otherwise scattered by multiples of primes."""
    return (
        f"SELECT id, date_add(DATE '2025-01-01', CAST(id * {DAYS} DIV {rows} AS INT)) AS day, "
        f"CAST(id * 7919 % 1000003 % {STORES} AS INT) AS store_id, "
        f"CAST(id * 104729 % 15485863 % {PRODUCTS} AS INT) AS product_id, "
        "CAST(1 + id * 613 % 10007 % 10 AS INT) AS quantity, "
        "CAST(CAST(id * 1299709 % 99991 AS DECIMAL(10, 0)) * 0.01 AS DECIMAL(10, 2)) AS price "
        f"FROM range({first}, {end})"
    )


def _check(lake: Lake) -> None:
    """Both sides are read by DuckDB, so that no fault of vatn's can agree with itself."""
    tables = metadata_files(lake)
    right = answers.expected([f"SELECT {sums} FROM ({query})" for query, sums in VIEWS.values()], tables)
    stored = [f"SELECT {sums} FROM {name}" for name, (_, sums) in VIEWS.items()]
    for name, got, answer in zip(
        VIEWS, measure.peer_sql("DuckDB", stored, tables).answers, right, strict=True
    ):
        answers.check(f"the view {name}", got, answer)


def run(options: Options) -> None:
    rows, lake = max(100, int(ROWS * options.scale)), Lake(options.scratch / "lake")
    lake.sql(
        f"CREATE TABLE sales AS {_sales(0, rows, rows)}",
        f"CREATE TABLE stores AS SELECT CAST(id AS INT) AS store_id, 'region ' || id % 10 AS region "
        f"FROM range({STORES})",
        f"CREATE TABLE products AS SELECT CAST(id AS INT) AS product_id, 'category ' || id % 25 AS category "
        f"FROM range({PRODUCTS})",
        *(f"CREATE MATERIALIZED VIEW {name} AS {query}" for name, (query, _) in VIEWS.items()),
    )
    refresh, step = [f"REFRESH MATERIALIZED VIEW {name}" for name in VIEWS], rows // 100
    end, after_append = rows, []
    for count in [step] * options.runs + [1]:
        append = f"INSERT INTO sales {_sales(end, end + count, rows)}"
        after_append.append(measure.vatn_sql(lake, [append, *refresh])[1:])
        end += count
    incremental = "SELECT count(*) FROM system.materialized_view_refreshes WHERE refresh_mode = 'incremental'"
    if lake.query(incremental) != [(len(after_append) * len(VIEWS),)]:
        raise BenchError("a refresh after an append was not incremental")
    _check(lake)
    rebuilds = [measure.vatn_sql(lake, [f"{one} FULL" for one in refresh]) for _ in range(options.runs)]

    print(f"{rows:,} rows, and {step:,} more for each refresh")
    print_row("", "rebuild", "refresh", "after one row")
    ratios = {}
    for at, name in enumerate(VIEWS):
        parts = (rebuilds, after_append[:-1], after_append[-1:])
        rebuild, refreshed, fixed = (median(one.seconds[at] for one in part) for part in parts)
        print_row(name, *(f"{seconds:.3f} s" for seconds in (rebuild, refreshed, fixed)))
        ratios[name] = rebuild / refreshed
    print("each refreshed view's sums match those of its query in DuckDB")
    for name, ratio in ratios.items():
        at_least(LEAST_TIMES_AS_FAST, f"times as fast as a rebuild of {name}", ratio)
