//! What a statement gives back.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, Result};

use crate::Lift;
use crate::activity::Ticket;

/// Rows that nobody reads for between one and two of these give up their turn.
const UNREAD: std::time::Duration = std::time::Duration::from_secs(3);

pub enum Outcome {
    Rows(Rows),
    /// `rows` counts those written, changed or deleted.
    Done {
        message: String,
        rows: Option<u64>,
    },
}

impl Outcome {
    pub fn done(message: impl Into<String>) -> Self {
        Self::Done { message: message.into(), rows: None }
    }

    pub fn batch(batch: RecordBatch) -> Self {
        Self::Rows(Rows {
            schema: batch.schema(),
            is_plan: false,
            stream: futures::stream::iter([Ok(batch)]).boxed(),
        })
    }

    /// One text, such as a plan.
    pub fn text(column: &str, text: String) -> Result<Self> {
        let batch = crate::inspect::Columns::of(&[text]).text(column, |text| Some(text.clone())).finish()?;
        Ok(Self::Rows(Rows {
            schema: batch.schema(),
            is_plan: true,
            stream: futures::stream::iter([Ok(batch)]).boxed(),
        }))
    }
}

/// The rows of a query, computed as they are asked for.
pub struct Rows {
    schema: SchemaRef,
    is_plan: bool,
    stream: BoxStream<'static, Result<RecordBatch>>,
}

pub(super) fn panic_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::internal("the statement hit a fault in vatn")
        .because(text.unwrap_or("unknown"))
        .with_hint("please report it")
}

impl Rows {
    pub(crate) fn new(stream: SendableRecordBatchStream) -> Self {
        Self { schema: stream.schema(), is_plan: false, stream: stream.map(Lift::lift).boxed() }
    }

    /// Rows that a server sends.
    pub fn received(
        schema: SchemaRef,
        is_plan: bool,
        stream: BoxStream<'static, Result<RecordBatch>>,
    ) -> Self {
        Self { schema, is_plan, stream }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether the result is one text that is best shown bare, as that of `EXPLAIN` is.
    pub fn is_plan(&self) -> bool {
        self.is_plan
    }

    /// Makes the rows end when `token` is cancelled, and keeps the ticket and `held` until they end.
    pub(super) fn guarded(self, token: CancellationToken, ticket: Ticket, held: impl Send + 'static) -> Self {
        let stream = AssertUnwindSafe(self.stream).catch_unwind();
        let flow = Arc::new(Mutex::new(Ok((stream, Some(ticket), held))));
        let fail = |flow: &mut std::result::Result<(_, Option<Ticket>, _), Option<Error>>, error: Error| {
            if let Ok((_, ticket, _)) = flow {
                *flow = Err(Some(match ticket.take() {
                    Some(ticket) => ticket.fail(error),
                    None => error,
                }));
            }
        };
        // A cancelled query gives back its memory and its turn at once, even if nobody reads its rows.
        // The watcher holds nothing itself, so dropped rows give them back before the drop returns.
        let (watched, cancelled) = (Arc::downgrade(&flow), token.clone());
        let watcher = AbortOnDropHandle::new(tokio::spawn(async move {
            while tokio::time::timeout(UNREAD, cancelled.cancelled()).await.is_err() {
                if let Some(flow) = watched.upgrade()
                    && let Ok(Ok((_, Some(ticket), _))) = flow.try_lock().as_deref_mut()
                {
                    ticket.rest_if_unread();
                }
            }
            if let Some(flow) = watched.upgrade() {
                fail(&mut *flow.lock().await, Error::cancelled());
            }
        }));
        let stream = futures::stream::unfold(
            (flow, token, watcher, 0),
            move |(flow, token, watcher, mut count)| async move {
                let mut state = flow.lock().await;
                let mut batch = None;
                if let Ok((stream, ticket, _)) = &mut *state {
                    let next = async {
                        futures::future::OptionFuture::from(ticket.as_mut().map(Ticket::resume)).await;
                        stream.next().await
                    };
                    match token.run_until_cancelled(next).await {
                        Some(Some(Ok(Ok(next)))) => batch = Some(next),
                        Some(Some(Ok(Err(error)))) => fail(&mut state, error),
                        Some(Some(Err(panic))) => fail(&mut state, panic_error(panic)),
                        None => fail(&mut state, Error::cancelled()),
                        Some(None) => {
                            ticket.take().into_iter().for_each(|ticket| ticket.succeed(Some(count)));
                            *state = Err(None);
                        }
                    }
                }
                count += batch.as_ref().map_or(0, RecordBatch::num_rows) as u64;
                let next = batch.map(Ok).or_else(|| state.as_mut().err()?.take().map(Err))?;
                drop(state);
                Some((next, (flow, token, watcher, count)))
            },
        );
        Self { stream: stream.fuse().boxed(), ..self }
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.stream.poll_next_unpin(context)
    }
}
