//! What the door's user may do, and which folders vatn owns afterwards.

use vatn_lakes::hive::thrift::{Database, Fields, Table};
use vatn_storage::Location;
use vatn_table::{MAIN, Update};

use super::client::{Hive, assert_thrown, file_of, set_property, texts};
use super::{open_door, with_door};
use crate::sandbox::Sandbox;
use crate::serve::Serving;

#[test]
fn the_door_is_shut_until_it_is_given_an_address_and_a_user() {
    let sandbox = Sandbox::new();
    let serve =
        ["--lake=served", "serve", "--listen=0", "--pg-listen=off", "--flight-listen=off", "--hive-listen=0"];
    sandbox.vatn(&serve).failed(&["--hive-user"]);
    sandbox.vatn(&[&serve[..], &["--hive-user=nobody"][..]].concat()).failed(&["no user nobody"]);
    assert_eq!(Serving::start(&sandbox, &["--hive-user=admin"]).printed("hive"), None);
    sandbox.write("served/vatn.toml", "[server]\nhive_listen = '0'\nhive_user = 'admin'");
    let server = Serving::start(&sandbox, &[]);
    assert!(server.printed("hive").unwrap().starts_with("thrift://127.0.0.1:"));
}

#[test]
fn clients_have_the_users_privileges_whoever_they_say_they_are() {
    with_door(async |world, _| {
        world
            .sql("CREATE USER ana; CREATE TABLE db.t AS SELECT 1 AS v; CREATE TABLE db.hidden (v INT)")
            .await;
        let door = open_door(&world.served.lake, "ana").await;
        let mut hive = Hive::connect(&door, &world.served.lake).await;
        hive.call("set_ugi", texts(&["admin"]).with(2, &vec!["admin".to_owned()])).await.unwrap();
        assert!(!hive.names("get_all_databases", &[]).await.contains(&"db".to_owned()));
        assert_thrown(hive.call("get_table", texts(&["db", "t"])).await, 1, "SELECT");

        world.sql("GRANT SELECT ON db.t TO ana").await;
        assert_eq!(hive.names("get_all_tables", &["db"]).await, ["t"]);
        assert_thrown(hive.append("t", 2).await, 2, "INSERT");
        let place = hive.place("mine").await;
        let mine = hive.draft("mine", &place).await;
        assert_thrown(hive.create(&mine).await, 2, "CREATE");
        assert_thrown(hive.call("drop_table", texts(&["db", "t"])).await, 2, "DROP");

        world.sql("GRANT INSERT ON db.t TO ana").await;
        hive.append("t", 2).await.unwrap();
        assert_thrown(hive.edit("t", set_property("k", "v"), |_| {}).await, 2, "ALTER");
        assert_thrown(hive.edit("t", vec![Update::RemoveRef(MAIN.to_owned())], |_| {}).await, 2, "ALTER");

        world.sql("CREATE ROW POLICY few ON db.t TO ana USING (v = 1)").await;
        let refused = hive.call("get_table", texts(&["db", "t"])).await.unwrap_err();
        assert!(refused.0 == 1 && !refused.1.contains("metadata.json"), "{refused:?}");

        let audit =
            "SELECT DISTINCT kind, operation, outcome FROM system.audit WHERE door = 'hive' AND user = 'ana'
            AND address LIKE '127.0.0.1:%' AND operation IN ('HIVE CALL', 'HIVE COMMIT', 'HIVE DROP TABLE')";
        let expected =
            ["HIVE CALL succeeded", "HIVE COMMIT denied", "HIVE COMMIT succeeded", "HIVE DROP TABLE denied"];
        assert_eq!(world.sql(audit).await, expected.map(|line| format!("catalog {line}")));
        assert_eq!(world.sql("SELECT v FROM db.t").await, ["1", "2"]);
    });
}

#[test]
fn a_folder_in_the_databases_own_takes_no_privilege_if_it_is_free() {
    with_door(async |world, mut hive| {
        hive.make("t").await;
        // As Trino names it.
        let unique = format!("{}-{}", hive.place("u").await, "a".repeat(32));
        let record = hive.draft("u", &unique).await;
        hive.create(&record).await.unwrap();
        hive.append("u", 1).await.unwrap();
        assert_eq!(world.sql("INSERT INTO db.u VALUES (2); SELECT v FROM db.u").await, ["1", "2"]);

        world
            .sql("CREATE TABLE db.ours (v INT); CREATE TABLE db.gone (v INT); CREATE DATABASE db.nested")
            .await;
        let (ours, gone) = (hive.record("ours").await, hive.record("gone").await);
        world.sql("DROP TABLE db.gone; ALTER TABLE db.t RENAME TO db.renamed").await;
        let taken = [
            (hive.place("t").await, "unique-table-location"),
            (ours.storage.location.unwrap(), "another table"),
            (gone.storage.location.unwrap(), "another table"),
            (hive.place("nested").await, "a namespace"),
            (hive.place("deeper/down").await, "LOCATION"),
        ];
        for (place, words) in taken {
            let record = hive.draft("new", &place).await;
            assert_thrown(hive.create(&record).await, 2, words);
        }
        assert_eq!(hive.names("get_all_tables", &["db"]).await, ["ours", "renamed", "u"]);
    });
}

#[test]
fn any_other_place_takes_a_privilege_and_no_drop_deletes_a_file() {
    with_door(async |world, mut hive| {
        let outside = tempfile::tempdir().unwrap();
        let at = |name: &str| format!("file://{}/{name}", outside.path().display());
        let record = hive.draft("t", &at("t")).await;
        assert_thrown(hive.create(&record).await, 2, "LOCATION");
        hive.make("near").await;
        assert_thrown(
            hive.edit("near", set_property("write.data.path", &at("data")), |_| {}).await,
            2,
            "LOCATION",
        );
        assert_thrown(hive.edit("near", vec![Update::SetLocation(at("moved"))], |_| {}).await, 2, "LOCATION");

        world.sql("GRANT LOCATION ON LAKE TO etl; CREATE TABLE db.ours (v INT)").await;
        hive.create(&record).await.unwrap();
        hive.append("near", 1).await.unwrap();
        assert_thrown(
            hive.edit("near", vec![Update::SetLocation(at("t"))], |_| {}).await,
            2,
            "another table",
        );
        hive.edit("near", vec![Update::SetLocation(at("moved"))], |_| {}).await.unwrap();
        assert_eq!(world.sql("INSERT INTO db.near VALUES (2); SELECT v FROM db.near").await, ["1", "2"]);
        assert_thrown(
            hive.edit("ours", vec![Update::SetLocation(at("away"))], |_| {}).await,
            2,
            "leave its location",
        );

        hive.append("t", 5).await.unwrap();
        let last = hive.record("t").await;
        for name in ["t", "ours"] {
            let file = Location::parse(file_of(&hive.record(name).await)).unwrap();
            let deletes_data = true;
            hive.call("drop_table", texts(&["db", name]).with(3, &deletes_data)).await.unwrap();
            assert!(file.local_path().unwrap().exists());
        }

        // A file with a past is registered.
        let again = Table { name: "again".to_owned(), ..last };
        assert_thrown(hive.create(&again).await, 2, "REGISTER TABLE");
        world.sql("GRANT REGISTER TABLE ON LAKE TO etl").await;
        hive.create(&again).await.unwrap();
        assert_eq!(world.sql("SELECT v FROM db.again").await, ["5"]);
    });
}

#[test]
fn a_databases_location_takes_a_privilege_unless_the_client_made_it_up() {
    with_door(async |world, mut hive| {
        world.sql("GRANT CREATE ON LAKE TO etl").await;
        let (warehouse, outside) = (world.served.lake.warehouse().as_str(), tempfile::tempdir().unwrap());
        let at = |name: &str, location: String| {
            Fields::new()
                .with(1, &Database { name: name.to_owned(), location: Some(location), ..Database::default() })
        };
        for (name, location) in
            [("a", format!("{warehouse}/a.db")), ("b", "/user/hive/warehouse/b.db".to_owned())]
        {
            hive.call("create_database", at(name, location)).await.unwrap();
            let made: Database = hive.get("get_database", texts(&[name])).await;
            assert_eq!(made.location, Some(format!("{warehouse}/{name}")));
        }
        let elsewhere = outside.path().display().to_string();
        assert_thrown(hive.call("create_database", at("c", elsewhere.clone())).await, 2, "LOCATION");
        world.sql("GRANT LOCATION ON LAKE TO etl").await;
        hive.call("create_database", at("c", elsewhere.clone())).await.unwrap();
        let made: Database = hive.get("get_database", texts(&["c"])).await;
        assert_eq!(made.location, Some(format!("file://{elsewhere}")));
    });
}
