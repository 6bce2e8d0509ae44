//! Masks: what stands in for a column's values above a reader's clearance.

mod values;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_engine::extend::{Cover, Formula, MaskFunction, Syntax, Token};
use vatn_table::Type;

use crate::directory::Directory;

/// It is stored as JSON, which is part of the lake format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mask {
    Null,
    /// Each user who sets such masks has a key, so that nobody can hash guesses in a table of their own.
    Hash {
        key_of: String,
    },
    Phone,
    Email,
    IdNumber,
    /// Keeps so many characters at each end.
    Partial {
        first: u16,
        last: u16,
    },
    /// The start of the month, or else of the year.
    Date {
        month: bool,
    },
    Expression(Formula),
}

const NAMES: [&str; 7] =
    ["mask_null", "mask_hash", "mask_phone", "mask_email", "mask_id_number", "mask_partial", "mask_date"];

impl Mask {
    /// The built-in mask that comes next, if one does. A hash has no key yet.
    pub(crate) fn parse(syntax: &mut Syntax) -> Result<Option<Self>> {
        let Some(name) = syntax.eat_any(&NAMES).or_else(|| syntax.eat_any(&["mask_id"])) else {
            return Ok(None);
        };
        let listed = syntax.sees_token(0, &Token::LParen);
        let arguments = if listed { syntax.parenthesized(Syntax::property_word)? } else { Vec::new() };
        let takes = |what: &str| Error::invalid(format!("{name} takes {what}"));
        Ok(Some(match (name, arguments.as_slice()) {
            ("mask_partial", []) => Self::Partial { first: 1, last: 1 },
            ("mask_partial", ends) => match Vec::from_iter(ends.iter().map(|count| count.parse()))[..] {
                [Ok(first), Ok(last)] => Self::Partial { first, last },
                _ => return Err(takes("how many characters to keep at each end, as in mask_partial(3, 4)")),
            },
            ("mask_date", []) => Self::Date { month: false },
            ("mask_date", [unit]) if ["year", "month"].contains(&unit.to_lowercase().as_str()) => {
                Self::Date { month: unit.eq_ignore_ascii_case("month") }
            }
            ("mask_date", _) => return Err(takes("'year' or 'month'")),
            (_, [_, ..]) => return Err(takes("no arguments")),
            ("mask_null", _) => Self::Null,
            ("mask_hash", _) => Self::Hash { key_of: String::new() },
            ("mask_phone", _) => Self::Phone,
            ("mask_email", _) => Self::Email,
            _ => Self::IdNumber,
        }))
    }

    /// A hint for an expression that was perhaps meant to name a built-in mask.
    pub(crate) fn with_names(error: Error, typed: &str) -> Error {
        if !typed.to_lowercase().starts_with("mask") {
            return error;
        }
        error.with_hint(format!("the built-in masks are {}", NAMES.join(", "))).suggest(typed, NAMES)
    }

    /// Whether it can stand for values of a type. An expression is checked when it is bound.
    pub(crate) fn fits(&self, ty: &Type) -> bool {
        match self {
            Self::Null | Self::Expression(_) => true,
            Self::Hash { .. } => matches!(ty, Type::String | Type::Binary | Type::Int | Type::Long),
            Self::Phone | Self::Email | Self::IdNumber | Self::Partial { .. } => *ty == Type::String,
            Self::Date { .. } => matches!(ty, Type::Date | Type::Timestamp { .. }),
        }
    }

    /// An expression may quote what it hides, so only an owner is shown it.
    pub(crate) fn shown(&self, to_owner: bool) -> String {
        match self {
            Self::Expression(_) if !to_owner => "an expression".to_owned(),
            _ => self.to_string(),
        }
    }

    pub(crate) fn cover(&self, directory: &Directory) -> Cover {
        let key = match self {
            Self::Expression(formula) => return Cover::Formula(formula.clone()),
            Self::Hash { key_of } => directory.key_for("mask", key_of).to_vec(),
            _ => Vec::new(),
        };
        Cover::Function(self.to_string(), self.function(&key), serde_json::json!([self, key]).to_string())
    }

    /// On a worker: the function of a [`cover`](Self::cover).
    pub(crate) fn of_text(text: &str) -> Result<MaskFunction> {
        let (mask, key): (Self, Vec<u8>) =
            serde_json::from_str(text).map_err(|_| Error::internal("cannot read a mask"))?;
        Ok(mask.function(&key))
    }

    fn function(&self, key: &[u8]) -> MaskFunction {
        match *self {
            Self::Null | Self::Expression(_) => {
                Arc::new(|values| Ok(arrow::array::new_null_array(values.data_type(), values.len())))
            }
            Self::Hash { .. } => {
                let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key);
                Arc::new(move |values| values::hashed(values, &key))
            }
            Self::Phone => Arc::new(|values| values::texts(values, values::phone)),
            Self::Email => Arc::new(|values| values::texts(values, values::email)),
            Self::IdNumber => Arc::new(|values| values::texts(values, values::id_number)),
            Self::Partial { first, last } => Arc::new(move |values| {
                values::texts(values, |text, out| values::partial(text, first.into(), last.into(), out))
            }),
            Self::Date { month } => Arc::new(move |values| values::dates(values, month)),
        }
    }
}

/// As it follows `MASK WITH`.
impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("mask_null"),
            Self::Hash { .. } => f.write_str("mask_hash"),
            Self::Phone => f.write_str("mask_phone"),
            Self::Email => f.write_str("mask_email"),
            Self::IdNumber => f.write_str("mask_id_number"),
            Self::Partial { first, last } => write!(f, "mask_partial({first}, {last})"),
            Self::Date { month: true } => f.write_str("mask_date('month')"),
            Self::Date { month: false } => f.write_str("mask_date"),
            Self::Expression(formula) => f.write_str(&formula.sql),
        }
    }
}
