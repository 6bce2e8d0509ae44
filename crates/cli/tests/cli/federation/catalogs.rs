//! Attaching a database, naming its tables, and what is refused.

use std::time::Duration;

use vatn_base::ErrorKind;
use vatn_cli::{ADMIN, assemble};

use super::{SHOP, Scene, run_in};
use crate::embedded::{Asking, options, rows, try_rows};
use crate::sandbox::files_under;

#[tokio::test]
async fn a_databases_tables_are_listed_and_described() {
    let mut scene = Scene::with(SHOP).await;
    scene.run("CREATE TABLE own (a INT)").await;
    assert_eq!(scene.rows("SHOW CATALOGS").await, ["app", "lake"]);
    assert_eq!(scene.rows("SHOW DATABASES IN app").await, ["main"]);
    let tables = ["main customers false", "main large false", "main orders false"];
    assert_eq!(scene.rows("SHOW TABLES IN app.main").await, tables);
    assert_eq!(scene.rows("SHOW TABLES IN app").await, tables);
    assert_eq!(scene.rows("SHOW VIEWS IN app.main").await, ["main large false"]);
    assert_eq!(scene.rows("SHOW COLUMNS IN app.main.large").await, ["id", "items"]);
    let described = scene.rows("DESCRIBE EXTENDED app.main.customers").await;
    for line in [
        "name STRING NULL false NULL",
        "# Primary key id NULL NULL NULL",
        "# Source type of id INTEGER NULL NULL NULL",
    ] {
        assert!(described.contains(&line.to_owned()), "{described:?}");
    }
    assert_eq!(
        scene.rows("SELECT * FROM information_schema.tables").await,
        [
            "app main customers BASE TABLE",
            "app main large VIEW",
            "app main orders BASE TABLE",
            "lake default own BASE TABLE"
        ]
    );
    assert_eq!(scene.rows("SELECT table_name FROM lake.information_schema.tables").await, ["own"]);
    assert_eq!(
        scene.rows("SELECT catalog_name, schema_name FROM app.information_schema.schemata").await,
        ["app main"]
    );
    let amount = "SELECT table_catalog, table_name, ordinal_position, data_type, numeric_scale \
                  FROM information_schema.columns WHERE column_name = 'amount'";
    assert_eq!(scene.rows(amount).await, ["app orders 4 DECIMAL(10,2) 2"]);
    scene.fails("SELECT * FROM app.main.order", "did you mean orders?").await;
}

#[tokio::test]
async fn its_tables_join_the_lakes_and_stand_in_views() {
    let mut scene = Scene::with(SHOP).await;
    scene.run("CREATE TABLE regions AS SELECT * FROM VALUES ('Oslo', 'north'), ('Lima', 'south') v(city, region);
        CREATE VIEW sales AS SELECT region, sum(amount) AS total FROM app.main.orders o
          JOIN APP.Customers c ON c.id = o.customer JOIN regions USING (city) GROUP BY region;
        CREATE TABLE kept AS SELECT * FROM app.orders").await;
    assert_eq!(scene.rows("SELECT * FROM sales").await, ["north 29.99", "south 0.10"]);
    run_in(
        &scene.path("app.db"),
        "DELETE FROM orders WHERE id = 10; ALTER TABLE orders ADD note TEXT DEFAULT 'new'",
    )
    .await;
    assert_eq!(scene.rows("SELECT * FROM sales").await, ["north 20.00", "south 0.10"]);
    scene.run("DELETE FROM kept WHERE id IN (SELECT id FROM app.orders WHERE items > 1); USE app").await;
    assert_eq!(scene.rows("SELECT id, note FROM orders JOIN lake.default.kept USING (id)").await, ["13 new"]);
}

#[tokio::test]
async fn all_else_is_refused_by_name_and_changes_nothing() {
    let mut scene = Scene::with(SHOP).await;
    let before = std::fs::read(scene.path("app.db")).unwrap();
    for (name, rest) in [
        ("INSERT INTO", "app.orders (id) VALUES (1)"),
        ("INSERT OVERWRITE", "app.orders SELECT * FROM app.orders"),
        ("UPDATE", "app.orders SET items = 0"),
        ("DELETE", "FROM app.orders"),
        ("MERGE", "INTO app.orders o USING app.customers c ON o.id = c.id WHEN MATCHED THEN DELETE"),
        ("TRUNCATE", "app.orders"),
        ("DROP TABLE", "app.orders"),
        ("ALTER TABLE", "app.orders ADD COLUMN b INT"),
        ("ALTER TABLE", "app.orders RENAME TO default.orders"),
        ("CREATE", "TABLE app.main.t AS SELECT 1 AS a"),
        ("CREATE", "VIEW app.main.v AS SELECT 1 AS a"),
        ("CREATE DATABASE", "app.other"),
        ("DROP DATABASE", "app.main CASCADE"),
        ("OPTIMIZE", "app.orders"),
        ("SHOW CREATE TABLE", "app.orders"),
        ("SHOW PARTITIONS", "app.orders"),
    ] {
        let error = scene.fails(&format!("{name} {rest}"), "is not supported in the catalog app").await;
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
            "{name}: {error}"
        );
    }
    scene.fails("SELECT * FROM app.orders VERSION AS OF 1", "time travel is not supported").await;
    scene.fails("SELECT * FROM app.main.orders.snapshots", "is not supported in the catalog app").await;
    scene.run("DROP CATALOG app").await;
    assert_eq!(std::fs::read(scene.path("app.db")).unwrap(), before);
}

#[tokio::test]
async fn wrong_options_are_named() {
    let mut scene = Scene::with(SHOP).await;
    scene.fails("CREATE CATALOG c WITH ('type' = 'sqlite')", "a sqlite catalog needs a uri").await;
    scene.fails("CREATE CATALOG c WITH ('type' = 'oracle')", "sqlite").await;
    scene
        .fails(
            "CREATE CATALOG c WITH ('type' = 'sqlite', 'uri' = ':memory:')",
            "is not a file of this machine",
        )
        .await;
    for (option, fault) in [
        ("'max-connections' = '0'", "max-connections is not a number from 1 to 1000"),
        ("'connect-timeout' = 'soon'", "connect-timeout is not a span of time"),
        ("'all-text' = 'yes'", "neither true nor false"),
        ("'warehouse' = 'w'", "there is no option warehouse"),
        ("'type' = 'mysql'", "cannot be changed"),
    ] {
        scene.fails(&format!("ALTER CATALOG app SET ({option})"), fault).await;
    }
}

#[tokio::test]
async fn a_database_that_cannot_be_read_hides_no_other() {
    let mut scene = Scene::with(SHOP).await;
    std::fs::write(scene.path("text.db"), "not a database, though long enough to have a header").unwrap();
    for (catalog, fault) in [("absent", "there is no file"), ("text", "file is not a database")] {
        scene.rows(&scene.attaching(catalog, &format!("{catalog}.db"))).await;
        assert!(scene.session.take_warnings().concat().contains(fault));
        scene.fails(&format!("SELECT * FROM {catalog}.main.t"), fault).await;
        scene.fails(&format!("SELECT * FROM {catalog}.information_schema.tables"), fault).await;
    }
    assert_eq!(scene.rows("SELECT DISTINCT table_catalog FROM information_schema.tables").await, ["app"]);
    assert_eq!(scene.session.take_warnings().len(), 2);
    assert!(!scene.path("absent.db").exists());
}

/// A driver that reaches nothing, and whose greeting tells what it was given.
mod echo {
    use std::sync::Arc;

    use vatn_base::Error;
    use vatn_connect::{Batches, Column, Database, Driver, Listed, Select, Settings, SourceTable, TableName};
    use vatn_engine::extend::Running;

    pub const DRIVER: Driver =
        Driver { names: &["echo"], options: &[], inserts: false, open: |it| Ok(Arc::new(Echo(it))) };

    struct Echo(Settings);

    impl Database for Echo {
        fn greet(&self) -> Running<'_, ()> {
            Box::pin(async { Ok(()) })
        }

        fn schemas(&self) -> Running<'_, Vec<String>> {
            Box::pin(async { Ok(vec![format!("{} {:?}", self.0.uri, self.0.password)]) })
        }

        fn tables<'a>(&'a self, _: &'a str) -> Running<'a, Vec<Listed>> {
            Box::pin(async { Ok(Vec::new()) })
        }

        fn describe<'a>(&'a self, _: &'a TableName) -> Running<'a, Option<SourceTable>> {
            Box::pin(async { Ok(None) })
        }

        fn prepare(&self, _: &Select) -> Option<String> {
            None
        }

        fn fetch(self: Arc<Self>, _: String, _: Vec<Column>) -> Batches {
            Box::pin(futures::stream::iter([Err(Error::internal("it has no tables"))]))
        }
    }
}

#[tokio::test]
async fn a_password_is_never_stored_or_shown_wherever_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = options(folder.path()).await;
    options.environment.extend(
        [("WORD", "hunter2@"), ("WHOLE", "echo://u:hunter2%40@db/x")].map(|(a, b)| (a.into(), b.into())),
    );
    vatn_connect::plug_with(&mut options.extensions, &[&echo::DRIVER]);
    let lake = assemble(options).await.unwrap();
    let session = &mut lake.session(ADMIN).unwrap();
    for (name, given, kept) in [
        ("a", "'uri' = 'echo://u:hunter2%40@db/x'", "stored"),
        ("b", "'uri' = 'echo://u:hunter2@@db/x'", "stored"),
        ("c", "'uri' = 'echo://u@db/x?password=hunter2%40'", "stored"),
        ("d", "'uri' = 'echo://u@db/x', 'password' = 'hunter2@'", "stored"),
        ("e", "'uri' = 'echo://u@db/x', 'password-env' = 'WORD'", "environment"),
        ("f", "'uri-env' = 'WHOLE'", "environment"),
    ] {
        rows(session, &format!("CREATE CATALOG {name} WITH ('type' = 'echo', {given})")).await;
        assert_eq!(
            rows(session, &format!("SHOW DATABASES IN {name}")).await,
            [r#"echo://u@db/x Some("hunter2@")"#]
        );
        assert_eq!(
            rows(session, &format!("SELECT credentials FROM system.catalogs WHERE name = '{name}'")).await,
            [kept]
        );
        assert!(!rows(session, &format!("SHOW CREATE CATALOG {name}")).await.concat().contains("hunter2"));
    }
    for (statement, fault) in [
        ("ALTER CATALOG a SET ('uri' = 'echo://u@elsewhere/x')", "never sent to another address"),
        ("ALTER CATALOG e SET ('uri-env' = 'WHOLE')", "never sent to another address"),
        (
            "ALTER CATALOG a SET ('uri' = 'echo://u:hunter2/3@db/x')",
            "not clear where the password in the uri ends",
        ),
        ("ALTER CATALOG a SET ('uri' = 'echo://db/x?sslpassword=hunter2')", "looks like a secret"),
        ("ALTER CATALOG a SET ('uri' = 'host=db password=hunter2')", "is not a URI"),
        (
            "ALTER CATALOG a SET ('uri' = 'echo://u:hunter2@db/x', 'password' = 'hunter2')",
            "password is given twice",
        ),
    ] {
        let error = try_rows(session, statement).await.unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains("hunter2"), "{error}");
    }
    for table in ["catalogs", "queries"] {
        assert!(!rows(session, &format!("SELECT * FROM system.{table}")).await.concat().contains("hunter2"));
    }
    lake.close().await;
    for file in files_under(folder.path()) {
        let bytes = std::fs::read(&file).unwrap_or_default();
        assert!(!bytes.windows(7).any(|part| part == b"hunter2"), "{}", file.display());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cancelling_a_query_stops_the_database() {
    let endless = "CREATE TABLE t (a INT); INSERT INTO t VALUES (1); CREATE VIEW endless AS \
        WITH RECURSIVE n(i) AS (SELECT a FROM t UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    let mut scene = Scene::with(endless).await;
    let (monitor, file) = (scene.session.monitor(), scene.path("app.db"));
    let counting =
        tokio::spawn(
            async move { (scene.fails("SELECT count(*) FROM app.endless", "cancelled").await, scene) },
        );
    // While SQLite runs the query it holds a lock, which keeps a writer out.
    let options = sqlx::sqlite::SqliteConnectOptions::new().filename(&file).busy_timeout(Duration::ZERO);
    let mut writer = sqlx::ConnectOptions::connect(&options).await.unwrap();
    let mut is_locked =
        async || sqlx::Executor::execute(&mut writer, "BEGIN EXCLUSIVE; COMMIT").await.is_err();
    let mut in_a_row = 0;
    while in_a_row < 10 && !counting.is_finished() {
        in_a_row = if is_locked().await { in_a_row + 1 } else { 0 };
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    monitor.cancel();
    let _scene = counting.await.unwrap();
    let freed = async {
        while is_locked().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), freed).await.expect("SQLite went on");
}

#[tokio::test]
async fn a_catalog_opens_no_more_connections_than_it_may() {
    let many = "CREATE TABLE t (a INT); \
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000) INSERT INTO t SELECT i FROM n";
    let mut scene = Scene::with(many).await;
    scene.run("ALTER CATALOG app SET ('max-connections' = '1', 'connect-timeout' = '20ms')").await;
    let mut reader = scene.lake.session(ADMIN).unwrap();
    let vatn_engine::Outcome::Rows(mut unread) = reader.execute("SELECT a FROM app.t").await.unwrap() else {
        panic!()
    };
    futures::StreamExt::next(&mut unread).await.unwrap().unwrap();
    let error =
        scene.fails("SELECT count(*) FROM app.t", "all connections to the catalog app are in use").await;
    assert_eq!(error.kind(), ErrorKind::Limit);
    while futures::StreamExt::next(&mut unread).await.is_some() {}
    assert_eq!(scene.rows("SELECT count(*) FROM app.t").await, ["50000"]);
}
