"""ORC, Avro, workbooks and partitioned folders that other programs wrote, and volumes on an object store."""

import datetime as dt
import json
import urllib.request
import uuid
import zipfile
from decimal import Decimal

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.orc
import pytest

from interop.harness.cli import Lake, VatnError, text
from interop.harness.served import served

MOMENT = dt.datetime(2025, 1, 31, 12, 30, 15, 123456)
# Each column's Arrow type and value, and that value in vatn's JSON.
COLUMNS = {
    "flag": (pa.bool_(), True, True),
    "tiny": (pa.int8(), -128, -128),
    "big": (pa.int64(), 2**63 - 1, 2**63 - 1),
    "ratio": (pa.float64(), 0.5, Decimal("0.5")),
    "name": (pa.string(), "São 😀", "São 😀"),
    "raw": (pa.binary(), b"\x00\xff", "00ff"),
    "money": (pa.decimal128(38, 2), Decimal("-1234567890123456789.05"), Decimal("-1234567890123456789.05")),
    "day": (pa.date32(), dt.date(1969, 12, 31), "1969-12-31"),
    "local": (pa.timestamp("us"), MOMENT, "2025-01-31T12:30:15.123456"),
    "old": (pa.timestamp("us"), dt.datetime(1960, 1, 1, 0, 0, 1), "1960-01-01T00:00:01"),
    "instant": (pa.timestamp("us", "UTC"), MOMENT, "2025-01-31T12:30:15.123456Z"),
    "tags": (pa.list_(pa.string()), ["a", None], ["a", None]),
    "counts": (pa.map_(pa.string(), pa.int32()), [("k", 1)], {"k": 1}),
    "place": (pa.struct({"x": pa.int32(), "y": pa.list_(pa.int32())}), {"y": []}, {"x": None, "y": []}),
}
TABLE = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in COLUMNS.items()})
ROWS = [{name: shown for name, (*_, shown) in COLUMNS.items()}, dict.fromkeys(COLUMNS)]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "lake")


def read_and_loaded(lake, function, path):
    """The rows that a query gives, which a load with no options must give too."""
    lake.load(path, "t")
    read, loaded, _ = lake.sql(f"SELECT * FROM {function}({text(path)})", "SELECT * FROM t", "DROP TABLE t")
    assert sorted(read, key=str) == sorted(loaded, key=str)
    return read


@pytest.mark.parametrize("codec", ["uncompressed", "zlib", "snappy", "lz4", "zstd"])
def test_pyarrows_orc_keeps_every_type(lake, tmp_path, codec):
    pyarrow.orc.write_table(TABLE, tmp_path / "000000_0", compression=codec)
    assert read_and_loaded(lake, "read_orc", tmp_path / "000000_0") == ROWS


@pytest.mark.parametrize("fraction", [500_000_000, 123_000_000, 123_456_000, 123_456_789])
@pytest.mark.parametrize("nanoseconds", [False, True])
def test_pyarrows_fractions_before_1970_are_refused_and_never_misread(lake, tmp_path, fraction, nanoseconds):
    times = pa.array([-(10**17) + fraction], pa.timestamp("ns"))
    pyarrow.orc.write_table(pa.table({"at": times}), tmp_path / "a.orc")
    with pytest.raises(VatnError, match=r"a\.orc holds (times before 1970|a timestamp that does not fit)"):
        lake.query(f"SELECT * FROM read_orc({text(tmp_path / 'a.orc')}, nanoseconds => {nanoseconds})")


def test_a_header_alone_gives_its_columns(lake, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "name"])
    book.save(tmp_path / "a.xlsx")
    lake.load(tmp_path / "a.xlsx", "t")
    assert lake.query("SELECT count(id), count(name) FROM t") == [(0, 0)]


def test_orc_of_many_stripes_is_read_from_a_bucket_and_a_zip_and_refused_when_cut(new_lake, tmp_path):
    count, path, lake = 100_000, tmp_path / "a.orc", new_lake("s3")
    table = pa.table({"n": range(count), "word": [f"w{n % 7}" for n in range(count)]})
    pyarrow.orc.write_table(table, path, stripe_size=64 << 10, dictionary_key_size_threshold=1)
    assert pyarrow.orc.ORCFile(path).nstripes > 1
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "a.orc")
    lake.sql("CREATE VOLUME v", f"COPY FILES INTO 'volume://v' FROM {text(tmp_path)}")
    for name in ("a.orc", "a.zip"):
        query = f"SELECT count(*), sum(n), count(DISTINCT word) FROM read_orc('volume://v/{name}')"
        assert lake.query(query) == [(count, sum(range(count)), 7)]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(VatnError, match=r"a\.orc is truncated or damaged"):
        lake.load(path, "cut")


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2"])
def test_fastavros_files_keep_every_type(lake, tmp_path, codec):
    point = {"type": "record", "name": "point", "fields": [{"name": "x", "type": "int"}]}
    instant, key = MOMENT.replace(tzinfo=dt.UTC), uuid.UUID(int=2**127 + 5)
    columns = {
        "big": ("long", -(2**63), -(2**63)),
        "raw": ({"type": "fixed", "name": "two", "size": 2}, b"\x00\xff", "00ff"),
        "suit": ({"type": "enum", "name": "suit", "symbols": ["a", "b"]}, "b", "b"),
        "money": (logical("bytes", "decimal", precision=20, scale=2), Decimal("-1.05"), Decimal("-1.05")),
        "key": (logical("string", "uuid"), key, str(key)),
        "day": (logical("int", "date"), dt.date(1969, 12, 31), "1969-12-31"),
        "time": (logical("int", "time-millis"), dt.time(1, 2, 3), "01:02:03"),
        "instant": (logical("long", "timestamp-millis"), instant, "2025-01-31T12:30:15.123Z"),
        "local": (logical("long", "local-timestamp-micros"), MOMENT, "2025-01-31T12:30:15.123456"),
        "place": (point, {"x": 1}, {"x": 1}),
        "path": ({"type": "array", "items": "point"}, [{"x": 2}], [{"x": 2}]),
        "counts": ({"type": "map", "values": ["null", "int"]}, {"k": None}, {"k": None}),
    }
    fields = [{"name": name, "type": ["null", kind]} for name, (kind, *_) in columns.items()]
    fields.append({"name": "either", "type": ["int", "null", "string"]})
    records = [{"either": "x", **{name: value for name, (_, value, _) in columns.items()}}, {}]
    with (tmp_path / "part").open("wb") as file:
        schema = {"type": "record", "name": "row", "namespace": "shop", "fields": fields}
        fastavro.writer(file, schema, records, codec=codec, sync_interval=1)
    first = {name: shown for name, (*_, shown) in columns.items()}
    first["either"] = {"member0": None, "member1": "x"}
    assert read_and_loaded(lake, "read_avro", tmp_path / "part") == [first, dict.fromkeys(first)]


@pytest.mark.parametrize("epoch", [dt.datetime(1899, 12, 30), dt.datetime(1904, 1, 1)])
def test_openpyxls_workbook_gives_the_table_below_its_title(lake, tmp_path, epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.sheet_state = "hidden"
    book.active.append(["not", "this"])
    book.active = sheet = book.create_sheet("Orders")
    sheet.append(["Orders, January"])
    sheet.merge_cells("A1:D1")
    sheet.append([])
    sheet.append(["id", "zip", "code", "price", "day", "at", "time", "paid", "note"])
    at, long_id = MOMENT.replace(microsecond=0), 12345678901234567890
    sheet.append([str(long_id), 501, "007", 12.5, at.date(), at, at.time(), True, "two\nlines"])
    sheet.append(["2", 10001, "8", 3, None, None, None, False, "#N/A"])
    for cell in ("B4", "B5"):
        sheet[cell].number_format = "00000"
    book.save(tmp_path / "export")
    assert [list(row.values()) for row in read_and_loaded(lake, "read_excel", tmp_path / "export")] == [
        [long_id, "00501", "007", 12.5, "2025-01-31", "2025-01-31T12:30:15", "12:30:15", True, "two\nlines"],
        [2, "10001", "8", 3, None, None, None, False, "#N/A"],
    ]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_pyarrows_partitioned_folders_give_their_columns_back(lake, tmp_path, kind):
    rows = [{"id": 1, "city": "São Paulo/SP=%", "year": 2025}, {"id": 2, "city": None, "year": -1}]
    table, folder = pa.Table.from_pylist(rows), tmp_path / "out"
    pyarrow.dataset.write_dataset(
        table, folder, format=kind, partitioning=["city", "year"], partitioning_flavor="hive"
    )
    assert sorted(read_and_loaded(lake, f"read_{kind}", folder), key=str) == rows


@pytest.mark.full
@pytest.mark.parametrize("kind", ["orc", "xml"])
def test_sparks_partitioned_files_read_as_spark_wrote_them(lake, spark, tmp_path, kind):
    query = """SELECT id, concat('n:', id % 2, '/&') AS part, CAST(id / 4 AS DOUBLE) AS ratio,
        array(id, 7) AS list, named_struct('a', '<x>', 'day', DATE '2025-01-31') AS nested FROM range(3)"""
    options = {"rowTag": "order"} if kind == "xml" else {}
    spark.session.sql(query).write.partitionBy("part").save(str(tmp_path / "out"), kind, **options)
    nested = {"a": "<x>", "day": "2025-01-31"}
    assert sorted(read_and_loaded(lake, f"read_{kind}", tmp_path / "out"), key=str) == [
        {"id": n, "ratio": n / 4, "list": [n, 7], "nested": nested, "part": f"n:{n % 2}/&"} for n in range(3)
    ]


def test_a_large_file_goes_to_a_volume_in_a_bucket_and_back(new_lake):
    content = bytes(range(251)) * 80_000
    with served(new_lake("s3")) as server:
        server.sql("CREATE VOLUME v")

        def call(method, path, data=None, **headers):
            signed = {"Authorization": f"Bearer {server.token}", **headers}
            request = urllib.request.Request(
                f"{server.url}/api/v1/volumes/v{path}", data, signed, method=method
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return response.read()

        path = "/a%20b/%C3%A9%25%23.bin"
        call("PUT", path, content)
        assert call("GET", path) == content
        assert call("GET", path, Range="bytes=5000000-5000009") == content[5_000_000:5_000_010]
        assert [file["path"] for file in json.loads(call("GET", ""))["files"]] == ["a b/é%#.bin"]
        query = "SELECT length(content) FROM read_files('volume://v', content => true)"
        assert server.query(query) == [(len(content),)]
        call("DELETE", path)
        assert json.loads(call("GET", "")) == {"files": [], "next": None}
