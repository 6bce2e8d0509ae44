//! The options of a catalog of the type `hive`.

use std::time::Duration;

use vatn_base::{Error, Result, parse_span, quote_name};
use vatn_engine::extend::Attachment;

const DEFAULT_PORT: u16 = 9083;

pub(super) struct Settings {
    /// The catalog's, as SQL spells it.
    pub(super) name: String,
    /// Each as `host:port`. They are servers of one metastore.
    pub(super) addresses: Vec<String>,
    pub(super) user: Option<String>,
    pub(super) connections: usize,
    pub(super) timeout: Duration,
    /// For the tables that do not say.
    pub(super) locks: bool,
    pub(super) lock_timeout: Duration,
}

fn address(uri: &str) -> Result<String> {
    let wrong = || {
        Error::invalid("the option uri is not a metastore's address")
            .with_hint("write thrift://host:9083, with commas between several")
    };
    let place = uri.trim().strip_prefix("thrift://").ok_or_else(wrong)?.trim_end_matches('/');
    // An IPv6 address has colons of its own, in brackets.
    let (host, port) = match place.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse().map_err(|_| wrong())?),
        None => (place, DEFAULT_PORT),
    };
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]:".contains(c)) {
        return Err(wrong());
    }
    Ok(format!("{host}:{port}"))
}

impl Settings {
    pub(super) fn of(attachment: &Attachment) -> Result<Self> {
        let option = |name: &str| attachment.options.get(name).map(String::as_str);
        let span = |name: &str, default: &str| {
            parse_span(option(name).unwrap_or(default)).filter(|span| !span.is_zero()).ok_or_else(|| {
                Error::invalid(format!("the option {name} is not a span of time"))
                    .with_hint(format!("write it like '{default}'"))
            })
        };
        let uri = option("uri").ok_or_else(|| {
            Error::invalid("a Hive catalog needs a uri").with_hint("add 'uri' = 'thrift://host:9083'")
        })?;
        let connections = option("clients").unwrap_or("8").parse::<usize>().ok();
        let connections = connections
            .filter(|count| (1..=1000).contains(count))
            .ok_or_else(|| Error::invalid("the option clients is not a number from 1 to 1000"))?;
        Ok(Self {
            name: quote_name(&attachment.name),
            addresses: uri.split(',').map(address).collect::<Result<_>>()?,
            user: option("user").map(str::to_owned),
            connections,
            timeout: span("timeout", "60s")?,
            locks: option("lock-enabled") != Some("false"),
            lock_timeout: span("lock-timeout", "3m")?,
        })
    }

    /// Who owns what vatn makes, and holds its locks.
    pub(super) fn owner(&self) -> &str {
        self.user.as_deref().unwrap_or("vatn")
    }
}
