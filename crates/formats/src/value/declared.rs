//! The options that list columns: `column_names` and `types`.

use arrow::datatypes::{DataType, Field, TimeUnit};
use vatn_base::{Error, Result, same_name};

/// Splits at the commas that are outside quotes and parentheses.
fn items(list: &str) -> Vec<&str> {
    let (mut quote, mut depth) = (None, 0_usize);
    let splits = |c: char| {
        match (quote, c) {
            (None, '"' | '`') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && quote.is_none() && depth == 0
    };
    list.split(splits).map(str::trim).collect()
}

fn unquoted(name: &str) -> String {
    let inside = ['"', '`'].iter().find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote));
    inside.unwrap_or(name).to_owned()
}

pub(crate) fn names(list: &str) -> Vec<String> {
    items(list).into_iter().map(unquoted).collect()
}

/// An instant, in a zone that the reader fills in.
pub(crate) fn instant() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Reads `status INT, "unit price" DECIMAL(10,2)`.
pub(crate) fn types(list: &str) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for item in items(list) {
        let name_end = match item.chars().next() {
            Some(quote @ ('"' | '`')) => item[1..].find(quote).map(|length| length + 2),
            _ => item.find(char::is_whitespace),
        };
        let typed = name_end.and_then(|end| Some((unquoted(&item[..end]), scalar(&item[end..])?)));
        let Some((name, data_type)) = typed else {
            return Err(Error::invalid(format!("in the option types, {item:?} is not a name and a type")).with_hint(
                "write it like 'id STRING, price DECIMAL(10,2)'; the types are BOOLEAN, INT, BIGINT, FLOAT, \
                 DOUBLE, DECIMAL, DATE, TIME, TIMESTAMP, TIMESTAMP_NTZ, STRING and BINARY",
            ));
        };
        if fields.iter().any(|field| same_name(field.name(), &name)) {
            return Err(Error::invalid(format!("the option types names {name} twice")));
        }
        fields.push(Field::new(name, data_type, true));
    }
    Ok(fields)
}

fn scalar(spelling: &str) -> Option<DataType> {
    let spelling = spelling.split_whitespace().collect::<String>().to_ascii_uppercase();
    Some(match spelling.as_str() {
        "BOOLEAN" | "BOOL" => DataType::Boolean,
        "INT" | "INTEGER" => DataType::Int32,
        "BIGINT" | "LONG" => DataType::Int64,
        "FLOAT" | "REAL" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "DATE" => DataType::Date32,
        "TIME" => DataType::Time64(TimeUnit::Microsecond),
        "TIMESTAMP" => instant(),
        "TIMESTAMP_NTZ" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "STRING" | "TEXT" | "VARCHAR" => DataType::Utf8View,
        "BINARY" => DataType::Binary,
        _ => {
            let digits =
                spelling.strip_prefix("DECIMAL(").or(spelling.strip_prefix("NUMERIC("))?.strip_suffix(')')?;
            let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
            let (precision, scale) = (precision.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(DataType::Decimal128(precision, scale as i8))?
        }
    })
}
