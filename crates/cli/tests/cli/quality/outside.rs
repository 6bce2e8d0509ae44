//! Commits through the REST catalog, by an engine whose manifests and summaries cannot be believed.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use serde_json::{Value, json};
use vatn_base::{Error, ErrorKind};
use vatn_cli::ADMIN;
use vatn_engine::protocol::Protocol;
use vatn_table::rest::Identifier;
use vatn_table::write::{NewFiles, TableWriter};
use vatn_table::{Change, DataFile, MAIN, Operation, PathMap, Schema, Table, TableIo, Update};

use super::{Bench, with_lake};
use crate::embedded::Asking;
use crate::intake::outsider::delete_equal;

/// Another engine, with the table `t` of one `INT` column.
struct Outsider(Protocol, Table);

fn name() -> Identifier {
    Identifier { namespace: vec!["default".to_owned()], name: "t".to_owned() }
}

impl Outsider {
    async fn load(it: &Bench) -> Self {
        let mut catalog = Protocol::new(it.lake.session(ADMIN).unwrap());
        let loaded = catalog.load_table(name(), false).await.unwrap();
        let io = TableIo::new(it.lake.storage().clone(), it.lake.ambient().clone());
        Self(catalog, Table { metadata: loaded.metadata, paths: Arc::new(PathMap::Home(loaded.folder)), io })
    }

    async fn file(&self, values: &[i32]) -> DataFile {
        let schema = Schema::clone(self.1.metadata.schema());
        let writer =
            Arc::new(TableWriter::new(&self.1, schema, &Default::default(), NewFiles::default()).unwrap());
        let (mut rows, column) = (writer.rows(), Arc::new(Int32Array::from(values.to_vec())) as ArrayRef);
        rows.write(&RecordBatch::try_from_iter([("v", column)]).unwrap()).await.unwrap();
        [rows.finish().await.unwrap(), writer.drain().await.unwrap()].concat().remove(0)
    }

    async fn commit(&mut self, updates: Value) -> Result<(), Error> {
        let request = serde_json::from_value(json!({"requirements": [], "updates": updates})).unwrap();
        self.0.commit_table(name(), request).await.map(drop).map_err(|refusal| refusal.error)
    }

    /// Adds a file, in a snapshot that says it is `operation`.
    async fn add(&mut self, file: DataFile, operation: &str) -> Result<(), Error> {
        let mut change = Change::new(&self.1, MAIN, Operation::Append);
        change.added = vec![file];
        let staged = self.1.stage(&change, self.1.io.ambient.now_ms()).await.unwrap();
        for (location, bytes) in staged.files {
            self.1.io.storage.write(&location, bytes).await.unwrap();
        }
        let Update::AddSnapshot(snapshot) = &staged.updates[0] else {
            panic!("a change adds a snapshot first")
        };
        let mut snapshot = json!(snapshot);
        snapshot["summary"]["operation"] = operation.into();
        snapshot["summary"]["added-records"] = "0".into();
        self.commit(json!([
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": MAIN, "type": "branch", "snapshot-id": change.snapshot_id},
        ]))
        .await
    }
}

#[track_caller]
fn assert_refused(answer: Result<(), Error>, words: &str) {
    let error = answer.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Data | ErrorKind::Invalid), "{error:?}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn an_outside_commit_is_judged_by_its_rows_alone() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE t AS SELECT 1 AS v").await;
        it.sql("CREATE CHECK positive ON t EXPECT (v > 0) ON FAILURE QUARANTINE").await;
        it.sql("CREATE CHECK one_each ON t EXPECT UNIQUE (v)").await;
        let (mut engine, before) =
            (Outsider::load(it).await, it.sql("SELECT metadata_location FROM system.tables").await);
        let (bad, good, again) =
            (engine.file(&[-1]).await, engine.file(&[500]).await, engine.file(&[1]).await);
        let disguised = |file: &DataFile| DataFile { columns: good.columns.clone(), ..file.clone() };
        assert_refused(engine.add(bad.clone(), "append").await, "the check positive");
        assert_refused(engine.add(bad.clone(), "replace").await, "the check positive");
        assert_refused(engine.add(disguised(&bad), "append").await, "the check positive");
        assert_refused(engine.add(disguised(&again), "append").await, "the check one_each");
        let stored = engine.1.live_entries(engine.1.metadata.head(MAIN)).await.unwrap()[0].file.clone();
        assert_refused(engine.add(stored, "append").await, "the check one_each");
        assert_refused(engine.add(DataFile { rows: 0, ..bad.clone() }, "append").await, "cannot read");
        let lost = DataFile { path: bad.path.replace(".parquet", "-lost.parquet"), ..bad.clone() };
        assert_refused(engine.add(lost, "append").await, "cannot read");

        let field = json!({"id": 2, "name": "w", "type": "int", "required": false});
        let schema =
            json!({"action": "add-schema", "schema": {"type": "struct", "schema-id": 1, "fields": [field]}});
        let without = engine.commit(json!([schema, {"action": "set-current-schema", "schema-id": -1}])).await;
        assert_refused(without, "would break the check");
        assert_eq!(it.sql("SELECT metadata_location FROM system.tables").await, before);

        // Bounds that it has got past the checks hide no key later.
        let two = disguised(&engine.file(&[2]).await);
        engine.add(two, "append").await.unwrap();
        it.fails("INSERT INTO t VALUES (2)", "the check one_each").await;
        let recorded =
            "SELECT outcome, count(*) FROM system.check_results WHERE operation = 'REST COMMIT' GROUP BY 1";
        assert_eq!(it.sql(recorded).await, ["passed 7", "rejected 5"]);
    });
}

#[test]
fn rows_that_another_engine_has_deleted_are_checked_when_they_come_back() {
    with_lake(1, async |it| {
        it.sql("CREATE TABLE t AS SELECT * FROM VALUES (-1), (2), (3) AS given(v)").await;
        let (snapshot, file) =
            ("SELECT snapshot_id FROM system.tables", "SELECT metadata_location FROM system.tables");
        let (snapshot, file) = (it.sql(snapshot).await.remove(0), it.sql(file).await.remove(0));
        it.sql("CREATE CHECK positive ON t EXPECT (v > 0)").await;
        // A delete brings no row, though a bad one stays in the file.
        delete_equal(&it.lake, "v", vec![3], None).await;
        delete_equal(&it.lake, "v", vec![-1], None).await;
        let back = format!("CALL system.rollback_to_snapshot(table => 't', snapshot_id => {snapshot})");
        it.fails(&back, "the check positive").await;
        let request =
            serde_json::from_value(json!({"name": "t", "metadata-location": file, "overwrite": true}));
        let registered =
            Outsider::load(it).await.0.register_table(name().namespace, request.unwrap(), false).await;
        assert_refused(registered.map(drop).map_err(|refusal| refusal.error), "the check positive");
        assert_eq!(it.sql("SELECT v FROM t").await, ["2"]);
    });
}
