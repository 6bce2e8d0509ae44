"""A real MySQL as a catalog: connections, types, pushdown and inserts."""

import random
import socket
import subprocess
import threading
from collections import Counter
from dataclasses import replace

import pytest

from interop.harness import databases, mysql_types
from interop.harness.catalog import wait_until
from interop.harness.cli import Lake, VatnError, with_options
from interop.harness.databases import Mysql
from interop.harness.served import served

pytestmark = pytest.mark.full


@pytest.fixture
def db(mysql) -> Mysql:
    return mysql.fresh()


def attach(url: str, **options: object) -> str:
    named = {name.replace("_", "-"): value for name, value in options.items()}
    return (
        f"DROP CATALOG IF EXISTS my; CREATE CATALOG my {with_options({'type': 'mysql', 'uri': url, **named})}"
    )


@pytest.fixture
def lake(tmp_path, db) -> Lake:
    lake = Lake(tmp_path / "lake")
    lake.sql(attach(db.url))
    return lake


def refusal(lake: Lake, *statements: str) -> str:
    with pytest.raises(VatnError) as raised:
        lake.sql(*statements)
    return raised.value.stderr


def sent(lake: Lake, query: str) -> str:
    return " ".join(str(value) for row in lake.query(f"EXPLAIN {query}") for value in row).split("sent=")[1]


def test_every_type_is_read_as_documented(db, lake):
    mysql_types.create(db, "t")
    mysql_types.fill(db, "t")
    mysql_types.assert_holds(lake, "my.t")


def test_every_type_is_inserted_as_it_is_read(db, lake):
    mysql_types.create(db, "t")
    mysql_types.create(db, "u")
    mysql_types.fill(db, "t")
    # Strict mode takes no value that is not among an ENUM's.
    at = next(at for at, case in enumerate(mysql_types.CASES) if "'no'" in case.values)
    db.sql(f"UPDATE t SET c{at} = NULL WHERE c{at} = ''")
    lake.sql("INSERT INTO my.u SELECT * FROM my.t")
    assert lake.query("SELECT * FROM my.u ORDER BY id") == lake.query("SELECT * FROM my.t ORDER BY id")
    assert len(db.sql("SELECT id FROM u")) == mysql_types.ROWS


def test_tables_are_described_with_keys_comments_and_hidden_columns(db, lake):
    db.sql("""
        CREATE TABLE `odd ``:a?` (`b'?` VARCHAR(9) COMMENT 'second', `:a` INT, twice INT AS (`:a` * 2),
            hidden INT DEFAULT 7 INVISIBLE, PRIMARY KEY (`:a`, `b'?`), KEY ((`:a` + 1))) COMMENT 'all of it';
        INSERT INTO `odd ``:a?` (`b'?`, `:a`) VALUES ('x', 2);
        CREATE VIEW v AS SELECT twice FROM `odd ``:a?`""")
    assert lake.query('SELECT * FROM my."odd `:a?" WHERE ":a" = 2') == [("x", 2, 4, 7)]
    described = str(lake.query('DESCRIBE EXTENDED my."odd `:a?"'))
    assert all(part in described for part in ("second", "all of it", "varchar(9)"))
    assert lake.query("SELECT * FROM my.v") == [(4,)]
    schemas = {row[0] for row in lake.query("SHOW DATABASES IN my")}
    assert db.name in schemas
    assert not schemas & {"mysql", "sys", "performance_schema"}


def test_the_zero_date_in_a_key_has_a_stand_in(db, lake):
    db.sql("""SET sql_mode = ''; CREATE TABLE t (d DATE, s TIMESTAMP, PRIMARY KEY (d, s));
        INSERT INTO t VALUES (0, 0), ('2020-01-01', 0)""")
    rows = [("0000-01-01", "1970-01-01 00:00:00"), ("2020-01-01", "1970-01-01 00:00:00")]
    assert lake.query("SELECT string(d), string(s) FROM my.t ORDER BY d") == rows
    assert lake.query("SELECT count(d), count(s) FROM my.t WHERE d < DATE '2000-01-01'") == [(1, 1)]
    db.sql("SET sql_mode = ''; INSERT INTO t VALUES ('2020-00-01', 0)")
    assert "the key column d holds a date that is not in the calendar" in refusal(lake, "SELECT * FROM my.t")


# Each column's values in MySQL, and constants to compare it with in vatn.
TEXTS = ["'a'", "'A'", "'a '", "'á'", "'ss'", "'ß'", "''", "'b'", "'a%'", "'€'"]
DAYS = ["'2020-02-29'", "'2020-03-01'", "'1999-12-31'"]
BAD_DAYS = ["0", "'2020-02-30'", "'2020-00-00'"]
AWKWARD = {
    "s VARCHAR(9)": (TEXTS, [*TEXTS, "'😀'"]),
    "p CHAR(4) COLLATE utf8mb4_general_ci": (TEXTS, TEXTS),
    "l VARCHAR(9) CHARSET latin1": (TEXTS, [*TEXTS, "'字'"]),
    "w VARCHAR(9) CHARSET utf16": (TEXTS, TEXTS),
    "x TEXT CHARSET utf8mb3": (TEXTS, [*TEXTS, "'😀'"]),
    "e ENUM('b','a','2')": (["1", "2", "3"], ["'a'", "'A'", "'2'", "'1'"]),
    "i INT": (["-1", "0", "20"], ["-1", "0", "20", "3000000000"]),
    "u BIGINT UNSIGNED": (["0", "20", "~0"], ["-1", "20", "18446744073709551615"]),
    "m DECIMAL(9,2)": (["-0.01", "20", "1.5"], ["1.5", "20", "-0.01"]),
    "y YEAR": (["0", "2020", "1999"], ["20", "2020", "0", "99"]),
    "b BIT(6)": (["0", "49", "1"], ["1", "49"]),
    "o BIT(1)": (["0", "1"], ["true", "false"]),
    "f FLOAT(7,2)": (["0.1", "-0e0", "3"], ["CAST(0.1 AS FLOAT)", "CAST(0.101 AS FLOAT)", "0"]),
    "d DATE NOT NULL": (DAYS + BAD_DAYS, [f"DATE {day}" for day in DAYS]),
    "n DATETIME(3)": (DAYS + BAD_DAYS, [f"CAST({day} AS TIMESTAMP_NTZ)" for day in DAYS]),
    "z TIMESTAMP": ([*DAYS, "0"], [f"TIMESTAMP {day}" for day in (*DAYS, "'1960-01-01'", "'2100-01-01'")]),
    "t TIME(1)": (["'-1:00'", "'100:00'", "'23:00'"], ["'23:00:00.0'", "'23:00:00'", "'100:00:00.0'"]),
    "r BINARY(2)": (["'a'", "'a '", "'A'"], ["X'61'", "X'6100'", "X'6120'"]),
}


def random_query(rng: random.Random) -> str:
    constants = {declared[0]: values for declared, (_, values) in AWKWARD.items()}

    def condition() -> str:
        name = rng.choice(list(constants))
        one, other = rng.choices(constants[name], k=2)
        forms = [f"{rng.choice(['=', '=', '<>', '<', '>='])} {one}", f"IN ({one}, {other})", "IS NULL"]
        forms += [f"LIKE '{rng.choice(['a%', '_', '%S', 'a_'])}'"] * (name in "splwxe")
        return f"{rng.choice(['', '', 'NOT '])}a.{name} {rng.choice(forms)}"

    where = f"{condition()} {rng.choice(['AND', 'OR', 'OR'])} {condition()}"
    one, other = rng.choices(list(constants), k=2)
    joined = f"a.{one} = b.{rng.choice('splwxe') if one in 'splwxe' else one}"
    order = f"{rng.choice(['ASC', 'DESC'])} NULLS {rng.choice(['FIRST', 'LAST'])}"
    extremes = f"min({other}), max({other})" if other != "f" else "sum(u)"
    return rng.choice([
        f"SELECT id FROM my.t a WHERE {condition()}",
        f"SELECT id FROM my.t a WHERE {where} ORDER BY {one} {order}, id LIMIT 7",
        f"SELECT {one}, count({other}), {extremes}, sum(m), sum(b) FROM my.t a WHERE {where} GROUP BY 1",
        f"SELECT {one}, count(*) FROM my.t GROUP BY 1 ORDER BY 1 {order} LIMIT 3",
        f"SELECT count(DISTINCT {one}) FROM my.t a WHERE {where}",
        f"SELECT a.id, b.id AS b FROM my.t a LEFT JOIN my.t b ON {joined} WHERE {condition()}",
        f"SELECT id FROM my.t a WHERE NOT EXISTS (SELECT 1 FROM my.t b WHERE {joined} AND b.id < 4)",
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
def test_pushdown_changes_no_answer(db, lake, seed):
    rng = random.Random(seed)
    pools = [values + ["NULL"] * ("NOT NULL" not in declared) for declared, (values, _) in AWKWARD.items()]
    rows = ", ".join(f"({row}, {', '.join(map(rng.choice, pools))})" for row in range(40))
    keys = "".join(f", KEY ({declared[0]})" for declared in AWKWARD if seed % 2 and "TEXT" not in declared)
    db.sql(f"""SET sql_mode = 'ALLOW_INVALID_DATES';
        CREATE TABLE t (id INT PRIMARY KEY, {", ".join(AWKWARD)}{keys}) CHARSET utf8mb4;
        INSERT INTO t VALUES {rows}""")
    queries = [random_query(rng) for _ in range(300)]
    pushed, plain = lake.sql(*queries), lake.sql("SET disabled_optimizations = 'pushdown'", *queries)[1:]
    for query, *answers in zip(queries, pushed, plain, strict=True):
        ours, theirs = (Counter(tuple(row.values()) for row in answer) for answer in answers)
        assert ours == theirs, query


def test_conditions_are_exact_and_still_use_indexes(db, lake):
    db.sql("CREATE TABLE t (name VARCHAR(9), at DATETIME, doc JSON)")
    assert "`name` = 'it''s' AND CAST(`name` AS BINARY) = 'it''s'" in sent(
        lake, "SELECT at FROM my.t WHERE name = 'it''s'"
    )
    assert "WHERE `at` > TIMESTAMP '2020-01-01 00:00:00' AND IF(" in sent(
        lake, "SELECT name FROM my.t WHERE at > TIMESTAMP_NTZ '2020-01-01 00:00:00'"
    )
    assert "GROUP BY CAST(`name` AS BINARY)" in sent(lake, "SELECT name, count(*) FROM my.t GROUP BY 1")
    assert "WHERE" not in sent(lake, "SELECT name FROM my.t WHERE doc = '1'")


def test_the_servers_defaults_change_no_value(db, lake):
    db.sql("CREATE TABLE t (c CHAR(3), z TIMESTAMP)")
    db.sql("INSERT INTO t VALUES ('a', FROM_UNIXTIME(60)), ('\\\\', NULL)")
    db.sql("""SET GLOBAL time_zone = '+08:00', GLOBAL sql_select_limit = 1, GLOBAL autocommit = 0,
        GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'""")
    try:
        assert lake.query("SELECT c, string(z) FROM my.t") == [("a", "1970-01-01 00:01:00"), ("\\", None)]
        assert "Data too long" in refusal(lake, "INSERT INTO my.t (c) VALUES ('long')")
    finally:
        names = ("time_zone", "sql_select_limit", "autocommit", "sql_mode")
        db.sql(f"SET {', '.join(f'GLOBAL {name} = DEFAULT' for name in names)}")


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        ("TINYINT", "300", "Out of range value for column 'c'"),
        ("INT UNSIGNED", "-1", "Out of range value for column 'c'"),
        ("VARCHAR(2)", "'abc'", "Data too long for column 'c'"),
        ("VARCHAR(2)", "'a   '", "Data truncated for column 'c'"),
        ("VARCHAR(2) CHARSET latin1", "'字'", "MySQL error"),
        ("ENUM('a')", "'b'", "Data truncated for column 'c'"),
        ("JSON", "'{'", "Invalid JSON text"),
        ("DECIMAL(40,1)", "'0.25'", "Data truncated for column 'c'"),
        ("YEAR", "20", "row 20001: the value of c is not one that year can hold"),
        ("BIT(4)", "-1", "is not one that bit(4) can hold"),
        ("BIT(4)", "16", "Data too long"),
        ("DOUBLE", "CAST('NaN' AS DOUBLE)", "is not one that double can hold"),
        ("TIMESTAMP", "TIMESTAMP '1960-01-01 00:00:00'", "Incorrect datetime value"),
        ("POINT", "X'00'", "is not one that point can hold"),
    ],
)
def test_an_insert_with_one_bad_value_adds_nothing(db, lake, declared, value, message):
    db.sql(f"CREATE TABLE t (id BIGINT, c {declared})")
    insert = f"INSERT INTO my.t SELECT id, IF(id = 20000, {value}, NULL) FROM range(20001) r(id) ORDER BY id"
    assert message in refusal(lake, insert)
    assert db.sql("SELECT count(*) FROM t") == [(0,)]


def test_an_insert_leaves_other_columns_to_mysql(db, lake):
    db.sql(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v BIGINT, d INT DEFAULT 7, g BIGINT AS (v + 1))"
    )
    lake.sql("INSERT INTO my.t (v) SELECT * FROM range(30000)")
    assert db.sql("SELECT count(DISTINCT id), max(v), min(d), max(g) FROM t") == [(30000, 29999, 7, 30000)]
    assert "MySQL computes the column g" in refusal(lake, "INSERT INTO my.t VALUES (0, 1, 2, 3)")
    assert "Duplicate entry" in refusal(lake, "INSERT INTO my.t (id) VALUES (0), (1)")


def test_an_insert_is_refused_where_it_could_not_be_undone(db, lake):
    db.sql("CREATE TABLE t (v INT) ENGINE = MyISAM; CREATE VIEW w AS SELECT * FROM t")
    assert f"ALTER TABLE `{db.name}`.`t` ENGINE = InnoDB" in refusal(lake, "INSERT INTO my.t VALUES (1)")
    assert "view" in refusal(lake, "INSERT INTO my.w VALUES (1)")
    assert db.sql("SELECT * FROM t") == []


def test_a_query_that_is_given_up_stops_in_mysql_and_a_closed_connection_is_replaced(db, lake):
    db.sql("CREATE TABLE t (v INT); INSERT INTO t VALUES (1)")
    db.sql("CREATE VIEW slow AS SELECT BENCHMARK(1e12, MD5(v)) FROM t")
    others = f"SELECT ID FROM information_schema.PROCESSLIST WHERE DB = '{db.name}' AND ID <> CONNECTION_ID()"
    with served(lake) as server:
        with pytest.raises(VatnError, match="time"):
            server.sql("SET statement_timeout = '1s'; SELECT * FROM my.slow")
        wait_until("the query is gone", lambda: not db.sql(f"{others} AND INFO LIKE '%slow%'"))
        assert server.query("SELECT * FROM my.t") == [(1,)]
        db.sql(";".join(f"KILL {number}" for (number,) in db.sql(others)))
        assert server.query("SELECT * FROM my.t") == [(1,)]


def test_failures_to_connect_say_why_and_hide_the_password(db, lake):
    wrong = refusal(lake, attach(replace(db, password="not-this-one").url), "SHOW TABLES IN my.x")
    assert f"cannot connect to MySQL at 127.0.0.1:{db.port}" in wrong
    assert "Access denied" in wrong
    assert "not-this-one" not in wrong
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = replace(db, port=mute.getsockname()[1]).url
        assert "gave no answer" in refusal(lake, attach(url, connect_timeout="1s"), "SHOW TABLES IN my.x")


def how_connected(db: Mysql, lake: Lake, **options: object) -> str:
    db.sql("""CREATE OR REPLACE VIEW me AS
        SELECT CONNECTION_TYPE FROM performance_schema.threads WHERE PROCESSLIST_ID = CONNECTION_ID()""")
    return lake.sql(attach(db.url, **options), "SELECT * FROM my.me")[-1][0]["CONNECTION_TYPE"]


def test_the_socket_is_used_only_when_it_is_named(db, lake):
    assert how_connected(db, lake, ssl_mode="disabled") == "TCP/IP"
    assert how_connected(db, lake) == "SSL/TLS"
    assert how_connected(db, lake, socket=db.sql("SELECT @@socket")[0][0]) == "Socket"


def test_tls_checks_the_server_and_shows_a_certificate(tmp_path):
    def openssl(name: str, *words: str) -> None:
        request = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -out {name}.pem -keyout {name}.key"
        )
        subprocess.run([*request.split(), *words], check=True, capture_output=True, cwd=tmp_path)

    openssl("ca")
    openssl("stranger")
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    openssl("leaf", *signed, "-addext", "subjectAltName=DNS:db.test")
    ca, leaf, key = (tmp_path / name for name in ("ca.pem", "leaf.pem", "leaf.key"))
    lake = Lake(tmp_path / "lake")
    with databases.mysql(f"--ssl-ca={ca}", f"--ssl-cert={leaf}", f"--ssl-key={key}") as server:
        db = server.fresh()
        assert how_connected(db, lake, ssl_ca=ca, ssl_server_name="db.test") == "SSL/TLS"
        stranger = {"ssl_ca": tmp_path / "stranger.pem", "ssl_server_name": "db.test"}
        for options in ({"ssl_ca": ca}, {"ssl_mode": "verify_identity"}, stranger):
            assert "invalid peer certificate" in refusal(
                lake, attach(db.url, **options), "SELECT * FROM my.me"
            )

        db.sql(f"CREATE USER carded REQUIRE X509; GRANT SELECT ON {db.name}.* TO carded")
        url = f"mysql://carded@127.0.0.1:{db.port}/{db.name}"
        assert "Access denied" in refusal(lake, attach(url), "SELECT * FROM my.me")
        assert lake.sql(attach(url, ssl_cert=leaf, ssl_key=key), "SELECT * FROM my.me")[-1]


def stand_in(listener: socket.socket, file: str, heard: list[bytes]) -> None:
    """A server without TLS that signs anybody in, and answers each query by asking for a file."""

    def packet(number: int, body: bytes) -> bytes:
        return len(body).to_bytes(3, "little") + bytes([number]) + body

    greeting = b"\x0a8.4.0\0" + bytes(4) + b"12345678\0" + b"\x81\xa2\x2d\x02\0\x08\0\x15" + bytes(10)
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            return
        with connection:
            connection.sendall(packet(0, greeting + b"123456789012\0mysql_native_password\0"))
            if connection.recv(65536):
                connection.sendall(packet(2, b"\0\0\0\x02\0\0\0"))
                heard.append(connection.recv(65536))
                connection.sendall(packet(1, b"\xfb" + file.encode()))
                heard.append(connection.recv(65536))


def test_no_file_is_sent_to_a_server_that_asks_for_one(tmp_path):
    (file := tmp_path / "private").write_text("not for the server")
    lake, heard = Lake(tmp_path / "lake"), []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=stand_in, args=(listener, str(file), heard), daemon=True).start()
        url = f"mysql://u@127.0.0.1:{listener.getsockname()[1]}"
        assert "which vatn never sends" in refusal(lake, attach(url), "SHOW DATABASES IN my")
        assert "does not offer TLS" in refusal(lake, attach(url, ssl_mode="required"), "SHOW DATABASES IN my")
        listener.shutdown(socket.SHUT_RDWR)
    assert heard
    assert b"not for the server" not in b"".join(heard)
