//! The parts of an OpenLineage event that lineage uses. Facets are open-ended, so all others are passed over.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::lineage::edge::Kind;

/// Producers write null for an empty list or object.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Event {
    pub(super) event_type: Option<State>,
    pub(super) run: Option<Run>,
    pub(super) job: Option<Job>,
    /// Of an event that only describes a dataset.
    pub(super) dataset: Option<Name>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) inputs: Vec<Described>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) outputs: Vec<Described>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum State {
    Start,
    Running,
    Complete,
    Abort,
    Fail,
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Run {
    pub(super) run_id: String,
}

#[derive(Deserialize)]
pub(super) struct Job {
    pub(super) namespace: String,
    pub(super) name: String,
    #[serde(default)]
    facets: serde_json::Value,
}

impl Job {
    /// Whether it writes as it goes, and may never complete.
    pub(super) fn streams(&self) -> bool {
        self.facets["jobType"]["processingType"] == "STREAMING"
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Name {
    pub(super) namespace: String,
    pub(super) name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Described {
    #[serde(flatten)]
    pub(super) name: Name,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) facets: Facets,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Facets {
    pub(super) symlinks: Option<Symlinks>,
    pub(super) version: Option<Version>,
    pub(super) column_lineage: Option<ColumnLineage>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Symlinks {
    #[serde(default, deserialize_with = "or_default")]
    pub(super) identifiers: Vec<Name>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Version {
    dataset_version: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ColumnLineage {
    #[serde(default, deserialize_with = "or_default")]
    pub(super) fields: BTreeMap<String, Output>,
    /// What decides which rows there are.
    #[serde(default, deserialize_with = "or_default")]
    pub(super) dataset: Vec<Input>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Output {
    #[serde(default, deserialize_with = "or_default")]
    pub(super) input_fields: Vec<Input>,
    /// What producers said before each input had transformations of its own.
    pub(super) transformation_type: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    #[serde(flatten)]
    pub(super) dataset: Name,
    pub(super) field: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) transformations: Vec<Transformation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Transformation {
    subtype: Option<String>,
}

/// Each kind's type and subtype.
const KINDS: [(Kind, &str, &str); 9] = [
    (Kind::Identity, "DIRECT", "IDENTITY"),
    (Kind::Transformation, "DIRECT", "TRANSFORMATION"),
    (Kind::Aggregation, "DIRECT", "AGGREGATION"),
    (Kind::Window, "INDIRECT", "WINDOW"),
    (Kind::Conditional, "INDIRECT", "CONDITIONAL"),
    (Kind::Sort, "INDIRECT", "SORT"),
    (Kind::Group, "INDIRECT", "GROUP_BY"),
    (Kind::Join, "INDIRECT", "JOIN"),
    (Kind::Filter, "INDIRECT", "FILTER"),
];

pub(super) fn spelled(kind: Kind) -> Option<(&'static str, &'static str)> {
    KINDS.iter().find(|(own, ..)| *own == kind).map(|(_, main, sub)| (*main, *sub))
}

impl Input {
    /// The kinds that it names, or else `unnamed`.
    pub(super) fn kinds(&self, unnamed: Kind) -> Vec<Kind> {
        let kind = |step: &Transformation| {
            let known = KINDS.iter().find(|(.., sub)| Some(*sub) == step.subtype.as_deref());
            known.map_or(unnamed, |(kind, ..)| *kind)
        };
        if self.transformations.is_empty() {
            vec![unnamed]
        } else {
            self.transformations.iter().map(kind).collect()
        }
    }
}

impl Described {
    pub(super) fn snapshot(&self) -> Option<i64> {
        self.facets.version.as_ref()?.dataset_version.as_ref()?.parse().ok()
    }
}

/// What the events of a run have said so far. Each may add to the ones before it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Said {
    pub(super) inputs: Vec<Described>,
    pub(super) outputs: Vec<Described>,
}

impl Said {
    pub(super) fn add(&mut self, inputs: &[Described], outputs: &[Described]) {
        for (known, given, is_input) in
            [(&mut self.inputs, inputs, true), (&mut self.outputs, outputs, false)]
        {
            for dataset in given {
                let Some(own) = known.iter_mut().find(|own| own.name == dataset.name) else {
                    known.push(dataset.clone());
                    continue;
                };
                let (old, new) = (std::mem::take(&mut own.facets), dataset.facets.clone());
                own.facets = Facets {
                    symlinks: new.symlinks.or(old.symlinks),
                    // At the end of a run, Spark gives an input's latest version, not the one that it read.
                    version: if is_input { old.version.or(new.version) } else { new.version.or(old.version) },
                    column_lineage: new.column_lineage.or(old.column_lineage),
                };
            }
        }
    }
}
