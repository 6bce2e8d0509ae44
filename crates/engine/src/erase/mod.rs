//! Taking rows out of a table's files, in every snapshot and on every branch.
//!
//! Each file that holds such a row is copied without it, and the copy takes the file's place throughout the
//! table's history, in one commit. [`Session::sweep`] then deletes what is no longer needed.

mod deletes;
mod files;
mod hold;
mod select;
mod sweep;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Object, ObjectId};
use vatn_table::properties::GC_ENABLED;
use vatn_table::write::NewFiles;
use vatn_table::{Content, DataFile, FilePlace, MAIN, Predicate, Pruner, StoredFile};

use files::Files;
pub use select::{Condition, Reading, Selector};
pub use sweep::{Swept, SweptFiles};

use crate::procedure::why_not_owned;
use crate::session::Session;
use crate::syntax::Running;
use crate::transaction::OpenTable;

/// How often it catches up with other writers before it gives up.
const ROUNDS: u32 = 6;

/// What has been done to one table.
#[derive(Debug, Default)]
pub struct Erased {
    /// Each stored copy of a row counts.
    pub rows: u64,
    pub files: u64,
    /// Files that hold such rows, that the table no longer uses, and that vatn may not delete.
    pub foreign: Vec<String>,
    /// Why none of the table's files may be deleted, if that is so.
    pub not_owned: Option<String>,
    /// Rows that stay although they may be meant, each as a sentence.
    pub doubts: Vec<String>,
    pub had_statistics: bool,
}

/// The erasure of one table. It keeps what it has found, so that after a lost race only new files are read.
pub struct Eraser {
    table: ObjectId,
    name: String,
    selectors: Vec<Selector>,
    examined: HashSet<FilePlace>,
    /// The positions to take out of each data file that has any.
    marked: HashMap<FilePlace, RoaringTreemap>,
    /// What statistics can tell of the rows that are meant.
    predicate: Predicate,
    /// Copies of data files, and of delete files. No copy stands for one of which nothing is left.
    copies: HashMap<FilePlace, Vec<DataFile>>,
    doubts: Vec<String>,
    written: NewFiles,
    /// When it last began what other commits must not come between, and so has lost a race.
    last_try: Option<tokio::time::Instant>,
}

impl Eraser {
    /// A row goes if any selector picks it. The caller has authorized this.
    pub fn new(table: &Object, name: &str, selectors: Vec<Selector>) -> Self {
        Self {
            table: table.id,
            name: name.to_owned(),
            selectors,
            examined: HashSet::new(),
            marked: HashMap::new(),
            predicate: Predicate::Never,
            copies: HashMap::new(),
            doubts: Vec::new(),
            written: NewFiles::default(),
            last_try: None,
        }
    }

    async fn open(&self, session: &mut Session) -> Result<OpenTable> {
        let dropped = || Error::not_found(format!("the table {} has been dropped", self.name));
        let (catalog, at) = session.transaction.catalog().await?.ok_or_else(dropped)?;
        let object = catalog.object(at, self.table).await?.ok_or_else(dropped)?;
        if !catalog.positions_named(&crate::intake::Draft::key_of(self.table)).await?.is_empty() {
            return Err(Error::new(ErrorKind::Busy, format!("a pipe is copying {} anew", self.name))
                .with_hint("erase the rows in its source, and run this again once the copy has landed"));
        }
        let mut table = session.transaction.table(&object).await?;
        table.io.storage = table.io.storage.one_off();
        table.check_writable()?;
        Ok(OpenTable { object, table, name: self.name.clone(), branch: MAIN.to_owned() })
    }

    /// Looks through the data files that it has not seen yet.
    async fn examine(&mut self, session: &mut Session) -> Result<(Files, Vec<StoredFile>)> {
        let files = Files::new(self.open(session).await?);
        let stored = files.open.table.stored_files().await?;
        let is_new = |file: &&StoredFile| {
            file.entry.file.content == Content::Data && !self.examined.contains(&file.place)
        };
        let new: Vec<_> = stored.iter().filter(is_new).collect();
        let found = select::pick(session, &files, &self.selectors, &new).await?;
        self.examined.extend(new.iter().map(|file| file.place.clone()));
        self.marked.extend(found.marked);
        self.predicate = found.predicate;
        self.doubts.extend(found.doubts);
        Ok((files, stored))
    }

    /// Shows `each` the rows that are to go, with every column that the table has had. It changes nothing.
    pub fn preview<'a>(
        &'a mut self,
        session: &'a mut Session,
        each: &'a mut (dyn FnMut(&RecordBatch) -> Result<()> + Send),
    ) -> Running<'a, ()> {
        Box::pin(async move {
            let (files, stored) = self.examine(session).await?;
            let marked =
                stored.iter().filter_map(|file| Some(files::work(file).only(self.marked.get(&file.place)?)));
            let mut rows = files.select(session, "*", marked.collect()).await?;
            while let Some(batch) = rows.try_next().await? {
                each(&batch)?;
            }
            Ok(())
        })
    }

    /// Erases the rows and commits, whatever else the session's transaction holds.
    pub fn erase<'a>(mut self, session: &'a mut Session) -> Running<'a, Erased> {
        Box::pin(async move {
            session.transaction.roll_back().await;
            session.transaction.catalog().await?;
            // It keeps the copies from clean-up through every round.
            let pin = session.transaction.pin_for_rows();
            let mut round = 0;
            let ended = loop {
                match Box::pin(self.round(session, pin.clone())).await {
                    Err(e) if e.kind() == ErrorKind::Conflict && round < ROUNDS => {
                        tokio::time::sleep(session.lake.ambient().backoff(round)).await;
                        round += 1;
                    }
                    Err(e) if e.kind() == ErrorKind::Conflict => {
                        break Err(e
                            .with_kind(ErrorKind::Busy)
                            .with_hint("pause the table's writers, and run it again"));
                    }
                    ended => break ended,
                }
            };
            if ended.as_ref().is_err_and(|e| e.kind() != ErrorKind::CommitUnknown) {
                session.transaction.roll_back().await;
                // One that stays is an orphan, and holds no erased row.
                let _ = session.lake.storage().delete_all(self.written.take()).await;
            }
            ended
        })
    }

    /// Copies what needs it, and gives all that is to be replaced.
    async fn prepare(&mut self, session: &mut Session) -> Result<(Files, Vec<StoredFile>)> {
        let (files, stored) = Box::pin(self.examine(session)).await?;
        for file in &stored {
            if let Some(gone) =
                self.marked.get(&file.place).filter(|_| !self.copies.contains_key(&file.place))
            {
                let schema = files.schema_of(session, file).await?;
                let copy = Box::pin(files.copy(session, file, schema, gone, &self.written)).await?;
                self.copies.insert(file.place.clone(), Vec::from_iter(copy));
            }
        }
        Ok((files, stored))
    }

    async fn round(&mut self, session: &mut Session, pin: Option<crate::lake::Pin>) -> Result<Erased> {
        // The long part comes first, and only what is committed meanwhile is done while writers wait.
        let lost_after = self.last_try.take().map(|began| began.elapsed());
        session.transaction.roll_back().await;
        session.transaction.catch_up(pin.clone()).await?;
        self.prepare(session).await?;
        let turn = Arc::new(session.lake.take_turn(self.table).await);
        session.transaction.early_turn = Arc::downgrade(&turn);
        if let Some(took) = lost_after {
            session.transaction.catch_up(pin.clone()).await?;
            let table = self.open(session).await?.object;
            Box::pin(session.hold(&table, took)).await?;
        }
        self.last_try = Some(tokio::time::Instant::now());
        session.transaction.catch_up(pin).await?;
        let (files, stored) = self.prepare(session).await?;

        let (open, pruner) = (&files.open, Pruner::new(&self.predicate, &files.open.table.metadata));
        let copied = stored
            .iter()
            .filter_map(|file| Some((file.place.clone(), self.copies.get(&file.place)?.clone())));
        let mut replacements: HashMap<_, _> = copied.collect();
        let rows =
            replacements.keys().filter_map(|place| self.marked.get(place)).map(RoaringTreemap::len).sum();
        replacements.extend(Box::pin(self.position_deletes(session, &files, &stored, &pruner)).await?);
        replacements.extend(Box::pin(self.equality_deletes(session, &files, &stored)).await?);
        let rewritten = open.table.rewrite_history(&stored, &replacements, &pruner, &self.written).await?;

        let mut not_owned = why_not_owned(session, open).await?;
        if !GC_ENABLED.get(&open.table.metadata.properties)? {
            not_owned = Some(format!("the table's property {} is false", GC_ENABLED.name));
        }
        let current = session.lake.metadata_location(&open.object)?;
        let (mut own, mut foreign) = (Vec::new(), Vec::new());
        for path in rewritten.unneeded.iter().map(String::as_str).chain([current.as_str()]) {
            match open.table.path_inside(path).filter(|_| not_owned.is_none()) {
                Some(inside) => own.push(inside),
                None if path.ends_with(".json") => {}
                None => foreign.push(open.table.locate(path).map_or_else(|_| path.to_owned(), String::from)),
            }
        }
        foreign.sort();
        let had_statistics = !open.table.metadata.statistics().is_empty();
        session.transaction.rewrite(&open.object, rewritten);
        session.transaction.update(&open.object, |table| drop(table.properties.remove(hold::HELD_UNTIL)));
        if rows > 0 {
            let (key, mark) =
                (crate::dml::cursor::ERASED.to_owned(), session.lake.ambient().uuid().to_string());
            session.transaction.update(&open.object, |table| drop(table.properties.insert(key, mark)));
        }
        session.transaction.give_up(&open.object, own);
        // The sweep waits for other statements, and tells of them.
        let warnings = session.transaction.commit("ERASE").await?;
        session.warnings.extend(warnings);
        let (files, doubts) = (replacements.len() as u64, std::mem::take(&mut self.doubts));
        Ok(Erased { rows, files, foreign, not_owned, doubts, had_statistics })
    }
}
