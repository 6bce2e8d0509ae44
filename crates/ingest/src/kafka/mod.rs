//! Pipes from and to Kafka.
//!
//! Partitions are assigned by hand, and their offsets are positions in the lake. No consumer group is joined
//! or committed to: the pipe's lease decides who reads.

mod client;
mod connection;
mod consumer;
mod offsets;
mod options;
mod outbox;
mod publish;
mod reader;
mod source;

pub(crate) use options::Options;
pub(crate) use publish::IntoKafka;
pub(crate) use source::FromKafka;
