//! The query between the arriving rows and the table.

use vatn_engine::intake::Arrival;

use super::{assert_says, intake, with_lake};

#[test]
fn order_and_deletes_pass_through_a_join_and_a_condition() {
    with_lake(async |it| {
        it.sql("CREATE TABLE cities AS SELECT * FROM VALUES (2, 'Oslo'), (1, 'Bergen') AS x(id, city)").await;
        let sql = "WITH kept AS (SELECT * FROM Source WHERE coalesce(kind, 'none') = 'order') \
                   SELECT n + 100 AS id, city, 10 / amount AS share FROM cities JOIN kept ON cities.id = city_id";
        let intake = intake(&[("key", "id"), ("transform", sql)]);
        let changes = |rows: &str| format!("SELECT * FROM VALUES {rows} AS x(op, n, kind, city_id, amount)");
        let first = "('u', 1, 'order', 2, 1), ('u', 1, 'order', 1, 2), ('u', 2, 'order', 1, 5), \
                     ('u', 3, 'order', 2, 5), ('u', 4, 'order', 2, 5), ('u', 5, 'other', 2, 5)";
        it.put(&intake, &[&changes(first)]).await;
        let second = "('d', 1, 'other', 1, 0), ('d', 2, 'order', 1, 0), ('u', 3, 'order', 1, 0), \
                      ('u', 6, 'order', 1, 1), ('d', 6, NULL, NULL, NULL), ('d', 3, 'order', 9, 0)";
        let refused = it.put(&intake, &[&changes(second)]).await;
        assert_eq!(refused.len(), 1, "{refused:?}");
        assert_says(&refused[0], "2 -: the transform failed: division by zero");

        let restarted = super::intake(&[("transform", sql)]);
        assert_eq!(it.put(&restarted, &["SELECT 'd' AS op, 4 AS n"]).await, [""; 0]);
        assert_eq!(it.sql("SELECT * FROM t").await, ["101 Bergen 5.0", "103 Oslo 2.0"]);
    });
}

#[test]
fn a_row_that_gives_several_is_taken_whole_or_not_at_all() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (id INT, n INT)").await;
        let sql = "SELECT id, explode(items) AS n FROM source UNION ALL SELECT id, '0' FROM source";
        let rows = "SELECT * FROM VALUES (1, array('1', '2')), (2, array('3', 'x')) AS x(id, items)";
        assert_eq!(it.put(&intake(&[("transform", sql)]), &[rows]).await, ["1 n: 'x' is not a valid INT"]);
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 0", "1 1", "1 2"]);
    });
}

#[test]
fn every_row_on_which_the_query_fails_is_found() {
    with_lake(async |it| {
        let intake = intake(&[("transform", "SELECT CAST(text AS INT) AS n FROM source")]);
        let rows = "SELECT if(id % 37 = 0, 'x', CAST(id AS STRING)) AS text FROM range(100) ORDER BY id";
        let refused = it.put(&intake, &[rows, "SELECT '1000' AS text"]).await;
        assert_eq!(
            refused,
            [0, 37, 74].map(|row| format!("{row} -: the transform failed: 'x' is not a valid INT"))
        );
        assert_eq!(it.sql("SELECT count(*), sum(n) FROM t").await, ["98 5839"]);
    });
}

#[test]
fn a_column_that_a_batch_lacks_is_null_if_it_was_declared_or_seen_and_otherwise_no_row_is_lost() {
    with_lake(async |it| {
        let sql = "SELECT id, upper(note) AS note, s.b FROM source";
        let (whole, sparse) = (
            "SELECT 1 AS id, 'a' AS note, named_struct('a', 1, 'b', 2) AS s",
            "SELECT 2 AS id, named_struct('a', 1) AS s",
        );
        let guessing = intake(&[("transform", sql)]);
        assert_says(&it.put(&guessing, &[sparse]).await[0], "column note does not exist: the option columns");
        assert_eq!(it.put(&guessing, &[whole, sparse]).await, [""; 0]);
        let declaring = intake(&[("transform", sql), ("columns", "note STRING, s STRUCT<b: INT>")]);
        assert_eq!(it.put(&declaring, &["SELECT 3 AS id"]).await, [""; 0]);
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 A 2", "2 NULL NULL", "3 NULL NULL"]);
    });
}

#[test]
fn a_value_that_was_not_sent_passes_only_as_a_copy() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, body STRING)").await;
        it.sql("INSERT INTO t VALUES (1, 0, 'long')").await;
        let unchanged = vec![("text".to_owned(), [true].into_iter().collect())];
        let arrival = Arrival { unchanged, ..it.arrival("SELECT 1 AS id, 1 AS v, '?' AS text").await };
        let shouting = intake(&[("transform", "SELECT id, v, upper(text) AS body FROM source")]);
        assert_says(&it.take(&shouting, arrival.clone()).await[0], "the transform does more than copy it");
        let copying = intake(&[("transform", "SELECT id, v + 1 AS v, text AS body FROM source")]);
        assert_eq!(it.take(&copying, arrival).await, [""; 0]);
        assert_eq!(it.sql("SELECT * FROM t").await, ["1 2 long"]);
    });
}

#[test]
fn what_depends_on_how_rows_are_batched_is_refused_by_name() {
    with_lake(async |it| {
        it.sql("CREATE TABLE t (id INT PRIMARY KEY)").await;
        for (sql, named) in [
            ("SELECT max(id) AS id FROM source", "GROUP BY or an aggregate function"),
            ("SELECT DISTINCT id FROM source", "DISTINCT"),
            ("SELECT id FROM source LIMIT 1", "LIMIT"),
            ("SELECT id FROM source ORDER BY id", "ORDER BY"),
            ("SELECT rank() OVER (ORDER BY id) AS id FROM source", "a window function"),
            ("SELECT a.id FROM source a, source b", "with each other"),
            ("SELECT id FROM t LEFT JOIN source USING (id)", "rows of the other table alone"),
            ("SELECT id FROM source WHERE id IN (SELECT id FROM source)", "a subquery of the arriving rows"),
            ("SELECT id FROM t", "must read the arriving rows, FROM source"),
            ("SELECT nonesuch(id) AS id FROM source", "function nonesuch does not exist"),
            ("SELECT explode(array(id)) AS id FROM source", "a delete cannot pass through explode"),
        ] {
            let rows = ["SELECT * FROM VALUES ('u', 1), ('d', 2) AS x(op, id)"];
            assert_says(it.try_put(&intake(&[("transform", sql)]), &rows).await.unwrap_err(), named);
        }
        assert_eq!(it.sql("SELECT * FROM t").await, [""; 0]);
    });
}
