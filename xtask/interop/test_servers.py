"""Several servers share one lake whose catalog is in PostgreSQL."""

import contextlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
import requests
from pyiceberg.exceptions import CommitFailedException

from interop.engines.duckdb import attach
from interop.harness.catalog import EAGER_MAINTENANCE, Account, configured
from interop.harness.cli import PATIENCE_SECONDS, VatnError, text
from interop.harness.served import served

WRITERS = 32
MOST_TRIES = 1000
NOTES = pa.schema([("mark", pa.string())])


def post(server, sql, token=None):
    headers = {"Authorization": f"Bearer {token or server.token}"}
    return requests.post(
        f"{server.url}/api/v1/sql", json={"sql": sql}, headers=headers, timeout=PATIENCE_SECONDS
    )


@contextlib.contextmanager
def two_servers(new_lake, postgres):
    """Each has a lake folder of its own, as it would on a machine of its own."""
    lake = new_lake("s3").with_variables(VATN_CATALOG_URL=postgres.fresh().url)
    other = replace(lake, folder=new_lake("s3").folder)
    with (
        served(configured(lake, EAGER_MAINTENANCE)) as first,
        served(configured(other, EAGER_MAINTENANCE)) as second,
    ):
        yield first, second


def commit_sql(server, sql):
    """Whether it was committed. A conflict is the only refusal that a writer should meet."""
    response = post(server, sql)
    assert response.status_code in (200, 409), f"{sql}: {response.text}"
    return response.status_code == 200


def insert(server, writer, mark):
    return commit_sql(server, f"INSERT INTO db.notes VALUES ('{mark}')")


def update(server, writer, mark):
    # Two writers to a row, one through each server.
    return commit_sql(
        server, f"UPDATE db.diaries SET marks = concat(marks, ' {mark}') WHERE id = {writer // 2 % 4}"
    )


def transfer(server, writer, mark):
    return commit_sql(
        server,
        f"BEGIN; INSERT INTO db.debits VALUES ('{mark}'); INSERT INTO db.credits VALUES ('{mark}'); COMMIT",
    )


def append_over_rest(server, writer, mark):
    table = Account(server, server.token).pyiceberg().load_table("db.outside")
    try:
        table.append(pa.table([[mark]], schema=NOTES))
    except CommitFailedException:
        return False
    return True


# Each is the work of two writers, one on each server.
KINDS = [update] * 4 + [insert] * 6 + [transfer] * 4 + [append_over_rest] * 2


@dataclass
class Run:
    """Writers that each go on until `quota` of their commits are acknowledged. Each try has a new mark."""

    doomed: object
    survivor: object
    quota: int
    acknowledged: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    killed: threading.Event = field(default_factory=threading.Event)

    def write(self, writer):
        server = self.doomed if writer % 2 else self.survivor
        commit, done = KINDS[writer // 2], 0
        for attempt in range(MOST_TRIES):
            mark = f"w{writer}-{attempt}"
            try:
                if commit(server, writer, mark):
                    self.acknowledged.append(mark)
                    done += 1
            except requests.RequestException:
                assert server is self.doomed
                assert self.killed.is_set()
                self.unanswered.append(mark)
                server = self.survivor
            if len(self.acknowledged) >= WRITERS * self.quota // 3:
                self.killed.set()
                self.doomed.process.kill()
            # Nobody ends before the kill, so that it finds every writer at work.
            if done >= self.quota and self.killed.is_set() and server is self.survivor:
                return
        pytest.fail(f"writer {writer} got {done} commits through")


def marks_in(query):
    """How often each mark is in the lake. A transaction counts once, and must be there whole."""
    notes, outside, debits, credits_ = (
        Counter(mark for (mark,) in query(f"SELECT mark FROM lake.db.{table}"))
        for table in ("notes", "outside", "debits", "credits")
    )
    assert debits == credits_
    diaries = query("SELECT id, marks FROM lake.db.diaries ORDER BY id")
    assert [number for number, _ in diaries] == [0, 1, 2, 3]
    return notes + outside + debits + Counter(mark for _, marks in diaries for mark in marks.split())


@pytest.mark.parametrize("quota", [2, pytest.param(20, marks=pytest.mark.full)])
def test_a_killed_server_loses_and_doubles_no_commit_of_32_writers(new_lake, postgres, quota):
    with two_servers(new_lake, postgres) as (doomed, survivor):
        survivor.sql("CREATE DATABASE db")
        for table in ("notes", "outside", "debits", "credits"):
            doomed.sql(f"CREATE TABLE db.{table} (mark STRING)")
        survivor.sql("CREATE TABLE db.diaries (id INT, marks STRING) PARTITIONED BY (id)")
        survivor.sql("INSERT INTO db.diaries VALUES (0, ''), (1, ''), (2, ''), (3, '')")

        run = Run(doomed, survivor, quota)
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(run.write, range(WRITERS)))
        assert len(run.unanswered) == WRITERS // 2
        assert len(run.acknowledged) >= WRITERS * quota

        found = marks_in(survivor.query)
        assert set(found.values()) == {1}
        assert set(found) - set(run.unanswered) == set(run.acknowledged)

        duckdb = attach(survivor.iceberg_url, survivor.token)
        assert marks_in(lambda sql: duckdb.sql(sql).fetchall()) == found
        with served(doomed.lake) as restarted:
            assert marks_in(restarted.query) == found


def test_users_grants_and_tokens_made_on_one_server_hold_on_the_other(new_lake, postgres):
    with two_servers(new_lake, postgres) as (first, second):
        first.sql("CREATE TABLE t AS SELECT 7 AS n")
        first.sql("CREATE USER ana")
        [made] = first.sql("CREATE TOKEN FOR ana")

        def statuses():
            table = f"{second.iceberg_url}/v1/namespaces/default/tables/t"
            loaded = requests.get(table, headers={"Authorization": f"Bearer {made['token']}"})
            return post(second, "SELECT * FROM t", made["token"]).status_code, loaded.status_code

        assert statuses() == (403, 403)
        first.sql("GRANT SELECT ON t TO ana")
        assert statuses() == (200, 200)
        first.sql("REVOKE SELECT ON t FROM ana")
        assert statuses() == (403, 403)
        first.sql(f"REVOKE TOKEN {text(made['id'])}")
        assert statuses() == (401, 401)


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.full)])
def test_a_lake_moves_to_postgresql_and_back_with_all_that_it_holds(new_lake, postgres, store):
    on_sqlite, url = new_lake(store), postgres.fresh().url
    on_postgres = on_sqlite.with_variables(VATN_CATALOG_URL=url)
    *_, [made], [first] = on_sqlite.sql(
        "CREATE DATABASE db COMMENT 'Þór''s'",
        "CREATE TABLE db.t AS SELECT 1 AS id",
        "CREATE VIEW db.v AS SELECT sum(id) AS total FROM db.t",
        "CREATE USER ana",
        "GRANT SELECT ON DATABASE db TO ana",
        "CREATE TOKEN FOR ana",
        "SELECT snapshot_id FROM db.t.snapshots",
    )
    everything = [
        f"SELECT * FROM system.{table} ORDER BY ALL" for table in ("tables", "commits", "grants", "tokens")
    ]
    everything += ["DESCRIBE DATABASE db", f"SELECT * FROM db.t FOR VERSION AS OF {first['snapshot_id']}"]

    for total, (source, target, to) in enumerate(
        [(on_sqlite, on_postgres, url), (on_postgres, on_sqlite, "sqlite")], 2
    ):
        before = source.sql(*everything, f"CALL system.move_catalog(to => {text(to)})")[:-1]
        with pytest.raises(VatnError, match="moved"):
            source.sql("INSERT INTO db.t VALUES (100)")
        assert target.sql(*everything, "INSERT INTO db.t VALUES (1)")[:-1] == before
        with served(target) as server:
            assert server.sql("SELECT * FROM db.v", token=made["token"]) == [{"total": total}]


def test_the_command_moves_a_lake_and_shows_no_password(new_lake, postgres):
    on_sqlite, url = new_lake("folder"), postgres.fresh().url
    on_postgres = on_sqlite.with_variables(VATN_CATALOG_URL=url)
    on_sqlite.sql("CREATE TABLE t AS SELECT 7 AS id")
    for source, target, to in [(on_sqlite, on_postgres, url), (on_postgres, on_sqlite, "sqlite")]:
        done = source.run("move-catalog", to)
        assert done.returncode == 0, done.stderr
        assert "Moved the catalog" in done.stderr
        assert urlsplit(url).password not in done.stdout + done.stderr
        assert target.sql("SELECT id FROM t") == [[{"id": 7}]]
