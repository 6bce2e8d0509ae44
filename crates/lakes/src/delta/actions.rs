//! The lines of the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;
use vatn_base::{Error, Result};
use vatn_storage::Location;

pub(super) type Texts = BTreeMap<String, Option<String>>;

/// A checkpoint has NULL for whatever a commit would leave out.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::<T>::deserialize(from).map(Option::unwrap_or_default)
}

/// A line as it is read. Readers must pass over the actions and fields that they do not know.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    pub(super) add: Option<Arc<Add>>,
    pub(super) remove: Option<Arc<Remove>>,
    pub(super) cdc: Option<Arc<Add>>,
    pub(super) meta_data: Option<Arc<Metadata>>,
    pub(super) protocol: Option<Arc<Protocol>>,
    pub(super) txn: Option<Box<Transaction>>,
    pub(super) domain_metadata: Option<Box<Domain>>,
    pub(super) sidecar: Option<Box<Sidecar>>,
    pub(super) commit_info: Option<Box<Json>>,
}

/// A line as it is written.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Line<'a> {
    CommitInfo(&'a Json),
    Protocol(&'a Protocol),
    MetaData(&'a Metadata),
    Txn(&'a Transaction),
    DomainMetadata(&'a Domain),
    Add(&'a Add),
    Remove(&'a Remove),
    Cdc(&'a Add),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub(super) min_reader_version: i32,
    pub(super) min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) writer_features: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) description: Option<String>,
    pub(super) format: Format,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) schema_string: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) partition_columns: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) configuration: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) created_time: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Format {
    pub(super) provider: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) options: Texts,
}

/// A data file, or as a `cdc` action a file of changed rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Add {
    pub(super) path: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) partition_values: Texts,
    pub(super) size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) modification_time: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stats: Option<String>,
    /// What some checkpoints have in place of `stats`.
    #[serde(default, rename = "stats_parsed", skip_serializing)]
    pub(super) parsed_stats: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tags: Option<Texts>,
    #[serde(default, deserialize_with = "real_vector", skip_serializing_if = "Option::is_none")]
    pub(super) deletion_vector: Option<Vector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) clustering_provider: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    pub(super) path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) deletion_timestamp: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) partition_values: Option<Texts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) size: Option<u64>,
    #[serde(default, deserialize_with = "real_vector", skip_serializing_if = "Option::is_none")]
    pub(super) deletion_vector: Option<Vector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default_row_commit_version: Option<i64>,
}

/// Where the positions of a file's deleted rows are.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Vector {
    #[serde(deserialize_with = "or_default")]
    pub(super) storage_type: String,
    #[serde(deserialize_with = "or_default")]
    pub(super) path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) offset: Option<u32>,
    #[serde(deserialize_with = "or_default")]
    pub(super) size_in_bytes: u32,
    #[serde(deserialize_with = "or_default")]
    pub(super) cardinality: u64,
}

/// Some checkpoints have a struct of empty fields where a file has no vector.
fn real_vector<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vector>, D::Error> {
    let vector = Option::<Vector>::deserialize(from)?;
    Ok(vector.filter(|vector| !vector.storage_type.is_empty() || vector.cardinality > 0))
}

/// How far an application has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Transaction {
    pub(super) app_id: String,
    pub(super) version: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_updated: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Domain {
    pub(super) domain: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) configuration: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) removed: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct Sidecar {
    pub(super) path: String,
}

/// What tells one state of a data file from another. It is empty for a file with no vector.
pub(super) fn vector_id(vector: Option<&Vector>) -> String {
    let Some(Vector { storage_type, path_or_inline_dv, offset, .. }) = vector else { return String::new() };
    match offset {
        Some(offset) => format!("{storage_type}{path_or_inline_dv}@{offset}"),
        None => format!("{storage_type}{path_or_inline_dv}"),
    }
}

impl Add {
    /// It names the file in the very words of this action, as other readers need.
    pub(super) fn removal(&self, now_ms: i64, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(now_ms),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.partition_values.clone()),
            size: Some(self.size),
            deletion_vector: self.deletion_vector.clone(),
            base_row_id: self.base_row_id,
            default_row_commit_version: self.default_row_commit_version,
        }
    }
}

pub(super) fn parse(file: &Location, bytes: &[u8]) -> Result<Vec<Action>> {
    let actions = serde_json::Deserializer::from_slice(bytes).into_iter::<Action>();
    actions.collect::<Result<Vec<_>, _>>().map_err(|e| {
        Error::corrupt(format!("{file} is not part of a Delta log"))
            .because(e)
            .with_hint("restore it from a backup, or read an earlier version")
    })
}

pub(super) fn encode(lines: &[Line<'_>]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut bytes, line)
            .map_err(|e| Error::internal("cannot encode an action").because(e))?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}

/// What a commit says of itself. Writers put what they like there.
pub(super) fn info_of(actions: &[Action]) -> Option<&Json> {
    actions.iter().find_map(|action| action.commit_info.as_deref())
}
