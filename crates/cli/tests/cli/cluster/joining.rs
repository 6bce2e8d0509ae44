//! Who may be a worker, and what one that may not is told.

use std::time::Duration;

use vatn_base::{Error, ErrorKind};
use vatn_cli::block_on;
use vatn_cluster::{Scheduler, SchedulerSettings, WorkerSettings};
use vatn_govern::create_token;

use super::rig::{Node, Rig, patient, until};
use crate::embedded::{self, rows};
use crate::sandbox::{Run, Sandbox};

async fn refusal(rig: &mut Rig, adjust: impl FnOnce(&mut WorkerSettings)) -> Error {
    let mut settings = rig.settings();
    adjust(&mut settings);
    let node = match Node::start(settings).await {
        Ok(node) => node,
        Err(error) => return error,
    };
    assert_eq!(node.worker.joined().await, None);
    node.worker.ended().await.unwrap_err()
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

#[test]
fn a_token_needs_the_privilege_and_its_worker_is_put_out_when_either_is_revoked() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = embedded::open(folder.path(), 1, None).await;
        let mut rig = Rig::start(&lake, 0).await;
        for user in ["ana", "bo"] {
            rows(&mut admin, &format!("CREATE USER {user}")).await;
        }
        rows(&mut admin, "GRANT ALL ON LAKE TO ana").await;
        let (anas, bos) =
            (create_token(&lake, "ana").await.unwrap(), create_token(&lake, "bo").await.unwrap());
        let error = refusal(&mut rig, |settings| settings.token.clone_from(&anas)).await;
        assert_says(&error, ErrorKind::Denied, "GRANT JOIN CLUSTER ON LAKE TO ana");

        rows(&mut admin, "GRANT JOIN CLUSTER ON LAKE TO ana, bo").await;
        rig.add(|settings| settings.token.clone_from(&anas)).await;
        rig.add(|settings| settings.token.clone_from(&bos)).await;
        let workers = "SELECT name, `user`, state FROM system.workers";
        assert_eq!(rows(&mut admin, workers).await, ["w2 ana active", "w3 bo active"]);
        assert_eq!(rows(&mut lake.session("bo").unwrap(), workers).await, ["w3 bo active"]);

        rows(&mut admin, "REVOKE JOIN CLUSTER ON LAKE FROM ana").await;
        rows(&mut admin, &format!("REVOKE TOKEN '{}'", bos.split('_').nth(1).unwrap())).await;
        for (node, kind) in rig.workers.iter().zip([ErrorKind::Denied, ErrorKind::Unauthenticated]) {
            assert_says(&node.worker.ended().await.unwrap_err(), kind, "has put this worker out");
        }
        assert_eq!(rig.cluster().slots(), 0);
        let error = refusal(&mut rig, |settings| settings.token.clone_from(&bos)).await;
        assert_says(&error, ErrorKind::Unauthenticated, "which was not sent");
        let sign_ins = "SELECT DISTINCT outcome FROM system.audit WHERE door = 'cluster'";
        assert_eq!(rows(&mut admin, sign_ins).await, ["denied", "succeeded"]);
    })
    .unwrap();
}

#[test]
fn a_worker_that_cannot_work_is_told_why() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut admin) = embedded::open(folder.path(), 1, None).await;
        let mut rig = Rig::start(&lake, 1).await;
        let error = refusal(&mut rig, |settings| settings.version = "0.0.7".into()).await;
        let versions =
            format!("the worker is vatn 0.0.7, and the server is vatn {}", env!("CARGO_PKG_VERSION"));
        assert_says(&error, ErrorKind::Unsupported, &versions);

        let mistyped = |settings: &mut WorkerSettings| settings.token.replace_range(22..30, "zzzzzzzz");
        assert_says(&refusal(&mut rig, mistyped).await, ErrorKind::Unauthenticated, "which was not sent");
        let error = refusal(&mut rig, |settings| settings.advertise = Some("a host".into())).await;
        assert_says(&error, ErrorKind::Invalid, "cannot advertise a host");

        // Something answers there, but not with this worker's key.
        let anothers = rig.workers[0].worker.address().to_string();
        let error = refusal(&mut rig, |settings| settings.advertise = Some(anothers.clone())).await;
        assert_says(&error, ErrorKind::Invalid, &format!("the server cannot reach the worker at {anothers}"));
        assert_eq!(
            rows(&mut admin, "SELECT name, state FROM system.workers").await,
            ["w1 active", "w5 refused"]
        );

        let impatient = Some(Duration::ZERO);
        let error = refusal(&mut rig, |it| (it.name, it.join_timeout) = (Some("w1".into()), impatient)).await;
        assert_says(&error, ErrorKind::Busy, "a worker named w1 is connected");
        let first = rig.add(|settings| settings.name = None).await;
        assert_eq!(rig.add(|settings| settings.name = None).await, format!("{first}-2"));
    })
    .unwrap();
}

#[test]
fn a_worker_rejoins_a_restarted_server_and_its_health_port_tells() {
    block_on(async || {
        let folder = tempfile::tempdir().unwrap();
        let (lake, _admin) = embedded::open(folder.path(), 1, None).await;
        let (mut rig, token) = (Rig::start(&lake, 0).await, create_token(&lake, "admin").await.unwrap());
        rig.add(|settings| (settings.token, settings.health_listen) = (token, Some("127.0.0.1:0".into())))
            .await;
        let (listen, node) = (rig.cluster().join_address(), rig.workers.remove(0));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let get = async |path: &str| {
            let url = format!("http://{}/{path}", node.worker.health_address().unwrap());
            let answer = client.get(url).send().await.unwrap();
            (answer.status().as_u16(), answer.text().await.unwrap())
        };
        assert_eq!(get("ready").await, (200, "ready\n".into()));
        assert!(get("metrics").await.1.contains("\nvatn_worker_slots 1\n"));

        let Rig { scheduler, .. } = rig;
        drop(scheduler);
        while get("ready").await != (503, "joining\n".into()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(get("health").await.0, 200);
        let (restarted, _admin) = embedded::open(folder.path(), 2, None).await;
        // The port is free a moment after its connections have closed.
        let scheduler = loop {
            match Scheduler::start(&restarted, SchedulerSettings { listen: listen.clone(), ..patient() })
                .await
            {
                Ok(scheduler) => break scheduler,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        };
        until("it is back", || scheduler.cluster().slots() == 1).await;
    })
    .unwrap();
}

#[test]
fn the_command_says_what_it_lacks() {
    let sandbox = Sandbox::new();
    let run = Run::of(&mut sandbox.command(&["worker", "--join", "127.0.0.1:0"]));
    assert!(
        run.stderr.contains("a worker needs a token that CREATE TOKEN has made, in VATN_TOKEN"),
        "{}",
        run.stderr
    );
    let run = Run::of(&mut sandbox.command(&["worker", "--join", "nowhere"]));
    assert!(run.stderr.contains("expected HOST:PORT"), "{}", run.stderr);
}
