//! Positions move with a commit, once, and their history is bounded.

use vatn_base::Result;
use vatn_catalog::{Move, pipe_lease};

use super::*;

fn step(owner: ObjectId, key: &str, old: Option<&str>, new: Option<&str>) -> Move {
    Move { owner, key: key.into(), old: old.map(Into::into), new: new.map(Into::into), expires_ms: None }
}

pub async fn set(
    catalog: &Catalog,
    owner: ObjectId,
    key: &str,
    old: Option<&str>,
    new: Option<&str>,
) -> Result<CommitNumber> {
    catalog.commit(&Commit { moves: vec![step(owner, key, old, new)], ..commit(1, vec![]) }).await
}

pub async fn at(catalog: &Catalog, at: CommitNumber, owner: ObjectId) -> Vec<String> {
    let positions = catalog.positions(at, owner).await.unwrap();
    positions.into_iter().map(|position| format!("{}={}", position.key, position.value)).collect()
}

pub async fn create_pipe(catalog: &Catalog) -> Object {
    let pipe = Object::new(ObjectId(uuid()), Kind::Pipe, ObjectId::ROOT, "p", "admin");
    let version = catalog.commit(&commit(1, vec![Edit::Create(pipe.clone())])).await.unwrap();
    Object { version, ..pipe }
}

#[tokio::test]
async fn a_position_moves_only_from_the_value_that_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let id = create_pipe(&catalog).await.id;
    let first = set(&catalog, id, "0", None, Some("5")).await.unwrap();
    for (old, new) in [(None, Some("7")), (Some("4"), Some("7")), (Some("4"), None), (None, None)] {
        let moves = vec![step(id, "1", None, Some("1")), step(id, "0", old, new)];
        let stale = Commit { moves, ..commit(2, vec![Edit::Create(table("rows"))]) };
        assert_eq!(catalog.commit(&stale).await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    assert_eq!(named(&catalog, CommitNumber::LATEST, "rows").await, None);
    let second = set(&catalog, id, "0", Some("5"), Some("7")).await.unwrap();
    let third = set(&catalog, id, "0", Some("7"), None).await.unwrap();
    assert_eq!(at(&catalog, first, id).await, ["0=5"]);
    assert_eq!(at(&catalog, second, id).await, ["0=7"]);
    assert!(at(&catalog, third, id).await.is_empty());
    let long = set(&catalog, id, &"x".repeat(2_001), None, Some("1")).await;
    assert_eq!(long.unwrap_err().kind(), ErrorKind::Limit);
}

#[tokio::test]
async fn old_and_expired_positions_are_forgotten_and_present_ones_never() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let (id, dropped) = (create_pipe(&catalog).await.id, create(&catalog, 1, "dropped").await);
    let mut moves: Vec<_> =
        (0..450).map(|file| step(dropped.id, &file.to_string(), None, Some("1"))).collect();
    moves.push(Move { expires_ms: Some(DAY), ..step(id, "key", None, Some("seen")) });
    let first = catalog.commit(&Commit { moves, ..commit(1, vec![]) }).await.unwrap();
    assert_eq!(at(&catalog, first, dropped.id).await.len(), 450);
    set(&catalog, id, "0", None, Some("5")).await.unwrap();
    let moved = set(&catalog, id, "0", Some("5"), Some("7")).await.unwrap();
    catalog.commit(&commit(2, vec![Edit::Drop(dropped.clone())])).await.unwrap();
    for _ in 0..256 {
        catalog.commit(&commit(100 * DAY, vec![])).await.unwrap();
    }
    assert_eq!(at(&catalog, CommitNumber::LATEST, id).await, ["0=7"]);
    assert_eq!(catalog.positions_known_from(id).await.map(|known| known >= moved), Ok(true));
    assert!(at(&catalog, CommitNumber(moved.0 - 1), id).await.is_empty());
    assert!(at(&catalog, first, dropped.id).await.is_empty());
}

#[tokio::test]
async fn a_busy_owner_keeps_a_bounded_history() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let id = create_pipe(&catalog).await.id;
    let first = set(&catalog, id, "0", None, Some("0")).await.unwrap();
    let mut last = first;
    for value in 0..3 {
        let (old, new) = (value.to_string(), (value + 1).to_string());
        last = set(&catalog, id, "0", Some(&old), Some(&new)).await.unwrap();
    }
    // Stands in for a long life.
    let many = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000) \
        INSERT INTO positions SELECT owner_id, 'old' || i, 1, 0, '', NULL FROM n, position_owners; \
        UPDATE position_owners SET past_values = 210000";
    sqlx::Executor::execute(&mut formats::raw(folder.path()).await, many).await.unwrap();
    set(&catalog, id, "0", Some("3"), Some("4")).await.unwrap();
    assert_eq!(catalog.positions_known_from(id).await, Ok(CommitNumber(first.0 + 1)));
    assert!(at(&catalog, CommitNumber::START, id).await.is_empty());
    assert_eq!(at(&catalog, last, id).await, ["0=3"]);
}

#[tokio::test]
async fn a_lease_that_is_taken_over_fences_its_holder_out() {
    let folder = tempfile::tempdir().unwrap();
    let catalog = open(folder.path()).await;
    let pipe = create_pipe(&catalog).await;
    let stale = catalog.acquire_lease(&pipe_lease(pipe.id), "a", 1, 100).await.unwrap().unwrap();
    let fresh = catalog.take_over(&stale, "b", 100).await.unwrap().unwrap();
    assert_eq!(catalog.take_over(&stale, "c", 100).await, Ok(None));
    let under = |lease| Commit {
        lease: Some(lease),
        moves: vec![step(pipe.id, "0", None, Some("5"))],
        ..commit(2, vec![])
    };
    assert_eq!(catalog.commit(&under(stale)).await.unwrap_err().kind(), ErrorKind::Cancelled);
    catalog.commit(&under(fresh)).await.unwrap();

    catalog.commit(&commit(3, vec![Edit::Drop(pipe.clone())])).await.unwrap();
    assert!(at(&catalog, CommitNumber::LATEST, pipe.id).await.is_empty());
    assert_eq!(catalog.claim_on(&pipe_lease(pipe.id)).await, Ok(None));
    assert_eq!(catalog.pipe_statuses().await, Ok(vec![]));
}
