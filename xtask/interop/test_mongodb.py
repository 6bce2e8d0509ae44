"""MongoDB's documents as tables. `federation` compares random queries with pushdown on and off."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Regex

from interop.harness import databases
from interop.harness.cli import Lake, VatnError, with_options

pytestmark = pytest.mark.full

ID = uuid.UUID("6f9619ff-8b86-d011-b42d-00c04fc964ff")


def attach(folder, source, **options):
    lake = Lake(folder / "lake")
    lake.sql(f"CREATE CATALOG app {with_options({'type': 'mongodb', 'uri': source.url, **options})}")
    return lake


@pytest.fixture
def source(mongodb):
    return mongodb.fresh()


@pytest.fixture
def db(source):
    with source.connect() as client:
        yield client[source.name]


def test_each_type_reads_alike_in_a_query_and_a_copy(tmp_path, source, db):
    cases = {
        "_id": (ObjectId("0" * 23 + "a"), ObjectId("f" * 24), "string", "0" * 23 + "a", "f" * 24),
        "flag": (True, None, "boolean", True, None),
        "whole": (1, Int64(2**63 - 1), "bigint", 1, 2**63 - 1),
        "real": (1, 2.5, "double", 1, Decimal("2.5")),
        "price": (Decimal128("1E+2"), Decimal128("-0.125"), "decimal(38,3)", 100, Decimal("-0.125")),
        "inexact": (Int64(2**53 + 1), 0.5, "string", "9007199254740993", "0.5"),
        "unending": (Decimal128("NaN"), Decimal128("1.50"), "string", "NaN", "1.50"),
        "zip": ("00501", 10001, "string", "00501", "10001"),
        "uuid": (ID, None, "uuid", str(ID), None),
        "tags": (["a", None], [], "array<string>", ["a", None], []),
        "home": (
            {"city": "北京", "ids": [ID]},
            {"floor": 2},
            "struct<city:string,ids:array<uuid>,floor:bigint>",
            {"city": "北京", "ids": [str(ID)], "floor": None},
            {"city": None, "ids": None, "floor": 2},
        ),
        "twins": ({"a": 1, "A": 2}, {}, "string", '{"a":1,"A":2}', "{}"),
        "odd.$name": (
            Regex("a", "i"),
            None,
            "string",
            '{"$regularExpression":{"pattern":"a","options":"i"}}',
            None,
        ),
    }
    first, second = ({name: case[row] for name, case in cases.items()} for row in (0, 1))
    db.t.insert_many(
        [first | {"at": datetime(1969, 12, 31, 23, 59, 59, 999000, UTC), "raw": Binary(b"\0\xff")}, second]
    )
    lake = attach(tmp_path, source)
    lake.sql(
        "CREATE DATABASE ods",
        f"CREATE PIPE p INTO ods FROM CATALOG app WITH ('tables' = '{source.name}.*', 'mode' = 'snapshot')",
        "RUN PIPE p",
    )
    for table in (f"app.{source.name}.t", "ods.t"):
        types = {name: ty.lower().replace(" ", "") for name, ty, *_ in lake.query(f"DESCRIBE {table}")}
        assert {name: types[name] for name in cases} == {name: case[2] for name, case in cases.items()}
        rows = lake.query(f"SELECT * EXCEPT (at, raw) FROM {table} ORDER BY _id")
        assert rows == [tuple(case[row] for case in cases.values()) for row in (3, 4)]
        assert lake.query(f"SELECT unix_micros(at), hex(raw) FROM {table} WHERE flag") == [(-1000, "00FF")]


def test_a_value_that_the_sample_missed_is_an_error_wherever_it_counts(tmp_path, source, db):
    db.t.insert_many(
        [{"_id": n, "n": "7"} | {"late": 1} if n == 5 else {"_id": n, "n": n} for n in range(10)]
    )
    lake, table = attach(tmp_path, source, **{"sample-size": 2}), f"app.{source.name}.t"
    for query in (
        "SELECT n FROM $",
        "SELECT _id FROM $ WHERE n > 6",
        "SELECT sum(n) FROM $",
        "SELECT _id FROM $ ORDER BY n LIMIT 1",
    ):
        with pytest.raises(VatnError, match=r"(?s)\bn\b.*does not fit.*sample-size"):
            lake.query(query.replace("$", table))
    assert lake.query(f"SELECT count(*) FROM {table}") == [(10,)]
    lake.sql(
        "CREATE DATABASE ods",
        f"CREATE PIPE p INTO ods FROM CATALOG app WITH ('tables' = '{source.name}.t', 'mode' = 'snapshot')",
        "RUN PIPE p",
    )
    assert lake.query("SELECT n, late FROM ods.t WHERE _id = 5") == [("7", 1)]
    whole = attach(tmp_path / "whole", source, **{"sample-size": "all"})
    assert whole.query(f"SELECT count(*) FROM {table} WHERE n = '7'") == [(2,)]


def test_text_compares_by_bytes_whatever_the_collation_and_a_filter_uses_an_index(tmp_path, source, db):
    db.create_collection("t", collation={"locale": "en", "strength": 1})
    db.t.insert_many([{"_id": n, "s": s} for n, s in enumerate(["a", "A", "á", "a\n", "$s", "a.", None])])
    db.create_collection("v", viewOn="t", pipeline=[], collation={"locale": "en", "strength": 1})
    db.big.insert_many([{"_id": n} for n in range(5000)])
    lake = attach(tmp_path, source)
    for table in (f"app.{source.name}.t", f"app.{source.name}.v"):
        for condition, ids in {
            "s = 'a'": [0],
            "s = '$s'": [4],
            "s LIKE '_'": [0, 1, 2],
            "s NOT LIKE '%a.'": [0, 1, 2, 3, 4],
            "s <> 'a'": [1, 2, 3, 4, 5],
        }.items():
            assert lake.query(f"SELECT _id FROM {table} WHERE {condition} ORDER BY 1") == [(n,) for n in ids]
        assert lake.query(f"SELECT count(*), sum(_id), max(s) FROM {table} WHERE _id > 9") == [
            (0, None, None)
        ]
    db.command("profile", 2)
    assert lake.query(f"SELECT _id FROM app.{source.name}.big WHERE _id = 2500") == [(2500,)]
    [seen] = db.system.profile.find({"command.pipeline.0.$match": {"$exists": True}})
    assert seen["docsExamined"] <= 1


def test_a_copy_in_chunks_and_by_a_cursor_has_each_document_once(tmp_path, source, db):
    db.t.insert_many([{"_id": f"k{n}", "version": n, "pad": "x" * 1000} for n in range(5000)])
    lake = attach(tmp_path, source)
    options = {"tables": f"{source.name}.t", "mode": "incremental", "cursor": "version", "chunk_size": "1MB"}
    lake.sql(
        "CREATE DATABASE ods",
        f"CREATE PIPE p INTO ods FROM CATALOG app {with_options(options)}",
        "RUN PIPE p",
    )
    db.t.update_one({"_id": "k0"}, {"$set": {"version": 5000}})
    lake.sql("RUN PIPE p")
    assert lake.query("SELECT count(*), count(DISTINCT _id), sum(version) FROM ods.t") == [
        (5000, 5000, sum(range(5001)))
    ]
    with pytest.raises(VatnError, match="cdc"):
        lake.sql(
            f"CREATE PIPE q INTO ods FROM CATALOG app WITH ('tables' = '{source.name}.t', 'mode' = 'cdc')"
        )


def test_a_standalone_server_is_copied_with_a_warning(tmp_path):
    with databases.mongodb(is_replica_set=False) as server, server.connect() as client:
        client.shop.t.insert_one({"_id": 1})
        create = "CREATE PIPE p INTO default FROM CATALOG app WITH ('tables' = 'shop.t', 'mode' = 'snapshot')"
        done = attach(tmp_path, server).run(
            "sql", "--format=csv", "-c", f"{create}; RUN PIPE p; SELECT * FROM t"
        )
    assert "standalone" in done.stderr
    assert done.stdout.split()[-2:] == ["_id", "1"]


def test_bad_settings_are_named_and_the_password_is_not(tmp_path, source):
    for number, (options, words) in enumerate(
        [
            ({"uri": source.url.replace(source.password, "wrong-secret")}, "refuses the credentials"),
            ({"uri": source.url + "&colour=red"}, "colour"),
            ({"sample-size": 0}, "sample-size"),
        ]
    ):
        with pytest.raises(VatnError, match=words) as refused:
            attach(tmp_path / str(number), source, **options).sql("SHOW DATABASES IN app")
        assert source.password not in refused.value.stderr
        assert "wrong-secret" not in refused.value.stderr
