//! The thread that polls a topic, and hands its messages on in runs.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message as _, Offset};
use tokio::sync::mpsc;
use vatn_base::{Error, Result};

use super::client::{Errand, code, spawn};
use super::consumer::{Consumer, Extents};
use super::offsets::{Guard, Offsets};
use crate::events::{Message, Messages};
use crate::pipe::Positions;

/// A run ends at the first of these three.
const RUN_MESSAGES: usize = 16_384;
const RUN_BYTES: usize = 2 << 20;
const RUN_TIME: Duration = Duration::from_millis(100);
/// How often the brokers are asked for new partitions, and for the ends that give the lag.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Run {
    pub messages: Messages,
    /// Those that have changed.
    pub positions: Positions,
    pub lag: u64,
    pub partitions: usize,
}

pub(super) struct Reader {
    consumer: Consumer,
    guard: Guard,
    /// Whether to read only as far as the topic went at the start.
    is_once: bool,
    wants_headers: bool,
    offsets: Offsets,
    extents: Extents,
    /// Partitions that have nothing more to read. Their last offsets may be those of aborted messages.
    at_end: BTreeSet<i32>,
    survey: Option<Errand<Extents>>,
    surveyed: Instant,
}

impl Reader {
    /// Blocks until the brokers have answered, and the offsets are known to be good.
    pub fn open(
        consumer: Consumer,
        guard: Guard,
        mut offsets: Offsets,
        is_once: bool,
        wants_headers: bool,
    ) -> Result<Self> {
        let extents = consumer.wait(consumer.survey()?)?;
        guard.check_id(&mut offsets, consumer.watch().topic_id())?;
        // A partition that has come since the start is read from its very first message.
        let is_fresh = offsets.next.is_empty();
        for (partition, extent) in &extents {
            offsets.next.entry(*partition).or_insert(if is_fresh { extent.start } else { 0 });
        }
        guard.check_extents(&offsets, &extents)?;
        let (at_end, surveyed) = (BTreeSet::new(), Instant::now());
        let mut reader = Self {
            consumer,
            guard,
            is_once,
            wants_headers,
            offsets,
            extents,
            at_end,
            survey: None,
            surveyed,
        };
        if is_once {
            reader.at_end = reader
                .offsets
                .next
                .iter()
                .filter(|(one, next)| **next >= reader.end(**one))
                .map(|(one, _)| *one)
                .collect();
        }
        reader.assign(
            reader.extents.keys().copied().filter(|partition| !reader.at_end.contains(partition)).collect(),
        )?;
        Ok(reader)
    }

    /// Reads until the runs are no longer wanted. They end with `None` if it reads once, or with an error.
    pub fn start(mut self, mut told: Offsets) -> Result<mpsc::Receiver<Result<Option<Run>>>> {
        let (sender, runs) = mpsc::channel(1);
        let (mut room, mut told_lag) = (Messages::default(), None);
        spawn(move || {
            while !sender.is_closed() {
                let mut messages = std::mem::take(&mut room);
                if let Err(error) = self.gather(&mut messages) {
                    return drop(sender.blocking_send(Err(error)));
                }
                let (positions, lag) = (self.offsets.since(&told), self.lag());
                if told_lag.replace(lag) != Some(lag) || !positions.is_empty() {
                    (room, told) = (Messages::like(&messages), self.offsets.clone());
                    let run = Run { messages, positions, lag, partitions: self.extents.len() };
                    drop(sender.blocking_send(Ok(Some(run))));
                }
                if self.is_done() {
                    return drop(sender.blocking_send(Ok(None)));
                }
            }
        })?;
        Ok(runs)
    }

    fn end(&self, partition: i32) -> i64 {
        self.extents.get(&partition).map_or(0, |extent| extent.end)
    }

    fn is_done(&self) -> bool {
        self.is_once && self.at_end.len() == self.extents.len()
    }

    fn lag(&self) -> u64 {
        let behind = self.offsets.next.iter().filter(|(partition, _)| !self.at_end.contains(partition));
        behind.map(|(partition, next)| (self.end(*partition) - next).max(0) as u64).sum()
    }

    fn assign(&self, partitions: Vec<i32>) -> Result<()> {
        let offsets = partitions
            .into_iter()
            .map(|partition| (partition, Offset::Offset(self.offsets.next[&partition])));
        let assigned = self
            .consumer
            .list(offsets)
            .and_then(|list| self.consumer.0.incremental_assign(&list).map_err(code));
        assigned.map_err(|code| self.consumer.watch().explain_code(code))
    }

    fn reach_end(&mut self, partition: i32) {
        if self.at_end.insert(partition)
            && self.is_once
            && let Ok(list) = self.consumer.list([(partition, Offset::Invalid)])
        {
            // If it goes on fetching, its messages are passed over.
            self.consumer.0.pause(&list).ok();
        }
    }

    fn gather(&mut self, messages: &mut Messages) -> Result<()> {
        let (consumer, deadline) = (self.consumer.clone(), Instant::now() + RUN_TIME);
        // Messages come in stretches of one partition, so it is looked up once for each.
        let (mut current, mut next, mut end) = (None, 0, 0);
        while messages.len() < RUN_MESSAGES && messages.bytes() < RUN_BYTES && !self.is_done() {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            // The library rounds a wait down to whole milliseconds.
            let message = match consumer.0.poll(left.max(Duration::from_millis(1))) {
                None => continue,
                Some(Ok(message)) => message,
                Some(Err(error)) => {
                    self.offsets.next.extend(current.take().map(|partition| (partition, next)));
                    self.handle(&error)?;
                    continue;
                }
            };
            let (partition, offset) = (message.partition(), message.offset());
            if current != Some(partition) {
                self.offsets.next.extend(current.replace(partition).map(|partition| (partition, next)));
                next = self.offsets.next.get(&partition).copied().unwrap_or(0);
                end = if self.is_once { self.end(partition) } else { i64::MAX };
                if !self.is_once {
                    self.at_end.remove(&partition);
                }
            }
            if (next..end).contains(&offset) {
                self.take(&message, messages);
                next = offset + 1;
            }
            if offset + 1 >= end {
                self.reach_end(partition);
            }
        }
        self.offsets.next.extend(current.map(|partition| (partition, next)));
        self.guard.check_id(&mut self.offsets, consumer.watch().topic_id())?;
        self.pass_markers();
        self.follow_survey()
    }

    fn take(&self, message: &BorrowedMessage<'_>, messages: &mut Messages) {
        messages.push(Message {
            partition: message.partition(),
            offset: message.offset(),
            timestamp_ms: message.timestamp().to_millis(),
            key: message.key(),
            value: message.payload(),
        });
        let Some(headers) = self.wants_headers.then(|| message.headers()).flatten() else { return };
        for index in 0..headers.count() {
            // The library panics at a name that is not UTF-8.
            let header = catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
            messages.push_header(
                header.as_ref().map(|header| header.key),
                header.as_ref().and_then(|header| header.value),
            );
        }
    }

    /// The ends of transactions have offsets too. The library passes over them, and so must the positions, or
    /// retention would seem to have taken something.
    fn pass_markers(&mut self) {
        let Ok(reached) = self.consumer.0.position() else { return };
        for one in reached.elements() {
            let end = if self.is_once { self.end(one.partition()) } else { i64::MAX };
            if let (Offset::Offset(offset), Some(next)) =
                (one.offset(), self.offsets.next.get_mut(&one.partition()))
            {
                *next = offset.min(end).max(*next);
                if offset >= end {
                    self.reach_end(one.partition());
                }
            }
        }
    }

    fn handle(&mut self, error: &KafkaError) -> Result<()> {
        match (error, error.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(partition), _) => self.reach_end(*partition),
            (_, Some(Code::GroupAuthorizationFailed)) => {}
            // The library tries these again by itself. A survey shows whether it gets anywhere.
            (
                _,
                Some(
                    Code::AllBrokersDown
                    | Code::BrokerTransportFailure
                    | Code::OperationTimedOut
                    | Code::Resolve
                    | Code::Authentication
                    | Code::SSL,
                ),
            ) => {
                if self.survey.is_none() {
                    self.survey = Some(self.consumer.survey()?);
                }
            }
            // The library goes on past a batch that it cannot unpack, which a pipe must not. For an offset that is
            // out of range, opening again tells why.
            _ => {
                return Err(
                    Error::unavailable(format!("cannot read the topic {}", self.guard.topic)).because(error)
                );
            }
        }
        Ok(())
    }

    fn follow_survey(&mut self) -> Result<()> {
        let Some(survey) = &mut self.survey else {
            if self.surveyed.elapsed() > SURVEY_INTERVAL {
                self.survey = Some(self.consumer.survey()?);
            }
            return Ok(());
        };
        let Some(extents) = survey.answer(self.consumer.watch())? else { return Ok(()) };
        (self.survey, self.surveyed) = (None, Instant::now());
        if self.is_once {
            return Ok(());
        }
        let new: Vec<_> =
            extents.keys().copied().filter(|partition| !self.extents.contains_key(partition)).collect();
        self.offsets.next.extend(new.iter().map(|partition| (*partition, 0)));
        self.extents.extend(extents);
        if new.is_empty() { Ok(()) } else { self.assign(new) }
    }
}
