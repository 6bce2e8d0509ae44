//! A statement's life: listed, given its turn, tried until it wins, and committed.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::AuditEvent;
use vatn_dialect::Parameters;

use super::{Outcome, Progress, Session, outcome};
use crate::activity::Query;
use crate::lake::Pin;
use crate::syntax::{self, Running, Statement};

/// How often a statement outside a transaction runs again after losing a race.
const RERUNS: u32 = 100;
/// The doors whose statements are other engines' calls of the catalog.
const CATALOG_DOORS: [&str; 2] = ["iceberg", crate::protocol::HIVE_DOOR];

impl Session {
    /// Runs a statement that was not parsed from text.
    pub fn run<'a>(
        &'a mut self,
        operation: &'static str,
        statement: &'a dyn Statement,
    ) -> Running<'a, Outcome> {
        self.run_with(operation, statement, Arc::default())
    }

    pub(super) fn run_with<'a>(
        &'a mut self,
        operation: &'static str,
        statement: &'a dyn Statement,
        parameters: Arc<Parameters>,
    ) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (token, text) = (self.monitor.start(), syntax::for_the_record(&self.sql));
            let now = self.lake.ambient().now_ms();
            let query = Query::new(&self.principal, self.client.clone(), operation, &text, now);
            let is_call = self.client.door.as_deref().is_some_and(|door| CATALOG_DOORS.contains(&door));
            let entry = self.audit(
                if is_call { AuditEvent::CATALOG } else { AuditEvent::STATEMENT },
                operation,
                &text,
            );
            drop(text);
            let mut ticket = self.lake.activity().begin(query, entry, token.clone(), self.settings.timeout);
            (self.operation, self.query) = (operation, Some(ticket.id));
            self.state.config_mut().set_extension(parameters);
            let ran = match self.check_operation(operation) {
                Ok(()) => self.until_it_wins(statement, &token).await,
                Err(refusal) => {
                    if self.owner().await.is_ok() {
                        self.note_owner();
                    }
                    Err(refusal)
                }
            };
            ticket.entry.claim_objects();
            match ran {
                Ok((Outcome::Rows(rows), pin)) => Ok(Outcome::Rows(rows.guarded(token, ticket, pin))),
                Ok((Outcome::Done { message, rows }, _)) => {
                    ticket.succeed(rows);
                    Ok(Outcome::Done { message, rows })
                }
                Err(error) => Err(ticket.fail(self.without_secrets(error))),
            }
        })
    }

    /// Records a statement that was refused before it could start.
    pub(super) fn unstarted(&mut self, error: Error) -> futures::future::BoxFuture<'_, Error> {
        Box::pin(async move {
            let mut entry = self.audit(AuditEvent::STATEMENT, "INVALID", &syntax::for_the_record(&self.sql));
            if self.owner().await.is_ok() {
                self.note_owner();
            }
            entry.fail(&error);
            error
        })
    }

    /// As [`run_unlisted`](Self::run_unlisted), and the audit log hears of it only if it is denied.
    pub(super) async fn run_quietly(
        &mut self,
        operation: &str,
        statement: &dyn Statement,
        parameters: Arc<Parameters>,
    ) -> Result<()> {
        let mut entry = self.audit(AuditEvent::STATEMENT, operation, "");
        let ran = self.run_unlisted(statement, parameters).await;
        match &ran {
            Ok(()) => entry.discard(),
            Err(error) => {
                entry.quote(&syntax::for_the_record(&self.sql));
                entry.end_if_denied(Some(error));
            }
        }
        ran
    }

    /// Runs a statement that only looks, with no turn and no place in `system.queries`.
    pub(crate) async fn run_unlisted(
        &mut self,
        statement: &dyn Statement,
        parameters: Arc<Parameters>,
    ) -> Result<()> {
        self.query = None;
        self.state.config_mut().set_extension(parameters);
        let ran = self.until_it_wins(statement, &self.monitor.start()).await;
        ran.map(drop).map_err(|error| self.without_secrets(error))
    }

    /// Waits, if the server is running all the statements that it may. Whatever reads or writes rows
    /// calls this first.
    pub async fn take_turn(&mut self) -> Result<()> {
        if let Some(id) = self.query.filter(|_| !self.client.is_background) {
            self.turn = Arc::downgrade(&self.lake.activity().take_turn(id, self.turn.upgrade()).await?);
        }
        Ok(())
    }

    /// The outcome, and the pin that its rows need.
    async fn until_it_wins(
        &mut self,
        statement: &dyn Statement,
        token: &CancellationToken,
    ) -> Result<(Outcome, Option<Pin>)> {
        let (on_its_own, earlier_warnings) = (!self.in_transaction(), self.warnings.len());
        let mut attempt = 0;
        loop {
            match self.attempt(statement, token).await {
                Err(e) if e.kind() == ErrorKind::Conflict && on_its_own && attempt < RERUNS => {
                    tokio::time::sleep(self.lake.ambient().backoff(attempt)).await;
                    self.warnings.truncate(earlier_warnings);
                    attempt += 1;
                }
                Err(e) if e.kind() == ErrorKind::Conflict => {
                    return Err(e
                        .context("the work conflicts with another commit, and changed nothing")
                        .with_hint("run it again"));
                }
                ended => return ended,
            }
        }
    }

    pub(crate) fn start_attempt(&mut self) -> Result<crate::Savepoint> {
        self.monitor.report(|progress| *progress = Progress::default());
        self.state.mark_start_execution();
        let now = chrono::DateTime::from_timestamp_millis(self.lake.ambient().now_ms());
        self.state.execution_props_mut().query_execution_start_time = now;
        self.name_surroundings()?;
        self.watch_statement(self.operation);
        self.declared = false;
        Ok(self.transaction.start_statement(self.settings.as_of_ms))
    }

    async fn attempt(
        &mut self,
        statement: &dyn Statement,
        token: &CancellationToken,
    ) -> Result<(Outcome, Option<Pin>)> {
        let before = self.start_attempt()?;
        let ran = token.run_until_cancelled(AssertUnwindSafe(statement.run(self)).catch_unwind()).await;
        let outcome = match ran {
            None => Err(Error::cancelled()),
            Some(Err(panic)) => Err(outcome::panic_error(panic)),
            Some(Ok(Ok(_))) if !self.declared => {
                Err(Error::denied("the statement did not declare what it uses"))
            }
            Some(Ok(outcome)) => outcome,
        };
        self.note_work(&before);
        let pin = self.transaction.pin_for_rows().filter(|_| matches!(outcome, Ok(Outcome::Rows(_))));
        match (&outcome, self.in_transaction()) {
            (Ok(_), true) => self.transaction.keep_statement(),
            (Err(_), true) => self.transaction.undo_statement(before).await,
            (Ok(_), false) => match self.transaction.commit(self.operation).await {
                Err(e) if self.transaction.learnt.has_committed => {
                    return Err(e
                        .with_kind(ErrorKind::CommitUnknown)
                        .context("the external table has been changed, but the lake could not record that")
                        .with_hint("look at the table's history before running it again"));
                }
                committed => self.warnings.extend(committed?),
            },
            (Err(_), false) => self.transaction.roll_back().await,
        }
        outcome.map(|outcome| (outcome, pin))
    }
}
