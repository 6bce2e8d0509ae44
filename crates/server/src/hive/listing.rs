//! Lists of what the user may see. None opens a metadata file.

use std::sync::LazyLock;

use regex::Regex;
use vatn_base::{Error, Result};
use vatn_engine::protocol::{Kind, Page, Protocol, Reason};
use vatn_lakes::hive::iceberg_record::TABLE_TYPE;
use vatn_lakes::hive::thrift::{Table, TableMeta};

use super::names::Pattern;
use super::{Answer, records};

static CONDITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)^\s*hive_filter_field_params__(\w+)\s*(?:=|like)\s*"([^"]*)"\s*(?:or\s|$)"#)
        .expect("the pattern is valid")
});

async fn names(protocol: &mut Protocol, kind: Kind, parent: Vec<String>) -> Answer<Vec<String>> {
    let (listed, _) = protocol.list(kind, parent, Page::default()).await?;
    Ok(listed.into_iter().filter_map(|mut parts| parts.pop()).collect())
}

/// Hive has no nested databases, so these are the outermost namespaces.
pub(super) async fn databases(protocol: &mut Protocol, pattern: &str) -> Answer<Vec<String>> {
    let pattern = Pattern::new(pattern)?;
    let mut found = names(protocol, Kind::Namespace, Vec::new()).await?;
    found.retain(|name| pattern.matches(name));
    Ok(found)
}

/// The tables and views of a database.
pub(super) async fn outlines(protocol: &mut Protocol, database: &str, pattern: &str) -> Answer<Vec<Table>> {
    let (pattern, mut found) = (Pattern::new(pattern)?, Vec::new());
    for kind in [Kind::Table, Kind::View] {
        let mut listed = names(protocol, kind, vec![database.to_owned()]).await?;
        listed.retain(|name| pattern.matches(name));
        found.extend(listed.iter().map(|name| records::outline(kind, database, name)));
    }
    found.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(found)
}

/// Those of the types named, or of any if none is. These calls have no way to say that a database is missing.
pub(super) async fn of_types(
    protocol: &mut Protocol,
    database: &str,
    pattern: &str,
    types: &[String],
) -> Answer<Vec<Table>> {
    let mut found = match outlines(protocol, database, pattern).await {
        Err(refusal) if refusal.reason == Some(Reason::Missing(Kind::Namespace)) => Vec::new(),
        listed => listed?,
    };
    found.retain(|record| {
        types.is_empty() || record.table_type.as_ref().is_some_and(|own| types.contains(own))
    });
    Ok(found)
}

pub(super) async fn across_databases(
    protocol: &mut Protocol,
    database_pattern: &str,
    pattern: &str,
    types: &[String],
) -> Answer<Vec<TableMeta>> {
    let mut found = Vec::new();
    for database in databases(protocol, database_pattern).await? {
        let listed = of_types(protocol, &database, pattern, types).await?;
        found.extend(listed.into_iter().map(|record| TableMeta {
            database: record.database,
            name: record.name,
            table_type: record.table_type.unwrap_or_default(),
            ..TableMeta::default()
        }));
    }
    Ok(found)
}

/// The values of `table_type` that a filter lets through.
fn wanted_types(filter: &str) -> Result<Vec<Pattern>> {
    let unsupported = || {
        Error::unsupported(format!("the filter {filter:?} is not supported"))
            .with_hint(format!("compare only the parameter {TABLE_TYPE}, by = or LIKE"))
    };
    let (mut rest, mut wanted) = (filter, Vec::new());
    for _ in 0..16 {
        let (whole, [key, value]) = CONDITION.captures(rest).ok_or_else(unsupported)?.extract();
        match key {
            TABLE_TYPE => wanted.push(Pattern::new(&value.replace('%', "*"))?),
            // Trino looks so for its own views, of which there are none.
            "presto_view" => {}
            "comment" if value.starts_with("Presto ") => {}
            _ => return Err(unsupported()),
        }
        rest = &rest[whole.len()..];
        if rest.is_empty() {
            return Ok(wanted);
        }
    }
    Err(unsupported())
}

pub(super) async fn by_filter(protocol: &mut Protocol, database: &str, filter: &str) -> Answer<Vec<Table>> {
    let wanted = wanted_types(filter)?;
    let mut found = outlines(protocol, database, "").await?;
    found.retain(|record| {
        record.parameters.get(TABLE_TYPE).is_some_and(|own| wanted.iter().any(|pattern| pattern.matches(own)))
    });
    Ok(found)
}
