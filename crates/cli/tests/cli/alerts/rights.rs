//! An alert reads, and sends, with its owner's rights as they are then.

use super::with_scene;
use crate::embedded::Asking;
use crate::sandbox::files_under;

const RIDERS: &str = "
    CREATE TABLE riders AS SELECT 'rider-4711' AS id, 1 AS city, '+999-555-0101' AS phone
      UNION ALL SELECT 'rider-0815', 2, '+999-555-0202';
    CREATE USER ana; GRANT SELECT ON riders TO ana; GRANT CREATE ALERT ON LAKE TO ana;
    GRANT USAGE ON ALERT CHANNEL ops TO ana";

#[test]
fn a_message_holds_only_what_the_owner_may_see() {
    with_scene(1, async |it| {
        it.run(RIDERS).await;
        it.run(
            "CREATE ROW POLICY own ON riders TO ana USING (city = 1);
             ALTER TABLE riders ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_null",
        )
        .await;
        it.act_as("ana");
        it.run("CREATE ALERT a TO ops KEY (id) AS SELECT id, phone FROM riders").await;
        it.act_as("admin");
        it.run("RUN ALERT a").await;
        assert_eq!(it.after(0).await, ["[vatn] firing: a\n- id = rider-4711, phone = NULL"]);

        // One who may pause it sees that it has spoken, and not what it has said. Nor does its next owner.
        it.run("CREATE USER bo; GRANT ALTER ON ALERT a TO bo; GRANT CREATE ALERT ON LAKE TO bo").await;
        let words = "SELECT message FROM system.alert_deliveries UNION ALL SELECT summary FROM system.alert_incidents";
        assert_eq!(it.rows(words).await, ["- id = rider-4711, phone = NULL", "id = rider-4711"]);
        it.act_as("bo");
        assert_eq!(it.rows(words).await, ["NULL", "NULL"]);
        it.fails("CREATE OR REPLACE ALERT a TO ops AS SELECT 1", "does not own the alert a").await;
        it.act_as("admin");
        it.run("ALTER ALERT a OWNER TO bo").await;
        it.act_as("bo");
        assert_eq!(it.rows(words).await, ["NULL"]);

        // He may neither read the table nor use the channel.
        it.hears_nothing(1).await;
        let failure =
            it.rows("SELECT event, state, error FROM system.alert_deliveries WHERE number = 2").await;
        assert_eq!(failure, ["failed failed bo lacks the privilege USAGE on the alert channel ops"]);
        assert!(it.rows("SELECT error FROM system.alerts").await[0].contains("SELECT"));
    });
}

#[test]
fn a_user_runs_only_their_own_alerts_and_tests_only_their_channels() {
    with_scene(4, async |it| {
        it.run("CREATE ALERT theirs TO ops AS SELECT 1; CREATE USER ana; GRANT CREATE ALERT ON LAKE TO ana")
            .await;
        it.run("BEGIN").await;
        it.fails("RUN ALERTS", "cannot run inside a transaction").await;
        it.run("ROLLBACK").await;
        it.act_as("ana");
        it.fails("TEST ALERT CHANNEL ops", "lacks the privilege USAGE").await;
        it.fails("RUN ALERT theirs", "lacks the privilege ALTER").await;
        it.act_as("admin");
        it.run("GRANT USAGE ON ALERT CHANNEL ops TO ana").await;
        it.act_as("ana");
        it.run("CREATE ALERT own ON FAILED CHECK TO ops").await;
        assert_eq!(it.rows("RUN ALERTS").await, ["own ok 0 0 0 NULL"]);
        let wait = "SELECT unix_seconds(next_at) - unix_seconds(evaluated_at) FROM system.alerts";
        assert_eq!(it.rows(wait).await, ["60"]);
        assert!(it.posts().is_empty());
    });
}

#[test]
fn a_new_user_of_the_owners_name_lends_an_alert_nothing() {
    with_scene(2, async |it| {
        it.run(RIDERS).await;
        it.act_as("ana");
        it.run("CREATE ALERT a TO ops AS SELECT * FROM riders").await;
        it.act_as("admin");
        it.run("DROP USER ana; CREATE USER ana; GRANT admin TO ana").await;
        it.hears_nothing(0).await;
        assert!(it.rows("SELECT state, error FROM system.alerts").await[0].starts_with("failed "));
    });
}

#[test]
fn an_erasure_reaches_what_waits_to_be_sent_and_no_file_holds_a_channels_secret() {
    with_scene(3, async |it| {
        it.run(RIDERS).await;
        it.answer(&[503]);
        it.run("CREATE ALERT a TO ops KEY (id) AS SELECT id FROM riders WHERE city = 1; RUN ALERT a").await;
        it.posts();
        let report = it.rows("ERASE FROM riders WHERE id = 'rider-4711'").await;
        assert!(report.iter().any(|line| line.starts_with("alerts ")), "{report:#?}");
        it.run("RUN ALERT a").await;
        let posts = it.posts();
        assert!(
            posts.len() == 2
                && posts.iter().all(|post| post.body.contains("withheld") && !post.body.contains("4711"))
        );

        it.lake.close().await;
        for file in files_under(&it.folder.path().join("lake")) {
            let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
            assert!(!text.contains("rider-4711") && !text.contains("/hook"), "{}", file.display());
        }
    });
}
