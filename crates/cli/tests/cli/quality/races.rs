//! Checks that read other rows hold whatever lands meanwhile.

use vatn_engine::extend::{Running, Statement};
use vatn_engine::{Outcome, Session};

use super::{Bench, with_lake};
use crate::embedded::Asking;
use crate::sandbox::{Run, Sandbox};

#[test]
fn of_processes_that_insert_one_key_exactly_one_lands() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id INT, by INT); CREATE CHECK one_each ON t EXPECT UNIQUE (id)").succeeded();
    let insert =
        |by| sandbox.command(&["sql", "-c", &format!("INSERT INTO t VALUES (7, {by})")]).spawn().unwrap();
    let runs: Vec<_> = (0..4).map(insert).collect::<Vec<_>>().into_iter().map(Run::wait).collect();
    let (won, lost): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.status == Some(0));
    assert_eq!(won.len(), 1, "{lost:?}");
    for run in lost {
        run.failed(&["the check one_each"]);
    }
    let outcomes =
        "SELECT (SELECT count(*) FROM t), count_if(outcome = 'passed'), count(*) FROM system.check_results";
    assert_eq!(sandbox.rows(outcomes), ["1,1,4"]);
}

#[test]
fn a_commit_is_judged_by_the_checks_and_rows_that_it_lands_on() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE parent AS SELECT * FROM VALUES (1), (2), (3) AS p(id)").await;
        it.sql("CREATE TABLE t (id INT, parent INT)").await;
        it.sql("CREATE CHECK one_each ON t EXPECT UNIQUE (id)").await;
        it.sql("CREATE CHECK known ON t EXPECT (parent) REFERENCES parent (id)").await;
        for (first, second, check) in [
            ("INSERT INTO t VALUES (1, NULL)", "INSERT INTO t VALUES (1, NULL)", "one_each"),
            ("INSERT INTO t VALUES (2, 2)", "DELETE FROM parent WHERE id = 2", "known"),
            ("DELETE FROM parent WHERE id = 3", "INSERT INTO t VALUES (3, 3)", "known"),
            ("INSERT INTO t VALUES (-4, 1)", "CREATE CHECK late ON t EXPECT (id > 0)", "late"),
        ] {
            it.sql("BEGIN").await;
            it.sql(first).await;
            it.meanwhile(second).await;
            it.fails("COMMIT", &format!("the check {check} on default.t refused")).await;
        }
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 NULL", "3 3"]);
    });
}

/// An insert that another overtakes, on its first run.
struct Overtaken<'a>(&'a Bench, std::sync::Once);

impl Statement for Overtaken<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let outcome = session.execute_within("INSERT INTO t VALUES (1, 'slow'), (2, 'slow')").await;
            if !self.1.is_completed() {
                self.1.call_once(|| {});
                self.0.meanwhile("INSERT INTO t VALUES (1, 'quick')").await;
            }
            outcome
        })
    }
}

#[test]
fn the_loser_of_a_race_for_a_key_is_quarantined() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE t (id INT, by STRING)").await;
        it.sql("CREATE CHECK one_each ON t EXPECT UNIQUE (id) ON FAILURE QUARANTINE").await;
        let mut slow = it.lake.session(vatn_cli::ADMIN).unwrap();
        slow.run("INSERT INTO", &Overtaken(it, std::sync::Once::new())).await.map(drop).unwrap();
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 quick", "2 slow"]);
        assert_eq!(it.sql("SELECT id, by FROM t_quarantine").await, ["1 slow"]);
    });
}
