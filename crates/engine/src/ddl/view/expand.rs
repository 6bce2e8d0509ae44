//! Putting a view's query in the place of its name.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::future::BoxFuture;
use sqlparser::ast;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::Object;
use vatn_table::view::ViewDefinition;

use super::OpenView;
use crate::Lift;
use crate::session::{Action, Session};
use crate::syntax::parse_text;
use crate::transaction::is_temporary;
use crate::write::columns_of;

const DEEPEST_VIEW: usize = 32;

/// The views whose queries are being planned, the innermost last.
#[derive(Default)]
pub(crate) struct Nesting(Vec<Object>);

impl Nesting {
    /// A lasting view means the same in every session, whatever temporary names that has.
    pub(crate) fn sees_temporary(&self) -> bool {
        self.0.iter().all(is_temporary)
    }
}

/// A session inside a view. Dropping it leaves the view, so a cancelled statement does too.
struct Inside<'a> {
    session: &'a mut Session,
    outer_namespace: Vec<String>,
    outer_sql: Arc<str>,
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.session.views.0.pop();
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
    let outer = &session.views.0;
    if let Some(start) = outer.iter().position(|outer| outer.id == view.object.id) {
        let cycle: Vec<_> =
            outer[start..].iter().chain([&view.object]).map(|view| view.name.as_str()).collect();
        return Err(Error::invalid(format!("a view cannot read itself: {}", cycle.join(" -> "))));
    }
    if outer.len() >= DEEPEST_VIEW {
        return Err(Error::limit(format!("views nest more than {DEEPEST_VIEW} levels deep")));
    }
    session.views.0.push(view.object.clone());
    let outer_namespace = std::mem::replace(&mut session.namespace, namespace);
    let outer_sql = std::mem::replace(&mut session.sql, sql);
    let inside = Inside { session, outer_namespace, outer_sql };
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
