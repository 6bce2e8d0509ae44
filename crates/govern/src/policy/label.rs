//! Levels, and what a classified column carries.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, fold};
use vatn_catalog::Object;
use vatn_engine::Session;
use vatn_engine::extend::Syntax;
use vatn_table::{FieldId, TableMetadata};

use super::Protection;
use crate::mask::Mask;

/// A column's classification, or a principal's clearance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Level(pub(crate) u8);

impl Level {
    pub(crate) const L0: Self = Self(0);
    pub(crate) const L5: Self = Self(5);

    pub(crate) fn named(name: &str) -> Option<Self> {
        (0..=Self::L5.0).map(Self).find(|level| level.to_string().eq_ignore_ascii_case(name))
    }

    /// The error quotes nothing, since a password may stand where the level should.
    pub(crate) fn parse(syntax: &mut Syntax) -> Result<Self> {
        let level = syntax.property_word().ok().and_then(|name| Self::named(&name));
        level.ok_or_else(|| {
            Error::syntax("syntax error: expected a level").with_hint("the levels are L0 to L5")
        })
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

/// A classified column from which another has values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Whether they are always its values, unchanged.
    pub(crate) is_copy: bool,
    /// Its mask, if that will do for the other.
    pub(crate) mask: Option<Mask>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) level: Level,
    /// The column's dotted name when this was set, in case no schema has it any more.
    pub(crate) name: String,
    /// The mask that an owner chose.
    pub(crate) own_mask: Option<Mask>,
    /// By their table's id and their own.
    pub(crate) origins: BTreeMap<String, Origin>,
    /// The origins that it had when an owner lowered its level, which no longer raise it.
    pub(crate) waived: BTreeSet<String>,
}

impl Label {
    /// The owner's, or else the one that all its origins have.
    pub(crate) fn mask(&self) -> Option<&Mask> {
        let mut offered = self.origins.values().map(|origin| origin.mask.as_ref());
        let first = offered.next().flatten();
        self.own_mask.as_ref().or(first.filter(|_| offered.all(|other| other == first)))
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.origins.keys().any(|origin| !self.waived.contains(origin))
    }

    /// The label for a column that stands in for the one with id `from`.
    fn moved(&self, from: FieldId, to: FieldId) -> Self {
        let mut label = self.clone();
        let masks = label.origins.values_mut().map(|origin| &mut origin.mask).chain([&mut label.own_mask]);
        for mask in masks {
            if let Some(Mask::Expression(formula)) = mask {
                formula.columns.values_mut().filter(|id| **id == from).for_each(|id| *id = to);
            }
        }
        label
    }
}

impl Protection {
    /// The label of each column of each schema.
    ///
    /// A column that is dropped and added again, or replaced with another type, has a new id. It is protected as the
    /// one whose name it took, and that one as it is, unless each has a label of its own.
    pub(crate) fn labels_in(&self, metadata: &TableMetadata) -> BTreeMap<FieldId, Label> {
        let mut labels = self.labels.clone();
        if labels.is_empty() {
            return labels;
        }
        let mut names: BTreeMap<_, _> = labels.iter().map(|(id, label)| (*id, fold(&label.name))).collect();
        let (mut schemas, mut successions) = (Vec::from_iter(&metadata.schemas), Vec::new());
        schemas.sort_by_key(|schema| schema.schema_id);
        let mut seen = BTreeSet::new();
        for schema in schemas {
            let named = |id| (id, fold(&schema.name_of(id).unwrap_or_default()));
            let present: BTreeMap<_, _> =
                schema.all_fields().into_iter().map(|field| named(field.id)).collect();
            for (new, name) in present.iter().filter(|(id, _)| seen.insert(**id)) {
                let gone = names
                    .iter()
                    .filter(|(old, was)| *old < new && *was == name && !present.contains_key(old));
                successions.extend(gone.map(|(old, _)| (*old, *new)).next_back());
            }
            names.extend(present);
        }
        let backwards = successions.iter().rev().map(|(old, new)| (*new, *old));
        for (from, to) in successions.iter().copied().chain(backwards) {
            if let Some(label) = labels.get(&from).map(|label| label.moved(from, to)) {
                labels.entry(to).or_insert(label);
            }
        }
        labels
    }
}

/// The labels of a table's columns at the latest commit. The caller has authorized this.
pub(crate) async fn labels(session: &mut Session, table: &Object) -> Result<BTreeMap<FieldId, Label>> {
    let directory = crate::authority::latest(session.lake()).await?;
    Ok(match directory.protections.get(&table.id) {
        Some(protection) => protection.labels_in(&session.table_of(table).await?.metadata),
        None => BTreeMap::new(),
    })
}
