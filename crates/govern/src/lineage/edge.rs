//! The edges between the columns of one source and one target.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use vatn_table::{Field, FieldId, Schema};

/// A table's column goes by field id, and any other dataset's by name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Column {
    Field(i32),
    Name(String),
}

impl Column {
    /// The top-level column of this name.
    pub(super) fn named(name: &str, schema: Option<&Schema>) -> Option<Self> {
        let Some(schema) = schema else { return Some(Self::Name(name.to_owned())) };
        let exact = schema.fields.iter().find(|field| field.name == name);
        let field = exact.or_else(|| Field::position(&schema.fields, name).map(|at| &schema.fields[at]))?;
        Some(Self::Field(field.id.0))
    }

    pub(super) fn field(&self) -> Option<FieldId> {
        if let Self::Field(id) = self { Some(FieldId(*id)) } else { None }
    }

    /// The fields that hold it, from the top level down.
    pub(super) fn ancestors(&self, schema: Option<&Schema>) -> Vec<i32> {
        let path = self.field().and_then(|id| schema?.lineage_of(id)).unwrap_or_default();
        path.split_last().map_or(Vec::new(), |(_, above)| above.iter().map(|field| field.id.0).collect())
    }
}

/// How a source column is used. Of two steps in a row, the later in this order describes both.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Identity,
    /// The same value in another type, which is stored as `Identity`. A struct's fields may have new names.
    Conversion,
    Transformation,
    Aggregation,
    Window,
    Conditional,
    Sort,
    Group,
    Join,
    Filter,
    /// The edge of no columns that every link has.
    Table,
}

impl Kind {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Identity | Self::Conversion => "identity",
            Self::Transformation => "transformation",
            Self::Aggregation => "aggregation",
            Self::Window => "window",
            Self::Conditional => "conditional",
            Self::Sort => "sort",
            Self::Group => "group",
            Self::Join => "join",
            Self::Filter => "filter",
            Self::Table => "table",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Edge {
    /// A top-level column, or `None` if the source only decides which rows there are.
    #[serde(rename = "to", default, skip_serializing_if = "Option::is_none")]
    pub(super) target: Option<Column>,
    #[serde(rename = "from", default, skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<Column>,
    /// The source's [ancestors](Column::ancestors).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) within: Vec<i32>,
    pub(super) kind: Kind,
    /// Whether the writer saw the source through its mask.
    #[serde(rename = "masked", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_masked: bool,
    /// Whether the target has been replaced since. Its old snapshots still hold the values.
    #[serde(rename = "past", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_past: bool,
}

pub(super) type Edges = BTreeSet<Edge>;

impl Edge {
    pub(super) const TABLE: Self = Self {
        target: None,
        source: None,
        within: Vec::new(),
        kind: Kind::Table,
        is_masked: false,
        is_past: false,
    };

    /// `schema` is the source's.
    pub(super) fn new(source: Column, schema: Option<&Schema>, target: Option<Column>, kind: Kind) -> Self {
        let kind = if kind == Kind::Conversion { Kind::Identity } else { kind };
        Self { within: source.ancestors(schema), source: Some(source), target, kind, ..Self::TABLE }
    }

    /// Whether it reads the column, a part of it, or one of the fields that hold it.
    pub(super) fn reads(&self, column: &Column, ancestors: &[i32]) -> bool {
        match (&self.source, column) {
            (Some(Column::Field(own)), Column::Field(id)) => {
                own == id || self.within.contains(id) || ancestors.contains(own)
            }
            (Some(Column::Name(own)), Column::Name(name)) => vatn_base::same_name(own, name),
            _ => false,
        }
    }

    /// Whether it writes the column, or the top-level one that holds it.
    pub(super) fn writes(&self, column: &Column, ancestors: &[i32]) -> bool {
        match (&self.target, column) {
            (Some(Column::Field(own)), Column::Field(id)) => own == ancestors.first().unwrap_or(id),
            (Some(Column::Name(own)), Column::Name(name)) => vatn_base::same_name(own, name),
            _ => false,
        }
    }

    /// The top-level column that it reads, or reads from.
    pub(super) fn root(&self) -> Option<Column> {
        self.within.first().map(|id| Column::Field(*id)).or_else(|| self.source.clone())
    }

    /// The source's field and the target's, if it puts the first's own values into the second.
    pub(super) fn carries(&self) -> Option<(FieldId, FieldId)> {
        Some((self.source.as_ref()?.field()?, self.target.as_ref()?.field()?)).filter(|_| !self.is_masked)
    }
}

/// The edges that skip a dataset, from the `inner` ones into it and the `outer` ones out of it.
pub(super) fn through(inner: &Edges, outer: &Edges) -> Edges {
    let is_past = outer.iter().all(|edge| edge.is_past);
    let mut edges = Edges::new();
    for first in inner {
        let Some(middle) = &first.target else {
            edges.insert(Edge { is_past: is_past || first.is_past, ..first.clone() });
            continue;
        };
        for second in outer.iter().filter(|second| second.reads(middle, &[])) {
            let of_part = if second.within.is_empty() { Kind::Identity } else { Kind::Transformation };
            edges.insert(Edge {
                target: second.target.clone(),
                kind: first.kind.max(second.kind).max(of_part),
                is_masked: first.is_masked || second.is_masked,
                is_past: first.is_past || second.is_past,
                ..first.clone()
            });
        }
    }
    edges
}
