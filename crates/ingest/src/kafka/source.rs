//! `CREATE PIPE … FROM KAFKA`.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::mpsc;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Running, counted};

use super::Options;
use super::client::blocking;
use super::connection::{self, Connection, Role};
use super::consumer::Consumer;
use super::offsets::{Guard, Offsets, Start};
use super::reader::{Reader, Run};
use crate::events::{Decoder, Settings};
use crate::pipe::{Advance, Connector, Feed, Parcel, Positions, Source};
use crate::rejects::Rejected;

pub(crate) struct FromKafka;

/// All that the options say. Making it reaches no broker.
struct Plan {
    connection: Connection,
    decoder: Decoder,
    start: Start,
}

impl Plan {
    async fn of(feed: &mut Feed) -> Result<Self> {
        let given = feed.options.clone();
        let mut options = Options::new(&given);
        let (mut connection, settings) =
            (Connection::take(&mut options, Role::Reads)?, Settings::take(&mut options)?);
        let start = Start::parse(options.take("start").unwrap_or("earliest"), feed)?;
        options.finish()?;
        let authority = connection.load_certificates(feed).await?;
        let decoder = Decoder::new(settings, &connection.topic, feed, authority.as_deref())?;
        Ok(Self { connection, decoder, start })
    }
}

impl Connector for FromKafka {
    fn word(&self) -> &'static str {
        "KAFKA"
    }

    fn dataset(&self, _: &str, options: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
        connection::topic_in(options)
    }

    fn secrets(&self) -> &'static [&'static str] {
        connection::SECRETS
    }

    fn addresses(&self) -> &'static [&'static str] {
        connection::ADDRESSES
    }

    fn fixed(&self) -> &'static [&'static str] {
        &["topic"]
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(async move { Plan::of(feed).await.map(drop) })
    }

    fn probe<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Option<String>> {
        Box::pin(async move {
            let Plan { connection, .. } = Plan::of(feed).await?;
            let topic = connection.topic.clone();
            let extents = blocking(move || {
                let consumer = Consumer::new(&connection)?;
                consumer.wait(consumer.survey()?)
            });
            let partitions = counted(extents.await?.len() as u64, "partition");
            Ok(Some(format!("the topic {topic} has {partitions}")))
        })
    }

    fn start<'a>(&'a self, feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            let Plan { connection, start, .. } = Plan::of(feed).await?;
            // The topic need not exist yet, as those of a connector that is still to be started do not.
            let start = match to.map_or(Ok(start), |to| Start::parse(to, feed))? {
                Start::Earliest => return Ok(Positions::new()),
                start => start,
            };
            let offsets = Offsets::of(&feed.positions)?;
            let moved = blocking(move || offsets.moved_to(start, &Consumer::new(&connection)?)).await?;
            Ok(moved.since(&Offsets::default()))
        })
    }

    fn open<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async move {
            let Plan { connection, decoder, .. } = Plan::of(feed).await?;
            let guard = Guard { topic: connection.topic.clone(), pipe: feed.pipe.object.name.clone() };
            let (offsets, is_once, wants_headers) =
                (Offsets::of(&feed.positions)?, feed.is_once, decoder.wants_headers());
            let runs = blocking(move || {
                Reader::open(Consumer::new(&connection)?, guard, offsets.clone(), is_once, wants_headers)?
                    .start(offsets)
            });
            Ok(Box::new(Topic { runs: runs.await?, decoder, ready: VecDeque::new() }) as Box<dyn Source>)
        })
    }

    fn replay<'a>(&'a self, feed: &'a mut Feed, rejects: Vec<Rejected>) -> Running<'a, Vec<Parcel>> {
        Box::pin(async move { Plan::of(feed).await?.decoder.replay(rejects, feed).await })
    }
}

struct Topic {
    runs: mpsc::Receiver<Result<Option<Run>>>,
    decoder: Decoder,
    ready: VecDeque<Parcel>,
}

impl Source for Topic {
    fn read<'a>(&'a mut self, feed: &'a mut Feed) -> Running<'a, Option<Parcel>> {
        Box::pin(async move {
            while self.ready.is_empty() {
                let next = self
                    .runs
                    .recv()
                    .await
                    .ok_or_else(|| Error::internal("reading from Kafka hit a fault"))?;
                let Some(Run { messages, positions, lag, partitions }) = next? else { break };
                feed.report_lag(lag);
                self.ready = match (messages.is_empty(), positions.is_empty()) {
                    (true, true) if feed.is_once => continue,
                    (true, true) => break,
                    (true, false) => [Parcel::default()].into(),
                    (false, _) => self.decoder.decode(messages, partitions == 1, feed).await?.into(),
                };
                if let Some(last) = self.ready.back_mut() {
                    last.positions.extend(positions.into_iter().map(|(key, value)| Advance::to(key, value)));
                }
            }
            Ok(self.ready.pop_front())
        })
    }

    /// It waits while it reads.
    fn rest(&self) -> Duration {
        Duration::ZERO
    }
}
