//! A server's refreshes, one round at a time on a simulated clock.

use vatn_flow::Refresher;
use vatn_flow::schedule::Zone;

use super::{Bench, with_lake};
use crate::embedded::Asking;

const SUM: &str = "SELECT * FROM v";
const STATE: &str = "SELECT state, lag_seconds FROM system.materialized_views";
const REFRESHES: &str = "SELECT state, count(*) FROM system.materialized_view_refreshes GROUP BY state";

impl Bench {
    async fn round_after(&self, server: &mut Refresher, seconds: i64) {
        self.pass(seconds * 1_000);
        server.round().await.unwrap();
    }

    fn set_clock(&self, time: &str) {
        self.lake.ambient().set_time(Zone::default().parse_time(time).unwrap());
    }
}

#[test]
fn a_change_is_in_within_the_target_lag_and_an_idle_view_commits_nothing() {
    with_lake(1, async |it| {
        it.rows("CREATE TABLE t AS SELECT 1 AS n").await;
        it.rows("CREATE MATERIALIZED VIEW v TARGET LAG '1 minute' AS SELECT sum(n) AS s FROM t").await;
        let mut server = Refresher::new(it.lake.clone());
        it.pass(1_000);
        it.rows("INSERT INTO t VALUES (2)").await;
        it.round_after(&mut server, 28).await;
        assert_eq!(it.rows(STATE).await, ["stale 28"]);
        it.round_after(&mut server, 1).await;
        assert_eq!(it.rows(SUM).await, ["3"]);
        assert_eq!(it.rows(STATE).await, ["fresh 0"]);

        let commits = it.rows("SELECT count(*) FROM system.commits").await;
        for seconds in [30, 30, 3_600] {
            it.round_after(&mut server, seconds).await;
        }
        assert_eq!(it.rows("SELECT count(*) FROM system.commits").await, commits);
        it.rows("DELETE FROM t WHERE n = 1").await;
        it.round_after(&mut server, 30).await;
        assert_eq!(it.rows(SUM).await, ["2"]);

        it.run("ALTER MATERIALIZED VIEW v UNSET TARGET LAG; INSERT INTO t VALUES (4)").await;
        it.round_after(&mut server, 3_600).await;
        assert_eq!(it.rows(STATE).await, ["stale 3600"]);
        it.rows("ALTER MATERIALIZED VIEW v SET TARGET LAG '10 seconds'").await;
        it.round_after(&mut server, 1).await;
        assert_eq!(it.rows(SUM).await, ["6"]);

        it.run("DROP MATERIALIZED VIEW v; INSERT INTO t VALUES (8)").await;
        it.round_after(&mut server, 60).await;
        assert_eq!(it.rows("SELECT name FROM system.tables").await, ["t"]);
    });
}

#[test]
fn two_servers_refresh_once_at_each_firing_and_a_restart_makes_up_a_missed_one() {
    with_lake(1, async |it| {
        it.set_clock("2026-03-01 12:00:00");
        let create = "CREATE MATERIALIZED VIEW v SCHEDULE '0 2 * * *' TIME ZONE 'Asia/Shanghai'";
        it.rows(&format!("{create} AS SELECT date_format(now(), 'dd HH:mm') AS seen")).await;
        let mut servers = [(); 2].map(|()| Refresher::new(it.lake.clone()));
        for (time, seen, count) in [
            ("2026-03-01 17:59:59", "01 12:00", 1),
            ("2026-03-01 18:00:00", "01 18:00", 2),
            ("2026-03-01 18:05:00", "01 18:00", 2),
            ("2026-03-02 18:01:00", "02 18:01", 3),
        ] {
            it.set_clock(time);
            servers.reverse();
            for server in &mut servers {
                server.round().await.unwrap();
            }
            assert_eq!(it.rows(SUM).await, [seen]);
            assert_eq!(it.rows(REFRESHES).await, [format!("succeeded {count}")]);
        }
        it.set_clock("2026-03-06 09:00:00");
        for _ in 0..2 {
            it.round_after(&mut Refresher::new(it.lake.clone()), 60).await;
        }
        assert_eq!(it.rows(SUM).await, ["06 09:01"]);
        assert_eq!(it.rows(REFRESHES).await, ["succeeded 4"]);
    });
}

#[test]
fn a_failing_refresh_leaves_the_rows_backs_off_and_recovers() {
    with_lake(1, async |it| {
        it.rows("CREATE TABLE t AS SELECT '1' AS n").await;
        it.rows("CREATE MATERIALIZED VIEW v TARGET LAG '2s' AS SELECT sum(CAST(n AS INT)) AS s FROM t").await;
        it.rows("INSERT INTO t VALUES ('2'), ('many')").await;
        let mut server = Refresher::new(it.lake.clone());
        for failures in [1, 2, 2, 3, 3] {
            it.round_after(&mut server, 1).await;
            assert_eq!(it.rows(REFRESHES).await, [format!("failed {failures}"), "succeeded 1".to_owned()]);
        }
        assert_eq!(it.rows(SUM).await, ["1"]);
        let state = "SELECT state, error LIKE '%many%', last_refresh_mode FROM system.materialized_views";
        assert_eq!(it.rows(state).await, ["failed true full"]);
        it.rows("DELETE FROM t WHERE n = 'many'").await;
        it.round_after(&mut server, 3).await;
        assert_eq!(it.rows(SUM).await, ["3"]);
        assert_eq!(it.rows(state).await, ["fresh NULL incremental"]);
    });
}

#[test]
fn a_server_leaves_a_view_to_another_until_its_lease_ends() {
    with_lake(1, async |it| {
        it.rows("CREATE TABLE t AS SELECT 1 AS n").await;
        it.rows("CREATE MATERIALIZED VIEW v TARGET LAG '2s' AS SELECT sum(n) AS s FROM t").await;
        it.rows("INSERT INTO t VALUES (2)").await;
        let (catalog, now) = (it.lake.create_catalog().await.unwrap().clone(), it.lake.ambient().now_ms());
        let tables =
            catalog.of_family(vatn_catalog::CommitNumber::LATEST, vatn_catalog::Family::Relation).await;
        let id = tables.unwrap().into_iter().find(|table| table.name == "v").unwrap().id;
        let name = format!("materialized view {id}");
        catalog.acquire_lease(&name, "one that has died", now, now + 15_000).await.unwrap().unwrap();
        let mut server = Refresher::new(it.lake.clone());
        it.round_after(&mut server, 14).await;
        assert_eq!(it.rows(SUM).await, ["1"]);
        it.round_after(&mut server, 2).await;
        assert_eq!(it.rows(SUM).await, ["3"]);
    });
}
