"""Mirrors of a real MySQL: the first copy, the binlog, schema changes, and what is refused."""

import contextlib
import json
import random
import struct
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pymysql
import pytest

from interop.harness import databases, mysql_types
from interop.harness.catalog import wait_until
from interop.harness.cli import Lake, VatnError, script, with_options
from interop.harness.databases import Mysql
from interop.harness.served import served

pytestmark = pytest.mark.full

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO t VALUES (1, 'a'), (2, NULL)"
COPIED = "is copied again"


@dataclass
class Mirror:
    db: Mysql
    lake: Lake

    def attach(self, url: str) -> None:
        options = with_options({"type": "mysql", "uri": url})
        self.lake.sql("DROP CATALOG IF EXISTS my", f"CREATE CATALOG my {options}")

    def said(self, *statements: str) -> str:
        """The warnings."""
        done = self.lake.run("sql", stdin=script(statements))
        if done.returncode != 0:
            raise VatnError("; ".join(statements), done.returncode, done.stderr)
        return done.stderr

    def refusal(self, *statements: str) -> str:
        with pytest.raises(VatnError) as raised:
            self.said(*statements)
        return raised.value.stderr

    def pipe(self, **options: object) -> str:
        options = {"tables": f"{self.db.name}.*", "mode": "cdc", **options}
        return f"CREATE PIPE p INTO ods FROM CATALOG my {with_options(options)}"

    def start(self, source: str, **options: object) -> str:
        self.db.sql(source)
        return self.said(self.pipe(**options), "RUN PIPE p")

    def follow(self, source: str = "DO 0", *tables: str) -> str:
        """Changes the source, catches up, and compares the tables. Returns the warnings."""
        self.db.sql(source)
        warnings = self.said("RUN PIPE p")
        for table in tables or ("t",):
            both = self.lake.sql(f"SELECT * FROM ods.{table}", f"SELECT * FROM my.{table}")
            ours, theirs = (Counter(frozenset(row.items()) for row in rows) for rows in both)
            assert ours == theirs, warnings
        return warnings

    def user(self, *grants: str) -> str:
        name = f"u_{self.db.name}"
        self.db.sql(
            f"CREATE USER {name} IDENTIFIED BY 'pw'; " + "".join(f"GRANT {g} TO {name};" for g in grants)
        )
        self.attach(f"mysql://{name}:pw@127.0.0.1:{self.db.port}/{self.db.name}")
        return name


def mirror_of(server: Mysql, folder) -> Mirror:
    mirror = Mirror(server.fresh(), Lake(folder))
    mirror.attach(mirror.db.url)
    mirror.lake.sql("CREATE DATABASE ods")
    return mirror


@pytest.fixture
def mirror(mysql, tmp_path) -> Mirror:
    return mirror_of(mysql, tmp_path)


@contextlib.contextmanager
def setting(db: Mysql, name: str, value: str) -> Iterator[None]:
    ((before,),) = db.sql(f"SELECT @@global.{name}")
    db.sql(f"SET GLOBAL {name} = '{value}'")
    try:
        yield
    finally:
        db.sql(f"SET GLOBAL {name} = '{before}'")


def count_of(db: Mysql, status: str) -> int:
    return int(db.sql(f"SHOW GLOBAL STATUS LIKE '{status}'")[0][1])


def series(count: int) -> str:
    """A table `s` of the numbers `n` from 0."""
    numbers = f"WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < {count - 1})"
    return f"({numbers} SELECT n FROM s) s"


LONG = "SET cte_max_recursion_depth = 9999999"


def test_the_first_copy_and_the_log_decode_each_type_alike(mirror):
    mysql_types.create(mirror.db, "t")
    mysql_types.fill(mirror.db, "t")
    mirror.start("DO 0")
    mysql_types.assert_holds(mirror.lake, "ods.t")
    mysql_types.fill(mirror.db, "t", first=100)
    assert COPIED not in mirror.follow("UPDATE t SET id = id + 100 WHERE id >= 100")
    mysql_types.assert_holds(mirror.lake, "ods.t", fills=2)


def random_json(rng: random.Random, depth: int = 0) -> object:
    match rng.randrange(4 if depth > 3 else 6):
        case 0:
            return rng.choice([-1, 1]) * rng.getrandbits(rng.choice([3, 15, 16, 31, 32, 63, 64]))
        case 1:
            (anything,) = struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))
            return rng.choice(
                [anything, -0.0, round(rng.random(), rng.randrange(18)) * 10.0 ** rng.randint(-19, 19)]
            )
        case 2:
            return "".join(rng.choices('a"\\/\b\f\n\r\t\x00\x1f\x7fé😀', k=rng.choice([0, 3, 200])))
        case 3:
            return rng.choice([None, True, False])
        case 4:
            return [random_json(rng, depth + 1) for _ in range(rng.randrange(6))]
    return {
        rng.choice(["", "a", "b", "aa", 'é"']): random_json(rng, depth + 1) for _ in range(rng.randrange(6))
    }


def test_json_has_the_same_text_from_the_log_as_from_the_server(mirror):
    mirror.start("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, j JSON)")
    rng = random.Random(1)
    documents = [random_json(rng) for _ in range(3000)]
    # Past 64 KB, offsets are wider and more numbers stand in place.
    documents += [documents[:900], {str(n): value for n, value in enumerate(documents[:900])}]
    with mirror.db.connect() as connection, connection.cursor() as cursor:
        cursor.executemany("INSERT INTO t (j) VALUES (%s)", [json.dumps(one) for one in documents])
    assert COPIED not in mirror.follow("""
        INSERT INTO t (j) VALUES (CAST(1.50 AS JSON)), (JSON_ARRAY(-0.05, CAST(0 AS DECIMAL(30,12)),
            DATE '2020-01-02', TIME '-10:02:03.5', TIMESTAMP '2020-01-02 03:04:05',
            x'0102', CAST(REPEAT('x', 200) AS BINARY), ~0));
        CREATE TEMPORARY TABLE s (t TIME(2), y YEAR, b BIT(9), l BLOB, z TIMESTAMP);
        INSERT INTO s VALUES ('-838:00:00.5', 2020, 5, 'l', NOW());
        INSERT INTO t (j) SELECT JSON_ARRAY(t, y, b, l, z) FROM s;
        UPDATE t SET j = JSON_REMOVE(JSON_REPLACE(j, '$[1]', 'x'), '$[0]')
            WHERE id % 7 = 0 AND JSON_LENGTH(j) > 2""")


def test_every_character_of_every_character_set_is_converted_as_the_server_does(mirror):
    sets = mirror.db.sql("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS")
    names = [name for (name,) in sets if name != "binary"]
    columns = ", ".join(f"`{name}` MEDIUMTEXT CHARSET {name}" for name in names)
    mirror.start(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    every = "".join(chr(code) for code in (*range(0xD800), *range(0xE000, 0x10100), 0x10FFFF))
    converted = ", ".join(f"CONVERT(@every USING {name})" for name in names)
    raw = ", ".join(["NULL" if name.startswith(("utf", "ucs")) else "@raw" for name in names])
    assert COPIED not in mirror.follow(f"""
        SET sql_mode = '', @every = _utf8mb4 x'{every.encode().hex()}', @raw = x'{bytes(range(256)).hex()}';
        INSERT INTO t VALUES (1, {converted}), (2, {raw})""")


def test_changes_apply_in_log_order_and_an_explicit_null_is_not_the_default(mirror):
    mirror.start("CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 7); INSERT INTO t VALUES (1, 1), (2, 2)")
    assert COPIED not in mirror.follow("""
        INSERT INTO t (id) VALUES (3); INSERT INTO t VALUES (4, NULL); UPDATE t SET v = NULL WHERE id = 1;
        BEGIN; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 20);
            REPLACE INTO t VALUES (2, 21); COMMIT;
        BEGIN; INSERT INTO t VALUES (5, 5); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT;
        FLUSH BINARY LOGS; FLUSH TABLES; UPDATE t SET id = id + 1 ORDER BY id DESC;
        SET gtid_next = 'AUTOMATIC:tagged'; DELETE FROM t WHERE id = 6""")
    assert mirror.lake.query("SELECT * FROM ods.t ORDER BY id") == [(2, None), (3, 21), (4, 7), (5, None)]
    assert COPIED not in mirror.follow("INSERT INTO t VALUES (9, 9)")


def test_a_large_value_survives_an_update_of_another_column(mirror):
    mirror.start("CREATE TABLE t (id INT PRIMARY KEY, v INT, big LONGTEXT)")
    # Past 16 MB, an event takes several packets.
    mirror.db.sql("INSERT INTO t VALUES (1, 1, REPEAT('x', 17000000)); UPDATE t SET v = 2")
    mirror.said("RUN PIPE p")
    assert mirror.lake.query("SELECT v, length(big) FROM ods.t") == [(2, 17_000_000)]


def test_a_row_that_changes_partition_leaves_the_old_one(mirror):
    source = """CREATE TABLE t (id INT, k INT, v INT, PRIMARY KEY (id, k)) PARTITION BY HASH (k) PARTITIONS 2;
        INSERT INTO t VALUES (1, 1, 1), (2, 1, 1)"""
    mirror.start(source, partition_by="v")
    assert COPIED not in mirror.follow("UPDATE t SET v = 2 WHERE id = 1; UPDATE t SET k = 2 WHERE id = 2")


def test_truncate_is_a_change_too(mirror):
    mirror.start(TABLE)
    assert COPIED not in mirror.follow(
        "INSERT INTO t VALUES (3, 'c'); /* all */ truncate `t`; INSERT INTO t VALUES (1, 'z')"
    )
    assert mirror.lake.query("SELECT * FROM ods.t") == [(1, "z")]


@pytest.mark.parametrize(
    "columns",
    [
        "k VARCHAR(9) PRIMARY KEY, v INT",
        "k VARCHAR(9), v INT, PRIMARY KEY (v, k(3))",
        "k VARCHAR(9) NOT NULL, v INT, UNIQUE (k)",
        "k VARCHAR(9), v INT",
        "k CHAR(9), v INT, g INT AS (v + 1), s INT AS (-v) STORED, i INT DEFAULT 3 INVISIBLE, KEY ((v * 2))",
    ],
)
def test_rows_are_found_by_any_key_or_none(mirror, columns):
    warnings = mirror.start(
        f"CREATE TABLE t ({columns}); INSERT INTO t (k, v) VALUES ('a', 1), ('b', 1), ('c', 2)"
    )
    assert ("has no key" in warnings) == ("PRIMARY" not in columns and "UNIQUE" not in columns)
    assert COPIED not in mirror.follow("""
        UPDATE t SET k = 'A' WHERE k = 'a'; UPDATE t SET v = 5 WHERE k = 'b';
        DELETE FROM t WHERE k = 'c'; INSERT IGNORE INTO t (k, v) VALUES ('d', 1), ('d', 1), ('d', 1);
        DELETE FROM t WHERE k = 'd' LIMIT 1""")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD n INT",
        "ALTER TABLE t ADD COLUMN n TEXT NULL DEFAULT NULL COMMENT 'NOT NULL, DEFAULT 1' FIRST, ADD KEY (v)",
        """ALTER TABLE t ADD (n DECIMAL(9,2), o ENUM('a', 'b')); UPDATE t SET n = 1;
            ALTER TABLE t MODIFY o ENUM('b', 'c', 'a')""",
        "ALTER TABLE t DROP w",
        "ALTER TABLE t MODIFY id BIGINT NOT NULL AUTO_INCREMENT, CHANGE v v VARCHAR(99) AFTER w",
        "ALTER TABLE t MODIFY w DOUBLE, MODIFY v TEXT",
        "ALTER TABLE t ALTER v SET DEFAULT 'd', ENGINE = InnoDB, COMMENT 'DROP v', ALGORITHM = COPY",
        "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4; OPTIMIZE TABLE t; CREATE INDEX i ON t (v)",
        "CREATE TABLE IF NOT EXISTS t (other INT); CREATE TEMPORARY TABLE t (x INT); DROP TABLE t",
        "ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2; ALTER TABLE t REMOVE PARTITIONING",
    ],
)
def test_a_schema_change_is_followed_in_place(mirror, change):
    mirror.start("""CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(9) CHARSET latin1, w FLOAT);
        INSERT INTO t VALUES (1, 'é', 0.1), (2, NULL, NULL)""")
    # The first insert is read after the change, and must be decoded as the table was before it.
    around = f"INSERT INTO t (v) VALUES ('éa'); {change}; INSERT INTO t (v) VALUES ('éb')"
    assert COPIED not in mirror.follow(around)


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD n INT DEFAULT 5",
        "ALTER TABLE t ADD n INT DEFAULT 5; ALTER TABLE t ALTER n SET DEFAULT NULL",
        "ALTER TABLE t ADD n VARCHAR(3) NOT NULL",
        "ALTER TABLE t ADD n INT AS (id * 2)",
        "ALTER TABLE t RENAME COLUMN v TO n",
        "ALTER TABLE t CHANGE v w VARCHAR(9), CHANGE w v VARCHAR(9)",
        "ALTER TABLE t DROP v, ADD v VARCHAR(9)",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD v VARCHAR(9)",
        "ALTER TABLE t MODIFY at DATETIME; ALTER TABLE t MODIFY at DATETIME(6)",
        "ALTER TABLE t MODIFY v CHAR(9)",
        "SET sql_mode = ''; ALTER TABLE t MODIFY w VARCHAR(9) NOT NULL",
        "SET sql_mode = ''; ALTER TABLE t CONVERT TO CHARACTER SET ascii",
        "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, at)",
        "ALTER TABLE t TRUNCATE PARTITION p0",
        "ALTER TABLE t DROP PARTITION p0",
        """CREATE TABLE n LIKE t; ALTER TABLE n REMOVE PARTITIONING;
            ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE n""",
        "CREATE TABLE n LIKE t; RENAME TABLE t TO o, n TO t",
        "CREATE TABLE n LIKE t; DROP TABLE t; ALTER TABLE n RENAME t",
        'SET sql_mode = \'ANSI_QUOTES\'; /*!40000 ALTER TABLE "t" -- why\n RENAME COLUMN "v" TO "n" */',
        "SET binlog_format = 'STATEMENT'; UPDATE t SET v = 'z'",
    ],
)
def test_a_change_that_the_log_does_not_show_has_the_table_copied_again(mirror, change):
    mirror.start("""CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), w VARCHAR(9), at DATETIME(6))
            PARTITION BY RANGE (id)
            (PARTITION p0 VALUES LESS THAN (2), PARTITION p1 VALUES LESS THAN MAXVALUE);
        INSERT INTO t VALUES (1, 'é ', NULL, '2020-01-01 00:00:00.4'), (2, 'b', 'c', '2020-01-01')""")
    assert COPIED in mirror.follow(change)
    assert COPIED not in mirror.follow("DELETE FROM t WHERE id = 2")


def test_a_statement_is_read_in_its_sessions_character_set(mirror):
    mirror.start("CREATE TABLE `é` (id INT PRIMARY KEY); INSERT INTO `é` VALUES (1)")
    with mirror.db.connect() as connection:
        connection.set_character_set("latin1")
        connection.cursor().execute("TRUNCATE `é`")
    mirror.follow("DO 0", "`é`")


def test_a_type_that_the_lake_cannot_take_pauses_the_pipe_until_a_resync(mirror):
    mirror.start(TABLE)
    mirror.db.sql("UPDATE t SET v = '7'; ALTER TABLE t MODIFY v INT")
    assert "has changed from STRING to INT" in mirror.refusal("RUN PIPE p")
    assert mirror.lake.query("SELECT count(*) FROM ods.t") == [(2,)]
    mirror.said("ALTER PIPE p RESYNC")
    mirror.follow()


def test_tables_come_and_go(mirror):
    mirror.start(TABLE)
    mirror.follow(
        "CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t; INSERT INTO u VALUES (3, 'c')", "t", "u"
    )
    assert "no longer mirrored" in mirror.follow("RENAME TABLE u TO w; DELETE FROM w WHERE id = 1", "t", "w")
    mirror.follow("DROP TABLE w; DELETE FROM t WHERE id = 1")
    assert mirror.lake.query("SELECT count(*) FROM ods.w") == [(2,)]


def test_a_cascade_has_the_tables_below_it_copied_again(mirror):
    warnings = mirror.start(
        """CREATE TABLE a (id INT PRIMARY KEY, v INT);
        CREATE TABLE b (id INT PRIMARY KEY,
            FOREIGN KEY (id) REFERENCES a (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE t (id INT PRIMARY KEY, b INT,
            CONSTRAINT to_b FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO a VALUES (1, 1), (2, 2), (3, 3);
        INSERT INTO b SELECT id FROM a; INSERT INTO t SELECT id, id FROM a""",
        tables=f"{mirror.db.name}.t",
    )
    assert "the binlog does not show what the foreign key to_b does" in warnings
    assert COPIED not in mirror.follow(
        "UPDATE a SET v = 0; INSERT INTO a VALUES (4, 4); DELETE FROM t WHERE id = 9"
    )
    assert COPIED in mirror.follow("UPDATE a SET id = 9 WHERE id = 1")
    assert COPIED in mirror.follow("DELETE FROM a WHERE id = 2")
    assert COPIED in mirror.follow("DELETE FROM b WHERE id = 3; ALTER TABLE t DROP FOREIGN KEY to_b")
    assert COPIED not in mirror.follow("DELETE FROM a")


def test_rows_that_were_rolled_back_never_show(mirror):
    mirror.start(TABLE)
    mirror.follow("""
        CREATE TEMPORARY TABLE m (x INT) ENGINE = MyISAM;
        BEGIN; INSERT INTO t VALUES (3, 'c'); INSERT INTO m VALUES (1);
        SAVEPOINT s; DELETE FROM t; INSERT INTO m VALUES (2); ROLLBACK TO s; COMMIT""")


def test_an_xa_transaction_counts_from_its_commit(mirror):
    def prepared(xid: str, change: str) -> str:
        return f"XA START '{xid}'; {change}; XA END '{xid}'; XA PREPARE '{xid}'"

    mirror.start(TABLE)
    mirror.db.sql(prepared("kept", "UPDATE t SET v = 'x' WHERE id = 1"))
    mirror.db.sql(prepared("undone", "DELETE FROM t WHERE id = 2"))
    # The pipe stops and starts while they are open.
    warnings = mirror.follow(
        "XA START 'one'; INSERT INTO t VALUES (3, 'c'); XA END 'one'; XA COMMIT 'one' ONE PHASE"
    )
    warnings += mirror.follow("XA ROLLBACK 'undone'") + mirror.follow("XA COMMIT 'kept'")
    assert COPIED not in warnings
    assert mirror.lake.query("SELECT v FROM ods.t ORDER BY id") == [("x",), (None,), ("c",)]

    mirror.db.sql(prepared("early", "DELETE FROM t WHERE id = 1"))
    mirror.said("ALTER PIPE p RESYNC", "RUN PIPE p")
    assert "XA transaction" in mirror.follow("XA COMMIT 'early'")


@pytest.mark.parametrize("compression", ["OFF", "ON"])
def test_a_transaction_of_many_stretches_lands_as_one_commit(mirror, compression):
    mirror.start("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    mirror.db.sql(f"""{LONG}, binlog_transaction_compression = {compression};
        BEGIN; INSERT INTO t SELECT n, REPEAT('x', 500) FROM {series(60_000)};
        DELETE FROM t WHERE id % 3 = 0; COMMIT""")
    assert COPIED not in mirror.said("RUN PIPE p")
    for (snapshot,) in mirror.lake.query("SELECT snapshot_id FROM ods.t.snapshots"):
        assert mirror.lake.query(f"SELECT count(*) FROM ods.t VERSION AS OF {snapshot}") in (
            [(0,)],
            [(40_000,)],
        )
    assert mirror.lake.query("SELECT count(*), sum(length(v)) FROM ods.t") == [(40_000, 20_000_000)]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("k INT", "n - 500"),
        ("k BIGINT UNSIGNED", "~0 - n * n"),
        ("k VARCHAR(40) CHARSET latin1", "CONCAT(ELT(n % 4 + 1, 'a', 'B', 'é', '''\\\\'), n)"),
        ("k BINARY(16)", "UNHEX(MD5(n))"),
        ("k DATETIME(3)", "IF(n < 900, 0, TIMESTAMP '2020-01-01 00:00:00.5' + INTERVAL n DIV 700 DAY)"),
        ("k DECIMAL(9,2)", "(n DIV 10 - 99) / 4"),
    ],
)
def test_chunks_hold_every_row_once(mirror, key, value):
    mirror.db.sql(f"""{LONG}, sql_mode = ''; CREATE TABLE t ({key}, n INT, PRIMARY KEY (k, n));
        INSERT INTO t SELECT {value}, n FROM {series(4000)}; ANALYZE TABLE t""")
    before = count_of(mirror.db, "Com_stmt_execute")
    mirror.start("DO 0", chunk_size="16KB", connections=3)
    assert count_of(mirror.db, "Com_stmt_execute") - before > 4
    mirror.follow()


@contextlib.contextmanager
def transfers(db: Mysql) -> Iterator[None]:
    """Rows come in pairs that sum to nothing. The tables have no key, so a row that is read twice shows."""
    db.sql("CREATE TABLE t (v INT); CREATE TABLE u (v INT)")
    stop = threading.Event()

    def write() -> None:
        with db.connect() as connection, connection.cursor() as cursor:
            while not stop.is_set():
                # A lock on both tables can be chosen over this transaction.
                with contextlib.suppress(pymysql.OperationalError):
                    for statement in (
                        "BEGIN",
                        "INSERT INTO t VALUES (1)",
                        "INSERT INTO u VALUES (-1)",
                        "COMMIT",
                    ):
                        cursor.execute(statement)

    writers = [threading.Thread(target=write) for _ in range(3)]
    for writer in writers:
        writer.start()
    try:
        yield
    finally:
        stop.set()
        for writer in writers:
            writer.join()


BALANCE = "SELECT sum(v) FROM (SELECT v FROM ods.t UNION ALL SELECT v FROM ods.u)"


@pytest.mark.parametrize(
    ("lock", "counter"), [("RELOAD, PROCESS", "Com_flush"), ("LOCK TABLES", "Com_lock_tables")]
)
def test_there_is_no_gap_between_the_copy_and_the_log_under_writes(mirror, lock, counter):
    before = count_of(mirror.db, counter)
    with transfers(mirror.db), mirror.db.connect() as owner:
        # While a GTID is owned, no moment counts as quiet.
        owner.cursor().execute("SET gtid_next = '00000000-0000-0000-0000-000000000001:1'")
        mirror.user(f"SELECT, REPLICATION SLAVE, REPLICATION CLIENT, {lock} ON *.*")
        mirror.start("DO 0", connections=2)
        assert mirror.lake.query(BALANCE) == [(0,)]
        assert count_of(mirror.db, counter) > before
        owner.cursor().execute("ROLLBACK")
        mirror.said("ALTER PIPE p RESYNC", "RUN PIPE p")
        assert mirror.lake.query(BALANCE) == [(0,)]
    mirror.follow("DO 0", "t", "u")


def test_a_snapshot_is_consistent_for_a_user_who_may_only_read(mirror):
    with transfers(mirror.db):
        mirror.user(f"SELECT ON {mirror.db.name}.*")
        mirror.start("DO 0", mode="snapshot", connections=2)
    assert mirror.lake.query(BALANCE) == [(0,)]


def test_a_cursor_needs_no_binlog(mirror):
    mirror.user(f"SELECT ON {mirror.db.name}.*")
    source = "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP); INSERT INTO t VALUES (1, '2020-01-01')"
    mirror.start(source, mode="incremental", cursor="at")
    mirror.follow("SET sql_mode = ''; INSERT INTO t VALUES (2, '2021-01-01'), (3, 0), (4, NULL)")


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("binlog_format", "MIXED", "SET PERSIST binlog_format = 'ROW'"),
        ("binlog_row_image", "MINIMAL", "SET PERSIST binlog_row_image = 'FULL'"),
        ("binlog_row_metadata", "MINIMAL", "SET PERSIST binlog_row_metadata = 'FULL'"),
        ("binlog_row_value_options", "PARTIAL_JSON", "SET PERSIST binlog_row_value_options = ''"),
    ],
)
def test_a_wrong_setting_is_refused_at_once_and_pauses_the_pipe_later(mirror, name, value, advice):
    mirror.db.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, JSON_ARRAY(1, 'a long text'))"
    )
    with setting(mirror.db, name, value):
        assert advice in mirror.refusal(mirror.pipe())
    mirror.start("DO 0")
    with setting(mirror.db, name, value):
        mirror.db.sql("UPDATE t SET j = JSON_SET(j, '$[0]', 2)")
    if name != "binlog_format":
        assert advice in mirror.refusal("RUN PIPE p")
        mirror.said("ALTER PIPE p RESYNC")
    mirror.follow()


def test_a_missing_privilege_is_refused_with_its_grant(mirror):
    mirror.db.sql(TABLE)
    user = mirror.user(f"SELECT (id) ON {mirror.db.name}.t")
    for grant in ("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", f"SELECT ON `{mirror.db.name}`.`t`"):
        advice = f"GRANT {grant} TO `{user}`@`%`"
        assert advice in mirror.refusal(mirror.pipe())
        mirror.db.sql(advice)
    assert f"GRANT RELOAD, PROCESS ON *.* TO `{user}`@`%`" in mirror.start("DO 0")
    mirror.follow("DELETE FROM t WHERE id = 1")


def test_a_table_without_transactions_is_refused(mirror):
    mirror.db.sql("CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MyISAM")
    assert f"ALTER TABLE `{mirror.db.name}`.`t` ENGINE = InnoDB" in mirror.refusal(mirror.pipe())
    assert "has no snapshots" in mirror.said(mirror.pipe(mode="snapshot"))


def test_a_server_without_a_binlog_is_refused(tmp_path):
    with databases.mysql("--skip-log-bin", "--gtid-mode=OFF") as server:
        mirror = mirror_of(server, tmp_path)
        mirror.db.sql(TABLE)
        message = mirror.refusal(mirror.pipe())
        assert "log_bin is 'OFF'" in message
        assert "gtid_mode is 'OFF'" in message
        mirror.start("DO 0", mode="snapshot", connections=2)
        assert mirror.lake.query("SELECT count(*) FROM ods.t") == [(2,)]


def test_the_advice_on_gtids_works_and_a_filtered_database_is_refused(tmp_path):
    flags = ("--gtid-mode=OFF", "--enforce-gtid-consistency=OFF", "--binlog-ignore-db=left_out")
    with databases.mysql(*flags, "--binlog-checksum=NONE") as server:
        mirror = mirror_of(server, tmp_path)
        mirror.db.sql(f"{TABLE}; CREATE DATABASE left_out; CREATE TABLE left_out.t (id INT PRIMARY KEY)")
        mirror.db.sql(mirror.refusal(mirror.pipe()).split("hint: in MySQL: ")[1].splitlines()[0])
        left_out = replace(mirror, db=replace(mirror.db, name="left_out"))
        assert "without --binlog-ignore-db=left_out" in mirror.refusal(left_out.pipe())
        mirror.start("DO 0")
        mirror.follow("DELETE FROM t WHERE id = 1")


def purge(db: Mysql) -> None:
    """Readers that have gone hold their file until their next heartbeat fails."""
    db.sql("FLUSH BINARY LOGS")
    last = db.sql("SHOW BINARY LOGS")[-1][0]
    wait_until(
        "one file is left", lambda: len(db.sql(f"PURGE BINARY LOGS TO '{last}'; SHOW BINARY LOGS")) == 1
    )


def test_a_purged_binlog_is_reported_and_a_resync_recovers(mirror):
    retained = "SELECT retained_log_bytes FROM system.pipes"
    mirror.start(TABLE)
    purge(mirror.db)
    assert mirror.lake.query(retained) == [(0,)]
    mirror.follow("INSERT INTO t VALUES (3, 'c'); FLUSH BINARY LOGS")
    mirror.db.sql("DELETE FROM t WHERE id = 1; FLUSH BINARY LOGS")
    assert mirror.lake.query(retained) == [(sum(file[1] for file in mirror.db.sql("SHOW BINARY LOGS")[1:]),)]
    purge(mirror.db)
    message = mirror.refusal("RUN PIPE p")
    assert "MySQL has purged the binlog" in message
    assert "RESYNC" in message
    assert mirror.lake.query("SELECT count(*) FROM ods.t") == [(3,)]
    mirror.said("ALTER PIPE p RESYNC")
    mirror.follow()


def test_a_served_pipe_outlives_a_restart_and_notices_a_reset(tmp_path):
    with databases.mysql() as source:
        mirror = mirror_of(source, tmp_path)
        mirror.start(
            f"{TABLE}; CREATE TABLE other (x INT)", tables=f"{mirror.db.name}.t", commit_interval="100ms"
        )
        with served(mirror.lake) as server:
            for row in (3, 4):
                mirror.db.sql(f"INSERT INTO t VALUES ({row}, 'new')")
                wait_until(
                    "the row is there", lambda row=row: server.query("SELECT count(*) FROM ods.t") == [(row,)]
                )
                source.process.restart()
            # The position moves on while only other tables change.
            mirror.db.sql("INSERT INTO other VALUES (1)")
            wait_until(
                "no log is needed",
                lambda: server.query("SELECT retained_log_bytes FROM system.pipes") == [(0,)],
            )
        mirror.db.sql("RESET BINARY LOGS AND GTIDS")
        assert "it has been reset or restored" in mirror.refusal("RUN PIPE p")


def test_a_pipe_goes_on_at_a_replica_that_takes_over(mirror):
    first = mirror.db
    with databases.mysql("--server-id=2") as server:
        ((executed,),) = first.sql("SELECT @@gtid_executed")
        server.sql(f"""CREATE DATABASE {first.name}; RESET BINARY LOGS AND GTIDS;
            SET GLOBAL gtid_purged = '{executed}';
            CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {first.port},
                SOURCE_USER = '{databases.USER}', SOURCE_PASSWORD = '{first.password}', SOURCE_SSL = 1,
                SOURCE_AUTO_POSITION = 1;
            START REPLICA""")
        mirror.start(TABLE)
        ((executed,),) = first.sql("DELETE FROM t WHERE id = 1; SELECT @@gtid_executed")
        assert server.sql(f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 300); STOP REPLICA") == [(0,)]
        mirror.db = replace(server, name=first.name)
        mirror.said(f"ALTER CATALOG my SET ('uri' = '{mirror.db.url}')")
        assert COPIED not in mirror.follow("INSERT INTO t VALUES (3, 'c')")
