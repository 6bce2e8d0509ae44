//! Beyond the table: what is derived from it, rejects, quarantine, the log, and what only the report can name.

use super::*;

const RIDERS: &str =
    "CREATE TABLE riders (rider_id STRING NOT NULL, name STRING, age INT, PRIMARY KEY (rider_id));
    INSERT INTO riders VALUES ('r4242', 'Ann O\\'Quill', 30), ('r1', 'Bob', 40)";
const ANN: [&str; 2] = ["r4242", "Quill"];

#[test]
fn nothing_in_the_lake_holds_the_person_afterwards() {
    with_bench(async |bench| {
        std::fs::write(
            bench.folder.path().join("in.csv"),
            "rider_id,name,age\nr4242,Ann,old\nr42421,Cy,young\nr7,Di,7\n",
        )
        .unwrap();
        bench.run(RIDERS).await;
        let script = "COPY INTO riders FROM '$DIR/in.csv' WITH (on_error => 'quarantine');
            CREATE CHECK adult ON riders EXPECT (age > 5) ON FAILURE QUARANTINE;
            INSERT INTO riders VALUES ('r4242', 'Ann O\\'Quill', 3), ('r8', 'Ed', 4);
            CREATE TABLE trips AS SELECT rider_id AS who, 1 AS km FROM riders;
            CREATE TABLE totals AS SELECT who, sum(km) AS km FROM trips GROUP BY who;
            CREATE TABLE ages AS SELECT age FROM riders;
            SELECT 'Ann O\\'Quill'; SELECT count(*) FROM riders WHERE age = 30";
        bench.run(script).await;
        bench
            .admin
            .execute("SELECT CAST(name AS INT) FROM ridders WHERE rider_id = 'r4242'")
            .await
            .err()
            .unwrap();
        let data = files_under(&bench.folder.path().join("lake")).into_iter().find(|file| {
            file.to_string_lossy().contains("/riders-") && file.extension().unwrap() == "parquet"
        });
        let orphan = data.as_ref().unwrap().with_file_name("left-by-a-crash.tmp");
        std::fs::write(orphan, "r4242").unwrap();

        let report = bench.erase("riders WHERE rider_id = 'r4242' WITH DOWNSTREAM").await;
        for line in [
            "default.riders table erased 1 1 also deleted 1 orphan file",
            "default.trips derived table erased 1",
            "default.totals derived table erased 1",
            "default.riders_rejects rejects erased 1",
            "default.riders_quarantine quarantine erased 1",
            "default.ages derived table not reached",
            "the catalog catalog erased",
        ] {
            assert_has(&report, line);
        }
        assert!(bench.admin.take_warnings().concat().contains("not complete"));
        assert_eq!(bench.run("SELECT * FROM totals").await, ["r1 1", "r7 1"]);
        assert_eq!(bench.run("SELECT CAST(raw AS STRING) FROM riders_rejects").await, ["r42421,Cy,young"]);
        assert_eq!(bench.run("SELECT rider_id FROM riders_quarantine").await, ["r8"]);
        let log = bench.run("SELECT sql FROM system.audit WHERE operation IN ('SELECT', 'ERASE FROM')").await;
        for kept in [
            "SELECT '?'",
            "SELECT count(*) FROM riders WHERE age = 30",
            "ERASE FROM riders WHERE rider_id = ? WITH DOWNSTREAM",
        ] {
            assert_has(&log, kept);
        }
        let listed = bench.run("SELECT * FROM system.queries").await.concat();
        assert!(ANN.iter().all(|value| !listed.contains(&format!("{value}'"))), "{listed}");
        bench.erase("riders WHERE rider_id = 'r42421'").await;
        bench.assert_gone(&ANN).await;
    });
}

#[test]
fn derived_tables_are_found_by_the_primary_key_and_keep_their_nulls() {
    with_bench(async |bench| {
        bench.run(RIDERS).await;
        let script = "INSERT INTO riders VALUES ('r9', NULL, 9);
            CREATE TABLE pairs AS SELECT a.rider_id AS one, b.rider_id AS other FROM riders a JOIN riders b ON a.age < b.age;
            CREATE TABLE joined AS SELECT n, name FROM VALUES (40), (50) AS v(n) LEFT JOIN riders ON age = n";
        bench.run(script).await;
        bench.erase("riders WHERE name LIKE 'Ann%' OR name IS NULL WITH DOWNSTREAM").await;
        assert_eq!(bench.run("SELECT count(*) FROM pairs").await, ["0"]);
        assert_eq!(bench.run("SELECT * FROM joined").await, ["40 Bob", "50 NULL"]);
        bench.assert_gone(&ANN).await;
    });
}

#[test]
fn what_cannot_be_reached_is_named_and_left_alone() {
    with_bench(async |bench| {
        let script = "COPY (SELECT * FROM VALUES ('r4242'), ('r1') AS v(id)) TO '$DIR/theirs/a.parquet';
            CREATE TABLE t AS SELECT 'r4242' AS id; DROP TABLE t; CREATE TABLE t (id STRING);
            CALL system.add_files(table => 't', source_table => '`parquet`.`$DIR/theirs`');
            CREATE TABLE copy AS SELECT * FROM t; COPY (SELECT * FROM t) TO '$DIR/export.csv';
            CREATE VIEW watched AS SELECT * FROM t WHERE id = 'r4242'";
        bench.run(script).await;
        let report = bench.run("ERASE FROM t WHERE id = 'r4242'").await.join("\n");
        for part in [
            "/theirs/a.parquet file not reached NULL NULL default.t no longer uses it",
            "default.watched view not reached",
            "default.t dropped table not reached",
            "default.copy derived table not reached NULL NULL it carries the key: add WITH DOWNSTREAM",
            "/export.csv outside not searched",
        ] {
            assert!(report.contains(part), "no {part:?} in\n{report}");
        }
        assert_eq!(bench.run("SELECT * FROM t").await, ["r1"]);
        assert_eq!(bench.run("SELECT * FROM read_parquet('$DIR/theirs/a.parquet')").await, ["r1", "r4242"]);
        assert_eq!(bench.run("SELECT * FROM copy").await, ["r1", "r4242"]);
    });
}

#[test]
fn an_owner_reaches_neither_another_users_table_nor_the_rest_of_the_log() {
    with_bench(async |bench| {
        bench.run("CREATE USER ana; GRANT CREATE ON DATABASE default TO ana; SELECT 'evidence'").await;
        let mut ana = bench.lake.session("ana").unwrap();
        rows(&mut ana, "CREATE TABLE own AS SELECT 'evidence' AS word").await;
        bench.run("CREATE TABLE theirs AS SELECT * FROM own").await;
        let report = rows(&mut ana, "ERASE FROM own WHERE word = 'evidence' WITH DOWNSTREAM").await;
        assert_has(&report, "(a table that you may not see) derived table not reached");
        assert_has(&report, "system.audit log not reached NULL NULL values are in 1 event");
        assert_eq!(bench.run("SELECT * FROM theirs").await, ["evidence"]);
        assert_has(&bench.run("SELECT sql FROM system.audit").await, "SELECT 'evidence'");
    });
}
