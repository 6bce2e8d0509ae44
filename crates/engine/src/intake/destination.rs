//! What a user says of the table that rows go to.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};
use vatn_table::properties::Properties;
use vatn_table::{Field, FieldId, TableMetadata};

use super::evolve::{MOST_FIELDS, columns_of};
use crate::ddl::create::TableDefinition;
use crate::session::{Action, Resource, Session};
use crate::syntax::{ColumnDefinition, Syntax, TransformOf, parse_text};
use crate::transaction::OpenTable;

/// The most that a key index takes, unless an option says otherwise or the session has little memory.
const INDEX_BYTES: usize = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Append,
    Upsert,
}

/// Where rows go, and what may be done to the table for them.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    pub table: Vec<String>,
    /// A query that reads [`SOURCE`](super::SOURCE).
    pub transform: Option<String>,
    pub add_columns: bool,
    pub widen_types: bool,
    /// Bytes for the key index. With none, each delivery searches the table's files, which suits a single one.
    pub index_memory: Option<usize>,
    /// Where the arriving rows come from, and the pipe that brings them, for lineage.
    pub origin: Option<vatn_catalog::Dataset>,
    pub pipe: Option<String>,
    /// Whether, with no key, a delete is a whole row, and takes out one that equals it.
    pub deletes_equal_rows: bool,
    mode: Option<Mode>,
    key: Vec<Vec<String>>,
    partition_by: Vec<TransformOf>,
    properties: Properties,
    /// Columns of the arriving rows, for a transform or else for a new table.
    pub(super) columns: Vec<Field>,
}

fn flag(value: &str) -> Result<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| Error::invalid("it is true or false"))
}

impl Destination {
    /// What [`set`](Self::set) takes, beside `table.NAME` for a new table's properties.
    pub const OPTIONS: &[&str] =
        &["key", "mode", "partition_by", "add_columns", "widen_types", "columns", "index_memory"];

    pub fn new(table: Vec<String>) -> Self {
        Self { table, ..Self::default() }
    }

    /// Takes a user's option, or returns false if it is not one of these.
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        self.try_set(name, value).map_err(|e| e.context(format!("the option {name} cannot be '{value}'")))
    }

    fn try_set(&mut self, name: &str, value: &str) -> Result<bool> {
        match name.to_ascii_lowercase().as_str() {
            "add_columns" => self.add_columns = flag(value)?,
            "widen_types" => self.widen_types = flag(value)?,
            "key" if value.trim().is_empty() => return Err(Error::invalid("it names a column, or several")),
            "key" => {
                // A header such as `order id` is one name, whether or not it is quoted.
                let plain = |_| value.split(',').map(|name| vec![name.trim().to_owned()]).collect();
                self.key = parse_text(value, |syntax| syntax.list(Syntax::name)).unwrap_or_else(plain);
            }
            "mode" if value.eq_ignore_ascii_case("append") => self.mode = Some(Mode::Append),
            "mode" if value.eq_ignore_ascii_case("upsert") => self.mode = Some(Mode::Upsert),
            "mode" => return Err(Error::invalid("it is append or upsert")),
            "partition_by" => self.partition_by = parse_text(value, |syntax| syntax.list(Syntax::transform))?,
            "columns" => {
                let column = |syntax: &mut Syntax| Ok(Field::optional(syntax.word()?, syntax.data_type()?));
                self.columns = parse_text(value, |syntax| syntax.list(column))
                    .map_err(|e| e.with_hint("give names and types, as in 'id BIGINT, note STRING'"))?;
            }
            "index_memory" => {
                let bytes = crate::parse_size(value).filter(|_| !value.trim_start().starts_with('-'));
                self.index_memory = Some(bytes.ok_or_else(|| Error::invalid("it is a size, such as '2GB'"))?);
            }
            _ => {
                let Some(property) = name.strip_prefix("table.") else { return Ok(false) };
                vatn_table::properties::validate(property, value)?;
                self.properties.insert(property.to_owned(), value.to_owned());
            }
        }
        Ok(true)
    }

    /// Whether `mode = 'append'` was said.
    pub fn appends(&self) -> bool {
        self.mode == Some(Mode::Append)
    }

    pub(super) fn index_bytes(&self, memory_limit: usize) -> usize {
        self.index_memory.unwrap_or(INDEX_BYTES.min(memory_limit / 4))
    }

    /// Checks the options against each other.
    pub(super) fn check(&self) -> Result<()> {
        if self.appends() && !self.key.is_empty() {
            return Err(Error::invalid("a key makes rows replace each other, and the mode is append")
                .with_hint("leave out one of the two options"));
        }
        self.definition(&[]).version().map(drop)
    }

    /// The key that the user gave, or else the one that the source `knows`.
    pub(super) fn named_key(&self, knows: &[String]) -> Vec<Vec<String>> {
        match self.key.is_empty() && !self.appends() {
            true => knows.iter().map(|name| vec![name.clone()]).collect(),
            false => self.key.clone(),
        }
    }

    /// The columns that identify a row of the table. With none, rows are appended.
    pub(super) fn key_in(&self, metadata: &TableMetadata, knows: &[String]) -> Result<Vec<FieldId>> {
        let schema = metadata.schema();
        let primary = &schema.identifier_field_ids;
        let mut key = Vec::new();
        for column in self.named_key(if primary.is_empty() { knows } else { &[] }) {
            let id = schema.resolve(&column).map_err(|e| e.context("cannot find the key in the table"))?.id;
            key.extend(Some(id).filter(|id| !key.contains(id)));
        }
        if primary.is_empty() {
            return Ok(key);
        }
        if !key.is_empty() && (key.len() != primary.len() || key.iter().any(|id| !primary.contains(id))) {
            return Err(Error::invalid("the table exists, and the key is not its primary key")
                .with_hint("leave out the option key"));
        }
        Ok(primary.clone())
    }

    pub(super) fn check_has_key(&self, has_key: bool) -> Result<()> {
        if self.mode == Some(Mode::Upsert) && !has_key {
            return Err(Error::invalid("an upsert needs a key")
                .with_hint("name the columns that identify a row with the option key"));
        }
        Ok(())
    }

    /// Refuses partitioning that a table which exists does not have.
    pub(super) fn check_partitions(&self, metadata: &TableMetadata) -> Result<()> {
        let wanted =
            self.partition_by.iter().map(|of| Ok((metadata.schema().resolve(&of.column)?.id, &of.transform)));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        // The table may have been given other fields since these options made it.
        let is_wanted = |spec: &vatn_table::PartitionSpec| {
            spec.fields.iter().map(|field| (field.source_id, &field.transform)).eq(wanted.iter().copied())
        };
        if wanted.is_empty() || metadata.partition_specs.iter().any(|spec| is_wanted(spec)) {
            return Ok(());
        }
        Err(Error::invalid("the table exists, and is partitioned in another way")
            .with_hint("leave out partition_by, or change the table with ALTER TABLE … ADD PARTITION FIELD"))
    }

    /// The table, if it exists.
    pub(super) async fn open(&self, session: &mut Session) -> Result<Option<OpenTable>> {
        let is_branch =
            self.table.len() > 2 && self.table.last().is_some_and(|last| last.starts_with("branch_"));
        if !is_branch && session.find_relation(&self.table).await?.is_none() {
            session.authorize(Action::Read, Resource::Session).await?;
            return Ok(None);
        }
        session.open_for_writing(&self.table, Action::Insert).await.map(Some)
    }

    pub(super) fn definition(&self, knows: &[String]) -> TableDefinition {
        TableDefinition {
            key: self.named_key(knows),
            partition_by: self.partition_by.clone(),
            properties: self.properties.clone(),
            ..TableDefinition::default()
        }
    }

    /// The table to make for `rows`. An error of kind `Data` says why these rows cannot make it, which
    /// others may.
    pub(super) fn definition_for(&self, rows: &RecordBatch, knows: &[String]) -> Result<TableDefinition> {
        let mut definition = self.definition(knows);
        let mut columns = if self.transform.is_none() { self.columns.clone() } else { Vec::new() };
        let mut arriving = columns_of(rows, self.add_columns, definition.version()?);
        arriving.retain(|field| Field::position(&columns, &field.name).is_none());
        columns.append(&mut arriving);
        columns.truncate(MOST_FIELDS);
        let key = definition.key.iter().map(|name| (name, "key"));
        for (name, what) in key.chain(self.partition_by.iter().map(|of| (&of.column, "partitioning"))) {
            let names = || rows.schema_ref().fields().iter().map(|field| field.name());
            if rows.num_rows() > 0 && !names().any(|own| vatn_base::same_name(own, &name[0])) {
                let missing =
                    format!("the rows have no column {}, which the new table's {what} needs", name[0]);
                let hint = "correct the option, or create the table first";
                return Err(Error::invalid(missing).with_hint(hint).suggest(&name[0], names()));
            }
            // A column of nothing but NULL says nothing of its type.
            let given = rows.schema_ref().fields().iter().zip(rows.columns());
            let mut given = given.filter(|(field, _)| vatn_base::same_name(field.name(), &name[0]));
            if !given.any(|(_, values)| values.logical_null_count() < values.len()) {
                let name = name.join(".");
                return Err(Error::data(format!(
                    "the row has no value for {name}, which the new table's {what} needs"
                )));
            }
        }
        if columns.is_empty() {
            return Err(Error::data("the row has no value that a new table could hold"));
        }
        let column = |field| ColumnDefinition { field, default: None, primary_key: false };
        definition.columns = columns.into_iter().map(column).collect();
        Ok(definition)
    }
}
