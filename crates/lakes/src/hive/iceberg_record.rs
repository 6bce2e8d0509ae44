//! An Iceberg table as a metastore records it, in the manner of Iceberg's Java library.

use vatn_table::properties::Properties;
use vatn_table::{TableMetadata, Type};

use super::thrift::{FieldSchema, SerDeInfo, StorageDescriptor, Table};

pub const TABLE_TYPE: &str = "table_type";
pub const METADATA_LOCATION: &str = "metadata_location";
pub const PREVIOUS_METADATA_LOCATION: &str = "previous_metadata_location";

/// The longest parameter that Hive's schemas hold since 2.3.
const LONGEST_PARAMETER: usize = 32_672;
const STORAGE_HANDLER: &str = "storage_handler";
const HIVE_ENGINE: &str = "org.apache.iceberg.mr.hive.HiveIceberg";

pub fn is_iceberg(table: &Table) -> bool {
    table.parameters.get(TABLE_TYPE).is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"))
}

/// The nearest type that every release of Hive knows. Only Hive's own tools read it.
pub fn hive_type(ty: &Type) -> String {
    match ty {
        Type::Boolean => "boolean".to_owned(),
        Type::Int => "int".to_owned(),
        Type::Long => "bigint".to_owned(),
        Type::Float => "float".to_owned(),
        Type::Double => "double".to_owned(),
        Type::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        Type::Date => "date".to_owned(),
        Type::Timestamp { .. } => "timestamp".to_owned(),
        Type::Time | Type::String | Type::Uuid => "string".to_owned(),
        Type::Fixed(_) | Type::Binary | Type::Unsupported(_) => "binary".to_owned(),
        Type::List(element) => format!("array<{}>", hive_type(&element.ty)),
        Type::Map(pair) => format!("map<{},{}>", hive_type(&pair[0].ty), hive_type(&pair[1].ty)),
        Type::Struct(fields) => {
            // Hive has no way to quote a field's name.
            let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "_");
            let fields =
                fields.iter().map(|field| format!("{}:{}", plain(&field.name), hive_type(&field.ty)));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
    }
}

/// A record that is yet to be [pointed](point_at) at its metadata.
pub fn new_record(database: &str, name: &str, owner: &str, now_ms: i64) -> Table {
    let now = i32::try_from(now_ms / 1000).unwrap_or(i32::MAX);
    Table {
        name: name.to_owned(),
        database: database.to_owned(),
        owner: Some(owner.to_owned()),
        created: now,
        last_accessed: now,
        retention: i32::MAX,
        // Without the parameter a metastore makes it a managed table, whose files are Hive's to move and delete.
        table_type: Some("EXTERNAL_TABLE".to_owned()),
        parameters: [("EXTERNAL".to_owned(), "TRUE".to_owned())].into(),
        ..Table::default()
    }
}

/// A metastore may refuse another spelling of a column's type as a change of it.
fn as_it_was_spelled(mut column: FieldSchema, old: &[FieldSchema]) -> FieldSchema {
    let bare = |name: &str| {
        let name = name.to_lowercase().replace(" with local time zone", "");
        name.replace(|c: char| !c.is_alphanumeric() && !"<>,:".contains(c), "")
    };
    let same_column = old.iter().find(|old| old.name.eq_ignore_ascii_case(&column.name));
    if let Some(old) = same_column.filter(|old| bare(&old.type_name) == bare(&column.type_name)) {
        column.type_name.clone_from(&old.type_name);
    }
    column
}

fn parameter_name(property: &str) -> &str {
    if property == "gc.enabled" { "external.table.purge" } else { property }
}

/// Makes the record say that the table is at `file`, which holds `metadata`. `before` are the properties that the
/// table had, so that those that are gone leave the record too. All else that others put there stays.
pub fn point_at(record: &mut Table, file: &str, metadata: &TableMetadata, before: &Properties) {
    let previous = record.parameters.get(METADATA_LOCATION).cloned();
    let for_hive = match metadata.properties.get("engine.hive.enabled") {
        Some(enabled) => enabled.eq_ignore_ascii_case("true"),
        None => record.parameters.contains_key(STORAGE_HANDLER),
    };
    let parameters = &mut record.parameters;
    let mut set = |name: &str, value: Option<String>| match value {
        Some(value) if value.len() <= LONGEST_PARAMETER => drop(parameters.insert(name.to_owned(), value)),
        _ => drop(parameters.remove(name)),
    };
    // These would make the metastore treat the table as one of Hive's own.
    let is_copied = |name: &&String| !["external", "transactional"].contains(&name.to_lowercase().as_str());
    for name in before.keys().chain(metadata.properties.keys()).filter(is_copied) {
        set(parameter_name(name), metadata.properties.get(name).cloned());
    }
    set(TABLE_TYPE, Some("ICEBERG".to_owned()));
    set(METADATA_LOCATION, Some(file.to_owned()));
    set(PREVIOUS_METADATA_LOCATION, previous);
    set("uuid", Some(metadata.table_uuid.to_string()));
    set(STORAGE_HANDLER, for_hive.then(|| format!("{HIVE_ENGINE}StorageHandler")));

    let snapshot = metadata.current_snapshot_id.and_then(|id| metadata.snapshot(id).ok());
    for (name, figure) in
        [("numFiles", "total-data-files"), ("numRows", "total-records"), ("totalSize", "total-files-size")]
    {
        set(name, snapshot.and_then(|snapshot| snapshot.summary.get(figure).cloned()));
    }
    set("snapshot-count", Some(metadata.snapshots.len().to_string()));
    set("current-snapshot-id", snapshot.map(|snapshot| snapshot.snapshot_id.to_string()));
    set("current-snapshot-timestamp-ms", snapshot.map(|snapshot| snapshot.timestamp_ms.to_string()));
    set("current-snapshot-summary", snapshot.and_then(|it| serde_json::to_string(&it.summary).ok()));
    set("current-schema", serde_json::to_string(metadata.schema().as_ref()).ok());
    let spec = Some(metadata.spec().as_ref()).filter(|spec| !spec.fields.is_empty());
    set("default-partition-spec", spec.and_then(|spec| serde_json::to_string(spec).ok()));
    let order = metadata.sort_orders.iter().find(|order| order.order_id == metadata.default_sort_order_id);
    let order = order.filter(|order| !order.fields.is_empty());
    set("default-sort-order", order.and_then(|order| serde_json::to_string(order).ok()));

    let class = |own: &str, plain: &str| {
        Some(if for_hive { format!("{HIVE_ENGINE}{own}") } else { plain.to_owned() })
    };
    let old = std::mem::take(&mut record.storage);
    let columns = metadata.schema().fields.iter().map(|field| FieldSchema {
        name: field.name.clone(),
        type_name: hive_type(&field.ty),
        // Hive's schemas hold no more of a column's comment.
        comment: field.doc.as_ref().map(|doc| doc.chars().take(255).collect()),
        ..FieldSchema::default()
    });
    let columns = columns.map(|column| as_it_was_spelled(column, &old.columns)).collect();
    record.storage = StorageDescriptor {
        columns,
        location: Some(metadata.location.clone()),
        input_format: class("InputFormat", "org.apache.hadoop.mapred.FileInputFormat"),
        output_format: class("OutputFormat", "org.apache.hadoop.mapred.FileOutputFormat"),
        serde: SerDeInfo {
            library: class("SerDe", "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"),
            ..old.serde
        },
        ..old
    };
}
