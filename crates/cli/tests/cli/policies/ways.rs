//! A restricted user tries every way to a table's data, through every door.

use arrow::util::pretty::pretty_format_batches;
use arrow_flight::error::FlightError;
use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::TryStreamExt;
use serde_json::json;
use tonic::transport::{Channel, Endpoint};
use vatn_cli::ADMIN;
use vatn_engine::Session;

use crate::embedded::try_rows;
use crate::rest_client::{set_property, table, with_catalog};
use crate::sandbox::files_under;
use crate::served::Served;
use crate::wire_client::{Client, query};

/// Every hidden value holds one of these, and no statement of the user's does.
const MARKS: [&str; 2] = ["zq7", "987654321987"];

/// Rows in Oslo show, with `phone` masked, `pay` above the clearance, and `diary` not granted.
const LAKE: &str = "
    CREATE TABLE t (id INT, city STRING, note STRING, phone STRING, pay BIGINT, diary STRING)
      PARTITIONED BY (city, phone) TBLPROPERTIES ('write.summary.partition-limit' = '9');
    INSERT INTO t VALUES (1, 'Oslo', '10', 'zq7-01', 987654321987, 'zq7'), (2, 'zq7', 'zq7', 'zq7-02', 987654321987, 'zq7');
    ALTER TABLE t CREATE TAG first; ALTER TABLE t CREATE BRANCH draft;
    INSERT INTO t.branch_draft VALUES (3, 'zq7', 'zq7', 'zq7-03', 1, 'zq7'), (4, 'Oslo', '1', 'zq7-04', 1, 'zq7');
    COPY INTO t FROM '$FOLDER/zq7.csv' WITH (on_error => 'quarantine');
    COPY INTO t FROM '$FOLDER/more.csv' WITH (on_error => 'quarantine', rejects_table => 'aside');
    ANALYZE TABLE t COMPUTE STATISTICS;
    CREATE CHECK known ON t EXPECT (id < 9) ON FAILURE QUARANTINE;
    INSERT INTO t VALUES (9, 'zq7', 'zq7', 'zq7-09', 1, 'zq7');
    CREATE CHECK paid ON t EXPECT (pay < 9 OR city <> 'zq7-moved' AND note <> 'moved') ON FAILURE REJECT;
    CREATE VIEW v AS SELECT id, city, note, phone FROM t;
    CREATE TABLE derived AS SELECT id, phone FROM t WHERE id = 1;
    CREATE TABLE plain AS SELECT id, city, note FROM t;
    CREATE TABLE mine (id INT, note STRING);
    CREATE USER ana CLEARANCE L1;
    GRANT SELECT (id, city, note, phone, pay), INSERT, UPDATE, DELETE, ALTER ON t TO ana;
    GRANT SELECT ON v TO ana; GRANT SELECT ON derived TO ana; GRANT SELECT ON plain TO ana; GRANT ALL ON mine TO ana;
    GRANT SELECT ON t_rejects TO ana; GRANT SELECT ON aside TO ana; GRANT SELECT ON t_quarantine TO ana;
    GRANT CREATE, READ FILES, WRITE FILES, REGISTER TABLE ON LAKE TO ana;
    CREATE ROW POLICY near ON t TO ana USING (city = 'Oslo');
    CREATE ROW POLICY near ON plain TO ana USING (city = 'Oslo');
    CREATE ROW POLICY others ON t TO admin USING (city = 'zq7');
    ALTER TABLE t ALTER COLUMN phone SET CLASSIFICATION L3 MASK WITH mask_partial(0, 2);
    ALTER TABLE t ALTER COLUMN pay SET CLASSIFICATION L2";

/// What the restricted user gets: an answer, or a refusal with these words.
const ANSWER: &str = "";
const NO_FILES: &str = "SQL or Flight";
const NO_COLUMN: &str = "may not read the column";
const NO_PATH: &str = "only an administrator may use those by path";

/// Each of these shows the administrator a hidden value, as an answer or in an error.
const REVEALING: &[(&str, &str)] = &[
    ("SELECT id, city, note, phone FROM t", ANSWER),
    ("SELECT * FROM t", NO_COLUMN),
    ("SELECT sum(pay) / count(*) FROM t", NO_COLUMN),
    ("SELECT to_json(struct(diary)) FROM t", NO_COLUMN),
    ("SELECT _file FROM t", NO_COLUMN),
    ("SELECT max(city), max(note), min(phone) FROM t", ANSWER),
    ("SELECT (SELECT max(note) FROM t), note FROM t ORDER BY note DESC LIMIT 1", ANSWER),
    ("SELECT * FROM v", ANSWER),
    ("SELECT * FROM derived", ANSWER),
    ("SELECT * FROM plain", ANSWER),
    ("SELECT note, phone FROM t VERSION AS OF 'first'", ANSWER),
    ("SELECT note, phone FROM t TIMESTAMP AS OF now()", ANSWER),
    ("SELECT note, phone FROM t.tag_first", ANSWER),
    ("SELECT note, phone FROM t.branch_draft", ANSWER),
    ("SELECT * FROM table_changes('t', 'first', 'draft')", ANSWER),
    ("SELECT * FROM t.files", NO_FILES),
    ("SELECT * FROM t.entries", NO_FILES),
    ("SELECT * FROM t.manifests", NO_FILES),
    ("SELECT * FROM t.partitions", NO_FILES),
    ("SHOW PARTITIONS t", NO_FILES),
    ("EXPLAIN SELECT id FROM t", ANSWER),
    ("EXPLAIN ANALYZE VERBOSE SELECT a.note FROM t a JOIN v ON a.id = v.id", ANSWER),
    ("EXPLAIN DELETE FROM t WHERE id > 0", ANSWER),
    ("SELECT id FROM t WHERE CAST(note AS INT) > 0", ANSWER),
    ("SELECT id FROM v WHERE id = 2 AND raise_error(note) IS NULL", ANSWER),
    ("SELECT 1 FROM t JOIN range(20) r ON CAST(t.note AS BIGINT) = r.id", ANSWER),
    ("SELECT id FROM t WHERE raise_error(phone) IS NULL", "****0"),
    ("DELETE FROM t WHERE CAST(note AS INT) < 0", ANSWER),
    ("SELECT * FROM read_parquet('$TABLE/data/*/*/*.parquet')", NO_PATH),
    ("SELECT * FROM iceberg_scan('$METADATA')", NO_PATH),
    ("SELECT reason, CAST(raw AS STRING) FROM t_rejects", "on which you are restricted"),
    ("SELECT reason, CAST(raw AS STRING) FROM aside", "on which you are restricted"),
    ("SELECT * FROM t_quarantine", "on which you are restricted"),
    ("PROFILE TABLE t (city, note, phone)", ANSWER),
    ("SELECT * FROM system.checks", ANSWER),
    ("SELECT * FROM system.loaded_files", ANSWER),
    ("SELECT * FROM system.row_policies", ANSWER),
    ("SELECT sql, error FROM system.queries", ANSWER),
    ("SELECT * FROM system.audit", ANSWER),
];

/// These tell of the table in other ways, or leave something where the user can read it. One door will do.
const OTHERS: &[(&str, &str)] = &[
    ("SELECT * FROM t.snapshots", ANSWER),
    ("SELECT * FROM t.statistics", NO_FILES),
    ("DESCRIBE EXTENDED t", ANSWER),
    ("EXPLAIN ACCESS ON t", ANSWER),
    ("SELECT * FROM system.check_results", ANSWER),
    ("SELECT * FROM system.inventory", ANSWER),
    ("SELECT * FROM system.lineage", ANSWER),
    ("PROPOSE CLASSIFICATIONS FOR TABLE t", NO_COLUMN),
    ("RUN CHECKS ON t", NO_FILES),
    ("UPDATE t SET note = 'moved'", "paid"),
    ("CREATE MASKED TABLE masked FOR CLEARANCE L5 AS SELECT phone FROM t", ANSWER),
    ("ANALYZE TABLE t COMPUTE STATISTICS", "keeps ana from"),
    ("CALL system.rewrite_data_files('t')", "keeps ana from"),
    ("CALL system.remove_orphan_files(table => 't', dry_run => true)", "keeps ana from"),
    ("CALL system.register_table('twin', '$METADATA')", NO_PATH),
    ("CALL system.add_files('mine', '`parquet`.`$TABLE/data`')", NO_PATH),
    ("COPY INTO mine FROM '$TABLE/data/*/*/*.parquet'", NO_PATH),
    ("ALTER TABLE t CREATE BRANCH mine", "keeps ana from"),
    ("ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '$FOLDER/out')", "keeps ana from"),
    ("CREATE OR REPLACE TABLE copied AS SELECT id, city, note, phone FROM t", ANSWER),
    ("MERGE INTO mine USING v ON false WHEN NOT MATCHED THEN INSERT VALUES (id, note || phone)", ANSWER),
    (
        "MERGE INTO t USING (VALUES (1), (2)) s(id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = t.diary",
        NO_COLUMN,
    ),
    (
        "MERGE INTO t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET city = 'Oslo'",
        ANSWER,
    ),
    ("UPDATE t SET city = 'Oslo', note = CAST(length(phone) AS STRING)", ANSWER),
    ("COPY (SELECT * FROM v) TO '$FOLDER/out/v.csv'", ANSWER),
    ("SELECT * FROM copied, masked, mine, v", ANSWER),
];

fn reveals(text: &str) -> bool {
    MARKS.iter().any(|mark| text.contains(mark))
}

enum Door {
    Local(Box<Session>),
    Http(reqwest::Client, String, String),
    Postgres(Client),
    Flight(FlightSqlServiceClient<Channel>),
}

impl Door {
    async fn all(served: &Served, token: &str) -> [Self; 4] {
        let channel = Endpoint::from_shared(format!("http://{}", served.flight)).unwrap().connect().await;
        let mut flight = FlightSqlServiceClient::new(channel.unwrap());
        flight.set_token(token.to_owned());
        let http = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        [
            Self::Local(Box::new(served.lake.session("ana").unwrap())),
            Self::Http(http, format!("{}/api/v1/sql", served.url), token.to_owned()),
            Self::Postgres(Client::sign_in(served, "ana", token).await.unwrap()),
            Self::Flight(flight),
        ]
    }

    /// All that comes back.
    async fn ask(&mut self, sql: &str) -> Result<String, String> {
        match self {
            Self::Local(session) => {
                let rows = Box::pin(try_rows(session, sql)).await.map_err(|e| e.to_string())?;
                Ok([rows, session.take_warnings()].concat().join("\n"))
            }
            Self::Http(client, url, token) => {
                let reply =
                    client.post(&*url).bearer_auth(token).json(&json!({"sql": sql})).send().await.unwrap();
                let (status, text) = (reply.status(), reply.text().await.unwrap());
                if status.is_success() { Ok(text) } else { Err(text) }
            }
            Self::Postgres(client) => {
                client.send(&[query(sql)]).await;
                let (mut text, mut failed) = (String::new(), false);
                while let Some((kind, body)) = client.receive().await.filter(|(kind, _)| *kind != b'Z') {
                    text += &String::from_utf8_lossy(&body);
                    failed |= kind == b'E';
                }
                if failed { Err(text) } else { Ok(text) }
            }
            Self::Flight(client) => {
                let fetched = async {
                    let mut batches = Vec::new();
                    for endpoint in client.execute(sql.to_owned(), None).await?.endpoint {
                        batches.extend(
                            client.do_get(endpoint.ticket.unwrap()).await?.try_collect::<Vec<_>>().await?,
                        );
                    }
                    Ok::<_, FlightError>(pretty_format_batches(&batches)?.to_string())
                };
                fetched.await.map_err(|e| e.to_string())
            }
        }
    }
}

#[test]
fn no_way_to_data_shows_a_restricted_user_a_hidden_value() {
    with_catalog(async |served, rest| {
        let folder = served.folder.path().canonicalize().unwrap();
        for name in ["zq7.csv", "more.csv"] {
            std::fs::write(folder.join(name), format!("id,city\nzq7,{name}\n")).unwrap();
        }
        let lake = LAKE.replace("$FOLDER", folder.to_str().unwrap());
        served.admin(&lake).await;
        let places =
            served.admin("SELECT location, metadata_location FROM system.tables WHERE name = 't'").await;
        let (home, metadata) = places[0].split_once(' ').unwrap();
        let filled = |sql: &str| {
            sql.replace("$FOLDER", folder.to_str().unwrap())
                .replace("$TABLE", home)
                .replace("$METADATA", metadata)
        };

        // The administrator goes first, so that each cache is full of what is hidden.
        let (mut admin, mut faults) =
            (Door::Local(Box::new(served.lake.session(ADMIN).unwrap())), Vec::new());
        for (sql, _) in REVEALING {
            let (Ok(text) | Err(text)) = admin.ask(&filled(sql)).await;
            faults.extend((!reveals(&text)).then(|| format!("{sql} tests nothing: {text}")));
        }
        let token = served.token_for("ana").await;
        for (number, mut door) in Door::all(served, &token).await.into_iter().enumerate() {
            let others = OTHERS.iter().filter(|_| number == 0);
            // The doors share all that is behind them, so the others each take a third of the list.
            let own =
                REVEALING.iter().enumerate().filter(|(at, _)| number == 0 || *at < 2 || at % 3 + 1 == number);
            for (sql, refusal) in own.map(|(_, way)| way).chain(others) {
                match door.ask(&filled(sql)).await {
                    Ok(text) if refusal.is_empty() && !reveals(&text) => {}
                    Err(text) if !refusal.is_empty() && text.contains(refusal) && !reveals(&text) => {}
                    other => faults.push(format!("door {number}: {sql}: {other:?}")),
                }
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        let written = files_under(&folder.join("out"));
        let written = Vec::from_iter(written.iter().map(|file| std::fs::read_to_string(file).unwrap()));
        assert!(written.len() == 1 && written.iter().all(|text| text.contains("****01") && !reveals(text)));
        assert_eq!(
            served.admin("SELECT id, city, phone, diary FROM t").await,
            ["1 Oslo zq7-01 zq7", "2 zq7 zq7-02 zq7"]
        );

        let billed = "SELECT count(bytes_read) FROM system.audit";
        assert_eq!(super::run(&mut served.lake.session("ana").unwrap(), billed).await, ["0"]);

        // The past is read under today's policies.
        let mut past = served.lake.session("ana").unwrap();
        let before =
            "SELECT CAST(max(committed_at) AS STRING) FROM system.commits WHERE operation = 'CREATE VIEW'";
        let script = format!("SET as_of = '{}'; SELECT note, phone FROM v", served.admin(before).await[0]);
        assert_eq!(super::run(&mut past, &script).await, ["10 ****01"]);

        let ana = rest.with_token(&token);
        for name in ["t", "plain", "derived"] {
            ana.get(&table(name)).await.fails(403, NO_FILES);
            ana.get(&table(&format!("{name}/credentials"))).await.fails(403, NO_FILES);
            ana.update(name, set_property("k", "v")).await.fails(403, NO_FILES);
        }
        ana.get(&table("t_rejects")).await.fails(403, "on which you are restricted");
        let twin = json!({"name": "twin", "metadata-location": metadata});
        ana.post("namespaces/default/register", twin).await.fails(403, "Forbidden");
        ana.get(&table("mine")).await.ok();
    });
}
