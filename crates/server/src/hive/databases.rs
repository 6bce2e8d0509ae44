//! The calls about one database, which is an outermost namespace.

use vatn_base::{Error, ErrorKind, same_name};
use vatn_engine::Lake;
use vatn_engine::protocol::{Kind, Protocol, Reason};
use vatn_lakes::hive::thrift::Database;
use vatn_storage::Location;
use vatn_table::properties::{COMMENT, Properties};
use vatn_table::rest::{NamespaceBody, UpdateNamespacePropertiesRequest};

use super::Answer;
use super::names::{CATALOG, check_catalog};

const LOCATION: &str = "location";
/// Where Hive's clients put databases unless they are told otherwise.
const HIVES_WAREHOUSE: &str = "/user/hive/warehouse/";

pub(super) async fn get(protocol: &mut Protocol, name: String) -> Answer<Database> {
    let mut parameters = protocol.load_namespace(vec![name.clone()]).await?.properties;
    // To a client, a bare path is on its own default file system.
    let location = parameters
        .remove(LOCATION)
        .map(|text| if text.starts_with('/') { format!("file://{text}") } else { text });
    let (description, catalog) = (parameters.remove(COMMENT), Some(CATALOG.to_owned()));
    Ok(Database { name, description, location, parameters, catalog, ..Database::default() })
}

/// Iceberg's Java library always sends a location. One that it has made up inside vatn's warehouse, or inside
/// Hive's usual one, leaves the choice to vatn.
fn is_made_up(location: &str, name: &str, lake: &Lake) -> bool {
    let place = Location::parse(location).ok();
    let folder =
        location.strip_prefix(HIVES_WAREHOUSE).or_else(|| place.as_ref()?.relative_to(lake.warehouse()));
    location.is_empty() || folder.is_some_and(|folder| same_name(folder.trim_end_matches(".db"), name))
}

fn properties(database: Database, lake: &Lake) -> Properties {
    let Database { name, description, location, mut parameters, .. } = database;
    parameters.extend(description.map(|text| (COMMENT.to_owned(), text)));
    parameters.extend(
        location.filter(|text| !is_made_up(text, &name, lake)).map(|text| (LOCATION.to_owned(), text)),
    );
    parameters
}

pub(super) async fn create(protocol: &mut Protocol, lake: &Lake, database: Database) -> Answer<()> {
    check_catalog(database.catalog.as_deref())?;
    let request =
        NamespaceBody { namespace: vec![database.name.clone()], properties: properties(database, lake) };
    let asked = request.properties.get(LOCATION).cloned();
    protocol.create_namespace(request).await.map(drop).map_err(|refusal| match asked {
        Some(location) if refusal.error.kind() == ErrorKind::Denied => {
            let way_out =
                format!("with {} as its warehouse it would leave that to vatn", lake.warehouse().as_str());
            refusal.error.because(format!("the client chose the location {location}; {way_out}")).into()
        }
        _ => refusal,
    })
}

/// The client sends the whole database, of which only what differs is a change.
pub(super) async fn alter(
    protocol: &mut Protocol,
    lake: &Lake,
    name: String,
    database: Database,
) -> Answer<()> {
    check_catalog(database.catalog.as_deref())?;
    if !same_name(&name, &database.name) {
        let error =
            Error::unsupported(format!("renaming the database {name} is not supported for Hive's clients"));
        return Err(error.into());
    }
    let names_a_place = database.location.is_some();
    let (old, mut updates) =
        (properties(get(protocol, name.clone()).await?, lake), properties(database, lake));
    let is_gone = |key: &&String| (names_a_place || *key != LOCATION) && !updates.contains_key(*key);
    let removals = old.keys().filter(is_gone).cloned().collect();
    updates.retain(|key, value| old.get(key) != Some(&*value));
    protocol
        .alter_namespace(vec![name], UpdateNamespacePropertiesRequest { removals, updates })
        .await
        .map(drop)
}

/// It drops no table, whatever the call says. Hive's clients carry out a `CASCADE` by themselves.
pub(super) async fn remove(protocol: &mut Protocol, name: String, may_be_missing: bool) -> Answer<()> {
    match protocol.drop_namespace(vec![name]).await {
        Err(refusal) if may_be_missing && refusal.reason == Some(Reason::Missing(Kind::Namespace)) => Ok(()),
        dropped => dropped,
    }
}
