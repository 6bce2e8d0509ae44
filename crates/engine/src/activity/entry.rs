//! One event of the audit log, from when its work begins to when it ends.

use tokio::time::Instant;
use vatn_base::{Error, ErrorKind};
use vatn_catalog::AuditEvent;

use crate::session::{Monitor, Session};
use crate::{Lake, syntax};

/// How much of a statement or an error the log keeps.
const TEXT_BYTES: usize = 16 << 10;
/// The door of a session that came through none.
const LOCAL_DOOR: &str = "cli";
/// Stands for an error that may quote a value which has been erased.
pub const WITHHELD: &str = "(withheld, since it may hold an erased value)";

fn clipped(text: &str) -> String {
    match text.len() {
        ..=TEXT_BYTES => text.to_owned(),
        _ => format!("{}…", &text[..text.floor_char_boundary(TEXT_BYTES)]),
    }
}

fn is_denial(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unauthenticated)
}

/// It is recorded when it is dropped: as cancelled, unless it has been told otherwise.
pub struct AuditEntry {
    lake: Lake,
    monitor: Monitor,
    event: AuditEvent,
    started: Instant,
    has_objects: bool,
    is_wanted: bool,
    /// Whether its statement is an `ERASE`, of whose values nothing may be kept.
    erases: bool,
}

impl std::fmt::Debug for AuditEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.event.fmt(f)
    }
}

impl Session {
    /// Starts the record of work that the session is about to do. `text` must hold no secret.
    pub fn audit(&self, kind: &str, operation: &str, text: &str) -> AuditEntry {
        self.monitor.bill(|bill| (bill.objects, bill.refusal) = (Vec::new(), None));
        let event = AuditEvent {
            time_ms: self.lake.ambient().now_ms(),
            kind: kind.to_owned(),
            principal: self.principal.clone(),
            door: Some(self.client.door.as_deref().unwrap_or(LOCAL_DOOR).to_owned()),
            address: self.client.address.as_deref().map(str::to_owned),
            operation: operation.to_owned(),
            outcome: AuditEvent::CANCELLED.to_owned(),
            ..AuditEvent::default()
        };
        let mut entry = AuditEntry {
            lake: self.lake.clone(),
            monitor: self.monitor.clone(),
            event,
            started: Instant::now(),
            has_objects: false,
            is_wanted: true,
            erases: false,
        };
        entry.quote(text);
        entry
    }
}

impl AuditEntry {
    /// Takes what the session has used so far, since it may go on to other work before this has ended.
    pub(crate) fn claim_objects(&mut self) {
        if !std::mem::replace(&mut self.has_objects, true) {
            self.event.objects = self.monitor.bill(|bill| std::mem::take(&mut bill.objects));
        }
    }

    /// Sets the statement's text, which has been censored.
    pub(crate) fn quote(&mut self, text: &str) {
        self.event.statement = Some(text.trim()).filter(|text| !text.is_empty()).map(clipped);
        self.erases = syntax::is_erasure(text);
    }

    pub fn name(&mut self, operation: &str) {
        operation.clone_into(&mut self.event.operation);
    }

    pub fn succeed(&mut self, rows: Option<u64>) {
        AuditEvent::SUCCEEDED.clone_into(&mut self.event.outcome);
        self.event.rows = rows.and_then(|rows| rows.try_into().ok());
    }

    /// Returns the error as a line that may be kept.
    pub fn fail(&mut self, error: &Error) -> String {
        let lines: Vec<_> =
            [error.message()].into_iter().chain(error.causes().iter().map(String::as_str)).collect();
        let (outcome, mut line) = match error.kind() {
            ErrorKind::Cancelled => (AuditEvent::CANCELLED, clipped(&lines.join(": "))),
            _ if is_denial(error) => (AuditEvent::DENIED, clipped(&lines.join(": "))),
            _ => (AuditEvent::FAILED, clipped(&lines.join(": "))),
        };
        if self.erases && outcome == AuditEvent::FAILED {
            WITHHELD.clone_into(&mut line);
        }
        (self.event.outcome, self.event.error) = (outcome.to_owned(), Some(line.clone()));
        line
    }

    pub fn end<T>(mut self, ended: &Result<T, Error>) {
        match ended {
            Ok(_) => self.succeed(None),
            Err(error) => drop(self.fail(error)),
        }
    }

    /// For a step that is not worth a record of its own unless it is denied.
    pub(crate) fn end_if_denied(mut self, error: Option<&Error>) {
        let refusal = self.monitor.bill(|bill| bill.refusal.take());
        match error.filter(|error| is_denial(error)).or(refusal.as_ref().filter(|_| error.is_none())) {
            Some(denial) => drop(self.fail(denial)),
            None => self.is_wanted = false,
        }
    }

    /// For work of which another entry tells.
    pub fn discard(mut self) {
        self.is_wanted = false;
    }
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        if !self.is_wanted {
            return;
        }
        self.claim_objects();
        let mut event = std::mem::take(&mut self.event);
        self.monitor.bill(|bill| {
            event.bytes_read = std::mem::take(&mut bill.bytes_read) as i64;
            event.rows_written = std::mem::take(&mut bill.rows_written) as i64;
            event.principal = bill.owner.clone().unwrap_or(std::mem::take(&mut event.principal));
        });
        event.elapsed_ms = self.started.elapsed().as_millis() as i64;
        self.lake.audit(event);
    }
}
