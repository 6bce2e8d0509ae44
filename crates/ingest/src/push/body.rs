//! From a request's bytes to parcels. A body is read as a file would be.

use std::io::{Cursor, Read};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use vatn_base::{Error, Result};
use vatn_formats::{
    Chunk, Compression, DecodeError, Decoded, Format, Input, Layout, Policy, ReadOptions, Sampling,
};

use super::Push;
use super::options::Options;
use crate::pipe::{Origin, Parcel};
use crate::rejects::Rejected;

/// A body with more rows that cannot be decoded is refused whole, since all are held until the commit.
const MOST_REJECTS: usize = 100_000;

pub(super) struct Body {
    /// What errors and rejects call it.
    name: String,
    sent: Bytes,
    compression: Compression,
    /// What `Content-Type` says, if anything.
    format: Option<Format>,
    charset: Option<String>,
}

/// What the pipe and its table ask of a body.
pub(super) struct Reading {
    pub(super) options: Arc<Options>,
    pub(super) columns: Option<SchemaRef>,
    pub(super) policy: Policy,
    pub(super) zone: String,
    pub(super) now_micros: i64,
}

impl Body {
    pub(super) fn new(name: String, push: Push) -> Result<Self> {
        let compression = match push.content_encoding.unwrap_or_default().to_ascii_lowercase().trim() {
            "" | "identity" => Compression::from_magic(&push.body),
            "gzip" | "x-gzip" => Compression::Gzip,
            "zstd" => Compression::Zstd,
            other => {
                return Err(Error::unsupported(format!("the Content-Encoding {other} is not supported"))
                    .with_hint("use gzip or zstd"));
            }
        };
        let content_type = push.content_type.unwrap_or_default().to_ascii_lowercase();
        let mut parts = content_type.split(';').map(str::trim);
        let format = match parts.next().unwrap_or_default() {
            // The last is what curl says unless it is told otherwise.
            "" | "text/plain" | "application/octet-stream" | "application/x-www-form-urlencoded" => None,
            "text/csv" | "text/tab-separated-values" => Some(Format::Csv),
            media if ["json", "jsonl", "jsonlines"].iter().any(|end| media.ends_with(end)) => {
                Some(Format::Json)
            }
            other => {
                return Err(Error::unsupported(format!("rows cannot be pushed as {other}"))
                    .with_hint("send application/json, application/x-ndjson or text/csv"));
            }
        };
        let charset =
            parts.find_map(|part| Some(part.strip_prefix("charset=")?.trim_matches('"').to_owned()));
        Ok(Self { name, sent: push.body, compression, format, charset })
    }

    pub(super) fn unpack(&self, most_bytes: usize) -> Result<Arc<[u8]>> {
        let mut plain = Vec::new();
        (self.compression.decoder(Cursor::new(self.sent.clone())))
            .and_then(|decoder| decoder.take((most_bytes as u64).saturating_add(1)).read_to_end(&mut plain))
            .map_err(|error| Error::data("the body cannot be decompressed").because(error))?;
        if plain.len() > most_bytes {
            return Err(Error::limit(format!("the body holds more than the limit of {most_bytes} bytes"))
                .with_hint("send less at once, or raise the pipe's max_body_size"));
        }
        if Compression::from_magic(&plain) != Compression::None {
            return Err(Error::unsupported("the body is compressed twice").with_hint("compress it once"));
        }
        Ok(plain.into())
    }

    /// `plain` is what [`unpack`](Self::unpack) gave.
    pub(super) fn decode(&self, plain: Arc<[u8]>, reading: &Reading) -> Result<Vec<Parcel>> {
        // A client that sends on a timer has nothing to send at times.
        let marks: Vec<u8> =
            plain.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
        if matches!(&marks[..], b"" | b"[]") {
            return Ok(Vec::new());
        }
        let input = Input { modified: Some(reading.now_micros), ..Input::from_bytes(&self.name, plain) };
        let format = self.format_of(&input, &reading.options)?;
        let charset = self.charset.iter().map(|charset| ("encoding".to_owned(), charset.clone()));
        let options: Vec<_> = reading.options.reading_as(format).into_iter().chain(charset).collect();
        let options = ReadOptions::parse(format, &options)?.with_policy(reading.policy);
        let (zone, columns) = (&reading.zone, reading.columns.as_deref());
        let mut layout = Layout::infer(vec![input], format, &options, Sampling::Sample, zone, columns)?;
        loop {
            match parcels(&layout) {
                Ok(parcels) if parcels.iter().any(|one| one.rows.is_some() || !one.rejects.is_empty()) => {
                    return Ok(parcels);
                }
                Ok(_) if format == Format::Csv => {
                    return self.check_header(&layout, reading).map(|()| Vec::new());
                }
                Ok(_) => return Ok(Vec::new()),
                Err(DecodeError { widened: Some(wider), .. }) => layout = wider,
                Err(DecodeError { error, .. }) => return Err(error),
            }
        }
    }

    /// Any one line of text passes for a header without rows, and would be acknowledged and lost.
    fn check_header(&self, layout: &Layout, reading: &Reading) -> Result<()> {
        let is_header = match vatn_formats::with_columns(reading.columns.as_deref()) {
            Some(known) => {
                layout.schema().fields().iter().all(|one| known.column_with_name(one.name()).is_some())
            }
            None => reading.options.format.or(self.format).is_some(),
        };
        match is_header {
            true => Ok(()),
            false => Err(Error::data(
                "the body holds no rows, and its text does not name the table's columns",
            )
            .with_hint(
                "send JSON objects, or CSV with its header; for CSV without one, set 'header' = 'false'",
            )),
        }
    }

    fn format_of(&self, input: &Input, options: &Options) -> Result<Format> {
        match (options.format, self.format) {
            (Some(own), Some(said)) if own != said && own != Format::Log => {
                let name = format!("{own:?}").to_lowercase();
                Err(Error::unsupported(format!("the pipe takes {name}, and the Content-Type says otherwise")))
            }
            (Some(format), _) | (None, Some(format)) => Ok(format),
            (None, None) => match Format::detect(input)? {
                format @ (Format::Json | Format::Csv) => Ok(format),
                _ => Err(Error::unsupported("the body is neither JSON nor CSV").with_hint(
                    "give a pipe for logs the option 'format' = 'log', and send files to /api/v1/load",
                )),
            },
        }
    }
}

fn parcels(layout: &Layout) -> Result<Vec<Parcel>, DecodeError> {
    let (mut parcels, mut bad) = (Vec::new(), 0);
    for chunk in layout.chunks() {
        let chunk = chunk?;
        let Decoded { batch, origins, rejects } = layout.decode_rows(&chunk, None)?;
        bad += rejects.len();
        if let (Some(one), true) = (rejects.first(), bad > MOST_REJECTS) {
            return Err(one
                .error()
                .context(format!("the body has more than {MOST_REJECTS} bad rows"))
                .into());
        }
        // A row's record number, less its row number, is how many rejects came before it.
        let mut rows = 0;
        let rejects = rejects.into_iter().enumerate().map(|(earlier, reject)| {
            while origins.get(rows).is_some_and(|&record| record as usize <= rows + earlier) {
                rows += 1;
            }
            (rows, reject.into())
        });
        let (rejects, bytes, count) = (rejects.collect(), chunk.input_bytes() as usize, batch.num_rows());
        let rows = (count > 0).then(|| (batch.into(), origin(layout.clone(), chunk, count)));
        parcels.push(Parcel { rows, rejects, bytes, ..Parcel::default() });
    }
    Ok(parcels)
}

/// Tracing one row costs as much as tracing all, so all are traced when the first is asked for.
fn origin(layout: Layout, chunk: Chunk, rows: usize) -> Origin {
    let traced = LazyLock::new(move || layout.rejects_for(&chunk, &(0..rows).collect::<Vec<_>>()));
    Arc::new(move |row| match traced.as_ref().map(|traced| traced.get(row)) {
        Ok(Some(reject)) => reject.clone().into(),
        _ => Rejected { truncated: true, ..Rejected::default() },
    })
}
