//! Users' programs: JavaScript in an embedded engine, for functions and jobs, and Python in a child process.

mod door;
mod from_js;
mod interpreter;
mod into_js;
mod javascript;
mod promises;
mod python;
mod python_values;
mod realm;
mod settings;
mod token;

pub use door::{Door, announce_server, open_doors_with};
pub(crate) use from_js::{MOST_RESULT_BYTES, Writer};
pub(crate) use interpreter::{Python, cannot, dedented};
pub(crate) use into_js::Reader;
pub(crate) use python_values::{from_python, into_python, python_shape};
pub(crate) use realm::{Realm, lost, start};
pub(crate) use settings::Limits;
pub use settings::Settings;

use crate::job::{Attempt, Language};

pub(crate) const JAVASCRIPT: Language =
    Language { name: "javascript", options: &[], check: javascript::check, run: javascript::run };
pub(crate) const PYTHON: Language =
    Language { name: "python", options: &[], check: python::check, run: python::run };

/// What a program is told of its run. Times are ISO 8601, with the offset of the job's zone.
fn facts(attempt: &Attempt) -> serde_json::Value {
    let zone = attempt.zone.name();
    let time = |ms: i64| {
        let instant = chrono::DateTime::from_timestamp_millis(ms)?;
        Some(match (zone.parse::<chrono_tz::Tz>(), zone.parse::<chrono::FixedOffset>()) {
            (Ok(named), _) => instant.with_timezone(&named).to_rfc3339(),
            (_, Ok(offset)) => instant.with_timezone(&offset).to_rfc3339(),
            _ => instant.to_rfc3339(),
        })
    };
    serde_json::json!({
        "job": attempt.job.name(),
        "id": attempt.run.id,
        "attempt": attempt.run.attempt,
        "window_start": time(attempt.window.start_ms),
        "window_end": time(attempt.window.end_ms),
        "time_zone": zone,
    })
}
