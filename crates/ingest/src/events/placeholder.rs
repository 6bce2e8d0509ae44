//! What Debezium sends for a large value that an update left alone, and that the database's log therefore lacks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::object::{elements, string};

pub(super) const DEFAULT: &str = "__debezium_unavailable_value";
/// In an array of UUIDs: the default's name-based UUID.
const DEFAULT_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// No spelling takes more characters than this for each byte, even when indented.
const MOST_PER_BYTE: usize = 48;

#[derive(Debug, Clone)]
pub(super) struct Placeholder {
    text: String,
    /// As text, as bytes in each encoding, and as an hstore in a string.
    strings: Vec<String>,
    hstore: Value,
}

impl Placeholder {
    pub fn new(text: &str) -> Self {
        let hstore = json!({ text: text });
        let mut strings = vec![text.to_owned(), BASE64.encode(text), hex::encode(text), hstore.to_string()];
        strings.extend((text == DEFAULT).then(|| DEFAULT_UUID.to_owned()));
        Self { text: text.to_owned(), strings, hstore }
    }

    pub fn is(&self, json: &str) -> bool {
        if !(self.text.len()..=(self.text.len() + 2) * MOST_PER_BYTE).contains(&json.len()) {
            return false;
        }
        let is_string =
            |json: &str| string(json).is_some_and(|text| self.strings.iter().any(|own| *own == text));
        match json.as_bytes().first() {
            Some(b'[') => match elements(json).unwrap_or_default().as_slice() {
                [only] if is_string(only) => true,
                // An array of numbers has an element for each byte.
                numbers => numbers
                    .iter()
                    .map(|json| json.parse().ok())
                    .eq(self.text.bytes().map(|byte| Some(f64::from(byte as i8)))),
            },
            Some(b'{') => serde_json::from_str::<Value>(json).is_ok_and(|value| value == self.hstore),
            _ => is_string(json),
        }
    }
}
