//! Partition values, which the log holds as text.

use std::cmp::Ordering;
use std::collections::HashMap;

use chrono::DateTime;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_engine::external::partition_value;
use vatn_formats::HIVE_NULL;
use vatn_table::{Field, Partition, Type, Value};

use super::actions::{Add, Texts};
use super::shape::Shape;

/// Reads the partitions of a table's files, each distinct text once.
pub(super) struct Partitions<'a> {
    columns: Vec<(&'a Field, &'a str, HashMap<String, Value>)>,
    /// That of a time with no offset, as in Spark.
    zone: &'a str,
}

impl<'a> Partitions<'a> {
    pub(super) fn new(shape: &'a Shape, zone: &'a str) -> Self {
        let columns = shape.partition_keys().into_iter().map(|(column, key)| (column, key, HashMap::new()));
        Self { columns: columns.collect(), zone }
    }

    pub(super) fn of(&mut self, file: &Add) -> Result<Partition> {
        let (texts, mut partition) = (&file.partition_values, Vec::with_capacity(self.columns.len()));
        // Some writers leave out a NULL.
        let may_lack = texts.len() < self.columns.len();
        let unfit = |e: Error| {
            e.with_kind(ErrorKind::Corrupt)
                .context(format!("the Delta log has a bad partition for {}", file.path))
        };
        for (column, key, known) in &mut self.columns {
            let (column, key): (&Field, &str) = (*column, *key);
            let found =
                texts.get(key).or_else(|| Some(texts.iter().find(|(name, _)| same_name(name, key))?.1));
            if found.is_none() && !may_lack {
                return Err(unfit(Error::corrupt(format!("it has no value of {}", column.name))));
            }
            let text = found.and_then(|text| text.as_deref()).unwrap_or_default();
            if text.is_empty() || text == HIVE_NULL && column.ty != Type::String {
                partition.push(None);
                continue;
            }
            if !known.contains_key(text) {
                known.insert(text.to_owned(), partition_value(text, column, self.zone).map_err(unfit)?);
            }
            partition.push(known.get(text).cloned());
        }
        Ok(partition)
    }
}

fn text_of(value: &Value, ty: &Type) -> Option<String> {
    Some(match (value, ty) {
        (Value::Text(text), _) => text.clone(),
        (Value::Bytes(bytes), _) => String::from_utf8(bytes.clone()).ok()?,
        (Value::Long(micros), Type::Timestamp { zoned, .. }) => {
            let pattern = if *zoned { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" };
            DateTime::from_timestamp_micros(*micros)?.format(pattern).to_string()
        }
        (Value::Double(bits), _) => {
            let number = f64::from_bits(*bits);
            let digits = if *ty == Type::Float { (number as f32).to_string() } else { number.to_string() };
            digits.replace("inf", "Infinity")
        }
        _ => value.to_text(ty),
    })
}

/// Refuses a value that would be read back as another.
pub(super) fn spell(shape: &Shape, partition: &Partition) -> Result<Texts> {
    let mut texts = Texts::new();
    for ((column, key), value) in shape.partition_keys().into_iter().zip(partition) {
        let Some(value) = value else {
            texts.insert(key.to_owned(), None);
            continue;
        };
        let is_same = |back: Value| back == *value || back.compare(value) == Some(Ordering::Equal);
        match text_of(value, &column.ty) {
            Some(text) if text.is_empty() => {
                return Err(Error::data(format!("the partition column {} cannot be empty", column.name))
                    .because("a Delta table would read it back as NULL")
                    .with_hint("give it another value, or NULL, for example with nullif"));
            }
            Some(text) if partition_value(&text, column, "UTC").is_ok_and(is_same) => {
                texts.insert(key.to_owned(), Some(text));
            }
            _ => {
                return Err(Error::data(format!(
                    "a Delta table cannot keep {} in the partition column {}",
                    value.to_text(&column.ty),
                    column.name
                ))
                .because("its log holds such values as text"));
            }
        }
    }
    Ok(texts)
}
