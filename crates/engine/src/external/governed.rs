//! An external table's columns under the ids that the lake's grants, policies and lineage have for them.
//!
//! Other engines change a Delta or Hudi table's columns without telling the lake. A column is known by the name
//! that files have for it, which a rename under Delta's column mapping leaves alone.

use std::sync::Arc;

use vatn_base::same_name;
use vatn_table::{Field, FieldId, Schema, TableMetadata};

use super::Layout;

#[derive(Debug, Clone)]
pub(crate) struct Governed {
    /// What the lake has stored.
    pub(crate) metadata: Arc<TableMetadata>,
    /// The layout's fields, in its order.
    pub(crate) schema: Arc<Schema>,
    /// Those that the lake has not heard of, and that nobody has therefore classified.
    pub(crate) unknown: Vec<FieldId>,
    pub(super) stored_names: Vec<(FieldId, String)>,
}

struct Matching<'a> {
    names: &'a [(FieldId, String)],
    /// Ids above this have never been given out.
    last_known: FieldId,
    last_id: FieldId,
    unknown: Vec<FieldId>,
    stored_names: Vec<(FieldId, String)>,
}

impl Matching<'_> {
    fn level(&mut self, fields: &mut [Field], stored: &[Field], known: &[Field]) {
        for (field, stored) in fields.iter_mut().zip(stored) {
            let is_same = |known: &&Field| {
                let name = self.names.iter().find(|(id, _)| *id == known.id).map(|(_, name)| name);
                same_name(name.unwrap_or(&known.name), &stored.name)
            };
            let old = known.iter().find(is_same);
            match old {
                Some(old) => (field.id, field.doc) = (old.id, old.doc.clone().or(field.doc.take())),
                None => {
                    // Files may carry the format's id, and can then be migrated as they are.
                    if field.id <= self.last_known {
                        field.id = self.last_id.advance();
                    }
                    self.unknown.push(field.id);
                }
            }
            if stored.name != field.name {
                self.stored_names.push((field.id, stored.name.clone()));
            }
            self.level(
                field.ty.children_mut(),
                stored.ty.children(),
                old.map_or(&[], |old| old.ty.children()),
            );
        }
    }
}

impl Governed {
    pub(super) fn new(metadata: Arc<TableMetadata>, layout: &Layout) -> Self {
        let mut fields = layout.schema.fields.clone();
        let mut matching = Matching {
            names: metadata.external.as_ref().map_or(&[], |external| external.stored_names.as_slice()),
            last_known: metadata.last_column_id,
            last_id: metadata.last_column_id.max(layout.schema.highest_id()),
            unknown: Vec::new(),
            stored_names: Vec::new(),
        };
        matching.level(&mut fields, &layout.stored, &metadata.schema().fields);
        let Matching { unknown, stored_names, .. } = matching;
        let schema = Arc::new(Schema { fields, schema_id: metadata.current_schema_id, ..Schema::default() });
        Self { metadata, schema, unknown, stored_names }
    }
}
