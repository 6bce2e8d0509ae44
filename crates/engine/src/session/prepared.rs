//! What a statement takes and gives, told without doing its work.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use vatn_base::{ErrorKind, Result};
use vatn_dialect::{Parameters, Piece};

use super::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement};

#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    Rows(SchemaRef),
    NoRows,
    /// Only running it tells, as with `CALL`.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Description {
    /// The statement's first words, such as `INSERT INTO`.
    pub operation: &'static str,
    /// Each one's declared type, else the one that its place asks for, if any does.
    pub parameters: Vec<Option<DataType>>,
    pub result: Shape,
}

/// Plans a statement, or runs one that only reads, and keeps the columns.
struct Probe<'a> {
    statement: &'a dyn Statement,
    runs: bool,
    columns: std::sync::OnceLock<SchemaRef>,
}

impl Statement for Probe<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Session).await?;
            if !self.runs {
                let plan = self.statement.plan(session).await?;
                self.columns.get_or_init(|| plan.schema().inner().clone());
            } else if let Outcome::Rows(rows) = self.statement.run(session).await? {
                self.columns.get_or_init(|| rows.schema());
            }
            Ok(Outcome::done(""))
        })
    }
}

impl Session {
    /// Runs a door's own `USE` or `SET`, which has no place in `system.queries`.
    pub fn configure<'a>(&'a mut self, sql: &'a str) -> Running<'a, ()> {
        Box::pin(async move {
            let parsed = self.parse(&Piece { text: sql, line: 1 })?;
            self.run_quietly(parsed.operation, parsed.statement.as_ref(), Arc::default()).await
        })
    }

    /// Describes a statement, and changes nothing. `declared` gives the types of its first parameters.
    pub async fn describe(&mut self, sql: &str, declared: &[Option<DataType>]) -> Result<Description> {
        let parsed = match self.parse(&Piece { text: sql, line: 1 }) {
            Ok(parsed) => parsed,
            Err(error) => return Err(self.unstarted(error).await),
        };
        let parameters = Arc::new(Parameters::stand_ins(parsed.parameters, declared)?);
        let verb = parsed.operation.split(' ').next().unwrap_or_default();
        let mut result = match verb {
            "EXPLAIN" if parsed.operation == verb => {
                Shape::Rows(Schema::new(vec![Field::new("plan", DataType::Utf8, true)]).into())
            }
            _ if parsed.operation == "CREATE TOKEN" => Shape::Unknown,
            "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "TRUNCATE" | "CREATE" | "REPLACE" | "ALTER"
            | "DROP" | "COMMENT" | "GRANT" | "REVOKE" | "BEGIN" | "START" | "COMMIT" | "ROLLBACK" | "USE"
            | "RESET" => Shape::NoRows,
            _ => Shape::Unknown,
        };
        let runs = matches!(verb, "SHOW" | "DESCRIBE" | "DESC") || parsed.operation == "EXPLAIN ACCESS";
        let changes_rows = matches!(verb, "INSERT" | "UPDATE" | "DELETE" | "MERGE");
        if runs || verb == "SELECT" || changes_rows && parameters.types().contains(&None) {
            let probe = Probe { statement: parsed.statement.as_ref(), runs, columns: Default::default() };
            let warnings = self.warnings.len();
            let probed = self.run_quietly(parsed.operation, &probe, parameters.clone()).await;
            self.warnings.truncate(warnings);
            match (probed, probe.columns.into_inner()) {
                (Ok(_), Some(columns)) if !changes_rows => result = Shape::Rows(columns),
                (Ok(_), _) => {}
                // A NULL may not do where a parameter stands. Running it reports any fault that is real.
                (Err(e), _) if parsed.parameters > 0 && is_about_values(e.kind()) => {}
                (Err(e), _) => return Err(e),
            }
        }
        Ok(Description { operation: parsed.operation, parameters: parameters.types(), result })
    }
}

fn is_about_values(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Invalid | ErrorKind::Data | ErrorKind::Unsupported | ErrorKind::Internal)
}
