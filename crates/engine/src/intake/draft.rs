//! A table's next rows, written over any number of commits and out of readers' sight.
//!
//! The files lie in the table's folder, and no metadata names them until one commit publishes them all. The table
//! need not exist until then. Whoever keeps a draft holds the position [`Draft::key`], which makes the removal of
//! orphan files leave the table alone.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::ObjectId;
use vatn_storage::{Location, Storage};
use vatn_table::properties::Properties;
use vatn_table::{
    Change, DataFile, Field, FieldId, Operation, PartitionSpec, Removal, Schema, Table, Update,
};

use super::Destination;
use super::conform::{Conversion, Faults, Traced};
use super::feed::Feed;
use super::index::keys::Keying;
use super::target::Target;
use crate::Lake;
use crate::ddl::create::TableDefinition;
use crate::session::{Action, Resource, Session};
use crate::syntax::{ColumnDefinition, Running};
use crate::transaction::OpenTable;
use crate::write::{Leaving, Screening, Write};

/// What a table is to be. One that exists keeps its partitioning, its order and its other properties.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outline {
    pub columns: Vec<Field>,
    pub key: Vec<String>,
    pub properties: Properties,
}

/// What must stay as it is for a draft's files to be the table's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    table: String,
    folder: String,
    is_new: bool,
    columns: Vec<Field>,
    spec: PartitionSpec,
}

/// Some data files of a draft, by the name of their list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part(pub String);

impl Draft {
    pub const KEY_PREFIX: &str = "vatn.draft ";

    pub fn key_of(table: ObjectId) -> String {
        format!("{}{table}", Self::KEY_PREFIX)
    }

    pub fn key(&self) -> String {
        format!("{}{}", Self::KEY_PREFIX, self.table)
    }

    fn id(&self) -> Result<ObjectId> {
        self.table.parse().map(ObjectId).map_err(|_| Error::corrupt("a draft names no table"))
    }

    fn place(&self, lake: &Lake) -> Result<(Location, Storage)> {
        let folder = lake.locate(&self.folder)?;
        Ok((folder.clone(), lake.io_of(&folder).storage))
    }

    async fn store(&self, lake: &Lake, note: &impl Serialize, unsynced: Vec<Location>) -> Result<String> {
        let ((folder, storage), name) = (self.place(lake)?, lake.ambient().uuid().to_string());
        let json =
            serde_json::to_vec(note).map_err(|e| Error::internal("cannot store a draft").because(e))?;
        storage.write_all(vec![(note_in(&folder, &name), json.into())], unsynced).await.map(|()| name)
    }

    /// Keeps something beside the files, and gives its name.
    pub async fn write_note(&self, lake: &Lake, note: &impl Serialize) -> Result<String> {
        self.store(lake, note, Vec::new()).await
    }

    /// `None` if it is gone or damaged.
    pub async fn read_note<T: DeserializeOwned>(&self, lake: &Lake, name: &str) -> Result<Option<T>> {
        let (folder, storage) = self.place(lake)?;
        match storage.read(&note_in(&folder, name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(serde_json::from_slice(&read?).ok()),
        }
    }

    /// Deletes notes and lists, once the commit that published or forgot the draft has landed.
    pub async fn delete_notes(&self, lake: &Lake, names: Vec<String>) -> Result<()> {
        let (folder, storage) = self.place(lake)?;
        storage.delete_all(names.iter().map(|name| note_in(&folder, name)).collect()).await
    }

    /// Deletes the files, once a commit that forgot the draft without publishing it has landed.
    pub fn discard<'a>(&'a self, lake: &'a Lake, parts: &'a [Part]) -> Running<'a, ()> {
        Box::pin(async move {
            lake.check_ownership().await?;
            let (folder, storage) = self.place(lake)?;
            let object = lake.create_catalog().await?.last_state(self.id()?).await?;
            let Some(object) = object else {
                // A folder with the id of a table that was never made holds nothing else.
                if self.is_new {
                    let files = storage.list(&folder).await?.into_iter().map(|file| file.location);
                    storage.delete_all(files.collect()).await?;
                    storage.remove_empty_folders(&folder).await;
                }
                return Ok(());
            };
            let table = lake.load_table(&object).await?;
            for part in parts {
                let files: Vec<DataFile> = self.read_note(lake, &part.0).await?.unwrap_or_default();
                storage
                    .delete_all(files.iter().map(|file| table.locate(&file.path)).collect::<Result<_>>()?)
                    .await?;
            }
            self.delete_notes(lake, parts.iter().map(|part| part.0.clone()).collect()).await
        })
    }
}

fn note_in(folder: &Location, name: &str) -> Location {
    folder.join(&format!("metadata/draft-{}.json", name.replace(['/', '.'], "")))
}

/// A table as it will be, with none of the draft's rows yet.
#[derive(Debug, Clone)]
pub struct Drafting {
    pub draft: Draft,
    open: OpenTable,
}

impl Drafting {
    /// Stages the table, or its new columns. Undo that work unless the draft is to be published. The files of an
    /// `earlier` draft serve if the new one equals it.
    pub fn stage<'a>(
        session: &'a mut Session,
        destination: &'a Destination,
        outline: &'a Outline,
        earlier: Option<&'a Draft>,
    ) -> Running<'a, Self> {
        Box::pin(async move {
            let mut definition = destination.definition(&outline.key);
            let column =
                |field: &Field| ColumnDefinition { field: field.clone(), default: None, primary_key: false };
            definition.columns = outline.columns.iter().map(column).collect();
            let old = destination.open(session).await?;
            let is_new = old.is_none();
            let open = match old {
                Some(old) => redefine(session, &old, definition, outline.properties.clone()).await?,
                None => {
                    definition.properties.extend(outline.properties.clone());
                    if let Some(earlier) = earlier.filter(|earlier| earlier.is_new) {
                        definition.identity = Some((earlier.id()?, session.lake.locate(&earlier.folder)?));
                    }
                    session.ensure_namespace_of(&destination.table).await?;
                    session.create_table(&destination.table, &definition).await?
                }
            };
            session.transaction.refuse_remote(&open.object, "a mirror")?;
            let metadata = &open.table.metadata;
            let draft = Draft {
                table: open.object.id.to_string(),
                folder: session.lake.stored_path(open.table.paths.folder()),
                is_new,
                columns: metadata.schema().fields.iter().cloned().map(without_comment).collect(),
                spec: PartitionSpec::clone(metadata.spec()),
            };
            Ok(Self { draft, open })
        })
    }

    /// Starts on a part, within work of this session whose commit must record it. `keeps` is as for
    /// [`publish`](Self::publish).
    pub fn write(&self, session: &Session, keeps: bool) -> Result<PartWriter> {
        let metadata = &self.open.table.metadata;
        let key = &metadata.schema().identifier_field_ids;
        let keying = (!key.is_empty()).then(|| Keying::new(metadata, key)).transpose()?;
        let target = Target::new(self.open.clone(), keying, session.zone())?;
        Ok(PartWriter {
            draft: self.draft.clone(),
            target,
            leaving: Leaving { everything: !keeps, ..Leaving::default() },
            feed: None,
        })
    }

    /// Stages the parts' rows, in place of all others unless it `keeps` those, and counts them. It is `None` if
    /// a file is missing.
    pub fn publish<'a>(
        &'a self,
        session: &'a mut Session,
        parts: &'a [Part],
        keeps: bool,
    ) -> Running<'a, Option<u64>> {
        Box::pin(async move {
            let table = session.transaction.table(&self.open.object).await?;
            let open = OpenTable { table, ..self.open.clone() };
            let mut files: Vec<DataFile> = Vec::new();
            for part in parts {
                let Some(listed) = self.draft.read_note::<Vec<_>>(&session.lake, &part.0).await? else {
                    return Ok(None);
                };
                files.extend(listed);
            }
            if !are_there(&open.table, &files).await? {
                return Ok(None);
            }
            let rows = files.iter().map(|file| file.rows as u64).sum();
            let replaces = !keeps && open.head().is_some();
            if replaces || !files.is_empty() {
                let operation = if replaces { Operation::Overwrite } else { Operation::Append };
                let mut change = Change::new(&open.table, &open.branch, operation);
                change.added = files;
                change.removed = if replaces { Removal::Everything } else { Removal::Nothing };
                session.transaction.change(&open, change);
            }
            Ok(Some(rows))
        })
    }
}

fn without_comment(field: Field) -> Field {
    Field { doc: None, ..field }
}

async fn are_there(table: &Table, files: &[DataFile]) -> Result<bool> {
    if files.is_empty() {
        return Ok(true);
    }
    let listed = table.io.storage.list(table.paths.folder()).await?;
    let listed: HashSet<_> = listed.into_iter().map(|file| file.location).collect();
    for file in files {
        let location = table.locate(&file.path)?;
        if !listed.contains(&location) {
            // The table's properties may send its data elsewhere.
            match table.io.storage.head(&location).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
                found => drop(found?),
            }
        }
    }
    Ok(true)
}

/// A column keeps its id, and so its policies, if old files can be read as its new type.
async fn redefine(
    session: &mut Session,
    old: &OpenTable,
    mut definition: TableDefinition,
    properties: Properties,
) -> Result<OpenTable> {
    for action in [Action::Delete, Action::Alter] {
        session.authorize(action, Resource::Object(&old.object)).await?;
    }
    let before = &old.table.metadata.schema().fields;
    for column in definition.columns.iter_mut().filter(|column| column.field.doc.is_none()) {
        column.field.doc =
            Field::position(before, &column.field.name).and_then(|own| before[own].doc.clone());
    }
    let schema: Schema = definition.schema(session, FieldId(0))?;
    let edit = move |table: &Table| {
        let mut updates =
            vatn_table::evolve::replace_definition(&table.metadata, &schema, &PartitionSpec::default());
        updates.retain(|update| !matches!(update, Update::SetSpec(_) | Update::SetSortOrder(_)));
        updates.push(Update::SetProperties(properties.clone()));
        Ok(updates)
    };
    session.transaction.edit(old, edit).await
}

/// Dropping it stops its writing.
pub struct PartWriter {
    draft: Draft,
    target: Target,
    leaving: Leaving,
    feed: Option<Feed>,
}

impl PartWriter {
    /// Takes rows whose columns match the table's by name. A row that does not fit is an error.
    pub fn put<'a>(&'a mut self, session: &'a mut Session, rows: RecordBatch) -> Running<'a, ()> {
        Box::pin(async move {
            if rows.num_rows() == 0 {
                return Ok(());
            }
            let (origins, mut faults) = ((0..rows.num_rows() as u32).collect(), Faults::default());
            let conversion = Conversion { rounds: false, adds_columns: false };
            let rows = self.target.conform(Traced { rows, origins }, &Vec::new(), conversion, &mut faults)?;
            if let Some(refusal) = faults.into_refusals().into_iter().next() {
                return Err(refusal.into_error());
            }
            let feed = match &mut self.feed {
                Some(feed) => feed,
                none => {
                    let (open, mut screening) = (&self.target.open, None);
                    if !self.draft.is_new {
                        screening = Screening::start(session, open, self.leaving.clone()).await?;
                    }
                    none.insert(Feed::start(session, open, Write { screening, ..Write::default() }).await?)
                }
            };
            feed.send(rows.rows.columns().to_vec()).await
        })
    }

    /// Makes the files durable.
    pub fn finish(self, session: &mut Session) -> Running<'_, Part> {
        Box::pin(async move {
            let files = match self.feed {
                Some(feed) => feed.finish(session).await?.files,
                None => Vec::new(),
            };
            let table = &self.target.open.table;
            let unsynced = files.iter().map(|file| table.locate(&file.path)).collect::<Result<_>>()?;
            self.draft.store(&session.lake, &files, unsynced).await.map(Part)
        })
    }
}
