//! Migrating a metastore's tables, where they are and into the lake.

use vatn_cli::block_on;

use super::World;
use super::stand_in::Mishap;
use super::tables::PARQUET;
use crate::embedded::Asking;

/// With the managed table `t`, of one row.
async fn world() -> World {
    let mut world = World::new().await;
    let said = [("team", "maps"), ("numRows", "9"), ("external.table.purge", "true")];
    world.register("t", world.stored("t", PARQUET, &[("id", "int")]), &[], &said);
    world.write_parquet("t/0.parquet", "SELECT 1 AS id").await;
    world
}

impl World {
    fn names(&self) -> Vec<String> {
        self.state.lock().tables.keys().cloned().collect()
    }
}

#[test]
fn the_iceberg_table_takes_the_name_and_the_backup_no_longer_owns_the_files() {
    block_on(|| async {
        let mut world = world().await;
        assert_eq!(world.rows("CALL old.system.snapshot('db.t', 'db.trial')").await, ["1 1 0 1 1"]);
        assert_eq!(world.rows("CALL system.migrate('t')").await, ["1 1 0 1 1"]);
        assert_eq!(world.names(), ["t", "t_backup_", "trial"]);
        for (table, name, value) in [
            ("t", "table_type", Some("ICEBERG")),
            ("t", "team", Some("maps")),
            ("t", "numRows", Some("1")),
            ("t", "external.table.purge", Some("false")),
            ("t_backup_", "EXTERNAL", Some("TRUE")),
            ("t_backup_", "external.table.purge", None),
        ] {
            assert_eq!(world.parameter(table, name).as_deref(), value, "{table} {name}");
        }
        world.run("INSERT INTO t VALUES (2)").await;
        assert_eq!(world.rows("FROM t").await, ["1", "2"]);
        assert_eq!(world.rows("SELECT * FROM t_backup_ UNION ALL SELECT * FROM trial").await, ["1", "1"]);
    })
    .unwrap();
}

#[test]
fn dropping_the_backup_deletes_no_file() {
    block_on(|| async {
        let mut world = world().await;
        world.run("CALL system.migrate(table => 't', drop_backup => true)").await;
        let dropping = world.calls().into_iter().find(|call| call.name == "drop_table").unwrap();
        assert!(!dropping.body.need::<bool>(3).unwrap());
        assert_eq!(world.names(), ["t"]);
        assert_eq!(world.rows("FROM t").await, ["1"]);
    })
    .unwrap();
}

#[test]
fn a_step_that_fails_leaves_the_record_as_it_was() {
    block_on(|| async {
        let alter = "alter_table_with_environment_context";
        for (call, mishap) in
            [(alter, Mishap::Lost), (alter, Mishap::Unanswered), ("lock", Mishap::Misreported(1, "no"))]
        {
            let mut world = world().await;
            let before = world.state.lock().tables.clone();
            world.plan(call, mishap);
            world.fails("CALL system.migrate('t')", "cannot migrate t").await;
            assert_eq!(world.state.lock().tables, before, "{call}");
            assert_eq!(world.rows("FROM t").await, ["1"]);
        }
    })
    .unwrap();
}

#[test]
fn a_source_that_is_written_to_meanwhile_is_refused() {
    block_on(|| async {
        let mut world = world().await;
        let (first, second) = (world.path("t/0.parquet"), world.path("t/1.parquet"));
        // The database is asked for its location after the files have been listed.
        let write = move |_: &mut super::State| {
            std::fs::copy(first, second).unwrap();
        };
        let after_the_table = move |state: &mut super::State| {
            state.mishaps.insert("get_database", Mishap::After(Box::new(write)));
        };
        world.plan("get_table_req", Mishap::After(Box::new(after_the_table)));
        world.fails("CALL system.migrate('t')", "1.parquet has been added").await;
        assert_eq!(world.names(), ["t"]);
        assert_eq!(world.rows("CALL system.migrate('t')").await, ["2 2 0 2 2"]);
    })
    .unwrap();
}

#[test]
fn a_database_moves_into_the_lake_but_for_what_cannot_be_read() {
    block_on(|| async {
        let mut world = world().await;
        world.register(
            "acid",
            world.stored("acid", PARQUET, &[("id", "int")]),
            &[],
            &[("transactional", "true")],
        );
        let before = world.state.lock().tables.clone();
        let report =
            world.rows("CALL system.migrate(database => 'old.db', target_database => 'lake.sales')").await;
        assert!(report[0].starts_with("old.db.acid NULL failed") && report[0].contains("ACID"), "{report:?}");
        assert_eq!(report[1], "old.db.t lake.sales.t done 1 1 0 1 1 NULL");
        assert_eq!(world.state.lock().tables, before);
        assert_eq!(world.rows("FROM lake.sales.t").await, ["1"]);
    })
    .unwrap();
}
