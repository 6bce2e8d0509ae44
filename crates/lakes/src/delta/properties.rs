//! The properties that vatn sets, on a new table and by `ALTER TABLE`.

use std::sync::Arc;

use serde_json::json;
use vatn_base::{Error, Result};
use vatn_engine::external::PropertyChanges;
use vatn_table::Field;

use super::actions::{Metadata, Protocol};
use super::commit::{self, Entry};
use super::conflicts::Claims;
use super::features::{APPEND_ONLY, CHANGE_FEED};
use super::shape::MAPPING_MODE;
use super::snapshot::{RETENTION, interval_ms};
use super::table::DeltaTable;
use super::{checkpoint, stats};

pub(super) const VECTORS: &str = "delta.enableDeletionVectors";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const PROPERTIES: [&str; 8] = [
    APPEND_ONLY,
    checkpoint::INTERVAL,
    MAPPING_MODE,
    stats::INDEXED_COLUMNS,
    RETENTION,
    CHANGE_FEED,
    VECTORS,
    LOG_RETENTION,
];
/// The properties that take a feature, and the writer version that has it without naming it.
const FEATURES: [(&str, &str, i32); 2] = [(APPEND_ONLY, "appendOnly", 2), (CHANGE_FEED, "changeDataFeed", 4)];
const FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

fn check_name(name: &str) -> Result<()> {
    if PROPERTIES.contains(&name) || !name.to_ascii_lowercase().starts_with("delta.") {
        return Ok(());
    }
    Err(Error::unsupported(format!("the property {name} is not supported on a Delta table"))
        .with_hint(format!("vatn can set {}", PROPERTIES.join(", "))))
}

pub(super) fn check(name: &str, value: &str) -> Result<()> {
    let number = value.parse::<i32>().ok();
    let (fits, wanted) = match name {
        RETENTION | LOG_RETENTION => return interval_ms(name, value).map(drop),
        APPEND_ONLY | CHANGE_FEED | VECTORS => (matches!(value, "true" | "false"), "true or false"),
        MAPPING_MODE => (matches!(value, "none" | "name" | "id"), "none, name or id"),
        checkpoint::INTERVAL => (number.is_some_and(|number| number > 0), "a number above 0"),
        stats::INDEXED_COLUMNS => (number.is_some_and(|number| number >= -1), "a number, or -1 for all"),
        _ => return check_name(name),
    };
    match fits {
        true => Ok(()),
        false => Err(Error::invalid(format!("the property {name} cannot be '{value}'"))
            .with_hint(format!("give {wanted}"))),
    }
}

/// Refuses a change feed whose own columns would have the names of the table's.
pub(super) fn check_feed(metadata: &Metadata, columns: &[Field]) -> Result<()> {
    match FEED_COLUMNS.into_iter().find(|name| Field::position(columns, name).is_some()) {
        Some(name) if metadata.is_on(CHANGE_FEED) => {
            Err(Error::invalid(format!("a Delta table with a column {name} cannot keep a change feed"))
                .with_hint(format!("rename the column, or leave out {CHANGE_FEED}")))
        }
        _ => Ok(()),
    }
}

/// The protocol with the features that the properties take.
fn raised(protocol: &Protocol, metadata: &Metadata) -> Protocol {
    let mut raised = protocol.clone();
    for (property, feature, version) in FEATURES {
        if !metadata.is_on(property) || protocol.has(feature) {
            continue;
        }
        if protocol.min_writer_version < 7 {
            raised.min_writer_version = raised.min_writer_version.max(version);
        } else {
            raised.writer_features.get_or_insert_default().push(feature.to_owned());
        }
    }
    raised
}

pub(super) async fn change(table: &DeltaTable, changes: PropertyChanges, principal: String) -> Result<()> {
    let (snapshot, mut metadata) = (&table.snapshot, Metadata::clone(&table.snapshot.metadata));
    for (name, value) in &changes {
        check_name(name)?;
        if [MAPPING_MODE, VECTORS].contains(&name.as_str()) {
            return Err(Error::unsupported(format!("changing {name} is not supported"))
                .with_hint("do this with the engine that writes the table"));
        }
        match value {
            Some(value) => {
                check(name, value)?;
                metadata.configuration.insert(name.clone(), Some(value.clone()));
            }
            None => drop(metadata.configuration.remove(name)),
        }
    }
    if metadata.configuration == snapshot.metadata.configuration {
        return Ok(());
    }
    check_feed(&metadata, &table.shape.layout.schema.fields)?;
    let protocol = Some(raised(&snapshot.protocol, &metadata)).filter(|own| *own != *snapshot.protocol);
    let (operation, named) = match changes.values().any(Option::is_some) {
        true => ("SET TBLPROPERTIES", json!(changes)),
        false => ("UNSET TBLPROPERTIES", json!(changes.keys().collect::<Vec<_>>())),
    };
    let mut info = commit::info(&table.log, operation, json!({"properties": named.to_string()}));
    info["userName"] = json!(principal);
    let entry = Entry::definition(info, Arc::new(metadata), protocol);
    commit::publish(table, entry, &Claims::default()).await.map(drop)
}
