//! `INSERT INTO`, `INSERT OVERWRITE` and `TRUNCATE`.

use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, quote_name};
use vatn_table::{Change, Check, Field, Operation, Removal, Transform};

use super::{Given, Leaving, Sketching, Write, align};
use crate::counted;
use crate::external;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Fragment, Rule, Running, Statement, Syntax, boxed};
use crate::transaction::{OpenForeign, OpenTable};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("INSERT INTO", |syntax| Insert::parse(syntax, false)),
    ("INSERT OVERWRITE", |syntax| Insert::parse(syntax, true)),
    ("TRUNCATE", |syntax| {
        syntax.eat("TABLE");
        let table = syntax.name()?;
        syntax.refuse(&[(
            "PARTITION",
            "use DELETE FROM … WHERE, which drops whole files without reading them",
        )])?;
        boxed(Truncate(table))
    }),
];

/// Which of a table's rows give way to new ones.
#[derive(Clone)]
pub(crate) enum Replace {
    Nothing,
    Everything,
    /// Those in the partitions that get a new row.
    WrittenPartitions,
    Where(Fragment),
}

impl Session {
    /// Stages the rows of `plan`, which has the table's columns, and returns how many there were.
    pub(crate) async fn insert(
        &mut self,
        open: &OpenTable,
        plan: LogicalPlan,
        replace: Replace,
        write: Write,
    ) -> Result<u64> {
        let metadata = &open.table.metadata;
        let keyed = !metadata.schema().identifier_field_ids.is_empty();
        if !matches!(replace, Replace::Nothing) {
            self.authorize(Action::Delete, Resource::Object(&open.object)).await?;
            self.refuse_under_masks(&open.object, "overwriting").await?;
        }
        self.derive_table(open, &plan).await?;
        let (operation, removed) = match replace {
            Replace::Nothing if keyed => {
                return crate::dml::upsert(self, open, plan, &metadata.schema().identifier_field_ids).await;
            }
            Replace::Where(condition) => {
                return crate::dml::replace_where(self, open, plan, &condition).await;
            }
            Replace::Nothing => (Operation::Append, Removal::Nothing),
            Replace::Everything => (Operation::Overwrite, Removal::Everything),
            Replace::WrittenPartitions
                if keyed
                    && !metadata
                        .spec()
                        .fields
                        .iter()
                        .all(|field| metadata.schema().identifier_field_ids.contains(&field.source_id)) =>
            {
                return Err(Error::unsupported(
                    "a dynamic overwrite is not supported where the primary key lacks a partition's column",
                )
                .because("a key could end up in two partitions")
                .with_hint("use INSERT INTO … REPLACE WHERE"));
            }
            Replace::WrittenPartitions => (Operation::Overwrite, Removal::ReplacedPartitions),
        };
        // Which partitions a dynamic overwrite replaces is not known until the rows have gone by.
        let leaving = Leaving { everything: operation == Operation::Overwrite, ..Leaving::default() };
        let written = match keyed {
            true => crate::dml::write_one_per_key(self, open, plan, leaving).await?,
            false => {
                let sketching = write.sketching.max(Sketching::IfMany);
                self.write_new(open, plan, Write { unsynced: true, sketching, leaving, ..write }).await?
            }
        };
        let rows = written.rows();
        if let Some(opened) = self.opened_external(&open.object) {
            let appends = operation == Operation::Append;
            let operation =
                if appends { external::Operation::Append } else { external::Operation::Overwrite };
            self.insert_external(&opened, operation, written.files, removed).await?;
        } else if rows > 0 || matches!(removed, Removal::Everything) && open.head().is_some() {
            let mut change = Change::new(&open.table, &open.branch, operation);
            (change.added, change.unsynced, change.removed) = (written.files, !keyed, removed);
            change.sketches = written.sketches;
            // Rows that arrive while the table is being read and replaced must not be lost with the rest.
            if operation == Operation::Overwrite {
                change.checks = self.checks_of_reads(open);
            }
            self.transaction.change(open, change);
        }
        Ok(rows)
    }

    /// The checks that what this statement read of the table is still what it would read.
    pub(crate) fn checks_of_reads(&self, open: &OpenTable) -> Vec<Check> {
        let reads = self
            .transaction
            .statement_reads(open.object.id)
            .into_iter()
            .filter(|read| read.branch.as_ref() == Some(&open.branch));
        reads
            .flat_map(|read| [Check::NoNewRows(read.predicate.clone()), Check::NoLostRows(read.predicate)])
            .collect()
    }
}

struct Insert {
    table: Vec<String>,
    overwrite: bool,
    /// The columns of a `PARTITION` clause that have a value.
    partition: Vec<(String, (ast::Expr, Fragment))>,
    columns: Option<Vec<String>>,
    by_name: bool,
    replace_where: Option<Fragment>,
    query: Box<ast::Query>,
}

impl Insert {
    fn parse(syntax: &mut Syntax, overwrite: bool) -> Result<Box<dyn Statement>> {
        syntax.refuse(&[("DIRECTORY", "use COPY … TO"), ("LOCAL DIRECTORY", "use COPY … TO")])?;
        syntax.eat_any(&["INTO TABLE", "INTO", "TABLE"]);
        let table = syntax.name()?;
        let mut partition = Vec::new();
        if syntax.eat("PARTITION") {
            syntax.parenthesized(|syntax| {
                let column = syntax.word()?;
                if syntax.eat_token(&Token::Eq) {
                    partition.push((column, syntax.captured(Syntax::expr)?));
                }
                Ok(())
            })?;
        }
        let lists_columns = syntax.sees_token(0, &Token::LParen) && !syntax.sees_query();
        let columns = if lists_columns { Some(syntax.parenthesized(Syntax::word)?) } else { None };
        let by_name = columns.is_none() && syntax.eat("BY NAME");
        let replaces = !overwrite && partition.is_empty() && syntax.eat("REPLACE WHERE");
        let replace_where = if replaces { Some(syntax.expr_fragment()?) } else { None };
        let query = syntax.query()?;
        let hint = "give the table a PRIMARY KEY, or use MERGE";
        syntax.refuse(&[
            ("ON CONFLICT", hint),
            ("ON DUPLICATE", hint),
            ("RETURNING", "query the table afterwards"),
        ])?;
        boxed(Self { table, overwrite, partition, columns, by_name, replace_where, query })
    }

    fn constants(&self, session: &Session, open: &OpenTable) -> Result<Vec<(usize, Expr)>> {
        let metadata = &open.table.metadata;
        let constant = |(name, (value, _)): &(String, (ast::Expr, Fragment))| {
            let column = metadata.schema().resolve(std::slice::from_ref(name))?;
            if !metadata
                .spec()
                .fields
                .iter()
                .any(|field| field.source_id == column.id && field.transform == Transform::Identity)
            {
                return Err(Error::invalid(format!("the table is not partitioned by the column {name}"))
                    .with_hint("use INSERT INTO … REPLACE WHERE"));
            }
            let value =
                session.convert(session.value_of(value)?, name, &column.ty.query_type(session.zone())?)?;
            Ok((Field::position(&metadata.schema().fields, name).unwrap_or_default(), lit(value)))
        };
        self.partition.iter().map(constant).collect()
    }

    /// The columns that the query's are for, in order.
    fn targets<'t>(&self, open: &'t OpenTable) -> Result<Vec<&'t Field>> {
        let schema = open.table.metadata.schema();
        let is_free =
            |field: &&Field| self.partition.iter().all(|(name, _)| !vatn_base::same_name(name, &field.name));
        match &self.columns {
            Some(names) => names.iter().map(|name| schema.resolve(std::slice::from_ref(name))).collect(),
            None if self.by_name => Ok(Vec::new()),
            None => Ok(schema.fields.iter().filter(is_free).collect()),
        }
    }

    async fn open(&self, session: &mut Session) -> Result<OpenTable> {
        let replaces_some =
            self.replace_where.is_some() || !self.partition.is_empty() && !session.settings.dynamic_overwrite;
        let operation = match self.overwrite || self.replace_where.is_some() {
            false => external::Operation::Append,
            true if replaces_some => external::Operation::Replace,
            true => external::Operation::Overwrite,
        };
        session.open_for_rows(&self.table, Action::Insert, operation).await
    }

    fn given(&self) -> Given<'_> {
        match &self.columns {
            Some(names) => Given::Listed(names),
            None if self.by_name => Given::ByName,
            None => Given::InOrder,
        }
    }

    /// The rows for a database's table, and the positions of their columns.
    async fn foreign_rows(
        &self,
        session: &mut Session,
        OpenForeign { name, table, .. }: &OpenForeign,
    ) -> Result<(LogicalPlan, Vec<usize>)> {
        let clauses = [
            (self.overwrite, "INSERT OVERWRITE"),
            (self.replace_where.is_some(), "REPLACE WHERE"),
            (!self.partition.is_empty(), "PARTITION"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|(is_given, _)| *is_given) {
            return Err(Error::unsupported(format!(
                "{clause} is not supported on {name}, which is a database's table"
            ))
            .with_hint("INSERT INTO adds rows; remove the old ones in the database itself"));
        }
        let rows = super::foreign::rows(session, table.fields(), &self.query, self.given()).await;
        rows.map_err(|e| e.context(format!("cannot insert into {name}")))
    }

    async fn rows(&self, session: &mut Session, open: &OpenTable) -> Result<LogicalPlan> {
        let plan = match super::values::plan_values(session, &self.query, &self.targets(open)?).await? {
            Some(plan) => plan,
            None => session.plan_query(&self.query).await?,
        };
        let given = self.given();
        let aligned = self.constants(session, open).and_then(|constants| {
            align(plan, open.table.metadata.schema(), &given, &constants, session.zone())
        });
        aligned.map_err(|e| e.context(format!("cannot insert into {}", open.name)))
    }

    fn replace(&self, session: &Session, open: &OpenTable) -> Result<Replace> {
        Ok(match &self.replace_where {
            Some(condition) => Replace::Where(condition.clone()),
            None if !self.overwrite => Replace::Nothing,
            None if session.settings.dynamic_overwrite => Replace::WrittenPartitions,
            None if self.partition.is_empty() => Replace::Everything,
            None => {
                let mut condition = Fragment::of("true")?;
                for (name, (_, value)) in &self.partition {
                    let ty = &open.table.metadata.schema().resolve(std::slice::from_ref(name))?.ty;
                    let ty = vatn_dialect::type_name(&ty.query_type(session.zone())?);
                    condition = condition
                        .sql(&format!("AND {} <=> CAST(", quote_name(name)))?
                        .group(value)
                        .sql(&format!("AS {ty})"))?;
                }
                Replace::Where(condition)
            }
        })
    }
}

impl Statement for Insert {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if let Some(open) = session.open_foreign(&self.table, Action::Insert).await? {
                let (plan, columns) = self.foreign_rows(session, &open).await?;
                let inserted = super::foreign::insert(session, &open, &plan, &columns).await;
                let rows = inserted.map_err(|e| e.context(format!("cannot insert into {}", open.name)))?;
                let message = format!("Inserted {} into {}", counted(rows, "row"), open.name);
                return Ok(Outcome::Done { message, rows: Some(rows) });
            }
            let open = self.open(session).await?;
            let (plan, replace) = (self.rows(session, &open).await?, self.replace(session, &open)?);
            let inserted = session.insert(&open, plan, replace, Write::default()).await;
            let rows = inserted.map_err(|e| e.context(format!("cannot insert into {}", open.name)))?;
            Ok(Outcome::Done {
                message: format!("Inserted {} into {}", counted(rows, "row"), open.name),
                rows: Some(rows),
            })
        })
    }

    fn plan<'a>(&'a self, session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move {
            if let Some(open) = session.open_foreign(&self.table, Action::Insert).await? {
                return Ok(self.foreign_rows(session, &open).await?.0);
            }
            let open = self.open(session).await?;
            self.rows(session, &open).await
        })
    }
}

struct Truncate(Vec<String>);

impl Statement for Truncate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let open = session.open_for_rows(&self.0, Action::Delete, external::Operation::Truncate).await?;
            if let Some(opened) = session.opened_external(&open.object) {
                session
                    .insert_external(&opened, external::Operation::Truncate, Vec::new(), Removal::Everything)
                    .await?;
                return Ok(Outcome::done(format!("Truncated {}", open.name)));
            }
            let mut change = Change::new(&open.table, &open.branch, Operation::Delete);
            change.removed = Removal::Everything;
            session.transaction.change(&open, change);
            session.forget_loads(&open).await?;
            Ok(Outcome::done(format!("Truncated {}", open.name)))
        })
    }
}
