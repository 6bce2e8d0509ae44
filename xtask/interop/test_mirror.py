"""Mirrors of real databases under a transfer workload, while vatn is killed and the source restarts."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psycopg
import pymysql
import pytest

from interop.harness import databases
from interop.harness.catalog import wait_until
from interop.harness.cli import Lake, VatnError, with_options
from interop.harness.served import Served, served

BALANCE = 100
COLUMNS = {"checking": "id, balance, note", "savings": "id, balance, note", "transfers": "n, amount"}
# A transfer moves money between the tables, counts itself in one, and is noted in the third.
TOTALS = """
SELECT (SELECT sum(balance) FROM ods.checking) + (SELECT sum(balance) FROM ods.savings) AS total,
       (SELECT sum(balance) FROM ods.savings) - (SELECT coalesce(sum(amount), 0) FROM ods.transfers) AS saved,
       (SELECT count(*) FROM ods.checking) + (SELECT count(*) FROM ods.savings) AS accounts
"""

Source = databases.Postgres | databases.Mysql


@dataclass(frozen=True)
class Bank:
    source: Source
    accounts: int

    def create(self) -> None:
        rows = ", ".join(f"({number}, {BALANCE}, '{'n' * 40}{number}')" for number in range(self.accounts))
        script = "CREATE TABLE transfers (n INT, amount INT);"
        for table in ("checking", "savings"):
            script += f"CREATE TABLE {table} (id INT PRIMARY KEY, balance BIGINT NOT NULL, note TEXT);"
            script += f"INSERT INTO {table} VALUES {rows};"
        if isinstance(self.source, databases.Postgres):
            script += "ALTER TABLE transfers REPLICA IDENTITY FULL; ANALYZE;"
            # Large values are then stored apart, and left out of the log of an update.
            script += "ALTER TABLE checking ALTER note SET STORAGE EXTERNAL;"
            script += "UPDATE checking SET note = repeat(note, 100) WHERE id % 100 = 1;"
        else:
            script += "ANALYZE TABLE checking, savings;"
        self.source.sql(script)

    def transaction(self, dice: random.Random) -> str:
        """The accounts that are renumbered are ones that no transfer touches."""
        first, second = (dice.randrange(self.accounts // 2) * 2 + 1 for _ in range(2))
        amount, spare = dice.randrange(-9, 10), dice.randrange(1, self.accounts // 2) * 2
        steps = [
            f"UPDATE checking SET balance = balance - ({amount}) WHERE id = {first}",
            f"UPDATE savings SET balance = balance + ({amount}) WHERE id = {second}",
            f"INSERT INTO transfers VALUES ({first % 7}, {amount})",
        ]
        if dice.random() < 0.2:
            steps.insert(1, f"UPDATE savings SET id = -id WHERE id IN ({spare}, {-spare})")
        if dice.random() < 0.1:
            steps.append("DELETE FROM transfers WHERE amount = 0")
        return f"BEGIN; {'; '.join(steps)}; {'ROLLBACK' if dice.random() < 0.05 else 'COMMIT'}"

    def _transfer(self, seed: int, stop: threading.Event) -> None:
        dice = random.Random(seed)
        while not stop.wait(0.05):
            with contextlib.suppress(psycopg.Error, pymysql.Error), self.source.connect() as connection:
                cursor = connection.cursor()
                while not stop.wait(0.01):
                    cursor.execute(self.transaction(dice))
                    while cursor.nextset():
                        pass

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        stop = threading.Event()
        tellers = [threading.Thread(target=self._transfer, args=(seed, stop)) for seed in range(2)]
        for teller in tellers:
            teller.start()
        try:
            yield
        finally:
            stop.set()
            for teller in tellers:
                teller.join()


def until(server: Served, what: str, condition: Callable[[], object]) -> None:
    def holds() -> object:
        ((state, reason),) = server.query("SELECT state, reason FROM system.pipes")
        assert state != "paused", reason
        return condition()

    wait_until(what, holds)


def commits(server: Served) -> int:
    return int(server.query("SELECT commits FROM system.pipes")[0][0])


def chunks(server: Served) -> int:
    """The finished ones of the tables that have a key, which outlive a crash."""
    copied = server.query("SELECT target, chunks_copied FROM system.mirrored_tables")
    return sum(count or 0 for target, count in copied if target != "ods.transfers")


def kill_while_copying(lake: Lake, before: int) -> int:
    with served(lake) as server:
        assert chunks(server) >= before
        until(server, "another chunk is copied", lambda: chunks(server) > before)
        done = chunks(server)
        server.kill()
    assert lake.query("SELECT count(*) FROM system.tables") == [(0,)]
    return done


def kill_while_following(lake: Lake, pause: float, meanwhile: Callable[[], None] | None) -> None:
    with served(lake) as server:
        for step in filter(None, [meanwhile, lambda: time.sleep(pause)]):
            seen = commits(server)
            until(server, "it has committed", lambda seen=seen: commits(server) > seen)
            step()
        server.kill()


def survives(source: Source, lake: Lake, schema: str, accounts: int, kills: tuple[int, int]) -> None:
    bank, dice = Bank(source, accounts), random.Random(7)
    bank.create()
    # So slow that the copy is still running at each kill.
    options = {"tables": f"{schema}.*", "chunk_size": "16kB", "rows_per_second": 300, "connections": 2}
    lake.sql(
        f"CREATE CATALOG bank {with_options({'type': source.url.partition(':')[0], 'uri': source.url})}",
        f"CREATE PIPE p INTO ods FROM CATALOG bank {with_options({**options, 'commit_interval': '300ms'})}",
    )
    with bank.busy():
        done = 0
        for _ in range(kills[0]):
            done = kill_while_copying(lake, done)
        lake.sql("ALTER PIPE p UNSET (rows_per_second)")
        for kill in range(kills[1]):
            if kill == 3:
                lake.sql("ALTER PIPE p RESYNC TABLE savings")
            kill_while_following(lake, dice.random() / 2, source.process.restart if kill == 1 else None)
    lake.sql("RUN PIPE p")

    for table, columns in COLUMNS.items():
        wanted = sorted(source.query(f"SELECT {columns} FROM {table}"))
        assert sorted(lake.query(f"SELECT {columns} FROM ods.{table}")) == wanted, table
    moments = lake.query("SELECT DISTINCT committed_at FROM system.commits ORDER BY 1")
    asked = [sql for (moment,) in moments for sql in (f"SET as_of = '{moment}'", "SHOW DATABASES")]
    namespaces = lake.sql(*asked)[1::2]
    shown = [moment for (moment,), names in zip(moments, namespaces, strict=True) if len(names) > 1]
    assert len(shown) > kills[1]
    totals = lake.sql(*(sql for moment in shown for sql in (f"SET as_of = '{moment}'", TOTALS)))[1::2]
    right = {"total": 2 * accounts * BALANCE, "saved": accounts * BALANCE, "accounts": 2 * accounts}
    assert [(moment, found) for moment, found in zip(shown, totals, strict=True) if found != [right]] == []
    lake.sql("DROP PIPE p")


def test_a_mirror_of_postgresql_survives_kills(tmp_path, postgres):
    survives(postgres.fresh(), Lake(tmp_path), "public", 3_000, (1, 1))


@pytest.mark.full
def test_a_mirror_of_postgresql_survives_ten_kills_and_a_restart(tmp_path):
    # A server of its own, since other suites' connections would not survive the restart.
    with databases.postgres() as source:
        survives(source, Lake(tmp_path), "public", 20_000, (3, 7))
        assert source.query("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary") == []
        assert source.query("SELECT pubname FROM pg_publication") == []


@pytest.mark.full
def test_a_mirror_of_mysql_survives_ten_kills_and_a_restart(tmp_path, mysql):
    source = mysql.fresh()
    survives(source, Lake(tmp_path), source.name, 20_000, (3, 7))


def test_a_cursor_is_sent_to_postgresql_and_finds_a_slow_transaction(tmp_path, postgres):
    source, lake = postgres.fresh(), Lake(tmp_path)
    source.sql("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMPTZ DEFAULT now())")
    options = {"tables": "public.t", "mode": "incremental", "cursor": "at", "overlap": "1h"}
    ids = "SELECT id FROM ods.t ORDER BY id"
    with source.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO t VALUES (1)")
        source.sql("INSERT INTO t VALUES (2)")
        lake.sql(
            f"CREATE CATALOG c {with_options({'type': 'postgres', 'uri': source.url})}",
            f"CREATE PIPE p INTO ods FROM CATALOG c {with_options(options)}",
            "RUN PIPE p",
        )
        assert lake.query(ids) == [(2,)]
    source.sql("INSERT INTO t VALUES (3, now() - interval '2 hours')")
    assert lake.sql("RUN PIPE p", ids)[1] == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("change", "suspect"),
    [
        ("ALTER TABLE us RENAME ssn TO ssn_old; ALTER TABLE us ADD ssn text", "ssn_old"),
        ("ALTER TABLE us RENAME TO us_old; CREATE TABLE us (LIKE us_old INCLUDING ALL)", "us_old"),
    ],
)
def test_a_hidden_value_does_not_land_when_its_name_is_given_to_another(tmp_path, postgres, change, suspect):
    source, lake = postgres.fresh(), Lake(tmp_path)
    source.sql(
        "CREATE TABLE us (id int PRIMARY KEY, ssn text, note text); INSERT INTO us VALUES (1, 'x', 'n')"
    )
    lake.sql(
        f"CREATE CATALOG s WITH ('type' = 'postgres', 'uri' = '{source.url}')",
        "CREATE PIPE p INTO ods FROM CATALOG s WITH ('tables' = 'public.*', 'omit.public.us' = 'ssn')",
        "RUN PIPE p",
    )
    source.sql(change)
    with pytest.raises(VatnError, match=f"{suspect} may be .* new name"):
        lake.sql("RUN PIPE p")
    assert lake.query("SELECT name FROM system.tables") == [("us",)]
    assert lake.query("SELECT * FROM ods.us") == [(1, "n")]
    lake.sql("DROP PIPE p")
