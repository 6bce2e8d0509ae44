"""Three worker processes, on MinIO and PostgreSQL, give the answers of one machine."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from pyiceberg.table import StaticTable

from interop.harness import sql_files, tpch
from interop.harness.catalog import wait_until
from interop.harness.cli import VatnError, text

ON_WORKERS = "SET execution = 'cluster'; SET task_size = 1;"
FILES = [
    *sorted(f"dml/{file.stem}" for file in (sql_files.FOLDER / "dml").glob("*.slt")),
    *(f"cluster/{name}" for name in ("changes", "groups", "joins", "orders")),
    *(f"evolution/{name}" for name in ("defaults", "layout", "nested")),
    *(f"policies/{name}" for name in ("lookups", "rows")),
    "maintenance/compaction",
    "tables/insert",
    "transactions/transactions",
]


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(3) as running:
        yield running


@pytest.fixture(scope="module")
def by_duckdb(cluster, tmp_path_factory):
    return tpch.load(cluster.server, tmp_path_factory.mktemp("tpch"))


def run(server, sql, columns="DISTINCT worker", token=None):
    """The statement's rows, and these columns of its tasks."""
    [(before,)] = server.query("SELECT coalesce(max(id), 0) FROM system.tasks")
    rows = [tuple(row.values()) for row in server.sql(sql, token=token)]
    return rows, server.query(f"SELECT {columns} FROM system.tasks WHERE id > {before} ORDER BY ALL")


def plan_of(server, sql):
    return server.query(sql)[0][0]


@pytest.mark.parametrize(
    ("broadcast_limit", "numbers"),
    [
        pytest.param("64KB", (1, 5, 13, 15, 21), id="some"),
        pytest.param("0", tuple(range(1, 23)), id="divided", marks=pytest.mark.full),
        pytest.param("32MB", tuple(range(1, 23)), id="broadcast", marks=pytest.mark.full),
    ],
)
def test_tpch_gives_the_answers_of_one_machine_and_of_duckdb(cluster, by_duckdb, broadcast_limit, numbers):
    def is_alike(got, right):
        if isinstance(right, Decimal | float | int):
            return math.isclose(got, right, rel_tol=1e-9, abs_tol=1e-4)
        return str(got) == str(right)

    for number, rows in tpch.assert_same_on_workers(cluster.server, broadcast_limit, numbers).items():
        assert len(rows) == len(by_duckdb[number]), number
        for got, right in zip(rows, by_duckdb[number], strict=True):
            assert all(is_alike(*pair) for pair in zip(got, right, strict=True)), (number, got, right)


@pytest.mark.parametrize(
    "name", [name if name == "dml/merge" else pytest.param(name, marks=pytest.mark.full) for name in FILES]
)
def test_a_sql_file_gives_its_expected_results(new_cluster, name):
    with new_cluster(3) as cluster:
        failures = sql_files.failures(cluster.server, sql_files.FOLDER / f"{name}.slt", ON_WORKERS)
        assert not failures, "\n\n".join(failures)
        assert cluster.server.query("SELECT id FROM system.tasks WHERE state = 'succeeded'")


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.full)])
def test_workers_write_what_other_engines_read_and_the_server_commits_it_once(cluster, minio, version):
    server, table = cluster.server, f"written{version}"
    server.sql(f"CREATE TABLE seed{version} PARTITIONED BY (bucket(4, id)) AS SELECT id FROM range(3000)")
    changes = [
        f"""CREATE TABLE {table} PARTITIONED BY (truncate(500, id))
            TBLPROPERTIES ('format-version' = '{version}') AS SELECT id, id * 2 AS v FROM seed{version}""",
        f"DELETE FROM {table} WHERE id % 5 = 0",
        f"UPDATE {table} SET v = 0 WHERE id % 5 = 1",
        f"""MERGE INTO {table} t USING (SELECT id + 2000 AS id, -1 AS v FROM seed{version}) s ON t.id = s.id
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
        f"CALL system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))",
    ]
    for commits, change in enumerate(changes, 1):
        assert run(server, ON_WORKERS + change)[1] == [("w1",), ("w2",), ("w3",)], change
        assert server.query(f"SELECT count(*) FROM default.{table}.snapshots") == [(commits,)]
    left = {id: 0 if id % 5 == 1 else id * 2 for id in range(2000) if id % 5} | dict.fromkeys(
        range(2000, 5000), -1
    )
    [(location,)] = server.query(f"SELECT metadata_location FROM system.tables WHERE name = '{table}'")
    rows = StaticTable.from_metadata(location, minio.iceberg_properties()).scan().to_arrow().to_pylist()
    assert sorted((row["id"], row["v"]) for row in rows) == sorted(left.items())


def test_explain_analyze_names_the_workers_and_counts_their_rows(cluster, by_duckdb):
    query = "SELECT l_orderkey, count(*) FROM lineitem GROUP BY 1 HAVING count(*) > 6"
    settings = f"{ON_WORKERS} SET broadcast_limit = 0;"
    assert run(cluster.server, f"{settings} EXPLAIN {query}")[1] == []
    [(plan,)], tasks = run(cluster.server, f"{settings} EXPLAIN ANALYZE {query}", "stage, worker")
    shown = [
        (int(stage), worker)
        for stage, workers in re.findall(r"Job 1, stage (\d): .* on workers (.*)", plan)
        for worker, count in re.findall(r"(w\d) \((\d+)\)", workers)
        for _ in range(int(count))
    ]
    assert sorted(shown) == tasks
    assert {stage for stage, _ in tasks} == {1, 2}
    [(rows,)] = cluster.server.query("SELECT count(*) FROM lineitem")
    assert re.search(rf"ScanExec: source=default.lineitem.*output_rows={rows}\b", plan), plan


def test_small_work_and_what_only_the_server_has_stay_there(cluster, by_duckdb, tmp_path):
    server, query = cluster.server, "SELECT sum(l_quantity) FROM lineitem"
    total, tasks = run(server, query)
    assert tasks == []
    assert "On the server: it reads less than cluster_threshold" in plan_of(server, f"EXPLAIN {query}")
    assert run(server, f"SET cluster_threshold = '100KB'; SET execution = 'local'; {query}") == (total, [])
    large = "SET cluster_threshold = '100KB'; SET task_size = '100KB';"
    assert run(server, large + query) == (total, [("w1",), ("w2",), ("w3",)])

    file = text(tmp_path / "flags.parquet")
    server.sql(f"COPY (SELECT DISTINCT l_returnflag FROM lineitem) TO {file}")
    joined = f"{query} JOIN read_parquet({file}) USING (l_returnflag)"
    rows, tasks = run(server, ON_WORKERS + joined)
    assert rows == total
    assert tasks
    assert re.search(
        "Partly on the server: .* the server's disk", plan_of(server, f"{ON_WORKERS} EXPLAIN {joined}")
    )


def test_a_restricted_user_learns_nothing_from_tasks(cluster):
    server = cluster.server
    server.sql("""CREATE TABLE pay PARTITIONED BY (bucket(3, id)) AS SELECT id FROM range(100);
                  CREATE USER ana; GRANT SELECT ON TABLE pay TO ana""")
    ana, query = server.token_for("ana"), f"{ON_WORKERS} SELECT sum(id) FROM pay"
    server.sql(query, token=ana)
    seen = server.sql("SELECT id FROM system.tasks", token=ana)
    assert seen
    server.sql("CREATE ROW POLICY few ON pay USING (id < 10)")
    rows, tasks = run(server, query, "DISTINCT user", ana)
    assert (rows, tasks) == ([(45,)], [("ana",)])
    assert server.sql("SELECT id FROM system.tasks", token=ana) == seen
    assert "stage" not in str(server.sql(f"{ON_WORKERS} EXPLAIN ANALYZE SELECT sum(id) FROM pay", token=ana))


def test_with_no_workers_auto_runs_here_and_cluster_says_so_or_waits(new_cluster):
    with new_cluster(0) as cluster, ThreadPoolExecutor() as pool:
        server, query = cluster.server, "SELECT sum(id) FROM t"
        server.sql("SET cluster_threshold = 0; CREATE TABLE t AS SELECT id FROM range(10)")
        assert run(server, f"SET cluster_threshold = 0; {query}") == ([(45,)], [])
        plan = plan_of(server, f"SET cluster_threshold = 0; EXPLAIN {query}")
        assert plan.endswith("On the server: there are no workers")
        for settings in (ON_WORKERS, f"{ON_WORKERS} SET worker_wait = '10ms';"):
            with pytest.raises(VatnError, match=r"there are no workers.*vatn worker --join"):
                server.sql(settings + query)
        waiting = pool.submit(run, server, f"{ON_WORKERS} SET worker_wait = '5min'; {query}")
        running = f"SELECT id FROM system.queries WHERE state = 'running' AND sql = {text(query)}"
        wait_until("it waits", lambda: server.query(running))
        cluster.add_worker()
        assert waiting.result() == ([(45,)], [("w1",)])


@pytest.mark.full
def test_a_second_scan_finds_its_files_in_the_workers_caches(new_cluster):
    with new_cluster(0) as cluster:
        server = cluster.server
        server.sql("CREATE TABLE t PARTITIONED BY (bucket(40, id)) AS SELECT id FROM range(40000)")
        for _ in range(3):
            cluster.add_worker("--slots=8")
        query = "SET execution = 'cluster'; SET task_size = '8KB'; SELECT sum(id) FROM t"

        def figures():
            [(now,)] = server.query("SELECT now()")
            fresh = (
                f"SELECT count(*) FROM system.workers WHERE seen_at > TIMESTAMP '{now}' + INTERVAL 1 SECOND"
            )
            wait_until("each has reported", lambda: server.query(fresh) == [(3,)])
            return server.query("SELECT sum(cache_hits), sum(cache_misses) FROM system.workers")[0]

        first = run(server, query, "`partition`, worker, at_home")
        hits, misses = figures()
        assert {(worker, at_home) for _, worker, at_home in first[1]} == {(f"w{n}", True) for n in (1, 2, 3)}
        assert run(server, query, "`partition`, worker, at_home") == first
        more_hits, more_misses = figures()
        assert (more_hits >= hits + 40, more_misses) == (True, misses)
