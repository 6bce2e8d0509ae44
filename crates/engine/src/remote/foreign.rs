//! Catalogs whose tables are not Iceberg's, such as a database's. Another crate implements them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use vatn_base::Result;
use vatn_table::Field;

use crate::Rows;
use crate::syntax::Running;

/// One value of a catalog's option `type`.
#[derive(Clone, Copy)]
pub struct ForeignKind {
    /// The first is the one that is shown.
    pub names: &'static [&'static str],
    /// Its options beside those that every such catalog has. None is secret.
    pub options: &'static [&'static str],
    /// Whether its `uri` is a file of this machine, which the engine guards and gives as an absolute path.
    pub is_file: bool,
}

/// What `CREATE CATALOG` gave, with its secrets in the clear.
pub struct Attachment {
    pub name: String,
    pub kind: &'static str,
    /// A password is never left in `uri`.
    pub options: BTreeMap<&'static str, String>,
    /// Whether an administrator defined it.
    pub trusted: bool,
}

pub trait Federation: Send + Sync {
    fn kinds(&self) -> Vec<ForeignKind>;

    /// Checks the options, and connects to nothing.
    fn open(&self, attachment: Attachment) -> Result<Arc<dyn ForeignCatalog>>;

    /// Hands the parts of an optimised plan that such catalogs can compute over to them.
    fn push_down(&self, plan: LogicalPlan) -> datafusion::error::Result<LogicalPlan>;
}

/// It has one level of schemas, and names match by exact spelling.
pub trait ForeignCatalog: Any + Send + Sync {
    fn greet(&self) -> Running<'_, ()>;

    /// Where a table is sought whose name has no schema.
    fn default_schema(&self) -> Option<&str>;

    fn takes_rows(&self) -> bool;

    fn schemas(&self) -> Running<'_, Vec<String>>;

    /// Each name, and whether it is a view's.
    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<(String, bool)>>;

    fn table<'a>(&'a self, schema: &'a str, name: &'a str) -> Running<'a, Option<Arc<dyn ForeignTable>>>;
}

pub trait ForeignTable: Send + Sync {
    fn fields(&self) -> Vec<Field>;

    /// What `DESCRIBE EXTENDED` adds.
    fn facts(&self) -> Vec<(String, String)>;

    fn provider(&self, zone: &str) -> Result<Arc<dyn TableProvider>>;

    /// Adds all the rows or none, and counts them. They have the columns at these positions.
    fn insert<'a>(&'a self, columns: &'a [usize], rows: Rows) -> Running<'a, u64>;
}
