//! The query that arriving rows pass through on their way to the table.

mod carry;
mod map;
mod program;
mod texts;
mod varying;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field as ArrowField, Schema as ArrowSchema};
use parking_lot::Mutex;
use sqlparser::ast;
use vatn_base::{Error, ErrorKind, Result, quote_name, same_name};
use vatn_dialect::{Given, Relation};
use vatn_table::Field;

pub use self::map::RowMap;
use self::program::Input;
pub(super) use self::program::Program;
use super::conform::{Conversion, Faults, Traced, matched, sifted};
use super::{SOURCE, evolve};
use crate::Lift;
use crate::session::Session;
use crate::syntax::parse_text;

#[derive(Debug)]
pub(super) struct Transform {
    sql: Arc<str>,
    query: Box<ast::Query>,
    /// Every word in it that may name a column.
    words: Vec<String>,
    /// Those of the words that stand before a dot.
    parents: Vec<String>,
    declared: Vec<Field>,
    origin: Option<vatn_catalog::Dataset>,
    /// Those of its columns that have arrived so far. A batch that lacks one has NULL for it.
    seen: Mutex<Vec<Field>>,
    /// The columns that must stay text, for a table of these columns.
    texts: Mutex<Option<(Arc<vatn_table::Schema>, Vec<String>)>>,
}

fn batch_of(columns: Vec<(String, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let fields = columns.iter().map(|(name, values)| ArrowField::new(name, values.data_type().clone(), true));
    let schema = Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns.into_iter().map(|(_, own)| own).collect(), &options)
        .lift()
}

fn named_columns(rows: &RecordBatch) -> Vec<(String, ArrayRef)> {
    rows.schema_ref().fields().iter().map(|field| field.name().clone()).zip(rows.columns().to_vec()).collect()
}

fn nothing() -> Result<Traced> {
    Ok(Traced { rows: batch_of(Vec::new(), 0)?, origins: Vec::new() })
}

/// Whether other columns could mend what went wrong in binding.
fn is_of_columns(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::NotFound => !error.message().contains("function "),
        kind => kind == ErrorKind::Invalid,
    }
}

impl Transform {
    pub(super) fn parse(sql: &str, destination: &super::Destination) -> Result<Self> {
        let query =
            parse_text(sql, |syntax| syntax.query()).map_err(|e| e.context("cannot read the transform"))?;
        let (mut words, mut parents) = (Vec::new(), Vec::new());
        let _ = ast::visit_expressions(&query, |expr| {
            match expr {
                ast::Expr::Identifier(word) => words.push(word.value.clone()),
                ast::Expr::CompoundIdentifier(parts) => {
                    words.extend(parts.iter().map(|word| word.value.clone()));
                    parents.extend(parts.iter().rev().skip(1).map(|word| word.value.clone()));
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let (seen, texts) = Default::default();
        let (declared, origin) = (destination.columns.clone(), destination.origin.clone());
        Ok(Self { sql: sql.into(), query, words, parents, declared, origin, seen, texts })
    }

    /// Opens what the query reads, as the session's user, with `input` as the source.
    async fn sources(&self, session: &mut Session, input: &Arc<Input>) -> Result<Given> {
        let mut spellings = Vec::new();
        for relation in vatn_dialect::relations(&self.query, &|_| false)? {
            if let Relation::Table { name, .. } = relation
                && matches!(name.as_slice(), [only] if same_name(only, SOURCE))
            {
                spellings.extend(name);
            }
        }
        let mut provider = input.provider()?;
        if let Some(origin) = &self.origin {
            let source = session.source_at(origin).await?;
            provider = session.traced(provider, source);
        }
        let given: Vec<_> = spellings.iter().map(|name| (name.as_str(), provider.clone())).collect();
        session.sources_of(&self.query, &given).await
    }

    /// The outer error is the lake's or the query's, and the inner may be due to the rows' columns.
    pub(super) async fn plan(
        &self,
        session: &mut Session,
        rows: &RecordBatch,
        keys: Option<&[String]>,
    ) -> Result<Result<Program>> {
        let input = Input::new(rows.schema_ref());
        let sources = self.sources(session, &input).await?;
        match vatn_dialect::plan_query_given(&session.state, &self.query, &self.sql, &sources) {
            Ok(plan) => Program::new(session, input, &plan, keys.map(|names| (rows, names))).map(Ok),
            Err(error) if is_of_columns(&error) => Ok(Err(error)),
            Err(error) => Err(error),
        }
    }

    /// The same, after giving `rows` a column of NULL for each that the query misses.
    async fn plan_with_nulls(
        &self,
        session: &mut Session,
        rows: &mut RecordBatch,
        keys: Option<&[String]>,
    ) -> Result<Result<Program>> {
        loop {
            let error = match self.plan(session, rows, keys).await? {
                Err(error) if error.kind() == ErrorKind::NotFound => error,
                planned => return Ok(planned),
            };
            let mut columns = named_columns(rows);
            let is_missed = |word: &&String| {
                let ending = |before: char| format!("{before}{} does not exist", quote_name(word));
                [' ', '.'].into_iter().any(|before| error.message().ends_with(&ending(before)))
                    && !columns.iter().any(|(name, _)| same_name(name, word))
            };
            let Some(missed) = self.words.iter().find(is_missed) else { return Ok(Err(error)) };
            columns.push((missed.clone(), Arc::new(NullArray::new(rows.num_rows()))));
            *rows = batch_of(columns, rows.num_rows())?;
        }
    }

    /// Checks the session's rights to what it reads, and as much of the query as can be told without rows.
    pub(super) async fn check(&self, session: &mut Session) -> Result<()> {
        let none = self.completed(nothing()?, session.zone(), &mut Faults::default())?;
        let mut rows = none.rows;
        self.plan_with_nulls(session, &mut rows, None).await.map(drop)
    }

    /// The rows with the columns that were declared, in their types, and with those that earlier ones had.
    fn completed(&self, Traced { rows, origins }: Traced, zone: &str, faults: &mut Faults) -> Result<Traced> {
        let given = rows.schema_ref().fields();
        let fields = {
            let mut seen = self.seen.lock();
            let is_known = |field: &Field| Field::position(&seen, &field.name).is_some();
            let is_named = |name: &str| self.words.iter().any(|word| same_name(word, name));
            let named = given.iter().zip(rows.columns()).filter(|(field, _)| is_named(field.name()));
            // A decoder can only guess the type of a column with no value.
            let arriving = named.filter_map(|(field, values)| {
                evolve::field_for(field)
                    .filter(|own| values.logical_null_count() < values.len() || !is_known(own))
            });
            let arriving: Vec<_> = arriving.collect();
            evolve::merge(&mut seen, &arriving);
            let others = seen.iter().filter(|field| Field::position(&self.declared, &field.name).is_none());
            self.declared.iter().chain(others).cloned().collect::<Vec<_>>()
        };
        let (found, _) = matched(&fields, given.iter().map(|field| field.name()));
        let (conversion, mut columns) =
            (Conversion { rounds: false, adds_columns: false }, named_columns(&rows));
        for (field, found) in fields.iter().zip(found) {
            let to = field.ty.query_type(zone)?;
            let work = |values: &ArrayRef| conversion.apply(values, &field.ty, &to, &field.name);
            let mut refuse = |row: usize, error: &Error| faults.add(origins[row], Some(&field.name), error);
            match found {
                Some(index) => columns[index].1 = sifted(rows.column(index), &work, &mut refuse)?,
                None => columns.push((field.name.clone(), new_null_array(&to, origins.len()))),
            }
        }
        Traced { rows: batch_of(columns, origins.len())?, origins }.without(faults)
    }

    fn refuse_all(rows: &Traced, error: Error, faults: &mut Faults) -> Result<Traced> {
        let error = error.because("the option columns declares those that rows may lack, and their types");
        faults.add_all(&rows.origins, None, &error.context("the transform does not fit the row"));
        nothing()
    }

    /// The rows to write. `kept` serves again while their columns stay the same. `unchanged` goes from the
    /// source's columns to those that copy them.
    pub(super) async fn apply(
        &self,
        session: &mut Session,
        kept: &mut Option<Program>,
        rows: Traced,
        unchanged: &mut Vec<(String, BooleanBuffer)>,
        faults: &mut Faults,
    ) -> Result<Traced> {
        let (rows, lacking) = (self.completed(rows, session.zone(), faults)?, std::mem::take(unchanged));
        if rows.origins.is_empty() {
            return nothing();
        }
        let program = match kept.take().filter(|program| program.takes(rows.rows.schema_ref())) {
            Some(program) => program,
            None => match self.plan(session, &rows.rows, None).await? {
                Ok(program) => program,
                Err(error) => return Self::refuse_all(&rows, error, faults),
            },
        };
        let program = kept.insert(program);
        for (name, mask) in lacking {
            let mut given = rows.rows.schema_ref().fields().iter();
            let Some(position) = given.position(|field| same_name(field.name(), &name)) else { continue };
            let readers = program.outputs.iter().filter(|(_, flow)| flow.from.contains(&position));
            if program.deciding.contains(&position) || readers.clone().any(|(_, flow)| !flow.is_copy) {
                let lacks: Vec<_> =
                    rows.origins.iter().copied().filter(|row| mask.value(*row as usize)).collect();
                let error = Error::data("the value was not sent, and the transform does more than copy it");
                faults.add_all(&lacks, Some(&name), &error);
            } else {
                unchanged.extend(readers.map(|(output, _)| (output.clone(), mask.clone())));
            }
        }
        program.run(rows.without(faults)?, faults).await
    }

    /// The columns called `names` for rows that delete, which may have nothing but their key.
    pub(super) async fn apply_to_deletes(
        &self,
        session: &mut Session,
        rows: Traced,
        names: &[String],
        faults: &mut Faults,
    ) -> Result<Traced> {
        let mut rows = self.completed(rows, session.zone(), faults)?;
        match self.plan_with_nulls(session, &mut rows.rows, Some(names)).await? {
            Ok(mut program) => program.run(rows, faults).await,
            Err(error) => Self::refuse_all(&rows, error, faults),
        }
    }
}
