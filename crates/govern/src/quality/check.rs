//! What a check expects, and how its table's object stores that.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vatn_base::{Error, Result, fold};
use vatn_catalog::{Object, ObjectId};
use vatn_engine::extend::{KeptFunction, spell};
use vatn_table::{Field, FieldId, Schema};

/// With a check's folded name, the property that holds it.
const CHECK: &str = "vatn.check.";
/// With a table's id, a property which says that checks of that table may refer to this one.
const REFERRER: &str = "vatn.referrer.";

/// A column at any depth of structs. The id outlasts a new name, and the name a new id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) id: FieldId,
    pub(super) name: Vec<String>,
}

impl Column {
    fn with_id(schema: &Schema, id: FieldId) -> Option<Self> {
        let lineage = schema.struct_path(id).and(schema.lineage_of(id))?;
        Some(Self { id, name: lineage.iter().map(|field| field.name.clone()).collect() })
    }

    pub(super) fn named(schema: &Schema, name: &[String]) -> Result<Self> {
        Self::with_id(schema, schema.resolve(name)?.id)
            .ok_or_else(|| Error::invalid(format!("{} is inside an array or a map", spell(name))))
    }

    /// Finds it in a later schema, by name alone if the ids are another table's. Tells whether it is now another
    /// column, whose values no check has seen.
    pub(super) fn follow(&mut self, schema: &Schema, by_name: bool) -> Result<bool> {
        let found =
            Self::with_id(schema, self.id).filter(|_| !by_name).or(Self::named(schema, &self.name).ok());
        let found =
            found.ok_or_else(|| Error::invalid(format!("it uses the column {self}, which would be gone")))?;
        Ok(std::mem::replace(self, found).id != self.id || by_name)
    }

    pub(super) fn field<'s>(&self, schema: &'s Schema) -> Result<&'s Field> {
        schema.field(self.id).ok_or_else(|| Error::not_found(format!("there is no column {self}")))
    }

    /// In quotes, so that not even a keyword can be mistaken for SQL.
    pub(super) fn sql(&self) -> String {
        quoted(&self.name)
    }
}

pub(super) fn quoted(name: &[String]) -> String {
    name.iter().map(|part| format!("`{}`", part.replace('`', "``"))).collect::<Vec<_>>().join(".")
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spell(&self.name))
    }
}

/// A part of an expression: text as it was typed, or one of the check's columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Piece {
    Text(String),
    Column(usize),
}

/// In percent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bounds {
    pub(super) least: Option<f64>,
    pub(super) most: Option<f64>,
}

impl Bounds {
    /// Allows for a bound such as 99.9, which no float holds exactly.
    const SLACK: f64 = 1e-11;

    pub(super) fn is_under(self, part: f64, whole: f64) -> bool {
        self.least.is_some_and(|least| 100.0 * part < (least - Self::SLACK) * whole)
    }

    pub(super) fn is_over(self, part: f64, whole: f64) -> bool {
        self.most.is_some_and(|most| 100.0 * part > (most + Self::SLACK) * whole)
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.least, self.most) {
            (Some(least), Some(most)) => write!(f, "BETWEEN {least} AND {most} PERCENT"),
            (None, Some(most)) => write!(f, "AT MOST {most} PERCENT"),
            (least, None) => write!(f, "AT LEAST {} PERCENT", least.unwrap_or_default()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Expectation {
    Holds(Vec<Piece>),
    NotNull,
    /// Literals, as are the next one's.
    Values(Vec<String>),
    Distribution(Vec<(String, Bounds)>),
    Unique,
    References {
        table: String,
        columns: Vec<Column>,
    },
    Fresh {
        within_ms: i64,
    },
    Volume(Bounds),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum OnFailure {
    Reject,
    Quarantine,
    Warn,
}

impl OnFailure {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Reject => "REJECT",
            Self::Quarantine => "QUARANTINE",
            Self::Warn => "WARN",
        }
    }
}

pub(super) const DIMENSIONS: [&str; 5] =
    ["completeness", "validity", "uniqueness", "consistency", "timeliness"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Check {
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
    pub(super) expectation: Expectation,
    /// The share of rows that must pass, where it is not all of them.
    pub(super) rate: Option<Bounds>,
    /// The fewest rows of which a share is judged.
    pub(super) least_rows: u64,
    pub(super) dimension: String,
    pub(super) on_failure: OnFailure,
    /// That of the session which made it, since a writer can choose their own.
    pub(super) zone: String,
    pub(super) created_ms: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) functions: Vec<KeptFunction>,
}

fn listed<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(", ")
}

/// A span in the largest unit that divides it.
pub(super) fn span(ms: i64) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1_000)];
    let (unit, length) = units.into_iter().find(|(_, length)| ms % length == 0).unwrap_or(("millisecond", 1));
    vatn_engine::counted((ms / length) as u64, unit)
}

impl Check {
    pub(super) fn key(name: &str) -> String {
        format!("{CHECK}{}", fold(name))
    }

    pub(super) fn any_on(table: &Object) -> bool {
        table.properties.keys().any(|key| key.starts_with(CHECK))
    }

    /// In order of name. A check that cannot be read is never passed over.
    pub(super) fn all_on(table: &Object) -> Result<Vec<Self>> {
        let read = |(key, json): (&String, &String)| {
            let name = key.strip_prefix(CHECK)?;
            Some(serde_json::from_str(json).map_err(|e| {
                Error::unsupported(format!("cannot read the check {name} on {}", table.name))
                    .because(e)
                    .with_hint("upgrade vatn, or drop the check")
            }))
        };
        table.properties.iter().filter_map(read).collect()
    }

    pub(super) fn store(&self, table: &mut Object) -> Result<()> {
        let json =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot store a check").because(e))?;
        table.properties.insert(Self::key(&self.name), json);
        Ok(())
    }

    /// See [`Column::follow`].
    pub(super) fn follow(&mut self, schema: &Schema, by_name: bool) -> Result<bool> {
        self.columns.iter_mut().try_fold(false, |any, column| Ok(column.follow(schema, by_name)? || any))
    }

    /// The table that it refers to, and the columns there.
    pub(super) fn referred(&self) -> Option<(ObjectId, &[Column])> {
        let Expectation::References { table, columns } = &self.expectation else { return None };
        Some((ObjectId(Uuid::parse_str(table).unwrap_or_default()), columns))
    }

    /// Whether it judges a row by that row alone.
    pub(super) fn is_of_rows(&self) -> bool {
        matches!(self.expectation, Expectation::Holds(_) | Expectation::NotNull | Expectation::Values(_))
    }

    pub(super) fn is_of_keys(&self) -> bool {
        matches!(self.expectation, Expectation::Unique | Expectation::References { .. })
    }

    /// Whether time alone can break it.
    pub(super) fn is_timely(&self) -> bool {
        matches!(self.expectation, Expectation::Fresh { .. } | Expectation::Volume(_))
    }

    pub(super) fn expression(&self, pieces: &[Piece], column: fn(&Column) -> String) -> String {
        let spell = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Column(at) => self.columns.get(*at).map(column).unwrap_or_default(),
        };
        pieces.iter().map(spell).collect()
    }

    /// What follows `EXPECT`. `referred` is the name of the table that it refers to.
    pub(super) fn spelled(&self, referred: &str) -> String {
        let own = match &self.columns[..] {
            [] => String::new(),
            columns => format!(" ({})", listed(columns, Column::to_string)),
        };
        let mut text = match &self.expectation {
            Expectation::Holds(pieces) => format!("({})", self.expression(pieces, Column::to_string)),
            Expectation::NotNull => format!("NOT NULL{own}"),
            Expectation::Values(values) => format!("VALUES{own} IN ({})", values.join(", ")),
            Expectation::Distribution(shares) => {
                format!("DISTRIBUTION{own} ({})", listed(shares, |(value, share)| format!("{value} {share}")))
            }
            Expectation::Unique => format!("UNIQUE{own}"),
            Expectation::References { columns, .. } => {
                format!("{} REFERENCES {referred} ({})", own.trim_start(), listed(columns, Column::to_string))
            }
            Expectation::Fresh { within_ms } => format!("FRESH{own} WITHIN INTERVAL '{}'", span(*within_ms)),
            Expectation::Volume(bounds) => format!("VOLUME{own} {bounds}"),
        };
        text.extend(self.rate.map(|rate| format!(" {rate}")));
        text.extend((self.least_rows > 0).then(|| format!(" MINIMUM {} ROWS", self.least_rows)));
        text
    }
}

pub(super) fn referrer_key(table: ObjectId) -> String {
    format!("{REFERRER}{table}")
}

/// The tables whose checks may refer to this one.
pub(super) fn referrers(table: &Object) -> Vec<ObjectId> {
    table.properties.keys().filter_map(|key| key.strip_prefix(REFERRER)?.parse().ok().map(ObjectId)).collect()
}
