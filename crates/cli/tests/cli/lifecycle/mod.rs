//! Times to live and tiers, on a simulated clock.

mod tiers;

use std::path::Path;
use std::time::UNIX_EPOCH;

use tokio_util::sync::CancellationToken;
use vatn_cli::block_on;
use vatn_engine::{Lake, Session};
use vatn_flow::Upkeep;

use crate::embedded::{Dice, open, rows};

const HOUR: i64 = 3_600_000;

/// A lake whose clock agrees with its folder's, as deleting demands.
async fn open_now(folder: &Path, seed: u64) -> (Lake, Session) {
    let (lake, session) = open(folder, seed, None).await;
    let probe = tempfile::tempfile().unwrap().metadata().unwrap().modified().unwrap();
    lake.ambient().set_time(probe.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64);
    (lake, session)
}

#[test]
fn no_row_younger_than_the_limit_is_dropped_and_none_outlives_it_by_more_than_its_partition() {
    // 2025-03-09, when New York's clocks go forward.
    const START: i64 = 1_741_478_400_000;
    let layouts = [
        ("TIMESTAMP", "hours(c)", "ts", 1),
        ("TIMESTAMP", "months(c)", "ts", 31 * 24),
        ("TIMESTAMP_NTZ", "days(c)", "CAST(ts AS TIMESTAMP_NTZ)", 25),
        ("DATE", "c", "CAST(ts AS DATE)", 25),
        ("STRING", "c", "date_format(ts, 'yyyy-MM-dd')", 25),
        ("INT", "c", "CAST(date_format(ts, 'yyyyMMddHH') AS INT)", 2),
    ];
    block_on(|| async {
        let (folder, dice) = (tempfile::tempdir().unwrap(), Dice::new(3));
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        for (number, (ty, partition, value, longest_hours)) in layouts.into_iter().enumerate() {
            let zone = ["America/New_York", "Asia/Kolkata"][number % 2];
            lake.ambient().set_time(START + 200 * HOUR);
            rows(&mut admin, &format!("SET TIME ZONE '{zone}'")).await;
            let rules = format!("'vatn.ttl' = '10 days', 'vatn.lifecycle.column' = 'c', 'vatn.lifecycle.time-zone' = '{zone}'");
            rows(&mut admin, &format!("CREATE TABLE t{number} (ms BIGINT, c {ty}) PARTITIONED BY ({partition}) TBLPROPERTIES ({rules})")).await;
            let reach = 3 * longest_hours * HOUR as usize;
            let times: Vec<_> = (0..8).map(|_| START - reach as i64 / 2 + dice.below(reach) as i64).collect();
            let values = Vec::from_iter(times.iter().map(|ms| format!("({ms}, timestamp_millis({ms}))"))).join(", ");
            rows(&mut admin, &format!("INSERT INTO t{number} SELECT ms, {value} FROM VALUES {values} v(ms, ts)")).await;
            let mut limits = times.clone();
            limits.sort_unstable();
            for limit in [limits[2], limits[7]] {
                lake.ambient().set_time(limit + 240 * HOUR);
                rows(&mut admin, &format!("CALL system.expire_partitions('t{number}')")).await;
                let left = rows(&mut admin, &format!("SELECT ms FROM t{number}")).await;
                for ms in &times {
                    let is_left = left.contains(&ms.to_string());
                    assert!(is_left || *ms < limit, "{partition} of {ty} lost {ms} at {limit}");
                    assert!(!is_left || *ms > limit - longest_hours as i64 * HOUR, "{partition} of {ty} kept {ms} at {limit}");
                }
            }
        }
    })
    .unwrap();
}

#[test]
fn months_and_years_are_those_of_the_calendar_in_the_tables_zone() {
    // A day, a time to live, and the day at whose start all its rows are that old.
    let cases = [
        ("2026-02-28", "1 month", "2026-04-01"),
        ("2026-01-30", "1 MONTH", "2026-03-01"),
        ("2028-02-28", "2 years", "2030-03-01"),
        ("2029-12-14", "13 months", "2031-01-15"),
    ];
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        rows(&mut admin, "SET TIME ZONE 'Asia/Shanghai'").await;
        for (number, (day, age, due)) in cases.into_iter().enumerate() {
            let rules = format!("'vatn.ttl' = '{age}', 'vatn.lifecycle.time-zone' = 'Asia/Shanghai'");
            rows(&mut admin, &format!("CREATE TABLE t{number} PARTITIONED BY (dt) TBLPROPERTIES ({rules}) AS SELECT '{day}' AS dt")).await;
            let due_ms = rows(&mut admin, &format!("SELECT unix_millis(TIMESTAMP '{due} 00:00:00')")).await.concat();
            for (early_ms, partitions) in [(60_000, 0), (0, 1)] {
                lake.ambient().set_time(due_ms.parse::<i64>().unwrap() - early_ms);
                let found = rows(&mut admin, &format!("CALL system.expire_partitions('t{number}', true)")).await;
                assert_eq!(found.len(), partitions, "{age} after {day}");
            }
        }
    })
    .unwrap();
}

#[test]
fn maintenance_drops_and_moves_partitions_as_they_come_of_age_unless_the_clock_is_wrong() {
    block_on(|| async {
        let (folder, cold) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (lake, mut admin) = open_now(folder.path(), 1).await;
        let (now, mut upkeep) = (lake.ambient().now_ms(), Upkeep::new(lake.clone(), CancellationToken::new()).unwrap());
        rows(&mut admin, "CREATE TABLE t (age INT, ts TIMESTAMP) PARTITIONED BY (days(ts)) TBLPROPERTIES ('vatn.ttl' = '30 days')").await;
        rows(&mut admin, &format!("INSERT INTO t SELECT age, timestamp_millis({now} - age * 86400000L) FROM VALUES (0), (20), (40) v(age)")).await;
        rows(&mut admin, &format!("ALTER TABLE t SET TIERING AFTER '10 days' LOCATION '{}'", cold.path().display())).await;
        let runs = "SELECT action, state, split_part(coalesce(result, error), ',', 1) FROM system.maintenance_runs WHERE action LIKE '%partitions'";
        for time in [now, now + 10_000, now + 20_000, now + 30_000] {
            lake.ambient().set_time(time);
            upkeep.round().await.unwrap();
        }
        assert_eq!(rows(&mut admin, runs).await, ["expire_partitions succeeded data_files=1", "tier_partitions succeeded data_files=1"]);
        assert_eq!(rows(&mut admin, "SELECT age, _file LIKE '%/cold-0/%' FROM t").await, ["0 false", "20 true"]);

        // No commit says that the next partition is due. The store's clock has not moved with the lake's.
        lake.ambient().set_time(now + 12 * 24 * HOUR);
        upkeep.round().await.unwrap();
        assert!(rows(&mut admin, runs).await.contains(&"expire_partitions failed deletion is paused".to_owned()));
        assert_eq!(rows(&mut admin, "SELECT age, _file LIKE '%/cold-0/%' FROM t").await, ["0 true", "20 true"]);
    })
    .unwrap();
}
