//! Calls to a metastore: its connections, when a call is sent again, and what its failure means.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::codec::Framed;
use vatn_base::{Ambient, Error, ErrorKind, Result};
use vatn_table::rest::Identifier;

use super::settings::Settings;
use crate::hive::thrift::{
    ApplicationException, Codec, Exception, Fields, GetTableRequest, Message, MessageKind, Table, Wire,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 128 << 20;
const LONGEST_MESSAGE: usize = 500;
/// How often a call that changes nothing is sent again.
const RETRIES: u32 = 2;
/// Without this capability Hive 3 does not show an insert-only ACID table, which could then not be refused by name.
const INSERT_ONLY_TABLES: i32 = 2;

/// How a call ended, if not with its result.
pub(super) enum Failure {
    /// The metastore never had the call.
    NotSent(Error),
    /// It may have carried the call out, or may do so yet.
    Unanswered(Error),
    /// It has no call of that name.
    Unknown(&'static str),
    /// An exception by its number in the call's declaration, or 0 for one that is not declared, and its message.
    Thrown(i16, String),
}

impl Failure {
    /// `kinds` says what the call's exceptions mean. Any other is the metastore's own fault.
    pub(super) fn into_error(self, kinds: &[(i16, ErrorKind)]) -> Error {
        match self {
            Self::NotSent(error) | Self::Unanswered(error) => error,
            Self::Unknown(name) => Error::unsupported(format!("the metastore does not have the call {name}")),
            Self::Thrown(number, message) => {
                let kind = kinds.iter().find(|(known, _)| *known == number).map(|(_, kind)| *kind);
                let said: String =
                    message.lines().next().unwrap_or_default().chars().take(LONGEST_MESSAGE).collect();
                Error::new(kind.unwrap_or(ErrorKind::Unavailable), format!("the metastore says: {said}"))
            }
        }
    }

    /// The same for a change. Hive throws its `MetaException` even after it has committed.
    pub(super) fn into_outcome(self, kinds: &[(i16, ErrorKind)]) -> Error {
        let is_refusal = match &self {
            Self::NotSent(_) | Self::Unknown(_) => true,
            Self::Unanswered(_) => false,
            Self::Thrown(number, _) => kinds.iter().any(|(known, _)| known == number),
        };
        let error = self.into_error(kinds);
        if is_refusal { error } else { error.with_kind(ErrorKind::CommitUnknown) }
    }
}

struct Connection {
    stream: Framed<TcpStream, Codec>,
    sequence: i32,
}

impl Connection {
    async fn exchange(&mut self, name: &str, body: Fields) -> Result<Message> {
        self.sequence = self.sequence.wrapping_add(1);
        let call = Message { kind: MessageKind::Call, name: name.to_owned(), sequence: self.sequence, body };
        self.stream.send(call).await.map_err(Codec::error)?;
        let answer = self.stream.next().await.ok_or_else(|| {
            Error::unavailable("it closed the connection").with_hint(
                "one that wants Kerberos, TLS or framed messages does so, and none of these is supported",
            )
        })?;
        let answer = answer.map_err(Codec::error)?;
        let is_answer = matches!(answer.kind, MessageKind::Reply | MessageKind::Exception);
        if !is_answer || answer.name != name || answer.sequence != self.sequence {
            return Err(Error::corrupt(format!("what it sent is no answer to {name}")));
        }
        Ok(answer)
    }
}

/// The result in an answer.
fn outcome(name: &'static str, answer: Message) -> Result<Fields, Failure> {
    if answer.kind == MessageKind::Exception {
        let exception = ApplicationException::of(&answer.body).map_err(Failure::Unanswered)?;
        return Err(match exception.code {
            ApplicationException::UNKNOWN_METHOD => Failure::Unknown(name),
            _ => Failure::Thrown(0, exception.message),
        });
    }
    let Some(number) = answer.body.numbers().find(|number| *number != 0) else { return Ok(answer.body) };
    let exception: Exception = answer.body.need(number).map_err(Failure::Unanswered)?;
    Err(Failure::Thrown(number, exception.message))
}

pub(super) struct Client {
    pub(super) settings: Settings,
    pub(super) ambient: Ambient,
    /// Whether it has been seen to compare metadata files, which a commit with no lock rests on.
    pub(super) compares: AtomicBool,
    /// A connection is put back only after a whole answer, so a cancelled call leaves none half used.
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    /// The address to try first.
    preferred: AtomicUsize,
}

impl Client {
    pub(super) fn new(settings: Settings, ambient: Ambient) -> Self {
        let turns = Semaphore::new(settings.connections);
        Self {
            settings,
            ambient,
            compares: AtomicBool::new(false),
            idle: Mutex::default(),
            turns,
            preferred: AtomicUsize::new(0),
        }
    }

    fn unreachable(&self, error: Error) -> Error {
        error.context(format!("no answer from the metastore of the catalog {}", self.settings.name))
    }

    async fn connect_to(&self, address: &str) -> Result<Connection> {
        let socket = TcpStream::connect(address).await.map_err(Codec::error)?;
        socket.set_nodelay(true).map_err(Codec::error)?;
        let mut connection =
            Connection { stream: Framed::new(socket, Codec::new(LONGEST_ANSWER)), sequence: 0 };
        if let Some(user) = &self.settings.user {
            // The metastore then makes folders as this user.
            let arguments = Fields::new().with_text(1, user).with(2, &Vec::<String>::new());
            let answer = connection.exchange("set_ugi", arguments).await?;
            outcome("set_ugi", answer).map_err(|failure| failure.into_error(&[]))?;
        }
        Ok(connection)
    }

    async fn connect(&self) -> Result<Connection> {
        let (addresses, first) = (&self.settings.addresses, self.preferred.load(Ordering::Relaxed));
        let mut failure = Error::unavailable(format!(
            "cannot connect to the metastore of the catalog {}",
            self.settings.name
        ));
        for step in 0..addresses.len() {
            let index = first.wrapping_add(step) % addresses.len();
            let address = &addresses[index];
            failure = match timeout(CONNECT_TIMEOUT, self.connect_to(address)).await {
                Ok(Ok(connection)) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => {
                    return Err(self.unreachable(error));
                }
                Ok(Err(error)) => failure.because(format!("{address}: {}", error.message())),
                Err(_) => failure.because(format!("{address}: timed out")),
            };
        }
        Err(failure.with_hint("check its uri, and that it is running"))
    }

    /// Sends a call once. The result is field 0 of what it returns.
    pub(super) async fn call(&self, name: &'static str, arguments: Fields) -> Result<Fields, Failure> {
        let _turn = self.turns.acquire().await;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await.map_err(Failure::NotSent)?,
        };
        let patience = self.settings.timeout;
        let answer = timeout(patience, connection.exchange(name, arguments)).await.unwrap_or_else(|_| {
            Err(Error::unavailable(format!("{name} took over {patience:?}"))
                .with_hint("if the metastore is only slow, raise the catalog's option timeout"))
        });
        match answer {
            Ok(answer) => {
                self.idle.lock().push(connection);
                outcome(name, answer)
            }
            Err(error) => {
                // The others are likely as dead, and another server may be well.
                self.idle.lock().clear();
                self.preferred.fetch_add(1, Ordering::Relaxed);
                Err(Failure::Unanswered(self.unreachable(error)))
            }
        }
    }

    /// A call that does no harm if it is carried out twice.
    pub(super) async fn ask(&self, name: &'static str, arguments: Fields) -> Result<Fields, Failure> {
        let mut round = 0;
        loop {
            match self.call(name, arguments.clone()).await {
                Err(Failure::Unanswered(error))
                    if error.kind() == ErrorKind::Unavailable && round < RETRIES => {}
                ended => return ended,
            }
            tokio::time::sleep(self.ambient.backoff(round)).await;
            round += 1;
        }
    }

    /// The result of [`ask`](Self::ask), for a call that has no exception of its own.
    pub(super) async fn get<T: Wire>(&self, name: &'static str, arguments: Fields) -> Result<T> {
        self.ask(name, arguments).await.map_err(|failure| failure.into_error(&[]))?.need(0)
    }

    pub(super) async fn table(&self, table: &Identifier) -> Result<Option<Table>> {
        let database = table.namespace.concat();
        let request = GetTableRequest {
            database: database.clone(),
            table: table.name.clone(),
            capabilities: Some(Fields::new().with(1, &vec![INSERT_ONLY_TABLES])),
            ..GetTableRequest::default()
        };
        // Hive has the first since 2.3, and had the second until 4.0.
        let found = match self.ask("get_table_req", Fields::new().with(1, &request)).await {
            Err(Failure::Unknown(_)) => {
                let arguments = Fields::new().with(1, &database).with(2, &table.name);
                self.ask("get_table", arguments).await.map(|result| result.need::<Table>(0))
            }
            answer => {
                answer.map(|result| result.need::<Fields>(0).and_then(|result| result.need::<Table>(1)))
            }
        };
        match found {
            Ok(record) => record.map(Some),
            Err(Failure::Thrown(2, _)) => Ok(None),
            Err(failure) => Err(failure.into_error(&[])),
        }
    }
}
