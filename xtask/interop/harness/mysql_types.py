"""MySQL's types: what is written, and what vatn must read, whichever way the rows come."""

from dataclasses import dataclass

from interop.harness.cli import Lake
from interop.harness.databases import Mysql


@dataclass(frozen=True)
class Case:
    declared: str
    ty: str
    # MySQL's expression for a value, and the value in vatn as text, or in hex if it is binary.
    values: dict[str, str | None]


def _as_written(declared: str, ty: str, *values: object) -> Case:
    return Case(declared, ty, {f"'{value}'": str(value) for value in values})


def _integers(name: str, bits: int, signed: str, unsigned: str) -> list[Case]:
    half = 2 ** (bits - 1)
    return [
        _as_written(name, signed, -half, -1, 0, half - 1),
        _as_written(f"{name} UNSIGNED", unsigned, 0, half, 2 * half - 1),
    ]


_WIDE = "12345678901234567890123456789012345.123456789012345678901234567890"
_POINT = "000000000000F03F0000000000000040"

CASES = [
    # The log has a sign for a year too, so it stands before the integers.
    _as_written("YEAR", "INT", 1901, 2155),
    Case("YEAR", "INT", {"0": "0"}),
    *_integers("TINYINT", 8, "INT", "INT"),
    *_integers("SMALLINT", 16, "INT", "INT"),
    *_integers("MEDIUMINT", 24, "INT", "INT"),
    *_integers("INT", 32, "INT", "BIGINT"),
    *_integers("BIGINT", 64, "BIGINT", "DECIMAL(20,0)"),
    _as_written("BOOLEAN", "INT", 0, 1, 7),
    _as_written("INT(6) ZEROFILL", "BIGINT", 42),
    _as_written("DECIMAL(10,2)", "DECIMAL(10,2)", "0.00", "-0.05", "99999999.99", "-99999999.99"),
    _as_written("DECIMAL(9,9)", "DECIMAL(9,9)", "0.100000001", "-0.999999999"),
    _as_written("DECIMAL(38,0)", "DECIMAL(38,0)", "9" * 38, "-" + "9" * 38, 1_000_000_000),
    _as_written("DECIMAL(65,30)", "STRING", _WIDE, f"-{_WIDE}", "0." + "0" * 30, "-0." + "0" * 29 + "1"),
    _as_written("DECIMAL(40,1) ZEROFILL", "STRING", "0.5", "100.0"),
    _as_written("FLOAT", "FLOAT", "1.2345678", "-0.1"),
    _as_written("FLOAT(7,3)", "FLOAT", "1.235"),
    _as_written("DOUBLE", "DOUBLE", "0.30000000000000004", "-1.5"),
    Case("BIT(1)", "BOOLEAN", {"1": "true", "0": "false"}),
    Case("BIT(10)", "BIGINT", {"b'1000000001'": "513", "49": "49"}),
    Case("BIT(64)", "DECIMAL(20,0)", {"~0": str(2**64 - 1), "1": "1"}),
    _as_written("DATE", "DATE", "0001-01-01", "1582-10-10", "1969-12-31", "2024-02-29", "9999-12-31"),
    Case("DATE", "DATE", dict.fromkeys(["'0000-00-00'", "'2020-00-05'", "'2021-02-30'", "'0000-01-05'"])),
    _as_written("DATETIME", "TIMESTAMP_NTZ", "1000-01-01 00:00:00", "9999-12-31 23:59:59"),
    _as_written("DATETIME(1)", "TIMESTAMP_NTZ", "1969-12-31 23:59:59.9"),
    _as_written("DATETIME(3)", "TIMESTAMP_NTZ", "2024-03-10 02:30:00.123"),
    _as_written("DATETIME(6)", "TIMESTAMP_NTZ", "9999-12-31 23:59:59.999999", "2000-01-01 00:00:00.000001"),
    Case("DATETIME", "TIMESTAMP_NTZ", dict.fromkeys(["0", "'2020-05-00 10:00:00'"])),
    Case("TIMESTAMP", "TIMESTAMP", {"'1970-01-01 08:00:01'": "1970-01-01 00:00:01", "0": None}),
    Case("TIMESTAMP(4)", "TIMESTAMP", {"'2038-01-19 11:14:07.9999'": "2038-01-19 03:14:07.9999"}),
    _as_written("TIME", "STRING", "00:00:00", "23:59:59", "838:59:59", "-838:59:59", "-00:00:01"),
    _as_written("TIME(1)", "STRING", "-00:00:00.1", "-01:00:00.0", "24:00:00.5"),
    _as_written("TIME(4)", "STRING", "-00:00:01.0001", "100:00:00.9999"),
    _as_written("TIME(6)", "STRING", "-00:00:00.000001", "-837:59:59.999999", "12:00:00.000000"),
    Case("CHAR(5)", "STRING", {"'a  '": "a", "' b'": " b", "''": ""}),
    _as_written("CHAR(255)", "STRING", "😀" * 255),
    _as_written("VARCHAR(10)", "STRING", "a ", "A", "á", "😀", ""),
    Case("VARCHAR(300)", "STRING", {"REPEAT('é', 300)": "é" * 300, r"'a\\b\'c\0'": "a\\b'c\0"}),
    *(_as_written(f"{size}TEXT", "STRING", "x" * 200, "") for size in ("TINY", "", "MEDIUM", "LONG")),
    Case("VARCHAR(9) CHARSET latin1", "STRING", {"'café €'": "café €", "x'81'": "\x81"}),
    *(
        _as_written(f"CHAR(9) CHARSET {name}", "STRING", "a 字")
        for name in ("ucs2", "gbk", "sjis", "utf8mb3")
    ),
    *(
        _as_written(f"TEXT CHARSET {name}", "STRING", "é😀字")
        for name in ("utf16", "utf16le", "utf32", "gb18030")
    ),
    Case("BINARY(4)", "BINARY", {"'a'": "61000000", "''": "00000000", "x'00ff2020'": "00FF2020"}),
    Case("VARBINARY(300)", "BINARY", {"x'ff00'": "FF00", "''": ""}),
    *(Case(f"{size}BLOB", "BINARY", {"x'00fe'": "00FE"}) for size in ("TINY", "", "MEDIUM", "LONG")),
    Case(
        "ENUM('z','it''s','😀','1')", "STRING", {"'z'": "z", "2": "it's", "'😀'": "😀", "4": "1", "'no'": ""}
    ),
    _as_written("ENUM('é','b') CHARSET latin1", "STRING", "é"),
    _as_written(f"ENUM({','.join(repr(f'v{n}') for n in range(300))})", "STRING", "v0", "v299"),
    Case("SET('b','a','c')", "STRING", {"'a,b'": "b,a", "''": "", "'c'": "c"}),
    _as_written(f"SET({','.join(repr(f'm{n}') for n in range(64))})", "STRING", "m0,m8,m63"),
    Case("JSON", "STRING", {"""'{"bb":[1,2.0,null],"a":"é"}'""": '{"a": "é", "bb": [1, 2.0, null]}'}),
    _as_written("JSON", "STRING", "null", "true", '"x"', "{}"),
    Case("POINT", "BINARY", {"POINT(1, 2)": f"0101000000{_POINT}"}),
    Case("GEOMETRY", "BINARY", {"ST_SRID(POINT(1, 2), 4326)": f"0101000020E6100000{_POINT}"}),
]

ROWS = max(len(case.values) for case in CASES) + 1


def create(db: Mysql, table: str) -> None:
    columns = ", ".join(f"c{at} {case.declared}" for at, case in enumerate(CASES))
    db.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, {columns}) CHARSET utf8mb4")


def fill(db: Mysql, table: str, first: int = 0) -> None:
    """As a lax session in another zone. Each column ends in nulls."""
    columns = [[*case.values, *["NULL"] * ROWS] for case in CASES]
    rows = (f"({first + row}, {', '.join(column[row] for column in columns)})" for row in range(ROWS))
    session = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+08:00'"
    db.sql(f"{session}; INSERT INTO {table} VALUES {', '.join(rows)}")


def assert_holds(lake: Lake, table: str, fills: int = 1) -> None:
    types = [row[1] for row in lake.query(f"DESCRIBE {table}")][1 : len(CASES) + 1]
    assert [ty.upper() for ty in types] == [case.ty for case in CASES]
    shown = (f"hex(c{at})" if case.ty == "BINARY" else f"string(c{at})" for at, case in enumerate(CASES))
    rows = lake.query(f"SELECT {', '.join(shown)} FROM {table} ORDER BY id")
    for at, case in enumerate(CASES):
        expected = [*case.values.values(), *[None] * ROWS][:ROWS] * fills
        assert [row[at] for row in rows] == expected, case.declared
