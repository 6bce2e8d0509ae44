//! Which of a table's stored rows are meant.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::Object;
use vatn_table::{Content, Field, FieldId, FilePlace, MAIN, Predicate, Pruner, Schema, StoredFile};

use super::files::{Files, STORED, work};
use crate::dml::{filters_over_one_scan, quoted};
use crate::scan::{FILE_COLUMN, FileWork, POSITION_COLUMN, predicate};
use crate::session::Session;
use crate::syntax::{Fragment, Running, Syntax};
use crate::transaction::OpenTable;
use crate::{Lift, counted};

/// A user's condition, and the name by which it knows its table.
#[derive(Debug, Clone)]
pub struct Condition {
    sql: Fragment,
    alias: String,
}

/// Says of each row of a batch whether it is meant.
type Test = dyn Fn(&RecordBatch) -> Result<Vec<bool>> + Send + Sync;

#[derive(Clone)]
pub enum Selector {
    /// The rows that pass a condition, in which these names stand for these top-level columns.
    Where {
        condition: Condition,
        columns: Vec<(String, FieldId)>,
        /// Spares rows in which all of them are NULL, as an outer join leaves them.
        spares_nulls: bool,
    },
    /// The rows that pass a test of these columns, which come after two others.
    Tested(Vec<String>, Arc<Test>),
}

/// What a condition makes of a table.
#[derive(Debug)]
pub struct Reading {
    /// The top-level columns that it reads, which may have been dropped.
    pub columns: Vec<(String, FieldId)>,
    pub predicate: Predicate,
}

#[derive(Debug)]
pub(super) struct Found {
    pub(super) marked: HashMap<FilePlace, RoaringTreemap>,
    pub(super) predicate: Predicate,
    pub(super) doubts: Vec<String>,
}

impl Condition {
    pub fn parse(syntax: &mut Syntax, alias: &str) -> Result<Self> {
        Ok(Self { sql: syntax.expr_fragment()?, alias: quoted(alias) })
    }

    /// The condition that a row has the `key` of one that passes this condition in `table` today.
    pub fn by_key(&self, table: &[String], key: &[String]) -> Result<Self> {
        let (key, table): (Vec<_>, Vec<_>) =
            (key.iter().map(|name| quoted(name)).collect(), table.iter().map(|part| quoted(part)).collect());
        let same: Vec<_> = key.iter().map(|name| format!("source.{name} = derived.{name}")).collect();
        let rows = format!(
            "EXISTS (SELECT 1 FROM (SELECT {} FROM {} AS {} WHERE",
            key.join(", "),
            table.join("."),
            self.alias
        );
        let sql = Fragment::of(&rows)?
            .group(&self.sql)
            .sql(&format!(") AS source WHERE {})", same.join(" AND ")))?;
        Ok(Self { sql, alias: "derived".to_owned() })
    }

    /// The file and position of each row that passes, in `schema`.
    async fn plan(
        &self,
        session: &mut Session,
        files: &Files,
        schema: &Arc<Schema>,
        spares_nulls: bool,
        work: Vec<FileWork>,
    ) -> Result<LogicalPlan> {
        let alias = &self.alias;
        let select =
            format!("SELECT {alias}.{FILE_COLUMN}, {alias}.{POSITION_COLUMN} FROM {STORED} AS {alias} WHERE");
        let mut query = Fragment::of(&select)?.group(&self.sql);
        if spares_nulls {
            let present =
                schema.fields.iter().map(|field| format!("{alias}.{} IS NOT NULL", quoted(&field.name)));
            query = query.sql(&format!("AND ({})", Vec::from_iter(present).join(" OR ")))?;
        }
        let (query, scan) = (query.query(&session.sql)?, files.scan(session, schema.clone(), work)?);
        session.plan_query_over(&query, &[(STORED, scan)]).await
    }

    async fn read(&self, session: &mut Session, files: &Files, schema: &Arc<Schema>) -> Result<Reading> {
        let plan = self.plan(session, files, schema, false, Vec::new()).await?;
        let (plan, mut columns) = (session.state.optimize(&plan).lift()?, Vec::new());
        let note = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node
                && scan.table_name.table() == STORED
            {
                let is_read = |field: &&Field| {
                    scan.projected_schema.fields().iter().any(|read| *read.name() == field.name)
                };
                columns
                    .extend(schema.fields.iter().filter(is_read).map(|field| (field.name.clone(), field.id)));
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(note).lift()?;
        columns.sort_by_key(|(_, id)| *id);
        columns.dedup();
        let filters = filters_over_one_scan(&plan);
        let predicate = filters
            .map_or(Predicate::Unknown, |filters| predicate::translate(&filters, schema, session.zone()));
        Ok(Reading { columns, predicate })
    }

    /// Checks the condition against every column that the table has had.
    pub fn reading<'a>(
        &'a self,
        session: &'a mut Session,
        table: &'a Object,
        name: &'a str,
    ) -> Running<'a, Reading> {
        Box::pin(async move {
            let (object, table) = (table.clone(), session.transaction.table(table).await?);
            let files =
                Files::new(OpenTable { object, table, name: name.to_owned(), branch: MAIN.to_owned() });
            self.read(session, &files, &files.schema).await
        })
    }
}

impl Files {
    /// A schema that has these columns under these names.
    fn view(&self, columns: &[(String, FieldId)]) -> Result<Arc<Schema>> {
        let field = |(name, id): &(String, FieldId)| {
            let found = self.schema.fields.iter().find(|field| field.id == *id);
            let found = found
                .ok_or_else(|| Error::unsupported(format!("{} has no column for {name}", self.open.name)))?;
            Ok(Field { name: name.clone(), ..found.clone() })
        };
        Ok(Arc::new(Schema {
            fields: columns.iter().map(field).collect::<Result<_>>()?,
            ..Schema::default()
        }))
    }

    /// The same names for the columns of an old schema, if it has others that were called as these are now.
    fn former(&self, columns: &[(String, FieldId)], old: &Schema) -> Option<Vec<(String, FieldId)>> {
        let now = self.open.table.metadata.schema();
        let former = |id: FieldId| {
            let name = &now.field(id).filter(|_| old.field(id).is_none())?.name;
            let found =
                old.fields.iter().find(|field| same_name(&field.name, name) && now.field(field.id).is_none());
            found.map(|field| field.id)
        };
        let then: Vec<_> =
            columns.iter().map(|(name, id)| (name.clone(), former(*id).unwrap_or(*id))).collect();
        (then != columns).then_some(then)
    }

    async fn passing(
        &self,
        session: &mut Session,
        (condition, columns, spares_nulls): (&Condition, &[(String, FieldId)], bool),
        stored: &[&StoredFile],
    ) -> Result<(HashMap<FilePlace, RoaringTreemap>, Predicate)> {
        let (schema, mut marked) = (self.view(columns)?, HashMap::<_, RoaringTreemap>::new());
        let predicate = condition.read(session, self, &schema).await?.predicate;
        let pruner = Pruner::new(&predicate, &self.open.table.metadata);
        let wanted: Vec<_> =
            stored.iter().filter(|file| pruner.may_match(&file.entry.file)).map(|file| work(file)).collect();
        if !wanted.is_empty() {
            let plan = condition.plan(session, self, &schema, spares_nulls, wanted).await?;
            let mut rows = session.stream(&plan).await?;
            while let Some(batch) = rows.try_next().await? {
                self.places(&batch, |_| true, |_, place, position| mark(&mut marked, place, position))?;
            }
        }
        Ok((marked, predicate))
    }
}

pub(super) fn mark(marked: &mut HashMap<FilePlace, RoaringTreemap>, place: &FilePlace, position: u64) {
    match marked.get_mut(place) {
        Some(positions) => drop(positions.insert(position)),
        None => drop(marked.insert(place.clone(), RoaringTreemap::from_iter([position]))),
    }
}

/// Finds the rows that any selector picks.
pub(super) fn pick<'a>(
    session: &'a mut Session,
    files: &'a Files,
    selectors: &'a [Selector],
    stored: &'a [&'a StoredFile],
) -> Running<'a, Found> {
    Box::pin(async move {
        let (mut marked, mut predicates, mut doubts) =
            (HashMap::<_, RoaringTreemap>::new(), Vec::new(), Vec::new());
        for selector in selectors {
            let (condition, columns, spares_nulls) = match selector {
                Selector::Where { condition, columns, spares_nulls } => (condition, columns, *spares_nulls),
                Selector::Tested(columns, test) => {
                    let columns = Vec::from_iter(columns.iter().map(|name| quoted(name))).join(", ");
                    let mut rows = files
                        .select_placed(session, &columns, stored.iter().map(|file| work(file)).collect())
                        .await?;
                    while let Some(batch) = rows.try_next().await? {
                        let passed = test(&batch)?;
                        files.places(
                            &batch,
                            |row| passed[row],
                            |_, place, position| mark(&mut marked, place, position),
                        )?;
                    }
                    predicates.push(Predicate::Unknown);
                    continue;
                }
            };
            let (found, predicate) =
                files.passing(session, (condition, columns, spares_nulls), stored).await?;
            found.into_iter().for_each(|(place, positions)| *marked.entry(place).or_default() |= positions);
            predicates.push(predicate);

            // A table that has been replaced has other ids for the columns of its past.
            for old in &files.open.table.metadata.schemas {
                let Some(former) = files.former(columns, old) else { continue };
                let own: Vec<_> =
                    stored.iter().filter(|file| file.schema_id == old.schema_id).copied().collect();
                let changed = former.iter().filter(|column| !columns.contains(column));
                let names =
                    Vec::from_iter(changed.filter_map(|(_, id)| files.schema.sql_name_of(*id))).join(", ");
                let (found, predicate) = match files.passing(session, (condition, &former, true), &own).await
                {
                    Err(e)
                        if matches!(
                            e.kind(),
                            ErrorKind::Invalid | ErrorKind::Data | ErrorKind::Unsupported
                        ) =>
                    {
                        let doubt = format!(
                            "the condition does not suit the dropped column {names}, which a condition can name so"
                        );
                        doubts.extend((!own.is_empty()).then_some(doubt));
                        continue;
                    }
                    passed => passed?,
                };
                predicates.push(predicate);
                // A row of today's table is not erased for what another column once held.
                let mut spared = 0;
                for file in own {
                    let Some(positions) = found.get(&file.place) else { continue };
                    match (
                        file.is_current && file.entry.file.content == Content::Data,
                        marked.get(&file.place),
                    ) {
                        (true, None) => spared += positions.len(),
                        (true, Some(gone)) => spared += positions.difference_len(gone),
                        (false, _) => *marked.entry(file.place.clone()).or_default() |= positions,
                    }
                }
                doubts.extend((spared > 0).then(|| {
                    format!("{} of today's table would pass by the dropped column {names}, which a condition can name so", counted(spared, "row"))
                }));
            }
        }
        Ok(Found { marked, predicate: Predicate::Or(predicates), doubts })
    })
}
