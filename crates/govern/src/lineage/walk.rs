//! `upstream`, `downstream` and `impact`: the graph from one table or column on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use arrow::array::RecordBatch;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::Dataset;
use vatn_engine::extend::{Action, Call, Columns, TableFunction, parse_name};
use vatn_engine::{Session, owner_name};

use super::edge::{Column, Edge};
use super::graph::{Graph, Step};
use super::ledger::Entry;
use super::manual::End;
use super::tables::describe;
use crate::discovery::{texts, uses};

pub(super) const FUNCTIONS: &[TableFunction] = &[
    ("downstream", |session, call| Box::pin(edges(session, call, Way::Down))),
    ("impact", |session, call| Box::pin(impact(session, call))),
    ("upstream", |session, call| Box::pin(edges(session, call, Way::Up))),
];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Up,
    Down,
}

/// A dataset, or one of its columns with the fields that hold it.
type Node = (Dataset, Option<(Column, Vec<i32>)>);

/// The dataset that the graph shows under this name, though the lake has no such object.
fn outside_the_lake(graph: &Graph, name: &str) -> Option<Dataset> {
    let links = graph.ledger.entries().map(|entry| &entry.link).filter(|link| graph.sight.shows_link(link));
    let mut ends = links.flat_map(|link| [&link.source, &link.target]).filter(|end| end.object().is_none());
    let is_named = |end: &&Dataset| {
        let is_table = matches!(end, Dataset::Attached { .. });
        graph.sight.name(end).is_some_and(|own| own == name || is_table && same_name(&own, name))
    };
    ends.find(is_named).cloned()
}

/// Where a walk begins, and how many links it may follow.
async fn start(session: &mut Session, graph: &Graph, call: &Call) -> Result<(Node, i32)> {
    let usage = format!("write {}('table'[, 'column'][, depth => 2])", call.function);
    let mut most = i32::MAX;
    for (option, value) in &call.options {
        if option != "depth" {
            return Err(Error::invalid(format!("{} has no option {option}", call.function)).with_hint(usage));
        }
        let depth = value.parse().ok().filter(|depth| *depth > 0);
        most =
            depth.ok_or_else(|| Error::invalid(format!("depth is a whole number above 0, not {value}")))?;
    }
    let (name, column) = match call.positional.as_slice() {
        [name] => (name, None),
        [name, column] => (name, Some(column)),
        _ => {
            return Err(Error::invalid(format!("{} has the wrong number of arguments", call.function))
                .with_hint(usage));
        }
    };
    let unknown = || {
        Error::not_found(format!("lineage knows nothing of {name}")).with_hint("system.lineage has its names")
    };
    let end = match (outside_the_lake(graph, name), parse_name(name)) {
        (outside, Ok(parts)) => match (End::open(session, &parts, Action::Describe).await, outside) {
            (Ok(end), _) => end,
            (Err(_), Some(dataset)) => End::outside(dataset),
            (Err(e), None) if e.kind() == ErrorKind::Unsupported => return Err(unknown()),
            (Err(e), None) => return Err(e),
        },
        (Some(dataset), Err(_)) => End::outside(dataset),
        // A name as it is shown, which SQL would quote.
        (None, Err(_)) => {
            let parts: Vec<_> = name.split('.').map(str::to_owned).collect();
            End::open(session, &parts, Action::Describe).await.map_err(|_| unknown())?
        }
    };
    let column = column.map(|name| {
        end.column(std::slice::from_ref(name)).or_else(|e| end.column(&parse_name(name).or(Err(e))?))
    });
    let column = column.transpose()?.map(|column| (column.clone(), column.ancestors(end.ids())));
    Ok(((end.dataset, column), most))
}

fn current(entry: &Entry) -> impl Iterator<Item = &Edge> {
    entry.edges.iter().filter(|edge| !edge.is_past)
}

/// The edges that lead on from a node, each with the node that it reaches. From a column those are columns,
/// unless it decides which rows a dataset has.
fn next<'a>(graph: &'a Graph, (dataset, column): &Node, way: Way) -> Vec<(&'a Entry, &'a Edge, Node)> {
    let mut found = Vec::new();
    let entries: Vec<_> = match way {
        Way::Up => graph.ledger.entries_into(dataset).collect(),
        Way::Down => graph.ledger.entries_from(dataset).collect(),
    };
    for entry in entries {
        let other = if way == Way::Up { &entry.link.source } else { &entry.link.target };
        for edge in current(entry) {
            let reached = match (column, way) {
                (None, _) => None,
                (Some((column, above)), Way::Up) if edge.writes(column, above) => {
                    edge.source.clone().map(|source| (source, edge.within.clone()))
                }
                (Some((column, above)), Way::Down) if edge.reads(column, above) => {
                    edge.target.clone().map(|target| (target, Vec::new()))
                }
                _ => continue,
            };
            found.push((entry, edge, (other.clone(), reached)));
        }
    }
    found
}

async fn edges(session: &mut Session, call: Call, way: Way) -> Result<RecordBatch> {
    let graph = Graph::load(session).await?;
    let (first, most) = start(session, &graph, &call).await?;
    let (mut left, mut reached) = (VecDeque::from([(first.clone(), 1)]), BTreeSet::from([first]));
    let (mut steps, mut taken) = (Vec::<Step>::new(), BTreeSet::new());
    while let Some((node, depth)) = left.pop_front() {
        for (entry, edge, other) in next(&graph, &node, way) {
            if graph.sight.shows_link(&entry.link) && node.1.is_some() == other.1.is_some() {
                steps.extend(taken.insert(std::ptr::from_ref(edge).addr()).then_some((
                    depth,
                    &entry.link,
                    edge,
                )));
                if depth < most && reached.insert(other.clone()) {
                    left.push_back((other, depth + 1));
                }
            }
        }
    }
    let rows = graph.rows(session, steps).await?;
    describe(Columns::of(&rows).int("depth", |row| Some(row.depth)), &graph.sight, session.zone())
}

/// One dataset that a change would reach.
struct Affected {
    depth: i32,
    /// `None` if it reaches the rows, and so every column.
    columns: Option<BTreeSet<Column>>,
}

/// Whether it is a table that belongs to another, such as a materialized view's running totals.
async fn is_part(session: &mut Session, dataset: &Dataset) -> Result<bool> {
    let (Some(id), Some(catalog)) = (dataset.object(), session.lake().catalog().await?) else {
        return Ok(false);
    };
    let object = catalog.object(vatn_catalog::CommitNumber::LATEST, id).await?;
    Ok(object.is_some_and(|object| object.properties.contains_key(vatn_engine::extend::PART_OF)))
}

async fn impact(session: &mut Session, call: Call) -> Result<RecordBatch> {
    let graph = Graph::load(session).await?;
    let (first, most) = start(session, &graph, &call).await?;
    let (mut left, mut reached) = (VecDeque::from([(first.clone(), 1)]), BTreeSet::from([first]));
    let (mut affected, mut hides) = (BTreeMap::new(), false);
    while let Some((node, depth)) = left.pop_front() {
        for (entry, _, other) in next(&graph, &node, Way::Down) {
            let is_ours = [&node.0, &other.0].iter().all(|end| !matches!(end, Dataset::Outside { .. }));
            if !(is_ours || graph.sight.shows_link(&entry.link)) {
                hides |= node.0.object().is_some();
            } else if reached.insert(other.clone()) {
                let own = affected
                    .entry(other.0.clone())
                    .or_insert(Affected { depth, columns: Some(BTreeSet::new()) });
                match (&mut own.columns, &other.1) {
                    (Some(columns), Some((column, _))) => drop(columns.insert(column.clone())),
                    (columns, _) => *columns = None,
                }
                left.extend((depth < most).then_some((other, depth + 1)));
            }
        }
    }
    let (names, uses) = (graph.names(session, affected.keys().collect()).await?, uses(session).await?);
    let mut rows = Vec::new();
    for (dataset, Affected { depth, columns }) in &affected {
        let Some(name) = graph.sight.name(dataset) else {
            hides |= !is_part(session, dataset).await?;
            continue;
        };
        let named = |columns: &BTreeSet<Column>| {
            columns.iter().filter_map(|own| names.of(dataset, own)).collect::<Vec<_>>()
        };
        let columns = columns.as_ref().map(named);
        if columns.as_ref().is_none_or(|columns| !columns.is_empty()) {
            rows.push((*depth, name, dataset, columns));
        }
    }
    rows.sort();
    if hides {
        session.warn("more depends on it than you may see; an administrator sees all".to_owned());
    }
    let used = |dataset: &Dataset| Some(uses.get(&dataset.object()?));
    Columns::of(&rows)
        .int("depth", |(depth, ..)| Some(*depth))
        .text("name", |(_, name, ..)| Some(name))
        .text("type", |(_, _, dataset, _)| Some(graph.sight.kind(dataset)))
        .list("columns", |(.., columns)| columns.clone(), texts)
        .text("owner", |(_, _, dataset, _)| Some(owner_name(&graph.sight.object(dataset)?.owner)))
        .long("reads", |(_, _, dataset, _)| Some(used(dataset)?.map_or(0, |used| used.reads)))
        .long("users", |(_, _, dataset, _)| Some(used(dataset)?.map_or(0, |used| used.users)))
        .finish()
}
