//! Who may run Python, and the process in which it then runs, for a job or a function.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Resource};
use vatn_engine::{Lake, Session};

use super::Settings;

/// A user and a group of the operating system.
#[derive(Debug, Clone, Copy)]
struct Account(u32, u32);

/// A name in `/etc/passwd`, or `UID:GID`.
fn account(user: &str) -> Result<Account> {
    let numbers = |uid: &str, gid: &str| Some(Account(uid.parse().ok()?, gid.parse().ok()?));
    let listed = || {
        let all = std::fs::read_to_string("/etc/passwd").ok()?;
        all.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [name, _, uid, gid, ..] if name == user => numbers(uid, gid),
            _ => None,
        })
    };
    user.split_once(':').map_or_else(listed, |(uid, gid)| numbers(uid, gid)).ok_or_else(|| {
        Error::invalid(format!("python_user in [scripts] is {user}, who is not in /etc/passwd"))
            .with_hint("name a user of this machine, or give UID:GID")
    })
}

pub(crate) fn cannot(what: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::unavailable(format!("cannot {what}")).because(error)
}

/// Whether a child would keep this process's capabilities, and so could make itself root. Root's children lose them.
fn passes_on_capabilities() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ambient = status.lines().find_map(|line| line.strip_prefix("CapAmb:"));
    ambient.is_some_and(|bits| bits.trim().contains(|digit: char| digit != '0'))
}

/// The account to run as, and whether the owner may run Python with the server's own reach.
async fn permission(session: &mut Session, settings: &Settings) -> Result<(Option<Account>, bool)> {
    let account = settings.python_user.as_deref().map(account).transpose()?;
    let own =
        tempfile::tempfile().and_then(|file| file.metadata()).map_err(cannot("make a temporary file"))?.uid();
    let is_apart = account.is_some_and(|Account(uid, gid)| uid != own && uid != 0 && gid != 0);
    if is_apart && (own == 0 || !passes_on_capabilities()) {
        return Ok((account, session.may(Action::RunPython, Resource::Lake).await?));
    }
    session.authorize(Action::RunPython, Resource::Lake).await.map_err(|e| {
        let why = match is_apart {
            true => "python_user would inherit the server's ambient capabilities",
            false => {
                "Python would run as the server's own system user, who can read and change the whole lake"
            }
        };
        e.because(why).with_hint(
            "an administrator can GRANT RUN PYTHON ON LAKE, or set python_user under [scripts] in vatn.toml",
        )
    })?;
    Ok((account.filter(|account| account.0 != own), true))
}

/// The child has no `PATH`, so the server's is searched.
fn interpreter(lake: &Lake, name: &str) -> Result<PathBuf> {
    let folders = lake.variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin").split(':').map(Path::new);
    let found = match name.contains('/') {
        true => Some(lake.folder().join(name)).filter(|path| path.is_file()),
        false => folders
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join(name))
            .find(|path| path.is_file()),
    };
    found.ok_or_else(|| {
        Error::not_found(format!("there is no program {name}"))
            .with_hint("install Python, or set python under [scripts] in vatn.toml")
    })
}

/// The lines without the indentation that they share, which a statement's layout has given them.
pub(crate) fn dedented(program: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let shared = program.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    program.split_inclusive('\n').map(|line| &line[shared.min(indent(line))..]).collect()
}

/// Leave to run Python, for one principal and for now.
pub(crate) struct Python {
    lake: Lake,
    settings: Settings,
    account: Option<Account>,
    is_trusted: bool,
}

impl Python {
    pub(crate) async fn permitted(session: &mut Session) -> Result<Self> {
        let settings = Settings::of(session.lake())?;
        let (account, is_trusted) = permission(session, &settings).await?;
        Ok(Self { lake: session.lake().clone(), settings, account, is_trusted })
    }

    pub(crate) fn batch_time(&self) -> Duration {
        self.settings.python_batch_time
    }

    /// The command that starts the supervisor, with no environment, and the new folder that it works in.
    pub(crate) fn command(&self) -> Result<(Command, TempDir)> {
        let mut command = Command::new(interpreter(&self.lake, &self.settings.python)?);
        let folder = tempfile::tempdir().map_err(cannot("make a folder for Python"))?;
        if let Some(Account(uid, gid)) = self.account {
            let needs_root =
                |e| cannot("act as python_user")(e).with_hint("the server must run as root to change users");
            std::os::unix::fs::chown(folder.path(), Some(uid), Some(gid)).map_err(needs_root)?;
            command.uid(uid).gid(gid);
        }
        command.args(["-u", "-X", "utf8", "-c", include_str!("supervisor.py")]).current_dir(folder.path());
        command.env_clear().process_group(0).stdin(Stdio::piped());
        Ok((command, folder))
    }

    /// The line that the supervisor reads first. `run` is what a job is told of its run.
    pub(crate) fn order(&self, program: &str, run: Option<serde_json::Value>) -> String {
        // Whoever can open these is an administrator.
        let own = ["catalog.db", "secret.key", "vatn.toml"].map(|name| self.lake.folder().join(name));
        let closed = own.iter().map(PathBuf::as_path).chain(self.lake.warehouse().local_path());
        let closed: Vec<_> = closed.filter(|_| !self.is_trusted).map(Path::to_string_lossy).collect();
        format!("{}\n", serde_json::json!({ "run": run, "program": program, "closed": closed }))
    }

    pub(crate) fn cannot_start(&self, error: std::io::Error) -> Error {
        cannot(&format!("start {}", self.settings.python))(error)
    }
}
