"""What policies, audit and lineage add to TPC-H, and what row checks add to a load."""

import shutil
from collections.abc import Sequence

from bench import answers, measure
from bench.data import Suite, lineitem_csv
from bench.measure import BenchError, Options, Round
from bench.report import at_most, print_times
from interop.harness.cli import Lake

MOST_TIMES_BARE_QUERIES = 1.05
MOST_TIMES_BARE_LOAD = 1.10

# Every row passes, so that both sides give the same answers, but no file's bounds show that.
POLICIES = (
    "CREATE USER analyst CLEARANCE L1",
    "GRANT SELECT ON DATABASE default TO analyst",
    "CREATE ROW POLICY shipped ON lineitem TO analyst USING (l_linestatus IN ('F', 'O'))",
    "CREATE ROW POLICY known ON orders TO analyst USING (o_orderstatus IN ('F', 'O', 'P'))",
    "CREATE ROW POLICY placed ON customer TO analyst USING (c_nationkey <> 99)",
    "CREATE ROW POLICY placed ON supplier TO analyst USING (s_nationkey <> 99)",
    "ALTER TABLE orders ALTER COLUMN o_clerk SET CLASSIFICATION L3 MASK WITH mask_hash",
    "ALTER TABLE lineitem ALTER COLUMN l_comment SET CLASSIFICATION L3 MASK WITH mask_null",
)
CHECKS = (
    "l_quantity > 0",
    "l_discount BETWEEN 0 AND 0.1",
    "l_shipdate <= l_receiptdate",
    "l_returnflag IN ('A', 'N', 'R')",
    "l_comment IS NOT NULL",
)


def policies(options: Options) -> None:
    """The audit log has no switch, so only a baseline from before it shows its cost too."""
    suite = Suite("tpch", options.scale)
    queries = suite.queries()
    bare, governed = (
        Lake(options.scratch / "bare", binary=options.baseline),
        Lake(options.scratch / "governed"),
    )
    for table, file in suite.files().items():
        bare.load(file, f"default.{table}")
    shutil.copytree(bare.folder, governed.folder)
    governed.sql(*POLICIES)
    rounds = options.interleaved(
        {
            "governed": lambda: measure.vatn_sql(governed, queries, "--user", "analyst"),
            "bare": lambda: measure.vatn_sql(bare, queries),
        }
    )
    times = print_times(rounds)
    answers.check_all(rounds, suite.answers())
    [(audited,)] = governed.query("SELECT count(*) FROM system.audit WHERE user = 'analyst'")
    if audited < len(queries) * options.runs:
        raise BenchError(f"the audit log has only {audited} of the statements")
    print(f"all {len(queries)} answers are right in every round, and each is in the audit log")
    at_most(MOST_TIMES_BARE_QUERIES, "times the bare total", sum(times["governed"]) / sum(times["bare"]))


def checks(options: Options) -> None:
    csv, lake = lineitem_csv(options.scale), Lake(options.scratch / "lake")
    empty = Lake(options.scratch / "empty")
    empty.load(csv, "default.lineitem")
    [[(count,)], [(definition,)]] = (
        empty.query(statement)
        for statement in ("SELECT count(*) FROM lineitem", "SHOW CREATE TABLE lineitem")
    )

    def load(expectations: Sequence[str]) -> Round:
        shutil.rmtree(lake.folder, ignore_errors=True)
        rules = (
            f"CREATE CHECK c{n} ON lineitem EXPECT ({one}) ON FAILURE REJECT"
            for n, one in enumerate(expectations)
        )
        lake.sql(definition, *rules)
        done = measure.whole_process(lake.command("load", csv, "--table", "default.lineitem"))
        if lake.query("SELECT count(*) FROM lineitem") != [(count,)]:
            raise BenchError("the load lost rows")
        return done

    times = print_times(
        options.interleaved({"checked": lambda: load(CHECKS), "bare": lambda: load(())}), ["load"]
    )
    at_most(MOST_TIMES_BARE_LOAD, "times the bare load", times["checked"][0] / times["bare"][0])
