//! Older and newer formats, and moving between databases.

use sqlx::{AnyConnection, Connection, Executor};
use vatn_catalog::{Cause, Document, JobRun, Login, NewRun, Record};

use super::*;

/// The database behind `try_open`, with no catalog in between.
pub async fn raw(folder: &Path) -> AnyConnection {
    let sqlite = format!("sqlite:{}/a%20%3F%23%2520%20catalog.db?mode=rwc", folder.display());
    databases::connect(&databases::postgres_url(folder).await.unwrap_or(sqlite)).await
}

const RELEASED: [&str; 5] = [
    include_str!("../../migrations/0001_objects_and_log.sql"),
    include_str!("../../migrations/0002_leases_and_runs.sql"),
    include_str!("../../migrations/0003_positions_and_pipes.sql"),
    include_str!("../../migrations/0004_governance.sql"),
    include_str!("../../migrations/0005_pipelines.sql"),
];

/// Opens a lake of an earlier format that has one table, some garbage, and `more` rows, in which `{id}` is
/// the table's id. Checks what every format has.
async fn open_format(folder: &Path, format: usize, more: &str) -> (Catalog, Object) {
    let mut db = raw(folder).await;
    for migration in &RELEASED[..format] {
        db.execute(*migration).await.unwrap();
    }
    let (id, namespace) = (uuid().to_string(), Object::default_namespace().id);
    let rows = format!(
        "UPDATE lake SET format_version = {format}, last_commit = 1, last_commit_ms = 7, place = 'old';
        INSERT INTO commits VALUES (1, '{id}', 7, 'admin', 'CREATE TABLE');
        INSERT INTO objects VALUES ('{id}', 'table', 'admin', 'warehouse/a', 1, NULL);
        INSERT INTO object_versions VALUES
            ('{id}', 1, 9223372036854775807, '{namespace}', 'relation', 'A', 'a', '{{}}', 'warehouse/a/m.json', 5, 0);
        INSERT INTO garbage (commit_number, object_id, files) VALUES (1, '{id}', '[\"old.parquet\"]');
        {}",
        more.replace("{id}", &id)
    );
    db.execute(rows.trim()).await.unwrap();
    db.close().await.unwrap();
    let catalog = open(folder).await;
    let a = named(&catalog, CommitNumber::LATEST, "a").await.unwrap();
    assert_eq!((a.name.as_str(), a.pointer.as_ref().unwrap().snapshot_id), ("A", Some(5)));
    assert_eq!(catalog.garbage(8).await.unwrap()[0].files, Some(vec!["old.parquet".to_owned()]));
    assert_eq!(catalog.place().await.unwrap(), "old");
    (catalog, a)
}

#[tokio::test]
async fn format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (catalog, _) = open_format(folder.path(), 1, "").await;
    assert_eq!(create(&catalog, 8, "b").await.version, CommitNumber(2));
}

#[tokio::test]
async fn format_2_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "UPDATE garbage SET due_ms = 6;
        INSERT INTO leases VALUES ('work', 'somebody', 4, 100);
        INSERT INTO maintenance_runs VALUES ('{id}', '{id}', 'compact', 'small files', 5, 6, 'succeeded', NULL, NULL)";
    let (catalog, a) = open_format(folder.path(), 2, rows).await;
    assert_eq!(catalog.claim_on("work").await.unwrap().unwrap().lease.fence, 4);
    assert_eq!(catalog.runs(None).await.unwrap()[0].reason, "small files");
    assert_eq!(positions::set(&catalog, a.id, "file", None, Some("loaded")).await, Ok(CommitNumber(2)));
}

#[tokio::test]
async fn format_3_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "INSERT INTO positions VALUES ('{id}', 'file', 9223372036854775807, 1, 'loaded', NULL);
        INSERT INTO position_owners VALUES ('{id}', 0, 0);
        INSERT INTO pipe_status (pipe_id, landed_rows) VALUES ('{id}', 9)";
    let (catalog, a) = open_format(folder.path(), 3, rows).await;
    assert_eq!(positions::at(&catalog, CommitNumber(1), a.id).await, ["file=loaded"]);
    assert_eq!(catalog.pipe_status(a.id).await.unwrap().rows, 9);
    assert_eq!(
        positions::set(&catalog, a.id, "file", Some("loaded"), Some("again")).await,
        Ok(CommitNumber(2))
    );
    let events = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM audit_events");
    assert_eq!(events.fetch_one(&mut raw(folder.path()).await).await.unwrap(), 0);
}

#[tokio::test]
async fn format_4_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (catalog, _) = open_format(folder.path(), 4, "UPDATE audit_settings SET retention_days = 7").await;
    let days = sqlx::query_scalar::<_, i64>("SELECT retention_days FROM audit_settings");
    assert_eq!(days.fetch_one(&mut raw(folder.path()).await).await.unwrap(), 7);
    let job = Object::new(ObjectId(uuid()), Kind::Job, ObjectId::ROOT, "a", "admin");
    let at = catalog.commit(&commit(8, vec![Edit::Create(job.clone())])).await.unwrap();
    let run = queue_a_run(&catalog, job.id).await;
    assert_eq!((run.id, catalog.job_run(1).await.unwrap()), (1, Some(run)));
    assert_eq!(catalog.of_family(at, Family::Job).await.unwrap(), [Object { version: at, ..job }]);
}

#[tokio::test]
async fn format_5_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (catalog, a) = open_format(folder.path(), 5, "UPDATE job_counter SET last_run = 41").await;
    assert_eq!(queue_a_run(&catalog, a.id).await.id, 42);

    let (owner, kind, name) = ("ana".to_owned(), "query".to_owned(), "Q".to_owned());
    let first = Document { owner, kind, name, shared: true, version: 1, updated_ms: 8, bytes: 1 };
    catalog.write_records(&first.store("a"), 8).await.unwrap();
    let raced = catalog.write_records(&first.store("b"), 8).await.unwrap_err();
    assert_eq!(raced.kind(), vatn_base::ErrorKind::Conflict);
    assert_eq!(catalog.documents("bo", true).await.unwrap(), [(first.clone(), "a".to_owned())]);
    assert_eq!(catalog.documents("bo", false).await.unwrap(), [(first, String::new())]);

    let login =
        Login { user: "ana".into(), credential: None, groups: vec!["g".into()], sign_in: -1, expires_ms: 9 };
    catalog.add_login("old", &login, 8).await.unwrap();
    assert_eq!(catalog.login("old").await.unwrap().as_ref(), Some(&login));
    catalog.add_login("new", &Login { expires_ms: 20, ..login }, 9).await.unwrap();
    assert_eq!(catalog.login("old").await.unwrap(), None);
}

async fn queue_a_run(catalog: &Catalog, job: ObjectId) -> JobRun {
    let mut desk = catalog.job_desk(9).await.unwrap();
    desk.write(&Record::of_job(job, None, 0, &[], 9)).await.unwrap();
    let new = NewRun { job, window: None, cause: Cause::Request, chain: String::new(), due_ms: 9 };
    let run = desk.find_or_add(&new).await.unwrap().unwrap();
    desk.close().await.unwrap();
    run
}

#[tokio::test]
async fn a_move_carries_runs_and_their_counter() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) =
        (Catalog::open(&folder.path().join("first.db"), "first").await.unwrap(), open(folder.path()).await);
    let run = queue_a_run(&first, ObjectId(uuid())).await;
    first.move_to(&second, &str::to_owned).await.unwrap();
    assert_eq!(second.job_run(1).await.unwrap(), Some(run));
    assert_eq!(queue_a_run(&second, ObjectId(uuid())).await.id, 2);
}

#[tokio::test]
async fn a_move_carries_positions_and_what_pipes_have_done() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) =
        (Catalog::open(&folder.path().join("first.db"), "first").await.unwrap(), open(folder.path()).await);
    let pipe = positions::create_pipe(&first).await;
    let then = positions::set(&first, pipe.id, "0", None, Some("5")).await.unwrap();
    positions::set(&first, pipe.id, "0", Some("5"), Some("9")).await.unwrap();
    let tally = vatn_catalog::Tally { pipe: pipe.id, rows: 9, rejects: 1, starts_anew: true };
    first.commit(&Commit { tallies: vec![tally], ..commit(5, vec![]) }).await.unwrap();
    let status = first.pipe_status(pipe.id).await.unwrap();
    first.move_to(&second, &str::to_owned).await.unwrap();
    assert_eq!(positions::at(&second, then, pipe.id).await, ["0=5"]);
    assert_eq!((status.rows, second.pipe_status(pipe.id).await.unwrap()), (9, status));
    positions::set(&second, pipe.id, "0", Some("9"), Some("12")).await.unwrap();
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).await.close().await;
    let mut db = raw(folder.path()).await;
    db.execute("UPDATE lake SET format_version = format_version + 1").await.unwrap();
    db.close().await.unwrap();
    let file = || std::fs::read(folder.path().join(FILE)).ok();
    let before = file();
    let error = try_open(folder.path()).await.unwrap_err();
    assert_eq!((error.kind(), error.hint()), (ErrorKind::Unsupported, Some("upgrade vatn")));
    assert!(file() == before);
    let version = sqlx::query_scalar::<_, i64>("SELECT format_version FROM lake");
    assert_eq!(
        version.fetch_one(&mut raw(folder.path()).await).await.unwrap(),
        vatn_catalog::FORMAT_VERSION + 1
    );
}

#[tokio::test]
async fn a_move_keeps_the_history_and_retires_the_source() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) =
        (Catalog::open(&folder.path().join("first.db"), "first").await.unwrap(), open(folder.path()).await);
    let (mut a, tier) = (create(&first, 1, "a").await, "vatn.path.tier-0");
    a.properties.insert(tier.to_owned(), "cold/a".to_owned());
    for time in 2..300 {
        a.version = first.commit(&commit(time, vec![Edit::Update(a.clone())])).await.unwrap();
    }
    let log = first.log(a.version).await.unwrap();
    first.move_to(&second, &|path| format!("/lake/{path}")).await.unwrap();
    assert_eq!(second.log(a.version).await.unwrap(), log);
    assert_eq!(named(&second, CommitNumber(9), "a").await.unwrap().home.unwrap(), "/lake/warehouse/a");
    assert_eq!(named(&second, CommitNumber(9), "a").await.unwrap().properties[tier], "/lake/cold/a");
    assert_eq!(second.place().await.unwrap(), second.here());

    let refused = first.commit(&commit(400, vec![Edit::Create(table("lost"))])).await.unwrap_err();
    assert!(refused.message().contains("has moved"), "{refused}");
    assert_eq!(first.pin(PinId(uuid()), "admin", 1, 2).await.unwrap_err(), refused);

    let b = create(&second, 500, "b").await;
    second.move_to(&first, &|path| path.trim_start_matches("/lake/").to_owned()).await.unwrap();
    assert_eq!(named(&first, b.version, "a").await, Some(a));
    assert_eq!(named(&first, first.last_commit().await.unwrap(), "b").await, Some(b));
    assert!(second.last_commit().await.is_err());
}

#[tokio::test]
async fn a_move_never_replaces_another_lake() {
    let folder = tempfile::tempdir().unwrap();
    let (ours, theirs) =
        (Catalog::open(&folder.path().join("ours.db"), "ours").await.unwrap(), open(folder.path()).await);
    let (_, kept) = (create(&ours, 1, "a").await, create(&theirs, 1, "kept").await);
    assert_eq!(ours.move_to(&theirs, &str::to_owned).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(named(&theirs, CommitNumber::LATEST, "kept").await, Some(kept));
    assert_eq!(create(&ours, 2, "b").await.version, CommitNumber(2));
}

#[tokio::test]
async fn a_database_that_cannot_be_reached_is_named_without_its_password() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for url in
        ["postgres://me:hunter2@HOST/db", "postgres://HOST/db?password=hunter2", "mysql://me:hunter2@HOST/db"]
    {
        let error = Catalog::connect(&url.replace("HOST", &format!("127.0.0.1:{port}")))
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(&format!("127.0.0.1:{port}/db")) && !error.contains("hunter2"), "{error}");
    }
}
