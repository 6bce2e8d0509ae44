//! What kind of table a metastore's record stands for, and where it is.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_engine::extend::Registered;
use vatn_engine::external::{Declared, Partitions, Placement};
use vatn_storage::{Location, Storage};
use vatn_table::Schema;

use super::client::Client;
use super::columns::Columns;
use super::partitions::{InFolders, InMetastore, options_of};
use crate::hive::iceberg_record::{METADATA_LOCATION, TABLE_TYPE, is_iceberg};
use crate::hive::thrift::Table;

/// The input format and SerDe that read the same files as each of Spark's data sources.
const SOURCES: [(&str, &str, &str); 3] = [
    (
        "parquet",
        "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
        "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    ),
    ("orc", "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat", "org.apache.hadoop.hive.ql.io.orc.OrcSerde"),
    (
        "avro",
        "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
        "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
    ),
];

/// The data source of a table that Spark made with `USING`, in lower case.
fn provider(table: &Table) -> Option<String> {
    let name = table.parameters.get("spark.sql.sources.provider")?.to_ascii_lowercase();
    // Spark also takes the name of the source's package or class.
    let known = ["parquet", "orc", "avro", "delta", "hudi"].into_iter().find(|short| {
        (name.starts_with("org.apache.spark.") || name.starts_with("org.apache.hudi"))
            && name.split('.').any(|part| part == *short)
    });
    Some(known.map_or(name, str::to_owned)).filter(|name| name != "hive")
}

/// Spark keeps a data source's true path with the SerDe's parameters, and may give Hive a placeholder.
fn location(table: &Table, is_source: bool) -> Result<Location> {
    let own = table.storage.serde.parameters.iter().find(|(name, _)| name.eq_ignore_ascii_case("path"));
    let path = own.map(|(_, path)| path).filter(|_| is_source).or(table.storage.location.as_ref());
    absolute(path.map_or("", String::as_str))
}

/// A path without a scheme is in the default file system of whoever wrote it, which is not known here.
pub(super) fn absolute(path: &str) -> Result<Location> {
    if !path.contains(":/") {
        return Err(Error::unsupported(format!("its location, '{path}', names no file system"))
            .with_hint("set it in full in the metastore, as in hdfs://namenode/path"));
    }
    Location::parse(path)
}

fn hudi(table: &Table, is_source: bool) -> Result<Placement> {
    let mut placement = Placement::new("hudi", location(table, is_source)?);
    // Hudi registers a merge-on-read table twice, and one of the two leaves out the logs.
    let is_realtime = table.storage.input_format.as_ref().is_some_and(|class| class.contains("Realtime"));
    let skips_logs = match table.storage.serde.parameters.get("hoodie.query.as.ro.table") {
        Some(flag) => flag.eq_ignore_ascii_case("true"),
        None => !is_realtime && table.name.ends_with("_ro"),
    };
    if skips_logs {
        placement.options.insert("query_type".to_owned(), "read_optimized".to_owned());
    }
    Ok(placement)
}

/// Refuses a data source that reads other files than those in its folder, or reads them in another way.
fn check_source(table: &Table, location: &Location) -> Result<()> {
    let choosing = [
        "pathGlobFilter",
        "modifiedBefore",
        "modifiedAfter",
        "paths",
        "avroSchema",
        "avroSchemaUrl",
        "positionalFieldMatching",
    ];
    let mut options = table.storage.serde.parameters.keys();
    let what = match options.find(|name| choosing.iter().any(|known| name.eq_ignore_ascii_case(known))) {
        Some(name) => format!("Spark's option {name}"),
        None if location.as_str().contains(['*', '?', '[', '{']) => {
            format!("a pattern as its path, {location},")
        }
        None => return Ok(()),
    };
    Err(Error::unsupported(format!("{what} is not supported"))
        .with_hint("read its files with read_parquet, read_orc or read_avro"))
}

fn of_files(
    mut table: Table,
    provider: Option<&str>,
    client: &Arc<Client>,
    storage: &Storage,
) -> Result<Placement> {
    let mut options = options_of(&table.storage.serde.parameters, &table.parameters, &table.storage);
    let columns = match provider {
        None => Columns::of_hive(&table)?,
        Some(provider) => {
            let (_, input, serde) =
                SOURCES.into_iter().find(|(name, ..)| *name == provider).ok_or_else(|| {
                    Error::unsupported(format!(
                        "it is a Spark table USING {provider}, which is not supported"
                    ))
                    .with_hint("the files of csv and json tables can be read with read_csv and read_json")
                })?;
            options.insert(Placement::INPUT_FORMAT.to_owned(), input.to_owned());
            options.insert(Placement::SERDE.to_owned(), serde.to_owned());
            Columns::of_spark(&table.parameters)?.map_or_else(|| Columns::of_hive(&table), Ok)?
        }
    };
    let (location, keys) = (location(&table, provider.is_some())?, columns.keys().to_vec());
    if provider.is_some() {
        check_source(&table, &location)?;
    }
    let parameters = std::mem::take(&mut table.parameters);
    let is_tracked = parameters.get("spark.sql.partitionProvider").is_some_and(|who| who == "catalog");
    let partitions: Option<Arc<dyn Partitions>> = match provider {
        _ if keys.is_empty() => None,
        Some(_) if !is_tracked => Some(Arc::new(InFolders::new(storage.clone(), location.clone(), keys))),
        // A data source's partitions have its format, whatever their records say.
        Some(_) => Some(Arc::new(InMetastore::new(client.clone(), table, keys, None))),
        None => Some(Arc::new(InMetastore::new(client.clone(), table, keys, Some(options.clone())))),
    };
    if !columns.padded.is_empty() {
        options.insert(Placement::PADDED.to_owned(), columns.padded.join(","));
    }
    let first_key = columns.fields.len() - columns.keys().len();
    let schema = Schema::new(columns.fields);
    let partition_by = schema.fields[first_key..].iter().map(|field| field.id).collect();
    let declared = Some(Declared { schema, partition_by, partitions });
    Ok(Placement { options, declared, ..Placement::new("hive", location) })
}

pub(super) fn of(table: Table, client: &Arc<Client>, storage: &Storage) -> Result<Registered> {
    let said = |name: &str| table.parameters.get(name).map(|value| value.to_ascii_lowercase());
    if table.table_type.as_deref() == Some("VIRTUAL_VIEW") {
        return Err(Error::unsupported("it is a view, and views of another catalog are not supported")
            .with_hint("make a view with the same query in the lake"));
    }
    if is_iceberg(&table) {
        let file = table.parameters.get(METADATA_LOCATION).ok_or_else(|| {
            Error::unsupported("it is an Iceberg table whose metadata another catalog keeps")
                .with_hint("attach that catalog, or read the table's folder with iceberg_scan")
        })?;
        return absolute(file).map(|_| Registered::Iceberg(file.clone()));
    }
    let (provider, handler) = (provider(&table), table.parameters.get("storage_handler").cloned());
    let is_hudi =
        table.storage.input_format.as_ref().is_some_and(|class| class.starts_with("org.apache.hudi."));
    let is_delta = said(TABLE_TYPE).as_deref() == Some("delta")
        || handler.as_deref() == Some("io.delta.hive.DeltaStorageHandler");
    let placement = match (provider.as_deref(), handler) {
        (source, _) if is_delta || source == Some("delta") => {
            Placement::new("delta", location(&table, source.is_some())?)
        }
        (source, _) if is_hudi || source == Some("hudi") => hudi(&table, source.is_some())?,
        (_, Some(class)) => {
            return Err(Error::unsupported(format!("its storage handler, {class}, is not supported")));
        }
        _ if said("transactional").as_deref() == Some("true") => {
            return Err(Error::unsupported("it is a Hive ACID table, which is not supported")
                .with_hint("in Hive, copy it to an external table with CREATE EXTERNAL TABLE … AS SELECT"));
        }
        (source, None) => of_files(table, source, client, storage)?,
    };
    Ok(Registered::Other(Box::new(placement)))
}
