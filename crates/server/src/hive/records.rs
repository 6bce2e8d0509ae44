//! The lake's tables and views as a metastore's records, and what a client's record asks for.

use vatn_base::{Error, Result};
use vatn_engine::protocol::{Content, Entry, Kind};
use vatn_lakes::hive::iceberg_record::{METADATA_LOCATION, TABLE_TYPE, hive_type, new_record, point_at};
use vatn_lakes::hive::thrift::{FieldSchema, Fields, Table};
use vatn_table::properties::Properties;
use vatn_table::rest::Identifier;

use super::names::{self, CATALOG};

const ICEBERG: &str = "ICEBERG";
const ICEBERG_VIEW: &str = "ICEBERG-VIEW";
/// The number of a record's field that names its catalog.
const CATALOG_FIELD: i16 = 17;
/// Parameters that a client may change by themselves, to no effect. Trino sets the comment, and then commits it.
const PASSING: [&str; 3] = ["comment", "transient_lastDdlTime", "DO_NOT_UPDATE_STATS"];

/// As much of a record as a listing tells.
pub(super) fn outline(kind: Kind, database: &str, name: &str) -> Table {
    let mut record = new_record(database, name, "", 0);
    (record.owner, record.other) = (None, Fields::new().with_text(CATALOG_FIELD, CATALOG));
    if kind == Kind::View {
        record.table_type = Some("VIRTUAL_VIEW".to_owned());
        record.parameters.clear();
    }
    let table_type = if kind == Kind::View { ICEBERG_VIEW } else { ICEBERG };
    record.parameters.insert(TABLE_TYPE.to_owned(), table_type.to_owned());
    record
}

/// It has no `previous_metadata_location`, so one that comes back with that is a commit.
pub(super) fn of(name: &Identifier, entry: Entry) -> Result<Table> {
    let kind = if matches!(entry.content, Content::View(_)) { Kind::View } else { Kind::Table };
    let mut record = outline(kind, &name.namespace.concat(), &name.name);
    record.owner = Some(entry.owner);
    match entry.content {
        Content::Table(metadata) => point_at(&mut record, entry.file.as_str(), &metadata, &Properties::new()),
        Content::View(view) => {
            let columns = view.schema()?.fields.iter().map(|field| FieldSchema {
                name: field.name.clone(),
                type_name: hive_type(&field.ty),
                comment: field.doc.clone(),
                ..FieldSchema::default()
            });
            record.storage.columns = columns.collect();
            record.storage.location = Some(view.location.clone());
            record.view_original_text = view.definition().ok().map(|definition| definition.sql);
            record.view_expanded_text.clone_from(&record.view_original_text);
            record.parameters.insert(METADATA_LOCATION.to_owned(), entry.file.into());
        }
    }
    Ok(record)
}

/// What a client's record says it is, what it is called, and where its metadata is.
pub(super) fn read(record: &Table) -> Result<(Kind, Identifier, String)> {
    names::check_catalog(record.other.get::<String>(CATALOG_FIELD)?.as_deref())?;
    let name = names::table(&record.database, &record.name)?;
    let kind = match record.parameters.get(TABLE_TYPE).map(|text| text.to_ascii_uppercase()).as_deref() {
        Some(ICEBERG) => Kind::Table,
        Some(ICEBERG_VIEW) => Kind::View,
        _ => {
            let what = match record.table_type.as_deref() {
                Some("VIRTUAL_VIEW" | "MATERIALIZED_VIEW") => "view",
                _ => "table",
            };
            return Err(Error::unsupported(format!(
                "{name} is not an Iceberg {what}, and vatn keeps only those for Hive's clients"
            ))
            .with_hint("create it through an Iceberg catalog, or in vatn's own SQL"));
        }
    };
    let file = record.parameters.get(METADATA_LOCATION).cloned();
    let file =
        file.ok_or_else(|| Error::invalid(format!("the record of {name} has no {METADATA_LOCATION}")))?;
    Ok((kind, name, file))
}

/// The first thing in which a record that a client sends back differs from the one that it was given.
pub(super) fn difference(given: &Table, sent: &Table) -> Option<String> {
    let mut parameters = given.parameters.keys().chain(sent.parameters.keys());
    let changed = parameters.find(|name| {
        !PASSING.contains(&name.as_str()) && given.parameters.get(*name) != sent.parameters.get(*name)
    });
    if let Some(name) = changed {
        return Some(format!("the parameter {name}"));
    }
    let columns = |record: &Table| -> Vec<_> {
        let all = record.storage.columns.iter().chain(&record.partition_keys);
        all.map(|column| (column.name.to_lowercase(), column.type_name.to_lowercase())).collect()
    };
    let parts = [
        ("the columns", columns(given) != columns(sent)),
        ("the location", given.storage.location != sent.storage.location),
        ("the owner", given.owner != sent.owner),
        ("the text", given.view_original_text != sent.view_original_text),
    ];
    parts.into_iter().find(|(_, differs)| *differs).map(|(part, _)| part.to_owned())
}
