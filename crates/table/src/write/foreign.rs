//! Data files for a table of another format, whose readers have other habits than Iceberg's.

use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use crate::properties::Properties;
use crate::{FieldId, Schema};

const SETTING: &str = "vatn.write.foreign";

/// How such files differ. Their columns always have exactly the schema's names, since readers may go by those.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ForeignStyle {
    /// Whether columns and the fields of structs carry their ids. Nothing else does.
    pub has_ids: bool,
    /// The `INT` fields that the table keeps in 8 or 16 bits.
    pub narrow: Vec<(FieldId, i8)>,
}

impl ForeignStyle {
    /// Puts it among a write's settings, with which it travels to workers.
    pub fn add_to(&self, settings: &mut Properties) -> Result<()> {
        let text =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot describe a write").because(e))?;
        settings.insert(SETTING.to_owned(), text);
        Ok(())
    }

    /// No property of a table's `own` can ask for it: Iceberg could not read the files.
    pub(super) fn of(settings: &Properties, own: &Properties) -> Result<Option<Self>> {
        let text = settings.get(SETTING).filter(|_| !own.contains_key(SETTING));
        let style = text.map(|text| serde_json::from_str(text)).transpose();
        style.map_err(|e| Error::internal("cannot understand a write").because(e))
    }

    pub(super) fn bits(&self, id: FieldId) -> Option<i8> {
        self.narrow.iter().find(|(narrow, _)| *narrow == id).map(|(_, bits)| *bits)
    }

    /// Readers would silently cut a number to its column's width. `ids` has the field of each leaf.
    pub(super) fn check(
        &self,
        footer: &ParquetMetaData,
        ids: &[Option<FieldId>],
        schema: &Schema,
    ) -> Result<()> {
        for (leaf, id) in ids.iter().enumerate() {
            let Some((id, bits)) = id.and_then(|id| Some((id, self.bits(id)?))) else { continue };
            let (limit, ty) = if bits == 8 { (1_i32 << 7, "TINYINT") } else { (1_i32 << 15, "SMALLINT") };
            for group in footer.row_groups() {
                let Some(Statistics::Int32(figures)) = group.column(leaf).statistics() else {
                    return Err(Error::internal("a column was written without its bounds"));
                };
                let mut bounds = figures.min_opt().into_iter().chain(figures.max_opt()).copied();
                if let Some(value) = bounds.find(|value| !(-limit..limit).contains(value)) {
                    let name = schema.name_of(id).unwrap_or_default();
                    return Err(Error::data(format!(
                        "{value} does not fit column {name}, which is stored as {ty}"
                    ))
                    .with_hint(format!("give it values from -{limit} to {}", limit - 1)));
                }
            }
        }
        Ok(())
    }
}
