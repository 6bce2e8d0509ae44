//! Columns and rows that must not land, and shards.

use vatn_cli::block_on;

use super::world::name;
use super::{Scene, files_under};
use crate::embedded::Asking;

const HIDING: &str = ", 'omit.users' = 'ssn', 'transform.users.email' = 'length(email)', \
    'transform.users.id' = 'md5(id)', 'filter.users' = 'region = ''EU''', 'table.write.parquet.compression-codec' = 'uncompressed'";

#[test]
fn hidden_values_never_land_and_a_row_that_leaves_the_filter_is_deleted() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("users", "id email ssn region");
        scene.world().insert("users", "SECRET1 SECRET@a SECRET EU, SECRET2 SECRET@bb SECRET SECRET").commit();
        scene.create(HIDING).await;
        scene.run("RUN PIPE p").await;
        let query = "SELECT id = md5('SECRET1'), email, region FROM ods.users";
        assert_eq!(scene.rows(query).await, ["true 8 EU"]);
        scene.world().update("users", "SECRET1", "SECRET3 SECRET@a SECRET SECRET").commit();
        scene.world().update("users", "SECRET2", "SECRET1 SECRET@bb SECRET EU").commit();
        scene.run("RUN PIPE p").await;
        assert_eq!(scene.rows(query).await, ["true 9 EU"]);
        scene.world().update("users", "SECRET1", "SECRET1 SECRET@bb SECRET SECRET").commit();
        scene.run("RUN PIPE p").await;
        assert!(scene.rows(query).await.is_empty());

        scene.world().update("users", "SECRET1", "SECRET1 SECRET@c SECRET EU").commit();
        scene.run("ALTER PIPE p SET ('transform.users.email' = 'CAST(email AS INT)')").await;
        let error = scene.fails("RUN PIPE p", "the transform of email of public.users fails on a row").await;
        assert!(!error.to_string().contains("SECRET"), "{error}");
        scene.lake.close().await;
        for file in files_under(&scene.folder.path().join("lake")) {
            let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).replace("md5('SECRET1')", "");
            assert!(!text.replace("md5(''SECRET1'')", "").contains("SECRET"), "{}", file.display());
        }
    })
    .unwrap();
}

#[test]
fn a_renamed_column_or_table_does_not_slip_past_its_rule() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("users", "id:int ssn").insert("users", "1 secret").commit();
        scene.create(", 'omit.public.users' = 'ssn'").await;
        scene.run("RUN PIPE p").await;
        scene.world().set_column("users", 1, "social").insert("users", "2 secret").commit();
        scene.fails("RUN PIPE p", "social may be its new name").await;
        scene.run("ALTER PIPE p SET ('omit.public.users' = 'social'); RUN PIPE p").await;
        assert_eq!(scene.rows("SELECT * FROM ods.users").await, ["1", "2"]);
        scene.world().tables.remove(&name("users"));
        scene.world().create("people", "id:int social").commit();
        scene.fails("RUN PIPE p", "the option omit.public.users names public.users, which is none").await;
    })
    .unwrap();
}

#[test]
fn a_row_that_enters_the_filter_without_its_large_value_is_copied() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("a", "id:int v:int body").insert("a", "1 0 hidden, 2 1 shown").commit();
        scene.create(", 'filter.a' = 'v > 0', 'transform.a.body' = 'upper(body)'").await;
        scene.run("RUN PIPE p").await;
        scene.world().update("a", "2", "2 2 shown").update("a", "1", "1 -1 hidden").commit();
        assert!(scene.catch_up(&[]).await.is_empty());
        scene.world().update("a", "1", "1 3 hidden").commit();
        assert_eq!(scene.catch_up(&[]).await, ["a"]);
        assert_eq!(scene.rows("SELECT * FROM ods.a").await, ["1 3 HIDDEN", "2 2 SHOWN"]);
    })
    .unwrap();
}

#[test]
fn shards_merge_into_one_table_and_each_is_truncated_and_copied_alone() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("s1.orders", "id:int v:int").create("s2.orders", "id:long v:int note");
        scene.world().insert("s1.orders", "1 1, 2 1").insert("s2.orders", "1 2 x").commit();
        scene.fails(&Scene::creating(""), "s1.orders and s2.orders would both be the table orders").await;
        scene.create(", 'merge.s*.orders' = '{table}'").await;
        scene.run("RUN PIPE p").await;
        let query = "SELECT _source_table, id, v, note FROM ods.orders";
        assert_eq!(scene.rows(query).await, ["s1.orders 1 1 NULL", "s1.orders 2 1 NULL", "s2.orders 1 2 x"]);
        scene
            .world()
            .update("s2.orders", "1", "1 3 y")
            .truncate("s1.orders")
            .insert("s1.orders", "5 5")
            .commit();
        assert!(scene.catch_up(&[]).await.is_empty());
        scene.world().create("s3.orders", "id:int v:int").insert("s3.orders", "1 9").commit();
        scene.run("ALTER PIPE p RESYNC TABLE s1.orders").await;
        scene.catch_up(&[]).await;
        assert_eq!(scene.world().reads.len(), 2);
        assert_eq!(scene.rows(query).await, ["s1.orders 5 5 NULL", "s2.orders 1 3 y", "s3.orders 1 9 NULL"]);
        scene.world().create("s4.orders", "id:int v:text").commit();
        scene.fails("RUN PIPE p", "its column v is STRING, and theirs is INT").await;
    })
    .unwrap();
}

#[test]
fn wrong_options_are_refused_before_anything_is_made() {
    block_on(|| async {
        let mut scene = Scene::new().await;
        scene.world().create("a", "id:int email").commit();
        for (options, told) in [
            ("'mode' = 'live'", "it is snapshot, incremental or cdc"),
            ("'conections' = '2'", "did you mean connections?"),
            ("'on_error' = 'fail'", "has no option on_error"),
            ("'connections' = '0'", "a number from 1 to 64"),
            ("'exclude' = 'a'", "no table of the catalog shop matches *.*"),
            ("'exclude' = 'a,,b'", "a name is missing"),
            ("'cursor' = 'id'", "needs the mode incremental"),
            ("'omit.b' = 'email'", "names *.b, which is none of the pipe's tables"),
            ("'omit.a' = 'emial'", "public.a has no column emial"),
            ("'omit.a' = 'id'", "id is part of the key"),
            ("'transform.a' = 'md5(email)'", "it names a table and a column"),
            ("'transform.a.id' = 'email'", "from itself and the key alone"),
            ("'transform.a.email' = 'uuid()'", "the same result each time"),
            ("'filter.a' = 'id > year(current_date)'", "the same result each time"),
            ("'filter.a' = 'nothing = 1'", "cannot use the filter of public.a"),
            ("'partition_by.a' = 'nothing'", "cannot make a table for public.a"),
            ("'mode' = 'incremental'", "public.a has no cursor"),
            ("'mode' = 'incremental', 'cursor' = 'id', 'overlap' = '5m'", "must be a whole number"),
        ] {
            scene.fails(&Scene::creating(&format!(", {options}")), told).await;
        }
        scene.fails("CREATE PIPE p INTO ods FROM CATALOG shop", "the option tables is missing").await;
        scene
            .fails(
                &format!("{} AS SELECT 1 FROM source", Scene::creating("")),
                "a query in a pipe from a catalog",
            )
            .await;
        assert_eq!(scene.rows("SHOW DATABASES").await, ["default"]);
        scene.create("").await;
        let shown = scene.rows("SHOW CREATE PIPE p").await.concat();
        assert_eq!(shown, "CREATE PIPE p INTO ods FROM CATALOG shop WITH (\n  'tables' = '*.*'\n)");
        scene.fails("ALTER PIPE p SET ('mode' = 'snapshot')", "the option mode cannot be changed").await;
        scene.fails("REPLAY REJECTS FOR PIPE p", "has no rejects").await;
    })
    .unwrap();
}
