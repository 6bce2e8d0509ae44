"""Tables that Hudi wrote with Spark give their known figures, and the same rows as in hudi-rs."""

import shutil
from decimal import Decimal
from itertools import pairwise

import pytest
from hudi import HudiQueryType, HudiReadOptions, HudiTableBuilder

from interop.harness import foreign
from interop.harness.cli import VatnError, text

# These tell each version of each row from every other.
IDENTITY = ["_hoodie_record_key", "_hoodie_commit_time", "_hoodie_commit_seqno", "_hoodie_partition_path"]
TRIPS = "hudi/mor/v8_trips_8i3u1d"


@pytest.fixture(scope="module")
def unpacked(fixtures, tmp_path_factory):
    return foreign.unpack(fixtures, tmp_path_factory.mktemp("fixtures"))


def scan(folder, **options):
    named = "".join(f", {name} => {text(value)}" for name, value in options.items())
    return f"hudi_scan({text(folder)}{named})"


def changes(folder, start, **options):
    return scan(folder, query_type="incremental", start_instant=start, **options)


def commits(folder):
    """When each began, and the time that incremental queries go by."""
    files = [*folder.glob(".hoodie/*commit"), *folder.glob(".hoodie/timeline/*commit")]
    times = [file.stem.split("_") for file in files if not file.name.startswith(".")]
    return sorted((both[0], both[-1]) for both in times)


@pytest.mark.parametrize("table", foreign.tables("hudi"))
def test_a_table_gives_its_figures_by_path_and_by_name(unpacked, server, table):
    folder = unpacked / table["path"]
    server.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t USING hudi LOCATION {text(folder)}")
    for source in [scan(folder), "t"]:
        foreign.assert_figures(server, source, table)


@pytest.mark.parametrize("table", foreign.tables("hudi", is_quick=lambda path: "trips" in path))
def test_every_kind_of_query_at_every_commit_gives_the_rows_of_hudi_rs(unpacked, server, table):
    folder = unpacked / table["path"]
    without_logs = HudiReadOptions().with_hudi_option("hoodie.read.use.read_optimized.mode", "true")
    cases = {scan(folder): HudiReadOptions(), scan(folder, query_type="read_optimized"): without_logs}
    history = commits(folder)
    for began, _ in history:
        cases[scan(folder, version=began)] = HudiReadOptions().with_as_of_timestamp(began)
    for (_, start), (_, end) in pairwise(history):
        options = HudiReadOptions().with_query_type(HudiQueryType.Incremental).with_start_timestamp(start)
        cases[changes(folder, start, end_instant=end)] = options.with_end_timestamp(end)

    peer = HudiTableBuilder.from_base_uri(str(folder)).build()
    answers = [server.sql(f"SELECT {', '.join(IDENTITY)} FROM {source}") for source in cases]
    for (source, options), ours in zip(cases.items(), answers, strict=True):
        theirs = [row for batch in peer.read(options) for row in batch.select(IDENTITY).to_pylist()]
        spelt = [sorted(tuple(row.values()) for row in rows) for rows in (ours, theirs)]
        assert spelt[0] == spelt[1], source


@pytest.mark.full
def test_merging_logs_gives_the_rows_that_copying_on_write_gave(unpacked, server):
    """The same statements made both tables. The second has one commit more, its compaction."""
    copied, merged = (unpacked / f"hudi/{kind}/v9_txns_simple_meta" for kind in ("cow", "mor"))
    later = [began for began, _ in commits(merged) if began != "20260307162618152"]
    columns = "txn_id, txn_ts, txn_datetime, txn_date, amount, txn_type, merchant_name, fee_amount, region"
    queries = [
        f"SELECT {columns} FROM {scan(folder, version=version)} ORDER BY txn_id"
        for (first, _), second in zip(commits(copied), later, strict=True)
        for folder, version in [(copied, first), (merged, second)]
    ]
    answers = [server.sql(query) for query in queries]
    assert [len(rows) for rows in answers[::2]] == [8, 8, 7, 7, 6, 6, 8, 6, 8, 10, 10, 12]
    assert answers[::2] == answers[1::2]


def fares(server, source):
    rows = server.query(f"SELECT substr(rider, 7), CAST(fare AS DECIMAL(5,2)) FROM {source} ORDER BY 1")
    return " ".join(f"{rider}={Decimal(fare).normalize():f}" for rider, fare in rows)


def test_updates_and_deletes_in_logs_show_at_their_commits(unpacked, server):
    folder = unpacked / TRIPS
    began, ended = zip(*commits(folder), strict=True)
    same = "C=27.7 D=33.9 E=93.5"
    assert fares(server, scan(folder, version=began[0])) == f"A=19.1 {same} F=34.15 G=43.4 I=41.06 J=17.85"
    assert fares(server, scan(folder, version=began[3])) == f"A=0 {same} G=43.4 I=41.06 J=0"
    assert fares(server, scan(folder, timestamp="2025-12-20 21:01:29")) == f"A=0 {same} G=43.4 I=41.06"
    assert fares(server, scan(folder, query_type="read_optimized")) == f"A=0 {same} G=43.4 I=41.06"
    assert fares(server, scan(folder)) == f"A=0 {same} G=0 I=41.06"

    assert fares(server, changes(folder, "earliest")) == f"A=0 {same} G=0 I=41.06"
    assert fares(server, changes(folder, ended[0], end_instant=ended[3])) == "A=0 J=0"
    assert fares(server, changes(folder, ended[0])) == "A=0 G=0"
    assert fares(server, changes(folder, ended[4], end_instant=ended[5])) == ""
    assert fares(server, changes(folder, ended[-1])) == ""


def test_nested_columns_have_the_values_that_hudi_rs_reads(unpacked, server):
    folder = unpacked / "hudi/cow/v6_complexkeygen_hivestyle"
    batches = HudiTableBuilder.from_base_uri(str(folder)).build().read(HudiReadOptions())
    theirs = [
        (row["id"], row["arrayField"], sorted(dict(row["mapField"])), row["structField"]["field1"])
        for batch in batches
        for row in batch.select(["id", "arrayField", "mapField", "structField"]).to_pylist()
    ]
    query = f"SELECT id, arrayField, sort_array(map_keys(mapField)), structField.field1 FROM {scan(folder)}"
    assert server.query(f"{query} ORDER BY id") == sorted(theirs, key=lambda row: row[0])


@pytest.mark.parametrize(
    "pattern",
    [
        "city=sao_paulo/.*_20251220210130911.log.*",
        "city=sao_paulo/*_20251220210129235.parquet",
        ".hoodie/timeline/20251220210130911_*.deltacommit",
    ],
)
def test_a_file_that_is_cut_short_is_an_error_that_names_it(unpacked, server, tmp_path, pattern):
    folder = shutil.copytree(unpacked / TRIPS, tmp_path / "trips")
    [file] = [one for one in folder.glob(pattern) if one.suffix != ".crc"]
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(VatnError) as failure:
        server.query(f"SELECT sum(fare) FROM {scan(folder)}")
    assert file.name in failure.value.stderr
