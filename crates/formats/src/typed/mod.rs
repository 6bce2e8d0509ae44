//! Files that carry their own types: Avro and ORC.

mod simplify;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use vatn_base::{Error, Result};

use crate::{Format, Input, ReadOptions, avro, orc};

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// An Avro or ORC file whose schema has been read. It holds nothing open.
#[derive(Clone, Debug)]
pub struct TypedFile {
    input: Input,
    format: Format,
    nanoseconds: bool,
    schema: SchemaRef,
}

impl TypedFile {
    pub fn open(input: Input, format: Format, options: &ReadOptions) -> Result<Self> {
        let nanoseconds = options.nanoseconds;
        let schema = unpanicking(&input.name, format, || {
            let stored = match format {
                Format::Avro => avro::schema(&input)?,
                Format::Orc => orc::schema(&input, nanoseconds)?,
                _ => return Err(Error::internal("only Avro and ORC files are read by their own types")),
            };
            simplified(&RecordBatch::new_empty(stored)).map_err(|e| damaged(&input.name, format, e))
        })?;
        Ok(Self { input, format, nanoseconds, schema: schema.schema() })
    }

    pub fn input(&self) -> &Input {
        &self.input
    }

    /// It has no unions, dictionaries or intervals, and every column may hold nulls.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The columns at these positions, which ascend. It ends after its first error.
    pub fn batches(&self, columns: &[usize]) -> Result<Batches> {
        let (name, format) = (self.input.name.clone(), self.format);
        let expected = self.schema.project(columns).map_err(|e| damaged(&name, format, e))?;
        let mut stored = Some(unpanicking(&name, format, || match format {
            Format::Avro => avro::batches(&self.input, columns),
            _ => orc::batches(&self.input, columns, self.nanoseconds),
        })?);
        Ok(Box::new(std::iter::from_fn(move || {
            let batches = stored.as_mut()?;
            let next = unpanicking(&name, format, || {
                let Some(batch) = batches.next().transpose()? else { return Ok(None) };
                let batch = simplified(&batch).map_err(|e| damaged(&name, format, e))?;
                if batch.schema().fields() != expected.fields() {
                    return Err(Error::unavailable(format!("{name} changed while it was being read"))
                        .with_hint("try again"));
                }
                Ok(Some(batch))
            });
            if !matches!(next, Ok(Some(_))) {
                stored = None;
            }
            next.transpose()
        })))
    }
}

fn simplified(batch: &RecordBatch) -> Result<RecordBatch, arrow::error::ArrowError> {
    let (fields, columns) = simplify::columns(batch.schema_ref().fields(), batch.columns())?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

pub(crate) fn damaged(name: &str, format: Format, cause: impl std::fmt::Display) -> Error {
    Error::data(format!("{name} is truncated or damaged, or is not {}", format.described()))
        .because(cause)
        .with_hint("copy or export the file again")
}

thread_local! {
    static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// For a panic hook: whether this thread's panic will be reported as an error about a damaged file.
pub fn panic_is_expected() -> bool {
    EXPECTS_PANIC.get()
}

/// The libraries trust their input, and panic at some kinds of damage.
pub(crate) fn unpanicking<T>(name: &str, format: Format, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = EXPECTS_PANIC.replace(true);
    let ended = catch_unwind(AssertUnwindSafe(read));
    EXPECTS_PANIC.set(before);
    ended.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        // Where overflow is checked, this is how a negative fraction of a second ends. Where it wraps, the library
        // finds the result finer than a microsecond, and the refusal is the same.
        if matches!(format, Format::Orc) && text == Some("attempt to multiply with overflow") {
            return Err(crate::orc::before_1970(name));
        }
        Err(damaged(name, format, text.unwrap_or("its reader gave up")))
    })
}
