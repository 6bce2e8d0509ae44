//! `expire_snapshots`, `remove_orphan_files` and `VACUUM`.
//!
//! They only give files up. The lake deletes them once no pin needs them.

use std::collections::HashSet;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind};
use vatn_storage::Location;
use vatn_table::properties::GC_ENABLED;
use vatn_table::{Content, Expiry, FileRole, Retention, SnapshotId, Table};

use super::{Arguments, Procedure, open_to_alter};
use crate::counted;
use crate::inspect::Columns;
use crate::lake::{CLOCK_SLACK_MS, POINTER_FILE, without_links};
use crate::session::{Outcome, Session};
use crate::syntax::{Running, Statement, Syntax, boxed, spell};
use crate::transaction::{OpenTable, is_temporary};

const ORPHAN_AGE_MS: i64 = 3 * 86_400_000;
/// Files that no metadata names, and that lead readers to the metadata.
pub(crate) const SIGNPOSTS: [&str; 2] = [POINTER_FILE, "metadata/version-hint.text"];

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "expire_snapshots",
        parameters: &[
            "table",
            "older_than",
            "retain_last",
            "max_concurrent_deletes",
            "stream_results",
            "snapshot_ids",
        ],
        run: |session, arguments| Box::pin(expire_snapshots(session, arguments)),
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: &[
            "table",
            "older_than",
            "location",
            "dry_run",
            "max_concurrent_deletes",
            "stream_results",
        ],
        run: |session, arguments| Box::pin(remove_orphan_files(session, arguments)),
    },
];

pub(crate) fn check_gc_enabled(table: &Table) -> Result<()> {
    if !GC_ENABLED.get(&table.metadata.properties)? {
        return Err(Error::denied(format!("the table's property {} is false", GC_ENABLED.name))
            .because("other tables may use its files")
            .with_hint("if none does, set the property to true"));
    }
    Ok(())
}

/// Why none of the table's files may be deleted, if that is so.
pub(crate) async fn why_not_owned(session: &mut Session, open: &OpenTable) -> Result<Option<String>> {
    if is_temporary(&open.object) {
        return Ok(Some("a temporary table keeps its files until the session ends".to_owned()));
    }
    if open.object.home.is_none() {
        return Ok(Some("vatn did not make the table's folder, and so deletes nothing in it".to_owned()));
    }
    // A dropped table can be registered under another name, and then be restored.
    let home = without_links(open.table.paths.folder());
    for (name, other) in session.transaction.list().await?.of(Family::Relation) {
        if other.kind != Kind::Table || other.home.is_some() {
            continue;
        }
        // One that cannot be read is judged by where its metadata file is.
        let folder = session.lake.load_table(other).await.map(|table| table.paths.folder().join("metadata"));
        let mut places = folder.into_iter().chain([session.lake.metadata_location(other)?]);
        if places.any(|place| without_links(&place).relative_to(&home).is_some()) {
            return Ok(Some(format!("the registered table {} lives in the same folder", spell(name))));
        }
    }
    Ok(None)
}

/// Stages an expiry, and returns how many snapshots go and what kinds of files.
async fn expire(
    session: &mut Session,
    open: &OpenTable,
    retention: &Retention,
) -> Result<(usize, Vec<FileRole>)> {
    check_gc_enabled(&open.table)?;
    let held_from = session.lake.held_from(&open.object, &open.table).await?;
    let retention = Retention { held_from, ..retention.clone() };
    let expiry = Expiry::of(&open.table.metadata, &retention, session.lake.ambient().now_ms())?;
    if expiry.is_empty() {
        return Ok((0, Vec::new()));
    }
    Ok((expiry.snapshots(), stage_expiry(session, open, expiry).await?))
}

pub(super) async fn stage_expiry(
    session: &mut Session,
    open: &OpenTable,
    expiry: Expiry,
) -> Result<Vec<FileRole>> {
    let (paths, roles): (Vec<_>, Vec<_>) = match why_not_owned(session, open).await? {
        None => expiry.files(&open.table).await?.into_iter().unzip(),
        Some(reason) => {
            session.warnings.push(format!("the expired snapshots' files stay: {reason}"));
            Default::default()
        }
    };

    let edit = move |table: &Table| check_gc_enabled(table).and_then(|()| expiry.updates(&table.metadata));
    session.transaction.edit(open, edit).await?;
    if !paths.is_empty() {
        session.transaction.give_up(&open.object, paths);
    }
    Ok(roles)
}

async fn expire_snapshots(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    arguments.warn_of_tuning(session, &["max_concurrent_deletes", "stream_results"]);
    let retain_last = arguments.long("retain_last")?;
    if retain_last.is_some_and(|last| last < 1) {
        return Err(
            Error::invalid("retain_last must be 1 or more").because("the current snapshot always stays")
        );
    }
    let retention = Retention {
        older_than_ms: arguments.time(session, "older_than")?,
        retain_last: retain_last.map(|last| last as usize),
        snapshot_ids: arguments.longs("snapshot_ids")?.into_iter().flatten().map(SnapshotId).collect(),
        ..Retention::default()
    };
    let open = arguments.table(session).await?;
    let expired = expire(session, &open, &retention).await;
    let (_, roles) = expired.map_err(|e| e.context(format!("cannot expire snapshots of {}", open.name)))?;
    let count = |role| Some(roles.iter().filter(|found| **found == role).count() as i64);
    Columns::of(&[()])
        .long("deleted_data_files_count", |()| count(FileRole::Content(Content::Data)))
        .long("deleted_position_delete_files_count", |()| count(FileRole::Content(Content::PositionDeletes)))
        .long("deleted_equality_delete_files_count", |()| count(FileRole::Content(Content::EqualityDeletes)))
        .long("deleted_manifest_files_count", |()| count(FileRole::Manifest))
        .long("deleted_manifest_lists_count", |()| count(FileRole::ManifestList))
        .long("deleted_statistics_files_count", |()| count(FileRole::Statistics))
        .finish()
        .map(Outcome::batch)
}

#[derive(Default)]
struct Sweep {
    older_than_ms: Option<i64>,
    folder: Option<Location>,
    dry_run: bool,
}

impl Sweep {
    /// Finds the files that nothing refers to and, unless it is a dry run, gives them up.
    ///
    /// The order matters: files, then pins, then drafts, then metadata. Whoever wrote a listed file either still has a
    /// pin, or has ended, and then the metadata tells whether the file was committed.
    async fn run(&self, session: &mut Session, name: &[String], open: OpenTable) -> Result<Vec<Location>> {
        check_gc_enabled(&open.table)?;
        if let Some(reason) = why_not_owned(session, &open).await? {
            return Err(Error::denied(reason));
        }
        let (paths, home) = (&open.table.paths, open.table.paths.folder());
        let mut files = match &self.folder {
            None => paths.list(session.lake.storage()).await?,
            Some(folder) if paths.folders().iter().any(|own| folder.is_within(own)) => {
                session.lake.storage().list(folder).await?
            }
            Some(folder) => {
                return Err(Error::denied(format!("{folder} is not inside the table's folder, {home}")));
            }
        };

        let (now, pin) = (session.lake.ambient().now_ms(), session.transaction.pin_for_rows());
        let catalog = session.lake.create_catalog().await?.clone();
        let busy_since = catalog.oldest_other_pin_ms(pin.as_ref().map(|pin| pin.id), now).await?;
        let older_than = self.older_than_ms.unwrap_or(now - ORPHAN_AGE_MS);
        let older_than = older_than.min(busy_since.map_or(i64::MAX, |since| since - CLOCK_SLACK_MS));
        files.retain(|file| file.modified_ms < older_than);
        if files.is_empty() {
            return Ok(Vec::new());
        }

        if !catalog.positions_named(&crate::intake::Draft::key_of(open.object.id)).await?.is_empty() {
            session
                .warnings
                .push(format!("no file of {} is an orphan while a pipe is copying it", open.name));
            return Ok(Vec::new());
        }
        session.transaction.catch_up(pin).await?;
        let latest = open_to_alter(session, name).await?;
        if latest.object.id != open.object.id {
            return Err(Error::conflict("the name now belongs to another table"));
        }
        let (reach, current) = (latest.table.reach().await?, session.lake.metadata_location(&latest.object)?);
        let garbage =
            catalog.garbage(now).await?.into_iter().filter(|garbage| garbage.object == open.object.id);
        let mut spared: HashSet<_> = garbage.flat_map(|garbage| garbage.files).flatten().collect();
        spared.extend(SIGNPOSTS.map(str::to_owned));
        spared.extend([format!("metadata/{}", current.file_name())]);
        spared.extend(current.relative_to(home).map(str::to_owned));
        let inside = files.iter().filter_map(|file| paths.inside(&file.location));
        let orphans: Vec<_> = inside
            .filter(|path| !spared.contains(*path) && !reach.may_hold(path))
            .map(str::to_owned)
            .collect();
        let locations = orphans.iter().map(|path| paths.place(path)).collect();
        if !self.dry_run && !orphans.is_empty() {
            // A file's age is the store's word and a pin's is ours.
            for folder in paths.folders() {
                session.lake.check_clocks(&folder).await?;
            }
            session.transaction.give_up(&latest.object, orphans);
        }
        Ok(locations)
    }
}

async fn remove_orphan_files(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    arguments.warn_of_tuning(session, &["max_concurrent_deletes", "stream_results"]);
    let sweep = Sweep {
        older_than_ms: arguments.time(session, "older_than")?,
        folder: arguments.text("location")?.as_deref().map(Location::parse).transpose()?,
        dry_run: arguments.flag("dry_run")?.unwrap_or(false),
    };
    let open = arguments.table(session).await?;
    let context = format!("cannot remove orphan files of {}", open.name);
    let orphans = sweep.run(session, &arguments.table_name()?, open).await.map_err(|e| e.context(context))?;
    Columns::of(&orphans)
        .text("orphan_file_location", |file| Some(file.as_str()))
        .finish()
        .map(Outcome::batch)
}

struct Vacuum(Vec<String>, crate::external::Vacuum);

pub(super) fn parse_vacuum(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    let mut retain_ms = None;
    if syntax.eat("RETAIN") {
        retain_ms = Some(i64::from(syntax.integer::<u32>()?) * 3_600_000);
        syntax.expect("HOURS")?;
    }
    boxed(Vacuum(table, crate::external::Vacuum { retain_ms, dry_run: syntax.eat("DRY RUN") }))
}

impl Statement for Vacuum {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("VACUUM")?;
            if session.names_external(&self.0).await? {
                return session.vacuum_external(&self.0, self.1).await;
            }
            if self.1.retain_ms.is_some() {
                return Err(Error::unsupported("RETAIN is not supported on an Iceberg table").with_hint(
                    "CALL system.expire_snapshots with older_than, or set history.expire.max-snapshot-age-ms",
                ));
            }
            if self.1.dry_run {
                return Err(Error::unsupported("DRY RUN is not supported on an Iceberg table")
                    .with_hint("CALL system.remove_orphan_files with dry_run => true"));
            }
            let open = open_to_alter(session, &self.0).await?;
            let name = open.name.clone();
            let both = async {
                let mut orphans = Vec::new();
                if why_not_owned(session, &open).await?.is_none() {
                    orphans = Sweep::default().run(session, &self.0, open).await?;
                }
                // The sweep may have moved on to a later version. Both parts land in one commit.
                let open = open_to_alter(session, &self.0).await?;
                let (snapshots, files) = expire(session, &open, &Retention::default()).await?;
                Ok((snapshots, files.len(), orphans.len()))
            };
            let (snapshots, files, orphans) =
                both.await.map_err(|e: Error| e.context(format!("cannot vacuum {name}")))?;
            Ok(Outcome::done(format!(
                "Vacuumed {name}: expired {} with {}, and removed {}",
                counted(snapshots as u64, "snapshot"),
                counted(files as u64, "file"),
                counted(orphans as u64, "orphan file")
            )))
        })
    }
}
