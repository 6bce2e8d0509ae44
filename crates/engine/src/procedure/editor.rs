//! What a procedure of another crate needs to change a table's files.

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_storage::Location;
use vatn_table::read::DeleteReader;
use vatn_table::{Change, ScanTask, Table, Update};

use super::{Arguments, compact, open_to_alter, why_not_owned};
use crate::lake::{Pin, Tier, home_id};
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::{OpenTable, is_temporary};

type Edit = Box<dyn Fn(&Table) -> Result<Vec<Update>> + Send + Sync>;

/// A table that the principal may alter and read raw. While this lives, clean-up spares the files that the table
/// had when it was opened, and those written since.
pub struct TableEditor {
    name: Vec<String>,
    open: OpenTable,
    pin: Option<Pin>,
}

impl Session {
    /// The pin of the running statement.
    pub fn pin_id(&self) -> Option<vatn_catalog::PinId> {
        self.transaction.pin_for_rows().map(|pin| pin.id)
    }
}

impl TableEditor {
    pub fn open(session: &mut Session, name: Vec<String>) -> Running<'_, Self> {
        Box::pin(async move {
            let open = open_to_alter(session, &name).await?;
            Ok(Self { name, open, pin: session.transaction.pin_for_rows() })
        })
    }

    /// The table in the argument `table`.
    pub fn of<'a>(session: &'a mut Session, arguments: &'a Arguments) -> Running<'a, Self> {
        Box::pin(async move { Self::open(session, arguments.table_name()?).await })
    }

    /// In full, as SQL spells it.
    pub fn name(&self) -> &str {
        &self.open.name
    }

    pub fn object(&self) -> &Object {
        &self.open.object
    }

    pub fn table(&self) -> &Table {
        &self.open.table
    }

    pub fn branch(&self) -> &str {
        &self.open.branch
    }

    /// Its data files, oldest first.
    pub fn files(&self) -> Running<'_, Vec<ScanTask>> {
        Box::pin(compact::all_files(&self.open))
    }

    pub fn delete_reader(&self, session: &Session) -> DeleteReader {
        compact::delete_reader(session, &self.open)
    }

    /// Why none of its files may be deleted, if that is so.
    pub fn why_not_owned<'a>(&'a self, session: &'a mut Session) -> Running<'a, Option<String>> {
        Box::pin(why_not_owned(session, &self.open))
    }

    /// Moves on to the latest commit.
    pub fn catch_up<'a>(&'a mut self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            session.transaction.catch_up(self.pin.clone()).await?;
            let open = open_to_alter(session, &self.name).await?;
            if open.object.id != self.open.object.id {
                return Err(Error::not_found(format!("the name {} now belongs to another table", open.name)));
            }
            self.open = open;
            Ok(())
        })
    }

    /// Makes this process's other writers of the table wait until the result is dropped.
    pub fn take_turn<'a>(&'a self, session: &'a mut Session) -> Running<'a, Arc<dyn Send + Sync>> {
        Box::pin(async move {
            let turn = Arc::new(session.lake.take_turn(self.open.object.id).await);
            session.transaction.early_turn = Arc::downgrade(&turn);
            Ok(turn as Arc<dyn Send + Sync>)
        })
    }

    /// Stages a change of metadata. The commit calls `edit` again, on the table as it is by then.
    pub fn edit<'a>(&'a self, session: &'a mut Session, edit: Edit) -> Running<'a, ()> {
        Box::pin(async move { session.transaction.edit(&self.open, edit).await.map(drop) })
    }

    pub fn change(&self, session: &mut Session, change: Change) {
        session.transaction.change(&self.open, change);
    }

    /// Commits what is staged, before the statement has ended. Only [`catch_up`](Self::catch_up) may follow.
    pub fn commit<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let warnings = session.transaction.commit("CALL").await?;
            session.warnings.extend(warnings);
            Ok(())
        })
    }

    /// Stages a property of the table's entry in the catalog, which no other engine can see or change.
    pub fn note(&self, session: &mut Session, name: &str, value: Option<String>) {
        session.transaction.update(&self.open.object, |object| match value {
            Some(value) => drop(object.properties.insert(name.to_owned(), value)),
            None => drop(object.properties.remove(name)),
        });
    }

    /// Stages a tier under `root`, or else in the table's own folder, unless the table has it. Gives its number
    /// and its folder.
    pub fn add_tier<'a>(
        &'a self,
        session: &'a mut Session,
        root: Option<&'a str>,
        class: Option<&'a str>,
    ) -> Running<'a, (usize, Location)> {
        Box::pin(async move {
            let (object, home) = (&self.open.object, self.open.table.paths.folder());
            if object.home.is_none() || is_temporary(object) || session.transaction.is_remote(object) {
                return Err(Error::denied(
                    "vatn moves files only out of a folder that it made for a table of the lake",
                ));
            }
            let mut folder = home.clone();
            if let Some(root) = root.map(crate::ddl::location::parse_folder).transpose()? {
                if root.parts().any(|part| home_id(part).is_some()) {
                    return Err(Error::denied(format!("{root} lies in the folder of a table or volume")));
                }
                session.authorize_location(&root).await?;
                folder = root.join(home.file_name());
                if folder != *home {
                    crate::protocol::check_free(session, &folder, object.id).await?;
                }
            }
            let class = class.map(|class| folder.storage_class(class)).transpose()?.map(str::to_owned);
            let (tier, tiers) = (Tier { folder: session.lake.stored_path(&folder), class }, Tier::of(object));
            let number = tiers.iter().position(|known| *known == tier).unwrap_or(tiers.len());
            if number == tiers.len() {
                session.transaction.update(object, |object| tier.store(number, object));
            }
            Ok((number, folder))
        })
    }
}
