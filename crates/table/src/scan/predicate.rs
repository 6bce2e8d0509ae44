//! Row conditions, as far as statistics can speak of them.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{FieldId, Transform, Type, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Comparison {
    /// The comparison that holds for exactly the other values.
    #[must_use]
    pub fn negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
        }
    }

    /// The comparison with its sides exchanged.
    #[must_use]
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}

/// A condition with SQL's meaning: a comparison is not true of a null, and NaN is the greatest number.
/// The catalog stores it as JSON, so its variants keep their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Predicate {
    Always,
    Never,
    /// A condition that statistics cannot judge: any row may match, and none is sure to.
    Unknown,
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    IsNull(FieldId),
    NotNull(FieldId),
    Compare(FieldId, Comparison, Value),
    StartsWith(FieldId, String),
}

/// A condition on one column.
#[derive(Debug, Clone)]
pub(crate) enum Test {
    IsNull,
    NotNull,
    Compare(Comparison, Value),
    StartsWith(String),
}

/// What is known of a column's values in some set of rows. Each flag says "there may be".
#[derive(Debug, Clone)]
pub(crate) struct Range {
    pub(crate) nulls: bool,
    pub(crate) nans: bool,
    /// Values that are neither null nor NaN, which the bounds speak of.
    pub(crate) ordinary: bool,
    pub(crate) lower: Option<Value>,
    pub(crate) upper: Option<Value>,
}

impl Range {
    pub(crate) const ANYTHING: Self =
        Self { nulls: true, nans: true, ordinary: true, lower: None, upper: None };

    pub(crate) fn exactly(value: Option<&Value>) -> Self {
        let nans = value.is_some_and(Value::is_nan);
        let bound = value.filter(|_| !nans).cloned();
        Self { nulls: value.is_none(), nans, ordinary: bound.is_some(), lower: bound.clone(), upper: bound }
    }

    /// Sets the bounds from their stored form, unless they cannot be trusted.
    pub(crate) fn bounded(mut self, lower: Option<&[u8]>, upper: Option<&[u8]>, ty: &Type) -> Self {
        self.nans &= ty.is_floating();
        // Java orders UUIDs as signed numbers, and the spec as bytes.
        if *ty != Type::Uuid || lower == upper {
            let bounds = [lower, upper].map(|bytes| Value::from_bytes(bytes?, ty));
            // Early writers let a NaN into one bound, which spoils both.
            if !bounds.iter().flatten().any(Value::is_nan) {
                [self.lower, self.upper] = bounds;
            }
        }
        self
    }

    /// Whether the bounds show that every ordinary value passes the comparison.
    fn all(&self, comparison: Comparison, value: &Value) -> bool {
        let side = |bound: &Option<Value>| bound.as_ref().and_then(|bound| bound.compare(value));
        match comparison {
            Comparison::Lt => side(&self.upper).is_some_and(Ordering::is_lt),
            Comparison::LtEq => side(&self.upper).is_some_and(Ordering::is_le),
            Comparison::Gt => side(&self.lower).is_some_and(Ordering::is_gt),
            Comparison::GtEq => side(&self.lower).is_some_and(Ordering::is_ge),
            Comparison::Eq => self.all(Comparison::LtEq, value) && self.all(Comparison::GtEq, value),
            Comparison::NotEq => self.all(Comparison::Lt, value) || self.all(Comparison::Gt, value),
        }
    }

    /// How each bound, cut to the prefix's length, compares with the prefix.
    fn against_prefix(&self, prefix: &str) -> [Option<Ordering>; 2] {
        [&self.lower, &self.upper].map(|bound| match bound {
            Some(Value::Text(text)) => {
                Some(text.as_bytes()[..text.len().min(prefix.len())].cmp(prefix.as_bytes()))
            }
            _ => None,
        })
    }
}

impl Test {
    /// False only if no row in the range passes.
    pub(crate) fn may_pass(&self, range: &Range) -> bool {
        match self {
            Self::IsNull => range.nulls,
            Self::NotNull => range.nans || range.ordinary,
            Self::Compare(comparison, value) => {
                let nan_passes = value.is_nan()
                    || !matches!(comparison, Comparison::Eq | Comparison::Lt | Comparison::LtEq);
                range.nans && nan_passes || range.ordinary && !range.all(comparison.negated(), value)
            }
            Self::StartsWith(prefix) => {
                let [lower, upper] = range.against_prefix(prefix);
                range.ordinary && lower != Some(Ordering::Greater) && upper != Some(Ordering::Less)
            }
        }
    }

    /// True only if every row in the range passes.
    pub(crate) fn must_pass(&self, range: &Range) -> bool {
        match self {
            Self::IsNull => !range.nans && !range.ordinary,
            Self::NotNull => !range.nulls,
            Self::Compare(Comparison::Eq, value) if value.is_nan() => !range.nulls && !range.ordinary,
            Self::Compare(comparison, value) => !range.nulls && !range.nans && range.all(*comparison, value),
            Self::StartsWith(prefix) => {
                !range.nulls && range.against_prefix(prefix) == [Some(Ordering::Equal); 2]
            }
        }
    }

    /// A test of the partition value that every passing row's partition passes.
    pub(crate) fn inclusive(&self, transform: &Transform, ty: &Type) -> Option<Self> {
        use Comparison::{Eq, Gt, GtEq, Lt, LtEq};
        let compare =
            |comparison, value: &Value| Some(Self::Compare(comparison, transform.apply(value, ty)?));
        match (self, transform) {
            (_, Transform::Void | Transform::Unknown(_)) => None,
            (_, Transform::Identity) | (Self::IsNull | Self::NotNull, _) => Some(self.clone()),
            (Self::Compare(Eq, value), _) => compare(Eq, value),
            (Self::StartsWith(prefix), Transform::Truncate(width)) => {
                Some(Self::StartsWith(prefix.chars().take(*width as usize).collect()))
            }
            _ if !transform.preserves_order() => None,
            (Self::Compare(Lt, value), _) => compare(LtEq, &step(value, -1)),
            (Self::Compare(Gt, value), _) => compare(GtEq, &step(value, 1)),
            (Self::Compare(comparison @ (LtEq | GtEq), value), _) => compare(*comparison, value),
            _ => None,
        }
    }

    /// A test of the partition value that passes only if every row of the partition does.
    pub(crate) fn strict(&self, transform: &Transform, ty: &Type) -> Option<Self> {
        match self {
            _ if *transform == Transform::Identity => Some(self.clone()),
            Self::IsNull | Self::NotNull => self.inclusive(transform, ty),
            // Every row passes where no row can pass the opposite.
            Self::Compare(comparison, value) => {
                match Self::Compare(comparison.negated(), value.clone()).inclusive(transform, ty)? {
                    Self::Compare(comparison, value) => Some(Self::Compare(comparison.negated(), value)),
                    _ => None,
                }
            }
            Self::StartsWith(prefix) => {
                matches!(transform, Transform::Truncate(_)).then(|| Self::StartsWith(prefix.clone()))
            }
        }
    }
}

/// The next value up or down, for types that have one; else the value itself.
fn step(value: &Value, by: i8) -> Value {
    match value {
        Value::Long(value) => Value::Long(value.saturating_add(by.into())),
        Value::Decimal(value) => Value::Decimal(value.saturating_add(by.into())),
        other => other.clone(),
    }
}
