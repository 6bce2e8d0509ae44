//! Jobs without windows, which a table's changes or other jobs trigger.

use super::with_jobs;

const COUNTS: &str = "SELECT job, state, count(*) FROM system.job_runs GROUP BY job, state";

#[test]
fn a_change_of_rows_triggers_a_job_once_and_compaction_does_not() {
    let script = "CREATE TABLE t AS SELECT 0 AS id; CREATE JOB j ON CHANGE OF t AS SELECT 1";
    with_jobs("2025-01-01 00:00", script, async |mut rig| {
        rig.settle().await;
        assert_eq!(rig.sql(COUNTS).await, [""; 0]);
        // No server is there to see these.
        rig.script("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").await;
        rig.crash();
        rig.settle_at("2025-01-01 01:00").await;
        rig.script("CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true')); COMMENT ON TABLE t IS 'x'").await;
        assert_eq!(rig.sql("SELECT count(*) FROM t.files").await, ["1"]);
        rig.settle_at("2025-01-01 02:00").await;

        rig.script("ALTER JOB j PAUSE; DELETE FROM t WHERE id = 1").await;
        rig.settle_at("2025-01-01 03:00").await;
        assert_eq!(rig.sql(COUNTS).await, ["j held 1", "j succeeded 1"]);
        rig.sql("ALTER JOB j RESUME").await;
        rig.settle_at("2025-01-01 04:00").await;
        assert_eq!(
            rig.runs("j", "hour(window_end), cause").await,
            ["01-01 00 1 change", "01-01 01 4 change"]
        );
    });
}

#[test]
fn a_job_follows_its_table_through_a_rename_and_a_drop_warns_of_it() {
    let script = "CREATE TABLE t (id INT); CREATE JOB j ON CHANGE OF t AS SELECT 1;
        ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1)";
    with_jobs("2025-01-01 00:00", script, async |mut rig| {
        rig.settle().await;
        assert_eq!(rig.sql(COUNTS).await, ["j succeeded 1"]);
        rig.sql("DROP TABLE u").await;
        let warnings = rig.session.take_warnings();
        assert!(warnings.concat().contains("u triggered 1 job"), "{warnings:?}");
        assert_eq!(rig.sql("SELECT kind FROM system.job_dependencies").await, ["dropped table"]);
    });
}

#[test]
fn what_a_job_has_led_to_does_not_trigger_it_again() {
    let script = "CREATE TABLE a (id INT); CREATE TABLE b (id INT);
        CREATE JOB there ON CHANGE OF a AS $$ INSERT INTO a VALUES (1); INSERT INTO b VALUES (1) $$;
        CREATE JOB back ON CHANGE OF b AS INSERT INTO a VALUES (2);
        INSERT INTO a VALUES (0)";
    with_jobs("2025-01-01 00:00", script, async |mut rig| {
        rig.settle().await;
        assert_eq!(rig.sql("SELECT id FROM a").await, ["0", "1", "2"]);
    });
}

#[test]
fn one_event_runs_each_dependant_once_and_a_failure_holds_those_below_it() {
    let script = "CREATE TABLE t (id INT);
        CREATE JOB root ON CHANGE OF t AS SELECT 1;
        CREATE JOB upper AFTER root AS SELECT 1 / max(id) FROM t;
        CREATE JOB lower AFTER upper AS SELECT 1;
        CREATE JOB last AFTER root, lower AS SELECT 1;
        INSERT INTO t VALUES (0)";
    with_jobs("2025-01-01 00:00", script, async |mut rig| {
        rig.settle().await;
        assert_eq!(rig.sql(COUNTS).await, ["last held 1", "root succeeded 1", "upper failed 1"]);
        rig.sql("INSERT INTO t VALUES (1)").await;
        rig.settle_at("2025-01-01 01:00").await;
        let commits = "SELECT array_join(transform(array_sort(collect_list(struct(commit_number, job))), it -> it.job), ' ')
            FROM system.job_runs WHERE state = 'succeeded'";
        assert_eq!(rig.sql(commits).await, ["root root upper lower last"]);
    });
}
