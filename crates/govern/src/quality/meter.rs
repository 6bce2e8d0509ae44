//! Counting the rows that fail a check, or hold a value, in batches as they go by.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::examine::{Condition, Examiner, Files, Given};
use vatn_engine::{Lake, Rows};
use vatn_table::Schema;

use super::check::{Check, Column, Expectation, quoted};

/// One examiner for each zone that checks were written in.
pub(super) struct Examiners {
    pub(super) lake: Lake,
    made: HashMap<String, Arc<Examiner>>,
}

impl Examiners {
    pub(super) fn new(lake: &Lake) -> Self {
        Self { lake: lake.clone(), made: HashMap::new() }
    }

    pub(super) fn of(&mut self, check: &Check) -> Result<Arc<Examiner>> {
        if let Some(made) = self.made.get(&check.zone) {
            return Ok(made.clone());
        }
        let made = Arc::new(Examiner::new(&self.lake, &check.zone)?);
        Ok(self.made.entry(check.zone.clone()).or_insert(made).clone())
    }
}

/// The values of a query's first row, as text. With no row there are none.
pub(super) async fn first_row(rows: Rows) -> Result<Vec<Option<String>>> {
    let batches: Vec<RecordBatch> = rows.try_collect().await?;
    let Some(batch) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok(Vec::new()) };
    let text = |column: &arrow::array::ArrayRef| {
        let has_value = column.logical_nulls().is_none_or(|nulls| nulls.is_valid(0));
        let text = has_value.then(|| arrow::util::display::array_value_to_string(column, 0));
        text.transpose().map_err(|e| Error::internal("cannot read a query's answer").because(e))
    };
    batch.columns().iter().map(text).collect()
}

/// The same for a query of counts, of which any that is missing is 0.
pub(super) async fn counts<const N: usize>(rows: Rows) -> Result<[u64; N]> {
    let row = first_row(rows).await?;
    let count = |at: usize| row.get(at).cloned().flatten().map_or(Ok(0), |text| text.parse());
    let all = (0..N).map(count).collect::<Result<Vec<u64>, _>>().ok().and_then(|all| all.try_into().ok());
    all.ok_or_else(|| Error::internal("a query gave no counts"))
}

/// What one check counts.
#[derive(Debug)]
pub(super) struct Meter {
    name: String,
    conditions: Vec<Condition>,
    /// Whether it counts the rows for which a condition is false or cannot be worked out, or else true.
    counts_failures: bool,
}

impl Meter {
    pub(super) fn new(examiner: &Examiner, check: &Check, schema: &Schema) -> Result<Self> {
        let columns = || check.columns.iter().map(Column::sql);
        let first = columns().next().unwrap_or_default();
        let conditions = match &check.expectation {
            Expectation::Holds(pieces) => vec![format!("({})", check.expression(pieces, Column::sql))],
            Expectation::NotNull => {
                vec![
                    columns().map(|column| format!("{column} IS NOT NULL")).collect::<Vec<_>>().join(" AND "),
                ]
            }
            Expectation::Values(values) => vec![format!("{first} IN ({})", values.join(", "))],
            Expectation::Distribution(shares) => {
                shares.iter().map(|(value, _)| format!("{first} <=> {value}")).collect()
            }
            Expectation::Fresh { within_ms } => {
                let is_fresh = |column| super::timely::is_fresh(column, schema, *within_ms);
                check.columns.iter().map(is_fresh).collect::<Result<_>>()?
            }
            Expectation::Unique | Expectation::References { .. } | Expectation::Volume(_) => Vec::new(),
        };
        let conditions = conditions
            .iter()
            .map(|sql| examiner.condition(schema, sql, &check.functions))
            .collect::<Result<_>>()?;
        Ok(Self { name: check.name.clone(), conditions, counts_failures: check.is_of_rows() })
    }

    /// The positions of the table's columns that it reads.
    pub(super) fn reads(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(|condition| condition.reads.iter().copied())
    }

    pub(super) fn zeros(&self) -> Vec<u64> {
        vec![0; self.conditions.len()]
    }

    /// Fails if a condition does on a row of NULLs, as one does that compares a number with `'many'`.
    pub(super) fn try_out(&self, nulls: &RecordBatch) -> Result<()> {
        self.conditions.iter().try_for_each(|condition| condition.evaluate(nulls).map(drop))
    }

    fn counted(&self, condition: &Condition, rows: &RecordBatch) -> Result<BooleanBuffer> {
        match condition.evaluate(rows) {
            Ok(answers) => {
                let counted = if self.counts_failures { !answers.values() } else { answers.values().clone() };
                Ok(answers.nulls().map_or(counted.clone(), |known| &counted & known.inner()))
            }
            // The cause stays unsaid, since it may quote a value that the writer cannot see.
            Err(error) if !matches!(error.kind(), ErrorKind::Data | ErrorKind::Invalid) => {
                Err(Error::new(error.kind(), format!("cannot evaluate the check {}", self.name)))
            }
            Err(_) if rows.num_rows() <= 1 => {
                Ok(BooleanBuffer::collect_bool(rows.num_rows(), |_| self.counts_failures))
            }
            Err(_) => {
                let (half, mut both) = (rows.num_rows() / 2, BooleanBufferBuilder::new(rows.num_rows()));
                both.append_buffer(&self.counted(condition, &rows.slice(0, half))?);
                both.append_buffer(&self.counted(condition, &rows.slice(half, rows.num_rows() - half))?);
                Ok(both.finish())
            }
        }
    }

    /// The rows that each condition counts.
    pub(super) fn find(&self, rows: &RecordBatch) -> Result<Vec<BooleanBuffer>> {
        self.conditions.iter().map(|condition| self.counted(condition, rows)).collect()
    }
}

pub(super) fn add(counts: &mut [u64], found: &[BooleanBuffer]) {
    counts.iter_mut().zip(found).for_each(|(count, rows)| *count += rows.count_set_bits() as u64);
}

/// What was counted of some rows, check by check.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    pub(super) rows: u64,
    pub(super) counts: Vec<Vec<u64>>,
}

/// Reads the files once, for all the checks.
pub(super) async fn measure(examiners: &mut Examiners, checks: &[Check], files: &Files) -> Result<Tally> {
    let (schema, mut meters) = (files.table.metadata.schema(), Vec::new());
    for check in checks {
        meters.push(Meter::new(&*examiners.of(check)?, check, schema)?);
    }
    let mut tally = Tally { rows: 0, counts: meters.iter().map(Meter::zeros).collect() };
    let Some(first) = checks.first().filter(|_| !files.is_empty()) else { return Ok(tally) };
    let column = |(at, field): (usize, &vatn_table::Field)| match meters
        .iter()
        .flat_map(Meter::reads)
        .any(|read| read == at)
    {
        true => format!("{} AS c{at}", quoted(std::slice::from_ref(&field.name))),
        false => format!("NULL AS c{at}"),
    };
    let sql = format!(
        "SELECT {} FROM t",
        schema.fields.iter().enumerate().map(column).collect::<Vec<_>>().join(", ")
    );
    let mut batches = examiners.of(first)?.query(&sql, &[("t", Given::Files(files))]).await?;
    while let Some(rows) = batches.try_next().await? {
        tally.rows += rows.num_rows() as u64;
        for (meter, counts) in meters.iter().zip(&mut tally.counts) {
            add(counts, &meter.find(&rows)?);
        }
    }
    Ok(tally)
}
