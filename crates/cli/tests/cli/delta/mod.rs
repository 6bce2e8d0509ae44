//! Delta tables whose logs the tests write themselves, and vatn's commits under races and faults. The interop suite
//! `delta` has the tables of Spark and delta-rs.

mod commits;
mod features;
mod logs;
mod vacuum;

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value as Json, json};

use crate::sandbox::Sandbox;

/// Declares the folder `t` as the table `t`.
const DECLARE: &str = "CREATE TABLE t USING delta LOCATION 't'";

fn column(name: &str, ty: impl Into<Json>, notes: Json) -> Json {
    let ty: Json = ty.into();
    json!({"name": name, "type": ty, "nullable": true, "metadata": notes})
}

fn id() -> Json {
    column("id", "integer", json!({}))
}

fn metadata(columns: &[Json], partition_by: &[&str], properties: Json) -> Json {
    json!({"metaData": {
        "id": "5fba94ed-9794-4965-ba6e-6ee3c0d22af9",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": columns}).to_string(),
        "partitionColumns": partition_by,
        "configuration": properties,
    }})
}

fn protocol(readers: &[&str], writers: &[&str]) -> Json {
    let writers = [readers, writers].concat();
    json!({"protocol": {
        "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers,
    }})
}

/// A sandbox whose folder `t` is a Delta table.
struct Written(Sandbox);

impl Written {
    fn new(first: &[Json]) -> Self {
        let table = Self(Sandbox::new());
        table.commit(0, first);
        table
    }

    /// With the one column `id`.
    fn plain() -> Self {
        Self::new(&[protocol(&[], &[]), metadata(&[id()], &[], json!({}))])
    }

    fn commit(&self, version: u64, actions: &[Json]) {
        let lines: Vec<_> = actions.iter().map(Json::to_string).collect();
        self.0.write(&commit_file(version), lines.join("\n"));
    }

    /// Writes a query's rows to a file in the table's folder, and gives the action that adds it.
    fn file(&self, name: &str, query: &str) -> Json {
        self.0.sql(&format!("COPY ({query}) TO 't/{name}'")).succeeded();
        let size = fs::metadata(self.0.path(&format!("t/{name}"))).unwrap().len();
        json!({"add": {"path": name, "partitionValues": {}, "size": size, "modificationTime": 1, "dataChange": true}})
    }

    /// The same for the ids in a range.
    fn ids(&self, name: &str, from: i32, to: i32) -> Json {
        self.file(name, &format!("SELECT CAST(id AS INT) AS id FROM range({from}, {to}) ORDER BY 1"))
    }

    fn read(&self) -> Vec<String> {
        self.0.rows("SELECT id FROM delta_scan('t') ORDER BY id")
    }
}

fn commit_file(version: u64) -> String {
    format!("t/_delta_log/{version:020}.json")
}

/// The actions of one kind in a commit.
fn actions(sandbox: &Sandbox, version: u64, kind: &str) -> Vec<Json> {
    let text = fs::read_to_string(sandbox.path(&commit_file(version))).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    lines.filter_map(|line| line.get(kind).cloned()).collect()
}

fn set_time(sandbox: &Sandbox, name: &str, seconds: u64) {
    let file = File::options().write(true).open(sandbox.path(name)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}
