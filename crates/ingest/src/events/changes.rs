//! What messages do to a table, in their order, while each row is still text.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use vatn_base::same_name;

use super::avro::Record;
use super::logical::Logical;
use super::object::{Object, push_name, push_string};
use super::{Fault, Messages, Place, Settings, Target};

/// In a log of changes: what each row stands for, and the columns whose values it lacks.
const CHANGE_TYPE: &str = "_change_type";
const UNCHANGED: &str = "_unchanged";
/// A topic's messages have few schemas at a time.
const MOST_SCHEMAS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Put,
    Delete,
    Truncate,
}

pub(super) struct Change<'a> {
    pub place: Place,
    pub effect: Effect,
    pub text: Cow<'a, [u8]>,
    /// The columns that keep their values.
    pub unchanged: Vec<String>,
}

/// What a database did to one row.
pub(super) enum Event<'a> {
    Insert(Object<'a>),
    Update { before: Option<Object<'a>>, after: Object<'a> },
    Delete(Object<'a>),
}

/// What outlasts a run of messages.
#[derive(Default)]
pub(super) struct Memory {
    /// The database table that the events have been of.
    pub table: Option<String>,
    /// That table's primary key.
    pub key: Vec<String>,
    schemas: Vec<(String, Arc<Logical>)>,
}

impl Memory {
    pub fn new(table: Option<String>) -> Self {
        Self { table, ..Self::default() }
    }

    /// Every message repeats its schema, which is understood once.
    pub fn schema(
        &mut self,
        json: &str,
        read: fn(&serde_json::Value) -> Logical,
    ) -> Result<Arc<Logical>, Fault> {
        if let Some((_, known)) = self.schemas.iter().rev().find(|(text, _)| text == json) {
            return Ok(known.clone());
        }
        let schema =
            serde_json::from_str(json).map_err(|e| Fault::new(format!("its schema is malformed: {e}")))?;
        if self.schemas.len() == MOST_SCHEMAS {
            self.schemas.remove(0);
        }
        let known = Arc::new(read(&schema));
        self.schemas.push((json.to_owned(), known.clone()));
        Ok(known)
    }
}

pub(super) struct Changes<'a> {
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub memory: &'a mut Memory,
    pub messages: &'a Messages,
    /// For each message, its key if that is in Avro. Empty without a registry.
    pub avro_keys: &'a [Option<Result<Record, Fault>>],
    pub list: Vec<Change<'a>>,
    pub faults: Vec<(Place, Fault)>,
    /// The columns that the messages' schemas name.
    pub declared: Vec<Field>,
    last_declared: Option<Arc<Logical>>,
}

impl<'a> Changes<'a> {
    pub fn new(
        settings: &'a Settings,
        target: &'a Target,
        memory: &'a mut Memory,
        messages: &'a Messages,
        avro_keys: &'a [Option<Result<Record, Fault>>],
    ) -> Self {
        let (list, faults, declared) = (Vec::with_capacity(messages.len()), Vec::new(), Vec::new());
        Self { settings, target, memory, messages, avro_keys, list, faults, declared, last_declared: None }
    }

    pub fn key(&self) -> &[String] {
        if self.target.key.is_empty() { &self.memory.key } else { &self.target.key }
    }

    pub fn push(&mut self, place: Place, effect: Effect, text: impl Into<Cow<'a, [u8]>>) {
        self.list.push(Change { place, effect, text: text.into(), unchanged: Vec::new() });
    }

    pub fn plain(&mut self, place: Place, text: &'a [u8]) {
        self.push(place, Effect::Put, text);
    }

    pub fn record(&mut self, place: Place, record: &Record) -> Result<(), Fault> {
        self.declare(&record.columns, &record.columns);
        let (text, _) = self.respell(&Object::parse(&record.json, "the record")?, Some(&record.columns))?;
        self.push(place, Effect::Put, text);
        Ok(())
    }

    /// Notes the types of `columns`, which are part of `schema`.
    pub fn declare(&mut self, schema: &Arc<Logical>, columns: &Logical) {
        if self.last_declared.replace(schema.clone()).is_some_and(|last| Arc::ptr_eq(&last, schema)) {
            return;
        }
        for (name, logical) in columns.fields() {
            widen(&mut self.declared, Field::new(name, logical.data_type(), true));
        }
    }

    /// The columns that a log of changes has beside the row's.
    pub fn log_columns(&self) -> Vec<Field> {
        let names = Field::new_list(UNCHANGED, Field::new("element", DataType::Utf8, true), true);
        let columns = [
            (Field::new(CHANGE_TYPE, DataType::Utf8, true), self.settings.envelope.tells_changes()),
            (names, self.settings.envelope.is_debezium()),
        ];
        columns
            .into_iter()
            .filter(|(_, is_there)| *is_there && self.target.logs)
            .map(|(field, _)| field)
            .collect()
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.target
            .columns
            .as_ref()?
            .fields()
            .iter()
            .find(|field| same_name(field.name(), name))
            .map(AsRef::as_ref)
    }

    /// The row as plain JSON, and the columns for which it has only a placeholder.
    pub fn respell(
        &self,
        row: &Object<'_>,
        columns: Option<&Logical>,
    ) -> Result<(Vec<u8>, Vec<String>), Fault> {
        let size: usize = row.0.iter().map(|(name, json)| name.len() + json.len() + 8).sum();
        let (mut text, mut unchanged) = (Vec::with_capacity(size + 2), Vec::new());
        text.push(b'{');
        for (index, (name, json)) in row.0.iter().enumerate() {
            push_name(&mut text, name);
            if self.settings.placeholder.as_ref().is_some_and(|placeholder| placeholder.is(json)) {
                unchanged.push(name.to_string());
                text.extend_from_slice(b"null");
                continue;
            }
            let unsaid;
            let logical = match columns.map(Logical::fields) {
                Some(fields) => {
                    let likely = fields.get(index).filter(|(own, _)| own == name);
                    likely
                        .or_else(|| fields.iter().find(|(own, _)| same_name(own, name)))
                        .map(|(_, logical)| logical)
                }
                None if self.settings.envelope.is_debezium() => {
                    unsaid = self.field(name).map(|field| Logical::Unsaid(field.data_type().clone()));
                    unsaid.as_ref()
                }
                None => None,
            };
            match logical {
                Some(logical) => logical
                    .respell(json, self.settings.said_of(name), &mut text)
                    .map_err(|fault| fault.in_column(name))?,
                None => text.extend_from_slice(json.as_bytes()),
            }
        }
        text.push(b'}');
        Ok((text, unchanged))
    }

    /// What a delete needs of a row. A transform may make the key of any columns.
    pub fn deletion(&self, row: &Object<'_>, columns: Option<&Logical>) -> Result<Vec<u8>, Fault> {
        let key = row.only(self.key()).filter(|_| !self.target.transforms);
        Ok(self.respell(key.as_ref().unwrap_or(row), columns)?.0)
    }

    pub fn event(&mut self, place: Place, event: Event<'_>, columns: Option<&Logical>) -> Result<(), Fault> {
        if self.target.logs {
            let (word, row) = match &event {
                Event::Insert(row) => ("INSERT", row),
                Event::Update { after, .. } => ("UPDATE", after),
                Event::Delete(row) => ("DELETE", row),
            };
            let (text, unchanged) = self.respell(row, columns)?;
            self.log(place, word, text, &unchanged);
            return Ok(());
        }
        let (before, after) = match event {
            Event::Update { .. } | Event::Delete(_) if self.key().is_empty() => {
                return Err(Fault::new("it changes a row, and neither it nor the table has a key to find that row by")
                    .hint("set 'key' to columns that identify a row, or 'mode' to 'append' to keep a log of the changes"));
            }
            Event::Delete(row) => {
                self.push(place, Effect::Delete, self.deletion(&row, columns)?);
                return Ok(());
            }
            Event::Insert(after) => (None, after),
            Event::Update { before, after } => {
                (before.filter(|before| before.differs_in(&after, self.key())), after)
            }
        };
        let (text, unchanged) = self.respell(&after, columns)?;
        if let Some(before) = before {
            self.push(place, Effect::Delete, self.deletion(&before, columns)?);
        }
        self.list.push(Change { place, effect: Effect::Put, text: text.into(), unchanged });
        Ok(())
    }

    fn log(&mut self, place: Place, word: &str, mut row: Vec<u8>, unchanged: &[String]) {
        row.pop();
        push_name(&mut row, CHANGE_TYPE);
        push_string(&mut row, word);
        if !unchanged.is_empty() {
            push_name(&mut row, UNCHANGED);
            row.extend_from_slice(serde_json::json!(unchanged).to_string().as_bytes());
        }
        row.push(b'}');
        self.push(place, Effect::Put, row);
    }

    pub fn truncate(&mut self, place: Place) -> Result<(), Fault> {
        let doubt = match self.settings.merges_tables {
            true => Some("the rows of other tables would go too"),
            false => (!self.target.is_ordered)
                .then_some("Kafka does not say which messages of other partitions came before it"),
        };
        match (self.settings.truncates, doubt) {
            (Some(false), _) => {}
            _ if self.target.logs => self.log(place, "TRUNCATE", b"{}".to_vec(), &[]),
            (None, Some(doubt)) => {
                return Err(Fault::new(format!("it truncates the table, but {doubt}"))
                    .hint("set 'truncates' to 'apply' or 'skip'")
                    .stopping());
            }
            _ => self.push(place, Effect::Truncate, Vec::new()),
        }
        Ok(())
    }

    /// Whether the pipe follows the table of this name. One topic often carries a whole database.
    pub fn follows(&mut self, parts: &[Option<Cow<'_, str>>]) -> Result<bool, Fault> {
        if parts.last().is_none_or(|table| table.as_ref().is_none_or(|table| table.is_empty())) {
            return Ok(true);
        }
        let parts: Vec<&str> = parts.iter().flatten().map(AsRef::as_ref).collect();
        if let Some(tables) = &self.settings.tables {
            return Ok((0..parts.len()).any(|from| tables.is_match(parts[from..].join("."))));
        }
        let name = parts.join(".").replace('\0', "");
        match self.memory.table.get_or_insert_with(|| name.clone()) {
            first if *first == name => Ok(true),
            first => Err(Fault::new(format!(
                "it is an event of the table {name}, and earlier ones were of {first}"
            ))
            .hint(format!("name the tables to follow, as in 'source_table' = '{first}'; '*' takes them all"))
            .stopping()),
        }
    }
}

/// Adds a field, or makes the one of its name wide enough for both.
fn widen(fields: &mut Vec<Field>, new: Field) {
    let Some(old) = fields.iter_mut().find(|old| same_name(old.name(), new.name())) else {
        return fields.push(new);
    };
    let data_type = match (old.data_type(), new.data_type()) {
        (DataType::Struct(old), DataType::Struct(new)) => {
            let mut both = Vec::new();
            old.iter().chain(new).for_each(|field| widen(&mut both, Field::clone(field)));
            DataType::Struct(both.into())
        }
        (DataType::Decimal128(a, s), DataType::Decimal128(b, t)) => {
            let (whole, scale) = ((*a as i8 - s).max(*b as i8 - t), *s.max(t));
            super::logical::decimal(Some((whole + scale) as u8), scale.into())
        }
        (DataType::Int64, DataType::Int32) | (DataType::Float64 | DataType::Utf8, _) => return,
        (_, new) => new.clone(),
    };
    old.set_data_type(data_type);
}
