//! The little that listings and searches need of a table or view. A lake's digests fit in memory long after its
//! metadata files, with all their snapshots, have ceased to.

use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_table::properties::COMMENT;
use vatn_table::{Cache, Schema, TableMetadata};

use super::Lake;

pub(super) const CACHE_BYTES: usize = 128 << 20;

/// Each object's latest digest, with the metadata file that it was made from.
pub(super) type Digests = Cache<ObjectId, (String, Digest)>;

#[derive(Debug, Clone)]
pub struct Digest {
    pub schema: Arc<Schema>,
    pub comment: Option<String>,
    /// `None` for a view and for an external table, whose metadata counts nothing.
    pub totals: Option<Totals>,
}

/// Of the current snapshot, as far as its writer recorded them.
#[derive(Debug, Clone, Copy)]
pub struct Totals {
    pub rows: Option<i64>,
    pub data_files: Option<i64>,
    pub bytes: Option<i64>,
    pub changed_ms: Option<i64>,
}

impl Digest {
    pub fn of_table(metadata: &TableMetadata) -> Self {
        let snapshot = metadata.current_snapshot_id.and_then(|id| metadata.snapshot(id).ok());
        let figure = |name: &str| snapshot.map_or(Some(0), |snapshot| snapshot.figure(name));
        let totals = Totals {
            rows: figure("total-records"),
            data_files: figure("total-data-files"),
            bytes: figure("total-files-size"),
            changed_ms: snapshot.map(|snapshot| snapshot.timestamp_ms),
        };
        Self {
            schema: metadata.schema().clone(),
            comment: metadata.properties.get(COMMENT).cloned(),
            totals: metadata.external.is_none().then_some(totals),
        }
    }
}

impl Lake {
    /// The digest of the table or view that a catalog object points at.
    pub async fn digest(&self, object: &Object) -> Result<Digest> {
        let stored = object.pointer.as_ref().map_or("", |pointer| pointer.metadata_file.as_str());
        if let Some((_, digest)) = self.0.digests.get(&object.id).filter(|(file, _)| file == stored) {
            return Ok(digest);
        }
        let digest = if object.kind == Kind::View {
            let metadata = self.load_view(object).await?;
            let comment = metadata.properties.get(COMMENT).cloned();
            Digest { schema: Arc::new(metadata.schema()?.clone()), comment, totals: None }
        } else {
            let file = self.metadata_location(object)?;
            // What is read here is not kept, or one search would crowd out the tables that are in use.
            match self.io().if_current(&file, self.0.metadata.get(&file)).await {
                Some(metadata) => Digest::of_table(&metadata),
                None => Digest::of_table(&self.io().read_metadata(&file).await?),
            }
        };
        let weight = 500 + 200 * digest.schema.fields.len() + digest.comment.as_ref().map_or(0, String::len);
        self.0.digests.insert(object.id, (stored.to_owned(), digest.clone()), weight);
        Ok(digest)
    }
}
