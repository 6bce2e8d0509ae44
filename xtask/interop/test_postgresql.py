"""PostgreSQL as a catalog and as the source of a mirror: types, sign-in, checks and schema changes."""

import contextlib
import os
import random
import socket
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import pytest

from interop.harness import databases
from interop.harness.catalog import wait_until
from interop.harness.certificates import self_signed
from interop.harness.cli import Lake, VatnError, with_options
from interop.harness.databases import Postgres
from interop.harness.served import served

RUN = "RUN PIPE p"
# Too random to compress, so it is stored outside its row.
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


def catalog(uri: str, **options) -> str:
    options = {name.replace("_", "-"): value for name, value in options.items()}
    options = with_options({"type": "postgres", "uri": uri, **options})
    return f"DROP CATALOG IF EXISTS shop; CREATE CATALOG shop {options}"


def pipe(**options) -> str:
    options = {"tables": "public.*", "mode": "cdc", **options}
    return f"CREATE PIPE p INTO ods FROM CATALOG shop {with_options(options)}"


@dataclass(frozen=True)
class Pair:
    """A database, and a lake in which it is the catalog `shop`."""

    source: Postgres
    lake: Lake

    def mirror(self, script: str, **options) -> None:
        self.source.sql(script)
        self.lake.sql(catalog(self.source.url), pipe(**options), RUN)

    def follow(self, script: str = "", tables: str = "t") -> list[dict]:
        """Changes the source and catches up. Gives the first table's rows, once all equal the source's."""
        self.source.sql(script)
        reads = [f"FROM {home}.{name}" for name in tables.split() for home in ("ods", "shop.public")]
        found = self.lake.sql(RUN, *(f"SELECT * {read}" for read in reads))[1:]
        found = [sorted(rows, key=lambda row: repr(sorted(row.items()))) for rows in found]
        assert found[::2] == found[1::2]
        return found[0]

    def refusal(self, *statements: str) -> str:
        with pytest.raises(VatnError) as refused:
            self.lake.sql(*statements)
        return refused.value.stderr

    def complaint(self, uri: str, **options) -> str:
        """Why a catalog that is attached cannot be read."""
        return self.refusal(catalog(uri, **options), "SHOW TABLES IN shop.public")

    def as_user(self, name: str) -> str:
        return f"postgres://{name}:secret@127.0.0.1:{self.source.port}/{self.source.name}"

    def slot(self, column: str) -> object:
        own = "database = current_database() AND NOT temporary"
        return self.source.query(f"SELECT {column} FROM pg_replication_slots WHERE {own}")[0][0]

    def head(self) -> str:
        return self.source.sql("SELECT pg_current_wal_lsn()")[0]


@pytest.fixture
def pair(postgres, tmp_path) -> Iterator[Pair]:
    source = postgres.fresh()
    yield Pair(source, Lake(tmp_path))
    left = "pg_replication_slots WHERE database = current_database() AND NOT active"
    source.query(f"SELECT pg_drop_replication_slot(slot_name) FROM {left}")


@contextlib.contextmanager
def own_server(tmp_path, *settings: str) -> Iterator[Pair]:
    with databases.postgres(*settings) as server:
        yield Pair(server, Lake(tmp_path / "lake"))


def same(*values: str) -> dict[str, object]:
    return {value: value for value in values}


# For each type: vatn's type, and what each value is read as, in JSON.
TYPES: dict[str, tuple[str, dict[str, object]]] = {
    "boolean": ("BOOLEAN", {"t": True, "f": False}),
    "smallint": ("INT", {"-32768": -32768}),
    "integer": ("INT", {"-2147483648": -(2**31)}),
    "bigint": ("BIGINT", {"9223372036854775807": 2**63 - 1}),
    "oid": ("BIGINT", {"4294967295": 2**32 - 1}),
    "real": ("FLOAT", {"0.1": Decimal("0.1"), "NaN": "NaN", "-Infinity": "-Infinity"}),
    "float8": ("DOUBLE", {"0.30000000000000004": Decimal("0.30000000000000004"), "Infinity": "Infinity"}),
    "numeric(10,2)": ("DECIMAL(10,2)", {"-0.05": Decimal("-0.05"), "10000": 10000, "NaN": None, "0": 0}),
    "numeric(38,0)": ("DECIMAL(38,0)", {"9" * 38: 10**38 - 1}),
    "numeric(38,38)": ("DECIMAL(38,38)", {"1e-38": Decimal("1e-38")}),
    "numeric(3,-2)": ("DECIMAL(5,0)", {"12345": 12300}),
    "numeric(2,5)": ("DECIMAL(5,5)", {"0.00012": Decimal("0.00012")}),
    "numeric(50,1)": ("STRING", same("1" * 45 + ".5")),
    "numeric": ("STRING", same("1.500", "NaN", "-Infinity", "0." + "3" * 60)),
    "money": ("DECIMAL(19,2)", {"-1234.5": Decimal("-1234.5")}),
    "text": ("STRING", same("", "tab\there\nand \\N, 'quoted' 雪", "\\.")),
    "varchar(5)": ("STRING", same("ab ")),
    "char(4)": ("STRING", {"ab": "ab  "}),
    "bytea": ("BINARY", {"\\x00ff5c": "00ff5c", "": ""}),
    "uuid": ("UUID", {"A0EEBC999C0B4EF8BB6D6BB9BD380A11": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}),
    "json": ("STRING", same('{"b": 1,  "a": 1e400}', "null")),
    "jsonb": ("STRING", {'{"b":1,"a":[]}': '{"a": [], "b": 1}'}),
    "date": (
        "DATE",
        {"1969-12-31": "1969-12-31", "infinity": "9999-12-31", "-infinity": "0001-01-01"}
        | {"0044-03-15 BC": "-0043-03-15"},
    ),
    "time": ("TIME", {"01:02:03.000004": "01:02:03.000004", "24:00": "23:59:59.999999"}),
    "timetz": ("STRING", same("01:02:03+05:30")),
    "timestamp": (
        "TIMESTAMP_NTZ",
        {"1969-12-31 23:59:59.25": "1969-12-31T23:59:59.25", "infinity": "9999-12-31T23:59:59.999999"},
    ),
    "timestamptz": (
        "TIMESTAMP",
        {"2024-03-10 02:30+05:30": "2024-03-09T21:00:00Z", "-infinity": "0001-01-01T00:00:00Z"},
    ),
    "interval": ("STRING", {"1 year 2 months -3 days 04:05:06.5": "P1Y2M-3DT4H5M6.5S"}),
    "inet": ("STRING", same("10.0.0.1", "::1/64")),
    "macaddr": ("STRING", same("08:00:2b:01:02:03")),
    "bit(3)": ("STRING", same("010")),
    "int4range": ("STRING", {"[1,5]": "[1,6)", "empty": "empty"}),
    "tstzrange": ("STRING", {"[2024-01-01 01:00+01,)": '["2024-01-01 00:00:00+00",)'}),
    "point": ("STRING", same("(0.1,2)")),
    "tsvector": ("STRING", {"b a": "'a' 'b'"}),
    "mood": ("STRING", same("sad")),
    "price": ("DECIMAL(6,1)", {"1.5": Decimal("1.5")}),
    "two": ("STRING", same("(,)", '(1,"a b")')),
    "integer[]": ("ARRAY<INT>", {"{1,NULL}": [1, None], "{}": [], "[0:1]={7,8}": [7, 8]}),
    "text[]": ("ARRAY<STRING>", {'{"NULL",NULL,"","a,\\"b\\\\","{"}': ["NULL", None, "", 'a,"b\\', "{"]}),
    "bytea[]": ("ARRAY<BINARY>", {'{"\\\\x01"}': ["01"]}),
    "mood[]": ("ARRAY<STRING>", {"{sad,glad}": ["sad", "glad"]}),
    "price[]": ("ARRAY<DECIMAL(6,1)>", {"{1.5,NaN}": [Decimal("1.5"), None]}),
    "timestamptz[]": ("ARRAY<TIMESTAMP>", {'{"2024-01-01 00:00Z"}': ["2024-01-01T00:00:00Z"]}),
    "integer[][]": ("STRING", same("{{1,2},{3,4}}")),
    "box[]": ("STRING", same("{(1,1),(0,0);(2,2),(1,1)}")),
}
OWN_TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE two AS (a int, b text);
    CREATE DOMAIN amount AS numeric(6,1); CREATE DOMAIN price AS amount;
"""
AWKWARD_SETTINGS = {
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "TimeZone": "Asia/Kathmandu",
    "bytea_output": "escape",
    "extra_float_digits": "-5",
    "client_encoding": "LATIN1",
}


def test_each_type_is_read_alike_by_queries_the_first_copy_and_the_log_and_is_written_back(pair):
    names = [f"c{place}" for place in range(len(TYPES))]
    declared = ", ".join(f"{name} {own}" for name, own in zip(names, TYPES, strict=True))
    pair.source.sql(f"{OWN_TYPES} CREATE TABLE t (id int PRIMARY KEY, {declared})")
    padded = [[*values.items(), *[(None, None)] * 5][:5] for _, values in TYPES.values()]
    rows = [[column[row] for column in padded] for row in range(5)]
    with pair.source.connect() as connection:
        for number, row in enumerate(rows):
            marks = ", %s" * len(row)
            connection.execute(f"INSERT INTO t VALUES ({number}{marks})", [given for given, _ in row])
    settings = [f"ALTER DATABASE {pair.source.name} SET {k} = '{v}';" for k, v in AWKWARD_SETTINGS.items()]
    pair.mirror(f"CREATE TABLE back (id int, {declared});" + "".join(settings), tables="public.t")
    pair.follow(f"INSERT INTO t SELECT id + 5, {', '.join(names)} FROM t")
    described, mirrored, _, written = pair.lake.sql(
        "DESCRIBE shop.public.t",
        "SELECT * FROM ods.t ORDER BY id",
        "INSERT INTO shop.public.back SELECT * FROM ods.t",
        "SELECT * FROM shop.public.back ORDER BY id",
    )
    assert [list(row.values())[1].upper() for row in described[1:]] == [own for own, _ in TYPES.values()]
    for name, own, column in zip(names, TYPES, padded, strict=True):
        assert (own, [row[name] for row in mirrored]) == (own, [read for _, read in column] * 2)
    assert written == mirrored


@pytest.mark.full
def test_random_numbers_and_times_are_the_same_in_binary_as_in_the_log(pair):
    shapes = [(p, s) for p in (1, 4, 5, 18, 19, 37, 38) for s in {0, 1, p // 2, p}]
    declared = "".join(f", n{p}_{s} numeric({p},{s})" for p, s in shapes)
    pair.mirror(f"CREATE TABLE t (id int PRIMARY KEY{declared}, f float4, g float8, d date, at timestamptz)")
    chance = random.Random(7)

    def number(precision: int, scale: int) -> str:
        digits = "".join(chance.choices("0009123456", k=chance.randint(1, precision)))
        return f"{chance.choice('+-')}{digits}e-{scale}"

    def row(key: int) -> str:
        floats = [f"'{chance.uniform(-9, 9)}e{chance.randint(-most, most)}'" for most in (37, 307)]
        day = f"date '2000-01-01' + {chance.randint(-2_400_000, 9_000_000)}"
        instant = f"{day} + interval '1 microsecond' * {chance.randrange(86_400_000_000)}"
        return f"({', '.join([str(key), *(number(*shape) for shape in shapes), *floats, day, instant])})"

    assert len(pair.follow(f"INSERT INTO t VALUES {', '.join(map(row, range(2000)))}")) == 2000


def test_unbounded_numbers_follow_the_option_and_what_cannot_be_read_is_named(pair):
    pair.source.sql("""
        CREATE TABLE t (n numeric); INSERT INTO t VALUES (-1.005), ('NaN'), (2);
        CREATE TABLE odd (n numeric, grid int[], far date);
        INSERT INTO odd VALUES (1e9, '{{1},{2}}', '5000000-01-01');
    """)
    read, url = "SELECT n FROM shop.public.t", pair.source.url
    found = pair.lake.sql(
        catalog(url, unbounded_numeric="double"), read, catalog(url, unbounded_numeric="decimal(9,2)"), read
    )
    assert [row["n"] for row in found[1]] == [Decimal("-1.005"), "NaN", 2]
    assert [row["n"] for row in found[3]] == [Decimal("-1.01"), None, 2]
    for column, reason in [("n", "unbounded-numeric"), ("grid", "integer[][]"), ("far", "year 262000")]:
        refusal = pair.refusal(f"SELECT {column} FROM shop.public.odd")
        assert f"column {column} has" in refusal
        assert reason in refusal


def test_pushdown_keeps_vatns_answers_under_collations_padding_nan_and_infinities(pair):
    pair.source.sql(f"""{OWN_TYPES}
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE TABLE t (id int PRIMARY KEY, s text COLLATE blind, u text COLLATE "en-x-icu", c char(3),
            m mood, n numeric(5,1), d date, at timestamptz, clock time, f float8, k uuid, r two);
        INSERT INTO t VALUES
            (1, 'a', 'a', 'a', 'sad', 1.5, '2024-01-01', '2024-01-01', '24:00', 0, md5('1')::uuid, '(,)'),
            (2, 'A', 'B', 'a b', 'glad', 'NaN', 'infinity', '-infinity', '23:59:59.999999', '-0', NULL, NULL),
            (3, 'á', 'it''s \\', NULL, NULL, NULL, '9999-12-31', '0001-01-01', '01:00', 'NaN', NULL, '(1,a)'),
            (4, NULL, NULL, '', 'sad', -2, '10000-01-01', '0001-01-01 BC', NULL, NULL, md5('2')::uuid, NULL);
    """)
    sent = [
        "s = 'a'",
        "s LIKE 'a%'",
        "u < 'a'",
        "u = 'it''s \\\\'",
        "s = u",
        "c = 'a'",
        "c = 'a  '",
        "m < 'h'",
    ]
    sent += ["m = 'none'", "n > 0", "n IS NULL", "NOT n = 1.5", "d > DATE '2025-01-01'", "f > 1"]
    sent += ["at < TIMESTAMP '2000-01-01 00:00:00'", "k = 'c4ca4238-a0b9-2382-0dcc-509a6f75849b'"]
    kept = ["d = DATE '9999-12-31'", "k = 'C4CA4238-A0B9-2382-0DCC-509A6F75849B'", "r IS NULL"]
    filters = [f"SELECT id FROM shop.public.t WHERE {condition} ORDER BY id" for condition in sent + kept]
    queries = list(filters)
    for column in ["s", "u", "c", "m", "n", "d", "at", "clock", "k"]:
        queries += [
            f"SELECT {column}, count(*) FROM shop.public.t GROUP BY 1 ORDER BY 1",
            f"SELECT min({column}), max({column}), count(DISTINCT {column}) FROM shop.public.t",
            f"SELECT id FROM shop.public.t ORDER BY {column} DESC, id LIMIT 3",
            f"SELECT count(*), sum(a.n) FROM shop.public.t a JOIN shop.public.t b ON a.{column} = b.{column}",
        ]
    plans = [f"EXPLAIN {query}" for query in filters]
    off = "SET disabled_optimizations = 'pushdown'"
    found = pair.lake.sql(catalog(pair.source.url), *plans, *queries, off, *queries)[1:]
    for condition, plan in zip(sent + kept, found, strict=False):
        assert (condition, " WHERE " in str(plan)) == (condition, condition in sent)
    for query, on, without in zip(queries, found[len(plans) :], found[-len(queries) :], strict=False):
        assert (query, on) == (query, without)


def test_an_insert_is_one_transaction_and_leaves_other_columns_to_their_defaults(pair):
    pair.source.sql("""
        CREATE TABLE t (id int PRIMARY KEY, note text DEFAULT 'none',
            twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE FUNCTION chatter() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE NOTICE '%', repeat('x', 999); RETURN NEW; END $$;
        CREATE TRIGGER chatter BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION chatter();
    """)
    pair.lake.sql(catalog(pair.source.url), "INSERT INTO shop.public.t (id) VALUES (20000)")
    many = "INSERT INTO shop.public.t (id, note) SELECT id, repeat('y', 999) FROM range(20001) r(id)"
    assert "duplicate key" in pair.refusal(many)
    assert "NUL" in pair.refusal("INSERT INTO shop.public.t (id, note) VALUES (1, 'a'), (2, chr(0))")
    assert "list the other columns" in pair.refusal("INSERT INTO shop.public.t VALUES (1, 'a', 2)")
    assert pair.source.query("SELECT * FROM t") == [(20000, "none", 40000)]


@pytest.mark.full
def test_an_insert_whose_commit_is_not_answered_says_so(pair):
    pair.source.sql("""
        CREATE TABLE t (id int);
        CREATE FUNCTION leave() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); RETURN NEW; END $$;
        CREATE CONSTRAINT TRIGGER leave AFTER INSERT ON t INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION leave();
    """)
    assert "may or may not" in pair.refusal(catalog(pair.source.url), "INSERT INTO shop.public.t VALUES (1)")


@pytest.mark.full
def test_text_of_another_encoding_is_converted_and_compared_as_unicode(pair):
    name = f"{pair.source.name}_latin"
    pair.source.sql(f"CREATE DATABASE {name} ENCODING 'LATIN9' TEMPLATE template0")
    pair = replace(pair, source=replace(pair.source, name=name))
    utf8 = "SET client_encoding = UTF8;"
    pair.mirror(f"{utf8} CREATE TABLE t (é text PRIMARY KEY); INSERT INTO t VALUES ('€')")
    assert pair.follow(f"{utf8} INSERT INTO t VALUES ('ÿ')") == [{"é": "ÿ"}, {"é": "€"}]
    assert pair.lake.query("SELECT max(`é`) FROM shop.public.t WHERE `é` <> '雪'") == [("€",)]
    pair.lake.sql("DROP PIPE p")


@pytest.mark.full
def test_a_query_that_is_stopped_is_cancelled_at_the_source_and_a_closed_connection_is_replaced(pair):
    pair.source.sql("CREATE VIEW slow AS SELECT 1 AS n FROM pg_sleep(3000); CREATE VIEW quick AS SELECT 1 n")
    own = "FROM pg_stat_activity WHERE application_name = 'vatn' AND datname = current_database()"
    with served(pair.lake) as server:
        server.sql(catalog(pair.source.url))
        with pytest.raises(VatnError):
            server.sql("SET statement_timeout = '2s'; SELECT * FROM shop.public.slow")
        wait_until("it is cancelled", lambda: not pair.source.query(f"SELECT 1 {own} AND state = 'active'"))
        assert server.query("SELECT * FROM shop.public.quick") == [(1,)]
        assert pair.source.query(f"SELECT pg_terminate_backend(pid, 9000) {own}")
        assert server.query("SELECT * FROM shop.public.quick") == [(1,)]


def test_a_server_that_cannot_be_used_says_why(pair):
    url = pair.source.url
    wrong = pair.complaint(url.replace(pair.source.password, "hunter2"))
    assert "password authentication failed" in wrong
    assert "hunter2" not in wrong
    assert "wants a password" in pair.complaint(url.replace(f":{pair.source.password}", ""))
    assert "does not exist" in pair.complaint(f"{url}x")
    assert "does not offer TLS" in pair.complaint(f"{url}?sslmode=require")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mute = f"postgres://u@127.0.0.1:{silent.getsockname()[1]}/d"
        assert "did not answer" in pair.complaint(mute, connect_timeout="100ms")


@pytest.mark.full
def test_tls_and_each_way_to_sign_in(tmp_path):
    (tmp_path / "other").mkdir()
    (certificate, key), (other, _) = self_signed(tmp_path), self_signed(tmp_path / "other")
    methods = {"vatn": "scram-sha-256", "plain": "password", "hashed": "md5 clientcert=verify-ca"}
    rules = [f"hostssl all {user} 127.0.0.1/32 {method}" for user, method in methods.items()]
    with own_server(tmp_path) as pair:
        source = pair.source
        data = Path(source.sql("SHOW data_directory")[0])
        files = {"server.crt": certificate.read_text(), "server.key": key.read_text()}
        for name, content in {**files, "pg_hba.conf": "\n".join(rules)}.items():
            path = data / name
            path.write_text(content)
            path.chmod(0o600)
            os.chown(path, data.stat().st_uid, -1)
        source.sql("""
            ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = 'server.crt';
            CREATE USER plain PASSWORD 'secret';
            SET password_encryption = md5; CREATE USER hashed PASSWORD 'secret';
            CREATE TABLE t (id int PRIMARY KEY, body text);
            INSERT INTO t SELECT n, n FROM generate_series(1, 99999) n;
        """)
        source.process.restart()
        shown = {"sslcert": certificate, "sslkey": key}
        checked = f"{source.url}?sslmode=verify-full&sslrootcert={certificate}&channel_binding=require"
        by_name = source.url.replace("127.0.0.1", "localhost")
        for attaching in [
            catalog(pair.as_user("plain")),
            catalog(pair.as_user("hashed"), **shown),
            catalog(by_name, sslmode="verify-ca", sslrootcert=certificate),
            catalog(checked),
        ]:
            assert len(pair.lake.sql(attaching, "SHOW TABLES IN shop.public")[1]) == 1
        pair.lake.sql(pipe(), RUN)
        assert len(pair.follow("DELETE FROM t WHERE id > 5")) == 5
        pair.lake.sql("DROP PIPE p")
        assert "client certificate" in pair.complaint(pair.as_user("hashed"))
        assert "cannot be trusted" in pair.complaint(source.url, sslrootcert=other)
        assert "cannot be trusted" in pair.complaint(by_name, sslrootcert=certificate)
        assert "no encryption" in pair.complaint(source.url, sslmode="disable")
        assert "channel binding" in pair.complaint(f"{pair.as_user('plain')}?channel_binding=require")


def test_a_snapshot_has_every_row_once_however_its_table_is_split(pair):
    pair.mirror(
        """
        CREATE TABLE t (a text COLLATE "en-x-icu", b int, body text, PRIMARY KEY (b, a));
        COMMENT ON TABLE t IS 'pairs'; COMMENT ON COLUMN t.body IS 'the text';
        INSERT INTO t SELECT chr(65 + n % 50) || '''' || n, n % 3, repeat('x', 900)
            FROM generate_series(1, 4000) n;
        CREATE TABLE keyless (LIKE t) PARTITION BY LIST (b);
        CREATE TABLE one PARTITION OF keyless FOR VALUES IN (1);
        CREATE TABLE others PARTITION OF keyless DEFAULT;
        INSERT INTO keyless SELECT * FROM t;
        CREATE TABLE "Odd ""name" ("a'b" int); INSERT INTO "Odd ""name" VALUES (1);
        CREATE TABLE heir () INHERITS ("Odd ""name"); INSERT INTO heir VALUES (2);
        """,
        mode="snapshot",
        chunk_size="1MB",
    )
    counts = [f"SELECT count(*) AS n, count(DISTINCT a) AS own FROM ods.{name}" for name in ("t", "keyless")]
    tables, keyed, keyless, odd, created = pair.lake.sql(
        "SELECT name FROM system.tables ORDER BY name",
        *counts,
        'SELECT * FROM ods.`Odd "name`',
        "SHOW CREATE TABLE ods.t",
    )
    assert [row["name"] for row in tables] == ['Odd "name', "heir", "keyless", "t"]
    assert keyed == keyless == [{"n": 4000, "own": 4000}]
    assert odd == [{"a'b": 1}]
    assert all(part in str(created) for part in ("pairs", "the text", "PRIMARY KEY"))


@pytest.mark.full
def test_a_table_that_is_rewritten_under_a_snapshot_is_not_taken_for_empty(pair):
    pair.source.sql("""
        CREATE TABLE t (id int PRIMARY KEY, body text);
        INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(1, 5000) n;
    """)
    slowly = pipe(mode="snapshot", chunk_size="1MB", connections=1, rows_per_second=1000)
    pair.lake.sql(catalog(pair.source.url), slowly)
    with pair.lake.start("sql", "-c", RUN) as running:
        read = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE '%WHERE (%'"
        wait_until("a chunk is being read", lambda: pair.source.query(read))
        pair.source.sql("ALTER TABLE t ALTER id TYPE int USING -id")
        running.communicate()
    found = pair.lake.sql(RUN, "SELECT count(*) AS n, min(id) AS least, max(id) AS most FROM ods.t")[1]
    assert found == [{"n": 5000, "least": -5000, "most": -1}]


@pytest.mark.full
def test_a_transaction_that_is_open_while_its_table_is_published_is_not_missed(pair):
    pair.mirror("CREATE TABLE t (id int PRIMARY KEY)")
    pair.source.sql("CREATE TABLE new (n int); ALTER TABLE new REPLICA IDENTITY FULL")
    with pair.source.connect() as writer:
        writer.execute("BEGIN; INSERT INTO new VALUES (1)")
        with pair.lake.start("sql", "-c", RUN) as running:
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"
            wait_until("the copy waits", lambda: pair.source.query(waiting))
            writer.execute("INSERT INTO new VALUES (1); COMMIT")
            running.communicate()
    assert pair.follow("INSERT INTO new VALUES (1)", "new") == [{"n": 1}] * 3


@pytest.mark.full
def test_a_large_transaction_is_one_commit_and_its_rows_leave_their_old_partitions(pair):
    pair.mirror(
        """
        CREATE TABLE t (id int PRIMARY KEY, city int, body text);
        INSERT INTO t SELECT n, n % 3, repeat('x', 900) FROM generate_series(1, 30000) n;
        """,
        batch_size="1MB",
        **{"partition_by.public.t": "city"},
    )
    pair.source.sql("UPDATE t SET city = city + 10")
    snapshots = "SELECT count(*) AS n FROM ods.t.snapshots"
    cities = "SELECT city, count(*) AS n FROM ods.t GROUP BY 1 ORDER BY 1"
    before, _, after, found = pair.lake.sql(snapshots, RUN, snapshots, cities)
    assert after[0]["n"] == before[0]["n"] + 1
    assert found == [{"city": city, "n": 10000} for city in (10, 11, 12)]


def test_changes_apply_in_order_and_keep_large_values_that_they_do_not_repeat(pair):
    tables = "t whole indexed long_key bag"
    pair.mirror(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 7, body text);
        CREATE TABLE whole (LIKE t INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE bag (LIKE t); ALTER TABLE bag REPLICA IDENTITY FULL;
        CREATE TABLE indexed (LIKE t); CREATE UNIQUE INDEX own ON indexed (id);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX own;
        CREATE TABLE long_key (id text PRIMARY KEY, n int);
        INSERT INTO long_key VALUES (left({LARGE}, 2500), 1);
        INSERT INTO t SELECT n, n, {LARGE} FROM generate_series(1, 4) n;
        INSERT INTO whole TABLE t; INSERT INTO indexed TABLE t; INSERT INTO bag TABLE t UNION ALL TABLE t;
    """)
    changes = """
        UPDATE {0} SET n = NULL WHERE id = 1; UPDATE {0} SET id = 20 WHERE id = 2;
        BEGIN; UPDATE {0} SET id = 2 WHERE id = 3; UPDATE {0} SET id = 3 WHERE id = 20; COMMIT;
        DELETE FROM {0} WHERE id = 4; INSERT INTO {0} VALUES (4, NULL, 'again');
        INSERT INTO {0} VALUES (5, 5, {1}); UPDATE {0} SET id = 6, n = 6 WHERE id = 5;
        BEGIN; DELETE FROM {0}; ROLLBACK;
    """
    script = "".join(changes.format(name, LARGE) for name in ("t", "whole", "indexed", "bag"))
    script += "UPDATE long_key SET n = 2; DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag);"
    rows = sorted((row["id"], row["n"], len(row["body"])) for row in pair.follow(script, tables))
    assert rows == [(1, None, 12800), (2, 3, 12800), (3, 2, 12800), (4, None, 5), (6, 6, 12800)]
    truncating = "BEGIN; INSERT INTO t VALUES (8); TRUNCATE t, bag; INSERT INTO t VALUES (9); COMMIT"
    assert pair.follow(truncating, tables) == [{"id": 9, "n": 7, "body": None}]


SWAP = "RENAME n TO x; ALTER TABLE t RENAME last TO n; ALTER TABLE t RENAME x TO last"
# What follows `ALTER TABLE t`, and whether the table must then be copied again.
SCHEMA_CHANGES = {
    "add": ("ADD extra int; UPDATE t SET extra = 5 WHERE id = 2", False),
    "drop": ("DROP note", False),
    "lengthen": (
        "ALTER note TYPE text, ALTER price TYPE numeric(12,2); UPDATE t SET price = 1e9 WHERE id = 2",
        False,
    ),
    "vacuum": ("SET (fillfactor = 50); VACUUM FULL t", False),
    "new label": ("ALTER n SET DEFAULT 1; ALTER TYPE mood ADD VALUE 'meh' BEFORE 'sad'", False),
    "constant default": ("ADD extra int DEFAULT 5; ALTER TABLE t ALTER extra DROP DEFAULT", True),
    "volatile default": ("ADD extra float8 DEFAULT random(); ALTER TABLE t ALTER extra DROP DEFAULT", True),
    "generated": ("ADD extra int GENERATED ALWAYS AS (id * 2) STORED", True),
    "widen": ("ALTER n TYPE bigint USING n * 10000000000", True),
    "rewrite": ("ALTER n TYPE int USING n + 1", True),
    "rename": ("RENAME note TO remark", True),
    "swap": (SWAP, True),
    "swap and back": (f"{SWAP}; UPDATE t SET n = 9 WHERE id = 2; ALTER TABLE t {SWAP}", True),
    "allow nulls": ("ALTER last DROP NOT NULL; UPDATE t SET last = NULL WHERE id = 2", False),
    "drop and add": ("DROP last; ALTER TABLE t ADD last int", True),
    "rename label": ("ALTER n SET DEFAULT 1; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", True),
    "new key": ("DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n)", True),
    "replace": ("RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL); DROP TABLE old", True),
}
QUICK_CHANGES = ("add", "widen")


@pytest.mark.parametrize(
    "change",
    [pytest.param(own, marks=() if own in QUICK_CHANGES else pytest.mark.full) for own in SCHEMA_CHANGES],
)
def test_a_schema_change_is_followed_and_copies_the_table_only_if_it_must(pair, change):
    alteration, copies = SCHEMA_CHANGES[change]
    pair.mirror(f"""{OWN_TYPES}
        CREATE TABLE t (id int PRIMARY KEY, n int, note varchar(5), price numeric(5,2), m mood,
            last int NOT NULL DEFAULT 0);
        INSERT INTO t SELECT n, n, 'a', 1.5, 'sad', -n FROM generate_series(1, 3) n;
    """)
    # A row that only the lake lacks shows whether the table was read again.
    pair.lake.sql("DELETE FROM ods.t WHERE id = 3")
    pair.source.sql(f"""
        UPDATE t SET n = 0 WHERE id = 1;
        ALTER TABLE t {alteration};
        INSERT INTO t (id, n, last) VALUES (4, 4, 4);
    """)
    whole = "SELECT * FROM {} ORDER BY id"
    _, mirrored, source = pair.lake.sql(RUN, whole.format("ods.t"), whole.format("shop.public.t"))
    assert mirrored == [row for row in source if copies or row["id"] != 3]


@pytest.mark.full
def test_a_type_that_the_lake_cannot_follow_pauses_the_pipe_until_it_is_resynced(pair):
    pair.mirror("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)")
    pair.source.sql("ALTER TABLE t ALTER n TYPE text; INSERT INTO t VALUES (2, 'two')")
    assert "RESYNC" in pair.refusal(RUN)
    assert pair.lake.sql("SELECT * FROM ods.t", "ALTER PIPE p RESYNC")[0] == [{"id": 1, "n": 1}]
    assert len(pair.follow()) == 2


@pytest.mark.full
def test_a_partitioned_table_is_one_table_through_changes_of_its_partitions(pair):
    pair.mirror(f"""
        CREATE TABLE t (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
        CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10);
        INSERT INTO t VALUES (1, {LARGE}), (2, 'b'), (3, 'c');
    """)
    pair.lake.sql("DELETE FROM ods.t WHERE id = 3")
    pair.source.sql("""
        CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20); UPDATE t SET id = 11 WHERE id = 1;
        CREATE TABLE c (body text, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30);
    """)
    found = pair.lake.sql(RUN, "SELECT id, length(body) AS n FROM ods.t ORDER BY id")[1]
    assert found == [{"id": 2, "n": 1}, {"id": 11, "n": 12800}], "empty partitions call for no new copy"
    assert len(pair.follow("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (21, 'turned')")) == 3
    attaching = "ALTER TABLE t ATTACH PARTITION d FOR VALUES FROM (30) TO (40)"
    assert len(pair.follow(f"CREATE TABLE d (LIKE t); INSERT INTO d VALUES (31, 'd'); {attaching}")) == 4
    assert len(pair.follow("TRUNCATE a")) == 3
    assert len(pair.follow("ALTER TABLE t DETACH PARTITION b")) == 2
    assert pair.follow("TRUNCATE t") == []


def test_tables_without_an_identity_are_never_published_so_as_to_break_the_source(pair):
    pair.source.sql("""
        CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE history (n int); INSERT INTO history VALUES (1);
        CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
    """)
    refusal = pair.refusal(catalog(pair.source.url), pipe())
    assert "ALTER TABLE public.history REPLICA IDENTITY FULL; ALTER TABLE public.late REPLICA" in refusal
    assert "own UPDATE and DELETE fail" in refusal
    assert pair.source.query("SELECT * FROM pg_publication") == []
    pair.mirror("ALTER TABLE late REPLICA IDENTITY FULL", append_only="public.history")
    changes = """
        UPDATE history SET n = n; INSERT INTO history VALUES (1), (2);
        INSERT INTO late VALUES (1), (2); UPDATE late SET id = id + 1;
        CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (1);
    """
    assert len(pair.follow(changes, "history late new")) == 3
    pair.source.sql("INSERT INTO new VALUES (2); CREATE TABLE bare (n int); INSERT INTO bare VALUES (1)")
    assert "public.bare" in pair.lake.run("sql", "-c", RUN).stderr
    pair.source.sql("UPDATE bare SET n = 2")
    pair.lake.sql("DROP PIPE p")
    left = "SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots"
    assert pair.source.query(f"{left} WHERE database = current_database()") == []


@pytest.mark.full
def test_each_missing_privilege_is_refused_with_the_statement_that_grants_it(pair):
    user, owner = f"{pair.source.name}_user", f"{pair.source.name}_owner"
    pair.source.sql(f"""
        CREATE USER {user} PASSWORD 'secret'; CREATE ROLE {owner}; REVOKE USAGE ON SCHEMA public FROM PUBLIC;
        CREATE UNLOGGED TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
        ALTER TABLE t OWNER TO {owner}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        REVOKE SELECT ON t FROM {owner};
    """)
    pair.lake.sql(catalog(pair.as_user(user)))
    for mending in [
        f"ALTER ROLE {user} REPLICATION",
        "ALTER TABLE public.t SET LOGGED",
        f"GRANT CREATE ON DATABASE {pair.source.name} TO {user}",
        f"GRANT {owner} TO {user}",
        f"GRANT USAGE ON SCHEMA public TO {user}",
        f"GRANT SELECT ON public.t TO {user}",
        f"ALTER ROLE {user} BYPASSRLS",
    ]:
        assert f"hint: {mending}" in pair.refusal(pipe())
        pair.source.sql(mending)
    pair.lake.sql(pipe(), RUN)
    assert len(pair.follow("INSERT INTO t VALUES (2)")) == 2
    pair.lake.sql("DROP PIPE p")


@pytest.mark.full
def test_an_administrators_publication_serves_a_user_who_owns_nothing(pair):
    user = f"{pair.source.name}_user"
    pair.source.sql(f"""
        CREATE USER {user} REPLICATION PASSWORD 'secret';
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); GRANT SELECT ON t TO {user};
    """)
    assert "CREATE PUBLICATION lake" in pair.refusal(catalog(pair.as_user(user), publication="lake"), pipe())
    for script, hint in [
        ("CREATE PUBLICATION lake WITH (publish = 'insert')", "ALTER PUBLICATION lake SET"),
        ("DROP PUBLICATION lake; CREATE PUBLICATION lake", "ALTER PUBLICATION lake ADD TABLE public.t"),
        ("ALTER PUBLICATION lake ADD TABLE t WHERE (id > 5)", "leaves out rows or columns"),
    ]:
        pair.source.sql(script)
        assert hint in pair.refusal(pipe())
    pair.source.sql("ALTER PUBLICATION lake SET TABLE t")
    pair.lake.sql(pipe(), RUN)
    assert len(pair.follow("INSERT INTO t VALUES (2)")) == 2
    away = "ALTER PUBLICATION lake DROP TABLE t; INSERT INTO t VALUES (3); ALTER PUBLICATION lake ADD TABLE t"
    assert len(pair.follow(away)) == 3
    pair.lake.sql("DROP PIPE p")
    assert pair.source.query("SELECT pubname FROM pg_publication") == [("lake",)]


@pytest.mark.full
def test_server_settings_that_forbid_change_capture_are_named(tmp_path):
    for setting, hint in [
        ("wal_level=replica", "wal_level = logical"),
        ("max_replication_slots=1", "slots = "),
    ]:
        with own_server(tmp_path, setting) as pair:
            pair.source.sql("CREATE TABLE t (id int PRIMARY KEY)")
            refusal = pair.refusal(catalog(pair.source.url), pipe())
            assert "ALTER SYSTEM SET" in refusal
            assert hint in refusal


def assert_loss_is_reported_and_mended(pair: Pair, reason: str) -> None:
    refusal = pair.refusal(RUN)
    assert reason in refusal
    assert "RESYNC" in refusal
    assert pair.lake.sql("ALTER PIPE p RESYNC", "SELECT id FROM ods.t")[1] == [{"id": 1}]
    assert len(pair.follow()) == 2
    assert len(pair.follow("INSERT INTO t VALUES (3)")) == 3


LOSSES = {
    "is gone": "SELECT pg_drop_replication_slot('{0}')",
    "has been moved on": "SELECT pg_replication_slot_advance('{0}', pg_current_wal_lsn())",
    "no longer has": "DROP PUBLICATION {0}",
}


@pytest.mark.parametrize(
    "reason", ["is gone", *(pytest.param(r, marks=pytest.mark.full) for r in [*LOSSES][1:])]
)
def test_changes_that_are_lost_are_reported_and_never_skipped(pair, reason):
    pair.mirror("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    wait_until("the slot is free", lambda: not pair.slot("active"))
    pair.source.sql(f"INSERT INTO t VALUES (2); {LOSSES[reason].format(pair.slot('slot_name'))}")
    assert_loss_is_reported_and_mended(pair, reason)


@pytest.mark.full
def test_an_invalidated_slot_is_reported(tmp_path):
    with own_server(tmp_path, "max_slot_wal_keep_size=32MB") as pair:
        pair.mirror("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        filling = "UPDATE t SET id = id; SELECT pg_switch_wal();" * 5
        pair.source.sql(f"INSERT INTO t VALUES (2); {filling} CHECKPOINT")
        assert_loss_is_reported_and_mended(pair, "max_slot_wal_keep_size")


@pytest.mark.full
def test_the_slot_waits_for_the_lake_moves_while_tables_are_idle_and_lets_the_server_stop(tmp_path):
    with own_server(tmp_path, "wal_sender_timeout=2s") as pair, served(pair.lake) as server:
        source = pair.source
        source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        server.sql(f"{catalog(source.url)}; {pipe()}")
        wait_until(
            "it follows", lambda: source.query("SELECT 1 FROM pg_stat_replication WHERE flush_lsn > '0/0'")
        )
        reader = pair.slot("active_pid")
        source.fresh().sql("CREATE TABLE noise AS SELECT generate_series(1, 100000)")
        head = pair.head()
        wait_until("the slot passes other work", lambda: pair.slot(f"confirmed_flush_lsn >= '{head}'"))

        # The lake can commit nothing, for longer than the server waits for a sign of life.
        with contextlib.closing(sqlite3.connect(pair.lake.folder / "catalog.db", timeout=60)) as lake:
            lake.execute("BEGIN IMMEDIATE")
            head = pair.head()
            source.sql("UPDATE t SET id = 1")
            time.sleep(5)
            assert pair.slot(f"confirmed_flush_lsn <= '{head}'")
        wait_until("the lake has committed", lambda: pair.slot(f"confirmed_flush_lsn > '{head}'"))
        assert pair.slot("active_pid") == reader

        server.sql("ALTER PIPE p PAUSE")
        wait_until("the reader has left", lambda: not pair.slot("active"))
        before = pair.slot("confirmed_flush_lsn")
        source.sql("INSERT INTO t SELECT generate_series(2, 50000)")
        wait_until(
            "it shows", lambda: server.query("SELECT retained_log_bytes > 3e6 FROM system.pipes")[0][0]
        )
        assert pair.slot("confirmed_flush_lsn") == before

        server.sql("ALTER PIPE p RESUME")
        wait_until("it catches up", lambda: server.query("SELECT count(*) FROM ods.t") == [(50000,)])
        source.process.restart()
        source.sql("DELETE FROM t WHERE id > 1")
        wait_until("it carries on", lambda: server.query("SELECT count(*) FROM ods.t") == [(1,)])
