//! Finding out what statements would do, for whoever plans a set of definitions.

use vatn_base::Result;
use vatn_catalog::Object;
use vatn_dialect::Piece;
use vatn_table::TableMetadata;
use vatn_table::properties::Properties;

use super::{Action, Outcome, Resource, Session};
use crate::Savepoint;
use crate::syntax::{Running, Statement};

struct Rehearsal(Box<dyn Statement>);

impl Statement for Rehearsal {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Session).await?;
            let before = session.savepoint();
            self.0.rehearse(session).await?;
            session.roll_back_to(&before);
            Ok(Outcome::done(""))
        })
    }
}

impl Session {
    /// Parses a statement, and does not run it.
    pub fn check_syntax(&mut self, piece: &Piece<'_>) -> Result<()> {
        self.parse(piece).map(drop)
    }

    /// Makes the checks of [`Statement::rehearse`], and changes nothing.
    pub fn rehearse<'a>(&'a mut self, piece: &'a Piece<'a>) -> Running<'a, ()> {
        Box::pin(async move {
            let parsed = self.parse(piece)?;
            self.run_quietly(parsed.operation, &Rehearsal(parsed.statement), Default::default()).await
        })
    }

    /// The table that `CREATE TABLE` would make of what follows those words, and the properties that it names.
    pub fn table_defined_by(&self, text: &str) -> Result<(TableMetadata, Properties)> {
        crate::ddl::create::defined_by(self, text)
    }

    /// The objects that the transaction has made, dropped or given other properties since a savepoint.
    pub fn objects_changed_since(&self, savepoint: &Savepoint) -> Vec<Object> {
        self.transaction.changed_since(savepoint)
    }
}
