//! What a name in `FROM` stands for: a table at some point in its history, a view, or a table about tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result};
use vatn_catalog::Kind;
use vatn_dialect::TimeTravel;
use vatn_table::{RefKind, Schema, SnapshotId, TableMetadata};

use crate::inspect;
use crate::scan::TableScan;
use crate::session::{Action, Session};
use crate::syntax::spell;
use crate::transaction::OpenTable;

/// A point in a table's history.
#[derive(Debug, Clone)]
pub(crate) enum Version {
    /// A branch, a tag or a snapshot's id.
    Named(String),
    At(i64),
}

impl Version {
    /// The snapshot, and the schema to read it with: a branch has the table's, and all else its own.
    pub(crate) fn find(&self, metadata: &TableMetadata) -> Result<(Option<SnapshotId>, Arc<Schema>)> {
        let snapshot = match self {
            _ if self.branch(metadata).is_some() => {
                return Ok((
                    self.branch(metadata).and_then(|branch| metadata.head(&branch)),
                    metadata.schema().clone(),
                ));
            }
            Self::At(time_ms) => metadata.snapshot_at(*time_ms)?,
            Self::Named(name) => match name.parse() {
                Ok(id) if !metadata.refs.contains_key(name) => metadata.snapshot(SnapshotId(id))?,
                _ => metadata.snapshot(metadata.reference(name)?.snapshot_id)?,
            },
        };
        Ok((Some(snapshot.snapshot_id), metadata.schema_of(snapshot)?.clone()))
    }

    fn branch(&self, metadata: &TableMetadata) -> Option<String> {
        let Self::Named(name) = self else { return None };
        let is_branch = metadata.refs.get(name).is_some_and(|reference| reference.kind == RefKind::Branch);
        (is_branch || name == vatn_table::MAIN).then(|| name.clone())
    }
}

impl Session {
    fn version(&self, at: &TimeTravel) -> Result<Version> {
        Ok(match at {
            TimeTravel::Timestamp(time) => Version::At(self.time_of(self.value_of(time)?)?),
            TimeTravel::Version(version) => Version::Named(
                self.text_of(version)?.ok_or_else(|| Error::invalid("a version cannot be NULL"))?,
            ),
        })
    }

    pub(crate) async fn provide_table(
        &mut self,
        name: &[String],
        at: Option<&TimeTravel>,
    ) -> Result<Arc<dyn TableProvider>> {
        let version = at.map(|at| self.version(at)).transpose()?;
        let no_history = || {
            Error::unsupported(format!(
                "time travel is not supported on {}, which is not a table",
                spell(name)
            ))
        };
        if let Some(system) = inspect::system::provide(self, name).await? {
            return if version.is_some() { Err(no_history()) } else { Ok(system) };
        }
        match self.find_relation(name).await? {
            Some((_, object)) if object.kind == Kind::View && version.is_some() => Err(no_history()),
            Some((_, object)) if object.kind == Kind::View => crate::ddl::view::provide(self, name).await,
            Some((_, object)) if self.is_external_table(&object) => {
                self.provide_external(name, version).await
            }
            Some((_, object)) if self.is_foreign_table(&object) => {
                match self.open_foreign(name, Action::Query).await? {
                    Some(open) if version.is_none() => {
                        let source = self.source_for(&open.object, None, None);
                        Ok(self.traced(open.table.provider(self.zone())?, source))
                    }
                    _ => Err(Error::unsupported(format!(
                        "time travel is not supported on {}, which is a database's table",
                        spell(name)
                    ))),
                }
            }
            Some(_) => self.provide_snapshot(name, version).await,
            None => self.provide_part(name, version).await,
        }
    }

    async fn provide_snapshot(
        &mut self,
        name: &[String],
        version: Option<Version>,
    ) -> Result<Arc<dyn TableProvider>> {
        let open = self.open_table(name, Action::Query).await?;
        let Some(version) = version else {
            let source = self.source_for(&open.object, Some(open.table.metadata.schema()), open.head());
            let scan = TableScan::of(self, &open)?;
            let provider = self.under_policies(&open, scan).await?;
            return Ok(self.traced(provider, source));
        };
        let metadata = &open.table.metadata;
        let version = self.past_thinning(&open, version).await?;
        let (snapshot, schema) = version
            .find(metadata)
            .map_err(|e| e.context(format!("cannot read {} at that point", open.name)))?;
        let source = self.source_for(&open.object, Some(&schema), snapshot);
        let scan = TableScan::new(self, &open.name, &open.table, schema, snapshot)?;
        let scan = scan.recorded(self, &open, version.branch(metadata));
        let provider = self.under_policies(&open, scan).await?;
        Ok(self.traced(provider, source))
    }

    /// A table's own log ends at its newest gap. The lake's still knows which snapshot was current before it.
    async fn past_thinning(&mut self, open: &OpenTable, version: Version) -> Result<Version> {
        let metadata = &open.table.metadata;
        let (Version::At(time), Some((catalog, at))) = (&version, self.transaction.catalog().await?) else {
            return Ok(version);
        };
        let older = || metadata.snapshots.iter().filter(|snapshot| snapshot.timestamp_ms <= *time);
        let nearest = older().max_by_key(|snapshot| snapshot.timestamp_ms);
        let Some(nearest) = nearest.filter(|_| metadata.snapshot_at(*time).is_err()) else {
            return Ok(version);
        };
        let then = catalog.object(catalog.commit_at(*time).await?.min(at), open.object.id).await?;
        match then.and_then(|then| then.pointer?.snapshot_id) {
            Some(id) if metadata.snapshot(SnapshotId(id)).is_ok() => Ok(Version::Named(id.to_string())),
            Some(_) => Err(Error::not_found(format!("cannot read {} at that point", open.name))
                .because("the snapshot that was current then has expired")
                .with_hint(format!(
                    "the last one kept from before it is VERSION AS OF {}",
                    nearest.snapshot_id
                ))),
            None => Ok(version),
        }
    }

    /// `table.snapshots`, `table.branch_NAME` or `table.tag_NAME`, once no real table has that name.
    async fn provide_part(
        &mut self,
        name: &[String],
        version: Option<Version>,
    ) -> Result<Arc<dyn TableProvider>> {
        let (part, table) = match name.split_last() {
            Some((part, table)) if !table.is_empty() && self.find_relation(table).await?.is_some() => {
                (part, table)
            }
            _ => return Err(self.no_relation(name, "table").await),
        };
        if self.names_external(table).await? {
            return self.provide_external_part(table, part, version).await;
        }
        match (part.strip_prefix("branch_").or(part.strip_prefix("tag_")), version) {
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("{} names a version, and cannot take another", spell(name))))
            }
            (Some(reference), None) => {
                self.provide_snapshot(table, Some(Version::Named(reference.to_owned()))).await
            }
            (None, version) => {
                let open = self.open_table(table, inspect::metadata::action_for(part)).await?;
                let provider = inspect::metadata::provide(self, &open, part, version).await?;
                // None of its columns is one of the table's.
                let source = self.source_for(&open.object, Some(&Arc::default()), open.head());
                Ok(self.traced(provider, source))
            }
        }
    }
}
