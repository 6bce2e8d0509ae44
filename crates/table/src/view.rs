//! The view metadata file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vatn_base::{Error, Result};

use crate::Schema;
use crate::properties::Properties;

const DIALECT: &str = "spark";
const VERSIONS_KEPT: &str = "version.history.num-entries";
/// The summary's entry for what the query called each column, as a JSON array.
const QUERY_COLUMNS: &str = "vatn.query-columns";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewMetadata {
    pub(crate) view_uuid: Uuid,
    format_version: u8,
    pub location: String,
    pub(crate) schemas: Vec<Schema>,
    pub(crate) current_version_id: i32,
    pub(crate) versions: Vec<Version>,
    pub(crate) version_log: Vec<LogEntry>,
    #[serde(default)]
    pub properties: Properties,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Version {
    pub(crate) version_id: i32,
    pub(crate) schema_id: i32,
    pub(crate) timestamp_ms: i64,
    #[serde(default)]
    pub(crate) summary: BTreeMap<String, String>,
    pub(crate) representations: Vec<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_catalog: Option<String>,
    pub(crate) default_namespace: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct LogEntry {
    pub(crate) timestamp_ms: i64,
    pub(crate) version_id: i32,
}

/// What a view is at one version.
#[derive(Debug, Clone, PartialEq)]
pub struct ViewDefinition {
    pub sql: String,
    /// The namespace of the query's bare names.
    pub namespace: Vec<String>,
    pub schema: Schema,
    /// The query's own name for each column of the schema. Other engines record none.
    pub query_columns: Option<Vec<String>>,
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::corrupt("it is not Iceberg view metadata").because(cause)
}

impl ViewMetadata {
    /// A view that is yet to be [defined](Self::define).
    pub fn new(view_uuid: Uuid, location: &str) -> Self {
        Self {
            view_uuid,
            format_version: 1,
            location: location.to_owned(),
            schemas: Vec::new(),
            current_version_id: 0,
            versions: Vec::new(),
            version_log: Vec::new(),
            properties: Properties::new(),
        }
    }

    pub fn uuid(&self) -> Uuid {
        self.view_uuid
    }

    /// Iceberg's Java library gzips a view's file unless it is told not to.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let bytes = crate::metadata::unzipped(bytes).map_err(malformed)?;
        let view: Self = serde_json::from_slice(&bytes).map_err(malformed)?;
        match view.format_version {
            1 => Ok(view),
            other => Err(Error::unsupported(format!("view format version {other} is not supported"))),
        }
    }

    /// Forgets the history that the view does not keep, and gives its file.
    pub fn trimmed_json(&mut self) -> Result<Vec<u8>> {
        let kept = self.properties.get(VERSIONS_KEPT).map_or("10", String::as_str);
        let kept: std::num::NonZeroUsize = kept.trim().parse().map_err(|_| {
            Error::invalid(format!("'{kept}' is not a value of the view property {VERSIONS_KEPT}"))
                .with_hint("give a whole number above 0")
        })?;
        let mut excess = self.versions.len().saturating_sub(kept.get());
        self.versions.retain(|version| {
            let expires = excess > 0 && version.version_id != self.current_version_id;
            excess -= usize::from(expires);
            !expires
        });
        let versions = &self.versions;
        self.version_log.retain(|entry| versions.iter().any(|kept| kept.version_id == entry.version_id));
        self.schemas.retain(|schema| versions.iter().any(|kept| kept.schema_id == schema.schema_id));
        serde_json::to_vec(&self).map_err(|e| Error::internal("cannot write view metadata").because(e))
    }

    /// Adds the schema, unless an equal one exists, and gives its id.
    pub(crate) fn add_schema(&mut self, schema: Schema) -> i32 {
        let equal = self.schemas.iter().find(|old| old.fields == schema.fields).map(|old| old.schema_id);
        let schema_id = equal.unwrap_or(self.schemas.iter().map(|old| old.schema_id + 1).max().unwrap_or(0));
        if equal.is_none() {
            self.schemas.push(Schema { schema_id, ..schema });
        }
        schema_id
    }

    /// Adds a version, and makes it the current one.
    pub fn define(&mut self, definition: ViewDefinition, timestamp_ms: i64) {
        let ViewDefinition { sql, namespace, schema, query_columns } = definition;
        let schema_id = self.add_schema(schema);
        let mut summary = BTreeMap::from([("engine-name".to_owned(), "vatn".to_owned())]);
        summary.extend(
            query_columns.map(|names| (QUERY_COLUMNS.to_owned(), serde_json::json!(names).to_string())),
        );
        self.advance(Version {
            version_id: 0,
            schema_id,
            timestamp_ms,
            summary,
            representations: vec![serde_json::json!({"type": "sql", "sql": sql, "dialect": DIALECT})],
            default_catalog: None,
            default_namespace: namespace,
        });
    }

    /// Adds a version that differs from the current one only in its schema, such as in a column's comment.
    pub fn describe(&mut self, schema: Schema, timestamp_ms: i64) -> Result<()> {
        let version = Version { schema_id: self.add_schema(schema), timestamp_ms, ..self.current()?.clone() };
        self.advance(version);
        Ok(())
    }

    fn advance(&mut self, version: Version) {
        let version_id = self.versions.iter().map(|old| old.version_id + 1).max().unwrap_or(1);
        self.version_log.push(LogEntry { timestamp_ms: version.timestamp_ms, version_id });
        self.versions.push(Version { version_id, ..version });
        self.current_version_id = version_id;
    }

    pub(crate) fn version(&self, id: i32) -> Option<&Version> {
        self.versions.iter().find(|version| version.version_id == id)
    }

    fn current(&self) -> Result<&Version> {
        self.version(self.current_version_id).ok_or_else(|| malformed("its current version is missing"))
    }

    /// The current schema, which a view has in whatever dialect it is written.
    pub fn schema(&self) -> Result<&Schema> {
        let id = self.current()?.schema_id;
        let schema = self.schemas.iter().find(|schema| schema.schema_id == id);
        schema.ok_or_else(|| malformed("its current schema is missing"))
    }

    /// The current version.
    pub fn definition(&self) -> Result<ViewDefinition> {
        let version = self.current()?;
        let is_ours = |dialect: &str| dialect.eq_ignore_ascii_case(DIALECT);
        let ours = (version.representations.iter())
            .find(|text| text["type"] == "sql" && text["dialect"].as_str().is_some_and(is_ours));
        let sql = ours.and_then(|text| text["sql"].as_str());
        let query_columns = version.summary.get(QUERY_COLUMNS).map(|json| serde_json::from_str(json));
        Ok(ViewDefinition {
            sql: sql.ok_or_else(|| Error::unsupported("the view has no SQL in Spark's dialect"))?.to_owned(),
            namespace: version.default_namespace.clone(),
            schema: self.schema()?.clone(),
            query_columns: query_columns.transpose().map_err(malformed)?,
        })
    }
}
