//! `vatn apply`: reads a folder, shows the plan that `system.apply` makes of it, and asks.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use vatn_base::{Error, Result};
use vatn_engine::Outcome;
use vatn_engine::extend::Columns;

use crate::arguments::Target;
use crate::console::Console;
use crate::exit::Stop;
use crate::output::{Format, collect_text, say};
use crate::script::{self, cannot_read};

/// Also ends a loop of links.
const DEEPEST_FOLDER: usize = 32;
const MOST_BYTES: usize = 8 << 20;

#[derive(Debug, Args)]
pub(crate) struct Apply {
    /// The folder whose .sql files, at any depth, hold the definitions
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Show the plan, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    /// Apply the plan without asking
    #[arg(short, long)]
    yes: bool,

    /// Drop and revoke what the project defined before and no longer does, unless it holds data
    #[arg(long)]
    prune: bool,

    /// Drop columns and narrow their types; with --prune, also drop tables
    #[arg(long)]
    allow_data_loss: bool,

    /// Tells this folder's definitions from those of other folders that go to the same lake
    #[arg(long, value_name = "NAME", default_value = "default")]
    project: String,

    /// How to print the plan
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    #[command(flatten)]
    pub target: Target,
}

/// Each file's text by its path from the folder.
pub(crate) type Files = BTreeMap<String, String>;

fn gather(folder: &Path, prefix: &str, files: &mut Files) -> Result<()> {
    let unreadable = |error: io::Error| cannot_read(&folder.to_string_lossy(), &error);
    if prefix.matches('/').count() > DEEPEST_FOLDER {
        return Err(Error::limit(format!("{} is over {DEEPEST_FOLDER} folders deep", folder.display())));
    }
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') {
            continue;
        }
        if path.is_dir() {
            gather(&path, &format!("{prefix}{name}/"), files)?;
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
            // A checkout on Windows must give the same definitions.
            let text = script::read(None, Some(&path))?
                .unwrap_or_default()
                .replace("\r\n", "\n")
                .replace('\r', "\n");
            files.insert(format!("{prefix}{name}"), text);
            if files.values().map(String::len).sum::<usize>() > MOST_BYTES {
                return Err(Error::limit(format!("the .sql files hold over {} MiB", MOST_BYTES >> 20))
                    .with_hint("apply parts of them, each with its own --project"));
            }
        }
    }
    Ok(())
}

impl Apply {
    pub(crate) fn read(&self) -> Result<Files> {
        let (mut files, name) = (Files::new(), self.folder.display());
        if self.folder.is_file() {
            return Err(Error::invalid(format!("{name} is a file"))
                .with_hint("give the folder that holds all the definitions"));
        }
        gather(&self.folder, "", &mut files)?;
        if files.is_empty() {
            Err(Error::not_found(format!("there is no .sql file in {name}")))
        } else {
            Ok(files)
        }
    }
}

/// The rows of the plan, which is carried out if its id is given.
async fn call(
    console: &mut Console,
    apply: &Apply,
    texts: &[String],
    id: Option<&str>,
) -> Result<Vec<Vec<Option<String>>>> {
    let Apply { prune, allow_data_loss, .. } = apply;
    let last =
        id.map_or("dry_run => true".to_owned(), |id| format!("plan_id => {}", vatn_base::quote_text(id)));
    let sql = format!(
        "CALL system.apply(files => $1, secrets => $2, project => $3, prune => {prune}, allow_data_loss => {allow_data_loss}, {last})"
    );
    let _watching = console.watch.begin()?;
    match console.session.execute_with(&sql, texts).await? {
        Outcome::Rows(rows) => collect_text(rows).await,
        Outcome::Done { .. } => Err(Error::internal("apply gave no plan")),
    }
}

async fn agrees(console: &Console) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Error::invalid("nothing was applied, as there is no terminal to ask on")
            .with_hint("add --yes to apply the plan, or --dry-run to only see it"));
    }
    let _ = write!(io::stderr(), "Apply these changes? [y/N] ");
    let (sender, answer) = tokio::sync::oneshot::channel();
    // A thread of its own, which does not keep the process alive after Ctrl-C.
    std::thread::spawn(move || sender.send(io::stdin().lines().next().and_then(io::Result::ok)));
    let answer = tokio::select! {
        answer = answer => answer.ok().flatten(),
        () = console.watch.interrupted() => return Err(Error::cancelled()),
    };
    Ok(answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())))
}

pub(crate) async fn run(
    mut console: Console,
    apply: &Apply,
    files: &Files,
    environment: &BTreeMap<String, String>,
) -> Result<(), Stop> {
    let named = files.values().flat_map(|text| vatn_flow::variables_in(text));
    let variables: BTreeMap<_, _> = named.filter_map(|name| environment.get_key_value(&name)).collect();
    let texts = [
        serde_json::json!(files).to_string(),
        serde_json::json!(variables).to_string(),
        apply.project.clone(),
    ];
    let plan = call(&mut console, apply, &texts, None).await?;
    let names = ["action", "kind", "name", "place", "detail"].into_iter().enumerate();
    let shown = names
        .fold(Columns::of(&plan), |columns, (at, name)| columns.text(name, move |row| row.get(at)?.as_ref()));
    let shown = shown.finish().map(Outcome::batch);
    console.format = apply.format;
    console.run(async |_| shown).await?;

    let having = |action: &'static str| plan.iter().filter(move |row| row[0].as_deref() == Some(action));
    if let Some([_, Some(kind), Some(name), Some(place), Some(loss), ..]) =
        having("refused").next().map(Vec::as_slice)
    {
        let place =
            place.rsplit_once(':').map_or(place.clone(), |(file, line)| format!("{file}, line {line}"));
        return Err(Error::denied(format!(
            "{place}: the {kind} {name} could lose data, so nothing was applied"
        ))
        .because(loss)
        .with_hint(
            "add --allow-data-loss; to keep a column under a new name, rename it with ALTER TABLE first",
        )
        .into());
    }
    let [create, change, drop] = ["create", "change", "drop"].map(|action| having(action).count());
    let changes = create + change + drop > 0;
    say(&match changes {
        true => format!("Plan: {create} to create, {change} to change, {drop} to drop"),
        false => "Nothing to change".to_owned(),
    });
    if apply.dry_run {
        return Ok(());
    }
    if changes && !apply.yes && !agrees(&console).await? {
        return Err(Error::invalid("nothing was applied").into());
    }
    // Even with no change, the lake notes which definitions are the project's.
    let id = plan.first().and_then(|row| row.last()?.as_deref()).unwrap_or_default();
    call(&mut console, apply, &texts, Some(id)).await?;
    let warnings =
        console.session.take_warnings().into_iter().filter(|warning| !warning.contains("spells a secret"));
    warnings.for_each(|warning| say(&format!("warning: {warning}")));
    if changes {
        say("Applied");
    }
    Ok(())
}
