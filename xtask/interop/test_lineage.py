"""Column lineage of the TPC-H queries, and a database, a topic and Spark's events in the same graph."""

import pytest

from interop.engines.spark_reporting import run_reporting
from interop.harness import duck
from interop.harness.cli import Lake, with_options

TABLES = {"c": "customer", "l": "lineitem", "n": "nation", "o": "orders"}
TABLES |= {"p": "part", "ps": "partsupp", "r": "region", "s": "supplier"}
KINDS = {"=": "identity", "~": "transformation", "+": "aggregation", "?": "conditional"}
REVENUE = "+l_extendedprice +l_discount"

# Worked out from the text of each query. First come the sources of each column, in order and with
# commas between, and then the columns that join, filter, group or sort its rows.
EXPECTED = {
    1: (
        f"=l_returnflag, =l_linestatus, +l_quantity, +l_extendedprice, {REVENUE}, {REVENUE} +l_tax,"
        " +l_quantity, +l_extendedprice, +l_discount,",
        "l_shipdate l_returnflag l_linestatus",
    ),
    2: (
        "=s_acctbal, =s_name, =n_name, =p_partkey, =p_mfgr, =s_address, =s_phone, =s_comment",
        "p_partkey ps_partkey s_suppkey ps_suppkey p_size p_type s_nationkey n_nationkey n_regionkey"
        " r_regionkey r_name ps_supplycost s_acctbal n_name s_name",
    ),
    3: (
        f"=l_orderkey, {REVENUE}, =o_orderdate, =o_shippriority",
        "c_mktsegment c_custkey o_custkey l_orderkey o_orderkey o_orderdate l_shipdate o_shippriority"
        " l_extendedprice l_discount",
    ),
    4: ("=o_orderpriority,", "o_orderdate l_orderkey o_orderkey l_commitdate l_receiptdate o_orderpriority"),
    5: (
        f"=n_name, {REVENUE}",
        "c_custkey o_custkey l_orderkey o_orderkey l_suppkey s_suppkey c_nationkey s_nationkey n_nationkey"
        " n_regionkey r_regionkey r_name o_orderdate n_name l_extendedprice l_discount",
    ),
    6: (REVENUE, "l_shipdate l_discount l_quantity"),
    7: (
        f"=n_name, =n_name, ~l_shipdate, {REVENUE}",
        "s_suppkey l_suppkey o_orderkey l_orderkey c_custkey o_custkey s_nationkey c_nationkey n_nationkey"
        " n_name l_shipdate",
    ),
    8: (
        f"~o_orderdate, {REVENUE} ?n_name",
        "p_partkey l_partkey s_suppkey l_suppkey l_orderkey o_orderkey o_custkey c_custkey c_nationkey"
        " n_nationkey n_regionkey r_regionkey r_name s_nationkey o_orderdate p_type",
    ),
    9: (
        f"=n_name, ~o_orderdate, {REVENUE} +ps_supplycost +l_quantity",
        "s_suppkey l_suppkey ps_suppkey ps_partkey l_partkey p_partkey o_orderkey l_orderkey s_nationkey"
        " n_nationkey p_name n_name o_orderdate",
    ),
    10: (
        f"=c_custkey, =c_name, {REVENUE}, =c_acctbal, =n_name, =c_address, =c_phone, =c_comment",
        "c_custkey o_custkey l_orderkey o_orderkey o_orderdate l_returnflag c_nationkey n_nationkey c_name"
        " c_acctbal c_phone n_name c_address c_comment l_extendedprice l_discount",
    ),
    11: (
        "=ps_partkey, +ps_supplycost +ps_availqty",
        "ps_suppkey s_suppkey s_nationkey n_nationkey n_name ps_partkey ps_supplycost ps_availqty",
    ),
    12: (
        "=l_shipmode, ?o_orderpriority, ?o_orderpriority",
        "o_orderkey l_orderkey l_shipmode l_commitdate l_receiptdate l_shipdate",
    ),
    13: ("+o_orderkey,", "c_custkey o_custkey o_comment o_orderkey"),
    14: (f"{REVENUE} ?p_type", "l_partkey p_partkey l_shipdate"),
    15: (
        f"=s_suppkey, =s_name, =s_address, =s_phone, {REVENUE}",
        "l_shipdate l_suppkey s_suppkey l_extendedprice l_discount",
    ),
    16: (
        "=p_brand, =p_type, =p_size, +ps_suppkey",
        "p_partkey ps_partkey p_brand p_type p_size ps_suppkey s_suppkey s_comment",
    ),
    17: ("+l_extendedprice", "p_partkey l_partkey p_brand p_container l_quantity"),
    18: (
        "=c_name, =c_custkey, =o_orderkey, =o_orderdate, =o_totalprice, +l_quantity",
        "o_orderkey l_orderkey l_quantity c_custkey o_custkey c_name o_orderdate o_totalprice",
    ),
    19: (REVENUE, "p_partkey l_partkey p_brand p_container l_quantity p_size l_shipmode l_shipinstruct"),
    20: (
        "=s_name, =s_address",
        "s_suppkey ps_suppkey ps_partkey p_partkey p_name ps_availqty l_quantity l_partkey l_suppkey"
        " l_shipdate s_nationkey n_nationkey n_name s_name",
    ),
    21: (
        "=s_name,",
        "s_suppkey l_suppkey o_orderkey l_orderkey o_orderstatus l_receiptdate l_commitdate s_nationkey"
        " n_nationkey n_name s_name",
    ),
    22: ("~c_phone, , +c_acctbal", "c_phone c_acctbal o_custkey c_custkey"),
}


def in_table(column):
    return f"default.{TABLES[column.partition('_')[0]]}", column


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    """The columns and the lineage of a table `tN` and a view `vN` for each query."""
    folder, generator = tmp_path_factory.mktemp("tpch"), duck.connect("tpch")
    generator.execute("CALL dbgen(sf = 0.001)")
    statements = []
    for table in TABLES.values():
        generator.execute(f"COPY {table} TO '{folder / table}.parquet'")
        statements.append(f"CREATE TABLE {table} AS SELECT * FROM read_parquet('{folder / table}.parquet')")
    for number, query in generator.execute("SELECT query_nr, query FROM tpch_queries()").fetchall():
        statements += [f"CREATE TABLE t{number} AS {query}", f"CREATE VIEW v{number} AS {query}"]
    lake = Lake(folder / "lake")
    done = lake.run("sql", stdin=";\n".join(statement.strip().removesuffix(";") for statement in statements))
    assert done.returncode == 0, done.stderr
    columns = "SELECT table_name, column_name FROM information_schema.columns ORDER BY ordinal_position"
    edges = "SELECT target_table, target_column, source_table, source_column, kind FROM system.lineage"
    return lake.query(columns), lake.query(edges)


@pytest.mark.parametrize("prefix", ["t", "v"])
@pytest.mark.parametrize("number", range(1, 23))
def test_a_tpch_query_has_the_lineage_that_its_text_gives(tpch, number, prefix):
    name, (values, choosing) = f"{prefix}{number}", EXPECTED[number]
    columns = [column for table, column in tpch[0] if table == name]
    edges = [edge[1:] for edge in tpch[1] if edge[0] == f"default.{name}"]
    expected = [
        (column, *in_table(source[1:]), KINDS[source[0]])
        for column, sources in zip(columns, values.split(","), strict=True)
        for source in sources.split()
    ]
    assert sorted(edge for edge in edges if edge[0]) == sorted(expected)
    assert {edge[1:3] for edge in edges if not edge[0]} == set(map(in_table, choosing.split()))


def test_lineage_goes_into_a_database_and_back_with_the_catalog_in_postgresql(postgres, tmp_path):
    database = postgres.fresh()
    database.sql("CREATE TABLE report (town text)")
    lake = Lake(tmp_path, {"VATN_CATALOG_URL": postgres.fresh().url})
    lake.sql(
        f"CREATE CATALOG shop {with_options({'type': 'postgres', 'uri': database.url})}",
        "CREATE TABLE rides AS SELECT 'Wuhan' AS city",
        "INSERT INTO shop.report SELECT upper(city) FROM rides",
        "CREATE TABLE back AS SELECT town FROM shop.report",
        "CREATE LINEAGE FROM back TO 'a dashboard'",
    )
    assert lake.query("SELECT target_table, target_column FROM downstream('rides', 'city')") == [
        ("shop.public.report", "town"),
        ("default.back", "town"),
    ]
    assert lake.query("SELECT name FROM impact('back')") == [("a dashboard",)]


@pytest.mark.full
def test_a_topic_is_one_node_for_the_pipes_that_write_and_read_it(kafka, tmp_path):
    topic, lake = kafka.topic(), Lake(tmp_path)
    options = {"brokers": kafka.plain, "topic": topic, "format": "json"}
    lake.sql(
        "CREATE TABLE rides AS SELECT 'Wuhan' AS city",
        f"CREATE PIPE out INTO KAFKA FROM TABLE rides {with_options(options)}",
        "RUN PIPE out",
        f"CREATE PIPE back INTO copy FROM KAFKA {with_options(options)}",
        "RUN PIPE back",
    )
    assert lake.query("SELECT source_table, job FROM upstream('copy', 'city')") == [
        (f"kafka://{kafka.plain}/{topic}", "back"),
        ("default.rides", "out"),
    ]


@pytest.mark.full
def test_the_events_of_spark_join_the_graph_and_pass_levels_on(account, tmp_path):
    server = account.server
    server.sql(
        "CREATE TABLE db.raw AS SELECT 1 AS id, 'Wuhan' AS city, 5 AS fare, '13812345678' AS phone;"
        "CREATE TABLE db.rides AS SELECT * FROM db.raw;"
        "CREATE TABLE db.contacts (rider INT, contact STRING)"
    )
    statements = [
        "CREATE TABLE db.totals AS SELECT city, sum(fare) AS total FROM db.rides WHERE id > 0 GROUP BY city",
        "INSERT INTO db.contacts SELECT id, phone FROM db.rides",
    ]
    run_reporting(account, tmp_path, statements)
    server.sql("CREATE VIEW db.board AS SELECT total * 2 AS doubled FROM db.totals")

    steps = "SELECT depth, source_table, source_column, kind, via FROM upstream('db.board', 'doubled')"
    assert server.query(steps) == [
        (1, "db.totals", "total", "transformation", "view"),
        (2, "db.rides", "fare", "aggregation", "openlineage"),
        (3, "db.raw", "fare", "identity", "statement"),
    ]
    choosing = "SELECT source_column, kind FROM upstream('db.totals', depth => 1) WHERE target_column IS NULL"
    assert server.query(choosing) == [("city", "group"), ("id", "filter")]

    snapshots = dict(server.query("SELECT name, snapshot_id FROM system.tables"))
    assert server.query(
        "SELECT source_snapshot_id, target_snapshot_id, written_by, job LIKE 'spark/nightly.%'"
        " FROM system.lineage_history WHERE target_table = 'db.contacts'"
    ) == [(snapshots["rides"], snapshots["contacts"], "engine", True)]

    server.sql("ALTER TABLE db.raw ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_phone")
    server.sql("CREATE USER guest; GRANT SELECT ON db.contacts TO guest")
    masked = server.sql("SELECT contact FROM db.contacts", token=server.token_for("guest"))
    assert masked == [{"contact": "138****5678"}]
