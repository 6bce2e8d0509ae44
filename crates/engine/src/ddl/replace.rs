//! `CREATE OR REPLACE TABLE` and `REPLACE TABLE`: a new definition and new rows, in one commit.

use datafusion::logical_expr::LogicalPlan;
use vatn_base::{Error, Result};
use vatn_catalog::Family;
use vatn_table::properties::FORMAT_VERSION;
use vatn_table::{Change, FieldId, MAIN, Operation, Removal, Update, evolve};

use super::create::{Create, TableDefinition, format_version};
use crate::counted;
use crate::provenance::Derivation;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;
use crate::write::insert::Replace;
use crate::write::{Given, Sketching, Write, align};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE OR REPLACE TABLE", |syntax| ReplaceTable::parse(syntax, false, true)),
    ("CREATE OR REPLACE TEMPORARY TABLE", |syntax| ReplaceTable::parse(syntax, true, true)),
    ("CREATE OR REPLACE TEMP TABLE", |syntax| ReplaceTable::parse(syntax, true, true)),
    ("REPLACE TABLE", |syntax| ReplaceTable::parse(syntax, false, false)),
];

struct ReplaceTable {
    create: Create,
    may_create: bool,
}

impl ReplaceTable {
    fn parse(syntax: &mut Syntax, temporary: bool, may_create: bool) -> Result<Box<dyn Statement>> {
        if syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
        }
        boxed(Self { create: Create::parse(syntax, temporary)?, may_create })
    }
}

impl Session {
    /// Stages the new table, and returns how many rows the plan gave, if there is one.
    pub(crate) async fn replace_table(
        &mut self,
        old: &OpenTable,
        mut definition: TableDefinition,
        plan: Option<LogicalPlan>,
    ) -> Result<Option<u64>> {
        for action in [Action::Insert, Action::Delete] {
            self.authorize(action, Resource::Object(&old.object)).await?;
        }
        if definition.location.as_ref().is_some_and(|location| location != old.table.paths.folder()) {
            return Err(Error::unsupported("moving a table to another LOCATION is not supported")
                .with_hint("drop it, and create it there"));
        }
        let mut given = definition.properties.clone();
        let asked = given.remove(FORMAT_VERSION).map(|text| format_version(&text)).transpose()?;
        let version = asked.unwrap_or(old.table.metadata.format_version.max(2));
        definition.properties.insert(FORMAT_VERSION.to_owned(), version.to_string());

        if let Some(plan) = plan.as_ref().filter(|_| definition.columns.is_empty()) {
            definition.take_columns_from(plan)?;
        }
        let schema = definition.schema(self, FieldId(0))?;
        schema.validate(version)?;
        let spec = definition.spec(&schema)?;
        spec.validate_new(&schema)?;
        let edit = move |table: &vatn_table::Table| {
            let mut updates = vec![Update::UpgradeFormatVersion(
                asked.unwrap_or(version.max(table.metadata.format_version)),
            )];
            updates.extend(evolve::replace_definition(&table.metadata, &schema, &spec));
            let reshaped = table.updated(updates.clone(), 0)?;
            updates.push(evolve::set_properties(&reshaped.metadata, given.clone())?);
            Ok(updates)
        };
        let open = self.transaction.edit(old, edit).await?;
        self.transaction.mark_replaced(&open.object);
        let mut rows = None;
        if let Some(plan) = plan {
            let plan = align(plan, open.table.metadata.schema(), &Given::InOrder, &[], self.zone())?;
            rows = Some(
                self.insert(&open, plan, Replace::Everything, Write::sketching(Sketching::Always)).await?,
            );
        }
        // Even an empty table is emptied, since rows of the old definition may arrive before the commit.
        if rows.is_none() || rows == Some(0) && open.head().is_none() {
            let mut change = Change::new(&open.table, MAIN, Operation::Delete);
            (change.removed, change.checks) = (Removal::Everything, self.checks_of_reads(&open));
            self.transaction.change(&open, change);
        }
        // A table that is rebuilt from its own rows still has those of the files that it was loaded from.
        if self.transaction.statement_reads(open.object.id).is_empty() {
            self.forget_loads(&open).await?;
            let (target, branch) = (self.source_for(&open.object, None, None), Some(MAIN));
            self.derive(Derivation { target, branch, plan: None, columns: Vec::new(), pipe: None }).await?;
        }
        Ok(rows)
    }
}

impl Statement for ReplaceTable {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (mut name, parent, last) =
                session.place_for(&self.create.name, self.create.definition.temporary).await?;
            if self.may_create && session.transaction.child(parent, Family::Relation, &last).await?.is_none()
            {
                // Losing the race for the name is a conflict, and the next run replaces the winner.
                return self.create.run(session).await;
            }
            name.push(last);
            let old = session.open_table(&name, Action::Alter).await?;
            let in_table = |e: Error| e.context(format!("cannot replace the table {}", old.name));
            // Planned first, so that the query reads the old table.
            let plan = match &self.create.query {
                Some(query) => Some(session.plan_query(query).await.map_err(in_table)?),
                None => None,
            };
            let rows =
                session.replace_table(&old, self.create.definition.clone(), plan).await.map_err(in_table)?;

            let with = rows.map(|rows| format!(" with {}", counted(rows, "row"))).unwrap_or_default();
            Ok(Outcome::Done { message: format!("Replaced table {}{with}", old.name), rows })
        })
    }
}
