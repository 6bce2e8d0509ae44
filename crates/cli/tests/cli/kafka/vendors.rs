//! Each column type of Oracle and SQL Server, as Debezium's documentation says that its connectors send it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::Rig;
use super::changes::{DEBEZIUM, PLACEHOLDER, Typed, connect, decimal, event, insert, time, unscaled, update};

fn plain(stored: &str) -> Value {
    json!({ "type": stored })
}

fn data(stored: &str, name: &str) -> Value {
    json!({ "type": stored, "name": format!("io.debezium.data.{name}") })
}

/// An update that leaves the large values of the second and third columns alone keeps them, and a delete finds the key.
async fn assert_mirrors(table: Typed) {
    let mut rig = Rig::new(1).await;
    let mut lacking = table.row.clone();
    (lacking["c1"], lacking["c2"]) = (json!(PLACEHOLDER), json!(BASE64.encode(PLACEHOLDER)));
    table.send(&rig, insert(table.row.clone()));
    table.send(&rig, update(lacking.clone()));
    assert_eq!(
        rig.sql(&format!("{DEBEZIUM}); RUN PIPE p; {}", table.select)).await,
        [table.expected.as_str()]
    );
    table.send(&rig, event("d", lacking, Value::Null));
    assert_eq!(rig.sql("RUN PIPE p; SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn oracle() {
    let number = || data("struct", "VariableScaleDecimal");
    let mut parts = time("struct", "StructuredDuration");
    parts["fields"] = json!([{ "field": "years", "type": "int32" }, { "field": "months", "type": "int32" }]);
    assert_mirrors(Typed::new(&[
        // NUMBER as the key, CLOB, BLOB and CHAR(4).
        (number(), json!({ "scale": 0, "value": "A+k=" }), "STRING 1001"),
        (plain("string"), json!("long"), "STRING long"),
        (plain("bytes"), json!("aGk="), "BINARY 6869"),
        (plain("string"), json!("ab  "), "STRING ab  "),
        // NUMBER(2), NUMBER(18), INTEGER, NUMBER(19,-2), NUMBER(2,5) and FLOAT.
        (plain("int8"), json!(-99), "INT -99"),
        (plain("int64"), json!(999_999_999_999_999_999_i64), "BIGINT 999999999999999999"),
        (decimal("38", "0"), json!(unscaled(-7)), "DECIMAL(38,0) -7"),
        (decimal("19", "-2"), json!("ew=="), "DECIMAL(21,0) 12300"),
        (decimal("2", "5"), json!("DA=="), "DECIMAL(5,5) 0.00012"),
        (number(), json!({ "scale": 3, "value": unscaled(-1500) }), "STRING -1.500"),
        // BINARY_FLOAT and BINARY_DOUBLE. The converter quotes what JSON has no number for.
        (plain("float"), json!("NaN"), "FLOAT NaN"),
        (plain("double"), json!("-Infinity"), "DOUBLE -Infinity"),
        // DATE in three modes, TIMESTAMP(9), and TIMESTAMP WITH TIME ZONE and WITH LOCAL TIME ZONE.
        (time("int64", "Timestamp"), json!(253_402_300_799_000_i64), "TIMESTAMP_NTZ 9999-12-31 23:59:59"),
        (connect("int32", "Date"), json!(17_617), "DATE 2018-03-27"),
        (time("string", "IsoTimestamp"), json!("2018-03-27T00:00:00Z"), "TIMESTAMP_NTZ 2018-03-27 00:00:00"),
        (
            time("int64", "NanoTimestamp"),
            json!(1_522_154_096_125_456_789_i64),
            "TIMESTAMP_NTZ 2018-03-27 12:34:56.125456",
        ),
        (
            time("string", "ZonedTimestamp"),
            json!("2018-03-27T01:34:56.007890-11:00"),
            "TIMESTAMP 2018-03-27 12:34:56.00789",
        ),
        (time("string", "ZonedTimestamp"), json!("2018-03-27T01:34:56Z"), "TIMESTAMP 2018-03-27 01:34:56"),
        // An INTERVAL in three modes, XMLTYPE and JSON.
        (time("double", "MicroDuration"), json!(-1.5e6), "DOUBLE -1500000.0"),
        (time("string", "Interval"), json!("P1Y2M3DT4H5M6.78S"), "STRING P1Y2M3DT4H5M6.78S"),
        (parts, json!({ "years": -3, "months": -6 }), "STRUCT<YEARS:INT,MONTHS:INT> {years: -3, months: -6}"),
        (data("string", "Xml"), json!("<a b=\"1\"/>"), "STRING <a b=\"1\"/>"),
        (data("string", "Json"), json!("{\"a\":1}"), "STRING {\"a\":1}"),
    ]))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_server() {
    const ID: &str = "6F9619FF-8B86-D011-B42D-00C04FC964FF";
    assert_mirrors(Typed::new(&[
        // UNIQUEIDENTIFIER as the key, NVARCHAR(MAX), VARBINARY(MAX), BIT, TINYINT and REAL.
        (plain("string"), json!(ID), &format!("STRING {ID}")),
        (plain("string"), json!("长"), "STRING 长"),
        (plain("bytes"), json!("AP8="), "BINARY 00ff"),
        (plain("boolean"), json!(true), "BOOLEAN true"),
        (plain("int16"), json!(255), "INT 255"),
        (plain("float"), json!(1.5), "FLOAT 1.5"),
        // MONEY and SMALLMONEY.
        (decimal("19", "4"), json!(unscaled(i64::MIN.into())), "DECIMAL(19,4) -922337203685477.5808"),
        (decimal("10", "4"), json!(unscaled(i32::MAX.into())), "DECIMAL(10,4) 214748.3647"),
        // DATE, TIME(7) in three modes, DATETIME, DATETIME2(6), DATETIME2(7) in two, and DATETIMEOFFSET(7).
        (time("int32", "Date"), json!(-719_162), "DATE 0001-01-01"),
        (time("int64", "NanoTime"), json!(1_123_456_700), "TIME 00:00:01.123456"),
        (connect("int32", "Time"), json!(1_123), "TIME 00:00:01.123"),
        (time("string", "IsoTime"), json!("04:05:11.7891237Z"), "TIME 04:05:11.789123"),
        (time("int64", "Timestamp"), json!(-6_847_804_799_997_i64), "TIMESTAMP_NTZ 1753-01-01 00:00:00.003"),
        (
            time("int64", "MicroTimestamp"),
            json!(253_402_300_799_999_999_i64),
            "TIMESTAMP_NTZ 9999-12-31 23:59:59.999999",
        ),
        (time("int64", "NanoTimestamp"), json!(-100), "TIMESTAMP_NTZ 1969-12-31 23:59:59.999999"),
        (
            time("string", "IsoTimestamp"),
            json!("9999-12-31T23:59:59.9999999Z"),
            "TIMESTAMP_NTZ 9999-12-31 23:59:59.999999",
        ),
        (
            time("string", "ZonedTimestamp"),
            json!("2025-01-01T02:00:00.1234567+02:00"),
            "TIMESTAMP 2025-01-01 00:00:00.123456",
        ),
        (data("string", "Xml"), json!("<a/>"), "STRING <a/>"),
    ]))
    .await;
}
