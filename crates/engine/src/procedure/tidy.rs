//! Rewriting what describes a table's rows: its manifests and its position deletes.

use std::collections::HashSet;

use vatn_base::Result;
use vatn_table::write::DeleteWriter;
use vatn_table::{Change, Check, Content, DataFile, Operation, Predicate, Removal, ScanTask};

use super::compact::{delete_reader, files_matching, filter_of};
use super::{Arguments, Procedure, count};
use crate::inspect::Columns;
use crate::session::{Outcome, Session};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "rewrite_manifests",
        parameters: &["table", "use_caching"],
        run: |session, arguments| Box::pin(rewrite_manifests(session, arguments)),
    },
    Procedure {
        name: "rewrite_position_delete_files",
        parameters: &["table", "options", "where"],
        run: |session, arguments| Box::pin(rewrite_position_delete_files(session, arguments)),
    },
];

async fn rewrite_manifests(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    arguments.warn_of_tuning(session, &["use_caching"]);
    let open = arguments.table(session).await?;
    let mut counts = (0, 0);
    if let Some(head) = open.head() {
        let manifests = open.table.manifests(open.table.metadata.snapshot(head)?).await?;
        let kinds: HashSet<_> = manifests.iter().map(|one| (one.holds_deletes, one.spec_id)).collect();
        if manifests.len() > kinds.len() {
            let mut change = Change::new(&open.table, &open.branch, Operation::Replace);
            change.regroup_manifests = true;
            let id = change.snapshot_id;
            session.transaction.change(&open, change);
            let table = session.transaction.table(&open.object).await?;
            counts = (manifests.len(), table.manifests(table.metadata.snapshot(id)?).await?.len());
        }
    }
    Columns::of(&[counts])
        .int("rewritten_manifests_count", |counts| count(counts.0))
        .int("added_manifests_count", |counts| count(counts.1))
        .finish()
        .map(Outcome::batch)
}

fn position_deletes(task: &ScanTask) -> impl Iterator<Item = &DataFile> {
    task.deletes
        .iter()
        .map(|delete| &delete.entry.file)
        .filter(|file| file.content == Content::PositionDeletes)
}

/// Leaves each data file one delete file of its own, which in version 3 is a deletion vector.
async fn rewrite_position_delete_files(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction(arguments.procedure)?;
    let mut options = arguments.options()?;
    let (everything, enough) =
        (options.flag("rewrite-all")?, options.number("min-input-files", 1)?.unwrap_or(2));
    options.finish()?;
    let open = arguments.table(session).await?;
    let wants_vectors = open.table.metadata.format_version >= 3;
    let mut chosen = files_matching(session, &open, filter_of(&arguments)?.as_ref()).await?;
    chosen.retain(|task| {
        let is_due = |file: &DataFile| {
            everything || file.only_target().is_none() || wants_vectors && !file.is_deletion_vector()
        };
        position_deletes(task).any(is_due) || position_deletes(task).count() as u64 >= enough.max(2)
    });
    let (reader, mut deletes) = (delete_reader(session, &open), Vec::new());
    for task in &chosen {
        deletes.push((&task.entry.file, reader.positions(&task.entry.file.path, &task.deletes).await?));
    }
    let added = DeleteWriter::new(&open.table, session.transaction.new_files())?.write(deletes).await?;

    let rewritten: HashSet<_> = chosen.iter().map(|task| &task.entry.file.path).collect();
    let mut others = open.table.plan(open.head(), &Predicate::Always).await?.tasks;
    others.retain(|task| !rewritten.contains(&task.entry.file.path));
    let needed: HashSet<_> = others.iter().flat_map(position_deletes).map(DataFile::key).collect();
    let mut removed = open.table.live_entries(open.head()).await?;
    removed.retain(|entry| {
        entry.file.content == Content::PositionDeletes && !needed.contains(&entry.file.key())
    });

    let size = |file: &DataFile| file.content_bytes.unwrap_or(file.bytes);
    let result = Columns::of(&[()])
        .int("rewritten_delete_files_count", |()| count(removed.len()))
        .int("added_delete_files_count", |()| count(added.len()))
        .long("rewritten_bytes_count", |()| Some(removed.iter().map(|entry| size(&entry.file)).sum()))
        .long("added_bytes_count", |()| Some(added.iter().map(size).sum()))
        .finish()?;
    if !added.is_empty() || !removed.is_empty() {
        let mut change = Change::new(&open.table, &open.branch, Operation::Replace);
        change.added = added;
        change.removed = Removal::Files(removed.iter().map(|entry| entry.file.key()).collect());
        // Files of positions add up, so newer ones do no harm, and the check only finds a rollback.
        let replaced = chosen.iter().filter(|_| wants_vectors).map(|task| task.entry.clone());
        change.checks = vec![Check::SamePositions(replaced.collect())];
        session.transaction.change(&open, change);
    }
    Ok(Outcome::batch(result))
}
