//! Sizes and spans of time, as flags and `vatn.toml` spell them.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// Bytes, and at least one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size(pub usize);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Span(pub Duration);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        vatn_engine::parse_size(text)
            .filter(|size| *size > 0)
            .map(Self)
            .ok_or("expected a size, such as 64MB or 2GB")
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        vatn_base::parse_span(text)
            .map(Self)
            .ok_or("expected a span of time up to 100 years, such as 30s, 5m, 12h or 90d")
    }
}

/// From text, or from a bare number of bytes or seconds.
fn deserialize<'de, T: FromStr<Err = &'static str>, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize(input)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize(input)
    }
}
