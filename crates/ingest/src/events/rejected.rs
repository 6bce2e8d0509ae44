//! A message as a reject, and back. The reject holds all of it, so a replay needs no broker.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use super::{Fault, Message, Messages, Place};
use crate::rejects::Rejected;

/// The message but for its value. Bytes are in Base64.
#[derive(Serialize, Deserialize)]
struct Context {
    partition: i32,
    offset: i64,
    timestamp_ms: Option<i64>,
    key: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(Option<String>, Option<String>)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    tombstone: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<u32>,
}

pub(super) struct Locator {
    topic: Arc<str>,
    pub messages: Messages,
    /// In a replay, each message's reject and which of its rows that was.
    replayed: Vec<(Rejected, Option<u32>)>,
}

impl Locator {
    pub fn new(topic: Arc<str>, messages: Messages) -> Self {
        Self { topic, messages, replayed: Vec::new() }
    }

    pub fn of_rejects(rejects: Vec<Rejected>) -> Result<Self> {
        let mut locator = Self::new("".into(), Messages::default());
        for reject in rejects {
            let unknown = || {
                Error::invalid(format!(
                    "the reject from {}, {} is not a message",
                    reject.source, reject.place
                ))
            };
            let context: Context = serde_json::from_str(&reject.context).map_err(|e| unknown().because(e))?;
            let bytes = |text: Option<String>| {
                text.map(|text| BASE64.decode(text).map_err(|e| unknown().because(e))).transpose()
            };
            let Context { partition, offset, timestamp_ms, key, headers, tombstone, part } = context;
            let (key, value) = (bytes(key)?, (!tombstone).then_some(&reject.raw[..]));
            locator.messages.push(Message { partition, offset, timestamp_ms, key: key.as_deref(), value });
            for (name, value) in headers {
                locator.messages.push_header(name.as_deref(), bytes(value)?.as_deref());
            }
            locator.replayed.push((reject, part));
        }
        Ok(locator)
    }

    pub fn part(&self, message: usize) -> Option<u32> {
        self.replayed.get(message)?.1
    }

    /// But for its column and reason.
    pub fn locate(&self, Place { message, part }: Place) -> Rejected {
        let Message { partition, offset, timestamp_ms, key, value } = self.messages.get(message);
        let (text, part) =
            (|bytes: Option<&[u8]>| bytes.map(|bytes| BASE64.encode(bytes)), part.or(self.part(message)));
        let headers = self
            .messages
            .headers(message)
            .map(|(name, value)| (name.map(str::to_owned), text(value)))
            .collect();
        let context = Context {
            partition,
            offset,
            timestamp_ms,
            key: text(key),
            headers,
            tombstone: value.is_none(),
            part,
        };
        let row = part.map(|part| format!(", row {}", part + 1)).unwrap_or_default();
        let earlier = self.replayed.get(message).map(|(reject, _)| reject.clone());
        Rejected {
            place: format!("partition {partition}, offset {offset}{row}"),
            context: serde_json::json!(context).to_string().into(),
            ..earlier.unwrap_or_else(|| Rejected {
                source: self.topic.to_string(),
                raw: Bytes::copy_from_slice(value.or(key).unwrap_or_default()),
                ..Rejected::default()
            })
        }
    }

    pub fn reject(&self, place: Place, Fault { column, reason, hint, .. }: Fault) -> Rejected {
        Rejected { column, reason, hint, ..self.locate(place) }
    }

    pub fn error(&self, place: Place, fault: Fault) -> Error {
        let Rejected { source, place, reason, hint, .. } = self.reject(place, fault);
        let error = Error::data(format!("cannot go past {place} of the topic {source}")).because(reason);
        hint.into_iter().fold(error, Error::with_hint)
    }
}
