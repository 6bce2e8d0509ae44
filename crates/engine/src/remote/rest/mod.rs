//! The client of another Iceberg REST catalog.

mod diff;
mod files;
mod http;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use uuid::Uuid;
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::Location;
use vatn_table::properties::{FORMAT_VERSION, Properties};
use vatn_table::rest::{
    CommitTableRequest, CreateTableRequest, Identifier, ListNamespacesResponse, ListTablesResponse,
    LoadTableResult, NamespaceBody, RenameRequest, UpdateNamespacePropertiesRequest,
};
use vatn_table::{PathMap, Table, TableIo, TableMetadata};

use self::files::TableFiles;
use self::http::{Http, escape};
use super::options::Values;

pub(crate) use diff::commit_request;

/// The most tables of one catalog whose connections to their stores are kept.
const OPEN_TABLES: usize = 256;
/// The most names, and so pages, in one listing.
const LONGEST_LISTING: usize = 1_000_000;

#[derive(Debug)]
pub(crate) struct RestCatalog {
    http: Arc<Http>,
    trusted: bool,
    io: TableIo,
    files: Mutex<HashMap<Uuid, Arc<TableFiles>>>,
}

/// A table as the catalog gave it.
#[derive(Debug, Clone)]
pub(crate) struct Loaded {
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) metadata_file: Option<Location>,
    pub(super) io: TableIo,
}

impl Loaded {
    /// It fails for a store that vatn cannot reach, where a drop or a rename still works.
    pub(crate) fn table(&self) -> Result<Table> {
        let from = self.metadata.location.clone();
        let paths = Arc::new(PathMap::Moved { to: Location::parse(&from)?, from });
        Ok(Table { metadata: self.metadata.clone(), paths, io: self.io.clone() })
    }
}

fn found<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

/// For a new name, a conflict is final: running the statement again would meet it again.
fn taken(error: Error) -> Error {
    if error.kind() == ErrorKind::Conflict { error.with_kind(ErrorKind::AlreadyExists) } else { error }
}

impl RestCatalog {
    pub(super) fn new(name: &str, options: Values, trusted: bool, io: TableIo) -> Result<Self> {
        if options.contains_key("s3.access-key-id") != options.contains_key("s3.secret-access-key") {
            return Err(Error::invalid("s3.access-key-id and s3.secret-access-key go together"));
        }
        if options.get("access-delegation").is_some_and(|how| how != "none" && how != "vended-credentials") {
            return Err(Error::unsupported("that access-delegation is not supported")
                .with_hint("give vended-credentials or none"));
        }
        let http = Arc::new(Http::new(name, options, io.ambient.clone())?);
        Ok(Self { http, trusted, io, files: Mutex::default() })
    }

    /// Signs in, and reads the server's configuration.
    pub(crate) async fn greet(&self) -> Result<()> {
        self.http.config().await.map(drop)
    }

    async fn joined(&self, namespace: &[String]) -> Result<String> {
        let separator = self.http.properties().await?.remove("namespace-separator");
        let parts: Vec<_> = namespace.iter().map(|part| escape(part)).collect::<Result<_>>()?;
        Ok(parts.join(separator.as_deref().unwrap_or("%1F")))
    }

    async fn path(&self, kind: &str, of: &Identifier) -> Result<String> {
        Ok(format!("namespaces/{}/{kind}/{}", self.joined(&of.namespace).await?, escape(&of.name)?))
    }

    /// Every page of a listing. `path` ends where the next parameter goes.
    async fn pages<Page: DeserializeOwned>(
        &self,
        path: &str,
        read: impl Fn(Page) -> (Vec<String>, Option<String>),
    ) -> Result<Vec<String>> {
        let (mut names, mut tokens, mut token) = (Vec::new(), HashSet::new(), String::new());
        loop {
            let (page, next) = read(self.http.get(&format!("{path}pageToken={token}")).await?);
            names.extend(page);
            let Some(next) = next.filter(|next| !next.is_empty()) else {
                names.sort_by_cached_key(|name| (vatn_base::fold(name), name.clone()));
                names.dedup();
                return Ok(names);
            };
            token =
                percent_encoding::utf8_percent_encode(&next, percent_encoding::NON_ALPHANUMERIC).to_string();
            if !tokens.insert(next) || names.len().max(tokens.len()) > LONGEST_LISTING {
                return Err(Error::limit(format!(
                    "a listing of the catalog {} does not end",
                    self.http.name
                ))
                .because(format!("its pages repeat, or hold over {LONGEST_LISTING} names")));
            }
        }
    }

    /// The names of the namespaces directly inside `parent`.
    pub(crate) async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let path = match parent {
            [] => "namespaces?".to_owned(),
            _ => format!("namespaces?parent={}&", self.joined(parent).await?),
        };
        // A catalog whose namespaces do not nest may answer with those at its top.
        let wanted = vatn_base::fold(&parent.join("."));
        let child = |mut name: Vec<String>| name.pop().filter(|_| vatn_base::fold(&name.join(".")) == wanted);
        self.pages(&path, |page: ListNamespacesResponse| {
            (page.namespaces.into_iter().filter_map(child).collect(), page.next_page_token)
        })
        .await
    }

    pub(crate) async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.pages(
            &format!("namespaces/{}/tables?", self.joined(namespace).await?),
            |page: ListTablesResponse| {
                (page.identifiers.into_iter().map(|table| table.name).collect(), page.next_page_token)
            },
        )
        .await
    }

    /// A namespace's properties, if it exists.
    pub(crate) async fn namespace(&self, name: &[String]) -> Result<Option<Properties>> {
        match self.http.get::<NamespaceBody>(&format!("namespaces/{}", self.joined(name).await?)).await {
            // That is how some catalogs say that their namespaces do not nest.
            Err(e) if name.len() > 1 && matches!(e.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => {
                Ok(None)
            }
            answer => found(answer.map(|body| body.properties)),
        }
    }

    pub(crate) async fn create_namespace(
        &self,
        namespace: Vec<String>,
        properties: Properties,
    ) -> Result<()> {
        self.joined(&namespace).await?;
        self.http
            .post("namespaces", &NamespaceBody { namespace, properties }, true)
            .await
            .map(drop)
            .map_err(taken)
    }

    pub(crate) async fn alter_namespace(
        &self,
        name: &[String],
        updates: Properties,
        removals: Vec<String>,
    ) -> Result<()> {
        let path = format!("namespaces/{}/properties", self.joined(name).await?);
        self.http.post(&path, &UpdateNamespacePropertiesRequest { removals, updates }, true).await.map(drop)
    }

    pub(crate) async fn drop_namespace(&self, name: &[String]) -> Result<()> {
        // Here a conflict means that it is not empty.
        let dropped = self.http.delete(&format!("namespaces/{}", self.joined(name).await?)).await;
        dropped.map_err(|e| if e.kind() == ErrorKind::Conflict { e.with_kind(ErrorKind::Invalid) } else { e })
    }

    async fn loaded(&self, path: String, result: LoadTableResult) -> Result<Loaded> {
        let files = {
            let (mut kept, uuid) = (self.files.lock(), result.metadata.table_uuid);
            if kept.len() >= OPEN_TABLES && !kept.contains_key(&uuid) {
                kept.clear();
            }
            let own = self.trusted.then(|| self.io.storage.own_store().clone());
            kept.entry(uuid)
                .or_insert_with(|| Arc::new(TableFiles::new(self.http.clone(), uuid, own)))
                .clone()
        };
        files.accept(path, &result).await?;
        let mut io = self.io.clone();
        io.storage = io.storage.routed(files);
        let metadata_file = result.metadata_location.and_then(|file| Location::parse(&file).ok());
        Ok(Loaded { metadata: result.metadata, metadata_file, io })
    }

    pub(crate) async fn table(&self, table: &Identifier) -> Result<Option<Loaded>> {
        let path = self.path("tables", table).await?;
        match found(self.http.get(&path).await)? {
            Some(result) => self.loaded(path, result).await.map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn is_view(&self, view: &Identifier) -> bool {
        let Ok(path) = self.path("views", view).await else { return false };
        self.http.get::<serde::de::IgnoredAny>(&path).await.is_ok()
    }

    /// Has the catalog choose a place and ids for a table like `wanted`. It exists once it is committed.
    pub(crate) async fn stage(
        &self,
        table: &Identifier,
        wanted: &TableMetadata,
        at: Option<&Location>,
    ) -> Result<Loaded> {
        let mut properties = wanted.properties.clone();
        properties.insert(FORMAT_VERSION.to_owned(), wanted.format_version.to_string());
        let request = CreateTableRequest {
            name: table.name.clone(),
            location: at.map(|location| location.as_str().to_owned()),
            schema: wanted.schema().as_ref().clone(),
            partition_spec: Some(wanted.spec().as_ref().clone()),
            write_order: None,
            stage_create: true,
            properties,
        };
        let (path, tables) = (
            self.path("tables", table).await?,
            format!("namespaces/{}/tables", self.joined(&table.namespace).await?),
        );
        let answer = self.http.post(&tables, &request, false).await.map_err(taken)?;
        self.loaded(path, self.http.parse(&answer)?).await
    }

    pub(crate) async fn commit(&self, table: &Identifier, request: &CommitTableRequest) -> Result<()> {
        self.http.post(&self.path("tables", table).await?, request, true).await.map(drop)
    }

    pub(crate) async fn drop_table(&self, table: &Identifier, purge: bool) -> Result<()> {
        self.http.delete(&format!("{}?purgeRequested={purge}", self.path("tables", table).await?)).await
    }

    pub(crate) async fn rename(&self, source: Identifier, destination: Identifier) -> Result<()> {
        escape(&destination.name)?;
        self.http
            .post("tables/rename", &RenameRequest { source, destination }, true)
            .await
            .map(drop)
            .map_err(taken)
    }
}
