//! From a partition's path to its columns' values.

use bytes::Bytes;
use vatn_base::{Error, Result};
use vatn_engine::external::{ListedFile, Wanted, partition_value};
use vatn_formats::{HIVE_NULL, unescape_folder};
use vatn_storage::Location;
use vatn_table::{ColumnStats, Field, FieldId, Partition, Schema, Type, Value};

use super::config::Config;
use super::not_implemented;
use super::timeline::Timeline;

/// The key generators that put values into a path as they are, by their types and by their classes.
const PLAIN_TYPES: [&str; 4] = ["SIMPLE", "SIMPLE_AVRO", "COMPLEX", "COMPLEX_AVRO"];
const PLAIN_CLASSES: [&str; 4] =
    ["SimpleKeyGenerator", "SimpleAvroKeyGenerator", "ComplexKeyGenerator", "ComplexAvroKeyGenerator"];

/// It has no columns if paths do not tell their values. Those are then read from the files, like any others.
#[derive(Default)]
pub(super) struct Partitioning {
    columns: Vec<Field>,
    is_escaped: bool,
    /// Whether each folder is called `column=value`.
    is_named: bool,
    /// Whether the files lack the columns.
    is_only_source: bool,
    zone: String,
}

fn is_plain(config: &Config) -> bool {
    let class = config
        .get("hoodie.table.keygenerator.class")
        .and_then(|it| it.strip_prefix("org.apache.hudi.keygen."));
    let is_known = class.is_some_and(|class| PLAIN_CLASSES.contains(&class))
        || PLAIN_TYPES.iter().any(|name| config.is("hoodie.table.keygenerator.type", name));
    is_known && !config.is("hoodie.datasource.write.slash.separated.date.partitioning", "true")
}

impl Partitioning {
    pub(super) fn new(config: &Config, schema: &Schema, timeline: &Timeline, zone: &str) -> Result<Self> {
        let (names, is_only_source) =
            (config.list("hoodie.table.partition.fields"), config.drops_partition_columns());
        let column = |name: &&str| {
            let field = &schema.fields[Field::position(&schema.fields, name)?];
            let has_one_spelling =
                matches!(field.ty, Type::String | Type::Int | Type::Long | Type::Date | Type::Boolean);
            (has_one_spelling || (is_only_source && field.ty.is_primitive())).then(|| field.clone())
        };
        let columns = names.iter().map(column).collect::<Option<Vec<_>>>().filter(|_| is_plain(config));
        let is_escaped = config.is("hoodie.datasource.write.partitionpath.urlencode", "true");
        let is_named = config.is("hoodie.datasource.write.hive_style_partitioning", "true");
        match columns.map(|columns| Self {
            columns,
            is_escaped,
            is_named,
            is_only_source,
            zone: zone.to_owned(),
        }) {
            Some(found)
                if is_only_source || timeline.partitions().iter().all(|path| found.values(path).is_ok()) =>
            {
                Ok(found)
            }
            _ if is_only_source && !names.is_empty() => {
                Err(not_implemented("hoodie.datasource.write.drop.partition.columns with this key generator")
                    .because(format!("neither the files nor their paths hold {}", names.join(", "))))
            }
            _ => Ok(Self::default()),
        }
    }

    pub(super) fn ids(&self) -> Vec<FieldId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    fn value(&self, column: &Field, part: &str) -> Result<Option<Value>> {
        let text = part.split_once('=').filter(|(name, _)| name.eq_ignore_ascii_case(&column.name));
        if self.is_named && text.is_none() && part != HIVE_NULL {
            return Err(Error::corrupt(format!("the folder {part} is not named for {}", column.name)));
        }
        let text = text.map_or(part, |(_, value)| value);
        let text = if self.is_escaped { unescape_folder(text) } else { text.to_owned() };
        if text == HIVE_NULL {
            return Ok(None);
        }
        let value = partition_value(&text, column, &self.zone)?;
        // Some writers spell a date as a number of days, which would be taken for a year.
        let is_doubtful = column.ty == Type::Date || !self.is_only_source;
        if is_doubtful && column.ty != Type::String && value.to_text(&column.ty) != text {
            return Err(Error::data(format!(
                "'{text}' is no value of {}, which is {}",
                column.name, column.ty
            )));
        }
        Ok(Some(value))
    }

    pub(super) fn values(&self, path: &str) -> Result<Partition> {
        let parts: Vec<_> = match self.columns.len() {
            0 => return Ok(Vec::new()),
            // The value of a single column may hold slashes.
            1 => vec![path],
            _ => path.split('/').collect(),
        };
        if path.is_empty() || parts.len() != self.columns.len() {
            return Err(Error::corrupt("its path does not have one value for each partition column"));
        }
        self.columns.iter().zip(parts).map(|(column, part)| self.value(column, part)).collect()
    }

    /// False only if no wanted row is in the folder at `path`, or below it.
    pub(super) fn may_hold(&self, path: &str, table: &Location, wanted: &Wanted) -> bool {
        let mut file = ListedFile::new(table.clone(), 0, Vec::new());
        for (column, part) in self.columns.iter().zip(path.splitn(self.columns.len(), '/')) {
            let Ok(Some(value)) = self.value(column, part) else { continue };
            let lower = value.to_bytes(&column.ty);
            // Text may go on after a slash, and `0` is the next character.
            let upper = if column.ty == Type::String {
                [lower.as_slice(), b"0".as_slice()].concat()
            } else {
                lower.clone()
            };
            let (lower, upper) = (Some(Bytes::from(lower)), Some(Bytes::from(upper)));
            if !path.is_empty() && !column.ty.is_floating() {
                file.columns.push(ColumnStats {
                    id: column.id,
                    nulls: Some(0),
                    lower,
                    upper,
                    ..ColumnStats::default()
                });
            }
        }
        wanted.keeps(&file)
    }
}
