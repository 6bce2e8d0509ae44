//! A table over another's files, as a snapshot or a migration's backup is, starts with that one's row policies.

use std::collections::BTreeSet;

use vatn_base::Error;
use vatn_engine::Session;
use vatn_engine::extend::Running;
use vatn_engine::external::Twin;

use super::Protection;
use super::commits::Consulted;
use crate::sql::read;
use crate::sql::stamp::change_only;

pub(super) fn protect(session: &mut Session, twin: Twin) -> Running<'_, ()> {
    Box::pin(async move {
        let latest = crate::authority::latest(session.lake()).await?;
        if !latest.protections.contains_key(&twin.source) {
            session.stage_note(Consulted::of(&latest, BTreeSet::from([twin.source])));
            return Ok(());
        }
        let directory = read(session).await?;
        session.stage_note(Consulted::of(&directory, BTreeSet::from([twin.source])));
        let (source, mut own) =
            (Protection::of(&directory, twin.source), Protection::of(&directory, twin.table));
        (own.policies, own.is_damaged) = (source.policies, source.is_damaged);
        match &twin.columns {
            None => own.labels = source.labels,
            // Lineage passes the labels on.
            Some(columns) => {
                for id in own.policies.iter_mut().flat_map(|policy| policy.condition.columns.values_mut()) {
                    let lost = || Error::invalid("a row policy reads a column that it no longer has");
                    *id = columns.get(&*id).copied().ok_or_else(lost)?;
                }
            }
        }
        if own == Protection::of(&directory, twin.table) {
            return Ok(());
        }
        change_only(session, &directory, BTreeSet::from([twin.source, twin.table])).await?;
        own.stage(session, twin.table)
    })
}
