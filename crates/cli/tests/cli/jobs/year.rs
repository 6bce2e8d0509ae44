//! Two servers that crash, stall and meet faults, on a clock that jumps: every window is still done exactly once.
//!
//! With `VATN_TEST_YEAR` it runs all of 2025, and otherwise the weekend on which New York's clocks go back.

use std::time::Duration;

use vatn_base::Ambient;
use vatn_cli::{ADMIN, assemble, block_on};
use vatn_engine::{Lake, LakeOptions, Session};
use vatn_flow::job::Scheduler;
use vatn_storage::Faults;

use super::at;
use crate::embedded::{Dice, options, rows};

const MINUTE: i64 = 60_000;
const NEW_YORK: &str = "America/New_York";
const LONDON: &str = "Europe/London";

struct Case {
    /// Also its table's, to which each run appends one row.
    name: &'static str,
    cron: &'static str,
    zone: &'static str,
    period: &'static str,
    parent: Option<&'static str>,
    start: &'static str,
    windows: usize,
}

fn cases(is_year: bool) -> [Case; 5] {
    let hourly = ("hourly", "5 * * * *", "hour");
    // The time of the first does not exist on one day, and that of the second comes twice on another.
    let (daily, london) = (("daily", "30 2 * * *", "day"), ("london", "30 1 * * *", "day"));
    let (weekly, monthly) = (("weekly", "0 3 * * MON", "week"), ("monthly", "0 4 1 * *", "month"));
    let cases = match is_year {
        true => [
            (hourly, NEW_YORK, None, "2025-01-01", 8_764),
            (daily, NEW_YORK, Some("hourly"), "2025-01-01", 365),
            (london, LONDON, None, "2025-01-01", 365),
            (weekly, NEW_YORK, Some("daily"), "2025-01-06", 51),
            (monthly, NEW_YORK, Some("daily"), "2025-01-01", 12),
        ],
        false => [
            (hourly, NEW_YORK, None, "2025-11-02", 29),
            (daily, NEW_YORK, Some("hourly"), "2025-11-02", 1),
            (london, LONDON, None, "2025-10-01", 33),
            (weekly, LONDON, Some("london"), "2025-10-20", 2),
            (monthly, LONDON, Some("london"), "2025-10-01", 1),
        ],
    };
    cases.map(|((name, cron, period), zone, parent, start, windows)| Case {
        name,
        cron,
        zone,
        period,
        parent,
        start,
        windows,
    })
}

impl Case {
    async fn create(&self, session: &mut Session) {
        let Self { name, cron, zone, start, .. } = self;
        let table = format!(
            "CREATE TABLE {name} (first TIMESTAMP, until TIMESTAMP, parents_seconds BIGINT)
            TBLPROPERTIES ('write.metadata.previous-versions-max' = '2')"
        );
        let (after, seen) = match self.parent {
            Some(parent) => (
                format!("AFTER {parent}"),
                format!(
                    "sum(unix_seconds(until) - unix_seconds(first)) FROM {parent} WHERE first >= :window_start AND first < :window_end"
                ),
            ),
            None => (String::new(), "NULL".to_owned()),
        };
        let kept = if *name == "london" { 2 } else { 10_000 };
        let job = format!(
            "CREATE JOB {name} SCHEDULE '{cron}' TIME ZONE '{zone}' {after}
            WITH ('start' = '{start}', 'concurrency' = '2', 'retries' = '100', 'retry_delay' = '1s',
                'max_retry_delay' = '1s', 'keep_runs' = '{kept}')
            AS INSERT INTO {name} SELECT :window_start, :window_end, {seen}"
        );
        rows(session, &table).await;
        rows(session, &job).await;
    }

    async fn check(&self, session: &mut Session) {
        let Self { name, zone, period, start, windows, .. } = self;
        rows(session, &format!("SET TIME ZONE '{zone}'")).await;
        // So many whole periods, each starting where the one before ends, and each with all of its parent's time.
        let seconds = "unix_seconds(until) - unix_seconds(first)";
        let is_whole = match *period {
            "hour" => format!("{seconds} = 3600"),
            _ => format!(
                "first = date_trunc('{period}', until - INTERVAL '2' HOUR) AND until = date_trunc('{period}', until)"
            ),
        };
        let is_complete =
            if self.parent.is_some() { format!("parents_seconds = {seconds}") } else { "true".to_owned() };
        let written = format!(
            "SELECT count(*), count_if(first = coalesce(before, TIMESTAMP '{start}') AND {is_whole} AND {is_complete})
            FROM (SELECT *, lag(until) OVER (ORDER BY first) AS before FROM {name})"
        );
        assert_eq!(rows(session, &written).await, [format!("{windows} {windows}")], "{name}");
        let recorded = format!(
            "SELECT count(*), count(DISTINCT first), count_if(state = 'succeeded') FROM system.job_runs
            LEFT JOIN {name} ON first = window_start AND until = window_end WHERE job = '{name}'"
        );
        let kept = if *name == "london" { 2 } else { *windows };
        assert_eq!(rows(session, &recorded).await, [format!("{kept} {kept} {kept}")], "{name}");
    }
}

struct Server {
    lake: Lake,
    faults: Faults,
    scheduler: Scheduler,
}

impl Server {
    /// Works until nothing is due, or until some trouble.
    async fn work(&mut self, trouble: Option<usize>, dice: &Dice) {
        self.faults.set_rate(if trouble == Some(0) { 150 } else { 0 });
        let moment = Duration::from_micros(1 << dice.below(17)).mul_f64(1.0 + dice.below(100) as f64 / 100.0);
        match trouble {
            // It dies at whatever point it has come to.
            Some(1) => {
                drop(tokio::time::timeout(moment, self.scheduler.settle()).await);
                self.scheduler = Scheduler::new(self.lake.clone()).unwrap();
            }
            // Its runs go on while the clock jumps past their claims, and the other takes them.
            Some(2) => while self.scheduler.round().await.unwrap() {},
            _ => self.scheduler.settle().await.unwrap(),
        }
    }
}

#[test]
fn every_window_is_done_exactly_once() {
    let is_year = std::env::var_os("VATN_TEST_YEAR").is_some();
    let [first, last] = if is_year {
        ["2025-01-01 05:00", "2026-01-01 09:30"]
    } else {
        ["2025-11-02 04:00", "2025-11-03 09:30"]
    };
    block_on(|| async {
        let (folder, dice, cases) = (tempfile::tempdir().unwrap(), Dice::new(9), cases(is_year));
        let ambient = Ambient::simulated(9, at(first));
        let open = async |faults: Option<Faults>| {
            assemble(LakeOptions { ambient: ambient.clone(), faults, ..options(folder.path()).await })
                .await
                .unwrap()
        };
        let mut session = open(None).await.session(ADMIN).unwrap();
        for case in &cases {
            case.create(&mut session).await;
        }
        let server = async |seed: u64| {
            let faults = Faults::new(seed);
            let lake = open(Some(faults.clone())).await;
            Server { scheduler: Scheduler::new(lake.clone()).unwrap(), lake, faults }
        };
        let (mut one, mut other) = (server(1).await, server(2).await);
        let (mut now, mut step) = (at(first), 0);
        // The last steps leave time for the claims of dead servers to run out.
        while now < at(last) + 10 * MINUTE {
            let is_ending = now >= at(last);
            now = if is_ending {
                now + MINUTE
            } else {
                at(last).min(now + (dice.below(170) as i64 - 20) * MINUTE)
            };
            ambient.set_time(now);
            // A run that is cut off ten times fails, so trouble has its breaks.
            let is_calm = is_ending || step % 3 == 2;
            let [a, b] = [(); 2].map(|()| Some(dice.below(3)).filter(|_| !is_calm));
            tokio::join!(one.work(a, &dice), other.work(b, &dice));
            step += 1;
            if step % 48 == 0 {
                for name in ["hourly", "daily", "london"] {
                    rows(&mut session, &format!("OPTIMIZE {name}")).await;
                    let expire = format!("CALL system.expire_snapshots('{name}', TIMESTAMP '2030-01-01', 1)");
                    rows(&mut session, &expire).await;
                }
            }
        }
        for case in &cases {
            case.check(&mut session).await;
        }
        let repeated = rows(&mut session, "SELECT count_if(attempts > 1) FROM system.job_runs").await;
        assert_ne!(repeated, ["0"], "no trouble reached a run");
    })
    .unwrap();
}
