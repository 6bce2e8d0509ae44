//! What becomes of a run: waiting, failing, being retried, limited, cancelled and taken over.

use vatn_catalog::Record;
use vatn_flow::job::{Graph, Request, RunState, Scheduler, run_and_wait};
use vatn_flow::schedule::Window;

use super::{ENDLESS, Rig, at, with_jobs};

impl Rig {
    /// Asks for days of January, as `RUN JOB` does.
    async fn ask(&self, days: &[(&str, u32)]) -> Vec<RunState> {
        let graph = Graph::load(&self.lake).await.unwrap();
        let request = |(name, day): &(&str, u32)| {
            let job = graph.jobs().find(|job| job.name() == *name).unwrap().id();
            let [start_ms, end_ms] = [*day, day + 1].map(|day| at(&format!("2025-01-{day:02}")));
            Request { job, window: Some(Window { start_ms, end_ms }), is_alone: false, is_forced: false }
        };
        let requests = days.iter().map(request).collect();
        run_and_wait(&self.lake, graph, "admin", requests)
            .await
            .unwrap()
            .iter()
            .map(|run| run.state)
            .collect()
    }
}

#[test]
fn a_week_waits_for_its_seven_days_and_a_failed_day_holds_it() {
    let script = "CREATE TABLE weeks (start TIMESTAMP);
        CREATE JOB daily SCHEDULE '0 5 * * *' WITH ('keep_runs' = '1') AS SELECT 1 / (day(:window_start) - 12);
        CREATE JOB weekly SCHEDULE '0 3 * * MON' AFTER daily AS INSERT INTO weeks VALUES (:window_start);
        CREATE JOB report AFTER weekly AS SELECT 1";
    with_jobs("2025-01-06 06:00", script, async |mut rig| {
        rig.settle_at("2025-01-13 04:00").await;
        let reason = "the run of daily for 2025-01-12 to 2025-01-13 is still to come";
        assert_eq!(rig.runs("weekly", "state, reason").await, [format!("01-06 00 waiting {reason}")]);

        rig.settle_at("2025-01-13 05:00").await;
        let reason = "the run of daily for 2025-01-12 to 2025-01-13 has failed";
        assert_eq!(rig.runs("weekly", "state, reason").await, [format!("01-06 00 held {reason}")]);
        assert_eq!(rig.runs("report", "state").await, ["01-06 00 held"]);
        assert_eq!(rig.sql("SELECT count(*) FROM weeks").await, ["0"]);

        // The records of the other days are gone by now, and they count all the same.
        assert_eq!(rig.runs("daily", "state").await, ["01-12 00 failed"]);
        rig.sql("CREATE OR REPLACE JOB daily SCHEDULE '0 5 * * *' AS SELECT 1").await;
        assert_eq!(rig.ask(&[("daily", 12)]).await, [RunState::Succeeded]);
        rig.settle().await;
        assert_eq!(rig.sql("SELECT day(start) FROM weeks").await, ["6"]);
        assert_eq!(rig.runs("report", "state").await, ["01-06 00 succeeded"]);
    });
}

#[test]
fn a_failed_run_leaves_nothing_and_is_retried_after_longer_and_longer_pauses() {
    let script = "CREATE TABLE t (id INT);
        CREATE JOB j SCHEDULE '@daily' WITH ('retries' = '2', 'retry_delay' = '10m', 'late_after' = '15m') AS $$
            INSERT INTO t VALUES (1); SELECT 1 / (count(*) - 1) FROM t $$";
    with_jobs("2025-01-01 12:00", script, async |mut rig| {
        for (time, expected) in [
            ("00:00", "queued 1 10 false"),
            ("00:09", "queued 1 10 false"),
            ("00:10", "queued 2 30 false"),
            ("00:30", "failed 3 NULL true"),
        ] {
            rig.settle_at(&format!("2025-01-02 {time}")).await;
            assert_eq!(
                rig.runs("j", "state, attempts, minute(retry_at), is_late").await,
                [format!("01-01 00 {expected}")]
            );
        }
        assert_eq!(rig.sql("SELECT count(*) FROM t").await, ["0"]);
        assert_eq!(
            rig.sql("SELECT state, is_late, minute(late_since) FROM system.jobs").await,
            ["failed true 15"]
        );
        let errors = "SELECT attempt FROM system.job_logs WHERE level = 'error' AND message ILIKE '%zero%'";
        assert_eq!(rig.sql(errors).await, ["1", "2", "3"]);
    });
}

#[test]
fn missed_windows_are_caught_up_or_skipped_and_a_pause_loses_none() {
    let script = "CREATE JOB GROUP g; ALTER JOB GROUP g PAUSE;
        CREATE JOB every IN GROUP g SCHEDULE '@daily' AS SELECT 1;
        CREATE JOB latest SCHEDULE '@daily' WITH ('catch_up' = 'false') AS SELECT 1;
        CREATE JOB child AFTER latest AS SELECT 1";
    with_jobs("2025-01-01 12:00", script, async |mut rig| {
        rig.settle_at("2025-01-04 12:00").await;
        assert_eq!(rig.runs("every", "state").await, [""; 0]);
        assert_eq!(
            rig.runs("latest", "day(window_end), state").await,
            ["01-01 00 3 skipped", "01-03 00 4 succeeded"]
        );
        assert_eq!(
            rig.runs("child", "state").await,
            ["01-01 00 skipped", "01-02 00 skipped", "01-03 00 succeeded"]
        );

        // A window that was run by hand is not run again by the schedule.
        assert_eq!(rig.ask(&[("every", 2)]).await, [RunState::Succeeded]);
        rig.sql("ALTER JOB GROUP g RESUME").await;
        rig.settle().await;
        let expected = [
            "01-01 00 schedule succeeded",
            "01-02 00 request succeeded",
            "01-02 00 schedule skipped",
            "01-03 00 schedule succeeded",
        ];
        assert_eq!(rig.runs("every", "cause, state").await, expected);
    });
}

#[test]
fn a_new_schedule_goes_on_from_the_old_one_and_no_time_is_computed_twice() {
    let script = "CREATE JOB j SCHEDULE '@daily' AS SELECT 1; CREATE JOB child AFTER j AS SELECT 1";
    with_jobs("2025-01-07 12:00", script, async |mut rig| {
        rig.settle_at("2025-01-08 01:00").await;
        rig.sql("CREATE OR REPLACE JOB j SCHEDULE '0 0 * * MON' AS SELECT 1").await;
        rig.settle_at("2025-01-20 01:00").await;
        rig.sql("CREATE OR REPLACE JOB j SCHEDULE '0 6,18 * * *' AS SELECT 1").await;
        rig.settle_at("2025-01-20 06:00").await;
        let expected =
            ["01-07 00 8 succeeded", "01-08 00 13 skipped", "01-13 00 20 succeeded", "01-20 00 20 succeeded"];
        for job in ["j", "child"] {
            assert_eq!(rig.runs(job, "day(window_end), state").await, expected, "{job}");
        }
    });
}

#[test]
fn limits_hold_across_servers_and_the_highest_priority_goes_first() {
    let job =
        |name: &str, more: &str| format!("CREATE JOB {name} SCHEDULE '@daily' {more} AS $$ {ENDLESS} $$;");
    let script = [
        "CREATE JOB GROUP g WITH ('concurrency' = '1');".to_owned(),
        job("low", "IN GROUP g"),
        job("high", "IN GROUP g WITH ('priority' = '5', 'concurrency' = '9')"),
        job("pair", "WITH ('concurrency' = '2')"),
    ];
    with_jobs("2025-01-01 12:00", &script.concat(), async |mut rig| {
        let running = "SELECT job, day(window_start), attempts FROM system.job_runs WHERE state = 'running'";
        for _ in 0..2 {
            rig.start_at("2025-01-04 00:00:00").await;
            rig.crash();
        }
        assert_eq!(rig.sql(running).await, ["high 1 1", "pair 1 1", "pair 2 1"]);
        // Once their claims have run out, another server takes them, and that uses up no retry.
        rig.start_at("2025-01-04 00:00:20").await;
        rig.crash();
        assert_eq!(rig.sql(running).await, ["high 1 2", "pair 1 2", "pair 2 2"]);

        let catalog = rig.lake.create_catalog().await.unwrap();
        let mut desk = catalog.job_desk(0).await.unwrap();
        let mut run = desk.running().await.unwrap().remove(0);
        run.attempt = 1;
        let refused = desk.write(&Record::of_success(&run, None)).await.unwrap_err();
        assert_eq!(refused.message(), "the run has been cancelled, or taken over");
    });
}

#[test]
fn a_new_limit_counts_the_runs_that_are_running() {
    let job = |most: u32| {
        format!(
            "CREATE OR REPLACE JOB j IN GROUP g SCHEDULE '@daily' WITH ('concurrency' = '{most}') AS $$ {ENDLESS} $$"
        )
    };
    let group = |most: u32| format!("CREATE OR REPLACE JOB GROUP g WITH ('concurrency' = '{most}')");
    with_jobs("2025-01-01 12:00", &format!("CREATE JOB GROUP g; {}", job(1)), async |mut rig| {
        for (script, running) in [(job(1), "1"), (format!("{}; {}", job(9), group(1)), "1"), (group(2), "2")]
        {
            rig.script(&script).await;
            rig.start_at("2025-01-09 00:00").await;
            rig.crash();
            assert_eq!(rig.sql("SELECT running_runs FROM system.jobs").await, [running], "{script}");
        }
    });
}

#[test]
fn a_server_keeps_its_own_runs_when_the_clock_jumps_past_their_claims() {
    let script = format!("CREATE JOB j SCHEDULE '@daily' AS $$ {ENDLESS} $$");
    with_jobs("2025-01-01 12:00", &script, async |mut rig| {
        rig.start_at("2025-01-02 00:00").await;
        rig.start_at("2025-01-02 01:00").await;
        assert_eq!(rig.runs("j", "state, attempts").await, ["01-01 00 running 1"]);
    });
}

#[test]
fn a_window_that_is_asked_for_while_it_awaits_a_new_attempt_is_done_once() {
    let head = "CREATE OR REPLACE JOB j SCHEDULE '@daily' WITH ('retries' = '1', 'retry_delay' = '1h', 'timeout' = '1s')";
    let script = format!("CREATE TABLE t (id INT); {head} AS $$ {ENDLESS} $$");
    with_jobs("2025-01-01 12:00", &script, async |mut rig| {
        rig.start_at("2025-01-02 00:00").await;
        rig.sql("CREATE OR REPLACE JOB j SCHEDULE '@daily' AS INSERT INTO t VALUES (1)").await;
        // The first run times out once the second is in line behind it.
        let (lake, mut session) = (rig.lake.clone(), rig.lake.session("admin").unwrap());
        let time_out = async {
            while crate::embedded::rows(&mut session, "SELECT count(*) FROM system.job_runs").await != ["2"] {
            }
            lake.ambient().set_time(at("2025-01-02 00:00:02"));
        };
        assert_eq!(tokio::join!(rig.ask(&[("j", 1)]), time_out).0, [RunState::Succeeded]);
        rig.settle_at("2025-01-02 02:00").await;
        assert_eq!(
            rig.runs("j", "cause, state").await,
            ["01-01 00 request succeeded", "01-01 00 schedule skipped"]
        );
        assert_eq!(rig.sql("SELECT count(*) FROM t").await, ["1"]);
    });
}

#[test]
fn a_run_that_is_cancelled_or_takes_too_long_stops_and_leaves_nothing() {
    let job = |name: &str, timeout: &str| {
        format!(
            "CREATE JOB {name} SCHEDULE '@daily' WITH ('timeout' = '{timeout}') AS $$ INSERT INTO t VALUES (1); {ENDLESS} $$;"
        )
    };
    let script = format!(
        "CREATE TABLE t (id INT); {} {} CREATE JOB child AFTER doomed AS SELECT 1",
        job("slow", "100ms"),
        job("doomed", "1h")
    );
    with_jobs("2025-01-01 12:00", &script, async |mut rig| {
        rig.start_at("2025-01-02 00:00:00").await;
        rig.sql("CANCEL JOB doomed").await;
        rig.settle_at("2025-01-02 00:00:01").await;
        assert_eq!(
            rig.sql("SELECT job, state, coalesce(reason, error) FROM system.job_runs").await,
            [
                "child held the run of doomed for 2025-01-01 to 2025-01-02 was cancelled",
                "doomed cancelled admin cancelled it",
                "slow failed the run took longer than its timeout of 100ms"
            ]
        );
        assert_eq!(rig.sql("SELECT count(*) FROM t").await, ["0"]);
    });
}

#[test]
fn a_statement_runs_what_its_runs_wait_for_and_returns_when_they_are_held() {
    let script = "CREATE JOB a SCHEDULE '@daily' AS SELECT 1 / (day(:window_start) - 2); CREATE JOB b AFTER a AS SELECT 1";
    with_jobs("2025-01-09 12:00", script, async |mut rig| {
        use RunState::{Failed, Held, Skipped, Succeeded};
        let asked = rig.ask(&[("b", 1), ("b", 2), ("b", 3), ("a", 1), ("a", 2)]).await;
        assert_eq!(asked, [Succeeded, Held, Skipped, Succeeded, Failed]);
        // A server has queued the day, and has gone before it could run it.
        rig.lake.ambient().set_time(at("2025-01-10 00:00"));
        Scheduler::new(rig.lake.clone()).unwrap().round().await.unwrap();
        assert_eq!(rig.ask(&[("b", 9)]).await, [Succeeded]);
        assert_eq!(rig.sql("SELECT count(*) FROM system.job_runs WHERE day(window_start) = 9").await, ["2"]);
    });
}

#[test]
fn a_dynamic_overwrite_of_a_table_without_partitions_fails_its_run() {
    let script = "CREATE TABLE t AS SELECT current_timestamp() AS start;
        CREATE JOB j SCHEDULE '@daily' AS $$
            SET partition_overwrite_mode = dynamic; INSERT OVERWRITE t SELECT :window_start $$";
    with_jobs("2025-01-01 12:00", script, async |mut rig| {
        rig.settle_at("2025-01-02 00:00").await;
        assert_eq!(rig.runs("j", "state, error LIKE '%overwrite all of t%'").await, ["01-01 00 failed true"]);
        assert_eq!(rig.sql("SELECT hour(start) FROM t").await, ["12"]);
    });
}

#[test]
fn a_job_runs_with_the_rights_that_its_owner_has_then_and_only_owners_read_its_errors() {
    let script = "CREATE USER ana; CREATE USER bo; CREATE TABLE t (who STRING, zone STRING); GRANT INSERT ON t TO ana;
        CREATE JOB j SCHEDULE '@daily' TIME ZONE 'asia/tokyo' AS INSERT INTO t SELECT current_user(), current_timezone();
        ALTER JOB j OWNER TO ana; GRANT EXECUTE ON JOB j TO bo";
    with_jobs("2025-01-01 12:00", script, async |mut rig| {
        rig.settle_at("2025-01-02 00:00").await;
        rig.sql("REVOKE INSERT ON t FROM ana").await;
        rig.settle_at("2025-01-03 00:00").await;
        assert_eq!(rig.sql("SELECT * FROM t").await, ["ana Asia/Tokyo"]);
        let seen =
            "SELECT (SELECT count(*) FROM system.job_runs), (SELECT count(*) > 0 FROM system.job_logs),
            (SELECT max(error) LIKE '%lacks the privilege INSERT%' FROM system.job_runs)";
        for (user, expected) in [("ana", "2 true true"), ("bo", "2 false NULL")] {
            let rows = crate::embedded::rows(&mut rig.lake.session(user).unwrap(), seen).await;
            assert_eq!(rows, [expected]);
        }
    });
}

#[test]
fn a_backfill_that_does_not_wait_is_run_by_a_server_in_the_order_of_its_jobs() {
    let script = "CREATE TABLE days (day DATE); CREATE TABLE counts (days BIGINT);
        CREATE JOB daily SCHEDULE '@daily' AS INSERT INTO days SELECT CAST(:window_start AS DATE);
        CREATE JOB counter AFTER daily AS
          INSERT INTO counts SELECT count(*) FROM days WHERE day = CAST(:window_start AS DATE);
        ALTER JOB daily PAUSE";
    with_jobs("2025-06-15 12:00:00", script, async |mut rig| {
        let queued = rig.sql("RUN JOB daily FROM '2025-06-01' TO '2025-06-03' WITH DOWNSTREAM NOWAIT").await;
        assert_eq!(queued.iter().filter(|line| line.contains("queued")).count(), 4, "{queued:?}");
        assert_eq!(rig.sql("SELECT count(*) FROM days").await, ["0"]);
        rig.settle().await;
        assert_eq!(rig.runs("counter", "state").await, ["06-01 00 succeeded", "06-02 00 succeeded"]);
        assert_eq!(rig.sql("SELECT days FROM counts").await, ["1", "1"]);
    });
}
