//! `COPY INTO`: the files under a path that a table has not had yet.

mod loader;
mod memory;

use std::collections::{HashMap, HashSet};

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::Object;
use vatn_engine::extend::{
    Action, Columns, Rule, Running, Statement, Syntax, SystemTable, Token, boxed, is_volume_path, spell,
};
use vatn_engine::{Outcome, Session};
use vatn_storage::{FileInfo, Location};

use crate::files::groups::blames_file;
use crate::files::listing::{self, Stamp, blocking};
use crate::files::loaded::{Loaded, seal};
use crate::files::options::{OnChange, flag, unknown};
use crate::files::{full_name, reason, some_of};
use loader::Loader;
pub(crate) use loader::load;
use memory::Memory;

pub(crate) const GRAMMAR: &[Rule] = &[("COPY INTO", parse)];
pub(crate) const SYSTEM_TABLES: &[SystemTable] =
    &[("system.loaded_files", |session| Box::pin(memory::loaded_files(session)))];

const OPTIONS: &[&str] = &["force", "on_change"];

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    if syntax.sees_text() {
        return Err(syntax.expected("a table").with_hint("to write a file, use COPY table TO 'path'"));
    }
    let mut loader = Loader::new(syntax.name()?);
    syntax.expect("FROM")?;
    if syntax.sees_token(0, &Token::LParen) {
        return Err(syntax.expected("a path").with_hint("write FROM 'path' AS SELECT … FROM source"));
    }
    let paths = syntax.list(Syntax::text)?;
    let others = ["FILEFORMAT", "FILE_FORMAT", "FORMAT_OPTIONS", "COPY_OPTIONS", "ON_ERROR", "FORCE"];
    syntax.refuse(&others.map(|word| (word, "write WITH (format => 'csv', force => true, …)")))?;
    syntax.refuse(
        &["FILES", "PATTERN"].map(|word| (word, "give paths or patterns after FROM, with commas between")),
    )?;
    let (mut force, mut on_change, mut given) = (false, OnChange::default(), HashSet::new());
    if syntax.eat_any(&["WITH", "OPTIONS"]).is_some() || syntax.sees_token(0, &Token::LParen) {
        for (name, value) in syntax.properties()? {
            let name = if name.starts_with("table.") { name } else { name.to_lowercase() };
            if !given.insert(name.clone()) {
                return Err(Error::invalid(format!("the option {name} is given twice")));
            }
            match name.as_str() {
                "force" => force = flag(&name, &value)?,
                "on_change" => on_change = OnChange::parse(&value)?,
                _ if loader.set(&name, &value)? => {}
                _ => return Err(unknown("COPY INTO", &name, OPTIONS)),
            }
        }
    }
    loader.reading.check()?;
    loader.destination.origin = vatn_engine::extend::files_at(&paths);
    (loader.spares_others, loader.is_remembered) = (loader.rejects.quarantines, true);
    if syntax.eat("AS") {
        loader.destination.transform = Some(syntax.remaining_text());
        syntax.query()?;
    }
    boxed(CopyInto { loader, paths, force, on_change })
}

struct CopyInto {
    loader: Loader,
    paths: Vec<String>,
    force: bool,
    on_change: OnChange,
}

/// What becomes of a file.
enum Fate {
    Load,
    Known,
    /// Its content was loaded under this name, which may be its own with another stamp.
    Recognised(String),
    Empty,
    Changed(Error),
    Failed(Error),
}

struct Found {
    file: FileInfo,
    name: String,
    fate: Fate,
}

impl Found {
    fn error(&self) -> Option<&Error> {
        match &self.fate {
            Fate::Changed(error) | Fate::Failed(error) => Some(error),
            _ => None,
        }
    }
}

fn due(found: &[Found]) -> Vec<FileInfo> {
    found.iter().filter(|found| matches!(found.fate, Fate::Load)).map(|found| found.file.clone()).collect()
}

impl Statement for CopyInto {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let files = some_of(self.paths.iter().map(String::as_str)).unwrap_or_default();
            let table = spell(&self.loader.destination.table);
            self.copy(session).await.map_err(|e| e.context(format!("cannot copy {files} into {table}")))
        })
    }
}

/// Each file once, with the name that it is remembered by.
async fn name_files(session: &mut Session, files: Vec<FileInfo>) -> Result<Vec<(String, FileInfo)>> {
    let mut named: Vec<_> =
        files.into_iter().map(|file| (full_name(session, &file.location), file)).collect();
    blocking(move || {
        for (name, file) in named.iter_mut().filter(|(name, _)| !is_volume_path(name)) {
            if let Some(real) = file.location.local_path().and_then(|path| path.canonicalize().ok()) {
                *name = Location::from_path(&real)?.to_string();
            }
        }
        let mut seen = HashSet::new();
        named.retain(|(name, _)| seen.insert(name.clone()));
        Ok(named)
    })
    .await
}

impl CopyInto {
    /// The table, if it is there yet.
    async fn table(&self, session: &mut Session) -> Result<Option<Object>> {
        let name = &self.loader.destination.table;
        let table = session.find_table(name, Action::Insert).await?;
        let is_branch = table.is_none() && name.len() > 2 && name[name.len() - 1].starts_with("branch_");
        let kind = match &table {
            Some(table) if !session.keeps_positions(table) => "a temporary table, or one of another catalog",
            _ if is_branch => "a branch",
            _ => return Ok(table),
        };
        Err(Error::unsupported(format!("COPY INTO cannot remember the files of {kind}"))
            .with_hint("use vatn load, or INSERT INTO … SELECT * FROM read_csv(…)"))
    }

    async fn list(&self, session: &mut Session, has_table: bool) -> Result<Vec<(String, FileInfo)>> {
        let mut files = Vec::new();
        for path in &self.paths {
            match listing::list(session, path).await {
                // A folder that is loaded every night is empty on some nights.
                Err(e) if e.kind() == ErrorKind::NotFound && has_table && listing::names_many(path) => {
                    session.warn(e.message().to_owned());
                }
                listed => files.extend(listed?),
            }
        }
        name_files(session, files).await
    }

    async fn judge(
        &self,
        session: &mut Session,
        memory: &Memory,
        file: &FileInfo,
        name: &str,
    ) -> Result<Fate> {
        let load = if file.size == 0 { Fate::Empty } else { Fate::Load };
        Ok(match memory.get(name) {
            _ if self.force => load,
            None => memory
                .former_name(session, file)
                .await?
                .map_or(load, |former| Fate::Recognised(former.to_owned())),
            Some(old) if old.stamp == Stamp::of(file) => Fate::Known,
            Some(old) if old.is_same(file).await? => Fate::Recognised(name.to_owned()),
            Some(old) => match self.on_change {
                OnChange::Load => load,
                OnChange::Error if !self.loader.spares_others => return Err(old.has_changed(name, file)),
                _ => Fate::Changed(old.has_changed(name, file)),
            },
        })
    }

    async fn copy(&self, session: &mut Session) -> Result<Outcome> {
        session.take_turn().await?;
        let existing = self.table(session).await?;
        let memory = match &existing {
            Some(table) => Memory::of(session, table).await?,
            None => Memory::default(),
        };
        let mut found = Vec::new();
        for (name, file) in self.list(session, existing.is_some()).await? {
            let fate = match self.judge(session, &memory, &file, &name).await {
                Err(e) if self.loader.spares_others && blames_file(&e) => Fate::Failed(e),
                fate => fate?,
            };
            found.push(Found { file, name, fate });
        }
        let report = self.loader.load(session, &due(&found)).await?;
        let Some(table) = self.table(session).await? else {
            let nothing = Error::not_found("no file has a good row from which to create the table")
                .with_hint("create it first, or leave out on_error to see the first bad row");
            return Err(report.failed.into_iter().next().map_or(nothing, |(_, error)| error));
        };
        let mut failed: HashMap<_, _> =
            report.failed.into_iter().map(|(file, error)| (file.location, error)).collect();
        for found in &mut found {
            if let Some(error) = failed.remove(&found.file.location) {
                found.fate = Fate::Failed(error);
            }
        }
        let (lake, loaded) = (session.lake().clone(), due(&found));
        let mut sealed = seal(&lake, &loaded).await?.into_iter();
        for Found { file, name, fate } in &found {
            let loaded = match fate {
                Fate::Load => {
                    let (rows, rejects) = report.counts.get(&file.location).copied().unwrap_or_default();
                    Loaded { rows, rejects, ..sealed.next().flatten().ok_or_else(|| still_written(name))? }
                }
                Fate::Recognised(former) => {
                    let Some(old) = memory.get(former) else { continue };
                    memory.stage(session, &table, former, None)?;
                    Loaded { stamp: Stamp::of(file), ..old.clone() }
                }
                _ => continue,
            };
            memory.stage(session, &table, name, Some(&loaded))?;
        }
        summarise(session, found, &report.counts)
    }
}

fn still_written(name: &str) -> Error {
    Error::unavailable(format!("{name} changed while it was being read"))
        .with_hint("run this again once the file is whole; a pipe waits for that by itself")
}

/// A row for each file but those that were loaded before.
fn summarise(
    session: &mut Session,
    mut found: Vec<Found>,
    counts: &HashMap<Location, (u64, u64)>,
) -> Result<Outcome> {
    let listed = found.len();
    found.retain(|found| !matches!(found.fate, Fate::Known | Fate::Recognised(_)));
    if found.is_empty() && listed > 0 {
        session.warn("every file was loaded before; force => true loads them again".to_owned());
    }
    if let Some(files) =
        some_of(found.iter().filter(|found| found.error().is_some()).map(|found| found.name.as_str()))
    {
        session.warn(format!("left out {files}; the column error says why"));
    }
    let counts = |found: &Found| counts.get(&found.file.location).copied().unwrap_or_default();
    let status = |found: &Found| match found.fate {
        Fate::Empty => "empty",
        Fate::Changed(_) => "changed",
        Fate::Failed(_) => "failed",
        _ => "loaded",
    };
    let rows = Columns::of(&found)
        .text("file", |found| Some(&found.name))
        .text("status", |found| Some(status(found)))
        .long("rows", |found| Some(counts(found).0 as i64))
        .long("rejects", |found| Some(counts(found).1 as i64))
        .text("error", |found| found.error().map(reason));
    rows.finish().map(Outcome::batch)
}
