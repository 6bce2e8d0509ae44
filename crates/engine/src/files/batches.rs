//! The rows of a [`FileReader`], in the files' order. For text, one thread cuts chunks and all threads decode.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray, UInt32Array};
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use vatn_base::{Error, Result};
use vatn_formats::{Chunk, Folders, Format, Layout, ReadOptions, RecordDecoder, Reject};

use super::input::blocking;
use super::reader::{Body, FileReader};
use super::typed::TypedFiles;
use crate::Lift;
use crate::scan::ParquetScan;

/// Some rows of one file.
#[derive(Debug, Clone)]
pub struct FileBatch {
    /// The file's position in the request.
    pub file: usize,
    pub rows: RecordBatch,
    /// The bad rows among them, under a policy of quarantine.
    pub rejects: Vec<Reject>,
    /// About how much of the file they took.
    pub input_bytes: u64,
    origin: Origin,
}

#[derive(Debug, Clone)]
enum Origin {
    Text(Arc<Layout>, Arc<Chunk>, Arc<Folders>),
    /// The file's name, how many of its rows came before, and the session's zone.
    Rows(String, u64, Arc<str>),
}

impl FileBatch {
    /// The place and raw bytes of some of the rows. The caller adds why it refuses them.
    ///
    /// A row of a binary file is given as JSON, with its number in place of a line.
    pub fn rejects_for(&self, rows: &[usize]) -> Result<Vec<Reject>> {
        let (name, before, zone) = match &self.origin {
            Origin::Text(layout, chunk, folders) => {
                let mut rejects = layout.rejects_for(chunk, rows)?;
                return folders.note(chunk.file(), &mut rejects).map(|()| rejects);
            }
            Origin::Rows(name, before, zone) => (name, before, zone),
        };
        let dialect = RecordDecoder::new(Format::Json, &ReadOptions::default(), zone)?.dialect();
        let all: ArrayRef = Arc::new(StructArray::from(self.rows.clone()));
        let reject = |&row: &usize| {
            let raw =
                vatn_formats::json_column(&all.slice(row, 1))?.into_iter().flatten().collect::<String>();
            let (source, line) = (name.clone(), Some(before + row as u64 + 1));
            Ok(Reject { source, line, raw: raw.into(), dialect: dialect.clone(), ..Reject::default() })
        };
        rows.iter().map(reject).collect()
    }
}

/// What `produce` hands over from a thread of its own. It is told whether anybody still listens.
fn from_thread<T: Send + 'static>(
    produce: impl FnOnce(&mut dyn FnMut(Result<T>) -> bool) + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(2);
    let thread = tokio::task::spawn_blocking(move || {
        produce(&mut |item| item.is_ok() & sender.blocking_send(item).is_ok());
    });
    // If the thread dies, the rows must not simply end.
    let died = futures::stream::once(thread).filter_map(|ended| async {
        Some(Err(Error::internal("reading a file failed").because(ended.err()?)))
    });
    futures::stream::poll_fn(move |context| receiver.poll_recv(context)).chain(died).boxed()
}

/// Some columns of some of a reader's parts.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) reader: FileReader,
    pub(super) columns: Vec<usize>,
    /// For each part, whether it is read.
    pub(super) wanted: Vec<bool>,
}

impl FileReader {
    /// Every row. After an error, ask for the [`widened`](Self::widened) reader.
    pub fn batches(&self) -> BoxStream<'static, Result<FileBatch>> {
        let (columns, wanted) = ((0..self.schema().fields().len()).collect(), vec![true; self.parts.len()]);
        Arc::new(Reading { reader: self.clone(), columns, wanted }).batches()
    }
}

impl Reading {
    pub(super) fn batches(self: Arc<Self>) -> BoxStream<'static, Result<FileBatch>> {
        if !matches!(self.reader.body, Body::Parquet(..)) {
            let bytes: u64 = self.parts().map(|part| self.reader.parts[part].input.size).sum();
            self.reader.monitor.report(|progress| progress.bytes_total += bytes);
        }
        // Nothing starts until the first batch is asked for.
        let start = async move {
            match self.reader.body.clone() {
                Body::Text(layout) => self.of_text(layout),
                Body::Typed(files) => from_thread(move |give| {
                    if let Err(error) = self.of_typed(&files, give) {
                        give(Err(error));
                    }
                }),
                Body::Parquet(scan, state) => self.of_parquet(scan, state),
            }
        };
        futures::stream::once(start).flatten().boxed()
    }

    fn parts(&self) -> impl Iterator<Item = usize> {
        (0..self.wanted.len()).filter(|part| self.wanted[*part])
    }

    fn own_columns(&self) -> Vec<usize> {
        self.columns.iter().copied().filter(|column| *column < self.reader.own_columns()).collect()
    }

    /// The part's `own` arrays, with those of its folders.
    fn rows(&self, part: usize, own: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let mut own = own.iter().cloned();
        let array = |&column: &usize| match self.reader.folder_column(column) {
            Some(values) => {
                arrow::compute::take(values, &UInt32Array::from(vec![part as u32; rows]), None).lift()
            }
            None => {
                let values = own.next().ok_or_else(|| Error::internal("a column was not read"))?;
                self.reader.filled(part, column, values)
            }
        };
        let arrays = self.columns.iter().map(array).collect::<Result<_>>()?;
        let schema = Arc::new(self.reader.schema().project(&self.columns).lift()?);
        RecordBatch::try_new_with_options(
            schema,
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )
        .lift()
    }

    fn of_text(self: Arc<Self>, layout: Arc<Layout>) -> BoxStream<'static, Result<FileBatch>> {
        let (mut chunks, threads) = (layout.chunks_of(&self.wanted), self.reader.threads);
        let chunks = from_thread(move |give| _ = chunks.all(give));
        let decode = move |chunk: Result<Chunk>| {
            let (reading, layout) = (self.clone(), layout.clone());
            blocking(move || reading.decode(layout, chunk?))
        };
        // A place is filled only when the next batch is asked for, so each thread needs two.
        chunks.map(decode).buffered(2 * threads).boxed()
    }

    fn decode(&self, layout: Arc<Layout>, chunk: Chunk) -> Result<FileBatch> {
        let (own, part, input_bytes) = (self.own_columns(), chunk.file(), chunk.input_bytes());
        let decoded = layout.decode_rows(&chunk, Some(&own));
        self.reader.monitor.report(|progress| progress.bytes_done += input_bytes);
        let mut decoded = decoded.map_err(|failure| {
            let mut widened = self.reader.widened.lock();
            *widened = widened.take().or(failure.widened);
            failure.error
        })?;
        let rows = self.rows(part, decoded.batch.columns(), decoded.batch.num_rows())?;
        let folders = self.reader.folder_names.clone();
        folders.note(part, &mut decoded.rejects)?;
        let (file, origin) = (self.reader.parts[part].file, Origin::Text(layout, Arc::new(chunk), folders));
        Ok(FileBatch { file, rows, rejects: decoded.rejects, input_bytes, origin })
    }

    /// `before` counts the part's rows so far.
    fn numbered(&self, part: usize, rows: RecordBatch, before: &mut u64) -> FileBatch {
        let part = &self.reader.parts[part];
        let origin = Origin::Rows(part.input.name.clone(), *before, self.reader.zone.clone());
        *before += rows.num_rows() as u64;
        let input_bytes = (rows.get_array_memory_size() as u64).min(part.input.size);
        FileBatch { file: part.file, rows, rejects: Vec::new(), input_bytes, origin }
    }

    fn of_typed(&self, files: &TypedFiles, give: &mut dyn FnMut(Result<FileBatch>) -> bool) -> Result<()> {
        for part in self.parts() {
            let mut before = 0;
            for read in files.read(part, &self.own_columns())? {
                let (arrays, rows) = read?;
                if !give(Ok(self.numbered(part, self.rows(part, &arrays, rows)?, &mut before))) {
                    return Ok(());
                }
            }
            self.reader.monitor.report(|progress| progress.bytes_done += self.reader.parts[part].input.size);
        }
        Ok(())
    }

    fn of_parquet(
        self: Arc<Self>,
        scan: Arc<ParquetScan>,
        state: Arc<SessionState>,
    ) -> BoxStream<'static, Result<FileBatch>> {
        let parts: Vec<_> = self.parts().collect();
        let read = move |part: usize| {
            let plan = scan.plan(state.as_ref(), [part], Some(&self.own_columns()), None).lift()?;
            let (reading, mut before) = (self.clone(), 0);
            Ok::<_, Error>(execute_stream(plan, state.task_ctx()).lift()?.map(move |batch| {
                let batch = batch.lift()?;
                Ok(reading.numbered(
                    part,
                    reading.rows(part, batch.columns(), batch.num_rows())?,
                    &mut before,
                ))
            }))
        };
        futures::stream::iter(parts).map(read).try_flatten().boxed()
    }
}
