//! JSON and CSV, keys and tombstones, and where a pipe starts.

use std::collections::BTreeMap;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::{Rig, TOPIC};
use crate::embedded::Dice;

#[tokio::test(flavor = "multi_thread")]
async fn each_message_is_a_row_or_a_reject_once_and_a_reject_replays_with_its_metadata() {
    let mut rig = Rig::new(2).await;
    let headers = OwnedHeaders::new().insert(Header { key: "by", value: Some("web") });
    let record = BaseRecord::to(TOPIC).partition(1).timestamp(86_400_000).headers(headers);
    rig.send_record(record.key(&b"k"[..]).payload(&br#"{"id": 3000000000}"#[..]));
    rig.send(r#"{"id": 1}"#);
    rig.send(r#"{"id": "#);
    rig.send_keyed(Some(b"1"), None);
    rig.send_keyed(Some(b"\xff"), Some(br#"{"id": 2}"#));
    rig.sql(
        "CREATE TABLE t (id INT, _kafka_key STRING, _kafka_partition INT, _kafka_offset BIGINT,
           _kafka_timestamp TIMESTAMP, _kafka_headers ARRAY<STRUCT<key STRING, value BINARY>>);
         CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'metadata' = 'key, partition, offset, timestamp, headers');
         RUN PIPE p; RUN PIPE p",
    )
    .await;
    assert_eq!(
        rig.sql("SELECT id, _kafka_key, _kafka_partition, _kafka_offset FROM t").await,
        ["1 NULL 0 0"]
    );
    rig.assert_rejects(&[(0, "3000000000"), (1, "JSON"), (2, "tombstone"), (3, "UTF-8")]).await;

    let replayed = "ALTER TABLE t ALTER COLUMN id TYPE BIGINT; REPLAY REJECTS FOR PIPE p;
        SELECT id, _kafka_key, _kafka_partition, _kafka_timestamp, _kafka_headers[0].key,
          CAST(_kafka_headers[0].value AS STRING) FROM t WHERE id > 1";
    assert_eq!(rig.sql(replayed).await, ["3000000000 k 1 1970-01-02 00:00:00 by web"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn upserts_and_tombstones_leave_the_last_value_of_each_key() {
    let (mut rig, dice, mut model) = (Rig::new(3).await, Dice::new(7), BTreeMap::new());
    rig.sql("CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'key' = 'id')").await;
    for round in 0..2 {
        for step in 0..300 {
            let (id, version) = (dice.below(40), round * 1000 + step);
            let envelope = format!(r#"{{"schema": {{"type": "int32"}}, "payload": {id}}}"#);
            let key = [id.to_string(), format!(r#"{{"ID": {id}}}"#), envelope][dice.below(3)].clone();
            let value = (dice.below(4) > 0).then(|| format!(r#"{{"id": {id}, "version": {version}}}"#));
            let (record, payload) =
                (BaseRecord::to(TOPIC).partition(id as i32 % 3), value.as_deref().map(str::as_bytes));
            rig.send_record(BaseRecord { key: Some(key.as_bytes()), payload, ..record });
            model.insert(id, value.map(|_| format!("{id} {version}")));
        }
        let mut expected: Vec<_> = model.values().flatten().cloned().collect();
        expected.sort();
        assert_eq!(rig.sql("RUN PIPE p; SELECT * FROM t").await, expected);
    }
    rig.assert_rejects(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn csv_is_read_in_the_tables_order_and_upserts_by_the_messages_key() {
    let mut rig = Rig::new(1).await;
    for (key, value) in
        [("a", Some("1|2,5")), ("b", Some("2|\"3,5\"")), ("a", None), ("b", Some("x|1")), ("c", Some("3|"))]
    {
        rig.send_keyed(Some(key.as_bytes()), value.map(str::as_bytes));
    }
    let script = "CREATE TABLE t (_kafka_key STRING PRIMARY KEY, n INT, price DECIMAL(5,2));
        CREATE PIPE p INTO t FROM KAFKA
          WITH ($KAFKA, 'format' = 'csv', 'delimiter' = '|', 'decimal_separator' = ',', 'metadata' = 'key');
        RUN PIPE p; SELECT * FROM t";
    assert_eq!(rig.sql(script).await, ["b 2 3.50", "c 3 NULL"]);
    rig.assert_rejects(&[(3, "INT")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_means_the_time_of_the_statement_and_a_reset_replays() {
    let mut rig = Rig::new(1).await;
    (0..3).for_each(|id| rig.send(format!(r#"{{"id": {id}}}"#)));
    rig.sql("CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'start' = 'latest')").await;
    rig.send(r#"{"id": 3}"#);
    assert_eq!(rig.sql("RUN PIPE p; SELECT id FROM t").await, ["3"]);
    rig.fails("ALTER PIPE p RESET TO OFFSETS '0:9'", &["no offset 9", "from 0 to 4"]).await;
    rig.fails("ALTER PIPE p RESET TO OFFSETS '1:0'", &["no partition 1"]).await;
    assert_eq!(
        rig.sql("ALTER PIPE p RESET TO OFFSETS '0:2'; RUN PIPE p; SELECT id FROM t").await,
        ["2", "3", "3"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn another_topic_of_the_same_name_is_noticed_though_it_is_longer() {
    let (mut rig, mut other) = (Rig::new(1).await, Rig::new(1).await);
    rig.send(r#"{"id": 0}"#);
    (1..4).for_each(|id| other.send(format!(r#"{{"id": {id}}}"#)));
    other.sql("SELECT 1").await;
    rig.sql("CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA); RUN PIPE p").await;
    let moved = format!("ALTER PIPE p SET ('brokers' = '{}'); RUN PIPE p", other.cluster.bootstrap_servers());
    rig.fails(&moved, &["has been recreated", "RESET TO EARLIEST"]).await;
    let again = "ALTER PIPE p RESET TO EARLIEST; ALTER PIPE p RESUME; RUN PIPE p; SELECT id FROM t";
    assert_eq!(rig.sql(again).await, ["0", "1", "2", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_of_a_pipe_asks_the_brokers_and_keeps_nothing() {
    let mut rig = Rig::new(2).await;
    rig.sql("CREATE TABLE t (id INT)").await;
    rig.sql("TEST CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA)").await;
    rig.sql("TEST CREATE PIPE p INTO KAFKA FROM TABLE t WITH ($KAFKA)").await;
    let refusal = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    rig.cluster.topic_error(TOPIC, refusal).unwrap();
    rig.fails("TEST CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA)", &["the pipe p would not work"]).await;
    assert_eq!(rig.sql("SELECT count(*) FROM system.pipes").await, ["0"]);
    assert_eq!(rig.sql("SELECT name FROM system.tables").await, ["t"]);
}
