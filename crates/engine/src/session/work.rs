//! Transactions that code drives, such as a pipe's commits, and SQL that a statement runs as part of itself.

use std::sync::Arc;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::{AuditEvent, Kind, Object};
use vatn_dialect::Piece;

use super::{Action, Outcome, Resource, Rows, Session};
use crate::syntax::{self, Running, Syntax};

impl Session {
    /// Starts work that stages changes as a statement does. It is not listed, and is not run again if it
    /// conflicts. [`commit_work`](Self::commit_work) or [`undo_work`](Self::undo_work) ends it.
    pub fn start_work(&mut self) -> Result<()> {
        self.refuse_in_transaction("this work")?;
        self.end_work();
        let entry = self.audit(AuditEvent::BACKGROUND, "WORK", "");
        (self.query, self.work) = (None, Some((self.lake.activity().begin_work(), entry)));
        self.warnings.clear();
        self.state.config_mut().set_extension(Arc::new(vatn_dialect::Parameters::default()));
        self.start_attempt().map(drop)
    }

    pub fn commit_work<'a>(&'a mut self, operation: &'a str) -> Running<'a, ()> {
        Box::pin(async move {
            let work = self.work.take();
            let committed = self.transaction.commit(operation).await;
            if let Some((_work, mut entry)) = work {
                entry.name(operation);
                entry.end(&committed);
            }
            self.warnings.extend(committed?);
            Ok(())
        })
    }

    fn end_work(&mut self) {
        self.work.take().into_iter().for_each(|(_, entry)| entry.end_if_denied(None));
    }

    pub fn undo_work(&mut self) -> futures::future::BoxFuture<'_, ()> {
        self.end_work();
        Box::pin(self.transaction.roll_back())
    }

    /// Runs SQL as a part of the running statement or work. Users' text in it must be quoted.
    pub fn execute_within<'a>(&'a mut self, sql: &'a str) -> Running<'a, Outcome> {
        Box::pin(async move {
            let parsed = syntax::parse(&Piece { text: sql, line: 1 }, sql, &[])?;
            let outer = std::mem::replace(&mut self.sql, sql.into());
            let outcome = parsed.statement.run(self).await;
            self.sql = outer;
            outcome
        })
    }

    /// Runs a query as a part of the running statement or work, with a bare name for the given rows.
    pub fn query_over<'a>(&'a mut self, sql: &'a str, name: &'a str, rows: RecordBatch) -> Running<'a, Rows> {
        Box::pin(async move {
            let query = syntax::parse_text(sql, |syntax: &mut Syntax| syntax.query())?;
            let plan = self.plan_query_over(&query, &[(name, crate::inspect::provider(rows)?)]).await?;
            self.stream(&plan).await
        })
    }

    /// A table's name with its namespace, as it would be in a session that has used none.
    pub fn name_in_full(&self, name: &[String]) -> Vec<String> {
        let (namespace, last) = self.qualify(name);
        [Self::in_lake(&namespace), &[last]].concat()
    }

    /// The table of this name, if there is one and the principal may do `action` to it.
    pub fn find_table<'a>(&'a mut self, name: &'a [String], action: Action) -> Running<'a, Option<Object>> {
        Box::pin(async move {
            self.authorize(Action::Read, Resource::Lake).await?;
            match self.find_relation(name).await? {
                Some(_) => Ok(Some(self.open_relation(name, Kind::Table, action).await?.1)),
                None => Ok(None),
            }
        })
    }

    /// Creates the namespace of a table's name, unless it is there.
    pub fn ensure_namespace_of<'a>(&'a mut self, table: &'a [String]) -> Running<'a, ()> {
        Box::pin(async move { self.ensure_namespace(&self.qualify(table).0).await.map(drop) })
    }

    /// A table as the transaction sees it. The caller has authorized this.
    pub fn table_of<'a>(&'a mut self, object: &'a Object) -> Running<'a, vatn_table::Table> {
        Box::pin(self.transaction.table(object))
    }

    /// The parts of the current namespace's name.
    pub fn namespace_parts(&self) -> &[String] {
        &self.namespace
    }

    /// As `USE`, without asking whether the namespace is there.
    pub fn set_namespace(&mut self, parts: Vec<String>) {
        self.namespace = parts;
    }
}
