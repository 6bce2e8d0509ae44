//! What `SHOW` and `DESCRIBE` say of an external table.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use vatn_base::{Error, Result, quote_name, quote_text};
use vatn_formats::HIVE_NULL;
use vatn_table::properties::COMMENT;
use vatn_table::{Field, Predicate, Value};

use super::{HIVE, ListedFile, Opened, Options, Placement, clauses, own_properties};
use crate::inspect::{Columns, provider};

/// The metadata table `files`.
pub(super) fn files(files: &[ListedFile]) -> Result<Arc<dyn TableProvider>> {
    let rows = Columns::of(files)
        .text("file_path", |file| Some(file.location.as_str()))
        .long("file_size_in_bytes", |file| Some(file.bytes as i64))
        .long("record_count", |file| file.rows.map(|rows| rows as i64))
        .long("deleted_count", |file| Some(file.deleted.len() as i64));
    provider(rows.finish()?)
}

impl Opened {
    /// Its columns, with the comments that the lake has for them.
    pub(crate) fn columns(&self) -> Vec<Field> {
        let mut fields = self.layout().schema.fields.clone();
        for (field, known) in fields.iter_mut().zip(self.governed.iter().flat_map(|it| &it.schema.fields)) {
            field.doc.clone_from(&known.doc);
        }
        fields
    }

    pub(crate) fn properties(&self) -> Options {
        let mut properties = self.table.properties();
        match &self.governed {
            Some(governed) => properties.extend(own_properties(&governed.metadata)),
            None => properties.extend(self.placement.options.clone()),
        }
        properties
    }

    /// A format's own facts may count rows and files, which a policy can hide.
    pub(crate) fn facts(&self, is_restricted: bool) -> Vec<(String, String)> {
        let Placement { format, location, .. } = &self.placement;
        let own = [
            ("Name", self.name.as_str()),
            ("Type", "external"),
            ("Provider", format.as_str()),
            ("Location", location.as_str()),
        ];
        let own = own.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        own.chain(self.table.facts().into_iter().filter(|_| !is_restricted))
            .chain(self.properties())
            .collect()
    }

    /// The values of each partition.
    pub(crate) async fn partitions(&self) -> Result<Vec<Vec<String>>> {
        let layout = self.layout();
        if layout.partition_by.is_empty() {
            return Err(Error::invalid(format!("the table {} is not partitioned", self.name)));
        }
        let mut all = Vec::new();
        if let Some(listed) =
            self.placement.declared.as_ref().and_then(|declared| declared.partitions.as_ref())
        {
            let folders = listed.matching(&self.wanted(&Predicate::Always)).await?;
            all.extend(folders.into_iter().map(|folder| folder.values));
            all.sort();
        } else {
            let files = self.files(&Predicate::Always).await?.files;
            for partition in files.into_iter().map(|file| file.partition).collect::<BTreeSet<_>>() {
                let text = |(value, column): (Option<Value>, &Field)| {
                    value.map_or(HIVE_NULL.to_owned(), |it| it.to_text(&column.ty))
                };
                all.push(partition.into_iter().zip(layout.partition_columns()).map(text).collect());
            }
        }
        Ok(all)
    }

    /// The statement that would make a table over the same files.
    pub(crate) fn create_statement(&self) -> String {
        let (layout, Placement { format, location, .. }) = (self.layout(), &self.placement);
        let external = self.governed.as_ref().and_then(|it| it.metadata.external.as_ref());
        let mut properties =
            self.governed.as_ref().map(|it| own_properties(&it.metadata)).unwrap_or_default();
        let comment = properties
            .remove(COMMENT)
            .map(|text| format!("\nCOMMENT {}", quote_text(&text)))
            .unwrap_or_default();
        let location = format!("\nLOCATION {}", quote_text(location.as_str()));
        if format != HIVE {
            return format!("CREATE TABLE {}\nUSING {format}{comment}{location}", self.name);
        }
        let declare = |field: &Field| format!("{} {}", quote_name(&field.name), field.declaration());
        let held = layout.schema.fields.iter().filter(|field| !layout.partition_by.contains(&field.id));
        let held: Vec<_> = held.map(declare).collect();
        let mut text = format!("CREATE EXTERNAL TABLE {} (\n  {}){comment}", self.name, held.join(",\n  "));
        if !layout.partition_by.is_empty() {
            text += &format!(
                "\nPARTITIONED BY ({})",
                layout.partition_columns().map(declare).collect::<Vec<_>>().join(", ")
            );
        }
        text +=
            &clauses::spell(external.map_or(&self.placement.options, |external| &external.options).clone());
        text += &location;
        if !properties.is_empty() {
            text += &format!("\nTBLPROPERTIES {}", clauses::spell_pairs(&properties));
        }
        text
    }
}
