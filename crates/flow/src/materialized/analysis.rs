//! What a view's plan reads, and whether changes can be passed through it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, TableScan, Volatility};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use vatn_base::{Error, Result};
use vatn_catalog::{Object, ObjectId};
use vatn_engine::extend::{Scanned, Standpoint};
use vatn_table::{Field, MAIN, TableMetadata};

use super::Lift;
use super::definition::Definition;
use super::grouping::Grouping;
use super::progress::Progress;

/// So much later, every part of the time is another.
const ANOTHER_TIME_MS: i64 = (((400 * 24 + 13) * 60 + 31) * 60 + 31) * 1_000 + 1;
const READS_THE_CLOCK: &str = "it reads the current time";

pub(super) struct Base {
    pub(super) object: Object,
    pub(super) metadata: Arc<TableMetadata>,
}

pub(super) enum Method {
    /// Each changed row gives rows of the view by itself.
    Rows,
    Groups(Box<Grouping>),
    /// Why it is recomputed.
    Full(String),
}

pub(super) struct Analysis {
    pub(super) plan: LogicalPlan,
    pub(super) tables: BTreeMap<ObjectId, Base>,
    pub(super) views: BTreeMap<String, String>,
    pub(super) functions: BTreeMap<String, String>,
    pub(super) fingerprint: String,
    pub(super) method: Method,
    /// Whether it may change while its tables do not.
    pub(super) is_untracked: bool,
}

/// The table whose `main` a scan reads.
pub(super) fn followed(scan: &TableScan) -> Option<Scanned> {
    let scanned = Scanned::of(source_as_provider(&scan.source).ok()?.as_ref())?;
    (scanned.is_whole && scanned.branch.as_deref() == Some(MAIN)).then_some(scanned)
}

/// FNV-1a, since what is stored must be the same in every release.
fn digest(text: &str) -> String {
    let step = |hash: u128, byte: u8| (hash ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b);
    format!("{:x}", text.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step))
}

pub(super) fn digest_of(function: &Object) -> String {
    digest(&serde_json::json!(function.properties).to_string())
}

fn visit(plan: &LogicalPlan, mut each: impl FnMut(&LogicalPlan)) -> Result<()> {
    let visited = plan.apply_with_subqueries(|node| {
        each(node);
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map(drop).lift()
}

/// Without the columns that nothing reads, so that a table may gain and lose those.
fn pruned(plan: &LogicalPlan) -> LogicalPlan {
    let rewritten = OptimizeProjections::new().rewrite(plan.clone(), &OptimizerContext::new());
    rewritten.map_or_else(|_| plan.clone(), |rewritten| rewritten.data)
}

fn printed(pruned: &LogicalPlan) -> Result<String> {
    let mut text = String::new();
    visit(pruned, |node| {
        let _ = match node {
            // Its own text leaves out all but the first rows.
            LogicalPlan::Values(values) => {
                values.values.iter().flatten().try_for_each(|value| write!(text, "{value},"))
            }
            _ => write!(text, "{}", node.display()),
        };
    })?;
    Ok(text)
}

fn described(field: &Field) -> String {
    let inner: String = field.ty.children().iter().map(described).collect();
    format!("({} {} {}{inner})", field.id.0, field.name, field.ty)
}

/// What a plan reads.
#[derive(Default)]
struct Reading {
    scans: Vec<Scanned>,
    /// Each scan's table, and then its columns with their types and ids.
    columns: Vec<String>,
    /// Why its rows may change while its tables' do not.
    untracked: Option<String>,
}

impl Reading {
    fn scan(&mut self, scan: &TableScan) {
        let Some(scanned) = followed(scan) else {
            let name = scan.table_name.table();
            self.untracked = Some(format!(
                "it reads {name}, whose changes are not tracked, as only those on an Iceberg table's main branch are"
            ));
            return;
        };
        self.columns.push(scanned.object.to_string());
        for column in scan.projected_schema.fields() {
            match scanned.schema.fields.iter().find(|own| own.name == *column.name()) {
                Some(own) => self.columns.push(described(own)),
                None => {
                    self.untracked = Some(format!("it reads {}, which compaction changes", column.name()))
                }
            }
        }
        self.scans.push(scanned);
    }

    fn node(&mut self, node: &LogicalPlan) {
        if let LogicalPlan::TableScan(scan) = node {
            self.scan(scan);
        }
        let _ = node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::ScalarFunction(call) = part
                    && call.func.signature().volatility != Volatility::Immutable
                {
                    self.untracked = Some(format!("it calls {}, whose result may vary", call.name()));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        });
    }
}

fn has_subquery(node: &LogicalPlan) -> bool {
    matches!(node.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop)), Ok(TreeNodeRecursion::Stop))
}

/// Why the plan's rows are not just the sum of what each of its tables' rows gives, if that is so.
fn obstacle(plan: &LogicalPlan) -> Option<&'static str> {
    use LogicalPlan as P;
    let own = match plan {
        _ if has_subquery(plan) => "a subquery in an expression",
        P::Join(join) if join.join_type.is_outer() => "an outer join",
        P::Join(join) if join.join_type != JoinType::Inner => "a semi or anti join",
        P::Sort(sort) if sort.fetch.is_some() => "LIMIT",
        P::TableScan(_) | P::Values(_) | P::EmptyRelation(_) | P::Projection(_) | P::Filter(_) => "",
        P::SubqueryAlias(_) | P::Join(_) | P::Union(_) | P::Unnest(_) | P::Sort(_) => "",
        P::Limit(_) => "LIMIT or OFFSET",
        P::Window(_) => "a window function",
        P::Distinct(Distinct::On(_)) => "DISTINCT ON",
        P::Aggregate(_) | P::Distinct(_) => "a grouping under a join, a union or another grouping",
        P::Subquery(_) => "a lateral subquery",
        P::RecursiveQuery(_) => "WITH RECURSIVE",
        _ => "a step that changes cannot pass through",
    };
    Some(own).filter(|own| !own.is_empty()).or_else(|| plan.inputs().into_iter().find_map(obstacle))
}

fn method_of(plan: &LogicalPlan, zone: &str) -> Method {
    use LogicalPlan as P;
    let has = |what: &str| Method::Full(format!("it has {what}"));
    let mut node = plan;
    while !has_subquery(node) {
        node = match node {
            P::Projection(above) => &above.input,
            P::Filter(above) => &above.input,
            P::SubqueryAlias(above) => &above.input,
            P::Sort(above) if above.fetch.is_none() => &above.input,
            P::Aggregate(_) | P::Distinct(Distinct::All(_)) => {
                return match node.inputs().into_iter().find_map(obstacle) {
                    Some(what) => has(what),
                    None => Grouping::of(plan, node, zone)
                        .map_or_else(|what| has(&what), |of| Method::Groups(of.into())),
                };
            }
            _ => break,
        };
    }
    obstacle(plan).map_or(Method::Rows, has)
}

impl Analysis {
    /// `last` saves asking again what the same plan has been asked before.
    pub(super) async fn of(
        session: &mut Standpoint<'_>,
        definition: &Definition,
        last: &Progress,
    ) -> Result<Self> {
        let plan = session.plan(&definition.query, 0).await?;
        let (mut views, mut reading) = (BTreeMap::new(), Reading::default());
        visit(&plan, |node| {
            if let Some(view) = session
                .source_of(node)
                .filter(|source| source.is_view())
                .and_then(|view| view.object.as_ref())
            {
                let file = view
                    .pointer
                    .as_ref()
                    .map(|pointer| pointer.metadata_file.rsplit('/').next().unwrap_or_default());
                views.insert(view.id.to_string(), file.unwrap_or_default().to_owned());
            }
        })?;
        let lean = pruned(&plan);
        visit(&lean, |node| reading.node(node))?;
        let mut tables = BTreeMap::new();
        for Scanned { object, metadata, policy, masks, .. } in std::mem::take(&mut reading.scans) {
            let Some(object) = session.object_by_id(object).await? else {
                reading.untracked = Some("it reads a table of another catalog".to_owned());
                continue;
            };
            if !policy.is_empty() || !masks.is_empty() || session.limits_on(&object).await?.any() {
                reading.untracked = Some(format!(
                    "its owner reads {} through a policy, a mask or a grant on some columns",
                    object.name
                ));
            }
            tables.insert(object.id, Base { object, metadata });
        }
        let functions = session.functions_called().iter().map(|own| (own.id.to_string(), digest_of(own)));
        let (functions, columns) = (BTreeMap::from_iter(functions), &reading.columns);
        let called = session.functions_called().iter().map(|own| (own.id.to_string(), &own.properties));
        let called = BTreeMap::from_iter(called);
        let Definition { query, zone, .. } = definition;
        let fingerprint = digest(&serde_json::json!([query, zone, views, columns, called]).to_string());
        // The binder puts the time into the plan as a constant, so only another time shows that it is read.
        if reading.untracked.is_none() && (last.fingerprint != fingerprint || last.is_untracked) {
            let later = session.plan(&definition.query, ANOTHER_TIME_MS).await?;
            if printed(&pruned(&later))? != printed(&lean)? {
                reading.untracked = Some(READS_THE_CLOCK.to_owned());
            }
        }
        let method = match &reading.untracked {
            Some(why) => Method::Full(why.clone()),
            None if definition.says("refresh", "full") => {
                Method::Full("its option refresh is 'full'".to_owned())
            }
            None => method_of(&plan, &definition.zone),
        };
        if let Method::Full(why) = &method
            && definition.says("refresh", "incremental")
        {
            let refusal = "it cannot be refreshed from changes, and its option refresh is 'incremental'";
            return Err(Error::unsupported(refusal)
                .because(why)
                .with_hint("without the option it is recomputed"));
        }
        Ok(Self {
            plan,
            tables,
            views,
            functions,
            fingerprint,
            method,
            is_untracked: reading.untracked.is_some(),
        })
    }

    pub(super) fn why_full(&self) -> Option<&String> {
        if let Method::Full(why) = &self.method { Some(why) } else { None }
    }
}
