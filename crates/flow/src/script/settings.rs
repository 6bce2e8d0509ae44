//! `[scripts]` in `vatn.toml`, and the variables that override it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, parse_span};
use vatn_engine::{Lake, parse_size};

/// The engine itself takes a few hundred kilobytes.
const LEAST_MEMORY: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    javascript_memory: Option<String>,
    javascript_call_time: Option<String>,
    python: Option<String>,
    python_batch_time: Option<String>,
    python_user: Option<String>,
}

/// What JavaScript may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) memory: usize,
    /// For one call of a function. A job has its own time-out.
    pub(crate) call_time: Duration,
}

pub struct Settings {
    pub(crate) limits: Limits,
    pub(super) python: String,
    /// For a function and one batch of rows.
    pub(super) python_batch_time: Duration,
    pub(super) python_user: Option<String>,
}

impl Settings {
    pub fn of(lake: &Lake) -> Result<Self> {
        let written: Written = lake.config_section("scripts")?;
        let setting = |name: &str, written: Option<String>| {
            let variable = lake.variable(&format!("VATN_SCRIPTS_{}", name.to_uppercase()));
            variable.map(str::to_owned).or(written)
        };
        let wrong = |name: &str, text: &str, hint: &str| {
            Error::invalid(format!("'{text}' is not a value of {name} in [scripts]")).with_hint(hint)
        };
        let memory = setting("javascript_memory", written.javascript_memory).unwrap_or("128MB".to_owned());
        let time = setting("javascript_call_time", written.javascript_call_time).unwrap_or("5s".to_owned());
        let limits = Limits {
            memory: (parse_size(&memory).filter(|bytes| *bytes >= LEAST_MEMORY))
                .ok_or_else(|| wrong("javascript_memory", &memory, "give 1MB or more, such as 128MB"))?,
            call_time: (parse_span(&time).filter(|time| !time.is_zero()))
                .ok_or_else(|| wrong("javascript_call_time", &time, "give a span such as 5s"))?,
        };
        let batch = setting("python_batch_time", written.python_batch_time).unwrap_or("10m".to_owned());
        Ok(Self {
            limits,
            python_batch_time: (parse_span(&batch).filter(|time| !time.is_zero()))
                .ok_or_else(|| wrong("python_batch_time", &batch, "give a span such as 10m"))?,
            python: setting("python", written.python).unwrap_or("python3".to_owned()),
            python_user: setting("python_user", written.python_user),
        })
    }
}
