//! Pipes from and to librdkafka's mock of a broker, in this process. A real one is in the interop suites.

mod avro;
mod changes;
mod plain;
mod publish;
mod vendors;

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tempfile::TempDir;
use vatn_engine::{Lake, Session};

use crate::embedded;

const TOPIC: &str = "events";
const MOMENT: Duration = Duration::from_millis(2);

/// A lake, and a broker with one topic.
struct Rig {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
    lake: Lake,
    session: Session,
    _folder: TempDir,
}

impl Rig {
    async fn new(partitions: i32) -> Self {
        let (cluster, folder) = (MockCluster::new(1).unwrap(), tempfile::tempdir().unwrap());
        cluster.create_topic(TOPIC, partitions, 1).unwrap();
        let producer =
            ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        let (lake, session) = embedded::open(folder.path(), 1, None).await;
        Self { producer, cluster, lake, session, _folder: folder }
    }

    fn send_record(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    /// To the first partition.
    fn send_keyed(&self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.send_record(BaseRecord { key, payload: value, ..BaseRecord::to(TOPIC).partition(0) });
    }

    fn send(&self, value: impl ToString) {
        self.send_keyed(None, Some(value.to_string().as_bytes()));
    }

    /// The rows of the last statement. `$KAFKA` stands for the options that name the topic.
    async fn try_sql(&mut self, script: &str) -> vatn_base::Result<Vec<String>> {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(MOMENT);
        }
        let topic = format!("'brokers' = '{}', 'topic' = '{TOPIC}'", self.cluster.bootstrap_servers());
        let mut rows = Vec::new();
        for statement in script.replace("$KAFKA", &topic).split(';') {
            rows = embedded::try_rows(&mut self.session, statement).await?;
        }
        Ok(rows)
    }

    async fn sql(&mut self, script: &str) -> Vec<String> {
        self.try_sql(script).await.unwrap_or_else(|error| panic!("{script}\n{error}"))
    }

    async fn fails(&mut self, script: &str, parts: &[&str]) {
        let error = self.try_sql(script).await.expect_err(script).to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "expected {parts:?} in:\n{error}");
    }

    /// Asserts that the rejects of `t` are at these offsets, for reasons that hold these words.
    async fn assert_rejects(&mut self, expected: &[(i64, &str)]) {
        let rejects = self.sql("SELECT place || ':', column_name, reason FROM t_rejects").await;
        assert_eq!(rejects.len(), expected.len(), "{rejects:#?}");
        for (offset, words) in expected {
            let is_at =
                |reject: &str| [':', ','].iter().any(|end| reject.contains(&format!("offset {offset}{end}")));
            assert!(
                rejects.iter().any(|reject| is_at(reject) && reject.contains(words)),
                "no {words} at {offset} in {rejects:#?}"
            );
        }
    }

    /// The first partition's messages, each as its key and value.
    fn messages(&self) -> Vec<String> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers()).set("group.id", "test");
        config
            .set("enable.partition.eof", "true")
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "1");
        let (consumer, mut start): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
        start.add_partition_offset(TOPIC, 0, Offset::Offset(0)).unwrap();
        consumer.assign(&start).unwrap();
        let text = |bytes: Option<&[u8]>| {
            bytes.map_or("-".into(), |bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        let messages =
            consumer.iter().take_while(|message| !matches!(message, Err(KafkaError::PartitionEOF(_))));
        messages
            .map(Result::unwrap)
            .map(|message| format!("{} {}", text(message.key()), text(message.payload())))
            .collect()
    }
}
