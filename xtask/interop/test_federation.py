"""Queries across real databases, and that what is sent to them changes no answer."""

import collections
import contextlib
import datetime as dt
import os
import random
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
from bson import Decimal128, Int64

from interop.harness.cli import Lake, VatnError, text, with_options

FULL = pytest.mark.full
ROWS = 40


@pytest.fixture
def lake(tmp_path) -> Lake:
    return Lake(tmp_path / "lake")


def attach(name: str, kind: str, uri: object) -> str:
    return f"CREATE CATALOG {name} {with_options({'type': kind, 'uri': uri})}"


def sqlite_file(path: Path, script: str) -> Path:
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def requests(plan: list[dict[str, str]]) -> list[str]:
    return [line.split(", sent=", 1)[1] for line in plan[0]["plan"].split("\n") if ", sent=" in line]


@FULL
def test_one_query_joins_four_databases_and_the_lake(lake, tmp_path, postgres, mysql, mongodb):
    shop, crm, web, dice = postgres.fresh(), mysql.fresh(), mongodb.fresh(), random.Random(1)
    cities = {"Oslo": "north", "oslo": "elsewhere", "Lima": "south", "Lima ": "elsewhere"}
    customers = {number: dice.choice([*cities, "Nowhere"]) for number in range(50)}
    orders = [(n, dice.randrange(60), Decimal(dice.randrange(10_000)) / 100) for n in range(2000)]
    reviews = [{"order": n, "stars": dice.randint(1, 5)} for n in dice.sample(range(2000), 900)]
    rates = {"north": 2, "south": 3, "elsewhere": 5}

    shop.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, customer bigint, amount numeric(10, 2));"
        f"INSERT INTO orders VALUES {', '.join(f'({a}, {b}, {c})' for a, b, c in orders)};"
        "CREATE TABLE totals (id serial, region text PRIMARY KEY, orders int, total numeric(14, 2))"
    )
    crm.sql(
        "CREATE TABLE customers (id INT UNSIGNED PRIMARY KEY, city VARCHAR(20));"
        f"INSERT INTO customers VALUES {', '.join(map(str, customers.items()))}"
    )
    with web.connect() as client:
        client[web.name].reviews.insert_many([dict(review) for review in reviews])
    script = (
        f"CREATE TABLE rates (region TEXT, rate INT); INSERT INTO rates VALUES {str([*rates.items()])[1:-1]}"
    )
    lake.sql(
        attach("shop", "postgres", shop.url),
        attach("crm", "mysql", crm.url),
        attach("web", "mongodb", web.url),
        attach("app", "sqlite", sqlite_file(tmp_path / "app.db", script)),
        f"CREATE TABLE cities AS SELECT * FROM VALUES {str([*cities.items()])[1:-1]} v(city, region)",
    )

    liked = {review["order"] for review in reviews if review["stars"] >= 4}
    amounts = collections.defaultdict(list)
    for number, customer, amount in orders:
        if number in liked and amount > 10 and (region := cities.get(customers.get(customer, ""))):
            amounts[region].append(amount * rates[region])
    wanted = sorted((region, len(some), sum(some)) for region, some in amounts.items())
    query = """
        SELECT region, count(*) AS orders, sum(amount * rate) AS total
        FROM shop.public.orders o JOIN crm.customers c ON c.id = o.customer
          JOIN web.reviews r ON r.`order` = o.id
          JOIN cities USING (city) JOIN app.rates USING (region)
        WHERE stars >= 4 AND amount > 10 GROUP BY region ORDER BY region"""
    assert len(wanted) == 3
    assert lake.query(query) == wanted
    sent = requests(lake.sql(f"EXPLAIN {query}")[0])
    assert len(sent) == 4
    assert any("WHERE" in request and "amount" in request for request in sent)
    assert any("$match" in request for request in sent)

    lake.sql(f"INSERT INTO shop.totals BY NAME {query}")
    assert shop.query("SELECT region, orders, total FROM totals ORDER BY region") == wanted
    listed = "SELECT DISTINCT table_catalog FROM information_schema.columns ORDER BY 1"
    assert lake.query(listed) == [("app",), ("crm",), ("lake",), ("shop",), ("web",)]
    stored = b"".join(file.read_bytes() for file in lake.folder.rglob("*") if file.is_file())
    assert not any(server.password.encode() in stored for server in (shop, crm, web))


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mysql", marks=FULL)])
def test_an_insert_is_whole_or_nothing_and_never_part_of_a_transaction(request, lake, kind):
    database = request.getfixturevalue(kind).fresh()
    database.sql("CREATE TABLE t (id int PRIMARY KEY, note varchar(9) DEFAULT 'default')")
    lake.sql(attach("db", kind, database.url), "CREATE USER ana", "GRANT SELECT ON db.t TO ana")
    for statements, fault in [
        (["INSERT INTO db.t (id) SELECT id % 20000 FROM range(20001)"], "(?i)duplicate"),
        (["INSERT INTO db.t (id) SELECT id + 0 / (20000 - id) FROM range(20001)"], "by zero"),
        (["BEGIN", "INSERT INTO db.t VALUES (1, 'a')"], "cannot run inside a transaction"),
        (["INSERT OVERWRITE db.t VALUES (1, 'a')"], "INSERT OVERWRITE is not supported"),
        (["INSERT INTO db.t VALUES (1, DEFAULT)"], "DEFAULT is not supported"),
        (["INSERT INTO db.t (id, ID) VALUES (1, 2)"], "given twice"),
        (["INSERT INTO db.t VALUES (1)"], "2 are expected"),
        (["UPDATE db.t SET id = 1"], "UPDATE is not supported in the catalog db"),
    ]:
        with pytest.raises(VatnError, match=fault):
            lake.sql(*statements)
    as_ana = ("sql", "--user", "ana", "-c", "INSERT INTO db.t (note, id) VALUES ('007', '1'), (8, 2)")
    assert "lacks the privilege INSERT" in lake.run(*as_ana).stderr
    assert database.query("SELECT count(*) FROM t") == [(0,)]

    lake.sql("GRANT INSERT ON db.t TO ana", "EXPLAIN INSERT INTO db.t VALUES (9, 'never')")
    assert "Inserted 2 rows" in lake.run(*as_ana).stderr
    lake.sql("INSERT INTO db.t (id) SELECT id + 2 FROM db.t")
    wanted = [(1, "007"), (2, "8"), (3, "default"), (4, "default")]
    assert database.query("SELECT * FROM t ORDER BY id") == wanted


def test_a_nan_is_above_every_number_whatever_its_sign(lake, postgres):
    database = postgres.fresh()
    database.sql("CREATE TABLE t AS SELECT 'Infinity'::float8 - 'Infinity' AS x UNION ALL SELECT 'NaN'")
    lake.sql(attach("db", "postgres", database.url))
    query = "SELECT count(*) AS n FROM db.t WHERE x > 1"
    pushed, _, plain = lake.sql(query, "SET disabled_optimizations = 'pushdown'", query)
    assert pushed == plain == [{"n": 2}]


@dataclass(frozen=True)
class Column:
    name: str
    family: str
    declared: str
    # As SQL, or for MongoDB as Python values.
    values: Sequence[object]


WORDS = [
    "",
    " ",
    "a",
    "A",
    "a ",
    "ab",
    "aB",
    "á",
    "ss",
    "ß",
    "😀",
    "\uff5e",
    "1",
    "01",
    "it's",
    "a%",
    "a_",
    "a\nb",
]
TEXTS = [text(word) for word in WORDS]
SMALL = [0, 1, -1, 2, 100, 2147483647, -2147483648]
LARGE = [0, 1, -1, 2, 9007199254740993, 9223372036854775807, -9223372036854775807]
MONEY = ["0", "1", "1.01", "-1.5", "0.10", "99999999.99"]
UUIDS = [f"'{digit * 8}-0000-0000-0000-00000000000a'" for digit in "08f"]
MOMENTS = ["'1970-01-01 00:00:01'", "'2024-03-31 00:59:59.999999'", "'2024-03-31 01:30:00'"]
DAYS = ["'0001-01-01'", "'1582-10-10'", "'2024-02-29'", "'9999-12-31'"]

# What queries compare each family with, as vatn spells it.
CONSTANTS = {
    "integer": [*SMALL, *LARGE, "1.5", "2.0", "9007199254740992e0", "'1'", "18446744073709551615"],
    "decimal": [*MONEY, "1.005", "1e0", "0.1e0"],
    "float": ["0", "-0e0", "0.1", "float(0.1)", "1", "1e300", "double('NaN')", "double('Infinity')"],
    "text": [*TEXTS, *UUIDS, UUIDS[2].upper(), r"'a\\'", "chr(0)"],
    "flag": ["true", "false"],
    "bytes": ["x''", "x'00'", "x'61'", "x'6100'", "x'ff'"],
    "date": [*(f"DATE {day}" for day in DAYS), "TIMESTAMP '2024-02-29 01:00:00'"],
    "moment": [
        *MOMENTS,
        "TIMESTAMP '2024-03-31 01:30:00Z'",
        "TIMESTAMP_NTZ '2024-03-31 01:30:00'",
        "'9999-12-31 23:59:59.999999'",
    ],
}
PATTERNS = ["'a%'", "'A%'", "'%b%'", "'_'", "'__'", "'a_b'", "'%'", "'% '", r"'a\\%'", r"'a\\_'", "'s%'"]
ODD_FLOATS = ["0", "'-0'", "0.1", "1", "'NaN'", "'Infinity'", "'-Infinity'"]
ENDLESS = ["'infinity'", "'-infinity'"]

COLUMNS = {
    "postgres": [
        Column("i", "integer", "int", SMALL),
        Column("n", "integer", "bigint", LARGE),
        Column("s", "text", "text COLLATE blind", TEXTS),
        Column("w", "text", 'varchar(9) COLLATE "und-x-icu"', TEXTS),
        Column("c", "text", "char(4)", TEXTS),
        Column("e", "text", "mood", ["'ab'", "'a'", "'A'"]),
        Column("u", "text", "uuid", UUIDS),
        Column("j", "text", "jsonb", ["'1'", "'1.0'", "'null'", "'\"a\"'"]),
        Column("m", "decimal", "numeric(10, 2)", [*MONEY, "'NaN'"]),
        Column("g", "decimal", "numeric(38, 4)", [*MONEY, "1e25"]),
        Column("z", "text", "numeric", [*MONEY, "1.000", "'NaN'", "'Infinity'"]),
        Column("x", "float", "float8", [*ODD_FLOATS, "1e300", "'Infinity'::float8 - 'Infinity'"]),
        Column("r", "float", "real", ODD_FLOATS),
        Column("f", "flag", "bool", ["true", "false"]),
        Column("y", "bytes", "bytea", ["''", r"'\x00'", "'a'", r"'\x6100'", r"'\xff'"]),
        Column("d", "date", "date", [*DAYS, *ENDLESS]),
        Column("t", "moment", "timestamptz", [*MOMENTS, *ENDLESS]),
        Column("l", "moment", "timestamp", [*MOMENTS, *ENDLESS, "'9999-12-31 23:59:59.999999'"]),
    ],
    "mysql": [
        Column("i", "integer", "INT", SMALL),
        Column("n", "integer", "BIGINT", LARGE),
        Column("g", "integer", "BIGINT UNSIGNED", [0, 1, 2, 9223372036854775808, 18446744073709551615]),
        Column("s", "text", "VARCHAR(9)", TEXTS),
        Column("w", "text", "VARCHAR(9) COLLATE utf8mb4_bin", TEXTS),
        Column("c", "text", "CHAR(4) CHARSET latin1", [*TEXTS[:10], "'€'", "'ÿ'"]),
        Column("e", "text", "ENUM('ab', 'a', '1')", ["'ab'", "'a'", "'1'"]),
        Column("j", "text", "JSON", ["'1'", "'1.0'", "'null'", "'\"a\"'"]),
        Column("m", "decimal", "DECIMAL(10, 2)", MONEY),
        Column("x", "float", "DOUBLE", ["0", "-0e0", "0.1", "1", "1e300"]),
        Column("r", "float", "FLOAT", ["0", "0.1", "1", "16777217"]),
        Column("f", "flag", "BIT(1)", [0, 1]),
        Column("y", "bytes", "VARBINARY(4)", CONSTANTS["bytes"]),
        Column("d", "date", "DATE", [*DAYS, "'0000-00-00'", "'2024-00-10'"]),
        Column("t", "moment", "TIMESTAMP(6) NULL", [*MOMENTS[1:], "'0000-00-00 00:00:00'"]),
        Column("l", "moment", "DATETIME(6)", [*MOMENTS, "'0000-00-00 00:00:00'"]),
    ],
    "sqlite": [
        Column("i", "integer", "INT", SMALL),
        Column("n", "integer", "BIGINT", LARGE),
        Column("s", "text", "TEXT COLLATE NOCASE", TEXTS),
        Column("w", "text", "TEXT COLLATE RTRIM", TEXTS),
        Column("v", "text", "", [*TEXTS, "1", "1.0", "10"]),
        Column("m", "decimal", "DECIMAL(10, 2)", [*MONEY, "1.005"]),
        Column("x", "float", "REAL", ["0", "-0.0", "0.1", "1", "1e300", "9e999"]),
        Column("f", "flag", "BOOLEAN", [0, 1]),
        Column("y", "bytes", "BLOB", CONSTANTS["bytes"]),
        Column("d", "date", "DATE", DAYS),
        Column("t", "moment", "DATETIME", [*MOMENTS, "'2024-03-31T02:30:00+01:00'", "1"]),
    ],
    "mongodb": [
        Column("i", "integer", "", SMALL),
        Column("n", "integer", "", [*map(Int64, LARGE), 1, 2]),
        Column("s", "text", "", WORDS),
        Column("v", "text", "", [*WORDS[:4], 1, True, ["a"]]),
        Column("m", "decimal", "", [Decimal128(amount) for amount in MONEY]),
        Column("x", "float", "", [0, 1, 0.0, -0.0, 0.1, 1.0, 1e300, float("nan"), float("inf")]),
        Column("f", "flag", "", [True, False]),
        Column("y", "bytes", "", [b"", b"\0", b"a", b"a\0", b"\xff"]),
        Column("t", "moment", "", [dt.datetime(2024, 3, 31, 1, 30), dt.datetime(1969, 12, 31, 23, 59, 59)]),
    ],
}
PREAMBLES = {
    "postgres": "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);"
    "CREATE TYPE mood AS ENUM ('ab', 'a', 'A');",
    "mysql": "SET sql_mode = '';",
    "sqlite": "",
}
# What each kind must be seen to have been sent.
CLAUSES = [" WHERE ", " JOIN ", "EXISTS", " GROUP BY ", " ORDER BY ", " LIMIT ", "sum(", "min("]
STAGES = ["$match", "$group", "$sort", "$limit"]


def fill(request, kind: str, dice: random.Random, folder: Path) -> object:
    """Makes the tables `a` and `b`, and returns their database's URI."""
    columns = COLUMNS[kind]

    def row(number: int, null: object) -> dict[str, object]:
        values = {it.name: null if dice.random() < 0.2 else dice.choice(it.values) for it in columns}
        return {"id": number, **values}

    if kind == "mongodb":
        database = request.getfixturevalue(kind).fresh()
        with database.connect() as client:
            for name in "ab":
                blind = {"locale": "en", "strength": 1}
                rows = [row(number, None) for number in range(ROWS)]
                sparse = [
                    {k: v for k, v in it.items() if v is not None or dice.random() < 0.5} for it in rows
                ]
                client[database.name].create_collection(name, collation=blind).insert_many(sparse)
        return database.url
    script = PREAMBLES[kind]
    for name in "ab":
        declared = ", ".join(f"{column.name} {column.declared}" for column in columns)
        script += f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {declared});"
        script += f"CREATE INDEX {name}_s ON {name} (s);"
        for number in range(ROWS):
            script += f"INSERT INTO {name} VALUES ({', '.join(map(str, row(number, 'NULL').values()))});"
    if kind == "sqlite":
        return sqlite_file(folder / "db.sqlite", script)
    database = request.getfixturevalue(kind).fresh()
    database.sql(script)
    return database.url


class Writer:
    """Random queries, none of which can fail or has more than one right answer."""

    def __init__(self, dice: random.Random, columns: Sequence[Column]) -> None:
        self.dice, self.pick, self.columns = dice, dice.choice, columns

    def column(self, tables: str, *families: str) -> str:
        fitting = [column for column in self.columns if column.family in families]
        return f"{self.pick(tables)}.{self.pick(fitting).name}"

    def family(self) -> str:
        return self.pick(self.columns).family

    def key(self, tables: str) -> str:
        """Not a float, since either zero could stand for both."""
        return self.column(tables, *(set(CONSTANTS) - {"float"}))

    def condition(self, tables: str, depth: int) -> str:
        family, negation = self.family(), self.pick(["", "NOT "])
        column, (one, other) = self.column(tables, family), self.dice.choices(CONSTANTS[family], k=2)
        operator = self.pick(["=", "=", "<>", "<", "<=", ">", ">=", "<=>", "IS DISTINCT FROM"])
        if depth and self.dice.random() < 0.5:
            parts = (self.condition(tables, depth - 1) for _ in range(2))
            return f"{negation}({self.pick([' AND ', ' OR ']).join(parts)})"
        return self.pick(
            [
                *[f"{column} {operator} {one}"] * 4,
                f"{column} IS {negation}NULL",
                f"{column} {negation}IN ({one}, {other}, {one}, {self.pick([other, other, 'NULL'])})",
                f"{column} {negation}BETWEEN {one} AND {other}",
                f"{column} {operator} {self.column(tables, family)}",
                f"{self.column(tables, 'text')} {negation}LIKE {self.pick(PATTERNS)}",
            ]
        )

    def source(self) -> tuple[str, str]:
        """What follows FROM, and the tables whose columns can be selected."""
        family, negation = self.family(), self.pick(["", "NOT "])
        left, right = self.column("a", family), self.column("b", family)
        on = f"{left} = {right} AND {self.pick(['true', self.condition('ab', 0)])}"
        join = f"db.a {self.pick(['', '', 'LEFT', 'RIGHT', 'FULL'])} JOIN db.b ON {on}"
        start, tables = self.pick(
            [
                *[("db.a WHERE", "a")] * 5,
                *[(f"{join} WHERE", "ab")] * 2,
                (f"{join} LEFT JOIN db.a c ON c.id = b.i WHERE", "abc"),
                (f"db.a WHERE {negation}EXISTS (SELECT 1 FROM db.b WHERE {on}) AND", "a"),
                (f"db.a WHERE {left} {negation}IN (SELECT {right} FROM db.b) AND", "a"),
                (f"(SELECT * FROM db.a ORDER BY {left}, id LIMIT 15) a WHERE", "a"),
            ]
        )
        return f"{start} {self.pick(['true', self.condition(tables, 0), self.condition(tables, 2)])}", tables

    def figure(self, tables: str) -> str:
        return self.pick(
            [
                "count(*)",
                f"count({self.column(tables, self.family())})",
                f"count(DISTINCT {self.key(tables)})",
                f"min({self.key(tables)})",
                f"max({self.key(tables)})",
                f"try_sum({self.column(tables, 'integer')})",
                f"{self.pick(['sum', 'avg'])}({self.pick(['a.i', self.column(tables, 'decimal')])})",
            ]
        )

    def query(self) -> str:
        source, tables = self.source()
        ids = ", ".join(f"{table}.id AS {table}_id" for table in tables)
        order = ", ".join(f"{table}.id" for table in tables)
        way, other_way = self.dice.choices(["", "DESC", "NULLS LAST", "DESC NULLS FIRST"], k=2)
        key, figure, anything = self.key(tables), self.figure(tables), self.column(tables, self.family())
        grouped = f"SELECT {key} AS k, {figure} AS p FROM {source} GROUP BY 1"
        return self.pick(
            [
                f"SELECT {ids}, {anything} AS k FROM {source}",
                f"SELECT {ids} FROM {source} ORDER BY {anything} {way}, {order} LIMIT 6 OFFSET 1",
                f"SELECT count(*) AS p FROM (SELECT a.id FROM {source} LIMIT 30)",
                f"SELECT {figure} AS p, {self.figure(tables)} AS q FROM {source}",
                f"SELECT DISTINCT {key} FROM {source}",
                f"{grouped} ORDER BY p {way}, k {other_way} LIMIT 3",
                f"{grouped} HAVING count(*) > 1",
            ]
        )


def seeds() -> range:
    """`VATN_TEST_SEEDS=10..20` tries others."""
    first, end = os.environ.get("VATN_TEST_SEEDS", "0..1").split("..")
    return range(int(first), int(end))


@pytest.mark.parametrize("seed", seeds())
@pytest.mark.parametrize(
    ("kind", "count"),
    [("postgres", 100), *(pytest.param(kind, 300, marks=FULL) for kind in COLUMNS)],
)
def test_random_queries_get_equal_answers_with_pushdown_on_and_off(
    request, lake, tmp_path, kind, count, seed
):
    dice = random.Random(f"{seed} {count}")
    lake.sql(attach("db", kind, fill(request, kind, dice, tmp_path)))
    writer, zone = Writer(dice, COLUMNS[kind]), "SET TIME ZONE 'Europe/London'"
    queries = [writer.query() for _ in range(count)]

    plain = lake.sql(zone, "SET disabled_optimizations = 'pushdown'", *queries)[2:]
    pushed = lake.sql(zone, *queries)[1:]
    sent = [requests(plan) for plan in lake.sql(zone, *(f"EXPLAIN {query}" for query in queries))[1:]]
    for query, ours, theirs, texts in zip(queries, plain, pushed, sent, strict=True):
        assert sorted(map(repr, theirs)) == sorted(map(repr, ours)), "\n".join([query, *texts])
    assert sum(map(bool, plain)) > count / 2
    for clause in STAGES if kind == "mongodb" else CLAUSES:
        assert sum(clause in "".join(texts) for texts in sent) >= count / 100, clause
