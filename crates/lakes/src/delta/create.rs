//! A new table's definition, under the oldest protocol that has what it needs.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};
use vatn_base::{Ambient, Error, Result};
use vatn_engine::external::{Declared, Opening, Options};
use vatn_table::{Field, Type};

use super::actions::{Format, Metadata, Protocol, Texts};
use super::features::CHANGE_FEED;
use super::paths::LOG;
use super::properties::{self, VECTORS};
use super::shape::{COLUMN_ID, LAST_COLUMN_ID, MAPPING_MODE, PHYSICAL_NAME};
use super::snapshot::Snapshot;

/// Spark allows these in a name only with column mapping.
const AWKWARD: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// `mapping` makes the physical names, if the table is to have any.
fn struct_json(fields: &[Field], mapping: Option<&Ambient>) -> Result<Json> {
    let mut all = Vec::new();
    for field in fields {
        let mut notes = Map::new();
        notes.extend(field.doc.iter().map(|doc| ("comment".to_owned(), json!(doc))));
        if let Some(ambient) = mapping {
            notes.insert(COLUMN_ID.to_owned(), json!(field.id.0));
            notes.insert(PHYSICAL_NAME.to_owned(), json!(format!("col-{}", ambient.uuid())));
        } else if field.name.contains(AWKWARD) {
            return Err(Error::invalid(format!(
                "a Delta table cannot have a column called '{}'",
                field.name
            ))
            .with_hint(format!("rename it, or set the property '{MAPPING_MODE}' = 'name'")));
        }
        let ty = type_json(&field.ty, mapping)
            .map_err(|e| e.context(format!("cannot use the column {}", field.name)))?;
        all.push(json!({"name": field.name, "type": ty, "nullable": !field.required, "metadata": notes}));
    }
    Ok(json!({"type": "struct", "fields": all}))
}

fn type_json(ty: &Type, mapping: Option<&Ambient>) -> Result<Json> {
    Ok(match ty {
        Type::Boolean => json!("boolean"),
        Type::Int => json!("integer"),
        Type::Long => json!("long"),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::Decimal { precision, scale } => json!(format!("decimal({precision},{scale})")),
        Type::Date => json!("date"),
        Type::Timestamp { zoned: true, nanos: false } => json!("timestamp"),
        Type::Timestamp { zoned: false, nanos: false } => json!("timestamp_ntz"),
        Type::String => json!("string"),
        Type::Binary => json!("binary"),
        Type::Struct(fields) => struct_json(fields, mapping)?,
        Type::List(element) => {
            let own = type_json(&element.ty, mapping)?;
            json!({"type": "array", "elementType": own, "containsNull": !element.required})
        }
        Type::Map(pair) => {
            let (key, value) = (type_json(&pair[0].ty, mapping)?, type_json(&pair[1].ty, mapping)?);
            json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": !pair[1].required})
        }
        other => {
            return Err(Error::unsupported(format!("Delta Lake has no type {other}"))
                .with_hint("use STRING, BINARY or TIMESTAMP, or leave out USING for an Iceberg table"));
        }
    })
}

fn protocol_for(declared: &Declared, metadata: &Metadata, is_mapped: bool) -> Protocol {
    let has_plain_times = declared
        .schema
        .all_fields()
        .iter()
        .any(|field| matches!(field.ty, Type::Timestamp { zoned: false, .. }));
    let (has_vectors, has_feed) = (metadata.is_on(VECTORS), metadata.is_on(CHANGE_FEED));
    if !has_plain_times && !has_vectors {
        let (min_reader_version, min_writer_version) = match (is_mapped, has_feed) {
            (true, _) => (2, 5),
            (false, true) => (1, 4),
            (false, false) => (1, 2),
        };
        return Protocol { min_reader_version, min_writer_version, ..Protocol::default() };
    }
    let chosen = |features: &[(&str, bool)]| -> Vec<String> {
        features.iter().filter(|(_, is_used)| *is_used).map(|(name, _)| (*name).to_owned()).collect()
    };
    let readers = chosen(&[
        ("columnMapping", is_mapped),
        ("deletionVectors", has_vectors),
        ("timestampNtz", has_plain_times),
    ]);
    let mut writers = chosen(&[("appendOnly", true), ("invariants", true), ("changeDataFeed", has_feed)]);
    writers.extend_from_slice(&readers);
    Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: Some(readers),
        writer_features: Some(writers),
    }
}

/// The table as its first commit finds it, if its folder is empty.
pub(super) async fn before_first(opening: &Opening, declared: &Declared, given: Options) -> Result<Snapshot> {
    given.iter().try_for_each(|(name, value)| properties::check(name, value))?;
    let (ambient, root, schema) = (&opening.io.ambient, &opening.placement.location, &declared.schema);
    let is_mapped = given.get(MAPPING_MODE).is_some_and(|mode| mode != "none");
    let mut configuration: Texts = given.into_iter().map(|(name, value)| (name, Some(value))).collect();
    if is_mapped {
        configuration.insert(LAST_COLUMN_ID.to_owned(), Some(schema.highest_id().0.to_string()));
    }
    let metadata = Metadata {
        id: ambient.uuid().to_string(),
        format: Format { provider: "parquet".to_owned(), options: Texts::new() },
        schema_string: struct_json(&schema.fields, is_mapped.then_some(ambient))?.to_string(),
        partition_columns: declared.partition_by.iter().filter_map(|id| schema.name_of(*id)).collect(),
        configuration,
        created_time: Some(ambient.now_ms()),
        ..Metadata::default()
    };
    properties::check_feed(&metadata, &schema.fields)?;
    let is_other = |inside: &str| !inside.starts_with('.') && inside.split('/').next() != Some(LOG);
    let files = opening.io.storage.list(root).await?;
    if files.iter().any(|file| file.location.relative_to(root).is_none_or(is_other)) {
        return Err(Error::already_exists(format!("{root} holds files, and no Delta table"))
            .because("VACUUM would take them for leftovers, and delete them")
            .with_hint("choose an empty folder; CREATE EXTERNAL TABLE reads files where they are"));
    }
    let protocol = Arc::new(protocol_for(declared, &metadata, is_mapped));
    Ok(Snapshot { version: -1, protocol, metadata: Arc::new(metadata), ..Snapshot::default() })
}
