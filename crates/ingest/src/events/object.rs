//! A JSON object taken apart one level deep. Its values stay text, so that numbers keep their digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Fault;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Debug, Clone, Default)]
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut entries = Vec::with_capacity(16);
                while let Some((Text(name), value)) = map.next_entry::<Text<'de>, &'de RawValue>()? {
                    entries.push((name, value.get()));
                }
                Ok(Object(entries))
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

impl<'a> Object<'a> {
    /// `what` names the text in a fault.
    pub fn parse(json: &'a [u8], what: &str) -> Result<Self, Fault> {
        serde_json::from_slice(json).map_err(|e| Fault::new(format!("{what} is not a JSON object: {e}")))
    }

    /// A member's JSON, unless it is missing or null.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, json)| *json).filter(|json| *json != "null")
    }

    /// The same for a column, whose name matches in any case.
    pub fn column(&self, name: &str) -> Option<&'a str> {
        let folded = || self.0.iter().find(|(own, _)| vatn_base::fold(own) == vatn_base::fold(name));
        self.get(name).or_else(|| folded().map(|(_, json)| *json).filter(|json| *json != "null"))
    }

    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        string(self.get(name)?)
    }

    pub fn object(&self, name: &str) -> Result<Option<Self>, Fault> {
        self.get(name).map(|json| Self::parse(json.as_bytes(), name)).transpose()
    }

    /// The `key` columns alone, if it has them all.
    pub fn only(&self, key: &[String]) -> Option<Self> {
        let entries = key.iter().map(|name| Some((Cow::Owned(name.clone()), self.column(name)?)));
        entries.collect::<Option<_>>().filter(|_| !key.is_empty()).map(Self)
    }

    /// Whether both have the whole key, and not the same one.
    pub fn differs_in(&self, other: &Self, key: &[String]) -> bool {
        let pairs: Option<Vec<_>> =
            key.iter().map(|name| self.column(name).zip(other.column(name))).collect();
        pairs.is_some_and(|pairs| pairs.iter().any(|(own, others)| own != others))
    }
}

/// The content of a JSON string.
pub(super) fn string(json: &str) -> Option<Cow<'_, str>> {
    json.starts_with('"').then(|| serde_json::from_str::<Text<'_>>(json).ok())?.map(|text| text.0)
}

/// The elements of a JSON array.
pub(super) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

pub(super) fn push_string(out: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// Begins a member of the object that `out` ends within.
pub(super) fn push_name(out: &mut Vec<u8>, name: &str) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    push_string(out, name);
    out.push(b':');
}
