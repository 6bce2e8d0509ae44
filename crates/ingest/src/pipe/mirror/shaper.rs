//! From a source table's rows to the lake's. What the options hide goes no further than this.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use vatn_base::{Error, Result, quote_name};
use vatn_connect::{SourceTable, TableName, arrow_schema};
use vatn_engine::Session;
use vatn_engine::intake::{Arrival, RowMap, SOURCE};
use vatn_table::{Field, Type};

use super::ledger::{Member, key_of};

/// The column of a merged table that says where a row is from. It is part of the key.
pub(super) const SHARD: &str = "_source_table";

pub(super) fn shard_of(table: &TableName) -> String {
    table.to_string()
}

enum Output {
    Column(usize),
    Computed(Box<RowMap>),
    Shard,
}

pub(super) struct Shaper {
    pub(super) table: Arc<SourceTable>,
    /// The source's columns that it needs.
    pub(super) reads: Vec<String>,
    /// That of the lake's table.
    pub(super) key: Vec<String>,
    /// A query of the source's rows that gives the lake's columns, for lineage.
    pub(super) query: String,
    pub(super) schema: SchemaRef,
    filters: Vec<RowMap>,
    outputs: Vec<(Field, Output)>,
}

pub(super) fn fault(error: impl std::fmt::Display) -> Error {
    Error::internal("cannot shape a table's rows").because(error)
}

pub(super) fn only(rows: &RecordBatch, kept: &BooleanBuffer) -> Result<RecordBatch> {
    filter_record_batch(rows, &BooleanArray::new(kept.clone(), None)).map_err(fault)
}

impl Shaper {
    pub(super) async fn new(session: &mut Session, member: &Member) -> Result<Self> {
        let Member { table, rules, .. } = member;
        let (schema, name) = (arrow_schema(&table.columns)?, &table.name);
        let (mut filters, mut outputs, mut selected, mut reads) =
            (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
        for filter in &rules.filters {
            let sql = format!("SELECT 1 AS kept FROM {SOURCE} WHERE (\n{filter}\n)");
            let map = RowMap::plan(session, &sql, schema.clone()).await;
            let map = map.map_err(|e| e.context(format!("cannot use the filter of {name}")))?;
            reads.extend(map.deciding.iter().copied());
            filters.push(map);
        }
        for (at, column) in table.columns.iter().enumerate().filter(|(_, column)| !rules.omits(&column.name))
        {
            let (mut field, own) = (Field { required: false, ..column.field() }, quote_name(&column.name));
            if outputs.iter().any(|(other, _): &(Field, _)| vatn_base::same_name(&other.name, &column.name)) {
                return Err(Error::invalid(format!(
                    "{name} has two columns called {own}, but for their case"
                ))
                .with_hint("rename one in the source, or omit them"));
            }
            let Some(expression) = rules.transform_of(&column.name) else {
                selected.push(own.to_string());
                reads.insert(at);
                outputs.push((field, Output::Column(at)));
                continue;
            };
            let item = format!("(\n{expression}\n) AS {own}");
            let in_transform = |e: Error| e.context(format!("cannot use the transform of {name}.{own}"));
            let sql = format!("SELECT {item} FROM {SOURCE}");
            let map = RowMap::plan(session, &sql, schema.clone()).await.map_err(in_transform)?;
            let ([(result, from)], true) = (map.outputs.as_slice(), map.deciding.is_empty()) else {
                return Err(in_transform(Error::invalid("it must be one expression")));
            };
            if table.key.contains(&at)
                && (!from.contains(&at) || from.iter().any(|read| !table.key.contains(read)))
            {
                return Err(in_transform(Error::invalid(
                    "a key's column must be worked out from itself and the key alone",
                )));
            }
            field.ty = result.ty.clone();
            reads.extend(from.iter().copied());
            selected.push(item);
            outputs.push((field, Output::Computed(Box::new(map))));
        }
        if reads.is_empty() {
            return Err(Error::invalid(format!("no column of {name} is left to copy"))
                .with_hint("leave the table out with the option exclude"));
        }
        let mut key = key_of(table);
        if rules.is_merged {
            if super::columns::position(table, SHARD).is_some() && !rules.omits(SHARD) {
                return Err(Error::invalid(format!(
                    "{name} has a column {SHARD}, which a merged table needs for itself"
                ))
                .with_hint("omit it"));
            }
            outputs.push((Field::optional(SHARD, Type::String), Output::Shard));
            key.extend((!key.is_empty()).then(|| SHARD.to_owned()));
        }
        Ok(Self {
            reads: reads.into_iter().map(|at| table.columns[at].name.clone()).collect(),
            query: format!("SELECT {} FROM {SOURCE}", selected.join(", ")),
            table: Arc::new(table.clone()),
            key,
            schema,
            filters,
            outputs,
        })
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.outputs.iter().map(|(field, _)| field)
    }

    pub(super) fn has_filter(&self) -> bool {
        !self.filters.is_empty()
    }

    /// With all the source's columns, and NULL for those that were not read.
    fn completed(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |field: &Arc<arrow::datatypes::Field>| match rows.column_by_name(field.name()) {
            Some(values) if values.data_type() == field.data_type() => Ok(values.clone()),
            Some(values) => arrow::compute::cast(values, field.data_type()).map_err(fault),
            None if !self.reads.contains(field.name()) => {
                Ok(new_null_array(field.data_type(), rows.num_rows()))
            }
            None => Err(Error::internal(format!("the rows of {} lack {}", self.table.name, field.name()))),
        };
        RecordBatch::try_new(
            self.schema.clone(),
            self.schema.fields().iter().map(column).collect::<Result<_>>()?,
        )
        .map_err(fault)
    }

    fn failure(table: &SourceTable, what: &str) -> Error {
        Error::data(format!("{what} of {} fails on a row", table.name))
            .because("the row is not shown, as it may hold values that must not reach the lake")
            .with_hint("make it hold for every row, with try_cast or CASE, and ALTER PIPE … SET")
    }

    /// With a key, a row that a filter leaves out becomes a delete, so each row gives one.
    async fn filter(&mut self, changes: &mut Arrival) -> Result<()> {
        let count = changes.rows.num_rows();
        let mut kept = BooleanBuffer::new_set(count);
        for filter in &mut self.filters {
            let passed = filter.run(changes.rows.clone()).await?;
            let (_, places) = passed.ok_or_else(|| Self::failure(&self.table, "the filter"))?;
            let mut own = BooleanBufferBuilder::new(count);
            own.append_n(count, false);
            places.into_iter().for_each(|place| own.set_bit(place as usize, true));
            kept = &kept & &own.finish();
        }
        if self.table.key.is_empty() {
            changes.rows = only(&changes.rows, &kept)?;
            changes.deletes =
                changes.deletes.as_ref().map(|all| kept.set_indices().map(|row| all.value(row)).collect());
            changes.moves.clear();
            return Ok(());
        }
        let deletes = changes.deletes.as_ref().map_or_else(|| !&kept, |deletes| deletes | &!&kept);
        changes.moves.retain(|row| *row as usize + 1 < count && !deletes.value(*row as usize + 1));
        // A transform need not hold for rows that the filter leaves out.
        let hidden = BooleanArray::new(deletes.clone(), None);
        let blank = |(at, values): (usize, &ArrayRef)| match self.table.key.contains(&at) {
            true => Ok(values.clone()),
            false => nullif(values, &hidden).map_err(fault),
        };
        let columns = changes.rows.columns().iter().enumerate().map(blank).collect::<Result<_>>()?;
        changes.rows = RecordBatch::try_new(self.schema.clone(), columns).map_err(fault)?;
        changes.unchanged.iter_mut().for_each(|(_, mask)| *mask = &*mask & &!&deletes);
        changes.deletes = Some(deletes);
        Ok(())
    }

    /// It is `None` if it would need a value that the log has left out.
    pub(super) async fn apply(&mut self, mut changes: Arrival) -> Result<Option<Arrival>> {
        changes.rows = self.completed(&changes.rows)?;
        changes.unchanged.retain(|(name, mask)| self.reads.contains(name) && mask.count_set_bits() > 0);
        let place = |name: &String| self.schema.index_of(name).ok();
        let lacking: Vec<_> = changes.unchanged.iter().map(|(name, _)| place(name)).collect();
        let decides = |at: &usize| self.filters.iter().any(|filter| filter.deciding.contains(at));
        if lacking.iter().flatten().any(decides) || self.table.key.is_empty() && !lacking.is_empty() {
            return Ok(None);
        }
        if self.has_filter() {
            self.filter(&mut changes).await?;
        }
        let (rows, mut columns, mut unchanged) = (&changes.rows, Vec::new(), Vec::new());
        let mask_of =
            |at: usize| lacking.iter().position(|own| *own == Some(at)).map(|own| &changes.unchanged[own].1);
        for (field, output) in &mut self.outputs {
            let (values, mask) = match output {
                Output::Column(at) => (rows.column(*at).clone(), mask_of(*at)),
                Output::Computed(map) => {
                    let from = &map.outputs[0].1;
                    let mask = from.iter().find_map(|at| mask_of(*at));
                    if from.len() > 1 && mask.is_some_and(|mask| mask.count_set_bits() > 0) {
                        return Ok(None);
                    }
                    let given =
                        map.run(rows.clone()).await?.filter(|(_, places)| places.len() == rows.num_rows());
                    let what = format!("the transform of {}", quote_name(&field.name));
                    (given.ok_or_else(|| Self::failure(&self.table, &what))?.0.column(0).clone(), mask)
                }
                Output::Shard => {
                    let shard = ScalarValue::Utf8View(Some(shard_of(&self.table.name)));
                    (shard.to_array_of_size(rows.num_rows()).map_err(fault)?, None)
                }
            };
            unchanged.extend(mask.map(|mask| (field.name.clone(), mask.clone())));
            columns.push((field.name.clone(), values, true));
        }
        let rows = RecordBatch::try_from_iter_with_nullable(columns).map_err(fault)?;
        Ok(Some(Arrival { rows, unchanged, ..changes }))
    }

    /// The same for rows that were read whole.
    pub(super) async fn apply_to_rows(&mut self, rows: RecordBatch) -> Result<Arrival> {
        self.apply(rows.into()).await?.ok_or_else(|| Error::internal("whole rows lack a value"))
    }
}
