//! A metastore's databases, as namespaces with properties.

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::DatabaseChange;
use vatn_table::properties::Properties;

use super::client::{Client, Failure};
use crate::hive::thrift::{Database, Fields};

const LOCATION: &str = "location";
const COMMENT: &str = "comment";
const USER: i32 = 1;

async fn record(client: &Client, name: &str) -> Result<Option<Database>> {
    // Hive 3 reads `@a#b` as the database b in its catalog a.
    if name.starts_with('@') {
        return Ok(None);
    }
    match client.ask("get_database", Fields::new().with_text(1, name)).await {
        Ok(result) => result.need(0).map(Some),
        Err(Failure::Thrown(1, _)) => Ok(None),
        Err(failure) => Err(failure.into_error(&[])),
    }
}

fn properties_of(database: &Database) -> Properties {
    let mut properties = database.parameters.clone();
    for (name, value) in [(LOCATION, &database.location), (COMMENT, &database.description)] {
        properties
            .extend(value.clone().filter(|value| !value.is_empty()).map(|value| (name.to_owned(), value)));
    }
    properties
}

fn with_properties(database: Database, mut parameters: Properties) -> Database {
    let (location, description) = (parameters.remove(LOCATION), parameters.remove(COMMENT));
    Database { location, description, parameters, ..database }
}

pub(super) async fn properties(client: &Client, name: &str) -> Result<Option<Properties>> {
    Ok(record(client, name).await?.as_ref().map(properties_of))
}

pub(super) async fn change(client: &Client, name: &str, change: DatabaseChange) -> Result<()> {
    let (call, arguments, kinds) = match change {
        DatabaseChange::Create(properties) => {
            let owner = Some(client.settings.owner().to_owned());
            let new =
                Database { name: name.to_owned(), owner, owner_type: Some(USER), ..Database::default() };
            let arguments = Fields::new().with(1, &with_properties(new, properties));
            ("create_database", arguments, vec![(1, ErrorKind::AlreadyExists), (2, ErrorKind::Invalid)])
        }
        DatabaseChange::Alter { set, unset } => {
            if unset.iter().any(|name| name == LOCATION || name == COMMENT) {
                return Err(Error::unsupported("a metastore cannot unset a database's location or comment")
                    .with_hint("set another in its place"));
            }
            let old = record(client, name).await?;
            let old = old.ok_or_else(|| Error::not_found(format!("there is no database {name}")))?;
            let mut properties = properties_of(&old);
            properties.extend(set);
            properties.retain(|name, _| !unset.contains(name));
            let arguments = Fields::new().with_text(1, name).with(2, &with_properties(old, properties));
            ("alter_database", arguments, vec![(2, ErrorKind::NotFound)])
        }
        DatabaseChange::Drop => {
            let (deletes_files, cascades) = (false, false);
            let arguments = Fields::new().with_text(1, name).with(2, &deletes_files).with(3, &cascades);
            ("drop_database", arguments, vec![(1, ErrorKind::NotFound), (2, ErrorKind::Invalid)])
        }
    };
    client.call(call, arguments).await.map(drop).map_err(|failure| match failure {
        Failure::Unanswered(error) => error
            .with_kind(ErrorKind::CommitUnknown)
            .context(format!("it is not known whether the database {name} was changed")),
        failure => failure.into_error(&kinds),
    })
}
