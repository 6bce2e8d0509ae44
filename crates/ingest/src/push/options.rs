//! The options of an HTTP pipe.

use std::time::Duration;

use vatn_base::{Error, Result, parse_span};
use vatn_engine::parse_size;
use vatn_formats::{Format, ReadOptions};

const OWN: [&str; 3] = ["format", "idempotency_window", "max_body_size"];
const WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
const BODY_BYTES: usize = 64 << 20;
const LARGEST_BODY_BYTES: usize = 1 << 30;

#[derive(Debug, Clone)]
pub(super) struct Options {
    /// With none, each request says which.
    pub(super) format: Option<Format>,
    pub(super) reading: Vec<(String, String)>,
    /// How long a key is kept, at the least.
    pub(super) window: Duration,
    /// Of an unpacked body.
    pub(super) most_bytes: usize,
}

impl Options {
    pub(super) fn parse(given: &[(String, String)]) -> Result<Self> {
        let mut options = Self { format: None, reading: Vec::new(), window: WINDOW, most_bytes: BODY_BYTES };
        for (name, value) in given {
            let wants = |what| Error::invalid(format!("the option {name} takes {what}, not {value:?}"));
            match name.as_str() {
                "format" => options.format = Some(text_format(value)?),
                "idempotency_window" => {
                    let span = parse_span(value).filter(|span| !span.is_zero());
                    options.window = span.ok_or_else(|| wants("a span of time, such as '7 days'"))?;
                }
                "max_body_size" => {
                    let size = parse_size(value).filter(|size| (1..=LARGEST_BODY_BYTES).contains(size));
                    options.most_bytes = size.ok_or_else(|| wants("a size of at most '1GB'"))?;
                }
                "compression" => {
                    return Err(Error::invalid("an HTTP pipe has no option compression")
                        .with_hint("each request names its own, in Content-Encoding"));
                }
                _ => options.reading.push((name.clone(), value.clone())),
            }
        }
        let formats = options.format.map_or(vec![Format::Json, Format::Csv], |format| vec![format]);
        for (name, _) in &options.reading {
            if !formats.iter().any(|format| ReadOptions::knows(*format, name)) {
                return Err(Error::invalid(format!("this HTTP pipe has no option {name}"))
                    .with_hint(format!(
                        "it takes {}, the options of all pipes, and those for reading its format",
                        OWN.join(", ")
                    ))
                    .suggest(name, OWN));
            }
        }
        for format in formats {
            ReadOptions::parse(format, &options.reading_as(format))?;
        }
        Ok(options)
    }

    /// A pipe that takes both JSON and CSV may have options for only one.
    pub(super) fn reading_as(&self, format: Format) -> Vec<(String, String)> {
        self.reading.iter().filter(|(name, _)| ReadOptions::knows(format, name)).cloned().collect()
    }
}

fn text_format(name: &str) -> Result<Format> {
    match Format::parse(name) {
        Ok(format @ (Format::Json | Format::Csv | Format::Log)) => Ok(format),
        _ => Err(Error::unsupported(format!("an HTTP pipe does not take the format {name}"))
            .with_hint("use json, csv or log, or send files to /api/v1/load")),
    }
}
