//! Who may attach a file, and who may read its tables.

use vatn_base::ErrorKind;
use vatn_cli::ADMIN;

use super::{SHOP, Scene};
use crate::embedded::Asking;

#[tokio::test]
async fn a_grant_is_on_the_catalog_a_schema_or_one_table() {
    let mut scene = Scene::with(SHOP).await;
    scene
        .run(
            "CREATE USER ana; CREATE USER bo; CREATE USER cy; CREATE USER di;
        GRANT SELECT ON app.orders TO ana; GRANT SELECT ON DATABASE app.main TO bo;
        GRANT SELECT ON CATALOG app TO cy; GRANT SELECT ON LAKE TO di",
        )
        .await;
    let grants =
        ["ana SELECT table app.main.orders", "bo SELECT namespace app.main", "cy SELECT catalog app"];
    let listed =
        "SELECT grantee, privilege, object_type, object_name FROM system.grants WHERE grantee <> 'di'";
    assert_eq!(scene.rows(listed).await, grants);
    assert_eq!(scene.rows("SHOW GRANTS ON app.main.orders").await.len(), 3);
    assert_eq!(scene.rows("SHOW GRANTS ON app.main.customers").await.len(), 2);
    let explained = scene.rows("EXPLAIN ACCESS ON app.orders FOR bo").await;
    assert!(
        explained[0].starts_with("INSERT denied")
            && explained[1] == "SELECT allowed granted to bo on its schema"
    );
    scene.fails("GRANT UPDATE ON app.orders TO ana", "has no privilege UPDATE").await;
    scene.fails("GRANT SELECT ON app.main.absent TO ana", "there is no table app.main.absent").await;

    let tables = "SELECT DISTINCT table_name FROM information_schema.columns WHERE table_catalog = 'app'";
    for user in ["bo", "cy"] {
        scene.act_as(user);
        assert_eq!(scene.rows(tables).await, ["customers", "large", "orders"]);
        assert_eq!(scene.rows("SELECT count(*) FROM app.customers").await, ["3"]);
    }
    scene.act_as("di");
    assert!(scene.rows(tables).await.is_empty());
    scene.fails("SELECT * FROM app.orders", "di has no privilege on the catalog app").await;

    scene.act_as("ana");
    assert_eq!(scene.rows(tables).await, ["orders"]);
    assert_eq!(scene.rows("SHOW TABLES IN app.main").await, ["main orders false"]);
    assert_eq!(scene.rows("SELECT count(*) FROM app.orders").await, ["4"]);
    assert_eq!(scene.rows(listed).await, grants[..1]);
    for statement in [
        "SELECT * FROM app.customers",
        "DESCRIBE app.customers",
        "GRANT SELECT ON app.orders TO di",
        "DROP CATALOG app",
    ] {
        assert_eq!(scene.fails(statement, "ana").await.kind(), ErrorKind::Denied, "{statement}");
    }
    assert!(
        !scene
            .fails("SELECT * FROM app.custome", "there is no table")
            .await
            .to_string()
            .contains("customers")
    );

    // A grant goes by name, so it must be possible to revoke one whose table is gone for now.
    std::fs::rename(scene.path("app.db"), scene.path("away.db")).unwrap();
    scene.act_as(ADMIN);
    scene.run("REVOKE SELECT ON app.main.orders FROM ana").await;
    std::fs::rename(scene.path("away.db"), scene.path("app.db")).unwrap();
    scene.act_as("ana");
    scene.fails("SELECT * FROM app.orders", "ana has no privilege").await;
}

#[tokio::test]
async fn policies_on_a_databases_table_are_refused() {
    let mut scene = Scene::with(SHOP).await;
    scene.run("CREATE USER ana").await;
    for statement in [
        "CREATE ROW POLICY own ON app.orders TO ana USING (customer = 1)",
        "ALTER TABLE app.customers ALTER COLUMN name SET CLASSIFICATION L3",
        "GRANT SELECT (id) ON app.orders TO ana",
        "CREATE CHECK positive ON app.orders EXPECT (items > 0) ON FAILURE REJECT",
    ] {
        assert_eq!(
            scene.fails(statement, "not supported").await.kind(),
            ErrorKind::Unsupported,
            "{statement}"
        );
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_is_attached_as_other_paths_are_read_and_is_never_the_lakes_own() {
    let mut scene = Scene::with(SHOP).await;
    scene.run("CREATE USER ana; GRANT CREATE CATALOG ON LAKE TO ana").await;
    let own = scene.path("lake/catalog.db");
    std::os::unix::fs::symlink(&own, scene.path("soft.db")).unwrap();
    // A lake whose catalog is in PostgreSQL has no such file.
    let hard = std::fs::hard_link(&own, scene.path("hard.db")).map(|()| "hard.db");
    for file in ["lake/catalog.db", "lake/../lake/catalog.db", "lake/catalog.db-wal"]
        .into_iter()
        .chain(hard.into_iter().flat_map(|hard| [hard, "soft.db"]))
    {
        scene.fails(&scene.attaching("inner", file), "is among the lake's own files").await;
    }

    scene.act_as("ana");
    scene.fails(&scene.attaching("mine", "app.db"), "ana lacks the privilege READ FILES").await;
    scene.act_as(ADMIN);
    scene.run("GRANT READ FILES ON LAKE TO ana").await;
    scene.act_as("ana");
    scene.fails(&scene.attaching("mine", "lake/other.db"), "reaches files of the lake").await;
    scene.rows(&scene.attaching("mine", "app.db")).await;
    assert_eq!(scene.rows("SELECT count(*) FROM mine.orders").await, ["4"]);
    scene
        .fails(&format!("ALTER CATALOG mine SET ('path' = '{}')", own.display()), "reaches files of the lake")
        .await;

    std::fs::rename(scene.path("app.db"), scene.path("lake/other.db")).unwrap();
    std::os::unix::fs::symlink(scene.path("lake/other.db"), scene.path("app.db")).unwrap();
    scene.fails("SELECT count(*) FROM mine.orders", "has become a link to another place").await;
}
