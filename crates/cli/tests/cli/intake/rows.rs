//! New tables, new columns, wider types, and the rows that a table cannot take.

use super::{Step, assert_says, deliver, intake, try_intake, with_lake};

const COLUMNS: &str = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't'";

#[test]
fn the_first_rows_that_have_its_key_make_the_table() {
    with_lake(async |it| {
        let intake =
            intake(&[("key", "id"), ("partition_by", "bucket(2, id)"), ("table.format-version", "3")]);
        let misspelt = it.try_put(&intake, &["SELECT 1 AS ids"]).await.unwrap_err();
        assert_says(misspelt, "the rows have no column id, which the new table's key needs");
        let refused = it.put(&intake, &["SELECT NULL AS id, 1 AS junk", "SELECT 'd' AS op, 1 AS id"]).await;
        assert_eq!(refused, ["0 -: the row has no value for id, which the new table's key needs"]);
        assert_eq!(it.sql("SHOW TABLES").await, [""; 0]);
        it.put(&intake, &["SELECT 1 AS id, 'a' AS name", "SELECT 'b' AS NAME, 1 AS ID"]).await;
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 b"]);
        let definition = it.sql("SHOW CREATE TABLE t").await.concat();
        for part in ["PRIMARY KEY (id)", "bucket(2, id)", "'format-version' = '3'"] {
            assert_says(&definition, part);
        }
        let other = super::intake(&[("partition_by", "name")]);
        assert_says(it.try_put(&other, &["SELECT 1 AS id"]).await.unwrap_err(), "partitioned in another way");
    });
}

#[test]
fn columns_are_added_and_widened_at_any_depth_in_the_commit_of_their_rows() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (n INT, s STRUCT<a: FLOAT>, xs ARRAY<STRUCT<d: DECIMAL(3,1)>>)").await;
        let commits = it.sql("SELECT count(*) + 1 FROM system.commits").await;
        let wider = "SELECT 5000000000 AS n, named_struct('b', 'x', 'a', 0.5e0) AS s, true AS flag, \
                     array(named_struct('d', 12345.6, 'e', 1)) AS xs, CAST(NULL AS STRING) AS vague";
        let intake = intake(&[("add_columns", "true"), ("widen_types", "true")]);
        assert_eq!(it.put(&intake, &["SELECT 1 AS n", wider, "SELECT 2 AS n"]).await, [""; 0]);
        assert_eq!(it.sql("SELECT count(*) FROM system.commits").await, commits);
        assert_eq!(it.sql("SELECT count(*) FROM t.snapshots").await, ["1"]);
        assert_eq!(
            it.sql(COLUMNS).await,
            [
                "flag BOOLEAN",
                "n BIGINT",
                "s STRUCT<a: DOUBLE, b: STRING>",
                "xs ARRAY<STRUCT<d: DECIMAL(6,1), e: INT>>"
            ]
        );
        assert_eq!(
            it.sql("SELECT n, s.a, s.b, xs[0].d, flag FROM t").await,
            ["1 NULL NULL NULL NULL", "2 NULL NULL NULL NULL", "5000000000 0.5 x 12345.6 true"]
        );
        assert_says(&it.put(&intake, &["SELECT 1 AS _file"]).await[0], "cannot have one of that name");
    });
}

#[test]
fn each_row_that_does_not_fit_is_named_and_the_others_are_taken() {
    with_lake(async |it| {
        it.sql(
            "CREATE TABLE t (n INT, s STRUCT<a: INT NOT NULL>, u UUID, xs ARRAY<DATE>, d INT NOT NULL DEFAULT 7) \
             PARTITIONED BY (truncate(10, n)) TBLPROPERTIES ('format-version' = '3')",
        )
        .await;
        let batches = [
            "SELECT * FROM VALUES (1e0), (1.5e0), (5e9), (2e0), (-2147483648e0) AS x(n)",
            "SELECT * FROM VALUES (3, NULL), (4, 'x') AS x(n, extra)",
            "SELECT 5 AS n, named_struct('b', b, 'a', a) AS s FROM VALUES (1, NULL), (NULL, NULL), (1, 2) AS x(a, b)",
            "SELECT 6 AS n, 'no' AS u",
            "SELECT 7 AS n, xs FROM VALUES (array('2025-01-01')), (array('2025-01-01', 'soon')) AS x(xs)",
            "SELECT true AS n",
            "SELECT 8 AS n, CAST(NULL AS INT) AS d",
        ];
        let refused = it.put(&intake(&[]), &batches).await;
        let expected = [
            "1 n: 1.5 does not fit INT exactly",
            "2 n: 5.0E9 does not fit in INT",
            "4 n: -2147483648 has no partition",
            "1 extra: the table has no column extra; the option add_columns adds new ones",
            "1 s: column s.a is NOT NULL",
            "2 s: the table has no column s.b",
            "0 u: \"no\" is not a UUID",
            "1 xs: column xs.element: 'soon' is not a valid DATE",
            "0 n: BOOLEAN cannot be stored as INT",
            "0 d: column d is NOT NULL",
        ];
        assert_eq!(refused.len(), expected.len(), "{refused:#?}");
        refused.iter().zip(expected).for_each(|(refusal, part)| assert_says(refusal, part));
        assert_eq!(it.sql("SELECT n, d FROM t").await, ["1 7", "2 7", "3 7", "5 7", "7 7"]);
    });
}

#[test]
fn appended_rows_keep_a_sorted_tables_order_and_outlive_other_commits() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (n INT)").await;
        it.sql("ALTER TABLE t WRITE ORDERED BY n DESC").await;
        let steps =
            vec![Step::Put(it.arrival("SELECT 1 AS n").await), Step::Put(it.arrival("SELECT 2 AS n").await)];
        let other = it.later("INSERT INTO t VALUES (3)");
        let report = deliver(&mut it.session, &intake(&[]), steps, other).await.unwrap();
        assert_eq!(
            (report.runs, report.delivered.written, report.delivered.table.as_str()),
            (1, 2, "default.t")
        );
        assert_eq!(it.sql("SELECT n, _pos FROM t").await, ["1 1", "2 0", "3 0"]);
    });
}

#[test]
fn each_change_takes_its_own_privilege() {
    with_lake(async |it| {
        for sql in ["CREATE TABLE t (id INT)", "CREATE TABLE names (id INT)", "CREATE USER ana"] {
            it.sql(sql).await;
        }
        let joins = "SELECT id, 1 AS more FROM source LEFT JOIN names USING (id)";
        let intake = intake(&[("key", "id"), ("add_columns", "true"), ("transform", joins)]);
        let (steps, mut ana) =
            (vec![Step::Put(it.arrival("SELECT 1 AS id").await)], it.lake.session("ana").unwrap());
        for (privilege, table) in [("SELECT", "names"), ("INSERT", "t"), ("ALTER", "t"), ("DELETE", "t")] {
            let refusal = deliver(&mut ana, &intake, steps.clone(), None).await.unwrap_err();
            assert_says(
                refusal,
                &format!("ana lacks the privilege {privilege} on the table default.{table}"),
            );
            it.sql(&format!("GRANT {privilege} ON {table} TO ana")).await;
        }
        deliver(&mut ana, &intake, steps, None).await.unwrap();
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 1"]);
    });
}

#[test]
fn a_wrong_option_is_refused_by_name() {
    let refusal = |options: &[(&str, &str)]| try_intake(options).unwrap_err();
    assert_says(refusal(&[("mode", "merge")]), "the option mode cannot be 'merge'");
    assert_says(refusal(&[("add_columns", "yes")]), "it is true or false");
    assert_says(refusal(&[("index_memory", "-1")]), "it is a size");
    assert_says(refusal(&[("columns", "id WHOLE")]), "the option columns");
    assert_says(refusal(&[("table.format-version", "1")]), "format version 1");
    assert_says(refusal(&[("mode", "append"), ("key", "id")]), "the mode is append");
    assert_says(refusal(&[("transform", "SELECT FROM WHERE (")]), "cannot read the transform");
}
