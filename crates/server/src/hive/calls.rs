//! Each call's arguments and result, numbered as in Hive's `hive_metastore.thrift`.
//!
//! Hive 2.3 and 3 mostly send plain arguments. Hive 4 sends the same in one struct, to a call whose name ends in `_req`.

use std::collections::HashSet;

use vatn_base::{Error, Result, fold};
use vatn_engine::Lake;
use vatn_engine::protocol::{Kind, Protocol, Reason, Refusal};
use vatn_lakes::hive::thrift::{Database, EnvironmentContext, Fields, LockId, Parameters, Table, Wire};
use vatn_table::rest::Identifier;

use super::locks::Locks;
use super::{Answer, databases, listing, names, tables};

fn result<T: Wire>(value: &T) -> Fields {
    Fields::new().with(0, value)
}

/// A result that is a struct with one field.
fn wrapped<T: Wire>(value: &T) -> Fields {
    result(&Fields::new().with(1, value))
}

fn done((): ()) -> Fields {
    Fields::new()
}

fn names_of(records: Vec<Table>) -> Fields {
    result(&records.into_iter().map(|record| record.name).collect::<Vec<_>>())
}

/// Java leaves out an argument that is null.
fn or_empty<T: Wire + Default>(fields: &Fields, number: i16) -> Result<T> {
    Ok(fields.get(number)?.unwrap_or_default())
}

fn text(fields: &Fields, number: i16) -> Result<String> {
    or_empty(fields, number)
}

fn database(fields: &Fields, number: i16) -> Result<String> {
    names::database(&text(fields, number)?)
}

/// The name that is in the field `number` and the next.
fn table(fields: &Fields, number: i16) -> Result<Identifier> {
    names::table(&fields.need::<String>(number)?, &fields.need::<String>(number + 1)?)
}

/// The one argument of a `_req` call, whose field `catalog` may name a catalog.
fn request(arguments: &Fields, catalog: i16) -> Result<Fields> {
    let request: Fields = arguments.need(1)?;
    names::check_catalog(request.get::<String>(catalog)?.as_deref())?;
    Ok(request)
}

fn context(fields: &Fields, number: i16) -> Result<Parameters> {
    Ok(or_empty::<EnvironmentContext>(fields, number)?.properties)
}

fn lock_id(arguments: &Fields) -> Result<i64> {
    Ok(arguments.need::<LockId>(1)?.id)
}

fn new_database(request: &Fields) -> Result<Database> {
    if request.get::<String>(12)?.is_some() {
        return Err(Error::unsupported("a remote database, behind a data connector, is not supported"));
    }
    Ok(Database {
        name: request.need(1)?,
        description: request.get(2)?,
        location: request.get(3)?,
        parameters: or_empty(request, 4)?,
        ..Database::default()
    })
}

fn new_table(request: &Fields) -> Result<Table> {
    for number in 3..=8 {
        if !or_empty::<Vec<Fields>>(request, number)?.is_empty() {
            return Err(Error::unsupported("Hive's constraints are not supported")
                .with_hint("create the table without them, and then CREATE CHECK in vatn"));
        }
    }
    request.need(1)
}

/// Hive 4 has fields for the condition that earlier releases put in the context.
fn context_with_condition(request: &Fields) -> Result<Parameters> {
    let mut all = context(request, 5)?;
    for (number, name) in [(10, EnvironmentContext::EXPECTED_KEY), (11, EnvironmentContext::EXPECTED_VALUE)] {
        all.extend(request.get::<String>(number)?.map(|value| (name.to_owned(), value)));
    }
    Ok(all)
}

fn only_named(mut records: Vec<Table>, wanted: Option<Vec<String>>) -> Vec<Table> {
    if let Some(wanted) = wanted {
        let wanted: HashSet<_> = wanted.iter().map(|name| fold(name)).collect();
        records.retain(|record| wanted.contains(&fold(&record.name)));
    }
    records
}

/// The calls here are those whose exceptions `exceptions::declared` knows.
pub(super) async fn answer(
    protocol: &mut Protocol,
    lake: &Lake,
    user: &str,
    call: &str,
    arguments: &Fields,
) -> Answer<Fields> {
    let locks = Locks { lake, user };
    Ok(match call {
        // The name is the client's own word, and gives it nothing.
        "set_ugi" => result(&or_empty::<Vec<String>>(arguments, 2)?),
        "get_config_value" => result(&text(arguments, 2)?),
        "flushCache" => done(()),
        // Spark's session catalog asks as it starts, and before it looks among its own functions.
        "get_all_functions" => wrapped(&Vec::<Fields>::new()),
        "get_functions" => result(&Vec::<String>::new()),
        "get_function" => {
            let error = Error::not_found(format!("Function {} does not exist", table(arguments, 1)?));
            return Err(Refusal { error, reason: Some(Reason::Missing(Kind::Function)) });
        }

        "get_all_databases" | "get_databases" => {
            result(&listing::databases(protocol, &database(arguments, 1)?).await?)
        }
        "get_database" => result(&databases::get(protocol, database(arguments, 1)?).await?),
        "get_database_req" => result(&databases::get(protocol, database(&request(arguments, 2)?, 1)?).await?),
        "create_database" => databases::create(protocol, lake, arguments.need(1)?).await.map(done)?,
        "create_database_req" => {
            databases::create(protocol, lake, new_database(&request(arguments, 8)?)?).await.map(done)?
        }
        "alter_database" => {
            databases::alter(protocol, lake, database(arguments, 1)?, arguments.need(2)?).await.map(done)?
        }
        "alter_database_req" => {
            let request: Fields = arguments.need(1)?;
            databases::alter(protocol, lake, database(&request, 1)?, request.need(2)?).await.map(done)?
        }
        "drop_database" => databases::remove(protocol, database(arguments, 1)?, false).await.map(done)?,
        "drop_database_req" => {
            let request = request(arguments, 2)?;
            databases::remove(protocol, database(&request, 1)?, or_empty(&request, 3)?).await.map(done)?
        }

        "get_all_tables" | "get_tables" | "get_tables_by_type" => {
            let types = Vec::from_iter(arguments.get::<String>(3)?);
            names_of(
                listing::of_types(protocol, &database(arguments, 1)?, &text(arguments, 2)?, &types).await?,
            )
        }
        "get_table_meta" => {
            let (within, types) = (database(arguments, 1)?, or_empty::<Vec<String>>(arguments, 3)?);
            result(&listing::across_databases(protocol, &within, &text(arguments, 2)?, &types).await?)
        }
        "get_table_names_by_filter" => {
            let mut found =
                listing::by_filter(protocol, &database(arguments, 1)?, &text(arguments, 2)?).await?;
            found.truncate(usize::try_from(arguments.get::<i16>(3)?.unwrap_or(-1)).unwrap_or(usize::MAX));
            names_of(found)
        }
        "get_table_objects_by_name" => {
            let found = listing::of_types(protocol, &database(arguments, 1)?, "", &[]).await?;
            result(&only_named(found, arguments.get(2)?))
        }
        "get_table_objects_by_name_req" => {
            let request = request(arguments, 4)?;
            let found = listing::outlines(protocol, &database(&request, 1)?, &text(&request, 8)?).await?;
            wrapped(&only_named(found, request.get(2)?))
        }

        "get_table" => result(&tables::get(protocol, table(arguments, 1)?).await?),
        "get_table_req" => wrapped(&tables::get(protocol, table(&request(arguments, 4)?, 1)?).await?),
        "create_table" | "create_table_with_environment_context" => {
            tables::create(protocol, arguments.need(1)?).await.map(done)?
        }
        "create_table_req" => {
            tables::create(protocol, new_table(&arguments.need::<Fields>(1)?)?).await.map(done)?
        }
        "alter_table" | "alter_table_with_cascade" => {
            tables::alter(protocol, table(arguments, 1)?, arguments.need(3)?, Parameters::new())
                .await
                .map(done)?
        }
        "alter_table_with_environment_context" => {
            tables::alter(protocol, table(arguments, 1)?, arguments.need(3)?, context(arguments, 4)?)
                .await
                .map(done)?
        }
        "alter_table_req" => {
            let request = request(arguments, 1)?;
            tables::alter(protocol, table(&request, 2)?, request.need(4)?, context_with_condition(&request)?)
                .await?;
            result(&Fields::new())
        }
        "drop_table" | "drop_table_with_environment_context" => {
            tables::remove(protocol, table(arguments, 1)?).await.map(done)?
        }
        "drop_table_req" => tables::remove(protocol, table(&request(arguments, 1)?, 2)?).await.map(done)?,

        "lock" => result(&locks.lock(arguments.need(1)?).await?),
        "check_lock" => result(&locks.check(lock_id(arguments)?).await?),
        "heartbeat" => locks.heartbeat(lock_id(arguments)?).await.map(done)?,
        "unlock" => locks.unlock(lock_id(arguments)?).await.map(done)?,
        "show_locks" => wrapped(&locks.show(arguments.need(1)?).await?),

        _ => {
            // Hive's clients know a missing call by these first words.
            let error = Error::unsupported(format!("Invalid method name: '{}'", call.escape_debug()))
                .because("vatn has only the calls that Iceberg's tables and views need");
            return Err(error.into());
        }
    })
}
