//! A table's definition, for people and as SQL.

use vatn_base::{Result, quote_name, quote_text};
use vatn_catalog::Kind;
use vatn_table::properties::{COMMENT, FORMAT_VERSION, Properties};
use vatn_table::{Field, FieldId, TableMetadata, Transform};

use crate::ddl::view;
use crate::session::{Action, Session};
use crate::transaction::OpenTable;

/// The columns of anything that can stand in `FROM`.
pub(super) async fn columns(session: &mut Session, name: &[String]) -> Result<Vec<Field>> {
    if let Some(opened) = session.open_external(name, Action::Describe).await? {
        return Ok(opened.columns());
    }
    if let Some(open) = session.open_foreign(name, Action::Describe).await? {
        return Ok(open.table.fields());
    }
    if session.find_relation(name).await?.is_some_and(|(_, object)| object.kind == Kind::Table) {
        return Ok(session.open_table(name, Action::Describe).await?.table.metadata.schema().fields.clone());
    }
    if view::inspect::is_view(session, name).await? {
        return view::inspect::columns(session, name).await;
    }
    let schema = session.provide_table(name, None).await?.schema();
    schema.fields().iter().filter(|field| field.metadata().is_empty()).map(Field::from_arrow).collect()
}

fn spelled(metadata: &TableMetadata, transform: &Transform, source: FieldId) -> Option<String> {
    Some(transform.to_sql(&metadata.schema().sql_name_of(source)?))
}

/// Each partition field's column, and the field as SQL spells it.
pub(super) fn partitioning(metadata: &TableMetadata) -> Vec<(FieldId, String)> {
    let fields = metadata.spec().fields.iter();
    fields
        .filter_map(|field| Some((field.source_id, spelled(metadata, &field.transform, field.source_id)?)))
        .collect()
}

pub(super) fn ordering(metadata: &TableMetadata) -> String {
    let spell = |field: &vatn_table::SortField| {
        let (direction, nulls) = (
            if field.descending() { "DESC" } else { "ASC" },
            if field.nulls_first() { "FIRST" } else { "LAST" },
        );
        Some(format!("{} {direction} NULLS {nulls}", spelled(metadata, &field.transform, field.source_id)?))
    };
    metadata.sort_fields().iter().filter_map(spell).collect::<Vec<_>>().join(", ")
}

pub(super) fn key(metadata: &TableMetadata) -> String {
    let schema = metadata.schema();
    schema.identifier_field_ids.iter().filter_map(|id| schema.sql_name_of(*id)).collect::<Vec<_>>().join(", ")
}

/// The properties, with the format version, which is set like one.
pub(super) fn properties(metadata: &TableMetadata) -> Properties {
    let mut properties = metadata.properties.clone();
    properties.insert(FORMAT_VERSION.to_owned(), metadata.format_version.to_string());
    properties
}

/// The statements that would make an empty table like this one.
pub(super) fn create_statement(open: &OpenTable) -> String {
    let metadata = &open.table.metadata;
    let mut elements: Vec<_> = metadata
        .schema()
        .fields
        .iter()
        .map(|field| format!("{} {}", quote_name(&field.name), field.declaration()))
        .collect();
    elements
        .extend(Some(key(metadata)).filter(|key| !key.is_empty()).map(|key| format!("PRIMARY KEY ({key})")));
    let mut text = format!("CREATE TABLE {} (\n  {})\nUSING iceberg", open.name, elements.join(",\n  "));
    let partitioning: Vec<_> = partitioning(metadata).into_iter().map(|(_, field)| field).collect();
    if !partitioning.is_empty() {
        text += &format!("\nPARTITIONED BY ({})", partitioning.join(", "));
    }
    let mut properties = properties(metadata);
    // It holds this table's field ids, which would mean other columns in another table.
    properties.remove(vatn_table::properties::NAME_MAPPING);
    if let Some(comment) = properties.remove(COMMENT) {
        text += &format!("\nCOMMENT {}", quote_text(&comment));
    }
    let pairs: Vec<_> = properties
        .iter()
        .map(|(name, value)| format!("{} = {}", quote_text(name), quote_text(value)))
        .collect();
    text += &format!("\nTBLPROPERTIES (\n  {})", pairs.join(",\n  "));
    if !metadata.sort_fields().is_empty() {
        text += &format!(";\nALTER TABLE {} WRITE ORDERED BY {}", open.name, ordering(metadata));
    }
    text
}
