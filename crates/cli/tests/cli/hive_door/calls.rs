//! The calls of each release of Hive's client, and those that are refused.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use vatn_lakes::hive::thrift::{Database, FieldSchema, Fields, Parameters, Table, TableMeta};

use super::client::{assert_thrown, file_of, texts};
use super::with_door;
use crate::embedded::{self, Asking};

/// The arguments of one of Hive 4's calls.
fn request(fields: &Fields) -> Fields {
    Fields::new().with(1, fields)
}

#[test]
fn databases_are_made_changed_and_dropped() {
    with_door(async |world, mut hive| {
        world.sql("GRANT CREATE ON LAKE TO etl; CREATE DATABASE db.nested").await;
        let parameters = Parameters::from([("a".to_owned(), "1".to_owned())]);
        let new = request(&texts(&["Sales", "What was sold"]).with(4, &parameters));
        hive.call("create_database_req", new.clone()).await.unwrap();
        assert_thrown(hive.call("create_database_req", new).await, 1, "already exists");
        assert_eq!(hive.names("get_databases", &["@hive#sa*|db"]).await, ["db", "Sales"]);
        assert_eq!(
            hive.names("get_databases", &["@hive#"]).await,
            hive.names("get_all_databases", &[]).await
        );

        // Its location comes back as it was shown, which takes no privilege.
        let mut sales: Database = hive.get("get_database", texts(&["@hive#sales"])).await;
        assert_eq!((sales.description.as_deref(), &sales.parameters), (Some("What was sold"), &parameters));
        (sales.description, sales.parameters) = (None, Parameters::from([("b".to_owned(), "2".to_owned())]));
        hive.call("alter_database", texts(&["sales"]).with(2, &sales)).await.unwrap();
        assert_eq!(hive.get::<Database>("get_database_req", request(&texts(&["sales"]))).await, sales);
        sales.name = "other".to_owned();
        assert_thrown(hive.call("alter_database", texts(&["sales"]).with(2, &sales)).await, 1, "renaming");

        world.sql("CREATE TABLE sales.t (v INT)").await;
        let cascade = texts(&["sales"]).with(2, &true).with(3, &true);
        assert_thrown(hive.call("drop_database", cascade.clone()).await, 2, "not empty");
        hive.call("drop_table_req", request(&texts(&["hive", "sales", "t"]))).await.unwrap();
        hive.call("drop_database", cascade.clone()).await.unwrap();
        assert_thrown(hive.call("drop_database", cascade).await, 1, "does not exist");
        hive.call("drop_database_req", request(&texts(&["sales"]).with(3, &true))).await.unwrap();
        assert_thrown(hive.call("get_database", texts(&["sales"])).await, 1, "does not exist");
        assert_thrown(
            hive.call("get_database", texts(&["@spark#db"])).await,
            2,
            "\"spark\" is not supported",
        );
    });
}

#[test]
fn tables_are_listed_in_every_way_that_clients_ask() {
    with_door(async |world, mut hive| {
        world.sql("CREATE TABLE db.one (v INT); CREATE TABLE db.two (v INT); CREATE VIEW db.three AS SELECT 1 AS v").await;
        assert_eq!(hive.names("get_all_tables", &["@hive#db"]).await, ["one", "three", "two"]);
        assert_eq!(hive.names("get_tables", &["db", "T.*"]).await, ["three", "two"]);
        assert!(hive.names("get_tables", &["db", "(one"]).await.is_empty());
        assert!(hive.names("get_all_tables", &["none"]).await.is_empty());

        let (by_filter, iceberg) =
            ("get_table_names_by_filter", r#"hive_filter_field_params__table_type like "ICEBERG""#);
        assert_eq!(hive.names(by_filter, &["db", iceberg]).await, ["one", "two"]);
        assert_eq!(
            hive.get::<Vec<String>>(by_filter, texts(&["db", iceberg]).with(3, &1_i16)).await,
            ["one"]
        );
        let either = r#"hive_filter_field_params__presto_view = "true" OR hive_filter_field_params__table_type = "iceberg-view""#;
        assert_eq!(hive.names(by_filter, &["db", either]).await, ["three"]);
        assert_thrown(hive.call(by_filter, texts(&["none", iceberg])).await, 3, "does not exist");
        assert_thrown(
            hive.call(by_filter, texts(&["db", "hive_filter_field_owner__ = \"x\""])).await,
            1,
            "filter",
        );

        let named = texts(&["db"]).with(2, &["THREE", "two", "none"].map(str::to_owned).to_vec());
        let records: Vec<Table> = hive.get("get_table_objects_by_name", named.clone()).await;
        let kinds: Vec<_> = records.iter().map(|record| record.parameters["table_type"].as_str()).collect();
        assert_eq!(kinds, ["ICEBERG-VIEW", "ICEBERG"]);
        let result: Fields = hive.get("get_table_objects_by_name_req", request(&named)).await;
        assert_eq!(result.need::<Vec<Table>>(1).unwrap(), records);
        let views = texts(&["*", "*"]).with(3, &vec!["VIRTUAL_VIEW".to_owned()]);
        let views: Vec<TableMeta> = hive.get("get_table_meta", views).await;
        assert_eq!((views.len(), &*views[0].database, &*views[0].name), (1, "db", "three"));

        let result: Fields = hive.get("get_table_req", request(&texts(&["db", "one"]))).await;
        assert_eq!(result.need::<Table>(1).unwrap(), hive.record("one").await);
        assert_thrown(
            hive.call("get_table_req", request(&texts(&["db", "none"]))).await,
            2,
            "does not exist",
        );
        assert_thrown(hive.call("get_table", texts(&["none", "one"])).await, 2, "does not exist");
    });
}

#[test]
fn what_is_not_iceberg_is_refused_by_name() {
    with_door(async |world, mut hive| {
        let place = hive.place("t").await;
        let mut record = hive.draft("t", &place).await;
        let key = request(&Fields::new().with(1, &record).with(3, &vec![texts(&["db", "t", "v"])]));
        assert_thrown(hive.call("create_table_req", key).await, 2, "constraints");
        hive.call("create_table_req", request(&Fields::new().with(1, &record))).await.unwrap();
        (record.name, record.parameters) = ("plain".to_owned(), Parameters::new());
        assert_thrown(hive.create(&record).await, 2, "db.plain is not an Iceberg table");

        let outside = tempfile::tempdir().unwrap();
        let location = outside.path().display();
        world
            .sql(&format!("CREATE EXTERNAL TABLE db.files (v INT) STORED AS PARQUET LOCATION '{location}'"))
            .await;
        assert_thrown(hive.call("get_table", texts(&["db", "files"])).await, 1, "external table");
        assert_eq!(hive.names("get_all_tables", &["db"]).await, ["t"]);

        let given = hive.record("t").await;
        let mut sent = given.clone();
        sent.parameters.insert("comment".to_owned(), "As Trino sends it".to_owned());
        hive.alter("t", &sent).await.unwrap();
        sent.storage.columns.push(FieldSchema::default());
        assert_thrown(hive.alter("t", &sent).await, 2, "changing the columns");
        let onto = Table { name: "files".to_owned(), ..given.clone() };
        assert_thrown(hive.alter("t", &onto).await, 1, "new table db.files already exists");
        assert_eq!(file_of(&hive.record("t").await), file_of(&given));

        assert_thrown(
            hive.call("add_partition", Fields::new()).await,
            -1,
            "Invalid method name: 'add_partition'",
        );
        assert_thrown(hive.call("get_function", texts(&["db", "f"])).await, 2, "does not exist");
        assert_thrown(hive.call("get_table", Fields::new().with(1, &7_i32)).await, 1, "malformed");
        assert_eq!(hive.names("get_all_tables", &["db"]).await, ["t"]);
    });
}

#[test]
fn another_protocol_or_too_long_a_call_is_told_why() {
    with_door(async |world, mut hive| {
        let too_long =
            [&b"\x80\x01\0\x01\0\0\0\x01x\0\0\0\x01\x0b\0\x01"[..], &(2_i32 << 20).to_be_bytes()[..]]
                .concat();
        let openings: [(&[u8], u8, &str); 4] = [
            (b"\x01\0\0\0\x06GSSAPI", 3, "SASL (Kerberos)"),
            (b"\0\0\0\x20\x80\x01\0\x01", 0x80, "framed"),
            (b"GET / HTTP/1.1\r\n\r\n", 0x80, "HTTP"),
            (&too_long, 0x80, "bytes long"),
        ];
        for (opening, first, words) in openings {
            let (mut socket, mut answer) = (TcpStream::connect(world.address()).await.unwrap(), Vec::new());
            socket.write_all(opening).await.unwrap();
            socket.read_to_end(&mut answer).await.unwrap();
            let text = String::from_utf8_lossy(&answer);
            assert!(answer.first() == Some(&first) && text.contains(words), "{words}: {text}");
        }
        assert!(hive.names("get_all_tables", &["db"]).await.is_empty());
    });
}

struct OtherLake(vatn_engine::Session);

impl Asking for OtherLake {
    fn session(&mut self) -> &mut vatn_engine::Session {
        &mut self.0
    }
}

#[test]
fn another_lake_attaches_the_door_as_its_catalog() {
    with_door(async |world, _| {
        let folder = tempfile::tempdir().unwrap();
        let (lake, session) = embedded::open(&folder.path().join("lake"), 1, None).await;
        let mut other = OtherLake(session);
        other
            .run(&format!(
                "CREATE CATALOG old WITH ('type' = 'hive', 'uri' = 'thrift://{}')",
                world.address()
            ))
            .await;
        other.run("CREATE TABLE old.db.t AS SELECT 1 AS v; INSERT INTO old.db.t VALUES (2)").await;
        world.sql("INSERT INTO db.t VALUES (3)").await;
        other.run("DELETE FROM old.db.t WHERE v = 1; ALTER TABLE old.db.t RENAME TO old.db.u").await;
        assert_eq!(other.rows("SELECT v FROM old.db.u").await, ["2", "3"]);
        assert_eq!(world.sql("SELECT v FROM db.u").await, ["2", "3"]);
        drop(other);
        lake.close().await;
    });
}
