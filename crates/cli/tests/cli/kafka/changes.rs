//! The change events of Debezium and Canal in JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::Rig;

const PLACEHOLDER: &str = "__debezium_unavailable_value";
const DEBEZIUM: &str = "CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'format' = 'debezium-json'";

fn event(op: &str, before: Value, after: Value) -> Value {
    json!({ "before": before, "after": after, "op": op, "source": { "db": "shop", "table": "orders" } })
}

fn insert(row: Value) -> Value {
    event("c", Value::Null, row)
}

fn update(row: Value) -> Value {
    event("u", Value::Null, row)
}

fn unscaled(number: i128) -> String {
    BASE64.encode(number.to_be_bytes())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_gives_a_new_table_its_types_and_its_key() {
    let time =
        |stored: &str, name: &str| json!({ "type": stored, "name": format!("io.debezium.time.{name}") });
    let connect = |stored: &str, name: &str| json!({ "type": stored, "name": format!("org.apache.kafka.connect.data.{name}") });
    let decimal = |precision: &str, scale: &str| {
        let parameters = json!({ "scale": scale, "connect.decimal.precision": precision });
        json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters })
    };
    let number = json!({ "type": "struct", "name": "io.debezium.data.VariableScaleDecimal" });
    let cases = [
        (json!({ "type": "int32" }), json!(1), "INT 1"),
        (json!({ "type": "int64" }), json!(i64::MAX), "BIGINT 9223372036854775807"),
        (json!({ "type": "string", "default": "new" }), Value::Null, "STRING NULL"),
        (json!({ "type": "string" }), json!("007"), "STRING 007"),
        (json!({ "type": "float" }), json!(0.1), "FLOAT 0.1"),
        (decimal("10", "2"), json!("+y4="), "DECIMAL(10,2) -12.34"),
        (
            decimal("38", "0"),
            json!(unscaled(10_i128.pow(37))),
            "DECIMAL(38,0) 10000000000000000000000000000000000000",
        ),
        (decimal("5", "4"), json!("AQ=="), "DECIMAL(5,4) 0.0001"),
        (decimal("5", "1"), json!(2.5), "DECIMAL(5,1) 2.5"),
        // Oracle's NUMBER(3,-2) and NUMBER.
        (decimal("3", "-2"), json!("ew=="), "DECIMAL(5,0) 12300"),
        (number, json!({ "scale": 3, "value": unscaled(-1500) }), "STRING -1.500"),
        (time("int32", "Date"), json!(-1), "DATE 1969-12-31"),
        (connect("int32", "Date"), json!(20_089), "DATE 2025-01-01"),
        (time("int32", "Time"), json!(3_600_001), "TIME 01:00:00.001"),
        (time("int64", "MicroTime"), json!(86_399_999_999_i64), "TIME 23:59:59.999999"),
        (time("int64", "Timestamp"), json!(-1), "TIMESTAMP_NTZ 1969-12-31 23:59:59.999"),
        (connect("int64", "Timestamp"), json!(1000), "TIMESTAMP_NTZ 1970-01-01 00:00:01"),
        (
            time("int64", "MicroTimestamp"),
            json!(1_529_507_596_945_104_i64),
            "TIMESTAMP_NTZ 2018-06-20 15:13:16.945104",
        ),
        // SQL Server's TIME(7), DATETIME2(7) and DATETIMEOFFSET(7).
        (time("int64", "NanoTime"), json!(1_123_456_700), "TIME 00:00:01.123456"),
        (time("int64", "NanoTimestamp"), json!(-100), "TIMESTAMP_NTZ 1969-12-31 23:59:59.999999"),
        (
            time("string", "ZonedTimestamp"),
            json!("2025-01-01T02:00:00.1234567+02:00"),
            "TIMESTAMP 2025-01-01 00:00:00.123456",
        ),
        (time("string", "IsoDate"), json!("2025-03-04Z"), "DATE 2025-03-04"),
        (time("int64", "MicroDuration"), json!(5), "BIGINT 5"),
        (
            json!({ "type": "array", "items": time("int32", "Date") }),
            json!([0, null]),
            "ARRAY<DATE> [1970-01-01, NULL]",
        ),
    ];
    let (mut fields, mut row) = (Vec::new(), json!({}));
    for (index, (schema, value, _)) in cases.iter().enumerate() {
        fields.push(schema.clone());
        (fields[index]["field"], row[format!("c{index}")]) = (json!(format!("c{index}")), value.clone());
    }
    let schema =
        json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": fields }] });
    let key = json!({ "schema": { "type": "struct", "fields": [{ "field": "c0", "type": "int32" }] }, "payload": { "c0": 1 } });
    let mut rig = Rig::new(1).await;
    let mut far = row.clone();
    far["c11"] = json!(i32::MAX);
    for event in [insert(row.clone()), update(row), update(far)] {
        let value = json!({ "schema": schema, "payload": event });
        rig.send_keyed(Some(key.to_string().as_bytes()), Some(value.to_string().as_bytes()));
    }
    let columns: Vec<_> =
        (0..cases.len()).map(|index| format!("upper(typeof(c{index})), c{index}")).collect();
    let rows = rig.sql(&format!("{DEBEZIUM}); RUN PIPE p; SELECT {} FROM t", columns.join(", "))).await;
    assert_eq!(rows, [cases.map(|(_, _, expected)| expected).join(" ")]);
    rig.assert_rejects(&[(2, "years 1 to 9999")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_schema_the_table_says_what_values_mean_and_doubt_names_the_option() {
    let mut rig = Rig::new(1).await;
    rig.send(insert(
        json!({ "id": 1, "day": 1, "price": "BNI=", "raw": "aGk=", "at": "2025-01-01T00:00:00Z" }),
    ));
    rig.send(insert(json!({ "id": 2, "price": "5.50" })));
    rig.send(insert(json!({ "id": 3, "at": 1_000_000 })));
    rig.send(insert(json!({ "id": 4, "price": "1234" })));
    rig.send(json!({ "id": 5 }));
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY, day DATE, price DECIMAL(9,2), raw BINARY, at TIMESTAMP)")
        .await;
    let select = "SELECT id, day, price, CAST(raw AS STRING), at FROM t";
    let first = ["1 1970-01-02 12.34 hi 2025-01-01 00:00:00", "2 NULL 5.50 NULL NULL"];
    assert_eq!(rig.sql(&format!("{DEBEZIUM}); RUN PIPE p; {select}")).await, first);
    rig.assert_rejects(&[(2, "no schema to say"), (3, "Base64"), (4, "no op")]).await;
    let said = "ALTER PIPE p SET ('time_unit' = 'millis, at:micros', 'decimal_handling' = 'string'); REPLAY REJECTS FOR PIPE p";
    let rest = ["3 NULL NULL NULL 1970-01-01 00:00:01", "4 NULL 1234.00 NULL NULL"];
    assert_eq!(rig.sql(&format!("{said}; {select} WHERE id > 2")).await, rest);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unchanged_large_value_is_kept_and_its_placeholder_is_never_stored() {
    let mut rig = Rig::new(1).await;
    let whole =
        |id: i32| json!({ "id": id, "n": 0, "body": "long", "raw": "aGk=", "tags": ["a"], "ids": [7] });
    let (bytes, ids) = (BASE64.encode(PLACEHOLDER), PLACEHOLDER.as_bytes());
    let lacking = |id: i32| json!({ "id": id, "n": 1, "body": PLACEHOLDER, "raw": bytes, "tags": [PLACEHOLDER], "ids": ids });
    rig.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, body STRING NOT NULL, raw BINARY, tags ARRAY<STRING>, ids ARRAY<INT>)").await;
    rig.send(insert(whole(1)));
    rig.sql(&format!("{DEBEZIUM}); RUN PIPE p")).await;
    for event in [
        update(lacking(1)),
        insert(whole(2)),
        update(lacking(2)),
        update(lacking(3)),
        event("u", json!({ "id": 2 }), lacking(4)),
    ] {
        rig.send(event);
    }
    let rows = rig.sql("RUN PIPE p; SELECT id, n, body, CAST(raw AS STRING), tags[0], ids FROM t").await;
    assert_eq!(rows, ["1 1 long hi a [7]", "4 1 long hi a [7]"]);
    rig.assert_rejects(&[(4, "no row to take it from")]).await;

    let log =
        "CREATE PIPE log INTO log FROM KAFKA WITH ($KAFKA, 'format' = 'debezium-json', 'mode' = 'append');
        RUN PIPE log; SELECT _change_type, body, size(_unchanged) FROM log WHERE id = 1";
    assert_eq!(rig.sql(log).await, ["INSERT long NULL", "UPDATE NULL 4"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_apply_in_order_and_a_rejected_one_leaves_the_old_row() {
    let mut rig = Rig::new(1).await;
    let row = |id: i32, city: Value| json!({ "id": id, "city": city, "note": null });
    rig.sql("CREATE TABLE t (id INT NOT NULL, city INT NOT NULL, note STRING) PARTITIONED BY (city)").await;
    rig.send(insert(row(9, json!(1))));
    rig.send(event("t", Value::Null, Value::Null));
    (1..=6).for_each(|id| rig.send(event("r", Value::Null, row(id, json!(1)))));
    rig.send(update(row(1, json!(2))));
    rig.send(event("u", row(2, json!(1)), row(20, json!(1))));
    rig.send(event("u", row(3, json!(1)), row(30, json!("north"))));
    rig.send(event("u", row(4, json!(1)), row(40, Value::Null)));
    rig.send(event("d", row(5, Value::Null), Value::Null));
    rig.send_keyed(Some(br#"{"id": 5}"#), None);
    rig.send_keyed(Some(br#"{"id": 6}"#), None);
    let rows = rig.sql(&format!("{DEBEZIUM}, 'key' = 'id'); RUN PIPE p; SELECT id, city FROM t")).await;
    assert_eq!(rows, ["1 2", "20 1", "3 1", "4 1"]);
    rig.assert_rejects(&[(10, "north"), (11, "NULL")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_truncate_whose_place_is_unknown_stops_the_pipe_and_an_update_needs_a_key() {
    let mut rig = Rig::new(2).await;
    rig.send(insert(json!({ "id": 1 })));
    rig.send(event("t", Value::Null, Value::Null));
    rig.send(insert(json!({ "id": 2 })));
    rig.send(update(json!({ "id": 2 })));
    rig.fails(
        &format!("{DEBEZIUM}); RUN PIPE p"),
        &["partition 0, offset 1", "other partitions", "'truncates'"],
    )
    .await;
    assert_eq!(
        rig.sql("ALTER PIPE p SET ('truncates' = 'apply'); RUN PIPE p; SELECT id FROM t").await,
        ["2"]
    );
    rig.assert_rejects(&[(3, "has a key")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn canal_follows_one_table_and_each_of_a_statements_rows_by_itself() {
    let types = json!({ "id": "bigint(20) unsigned", "price": "decimal(4,2)", "at": "datetime", "raw": "blob", "zip": "char(5)" });
    let message = |table: &str, kind: &str, data: Value, old: Value| json!({ "database": "shop", "table": table, "type": kind, "isDdl": data.is_null(), "data": data, "old": old, "pkNames": ["id"], "mysqlType": types });
    let row = |id: &str, price: &str| json!({ "id": id, "price": price, "at": "0000-00-00 00:00:00", "raw": "\u{ff}", "zip": "00501" });
    let mut rig = Rig::new(1).await;
    rig.send(message("orders", "INSERT", json!([row("9", "1")]), Value::Null));
    rig.send(message("orders", "TRUNCATE", Value::Null, Value::Null));
    rig.send(message(
        "orders",
        "INSERT",
        json!([row("1", "1.50"), row("2", "100.00"), row("3", "3"), row("4", "4")]),
        Value::Null,
    ));
    rig.send(message("orders", "ALTER", Value::Null, Value::Null));
    rig.send(message("riders", "TRUNCATE", Value::Null, Value::Null));
    let moved = json!([row("1", "1.75"), row("18446744073709551615", "3")]);
    rig.send(message("orders", "UPDATE", moved, json!([{ "price": "1.50" }, { "id": "3" }])));
    rig.send(message("orders", "DELETE", json!([row("4", "4")]), Value::Null));
    let create = "CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'format' = 'canal-json'); RUN PIPE p";
    rig.fails(create, &["shop.riders", "'source_table' = 'shop.orders'"]).await;
    let rows = rig.sql("ALTER PIPE p SET ('source_table' = 'orders'); RUN PIPE p; SELECT id, price, at, hex(raw), zip FROM t").await;
    assert_eq!(rows, ["1 1.75 NULL FF 00501", "18446744073709551615 3.00 NULL FF 00501"]);
    rig.assert_rejects(&[(2, "row 2")]).await;
    let replay = "ALTER TABLE t ALTER COLUMN price TYPE DECIMAL(9,2); REPLAY REJECTS FOR PIPE p; SELECT id, price FROM t WHERE id < 9";
    assert_eq!(rig.sql(replay).await, ["1 1.75", "2 100.00"]);
}
