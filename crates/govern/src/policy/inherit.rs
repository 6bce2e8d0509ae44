//! A column that is derived from a classified one takes its level, and a plain copy its mask too.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::{Family, Kind, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::Running;
use vatn_table::{Field, FieldId, TableMetadata};

use super::commits::Consulted;
use super::label::Origin;
use super::{Label, Level, Protection};
use crate::directory::Directory;
use crate::mask::Mask;
use crate::sql::read;
use crate::sql::stamp::change_only;

/// One column's values going into another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Derivation {
    pub(crate) source: (ObjectId, FieldId),
    pub(crate) target: (ObjectId, FieldId),
    /// Whether they arrive unchanged.
    pub(crate) is_copy: bool,
}

/// Stages the labels that a write's columns inherit.
pub(crate) fn pass_on<'a>(session: &'a mut Session, derivations: &'a [Derivation]) -> Running<'a, ()> {
    Box::pin(async move {
        let others = derivations.iter().filter(|derivation| derivation.source != derivation.target);
        let tables = BTreeSet::from_iter(others.map(|derivation| derivation.source.0));
        if tables.is_empty() {
            return Ok(());
        }
        let latest = crate::authority::latest(session.lake()).await?;
        let is_labelled = |table| latest.protections.get(table).is_some_and(|own| !own.labels.is_empty());
        if session.in_transaction() || tables.iter().any(is_labelled) {
            stage(session, derivations).await?;
        }
        // What the transaction read may be older than the latest, and the commit must then not land.
        let seen = if tables.iter().any(is_labelled) { Arc::new(read(session).await?) } else { latest };
        session.stage_note(Consulted::of(&seen, tables));
        Ok(())
    })
}

struct Labelled {
    metadata: Arc<TableMetadata>,
    labels: BTreeMap<FieldId, Label>,
    changed: BTreeSet<FieldId>,
}

impl Labelled {
    fn field(&self, id: FieldId) -> Option<(&Field, String)> {
        let mut schemas = [self.metadata.schema()].into_iter().chain(self.metadata.schemas.iter().rev());
        schemas.find_map(|schema| schema.field(id).zip(schema.name_of(id)))
    }

    /// The highest level in a column or around it, and its mask if that hides all that is classified there.
    fn offer(&self, id: FieldId) -> Option<(Level, Option<&Mask>)> {
        let (own, mut inner) = (self.labels.get(&id), Level::L0);
        let mut pending = Vec::from_iter(self.field(id)?.0.ty.children());
        while let Some(field) = pending.pop() {
            inner = inner.max(self.labels.get(&field.id).map_or(Level::L0, |label| label.level));
            pending.extend(field.ty.children());
        }
        let above = self.metadata.schemas.iter().flat_map(|schema| schema.lineage_of(id)).flatten();
        for label in above.filter(|field| field.id != id).filter_map(|field| self.labels.get(&field.id)) {
            inner = inner.max(label.level);
        }
        let level = own.map_or(inner, |own| own.level.max(inner));
        (level > Level::L0).then(|| (level, own.and_then(Label::mask).filter(|_| inner == Level::L0)))
    }
}

/// A mask as it would be on a copy. An expression will do only if it reads nothing but the column.
fn for_copy(mask: &Mask, from: FieldId, to: &Field) -> Option<Mask> {
    let mut mask = Some(mask.clone()).filter(|mask| mask.fits(&to.ty))?;
    if let Mask::Expression(formula) = &mut mask {
        for id in formula.columns.values_mut() {
            *id = (*id == from).then_some(to.id)?;
        }
    }
    Some(mask)
}

/// Passes one label on, and tells whether that changed anything.
fn inherit(tables: &mut HashMap<ObjectId, Labelled>, derivation: &Derivation) -> Option<bool> {
    let Derivation { source: (from_table, from), target: (to_table, to), is_copy } = *derivation;
    let (level, mask) = tables.get(&from_table)?.offer(from)?;
    let (target, key) = (tables.get(&to_table)?, format!("{from_table}/{}", from.0));
    let (field, name) = target.field(to)?;
    let mut label = target.labels.get(&to).cloned().unwrap_or(Label { name, ..Label::default() });
    if derivation.source == derivation.target || label.waived.contains(&key) {
        return None;
    }
    let is_copy = is_copy && label.origins.get(&key).is_none_or(|origin| origin.is_copy);
    let mask = mask.filter(|_| is_copy).and_then(|mask| for_copy(mask, from, field));
    label.origins.insert(key, Origin { is_copy, mask });
    label.level = label.level.max(level);
    let target = tables.get_mut(&to_table)?;
    let is_new = target.labels.get(&to) != Some(&label);
    target.changed.extend(is_new.then_some(to));
    target.labels.insert(to, label);
    Some(is_new)
}

/// Works the labels out along any number of steps, in the directory as the transaction sees it.
pub(super) async fn stage(session: &mut Session, derivations: &[Derivation]) -> Result<()> {
    let directory: Directory = read(session).await?;
    if !derivations.iter().any(|derivation| directory.protections.contains_key(&derivation.source.0)) {
        return Ok(());
    }
    let wanted = BTreeSet::from_iter(derivations.iter().flat_map(|both| [both.source.0, both.target.0]));
    let (mut objects, mut tables) = (session.objects_of(Family::Relation).await?, HashMap::new());
    objects.retain(|object| object.kind == Kind::Table && wanted.contains(&object.id));
    for object in &objects {
        let metadata = session.table_of(object).await?.metadata;
        let labels = Protection::of(&directory, object.id).labels_in(&metadata);
        tables.insert(object.id, Labelled { metadata, labels, changed: BTreeSet::new() });
    }
    // A round for each step is enough, and ends the passing of masks round a cycle.
    for _ in 0..=derivations.len() {
        if derivations.iter().filter(|one| inherit(&mut tables, one) == Some(true)).count() == 0 {
            break;
        }
    }
    tables.retain(|_, table| !table.changed.is_empty());
    if !tables.is_empty() {
        change_only(session, &directory, wanted).await?;
    }
    for (id, table) in tables {
        let mut protection = Protection::of(&directory, id);
        protection
            .labels
            .extend(table.labels.into_iter().filter(|(column, _)| table.changed.contains(column)));
        protection.stage(session, id)?;
    }
    Ok(())
}
