"""Another engine's commits outdate exactly their windows, through a served lake on MinIO."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

RAW = pa.schema([("at", pa.timestamp("us", "UTC")), ("v", pa.int32())])
DAILY = """CREATE JOB daily SCHEDULE '@daily' AS
    INSERT INTO db.days REPLACE WHERE day = CAST(:window_start AS DATE)
    SELECT CAST(at AS DATE), sum(v) FROM db.raw WHERE at >= :window_start AND at < :window_end GROUP BY 1"""


def rows(*pairs):
    return pa.table([[datetime(2025, 1, day, tzinfo=UTC) for day, _ in pairs], [v for _, v in pairs]], RAW)


def stale(server):
    return server.query("SELECT job, day(window_start) FROM system.stale_runs ORDER BY 1, 2")


@pytest.mark.filterwarnings("ignore:Merge on read is not yet supported")
def test_pyiceberg_outdates_the_days_that_it_changes_and_not_those_that_it_rewrites(account):
    server, catalog = account.server, account.pyiceberg()
    server.sql("CREATE TABLE db.raw (at TIMESTAMP, v INT); CREATE TABLE db.days (day DATE, total BIGINT)")
    catalog.load_table("db.raw").append(rows((1, 1), (2, 2), (3, 3), (4, 4)))
    server.sql(DAILY)
    server.sql("CREATE JOB report AFTER daily LANGUAGE PYTHON AS 'print(window_start)'")
    server.sql("RUN JOB daily FROM '2025-01-01' TO '2025-01-05' WITH DOWNSTREAM")
    assert stale(server) == []

    raw = catalog.load_table("db.raw")
    raw.delete("v = 2")
    raw.append(rows((4, 10)))
    outdated = [("daily", 2), ("daily", 4), ("report", 2), ("report", 4)]
    assert stale(server) == outdated
    raw.maintenance.expire_snapshots().older_than(datetime(2999, 1, 1, tzinfo=UTC)).commit()
    assert len(catalog.load_table("db.raw").snapshots()) == 1
    assert stale(server) == outdated

    assert [state for _, _, _, state, _, _ in server.query("RUN STALE JOBS")] == ["succeeded"] * 4
    assert stale(server) == []
    days = catalog.load_table("db.days").scan().to_arrow().to_pylist()
    totals = {row["day"]: row["total"] for row in days}
    assert totals == {date(2025, 1, 1): 1, date(2025, 1, 3): 3, date(2025, 1, 4): 14}
