//! Locks, which all servers of a lake share.

use vatn_base::Ambient;
use vatn_lakes::hive::thrift::{Fields, LockComponent, LockRequest, LockResponse, ShownLock};

use super::client::{Hive, assert_modified, assert_thrown, texts};
use super::{open_door, with_door_at};

const START_MS: i64 = 1_750_000_000_000;

fn request(table: &str, agent: &str, lock_type: i32) -> Fields {
    let (database, table) = ("db".to_owned(), Some(table.to_owned()));
    let part =
        LockComponent { lock_type, level: LockComponent::TABLE, database, table, ..Default::default() };
    let request = LockRequest { components: vec![part], agent: Some(agent.to_owned()), ..Default::default() };
    Fields::new().with(1, &request)
}

fn about(id: i64) -> Fields {
    Fields::new().with(1, &Fields::new().with(1, &id))
}

async fn lock(hive: &mut Hive, table: &str, agent: &str) -> LockResponse {
    hive.get("lock", request(table, agent, LockComponent::EXCLUSIVE)).await
}

async fn state(hive: &mut Hive, id: i64) -> i32 {
    hive.get::<LockResponse>("check_lock", about(id)).await.state
}

#[test]
fn a_lock_holds_across_servers_until_it_is_released_or_lapses() {
    with_door_at(Ambient::simulated(1, START_MS), async |world, mut one| {
        let lake = &world.served.lake;
        let second = open_door(lake, "etl").await;
        let mut other = Hive::connect(&second, lake).await;
        let held = lock(&mut one, "t", "first").await;
        let waiting = lock(&mut other, "T", "second").await;
        assert_eq!((held.state, waiting.state), (LockResponse::ACQUIRED, LockResponse::WAITING));
        assert_eq!(lock(&mut other, "u", "third").await.state, LockResponse::ACQUIRED);

        // A client whose answer was lost finds its lock, or asks again.
        let shown: Fields = other.get("show_locks", Fields::new().with(1, &texts(&["db", "t"]))).await;
        let shown: Vec<ShownLock> = shown.need(1).unwrap();
        assert_eq!((shown.len(), shown[0].id, shown[0].agent.as_deref()), (1, held.id, Some("first")));
        assert_eq!(lock(&mut other, "t", "first").await, held);

        other.call("unlock", about(held.id)).await.unwrap();
        assert_thrown(one.call("check_lock", about(held.id)).await, 3, "not held");
        assert_eq!(state(&mut one, waiting.id).await, LockResponse::ACQUIRED);

        lake.ambient().set_time(START_MS + 50_000);
        other.call("heartbeat", about(waiting.id)).await.unwrap();
        lake.ambient().set_time(START_MS + 100_000);
        let next = lock(&mut one, "t", "fourth").await;
        assert_eq!(next.state, LockResponse::WAITING);
        lake.ambient().set_time(START_MS + 111_000);
        assert_eq!(state(&mut one, next.id).await, LockResponse::ACQUIRED);
        assert_thrown(other.call("heartbeat", about(waiting.id)).await, 1, "not held");
        other.call("unlock", about(waiting.id)).await.unwrap();
        one.call("heartbeat", about(next.id)).await.unwrap();

        let shared_read = 1;
        assert_thrown(
            one.call("lock", request("t", "fifth", shared_read)).await,
            -6,
            "only an exclusive lock",
        );
        assert_thrown(one.call("check_lock", about(-5)).await, 3, "not held");
    });
}

#[test]
fn vatns_writers_wait_for_no_lock() {
    with_door_at(Ambient::simulated(2, START_MS), async |world, mut hive| {
        world.sql("CREATE TABLE db.t (v INT)").await;
        assert_eq!(lock(&mut hive, "t", "first").await.state, LockResponse::ACQUIRED);
        let late = hive.propose_row("t", 1).await;
        world.sql("INSERT INTO db.t VALUES (2)").await;
        assert_modified(hive.alter("t", &late).await);
        assert_eq!(world.sql("SELECT v FROM db.t").await, ["2"]);
    });
}
