//! What a new catalog must pass, its namespaces, and `system.catalogs`.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result, quote_name, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_storage::Location;

use super::attached::Options;
use super::location::LOCATION;
use crate::inspect::Columns;
use crate::lake::without_links;
use crate::remote::catalog::{self, TRUSTED, Type};
use crate::remote::login::split_password;
use crate::session::{Action, Resource, Session};
use crate::transaction::{CATALOG, RESERVED_NAMESPACES, RemoteNamespace};

/// The deepest namespace that `CASCADE` follows.
const DEEPEST: usize = 32;

/// Checks the name and the type, which decides what the other options mean, and returns those to store.
pub(super) async fn screen(session: &mut Session, name: &str, options: &Options) -> Result<(Type, Options)> {
    let kind = Type::of(&session.lake, |wanted| {
        options.iter().find(|(name, _)| same_name(&name.replace('_', "-"), wanted)).map(|(_, value)| value)
    })?;
    if RESERVED_NAMESPACES.iter().any(|reserved| same_name(reserved, name)) {
        return Err(Error::invalid(format!("the name {name} is reserved")));
    }
    if session.transaction.child(ObjectId::ROOT, Family::Namespace, name).await?.is_some() {
        return Err(Error::already_exists(format!("a namespace is called {}", quote_name(name)))
            .with_hint("no catalog may share a namespace's name"));
    }
    let (idle, kept): (Options, _) =
        options.iter().cloned().partition(|(name, _)| kind.without_effect().contains(&name.as_str()));
    session.warnings.extend(idle.iter().map(|(name, _)| format!("the option {name} has no effect in vatn")));
    Ok((kind, kept))
}

/// The options with a password that the URI holds as one of its own.
pub(super) fn with_password_apart(kind: Type, options: &Options) -> Result<Options> {
    let (form, mut apart) = (kind.form(), Options::new());
    for (name, value) in options {
        let (value, password) = match form.is_server(name) && !value.is_empty() {
            true => split_password(value)?,
            false => (value.clone(), None),
        };
        apart.push((name.clone(), value));
        apart.extend(password.map(|password| ("password".to_owned(), password)));
    }
    Ok(apart)
}

/// The absolute path, without links, of a database's file that the principal may read.
async fn admit_file(session: &mut Session, given: &str) -> Result<String> {
    let path = given.strip_prefix("sqlite://").or(given.strip_prefix("sqlite:")).unwrap_or(given);
    let location = without_links(&Location::parse(path)?);
    let Some(real) = location.local_path().and_then(|real| real.to_str()).filter(|_| path != ":memory:")
    else {
        return Err(Error::unsupported(format!("{given} is not a file of this machine"))
            .with_hint("copy the database to a local folder"));
    };
    session.authorize(Action::Read, Resource::Path(path)).await?;
    catalog::check_path(&session.lake, real).await.map(|()| real.to_owned())
}

/// Checks a catalog's options, and sends it nothing.
pub(super) async fn admit(session: &mut Session, object: &mut Object, is_new: bool) -> Result<()> {
    match session.is_administrator().await? {
        true => object.properties.extend(is_new.then(|| (TRUSTED.to_owned(), "true".to_owned()))),
        false => drop(object.properties.remove(TRUSTED)),
    }
    if Type::of_catalog(&session.lake, object)?.is_file()
        && let Some(path) = object.properties.get_mut("uri")
    {
        *path = admit_file(session, path).await?;
    }
    Ok(())
}

/// One that does not answer is only warned of, as it may be started later.
pub(super) async fn greet(session: &mut Session, object: &Object) -> Result<()> {
    if let Err(e) = catalog::client(&session.lake, object)?.greet().await {
        session.warnings.push(format!("the catalog {} cannot be used yet: {e}", quote_name(&object.name)));
    }
    Ok(())
}

impl Session {
    /// vatn may write to another catalog's tables with the lake's own keys, so choosing their place is guarded.
    pub(super) async fn authorize_remote_properties(&mut self, set: &[(String, String)]) -> Result<()> {
        if set.iter().any(|(name, _)| name == LOCATION) {
            self.authorize(Action::Locate, Resource::Lake).await?;
        }
        Ok(())
    }
}

/// Drops what the namespace holds one by one, keeping tables' files, and then the namespace.
pub(super) async fn drop_namespace(namespace: RemoteNamespace, cascade: bool) -> Result<()> {
    let (client, mut found, mut next) = (namespace.tables()?.clone(), vec![namespace], 0);
    while cascade && let Some(namespace) = found.get(next).cloned() {
        if namespace.path.len() > DEEPEST {
            return Err(Error::limit(format!("its namespaces nest more than {DEEPEST} deep")));
        }
        found.extend(client.namespaces(&namespace.path).await?.iter().map(|name| namespace.inner(name)));
        next += 1;
    }
    for namespace in found.iter().rev() {
        let tables = if cascade { client.tables(&namespace.path).await? } else { Vec::new() };
        for table in &tables {
            client.check_droppable(&namespace.identifier(table)).await?;
        }
        for table in tables {
            client.drop_table(&namespace.identifier(&table), false).await?;
        }
        client.drop_namespace(&namespace.path).await?;
    }
    Ok(())
}

pub(crate) async fn table(session: &mut Session) -> Result<RecordBatch> {
    let attached = session.attached(Kind::Catalog).await?;
    let rows: Vec<_> = [None].into_iter().chain(attached.iter().map(Some)).collect();
    let kind = |catalog: &Object| Type::of_catalog(&session.lake, catalog).ok();
    Columns::of(&rows)
        .text("name", |row| Some(row.map_or(CATALOG, |catalog| &catalog.name)))
        .text("type", |row| row.map_or(Some(CATALOG), |catalog| kind(catalog).map(Type::as_str)))
        .text("uri", |row| (*row)?.properties.get("uri"))
        .text("warehouse", |row| (*row)?.properties.get("warehouse"))
        .text("credentials", |row| {
            row.and_then(|catalog| Some(kind(catalog)?.form().source_of_secrets(catalog)))
        })
        .text("owner", |row| row.map(|catalog| crate::owner_name(&catalog.owner)))
        .text("comment", |row| (*row)?.properties.get("comment"))
        .finish()
}
