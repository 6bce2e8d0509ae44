//! A job in Python: a child process that reaches the lake over HTTP, as any client does.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use vatn_base::{Error, Result};
use vatn_engine::Session;
use vatn_engine::extend::Running;

use super::token::Token;
use super::{Python, cannot, dedented, door, facts};
use crate::job::{Attempt, Spec};

const LONGEST_LINE: usize = 8 << 10;
/// How long the supervisor has to end the job, and then its output to drain.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How long it has after that, with nobody waiting. If it is killed, what the job has started lives on.
const GRACE: Duration = Duration::from_secs(60);
/// By how much a token outlasts the job's time-out, in case nobody is left to revoke it.
const TOKEN_MARGIN: Duration = Duration::from_secs(60);

pub(super) fn check<'a>(session: &'a mut Session, _: &'a Spec) -> Running<'a, ()> {
    Box::pin(async move { Python::permitted(session).await.map(drop) })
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
        let (lake, python) = (&attempt.lake, Python::permitted(session).await?);
        let (command, _folder) = python.command()?;
        let mut run = facts(attempt);
        run["namespace"] = session.namespace().into();
        let order = python.order(&dedented(&attempt.job.spec.body), Some(run));

        let door = door::open(lake).await?;
        let comment = format!("run {} of the job {}", attempt.run.id, attempt.job.name());
        let life = Duration::from_millis(attempt.job.spec.policy.timeout_ms.unsigned_abs()) + TOKEN_MARGIN;
        let token = Token::create(lake, session.acts_for().name(), comment, life).await?;
        let mut command = Command::from(command);
        command.env("VATN_URL", &door.url).env("VATN_TOKEN", &token.text);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let ended = match command.spawn() {
            Ok(child) => see_through(child, order, attempt, &token.text).await,
            Err(error) => Err(python.cannot_start(error)),
        };
        if let Err(error) = token.revoke().await {
            attempt
                .log
                .warn(format!("the run's token could not be revoked, and will run out: {}", error.message()));
        }
        ended.map(|()| None)
    })
}
