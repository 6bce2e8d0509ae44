//! Avro, with a stand-in for the schema registry.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

use super::Rig;

/// Serves each answer at its path, after `outages` requests have failed. Gives the option that names it.
async fn registry(answers: Vec<(&'static str, Value)>, outages: usize) -> String {
    let asked = Arc::new(AtomicUsize::new(0));
    let answer = move |uri: Uri| {
        std::future::ready(match answers.iter().find(|(path, _)| *path == uri.path()) {
            _ if asked.fetch_add(1, Ordering::Relaxed) < outages => {
                (StatusCode::NOT_FOUND, "a proxy's page".to_owned())
            }
            Some((_, answer)) => (StatusCode::OK, answer.to_string()),
            None => (StatusCode::NOT_FOUND, json!({ "error_code": 40403 }).to_string()),
        })
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { axum::serve(listener, axum::Router::new().fallback(answer)).await });
    format!("'registry' = 'http://{address}'")
}

fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|(name, of)| json!({ "name": name, "type": of })).collect();
    json!({ "type": "record", "name": name, "fields": fields })
}

fn registered(schema: Value) -> Value {
    json!({ "schema": schema.to_string() })
}

fn long(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (((number << 1) ^ (number >> 63)) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn bytes(content: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(content.as_ref().len() as i64), content.as_ref()].concat()
}

fn framed(id: u32, parts: &[Vec<u8>]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], &parts.concat()].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn schemas_mix_in_one_batch_and_only_bad_messages_are_rejected() {
    let old = record("Order", &[("id", json!("int")), ("note", json!("string"))]);
    let mut new = registered(record(
        "shop.Order",
        &[("id", json!("long")), ("note", json!("string")), ("size", json!("Size"))],
    ));
    new["references"] = json!([{ "name": "shop.Size", "subject": "a/size", "version": 1 }]);
    let answers = vec![
        ("/schemas/ids/1", registered(old)),
        ("/schemas/ids/2", new),
        (
            "/subjects/a%2Fsize/versions/1",
            registered(json!({ "type": "enum", "name": "shop.Size", "symbols": ["S", "L"] })),
        ),
        ("/schemas/ids/3", registered(json!("long"))),
        ("/schemas/ids/4", json!({ "schema": "message A {}", "schemaType": "PROTOBUF" })),
    ];
    let (mut rig, registry) = (Rig::new(1).await, registry(answers, 1).await);
    for value in [
        framed(1, &[long(1), bytes("a")]),
        framed(2, &[long(1 << 40), bytes("b"), long(1)]),
        framed(1, &[long(2), long(9)]),
        framed(1, &[long(3), bytes("c")]),
        framed(1, &[long(4), bytes("d"), long(0)]),
        framed(1, &[long(5), bytes(b"\xff")]),
        framed(2, &[long(6), bytes("e"), long(7)]),
        framed(9, &[]),
        framed(4, &[]),
        b"{}".to_vec(),
        framed(2, &[long(1), bytes("f"), long(0)]),
    ] {
        rig.send_keyed(None, Some(&value));
    }
    rig.send_keyed(Some(&framed(3, &[long(3)])), None);
    let script = format!(
        "CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'format' = 'avro', 'key' = 'id', {registry}); RUN PIPE p"
    );
    assert_eq!(rig.sql(&format!("{script}; SELECT * FROM t")).await, ["1 f S", "1099511627776 b L"]);
    let bad = "does not follow";
    rig.assert_rejects(&[
        (2, bad),
        (4, bad),
        (5, bad),
        (6, bad),
        (7, "id 9"),
        (8, "PROTOBUF"),
        (9, "zero byte"),
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn debezium_in_avro_has_the_same_types_keys_and_placeholder() {
    let named = |stored: &str, name: &str| json!({ "type": stored, "connect.name": name });
    let mut number = record("Number", &[("scale", json!("int")), ("value", json!("bytes"))]);
    number["connect.name"] = json!("io.debezium.data.VariableScaleDecimal");
    let mut seen = named("long", "org.apache.kafka.connect.data.Timestamp");
    seen["logicalType"] = json!("timestamp-millis");
    let row = record(
        "Value",
        &[
            ("id", json!("int")),
            ("day", json!(["null", named("int", "io.debezium.time.Date")])),
            ("at", named("long", "io.debezium.time.NanoTimestamp")),
            ("seen", seen),
            ("price", json!({ "type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2 })),
            ("number", number),
            ("raw", json!("bytes")),
        ],
    );
    let envelope = record(
        "Envelope",
        &[("before", json!(["null", row])), ("after", json!(["null", "Value"])), ("op", json!("string"))],
    );
    let answers = vec![
        ("/schemas/ids/1", registered(record("Key", &[("id", json!("int"))]))),
        ("/schemas/ids/2", registered(envelope)),
    ];
    let (mut rig, registry) = (Rig::new(1).await, registry(answers, 0).await);
    for (id, op, day, raw) in
        [(1, "c", 0, "hi"), (2, "c", 0, ""), (1, "u", 1, "__debezium_unavailable_value")]
    {
        let row = [
            long(id),
            long(1),
            long(day),
            long(1_500),
            long(1_000),
            bytes([0xfb, 0x2e]),
            long(1),
            bytes([15]),
            bytes(raw),
        ];
        rig.send_keyed(
            Some(&framed(1, &[long(id)])),
            Some(&framed(2, &[long(0), long(1), row.concat(), bytes(op)])),
        );
    }
    rig.send_keyed(Some(&framed(1, &[long(2)])), None);
    rig.sql(&format!(
        "CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'format' = 'debezium-avro', {registry}); RUN PIPE p"
    ))
    .await;
    let rows =
        rig.sql("SELECT id, day, at, typeof(seen), seen, price, number, CAST(raw AS STRING) FROM t").await;
    assert_eq!(
        rows,
        ["1 1970-01-02 1970-01-01 00:00:00.000001 timestamp_ntz 1970-01-01 00:00:01 -12.34 1.5 hi"]
    );
    rig.assert_rejects(&[]).await;
}
