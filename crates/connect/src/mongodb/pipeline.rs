//! A [`Select`] as an aggregation pipeline, where that gives vatn's answer.
//!
//! A field may hold a type that the sample lacked. MongoDB would pass over such a value in silence, so a pipeline
//! that filters, sorts or groups by a field also fails on one, as reading it would.

use arrow::datatypes::{Decimal128Type, DecimalType};
use bson::Document;
use datafusion::scalar::ScalarValue;
use serde_json::{Map, Value, json};
use vatn_base::{Error, Result, quote_name};
use vatn_table::Type;

use super::shape::{ID, OBJECT_IDS, TEXTS};
use crate::{Column, ColumnRef, Comparison, Condition, Output, Select, TableName};

/// The names that `$type` gives, but for null, arrays and numbers. An index can find each of these.
const TYPES: [&str; 7] = ["string", "object", "binData", "objectId", "bool", "date", "timestamp"];
const NUMBERS: [&str; 4] = ["int", "long", "double", "decimal"];
/// Stands on both sides of a field's name, in the error that a pipeline raises.
const MISFIT: &str = "<misfit>";

/// What `EXPLAIN` shows. Values are in Extended JSON.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Request {
    database: String,
    collection: String,
    pipeline: Vec<Value>,
    /// The field of the results that holds each column.
    pub fields: Vec<String>,
    /// Whether the collection's own collation must give way to a comparison of bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compares_text: bool,
    /// The moment to read at.
    #[serde(skip)]
    pub at: Option<bson::Timestamp>,
}

impl Request {
    pub fn new(table: &TableName, pipeline: Vec<Value>) -> Self {
        let (database, collection) = (table.schema.clone(), table.name.clone());
        Self { database, collection, pipeline, fields: Vec::new(), compares_text: false, at: None }
    }

    pub fn table(&self) -> TableName {
        TableName::new(&self.database, &self.collection)
    }

    pub fn stages(&self) -> Result<Vec<Document>> {
        let stage = |stage: &Value| Document::try_from(stage.as_object().cloned().unwrap_or_default());
        let stages: Result<_, _> = self.pipeline.iter().map(stage).collect();
        stages.map_err(|e| Error::internal("a pipeline for MongoDB is malformed").because(e))
    }

    /// Ends it with these fields of each document.
    pub fn giving(mut self, fields: Vec<String>) -> Self {
        if fields.iter().all(|name| is_addressable(name)) {
            let mut kept = Map::from_iter([(ID.to_owned(), json!(u8::from(fields.is_empty())))]);
            kept.extend(fields.iter().map(|name| (name.clone(), json!(1))));
            self.pipeline.push(json!({ "$project": kept }));
        }
        Self { fields, ..self }
    }
}

/// What to say of the server's message, if a pipeline's own check raised it.
pub(super) fn misfit_in(message: &str) -> Option<String> {
    let name = message.split(MISFIT).nth(1)?;
    Some(format!("a document has a value in {} that does not fit the column's type", quote_name(name)))
}

/// Other names would be read as paths or operators.
fn is_addressable(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('$') && !name.contains('.')
}

/// The BSON types that a column takes, if MongoDB can compare them as vatn does.
fn types_of(column: &Column) -> Option<&'static [&'static str]> {
    let types: &[&str] = match (&column.ty, column.code) {
        (Type::Boolean, _) => &["bool"],
        (Type::Long, _) => &["int", "long"],
        (Type::Double, _) => &["int", "long", "double"],
        (Type::Decimal { .. }, _) => &["int", "long", "decimal"],
        (Type::Timestamp { .. }, _) => &["date"],
        (Type::String, TEXTS) if column.collation.is_none() => &["string"],
        (Type::String, OBJECT_IDS) => &["objectId"],
        _ => return None,
    };
    is_addressable(&column.name).then_some(types)
}

pub(super) fn literal(column: &Column, value: &ScalarValue) -> Option<Value> {
    types_of(column)?;
    Some(match value {
        ScalarValue::Boolean(Some(value)) => json!(value),
        ScalarValue::Int64(Some(value)) => json!(value),
        ScalarValue::Float64(Some(value)) if value.is_finite() => json!(value),
        ScalarValue::Decimal128(Some(value), precision, scale) if value.unsigned_abs() < 10_u128.pow(34) => {
            json!({ "$numberDecimal": Decimal128Type::format_decimal(*value, *precision, *scale) })
        }
        ScalarValue::TimestampMicrosecond(Some(micros), _) if micros % 1_000 == 0 => {
            json!({ "$date": { "$numberLong": (micros / 1_000).to_string() } })
        }
        ScalarValue::Utf8(Some(text)) if column.code == OBJECT_IDS => {
            let is_hex = text.len() == 24 && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
            is_hex.then(|| json!({ "$oid": text }))?
        }
        ScalarValue::Utf8(Some(text)) => json!(text),
        _ => return None,
    })
}

fn regex(like: &str) -> Option<Value> {
    let (mut pattern, mut characters) = (String::from("^"), like.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => pattern.push_str(".*"),
            '_' => pattern.push('.'),
            _ => {
                let plain = if character == '\\' { characters.next()? } else { character };
                pattern.extend(plain.is_ascii_punctuation().then_some('\\'));
                pattern.push(plain);
            }
        }
    }
    // The server limits a pattern's length and its backtracking.
    let is_simple = !like.contains('\0') && like.len() <= 1_000 && pattern.matches(".*").count() <= 2;
    is_simple.then(|| json!({ "$regularExpression": { "pattern": pattern + "\\z", "options": "s" } }))
}

struct Builder<'a> {
    select: &'a Select,
    /// The columns that the server judges, each with the types that it takes.
    judged: Vec<(&'a Column, &'static [&'static str])>,
}

impl<'a> Builder<'a> {
    fn judge(&mut self, at: ColumnRef) -> Option<&'a Column> {
        let column = self.select.column(at);
        self.judged.push((column, types_of(column)?));
        Some(column)
    }

    /// MongoDB puts NaN below all numbers.
    fn ordered(&mut self, at: ColumnRef) -> Option<&'a Column> {
        self.judge(at).filter(|column| !column.ty.is_floating())
    }

    /// Matches where the condition is `wanted`, and so never where it is null.
    fn when(&mut self, condition: &Condition, wanted: bool) -> Option<Value> {
        let (at, test) = match condition {
            Condition::Not(inner) => return self.when(inner, !wanted),
            Condition::And(parts) | Condition::Or(parts) if !parts.is_empty() => {
                let word = if matches!(condition, Condition::And(_)) == wanted { "$and" } else { "$or" };
                let parts: Option<Vec<_>> = parts.iter().map(|part| self.when(part, wanted)).collect();
                return Some(json!({ word: parts? }));
            }
            Condition::IsNull(at) => (at, json!({ (if wanted { "$eq" } else { "$ne" }): null })),
            Condition::In(at, values) => (at, self.among(*at, values, wanted)?),
            Condition::Like(at, like) if self.select.column(*at).code == TEXTS => match wanted {
                true => (at, regex(like)?),
                false => (at, json!({ "$type": "string", "$not": regex(like)? })),
            },
            Condition::Compare(at, comparison, value) => {
                use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
                let column = self.judge(*at)?;
                let word = match (comparison, wanted) {
                    (Equal | NotEqual, _) => {
                        let is_in = (*comparison == Equal) == wanted;
                        return Some(
                            json!({ &column.name: self.among(*at, std::slice::from_ref(value), is_in)? }),
                        );
                    }
                    (Less, true) | (GreaterOrEqual, false) => "$lt",
                    (LessOrEqual, true) | (Greater, false) => "$lte",
                    (Greater, true) | (LessOrEqual, false) => "$gt",
                    (GreaterOrEqual, true) | (Less, false) => "$gte",
                };
                let test = json!({ &column.name: { word: literal(column, value)? } });
                let nan = json!({ &column.name: { "$numberDouble": "NaN" } });
                let takes_nan = column.ty.is_floating() && word.starts_with("$g");
                return Some(if takes_nan { json!({ "$or": [test, nan] }) } else { test });
            }
            _ => return None,
        };
        Some(json!({ &self.judge(*at)?.name: test }))
    }

    fn among(&self, at: ColumnRef, values: &[ScalarValue], wanted: bool) -> Option<Value> {
        let column = self.select.column(at);
        let mut values = values.iter().map(|value| literal(column, value)).collect::<Option<Vec<_>>>()?;
        values.extend((!wanted).then_some(Value::Null));
        Some(json!({ (if wanted { "$in" } else { "$nin" }): values }))
    }

    /// The condition, or a value of another type in one of its columns, which the check then finds.
    fn filter(&mut self, condition: &Condition) -> Option<Value> {
        let before = self.judged.len();
        let mut ways = vec![self.when(condition, true)?];
        for (column, types) in &self.judged[before..] {
            let mut others: Vec<_> = TYPES.into_iter().filter(|other| !types.contains(other)).collect();
            others.extend((!NUMBERS.contains(&types[0])).then_some("number"));
            let way = json!({ &column.name: { "$type": others } });
            if !ways.contains(&way) {
                ways.push(way);
            }
        }
        Some(json!({ "$or": ways }))
    }

    /// Passes every document, or fails with the name of a field that holds a type that its column does not.
    fn check(&mut self) -> Option<Value> {
        self.judged.sort_by_key(|(column, _)| &column.name);
        self.judged.dedup_by_key(|(column, _)| &column.name);
        let branch = |(column, types): &(&Column, &[&str])| {
            let (found, taken) =
                (json!({ "$type": path(column) }), [types, &["null", "missing"][..]].concat());
            json!({ "case": { "$not": { "$in": [found, taken] } }, "then": format!("{MISFIT}{}{MISFIT}", column.name) })
        };
        let branches: Vec<_> = self.judged.iter().map(branch).collect();
        let raise = json!({ "$toInt": { "$switch": { "branches": branches, "default": "1" } } });
        (!self.judged.is_empty()).then(|| json!({ "$match": { "$expr": raise } }))
    }

    /// The stages that group, and then give each of `outputs` in the field that its position names.
    fn group(&mut self, keys: &[ColumnRef], outputs: &[Output]) -> Option<Vec<Value>> {
        let (mut id, mut group, mut results) = (Map::new(), Map::new(), Map::new());
        for (place, key) in keys.iter().enumerate() {
            id.insert(format!("k{place}"), json!({ "$ifNull": [path(self.ordered(*key)?), null] }));
        }
        group.insert(ID.to_owned(), Value::Object(id));
        let count = |column| json!({ "$sum": { "$cond": [{ "$gt": [path(column), null] }, 1, 0] } });
        for (place, output) in outputs.iter().enumerate() {
            let (name, own) = (field(place), format!("${}", field(place)));
            let (accumulator, result) = match *output {
                Output::Column(at) => {
                    results.insert(name, json!(format!("$_id.k{}", keys.iter().position(|key| *key == at)?)));
                    continue;
                }
                Output::CountRows => (json!({ "$sum": 1 }), json!({ "$ifNull": [own, 0] })),
                Output::Count(at) => (count(self.judge(at)?), json!({ "$ifNull": [own, 0] })),
                Output::Min(at) => (json!({ "$min": path(self.ordered(at)?) }), json!(own)),
                Output::Max(at) => (json!({ "$max": path(self.ordered(at)?) }), json!(own)),
                // A sum of longs would turn into a double, and one of decimals is rounded to 34 digits.
                Output::Sum(at) => {
                    let column = self.judge(at).filter(|column| column.ty == Type::Long)?;
                    group.insert(format!("n{place}"), count(column));
                    let sum = json!({ "$sum": { "$toDecimal": path(column) } });
                    (sum, json!({ "$cond": [format!("$n{place}"), own, null] }))
                }
                Output::CountDistinct(_) => return None,
            };
            group.insert(name.clone(), accumulator);
            results.insert(name, result);
        }
        let mut stages = vec![json!({ "$group": group })];
        if keys.is_empty() {
            // No documents make no group, and SQL wants one.
            let only = json!({ "$ifNull": [{ "$arrayElemAt": ["$all", 0] }, {}] });
            stages = vec![json!({ "$facet": { "all": stages } }), json!({ "$replaceWith": only })];
        }
        stages.push(json!({ "$replaceWith": results }));
        Some(stages)
    }
}

fn path(column: &Column) -> String {
    format!("${}", column.name)
}

fn field(place: usize) -> String {
    format!("c{place}")
}

pub(super) fn request(select: &Select) -> Option<Request> {
    if !select.joins.is_empty() {
        return None;
    }
    let mut builder = Builder { select, judged: Vec::new() };
    let filters: Vec<_> = select.filter.iter().map(|one| builder.filter(one)).collect::<Option<_>>()?;
    let sorted_by = select.order_by.iter().map(|key| key.by);
    let outputs: Vec<_> = select.outputs.iter().copied().chain(sorted_by).collect();
    let (mut later, names): (Vec<Value>, Vec<String>) = match &select.group_by {
        Some(keys) => (builder.group(keys, &outputs)?, (0..outputs.len()).map(field).collect()),
        None => {
            let name = |(place, output): (usize, &Output)| match *output {
                Output::Column(at) if place < select.outputs.len() => Some(select.column(at).name.clone()),
                Output::Column(at) => Some(builder.ordered(at)?.name.clone()),
                _ => None,
            };
            (Vec::new(), outputs.iter().enumerate().map(name).collect::<Option<_>>()?)
        }
    };
    let (fields, sorted_by) = names.split_at(select.outputs.len());
    let mut order = Map::new();
    for (key, name) in select.order_by.iter().zip(sorted_by) {
        // MongoDB puts nulls below all values.
        if key.nulls_first == key.descending {
            return None;
        }
        order.entry(name).or_insert(json!(if key.descending { -1 } else { 1 }));
    }
    if order.len() > 32 {
        return None;
    }
    later.extend((!order.is_empty()).then(|| json!({ "$sort": order })));
    later.extend(select.limit.map(|limit| match limit {
        0 => json!({ "$match": { "$expr": false } }),
        _ => json!({ "$limit": limit.min(i64::MAX.unsigned_abs()) }),
    }));
    let first = (!filters.is_empty()).then(|| json!({ "$match": { "$and": filters } }));
    let pipeline = first.into_iter().chain(builder.check()).chain(later).collect();
    let compares_text = builder.judged.iter().any(|(column, _)| column.code == TEXTS);
    Some(Request { compares_text, ..Request::new(&select.from.name, pipeline) }.giving(fields.to_vec()))
}
