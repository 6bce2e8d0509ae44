//! Values from text. As in Hive, one that is not of its column's type is NULL.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, StringArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use vatn_base::Result;
use vatn_table::Type;

use super::Cell;
use crate::hive::files::ZONE;

/// How some types are spelt.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Spelling {
    /// Whether `t`, `f`, `1` and `0` are booleans too.
    pub(super) short_booleans: bool,
    pub(super) base64: bool,
}

/// Hive drops a fraction, and takes no spaces.
fn integer(bytes: &[u8]) -> Option<i64> {
    let text = std::str::from_utf8(bytes).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = if matches!(whole, "" | "-" | "+") && !fraction.is_empty() { "0" } else { whole };
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit()))
}

fn boolean(bytes: &[u8], spelling: Spelling) -> Option<bool> {
    match bytes {
        b"t" | b"T" | b"1" if spelling.short_booleans => Some(true),
        b"f" | b"F" | b"0" if spelling.short_booleans => Some(false),
        _ if bytes.eq_ignore_ascii_case(b"true") => Some(true),
        _ => bytes.eq_ignore_ascii_case(b"false").then_some(false),
    }
}

/// Hive writes binary values in Base64, and reads what is not that as it is.
fn binary(bytes: &[u8], spelling: Spelling) -> Vec<u8> {
    let digits = bytes.strip_suffix(b"==").or(bytes.strip_suffix(b"=")).unwrap_or(bytes);
    STANDARD_NO_PAD.decode(digits).ok().filter(|_| spelling.base64).unwrap_or_else(|| bytes.to_vec())
}

/// A column of a type that is no struct, array or map.
pub(super) fn column(cells: &[Cell], ty: &Type, spelling: Spelling) -> Result<ArrayRef> {
    let cells = cells.iter().copied();
    Ok(match ty {
        Type::Boolean => Arc::new(cells.map(|cell| boolean(cell?, spelling)).collect::<BooleanArray>()),
        Type::Int => Arc::new(cells.map(|cell| i32::try_from(integer(cell?)?).ok()).collect::<Int32Array>()),
        Type::Long => Arc::new(cells.map(|cell| integer(cell?)).collect::<Int64Array>()),
        Type::Binary | Type::Fixed(_) => {
            Arc::new(cells.map(|cell| Some(binary(cell?, spelling))).collect::<BinaryArray>())
        }
        Type::String | Type::Uuid => {
            Arc::new(cells.map(|cell| cell.map(String::from_utf8_lossy)).collect::<StringArray>())
        }
        _ => {
            // A cast would take a year alone for its first day.
            let is_dated = matches!(ty, Type::Date | Type::Timestamp { .. });
            let is_whole = |bytes: &&[u8]| {
                !is_dated || bytes.iter().skip(1).filter(|byte| **byte == b'-').nth(1).is_some()
            };
            let texts = cells.map(|cell| cell.filter(is_whole).map(String::from_utf8_lossy));
            let texts: ArrayRef = Arc::new(texts.collect::<StringArray>());
            vatn_dialect::try_cast_array(&texts, &ty.query_type(ZONE)?)?
        }
    })
}
