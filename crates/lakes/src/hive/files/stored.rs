//! From the classes and properties that Hive records to a way of reading files.

use vatn_base::{Error, Result};
use vatn_engine::external::{Options, Placement};
use vatn_table::Field;

use super::text::Text;
use super::typed::Typed;

#[derive(Debug)]
pub(super) enum Stored {
    Parquet,
    Typed(Typed),
    Text(Text),
}

pub(super) fn is_set(options: &Options, name: &str) -> bool {
    options
        .iter()
        .any(|(key, value)| key.eq_ignore_ascii_case(name) && value.trim().eq_ignore_ascii_case("true"))
}

pub(super) fn acid_refusal() -> Error {
    Error::unsupported("Hive ACID tables are not supported").with_hint(
        "in Hive, copy its rows to a table that is not transactional: CREATE EXTERNAL TABLE … AS SELECT",
    )
}

/// The name of one of Hive's or Hadoop's own classes. Another's of the same name may do anything.
fn own_class(name: &str) -> Option<&str> {
    let is_own = ["org.apache.hadoop.", "parquet.hive."].iter().any(|package| name.starts_with(package));
    name.rsplit('.').next().filter(|_| is_own)
}

impl Stored {
    /// `columns` are those that the files hold.
    pub(super) fn of(options: &Options, columns: &[Field]) -> Result<Self> {
        if is_set(options, "transactional") {
            return Err(acid_refusal().because("the table's property transactional is true"));
        }
        let known = "vatn reads Parquet, ORC, Avro, and text with LazySimpleSerDe or OpenCSVSerde";
        if let Some(handler) = options.get("storage_handler") {
            return Err(Error::unsupported(format!("the storage handler {handler} is not supported"))
                .with_hint(known));
        }
        let [input, serde] = [Placement::INPUT_FORMAT, Placement::SERDE]
            .map(|name| options.get(name).map_or("", String::as_str));
        let serdes = ["ParquetHiveSerDe", "OrcSerde", "AvroSerDe", "LazySimpleSerDe", "OpenCSVSerde"];
        let Some(class) = own_class(serde).filter(|class| serdes.contains(class)) else {
            return Err(Error::unsupported(format!("the SerDe {serde} is not supported")).with_hint(known));
        };
        match (class, own_class(input).unwrap_or_default()) {
            ("ParquetHiveSerDe", "MapredParquetInputFormat" | "DeprecatedParquetInputFormat") => {
                match is_set(options, "parquet.column.index.access") {
                    false => Ok(Self::Parquet),
                    true => Err(Error::unsupported("parquet.column.index.access is not supported")
                        .with_hint("create an external table over the files, with the names that they have for their columns")),
                }
            }
            ("OrcSerde", "OrcInputFormat") => Ok(Self::Typed(Typed::orc(options))),
            ("AvroSerDe", "AvroContainerInputFormat") => Typed::avro(options).map(Self::Typed),
            ("LazySimpleSerDe", "TextInputFormat") => Text::delimited(options, columns).map(Self::Text),
            ("OpenCSVSerde", "TextInputFormat") => Text::quoted(options, columns).map(Self::Text),
            _ => Err(Error::unsupported(format!("the input format {input} is not supported with {class}")).with_hint(known)),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Typed(Typed::Orc { .. }) => "ORC",
            Self::Typed(Typed::Avro { .. }) => "AVRO",
            Self::Text(_) => "TEXTFILE",
        }
    }
}
