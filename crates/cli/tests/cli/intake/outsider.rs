//! Another engine, which deletes by equality as Flink does.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use serde_json::json;
use vatn_cli::ADMIN;
use vatn_engine::Lake;
use vatn_engine::protocol::Protocol;
use vatn_table::rest::Identifier;
use vatn_table::write::{NewFiles, TableWriter};
use vatn_table::{Change, Content, MAIN, Operation, PathMap, Schema, Table, TableIo, Update};

/// Deletes the rows of `t` in which an `INT` column has one of the values. If the table is partitioned,
/// that is by `part` alone, and only that `partition` is deleted from.
pub async fn delete_equal(lake: &Lake, column: &str, values: Vec<i32>, partition: Option<i32>) {
    let mut catalog = Protocol::new(lake.session(ADMIN).unwrap());
    let name = Identifier { namespace: vec!["default".to_owned()], name: "t".to_owned() };
    let loaded = catalog.load_table(name.clone(), false).await.unwrap();
    let io = TableIo::new(lake.storage().clone(), lake.ambient().clone());
    let table = Table { metadata: loaded.metadata, paths: Arc::new(PathMap::Home(loaded.folder)), io };

    let field = |name: &str| table.metadata.schema().resolve(&[name.to_owned()]).unwrap().clone();
    let (mut fields, count) = (vec![field(column)], values.len());
    let mut columns: Vec<ArrayRef> = vec![Arc::new(Int32Array::from(values))];
    if let Some(partition) = partition {
        fields.push(field("part"));
        columns.push(Arc::new(Int32Array::from(vec![partition; count])));
    }
    let schema = Schema { fields, ..Schema::default() };
    let writer =
        Arc::new(TableWriter::new(&table, schema, &Default::default(), NewFiles::default()).unwrap());
    let mut rows = writer.rows();
    rows.write(&RecordBatch::try_from_iter(columns.into_iter().map(|own| ("c", own))).unwrap())
        .await
        .unwrap();
    let mut change = Change::new(&table, MAIN, Operation::Delete);
    change.added = [rows.finish().await.unwrap(), writer.drain().await.unwrap()].concat();
    for file in &mut change.added {
        (file.content, file.equality_ids) = (Content::EqualityDeletes, vec![field(column).id]);
    }

    let staged = table.stage(&change, lake.ambient().now_ms()).await.unwrap();
    for (location, bytes) in staged.files {
        lake.storage().write(&location, bytes).await.unwrap();
    }
    let Update::AddSnapshot(snapshot) = &staged.updates[0] else { panic!("a change adds a snapshot first") };
    let request = json!({"requirements": [], "updates": [
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "set-snapshot-ref", "ref-name": MAIN, "type": "branch", "snapshot-id": change.snapshot_id},
    ]});
    catalog.commit_table(name, serde_json::from_value(request).unwrap()).await.unwrap();
}
