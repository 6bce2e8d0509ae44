//! One version of a Delta table, as the engine asks for it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;
use vatn_engine::external::{
    At, Commit, Committer, Condition, ExternalTable, Layout, Listed, Operation, Options, PropertyChanges,
    Vacuum, Wanted, table_of_rows,
};
use vatn_storage::Location;
use vatn_table::write::ForeignStyle;

use super::feed::Feed;
use super::log::Log;
use super::paths::CHANGES;
use super::shape::Shape;
use super::snapshot::Snapshot;
use super::times::{self, Times};
use super::{commit, features, files, history, properties, vacuum};

#[derive(Clone)]
pub(super) struct DeltaTable {
    pub(super) log: Log,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) shape: Arc<Shape>,
    pub(super) zone: String,
}

pub(super) fn parse_version(text: &str) -> Result<i64> {
    text.trim().parse::<i64>().ok().filter(|version| *version >= 0).ok_or_else(|| {
        Error::invalid(format!("'{text}' is no version of a Delta table"))
            .with_hint("give one of the numbers that DESCRIBE HISTORY lists")
    })
}

async fn snapshot_at(log: &Log, at: At) -> Result<Arc<Snapshot>> {
    match at {
        At::Version(text) => {
            let (version, listing) = (parse_version(&text)?, log.list().await?);
            log.load(&listing, version, None).await
        }
        At::Time(time_ms) => {
            let (latest, listing) = (log.latest().await?, log.list().await?);
            let times = Times::new(&listing, &latest);
            let version = times.last_until(log, time_ms, latest.version).await?.ok_or_else(|| {
                Error::not_found(format!(
                    "the Delta table at {} has no version from {} or before",
                    log.root,
                    times::spell(time_ms)
                ))
                .with_hint("DESCRIBE HISTORY lists the versions that it keeps")
            })?;
            log.load(&listing, version, Some(latest)).await
        }
    }
}

impl DeltaTable {
    pub(super) async fn open(log: Log, at: Option<At>, zone: String) -> Result<Self> {
        let snapshot = match at {
            Some(at) => snapshot_at(&log, at).await?,
            None => log.latest().await?,
        };
        Self::of(log, snapshot, zone)
    }

    pub(super) fn of(log: Log, snapshot: Arc<Snapshot>, zone: String) -> Result<Self> {
        let shape = Shape::of(&snapshot.protocol, &snapshot.metadata);
        let shape = shape.map_err(|e| e.context(format!("cannot read the Delta table at {}", log.root)))?;
        Ok(Self { log, snapshot, shape: Arc::new(shape), zone })
    }
}

impl ExternalTable for DeltaTable {
    fn layout(&self) -> &Layout {
        &self.shape.layout
    }

    fn files<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Listed> {
        Box::pin(files::list(self, wanted))
    }

    fn facts(&self) -> Vec<(String, String)> {
        let (snapshot, protocol) = (&self.snapshot, &self.snapshot.protocol);
        let bytes = snapshot.files.values().map(|file| file.size).fold(0, u64::saturating_add);
        let facts = [
            ("Version", snapshot.version.to_string()),
            (
                "Protocol",
                format!("reader {}, writer {}", protocol.min_reader_version, protocol.min_writer_version),
            ),
            ("Features", protocol.writer_features.as_deref().unwrap_or_default().join(", ")),
            ("Files", snapshot.files.len().to_string()),
            ("Bytes", bytes.to_string()),
        ];
        facts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    fn properties(&self) -> Options {
        let all = self.snapshot.metadata.configuration.iter();
        all.filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect()
    }

    fn part<'a>(&'a self, name: &'a str) -> Running<'a, Option<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            if name != "history" {
                return Ok(None);
            }
            let (storage, root) = (&self.log.io.storage, &self.log.root);
            table_of_rows(history::rows(storage, root, self.snapshot.version, usize::MAX, &self.zone).await?)
                .map(Some)
        })
    }

    fn changes(&self, from: At) -> Running<'_, Option<Arc<dyn ExternalTable>>> {
        Box::pin(async move {
            let feed: Arc<dyn ExternalTable> = Arc::new(Feed::open(self.clone(), from).await?);
            Ok(Some(feed))
        })
    }

    fn committer(&self) -> Result<&dyn Committer> {
        features::check_writer(&self.snapshot)?;
        Ok(self)
    }
}

impl Committer for DeltaTable {
    fn allows(&self, operation: Operation) -> Result<()> {
        features::check_operation(&self.snapshot, &self.shape, operation)
    }

    fn style(&self) -> ForeignStyle {
        self.shape.style.clone()
    }

    fn conditions(&self) -> Vec<Condition> {
        self.shape.conditions.clone()
    }

    fn change_folder(&self) -> Option<Location> {
        self.snapshot.protocol.keeps_changes(&self.snapshot.metadata).then(|| self.log.root.join(CHANGES))
    }

    fn commit(&self, commit: Commit) -> Running<'_, ()> {
        Box::pin(commit::change(self, commit))
    }

    fn set_properties(&self, changes: PropertyChanges, principal: String) -> Running<'_, ()> {
        Box::pin(properties::change(self, changes, principal))
    }

    fn vacuum(&self, vacuum: Vacuum) -> Running<'_, RecordBatch> {
        Box::pin(vacuum::run(self, vacuum))
    }
}
