//! `MERGE`: one join, in which the first clause that applies decides each row.

use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use sqlparser::ast::TableFactor;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};

use super::stage::{MERGE, has_lineage, stage};
use super::update::{Assignment, marked_rows, new_values};
use super::{Target, changed, condition, quoted};
use crate::Lift;
use crate::scan::POSITION_COLUMN;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Fragment, Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;
use crate::write::{Sketching, Twice, Write, columns_of, default_value, stored_as};

/// A column that tells a source row of nulls from no source row.
const FROM_SOURCE: &str = "__vatn_from_source";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Clone)]
enum Values {
    /// `*`: each column from the source's column of the same name.
    FromSource,
    /// For the table's columns in order.
    InOrder(Vec<Option<Fragment>>),
    Assigned(Vec<Assignment>),
}

#[derive(Clone)]
struct Clause {
    side: Side,
    condition: Option<Fragment>,
    /// `None` for `DELETE`.
    values: Option<Values>,
}

impl Clause {
    fn parse(syntax: &mut Syntax) -> Result<Self> {
        let side = match syntax.eat_any(&[
            "MATCHED",
            "NOT MATCHED BY SOURCE",
            "NOT MATCHED BY TARGET",
            "NOT MATCHED",
        ]) {
            Some("MATCHED") => Side::Both,
            Some("NOT MATCHED BY SOURCE") => Side::TargetOnly,
            Some(_) => Side::SourceOnly,
            None => return Err(syntax.expected("MATCHED or NOT MATCHED")),
        };
        let condition = if syntax.eat("AND") { Some(syntax.expr_fragment()?) } else { None };
        syntax.expect("THEN")?;
        if side != Side::SourceOnly && syntax.eat("DELETE") {
            return Ok(Self { side, condition, values: None });
        }
        syntax.expect(if side == Side::SourceOnly { "INSERT" } else { "UPDATE SET" })?;
        let values = if side != Side::TargetOnly && syntax.eat_token(&Token::Mul) {
            Values::FromSource
        } else if side != Side::SourceOnly {
            Values::Assigned(syntax.list(Assignment::parse)?)
        } else {
            let columns =
                if syntax.sees("VALUES") { None } else { Some(syntax.parenthesized(Syntax::name)?) };
            syntax.expect("VALUES")?;
            let values = syntax.parenthesized(Assignment::parse_value)?;
            match columns {
                None => Values::InOrder(values),
                Some(columns) if columns.len() == values.len() => Values::Assigned(
                    columns.into_iter().zip(values).map(|(path, value)| Assignment { path, value }).collect(),
                ),
                Some(columns) => {
                    return Err(syntax.error(format!(
                        "INSERT lists {} columns and {} values",
                        columns.len(),
                        values.len()
                    )));
                }
            }
        };
        Ok(Self { side, condition, values: Some(values) })
    }
}

/// A table or subquery, and its name in quotes.
fn source(syntax: &mut Syntax) -> Result<(Fragment, String)> {
    let (factor, mut source) = syntax.captured(Syntax::table_factor)?;
    let source_name = match factor {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            alias.name.value
        }
        TableFactor::Table { name, args: None, .. } => {
            name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.clone()).unwrap_or_default()
        }
        _ => {
            source = source.sql(" AS __vatn_source")?;
            "__vatn_source".to_owned()
        }
    };
    Ok((source, quoted(&source_name)))
}

/// What follows the `FROM` of an `UPDATE`, which is then a merge with one clause.
pub(super) fn update_from(
    syntax: &mut Syntax,
    target: Target,
    assignments: Vec<Assignment>,
) -> Result<Box<dyn Statement>> {
    let (source, source_name) = source(syntax)?;
    if !syntax.sees("WHERE") {
        return Err(syntax
            .expected("WHERE")
            .with_hint("FROM takes one table or subquery: join others in that"));
    }
    let clause = Clause { side: Side::Both, condition: None, values: Some(Values::Assigned(assignments)) };
    boxed(Merge { target, source, source_name, on: condition(syntax)?, clauses: vec![clause] })
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let target = Target::parse(syntax, &["USING"])?;
    syntax.expect("USING")?;
    let (source, source_name) = source(syntax)?;
    syntax.expect("ON")?;
    let (on, mut clauses) = (syntax.expr_fragment()?, Vec::<Clause>::new());
    while clauses.is_empty() || syntax.sees("WHEN") {
        let unreachable =
            syntax.error("this clause can never apply, since one before it has no condition".to_owned());
        syntax.expect("WHEN")?;
        let clause = Clause::parse(syntax)?;
        if clauses.iter().any(|earlier| earlier.side == clause.side && earlier.condition.is_none()) {
            return Err(unreachable);
        }
        clauses.push(clause);
    }
    boxed(Merge { target, source, source_name, on, clauses })
}

#[derive(Clone)]
struct Merge {
    target: Target,
    source: Fragment,
    source_name: String,
    on: Fragment,
    clauses: Vec<Clause>,
}

impl Merge {
    fn has(&self, side: Side) -> bool {
        self.clauses.iter().any(|clause| clause.side == side)
    }

    /// In a clause that has only one side's row, a bare name is that side's column.
    fn scoped(&self, expr: &Fragment, side: Side, open: &OpenTable) -> Result<Fragment> {
        let target = self.target.qualifier(open);
        let (present, absent) = match side {
            Side::Both => return Ok(expr.clone()),
            Side::SourceOnly => (&self.source_name, &target),
            Side::TargetOnly => (&target, &self.source_name),
        };
        expr.qualified(present, absent)?.ok_or_else(|| {
            Error::invalid(format!("a NOT MATCHED clause uses a column of {absent}, which has no row there"))
        })
    }

    /// The number of the clause that applies to a joined row, or NULL.
    fn decision(&self, open: &OpenTable) -> Result<Fragment> {
        let in_target = format!("{} IS NOT NULL", self.target.stored(POSITION_COLUMN, open));
        let in_source = if self.has(Side::TargetOnly) {
            format!("{}.{FROM_SOURCE} IS NOT NULL", self.source_name)
        } else {
            "true".to_owned()
        };
        let mut decision = Fragment::of("CASE")?;
        // Nested, so that a condition is never evaluated on a row of another side.
        for (side, test) in [
            (Side::Both, format!("{in_target} AND {in_source}")),
            (Side::TargetOnly, in_target.clone()),
            (Side::SourceOnly, "true".to_owned()),
        ] {
            decision = decision.sql(&format!(" WHEN {test} THEN CASE WHEN false THEN -1"))?;
            for (number, clause) in self.clauses.iter().enumerate().filter(|(_, clause)| clause.side == side)
            {
                decision = decision
                    .sql(" WHEN ")?
                    .group(
                        &clause
                            .condition
                            .as_ref()
                            .map_or_else(|| Fragment::of("true"), |own| self.scoped(own, side, open))?,
                    )
                    .sql(&format!(" THEN {number}"))?;
            }
            decision = decision.sql(" END")?;
        }
        decision.sql(" END")
    }

    /// What a clause gives each column; `None` leaves an inserted row's column to its default.
    fn values(&self, clause: &Clause, values: &Values, open: &OpenTable) -> Result<Vec<Option<Fragment>>> {
        let fields = &open.table.metadata.schema().fields;
        let each = |sql: &dyn Fn(&str) -> String| {
            fields.iter().map(|field| Fragment::of(&sql(&field.name)).map(Some)).collect::<Result<Vec<_>>>()
        };
        match values {
            Values::FromSource => {
                let values = each(&|column| format!("{}.{}", self.source_name, quoted(column)))?;
                if clause.side != Side::SourceOnly {
                    self.target.check_assignable(&values, open)?;
                }
                Ok(values)
            }
            Values::InOrder(values) if values.len() == fields.len() => Ok(values.clone()),
            Values::InOrder(values) => Err(Error::invalid(format!(
                "INSERT gives {} values, and the table has {} columns",
                values.len(),
                fields.len()
            ))),
            Values::Assigned(assignments) if clause.side == Side::SourceOnly => {
                new_values(assignments, &self.target, open)
            }
            Values::Assigned(assignments) => {
                let assigned = new_values(assignments, &self.target, open)?;
                self.target.check_assignable(&assigned, open)?;
                Ok(assigned
                    .into_iter()
                    .zip(each(&|column| self.target.stored(column, open))?)
                    .map(|(new, old)| new.or(old))
                    .collect())
            }
        }
    }

    fn join(&self, select: Fragment, open: &OpenTable) -> Result<Fragment> {
        let source = match self.has(Side::TargetOnly) {
            true => Fragment::of(&format!("(SELECT *, true AS {FROM_SOURCE} FROM "))?
                .then(&self.source)
                .sql(&format!(") AS {}", self.source_name))?,
            false => self.source.clone(),
        };
        let kind = match (self.has(Side::SourceOnly), self.has(Side::TargetOnly)) {
            (false, false) => "INNER",
            (true, false) => "LEFT",
            (false, true) => "RIGHT",
            (true, true) => "FULL",
        };
        Ok(select
            .sql(" FROM ")?
            .then(&source)
            .sql(&format!(" {kind} JOIN {} ON ", self.target.source(open)))?
            .group(&self.on))
    }

    async fn rows(&self, session: &mut Session, open: &OpenTable) -> Result<LogicalPlan> {
        let (fields, decision) = (&open.table.metadata.schema().fields, self.decision(open)?);
        let row_id = if has_lineage(open) { self.target.stored("_row_id", open) } else { "NULL".to_owned() };
        let mut select =
            Fragment::of(&format!("SELECT {}, {row_id}, ", self.target.place(open)))?.group(&decision);
        // For each clause that writes a row, the place of each column's value in the select list.
        let (mut places, mut listed) = (Vec::new(), Vec::<Fragment>::new());
        for (number, clause) in self.clauses.iter().enumerate() {
            let Some(values) = &clause.values else { continue };
            let mut own = Vec::new();
            for value in self.values(clause, values, open)? {
                let value = value.map(|value| self.scoped(&value, clause.side, open)).transpose()?;
                let guarded = |value: Fragment| match value.is_name() {
                    true => Ok(value),
                    // An expression could fail on a row that its clause does not apply to.
                    false => Fragment::of("CASE WHEN ")?
                        .group(&decision)
                        .sql(&format!(" = {number} THEN "))?
                        .group(&value)
                        .sql(" END"),
                };
                own.push(value.map(guarded).transpose()?.map(|value| {
                    let known = listed.iter().position(|other| other.is_name() && *other == value);
                    listed.extend(known.is_none().then_some(value));
                    4 + known.unwrap_or(listed.len() - 1)
                }));
            }
            places.push((number as i32, own));
        }
        for value in &listed {
            select = select.sql(",")?.group(value);
        }
        let query = self.join(select, open)?.query(&session.sql)?;
        let joined = self.target.plan(session, &query).await?;
        let columns = columns_of(&joined);
        let plan = LogicalPlanBuilder::from(joined)
            .filter(columns[3].clone().is_not_null())
            .and_then(LogicalPlanBuilder::build)
            .lift()?;
        let is = |number: i32| columns[3].clone().eq(lit(number));
        let mut values = Vec::new();
        for (position, field) in fields.iter().enumerate() {
            let value = |place: Option<usize>| match place {
                Some(place) => stored_as(columns[place].clone(), &plan, field, session.zone(), true),
                None => default_value(field, session.zone()),
            };
            let arms = places
                .iter()
                .map(|(number, own)| Ok((Box::new(is(*number)), Box::new(value(own[position])?))))
                .collect::<Result<Vec<_>>>()?;
            values.push(match arms.first() {
                None => lit(ScalarValue::try_new_null(&field.ty.query_type(session.zone())?).lift()?),
                Some((_, first))
                    if arms.iter().all(|(_, value)| value == first)
                        && (arms.len() == self.clauses.len() || first.try_as_col().is_some()) =>
                {
                    Expr::clone(first)
                }
                Some(_) => Expr::Case(Case::new(None, arms, None)),
            });
        }
        if session.records_changes(open) {
            let is_new = (Box::new(columns[1].clone().is_null()), Box::new(lit("insert")));
            values.push(Expr::Case(Case::new(None, vec![is_new], Some(Box::new(lit("update_postimage"))))));
        }
        let writes = places.iter().map(|(number, _)| is(*number)).reduce(Expr::or).unwrap_or(lit(false));
        marked_rows(
            plan,
            values,
            has_lineage(open).then(|| columns[2].clone()),
            [columns[0].clone(), columns[1].clone(), writes],
        )
    }
}

impl Merge {
    /// Opens the target for all that the clauses may do, and plans the rows.
    async fn open(&self, session: &mut Session) -> Result<(OpenTable, LogicalPlan)> {
        let action = |clause: &Clause| match (clause.side, &clause.values) {
            (_, None) => Action::DeleteSeen,
            (Side::SourceOnly, _) => Action::Insert,
            _ => Action::UpdateSeen,
        };
        let open = session.open_for_rows(&self.target.name, Action::Query, MERGE.2).await?;
        for action in self.clauses.iter().map(action) {
            session.authorize(action, Resource::Object(&open.object)).await?;
        }
        let has_key = !open.table.metadata.schema().identifier_field_ids.is_empty();
        if has_key && self.has(Side::SourceOnly) && session.limits_on(&open.object).await?.rows {
            return Err(Error::denied(format!(
                "a row policy keeps {} from inserting into {}",
                session.principal, open.name
            ))
            .because("a new row could have the primary key of a hidden one")
            .with_hint("leave out WHEN NOT MATCHED"));
        }
        let merge = Self { target: self.target.under_policies(session, &open).await?, ..self.clone() };
        let plan = merge.rows(session, &open).await?;
        Ok((open, plan))
    }
}

impl Statement for Merge {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (open, plan) = self.open(session).await?;
            session.derive_table(&open, &plan).await?;
            // Two source rows that both delete a row do not disagree.
            let only_deletes =
                self.clauses.iter().all(|clause| clause.side != Side::Both || clause.values.is_none());
            let write = Write {
                lineage: has_lineage(&open),
                labelled: session.records_changes(&open),
                marks: Some(if only_deletes { Twice::Allowed } else { Twice::Refused }),
                ..Write::sketching(Sketching::IfMany)
            };
            let written = session
                .write_new(&open, plan, write)
                .await
                .map_err(|e| e.context(format!("cannot merge into {}", open.name)))?;
            let rows = written.touched;
            stage(session, &open, written, Vec::new(), &MERGE).await?;
            Ok(changed("Merged", rows, "into", &open))
        })
    }

    fn plan<'a>(&'a self, session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move { Ok(self.open(session).await?.1) })
    }
}
