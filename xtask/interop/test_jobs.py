"""Jobs on real servers and the real clock, and a year of them on the injected one."""

import contextlib
import time

import psycopg
import pyarrow as pa
import pytest
import requests

from interop.harness.cli import PATIENCE_SECONDS
from interop.harness.served import served
from interop.test_contracts import cargo_test

TABLES = (
    "CREATE TABLE debits (first TIMESTAMP, until TIMESTAMP)",
    "CREATE TABLE credits (first TIMESTAMP, until TIMESTAMP)",
    "CREATE TABLE audits (first TIMESTAMP, seen BIGINT)",
    "CREATE TABLE changes (run BIGINT)",
)
JOBS = """
CREATE JOB transfer SCHEDULE '* * * * * *' AS $$
    INSERT INTO debits VALUES (:window_start, :window_end);
    INSERT INTO credits VALUES (:window_start, :window_end);
$$;
CREATE JOB audit AFTER transfer AS
    INSERT INTO audits SELECT :window_start, count(*) FROM credits WHERE first = :window_start;
CREATE JOB follower ON CHANGE OF audits AS INSERT INTO changes VALUES (:run_id)
"""
CHECK = """
SELECT count(*) AS windows, count_if(first = coalesce(before, first)) AS joined,
    (SELECT count(*) FROM credits) AS credited, (SELECT count(*) FROM audits WHERE seen <> 1) AS early,
    (SELECT count(*) - count(DISTINCT first) FROM audits) AS repeated
FROM (SELECT first, lag(until) OVER (ORDER BY first) AS before FROM debits)
"""


def wait_for(server, table, rows):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.query(f"SELECT count(*) FROM {table}")[0][0] < rows:
        assert time.monotonic() < deadline, server.sql("SELECT * FROM system.job_runs")
        time.sleep(0.25)


@pytest.mark.parametrize("kills", [False, pytest.param(True, marks=pytest.mark.full)])
def test_two_servers_on_postgresql_run_each_window_once(new_lake, postgres, kills):
    lake = new_lake("folder").with_variables(VATN_CATALOG_URL=postgres.fresh().url)
    lake.sql(*TABLES)
    with contextlib.ExitStack() as stack:
        first, second = (stack.enter_context(served(lake)) for _ in range(2))
        # The wire must keep a body of several statements whole, and its parameters as they are.
        wire = {"host": "127.0.0.1", "port": first.pg_port, "user": "admin", "password": first.token}
        with psycopg.connect(**wire, autocommit=True) as connection:
            connection.execute(JOBS)
        wait_for(second, "audits", 2)
        first.kill() if kills else first.stop()
        wait_for(second, "audits", 20 if kills else 3)
        wait_for(second, "changes", 1)

        [(windows, joined, credits, early, repeated)] = second.query(CHECK)
        assert (joined, credits, early, repeated) == (windows, windows, 0, 0)
        assert second.query("SELECT count(*) FROM system.job_runs WHERE state = 'failed'") == [(0,)]
        assert second.query("SELECT count(*) FROM system.job_logs")[0][0] >= 3 * windows
        assert second.query("SELECT count(*) FROM system.jobs WHERE paused") == [(0,)]
        signed = {"Authorization": f"Bearer {second.token}"}
        metrics = requests.get(f"{second.url}/metrics", headers=signed, timeout=PATIENCE_SECONDS).text
        assert "\nvatn_jobs 3\n" in metrics
        assert 'vatn_job_attempts_total{outcome="failed"} 0' in metrics


def test_another_engines_commit_triggers_a_job(account):
    account.server.sql(
        "CREATE TABLE db.source (id BIGINT); CREATE TABLE db.total (id BIGINT);"
        "CREATE JOB total ON CHANGE OF db.source AS INSERT OVERWRITE db.total SELECT sum(id) FROM db.source"
    )
    catalog = account.pyiceberg()
    catalog.load_table("db.source").append(pa.table({"id": [20, 22]}))
    wait_for(account.server, "db.total", 1)
    assert catalog.load_table("db.total").scan().to_arrow().to_pylist() == [{"id": 42}]


def test_a_move_of_the_catalog_carries_jobs_and_all_that_they_have_done(new_lake, postgres):
    on_sqlite, url = new_lake("folder"), postgres.fresh().url
    on_postgres = on_sqlite.with_variables(VATN_CATALOG_URL=url)
    on_sqlite.sql(
        "CREATE TABLE days (day DATE)",
        "CREATE JOB GROUP nightly",
        "CREATE JOB daily IN GROUP nightly SCHEDULE '@daily' AS"
        " INSERT INTO days SELECT CAST(:window_start AS DATE)",
        "CREATE JOB follower AFTER daily AS SELECT count(*) FROM days",
        "RUN JOB daily FROM '2025-01-01' TO '2025-01-03'",
    )
    looks = [f"SELECT * FROM system.{table}" for table in ("job_runs", "job_logs", "job_dependencies")]
    moves = [(on_sqlite, on_postgres, url), (on_postgres, on_sqlite, "sqlite")]
    for day, (source, target, to) in enumerate(moves, 1):
        before = source.sql(*looks)
        done = source.run("move-catalog", to)
        assert done.returncode == 0, done.stderr
        assert all(before)
        assert target.sql(*looks) == before
        # It would be skipped if its parent's day were forgotten.
        [[run]] = target.sql(f"RUN JOB follower FROM '2025-01-0{day}' TO '2025-01-0{day + 1}'")
        assert run["state"] == "succeeded"
    assert on_sqlite.query("SELECT count(DISTINCT run_id) FROM system.job_runs") == [(4,)]


@pytest.mark.full
def test_a_killed_statement_leaves_no_window_half_done_and_a_server_does_the_rest(new_lake):
    lake = new_lake("folder")
    lake.sql(*TABLES, JOBS.replace("'* * * * * *'", "'@yearly'"))
    with lake.start("sql", "-c", "RUN JOB transfer FROM '1970-01-01' TO '2020-01-01'") as statement:
        while lake.query("SELECT count(*) FROM debits") == [(0,)]:
            assert statement.poll() is None, statement.communicate()
        statement.kill()
    [(windows, joined, credits, _, _)] = lake.query(CHECK)
    succeeded = "SELECT count(*) FROM system.job_runs WHERE state = 'succeeded'"
    assert [(joined,), (credits,), *lake.query(succeeded)] == [(windows,)] * 3
    with served(lake) as server:
        wait_for(server, "debits", 50)
        assert server.query(CHECK) == [(50, 50, 50, 0, 0)]
        assert server.query(succeeded) == server.query("SELECT count(*) FROM system.job_runs") == [(50,)]


@pytest.mark.full
def test_postgresql_passes_the_jobs_tests(postgres):
    assert cargo_test({"VATN_TEST_CATALOG_URL": postgres.fresh().url}, "cli", "jobs::") > 0


@pytest.mark.full
def test_a_year_of_jobs_completes_every_window_exactly_once():
    assert cargo_test({"VATN_TEST_YEAR": "1"}, "cli", "jobs::year") == 1
