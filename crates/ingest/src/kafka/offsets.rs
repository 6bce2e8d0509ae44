//! Where a pipe stands in its topic: how it comes to start there, and whether it still can.

use std::collections::BTreeMap;

use rdkafka::Offset;
use vatn_base::{Error, Result, quote_name};

use super::client::Errand;
use super::consumer::{Consumer, Extents};
use crate::pipe::{Feed, Positions};

/// A topic that is deleted and created again has another id, and its offsets mean other messages.
const TOPIC_ID: &str = "topic_id";
const PARTITION: &str = "partition ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Start {
    Earliest,
    Latest,
    Time(i64),
    /// Partitions that are not named stay where they are.
    Offsets(BTreeMap<i32, Offset>),
}

impl Start {
    pub fn parse(text: &str, feed: &mut Feed) -> Result<Self> {
        let offset = |word: &str| match &*word.trim().to_ascii_lowercase() {
            "earliest" => Some(Offset::Beginning),
            "latest" => Some(Offset::End),
            number => number.parse().ok().map(Offset::Offset),
        };
        let entry = |entry: &str| {
            entry.split_once(':').and_then(|(partition, at)| partition.trim().parse().ok().zip(offset(at)))
        };
        Ok(match (offset(text), text.split(',').map(entry).collect()) {
            (Some(Offset::Beginning), _) => Self::Earliest,
            (Some(Offset::End), _) => Self::Latest,
            (_, Some(offsets)) => Self::Offsets(offsets),
            (number, None) => match feed.session().time_of_text(text).ok().filter(|_| number.is_none()) {
                Some(time_ms) => Self::Time(time_ms.max(0)),
                None => {
                    return Err(Error::invalid(format!("a Kafka pipe cannot start at {text:?}")).with_hint(
                        "give 'earliest', 'latest', a time such as '2025-01-01 00:00:00', or partitions and offsets such as '0:12,1:40'",
                    ));
                }
            },
        })
    }
}

/// With no offsets, the pipe will start at whatever is earliest when it first runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Offsets {
    pub topic_id: Option<String>,
    /// For each partition, the first offset that has not been read.
    pub next: BTreeMap<i32, i64>,
}

impl Offsets {
    pub fn of(positions: &Positions) -> Result<Self> {
        let mut offsets = Self { topic_id: positions.get(TOPIC_ID).cloned(), next: BTreeMap::new() };
        for (partition, offset) in
            positions.iter().filter_map(|(key, offset)| Some((key.strip_prefix(PARTITION)?, offset)))
        {
            let entry = partition.parse::<i32>().ok().zip(offset.parse::<i64>().ok());
            offsets.next.extend([entry.ok_or_else(|| {
                Error::corrupt(format!("the offset of partition {partition} is {offset:?}"))
            })?]);
        }
        Ok(offsets)
    }

    /// The positions that differ from `before`.
    pub fn since(&self, before: &Self) -> Positions {
        let id = self
            .topic_id
            .clone()
            .filter(|_| self.topic_id != before.topic_id)
            .map(|id| (TOPIC_ID.to_owned(), id));
        let moved = self.next.iter().filter(|(partition, offset)| before.next.get(partition) != Some(offset));
        moved
            .map(|(partition, offset)| (format!("{PARTITION}{partition}"), offset.to_string()))
            .chain(id)
            .collect()
    }

    /// Asks the brokers where a start is now.
    pub fn moved_to(self, start: Start, consumer: &Consumer) -> Result<Self> {
        let (extents, topic) = (consumer.wait(consumer.survey()?)?, &consumer.watch().topic);
        let topic_id = consumer.watch().topic_id();
        let each = |pick: &dyn Fn(i32, &std::ops::Range<i64>) -> i64| -> BTreeMap<_, _> {
            extents.iter().map(|(partition, extent)| (*partition, pick(*partition, extent))).collect()
        };
        let next = match start {
            Start::Earliest => each(&|_, extent| extent.start),
            Start::Latest => each(&|_, extent| extent.end),
            Start::Time(time_ms) => {
                let (own, partitions): (_, Vec<_>) = (consumer.clone(), extents.keys().copied().collect());
                let found = consumer
                    .wait(Errand::start(move || own.offsets_at(&partitions, Offset::Offset(time_ms)))?)?;
                each(&|partition, extent| found.get(&partition).copied().unwrap_or(extent.end))
            }
            Start::Offsets(given) => {
                let kept = if self.topic_id == topic_id { self.next } else { BTreeMap::new() };
                let mut next =
                    each(&|partition, extent| kept.get(&partition).copied().unwrap_or(extent.start));
                for (partition, offset) in given {
                    let lacking =
                        || Error::invalid(format!("the topic {topic} has no partition {partition}"));
                    let extent = extents.get(&partition).ok_or_else(lacking)?;
                    let offset = match offset {
                        Offset::Offset(offset) if (extent.start..=extent.end).contains(&offset) => offset,
                        Offset::Offset(offset) => {
                            return Err(Error::invalid(format!(
                                "partition {partition} of {topic} has no offset {offset}"
                            ))
                            .with_hint(format!("give one from {} to {}", extent.start, extent.end)));
                        }
                        Offset::Beginning => extent.start,
                        _ => extent.end,
                    };
                    next.insert(partition, offset);
                }
                next
            }
        };
        Ok(Self { topic_id, next })
    }
}

/// Stops a pipe whose offsets no longer lead to the messages that come next.
pub(super) struct Guard {
    pub topic: String,
    pub pipe: String,
}

impl Guard {
    fn reset(&self, to: &str) -> String {
        let pipe = quote_name(&self.pipe);
        format!("ALTER PIPE {pipe} RESET TO {to}, and then ALTER PIPE {pipe} RESUME")
    }

    fn recreated(&self, cause: String) -> Error {
        Error::invalid(format!("the topic {} has been recreated, or is another cluster's", self.topic))
            .because(cause)
            .with_hint(format!("to read it from its start, run {}", self.reset("EARLIEST")))
    }

    /// Takes note of the topic's id, unless another is known.
    pub fn check_id(&self, offsets: &mut Offsets, id: Option<String>) -> Result<()> {
        match (&offsets.topic_id, id) {
            (Some(known), Some(id)) if *known != id => {
                return Err(self.recreated(format!("its id was {known}, and is now {id}")));
            }
            (None, id) => offsets.topic_id = id,
            _ => {}
        }
        Ok(())
    }

    pub fn check_extents(&self, offsets: &Offsets, extents: &Extents) -> Result<()> {
        let (mut gaps, mut partitions) = (Vec::new(), Vec::new());
        for (partition, &next) in &offsets.next {
            match extents.get(partition) {
                // It is this very topic, so the broker that answered has yet to hear of the partition.
                None if offsets.topic_id.is_some() => {
                    return Err(Error::unavailable(format!(
                        "a broker does not know partition {partition} of {}",
                        self.topic
                    )));
                }
                None => return Err(self.recreated(format!("it no longer has partition {partition}"))),
                Some(extent) if next > extent.end => {
                    let cause = format!(
                        "partition {partition} ends at offset {}, and the pipe has read up to {next}",
                        extent.end
                    );
                    return Err(match offsets.topic_id {
                        None => self.recreated(cause),
                        Some(_) => Error::invalid(format!(
                            "the topic {} has lost messages that the pipe has read",
                            self.topic
                        ))
                        .because(cause)
                        .with_hint(format!(
                            "to go on from its end, run {}",
                            self.reset(&format!("OFFSETS '{partition}:{}'", extent.end))
                        )),
                    });
                }
                Some(extent) if next < extent.start => {
                    gaps.push(format!("offsets {next} to {} of partition {partition}", extent.start - 1));
                    partitions.push(format!("{partition}:earliest"));
                }
                Some(_) => {}
            }
        }
        if gaps.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "messages of the topic {} were lost to retention before the pipe read them",
            self.topic
        ))
        .because(format!("{} are gone", gaps.join(", and ")))
        .with_hint(format!(
            "to go on without them, run {}",
            self.reset(&format!("OFFSETS '{}'", partitions.join(",")))
        )))
    }
}
