//! The tables that are followed, each as it is at the place that has been reached.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use vatn_base::{Result, fold, quote_name, same_name};

use super::alter::Clause;
use super::layout::{Layout, Stored};
use super::rows::{Gathering, Rows};
use crate::capture::{Event, Followed};
use crate::mysql::cascade::Cascade;
use crate::mysql::gtid::{Gtid, GtidSet, Place};
use crate::mysql::kind::{IN_KEY, Kind};
use crate::{Column, SourceTable, TableName};

struct Table {
    described: Arc<SourceTable>,
    /// The transactions that its copy has.
    after: GtidSet,
    omitted: Vec<String>,
    /// The columns that it has lost since the log was opened.
    dropped: Vec<String>,
    gathering: Option<Gathering>,
    is_outdated: bool,
}

/// Why a source table matters.
#[derive(Clone, Default)]
pub(super) struct Interest {
    /// Its place among the followed ones.
    pub table: Option<usize>,
    /// The followed tables that a change of it can change.
    pub cascades: Vec<(usize, Cascade)>,
}

pub(super) struct Tables {
    tables: Vec<Table>,
    interests: HashMap<TableName, Interest>,
    /// Whether the server ignores the case of tables' names.
    folds_names: bool,
    events: Vec<Event>,
    /// Whether one of `events` outdates a table.
    pub has_outdated: bool,
}

impl Tables {
    pub fn new(followed: Vec<(Followed, BTreeSet<Cascade>)>, folds_names: bool) -> Result<Self> {
        let (tables, events) = (Vec::new(), Vec::new());
        let mut this = Self { tables, interests: HashMap::new(), folds_names, events, has_outdated: false };
        for (at, (followed, cascades)) in followed.into_iter().enumerate() {
            this.interests.entry(this.folded(&followed.table.name)).or_default().table = Some(at);
            for cascade in cascades {
                this.interests.entry(this.folded(&cascade.parent)).or_default().cascades.push((at, cascade));
            }
            this.tables.push(Table {
                described: followed.table,
                after: Place::parse(&followed.after)?.passed,
                omitted: followed.omitted,
                dropped: Vec::new(),
                gathering: None,
                is_outdated: false,
            });
        }
        Ok(this)
    }

    fn folded(&self, name: &TableName) -> TableName {
        if self.folds_names { TableName::new(fold(&name.schema), fold(&name.name)) } else { name.clone() }
    }

    pub fn interest(&self, name: &TableName) -> Interest {
        self.interests.get(&self.folded(name)).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.tables.len()
    }

    pub fn in_schema(&self, schema: &str) -> Vec<usize> {
        let schema = self.folded(&TableName::new(schema, "")).schema;
        self.interests
            .iter()
            .filter(|(name, _)| name.schema == schema)
            .filter_map(|(_, it)| it.table)
            .collect()
    }

    /// Whether the transaction is news to the table.
    pub fn wants(&self, at: usize, gtid: &Gtid) -> bool {
        !self.tables[at].is_outdated && !self.tables[at].after.contains(gtid)
    }

    /// Nothing more is told of the table, not even what has been gathered.
    pub fn outdate(&mut self, at: usize, gtid: &Gtid, why: &str) {
        if self.wants(at, gtid) {
            let table = &mut self.tables[at];
            (table.is_outdated, table.gathering, self.has_outdated) = (true, None, true);
            self.events.push(Event::Outdated(table.described.name.clone(), why.to_owned()));
        }
    }

    pub fn truncate(&mut self, at: usize) -> Result<()> {
        self.flush(at)?;
        self.events.push(Event::Truncated(self.tables[at].described.name.clone()));
        Ok(())
    }

    pub fn alter(&mut self, at: usize, gtid: &Gtid, clauses: &[Clause], is_strict: bool) -> Result<()> {
        self.flush(at)?;
        let table = &mut self.tables[at];
        table.gathering = None;
        match table.altered(clauses, is_strict) {
            Ok(altered) if altered == *table.described => {}
            Ok(altered) => {
                table.described = Arc::new(altered);
                self.events.push(Event::Altered(table.described.clone()));
            }
            Err(why) => self.outdate(at, gtid, &why),
        }
        Ok(())
    }

    pub fn add(&mut self, at: usize, layout: &Arc<Layout>, rows: &Rows<'_>) -> Result<()> {
        rows.check(&self.tables[at].described.name)?;
        if let Some(gathering) = &mut self.tables[at].gathering
            && Arc::ptr_eq(&gathering.layout, layout)
        {
            return gathering.add(rows);
        }
        self.flush(at)?;
        let table = &mut self.tables[at];
        let described = describe(layout, &table.described);
        if described != *table.described {
            table.described = Arc::new(described);
        }
        table
            .gathering
            .insert(Gathering::new(layout.clone(), table.described.clone(), &table.omitted)?)
            .add(rows)
    }

    fn flush(&mut self, at: usize) -> Result<()> {
        if let Some(gathering) = &mut self.tables[at].gathering {
            self.events.extend(gathering.take()?.map(Event::Changes));
        }
        Ok(())
    }

    pub fn take_events(&mut self) -> Result<Vec<Event>> {
        self.all().try_for_each(|at| self.flush(at))?;
        self.has_outdated = false;
        Ok(std::mem::take(&mut self.events))
    }
}

impl Table {
    /// The table after the statement, or why it must be copied again. Where an added column stands, and
    /// its collation, are left for the next table map to tell.
    fn altered(&mut self, clauses: &[Clause], is_strict: bool) -> Result<SourceTable, String> {
        let old = &self.described;
        let find = |name: &str| old.columns.iter().position(|column| same_name(&column.name, name));
        let is_omitted = |name: &str| self.omitted.iter().any(|omitted| same_name(omitted, name));
        let mut columns: Vec<_> = old.columns.iter().cloned().map(Some).collect();
        for clause in clauses {
            match clause {
                Clause::Rewrite(why) => return Err(why.clone()),
                Clause::Add(name, kind) => {
                    let is_dropped =
                        |clause: &Clause| matches!(clause, Clause::Drop(it) if same_name(it, name));
                    if clauses.iter().any(is_dropped) || self.dropped.iter().any(|it| same_name(it, name)) {
                        return Err(format!("its column {} was dropped and added again", quote_name(name)));
                    }
                    columns.push(Some(kind.column(name, kind.to_string(), true, 0)));
                }
                Clause::Drop(name) => {
                    self.dropped.push(name.clone());
                    match find(name) {
                        Some(at) if old.key.contains(&at) => return Err("its primary key was changed".into()),
                        Some(at) => columns[at] = None,
                        None => {}
                    }
                }
                Clause::Modify(name, _) if is_omitted(name) => {}
                Clause::Modify(name, definition) => {
                    let keeps = |at: &usize| {
                        old.columns[*at].name == *name && definition.keeps(&old.columns[*at], is_strict)
                    };
                    let (Some(at), Some(kind)) = (find(name).filter(keeps), &definition.kind) else {
                        return Err(format!(
                            "the values of its column {} may have been rewritten",
                            quote_name(name)
                        ));
                    };
                    let column = &old.columns[at];
                    if !column.ty.widens_to(&kind.ty()) {
                        return Err(format!("its column {} was widened to {kind}", quote_name(name)));
                    }
                    let nullable = !definition.is_required && column.code & IN_KEY == 0;
                    let new = kind.column(name, kind.to_string(), nullable || column.nullable, column.code);
                    columns[at] = Some(Column {
                        comment: column.comment.clone(),
                        collation: column.collation.clone(),
                        ..new
                    });
                }
            }
        }
        let key = old.key.iter().map(|at| columns[..*at].iter().flatten().count()).collect();
        Ok(SourceTable { columns: columns.into_iter().flatten().collect(), key, ..SourceTable::clone(old) })
    }
}

/// The table that a layout shows, with what the binlog leaves out taken from how it was `before`.
fn describe(layout: &Layout, before: &SourceTable) -> SourceTable {
    let column = |(position, stored): (usize, &Stored)| {
        let old = before.columns.iter().find(|column| column.name == stored.name);
        let spelled = old.filter(|old| Kind::of(old) == stored.kind).map(|old| old.source_type.clone());
        let spelled = spelled.unwrap_or_else(|| stored.kind.to_string());
        let code =
            old.map_or(0, |old| old.code & !IN_KEY) | if layout.key.contains(&position) { IN_KEY } else { 0 };
        Column {
            comment: old.and_then(|old| old.comment.clone()),
            collation: stored.collation.clone(),
            ..stored.kind.column(&stored.name, spelled, stored.nullable, code)
        }
    };
    let columns = layout.columns.iter().enumerate().map(column).collect();
    SourceTable { columns, key: layout.key.clone(), ..before.clone() }
}
