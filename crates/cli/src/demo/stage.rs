//! What `vatn demo --serve` adds after the tour, unseen, so that every page of the console has something to show.

use super::leftovers::Made;
use super::tour::Step::{self, Hour, Receipt, Rotate, Unseen, UnseenAs, UnseenFailure};

pub(super) const MADE: Made = Made {
    tables: &["live_orders_quarantine", "top_riders"],
    others: &[
        ("alert", "name, comment FROM system.alerts", &["demo_failed_jobs"]),
        ("alert channel", "name, comment FROM system.alert_channels", &["demo_chat"]),
        ("job", "name, comment FROM system.jobs", &["demo_busy_days", "demo_refresh", "demo_top_riders"]),
        ("scaling rule", "name, definition FROM system.scaling_rules", &["demo_backlog"]),
        ("user", "name, created_at FROM system.users", &["demo_analyst", "demo_engineer"]),
        ("role", "name, created_at FROM system.roles", &["demo_analysts", "demo_engineers"]),
        ("volume", "namespace || '.' || name, comment FROM system.volumes", &["demo.landing"]),
    ],
};

/// Each one's kind, name and body. They are shared, and one that exists is left as it is.
pub(super) const DOCUMENTS: &[(&str, &str, &str)] = &[
    ("query", "Driver earnings", include_str!("documents/query.driver_earnings.json")),
    ("query", "Revenue by city", include_str!("documents/query.revenue_by_city.json")),
    ("report", "Rides", include_str!("documents/report.rides.json")),
    ("operator", "Top rows", include_str!("documents/operator.top_rows.json")),
    ("studio", "demo_top_riders", include_str!("documents/studio.demo_top_riders.json")),
];

pub(super) const STAGE: &[Step] = &[
    // People, and what they may see.
    Unseen("CREATE ROLE demo_analysts CLEARANCE L2"),
    Unseen("CREATE ROLE demo_engineers CLEARANCE L3"),
    Unseen("CREATE USER demo_analyst"),
    Unseen("CREATE USER demo_engineer"),
    Unseen("CREATE SCALING RULE demo_backlog KEEP queued_tasks AT MOST 4 AFTER '5s'"),
    Receipt,
    Unseen("GRANT demo_analysts TO demo_analyst"),
    Unseen("GRANT demo_engineers TO demo_engineer"),
    Unseen("GRANT SELECT ON demo.regulars TO demo_analysts"),
    Unseen("GRANT SELECT ON demo.rides TO demo_analysts"),
    Unseen("GRANT SELECT, INSERT ON demo.live_orders TO demo_engineers"),
    Unseen("GRANT SELECT ON demo.rides TO demo_engineers"),
    Unseen("GRANT EXECUTE ON JOB demo_rides TO demo_engineers"),
    Unseen("CREATE ROW POLICY short_rides ON demo.rides TO demo_analysts USING (fare < 50)"),
    Unseen("CREATE ROW POLICY every_ride ON demo.rides TO demo_engineers USING (true)"),
    UnseenAs("demo_analyst", "SELECT city, count(*) FROM demo.rides GROUP BY city"),
    UnseenAs("demo_analyst", "REQUEST SELECT ON demo.orders FOR 7 DAYS REASON 'The monthly report on cancelled orders'"),
    // Descriptions.
    Unseen("COMMENT ON TABLE demo.orders IS 'Every order that a rider has placed, whatever came of it'"),
    Unseen("COMMENT ON TABLE demo.drivers IS 'Drivers, with their city and vehicle'"),
    Unseen("COMMENT ON TABLE demo.riders IS 'Riders, and how to reach them'"),
    Unseen("COMMENT ON TABLE demo.regulars IS 'What each rider has spent'"),
    Unseen("COMMENT ON TABLE demo.rides IS 'Completed orders, with the city and vehicle of their drivers'"),
    Unseen("COMMENT ON TABLE demo.city_days IS 'Rides and revenue by city and day'"),
    Unseen("COMMENT ON TABLE demo.city_weeks IS 'Rides and revenue by city and week, from Monday'"),
    Unseen("COMMENT ON TABLE demo.live_orders IS 'The latest status of each order of the day'"),
    Unseen("COMMENT ON TABLE demo.web_log IS 'Requests to the order service'"),
    Unseen("COMMENT ON COLUMN demo.orders.order_status IS 'completed, cancelled, no_driver or refunded'"),
    Unseen("COMMENT ON COLUMN demo.orders.event_time IS 'When the order was placed'"),
    Unseen("COMMENT ON COLUMN demo.orders.order_amount IS 'The fare, if the ride took place'"),
    Unseen("ALTER TABLE demo.orders SET TAGS ('certified', 'domain' = 'rides')"),
    Unseen("ALTER TABLE demo.city_days SET TAGS ('certified', 'domain' = 'finance')"),
    Unseen("ALTER TABLE demo.riders ALTER COLUMN phone SET TAGS ('pii')"),
    Unseen("ALTER TABLE demo.orders SET LAYER ODS"),
    Unseen("ALTER TABLE demo.drivers SET LAYER DIM"),
    Unseen("ALTER TABLE demo.riders SET LAYER DIM"),
    Unseen("ALTER TABLE demo.rides SET LAYER DWD"),
    Unseen("ALTER TABLE demo.city_days SET LAYER DWS"),
    Unseen("ALTER TABLE demo.city_weeks SET LAYER DM"),
    // Checks, some of which fail.
    Unseen("CREATE CHECK paid ON demo.live_orders EXPECT (order_amount > 0) ON FAILURE QUARANTINE"),
    Unseen("ALTER TABLE demo.live_orders_quarantine SET TBLPROPERTIES ({mark})"),
    Unseen("CREATE CHECK has_status ON demo.live_orders EXPECT NOT NULL (order_status) ON FAILURE QUARANTINE"),
    Unseen("CREATE CHECK recent ON demo.live_orders EXPECT FRESH WITHIN INTERVAL '1' DAY ON FAILURE WARN"),
    Unseen(
        "INSERT INTO demo.live_orders VALUES
  ('n9001', 'completed', -4.50, TIMESTAMP '2025-01-15 10:01:00'),
  ('n9002', NULL, 12.00, TIMESTAMP '2025-01-15 10:02:00'),
  ('n9003', 'completed', 18.20, TIMESTAMP '2025-01-15 10:03:00')",
    ),
    Unseen("CREATE CHECK has_driver ON demo.orders EXPECT (driver_id) REFERENCES demo.drivers (driver_id) ON FAILURE WARN"),
    Unseen("CREATE CHECK has_amount ON demo.orders EXPECT NOT NULL (order_amount) ON FAILURE WARN"),
    // A volume, with the next hour's files, and pipes that follow them.
    Rotate,
    Hour(2),
    Unseen("CREATE VOLUME demo.landing COMMENT 'vatn.demo'"),
    Unseen("COPY FILES INTO 'volume://demo.landing/' FROM '{files}'"),
    Unseen("COPY demo.drivers TO 'volume://demo.landing/exports/drivers.parquet'"),
    Unseen(
        "CREATE PIPE demo_web_log INTO demo.web_log FROM FILES
WITH ('path' = 'volume://demo.landing/access.log', 'format' = 'log', 'preset' = 'nginx', 'comment' = 'vatn.demo')",
    ),
    Unseen(
        "CREATE PIPE demo_order_updates INTO demo.live_orders FROM FILES
WITH ('path' = 'volume://demo.landing/order_updates.jsonl', 'format' = 'json', 'follow' = 'true',
  'key' = 'order_id', 'comment' = 'vatn.demo')",
    ),
    // The studio's job, exactly as its canvas gives it.
    Unseen("CREATE TABLE demo.top_riders (rider_id STRING) TBLPROPERTIES ({mark})"),
    Unseen(include_str!("documents/job.demo_top_riders.sql").trim_ascii_end()),
    Unseen("RUN JOB demo_top_riders"),
    // More runs, one of which fails, and some changes after them.
    Unseen("RUN JOB demo_city_days FROM '2025-01-01' TO '2025-01-06' WITH UPSTREAM"),
    Unseen(
        "CREATE JOB demo_busy_days IN GROUP demo_layers AFTER demo_city_days WITH ('comment' = 'vatn.demo') AS
SELECT assert_true(sum(rides) >= 1600, 'the day has fewer than 1,600 rides') FROM demo.city_days
WHERE day = CAST(:window_start AS DATE)",
    ),
    UnseenFailure("RUN JOB demo_busy_days FROM '2025-01-09' TO '2025-01-13'"),
    Unseen(
        "CREATE JOB demo_refresh SCHEDULE '*/10 * * * *' WITH ('comment' = 'vatn.demo') AS
REFRESH MATERIALIZED VIEW demo.by_vehicle",
    ),
    Unseen("RUN JOB demo_refresh"),
    Unseen("UPDATE demo.orders SET tip = 2.00 WHERE dt = '2025-01-14' AND order_amount > 40"),
    Unseen("DELETE FROM demo.orders WHERE order_id = 'late-1'"),
    Unseen(
        "INSERT INTO demo.orders (order_id, city_id, order_status, event_time, order_amount, dt, driver_id, rider_id)
VALUES ('late-3', 1, 'completed', TIMESTAMP '2025-01-10 09:15:00', 31.00, '2025-01-10', 'd3', 'r17')",
    ),
    Unseen("RUN CHECKS ON demo.orders"),
    Unseen("CALL system.run_maintenance(table => 'demo.city_days')"),
    // No such host can exist, and the alert is paused.
    Unseen("CREATE ALERT CHANNEL demo_chat WITH ('type' = 'webhook', 'url' = 'https://chat.invalid/hook') COMMENT 'vatn.demo'"),
    Unseen("CREATE ALERT demo_failed_jobs ON FAILED JOB TO demo_chat COMMENT 'vatn.demo'"),
    Unseen("ALTER ALERT demo_failed_jobs PAUSE"),
];
