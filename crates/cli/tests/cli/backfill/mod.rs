//! Backfills and stale windows. `tests/sql/backfill` has all that needs no clock, chance or real data.

mod flights;
mod model;

use vatn_catalog::RunRead;
use vatn_cli::block_on;
use vatn_engine::{Session, split_statements};
use vatn_flow::job::Scheduler;
use vatn_flow::schedule::Zone;

use crate::embedded::{open, rows};

/// Gives the rows of the last statement.
async fn script(session: &mut Session, script: &str) -> Vec<String> {
    let mut last = Vec::new();
    for piece in split_statements(script) {
        last = Box::pin(rows(session, piece.text)).await;
    }
    last
}

#[test]
fn a_job_that_is_made_anew_and_catches_up_wipes_no_summary_of_expired_rows() {
    const JOB: &str = "CREATE JOB daily SCHEDULE '0 2 * * *' WITH ('start' = '2025-06-11') AS
        INSERT INTO days REPLACE WHERE day = CAST(:window_start AS DATE)
        SELECT CAST(at AS DATE), sum(v) FROM raw WHERE at >= :window_start AND at < :window_end GROUP BY 1";
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        lake.ambient().set_time(Zone::default().parse_time("2025-06-15 18:00:00").unwrap());
        let tables = "CREATE TABLE raw (at TIMESTAMP, v INT) PARTITIONED BY (days(at))
              TBLPROPERTIES ('vatn.ttl' = '2 days');
            CREATE TABLE days (day DATE, total BIGINT);
            INSERT INTO raw SELECT CAST(concat('2025-06-', id, ' 12:00:00') AS TIMESTAMP), id FROM range(11, 15)";
        script(&mut admin, &format!("{tables}; {JOB}")).await;
        let mut server = Scheduler::new(lake.clone()).unwrap();
        server.settle().await.unwrap();
        let totals = "SELECT total FROM days";
        assert_eq!(script(&mut admin, totals).await, ["11", "12", "13", "14"]);

        let anew = format!("CALL system.expire_partitions('raw'); UPDATE raw SET v = v + 10; DROP JOB daily; {JOB}");
        script(&mut admin, &anew).await;
        server.settle().await.unwrap();
        assert_eq!(script(&mut admin, totals).await, ["11", "12", "23", "24"]);
        let runs = "SELECT day(window_start), state, reason LIKE '%time to live%' FROM system.job_runs";
        assert_eq!(
            script(&mut admin, runs).await,
            ["11 skipped true", "12 skipped true", "13 succeeded NULL", "14 succeeded NULL"]
        );
    })
    .unwrap();
}

#[test]
fn only_the_windows_before_the_latest_ten_thousand_are_forgotten() {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = open(folder.path(), 1, None).await;
        script(&mut admin, "CREATE JOB j SCHEDULE '@daily' AS SELECT :window_start; RUN JOB j").await;
        let catalog = lake.create_catalog().await.unwrap();
        let job = catalog.jobs_that_used(None).await.unwrap()[0];
        let latest = catalog.run_reads(job).await.unwrap().remove(0);
        for (more, oldest, kept) in [(0..2, 0, 3), (2..10_002, 3, 10_000)] {
            let earlier = more.map(|window_start_ms| RunRead { window_start_ms, ..latest.clone() }.store());
            let records = Vec::from_iter(earlier.chain([RunRead::trim(job)]));
            catalog.write_records(&records, 0).await.unwrap();
            let left = catalog.run_reads(job).await.unwrap();
            assert_eq!((left[0].window_start_ms, left.len()), (oldest, kept));
        }
    })
    .unwrap();
}
