//! A table's changes, published.

use super::Rig;

const EXPIRE: &str =
    "CALL system.expire_snapshots(table => 't', older_than => TIMESTAMP '2100-01-01 00:00:00')";

#[tokio::test(flavor = "multi_thread")]
async fn rows_and_then_each_snapshots_changes_are_sent_though_the_table_is_expired() {
    let mut rig = Rig::new(1).await;
    rig.sql(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, note STRING); INSERT INTO t VALUES (1, 'a');
         CREATE PIPE p INTO KAFKA FROM TABLE t WITH ($KAFKA);
         UPDATE t SET note = 'b'; INSERT INTO t VALUES (2, 'c'); DELETE FROM t WHERE id = 1;
         {EXPIRE}; CALL system.thin_snapshots(table => 't', max_snapshots => 1); RUN PIPE p; RUN PIPE p"
    ))
    .await;
    let expected = [
        r#"{"id":1} {"id":1,"note":"a"}"#,
        r#"{"id":1} {"id":1,"note":"b"}"#,
        r#"{"id":2} {"id":2,"note":"c"}"#,
        r#"{"id":1} -"#,
    ];
    assert_eq!(rig.messages(), expected);
    assert_eq!(rig.sql(&format!("{EXPIRE}; SELECT count(*) FROM t.snapshots")).await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_that_has_lost_its_snapshot_stops_and_a_hold_does_not_last_for_ever() {
    let mut rig = Rig::new(1).await;
    rig.sql(
        "CREATE TABLE t (id INT); INSERT INTO t VALUES (1);
         CREATE PIPE p INTO KAFKA FROM TABLE t WITH ($KAFKA, 'start' = 'latest'); INSERT INTO t VALUES (2)",
    )
    .await;
    rig.lake.ambient().set_time(rig.lake.ambient().now_ms() + 8 * 86_400_000);
    rig.fails(&format!("{EXPIRE}; RUN PIPE p"), &["has expired", "RESET TO LATEST"]).await;
    rig.sql("ALTER PIPE p RESET TO LATEST; DELETE FROM t WHERE id = 1; RUN PIPE p").await;
    assert_eq!(rig.messages(), [r#"- {"id":1,"_change_type":"DELETE"}"#]);

    let first = rig.sql("SELECT snapshot_id FROM t.snapshots WHERE operation = 'append'").await.concat();
    let back = format!("CALL system.rollback_to_snapshot('t', {first}); RUN PIPE p");
    rig.fails(&back, &["rolled back", "RESET TO EARLIEST"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn debezium_events_rebuild_the_table_elsewhere() {
    let mut rig = Rig::new(1).await;
    let columns = "(id INT PRIMARY KEY, price DECIMAL(9,2), at TIMESTAMP, raws ARRAY<BINARY>)";
    rig.sql(&format!(
        "CREATE TABLE t {columns}; CREATE TABLE mirror {columns};
         CREATE PIPE out INTO KAFKA FROM TABLE t WITH ($KAFKA, 'format' = 'debezium-json');
         CREATE PIPE back INTO mirror FROM KAFKA WITH ($KAFKA, 'format' = 'debezium-json');
         INSERT INTO t SELECT id, 1.5, TIMESTAMP '2025-01-01 00:00:00.5', array(X'00ff') FROM range(3);
         MERGE INTO t USING range(2) s ON t.id = s.id
           WHEN MATCHED AND t.id = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET price = 2;
         RUN PIPE out; RUN PIPE back"
    ))
    .await;
    assert_eq!(rig.sql("SELECT * FROM mirror").await, rig.sql("SELECT * FROM t").await);
    let messages = rig.messages();
    assert_eq!(messages.len(), 6, "{messages:#?}");
    assert!(
        messages[5].contains(r#""before":{"id":1,"price":1.50,"#) && messages[5].contains(r#""op":"u""#),
        "{messages:#?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_publishes_nothing_more_once_a_policy_restricts_its_owner() {
    let mut rig = Rig::new(1).await;
    rig.sql(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE USER ana; GRANT SELECT, ALTER ON t TO ana;
         CREATE PIPE p INTO KAFKA FROM TABLE t WITH ($KAFKA); ALTER PIPE p OWNER TO ana; RUN PIPE p;
         ALTER TABLE t ALTER COLUMN id SET CLASSIFICATION L1 MASK WITH mask_null; INSERT INTO t VALUES (2)",
    )
    .await;
    rig.fails("RUN PIPE p", &["classification keeps ana from"]).await;
    assert_eq!(rig.messages().len(), 1);
}
