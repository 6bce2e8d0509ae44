//! Which of two versions of a row wins: the one with the greater ordering values, and else the later one.

use arrow::array::ArrayRef;
use vatn_base::{Error, Result};
use vatn_table::schema::leaf_column;
use vatn_table::{Field, Type, Value};

use super::config::Config;
use super::cursor::{Cursor, text};
use super::not_merged;
use super::schema::Columns;

const PAYLOAD_KEYS: [&str; 2] = ["hoodie.compaction.payload.class", "hoodie.table.legacy.payload.class"];
const STRATEGY_KEYS: [&str; 2] =
    ["hoodie.record.merge.strategy.id", "hoodie.compaction.record.merger.strategy"];
const FIELD_KEYS: [&str; 2] = ["hoodie.table.ordering.fields", "hoodie.table.precombine.field"];
const BY_EVENT_TIME: &str = "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5";
const BY_COMMIT_TIME: &str = "ce9acb64-bde0-424c-9b91-f6ebba25356d";
const BY_PAYLOAD: &str = "00000000-0000-0000-0000-000000000000";

// Branches of the union in which a delete has its ordering value.
const INT: i64 = 2;
const LONG: i64 = 3;
const DECIMAL: i64 = 9;
const ARRAY: i64 = 12;
const DECIMAL_SCALE: u8 = 15;

/// A row's ordering values. A delete with none removes whatever came before it.
pub(super) type Rank = Vec<Option<Value>>;

/// Whether `later` takes the place of `earlier`. It does if they cannot be compared.
pub(super) fn supersedes(later: &[Option<Value>], earlier: &[Option<Value>]) -> bool {
    let mut orders = later.iter().zip(earlier).map(|(a, b)| a.as_ref()?.compare(b.as_ref()?));
    orders.find(|order| *order != Some(std::cmp::Ordering::Equal)) != Some(Some(std::cmp::Ordering::Less))
}

#[derive(Debug)]
struct Column {
    /// The top-level column that it is or lies in, and the way down from there.
    root: Field,
    path: Vec<usize>,
    leaf: Field,
    is_in_millis: bool,
}

/// It has no columns if commits alone order the rows.
#[derive(Debug, Default)]
pub(super) struct Ordering {
    columns: Vec<Column>,
}

/// A stated mode decides, then the payload class, then the strategy: version 6 records one strategy for every class.
fn goes_by_event_time(config: &Config) -> Result<bool> {
    let is_custom = |key: &&str| {
        key.starts_with("hoodie.record.merge.property.") || key.starts_with("hoodie.payload.delete.")
    };
    if let Some(key) = config.keys().find(is_custom) {
        return Err(not_merged(format!("merging with the property {key}")));
    }
    if let Some(mode) = config.get("hoodie.table.partial.update.mode").filter(|mode| *mode != "NONE") {
        return Err(not_merged(format!("the partial update mode {mode}")));
    }
    let mut by_payload = None;
    for class in PAYLOAD_KEYS.iter().filter_map(|key| config.get(key)) {
        by_payload = Some(match class.strip_prefix("org.apache.hudi.common.model.") {
            Some("DefaultHoodieRecordPayload" | "EventTimeAvroPayload") => true,
            Some("OverwriteWithLatestAvroPayload") => false,
            _ => return Err(not_merged(format!("the payload class {class}"))),
        });
    }
    let by_strategy = match STRATEGY_KEYS.iter().find_map(|key| config.get(key)) {
        None => None,
        Some(BY_PAYLOAD) if by_payload.is_some() => None,
        Some(BY_EVENT_TIME) => Some(true),
        Some(BY_COMMIT_TIME) => Some(false),
        Some(other) => return Err(not_merged(format!("the merge strategy {other}"))),
    };
    match config.get("hoodie.record.merge.mode").map(str::to_uppercase).as_deref() {
        Some("EVENT_TIME_ORDERING") => Ok(true),
        Some("COMMIT_TIME_ORDERING") => Ok(false),
        Some(other) => Err(not_merged(format!("the merge mode {other}"))),
        None => Ok(by_payload.or(by_strategy).unwrap_or(true)),
    }
}

/// The value in one branch of the union. Each wraps a single field.
fn wrapped(cursor: &mut Cursor, branch: i64) -> Result<Option<Value>> {
    Ok(Some(match branch {
        0 => return Ok(None),
        1 => Value::Boolean(cursor.array::<1>()? != [0]),
        // Then dates, times and timestamps. Inside an array the last is another kind of date.
        INT | LONG | 8 | 10..=12 => Value::Long(cursor.avro_long()?),
        4 => Value::double(f32::from_le_bytes(cursor.array()?).into()),
        5 => Value::double(f64::from_le_bytes(cursor.array()?)),
        6 => Value::Bytes(cursor.avro_bytes()?.to_vec()),
        7 => Value::Text(text(&cursor.avro_bytes()?)?),
        DECIMAL => {
            let value = Value::from_bytes(
                &cursor.avro_bytes()?,
                &Type::Decimal { precision: 38, scale: DECIMAL_SCALE },
            );
            value.ok_or_else(|| Error::corrupt("a decimal in it is malformed"))?
        }
        _ => return Err(not_merged(format!("a delete with an ordering value of the kind {branch}"))),
    }))
}

impl Column {
    /// A delete's value as the column's own would be.
    fn like_own(&self, branch: i64, value: Value) -> Result<Value> {
        let fitted = match (value, &self.leaf.ty) {
            (Value::Long(millis), _) if self.is_in_millis && branch == LONG => {
                millis.checked_mul(1000).map(Value::Long)
            }
            (Value::Decimal(digits), Type::Decimal { scale, .. }) => {
                let factor = 10_i128.pow(scale.abs_diff(DECIMAL_SCALE).into());
                let digits =
                    if *scale > DECIMAL_SCALE { digits.checked_mul(factor) } else { Some(digits / factor) };
                digits.map(Value::Decimal)
            }
            (
                value @ Value::Long(_),
                Type::Int | Type::Long | Type::Date | Type::Time | Type::Timestamp { .. },
            )
            | (value @ Value::Boolean(_), Type::Boolean)
            | (value @ Value::Double(_), Type::Float | Type::Double)
            | (value @ Value::Text(_), Type::String)
            | (value @ Value::Bytes(_), Type::Binary | Type::Fixed(_)) => Some(value),
            _ => None,
        };
        let Field { name, ty, .. } = &self.leaf;
        fitted.ok_or_else(|| not_merged(format!("a delete whose ordering value is not {ty}, as {name} is,")))
    }
}

impl Ordering {
    pub(super) fn new(config: &Config, table: &Columns) -> Result<Self> {
        if !config.has_meta_columns() {
            return Err(not_merged("merging logs with hoodie.populate.meta.fields = false"));
        }
        let mut columns = Vec::new();
        if !goes_by_event_time(config)? {
            return Ok(Self { columns });
        }
        let schema = &table.schema;
        for name in
            FIELD_KEYS.iter().map(|key| config.list(key)).find(|names| !names.is_empty()).unwrap_or_default()
        {
            // Writers record a default name even for a table that has no such column.
            let Ok(leaf) = schema.resolve(&name.split('.').map(str::to_owned).collect::<Vec<_>>()) else {
                continue;
            };
            let Some(mut path) = schema.struct_path(leaf.id).filter(|_| leaf.ty.is_primitive()) else {
                return Err(not_merged(format!("ordering by {name}, which is not a plain value,")));
            };
            let root = schema.fields[std::mem::replace(&mut path[0], columns.len())].clone();
            let is_in_millis = table.is_in_millis(&schema.lineage_of(leaf.id).unwrap_or_default());
            columns.push(Column { root, path, leaf: leaf.clone(), is_in_millis });
        }
        Ok(Self { columns })
    }

    /// The columns that must be read.
    pub(super) fn roots(&self) -> impl Iterator<Item = Field> {
        self.columns.iter().map(|column| column.root.clone())
    }

    /// The ordering values, from the columns of [`roots`](Self::roots).
    pub(super) fn leaves(&self, roots: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|column| leaf_column(roots, &column.path)).collect()
    }

    pub(super) fn rank(&self, leaves: &[ArrayRef], row: usize) -> Rank {
        self.columns
            .iter()
            .zip(leaves)
            .map(|(column, leaf)| Value::from_array(leaf.as_ref(), row, &column.leaf.ty))
            .collect()
    }

    /// Reads the ordering value of a delete.
    pub(super) fn rank_of_delete(&self, cursor: &mut Cursor) -> Result<Rank> {
        let values = match cursor.avro_long()? {
            ARRAY => match cursor.avro_long()? {
                0 => Vec::new(),
                _ => cursor.avro_array(|cursor| {
                    let branch = cursor.avro_long()?;
                    Ok((branch, wrapped(cursor, branch)?))
                })?,
            },
            branch => vec![(branch, wrapped(cursor, branch)?)],
        };
        // The `int` 0 is how Hudi says that a delete has none.
        if self.columns.is_empty()
            || matches!(values.as_slice(), [] | [(_, None)] | [(INT, Some(Value::Long(0)))])
        {
            return Ok(Rank::new());
        }
        if values.len() != self.columns.len() {
            return Err(not_merged("a delete with another number of ordering values than the table has"));
        }
        let mut rank = Rank::new();
        for (column, (branch, value)) in self.columns.iter().zip(values) {
            rank.push(value.map(|value| column.like_own(branch, value)).transpose()?);
        }
        Ok(rank)
    }
}
