//! What the catalog keeps of a run's use of one table.

use serde::{Deserialize, Serialize};
use vatn_base::{quote_name, quote_text};
use vatn_table::{Comparison, FieldId, Predicate, TableMetadata, Type, Value};

/// What a [`RunRead`](vatn_catalog::RunRead) was to its run.
pub(super) mod role {
    /// Every run has one of these.
    pub(in crate::backfill) const RAN: &str = "ran";
    pub(in crate::backfill) const READ: &str = "read";
    pub(in crate::backfill) const VIEW: &str = "view";
    /// Files, or another catalog's table, whose changes nothing tells of.
    pub(in crate::backfill) const OUTSIDE: &str = "outside";
    pub(in crate::backfill) const WROTE: &str = "wrote";
}

/// The detail of a run whose statements were another process's.
pub(super) const UNSEEN: &str = "unseen";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Detail {
    /// Of a table that it wrote, those that found the rows to replace.
    pub(super) scans: Vec<Scan>,
    pub(super) schema_id: i32,
    /// How far the table's time to live had dropped rows by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expired_before_ms: Option<i64>,
    /// Whether it added rows to the table with no regard to those that were there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) appends: bool,
}

impl Detail {
    pub(super) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }
}

/// Some columns of the rows that pass a condition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Scan {
    /// At the top level, in order of id.
    pub(super) columns: Vec<FieldId>,
    pub(super) condition: Predicate,
    /// What the owner's row policies added, and what follows from the condition. Nobody is shown this.
    pub(super) also: Predicate,
    /// The conditions know the first as the field -1, and so on.
    pub(super) terms: Vec<Term>,
    pub(super) zone: String,
}

/// An expression over a row, in which each column has its [`column_name`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Term {
    pub(super) sql: String,
    #[serde(rename = "type")]
    pub(super) ty: Type,
}

pub(super) fn term_id(position: usize) -> FieldId {
    FieldId(-1 - position as i32)
}

pub(super) fn term_position(id: FieldId) -> Option<usize> {
    usize::try_from(-1 - i64::from(id.0)).ok()
}

/// A name for a column that outlasts renames.
pub(super) fn column_name(id: FieldId) -> String {
    format!("#{}", id.0)
}

/// In quotes, so that not even a keyword can be mistaken for SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The same with each test of a field given to another field, or taken as unknown.
pub(super) fn with_fields(
    predicate: &Predicate,
    new: &mut dyn FnMut(FieldId) -> Option<FieldId>,
) -> Predicate {
    let mut all = |parts: &[Predicate]| parts.iter().map(|part| with_fields(part, new)).collect();
    match predicate {
        Predicate::And(parts) => Some(Predicate::And(all(parts))),
        Predicate::Or(parts) => Some(Predicate::Or(all(parts))),
        Predicate::IsNull(id) => new(*id).map(Predicate::IsNull),
        Predicate::NotNull(id) => new(*id).map(Predicate::NotNull),
        Predicate::Compare(id, how, value) => new(*id).map(|id| Predicate::Compare(id, *how, value.clone())),
        Predicate::StartsWith(id, start) => new(*id).map(|id| Predicate::StartsWith(id, start.clone())),
        fixed => Some(fixed.clone()),
    }
    .unwrap_or(Predicate::Unknown)
}

pub(super) fn is_exact(predicate: &Predicate) -> bool {
    match predicate {
        Predicate::And(parts) | Predicate::Or(parts) => parts.iter().all(is_exact),
        other => *other != Predicate::Unknown,
    }
}

/// All of `parts`, with no needless level and no part twice.
pub(super) fn all_of(parts: impl IntoIterator<Item = Predicate>) -> Predicate {
    fn gather(part: Predicate, flat: &mut Vec<Predicate>) {
        match part {
            Predicate::And(inner) => inner.into_iter().for_each(|part| gather(part, flat)),
            _ if part == Predicate::Always || flat.contains(&part) => {}
            _ => flat.push(part),
        }
    }
    let mut flat = Vec::new();
    parts.into_iter().for_each(|part| gather(part, &mut flat));
    match flat.len() {
        _ if flat.contains(&Predicate::Never) => Predicate::Never,
        0 | 1 => flat.pop().unwrap_or(Predicate::Always),
        _ => Predicate::And(flat),
    }
}

impl Scan {
    pub(super) fn of_everything(columns: Vec<FieldId>) -> Self {
        let (condition, also) = (Predicate::Unknown, Predicate::Always);
        Self { columns, condition, also, terms: Vec::new(), zone: "UTC".to_owned() }
    }

    pub(super) fn predicate(&self) -> Predicate {
        all_of([self.condition.clone(), self.also.clone()])
    }

    pub(super) fn is_exact(&self) -> bool {
        is_exact(&self.condition) && is_exact(&self.also)
    }

    pub(super) fn column_names(&self, metadata: &TableMetadata) -> Vec<String> {
        self.columns.iter().filter_map(|id| Some(metadata.any_field(*id)?.name.clone())).collect()
    }

    /// The condition, for people.
    pub(super) fn describe(&self, metadata: &TableMetadata) -> String {
        self.text_of(&self.condition, metadata, false).unwrap_or_else(|| "?".to_owned())
    }

    fn text_of(&self, predicate: &Predicate, metadata: &TableMetadata, is_inner: bool) -> Option<String> {
        let subject = |id: &FieldId| match term_position(*id) {
            None => Some((metadata.schema_with(*id)?.sql_name_of(*id)?, &metadata.any_field(*id)?.ty)),
            Some(position) => {
                let Term { sql, ty } = self.terms.get(position)?;
                let fields = self.columns.iter().filter_map(|id| metadata.any_field(*id));
                let named = fields.fold(sql.clone(), |sql, field| {
                    sql.replace(&quoted(&column_name(field.id)), &quote_name(&field.name))
                });
                Some((named, ty))
            }
        };
        let joined = |parts: &[Predicate], word: &str| {
            let texts = parts.iter().map(|part| self.text_of(part, metadata, true));
            let text = texts.collect::<Option<Vec<_>>>()?.join(word);
            Some(if is_inner && parts.len() > 1 { format!("({text})") } else { text })
        };
        Some(match predicate {
            Predicate::Always => "true".to_owned(),
            Predicate::Never => "false".to_owned(),
            Predicate::Unknown => "?".to_owned(),
            Predicate::And(parts) => joined(parts, " AND ")?,
            Predicate::Or(parts) => joined(parts, " OR ")?,
            Predicate::IsNull(id) => format!("{} IS NULL", subject(id)?.0),
            Predicate::NotNull(id) => format!("{} IS NOT NULL", subject(id)?.0),
            Predicate::StartsWith(id, start) => {
                format!("startswith({}, {})", subject(id)?.0, quote_text(start))
            }
            Predicate::Compare(id, Comparison::Eq, Value::Boolean(true)) => subject(id)?.0,
            Predicate::Compare(id, comparison, value) => {
                let (name, ty) = subject(id)?;
                let sign = match comparison {
                    Comparison::Eq => "=",
                    Comparison::NotEq => "<>",
                    Comparison::Lt => "<",
                    Comparison::LtEq => "<=",
                    Comparison::Gt => ">",
                    Comparison::GtEq => ">=",
                };
                let is_bare = ty.is_floating()
                    || matches!(ty, Type::Boolean | Type::Int | Type::Long | Type::Decimal { .. });
                let text = value.to_text(ty);
                format!("{name} {sign} {}", if is_bare { text } else { quote_text(&text) })
            }
        })
    }
}
