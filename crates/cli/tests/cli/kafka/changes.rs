//! The change events of Debezium and Canal in JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::Rig;

pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
pub const DEBEZIUM: &str = "CREATE PIPE p INTO t FROM KAFKA WITH ($KAFKA, 'format' = 'debezium-json'";

pub fn event(op: &str, before: Value, after: Value) -> Value {
    json!({ "before": before, "after": after, "op": op, "source": { "db": "shop", "table": "orders" } })
}

pub fn insert(row: Value) -> Value {
    event("c", Value::Null, row)
}

pub fn update(row: Value) -> Value {
    event("u", Value::Null, row)
}

pub fn unscaled(number: i128) -> String {
    BASE64.encode(number.to_be_bytes())
}

pub fn time(stored: &str, name: &str) -> Value {
    json!({ "type": stored, "name": format!("io.debezium.time.{name}") })
}

pub fn connect(stored: &str, name: &str) -> Value {
    json!({ "type": stored, "name": format!("org.apache.kafka.connect.data.{name}") })
}

pub fn decimal(precision: &str, scale: &str) -> Value {
    let mut schema = connect("bytes", "Decimal");
    schema["parameters"] = json!({ "scale": scale, "connect.decimal.precision": precision });
    schema
}

/// A table with a column for each case, which is a schema, a value, and the type and value that must land.
/// The first column is its key.
pub struct Typed {
    schema: Value,
    key: Value,
    pub row: Value,
    pub select: String,
    pub expected: String,
}

impl Typed {
    pub fn new(cases: &[(Value, Value, &str)]) -> Self {
        let (mut fields, mut row, mut columns) = (Vec::new(), json!({}), Vec::new());
        for (index, (schema, value, _)) in cases.iter().enumerate() {
            let name = format!("c{index}");
            fields.push(schema.clone());
            (fields[index]["field"], row[&name]) = (json!(name), value.clone());
            columns.push(format!("upper(typeof({name})), {name}"));
        }
        let after = json!({ "field": "after", "type": "struct", "fields": fields });
        Self {
            key: json!({ "schema": { "type": "struct", "fields": [fields[0]] }, "payload": { "c0": row["c0"] } }),
            schema: json!({ "type": "struct", "fields": [after] }),
            row,
            select: format!("SELECT {} FROM t", columns.join(", ")),
            expected: cases.iter().map(|case| case.2).collect::<Vec<_>>().join(" "),
        }
    }

    pub(super) fn send(&self, rig: &Rig, event: Value) {
        let value = json!({ "schema": self.schema, "payload": event });
        rig.send_keyed(Some(self.key.to_string().as_bytes()), Some(value.to_string().as_bytes()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_gives_a_new_table_its_types_and_its_key() {
    let table = Typed::new(&[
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
        (time("string", "IsoDate"), json!("2025-03-04Z"), "DATE 2025-03-04"),
        (time("int64", "MicroDuration"), json!(5), "BIGINT 5"),
        (
            json!({ "type": "array", "items": time("int32", "Date") }),
            json!([0, null]),
            "ARRAY<DATE> [1970-01-01, NULL]",
        ),
    ]);
    let mut rig = Rig::new(1).await;
    let mut far = table.row.clone();
    far["c9"] = json!(i32::MAX);
    for event in [insert(table.row.clone()), update(table.row.clone()), update(far)] {
        table.send(&rig, event);
    }
    assert_eq!(rig.sql(&format!("{DEBEZIUM}); RUN PIPE p; {}", table.select)).await, [table.expected]);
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
