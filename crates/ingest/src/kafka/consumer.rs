//! A client that reads one topic, and what it can find out about that topic.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use vatn_base::Result;

use super::client::{Errand, PATIENCE, Watch, code, partitions};
use super::connection::Connection;

/// For each partition, from its oldest offset to that of its first open transaction, or else its end.
pub(super) type Extents = BTreeMap<i32, Range<i64>>;

#[derive(Clone)]
pub(super) struct Consumer(pub Arc<BaseConsumer<Watch>>);

impl Consumer {
    pub fn new(connection: &Connection) -> Result<Self> {
        Watch::client(connection).map(Self)
    }

    pub fn watch(&self) -> &Watch {
        self.0.context()
    }

    pub fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList, Code> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.watch().topic, partition, offset).map_err(code)?;
        }
        Ok(list)
    }

    /// Each partition's first offset at or after a time, which may also be its beginning or end.
    pub fn offsets_at(&self, partitions: &[i32], time: Offset) -> Result<BTreeMap<i32, i64>, Code> {
        let asked = self.list(partitions.iter().map(|partition| (*partition, time)))?;
        let mut offsets = BTreeMap::new();
        for found in self.0.offsets_for_times(asked, PATIENCE).map_err(code)?.elements() {
            found.error().map_err(code)?;
            if let Offset::Offset(offset) = found.offset() {
                offsets.insert(found.partition(), offset);
            }
        }
        Ok(offsets)
    }

    pub fn survey(&self) -> Result<Errand<Extents>> {
        let own = self.clone();
        Errand::start(move || {
            let partitions = partitions(own.0.client())?;
            let (starts, ends) =
                (own.offsets_at(&partitions, Offset::Beginning)?, own.offsets_at(&partitions, Offset::End)?);
            let extent = |partition| Some((partition, *starts.get(&partition)?..*ends.get(&partition)?));
            partitions.into_iter().map(extent).collect::<Option<_>>().ok_or(Code::LeaderNotAvailable)
        })
    }

    /// Waits for an errand, and hears all that was logged on it. Any message that comes meanwhile is lost.
    pub fn wait<T: Send + 'static>(&self, errand: Errand<T>) -> Result<T> {
        let answer = errand.wait(self.watch(), |time| drop(self.0.poll(time)))?;
        loop {
            let logged = self.watch().logged();
            if self.0.poll(Duration::ZERO).is_none() && logged == self.watch().logged() {
                return Ok(answer);
            }
        }
    }
}
