//! `rewrite_table_path`: after a lake has moved, today's paths for readers that take them literally.
//!
//! Each branch gets a snapshot that lists the same files where they are now. No data file is touched.

use vatn_base::Result;
use vatn_catalog::{Family, Kind};
use vatn_storage::Location;
use vatn_table::write::DeleteWriter;
use vatn_table::{Change, Check, Content, DataFile, Operation, RefKind, Removal};

use super::compact::{all_files, delete_reader};
use super::{Arguments, Procedure, count, open_to_alter};
use crate::inspect::Columns;
use crate::session::{Action, Outcome, Resource, Session};
use crate::transaction::{OpenTable, is_temporary};

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "rewrite_table_path",
    parameters: &["table"],
    run: |session, arguments| Box::pin(rewrite_table_path(session, arguments)),
}];

/// The change for the open branch and how many of its files have moved, unless its paths are all right.
async fn relocation(session: &Session, open: &OpenTable) -> Result<Option<(Change, usize)>> {
    let (table, Some(head)) = (&open.table, open.head()) else { return Ok(None) };
    let has_moved = |path: &str| Location::parse(path).ok() != table.locate(path).ok();
    let (snapshot, mut entries) = (table.metadata.snapshot(head)?, table.live_entries(Some(head)).await?);
    let moved = entries.iter().filter(|entry| has_moved(&entry.file.path)).count();
    let manifests = table.manifests(snapshot).await?;
    let mut lists = manifests.iter().map(|manifest| &manifest.path).chain(&snapshot.manifest_list);
    if moved == 0 && !lists.any(|path| has_moved(path)) {
        return Ok(None);
    }
    let today = |file: &DataFile| -> Result<DataFile> {
        let path = if has_moved(&file.path) { table.locate(&file.path)?.into() } else { file.path.clone() };
        Ok(DataFile { path, ..file.clone() })
    };
    let mut change = Change::new(table, &open.branch, Operation::Replace);
    change.regroup_manifests = true;
    // Position deletes name their data files, so they are all written anew.
    let (reader, mut files, mut positions) = (delete_reader(session, open), Vec::new(), Vec::new());
    let tasks = all_files(open).await?;
    for task in &tasks {
        files.push(today(&task.entry.file)?);
        positions.push(reader.positions(&task.entry.file.path, &task.deletes).await?);
    }
    let deletes: Vec<_> = files.iter().zip(positions).collect();
    change.added = DeleteWriter::new(table, session.transaction.new_files())?.write(deletes).await?;
    entries.retain(|entry| entry.file.content == Content::PositionDeletes || has_moved(&entry.file.path));
    for entry in entries.iter().filter(|entry| entry.file.content != Content::PositionDeletes) {
        let file = today(&entry.file)?;
        change.kept_sequence_numbers.insert(file.path.clone(), entry.sequence_number);
        change.added.push(file);
    }
    change.removed = Removal::Files(entries.iter().map(|entry| entry.file.key()).collect());
    change.checks = vec![Check::SamePositions(tasks.into_iter().map(|task| task.entry).collect())];
    Ok(Some((change, moved)))
}

async fn rewrite_table_path(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    session.authorize(Action::Read, Resource::Lake).await?;
    let names: Vec<_> = if arguments.values.contains_key("table") {
        vec![arguments.table_name()?]
    } else {
        session.authorize(Action::Administer, Resource::Lake).await?;
        let listing = session.transaction.list().await?;
        let owned = listing.of(Family::Relation).filter(|(_, object)| {
            object.kind == Kind::Table
                && object.home.is_some()
                && !is_temporary(object)
                && !crate::external::is_external(object)
        });
        owned.map(|(name, _)| [&[crate::transaction::CATALOG.to_owned()], &name[..]].concat()).collect()
    };
    let mut done = Vec::new();
    for name in names {
        let mut open = open_to_alter(session, &name).await?;
        for (branch, reference) in open.table.metadata.refs.clone() {
            open.branch = branch;
            if reference.kind == RefKind::Branch
                && let Some((change, moved)) = relocation(session, &open).await?
            {
                session.transaction.change(&open, change);
                done.push((open.name.clone(), open.branch.clone(), moved));
            }
        }
        if !open.table.relocated_statistics().is_empty() {
            session.transaction.edit(&open, |table| Ok(table.relocated_statistics())).await?;
        }
    }
    Columns::of(&done)
        .text("table", |(table, ..)| Some(table))
        .text("branch", |(_, branch, _)| Some(branch))
        .int("moved_files_count", |(.., moved)| count(*moved))
        .finish()
        .map(Outcome::batch)
}
