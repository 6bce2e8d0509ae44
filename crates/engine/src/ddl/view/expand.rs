//! Putting a view's query in the place of its name.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use sqlparser::ast;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Kind, Object};
use vatn_table::view::ViewDefinition;

use super::OpenView;
use crate::Lift;
use crate::session::{Action, Session};
use crate::syntax::parse_text;
use crate::transaction::is_temporary;
use crate::write::columns_of;

const DEEPEST_VIEW: usize = 32;
/// Functions that each call several others would be opened without end.
const MOST_FUNCTIONS: usize = 1000;

/// The views, functions and endpoint whose SQL is being planned.
#[derive(Default)]
pub(crate) struct Nesting {
    /// The innermost last.
    open: Vec<Object>,
    /// How many functions have been entered since the outermost was.
    functions: usize,
}

impl Nesting {
    pub(crate) fn enter(&mut self, object: Object) {
        self.open.push(object);
    }

    pub(crate) fn leave(&mut self) {
        self.open.pop();
    }

    /// A lasting view means the same in every session, whatever temporary names that has.
    pub(crate) fn sees_temporary(&self) -> bool {
        self.open.iter().all(is_temporary)
    }

    /// Inside an endpoint, its owner and those of all that lies between it and here.
    pub(crate) fn lenders(&self) -> Option<Vec<String>> {
        self.open.first().filter(|outermost| outermost.kind == Kind::Endpoint)?;
        let mut owners: Vec<_> = self.open.iter().map(|object| object.owner.clone()).collect();
        owners.dedup();
        Some(owners)
    }
}

/// A session inside a definition. Dropping it leaves that, so a cancelled statement does too.
pub(crate) struct Inside<'a> {
    pub(crate) session: &'a mut Session,
    outer_namespace: Vec<String>,
    outer_sql: Arc<str>,
}

impl<'a> Inside<'a> {
    pub(crate) fn enter(
        session: &'a mut Session,
        object: &Object,
        namespace: Vec<String>,
        sql: Arc<str>,
    ) -> Result<Self> {
        let (Nesting { open, functions }, is_function) = (&mut session.views, object.kind == Kind::Function);
        if let Some(start) = open.iter().position(|outer| outer.id == object.id) {
            let cycle: Vec<_> = open[start..].iter().chain([object]).map(|own| own.name.as_str()).collect();
            let what = if is_function { "a function cannot call" } else { "a view cannot read" };
            return Err(Error::invalid(format!("{what} itself: {}", cycle.join(" -> "))));
        }
        if open.len() >= DEEPEST_VIEW {
            return Err(Error::limit(format!(
                "{}s nest more than {DEEPEST_VIEW} levels deep",
                object.kind.as_str()
            )));
        }
        *functions = if open.is_empty() { 0 } else { *functions } + usize::from(is_function);
        if *functions > MOST_FUNCTIONS {
            return Err(Error::limit(format!("one call leads to more than {MOST_FUNCTIONS} functions")));
        }
        open.push(object.clone());
        let outer_namespace = std::mem::replace(&mut session.namespace, namespace);
        let outer_sql = std::mem::replace(&mut session.sql, sql);
        Ok(Self { session, outer_namespace, outer_sql })
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.session.views.open.pop();
        self.session.namespace = std::mem::take(&mut self.outer_namespace);
        self.session.sql = self.outer_sql.clone();
    }
}

/// Plans `query`, which was parsed from `sql`, as that of `view`.
pub(super) async fn plan_inside(
    session: &mut Session,
    view: &OpenView,
    query: &ast::Query,
    namespace: Vec<String>,
    sql: Arc<str>,
) -> Result<LogicalPlan> {
    let inside = Inside::enter(session, &view.object, namespace, sql)?;
    inside.session.plan_query(query).await
}

/// The position in `plan` of each of the view's columns. They go by name, because `*` may have grown.
fn positions(plan: &LogicalPlan, definition: &ViewDefinition) -> Result<Vec<usize>> {
    let (given, count) = (plan.schema().fields(), definition.schema.fields.len());
    let changed =
        |what: String| Error::invalid(what).with_hint("define it again, with CREATE OR REPLACE VIEW");
    let Some(names) = definition.query_columns.as_ref().filter(|names| names.len() == count) else {
        return match given.len() == count {
            true => Ok((0..count).collect()),
            false => Err(changed(format!("its query now gives {} columns, not {count}", given.len()))),
        };
    };
    let position = |(index, name): (usize, &String)| {
        let namesakes = |names: &[String]| names.iter().filter(|other| same_name(other, name)).count();
        let found: Vec<_> = (0..given.len()).filter(|at| same_name(given[*at].name(), name)).collect();
        match found.len() {
            0 => Err(changed(format!("its query no longer gives the column {name}"))),
            now if now == namesakes(names) => Ok(found[namesakes(&names[..index])]),
            now => Err(changed(format!("the number of its query's columns called {name} is now {now}"))),
        }
    };
    names.iter().enumerate().map(position).collect()
}

/// The view's rows, under the names of its schema.
pub(super) async fn plan(session: &mut Session, view: &OpenView) -> Result<LogicalPlan> {
    let planned = async {
        let definition = view.metadata.definition()?;
        let query = parse_text(&definition.sql, |syntax| syntax.query())?;
        let (namespace, sql) = (definition.namespace.clone(), definition.sql.as_str().into());
        let plan = plan_inside(session, view, &query, namespace, sql).await?;
        let (columns, positions) = (columns_of(&plan), positions(&plan, &definition)?);
        let named = positions.into_iter().zip(&definition.schema.fields);
        let outputs: Vec<_> = named.map(|(at, field)| columns[at].clone().alias(&field.name)).collect();
        LogicalPlanBuilder::from(plan).project(outputs).and_then(LogicalPlanBuilder::build).lift()
    };
    planned.await.map_err(|e| match e.kind() {
        // A line for each level would bury this one.
        vatn_base::ErrorKind::Limit => e,
        _ => e.context(format!("cannot read the view {}", view.name)),
    })
}

/// Boxed, because planning a view's query comes back here.
pub(crate) fn provide<'a>(
    session: &'a mut Session,
    name: &'a [String],
) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
    Box::pin(async move {
        let view = session.open_view(name, Action::Read).await?;
        let provider = Arc::new(ViewTable::new(plan(session, &view).await?, None));
        let source = session.source_for(&view.object, None, None);
        Ok(session.traced(provider, source))
    })
}
