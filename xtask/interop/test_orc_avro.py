"""Iceberg tables whose files are ORC or Avro: as pyarrow and fastavro write them, and as Spark does."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.orc
import pytest
from pyiceberg import types as t
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.typedef import Record

from interop.engines.vatn import Vatn
from interop.harness import gaps
from interop.harness.cases import CASES, INT, QUICK, STRING
from interop.harness.cli import VatnError, text
from interop.harness.contract import Case, Table, assert_reads
from interop.harness.filters import Filter
from interop.harness.values import array_of, map_of, schema_of, struct_of

FORMATS = ["orc", "avro"]
POINT = {"x": INT, "y": STRING}
SCHEMA = schema_of(
    {
        "id": INT,
        "flag": t.BooleanType(),
        "ratio": t.FloatType(),
        "amount": t.DecimalType(38, 10),
        "day": t.DateType(),
        "clock": t.TimeType(),
        "seen": t.TimestampType(),
        "sent": t.TimestamptzType(),
        "token": t.UUIDType(),
        "code": t.FixedType(2),
        "point": struct_of(POINT),
        "path": array_of(struct_of(POINT)),
        "by_name": map_of(STRING, t.DoubleType()),
        "by_number": map_of(t.LongType(), t.UUIDType()),
    }
)
TOKEN = UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7")
VALUES = {
    "flag": True,
    "ratio": -1.5,
    "amount": Decimal("-12345678901234567.0123456789"),
    "day": dt.date(1969, 12, 31),
    "clock": dt.time(23, 59, 59, 999_999),
    "seen": dt.datetime(2025, 1, 31, 1, 2, 3, 456_789),
    "sent": dt.datetime(2025, 6, 30, 23, 0, 0, 1, dt.UTC),
    "token": TOKEN,
    "code": b"\x00\xff",
    "point": {"x": -1, "y": "é"},
    "path": [{"x": 1, "y": None}, None],
    "by_name": {"a": 0.25, "": None},
    "by_number": {-(2**40): TOKEN},
}
ROWS = [
    {"id": 1, **VALUES},
    {"id": 2, **dict.fromkeys(VALUES)},
    {"id": 3, **VALUES, "point": dict.fromkeys(POINT), "path": [], "by_name": {}, "by_number": {}},
]


def orc_field(name, field_id, kind, with_ids):
    """A field as Iceberg's specification of ORC has it."""
    said = {"iceberg.id": str(field_id)} if with_ids else {}
    match kind:
        case t.StructType():
            stored = pa.struct([orc_field(f.name, f.field_id, f.field_type, with_ids) for f in kind.fields])
        case t.ListType():
            stored = pa.list_(orc_field("element", kind.element_id, kind.element_type, with_ids))
        case t.MapType():
            key = orc_field("key", kind.key_id, kind.key_type, with_ids).with_nullable(False)
            stored = pa.map_(key, orc_field("value", kind.value_id, kind.value_type, with_ids))
        case t.TimeType():
            stored, said["iceberg.long-type"] = pa.int64(), "TIME"
        case t.UUIDType():
            stored, said["iceberg.binary-type"] = pa.binary(), "UUID"
        case t.FixedType():
            stored, said["iceberg.binary-type"] = pa.binary(), "FIXED"
        case t.DecimalType():
            stored = pa.decimal128(kind.precision, kind.scale)
        case t.TimestampType() | t.TimestamptzType():
            stored = pa.timestamp("us", "UTC" if isinstance(kind, t.TimestamptzType) else None)
        case _:
            stored = pa.type_for_alias(
                {"int": "int32", "long": "int64", "date": "date32"}.get(str(kind), str(kind))
            )
    return pa.field(name, stored, metadata=said)


def avro_type(kind, field_id, with_ids):
    def field(name, own_id, own):
        said = {"field-id": own_id} if with_ids else {}
        return {"name": name, "type": ["null", avro_type(own, own_id, with_ids)], **said}

    name = f"r{field_id}"
    match kind:
        case t.StructType():
            fields = [field(f.name, f.field_id, f.field_type) for f in kind.fields]
            return {"type": "record", "name": name, "fields": fields}
        case t.ListType():
            return {
                "type": "array",
                "items": [avro_type(kind.element_type, kind.element_id, with_ids), "null"],
            }
        case t.MapType() if kind.key_type == STRING:
            return {"type": "map", "values": ["null", avro_type(kind.value_type, kind.value_id, with_ids)]}
        case t.MapType():
            pair = [field("key", kind.key_id, kind.key_type), field("value", kind.value_id, kind.value_type)]
            return {
                "type": "array",
                "logicalType": "map",
                "items": {"type": "record", "name": name, "fields": pair},
            }
        case t.DecimalType():
            digits = {"precision": kind.precision, "scale": kind.scale}
            return {"type": "fixed", "name": name, "size": 16, "logicalType": "decimal", **digits}
        case t.UUIDType():
            return {"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}
        case t.FixedType():
            return {"type": "fixed", "name": name, "size": len(kind)}
        case t.DateType():
            return {"type": "int", "logicalType": "date"}
        case t.TimeType():
            return {"type": "long", "logicalType": "time-micros"}
        case t.TimestampType() | t.TimestamptzType():
            return {"type": "long", "logicalType": "timestamp-micros"}
        case _:
            return str(kind)


def stored(value, kind):
    """A value as both libraries take it."""
    match value:
        case UUID():
            return value.bytes
        case dt.datetime():
            return value.replace(tzinfo=dt.UTC)
        case dt.time():
            return ((value.hour * 60 + value.minute) * 60 + value.second) * 10**6 + value.microsecond
        case list():
            return [stored(element, kind.element_type) for element in value]
        case dict() if isinstance(kind, t.StructType):
            return {field.name: stored(value[field.name], field.field_type) for field in kind.fields}
        case dict() if kind.key_type != STRING:
            return [{"key": key, "value": stored(one, kind.value_type)} for key, one in value.items()]
        case _:
            return value


def write_file(path, schema, rows, codec, with_ids=True):
    root = schema.as_struct()
    rows = [stored(row, root) for row in rows]
    if path.suffix == ".orc":
        fields = pa.schema(list(orc_field("", 0, root, with_ids).type))
        options = {"stripe_size": 64 << 10, "dictionary_key_size_threshold": 0.8}
        pyarrow.orc.write_table(pa.Table.from_pylist(rows, fields), path, compression=codec, **options)
    else:
        with path.open("wb") as file:
            fastavro.writer(file, avro_type(root, 0, with_ids), rows, codec)


def committed(pyiceberg, path, schema, rows, codec, with_ids=True, **figures):
    """A table of one such file, whose manifest has the `figures`."""
    table = pyiceberg.create(Case(path.parent.name, schema, []))
    write_file(path, table.schema(), rows, codec, with_ids)
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat(path.suffix[1:].upper()),
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **figures,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(file)
    return table


@pytest.fixture
def vatn(new_lake):
    return Vatn(new_lake("folder"))


@pytest.mark.parametrize(
    ("ending", "codec"),
    [("orc", codec) for codec in ("uncompressed", "zlib", "snappy", "lz4", "zstd")]
    + [("avro", codec) for codec in ("null", "deflate")],
)
def test_every_type_is_read(vatn, pyiceberg, tmp_path, ending, codec):
    table = committed(pyiceberg, tmp_path / f"a.{ending}", SCHEMA, ROWS, codec)
    filters = [Filter("token", "=", TOKEN), Filter("clock", "IS NULL"), Filter("sent", ">=", VALUES["sent"])]
    assert_reads(vatn, Table(table.metadata_location, SCHEMA), ROWS, filters)


@pytest.mark.parametrize(("ending", "codec"), [("orc", "zlib"), ("avro", "deflate")])
@pytest.mark.parametrize("with_ids", [True, False])
def test_nested_fields_follow_their_ids_or_the_name_mapping(
    vatn, pyiceberg, tmp_path, ending, codec, with_ids
):
    table = committed(pyiceberg, tmp_path / f"a.{ending}", SCHEMA, ROWS, codec, with_ids)
    if not with_ids:
        mapping = create_mapping_from_schema(table.schema()).model_dump_json()
        table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()
    with table.update_schema() as update:
        update.rename_column("point.y", "label").update_column("point.x", t.LongType())
        update.rename_column("path.element.x", "step").add_column(("point", "z"), INT)
    columns = "point.x + 5000000000, point.label, point.z, path[0].step"
    found = vatn.lake.query(
        f"SELECT {columns} FROM iceberg_scan({text(table.metadata_location)}) WHERE id = 1"
    )
    assert found == [(4_999_999_999, "é", None, 1)]


@pytest.mark.parametrize(("ending", "codec"), [("orc", "zstd"), ("avro", "null")])
def test_a_large_file_keeps_its_rows_positions(vatn, pyiceberg, tmp_path, ending, codec):
    count, schema = 120_000, schema_of({"id": INT, "words": STRING})
    rows = [{"id": number, "words": f"{number * 2654435761 % 2**32:064}"} for number in range(count)]
    table = committed(pyiceberg, tmp_path / f"a.{ending}", schema, rows, codec)
    if ending == "orc":
        assert pyarrow.orc.ORCFile(tmp_path / "a.orc").nstripes > 1
    *_, [figures] = vatn.lake.sql(
        f"CALL system.register_table('t', {text(table.metadata_location)})",
        "ALTER TABLE t SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')",
        "DELETE FROM t WHERE id % 1000 = 999",
        "SELECT count(DISTINCT words) AS n, max(abs(_pos - id)) AS drift,"
        " count_if(id % 1000 = 999) AS gone FROM t",
    )
    assert figures == {"n": count - count // 1000, "drift": 0, "gone": 0}


def test_orcs_figures_are_trusted_only_as_far_as_they_go(vatn, pyiceberg, tmp_path):
    """As Iceberg's Java library records them: a null struct is no null of its fields."""
    schema, noon = (
        schema_of({"at": t.TimestampType(), "s": struct_of({"n": INT})}),
        dt.datetime(1970, 1, 1, 12),
    )
    micros, five = (12 * 3600 * 10**6).to_bytes(8, "little"), (5).to_bytes(4, "little")
    rows = [{"at": noon, "s": {"n": 5}}, {"at": noon, "s": None}]
    figures = {"value_counts": {1: 2, 2: 2, 3: 1}, "null_value_counts": {1: 0, 2: 1, 3: 0}}
    figures |= {key: {1: micros, 3: five} for key in ("lower_bounds", "upper_bounds")}
    table = committed(pyiceberg, tmp_path / "a.orc", schema, rows, "zlib", **figures)
    answers = vatn.lake.sql(
        f"CALL system.register_table('t', {text(table.metadata_location)})",
        "SELECT string(latest) AS v FROM (SELECT max(at) AS latest FROM t)",
        "SELECT count(*) AS v FROM t WHERE s.n IS NULL",
        "DELETE FROM t WHERE s.n = 5",
        "SELECT count(*) AS v FROM t",
    )
    assert [answers[place] for place in (1, 2, 4)] == [[{"v": str(noon)}], [{"v": 1}], [{"v": 1}]]


def test_an_avro_union_of_several_types_is_refused_by_name(vatn, pyiceberg, tmp_path):
    table = committed(pyiceberg, tmp_path / "a.avro", schema_of({"id": INT}), [{"id": 1}], "null")
    field = {"name": "id", "field-id": 1, "type": ["int", "string"]}
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": [field]}, [{"id": 1}])
    with pytest.raises(VatnError, match="an Avro union of several types is not supported"):
        vatn.lake.query(f"SELECT id FROM iceberg_scan({text(table.metadata_location)})")


def orc_keeps(row):
    """ORC stores a time in the last second before 1970 as one in the first second after."""
    return "1969-12-31 23:59:59." not in " ".join(map(str, row.values()))


@pytest.mark.full
@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("name", sorted(QUICK))
def test_vatn_returns_the_rows_that_went_into_sparks_table(vatn, spark, name, file_format):
    case = CASES[name]
    gaps.skip_unless_writable("spark", case)
    batches = [[row for row in batch if file_format != "orc" or orc_keeps(row)] for batch in case.batches]
    case = replace(case, name=f"{name}_{file_format}", batches=[batch for batch in batches if batch])
    table = spark.write(case, properties={"write.format.default": file_format})
    assert spark.query(f"SELECT DISTINCT file_format FROM db.{case.name}_v2.files") == [
        (file_format.upper(),)
    ]
    assert_reads(vatn, table, case.rows, case.filters)


@pytest.mark.full
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("file_format", FORMATS)
def test_vatn_carries_on_from_sparks_deletes_and_spark_follows(vatn, spark, file_format, version):
    name, schema = (
        f"db.changed_{file_format}_v{version}",
        schema_of({"id": t.LongType(), "v": STRING, "p": INT}),
    )
    properties = {"format-version": version, "write.format.default": file_format}
    properties |= {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
    listed = ", ".join(f"{text(key)} = {text(value)}" for key, value in properties.items())
    table = spark.after(
        name,
        schema,
        f"CREATE TABLE {name} (id INT, old STRING, p INT) USING iceberg PARTITIONED BY (p)"
        f" TBLPROPERTIES ({listed})",
        f"INSERT INTO {name} SELECT id, concat('v', id), id % 3 FROM range(30000)",
        f"DELETE FROM {name} WHERE id % 7 = 0",
        f"ALTER TABLE {name} RENAME COLUMN old TO v",
        f"ALTER TABLE {name} ALTER COLUMN id TYPE BIGINT",
        f"UPDATE {name} SET v = 'by spark' WHERE id % 11 = 0",
    )
    formats = {(0, file_format.upper()), (1, file_format.upper() if version == 2 else "PUFFIN")}
    assert set(spark.query(f"SELECT content, file_format FROM {name}.files")) == formats
    rows = [{"id": n, "v": f"v{n}" if n % 11 else "by spark", "p": n % 3} for n in range(30_000) if n % 7]
    assert_reads(vatn, table, rows, [Filter("id", ">", 29_000), Filter("v", "=", "by spark")])

    table = vatn.after(
        "default.t",
        schema,
        f"CALL system.register_table('t', {text(table.metadata)})",
        "DELETE FROM t WHERE id % 5 = 0",
        "UPDATE t SET v = 'by vatn' WHERE id % 13 = 0",
    )
    rows = [row if row["id"] % 13 else {**row, "v": "by vatn"} for row in rows if row["id"] % 5]
    for reader in (vatn, spark):
        assert_reads(reader, table, rows)

    table = vatn.after("default.t", schema, "OPTIMIZE t")
    assert vatn.lake.query("SELECT DISTINCT file_format FROM default.t.files WHERE content = 0") == [
        ("PARQUET",)
    ]
    for reader in (vatn, spark):
        assert_reads(reader, table, rows)
