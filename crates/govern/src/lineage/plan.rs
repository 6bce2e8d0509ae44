//! Following a logical plan's columns back to its sources. The plan is as the binder made it, not optimised.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column as PlanColumn, DFSchema};
use datafusion::logical_expr::expr::{Case, ScalarFunction, WindowFunctionDefinition};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, Join, JoinType, LogicalPlan, RecursiveQuery};
use vatn_catalog::Dataset;
use vatn_engine::Session;
use vatn_engine::extend::Source;
use vatn_table::Type;

use super::bound::{is_any_row, is_conversion, is_first_known};
use super::edge::{Column, Edge, Edges, Kind};

/// The column by which `MERGE` tells whether a row has a match.
const POSITION: &str = "_pos";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// The position of a row in the table that is being written.
    Match,
    /// By the source's place in the list.
    Column(usize, Column),
}

/// What one column of a plan is made of.
type Flow = BTreeSet<(Origin, Kind)>;

/// The columns that an expression can see.
struct Scope<'a> {
    inputs: &'a [(&'a DFSchema, &'a [Flow])],
    outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    fn find(&self, column: &PlanColumn) -> Option<&Flow> {
        let own =
            self.inputs.iter().find_map(|(schema, flows)| flows.get(schema.maybe_index_of_column(column)?));
        own.or_else(|| self.outer?.find(column))
    }
}

fn add(into: &mut Flow, flow: &Flow, at_least: Kind) {
    into.extend(flow.iter().map(|(origin, kind)| (origin.clone(), at_least.max(*kind))));
}

fn unite(into: &mut [Flow], more: Vec<Flow>) {
    into.iter_mut().zip(more).for_each(|(flow, more)| flow.extend(more));
}

struct Tracer<'a> {
    session: &'a Session,
    target: &'a Dataset,
    sources: Vec<&'a Source>,
    /// What decides which rows there are, and their order.
    rows: Flow,
    /// The recursive queries that are being followed, each with its columns so far.
    rounds: Vec<(String, Vec<Flow>)>,
}

/// Each source of the plan with its edges. The plan's first columns are for the target's `columns`.
pub(super) fn trace(
    session: &Session,
    plan: &LogicalPlan,
    target: &Dataset,
    columns: &[Option<Column>],
) -> Vec<(Source, Edges)> {
    let mut tracer = Tracer { session, target, sources: Vec::new(), rows: Flow::new(), rounds: Vec::new() };
    let flows = tracer.plan(plan, None);
    let mut traced: Vec<_> =
        tracer.sources.iter().map(|source| (Source::clone(source), Edges::from([Edge::TABLE]))).collect();
    let written = flows.into_iter().zip(columns).filter(|(_, column)| column.is_some());
    for (flow, column) in written.chain([(tracer.rows, &None)]) {
        for (origin, kind) in flow {
            if let Origin::Column(index, own) = origin {
                let (source, edges) = &mut traced[index];
                edges.insert(Edge::new(own, source.schema.as_deref(), column.clone(), kind));
            }
        }
    }
    traced
}

impl<'a> Tracer<'a> {
    #[recursive::recursive]
    fn plan(&mut self, plan: &LogicalPlan, outer: Option<&Scope>) -> Vec<Flow> {
        let source =
            self.session.source_of(plan).filter(|source| !(source.is_view() && source.is_temporary()));
        // A view may be replaced, so what is read through it is also traced to the tables beneath.
        let mut flows = match source {
            Some(source) if !source.is_view() => Vec::new(),
            _ => self.node(plan, outer),
        };
        flows.resize(plan.schema().fields().len(), Flow::new());
        let Some(source) = source else { return flows };
        let is_same = |known: &&Source| {
            (&known.dataset, known.snapshot, &known.schema)
                == (&source.dataset, source.snapshot, &source.schema)
        };
        let index = self.sources.iter().position(is_same).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        for (flow, field) in flows.iter_mut().zip(plan.schema().fields()) {
            let is_hidden = field.metadata().get("vatn.hidden").is_some_and(|flag| flag == "true");
            let origin = match is_hidden {
                true => (field.name() == POSITION && source.dataset == *self.target).then_some(Origin::Match),
                false => Column::named(field.name(), source.schema.as_deref())
                    .map(|own| Origin::Column(index, own)),
            };
            flow.extend(origin.map(|origin| (origin, Kind::Identity)));
        }
        flows
    }

    fn node(&mut self, plan: &LogicalPlan, outer: Option<&Scope>) -> Vec<Flow> {
        use LogicalPlan as P;
        let input = match (plan, plan.inputs().as_slice()) {
            (P::Subquery(inner), _) => return self.plan(&inner.subquery, outer),
            (P::Join(join), _) => return self.join(join, outer),
            (P::RecursiveQuery(query), _) => return self.recursive(query, outer),
            (P::TableScan(scan), _) => {
                let round = self.rounds.iter().rfind(|(name, _)| name == scan.table_name.table());
                return round.map(|(_, flows)| flows.clone()).unwrap_or_default();
            }
            (P::Union(_), inputs) => {
                let mut flows = vec![Flow::new(); plan.schema().fields().len()];
                inputs.iter().for_each(|input| unite(&mut flows, self.plan(input, outer)));
                return flows;
            }
            (P::Extension(_), inputs) => return self.unknown(plan, inputs, outer),
            (_, [input]) => *input,
            (_, inputs) => return self.unknown(plan, inputs, outer),
        };
        let mut flows = self.plan(input, outer);
        let scope = Scope { inputs: &[(input.schema(), &flows)], outer };
        match plan {
            P::Projection(projection) => return self.values(&projection.expr, &scope),
            P::Aggregate(aggregate) => return self.aggregate(aggregate, &scope),
            P::Distinct(Distinct::On(distinct)) => {
                self.decide(&distinct.on_expr, &scope, Kind::Group);
                self.decide(distinct.sort_expr.iter().flatten().map(|sort| &sort.expr), &scope, Kind::Sort);
                return self.values(&distinct.select_expr, &scope);
            }
            P::Unnest(unnest) => {
                let lists = unnest.list_type_columns.iter().map(|(index, _)| index);
                let opened: Vec<_> = lists.chain(&unnest.struct_type_columns).collect();
                let output = |index: &usize| {
                    let (mut flow, is_opened) = (Flow::new(), opened.contains(&index));
                    add(
                        &mut flow,
                        &flows[*index],
                        if is_opened { Kind::Transformation } else { Kind::Identity },
                    );
                    flow
                };
                return unnest.dependency_indices.iter().map(output).collect();
            }
            P::Window(window) => {
                let more = self.values(&window.window_expr, &scope);
                flows.extend(more);
            }
            P::Filter(filter) => self.decide([&filter.predicate], &scope, Kind::Filter),
            P::Sort(sort) => self.decide(sort.expr.iter().map(|sort| &sort.expr), &scope, Kind::Sort),
            _ => {}
        }
        flows
    }

    /// Any of its columns may be made of anything that it reads.
    fn unknown(&mut self, plan: &LogicalPlan, inputs: &[&LogicalPlan], outer: Option<&Scope>) -> Vec<Flow> {
        let mut all = Flow::new();
        for input in inputs {
            self.plan(input, outer).iter().for_each(|flow| add(&mut all, flow, Kind::Transformation));
        }
        vec![all; plan.schema().fields().len()]
    }

    fn join(&mut self, join: &Join, outer: Option<&Scope>) -> Vec<Flow> {
        let left = self.plan(&join.left, outer);
        let on_left = Scope { inputs: &[(join.left.schema(), &left)], outer };
        let is_lateral = matches!(&*join.right, LogicalPlan::SubqueryAlias(alias) if matches!(*alias.input, LogicalPlan::Subquery(_)))
            || matches!(*join.right, LogicalPlan::Subquery(_));
        let right = self.plan(&join.right, if is_lateral { Some(&on_left) } else { outer });
        let on_right = Scope { inputs: &[(join.right.schema(), &right)], outer };
        self.decide(join.on.iter().map(|(key, _)| key), &on_left, Kind::Join);
        self.decide(join.on.iter().map(|(_, key)| key), &on_right, Kind::Join);
        let both = Scope { inputs: &[(join.left.schema(), &left), (join.right.schema(), &right)], outer };
        self.decide(&join.filter, &both, Kind::Join);
        match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => [left, right].concat(),
        }
    }

    fn aggregate(&mut self, aggregate: &Aggregate, scope: &Scope) -> Vec<Flow> {
        let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
        self.decide(keys.iter().copied(), scope, Kind::Group);
        let mut flows = self.values(keys, scope);
        // Grouping sets have a column that numbers them.
        flows.resize(aggregate.schema.fields().len() - aggregate.aggr_expr.len(), Flow::new());
        flows.extend(self.values(&aggregate.aggr_expr, scope));
        flows
    }

    /// Values can move one column further in each round.
    fn recursive(&mut self, query: &RecursiveQuery, outer: Option<&Scope>) -> Vec<Flow> {
        let mut flows = self.plan(&query.static_term, outer);
        loop {
            self.rounds.push((query.name.clone(), flows.clone()));
            unite(&mut flows, self.plan(&query.recursive_term, outer));
            if self.rounds.pop().is_none_or(|(_, before)| before == flows) {
                return flows;
            }
        }
    }

    fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, scope: &Scope) -> Vec<Flow> {
        exprs.into_iter().map(|expr| self.flow([expr], scope, Kind::Identity)).collect()
    }

    fn decide<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, scope: &Scope, kind: Kind) {
        let flow = self.flow(exprs, scope, kind);
        self.rows.extend(flow);
    }

    fn flow<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, scope: &Scope, kind: Kind) -> Flow {
        let mut flow = Flow::new();
        exprs.into_iter().for_each(|expr| self.expr(expr, scope, kind, &mut flow));
        flow
    }

    /// Adds what `expr` is made of. `kind` is how its own value is used.
    #[recursive::recursive]
    fn expr(&mut self, expr: &Expr, scope: &Scope, kind: Kind, into: &mut Flow) {
        let mut of_parts = kind.max(Kind::Transformation);
        let mut query = None;
        match expr {
            Expr::Column(column) => {
                return scope.find(column).into_iter().for_each(|flow| add(into, flow, kind));
            }
            Expr::OuterReferenceColumn(_, column) => {
                let found = scope.outer.and_then(|outer| outer.find(column)).or_else(|| scope.find(column));
                return found.into_iter().for_each(|flow| add(into, flow, kind));
            }
            Expr::Alias(_) => of_parts = kind,
            Expr::Cast(_) => of_parts = kind.max(Kind::Conversion),
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                return self.field(call, scope, kind, into);
            }
            Expr::ScalarFunction(call) if is_conversion(call) => of_parts = kind.max(Kind::Conversion),
            Expr::Case(case) if is_first_known(case) => {
                let results =
                    case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref());
                return into.extend(self.flow(results, scope, kind));
            }
            Expr::BinaryExpr(test) if is_any_row(test) => {
                // What chooses the subquery's rows is all that the value is made of.
                let outer = std::mem::take(&mut self.rows);
                self.expr(&test.left, scope, of_parts, into);
                let inner = std::mem::replace(&mut self.rows, outer);
                return into
                    .extend(inner.into_iter().map(|(origin, _)| (origin, kind.max(Kind::Conditional))));
            }
            Expr::Case(case) => return self.case(case, scope, kind, into),
            Expr::AggregateFunction(call) => {
                let params = &call.params;
                let choosing =
                    params.filter.as_deref().into_iter().chain(params.order_by.iter().map(|sort| &sort.expr));
                into.extend(self.flow(choosing, scope, kind.max(Kind::Conditional)));
                return into.extend(self.flow(&params.args, scope, kind.max(Kind::Aggregation)));
            }
            Expr::WindowFunction(call) => {
                let params = &call.params;
                let frame = params.partition_by.iter().chain(params.order_by.iter().map(|sort| &sort.expr));
                into.extend(self.flow(frame, scope, kind.max(Kind::Window)));
                into.extend(self.flow(params.filter.as_deref(), scope, kind.max(Kind::Conditional)));
                if matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)) {
                    of_parts = kind.max(Kind::Aggregation);
                }
                return into.extend(self.flow(&params.args, scope, of_parts));
            }
            Expr::Exists(exists) => return drop(self.plan(&exists.subquery.subquery, Some(scope))),
            Expr::ScalarSubquery(inner) => query = Some((inner, kind)),
            Expr::InSubquery(within) => query = Some((&within.subquery, of_parts)),
            Expr::SetComparison(compared) => query = Some((&compared.subquery, of_parts)),
            _ => {}
        }
        if let Some((query, kind)) = query {
            self.plan(&query.subquery, Some(scope)).iter().for_each(|flow| add(into, flow, kind));
        }
        let _ = expr.apply_children(|part| {
            self.expr(part, scope, of_parts, into);
            Ok(TreeNodeRecursion::Continue)
        });
    }

    fn case(&mut self, case: &Case, scope: &Scope, kind: Kind, into: &mut Flow) {
        let conditions =
            case.expr.as_deref().into_iter().chain(case.when_then_expr.iter().map(|(when, _)| &**when));
        let conditions = self.flow(conditions, scope, kind.max(Kind::Conditional));
        let results = case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref());
        // Which clause of a MERGE applies is a choice of rows, and no part of every column's value.
        if conditions.iter().any(|(origin, _)| *origin == Origin::Match) {
            add(&mut self.rows, &conditions, Kind::Filter);
            into.insert((Origin::Match, kind));
            into.extend(self.flow(results, scope, kind));
        } else {
            into.extend(conditions);
            into.extend(self.flow(results, scope, kind.max(Kind::Transformation)));
        }
    }

    /// A field of a table's own struct is an origin of its own.
    fn field(&mut self, call: &ScalarFunction, scope: &Scope, kind: Kind, into: &mut Flow) {
        let Some((whole, path)) = call.args.split_first() else { return };
        into.extend(self.flow(path, scope, kind.max(Kind::Transformation)));
        for (origin, own) in self.flow([whole], scope, Kind::Identity) {
            let part = || {
                let (Origin::Column(index, column), Kind::Identity) = (&origin, own) else { return None };
                let mut field = self.sources[*index].schema.as_ref()?.field(column.field()?)?;
                for name in path {
                    let (Type::Struct(children), name) = (&field.ty, name.as_literal()?.try_as_str()??)
                    else {
                        return None;
                    };
                    field = children.iter().find(|child| child.name == name)?;
                }
                Some((Origin::Column(*index, Column::Field(field.id.0)), kind))
            };
            into.insert(part().unwrap_or((origin, own.max(kind).max(Kind::Transformation))));
        }
    }
}
