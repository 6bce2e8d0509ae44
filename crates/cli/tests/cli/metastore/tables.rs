//! Reading a metastore's Hive tables, and what is refused.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vatn_base::ErrorKind;
use vatn_cli::block_on;
use vatn_lakes::hive::thrift::{FieldSchema, Parameters, Partition, SerDeInfo, StorageDescriptor, Table};

use super::World;
use super::stand_in::Mishap;
use crate::embedded::{Asking, rows, try_rows};

const TEXT: [&str; 2] =
    ["org.apache.hadoop.mapred.TextInputFormat", "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"];
pub(super) const PARQUET: [&str; 2] = [
    "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
];

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn columns(pairs: Pairs<'_>) -> Vec<FieldSchema> {
    let column = |&(name, ty): &(&str, &str)| FieldSchema {
        name: name.into(),
        type_name: ty.into(),
        ..Default::default()
    };
    pairs.iter().map(column).collect()
}

fn parameters(pairs: Pairs<'_>) -> Parameters {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

impl World {
    pub(super) fn stored(
        &self,
        folder: &str,
        [input, serde]: [&str; 2],
        held: Pairs<'_>,
    ) -> StorageDescriptor {
        StorageDescriptor {
            columns: columns(held),
            location: Some(format!("file:{}", self.path(folder).display())),
            input_format: Some(input.to_owned()),
            serde: SerDeInfo { library: Some(serde.to_owned()), ..Default::default() },
            ..Default::default()
        }
    }

    pub(super) fn register(&self, name: &str, storage: StorageDescriptor, keys: Pairs<'_>, said: Pairs<'_>) {
        let (partition_keys, parameters) = (columns(keys), parameters(said));
        let table = Table {
            name: name.into(),
            database: "db".into(),
            storage,
            partition_keys,
            parameters,
            ..Default::default()
        };
        self.state.lock().tables.insert(name.to_owned(), table);
    }

    fn write(&self, file: &str, text: &str) {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), text).unwrap();
    }

    pub(super) async fn write_parquet(&mut self, file: &str, query: &str) {
        let statement = format!("COPY ({query}) TO '{}'", self.path(file).display());
        self.rows(&statement).await;
    }
}

#[test]
fn only_the_partitions_that_may_match_are_fetched_and_each_is_read_in_its_own_way() {
    block_on(|| async {
        let mut world = World::new().await;
        let held = [("id", "int")];
        world.register("t", world.stored("t", TEXT, &held), &[("city", "string"), ("day", "int")], &[]);
        world.write("t/a/000000_0", "1\n");
        world.write("t/b/000000_0", "2\n");
        world.write("t/city=unregistered/day=1/000000_0", "4\n");
        world.write_parquet("elsewhere/0.parquet", "SELECT 3 AS id").await;
        let null = "__HIVE_DEFAULT_PARTITION__";
        for (name, values, folder, format) in [
            ("city=a%2Fb/day=9".to_owned(), ["a/b", "9"], "t/a", TEXT),
            ("city=c/day=10".to_owned(), ["c", "10"], "t/b", TEXT),
            (format!("city={null}/day=2"), [null, "2"], "elsewhere", PARQUET),
        ] {
            let (values, storage) = (values.map(str::to_owned).to_vec(), world.stored(folder, format, &held));
            world.state.lock().partitions.insert(name, Partition { values, storage, ..Default::default() });
        }
        let cases: [(&str, &[&str]); 5] = [
            ("true", &["1 a/b 9", "2 c 10", "3 NULL 2"]),
            ("city = 'a/b'", &["1 a/b 9"]),
            // As text, 10 would come before 9.
            ("day > 9", &["2 c 10"]),
            ("city IS NULL", &["3 NULL 2"]),
            ("day = 99", &[]),
        ];
        for (condition, expected) in cases {
            world.calls();
            assert_eq!(world.rows(&format!("SELECT * FROM t WHERE {condition}")).await, expected);
            let fetches = world.calls().into_iter().filter(|call| call.name == "get_partitions_by_names");
            let fetched: usize = fetches.map(|call| call.body.need::<Vec<String>>(3).unwrap().len()).sum();
            assert_eq!(fetched, expected.len(), "{condition}");
        }
    })
    .unwrap();
}

#[test]
fn a_table_of_sparks_own_has_the_columns_path_and_format_of_its_parameters() {
    block_on(|| async {
        let mut world = World::new().await;
        let sequences = ["org.apache.hadoop.mapred.SequenceFileInputFormat", TEXT[1]];
        let mut storage = world.stored("t-__PLACEHOLDER__", sequences, &[("col", "array<string>")]);
        storage.serde.parameters.insert("path".into(), format!("file:{}", world.path("t").display()));
        let said = [
            ("spark.sql.sources.provider", "PARQUET"),
            ("spark.sql.sources.schema.numParts", "2"),
            ("spark.sql.sources.schema.part.0", r#"{"fields":[{"name":"Day","type":"date"},{"name":"Ord"#),
            ("spark.sql.sources.schema.part.1", r#"erId","type":"long"}],"type":"struct"}"#),
            ("spark.sql.sources.schema.numPartCols", "1"),
            ("spark.sql.sources.schema.partCol.0", "Day"),
        ];
        world.register("t", storage, &[], &said);
        world.write_parquet("t/Day=2025-01-02/0.parquet", "SELECT CAST(7 AS BIGINT) AS OrderId").await;
        world.write("t/_SUCCESS", "");
        assert_eq!(world.rows("SELECT * FROM t WHERE day > DATE '2025-01-01'").await, ["7 2025-01-02"]);
        assert!(world.rows("DESCRIBE t").await[1].starts_with("OrderId BIGINT"));

        let (held, said) = ([("orderid", "bigint")], [("spark.sql.sources.provider", "parquet")]);
        let mut one_file = world.stored("t/Day=2025-01-02/0.parquet", PARQUET, &held);
        world.register("t", one_file.clone(), &[], &said);
        assert_eq!(world.rows("SELECT * FROM t").await, ["7"]);
        one_file.serde.parameters.insert("pathglobfilter".into(), "*.orc".into());
        world.register("t", one_file, &[], &said);
        world.fails("SELECT * FROM t", "Spark's option pathglobfilter is not supported").await;
        world.register("t", world.stored("t/*", PARQUET, &held), &[], &said);
        world.fails("SELECT * FROM t", "a pattern as its path").await;
    })
    .unwrap();
}

#[test]
fn hives_types_are_read_at_any_depth() {
    block_on(|| async {
        let mut world = World::new().await;
        let held = [("a", "map<varchar(3),array<struct<x:decimal(9,2),`y,z`:tinyint>>>"), ("b", "DECIMAL")];
        world.register("t", world.stored("t", PARQUET, &held), &[], &[]);
        let described = world.rows("DESCRIBE t").await;
        let nested = "a MAP<STRING, ARRAY<STRUCT<x: DECIMAL(9,2), `y,z`: INT>>>";
        assert!(
            described[0].starts_with(nested) && described[1].starts_with("b DECIMAL(10,0)"),
            "{described:?}"
        );

        let deep = format!("{}int{}", "array<".repeat(2000), ">".repeat(2000));
        for ty in ["uniontype<int,string>", "decimal(39,0)", "array<int", "struct<>", deep.as_str()] {
            world.register("t", world.stored("t", PARQUET, &[("odd", ty)]), &[], &[]);
            world.fails("SELECT * FROM t", "its column odd is of type").await;
        }
    })
    .unwrap();
}

#[test]
fn what_cannot_be_read_or_changed_is_refused_by_name() {
    block_on(|| async {
        let mut world = World::new().await;
        let storage = world.stored("t", PARQUET, &[("id", "int")]);
        let with_default = r#"{"fields":[{"name":"id","type":"integer","metadata":{"EXISTS_DEFAULT":"1"}}]}"#;
        let cases: [(Pairs<'_>, &str); 5] = [
            (&[("transactional", "TRUE")], "Hive ACID table"),
            (
                &[("storage_handler", "org.apache.hadoop.hive.hbase.HBaseStorageHandler")],
                "HBaseStorageHandler",
            ),
            (&[("spark.sql.sources.provider", "jdbc")], "USING jdbc"),
            (
                &[("spark.sql.sources.provider", "parquet"), ("spark.sql.sources.schema", with_default)],
                "DEFAULT",
            ),
            (&[("table_type", "ICEBERG")], "whose metadata another catalog keeps"),
        ];
        for (said, words) in cases {
            world.register("t", storage.clone(), &[], said);
            assert_eq!(world.fails("SELECT * FROM t", words).await.kind(), ErrorKind::Unsupported);
        }
        world.state.lock().tables.get_mut("t").unwrap().table_type = Some("VIRTUAL_VIEW".into());
        world.fails("SELECT * FROM t", "it is a view").await;

        world.register("t", storage, &[], &[]);
        world.run("CREATE TABLE a (id INT)").await;
        world.fails("DROP DATABASE old.db CASCADE", "db.t is a hive table").await;
        for change in ["DROP TABLE t", "ALTER TABLE t RENAME TO u", "INSERT INTO t VALUES (1)"] {
            assert_eq!(world.fails(change, "").await.kind(), ErrorKind::Unsupported, "{change}");
        }
        assert_eq!(world.rows("SHOW TABLES").await, ["db a false", "db t false"]);
    })
    .unwrap();
}

#[test]
fn a_record_leads_neither_into_the_lake_nor_for_a_user_to_this_machines_files() {
    block_on(|| async {
        let mut world = World::new().await;
        world
            .run(
                "CREATE TABLE lake.default.own AS SELECT 1 AS id; CREATE TABLE t AS SELECT 2 AS id; USE lake",
            )
            .await;
        let file =
            world.rows("SELECT metadata_location FROM system.tables WHERE name = 'own'").await.remove(0);
        let file = format!("file:{}", file.trim_start_matches("file://"));
        let said = [("table_type", "ICEBERG"), ("metadata_location", file.as_str())];
        world.register("borrowed", StorageDescriptor::default(), &[], &said);
        world.fails("SELECT * FROM old.db.borrowed", "cannot belong to another catalog's table").await;

        world.run("CREATE USER ana; GRANT CREATE CATALOG ON LAKE TO ana").await;
        let mut ana = world.lake.session("ana").unwrap();
        assert!(try_rows(&mut ana, "SELECT * FROM old.db.t").await.is_err());
        rows(&mut ana, &format!("CREATE CATALOG hers WITH ('type' = 'hive', 'uri' = '{}')", world.uri)).await;
        let error = try_rows(&mut ana, "SELECT * FROM hers.db.t").await.unwrap_err();
        assert!(error.to_string().contains("only a catalog that an administrator defined"), "{error}");
        world.run("GRANT SELECT ON CATALOG old TO ana").await;
        assert_eq!(rows(&mut ana, "SELECT * FROM old.db.t").await, ["2"]);
    })
    .unwrap();
}

#[test]
fn an_old_metastore_and_a_dropped_connection_are_coped_with() {
    block_on(|| async {
        let mut world = World::new().await;
        world.state.lock().lacking.push("get_table_req");
        world
            .run("CREATE TABLE t AS SELECT 1 AS id; ALTER DATABASE old.db SET PROPERTIES ('team' = 'a')")
            .await;
        world.plan("get_table", Mishap::Lost);
        assert_eq!(world.rows("SELECT * FROM OLD.DB.T").await, ["1"]);
        let state = world.state.lock();
        assert_eq!(state.databases["db"].parameters, parameters(&[("team", "a")]));
        assert!(state.databases["db"].location.as_ref().unwrap().ends_with("/hive/db.db"));
    })
    .unwrap();
}

#[test]
fn a_metastore_that_wants_kerberos_is_refused_by_name() {
    block_on(|| async {
        let mut world = World::new().await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                // Thrift's SASL transport takes the first byte for a status, and answers with that of an error.
                socket.read_u8().await.unwrap();
                socket.write_all(b"\x04\x00\x00\x00\x13Invalid status -128").await.unwrap();
                let _ = socket.read_to_end(&mut Vec::new()).await;
            }
        });
        world.run(&format!("CREATE CATALOG safe WITH ('type' = 'hive', 'uri' = 'thrift://{address}')")).await;
        assert_eq!(world.fails("SHOW DATABASES IN safe", "Kerberos").await.kind(), ErrorKind::Unsupported);
    })
    .unwrap();
}
