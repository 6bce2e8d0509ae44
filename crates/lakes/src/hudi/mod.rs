//! Apache Hudi's tables, versions 6, 8 and 9, for reading.
//!
//! ```text
//! hoodie.properties + timeline -> view: which commits count -> folders -> each file group's slice
//!     a base file alone -> vatn's own scan
//!     with logs         -> their blocks -> the latest change to each key -> merged with the base file's rows
//! ```
//!
//! Files are found by listing folders, and held against what the active timeline's commits record. The metadata
//! table is not read.

mod changes;
mod commit;
mod config;
mod cursor;
mod log;
mod merge;
mod name;
mod ordering;
mod partitions;
mod rows;
mod schema;
mod slices;
mod timeline;
mod view;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Columns, Running};
use vatn_engine::external::{
    Committer, ExternalTable, Layout, Listed, ListedFile, Opening, Options, RowReader, TableFormat, Wanted,
    table_of_rows,
};
use vatn_storage::{FileInfo, Location, Storage};
use vatn_table::Partition;

use self::commit::CommitCache;
use self::config::Config;
use self::merge::SliceReader;
use self::name::FileName;
use self::ordering::Ordering;
use self::partitions::Partitioning;
use self::slices::Slice;
use self::timeline::Timeline;
use self::view::{Query, View};

const REQUESTS_IN_FLIGHT: usize = 32;
const META_FOLDER: &str = ".hoodie";
/// With an ending, if it is in the format of the base files.
const PARTITION_MARK: &str = ".hoodie_partition_metadata";

/// Refuses something that Hudi's own libraries can read.
fn not_implemented(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("{what} is not supported"))
        .with_hint("have Spark or Flink copy the rows into an Iceberg table")
}

/// Refuses something that only matters where logs are merged.
fn not_merged(what: impl std::fmt::Display) -> Error {
    not_implemented(what).with_hint(
        "compact the table with Hudi, or leave out its logs with hudi_scan(path, query_type => 'read_optimized')",
    )
}

fn no_writing() -> Error {
    Error::unsupported("writing to a Hudi table is not supported")
        .with_hint("CALL system.migrate makes it an Iceberg table, and system.snapshot makes one beside it")
}

#[derive(Default)]
pub(crate) struct Hudi {
    commits: CommitCache,
}

impl Hudi {
    async fn table(&self, opening: Opening) -> Result<Table> {
        let Opening { placement, io, at, zone, .. } = opening;
        let (location, storage) = (placement.location, io.storage);
        let config = Config::read(&storage, &location).await?;
        let query = Query::new(&placement.options, at, &config, &zone)?;
        let (timeline, ()) = futures::try_join!(
            Timeline::read(&storage, &location, &config, &self.commits),
            schema::check_names(&storage, &location)
        )?;
        let view = View::new(timeline, query).await?;
        let columns = schema::Columns::of(&config, &view)?;
        let partitioning = Partitioning::new(&config, &columns.schema, &view.timeline, &zone)?;
        let ordering = Ordering::new(&config, &columns).map(Arc::new);
        let layout = Layout::new(columns.schema, partitioning.ids());
        let (view, unconverted, listings) = (Arc::new(view), columns.unconverted, Mutex::default());
        Ok(Table { location, storage, config, view, layout, unconverted, partitioning, ordering, listings })
    }
}

impl TableFormat for Hudi {
    fn name(&self) -> &'static str {
        "hudi"
    }

    fn function(&self) -> Option<&'static str> {
        Some("hudi_scan")
    }

    fn open(&self, opening: Opening) -> Running<'_, Arc<dyn ExternalTable>> {
        Box::pin(async move { Ok(Arc::new(self.table(opening).await?) as Arc<dyn ExternalTable>) })
    }

    fn create(&self, opening: Opening, _: Options) -> Running<'_, Arc<dyn ExternalTable>> {
        let refusal = Error::unsupported("making a Hudi table is not supported")
            .because(format!("there is none at {}", opening.placement.location))
            .with_hint("give the LOCATION of one that exists, or leave out USING for an Iceberg table");
        Box::pin(async move { Err(refusal) })
    }
}

/// A folder's files and folders.
type Listing = Arc<(Vec<FileInfo>, Vec<Location>)>;

struct Table {
    location: Location,
    storage: Storage,
    config: Config,
    view: Arc<View>,
    layout: Layout,
    /// As [`schema::Columns`] has it.
    unconverted: Option<HashSet<String>>,
    partitioning: Partitioning,
    /// The error is only for queries that meet a log.
    ordering: Result<Arc<Ordering>>,
    /// Each folder is listed once, so that every scan of a statement reads the same files.
    listings: Mutex<HashMap<String, Arc<OnceCell<Listing>>>>,
}

impl Table {
    fn folder(&self, path: &str) -> Location {
        if path.is_empty() { self.location.clone() } else { self.location.join(path) }
    }

    async fn list(&self, path: String) -> Result<(String, Listing)> {
        let (cell, folder) =
            (self.listings.lock().entry(path.clone()).or_default().clone(), self.folder(&path));
        let listing = self.storage.list_level(&folder).map(|listed| listed.map(Arc::new));
        Ok((path, cell.get_or_try_init(|| listing).await?.clone()))
    }

    /// The partitions that may hold wanted rows, by their paths. One that a commit names may have no folder.
    async fn partitions(&self, wanted: &Wanted) -> Result<BTreeMap<String, Listing>> {
        let mut found = BTreeMap::new();
        for path in self.view.timeline.partitions() {
            if self.partitioning.may_hold(path, &self.location, wanted) {
                found.insert(path.to_owned(), Listing::default());
            }
        }
        let mut level = vec![String::new()];
        while !level.is_empty() {
            let mut listings = Vec::new();
            for path in std::mem::take(&mut level) {
                listings.push(self.list(path).boxed());
            }
            let mut listings = futures::stream::iter(listings).buffered(REQUESTS_IN_FLIGHT);
            while let Some((path, listing)) = listings.try_next().await? {
                let (files, folders) = &*listing;
                if !path.is_empty() && folders.iter().any(|folder| folder.file_name() == META_FOLDER) {
                    // Another table.
                    continue;
                }
                for name in folders.iter().map(Location::file_name).filter(|name| *name != META_FOLDER) {
                    let inner = if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
                    if self.partitioning.may_hold(&inner, &self.location, wanted) {
                        level.push(inner);
                    }
                }
                let is_marked =
                    files.iter().any(|file| file.location.file_name().starts_with(PARTITION_MARK));
                if is_marked || found.contains_key(&path) {
                    found.insert(path, listing);
                }
            }
        }
        Ok(found)
    }

    fn listed(&self, slice: Slice, partition: &Partition) -> Result<Option<ListedFile>> {
        let first = slice.base.as_ref().or(slice.logs.first().map(|log| &log.file));
        let Some(first) = first else { return Ok(None) };
        let file = ListedFile::of(first.clone(), partition.clone());
        let has_own_types = self.unconverted.as_ref().is_none_or(|instants| {
            FileName::parse(file.location.file_name()).is_some_and(|name| instants.contains(&name.instant))
        });
        if has_own_types && slice.logs.is_empty() && !self.view.is_incremental() {
            return Ok(Some(file));
        }
        let ordering = if slice.logs.is_empty() { Arc::default() } else { self.ordering.clone()? };
        let bytes = slice.base.as_ref().map_or(0, |base| base.size) + slice.log_bytes();
        let reader = SliceReader { storage: self.storage.clone(), view: self.view.clone(), ordering, slice };
        Ok(Some(ListedFile { bytes, reader: Some(Arc::new(reader) as Arc<dyn RowReader>), ..file }))
    }
}

impl ExternalTable for Table {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn files<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Listed> {
        Box::pin(async move {
            let mut files = Vec::new();
            for (path, listing) in self.partitions(wanted).await? {
                let folder = self.folder(&path);
                let slices = slices::of_partition(&self.view, &path, &folder, &listing.0).await?;
                if slices.is_empty() {
                    continue;
                }
                let partition = self.partitioning.values(&path);
                let partition =
                    partition.map_err(|e| e.context(format!("cannot read the partition in {folder}")))?;
                if wanted.keeps_partition(&partition) {
                    for slice in slices {
                        files.extend(self.listed(slice, &partition)?);
                    }
                }
            }
            Ok(Listed { files, skipped: 0 })
        })
    }

    fn facts(&self) -> Vec<(String, String)> {
        let latest = self.view.commits().next_back().map(|commit| commit.instant.clone());
        latest.map(|instant| ("Version".to_owned(), instant)).into_iter().collect()
    }

    fn properties(&self) -> Options {
        self.config.shown()
    }

    fn part<'a>(&'a self, name: &'a str) -> Running<'a, Option<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            if name != "history" {
                return Ok(None);
            }
            let commits: Vec<_> = self.view.commits().collect();
            let rows = Columns::of(&commits)
                .text("instant", |commit| Some(commit.instant.as_str()))
                .text("completed", |commit| commit.completed.as_deref())
                .text("action", |commit| Some(commit.action.as_str()))
                .text("operation", |commit| commit.record.operation.as_deref())
                .long(
                    "files_written",
                    |commit| Some(commit.record.written.values().flatten().count() as i64),
                );
            table_of_rows(rows.finish()?).map(Some)
        })
    }

    fn committer(&self) -> Result<&dyn Committer> {
        Err(no_writing())
    }
}
