//! Idempotency keys, and what is kept under each.

use vatn_base::{Error, Result};

use super::Receipt;
use crate::pipe::{Advance, Landed};

const LONGEST: usize = 255;

/// The header's value, which may be in quotes.
pub(super) fn parse(header: &str) -> Result<String> {
    let key = header.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(header);
    if key.is_empty() || key.len() > LONGEST || !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::invalid(format!(
            "an Idempotency-Key is 1 to {LONGEST} printable ASCII characters"
        ))
        .with_hint("give each batch of rows a key of its own, such as a UUID"));
    }
    Ok(key.to_owned())
}

/// A key, with the body that it came with.
pub(super) struct Claim {
    key: String,
    digest: String,
}

impl Claim {
    /// `body` is unpacked, since gzip's header holds the time.
    pub(super) fn new(key: &str, body: &[u8]) -> Self {
        Self { key: key.to_owned(), digest: hex::encode(ring::digest::digest(&ring::digest::SHA256, body)) }
    }

    /// Apart from the frame's own positions, whatever the client chose.
    pub(super) fn position(&self) -> String {
        format!("key:{}", self.key)
    }

    pub(super) fn record(&self, landed: Landed, expires_ms: i64) -> Advance {
        let value = format!("{} {} {}", self.digest, landed.rows, landed.rejects);
        Advance { expires_ms: Some(expires_ms), ..Advance::to(self.position(), value) }
    }

    /// The answer to a request whose key is on record.
    pub(super) fn answer(&self, recorded: &str) -> Result<Receipt> {
        let mut words = recorded.split(' ');
        if words.next() != Some(&self.digest) {
            let error = format!("the idempotency key {} has been used with another body", self.key);
            return Err(Error::already_exists(error)
                .with_hint("send new rows under a new key, and a retry with the very same body"));
        }
        let mut count = || {
            let count = words.next().and_then(|word| word.parse().ok());
            count.ok_or_else(|| Error::corrupt(format!("the record of the key {} is damaged", self.key)))
        };
        Ok(Receipt { rows: count()?, rejects: count()?, duplicate: true })
    }
}
