//! A result as a response: in the format that the client accepts, and as fast as it reads.

use std::fmt::Write;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_engine::{Rows, plain_batch, plain_schema};
use vatn_formats::{TextFormat, TextWriter, WriteOptions};

use super::turn::{Stop, cancel_on};
use super::{Failure, JSON};
use crate::api::{ARROW_FAILURE, ARROW_STREAM, ErrorBody, RESULT_HEADER, Summary};

/// Rows are held back up to this size and time, so that a small result fails with a proper status.
const HELD_BYTES: usize = 64 << 10;
const HELD_TIME: Duration = Duration::from_millis(200);
/// A client that reads nothing for this long loses its query.
const STALL: Duration = Duration::from_secs(600);
/// Lets the text of an error reach the client before the transfer is broken off.
const LAST_FLUSH: Duration = Duration::from_millis(50);
/// Proxies refuse large headers.
const WARNING_CHARS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Media {
    Text(TextFormat),
    Arrow,
}

/// In the order that the server prefers.
const MEDIA: [(&str, Media); 4] = [
    (JSON, Media::Text(TextFormat::Json)),
    ("text/csv", Media::Text(TextFormat::Csv)),
    ("application/x-ndjson", Media::Text(TextFormat::JsonLines)),
    (ARROW_STREAM, Media::Arrow),
];

impl Media {
    pub fn accepted(headers: &HeaderMap) -> Result<Self, Failure> {
        let lines = headers.get_all(header::ACCEPT).iter().map(|line| line.to_str().unwrap_or("?"));
        let ranges: Vec<_> =
            lines.flat_map(|line| line.split(',')).filter(|range| !range.trim().is_empty()).collect();
        if ranges.is_empty() {
            return Ok(MEDIA[0].1);
        }
        let ranked = MEDIA.into_iter().rev().filter_map(|(name, media)| Some((rank(name, &ranges)?, media)));
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, media)| media).ok_or_else(|| {
            let error = Error::unsupported("the result cannot be given in any format that Accept names")
                .with_hint(format!("accept one of {}", MEDIA.map(|(name, _)| name).join(", ")));
            Failure::new(StatusCode::NOT_ACCEPTABLE, error)
        })
    }

    /// A whole result at once.
    pub fn encode(self, rows: &RecordBatch) -> Result<Vec<u8>> {
        let (mut encoder, mut out) = (Encoder::new(self, rows.schema())?, Vec::new());
        encoder.write(Some(rows), &mut out)?;
        encoder.write(None, &mut out).map(|()| out)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text(TextFormat::Csv) => "text/csv; charset=utf-8",
            _ => MEDIA.into_iter().find(|(_, media)| *media == self).unwrap_or(MEDIA[0]).0,
        }
    }

    /// What follows the rows of a statement that failed. No parser of the format takes it for their end.
    fn failure(self, error: &Error) -> Bytes {
        let described = ErrorBody::text(error);
        match self {
            Self::Arrow => [&ARROW_FAILURE[..], described.as_bytes()].concat().into(),
            Self::Text(TextFormat::Json) => format!("\n{described}").into(),
            Self::Text(_) => format!("\"error: {}\n", error.to_string().replace('"', "'")).into(),
        }
    }
}

/// How much the client wants a format: by the weight of the closest range, its closeness, then its place.
fn rank(name: &str, ranges: &[&str]) -> Option<(u16, u8, usize)> {
    let matching = ranges.iter().enumerate().filter_map(|(place, range)| {
        let range = range.to_ascii_lowercase();
        let mut parts = range.split(';').map(str::trim);
        let closeness = match parts.next()? {
            "*/*" => 0,
            exact if exact == name => 2,
            family => family
                .strip_suffix("/*")
                .filter(|family| name.split('/').next() == Some(family))
                .map(|_| 1)?,
        };
        let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0);
        Some(((weight * 1000.0) as u16, closeness, ranges.len() - place))
    });
    matching.max_by_key(|(_, closeness, _)| *closeness).filter(|(weight, ..)| *weight > 0)
}

enum Encoder {
    Text(Box<TextWriter>),
    Arrow(Box<StreamWriter<Vec<u8>>>, SchemaRef),
}

fn cannot_encode(error: ArrowError) -> Error {
    Error::internal("cannot write the result as Arrow").because(error)
}

impl Encoder {
    fn new(media: Media, schema: SchemaRef) -> Result<Self> {
        Ok(match media {
            Media::Text(format) => {
                Self::Text(Box::new(TextWriter::new(schema, format, WriteOptions::parse(format, &[])?)?))
            }
            Media::Arrow => {
                let schema = plain_schema(&schema);
                Self::Arrow(
                    Box::new(StreamWriter::try_new(Vec::new(), &schema).map_err(cannot_encode)?),
                    schema,
                )
            }
        })
    }

    /// Adds a batch, or without one the end.
    fn write(&mut self, batch: Option<&RecordBatch>, out: &mut Vec<u8>) -> Result<()> {
        match (self, batch) {
            (_, Some(batch)) if batch.num_rows() == 0 => Ok(()),
            (Self::Text(writer), Some(batch)) => writer.write(batch, out),
            (Self::Text(writer), None) => writer.finish(out),
            (Self::Arrow(writer, schema), batch) => {
                match batch {
                    Some(batch) => writer.write(&plain_batch(batch, schema)?),
                    None => writer.finish(),
                }
                .map_err(cannot_encode)?;
                if out.is_empty() {
                    std::mem::swap(out, writer.get_mut())
                } else {
                    out.append(writer.get_mut())
                }
                Ok(())
            }
        }
    }
}

/// Adds the summary as a header of JSON in ASCII.
pub(super) fn with_summary(response: impl IntoResponse, summary: &Summary) -> Response {
    let (mut room, mut summary) = (WARNING_CHARS, summary.clone());
    summary.warnings.retain_mut(|warning| {
        let had_room = room > 0;
        if let Some((end, _)) = warning.char_indices().nth(room) {
            warning.replace_range(end.., "…");
        }
        room = room.saturating_sub(warning.chars().count());
        had_room
    });
    let mut ascii = String::new();
    for unit in serde_json::to_string(&summary).unwrap_or_default().encode_utf16() {
        let _ = match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => ascii.write_char(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}"),
        };
    }
    let mut response = response.into_response();
    if let Ok(value) = HeaderValue::try_from(ascii) {
        response.headers_mut().insert(RESULT_HEADER, value);
    }
    response
}

/// The way back to a request's client.
pub(super) struct Answer {
    pub media: Media,
    pub inline_errors: bool,
    pub head: oneshot::Sender<Response>,
}

enum Sent {
    More(Bytes),
    Last(Bytes),
}

impl Answer {
    pub fn fail(self, error: Error, summary: &Summary) {
        let _ = self.head.send(with_summary(Failure::from(error), summary));
    }

    fn begin(self, body: Body, summary: &Summary) {
        let headers =
            [(header::CONTENT_TYPE, self.media.content_type()), (header::CACHE_CONTROL, "no-store")];
        let _ = self.head.send(with_summary((headers, body), summary));
    }

    pub fn without_rows(self, summary: &Summary) {
        let mut out = Vec::new();
        let written = match self.media {
            Media::Text(TextFormat::Csv) => Ok(()),
            media => Encoder::new(media, arrow::datatypes::Schema::empty().into())
                .and_then(|mut encoder| encoder.write(None, &mut out)),
        };
        match written {
            Ok(()) => self.begin(out.into(), summary),
            Err(error) => self.fail(error, summary),
        }
    }

    /// `statement` cancels the one whose rows these are.
    pub async fn with_rows(self, rows: Rows, summary: &Summary, stop: &Stop, statement: CancellationToken) {
        let own = statement.clone();
        let _if_stopped = cancel_on(stop.token.clone().cancelled_owned(), move || own.cancel());
        let mut source = match Encoder::new(self.media, rows.schema()) {
            Ok(encoder) => Source { rows: Some(rows), encoder, out: Vec::new() },
            Err(error) => return self.fail(error, summary),
        };
        if let Err(error) = stop.or_cancelled(source.fill_first()).await.flatten() {
            drop(source);
            return self.fail(error, summary);
        }
        if source.rows.is_none() {
            return self.begin(source.out.into(), summary);
        }
        // A second place is kept for the end, which then never waits for a slow client.
        let (sender, receiver) = mpsc::channel(2);
        let Ok(end) = sender.clone().try_reserve_owned() else { return };
        let (media, inline_errors) = (self.media, self.inline_errors);
        self.begin(streamed(receiver), summary);
        let watched: mpsc::Sender<Sent> = sender.clone();
        let _if_left = cancel_on(async move { watched.closed().await }, move || statement.cancel());
        let ended = source.relay(&sender, stop).await;
        source.rows = None;
        end.send(match ended {
            Ok(()) => Sent::Last(source.out.into()),
            Err(error) if inline_errors => Sent::Last(media.failure(&error)),
            Err(error) => Sent::More(media.failure(&error)),
        });
    }
}

/// A body that ends well only on [`Sent::Last`], so that neither an error nor a panic passes for the end.
fn streamed(receiver: mpsc::Receiver<Sent>) -> Body {
    Body::from_stream(stream::unfold(Some(receiver), async |receiver| {
        let mut receiver = receiver?;
        Some(match receiver.recv().await {
            Some(Sent::More(bytes)) => (Ok(bytes), Some(receiver)),
            Some(Sent::Last(bytes)) => (Ok(bytes), None),
            None => {
                tokio::time::sleep(LAST_FLUSH).await;
                (Err(Error::unavailable("the result broke off")), None)
            }
        })
    }))
}

/// Rows on their way to becoming bytes.
struct Source {
    /// Dropped once they end, which frees the query.
    rows: Option<Rows>,
    encoder: Encoder,
    out: Vec<u8>,
}

impl Source {
    async fn advance(&mut self) -> Result<()> {
        let Some(rows) = &mut self.rows else { return Ok(()) };
        let batch = rows.try_next().await?;
        if batch.is_none() {
            self.rows = None;
        }
        self.encoder.write(batch.as_ref(), &mut self.out)
    }

    async fn fill_first(&mut self) -> Result<()> {
        while self.rows.is_some() && self.out.is_empty() {
            self.advance().await?;
        }
        let deadline = Instant::now() + HELD_TIME;
        while self.rows.is_some() && self.out.len() < HELD_BYTES {
            let Ok(advanced) = timeout_at(deadline, self.advance()).await else { break };
            advanced?;
        }
        Ok(())
    }

    /// Sends all but the last bytes.
    async fn relay(&mut self, sender: &mpsc::Sender<Sent>, stop: &Stop) -> Result<()> {
        while self.rows.is_some() {
            if !self.out.is_empty() {
                let sending = timeout(STALL, sender.send(Sent::More(std::mem::take(&mut self.out).into())));
                let sent = stop.or_cancelled(sending).await?.map_err(|_| {
                    Error::limit(format!("the client read nothing for {} seconds", STALL.as_secs()))
                })?;
                sent.map_err(|_| Error::cancelled())?;
            }
            tokio::select! {
                advanced = stop.or_cancelled(self.advance()) => advanced??,
                () = sender.closed() => return Err(Error::cancelled()),
            }
        }
        Ok(())
    }
}
