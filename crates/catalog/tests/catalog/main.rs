//! What the catalog promises, whatever database is behind it.

mod databases;
mod formats;
mod positions;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;
use vatn_base::ErrorKind;
use vatn_catalog::{Catalog, Commit, CommitNumber, Edit, Family, Kind, Object, ObjectId, PinId};

const FILE: &str = "a ?#%20 catalog.db";
const DAY: i64 = 86_400_000;

fn uuid() -> Uuid {
    static NEXT: AtomicU64 = AtomicU64::new(100);
    Uuid::from_u128(NEXT.fetch_add(1, Ordering::Relaxed).into())
}

fn table(name: &str) -> Object {
    let object = Object::new(ObjectId(uuid()), Kind::Table, Object::default_namespace().id, name, "admin");
    Object { home: Some(format!("warehouse/{name}")), ..object }
}

fn commit(now_ms: i64, edits: Vec<Edit>) -> Commit {
    Commit {
        id: uuid(),
        principal: "admin".into(),
        operation: "TEST".into(),
        now_ms,
        edits,
        garbage: vec![],
        garbage_due_ms: 0,
        pin: None,
        lease: None,
        moves: vec![],
        tallies: vec![],
        records: Vec::new(),
    }
}

async fn try_open(folder: &Path) -> vatn_base::Result<Catalog> {
    match databases::postgres_url(folder).await {
        Some(url) => Catalog::connect(&url).await,
        None => Catalog::open(&folder.join(FILE), "here").await,
    }
}

async fn open(folder: &Path) -> Catalog {
    try_open(folder).await.unwrap()
}

async fn named(catalog: &Catalog, at: CommitNumber, name: &str) -> Option<Object> {
    catalog.child(at, Object::default_namespace().id, Family::Relation, name).await.unwrap()
}

async fn create(catalog: &Catalog, now_ms: i64, name: &str) -> Object {
    let at = catalog.commit(&commit(now_ms, vec![Edit::Create(table(name))])).await.unwrap();
    named(catalog, at, name).await.unwrap()
}

#[tokio::test]
async fn names_are_unique_in_any_case_and_keep_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    assert_eq!(catalog.all(CommitNumber::START).await.unwrap(), [Object::default_namespace()]);
    create(&catalog, 1, "Ørders").await;
    assert_eq!(named(&catalog, CommitNumber::LATEST, "øRDERS").await.unwrap().name, "Ørders");
    let again = catalog.commit(&commit(2, vec![Edit::Create(table("ørders"))])).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_commit_number_shows_one_moment_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let (a, b) = (create(&catalog, 10, "a").await, create(&catalog, 20, "b").await);
    let rename = |object: &Object, name: &str| Edit::Update(Object { name: name.into(), ..object.clone() });
    let swapped = catalog.commit(&commit(5, vec![rename(&a, "b"), rename(&b, "a")])).await.unwrap();
    assert_eq!(named(&catalog, swapped, "a").await.unwrap().id, b.id);
    assert_eq!(named(&catalog, b.version, "a").await.unwrap().id, a.id);
    assert_eq!(named(&catalog, a.version, "b").await, None);
    // The clock went back, and the log's time did not.
    let times: Vec<_> = catalog.log(swapped).await.unwrap().iter().map(|record| record.time_ms).collect();
    assert_eq!(times, [10, 20, 21]);
    assert_eq!(catalog.commit_at(19).await.unwrap(), a.version);
}

#[tokio::test]
async fn one_stale_table_refuses_the_whole_commit() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let (a, b) = (create(&catalog, 1, "a").await, create(&catalog, 2, "b").await);
    let won = commit(3, vec![Edit::Update(b.clone())]);
    let last = catalog.commit(&won).await.unwrap();
    for stale in [Edit::Update(b.clone()), Edit::Expect(b.clone()), Edit::Drop(b)] {
        let lost = commit(4, vec![Edit::Drop(a.clone()), stale]);
        assert_eq!(catalog.commit(&lost).await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(catalog.find(lost.id).await.unwrap(), None);
    }
    assert_eq!(catalog.find(won.id).await.unwrap(), Some(last));
    assert_eq!(catalog.last_commit().await.unwrap(), last);
    assert_eq!(named(&catalog, last, "a").await, Some(a));
}

#[tokio::test]
async fn no_object_is_left_without_its_namespace() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let a = create(&catalog, 1, "a").await;
    let drop_namespace = Edit::Drop(Object::default_namespace());
    assert!(catalog.commit(&commit(2, vec![drop_namespace.clone()])).await.is_err());
    catalog.commit(&commit(2, vec![drop_namespace, Edit::Drop(a.clone())])).await.unwrap();
    assert!(catalog.commit(&commit(3, vec![Edit::Create(table("b"))])).await.is_err());
    assert_eq!(catalog.last_state(a.id).await.unwrap(), Some(a));
}

#[tokio::test]
async fn garbage_waits_for_older_pins_and_a_reaped_pin_cannot_commit() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let a = create(&catalog, 1, "a").await;
    let (older, newer) = (PinId(uuid()), PinId(uuid()));
    assert_eq!(catalog.pin(older, "admin", 1, 100).await.unwrap(), a.version);
    catalog.commit(&Commit { garbage: vec![(a.id, None)], ..commit(2, vec![Edit::Drop(a)]) }).await.unwrap();
    catalog.pin(newer, "admin", 3, 900).await.unwrap();
    assert!(catalog.garbage(99).await.unwrap()[0].pinned);
    let garbage = catalog.garbage(100).await.unwrap().remove(0);
    assert_eq!((garbage.pinned, garbage.home.as_str()), (false, "warehouse/a"));
    let late = Commit { pin: Some(older), ..commit(101, vec![Edit::Create(table("b"))]) };
    assert_eq!(catalog.commit(&late).await.unwrap_err().kind(), ErrorKind::Conflict);
    catalog.forget_garbage(&garbage).await.unwrap();
    assert_eq!(catalog.garbage(100).await.unwrap(), []);
}

#[tokio::test]
async fn the_log_is_bounded_and_keeps_the_present_and_the_tombstones() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let (still, dropped) = (create(&catalog, 1, "still").await, create(&catalog, 2, "dropped").await);
    catalog.commit(&commit(3, vec![Edit::Drop(dropped.clone())])).await.unwrap();
    let mut busy = create(&catalog, 4, "busy").await;
    for day in 5..=256 {
        busy.version = catalog.commit(&commit(day * DAY, vec![Edit::Update(busy.clone())])).await.unwrap();
    }
    assert_eq!(catalog.log(busy.version).await.unwrap().len(), 91);
    assert_eq!(catalog.commit_at(100 * DAY).await.unwrap_err().kind(), ErrorKind::NotFound);
    let oldest = catalog.commit_at(166 * DAY).await.unwrap();
    assert_eq!(named(&catalog, oldest, "busy").await.unwrap().version, oldest);
    assert_eq!(named(&catalog, oldest, "still").await, Some(still));
    assert_eq!(catalog.last_state(dropped.id).await.unwrap(), Some(dropped));
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_openers_create_one_catalog() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let open_and_create = |i: i64| async move { create(&open(path).await, i, &format!("t{i}")).await };
    futures::future::join_all((0..8).map(open_and_create)).await;
    assert_eq!(open(path).await.all(CommitNumber::LATEST).await.unwrap().len(), 9);
}

#[tokio::test]
async fn a_lease_has_one_holder_and_a_former_one_cannot_commit() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let old = catalog.acquire_lease("work", "a", 0, 100).await.unwrap().unwrap();
    assert_eq!(catalog.acquire_lease("work", "b", 99, 200).await.unwrap(), None);
    let new = catalog.acquire_lease("work", "b", 100, 200).await.unwrap().unwrap();
    assert!(!catalog.renew_lease(&old, 900).await.unwrap());
    let under = |lease| Commit { lease: Some(lease), ..commit(101, vec![Edit::Create(table("a"))]) };
    assert_eq!(catalog.commit(&under(old)).await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(catalog.commit(&under(new.clone())).await.unwrap(), CommitNumber(1));
    catalog.release_lease(&new).await.unwrap();
    assert_eq!(catalog.acquire_lease("work", "a", 102, 200).await.unwrap().unwrap().fence, 3);
}
