//! The files that a table has been loaded from. They are positions of the table, so they move with its rows.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use vatn_base::{ErrorKind, Result};
use vatn_catalog::{Kind, Move, Object};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Columns, Resource, relations};
use vatn_storage::{FileInfo, Location};

use crate::files::listing::Stamp;
use crate::files::loaded::{FILE, Loaded};
use crate::files::{from_json, to_json};

#[derive(Default)]
pub(super) struct Memory {
    /// By name, each with the text that its position has.
    files: BTreeMap<String, (String, Loaded)>,
    local_names: HashMap<Stamp, Vec<String>>,
}

impl Memory {
    pub(super) async fn of(session: &mut Session, owner: &Object) -> Result<Self> {
        let mut memory = Self::default();
        for position in session.positions(owner.id).await? {
            let Some(name) = position.key.strip_prefix(FILE) else { continue };
            let loaded: Loaded = from_json(&position.key, &position.value)?;
            if loaded.checksum.is_some() {
                memory.local_names.entry(loaded.stamp.clone()).or_default().push(name.to_owned());
            }
            memory.files.insert(name.to_owned(), (position.value, loaded));
        }
        Ok(memory)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Loaded> {
        self.files.get(name).map(|(_, loaded)| loaded)
    }

    /// The name under which a local file was loaded, if it has only been moved since.
    pub(super) async fn former_name(&self, session: &mut Session, file: &FileInfo) -> Result<Option<&str>> {
        for name in self.local_names.get(&Stamp::of(file)).into_iter().flatten() {
            let former = session.lake().storage().head(&Location::from_path(name.as_ref())?).await;
            if former.is_err_and(|e| e.kind() == ErrorKind::NotFound)
                && self.files[name].1.has_content_of(file).await?
            {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The commit conflicts if another has changed what is remembered under the name.
    pub(super) fn stage(
        &self,
        session: &mut Session,
        table: &Object,
        name: &str,
        loaded: Option<&Loaded>,
    ) -> Result<()> {
        let (old, new) =
            (self.files.get(name).map(|(text, _)| text.clone()), loaded.map(to_json).transpose()?);
        session.stage_move(Move {
            owner: table.id,
            key: format!("{FILE}{name}"),
            old,
            new,
            expires_ms: None,
        });
        session.rely_on(table);
        Ok(())
    }
}

struct Row {
    namespace: String,
    table: String,
    pipe: Option<String>,
    file: String,
    loaded: Loaded,
}

/// `system.loaded_files`, for the tables that the principal may read or load.
pub(crate) async fn loaded_files(session: &mut Session) -> Result<RecordBatch> {
    let (mut rows, mut pipes) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for overview in crate::pipe::overviews(session).await? {
        let Some(name) = overview.table() else { continue };
        // One that the principal may not see is not listed below either.
        if let Ok(Some(table)) = session.find_table(name, Action::Describe).await {
            pipes.entry(table.id).or_default().push(overview.object);
        }
    }
    for (namespace, table, _) in relations(session).await? {
        let resource = Resource::Object(&table);
        // A file's name, rows and error tell of hidden values.
        if table.kind != Kind::Table
            || session.limits_on(&table).await?.any()
            || !session.may(Action::Read, resource).await? && !session.may(Action::Insert, resource).await?
        {
            continue;
        }
        let mut owners = vec![table.clone()];
        owners.extend(pipes.remove(&table.id).unwrap_or_default());
        for owner in owners {
            let pipe = (owner.kind == Kind::Pipe).then(|| owner.name.clone());
            rows.extend(Memory::of(session, &owner).await?.files.into_iter().map(|(file, (_, loaded))| {
                Row {
                    namespace: namespace.clone(),
                    table: table.name.clone(),
                    pipe: pipe.clone(),
                    file,
                    loaded,
                }
            }));
        }
    }
    let status = |loaded: &Loaded| match (&loaded.error, &loaded.changed) {
        (Some(_), _) => "failed",
        (_, Some(_)) => "changed",
        _ => "loaded",
    };
    Columns::of(&rows)
        .text("namespace", |row| Some(&row.namespace))
        .text("table_name", |row| Some(&row.table))
        .text("pipe", |row| row.pipe.as_ref())
        .text("file", |row| Some(&row.file))
        .text("status", |row| Some(status(&row.loaded)))
        .long("size", |row| Some(row.loaded.stamp.size as i64))
        .long("rows", |row| Some(row.loaded.rows as i64))
        .long("rejects", |row| Some(row.loaded.rejects as i64))
        .time("loaded_at", session.zone(), |row| Some(row.loaded.time_ms))
        .text("error", |row| row.loaded.error.as_ref())
        .finish()
}
