//! The frame that pipes run in: each record lands once, whatever fails and whoever else runs the pipe.

use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use tokio_util::sync::CancellationToken;
use vatn_base::ErrorKind;
use vatn_catalog::{Move, pipe_lease};
use vatn_cli::{ADMIN, block_on};
use vatn_engine::{Lake, Session};
use vatn_ingest::pipe::Pipe;
use vatn_storage::Faults;

use crate::embedded::{Dice, open, rows, try_rows};
use crate::sandbox::{Sandbox, eventually};
use crate::serve::Serving;

/// Whole, as a careful producer writes it.
fn arrive(folder: &Path, name: &str, text: &str) {
    std::fs::create_dir_all(folder.join("in")).unwrap();
    std::fs::write(folder.join("part"), text).unwrap();
    std::fs::rename(folder.join("part"), folder.join("in").join(name)).unwrap();
}

fn create_pipe(folder: &Path, more: &str) -> String {
    format!(
        "CREATE PIPE p INTO t FROM FILES WITH ('path' = '{}/in/', 'format' = 'json', 'settle' = '0s', {more})",
        folder.display()
    )
}

async fn until(session: &mut Session, sql: &str, wanted: &[&str]) {
    for _ in 0..6_000 {
        if try_rows(session, sql).await.is_ok_and(|rows| rows == wanted) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(rows(session, sql).await, wanted, "{:?}", rows(session, "SELECT * FROM system.pipes").await);
}

/// Runs the pipe while the lake's clock races ahead, so that to it every other's lease has run out.
async fn run_heedlessly(lake: &Lake, statement: &str) {
    lake.ambient().set_time(lake.ambient().now_ms() + 6_000);
    if let Err(error) = lake.session(ADMIN).unwrap().execute(statement).await {
        let is_injected = error.to_string().contains("injected fault");
        assert!(is_injected || error.kind() == ErrorKind::Busy, "{error}");
    }
}

async fn exactly_once(seed: u64) {
    let (folder, dice, faults) = (tempfile::tempdir().unwrap(), Dice::new(seed), Faults::new(seed));
    let lake = folder.path().join("lake");
    let (first, mut session) = open(&lake, seed, Some(faults.clone())).await;
    rows(&mut session, "CREATE TABLE t (id BIGINT NOT NULL, v INT)").await;
    std::fs::create_dir(folder.path().join("in")).unwrap();
    rows(&mut session, &create_pipe(folder.path(), "'batch_size' = '1'")).await;
    let (second, _) = open(&lake, seed + 1_000, Some(faults.clone())).await;
    let (mut all, mut good) = (Vec::new(), Vec::new());
    faults.set_rate(25);
    for round in 0..4 {
        let mut text = String::new();
        for id in all.len()..all.len() + 1 + dice.below(4) {
            let fits = dice.below(4) > 0;
            text += &format!("{{\"id\": {id}, \"v\": {}}}\n", if fits { 1 } else { 1_i64 << 40 });
            all.push(id.to_string());
            good.extend(fits.then(|| id.to_string()));
        }
        arrive(folder.path(), &format!("{round}.json"), &text);
        // One clock is always ahead, and which one changes.
        let ahead = dice.pick(&[&first, &second]);
        ahead.ambient().set_time(first.ambient().now_ms().max(second.ambient().now_ms()) + 60_000);
        tokio::join!(run_heedlessly(&first, "RUN PIPE p"), run_heedlessly(&second, "RUN PIPE p"));
    }
    faults.set_rate(0);
    rows(&mut session, "RUN PIPE p").await;
    good.sort();
    assert_eq!(rows(&mut session, "SELECT id FROM t").await, good, "seed {seed}");
    let counts = format!("{} {}", good.len(), all.len() - good.len());
    assert_eq!(rows(&mut session, "SELECT `rows`, rejects FROM system.pipes").await, [counts], "seed {seed}");

    rows(&mut session, "ALTER TABLE t ALTER COLUMN v TYPE BIGINT").await;
    faults.set_rate(25);
    let replay = "REPLAY REJECTS FOR PIPE p";
    tokio::join!(run_heedlessly(&first, replay), run_heedlessly(&second, replay));
    faults.set_rate(0);
    rows(&mut session, replay).await;
    all.sort();
    assert_eq!(rows(&mut session, "SELECT id FROM t").await, all, "seed {seed}");
    assert_eq!(rows(&mut session, "SELECT count(*) FROM t_rejects").await, ["0"], "seed {seed}");
    drop(session);
    tokio::join!(first.close(), second.close());
}

#[test]
fn each_record_lands_once_despite_faults_and_two_runners() {
    let seeds = std::env::var("VATN_TEST_SEEDS").unwrap_or("0..2".to_owned());
    let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    block_on(|| futures::stream::iter(seeds).for_each_concurrent(2, |seed| Box::pin(exactly_once(seed))))
        .unwrap();
}

#[test]
fn a_stale_owner_is_fenced_out() {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut session) = open(&folder.path().join("lake"), 1, None).await;
        rows(&mut session, "CREATE TABLE t (id BIGINT)").await;
        arrive(folder.path(), "a.json", "{\"id\": 1}\n");
        rows(&mut session, &create_pipe(folder.path(), "'on_error' = 'fail'")).await;
        let id = Pipe::find(&lake, "p").await.unwrap().unwrap().object.id;
        let catalog = lake.create_catalog().await.unwrap();
        let lease = catalog.acquire_lease(&pipe_lease(id), "server", 0, i64::MAX).await.unwrap().unwrap();

        // It stops short of its commit, as a frozen server does.
        let mut stale = lake.session(ADMIN).unwrap();
        stale.commit_under(lease);
        stale.start_work().unwrap();
        stale.execute_within("INSERT INTO t VALUES (1)").await.unwrap();
        stale.stage_move(Move {
            owner: id,
            key: "other".into(),
            old: None,
            new: Some("1".into()),
            expires_ms: None,
        });
        rows(&mut session, "RUN PIPE p").await;
        assert_eq!(stale.commit_work("PIPE").await.unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(rows(&mut session, "SELECT id FROM t").await, ["1"]);
    })
    .unwrap();
}

#[test]
fn work_that_began_before_a_rollback_does_not_land_after_it() {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut session) = open(folder.path(), 1, None).await;
        for sql in
            ["CREATE TABLE t AS SELECT 1 AS id", "ALTER TABLE t CREATE TAG first", "INSERT INTO t VALUES (2)"]
        {
            rows(&mut session, sql).await;
        }
        let mut late = lake.session(ADMIN).unwrap();
        late.start_work().unwrap();
        let name = ["t".to_owned()];
        let table = late.find_table(&name, vatn_engine::extend::Action::Insert).await.unwrap().unwrap();
        late.rely_on(&table);
        late.execute_within("INSERT INTO t VALUES (3)").await.unwrap();
        rows(&mut session, "CALL system.set_current_snapshot(table => 't', ref => 'first')").await;
        assert_eq!(late.commit_work("PIPE").await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(rows(&mut session, "SELECT id FROM t").await, ["1"]);
    })
    .unwrap();
}

#[test]
fn a_runner_retries_a_store_that_is_away_and_commits_what_it_has_read_when_it_stops() {
    block_on(|| async {
        let (folder, faults, stop) = (tempfile::tempdir().unwrap(), Faults::new(1), CancellationToken::new());
        let (served, mut own) = open(&folder.path().join("lake"), 1, Some(faults.clone())).await;
        rows(&mut own, "CREATE TABLE t (id BIGINT)").await;
        arrive(folder.path(), "a.json", "{\"id\": 1}\n");
        rows(
            &mut own,
            &create_pipe(
                folder.path(),
                "'commit_interval' = '1h', 'poll_interval' = '20ms', 'batch_size' = '20'",
            ),
        )
        .await;
        let (_other, mut session) = open(&folder.path().join("lake"), 2, None).await;
        faults.set_rate(2_000);
        let server = tokio::spawn(vatn_ingest::pipe::serve(served.clone(), stop.clone()));
        let state = "SELECT state, last_error LIKE '%injected fault%' FROM system.pipes";
        until(&mut session, state, &["retrying true"]).await;
        arrive(folder.path(), "b.json", "{\"id\": 2}\n{\"id\": 3}\n{\"id\": 4}\n");
        faults.set_rate(0);
        // The size ends this commit, long before its time.
        until(&mut session, "SELECT count(*) FROM t", &["4"]).await;
        until(&mut session, state, &["running true"]).await;

        let commits = rows(&mut session, "SELECT count(*) FROM system.commits").await;
        rows(&mut session, "RUN PIPE p").await;
        assert_eq!(rows(&mut session, "SELECT count(*) FROM system.commits").await, commits);
        until(&mut session, state, &["running true"]).await;
        arrive(folder.path(), "c.json", "{\"id\": 5}\n");
        // An open commit holds a pin, where an idle pipe has none for long.
        let catalog = served.create_catalog().await.unwrap();
        let mut held = 0;
        while held < 20 {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let pinned = catalog.oldest_pinned(vatn_catalog::CommitNumber::START, "", 0).await.unwrap();
            held = if pinned.is_some() { held + 1 } else { 0 };
        }
        stop.cancel();
        server.await.unwrap();
        assert_eq!(rows(&mut session, "SELECT id FROM t").await, ["1", "2", "3", "4", "5"]);
        assert_eq!(rows(&mut session, "SELECT state FROM system.pipes").await, ["idle"]);
    })
    .unwrap();
}

#[test]
fn a_server_takes_over_from_one_that_was_killed() {
    let sandbox = Sandbox::new();
    let (folder, line) = (sandbox.path("."), |id: usize| format!("{{\"id\": {id}}}\n"));
    let local = |sql: &str| {
        sandbox.vatn(&["--lake", "served", "sql", "--format", "csv", "-c", sql]).succeeded().stdout
    };
    arrive(&folder, "0.json", &line(0));
    local(&format!(
        "CREATE TABLE t (id BIGINT); {}",
        create_pipe(&folder, "'commit_interval' = '10ms', 'poll_interval' = '20ms'")
    ));
    for round in 1..=3 {
        let server = Serving::start(&sandbox, &[]);
        assert!(eventually(|| local("SELECT `rows` FROM system.pipes") == format!("rows\n{round}\n")));
        arrive(&folder, &format!("{round}.json"), &line(round));
        drop(server);
        local("RUN PIPE p");
    }
    let mut server = Serving::start(&sandbox, &[]);
    assert!(eventually(|| local("SELECT state FROM system.pipes") == "state\nrunning\n"));
    server.stop("TERM");
    assert_eq!(local("SELECT id FROM t ORDER BY id"), "id\n0\n1\n2\n3\n");
}

#[test]
fn metrics_show_the_pipes_that_the_caller_may_see() {
    block_on(|| async {
        let served = crate::served::Served::start().await;
        arrive(served.folder.path(), "a.json", "{\"id\": 1}\n{\n");
        let create = create_pipe(served.folder.path(), "'comment' = ''");
        served.admin(&format!("CREATE TABLE t (id BIGINT); {create}; RUN PIPE p; CREATE USER ana")).await;
        let page = async |token: &str| {
            let request = reqwest::Client::new().get(format!("{}/metrics", served.url)).bearer_auth(token);
            request.send().await.unwrap().text().await.unwrap()
        };
        let all = page(&served.token).await;
        for line in
            ["rows_total{pipe=\"p\"} 1", "rejects_total{pipe=\"p\"} 1", "state{pipe=\"p\",state=\"idle\"} 1"]
        {
            assert!(all.contains(&format!("vatn_pipe_{line}\n")), "{all}");
        }
        assert!(!page(&served.token_for("ana").await).await.contains("pipe=\"p\""));
        served.stop().await;
    })
    .unwrap();
}
