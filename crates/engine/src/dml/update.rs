//! `UPDATE`, and the assignments that it shares with `MERGE`.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, quote_text, same_name};
use vatn_table::{Field, Type};

use super::stage::{UPDATE, has_lineage, stage};
use super::{Target, changed, condition, quoted};
use crate::Lift;
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Fragment, Running, Statement, Syntax, boxed};
use crate::transaction::OpenTable;
use crate::write::{Twice, Write, columns_of, stored_as};

/// `column = value`. No value stands for `DEFAULT`.
#[derive(Clone)]
pub(super) struct Assignment {
    pub(super) path: Vec<String>,
    pub(super) value: Option<Fragment>,
}

impl Assignment {
    pub(super) fn parse_value(syntax: &mut Syntax) -> Result<Option<Fragment>> {
        let is_name = syntax.sees_token(1, &Token::Period);
        if !is_name && syntax.eat("DEFAULT") { Ok(None) } else { syntax.expr_fragment().map(Some) }
    }

    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        let path = syntax.name()?;
        syntax.expect_token(&Token::Eq)?;
        Ok(Self { path, value: Self::parse_value(syntax)? })
    }
}

/// The new value of each of the table's columns, or `None` where nothing is assigned to it or inside it.
pub(super) fn new_values(
    assignments: &[Assignment],
    target: &Target,
    open: &OpenTable,
) -> Result<Vec<Option<Fragment>>> {
    let schema = open.table.metadata.schema();
    let mut assigned = Vec::new();
    for Assignment { path, value } in assignments {
        let own_name = target.alias.as_ref().unwrap_or(&open.object.name);
        let unqualified = path
            .split_first()
            .filter(|(first, rest)| same_name(first, own_name) && !rest.is_empty())
            .map(|(_, rest)| rest);
        let field = unqualified.map_or_else(
            || schema.resolve(path),
            |rest| schema.resolve(rest).or_else(|e| schema.resolve(path).or(Err(e))),
        )?;
        let lineage = schema.struct_path(field.id).ok_or_else(|| {
            Error::invalid(format!("{} is inside an array or a map, which is assigned whole", path.join(".")))
        })?;
        if assigned
            .iter()
            .any(|(other, _): &(Vec<usize>, _)| other.starts_with(&lineage) || lineage.starts_with(other))
        {
            return Err(Error::invalid(format!("column {} is assigned twice", path.join("."))));
        }
        assigned.push((lineage, value.clone().map_or_else(|| Fragment::of(&field.default_sql()), Ok)?));
    }
    let value = |(position, field): (usize, &Field)| {
        rebuilt(field, &[position], &target.stored(&field.name, open), &assigned)
    };
    schema.fields.iter().enumerate().map(value).collect()
}

/// `old` is the SQL for the field's present value.
fn rebuilt(
    field: &Field,
    path: &[usize],
    old: &str,
    assigned: &[(Vec<usize>, Fragment)],
) -> Result<Option<Fragment>> {
    let (Some((found, value)), ty) = (assigned.iter().find(|(other, _)| other.starts_with(path)), &field.ty)
    else {
        return Ok(None);
    };
    let (Type::Struct(children), true) = (ty, found.len() > path.len()) else {
        return Ok(Some(value.clone()));
    };
    let mut call = Fragment::of("named_struct(")?;
    for (position, child) in children.iter().enumerate() {
        let old = format!("{old}.{}", quoted(&child.name));
        let value = rebuilt(child, &[path, &[position]].concat(), &old, assigned)?
            .map_or_else(|| Fragment::of(&old), Ok)?;
        call = call
            .sql(&format!("{}{}, ", if position == 0 { "" } else { ", " }, quote_text(&child.name)))?
            .group(&value);
    }
    call.sql(")").map(Some)
}

/// The plan that [`Write`] takes with marks. A changed row keeps its id, and takes the new sequence number.
pub(super) fn marked_rows(
    plan: LogicalPlan,
    values: Vec<Expr>,
    row_id: Option<Expr>,
    [file, position, write]: [Expr; 3],
) -> Result<LogicalPlan> {
    let lineage = row_id.into_iter().flat_map(|row_id| [row_id, lit(ScalarValue::Int64(None))]);
    let outputs = values.into_iter().chain(lineage).chain([file, position, write]).enumerate();
    LogicalPlanBuilder::from(plan)
        .project(outputs.map(|(index, output)| output.alias(format!("__vatn_{index}"))))
        .and_then(LogicalPlanBuilder::build)
        .lift()
}

/// Refuses to change a key's column, which could give two rows one key.
pub(super) fn refuse_key_change(open: &OpenTable, values: &[Option<Fragment>]) -> Result<()> {
    let schema = open.table.metadata.schema();
    let changed = schema
        .fields
        .iter()
        .zip(values)
        .find(|(field, value)| value.is_some() && schema.identifier_field_ids.contains(&field.id));
    changed.map_or(Ok(()), |(field, _)| {
        Err(Error::unsupported(format!(
            "updating {}, a column of the primary key, is not supported",
            field.name
        ))
        .with_hint("insert the row under its new key, and delete the old one"))
    })
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let target = Target::parse(syntax, &["SET"])?;
    syntax.expect("SET")?;
    let assignments = syntax.list(Assignment::parse)?;
    if syntax.eat("FROM") {
        return super::merge::update_from(syntax, target, assignments);
    }
    boxed(Update { target, assignments, condition: condition(syntax)? })
}

struct Update {
    target: Target,
    assignments: Vec<Assignment>,
    condition: Fragment,
}

impl Update {
    async fn rows(&self, session: &mut Session, open: &OpenTable) -> Result<LogicalPlan> {
        let target = self.target.under_policies(session, open).await?;
        let (fields, values) =
            (&open.table.metadata.schema().fields, new_values(&self.assignments, &target, open)?);
        target.check_assignable(&values, open)?;
        refuse_key_change(open, &values)?;
        for (field, value) in fields.iter().zip(&values) {
            if let Some(parameter) = value.as_ref().and_then(Fragment::as_parameter) {
                vatn_dialect::Parameters::of(&session.state)
                    .want(&parameter, &field.ty.query_type(session.zone())?);
            }
        }
        let mut select = Fragment::of(&format!("SELECT {}", target.place(open)))?;
        for (field, value) in fields.iter().zip(values) {
            select = select
                .sql(",")?
                .group(&value.map_or_else(|| Fragment::of(&target.stored(&field.name, open)), Ok)?);
        }
        let row_id =
            if has_lineage(open) { format!(", {}", target.stored("_row_id", open)) } else { String::new() };
        let query = select
            .sql(&format!("{row_id} FROM {} WHERE", target.source(open)))?
            .group(&self.condition)
            .query(&session.sql)?;
        let plan = target.plan(session, &query).await?;
        let columns = columns_of(&plan);
        let values = fields
            .iter()
            .zip(&columns[2..])
            .map(|(field, value)| stored_as(value.clone(), &plan, field, session.zone(), true));
        let values = values.collect::<Result<_>>()?;
        marked_rows(
            plan,
            values,
            columns.get(2 + fields.len()).cloned(),
            [columns[0].clone(), columns[1].clone(), lit(true)],
        )
    }
}

impl Statement for Update {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let open = session.open_for_rows(&self.target.name, Action::UpdateSeen, UPDATE.2).await?;
            let plan = self.rows(session, &open).await?;
            session.derive_table(&open, &plan).await?;
            let write =
                Write { lineage: has_lineage(&open), marks: Some(Twice::Refused), ..Write::default() };
            let written = session
                .write_new(&open, plan, write)
                .await
                .map_err(|e| e.context(format!("cannot update {}", open.name)))?;
            let rows = written.touched;
            stage(session, &open, written, Vec::new(), &UPDATE).await?;
            Ok(changed("Updated", rows, "in", &open))
        })
    }

    fn plan<'a>(&'a self, session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move {
            let open = session.open_for_rows(&self.target.name, Action::UpdateSeen, UPDATE.2).await?;
            self.rows(session, &open).await
        })
    }
}
