//! A SQLite file, opened to be read and never written.

mod decode;
mod describe;
mod dialect;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, TryStreamExt};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{ConnectOptions, Executor};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::extend::Running;

use crate::capture::Capture;
use crate::{
    Batches, Column, Database, Driver, Lease, Listed, Pool, Select, Settings, SourceTable, TableName,
};

/// The one schema.
pub(crate) const SCHEMA: &str = "main";
/// Reads every column as text, for a file whose values do not keep to their declared types.
const ALL_TEXT: &str = "all-text";
/// How many steps SQLite takes between two looks at whether it should stop.
const STEPS: i32 = 10_000;
/// How many rows SQLite's thread may be ahead.
const ROWS_AHEAD: usize = 512;

pub(crate) const DRIVER: Driver =
    Driver { names: &["sqlite", "sqlite3"], options: &[ALL_TEXT], inserts: false, open };

fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    let all_text = match settings.options.get(ALL_TEXT).map(|text| text.to_ascii_lowercase()).as_deref() {
        None | Some("false") => false,
        Some("true") => true,
        Some(_) => return Err(Error::invalid(format!("the option {ALL_TEXT} is neither true nor false"))),
    };
    let options = SqliteConnectOptions::new()
        .filename(&settings.uri)
        .read_only(true)
        .busy_timeout(settings.connect_timeout)
        .row_buffer_size(ROWS_AHEAD)
        .statement_cache_capacity(0)
        // The file's views are somebody else's code.
        .pragma("trusted_schema", "OFF")
        .disable_statement_logging();
    Ok(Arc::new(Sqlite { options, places: Pool::new(&settings), all_text }))
}

struct Sqlite {
    options: SqliteConnectOptions,
    /// No connection is kept. Opening is cheap, and sees a file that has been replaced.
    places: Pool<()>,
    all_text: bool,
}

/// Dropping it interrupts its statement, even one that has yet to give a row.
struct Connection {
    inner: SqliteConnection,
    is_dropped: Arc<AtomicBool>,
    _place: Lease<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

fn failure(error: sqlx::Error) -> Error {
    const BUSY: i32 = 5;
    const CORRUPT: i32 = 11;
    const NOT_A_DATABASE: i32 = 26;
    let sqlx::Error::Database(error) = &error else { return Error::unavailable(error.to_string()) };
    if let Some(misfit) = dialect::raised(error.message()) {
        return misfit;
    }
    let kind = match error.code().and_then(|code| code.parse::<i32>().ok()).map(|code| code & 0xff) {
        Some(BUSY) => ErrorKind::Busy,
        Some(CORRUPT | NOT_A_DATABASE) => ErrorKind::Corrupt,
        Some(1) => ErrorKind::Invalid,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("SQLite says: {}", error.message()))
}

impl Sqlite {
    async fn connect(&self) -> Result<Connection> {
        let (place, path) = (self.places.lease().await?, self.options.get_filename());
        // Opening a pipe would wait for ever.
        if !path.is_file() {
            return Err(Error::unavailable(format!("there is no file {}", path.display())));
        }
        let mut inner = self.options.connect().await.map_err(failure)?;
        let is_dropped = Arc::new(AtomicBool::new(false));
        let seen = is_dropped.clone();
        inner
            .lock_handle()
            .await
            .map_err(failure)?
            .set_progress_handler(STEPS, move || !seen.load(Ordering::Relaxed));
        Ok(Connection { inner, is_dropped, _place: place })
    }
}

/// Where a task puts the batches that it reads.
type Outlet = mpsc::Sender<arrow::array::RecordBatch>;

async fn read(connection: &mut Connection, request: &str, columns: &[Column], outlet: Outlet) -> Result<()> {
    let (mut rows, mut decoder) = (connection.inner.fetch(request), decode::Decoder::new(columns)?);
    loop {
        let row = rows.try_next().await.map_err(failure)?;
        let is_due = match &row {
            Some(row) => decoder.push(row)?,
            None => !decoder.is_empty(),
        };
        if is_due && outlet.send(decoder.finish()?).await.is_err() || row.is_none() {
            return Ok(());
        }
    }
}

/// The batches of a task that starts when they are first asked for, and ends when they are dropped.
fn batches(work: impl FnOnce(Outlet) -> Running<'static, ()> + Send + 'static) -> Batches {
    let started = futures::stream::once(async {
        let (outlet, mut batches) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(work(outlet)));
        let end = futures::stream::once(task).filter_map(|ended| async move {
            ended.unwrap_or_else(|e| Err(Error::internal("reading SQLite failed").because(e))).err().map(Err)
        });
        futures::stream::poll_fn(move |context| batches.poll_recv(context)).map(Ok).chain(end)
    });
    started.flatten().boxed()
}

impl Database for Sqlite {
    fn greet(&self) -> Running<'_, ()> {
        Box::pin(async { self.tables(SCHEMA).await.map(drop) })
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        Box::pin(async { Ok(vec![SCHEMA.to_owned()]) })
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>> {
        Box::pin(async move {
            if schema == SCHEMA {
                describe::tables(&mut self.connect().await?.inner).await
            } else {
                Ok(Vec::new())
            }
        })
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        Box::pin(async move { describe::table(&mut self.connect().await?.inner, table, self.all_text).await })
    }

    fn prepare(&self, select: &Select) -> Option<String> {
        select.to_sql(&dialect::Spelling)
    }

    fn fetch(self: Arc<Self>, request: String, columns: Vec<Column>) -> Batches {
        batches(move |outlet| {
            Box::pin(async move { read(&mut self.connect().await?, &request, &columns, outlet).await })
        })
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }
}
