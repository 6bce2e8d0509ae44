//! A folder of Parquet, ORC or Avro files as a Hive table, with the columns that the files and their folders have.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use chrono::NaiveDate;
use futures::{FutureExt, StreamExt, TryStreamExt};
use vatn_base::{Error, Result, same_name};
use vatn_formats::{HIVE_NULL, unescape_folder};
use vatn_storage::{FileInfo, Location, Storage};
use vatn_table::read::{Footer, Outline};
use vatn_table::{Field, Schema, Type};

use super::survey::{FILES_AT_A_TIME, FOOTERS_IN_FLIGHT};
use crate::external::clauses::STORED_AS;
use crate::external::{Declared, Folder, HIVE, Layout, Partitions, Placement};
use crate::scan::UnitedColumns;
use crate::session::Session;

pub(super) const FORMATS: [&str; 3] = ["parquet", "orc", "avro"];

/// The partition columns' names, and the folders that give their values.
fn partitions(root: &Location, files: &[FileInfo]) -> Result<(Vec<String>, Vec<Folder>)> {
    let (mut keys, mut folders) = (None, BTreeMap::new());
    for file in files {
        let path = file.location.relative_to(root).ok_or_else(|| {
            Error::invalid(format!("{root} is not a folder"))
                .with_hint("give the folder that holds all of the table's files, or CALL system.add_files")
        })?;
        let above = path.rsplit_once('/').map_or("", |(above, _)| above);
        let parts: Vec<_> = above.split('/').take_while(|part| part.contains('=')).collect();
        let pairs = parts.iter().filter_map(|part| part.split_once('='));
        let (own, values): (Vec<_>, Vec<_>) =
            pairs.map(|(key, value)| (unescape_folder(key), unescape_folder(value))).unzip();
        let known: &Vec<String> = keys.get_or_insert_with(|| own.clone());
        if !same_name(&known.join("/"), &own.join("/")) {
            return Err(Error::data(format!("{} is not in folders like the other files'", file.location))
                .because(format!(
                    "it is partitioned by ({}), and they by ({})",
                    own.join(", "),
                    known.join(", ")
                ))
                .with_hint("move it, or say which partitions count with CREATE EXTERNAL TABLE"));
        }
        folders.insert(parts.join("/"), values);
    }
    let folder = |(name, values): (String, _)| Folder { values, location: root.join(&name), options: None };
    Ok((keys.unwrap_or_default(), folders.into_iter().map(folder).collect()))
}

/// The narrowest type that spells each value as its folder does, so that `007` stays text.
fn type_of(values: &[&str]) -> Type {
    let all = |again: fn(&str) -> Option<String>| {
        !values.is_empty() && values.iter().all(|text| again(text).as_deref() == Some(*text))
    };
    if all(|text| Some(text.parse::<i32>().ok()?.to_string())) {
        Type::Int
    } else if all(|text| Some(text.parse::<i64>().ok()?.to_string())) {
        Type::Long
    } else if all(|text| Some(text.parse::<NaiveDate>().ok()?.to_string())) {
        Type::Date
    } else {
        Type::String
    }
}

async fn fields_of(storage: &Storage, file: &FileInfo, format: &str) -> Result<Fields> {
    Ok(match format {
        "PARQUET" => Footer::read_alone(storage, &file.location, file.size).await?.schema.fields().clone(),
        _ => Outline::read(storage, &file.location, file.size, format).await?.fields,
    })
}

/// Every column that any of the files has.
async fn columns(storage: &Storage, files: &[FileInfo], format: &str) -> Result<Vec<Field>> {
    let (mut united, mut last) = (UnitedColumns::default(), Fields::empty());
    for files in files.chunks(FILES_AT_A_TIME) {
        let mut reads = Vec::new();
        for file in files {
            reads.push(fields_of(storage, file, format).boxed());
        }
        let mut reads = futures::stream::iter(reads).buffered(FOOTERS_IN_FLIGHT).boxed();
        for file in files {
            let Some(fields) = reads.try_next().await?.filter(|fields| *fields != last) else { continue };
            let own = fields.iter().map(Field::from_arrow).collect::<Result<_>>();
            own.and_then(|own| united.add(own)).map_err(|e| {
                e.context(format!("cannot use {}", file.location))
                    .with_hint("give the columns' types with CREATE EXTERNAL TABLE, and migrate that")
            })?;
            last = fields;
        }
    }
    Ok(united.finish(None, "UTC")?.0)
}

/// `format` is one of [`FORMATS`]. With a `known` layout, only the partitions are looked for.
pub(super) async fn placement(
    session: &mut Session,
    format: &str,
    path: &str,
    known: Option<&Layout>,
) -> Result<Placement> {
    let stored = STORED_AS.into_iter().find(|(word, ..)| same_name(word, format));
    let (word, input, serde) = stored.ok_or_else(|| Error::internal("the format has no classes"))?;
    let (mut files, root) = (session.readable_files(path).await?, Location::parse(path)?);
    files.retain(|file| file.size > 0 && !file.location.as_str().ends_with("._COPYING_"));
    let (keys, folders) = partitions(&root, &files)?;
    let (schema, partition_by) = match known {
        Some(layout) => (Schema::clone(&layout.schema), layout.partition_by.clone()),
        None => {
            let mut fields = columns(session.lake.storage(), &files, word).await?;
            for (position, key) in keys.iter().enumerate() {
                let values = folders.iter().map(|folder| folder.values[position].as_str());
                let values: Vec<_> = values.filter(|text| *text != HIVE_NULL).collect();
                let held = Field::position(&fields, key).map(|position| fields.remove(position));
                fields.push(held.unwrap_or_else(|| Field::optional(key, type_of(&values))));
            }
            let schema = Schema::new(fields);
            let first_key = schema.fields.len().saturating_sub(keys.len());
            let partition_by = schema.fields[first_key..].iter().map(|field| field.id).collect();
            (schema, partition_by)
        }
    };
    let partitions = (!keys.is_empty()).then(|| Arc::new(folders) as Arc<dyn Partitions>);
    let classes = [(Placement::INPUT_FORMAT, input), (Placement::SERDE, serde)];
    Ok(Placement {
        options: classes.map(|(name, class)| (name.to_owned(), class.to_owned())).into(),
        declared: Some(Declared { schema, partition_by, partitions }),
        ..Placement::new(HIVE, root)
    })
}
