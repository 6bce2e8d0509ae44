//! What each kind of database gives vatn: its tables, their rows, and a way to add rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema, SchemaRef};
use futures::stream::BoxStream;
use vatn_base::{Error, Result, quote_name};
use vatn_engine::extend::Running;
use vatn_table::{Field, Type};

use crate::Select;
use crate::capture::Capture;

/// The zone in which drivers give and take instants.
pub const ZONE: &str = "UTC";
/// A driver ends a batch at this many rows, or once it holds [`BATCH_BYTES`].
pub const BATCH_ROWS: usize = 8192;
pub const BATCH_BYTES: usize = 16 << 20;

/// Rows with the schema that [`arrow_schema`] gives for their columns.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A table's name as its database spells it. MySQL's and MongoDB's databases count as schemas.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote_name(&self.schema), quote_name(&self.name))
    }
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Column {
    pub name: String,
    /// What its values become. Nested fields need no ids.
    pub ty: Type,
    /// As the database declares it, such as `numeric(10,2)`. It is empty for a count or a sum.
    pub source_type: String,
    /// Whether vatn can see a null in it, which includes values that the mapping turns into nulls.
    pub nullable: bool,
    pub comment: Option<String>,
    pub collation: Option<String>,
    /// The driver's own note of how to decode it, such as a type's OID.
    pub code: u64,
}

impl Column {
    /// A nullable column with nothing else known of it.
    pub fn new(name: impl Into<String>, ty: Type, source_type: impl Into<String>) -> Self {
        let (name, source_type) = (name.into(), source_type.into());
        Self { name, ty, source_type, nullable: true, comment: None, collation: None, code: 0 }
    }

    /// The column as a table of the lake would have it, without an id.
    pub fn field(&self) -> Field {
        let field = Field::optional(&self.name, self.ty.clone());
        Field { required: !self.nullable, doc: self.comment.clone(), ..field }
    }
}

/// Every field is nullable, and has its [query form](Type::query_type) in [`ZONE`]: text and UUIDs are `Utf8View`.
pub fn arrow_schema(columns: &[Column]) -> Result<SchemaRef> {
    let field = |column: &Column| Ok(ArrowField::new(&column.name, column.ty.query_type(ZONE)?, true));
    Ok(Arc::new(ArrowSchema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?)))
}

/// A table, view or collection, as its database describes it.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SourceTable {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The positions of the primary key's columns, in the key's order.
    pub key: Vec<usize>,
    pub comment: Option<String>,
    pub is_view: bool,
    /// The database's own estimate, if it has one at hand.
    pub rows: Option<u64>,
}

/// An entry in a schema's list of tables.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub is_view: bool,
}

/// One database, reached with one set of credentials. Making one connects to nothing.
///
/// Names are given and returned in their exact spelling. No error may hold a password.
pub trait Database: Send + Sync + 'static {
    /// Connects, to show that the address and the credentials work.
    fn greet(&self) -> Running<'_, ()>;

    /// The schemas that hold users' tables, without the database's own.
    fn schemas(&self) -> Running<'_, Vec<String>>;

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>>;

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>>;

    /// The request to send for `select`, which `EXPLAIN` shows. It is `None` unless the database would give
    /// exactly vatn's answer, and never for a [`Select::of`]. A SQL database calls [`Select::to_sql`].
    fn prepare(&self, select: &Select) -> Option<String>;

    /// Runs a request that [`prepare`](Self::prepare) made, whose result has these columns, of which there
    /// may be none. Nothing happens until the stream is polled, and dropping it stops the work at the source.
    fn fetch(self: Arc<Self>, request: String, columns: Vec<Column>) -> Batches;

    /// Adds all the rows in one transaction, or none if the stream fails or the future is dropped, and counts
    /// them. Columns that are not among `columns` get the database's defaults. If the answer to the commit
    /// is lost, the error's kind is `CommitUnknown`.
    fn insert<'a>(
        &'a self,
        table: &'a SourceTable,
        _columns: &'a [Column],
        _rows: Batches,
    ) -> Running<'a, u64> {
        Box::pin(async move { Err(Error::unsupported(format!("{} can only be read", table.name))) })
    }

    /// How a pipe copies its tables. With `None` it reads them one by one, each as it is at the time.
    fn capture(&self) -> Option<&dyn Capture> {
        None
    }
}
