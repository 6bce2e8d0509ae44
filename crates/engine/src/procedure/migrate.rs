//! `snapshot` and `migrate`: Iceberg tables over the files of Hive, Delta and Hudi tables, one or a database of them.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind};
use vatn_table::properties::NAME_MAPPING;

use super::{Arguments, Procedure};
use crate::counted;
use crate::ddl::location::parse_folder;
use crate::external::migrate::{BACKUP_SUFFIX, Report, Source, Target, Terms};
use crate::inspect::Columns;
use crate::session::{Action, Outcome, Session};
use crate::syntax::spell;

/// Spark's arguments come first, in its order.
pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "snapshot",
        parameters: &[
            "source_table",
            "table",
            "location",
            "properties",
            "parallelism",
            "ignore_missing_files",
            "source_database",
            "database",
        ],
        run: |session, arguments| Box::pin(snapshot(session, arguments)),
    },
    Procedure {
        name: "migrate",
        parameters: &[
            "table",
            "properties",
            "drop_backup",
            "backup_table_name",
            "parallelism",
            "ignore_missing_files",
            "target_table",
            "database",
            "target_database",
        ],
        run: |session, arguments| Box::pin(migrate(session, arguments)),
    },
];

/// Refuses any of `others`, which mean nothing beside `given`.
fn exclude(arguments: &Arguments, given: &str, others: &[&str]) -> Result<()> {
    match others.iter().find(|other| arguments.values.contains_key(**other)) {
        Some(other) if arguments.values.contains_key(given) => {
            Err(Error::invalid(format!("{} takes {given} or {other}, not both", arguments.procedure)))
        }
        _ => Ok(()),
    }
}

fn terms(session: &mut Session, arguments: &Arguments, is_snapshot: bool) -> Result<Terms> {
    session.refuse_in_transaction(arguments.procedure)?;
    arguments.warn_of_tuning(session, &["parallelism"]);
    let properties = arguments.map("properties")?.unwrap_or_default();
    if properties.contains_key(NAME_MAPPING) {
        return Err(Error::invalid(format!("{NAME_MAPPING} cannot be given"))
            .because("it is worked out from the source's files"));
    }
    let ignores_missing = arguments.flag("ignore_missing_files")?.unwrap_or(false);
    Ok(Terms { is_snapshot, properties, ignores_missing })
}

async fn source(session: &mut Session, arguments: &Arguments, argument: &str) -> Result<Source> {
    let is_path = arguments.text(argument)?.is_some_and(|text| text.contains('/'));
    let name = arguments.name(argument).map_err(|e| match is_path {
        true => e.with_hint(
            "give a path with its format, as '`delta`.`/data/trips`'; or hudi, parquet, orc, avro",
        ),
        false => e,
    })?;
    let name = name.ok_or_else(|| arguments.missing(argument))?;
    Ok(match Source::at_path(session, &name).await? {
        Some(path) => path,
        // It may be in another catalog than the one that the call gives.
        None if name.len() > 2 => Source::Table(name),
        None => Source::Table(arguments.in_scope(name)),
    })
}

async fn snapshot(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let terms = terms(session, &arguments, true)?;
    for whole in ["source_database", "database"] {
        exclude(&arguments, whole, &["source_table", "table", "location"])?;
    }
    if let Some(from) = arguments.name("source_database")? {
        let to = arguments.name("database")?.ok_or_else(|| arguments.missing("database"))?;
        let whole = Whole {
            from: arguments.in_catalog(from),
            to: Some(arguments.in_catalog(to)),
            drops_backups: false,
        };
        return Box::pin(whole.run(session, &terms)).await;
    }
    if arguments.values.contains_key("database") {
        return Err(arguments.missing("source_database"));
    }
    let source = source(session, &arguments, "source_table").await?;
    let location = arguments.text("location")?.as_deref().map(parse_folder).transpose()?;
    one(session, source, Target::New { name: arguments.table_name()?, location }, terms).await
}

async fn migrate(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let terms = terms(session, &arguments, false)?;
    for whole in ["database", "target_database"] {
        exclude(&arguments, whole, &["table", "target_table", "backup_table_name"])?;
    }
    // A source that keeps its name needs no backup.
    for target in ["target_table", "target_database"] {
        exclude(&arguments, target, &["drop_backup", "backup_table_name"])?;
    }
    let drops_backup = arguments.flag("drop_backup")?.unwrap_or(false);
    if let Some(from) = arguments.name("database")? {
        let to = arguments.name("target_database")?;
        let whole = Whole { from: arguments.in_catalog(from), to, drops_backups: drops_backup };
        return Box::pin(whole.run(session, &terms)).await;
    }
    if arguments.values.contains_key("target_database") {
        return Err(arguments.missing("database"));
    }
    let source = source(session, &arguments, "table").await?;
    let backup = match arguments.name("backup_table_name")?.as_deref() {
        None => None,
        Some([name]) => Some(name.clone()),
        Some(_) => {
            return Err(Error::invalid("backup_table_name takes a name of one part")
                .because("the backup stays in the table's namespace"));
        }
    };
    let target = match arguments.name("target_table")? {
        Some(name) => Target::New { name, location: None },
        None => Target::Itself { backup, drops_backup },
    };
    one(session, source, target, terms).await
}

/// The first of these is Spark's.
fn figures<'a, T>(
    columns: Columns<'a, T>,
    terms: &Terms,
    report: fn(&T) -> Option<&Report>,
) -> Columns<'a, T> {
    let files = if terms.is_snapshot { "imported_files_count" } else { "migrated_files_count" };
    columns
        .long(files, |item| report(item).map(|it| (it.reused + it.written) as i64))
        .long("reused_files_count", |item| report(item).map(|it| it.reused as i64))
        .long("rewritten_files_count", |item| report(item).map(|it| it.rewritten as i64))
        .long("source_rows_count", |item| report(item).map(|it| it.source_rows as i64))
        .long("rows_count", |item| report(item).map(|it| it.rows as i64))
}

async fn one(session: &mut Session, source: Source, target: Target, terms: Terms) -> Result<Outcome> {
    let mut report = session.migrate(&source, &target, &terms).await?;
    session.warnings.append(&mut report.notes);
    let fates = [Fate::Done(report)];
    figures(Columns::of(&fates), &terms, Fate::report).finish().map(Outcome::batch)
}

enum Fate {
    Done(Report),
    Skipped(String),
    Failed(Error),
}

impl Fate {
    fn report(&self) -> Option<&Report> {
        if let Self::Done(report) = self { Some(report) } else { None }
    }

    fn state(&self) -> &'static str {
        match self {
            Self::Done(_) => "done",
            Self::Skipped(_) => "skipped",
            Self::Failed(error) if error.kind() == ErrorKind::CommitUnknown => "unknown",
            Self::Failed(_) => "failed",
        }
    }

    fn detail(&self) -> Option<String> {
        match self {
            Self::Done(report) => Some(report.notes.join("; ")).filter(|notes| !notes.is_empty()),
            Self::Skipped(why) => Some(why.clone()),
            Self::Failed(error) => {
                Some(error.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; "))
            }
        }
    }
}

/// Commits in the middle of the statement. Should that be cancelled meanwhile, the new files stay.
async fn commit(session: &mut Session) -> Result<()> {
    let files = session.transaction.new_files().take();
    let committed = Box::pin(session.transaction.commit("CALL")).await;
    if committed.as_ref().is_err_and(|e| e.kind() != ErrorKind::CommitUnknown) {
        drop(session.lake.storage().delete_all(files).await);
    }
    session.warnings.extend(committed?);
    Ok(())
}

/// Each table of a database in a commit of its own, so that a second call takes up where the first ended.
struct Whole {
    from: Vec<String>,
    /// `None` migrates each table where it is.
    to: Option<Vec<String>>,
    drops_backups: bool,
}

impl Whole {
    async fn table(&self, session: &mut Session, name: &[String], terms: &Terms) -> Result<Fate> {
        let last = &name[name.len().saturating_sub(1)..];
        if last.concat().to_uppercase().ends_with(BACKUP_SUFFIX) {
            return Ok(Fate::Skipped("it is the backup of a migrated table".to_owned()));
        }
        let (_, object) = session.open_relation(name, Kind::Table, Action::Describe).await?;
        if !session.is_external_table(&object) {
            session.refuse_foreign(&object)?;
            return Ok(Fate::Skipped("it is an Iceberg table already".to_owned()));
        }
        let target = match self.to.as_deref().map(|database| [database, last].concat()) {
            None => Target::Itself { backup: None, drops_backup: self.drops_backups },
            Some(name) => match session.find_relation(&name).await? {
                Some((taken, _)) => return Ok(Fate::Skipped(format!("{taken} exists already"))),
                None => Target::New { name, location: None },
            },
        };
        let report = session.migrate(&Source::Table(name.to_vec()), &target, terms).await?;
        commit(session).await.map(|()| Fate::Done(report))
    }

    async fn run(&self, session: &mut Session, terms: &Terms) -> Result<Outcome> {
        let opened = session.open_namespace(&self.from, Action::Read).await;
        let (path, namespace) = opened.map_err(|e| match e.kind() {
            ErrorKind::NotFound => {
                e.with_hint("SHOW DATABASES lists them; give a metastore's as catalog.database")
            }
            _ => e,
        })?;
        let listing = session.visible_in(&namespace, Family::Relation).await?;
        let mut names = Vec::new();
        for (_, object) in listing.of(Family::Relation) {
            if object.parent == namespace.id && object.kind == Kind::Table {
                names.push([path.as_slice(), std::slice::from_ref(&object.name)].concat());
            }
        }
        if let Some(to) = &self.to {
            if session.ensure_namespace(to).await?.id == namespace.id {
                return Err(Error::invalid(format!("{} is both the source and the target", spell(to))));
            }
            commit(session).await?;
        }
        let mut fates = Vec::new();
        for name in names {
            let fate = match self.table(session, &name, terms).await {
                Err(e) if e.kind() == ErrorKind::Cancelled => return Err(e),
                Err(e) => {
                    session.transaction.roll_back().await;
                    Fate::Failed(e)
                }
                Ok(fate) => fate,
            };
            fates.push((spell(&name), fate));
        }
        let failed = fates.iter().filter(|(_, fate)| matches!(fate, Fate::Failed(_))).count();
        if failed > 0 {
            let all = counted(fates.len() as u64, "table");
            session.warnings.push(format!("{failed} of {all} failed; the column detail says why"));
        }
        let columns = Columns::of(&fates)
            .text("source_table", |(name, _)| Some(name))
            .text("table", |(_, fate)| fate.report().map(|report| &report.table))
            .text("state", |(_, fate)| Some(fate.state()));
        let columns = figures(columns, terms, |(_, fate)| fate.report());
        columns.text("detail", |(_, fate)| fate.detail()).finish().map(Outcome::batch)
    }
}
