//! Swaps of a table's or view's metadata file.

use std::io::Write;
use std::sync::Arc;

use futures::future::{join, join_all};
use vatn_catalog::CommitNumber;
use vatn_engine::extend::Break;
use vatn_lakes::hive::iceberg_record::{METADATA_LOCATION, PREVIOUS_METADATA_LOCATION};
use vatn_lakes::hive::thrift::{EnvironmentContext, Fields, Parameters, Table};
use vatn_storage::Location;
use vatn_table::view::{ViewDefinition, ViewMetadata};
use vatn_table::{Field, MAIN, RefKind, Schema, SnapshotRef, TableMetadata, Type, Update};

use super::client::{Hive, Thrown, assert_modified, assert_thrown, file_of, set_property, texts};
use super::{World, with_door};

#[test]
fn a_client_and_vatn_take_turns_at_tables_that_either_has_made() {
    with_door(async |world, mut hive| {
        hive.make("theirs").await;
        world.sql("CREATE TABLE db.ours (v INT)").await;
        for name in ["theirs", "ours"] {
            hive.append(name, 1).await.unwrap();
            world.sql(&format!("INSERT INTO db.{name} VALUES (2)")).await;
            let sent = hive.propose_row(name, 3).await;
            hive.alter(name, &sent).await.unwrap();
            assert_eq!(world.sql(&format!("SELECT v FROM db.{name}")).await, ["1", "2", "3"]);
            let record = hive.record(name).await;
            assert_eq!(Location::parse(file_of(&record)), Location::parse(file_of(&sent)));
            assert_eq!((&*record.parameters["table_type"], &*record.parameters["numRows"]), ("ICEBERG", "3"));
            assert_eq!(record.storage.columns[0].type_name, "int");
        }
        let log = "SELECT operation, count(*) FROM system.commits WHERE principal = 'etl' GROUP BY 1";
        assert_eq!(world.sql(log).await, ["HIVE COMMIT 4", "HIVE CREATE TABLE 1"]);
    });
}

#[test]
fn a_commit_that_vatn_made_meanwhile_is_never_lost() {
    with_door(async |world, mut hive| {
        world.sql("CREATE TABLE db.t (v INT)").await;
        let late = hive.propose_row("t", 1).await;
        world.sql("INSERT INTO db.t VALUES (2)").await;
        assert_modified(hive.alter("t", &late).await);
        assert_modified(hive.call("alter_table", texts(&["db", "t"]).with(3, &late)).await);

        // With no lock, in Hive 2.3's spelling and then in Hive 4's.
        let mut bare = late.clone();
        let base = bare.parameters.remove(PREVIOUS_METADATA_LOCATION).unwrap();
        let properties = Parameters::from([
            (EnvironmentContext::EXPECTED_KEY.to_owned(), METADATA_LOCATION.to_owned()),
            (EnvironmentContext::EXPECTED_VALUE.to_owned(), base.clone()),
        ]);
        let context = EnvironmentContext { properties, ..EnvironmentContext::default() };
        let arguments = texts(&["db", "t"]).with(3, &bare).with(4, &context);
        assert_modified(hive.call("alter_table_with_environment_context", arguments).await);
        let request =
            texts(&["hive", "db", "t"]).with(4, &bare).with_text(10, METADATA_LOCATION).with_text(11, &base);
        assert_modified(hive.call("alter_table_req", Fields::new().with(1, &request)).await);
        assert_thrown(hive.alter("t", &bare).await, 2, PREVIOUS_METADATA_LOCATION);

        // A REPLACE TABLE that is tried again names the latest file, but was not built on it.
        let (mut replace, latest) = (late.clone(), hive.record("t").await);
        replace.parameters.insert(PREVIOUS_METADATA_LOCATION.to_owned(), file_of(&latest).to_owned());
        assert_modified(hive.alter("t", &replace).await);

        // A rename sends back a whole record too.
        world.sql("INSERT INTO db.t VALUES (3)").await;
        hive.alter("t", &Table { name: "u".to_owned(), ..latest }).await.unwrap();
        hive.append("u", 1).await.unwrap();
        assert_eq!(world.sql("SELECT v FROM db.u").await, ["1", "2", "3"]);
    });
}

#[test]
fn writers_that_take_no_lock_lose_and_double_nothing() {
    with_door(async |world, _| {
        world.sql("CREATE TABLE db.t (v INT)").await;
        let client = async |first: i32| {
            let mut hive = world.client().await;
            for value in first..first + 4 {
                while let Err(Thrown(_, message)) = hive.append("t", value).await {
                    assert!(message.contains(EnvironmentContext::MODIFIED), "{message}");
                }
            }
        };
        let own = async {
            for value in 12..16 {
                world.sql(&format!("INSERT INTO db.t VALUES ({value})")).await;
            }
        };
        join(join_all([client(0), client(4), client(8)]), own).await;
        assert_eq!(world.sql("SELECT count(*), count(DISTINCT v) FROM db.t").await, ["16 16"]);
    });
}

#[test]
fn a_call_that_is_sent_again_succeeds_and_changes_nothing() {
    with_door(async |world, mut hive| {
        let first = hive.make("t").await;
        hive.create(&first).await.unwrap();
        let sent = hive.propose_row("t", 1).await;
        for _ in 0..2 {
            hive.alter("t", &sent).await.unwrap();
        }
        world.sql("INSERT INTO db.t VALUES (2)").await;
        hive.alter("t", &sent).await.unwrap();
        hive.create(&first).await.unwrap();
        assert_eq!(world.sql("SELECT v FROM db.t").await, ["1", "2"]);

        let place = hive.place("t").await;
        let rival = hive.draft("t", &place).await;
        assert_thrown(hive.create(&rival).await, 1, "already exists");

        // Once the log has forgotten it, a conflict would make the client append the row again.
        world.sql("ALTER TABLE db.t SET TBLPROPERTIES ('write.metadata.previous-versions-max' = '1')").await;
        let Thrown(number, message) = hive.alter("t", &sent).await.unwrap_err();
        assert!(number == 2 && message.contains("does not go back"), "{message}");
        assert!(!message.contains(EnvironmentContext::MODIFIED), "{message}");
    });
}

#[test]
fn checks_refuse_a_clients_rows_and_columns() {
    with_door(async |world, mut hive| {
        world
            .sql("CREATE TABLE db.t (v INT); CREATE CHECK positive ON db.t EXPECT (v > 0) ON FAILURE REJECT")
            .await;
        assert_thrown(hive.append("t", -1).await, 2, "the check positive");
        hive.append("t", 1).await.unwrap();
        let mut without = Schema::new(vec![Field::optional("v", Type::Int), Field::optional("w", Type::Int)]);
        without.fields.remove(0);
        assert_thrown(
            hive.edit("t", vec![Update::SetSchema(without)], |_| {}).await,
            2,
            "would break the check",
        );
        assert_eq!(world.sql("SELECT v FROM db.t").await, ["1"]);
    });
}

#[test]
fn metadata_that_no_commit_could_make_is_refused() {
    with_door(async |world, mut hive| {
        world.sql("CREATE TABLE db.t AS SELECT 1 AS v").await;
        let before = hive.record("t").await;
        type Tamper = fn(&mut TableMetadata);
        let faults: [(Tamper, &str); 8] = [
            (|table| table.table_uuid = Default::default(), "UUID of another table"),
            (|table| table.last_sequence_number = 0, "last-sequence-number"),
            (|table| table.last_column_id.0 = 0, "last-column-id"),
            (|table| table.last_updated_ms = i64::MAX, "ahead of the server's clock"),
            (|table| Arc::make_mut(&mut table.schemas[0]).fields[0].name.push('x'), "schema 0 in place"),
            (|table| Arc::make_mut(&mut table.snapshots[0]).manifest_list = None, "in place"),
            (|table| drop(table.properties.insert("gc.enabled".into(), "perhaps".into())), "gc.enabled"),
            (
                |table| {
                    let mut invented = table.metadata_log[0].clone();
                    invented.metadata_file.push('x');
                    table.metadata_log.insert(0, invented);
                },
                "never had",
            ),
        ];
        for (tamper, words) in faults {
            assert_thrown(hive.edit("t", set_property("k", "v"), tamper).await, 2, words);
        }
        let mut sent = hive.propose(before.clone(), set_property("k", "v"), |_| {}).await;
        hive.put(file_of(&sent), b"{\"format-version\": ".to_vec()).await;
        assert_thrown(hive.alter("t", &sent).await, 2, "not Iceberg table metadata");
        for (ending, words) in
            [("-lost.metadata.json", "-lost.metadata.json"), (".txt", "not a metadata file")]
        {
            sent.parameters.insert(METADATA_LOCATION.to_owned(), format!("{}{ending}", file_of(&before)));
            assert_thrown(hive.alter("t", &sent).await, 2, words);
        }
        assert_eq!(hive.record("t").await, before);
    });
}

async fn last_break(world: &World) -> Option<Break> {
    let objects = world.served.lake.create_catalog().await.unwrap().all(CommitNumber::LATEST).await.unwrap();
    Break::last_of(objects.iter().find(|object| object.name == "t").unwrap())
}

#[test]
fn a_rollback_is_a_break_for_pipes_and_an_append_is_not() {
    with_door(async |world, mut hive| {
        world.sql("CREATE TABLE db.t AS SELECT 1 AS v").await;
        let record = hive.record("t").await;
        let first = hive.open(&record).await.metadata.head(MAIN).unwrap();
        hive.append("t", 2).await.unwrap();
        assert_eq!(last_break(world).await, None);
        let back = Update::SetRef(MAIN.to_owned(), SnapshotRef::new(first, RefKind::Branch));
        hive.edit("t", vec![back], |_| {}).await.unwrap();
        assert_eq!(last_break(world).await, Some(Break::WentTo(Some(first))));
        assert_eq!(world.sql("SELECT v FROM db.t").await, ["1"]);
    });
}

#[test]
fn old_metadata_files_go_only_from_a_folder_that_vatn_made() {
    with_door(async |world, mut hive| {
        hive.make("theirs").await;
        world.sql("CREATE TABLE db.ours (v INT)").await;
        let mut firsts = Vec::new();
        for name in ["theirs", "ours"] {
            firsts.push(Location::parse(file_of(&hive.record(name).await)).unwrap());
            hive.edit(name, set_property("write.metadata.previous-versions-max", "1"), |_| {}).await.unwrap();
            hive.append(name, 1).await.unwrap();
        }
        let exists = |file: &Location| file.local_path().unwrap().exists();
        // A pin may keep it until a later commit.
        for _ in 0..100 {
            if !exists(&firsts[1]) {
                break;
            }
            hive.append("ours", 1).await.unwrap();
        }
        assert_eq!((exists(&firsts[0]), exists(&firsts[1])), (true, false));
    });
}

/// Writes the view's next file, gzipped as Iceberg's Java library does.
async fn define(hive: &Hive, view: &mut ViewMetadata, record: &mut Table, number: i64) {
    let (sql, schema) = (format!("SELECT {number} AS v"), Schema::new(vec![Field::optional("v", Type::Int)]));
    view.define(
        ViewDefinition { sql, namespace: vec!["db".to_owned()], schema, query_columns: None },
        number,
    );
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&view.trimmed_json().unwrap()).unwrap();
    let file = format!("{}/metadata/{number:05}-a.gz.metadata.json", view.location);
    hive.put(&file, zipped.finish().unwrap()).await;
    let previous = record.parameters.insert(METADATA_LOCATION.to_owned(), file);
    record.parameters.extend(previous.map(|file| (PREVIOUS_METADATA_LOCATION.to_owned(), file)));
}

#[test]
fn views_are_made_replaced_renamed_and_dropped() {
    with_door(async |world, mut hive| {
        let mut view = ViewMetadata::new(world.served.lake.ambient().uuid(), &hive.place("w").await);
        let parameters = Parameters::from([("table_type".to_owned(), "ICEBERG-VIEW".to_owned())]);
        let mut record =
            Table { database: "db".to_owned(), name: "w".to_owned(), parameters, ..Table::default() };
        define(&hive, &mut view, &mut record, 1).await;
        hive.create(&record).await.unwrap();
        assert_eq!(world.sql("SELECT v FROM db.w").await, ["1"]);
        define(&hive, &mut view, &mut record, 2).await;
        hive.alter("w", &record).await.unwrap();
        assert_eq!(world.sql("SELECT v FROM db.w").await, ["2"]);

        world.sql("CREATE OR REPLACE VIEW db.w AS SELECT 7 AS v").await;
        define(&hive, &mut view, &mut record, 3).await;
        assert_modified(hive.alter("w", &record).await);
        let shown = hive.record("w").await;
        assert_eq!(shown.table_type.as_deref(), Some("VIRTUAL_VIEW"));
        assert_eq!(shown.view_original_text.as_deref(), Some("SELECT 7 AS v"));
        hive.alter("w", &Table { name: "x".to_owned(), ..shown }).await.unwrap();
        assert_eq!(hive.names("get_tables_by_type", &["db", "*", "VIRTUAL_VIEW"]).await, ["x"]);
        hive.call("drop_table", texts(&["db", "x"])).await.unwrap();
        assert_thrown(hive.call("drop_table", texts(&["db", "x"])).await, 1, "Table does not exist");
    });
}
