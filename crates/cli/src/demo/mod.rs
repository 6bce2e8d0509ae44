//! `vatn demo`: builds a ride-hailing company's lake, and prints each statement with its result.

mod company;
mod leftovers;
mod live;
mod stage;
mod tour;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use vatn_base::{Error, ErrorKind, Result, quote_text};
use vatn_engine::{Lake, Outcome};

use self::tour::{MARK, Step, TOUR};
use crate::arguments::default_lake;
use crate::console::Console;
use crate::exit::Stop;
use crate::link::Link;
use crate::output::{collect_text, print};
use crate::serve;

/// With `serving`, it ends as a server with those flags.
pub(crate) async fn run(
    mut console: Console,
    lake: &Path,
    serving: Option<serve::Options>,
) -> Result<(), Stop> {
    if let Some(flags) = &serving {
        flags.settings()?;
    }
    console.transcript = true;
    let [others, tables] = tour::MADE.leftovers(&mut console, true).await?;
    let [staged_others, staged_tables] = stage::MADE.leftovers(&mut console, serving.is_some()).await?;
    let leftovers = [staged_others, others, tables, staged_tables].concat();
    let files = TempDir::with_prefix("vatn-demo-")
        .and_then(|folder| company::write_files(folder.path()).map(|()| folder))
        .map_err(cannot_write)?;
    let folder = quote_text(&files.path().to_string_lossy());
    let folder = folder.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(&folder);
    let mut guide = Guide {
        console,
        values: vec![
            ("mark", format!("'{MARK}' = 'true'")),
            ("files", folder.to_owned()),
            ("vatn", command(lake)),
        ],
        files: files.path().to_owned(),
        chapter: 0,
    };

    if !leftovers.is_empty() {
        print(b"This lake holds what an earlier demo made, which now makes way.\n")?;
        for statement in leftovers {
            guide.run(&statement).await?;
        }
        print(b"\n")?;
    }
    for step in TOUR {
        guide.take(step).await?;
    }
    let Some(flags) = serving else { return Ok(()) };
    print(b"\nAdding users, pipes, checks and reports for the console.\n")?;
    guide.set_the_stage().await?;
    let made =
        fetch(&mut guide.console, &format!("CREATE TOKEN EXPIRES IN 12 HOURS COMMENT '{MARK}'")).await?;
    let (pass, lake) = (made.into_iter().flatten().next().flatten(), guide.lake()?.clone());
    // Ctrl-C is the server's from here on.
    guide.console.watch.reset(Duration::MAX);
    drop(guide);
    print(b"\nThe link below opens the console as admin, for the next twelve hours. Ctrl-C stops the server.\n\n")?;
    serve::run(&lake, flags, serve::Scaling::default(), pass.as_deref()).await
}

fn cannot_write(error: std::io::Error) -> Error {
    Error::unavailable("cannot write the demo's files")
        .because(error)
        .with_hint("set TMPDIR to a folder that can be written")
}

struct Guide {
    console: Console,
    /// What each `{name}` in a step stands for.
    values: Vec<(&'static str, String)>,
    files: PathBuf,
    chapter: usize,
}

impl Guide {
    async fn set_the_stage(&mut self) -> Result<(), Stop> {
        for (kind, name, body) in stage::DOCUMENTS {
            let (name, body) = (quote_text(name), quote_text(body));
            let save =
                format!("CALL system.save_document('{kind}', {name}, {body}, shared => true, version => 0)");
            match fetch(&mut self.console, &save).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                _ => {}
            }
        }
        for step in stage::STAGE {
            self.take(step).await?;
        }
        Ok(())
    }

    async fn take(&mut self, step: &Step) -> Result<(), Stop> {
        match *step {
            Step::Chapter(title) => {
                let gap = if self.chapter == 0 { "" } else { "\n\n" };
                self.chapter += 1;
                print(format!("{gap}== {}. {title} ==\n", self.chapter).as_bytes())
            }
            Step::Say(text) => print(format!("\n{}\n", self.fill(text)).as_bytes()),
            Step::Run(sql) => self.run(&self.fill(sql)).await,
            Step::As(sql) => self.run_as(&self.fill("{analyst}"), &self.fill(sql)).await,
            Step::Refused(sql) => match self.run(&self.fill(sql)).await {
                Err(Stop::Failed(error)) if error.kind() == ErrorKind::Data => {
                    print(format!("error: {error}\n").as_bytes())
                }
                Ok(()) => Err(Error::internal("the demo's check let a bad row through").into()),
                stopped => stopped,
            },
            Step::Unseen(sql) => {
                let sql = self.fill(sql);
                Ok(fetch(&mut self.console, &sql).await.map(drop)?)
            }
            Step::UnseenAs(user, sql) => {
                Ok(rows_of(self.lake()?.session(user)?.execute(sql).await?).await.map(drop)?)
            }
            Step::UnseenFailure(sql) => match fetch(&mut self.console, sql).await {
                Err(error) if error.kind() == ErrorKind::Cancelled => Err(error.into()),
                Err(_) => Ok(()),
                Ok(_) => Err(Error::internal("the demo's failing job has succeeded").into()),
            },
            Step::Receipt => Ok(stage::MADE.write_receipt(&mut self.console).await?),
            Step::Rotate => Ok(live::rotate(&self.files).map_err(cannot_write)?),
            Step::Hour(hour) => Ok(live::write_hour(&self.files, hour).map_err(cannot_write)?),
            Step::Find { name, sql } => {
                let rows = fetch(&mut self.console, sql).await?;
                let value = rows.into_iter().flatten().next().flatten();
                let value = value.ok_or_else(|| Error::internal(format!("the demo found no {name}")))?;
                self.values.push((name, value));
                Ok(())
            }
        }
    }

    async fn run(&mut self, sql: &str) -> Result<(), Stop> {
        print(format!("\nvatn> {};\n", sql.replace('\n', "\n      ")).as_bytes())?;
        self.console.run(async |session| session.execute(sql).await).await
    }

    fn lake(&self) -> Result<&Lake> {
        match &self.console.session {
            Link::Local(own) => Ok(own.lake()),
            Link::Remote(_) => Err(Error::internal("the demo has no lake")),
        }
    }

    async fn run_as(&mut self, user: &str, sql: &str) -> Result<(), Stop> {
        let mut session = self.lake()?.session(user)?;
        print(format!("\nvatn --user {user}> {sql};\n").as_bytes())?;
        self.console.run(async |_| session.execute(sql).await).await
    }

    fn fill(&self, text: &str) -> String {
        self.values
            .iter()
            .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
    }
}

async fn fetch(console: &mut Console, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
    let _watching = console.watch.begin()?;
    rows_of(console.session.execute(sql).await?).await
}

async fn rows_of(outcome: Outcome) -> Result<Vec<Vec<Option<String>>>> {
    match outcome {
        Outcome::Rows(rows) => collect_text(rows).await,
        Outcome::Done { .. } => Ok(Vec::new()),
    }
}

/// What to type to reach this lake again.
fn command(lake: &Path) -> String {
    // Someone who came by `cargo run` has no `vatn` on their path yet.
    let by_cargo = std::env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == env!("CARGO_PKG_NAME"));
    let program = if by_cargo { "cargo run --" } else { "vatn" };
    if lake == default_lake() {
        return program.to_owned();
    }
    let lake = lake.to_string_lossy();
    if lake.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        format!("{program} --lake {lake}")
    } else {
        format!("{program} --lake '{}'", lake.replace('\'', r"'\''"))
    }
}
