//! A job in Python: a child process that reaches the lake over HTTP, as any client does.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Resource, Running};
use vatn_engine::{Lake, Session};

use super::token::Token;
use super::{Settings, door, facts};
use crate::job::{Attempt, Spec};

const LONGEST_LINE: usize = 8 << 10;
/// How long the supervisor has to end the job, and then its output to drain.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How long it has after that, with nobody waiting. If it is killed, what the job has started lives on.
const GRACE: Duration = Duration::from_secs(60);
/// By how much a token outlasts the job's time-out, in case nobody is left to revoke it.
const TOKEN_MARGIN: Duration = Duration::from_secs(60);

/// A user and a group of the operating system.
#[derive(Clone, Copy)]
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

fn cannot(what: &str) -> impl Fn(std::io::Error) -> Error {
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

pub(super) fn check<'a>(session: &'a mut Session, _: &'a Spec) -> Running<'a, ()> {
    Box::pin(async move {
        let settings = Settings::of(session.lake())?;
        permission(session, &settings).await.map(drop)
    })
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
fn dedented(program: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let shared = program.lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
    program.split_inclusive('\n').map(|line| &line[shared.min(indent(line))..]).collect()
}

/// Hands on each line of an output without the token, and keeps the last that is not blank.
async fn relay(output: Option<impl AsyncRead + Unpin>, token: &str, log: impl Fn(&str), last: &mut String) {
    let Some(mut output) = output.map(BufReader::new) else { return };
    let secret = token.splitn(3, '_').last().unwrap_or(token);
    let (mut line, mut is_rest) = (Vec::new(), false);
    while (&mut output)
        .take(LONGEST_LINE as u64)
        .read_until(b'\n', &mut line)
        .await
        .is_ok_and(|read| read > 0)
    {
        let is_cut = line.len() == LONGEST_LINE && !line.ends_with(b"\n");
        if !is_rest {
            let mut text =
                String::from_utf8_lossy(&line).trim_end().replace(token, "***").replace(secret, "***");
            if is_cut {
                // The cut may have gone through a token.
                let end = text.char_indices().rev().nth(token.len()).map_or(0, |(at, _)| at);
                text.replace_range(end.., "…");
            }
            log(&text);
            if !text.is_empty() {
                *last = text;
            }
        }
        is_rest = is_cut;
        line.clear();
    }
}

/// Waits for the job, and ends it if the attempt is stopped. Dropping this closes its input, which ends it too.
async fn see_through(mut child: Child, order: String, attempt: &Attempt, token: &str) -> Result<()> {
    let (mut input, out, err) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut last_out, mut last_error) = (String::new(), String::new());
    let status = {
        let relays = futures::future::join(
            relay(out, token, |line| attempt.log.info(line), &mut last_out),
            relay(err, token, |line| attempt.log.warn(line), &mut last_error),
        );
        let mut relays = std::pin::pin!(futures::future::maybe_done(relays));
        let ended = async {
            let running = async {
                if let Some(input) = &mut input {
                    // If it has died already, its status says why.
                    let _ = input.write_all(order.as_bytes()).await;
                }
                child.wait().await
            };
            let status = attempt.stop.run_until_cancelled(running).await;
            drop(input);
            if timeout(LAST_WORDS, child.wait()).await.is_err() {
                tokio::spawn(async move {
                    if timeout(GRACE, child.wait()).await.is_err() {
                        let _ = child.kill().await;
                    }
                });
            }
            status
        };
        let mut ended = std::pin::pin!(ended);
        let status = tokio::select! {
            status = &mut ended => status,
            () = &mut relays => ended.await,
        };
        let _ = timeout(LAST_WORDS, relays).await;
        status
    };
    let error = match status.ok_or_else(Error::cancelled)?.map_err(cannot("wait for Python"))?.code() {
        Some(0) => return Ok(()),
        Some(code) => Error::data(format!("Python ended with status {code}")),
        None => Error::data("Python was killed"),
    };
    Err(if last_error.is_empty() { error } else { error.because(last_error) })
}

pub(super) fn run<'a>(attempt: &'a Attempt, session: &'a mut Session) -> Running<'a, Option<u64>> {
    Box::pin(async move {
        let (lake, settings) = (&attempt.lake, Settings::of(&attempt.lake)?);
        let (account, is_trusted) = permission(session, &settings).await?;
        let mut command = Command::new(interpreter(lake, &settings.python)?);
        let folder = tempfile::tempdir().map_err(cannot("make a folder for the job"))?;
        if let Some(Account(uid, gid)) = account {
            let needs_root =
                |e| cannot("act as python_user")(e).with_hint("the server must run as root to change users");
            std::os::unix::fs::chown(folder.path(), Some(uid), Some(gid)).map_err(needs_root)?;
            command.uid(uid).gid(gid);
        }
        // Whoever can open these is an administrator.
        let own = ["catalog.db", "secret.key", "vatn.toml"].map(|name| lake.folder().join(name));
        let closed =
            own.iter().map(PathBuf::as_path).chain(lake.warehouse().local_path()).filter(|_| !is_trusted);
        let closed: Vec<_> = closed.map(Path::to_string_lossy).collect();
        let mut run = facts(attempt);
        run["namespace"] = session.namespace().into();
        let order =
            serde_json::json!({ "run": run, "program": dedented(&attempt.job.spec.body), "closed": closed });

        let door = door::open(lake).await?;
        let comment = format!("run {} of the job {}", attempt.run.id, attempt.job.name());
        let life = Duration::from_millis(attempt.job.spec.policy.timeout_ms.unsigned_abs()) + TOKEN_MARGIN;
        let token = Token::create(lake, session.acts_for().name(), comment, life).await?;
        command.args(["-u", "-X", "utf8", "-c", include_str!("supervisor.py")]).current_dir(folder.path());
        command.env_clear().env("VATN_URL", &door.url).env("VATN_TOKEN", &token.text).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let ended = match command.spawn() {
            Ok(child) => see_through(child, format!("{order}\n"), attempt, &token.text).await,
            Err(error) => Err(cannot(&format!("start {}", settings.python))(error)),
        };
        if let Err(error) = token.revoke().await {
            attempt
                .log
                .warn(format!("the run's token could not be revoked, and will run out: {}", error.message()));
        }
        ended.map(|()| None)
    })
}
