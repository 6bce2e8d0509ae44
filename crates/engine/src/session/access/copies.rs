//! Tables that hold another's rows whole, as a rejects table does. Whoever is restricted on that one is refused them.

use vatn_base::Result;
use vatn_catalog::{CommitNumber, Family, Object, ObjectId};

use crate::external::migrate::BACKUP_SUFFIX;
use crate::session::Session;

/// The catalog property of such a table: the others' ids, with commas between them.
const COPY_OF: &str = "copy-of";
/// That of a migration's backup: the migrated table's id.
const BACKUP_OF: &str = "backup-of";

impl Session {
    /// Notes that `table` holds rows of `original`, or rows that were meant for it.
    pub fn mark_copy_of(&mut self, table: &Object, original: ObjectId) {
        let (id, known) = (original.to_string(), table.properties.get(COPY_OF));
        if known.is_none_or(|known| !known.contains(&id)) {
            let all = known.map_or(id.clone(), |known| format!("{known},{id}"));
            self.transaction.update(table, |table| drop(table.properties.insert(COPY_OF.to_owned(), all)));
        }
    }

    /// Like [`mark_copy_of`](Self::mark_copy_of), until the migration is undone.
    pub(crate) fn mark_backup_of(&mut self, table: &Object, migrated: ObjectId) {
        let id = migrated.to_string();
        self.transaction.update(table, |table| drop(table.properties.insert(BACKUP_OF.to_owned(), id)));
    }

    /// The tables whose rows this one holds, as they are now or were last.
    pub(super) async fn originals_of(&mut self, table: &Object) -> Result<Vec<Object>> {
        let (marked, stem) = (table.properties.get(COPY_OF), table.name.strip_suffix("_rejects"));
        let migrated = table.properties.get(BACKUP_OF).and_then(|id| id.parse().ok()).map(ObjectId);
        let mut originals = Vec::new();
        let Some(catalog) = self
            .lake
            .catalog()
            .await?
            .filter(|_| marked.is_some() || stem.is_some() || migrated.is_some())
            .cloned()
        else {
            return Ok(originals);
        };
        for id in marked.into_iter().flat_map(|ids| ids.split(',')).filter_map(|id| id.parse().ok()) {
            originals.extend(catalog.last_state(ObjectId(id)).await?);
        }
        // Once that table is dropped, a backup under another name is bound by its own policies alone.
        if let Some(id) = migrated {
            originals.extend(match table.name.to_uppercase().ends_with(BACKUP_SUFFIX) {
                true => catalog.last_state(id).await?,
                false => catalog.object(CommitNumber::LATEST, id).await?,
            });
        }
        // One has no mark if it is older than the marks, or than its table.
        if let Some(stem) = stem
            && let Some(beside) =
                catalog.child(CommitNumber::LATEST, table.parent, Family::Relation, stem).await?
        {
            let metadata = self.transaction.table(table).await?.metadata;
            let has = |name: &str| metadata.schema().fields.iter().any(|field| field.name == name);
            originals.extend((has("raw") && has("target_id")).then_some(beside));
        }
        Ok(originals)
    }
}
