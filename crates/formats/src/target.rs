//! Names that a target wants read as text, wherever they stand. Unlike its columns, they say nothing of a
//! file's header, nor of which other names are welcome.

use arrow::datatypes::{DataType, Field, Schema};

const TEXT_PREFIX: &str = "vatn.text.";

/// `target`, which may have no columns, asking that these names be read as text.
pub fn with_texts(target: Schema, names: &[String]) -> Schema {
    target.with_metadata(names.iter().map(|name| (format!("{TEXT_PREFIX}{name}"), String::new())).collect())
}

/// The target, if it has columns.
pub fn with_columns(target: Option<&Schema>) -> Option<&Schema> {
    target.filter(|schema| !schema.fields().is_empty())
}

pub(crate) fn texts(target: Option<&Schema>) -> impl Iterator<Item = Field> {
    let keys = target.into_iter().flat_map(|schema| schema.metadata().keys());
    keys.filter_map(|key| Some(Field::new(key.strip_prefix(TEXT_PREFIX)?, DataType::Utf8View, true)))
}
