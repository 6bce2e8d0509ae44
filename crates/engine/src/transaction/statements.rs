//! `BEGIN`, `COMMIT` and `ROLLBACK`.

use std::sync::Arc;

use vatn_base::{Error, Result};

use super::Rebase;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("BEGIN", |syntax| Control::Begin.parse(syntax)),
    ("START TRANSACTION", |syntax| Control::Begin.parse(syntax)),
    ("COMMIT", |syntax| Control::Commit.parse(syntax)),
    ("ROLLBACK", |syntax| Control::Rollback.parse(syntax)),
];

/// Has a change that is worked out again keep some entries of its summary.
pub(super) fn tagging(rebase: Arc<Rebase>, tag: Option<Vec<(String, String)>>) -> Arc<Rebase> {
    Arc::new(move |table, files| {
        let (change, tag) = (rebase(table, files), tag.clone());
        Box::pin(async move {
            let mut change = change.await?;
            change.summary.extend(tag.into_iter().flatten());
            Ok(change)
        })
    })
}

impl Session {
    /// As `BEGIN`, but that the tables which it only reads may change meanwhile, as for a statement on its own.
    /// Otherwise a source that never rests would keep it from ever committing. Its snapshots get `summary`.
    pub fn begin_unattended(&mut self, summary: Vec<(String, String)>) -> Running<'_, ()> {
        Box::pin(async move {
            self.refuse_in_transaction("this work")?;
            self.start_attempt()?;
            self.transaction.moment().await?;
            (self.transaction.explicit, self.transaction.validates_reads) = (true, true);
            self.transaction.unattended = Some(summary);
            Ok(())
        })
    }

    pub fn commit_unattended<'a>(&'a mut self, operation: &'a str) -> Running<'a, ()> {
        self.transaction.explicit = false;
        self.commit_work(operation)
    }

    /// The first words of a statement, which is parsed and not run.
    pub fn operation_of(&self, sql: &str) -> Result<&'static str> {
        let piece = crate::Piece { text: sql, line: 1 };
        Ok(crate::syntax::parse(&piece, sql, &self.lake.extensions().grammar)?.operation)
    }

    /// What the open transaction has changed so far.
    pub fn savepoint(&self) -> super::Savepoint {
        self.transaction.savepoint()
    }

    /// Forgets the changes since a savepoint of the open transaction. Their files are left as orphans.
    pub fn roll_back_to(&mut self, savepoint: &super::Savepoint) {
        self.transaction.pending.clone_from(&savepoint.0);
        self.transaction.riders.clone_from(&savepoint.1);
    }
}

enum Control {
    Begin,
    Commit,
    Rollback,
}

impl Control {
    fn parse(self, syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        syntax.eat_any(&["TRANSACTION", "WORK"]);
        boxed(self)
    }
}

impl Statement for Control {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Alter, Resource::Session).await?;
            let message = match self {
                Self::Begin => {
                    session.refuse_in_transaction("BEGIN")?;
                    session.transaction.moment().await?;
                    (session.transaction.explicit, session.transaction.validates_reads) = (true, true);
                    "Began a transaction"
                }
                _ if !session.in_transaction() => {
                    return Err(Error::invalid("no transaction is open").with_hint("start one with BEGIN"));
                }
                Self::Commit => {
                    // The session commits what is not inside a transaction, once this statement returns.
                    session.transaction.explicit = false;
                    "Committed"
                }
                Self::Rollback => {
                    session.transaction.roll_back().await;
                    "Rolled back"
                }
            };
            Ok(Outcome::done(message))
        })
    }
}
