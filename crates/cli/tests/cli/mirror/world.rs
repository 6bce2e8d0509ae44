//! A database in memory that remembers every state it has had, and the log between them.

use std::collections::BTreeMap;
use std::sync::Arc;

use vatn_base::Result;
use vatn_connect::{Column, SourceTable, TableName};
use vatn_table::Type;

/// Values as text. The first is the key, in a table that has one.
pub type Row = Vec<Option<String>>;
/// The column that the log leaves out of a keyed table's update unless it has changed, as PostgreSQL does.
pub const LARGE: &str = "body";

#[derive(Clone)]
pub struct Table {
    pub described: Arc<SourceTable>,
    pub rows: Vec<Row>,
    pub identity: usize,
    /// The columns that were added with a value.
    pub filled: Vec<String>,
}

pub type State = BTreeMap<TableName, Table>;

#[derive(Clone)]
pub enum Entry {
    /// The old row and the new.
    Row(Arc<SourceTable>, Option<Row>, Option<Row>),
    Truncated(TableName),
}

/// Called with the name of each request, which it may make fail.
pub type Meddler = Box<dyn FnMut(&mut World, &str) -> Result<()> + Send>;

#[derive(Default)]
pub struct World {
    pub tables: State,
    /// The state after each transaction, and what it did.
    pub history: Vec<(State, Vec<Entry>)>,
    open: Vec<Entry>,
    /// How many transactions the slot has let go.
    pub slot: Option<usize>,
    pub meddler: Option<Meddler>,
    /// The chunks that have been read.
    pub reads: Vec<String>,
    pub most_readers: usize,
    /// Whether a table has more than one chunk.
    pub splits: bool,
    /// How many changes a stretch holds, at most.
    pub stretch: Option<usize>,
}

pub fn name(text: &str) -> TableName {
    let (schema, table) = text.split_once('.').unwrap_or(("public", text));
    TableName::new(schema, table)
}

/// From values with spaces between.
pub fn row(text: &str) -> Row {
    text.split(' ').map(|value| (value != "NULL").then(|| value.to_owned())).collect()
}

pub fn line(row: &Row) -> String {
    row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(" ")
}

fn column(text: &str) -> Column {
    let (name, ty) = text.split_once(':').unwrap_or((text, "text"));
    let own = match ty {
        "int" => Type::Int,
        "long" => Type::Long,
        _ => Type::String,
    };
    Column::new(name, own, ty)
}

impl World {
    /// Columns are such as `id:int name`. A first one called `id` is the key.
    pub fn create(&mut self, table: &str, columns: &str) -> &mut Self {
        let columns: Vec<_> = columns.split(' ').map(column).collect();
        let key = if columns[0].name == "id" { vec![0] } else { Vec::new() };
        let described =
            SourceTable { name: name(table), columns, key, comment: None, is_view: false, rows: None };
        let (described, identity) = (Arc::new(described), self.history.len());
        self.tables.insert(name(table), Table { described, rows: Vec::new(), identity, filled: Vec::new() });
        self
    }

    pub fn table(&mut self, table: &str) -> &mut Table {
        self.tables.get_mut(&name(table)).expect(table)
    }

    pub fn describe(&mut self, table: &str) -> &mut SourceTable {
        Arc::make_mut(&mut self.table(table).described)
    }

    /// Replaces the row at a place, or adds one.
    pub fn change(&mut self, table: &str, at: Option<usize>, new: Option<Row>) -> &mut Self {
        let own = self.table(table);
        let old = at.map(|at| own.rows.remove(at));
        own.rows.extend(new.clone());
        let entry = Entry::Row(own.described.clone(), old, new);
        self.open.push(entry);
        self
    }

    fn place(&mut self, table: &str, first: &str) -> Option<usize> {
        Some(self.table(table).rows.iter().position(|row| row[0].as_deref() == Some(first)).expect(first))
    }

    /// Rows have commas between.
    pub fn insert(&mut self, table: &str, rows: &str) -> &mut Self {
        rows.split(", ").fold(self, |world, text| world.change(table, None, Some(row(text))))
    }

    pub fn update(&mut self, table: &str, first: &str, new: &str) -> &mut Self {
        let at = self.place(table, first);
        self.change(table, at, Some(row(new)))
    }

    pub fn delete(&mut self, table: &str, first: &str) -> &mut Self {
        let at = self.place(table, first);
        self.change(table, at, None)
    }

    pub fn truncate(&mut self, table: &str) -> &mut Self {
        self.table(table).rows.clear();
        self.open.push(Entry::Truncated(name(table)));
        self
    }

    pub fn add_column(&mut self, table: &str, text: &str, value: Option<&str>) -> &mut Self {
        self.describe(table).columns.push(column(text));
        let own = self.table(table);
        own.rows.iter_mut().for_each(|row| row.push(value.map(str::to_owned)));
        own.filled.extend(value.map(|_| column(text).name));
        self
    }

    pub fn drop_column(&mut self, table: &str, at: usize) -> &mut Self {
        self.describe(table).columns.remove(at);
        self.table(table).rows.iter_mut().for_each(|row| drop(row.remove(at)));
        self
    }

    pub fn set_column(&mut self, table: &str, at: usize, text: &str) -> &mut Self {
        self.describe(table).columns[at] = column(text);
        self
    }

    pub fn commit(&mut self) -> &mut Self {
        self.history.push((self.tables.clone(), std::mem::take(&mut self.open)));
        self
    }

    pub fn lines(&mut self, table: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.table(table).rows.iter().map(line).collect();
        lines.sort();
        lines
    }
}
