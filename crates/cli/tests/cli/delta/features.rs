//! Each feature of a table is kept to, or refused by name.

use serde_json::{Value as Json, json};

use super::{DECLARE, Written, actions, column, commit_file, id, metadata, protocol};
use crate::sandbox::files_under;

const STATEMENTS: [&str; 8] = [
    "INSERT INTO t (id) VALUES (9)",
    "INSERT OVERWRITE t (id) VALUES (9)",
    "INSERT INTO t REPLACE WHERE id = 1 SELECT * FROM t WHERE id = 1",
    "UPDATE t SET id = 9",
    "MERGE INTO t USING (SELECT 1 AS n) s ON t.id = s.n WHEN MATCHED THEN UPDATE SET id = 9",
    "DELETE FROM t WHERE id = 1",
    "OPTIMIZE t",
    "TRUNCATE TABLE t",
];

/// The table `t`, with the ids 1 to 3 in two files.
fn declared(protocol: Json, columns: &[Json], properties: Json) -> Written {
    let table = Written::new(&[protocol, metadata(columns, &[], properties)]);
    table.commit(1, &[table.ids("a.parquet", 1, 3), table.ids("b.parquet", 3, 4)]);
    table.0.sql(DECLARE).succeeded();
    table
}

/// Asserts that the statement fails, and leaves the folder as it was.
#[track_caller]
fn refused(table: &Written, statement: &str, parts: &[&str]) {
    let before = files_under(&table.0.path("t"));
    table.0.sql(statement).failed(parts);
    assert_eq!(files_under(&table.0.path("t")), before, "{statement}");
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let plain = metadata(&[id()], &[], json!({}));
    let with = |ty: Json, notes: Json| metadata(&[id(), column("c", ty, notes)], &[], json!({}));
    let widened = json!({"delta.typeChanges": [{"fromType": "integer", "toType": "double"}]});
    let variants = json!({"type": "array", "elementType": "variant", "containsNull": true});
    let table = Written::plain();
    for (protocol, metadata, part) in [
        (
            json!({"protocol": {"minReaderVersion": 4, "minWriterVersion": 7}}),
            plain.clone(),
            "reader version 4",
        ),
        (protocol(&["catalogManaged"], &[]), plain.clone(), "reader feature catalogManaged"),
        (protocol(&["variantType"], &[]), with(variants, json!({})), "type variant, of the column c.element"),
        (protocol(&["typeWidening"], &[]), with(json!("double"), widened), "column c from integer to double"),
        (protocol(&[], &[]), with(json!("decimal(99,2)"), json!({})), "type decimal(99,2)"),
        (protocol(&[], &[]), metadata(&[id()], &["gone"], json!({})), "no plain column gone"),
        (
            protocol(&["columnMapping"], &[]),
            metadata(&[id()], &[], json!({"delta.columnMapping.mode": "id"})),
            "lacks a physical name",
        ),
    ] {
        table.commit(0, &[protocol, metadata]);
        table.0.sql("SELECT count(*) FROM delta_scan('t')").failed(&[part]);
    }
}

#[test]
fn a_widened_column_reads_its_older_files() {
    let notes = json!({"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]});
    let table = declared(protocol(&["typeWidening"], &[]), &[column("id", "long", notes)], json!({}));
    table.0.sql("UPDATE t SET id = 5000000000 WHERE id = 2").succeeded();
    assert_eq!(table.read(), ["1", "3", "5000000000"]);
}

#[test]
fn an_unknown_writer_feature_leaves_the_table_readable_and_no_more() {
    let table = declared(protocol(&[], &["icebergCompatV2"]), &[id()], json!({}));
    assert_eq!(table.read(), ["1", "2", "3"]);
    for statement in STATEMENTS.into_iter().chain(["VACUUM t"]) {
        refused(&table, statement, &["writer feature icebergCompatV2"]);
    }
}

#[test]
fn a_feature_refuses_just_the_statements_that_would_break_it() {
    let none = || json!({});
    let (identity, default) = (json!({"delta.identity.step": 1}), json!({"CURRENT_DEFAULT": "7"}));
    for (feature, notes, properties, part, allowed) in [
        ("appendOnly", none(), json!({"delta.appendOnly": "true"}), "delta.appendOnly", vec![0, 6]),
        ("identityColumns", identity, none(), "the identity column c", vec![5, 6, 7]),
        ("allowColumnDefaults", default, none(), "a default for the column c", vec![5, 6, 7]),
        ("rowTracking", none(), json!({"delta.enableRowTracking": "true"}), "rowTracking", vec![0, 1, 7]),
        ("clustering", none(), none(), "clustering", vec![0, 1, 2, 3, 4, 5, 7]),
    ] {
        let table = declared(protocol(&[], &[feature]), &[id(), column("c", "long", notes)], properties);
        let mut script = String::new();
        for (number, statement) in STATEMENTS.into_iter().enumerate() {
            match allowed.contains(&number) {
                true => script += &format!("{statement};"),
                false => refused(&table, statement, &[part]),
            }
        }
        table.0.sql(&script).succeeded();
        assert!(table.0.path(&commit_file(2)).exists(), "{feature}");
    }
}

#[test]
fn new_rows_must_meet_constraints_invariants_and_generated_columns() {
    let invariant = json!({"expression": {"expression": "id < 100"}}).to_string();
    let columns = [
        column("id", "integer", json!({"delta.invariants": invariant})),
        column("twice", "integer", json!({"delta.generationExpression": "id * 2"})),
        column("s", "string", json!({"__CHAR_VARCHAR_TYPE_STRING": "varchar(3)"})),
    ];
    let features = protocol(&[], &["invariants", "checkConstraints", "generatedColumns"]);
    let table =
        Written::new(&[features, metadata(&columns, &[], json!({"delta.constraints.kind": "s != \"bad\""}))]);
    table.0.sql(&format!("{DECLARE}; INSERT INTO t VALUES (1, 2, 'ok'), (2, 4, 'ok')")).succeeded();
    for (statement, part) in [
        ("INSERT INTO t VALUES (3, 6, 'ok'), (4, 8, 'bad')", "the constraint kind"),
        ("INSERT INTO t VALUES (3, 6, NULL)", "the constraint kind"),
        ("INSERT OVERWRITE t VALUES (100, 200, 'ok')", "the invariant of id"),
        ("INSERT INTO t (id, s) VALUES (3, 'ok')", "the generated column twice"),
        ("UPDATE t SET id = 5 WHERE id = 1", "the generated column twice"),
        (
            "MERGE INTO t USING (SELECT 1 AS n) x ON t.id = x.n WHEN MATCHED THEN UPDATE SET s = 'long'",
            "varchar(3)",
        ),
    ] {
        refused(&table, statement, &[part]);
    }
    table.0.sql("UPDATE t SET id = 5, twice = 10 WHERE id = 1").succeeded();
    assert_eq!(table.read(), ["2", "5"]);

    table.commit(
        3,
        &[metadata(&columns, &[], json!({"delta.constraints.other": "id IN (SELECT id FROM t)"}))],
    );
    refused(&table, "INSERT INTO t VALUES (2, 4, 'ok')", &["the constraint other is not supported"]);
}

#[test]
fn narrow_integers_and_dotted_names_are_stored_as_the_table_has_them() {
    let shorts = json!({"type": "array", "elementType": "short", "containsNull": true});
    let columns = [column("id", "byte", json!({})), column("a.b", shorts, json!({}))];
    let table = Written::new(&[protocol(&[], &[]), metadata(&columns, &[], json!({}))]);
    table.0.sql(&format!("{DECLARE}; INSERT INTO t VALUES (-128, array(32767)), (NULL, NULL)")).succeeded();
    assert_eq!(table.0.rows("SELECT id, `a.b`[0] FROM t WHERE id IS NOT NULL"), ["-128,32767"]);
    refused(&table, "INSERT INTO t VALUES (128, NULL)", &["128 does not fit column id", "TINYINT"]);
    refused(&table, "UPDATE t SET `a.b` = array(1, -32769)", &["-32769 does not fit", "SMALLINT"]);
}

#[test]
fn appended_rows_get_ids_that_no_others_have() {
    let table = declared(protocol(&[], &["rowTracking", "domainMetadata"]), &[id()], json!({}));
    let mark = |last: i64| json!({"rowIdHighWaterMark": last}).to_string();
    let domain = json!({"domain": "delta.rowTracking", "configuration": mark(2), "removed": false});
    table.commit(2, &[json!({"domainMetadata": domain})]);
    table.0.sql("INSERT INTO t VALUES (4), (5); INSERT INTO t VALUES (6)").succeeded();
    let added = actions(&table.0, 4, "add").remove(0);
    assert_eq!((&added["baseRowId"], &added["defaultRowCommitVersion"]), (&json!(5), &json!(4)));
    assert_eq!(actions(&table.0, 4, "domainMetadata")[0]["configuration"], mark(5));
}
