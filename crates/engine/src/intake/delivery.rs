//! One commit's rows, from their arrival to the changes that the transaction holds.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use vatn_base::{Error, ErrorKind, Result};
use vatn_table::evolve::change_columns;
use vatn_table::{Change, Field, Operation, Removal, Schema};

use super::conform::{Faults, Traced};
use super::equal::Unwanted;
use super::feed::Feed;
use super::index::keys::Keying;
use super::target::{Masks, Target};
use super::transform::Program;
use super::upsert::Upserts;
use super::{Arrival, Delivered, Refusal, Shared, evolve};
use crate::session::{Action, Resource, Session};
use crate::syntax::{Running, spell};
use crate::transaction::OpenTable;
use crate::write::Written;

/// One commit's rows. Dropping it stops its writing; after that, or after an error, the statement must fail.
pub struct Delivery {
    shared: Arc<Shared>,
    /// `None` until the table is opened, and again once a change of it has been staged.
    target: Option<Target>,
    program: Option<Program>,
    appending: Option<Feed>,
    appended: Written,
    upserts: Option<Upserts>,
    unwanted: Option<Unwanted>,
    delivered: Delivered,
    /// The arriving columns and the table's, when lineage last heard of them.
    derived: Option<(SchemaRef, Arc<Schema>)>,
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Delivery").field(&self.delivered).finish()
    }
}

/// The rows that are written and those that delete.
pub(super) fn split(arrival: &Arrival) -> Result<(Traced, Option<Traced>)> {
    let count = arrival.rows.num_rows();
    let mut masks = arrival.deletes.iter().chain(arrival.unchanged.iter().map(|(_, mask)| mask));
    if masks.any(|mask| mask.len() != count) {
        return Err(Error::internal("rows came with marks for another number of rows"));
    }
    let all = Traced { rows: arrival.rows.clone(), origins: (0..count as u32).collect() };
    match arrival.deletes.as_ref().filter(|deletes| deletes.count_set_bits() > 0) {
        Some(deletes) => Ok((all.only(&!deletes)?, Some(all.only(deletes)?))),
        None => Ok((all, None)),
    }
}

/// The marks of `unchanged`, which are by place in the arrival, for the rows of `origins`.
fn masks_for(fields: &[Field], unchanged: &[(String, BooleanBuffer)], origins: &[u32]) -> Masks {
    let mut masks = Masks::new();
    for (name, mask) in unchanged {
        let mask: BooleanBuffer = origins.iter().map(|origin| mask.value(*origin as usize)).collect();
        let root = Field::position(fields, name).filter(|root| masks.iter().all(|(other, _)| other != root));
        masks.extend(root.filter(|_| mask.count_set_bits() > 0).map(|root| (root, mask)));
    }
    masks
}

impl Delivery {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let delivered = Delivered { table: spell(&shared.destination.table), ..Delivered::default() };
        let (target, program, appending, appended, upserts) = Default::default();
        Self {
            shared,
            target,
            program,
            appending,
            appended,
            upserts,
            unwanted: None,
            delivered,
            derived: None,
        }
    }

    fn explain(&self, error: Error) -> Error {
        error.context(format!("cannot put rows into {}", self.delivered.table))
    }

    /// Takes rows, and returns those that it cannot take, in order and each once. Appended rows are written
    /// in the background from here on.
    pub fn put<'a>(&'a mut self, session: &'a mut Session, arrival: Arrival) -> Running<'a, Vec<Refusal>> {
        Box::pin(async move {
            let mut faults = Faults::default();
            if arrival.rows.num_rows() > 0 {
                self.take(session, arrival, &mut faults).await.map_err(|e| self.explain(e))?;
            }
            Ok(faults.into_refusals())
        })
    }

    /// Removes every row, those put so far too.
    pub fn truncate<'a>(&'a mut self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            self.flush(session).await.map_err(|e| self.explain(e))?;
            if let Some(open) = self.shared.destination.open(session).await? {
                session.authorize(Action::Delete, Resource::Object(&open.object)).await?;
                let mut change = Change::new(&open.table, &open.branch, Operation::Delete);
                change.removed = Removal::Everything;
                session.transaction.change(&open, change);
            }
            Ok(())
        })
    }

    /// Stages everything in the session's transaction.
    pub fn finish(mut self, session: &mut Session) -> Running<'_, Delivered> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Session).await?;
            self.flush(session).await.map_err(|e| self.explain(e))?;
            Ok(self.delivered)
        })
    }

    async fn take(&mut self, session: &mut Session, mut arrival: Arrival, faults: &mut Faults) -> Result<()> {
        let shared = self.shared.clone();
        let (mut writes, deletes) = split(&arrival)?;
        if let Some(transform) = &shared.transform {
            let unchanged = &mut arrival.unchanged;
            writes = transform.apply(session, &mut self.program, writes, unchanged, faults).await?;
        }
        let Some(target) = self.prepare(session, &writes, &arrival.key, faults).await? else { return Ok(()) };
        self.derive(session, &target.open, arrival.rows.schema_ref()).await?;
        let masks = masks_for(target.fields(), &arrival.unchanged, &writes.origins);
        let writes = target.conform(writes, &masks, shared.conversion(), faults)?;

        let Some(keying) = &target.keying else {
            match deletes {
                Some(mut deletes) if shared.destination.deletes_equal_rows => {
                    if let Some(transform) = &shared.transform {
                        deletes = transform
                            .apply(session, &mut self.program, deletes, &mut Vec::new(), faults)
                            .await?;
                    }
                    let rows = target
                        .conform(deletes, &Masks::new(), shared.conversion(), faults)?
                        .without(faults)?
                        .rows;
                    match &mut self.unwanted {
                        Some(unwanted) => unwanted.add(&rows)?,
                        none => none.insert(Unwanted::new(&rows)?).add(&rows)?,
                    }
                }
                Some(deletes) => {
                    faults.add_all(
                        &deletes.origins,
                        None,
                        &Error::data("the row is a delete, and there is no key"),
                    );
                }
                None => {}
            }
            for (root, mask) in &masks {
                let origins: Vec<_> = mask.set_indices().map(|row| writes.origins[row]).collect();
                let error = Error::data("the value was not sent, and there is no key to find it by");
                faults.add_all(&origins, Some(&target.fields()[*root].name), &error);
            }
            let writes = writes.without(faults)?;
            if !writes.origins.is_empty() {
                let feed = match &mut self.appending {
                    Some(feed) => feed,
                    none => none.insert(Feed::appending(session, &target.open).await?),
                };
                feed.send(writes.rows.columns().to_vec()).await?;
            }
            self.target = Some(target);
            return Ok(());
        };

        let mut keys = None;
        if let Some(deletes) = deletes {
            let is_in_vain =
                |origin: &u32| arrival.moves.binary_search(origin).is_ok() && faults.has(origin + 1);
            let deletes =
                deletes.only(&deletes.origins.iter().map(|origin| !is_in_vain(origin)).collect())?;
            keys = Some(shared.deleted_keys(session, &target, keying, deletes, faults).await?);
        }
        let Traced { rows, origins } = writes.without(faults)?;
        let upserts = match &mut self.upserts {
            Some(upserts) => upserts,
            none => none.insert(Upserts::new(session, &target.open, keying.clone(), shared.clone())?),
        };
        let keys = keys.as_ref().map_or((&[][..], &[][..]), |keys| (keys.rows.columns(), &keys.origins[..]));
        upserts.add((rows, &origins), keys, &arrival.moves)?;
        let masks = masks_for(target.fields(), &arrival.unchanged, &origins);
        if !masks.is_empty() {
            for row in upserts.fill_unchanged(&target.open, &masks).await? {
                let root = masks.iter().find(|(_, mask)| mask.value(row)).map(|(root, _)| *root);
                let error = Error::data(super::NO_ROW);
                faults.add(origins[row], root.map(|root| target.fields()[root].name.as_str()), &error);
            }
        }
        let is_full = upserts.is_full();
        self.target = Some(target);
        if is_full { self.flush(session).await } else { Ok(()) }
    }

    async fn derive(&mut self, session: &mut Session, open: &OpenTable, arriving: &SchemaRef) -> Result<()> {
        let (destination, schema) = (&self.shared.destination, open.table.metadata.schema());
        if self.derived.as_ref().is_some_and(|(theirs, own)| theirs == arriving && Arc::ptr_eq(own, schema)) {
            return Ok(());
        }
        let plan = match (&self.program, &destination.origin) {
            (Some(program), _) => program.written.clone(),
            (None, Some(origin)) if destination.transform.is_none() => {
                let names: Vec<_> = arriving.fields().iter().map(|field| field.name().clone()).collect();
                let source = session.source_at(origin).await?;
                session.plan_of_source(source, &names)?
            }
            _ => return Ok(()),
        };
        self.derived = Some((arriving.clone(), schema.clone()));
        session.derive_by_name(open, &plan, destination.pipe.as_deref()).await
    }

    /// The table, made or altered for `writes` if need be. It is `None` if they cannot make one.
    async fn prepare(
        &mut self,
        session: &mut Session,
        writes: &Traced,
        knows: &[String],
        faults: &mut Faults,
    ) -> Result<Option<Target>> {
        let shared = self.shared.clone();
        let destination = &shared.destination;
        let mut open = match &self.target {
            Some(target) => target.open.clone(),
            None => match self.open(session, writes, knows, faults).await? {
                Some(open) => open,
                None => return Ok(None),
            },
        };
        self.delivered.table.clone_from(&open.name);
        if destination.add_columns || destination.widen_types {
            let arriving = evolve::columns_of(&writes.rows, true, open.table.metadata.format_version);
            let changes = evolve::changes(destination, open.table.metadata.schema(), &arriving);
            if !changes.is_empty() && !writes.origins.is_empty() {
                session.authorize(Action::Alter, Resource::Object(&open.object)).await?;
                self.end_writing(session).await?;
                self.target = None;
                let edit = move |table: &vatn_table::Table| change_columns(&table.metadata, &changes);
                open = session.transaction.edit(&open, edit).await?;
            }
        }
        let key = destination.key_in(&open.table.metadata, knows)?;
        destination.check_has_key(!key.is_empty())?;
        let has_that_key = |target: &mut Target| {
            let own = target.keying.iter().flat_map(|keying| &keying.key).map(|leaf| leaf.id);
            own.eq(key.iter().copied())
        };
        if let Some(target) = self.target.take_if(has_that_key) {
            return Ok(Some(target));
        }
        if self.target.is_some() || !key.is_empty() && !self.appended.files.is_empty() {
            self.end_writing(session).await?;
            self.stage_appended(session, &open);
            (self.target, open.table) = (None, session.transaction.table(&open.object).await?);
        }
        let mut keying = None;
        if !key.is_empty() {
            session.authorize(Action::Delete, Resource::Object(&open.object)).await?;
            keying = Some(Keying::new(&open.table.metadata, &key)?);
        }
        Target::new(open, keying, session.zone()).map(Some)
    }

    async fn open(
        &self,
        session: &mut Session,
        writes: &Traced,
        knows: &[String],
        faults: &mut Faults,
    ) -> Result<Option<OpenTable>> {
        let destination = &self.shared.destination;
        if let Some(open) = destination.open(session).await? {
            return destination.check_partitions(&open.table.metadata).map(|()| Some(open));
        }
        destination.check_has_key(!destination.named_key(knows).is_empty())?;
        let definition = match destination.definition_for(&writes.rows, knows) {
            Ok(definition) => definition,
            Err(error) if error.kind() != ErrorKind::Data => return Err(error),
            Err(error) => {
                faults.add_all(&writes.origins, None, &error);
                return Ok(None);
            }
        };
        let (namespace, _) = session.qualify(&destination.table);
        session.ensure_namespace(&namespace).await?;
        session.create_table(&destination.table, &definition).await.map(Some)
    }

    /// Ends what is being written under the target's columns. Appended files can wait for more.
    async fn end_writing(&mut self, session: &mut Session) -> Result<()> {
        if let Some(feed) = self.appending.take() {
            let written = feed.finish(session).await?;
            self.appended.files.extend(written.files);
            self.appended.sketches.add(written.sketches);
        }
        if let (Some(upserts), Some(target)) = (self.upserts.take(), &self.target) {
            Box::pin(upserts.stage(session, &target.open, &mut self.delivered)).await?;
        }
        Ok(())
    }

    fn stage_appended(&mut self, session: &mut Session, open: &OpenTable) {
        let written = std::mem::take(&mut self.appended);
        self.delivered.written += written.rows();
        if !written.files.is_empty() {
            let mut change = Change::new(&open.table, &open.branch, Operation::Append);
            (change.added, change.sketches, change.unsynced) = (written.files, written.sketches, true);
            session.transaction.change(open, change);
        }
    }

    async fn flush(&mut self, session: &mut Session) -> Result<()> {
        self.end_writing(session).await?;
        if let Some(target) = self.target.take() {
            self.stage_appended(session, &target.open);
            // After the appended rows, which may be among them.
            if let Some(unwanted) = self.unwanted.take() {
                let open =
                    OpenTable { table: session.transaction.table(&target.open.object).await?, ..target.open };
                let wanted = unwanted.count();
                let removed = Box::pin(unwanted.stage(session, &open)).await?;
                self.delivered.removed += removed;
                if removed < wanted {
                    let missed = crate::extend::counted(wanted - removed, "delete");
                    session.warn(format!("{missed} found no equal row in {}, which has no key", open.name));
                }
            }
        }
        Ok(())
    }
}
