//! Loose records that are in memory: messages, pushed bodies, tailed lines and rejects to replay.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Schema;
use vatn_base::{Error, Result};

use crate::{Decoded, Format, Policy, ReadOptions};

/// Turns each record into exactly one row or one reject. Clones are cheap.
#[derive(Clone, Debug)]
pub struct RecordDecoder {
    dialect: Arc<str>,
}

/// The whole records at the start of some bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Split {
    pub records: Vec<Range<usize>>,
    /// Where the next call must start.
    pub end: usize,
}

fn pending<T>() -> Result<T> {
    Err(Error::unsupported("loose records cannot be decoded yet"))
}

impl RecordDecoder {
    pub fn new(_format: Format, _options: &ReadOptions, _time_zone: &str) -> Result<Self> {
        pending()
    }

    pub fn for_replay(
        _dialect: &str,
        _options: &[(String, String)],
        _policy: Policy,
        _time_zone: &str,
    ) -> Result<Self> {
        pending()
    }

    pub fn with_header(
        &self,
        _head: &[u8],
        _complete: bool,
        _target: Option<&Schema>,
    ) -> Result<Option<(Self, usize)>> {
        pending()
    }

    pub fn dialect(&self) -> Arc<str> {
        self.dialect.clone()
    }

    pub fn split(&self, _bytes: &[u8], _complete: bool) -> Split {
        Split::default()
    }

    pub fn decode(&self, _records: &[&[u8]], _target: Option<&Schema>, _now_micros: i64) -> Result<Decoded> {
        pending()
    }
}
