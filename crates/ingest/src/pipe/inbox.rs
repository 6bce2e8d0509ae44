//! A source at work in a task of its own, so that it reads on while the runner writes and commits.

use std::any::Any;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, Result};

use super::{Feed, Parcel};

/// How much input may wait for the runner, in kibibytes.
const READ_AHEAD_KIB: usize = 16 << 10;
/// What anything in the inbox counts as at least, which bounds how many wait.
const LEAST_KIB: usize = 16;

pub(super) enum Event {
    Parcel(Box<Parcel>),
    CaughtUp,
    Failed(Error),
}

/// With the lag that the source had after it.
type Letter = (Event, Option<u64>, Option<OwnedSemaphorePermit>);

pub(super) struct Inbox {
    letters: mpsc::UnboundedReceiver<Letter>,
    /// What is left after the events that have been taken. Those that wait here have not landed.
    pub(super) lag: Option<u64>,
    /// It ends with what the source wants to keep.
    reader: AbortOnDropHandle<Option<Box<dyn Any + Send + Sync>>>,
}

impl Inbox {
    pub(super) fn open(mut feed: Feed) -> Self {
        let (sender, letters) = mpsc::unbounded_channel();
        let reader = tokio::spawn(async move {
            if let Err(error) = read(&mut feed, &sender).await {
                let _ = sender.send((Event::Failed(error), None, None));
            }
            feed.kept.take()
        });
        Self { letters, lag: None, reader: AbortOnDropHandle::new(reader) }
    }

    /// It may be dropped before it ends, and loses nothing.
    pub(super) async fn next(&mut self) -> Event {
        match self.letters.recv().await {
            Some((event, lag, _)) => {
                self.lag = lag.or(self.lag);
                event
            }
            None => {
                Event::Failed(Error::internal("the source hit a fault in vatn").with_hint("please report it"))
            }
        }
    }

    /// Stops the source, and waits until it has let go of what it holds.
    pub(super) async fn close(self) -> Option<Box<dyn Any + Send + Sync>> {
        self.reader.abort();
        self.reader.await.ok().flatten()
    }
}

async fn read(feed: &mut Feed, sender: &mpsc::UnboundedSender<Letter>) -> Result<()> {
    let (room, connector) = (Arc::new(Semaphore::new(READ_AHEAD_KIB)), feed.pipe.connector);
    let mut source = connector.open(feed).await?;
    loop {
        let parcel = source.read(feed).await?;
        // A pin that stayed while the source waits would hold back every deletion.
        feed.session.look_anew();
        let is_caught_up = parcel.is_none();
        let size = parcel.as_ref().map_or(0, |parcel| parcel.bytes >> 10).clamp(LEAST_KIB, READ_AHEAD_KIB);
        let place = room.clone().acquire_many_owned(size as u32).await.ok();
        let event = parcel.map_or(Event::CaughtUp, |parcel| Event::Parcel(Box::new(parcel)));
        let lag = feed.shared.lock().lag;
        if sender.send((event, lag, place)).is_err() || is_caught_up && feed.is_once {
            return Ok(());
        }
        match is_caught_up {
            true => tokio::time::sleep(source.rest()).await,
            // The runner has been woken on this thread, and would wait there for the next parcel's decoding.
            false => tokio::task::yield_now().await,
        }
    }
}
