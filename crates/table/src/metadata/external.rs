//! The metadata of a table that is not Iceberg's.
//!
//! Such a table has a metadata file with no snapshots, so that its columns have ids for grants, policies and
//! lineage to refer to. Nothing may take it for an empty table.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use super::TableMetadata;
use crate::FieldId;
use crate::properties::Properties;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct External {
    /// How its files are read.
    pub options: Properties,
    /// Each partition's values and folder, in order. A folder inside the table's is relative to that.
    pub partitions: Vec<(Vec<String>, String)>,
    /// The names that files have for fields, where those are not the fields' own.
    pub stored_names: Vec<(FieldId, String)>,
    /// The distinct values and the average length of columns, when they were last counted in `counted_rows` rows.
    pub distinct: Vec<(FieldId, u64, Option<u64>)>,
    pub counted_rows: u64,
}

impl TableMetadata {
    /// Refuses work that needs the table's rows to be in its snapshots.
    pub fn check_iceberg(&self) -> Result<()> {
        match self.external {
            None => Ok(()),
            Some(_) => Err(Error::unsupported("this is not supported on an external table")
                .because("it has no Iceberg snapshots or manifests")
                .with_hint("query it with SQL, or make it Iceberg with CALL system.migrate")),
        }
    }
}
