//! One connection for queries, `COPY` and replication, which no client library offers together.

mod address;
mod failure;
mod reader;
mod startup;
mod tls;

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use vatn_base::{Error, Result};

pub(super) use self::address::{Address, OPTIONS};
pub(super) use self::reader::{Reader, garbled};
pub(super) use self::startup::Mode;

/// The room that a read gets, once a reply has shown itself to be long.
const LARGE_READ: usize = 1 << 20;
const SMALL_READ: usize = 16 << 10;
/// PostgreSQL builds each message in a buffer that cannot pass this size.
const LONGEST_MESSAGE: usize = 1 << 30;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Dropping it in the middle of a request cancels that request.
pub(super) struct Connection {
    address: Arc<Address>,
    incoming: ReadHalf<Box<dyn Socket>>,
    outgoing: WriteHalf<Box<dyn Socket>>,
    /// It starts with the message that [`body`](Self::body) shows, which has `shown` bytes.
    input: BytesMut,
    shown: usize,
    /// The bytes that have come since the request was sent, and with the last read.
    received: (usize, usize),
    output: BytesMut,
    /// The server's process, and the key that cancels its work.
    backend: (i32, i32),
    is_busy: bool,
    /// The SQLSTATE of the last error.
    pub(super) state: String,
    /// The server's major version.
    pub(super) version: u32,
    pub(super) is_utf8: bool,
    /// How many digits of a `money` come after the point, in the database's own locale.
    pub(super) money_scale: u8,
}

/// A row of a small result, as text.
pub(super) struct Row(Vec<Option<String>>);

impl Row {
    /// A null is empty.
    pub(super) fn text(&self, column: usize) -> &str {
        self.optional(column).unwrap_or_default()
    }

    pub(super) fn optional(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub(super) fn flag(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    pub(super) fn parse<T: FromStr>(&self, column: usize) -> Result<T> {
        self.text(column).parse().map_err(|_| garbled())
    }

    pub(super) fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(self.optional(column).unwrap_or("[]")).map_err(|error| garbled().because(error))
    }
}

fn unsendable(error: std::io::Error) -> Error {
    Error::invalid("PostgreSQL takes no text with a NUL character in it").because(error)
}

impl Connection {
    fn new(address: Arc<Address>, socket: Box<dyn Socket>) -> Self {
        let (incoming, outgoing) = tokio::io::split(socket);
        Self {
            address,
            incoming,
            outgoing,
            input: BytesMut::new(),
            shown: 0,
            received: (0, 0),
            output: BytesMut::new(),
            backend: (0, 0),
            is_busy: false,
            state: String::new(),
            version: 0,
            is_utf8: true,
            money_scale: 2,
        }
    }

    pub(super) fn process(&self) -> i32 {
        self.backend.0
    }

    /// Moves on to the next message, if the whole of it has come, and gives its tag. The server's errors are errors.
    pub(super) fn buffered(&mut self) -> Result<Option<u8>> {
        loop {
            self.input.advance(std::mem::take(&mut self.shown));
            let Some(&[tag, a, b, c, d]) = self.input.first_chunk() else { return Ok(None) };
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            if !(4..=LONGEST_MESSAGE + 4).contains(&length) {
                return Err(garbled());
            }
            if self.input.len() <= length {
                return Ok(None);
            }
            self.shown = length + 1;
            match tag {
                b'E' => {
                    let (state, error) = failure::read(self.body());
                    (self.state, self.is_busy) = (state, false);
                    return Err(error);
                }
                b'N' | b'A' => {}
                b'S' => self.note_parameter()?,
                _ => {
                    // A stream of changes has no end to wait for, and notices when it is left.
                    self.is_busy &= !matches!(tag, b'Z' | b'W');
                    return Ok(Some(tag));
                }
            }
        }
    }

    /// The message that was last moved to, until more is read.
    pub(super) fn body(&self) -> &[u8] {
        self.input.get(5..self.shown).unwrap_or_default()
    }

    fn note_parameter(&mut self) -> Result<()> {
        let mut reader = Reader::new(&self.input[5..self.shown]);
        match (reader.text()?, reader.text()?) {
            ("server_encoding", encoding) => self.is_utf8 = encoding == "UTF8",
            ("server_version", version) => {
                let major = version.split(|c: char| !c.is_ascii_digit()).next();
                self.version = major.and_then(|major| major.parse().ok()).unwrap_or_default();
            }
            _ => {}
        }
        Ok(())
    }

    fn broken(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("lost the connection to PostgreSQL at {}", self.address)).because(cause)
    }

    fn make_room(&mut self) {
        self.input.advance(std::mem::take(&mut self.shown));
        let room = if self.received.0 > SMALL_READ { LARGE_READ } else { SMALL_READ };
        if self.input.capacity() - self.input.len() < room / 2 {
            self.input.reserve(room);
        }
    }

    fn note_read(&mut self, read: std::io::Result<usize>) -> Result<()> {
        match read.map_err(|error| self.broken(error))? {
            0 => Err(self.broken("the server closed it")),
            bytes => {
                self.received = (self.received.0.saturating_add(bytes), bytes);
                Ok(())
            }
        }
    }

    /// Waits for more input. Nothing is lost if it is dropped.
    pub(super) async fn fill(&mut self) -> Result<()> {
        // The server writes a few kilobytes at a time. Waking for each write costs both sides more than the rows do.
        if self.received.0 > LARGE_READ && self.received.1 < LARGE_READ / 16 {
            self.received.1 = usize::MAX;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.make_room();
        let read = self.incoming.read_buf(&mut self.input).await;
        self.note_read(read)?;
        // TLS gives one record at a time.
        let mut total = self.received.1;
        while self.input.capacity() > self.input.len() {
            match futures::FutureExt::now_or_never(self.incoming.read_buf(&mut self.input)) {
                Some(Ok(bytes @ 1..)) => total += bytes,
                // The end of the input shows again at the next read, after what has come is used.
                _ => break,
            }
        }
        self.received = (self.received.0.saturating_add(total - self.received.1), total);
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Result<u8> {
        loop {
            match self.buffered()? {
                Some(tag) => return Ok(tag),
                None => self.fill().await?,
            }
        }
    }

    /// Passes over messages up to one with this tag.
    pub(super) async fn until(&mut self, wanted: u8) -> Result<()> {
        loop {
            match self.next().await? {
                tag if tag == wanted => return Ok(()),
                b'Z' => return Err(garbled()),
                _ => {}
            }
        }
    }

    async fn flush(&mut self) -> Result<()> {
        let written = self.outgoing.write_all_buf(&mut self.output).await;
        written.and(self.outgoing.flush().await).map_err(|error| self.broken(error))
    }

    async fn request(&mut self) -> Result<()> {
        (self.is_busy, self.received) = (true, (0, 0));
        self.state.clear();
        self.flush().await
    }

    /// Sends statements, and does not wait for their results.
    pub(super) async fn send(&mut self, sql: &str) -> Result<()> {
        frontend::query(sql, &mut self.output).map_err(unsendable)?;
        self.request().await
    }

    /// Sends one query, and says which of its columns are to come in binary. Its description comes before its rows.
    pub(super) async fn send_typed(&mut self, sql: &str, binary: &[bool]) -> Result<()> {
        let output = &mut self.output;
        frontend::parse("", sql, [], output).map_err(unsendable)?;
        let formats = binary.iter().map(|is_binary| i16::from(*is_binary));
        frontend::bind("", "", [], [(); 0], |(), _| Ok(postgres_protocol::IsNull::Yes), formats, output)
            .map_err(|_| Error::limit("the query has too many columns for PostgreSQL"))?;
        frontend::describe(b'P', "", output).map_err(unsendable)?;
        frontend::execute("", 0, output).map_err(unsendable)?;
        frontend::sync(output);
        self.request().await
    }

    /// Runs vatn's own queries, whose names no function of another user may capture, and which are not worth compiling.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        let settings = "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off";
        self.run(&format!("{settings}; {sql}; SET LOCAL search_path TO DEFAULT")).await
    }

    /// Runs statements, and gives all their rows. The connection can be used after an error of the server's.
    pub(super) async fn run(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.send(sql).await?;
        let mut rows = Vec::new();
        loop {
            match self.next().await {
                Ok(b'Z') => return Ok(rows),
                Ok(b'D') => {
                    let mut reader = Reader::new(self.body());
                    let text = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
                    let values = (0..reader.u16()?).map(|_| Ok(reader.value()?.map(text)));
                    rows.push(Row(values.collect::<Result<_>>()?));
                }
                Ok(_) => {}
                Err(error) => {
                    if !self.state.is_empty() {
                        _ = self.until(b'Z').await;
                    }
                    return Err(error);
                }
            }
        }
    }

    pub(super) async fn query_one(&mut self, sql: &str) -> Result<Row> {
        self.query(sql).await?.pop().ok_or_else(garbled)
    }

    /// Whether the server still answers a connection that has been idle.
    pub(super) async fn is_alive(&mut self) -> bool {
        matches!(tokio::time::timeout(self.address.patience / 2, self.run("")).await, Ok(Ok(_)))
    }

    fn put_copy_data(&mut self, data: &[u8]) {
        // A message need not end with a row.
        for piece in data.chunks(LARGE_READ) {
            self.output.put_u8(b'd');
            self.output.put_u32(piece.len() as u32 + 4);
            self.output.put_slice(piece);
        }
    }

    /// Sends a message of the replication protocol.
    pub(super) async fn reply(&mut self, message: &[u8]) -> Result<()> {
        self.put_copy_data(message);
        self.flush().await
    }

    /// Sends rows of `COPY FROM STDIN`. It reads meanwhile, since a trigger's notices could fill the way back.
    pub(super) async fn copy(&mut self, rows: &[u8]) -> Result<()> {
        self.put_copy_data(rows);
        while !self.output.is_empty() {
            self.make_room();
            tokio::select! {
                biased;
                read = self.incoming.read_buf(&mut self.input) => self.note_read(read)?,
                written = self.outgoing.write_buf(&mut self.output) => {
                    written.map_err(|error| self.broken(error))?;
                }
            }
            if self.buffered()?.is_some() {
                return Err(garbled());
            }
        }
        Ok(())
    }

    pub(super) async fn end_copy(&mut self) -> Result<()> {
        frontend::copy_done(&mut self.output);
        self.flush().await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_busy {
            // Without it, the server logs that the client has vanished.
            frontend::terminate(&mut self.output);
            _ = futures::FutureExt::now_or_never(self.flush());
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // The server notices a closed socket only when it next writes, which a long aggregate does not.
            runtime.spawn(startup::cancel(self.address.clone(), self.backend));
        }
    }
}
