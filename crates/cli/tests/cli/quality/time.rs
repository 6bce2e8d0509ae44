//! Freshness, volume, and the report by day.

use vatn_govern::run_timely_checks;

use super::{Bench, with_lake};
use crate::embedded::Asking;

const HOUR_MS: i64 = 3_600_000;
/// 2025-07-01 00:00 UTC.
const JULY_MS: i64 = 1_751_328_000_000;

impl Bench {
    fn go_to(&self, day: i64, hour: i64) {
        self.lake.ambient().set_time(JULY_MS + (24 * (day - 1) + hour) * HOUR_MS);
    }

    /// Each check's name and outcome.
    async fn outcomes(&mut self) -> Vec<String> {
        let named = |line: &String| line.split(' ').step_by(2).take(2).collect::<Vec<_>>().join(" ");
        self.sql("RUN CHECKS ON t").await.iter().map(named).collect()
    }

    async fn add(&mut self, rows: u32) {
        self.sql(&format!("INSERT INTO t SELECT now() FROM range({rows})")).await;
    }
}

#[test]
fn time_alone_breaks_freshness_and_a_server_notices_once_in_each_interval() {
    with_lake(1, async |it| {
        it.go_to(1, 0);
        it.sql("CREATE TABLE t (at TIMESTAMP)").await;
        it.sql("CREATE CHECK recent ON t EXPECT FRESH (at) WITHIN INTERVAL '2' HOUR").await;
        it.sql("CREATE CHECK written ON t EXPECT FRESH WITHIN '3 hours' ON FAILURE WARN").await;
        it.fails("INSERT INTO t VALUES (now() - INTERVAL '3' HOUR)", "every at is more than 2 hours old")
            .await;
        it.add(1).await;
        // Late rows do not make a fresh table stale.
        it.sql("INSERT INTO t VALUES (now() - INTERVAL '3' DAY)").await;
        it.go_to(1, 1);
        assert_eq!(it.outcomes().await, ["recent passed", "written passed"]);
        it.go_to(1, 3);
        it.sql("CALL system.rewrite_data_files(table => 't', options => map('rewrite-all', 'true'))").await;
        it.go_to(1, 4);
        assert_eq!(it.outcomes().await, ["recent failed", "written failed"]);

        let scheduled =
            "SELECT count(*) FROM system.check_results WHERE operation = 'SCHEDULE' AND outcome = 'failed'";
        for (hour, failures) in [(5, "2"), (5, "2"), (6, "4")] {
            it.go_to(1, hour);
            run_timely_checks(&it.lake).await.unwrap();
            assert_eq!(it.sql(scheduled).await, [failures]);
        }
    });
}

#[test]
fn today_is_compared_with_the_seven_days_before() {
    with_lake(1, async |it| {
        it.go_to(1, 0);
        it.sql("CREATE TABLE t (at TIMESTAMP)").await;
        it.sql("CREATE CHECK by_column ON t EXPECT VOLUME (at) BETWEEN 50 AND 200 PERCENT").await;
        it.sql("CREATE CHECK by_commit ON t EXPECT VOLUME BETWEEN 50 AND 200 PERCENT").await;
        // The first day is too long ago to count.
        for (day, rows) in [(1, 15), (2, 10), (3, 10), (4, 10), (5, 10), (6, 10), (7, 10), (8, 10)] {
            it.go_to(day, 6);
            it.add(rows).await;
        }
        it.go_to(9, 5);
        assert_eq!(it.outcomes().await, ["by_column passed", "by_commit passed"]);
        it.go_to(9, 7);
        it.add(4).await;
        assert_eq!(it.outcomes().await, ["by_column failed", "by_commit failed"]);
        it.add(16).await;
        assert_eq!(it.outcomes().await, ["by_column passed", "by_commit passed"]);
        it.fails("INSERT INTO t VALUES (now())", "by_column on default.t and the check by_commit").await;
        let detail = "SELECT DISTINCT detail FROM system.check_results WHERE outcome = 'rejected'";
        assert_eq!(
            it.sql(detail).await,
            ["today has 21 rows; the mean of the 7 days before is 10, and 10 by this time"]
        );
    });
}

#[test]
fn the_report_scores_each_day_and_dimension_and_old_results_go() {
    with_lake(1, async |it| {
        it.go_to(1, 20);
        it.sql("CREATE TABLE t (id INT, v INT)").await;
        for (name, expectation) in
            [("a", "NOT NULL (v)"), ("b", "(v > 0)"), ("c", "(v < 9)"), ("d", "UNIQUE (id)")]
        {
            it.sql(&format!("CREATE CHECK {name} ON t EXPECT {expectation} ON FAILURE WARN")).await;
        }
        it.sql("INSERT INTO t VALUES (1, NULL), (1, -1), (2, -2), (3, 3)").await;
        it.go_to(2, 1);
        it.sql("INSERT INTO t VALUES (4, 4)").await;
        assert_eq!(
            it.sql("SELECT * FROM system.quality_report").await,
            [
                "default.t 2025-07-01 75.0 75.0 75.0 75.0 NULL NULL 4 3",
                "default.t 2025-07-02 100.0 100.0 100.0 100.0 NULL NULL 4 0"
            ]
        );
        it.sql("SET TIME ZONE 'Asia/Shanghai'").await;
        assert_eq!(it.sql("SELECT day, score FROM system.quality_report").await, ["2025-07-02 80.0"]);

        it.go_to(100, 0);
        let catalog = it.lake.create_catalog().await.unwrap().clone();
        let table = catalog.checked_tables().await.unwrap()[0];
        let old = catalog.check_results(table).await.unwrap().remove(0);
        let at = |ms| vatn_catalog::CheckResult { time_ms: JULY_MS + 99 * 24 * HOUR_MS + ms, ..old.clone() };
        let records: Vec<_> =
            (0..1_010).flat_map(|ms| at(ms).records(0)).chain(at(1_010).trimming()).collect();
        catalog.write_records(&records, 0).await.unwrap();
        assert_eq!(it.sql("SELECT count(*) FROM system.check_results").await, ["1000"]);
        assert_eq!(it.sql("SELECT runs FROM system.quality_report").await, ["1010"]);
    });
}
