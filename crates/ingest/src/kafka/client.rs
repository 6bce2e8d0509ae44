//! What librdkafka tells of a connection on the side, and its errors in our words.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use vatn_base::{Error, Result};

use super::connection::Connection;

/// For each request to a broker.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);
/// With no broker in reach, the time in which another of a name's addresses may still answer.
const GRACE: Duration = Duration::from_millis(1500);
/// Brokers before Kafka 2.8 give this for every topic.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub(super) struct Watch {
    pub brokers: String,
    pub topic: String,
    /// How many lines the library has logged. A poll that meets one looks like a poll that finds nothing.
    logged: AtomicU64,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    topic_id: Option<String>,
    trouble: Option<(Code, String)>,
    down_since: Option<Instant>,
    undelivered: Option<KafkaError>,
}

impl ClientContext for Watch {
    fn log(&self, level: RDKafkaLogLevel, _facility: &str, line: &str) {
        self.logged.fetch_add(1, Ordering::Relaxed);
        let ids = line
            .split_once(" changed id from ")
            .filter(|(start, _)| start.rsplit(' ').next() == Some(&self.topic));
        match ids.and_then(|(_, ids)| ids.split_once(" to ")) {
            Some((_, id)) if id != NO_ID => self.heard.lock().topic_id = Some(id.to_owned()),
            _ if matches!(level, RDKafkaLogLevel::Debug) => {}
            _ => tracing::debug!(topic = self.topic, "{line}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut heard = self.heard.lock();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => drop(heard.down_since.get_or_insert_with(Instant::now)),
            // The library looks for the group's coordinator, of which a pipe needs nothing.
            None | Some(Code::PartitionEOF | Code::GroupAuthorizationFailed) => {}
            Some(code) => heard.trouble = Some((code, reason.to_owned())),
        }
    }
}

impl ConsumerContext for Watch {}

impl ProducerContext for Watch {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.heard.lock().undelivered.get_or_insert_with(|| error.clone());
        }
    }
}

impl Watch {
    pub fn client<T: FromClientConfigAndContext<Self>>(connection: &Connection) -> Result<Arc<T>> {
        let Connection { brokers, topic, config, .. } = connection;
        let watch = Self {
            brokers: brokers.clone(),
            topic: topic.clone(),
            logged: AtomicU64::new(0),
            heard: Mutex::default(),
        };
        let client = config.create_with_context(watch).map(Arc::new);
        client.map_err(|e| Error::invalid("cannot set up a client for Kafka").because(e))
    }

    pub fn logged(&self) -> u64 {
        self.logged.load(Ordering::Relaxed)
    }

    /// As of the last poll. The library logs a new id before it fetches anything under it.
    pub fn topic_id(&self) -> Option<String> {
        self.heard.lock().topic_id.clone()
    }

    pub fn check_deliveries(&self) -> Result<()> {
        let undelivered = self.heard.lock().undelivered.clone();
        undelivered.map_or(Ok(()), |error| Err(self.explain(&error)))
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        self.explain_code(error.rdkafka_error_code().unwrap_or(Code::Fail))
    }

    /// Whatever may mend without a change to the pipe is `Unavailable`, and so is tried again.
    pub fn explain_code(&self, code: Code) -> Error {
        let (Self { brokers, topic, .. }, trouble) = (self, self.heard.lock().trouble.clone());
        match code {
            Code::UnknownTopicOrPartition | Code::UnknownTopic => {
                return Error::unavailable(format!("there is no topic {topic} at {brokers}"))
                    .with_hint("check its name, or create it");
            }
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                return Error::unavailable(format!("Kafka does not let this user at the topic {topic}"))
                    .because(code);
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                return Error::limit(format!("a message is too large for the topic {topic}"))
                    .with_hint("raise 'kafka.message.max.bytes', and the topic's max.message.bytes");
            }
            Code::InvalidRecord => {
                return Error::invalid(format!("the topic {topic} refuses a message"))
                    .with_hint("a compacted topic needs keys: set 'key'");
            }
            _ => {}
        }
        let (message, hint) = match &trouble {
            Some((Code::Authentication | Code::SaslAuthenticationFailed, _)) => {
                ("cannot sign in to Kafka", "check username, password and sasl_mechanism")
            }
            Some((Code::SSL, _)) => {
                ("cannot set up TLS with Kafka", "check tls_ca, tls_certificate and security_protocol")
            }
            _ => (
                "cannot reach Kafka",
                "check brokers and security_protocol, and that the brokers are running",
            ),
        };
        let cause = trouble.map_or_else(|| code.to_string(), |(_, reason)| reason);
        Error::unavailable(format!("{message} at {brokers}")).because(cause).with_hint(hint)
    }
}

/// The topic's partitions, as a broker has them now.
pub(super) fn partitions(client: &Client<Watch>) -> Result<Vec<i32>, Code> {
    let metadata = client.fetch_metadata(Some(&client.context().topic), PATIENCE).map_err(code)?;
    let topic = metadata.topics().first().ok_or(Code::UnknownTopic)?;
    match topic.error() {
        Some(error) => Err(error.into()),
        None if topic.partitions().is_empty() => Err(Code::LeaderNotAvailable),
        None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
    }
}

pub(super) fn code(error: KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Requests on a thread of their own. The library's calls block, and tell why they fail only to one who polls.
pub(super) struct Errand<T>(Option<JoinHandle<Result<T, Code>>>);

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: impl FnOnce() -> Result<T, Code> + Send + 'static) -> Result<Self> {
        spawn(work).map(|thread| Self(Some(thread)))
    }

    /// The answer once it has come, or an error once no broker has been in reach for a while.
    pub fn answer(&mut self, watch: &Watch) -> Result<Option<T>> {
        let Some(thread) = self.0.take_if(|thread| thread.is_finished()) else {
            let is_down = watch.heard.lock().down_since.is_some_and(|since| since.elapsed() > GRACE);
            return if is_down { Err(watch.explain_code(Code::AllBrokersDown)) } else { Ok(None) };
        };
        let answer = thread.join().map_err(|_| Error::internal("a request to Kafka hit a fault"))?;
        let answer = answer.map_err(|code| watch.explain_code(code))?;
        let mut heard = watch.heard.lock();
        (heard.down_since, heard.trouble) = (None, None);
        Ok(Some(answer))
    }

    pub fn wait(mut self, watch: &Watch, mut poll: impl FnMut(Duration)) -> Result<T> {
        loop {
            poll(Duration::from_millis(2));
            if let Some(answer) = self.answer(watch)? {
                return Ok(answer);
            }
        }
    }
}

pub(super) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name("kafka".to_owned()).spawn(work);
    thread.map_err(|e| Error::unavailable("cannot start a thread for Kafka").because(e))
}

/// Runs work that blocks. Unlike one of the runtime's own threads, this does not hold up the process's end.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, answer) = tokio::sync::oneshot::channel();
    spawn(move || drop(sender.send(work())))?;
    answer.await.map_err(|_| Error::internal("a request to Kafka hit a fault"))?
}
