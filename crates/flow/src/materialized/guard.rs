//! Only a refresh changes a view's rows and columns, whichever door a commit comes through.

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::{CommitNumber, Edit, Object, ObjectId};
use vatn_engine::extend::{
    CommitGuard, Landing, LandingTable, MATERIALIZED, PART_OF, Running, refusal_of_writes,
};
use vatn_table::lifecycle::TIME_TO_LIVE;
use vatn_table::{MAIN, Operation, SnapshotId, Table};

use super::definition::state_of;
use super::progress::RESTORED;

/// What a refresh has staged.
pub(super) struct Refreshed {
    pub(super) snapshots: HashSet<SnapshotId>,
    pub(super) reshaped: HashSet<ObjectId>,
    /// Tables that it has read with its own transaction's changes, and their snapshots before those.
    pub(super) rests_on: Vec<(ObjectId, Option<SnapshotId>)>,
}

/// `DROP MATERIALIZED VIEW` has dropped these tables.
pub(super) struct Dropped(pub(super) Vec<ObjectId>);

pub(super) struct Guard;

pub(crate) fn is_kept(table: &Object) -> bool {
    table.properties.contains_key(MATERIALIZED) || table.properties.contains_key(PART_OF)
}

/// Whether each snapshot by which `main` moves is a refresh's, or vatn's own compaction.
fn keeps_rows(landing: &LandingTable, before: Option<&Table>, notes: &[Arc<Refreshed>]) -> bool {
    let (before, after) = (before.and_then(|before| before.metadata.head(MAIN)), &landing.after.metadata);
    let is_allowed = |id: SnapshotId| {
        notes.iter().any(|note| note.snapshots.contains(&id))
            || landing.changes.iter().any(|own| own.snapshot_id == id && own.operation == Operation::Replace)
    };
    after
        .snapshots_between(before, after.head(MAIN))
        .is_some_and(|new| new.iter().all(|new| is_allowed(new.snapshot_id)))
}

/// Comments may change.
fn keeps_columns(before: &Table, after: &Table) -> bool {
    let [before, after] = [before, after].map(|table| {
        let schema = table.metadata.schema();
        let fields = schema.all_fields().into_iter();
        let columns =
            fields.map(|own| (own.id, &own.name, own.required, own.ty.is_primitive().then_some(&own.ty)));
        (Vec::from_iter(columns), &schema.identifier_field_ids)
    });
    before == after
}

impl Guard {
    fn check_tables(landing: &mut Landing) -> Result<()> {
        let notes = landing.notes::<Refreshed>();
        for table in &landing.tables {
            let (object, before) = (&table.object, table.before.as_ref());
            // The commit would put the transaction's rows after others', which the refresh has not seen.
            let mut rests = notes.iter().flat_map(|note| &note.rests_on);
            if rests.any(|(id, head)| {
                *id == object.id && before.is_some_and(|now| now.metadata.head(MAIN) != *head)
            }) {
                return Err(Error::conflict(format!("another commit changed the table {}", object.name)));
            }
            if !is_kept(object) {
                continue;
            }
            if table.after.metadata.properties.contains_key(TIME_TO_LIVE) {
                return Err(Error::unsupported(format!(
                    "the materialized view {} cannot have a time to live",
                    object.name
                ))
                .with_hint("give its tables one, and the view the option 'expired_rows' = 'drop'"));
            }
            let is_reshaped = notes.iter().any(|note| note.reshaped.contains(&object.id));
            if keeps_rows(table, before, &notes)
                && (is_reshaped || before.is_none_or(|old| keeps_columns(old, &table.after)))
            {
                continue;
            }
            if !landing.operation.starts_with("RESTORE") {
                return Err(refusal_of_writes(&object.name));
            }
            for edit in &mut landing.edits {
                if let Edit::Create(own) | Edit::Update(own) = edit
                    && own.id == object.id
                {
                    own.properties.insert(RESTORED.to_owned(), landing.id.to_string());
                }
            }
        }
        Ok(())
    }

    /// A view goes only with its totals.
    fn check_drops(landing: &Landing) -> Result<()> {
        let notes = landing.notes::<Dropped>();
        let dropped = || {
            landing.edits.iter().filter_map(|edit| if let Edit::Drop(own) = edit { Some(own) } else { None })
        };
        let is_meant = |table: &Object| {
            notes.iter().any(|note| note.0.contains(&table.id))
                || dropped().any(|namespace| namespace.id == table.parent)
                || landing.operation.starts_with("RESTORE")
        };
        dropped().find(|table| is_kept(table) && !is_meant(table)).map_or(Ok(()), |table| {
            Err(Error::denied(format!("{} is a materialized view, or a part of one", table.name))
                .with_hint("use DROP MATERIALIZED VIEW"))
        })
    }

    /// The totals follow a view into another namespace.
    async fn move_totals(landing: &mut Landing) -> Result<()> {
        let is_written = |id| landing.tables.iter().any(|table| table.object.id == id);
        let moved = landing.edits.iter().filter_map(|edit| match edit {
            Edit::Update(view) => Some((state_of(view).filter(|state| !is_written(*state))?, view.parent)),
            _ => None,
        });
        for (id, parent) in Vec::from_iter(moved) {
            let state = landing.lake.create_catalog().await?.object(CommitNumber::LATEST, id).await?;
            if let Some(state) = state.filter(|state| state.parent != parent)
                && !landing
                    .edits
                    .iter()
                    .any(|edit| matches!(edit, Edit::Update(own) | Edit::Drop(own) if own.id == id))
            {
                landing.edits.push(Edit::Update(Object { parent, ..state }));
            }
        }
        Ok(())
    }
}

impl CommitGuard for Guard {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            Self::check_tables(landing)?;
            Self::check_drops(landing)?;
            Self::move_totals(landing).await
        })
    }
}
