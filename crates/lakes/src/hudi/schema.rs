//! A table's columns.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::datatypes::{DataType, Fields, TimeUnit};
use serde_json::Value as Json;
use vatn_base::{Error, Result, fold};
use vatn_storage::{Location, Storage};
use vatn_table::{AvroRecords, Field, Schema, Type};

use super::config::{CREATE_SCHEMA, Config};
use super::view::View;
use super::{META_FOLDER, not_implemented};

pub(super) const COMMIT_TIME: &str = "_hoodie_commit_time";
pub(super) const RECORD_KEY: &str = "_hoodie_record_key";
const META_COLUMNS: [&str; 5] =
    [COMMIT_TIME, "_hoodie_commit_seqno", RECORD_KEY, "_hoodie_partition_path", "_hoodie_file_name"];

pub(super) struct Columns {
    pub(super) schema: Schema,
    /// As the Avro schema has them.
    written: Fields,
    /// If older files may need [converting](converts), the instants of the commits whose files do not.
    pub(super) unconverted: Option<HashSet<String>>,
}

/// Whether Hudi reads a top-level column of the type `held` as `ty`, though Iceberg's rules do not.
///
/// With a key generator that formats times, Spark's `UPDATE` writes a partition column of numbers as text, and the
/// next `INSERT` as numbers again.
pub(super) fn converts(held: &Type, ty: &Type) -> bool {
    matches!(
        (held, ty),
        (Type::Int | Type::Long, Type::Float | Type::Double | Type::String)
            | (Type::String, Type::Int | Type::Long)
    )
}

fn has_converted(config: &Config, view: &View, avro: &str, own: &[Field]) -> bool {
    let recorded = view.commits().filter_map(|commit| commit.record.schema.as_deref());
    let others: BTreeSet<&str> =
        recorded.chain(config.get(CREATE_SCHEMA)).filter(|other| *other != avro).collect();
    let mut older =
        others.into_iter().filter_map(|other| fields_of(other).ok()).flat_map(|(fields, _)| fields);
    older.any(|old| Field::position(own, &old.name).is_some_and(|at| converts(&old.ty, &own[at].ty)))
}

fn fields_of(avro: &str) -> Result<(Vec<Field>, Fields)> {
    let written = AvroRecords::new(avro)?.fields().clone();
    Ok((written.iter().map(Field::from_arrow).collect::<Result<_>>()?, written))
}

impl Columns {
    /// Those of the last commit that the query sees.
    pub(super) fn of(config: &Config, view: &View) -> Result<Self> {
        let records = || view.commits().rev().map(|commit| &commit.record);
        let mut likely = records().filter(|record| !record.is_upkeep()).chain(records());
        let avro = likely.find_map(|record| record.schema.as_deref()).or(config.get(CREATE_SCHEMA));
        let avro = avro.ok_or_else(|| {
            Error::invalid("the Hudi table has no columns yet")
                .because("neither hoodie.properties nor a commit records a schema")
        })?;
        let (mut own, written) = fields_of(avro).map_err(|e| e.context("cannot read the table's schema"))?;
        own.retain(|field| !META_COLUMNS.contains(&field.name.as_str()));
        if config.drops_partition_columns() {
            let first = config.get(CREATE_SCHEMA).map(fields_of).transpose()?.map(|(fields, _)| fields);
            let first = first.unwrap_or_default();
            for name in config.list("hoodie.table.partition.fields") {
                if Field::position(&own, name).is_none() {
                    let ty = Field::position(&first, name).map_or(Type::String, |at| first[at].ty.clone());
                    own.push(Field::optional(name, ty));
                }
            }
        }
        let unconverted: Option<HashSet<String>> = has_converted(config, view, avro, &own).then(|| {
            let alike = view.commits().filter(|commit| commit.record.schema.as_deref() == Some(avro));
            alike.map(|commit| commit.instant.clone()).collect()
        });
        let meta = META_COLUMNS.into_iter().filter(|_| config.has_meta_columns());
        let schema = Schema::new(meta.map(|name| Field::optional(name, Type::String)).chain(own).collect());
        schema.validate(3)?;
        Ok(Self { schema, written, unconverted })
    }

    /// Whether the field at this path is a timestamp that Avro's records hold in milliseconds.
    pub(super) fn is_in_millis(&self, path: &[&Field]) -> bool {
        let mut ty = DataType::Struct(self.written.clone());
        for field in path {
            let DataType::Struct(fields) = &ty else { return false };
            let Some((_, inner)) = fields.find(&field.name) else { return false };
            ty = inner.data_type().clone();
        }
        matches!(ty, DataType::Timestamp(TimeUnit::Millisecond, _))
    }
}

/// The ids that versions of a schema have given to names, and the other way round.
#[derive(Default)]
struct Names {
    by_id: HashMap<i64, String>,
    by_name: HashMap<(Option<i64>, String), i64>,
}

impl Names {
    fn add(&mut self, json: &Json, parent: Option<i64>) -> Result<()> {
        let id = json["id"].as_i64();
        if let Some((id, name)) = id.zip(json["name"].as_str()) {
            let other = self.by_id.entry(id).or_insert_with(|| name.to_owned());
            if fold(other) != fold(name) {
                return Err(not_implemented("a Hudi table with a renamed column")
                    .because(format!("{other} and {name} are one column")));
            }
            if *self.by_name.entry((parent, fold(name))).or_insert(id) != id {
                return Err(not_implemented("a Hudi table with a column that was dropped and added again")
                    .because(format!("older files have another column called {name}")));
            }
        }
        match json {
            Json::Array(items) => items.iter().try_for_each(|item| self.add(item, parent)),
            Json::Object(all) => all.values().try_for_each(|value| self.add(value, id.or(parent))),
            _ => Ok(()),
        }
    }
}

/// Columns are found by name. Under `hoodie.schema.on.read.enable` a name can change, or come to mean another column.
pub(super) async fn check_names(storage: &Storage, table: &Location) -> Result<()> {
    let (files, _) = storage.list_level(&table.join(META_FOLDER).join(".schema")).await?;
    // Each of these files holds every version so far.
    let latest = files.iter().rfind(|file| file.location.file_name().ends_with(".schemacommit"));
    let Some(file) = latest else { return Ok(()) };
    let history = serde_json::from_slice::<Json>(&storage.read(&file.location).await?);
    let history = history.map_err(|e| Error::corrupt(format!("cannot read {}", file.location)).because(e))?;
    Names::default().add(&history, None)
}
