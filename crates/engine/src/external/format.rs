//! What another crate implements, so that tables in its format can be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result, same_name};
use vatn_storage::{Location, Storage};
use vatn_table::schema::NameMapping;
use vatn_table::{Field, FieldId, Schema, TableIo, Type};

use super::{Committer, Listed, Wanted};
use crate::syntax::Running;

pub type Options = BTreeMap<String, String>;

/// A way to keep a table that is not Iceberg's. A lake has one of each for as long as it is open, so it may
/// hold a bounded cache. Keys must include [`Storage::reader_of`], or one user's credentials would answer for another's.
pub trait TableFormat: Send + Sync {
    /// What follows `USING`, in lower case.
    fn name(&self) -> &'static str;

    /// The table function that reads such a table by its path, if there is one.
    fn function(&self) -> Option<&'static str> {
        None
    }

    /// Settles the version and the columns. Where there is no such table, the error is of the kind `NotFound`.
    /// Options and features that it does not know are refused by name.
    fn open(&self, opening: Opening) -> Running<'_, Arc<dyn ExternalTable>>;

    /// An empty table with the declared columns, where [`open`](Self::open) has found none. Nothing is stored until
    /// its first commit, which may have no files.
    fn create(&self, opening: Opening, properties: Options) -> Running<'_, Arc<dyn ExternalTable>> {
        drop(properties);
        let refusal = Error::unsupported(format!("vatn does not make {} tables", self.name()))
            .because(format!("there is none at {}", opening.placement.location))
            .with_hint("give the LOCATION of one that exists, or leave out USING for an Iceberg table");
        Box::pin(async { Err(refusal) })
    }
}

/// What a catalog knows of a table, be it the lake's or a metastore.
#[derive(Clone)]
pub struct Placement {
    /// A [`TableFormat::name`].
    pub format: String,
    pub location: Location,
    /// For the format `hive`: [`INPUT_FORMAT`](Self::INPUT_FORMAT), [`SERDE`](Self::SERDE), the table's
    /// parameters and its SerDe's.
    pub options: Options,
    /// For a format that does not keep its own columns, and for a table that is being made.
    pub declared: Option<Declared>,
    /// The way to its files, for a catalog that has credentials of its own. Otherwise the lake's are used: freely
    /// if an administrator defined the catalog, and else as far as the reader may read files.
    pub storage: Option<Storage>,
}

impl Placement {
    /// The options that hold the names of Java classes.
    pub const INPUT_FORMAT: &'static str = "file.inputformat";
    pub const SERDE: &'static str = "serialization.lib";
    /// The option that lists the columns of the type `CHAR`, with commas between. Some writers pad their values with
    /// spaces, which do not count.
    pub const PADDED: &'static str = "columns.padded";

    pub fn padded(&self, schema: &Schema) -> Vec<FieldId> {
        let names = self.options.get(Self::PADDED).map_or("", String::as_str);
        let is_padded = |field: &&Field| {
            field.ty == Type::String && names.split(',').any(|name| same_name(name, &field.name))
        };
        schema.fields.iter().filter(is_padded).map(|field| field.id).collect()
    }

    pub fn new(format: &str, location: Location) -> Self {
        Self { format: format.to_owned(), location, options: Options::new(), declared: None, storage: None }
    }
}

#[derive(Clone)]
pub struct Declared {
    /// All columns, with ids. Those that are not in `partition_by` are in the order of the files' own.
    pub schema: Schema,
    pub partition_by: Vec<FieldId>,
    /// `None` if there is no partition column, and the files are in the table's folder.
    pub partitions: Option<Arc<dyn Partitions>>,
}

/// A catalog's list of a table's partitions.
pub trait Partitions: Send + Sync {
    /// At least those that may hold wanted rows. The caller prunes the others.
    fn matching<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Vec<Folder>>;
}

/// One partition.
#[derive(Debug, Clone, PartialEq)]
pub struct Folder {
    /// For each partition column, unescaped. NULL is `__HIVE_DEFAULT_PARTITION__`.
    pub values: Vec<String>,
    pub location: Location,
    /// In place of the table's options, for a partition that is stored in another way.
    pub options: Option<Arc<Options>>,
}

impl Partitions for Vec<Folder> {
    fn matching<'a>(&'a self, _: &'a Wanted) -> Running<'a, Vec<Folder>> {
        Box::pin(async { Ok(self.clone()) })
    }
}

/// A point in a table's history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum At {
    /// As the user gave it.
    Version(String),
    /// In milliseconds since 1970.
    Time(i64),
}

/// All that a format gets in order to open a table.
#[derive(Clone)]
pub struct Opening {
    /// The table's name, or the path that the user gave, for errors.
    pub name: String,
    /// A table function's other options are in its `options`, by their names in lower case.
    pub placement: Placement,
    /// The only way to files that the session has been allowed, and the lake's clock and randomness.
    pub io: TableIo,
    /// `None` is the latest version.
    pub at: Option<At>,
    /// The session's time zone.
    pub zone: String,
}

/// A table's columns, and how they are found in Parquet files.
#[derive(Debug, Clone)]
pub struct Layout {
    /// Each field at each depth has an id of its own. [`Schema::new`] gives them.
    pub schema: Arc<Schema>,
    /// Top-level columns whose one value comes with each file, whatever the file holds.
    pub partition_by: Vec<FieldId>,
    /// The same fields in the same order, under the names that files have for them.
    pub stored: Vec<Field>,
    /// Whether a file that has field ids is read by them, and not by names.
    pub by_id: bool,
}

impl Layout {
    /// For files that call each column as the table does, in any case.
    pub fn new(schema: Schema, partition_by: Vec<FieldId>) -> Self {
        Self { stored: schema.fields.clone(), schema: Arc::new(schema), partition_by, by_id: false }
    }

    pub fn partition_columns(&self) -> impl Iterator<Item = &Field> {
        self.partition_by.iter().filter_map(|id| self.schema.fields.iter().find(|field| field.id == *id))
    }

    /// From the names in files to ids. It leaves out the partition columns.
    pub fn mapping(&self) -> NameMapping {
        let held = self.stored.iter().filter(|field| !self.partition_by.contains(&field.id));
        NameMapping::of(&held.cloned().collect::<Vec<_>>())
    }
}

/// One version of one table. It lives for a statement.
pub trait ExternalTable: Send + Sync {
    fn layout(&self) -> &Layout;

    /// The files that may hold wanted rows, oldest first. More do no harm, since the caller prunes too. A statement
    /// may ask several times, and must get the same files each time.
    fn files<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Listed>;

    /// What `DESCRIBE EXTENDED` adds, such as the version.
    fn facts(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The properties that the table keeps itself.
    fn properties(&self) -> Options {
        Options::new()
    }

    /// How many distinct values top-level columns have, where that is known. Only estimates rest on it.
    fn distinct_counts(&self) -> BTreeMap<FieldId, u64> {
        BTreeMap::new()
    }

    /// A table about the table, as in `SELECT * FROM t.history`. The name is in lower case.
    fn part<'a>(&'a self, _name: &'a str) -> Running<'a, Option<Arc<dyn TableProvider>>> {
        Box::pin(async { Ok(None) })
    }

    /// The rows that changed from a point up to this version, both included, if the format keeps such a record.
    fn changes(&self, _from: At) -> Running<'_, Option<Arc<dyn ExternalTable>>> {
        Box::pin(async { Ok(None) })
    }

    /// The way to change the table. The error says why there is none, and what to do.
    fn committer(&self) -> Result<&dyn Committer>;
}
