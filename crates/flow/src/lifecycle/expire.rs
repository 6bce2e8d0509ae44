//! The time to live: `expire_partitions`, and the guard that refuses one which could not work.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_engine::extend::{
    Action, Arguments, CommitGuard, Landing, LandingTable, Resource, Running, TableEditor,
};
use vatn_engine::{Outcome, Session};
use vatn_table::lifecycle::{DROPS_ROWS, EXPIRED_BEFORE, TIME_COLUMN, TIME_TO_LIVE};
use vatn_table::{Change, FileKey, Operation, Removal, ScanTask, Table, TableMetadata, Update};

use super::age::{Age, Clock};
use super::rule::Tiering;
use super::{Selection, by_partition};

pub(crate) struct TimeToLive {
    clock: Clock,
    age: Age,
}

impl TimeToLive {
    pub(crate) fn of(metadata: &Arc<TableMetadata>) -> Result<Option<Self>> {
        let Some(text) = metadata.properties.get(TIME_TO_LIVE) else { return Ok(None) };
        let age = Age::parse(&format!("the table property {TIME_TO_LIVE}"), text)?;
        Ok(Some(Self { age, clock: Clock::of(metadata)? }))
    }

    pub(crate) fn select(&self, files: &[ScanTask], now_ms: i64) -> Selection {
        Selection::of(files, &self.clock, self.age, now_ms)
    }
}

fn settings(metadata: &TableMetadata) -> [Option<String>; 3] {
    DROPS_ROWS.map(|name| metadata.properties.get(name).cloned())
}

/// The files that go, and the delete files that apply to no other.
fn leaving(all: &[ScanTask], expired: &[ScanTask]) -> HashSet<FileKey> {
    let deletes = |task: &ScanTask| Vec::from_iter(task.deletes.iter().map(|delete| delete.entry.file.key()));
    let data: HashSet<_> = expired.iter().map(|task| task.entry.file.key()).collect();
    let needed: HashSet<_> =
        all.iter().filter(|task| !data.contains(&task.entry.file.key())).flat_map(deletes).collect();
    expired.iter().flat_map(deletes).filter(|key| !needed.contains(key)).chain(data).collect()
}

pub(super) async fn expire_partitions(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.refuse_in_transaction("expire_partitions")?;
    let (is_dry, editor) =
        (arguments.flag("dry_run")? == Some(true), TableEditor::of(session, &arguments).await?);
    session.authorize(Action::Delete, Resource::Object(editor.object())).await?;
    let (table, context) = (editor.table(), format!("cannot expire partitions of {}", editor.name()));
    let rule = TimeToLive::of(&table.metadata).map_err(|e| e.context(context.clone()))?.ok_or_else(|| {
        Error::invalid(format!("the table {} has no time to live", editor.name())).with_hint(format!(
            "ALTER TABLE {} SET TBLPROPERTIES ('{TIME_TO_LIVE}' = '30 days')",
            editor.name()
        ))
    })?;
    let all = editor.files().await?;
    let expired = rule.select(&all, session.lake().ambient().now_ms());
    if let Some(warning) = expired.warning() {
        session.warn(warning);
    }
    if let Some(end_ms) = expired.end_ms.filter(|_| !is_dry) {
        let (known, column) = (settings(&table.metadata), rule.clock.column);
        let note = move |table: &Table| {
            if settings(&table.metadata) != known || Clock::of(&table.metadata)?.column != column {
                return Err(Error::conflict("the table's time to live changed"));
            }
            let before_ms = table.metadata.expired_before_ms().map_or(end_ms, |known| known.max(end_ms));
            Ok(vec![Update::SetProperties([(EXPIRED_BEFORE.to_owned(), before_ms.to_string())].into())])
        };
        editor.edit(session, Box::new(note)).await?;
        let mut change = Change::new(table, editor.branch(), Operation::Delete);
        change.removed = Removal::Files(leaving(&all, &expired.files));
        change.summary.insert(EXPIRED_BEFORE.to_owned(), end_ms.to_string());
        editor.change(session, change);
    }
    by_partition(table, &expired.files)
}

/// Refuses a commit, from any door, that leaves a rule unable to work or makes it go by another column unasked.
pub(super) struct Guard;

fn check(table: &LandingTable) -> Result<()> {
    let (after, before) = (&table.after.metadata, table.before.as_ref().map(|before| &before.metadata));
    let is_same = before.is_some_and(|before| settings(before) == settings(after));
    let shape = |metadata: &TableMetadata| (metadata.current_schema_id, metadata.default_spec_id);
    if is_same && before.is_some_and(|before| shape(before) == shape(after)) {
        return Ok(());
    }
    let rule = match TimeToLive::of(after) {
        Ok(None) if Tiering::text_of(&table.object).is_none() => return Ok(()),
        Ok(None) => "tiering rule",
        _ => "time to live",
    };
    let earlier = before.map(Clock::of);
    // A table that came with a rule which never worked may still change.
    if is_same && matches!(earlier, Some(Err(_))) {
        return Ok(());
    }
    let way_out = format!("remove the {rule} first, or choose the column in {TIME_COLUMN}");
    let unworkable = |e: Error| {
        let e = e.context(format!("the {rule} of {} could not work", table.object.name));
        if is_same { e.with_hint(way_out.clone()) } else { e }
    };
    let clock = TimeToLive::of(after).and_then(|_| Clock::of(after)).map_err(unworkable)?;
    // A column that is renamed, or made anew under its name, is the same to its user.
    let is_another =
        |old: &Clock| is_same && old.column != clock.column && old.column_name() != clock.column_name();
    let Some(old) = earlier.and_then(Result::ok).filter(is_another) else { return Ok(()) };
    let [old, new] = [&old, &clock].map(|clock| clock.column_name().unwrap_or_default());
    Err(Error::invalid(format!("the {rule} of {} would go by {new} in place of {old}", table.object.name))
        .with_hint(way_out))
}

impl CommitGuard for Guard {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(std::future::ready(landing.tables.iter().try_for_each(check)))
    }
}
