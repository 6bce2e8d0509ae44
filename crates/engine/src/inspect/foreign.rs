//! What `information_schema` says of attached databases.

use futures::StreamExt;
use vatn_base::{Result, quote_name, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_table::Field;

use crate::remote::catalog::Type;
use crate::session::Session;

/// How many of a database's tables are described at once.
const AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Schemas,
    Tables,
    Columns,
}

pub(super) struct ForeignSchema {
    pub(super) catalog: String,
    pub(super) object: Object,
    pub(super) tables: Vec<(Object, Vec<Field>)>,
}

/// What the principal may see of every database, or of the one in the catalog `only`.
pub(super) async fn survey(
    session: &mut Session,
    only: Option<&str>,
    depth: Depth,
) -> Result<Vec<ForeignSchema>> {
    let mut found = Vec::new();
    for catalog in session.attached(Kind::Catalog).await? {
        let is_database = matches!(Type::of_catalog(&session.lake, &catalog), Ok(Type::Foreign(_)));
        if !is_database || only.is_some_and(|name| !same_name(name, &catalog.name)) {
            continue;
        }
        match of_catalog(session, &catalog.name, depth).await {
            Ok(schemas) => found.extend(schemas),
            Err(error) if only.is_some() => return Err(error),
            // One database that is down must not hide the others.
            Err(error) => {
                session.warn(format!(
                    "information_schema leaves out the catalog {}: {error}",
                    quote_name(&catalog.name)
                ));
            }
        }
    }
    Ok(found)
}

async fn of_catalog(session: &mut Session, catalog: &str, depth: Depth) -> Result<Vec<ForeignSchema>> {
    let Some((_, top)) = session.find_namespace(&[catalog.to_owned()]).await? else { return Ok(Vec::new()) };
    let Some(client) = session.transaction.remote(&top).and_then(|top| top.foreign().cloned()) else {
        return Ok(Vec::new());
    };
    let (schemas, mut found) = (session.visible_in(&top, Family::Namespace).await?, Vec::new());
    for (_, schema) in schemas.of(Family::Namespace) {
        let mut tables = Vec::new();
        if depth >= Depth::Tables {
            let listing = session.visible_in(schema, Family::Relation).await?;
            tables.extend(listing.of(Family::Relation).map(|(_, table)| (table.clone(), Vec::new())));
        }
        if depth == Depth::Columns {
            let asked: Vec<_> =
                tables.iter().map(|(table, _)| client.table(&schema.name, &table.name)).collect();
            let described: Vec<_> = futures::stream::iter(asked).buffered(AT_ONCE).collect().await;
            for ((table, fields), described) in tables.iter_mut().zip(described) {
                match described {
                    Ok(described) => fields.extend(described.iter().flat_map(|table| table.fields())),
                    Err(error) => session.warn(format!(
                        "information_schema.columns leaves out {catalog}.{}.{}: {error}",
                        schema.name, table.name
                    )),
                }
            }
        }
        found.push(ForeignSchema { catalog: catalog.to_owned(), object: schema.clone(), tables });
    }
    Ok(found)
}
