//! What the demo says and runs. To show a new feature, add its steps to [`TOUR`]; a new table also
//! goes in [`MADE`] and takes `TBLPROPERTIES ({mark})`.

use self::Step::{As, Chapter, Find, Hour, Refused, Run, Say, Unseen};
use super::leftovers::Made;

pub(super) const NAMESPACE: &str = "demo";
pub(super) const MATERIALIZED_VIEW: &str = "by_vehicle";
/// What the tour creates, and the next run drops.
pub(super) const MADE: Made = Made {
    tables: &[
        "orders",
        "drivers",
        "riders",
        "web_log",
        "web_log_rejects",
        "live_orders",
        "live_orders_rejects",
        "regulars",
        "rides",
        "city_days",
        "city_weeks",
        MATERIALIZED_VIEW,
    ],
    others: &[
        ("job", "name, comment FROM system.jobs", &["demo_city_weeks", "demo_city_days", "demo_rides"]),
        ("job group", "name, comment FROM system.job_groups", &["demo_layers"]),
        ("endpoint", "name, comment FROM system.endpoints", &["demo_top_cities"]),
        ("pipe", "name, comment FROM system.pipes", &["demo_web_log", "demo_order_updates"]),
    ],
};
/// The table property without which the demo never drops a table.
pub(super) const MARK: &str = "vatn.demo";

/// In a step's text, `{files}` is the folder of the company's files, `{mark}` sets [`MARK`], and
/// `{vatn}` is the command that opens this lake.
pub(super) enum Step {
    Chapter(&'static str),
    Say(&'static str),
    /// Prints a statement, runs it and prints its result.
    Run(&'static str),
    /// The same, as the user whose name has been found as `{analyst}`.
    As(&'static str),
    /// The same, for a statement that a check must refuse.
    Refused(&'static str),
    Unseen(&'static str),
    /// The user, and the statement.
    UnseenAs(&'static str, &'static str),
    /// A statement that is meant to fail, and to leave its trace.
    UnseenFailure(&'static str),
    /// Notes which users, roles and rules are the demo's.
    Receipt,
    /// The company's services start their files anew.
    Rotate,
    /// The company's services write this hour's lines to their files.
    Hour(u32),
    /// Runs a query unseen. In later steps, `{name}` is its first value.
    Find {
        name: &'static str,
        sql: &'static str,
    },
}

pub(super) const TOUR: &[Step] = &[
    Chapter("Create a table"),
    Say("A made-up ride-hailing company has exported two weeks of orders, its drivers and its riders.
The orders go into an Apache Iceberg table, partitioned by the day of each order."),
    Run("CREATE DATABASE IF NOT EXISTS demo"),
    Run("CREATE TABLE demo.orders (
  order_id STRING NOT NULL, city_id INT, order_status STRING, event_time TIMESTAMP,
  order_amount DECIMAL(10,2), dt STRING, driver_id STRING, rider_id STRING)
USING iceberg PARTITIONED BY (days(event_time)) TBLPROPERTIES ({mark})"),
    //
    Chapter("Load files"),
    Say("Each week is seven CSV files and one commit: readers see all of it or none."),
    Run("INSERT INTO demo.orders SELECT * FROM read_csv('{files}/week1/*.csv')"),
    Run("INSERT INTO demo.orders SELECT * FROM read_csv('{files}/week2/*.csv')"),
    Say("A table can also take its columns and types from a file."),
    Run("CREATE TABLE demo.drivers TBLPROPERTIES ({mark})
AS SELECT * FROM read_json('{files}/drivers.jsonl')"),
    Run("CREATE TABLE demo.riders TBLPROPERTIES ({mark})
AS SELECT * FROM read_csv('{files}/riders.csv')"),
    //
    Chapter("Query"),
    Run("SELECT * FROM demo.orders ORDER BY order_id LIMIT 3"),
    Say("Which cities earn the most?"),
    Run("SELECT d.city, count(*) AS rides, sum(o.order_amount) AS revenue, round(avg(d.rating), 2) AS rating
FROM demo.orders o JOIN demo.drivers d ON o.driver_id = d.driver_id
WHERE o.order_status = 'completed'
GROUP BY d.city ORDER BY revenue DESC"),
    Say("Who rides the most?"),
    Run("SELECT r.name, r.phone, count(*) AS orders
FROM demo.orders o JOIN demo.riders r ON o.rider_id = r.rider_id
GROUP BY r.name, r.phone ORDER BY orders DESC, r.name LIMIT 3"),
    //
    Chapter("Read only the files that matter"),
    Say("The query names no partition, yet it opens only one day's file: see files_read and files_skipped."),
    Run("EXPLAIN ANALYZE SELECT sum(order_amount) FROM demo.orders
WHERE event_time >= TIMESTAMP '2025-01-10 07:00:00' AND event_time < TIMESTAMP '2025-01-10 10:00:00'"),
    //
    Chapter("Travel in time"),
    Say("Every commit is a snapshot, and each can still be queried."),
    Run(
        "SELECT committed_at, snapshot_id, parent_id, operation FROM demo.orders.snapshots ORDER BY committed_at",
    ),
    Find {
        name: "first_snapshot",
        sql: "SELECT snapshot_id FROM demo.orders.snapshots WHERE parent_id IS NULL",
    },
    Say("Here is the table after the first week's load, and as it is now."),
    Run("SELECT count(*) AS orders, max(dt) AS last_day FROM demo.orders FOR VERSION AS OF {first_snapshot}"),
    Run("SELECT count(*) AS orders, max(dt) AS last_day FROM demo.orders"),
    //
    Chapter("Correct rows"),
    Say("MERGE is an upsert: one order is refunded, and one that was missed is added."),
    Run("MERGE INTO demo.orders o
USING (SELECT min(order_id) AS id, 'refunded' AS status FROM demo.orders
       UNION ALL SELECT 'late-1', 'completed') fix ON o.order_id = fix.id
WHEN MATCHED THEN UPDATE SET order_status = fix.status
WHEN NOT MATCHED THEN INSERT (order_id, order_status, event_time)
  VALUES (fix.id, fix.status, TIMESTAMP '2025-01-14 23:59:00')"),
    //
    Chapter("Change the schema"),
    Say("No file is rewritten: old rows read the new column as NULL."),
    Run("ALTER TABLE demo.orders ADD COLUMN tip DECIMAL(10,2)"),
    Run("SELECT order_id, order_status, tip FROM demo.orders
WHERE order_status = 'refunded' OR order_id = 'late-1' ORDER BY order_id"),
    //
    Chapter("Stop a bad load"),
    Say("A check guards every commit, those of Spark and PyIceberg too. One order in this file has a negative fare."),
    Run("CREATE CHECK positive ON demo.orders EXPECT (order_amount >= 0) ON FAILURE REJECT"),
    Run("CREATE CHECK one_each ON demo.orders EXPECT UNIQUE (order_id) ON FAILURE REJECT"),
    Refused("COPY INTO demo.orders FROM '{files}/stragglers.csv'"),
    Say("The table is as it was. With ON FAILURE QUARANTINE, only the bad row would have been kept out."),
    Run("SELECT check_name, outcome, rows_checked, rows_failed FROM system.check_results
WHERE table_name = 'demo.orders'"),
    //
    Chapter("Trace a column"),
    Say("Each write records which columns its own were made from."),
    Run("CREATE TABLE demo.regulars TBLPROPERTIES ({mark})
AS SELECT r.name, r.phone, sum(o.order_amount) AS spent
FROM demo.orders o JOIN demo.riders r ON o.rider_id = r.rider_id GROUP BY r.name, r.phone"),
    Run("SELECT source_table, source_column, target_column FROM system.lineage
WHERE target_table = 'demo.regulars' AND target_column = 'spent'"),
    //
    Chapter("Mask a column"),
    Say("A phone number is personal. Its level and mask pass along that lineage, to every copy of the column."),
    Run("ALTER TABLE demo.riders ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_phone"),
    Find {
        name: "analyst",
        sql: "SELECT min(name) FROM (SELECT 'demo_analyst' || repeat('_', CAST(id AS INT)) AS name FROM range(100))
              WHERE name NOT IN (SELECT lower(name) FROM system.users UNION SELECT lower(name) FROM system.roles)",
    },
    Run("CREATE USER {analyst} CLEARANCE L2"),
    Run("GRANT SELECT ON demo.regulars TO {analyst}"),
    As("SELECT name, phone, spent FROM demo.regulars ORDER BY spent DESC LIMIT 3"),
    Run("DROP USER {analyst}"),
    //
    Chapter("Follow a log and a stream"),
    Say(
        "A pipe keeps a table up with files, a Kafka topic or pushed rows. It stores its position in the same
commit as the rows, so each lands exactly once. This one follows the web server's log.",
    ),
    Hour(0),
    Run("CREATE PIPE demo_web_log INTO demo.web_log FROM FILES
WITH ('path' = '{files}/access.log', 'format' = 'log', 'preset' = 'nginx',
  'table.vatn.demo' = 'true', 'comment' = 'vatn.demo')"),
    Unseen("ALTER TABLE demo.web_log_rejects SET TBLPROPERTIES ({mark})"),
    Say(
        "The order service writes a line for each change of status. With a key, a table holds each order's last.",
    ),
    Run("CREATE TABLE demo.live_orders (
  order_id STRING NOT NULL, order_status STRING, order_amount DECIMAL(10,2), updated_at TIMESTAMP)
TBLPROPERTIES ({mark})"),
    Run("CREATE PIPE demo_order_updates INTO demo.live_orders FROM FILES
WITH ('path' = '{files}/order_updates.jsonl', 'format' = 'json', 'follow' = 'true',
  'key' = 'order_id', 'comment' = 'vatn.demo')"),
    Unseen("ALTER TABLE demo.live_orders_rejects SET TBLPROPERTIES ({mark})"),
    Say("A server runs pipes all the time. RUN PIPE catches up once."),
    Run("RUN PIPE demo_web_log"),
    Run("RUN PIPE demo_order_updates"),
    Run("SELECT * FROM demo.live_orders WHERE order_id BETWEEN 'n0177' AND 'n0179' ORDER BY order_id"),
    Say("An hour later both files have grown. Only the new lines are read."),
    Hour(1),
    Run("RUN PIPE demo_web_log"),
    Run("RUN PIPE demo_order_updates"),
    Run("SELECT * FROM demo.live_orders WHERE order_id BETWEEN 'n0177' AND 'n0179' ORDER BY order_id"),
    Run("SELECT hour(time) AS hour, count(*) AS requests, count_if(status >= 500) AS failed
FROM demo.web_log GROUP BY 1 ORDER BY 1"),
    Say("One update was bad. It is set aside with its place and its bytes, for REPLAY REJECTS after a fix."),
    Run("SELECT place, column_name, reason FROM demo.live_orders_rejects"),
    Say("The demo's files go when it ends, so their pipes go too."),
    Run("DROP PIPE demo_web_log"),
    Run("DROP PIPE demo_order_updates"),
    //
    Chapter("Keep the table in shape"),
    Say("Compaction folds small files and deletes into new files. Expiry then frees the old ones."),
    Run("CALL system.rewrite_data_files(table => 'demo.orders',
  options => map('min-input-files', '2', 'delete-file-threshold', '1'))"),
    Run(
        "CALL system.expire_snapshots(table => 'demo.orders', older_than => current_timestamp(), retain_last => 1)",
    ),
    //
    Chapter("Build layers with jobs"),
    Say("The orders are the raw layer. From them a job makes each day's detail: the rides, with their drivers.
A run is given its window, and replaces just that window's rows."),
    Run("CREATE JOB GROUP demo_layers WITH ('comment' = 'vatn.demo')"),
    Run("CREATE TABLE demo.rides (day DATE, order_id STRING, city STRING, vehicle STRING, fare DECIMAL(10,2))
PARTITIONED BY (day) TBLPROPERTIES ({mark})"),
    Run("CREATE JOB demo_rides IN GROUP demo_layers SCHEDULE '0 2 * * *' WITH ('comment' = 'vatn.demo') AS
INSERT INTO demo.rides REPLACE WHERE day = CAST(:window_start AS DATE)
SELECT CAST(o.event_time AS DATE), o.order_id, d.city, d.vehicle, o.order_amount
FROM demo.orders o JOIN demo.drivers d ON o.driver_id = d.driver_id
WHERE o.order_status = 'completed' AND o.event_time >= :window_start AND o.event_time < :window_end"),
    Say("The summary follows it, day by day."),
    Run("CREATE TABLE demo.city_days (day DATE, city STRING, rides BIGINT, revenue DECIMAL(20,2))
TBLPROPERTIES ({mark})"),
    Run("CREATE JOB demo_city_days IN GROUP demo_layers AFTER demo_rides WITH ('comment' = 'vatn.demo') AS
INSERT INTO demo.city_days REPLACE WHERE day = CAST(:window_start AS DATE)
SELECT day, city, count(*), sum(fare) FROM demo.rides
WHERE day = CAST(:window_start AS DATE) GROUP BY day, city"),
    Say("The mart is weekly, and waits for its seven days."),
    Run("CREATE TABLE demo.city_weeks (week DATE, city STRING, rides BIGINT, revenue DECIMAL(30,2), best_day DATE)
TBLPROPERTIES ({mark})"),
    Run("CREATE JOB demo_city_weeks IN GROUP demo_layers SCHEDULE '0 3 * * MON' AFTER demo_city_days
WITH ('comment' = 'vatn.demo') AS
INSERT INTO demo.city_weeks REPLACE WHERE week = CAST(:window_start AS DATE)
SELECT CAST(:window_start AS DATE), city, sum(rides), sum(revenue), max_by(day, revenue) FROM demo.city_days
WHERE day >= CAST(:window_start AS DATE) AND day < CAST(:window_end AS DATE) GROUP BY city"),
    Say("A server would run them on their schedules, but this company sends no new orders. A pause holds the
schedules, and a backfill still runs. This one asks for a week of the mart, and for all that it needs."),
    Run("ALTER JOB GROUP demo_layers PAUSE"),
    Run("RUN JOB demo_city_weeks FROM '2025-01-06' TO '2025-01-13' WITH UPSTREAM"),
    Say("A materialized view needs no job. It works out what to refresh from its tables' changes."),
    Run("CREATE MATERIALIZED VIEW demo.by_vehicle TBLPROPERTIES ({mark})
AS SELECT vehicle, count(*) AS rides, sum(fare) AS revenue FROM demo.rides GROUP BY vehicle"),
    //
    Chapter("Recompute only what late data has outdated"),
    Say("An order of 8 January turns up. Each run has recorded what it read, so vatn knows which are now stale."),
    Run("INSERT INTO demo.orders (order_id, city_id, order_status, event_time, order_amount, dt, driver_id, rider_id)
VALUES ('late-2', 1, 'completed', TIMESTAMP '2025-01-08 17:30:00', 250.00, '2025-01-08', 'd3', 'r17')"),
    Run("SELECT job, window_start, window_end, cause FROM system.stale_runs
WHERE job IN (SELECT name FROM system.jobs WHERE job_group = 'demo_layers') ORDER BY window_start DESC, job DESC"),
    Run("RUN JOB demo_rides STALE WITH DOWNSTREAM"),
    Run("REFRESH MATERIALIZED VIEW demo.by_vehicle"),
    Run("SELECT * FROM demo.by_vehicle ORDER BY revenue DESC"),
    //
    Chapter("Publish an endpoint"),
    Say("An endpoint is a query with typed parameters. A program calls it over HTTP, and needs no grant on a table."),
    Run("CREATE ENDPOINT demo_top_cities (week DATE, min_rides INT DEFAULT 0) COMMENT 'vatn.demo'
AS SELECT city, rides, revenue, best_day FROM demo.city_weeks
WHERE week = :week AND rides >= :min_rides ORDER BY revenue DESC"),
    Run("CALL ENDPOINT demo_top_cities(week => '2025-01-06', min_rides => 2000)"),
    //
    Chapter("Go on from here"),
    Say("Spark, DuckDB and PyIceberg can open these tables from their metadata files."),
    Run("SELECT name, metadata_location FROM system.tables WHERE lower(namespace) = 'demo' ORDER BY name"),
    Say("Open a shell on this lake, run one query, or load a file of your own:

  {vatn} sql
  {vatn} sql -c 'SELECT order_status, count(*) FROM demo.orders GROUP BY 1'
  {vatn} load my_file.csv --table my.first_table"),
    Say("Or start a server, open its console in a browser, and call the endpoint from another terminal:

  {vatn} demo --serve
  curl -H \"Authorization: Bearer $({vatn} token create admin)\" \\
    'http://127.0.0.1:8181/api/v1/endpoints/demo_top_cities?week=2025-01-06'"),
];
