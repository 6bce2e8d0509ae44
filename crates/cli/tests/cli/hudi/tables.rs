//! Columns, partitions, options, and a Hudi table in the lake's catalog.

use std::fs;

use serde_json::json;
use vatn_base::quote_text;

use super::files::{completion, instant, schema, upserts};
use super::{World, as_of, scan};
use crate::embedded::Asking;

#[tokio::test]
async fn a_table_of_the_lake_follows_its_timeline_and_cannot_be_written() {
    let mut world = World::new().await;
    let table = world.table(8, "a:1:x");
    let location = quote_text(table.folder.to_str().unwrap());
    world.run(&format!("CREATE TABLE t USING hudi LOCATION {location}")).await;
    table.append(2, &upserts(2, "a:2:y"));
    assert_eq!(
        world.rows("SELECT _hoodie_commit_time, v, city FROM t").await,
        [format!("{} y oslo", instant(2))]
    );
    assert_eq!(world.rows(&format!("SELECT v FROM t VERSION AS OF {}", instant(1))).await, ["x"]);
    assert_eq!(world.rows("SELECT v FROM t TIMESTAMP AS OF '2025-01-01 00:00:01.5'").await, ["x"]);
    let history = [1, 2].map(|n| format!("{} {} deltacommit UPSERT 1", instant(n), completion(n)));
    assert_eq!(world.rows("SELECT * FROM t.history").await, history);

    for sql in ["INSERT INTO t SELECT * FROM t", "UPDATE t SET v = 'z'", "DELETE FROM t", "OPTIMIZE t"] {
        let error = world.fails(sql, "writing to a Hudi table is not supported").await;
        assert!(error.hint().unwrap().contains("system.migrate"), "{error}");
    }
    let nowhere = quote_text(table.folder.with_file_name("none").to_str().unwrap());
    world
        .fails(&format!("CREATE TABLE u (id INT) USING hudi LOCATION {nowhere}"), "making a Hudi table")
        .await;
    world.fails(&format!("SELECT * FROM hudi_scan({nowhere})"), "there is no Hudi table at").await;
    world.run("DROP TABLE t").await;
    assert_eq!(world.read(&table, "").await, "a:2:y");
}

#[tokio::test]
async fn a_new_column_is_null_in_older_files_and_absent_from_older_versions() {
    let mut world = World::new().await;
    let mut table = world.table(6, "a:1:x b:1:x");
    table.append(2, &upserts(2, "a:2:y"));
    table.schema = schema(&["note", "id", "ts", "v", "city"]);
    table.commit(3, &[table.base("rome/b", 3, "c:1:x")]);
    // As a commit that only deletes does.
    table.schema = String::new();
    table.commit(4, &[]);
    let rows = world.rows(&format!("SELECT id, v, note FROM {}", scan(&table, ""))).await;
    assert_eq!(rows, ["a y NULL", "b x NULL", "c x NULL"]);
    world.fails(&format!("SELECT note FROM {}", scan(&table, &as_of(2))), "note").await;
}

#[tokio::test]
async fn whole_numbers_are_read_as_the_text_or_the_doubles_that_they_have_become() {
    let mut world = World::new().await;
    for (ty, expected) in [("string", "a 7!"), ("double", "a 7.0!")] {
        let mut table = world.table(8, "a:7:x");
        table.schema = table.schema.replace("long", ty);
        table.commit(2, &[]);
        let sql = format!("SELECT id, concat(CAST(ts AS STRING), '!') FROM {}", scan(&table, ""));
        assert_eq!(world.rows(&sql).await, [expected]);
    }
}

#[tokio::test]
async fn logs_count_towards_the_memory_limit() {
    let mut world = World::new().await;
    let table = world.table(8, "a:1:x");
    table.append(2, &upserts(2, &format!("a:2:{}", "y".repeat(8 << 20))));
    let sql = format!("SELECT ts FROM {}", scan(&table, ""));
    assert_eq!(world.rows(&sql).await, ["2"]);
    world.run("SET memory_limit = '16MB'").await;
    world.fails(&sql, "merging the logs of a Hudi file group needs").await;
}

#[tokio::test]
async fn a_name_that_has_changed_its_meaning_is_refused() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    let evolve = |id: i32, name: &str| {
        let versions = [(id, name), (1, "v")].map(|(id, name)| json!({"fields": [{"id": id, "name": name}]}));
        let path = format!(".hoodie/.schema/{}.schemacommit", instant(2));
        table.write(&path, json!({"schemas": versions}).to_string().as_bytes());
    };
    evolve(2, "added");
    assert_eq!(world.read(&table, "").await, "a:1:x");
    evolve(1, "w");
    world.refuses(&table, "", "a renamed column").await;
    evolve(2, "v");
    world.refuses(&table, "", "dropped and added again").await;
}

#[tokio::test]
async fn pruning_skips_only_partitions_that_cannot_match() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    let writes = [
        table.base("no/oslo/b", 2, "b:1:x"),
        table.base("no/c", 2, "c:1:x"),
        table.base("__HIVE_DEFAULT_PARTITION__/d", 2, "d:1:x"),
        table.base("rome/e", 2, "e:1:x"),
    ];
    table.commit(2, &writes);
    let ids = |condition: &str| format!("SELECT id FROM {} WHERE {condition}", scan(&table, ""));
    assert_eq!(world.rows(&ids("city = 'no/oslo'")).await, ["b"]);
    assert_eq!(world.rows(&ids("city = 'no'")).await, ["c"]);
    assert_eq!(world.rows(&ids("city > 'no'")).await, ["a", "b", "e"]);
    assert_eq!(world.rows(&ids("city IS NULL")).await, ["d"]);
    fs::remove_dir_all(table.folder.join("city=rome")).unwrap();
    assert_eq!(world.rows(&ids("city = 'oslo'")).await, ["a"]);
    world.fails(&ids("city = 'rome'"), "lacks the file").await;
    let source = quote_text(&format!("`hudi`.`{}`", table.folder.display()));
    let call = format!("CALL system.snapshot({source}, 'trial', ignore_missing_files => true)");
    world.fails(&call, "ignore_missing_files does not apply to a Hudi table").await;
}

#[tokio::test]
async fn a_folder_gives_the_value_only_if_the_key_generator_copies_it() {
    let mut world = World::new().await;
    let table = world.empty(6);
    table.commit(1, &[table.base("a%2Fb/a", 1, "a:1:x")]);
    let (sql, escaped) = (
        format!("SELECT city FROM {}", scan(&table, "")),
        "hoodie.datasource.write.partitionpath.urlencode=true",
    );
    table.configure(&[escaped]);
    assert_eq!(world.rows(&sql).await, ["a/b"]);
    let by_time = "hoodie.table.keygenerator.class=org.apache.hudi.keygen.TimestampBasedKeyGenerator";
    table.configure(&[escaped, by_time]);
    assert_eq!(world.rows(&sql).await, ["a%2Fb"]);
    table.configure(&[by_time, "hoodie.datasource.write.drop.partition.columns=true"]);
    world.fails(&sql, "neither the files nor their paths hold city").await;
}

#[tokio::test]
async fn a_table_with_no_commit_has_the_columns_that_it_was_made_with() {
    let mut world = World::new().await;
    let table = world.empty(9);
    world.refuses(&table, "", "has no columns yet").await;
    table.configure(&[format!("hoodie.table.create.schema={}", table.schema.replace(':', "\\:")).as_str()]);
    table.base("oslo/a", 1, "a:1:pending");
    assert_eq!(world.read(&table, "").await, "");
}

#[tokio::test]
async fn other_kinds_of_table_and_wrong_options_are_refused_by_name() {
    let mut world = World::new().await;
    let table = world.table(6, "a:1:x");
    for (options, part) in [
        ("as_of => '1'", "has no option as_of"),
        ("query_type => 'cdc'", "the query_type cdc is not supported"),
        ("version => 3", "3 is not a Hudi instant"),
        ("version => '20251301000000000'", "is not a Hudi instant"),
        ("start_instant => 'earliest'", "are for incremental queries"),
        ("query_type => 'incremental'", "needs start_instant"),
        (
            "query_type => 'incremental', start_instant => '2025-02-01', end_instant => '2025-01-01'",
            "is before",
        ),
        (
            "query_type => 'incremental', start_instant => 'earliest', timestamp => '2025-02-01'",
            "give end_instant",
        ),
    ] {
        world.refuses(&table, options, part).await;
    }
    for (property, part) in [
        ("hoodie.table.version=5", "table version 5 is not supported"),
        ("hoodie.table.version=10", "table version 10 is not supported"),
        ("hoodie.table.version=", "lacks the table's name or version"),
        ("hoodie.table.base.file.format=ORC", "hoodie.table.base.file.format = ORC"),
        ("hoodie.bootstrap.base.path=s3\\://old", "s3://old"),
    ] {
        table.configure(&[property]);
        world.refuses(&table, "", part).await;
    }
}
