//! The box that holds all the rows that pass a condition, by which many conditions are ruled out at once.

use std::collections::BTreeMap;

use vatn_table::{Comparison, FieldId, Predicate, Value};

/// A value, and -1 for just below it or 1 for just above it.
pub(super) type Edge = (Value, i8);

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Range {
    pub(super) lower: Option<Edge>,
    pub(super) upper: Option<Edge>,
}

impl Range {
    fn narrow(&mut self, other: Self) {
        self.lower = self.lower.take().max(other.lower);
        self.upper = self.upper.take().into_iter().chain(other.upper).min();
    }

    fn widen(&mut self, other: &Self) {
        self.lower = self.lower.take().min(other.lower.clone());
        self.upper = self.upper.take().zip(other.upper.clone()).map(|(own, other)| own.max(other));
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        let is_below = |low: &Self, high: &Self| match (&low.upper, &high.lower) {
            (Some(top), Some(bottom)) => top.0.compare(&bottom.0).is_some() && top < bottom,
            _ => false,
        };
        !is_below(self, other) && !is_below(other, self)
    }
}

/// A row that passes has a value in the range of each field that has one.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Bounds(pub(super) BTreeMap<FieldId, Range>);

impl Bounds {
    pub(super) fn of(predicate: &Predicate) -> Self {
        match predicate {
            Predicate::And(parts) => {
                let mut all = Self::default();
                for (id, range) in parts.iter().flat_map(|part| Self::of(part).0) {
                    all.0.entry(id).or_default().narrow(range);
                }
                all
            }
            Predicate::Or(parts) => {
                let possible = parts.iter().filter(|part| **part != Predicate::Never);
                Self::around(&possible.map(Self::of).collect::<Vec<_>>())
            }
            Predicate::Compare(id, comparison, value) if !matches!(value, Value::Double(_)) => {
                let edge = |side| Some((value.clone(), side));
                let (lower, upper) = match comparison {
                    Comparison::Eq => (edge(0), edge(0)),
                    Comparison::NotEq => (None, None),
                    Comparison::Lt => (None, edge(-1)),
                    Comparison::LtEq => (None, edge(0)),
                    Comparison::Gt => (edge(1), None),
                    Comparison::GtEq => (edge(0), None),
                };
                Self([(*id, Range { lower, upper })].into())
            }
            _ => Self::default(),
        }
    }

    /// The smallest that hold all of these.
    pub(super) fn around<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = all.into_iter();
        let mut hull = all.next().cloned().unwrap_or_default();
        for other in all {
            hull.0.retain(|id, range| other.0.get(id).map(|other| range.widen(other)).is_some());
        }
        hull
    }

    /// Whether a row can lie in both, or `None` if no field that they share tells.
    pub(super) fn meets(&self, other: &Self) -> Option<bool> {
        let shared = self.0.iter().filter_map(|(id, own)| Some(own.meets(other.0.get(id)?)));
        shared.reduce(|all, next| all && next)
    }

    pub(super) fn predicate(&self) -> Predicate {
        let mut tests = Vec::new();
        for (id, Range { lower, upper }) in &self.0 {
            let sides =
                [(lower, Comparison::GtEq, Comparison::Gt), (upper, Comparison::LtEq, Comparison::Lt)];
            for (edge, closed, open) in sides {
                tests.extend(edge.clone().map(|(value, side)| {
                    Predicate::Compare(*id, if side == 0 { closed } else { open }, value)
                }));
            }
        }
        Predicate::And(tests)
    }
}
