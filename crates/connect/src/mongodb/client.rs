//! The connection to a MongoDB deployment, its cursors, and its errors in vatn's words.

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use mongodb::error::ErrorKind as Kind;
use mongodb::options::{
    AuthMechanism, ClientOptions, Collation, ConnectionString, HostInfo, ServerAddress, Tls,
};
use mongodb::{Client, ClientSession, Collection, SessionCursor};
use tokio::sync::OnceCell;
use vatn_base::{Error, Result, quote_name};

use super::pipeline::Request;
use super::shape::MISFIT_HINT;
use crate::{BATCH_BYTES, BATCH_ROWS, Lease, Pool, Settings, TableName};

const UNAUTHORIZED: i32 = 13;
const CONVERSION_FAILURE: i32 = 241;
/// SnapshotTooOld and SnapshotUnavailable.
const SNAPSHOT_LOST: [i32; 2] = [239, 246];
/// The server is going down, has stopped being the primary, or cannot reach a shard.
const PASSING: [i32; 12] = [6, 7, 89, 91, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436];

pub(super) struct Server {
    catalog: String,
    address: ConnectionString,
    client: OnceCell<Client>,
    /// The library keeps the connections. This only counts the requests.
    places: Pool<()>,
    pub most_requests: usize,
}

/// The URI with the catalog's user and password, which win over its own user.
fn signed(settings: &Settings) -> String {
    let Some((scheme, rest)) = settings.uri.split_once("://") else { return settings.uri.clone() };
    let hosts_end = rest.find(['/', '?']).unwrap_or(rest.len());
    let (own_user, hosts) = match rest[..hosts_end].rfind('@') {
        Some(at) => (Some(rest[..at].to_owned()), &rest[at + 1..]),
        None => (None, rest),
    };
    let escaped = |text: &String| text.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
    match (settings.user.as_ref().map(escaped).or(own_user), settings.password.as_ref().map(escaped)) {
        (Some(user), Some(password)) => format!("{scheme}://{user}:{password}@{hosts}"),
        (Some(user), None) => format!("{scheme}://{user}@{hosts}"),
        (None, _) => settings.uri.clone(),
    }
}

fn names_local_files(address: &ConnectionString) -> bool {
    let is_socket = |host: &ServerAddress| !matches!(host, ServerAddress::Tcp { .. });
    matches!(&address.host_info, HostInfo::HostIdentifiers(hosts) if hosts.iter().any(is_socket))
        || matches!(&address.tls, Some(Tls::Enabled(tls))
            if tls.ca_file_path.is_some() || tls.cert_key_file_path.is_some())
}

impl Server {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut address = ConnectionString::parse(signed(settings)).map_err(|e| {
            Error::invalid("the uri is not one that MongoDB's driver takes")
                .because(e.kind)
                .with_hint("write it as mongodb://user@host:27017/?authSource=admin")
        })?;
        if settings.password.is_some() && address.credential.is_none() {
            return Err(Error::invalid("there is a password but no user").with_hint("set the option user"));
        }
        // It would sign in as this machine, with a token from a file or a cloud.
        if address.credential.as_ref().is_some_and(|own| own.mechanism == Some(AuthMechanism::MongoDbOidc)) {
            return Err(Error::unsupported("authMechanism=MONGODB-OIDC is not supported")
                .with_hint("sign in with a password or a certificate"));
        }
        if names_local_files(&address) && !settings.trusted {
            return Err(Error::denied("only an administrator's catalog may name a file or a socket"));
        }
        address.app_name.get_or_insert_with(|| "vatn".to_owned());
        address.connect_timeout.get_or_insert(settings.connect_timeout);
        address.server_selection_timeout.get_or_insert(settings.connect_timeout);
        address.max_pool_size.get_or_insert(settings.max_connections.try_into().unwrap_or(u32::MAX));
        let (catalog, places) = (quote_name(&settings.catalog).to_string(), Pool::new(settings));
        Ok(Self {
            catalog,
            address,
            client: OnceCell::new(),
            places,
            most_requests: settings.max_connections,
        })
    }

    pub async fn client(&self) -> Result<&Client> {
        let make = || async { Client::with_options(ClientOptions::parse(self.address.clone()).await?) };
        self.client.get_or_try_init(make).await.map_err(|e| self.error(e))
    }

    pub async fn hello(&self) -> Result<Document> {
        self.client()
            .await?
            .database("admin")
            .run_command(doc! { "hello": 1 })
            .await
            .map_err(|e| self.error(e))
    }

    pub async fn collection<T: Send + Sync>(&self, table: &TableName) -> Result<Collection<T>> {
        Ok(self.client().await?.database(&table.schema).collection(&table.name))
    }

    pub async fn documents(&self, request: &Request) -> Result<Documents> {
        let (place, error) = (self.places.lease().await?, |e| self.error(e));
        let collection = self.collection::<RawDocumentBuf>(&request.table()).await?;
        let start = self.client().await?.start_session();
        let start = match request.at {
            Some(time) => start.snapshot(true).snapshot_time(time),
            None => start.causal_consistency(false),
        };
        let mut session = start.await.map_err(error)?;
        let mut aggregate = collection.aggregate(request.stages()?).allow_disk_use(true);
        if request.compares_text {
            aggregate = aggregate.collation(Collation::builder().locale("simple").build());
        }
        let cursor = aggregate.session(&mut session).await.map_err(error)?;
        Ok(Documents { cursor, session, catalog: self.catalog.clone(), has_ended: false, _place: place })
    }

    pub fn error(&self, error: mongodb::error::Error) -> Error {
        translate(&self.catalog, error)
    }
}

fn translate(catalog: &str, error: mongodb::error::Error) -> Error {
    let unreachable = || Error::unavailable(format!("cannot reach the MongoDB of the catalog {catalog}"));
    match *error.kind {
        Kind::Authentication { message, .. } => {
            Error::denied(format!("MongoDB refuses the credentials of the catalog {catalog}"))
                .because(message)
                .with_hint("check its user and password, and authSource in its uri")
        }
        Kind::Command(failure) => match failure.code {
            UNAUTHORIZED => Error::denied(format!("MongoDB does not let the catalog {catalog} do this"))
                .because(failure.message.split(" to execute command").next().unwrap_or_default())
                .with_hint("give its user the role read on that database"),
            CONVERSION_FAILURE if let Some(misfit) = super::pipeline::misfit_in(&failure.message) => {
                Error::data(misfit).with_hint(MISFIT_HINT)
            }
            code if SNAPSHOT_LOST.contains(&code) => Error::limit(
                "MongoDB no longer has the moment at which the copy began",
            )
            .with_hint("set its parameter minSnapshotHistoryWindowInSeconds to more than the copy takes"),
            code if PASSING.contains(&code) => unreachable().because(failure.message),
            _ => Error::invalid(format!("the MongoDB of the catalog {catalog} refuses the request"))
                .because(failure.message),
        },
        kind @ (Kind::Io(_)
        | Kind::ServerSelection { .. }
        | Kind::ConnectionPoolCleared { .. }
        | Kind::DnsResolve { .. }) => unreachable().because(kind).with_hint("check the hosts in its uri"),
        kind => {
            Error::invalid(format!("cannot read from the MongoDB of the catalog {catalog}")).because(kind)
        }
    }
}

/// A request's results. Dropping it closes the server's cursor.
pub(super) struct Documents {
    cursor: SessionCursor<Document>,
    session: ClientSession,
    catalog: String,
    has_ended: bool,
    _place: Lease<()>,
}

impl Documents {
    pub async fn next(&mut self) -> Result<Option<&RawDocument>> {
        self.has_ended = self.has_ended
            || !self.cursor.advance(&mut self.session).await.map_err(|e| translate(&self.catalog, e))?;
        Ok((!self.has_ended).then(|| self.cursor.current()))
    }

    /// It is empty only at the end.
    pub async fn next_batch(&mut self) -> Result<Vec<RawDocumentBuf>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(document) = self.next().await?
        {
            bytes += document.as_bytes().len();
            batch.push(document.to_owned());
        }
        Ok(batch)
    }
}
