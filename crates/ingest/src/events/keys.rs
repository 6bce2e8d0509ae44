//! A message's key, and the tombstones that have nothing else.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::avro::LONE;
use super::changes::{Changes, Effect};
use super::logical::Logical;
use super::object::{Object, push_name};
use super::schemas::of_connect;
use super::settings::KeyFormat;
use super::{Fault, Place};

/// An object of columns, or one value.
struct Key {
    json: String,
    schema: Option<Arc<Logical>>,
}

impl Changes<'_> {
    fn key_of(&mut self, message: usize) -> Result<Key, Fault> {
        if let Some(Some(record)) = self.avro_keys.get(message) {
            let record =
                record.as_ref().map_err(|fault| Fault::new(format!("the key is bad: {}", fault.reason)))?;
            if !record.is_lone {
                return Ok(Key {
                    json: String::from_utf8_lossy(&record.json).into(),
                    schema: Some(record.columns.clone()),
                });
            }
            let json = Object::parse(&record.json, "the key")?.get(LONE).unwrap_or("null").to_owned();
            return Ok(Key { json, schema: record.columns.field(LONE).cloned().map(Arc::new) });
        }
        let bytes =
            self.messages.get(message).key.ok_or_else(|| Fault::new("it deletes a row, and has no key"))?;
        let text = str::from_utf8(bytes).map_err(|_| Fault::new("the key is not text in UTF-8"))?;
        let json = match (self.settings.key_format, serde_json::from_str::<&RawValue>(text)) {
            (Some(KeyFormat::Json), Err(e)) => return Err(Fault::new(format!("the key is not JSON: {e}"))),
            (Some(KeyFormat::Json), Ok(json)) => json.get(),
            // Text serves as well for a number, since it is read as its column's type.
            (None, Ok(json)) if text.starts_with(['{', '"']) => json.get(),
            _ => return Ok(Key { json: serde_json::json!(text).to_string(), schema: None }),
        };
        let envelope = Object::parse(json.as_bytes(), "").ok().filter(|parts| parts.0.len() == 2);
        Ok(
            match envelope.and_then(|parts| {
                parts.get("schema").filter(|json| json.starts_with('{')).zip(parts.get("payload"))
            }) {
                Some((schema, payload)) => {
                    Key { json: payload.to_owned(), schema: Some(self.memory.schema(schema, of_connect)?) }
                }
                None => Key { json: json.to_owned(), schema: None },
            },
        )
    }

    /// Debezium's keys name the columns of the source's primary key.
    pub fn learn_key(&mut self, message: usize) {
        if self.key().is_empty()
            && !self.target.logs
            && let Ok(key) = self.key_of(message)
            && let Ok(columns) = Object::parse(key.json.as_bytes(), "")
        {
            self.memory.key = columns.0.into_iter().map(|(name, _)| name.into()).collect();
        }
    }

    pub fn tombstone(&mut self, place: Place) -> Result<(), Fault> {
        let envelope = self.settings.envelope;
        if self.settings.skips_tombstones || envelope.tells_changes() && self.settings.tables.is_some() {
            return Ok(());
        }
        if envelope.tells_changes() {
            // It follows an event that has deleted the row, unless compaction has left only the tombstone.
            self.learn_key(place.message);
            if !self.key().is_empty() {
                self.delete_by_key(place).ok();
            }
            return Ok(());
        }
        if self.key().is_empty() {
            return Err(Fault::new("it is a tombstone, and the pipe has no key to delete by")
                .hint("set 'key' to the columns that identify a row, or 'tombstones' to 'skip'"));
        }
        self.delete_by_key(place)
    }

    pub fn delete_by_key(&mut self, place: Place) -> Result<(), Fault> {
        let wanted: Vec<_> = self.key().iter().filter(|name| !self.is_metadata(name)).cloned().collect();
        if wanted.is_empty() && !self.key().is_empty() {
            self.push(place, Effect::Delete, b"{}".as_slice());
            return Ok(());
        }
        let Key { json, schema } = self.key_of(place.message)?;
        let lacking =
            || Fault::new(format!("it deletes a row, and its key does not give {}", wanted.join(" and ")));
        let text = if json.starts_with('{') {
            let columns = Object::parse(json.as_bytes(), "the key")?;
            let row =
                if self.target.transforms { columns } else { columns.only(&wanted).ok_or_else(lacking)? };
            self.respell(&row, schema.as_deref())?.0
        } else {
            let [column] = wanted.as_slice() else { return Err(lacking()) };
            let mut text = b"{".to_vec();
            push_name(&mut text, column);
            match schema {
                Some(logical) => logical.respell(&json, self.settings.said_of(column), &mut text)?,
                None => text.extend_from_slice(json.as_bytes()),
            }
            text.push(b'}');
            text
        };
        self.push(place, Effect::Delete, text);
        Ok(())
    }
}
