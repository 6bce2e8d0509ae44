//! The table metadata file.

mod external;
mod snapshot;
mod update;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vatn_base::{Error, Result};

pub use external::External;
pub use snapshot::{MAIN, Operation, RefKind, Snapshot, SnapshotId, SnapshotLogEntry, SnapshotRef};
pub use update::Update;

use crate::properties::{self, Properties};
use crate::schema::NameMapping;
use crate::{Field, FieldId, PartitionSpec, Schema, Transform, Type};

/// Partition fields are numbered from 1000.
pub(crate) const BEFORE_PARTITION_IDS: FieldId = FieldId(999);

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct TableMetadata {
    pub format_version: u8,
    pub table_uuid: Uuid,
    pub location: String,
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: FieldId,
    pub current_schema_id: i32,
    pub schemas: Vec<Arc<Schema>>,
    pub default_spec_id: i32,
    pub partition_specs: Vec<Arc<PartitionSpec>>,
    pub last_partition_id: FieldId,
    pub default_sort_order_id: i32,
    pub sort_orders: Vec<SortOrder>,
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<SnapshotId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<i64>,
    pub refs: BTreeMap<String, SnapshotRef>,
    pub snapshots: Vec<Arc<Snapshot>>,
    pub snapshot_log: Vec<SnapshotLogEntry>,
    pub metadata_log: Vec<MetadataLogEntry>,
    /// Set if the file only defines a table whose rows are kept in another format.
    #[serde(rename = "vatn-external", skip_serializing_if = "Option::is_none")]
    pub external: Option<Arc<External>>,
    /// The rest is carried over as it is. That includes `statistics`, so that no flaw in it fails a table.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct MetadataLogEntry {
    pub timestamp_ms: i64,
    pub metadata_file: String,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortOrder {
    pub order_id: i32,
    pub fields: Vec<SortField>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SortField {
    pub transform: Transform,
    pub source_id: FieldId,
    direction: String,
    null_order: String,
}

impl SortField {
    pub fn new(source_id: FieldId, transform: Transform, descending: bool, nulls_first: bool) -> Self {
        let direction = if descending { "desc" } else { "asc" }.to_owned();
        let null_order = if nulls_first { "nulls-first" } else { "nulls-last" }.to_owned();
        Self { transform, source_id, direction, null_order }
    }

    pub fn descending(&self) -> bool {
        self.direction == "desc"
    }

    pub fn nulls_first(&self) -> bool {
        self.null_order == "nulls-first"
    }
}

/// The text of a metadata file, which its writer may have gzipped.
pub(crate) fn unzipped(bytes: &[u8]) -> std::io::Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut text = Vec::new();
    flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut text)?;
    Ok(Cow::Owned(text))
}

impl TableMetadata {
    /// The metadata of a new, empty table. The spec's fields are numbered here.
    pub fn new(
        table_uuid: Uuid,
        location: &str,
        format_version: u8,
        schema: Schema,
        mut spec: PartitionSpec,
        properties: Properties,
        now_ms: i64,
    ) -> Result<Self> {
        schema.validate(format_version)?;
        spec.validate_new(&schema)?;
        let mut last_partition_id = BEFORE_PARTITION_IDS;
        spec.fields.iter_mut().for_each(|field| field.field_id = last_partition_id.advance());
        Ok(Self {
            format_version,
            table_uuid,
            location: location.to_owned(),
            last_updated_ms: now_ms,
            last_column_id: schema.highest_id(),
            current_schema_id: schema.schema_id,
            schemas: vec![Arc::new(schema)],
            default_spec_id: spec.spec_id,
            partition_specs: vec![Arc::new(spec)],
            last_partition_id,
            sort_orders: vec![SortOrder::default()],
            properties,
            next_row_id: (format_version >= 3).then_some(0),
            ..Self::default()
        })
    }

    /// Parses a metadata file of version 1, 2 or 3, gzipped or not.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let malformed =
            |cause: &dyn std::fmt::Display| Error::corrupt("it is not Iceberg table metadata").because(cause);
        let bytes = unzipped(bytes).map_err(|e| malformed(&e))?;
        let mut metadata: Self = serde_json::from_slice(&bytes).map_err(|e| malformed(&e))?;
        match metadata.format_version {
            0 => return Err(malformed(&"it has no format-version")),
            1..=3 => metadata.fill_in_older_spellings().map_err(|e| malformed(&e))?,
            newer => {
                return Err(Error::unsupported(format!("Iceberg format version {newer} is not supported")));
            }
        }
        let heads_exist = metadata.refs.values().all(|head| metadata.snapshot(head.snapshot_id).is_ok());
        let defaults = metadata
            .schema_by_id(metadata.current_schema_id)
            .and(metadata.spec_by_id(metadata.default_spec_id));
        if !heads_exist || defaults.is_err() {
            return Err(malformed(&"its current schema, partition spec or snapshot is missing"));
        }
        Ok(metadata)
    }

    fn fill_in_older_spellings(&mut self) -> serde_json::Result<()> {
        if let Some(schema) = self.other.shift_remove("schema").filter(|_| self.schemas.is_empty()) {
            let schema: Schema = serde_json::from_value(schema)?;
            self.current_schema_id = schema.schema_id;
            self.schemas.push(Arc::new(schema));
        }
        if let Some(fields) =
            self.other.shift_remove("partition-spec").filter(|_| self.partition_specs.is_empty())
        {
            self.partition_specs
                .push(Arc::new(PartitionSpec { spec_id: 0, fields: serde_json::from_value(fields)? }));
        }
        self.last_partition_id = self.last_partition_id.max(BEFORE_PARTITION_IDS);
        for spec in &mut self.partition_specs {
            for (field, implied) in Arc::make_mut(spec).fields.iter_mut().zip(1000..) {
                if field.field_id == FieldId(0) {
                    field.field_id = FieldId(implied);
                }
                self.last_partition_id = self.last_partition_id.max(field.field_id);
            }
        }
        if self.sort_orders.is_empty() {
            self.sort_orders.push(SortOrder::default());
        }
        self.current_snapshot_id = self.current_snapshot_id.filter(|id| id.0 != -1);
        if let Some(current) = self.current_snapshot_id {
            self.refs.entry(MAIN.to_owned()).or_insert(SnapshotRef::new(current, RefKind::Branch));
        }
        self.current_snapshot_id = self.head(MAIN);
        Ok(())
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        let json = match self.format_version {
            1 => self.spelled_as_version_1().and_then(|json| serde_json::to_vec(&json)),
            _ => serde_json::to_vec(self),
        };
        json.map_err(|e| Error::internal("cannot write table metadata").because(e))
    }

    /// Version 1 also holds the current schema and spec on their own, and has no sequence numbers.
    pub(crate) fn spelled_as_version_1(&self) -> serde_json::Result<serde_json::Value> {
        let mut json = serde_json::to_value(self)?;
        json["schema"] = serde_json::to_value(self.schema())?;
        json["partition-spec"] = serde_json::to_value(&self.spec().fields)?;
        let snapshots = json["snapshots"].as_array_mut().into_iter().flatten();
        for snapshot in snapshots.filter_map(serde_json::Value::as_object_mut) {
            snapshot.shift_remove("sequence-number");
        }
        json.as_object_mut().and_then(|fields| fields.shift_remove("last-sequence-number"));
        Ok(json)
    }

    pub fn schema_by_id(&self, id: i32) -> Result<&Arc<Schema>> {
        let found = self.schemas.iter().find(|schema| schema.schema_id == id);
        found.ok_or_else(|| Error::corrupt(format!("the table has no schema {id}")))
    }

    pub fn spec_by_id(&self, id: i32) -> Result<&Arc<PartitionSpec>> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| Error::corrupt(format!("the table has no partition spec {id}")))
    }

    /// The current schema.
    pub fn schema(&self) -> &Arc<Schema> {
        self.schema_by_id(self.current_schema_id).expect("checked when the metadata was parsed or updated")
    }

    /// The spec of new files.
    pub fn spec(&self) -> &Arc<PartitionSpec> {
        self.spec_by_id(self.default_spec_id).expect("checked when the metadata was parsed or updated")
    }

    /// The order of rows in new files; empty for none.
    pub fn sort_fields(&self) -> &[SortField] {
        let order = self.sort_orders.iter().find(|order| order.order_id == self.default_sort_order_id);
        order.map_or(&[], |order| &order.fields)
    }

    /// The latest schema that has the field, which may since have been dropped.
    pub fn schema_with(&self, id: FieldId) -> Option<&Arc<Schema>> {
        std::iter::once(self.schema())
            .chain(self.schemas.iter().rev())
            .find(|schema| schema.field(id).is_some())
    }

    /// A field as it was last known.
    pub fn any_field(&self, id: FieldId) -> Option<&Field> {
        self.schema_with(id)?.field(id)
    }

    /// The type of each value in a partition of `spec`.
    pub fn partition_types(&self, spec: &PartitionSpec) -> Vec<Type> {
        let source = |id| self.any_field(id).map_or(&Type::Int, |field| &field.ty);
        spec.fields.iter().map(|field| field.transform.result_type(source(field.source_id))).collect()
    }

    pub fn name_mapping(&self) -> Result<Option<NameMapping>> {
        self.properties.get(properties::NAME_MAPPING).map(|json| NameMapping::parse(json)).transpose()
    }
}
