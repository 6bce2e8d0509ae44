//! The wording of messages.

use chrono::{DateTime, SecondsFormat};
use vatn_catalog::Notice;

use super::finding::{Detail, MOST_SHOWN};
use super::line;

const LONGEST_NAME: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Firing,
    Resolved,
    Report,
    /// The alert itself cannot be evaluated.
    Failed,
}

impl Event {
    fn as_str(self) -> &'static str {
        match self {
            Self::Firing => "firing",
            Self::Resolved => "resolved",
            Self::Report => "report",
            Self::Failed => "failed",
        }
    }
}

pub(super) fn instant(time_ms: i64) -> String {
    DateTime::from_timestamp_millis(time_ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// One notice for all the incidents of an evaluation that share an event.
pub(super) fn of(
    alert: &str,
    comment: Option<&str>,
    event: Event,
    incidents: &[Vec<Detail>],
    time_ms: i64,
) -> Notice {
    let count = if incidents.len() > 1 { format!(" ({})", incidents.len()) } else { String::new() };
    // A query without a key adds a line that says that there are more.
    let most = MOST_SHOWN + usize::from(incidents.len() == 1);
    let shown = Vec::from_iter(incidents.iter().flatten().take(most));
    let mut lines = Vec::from_iter(comment.map(|comment| line(comment, 1_000)));
    lines.extend(shown.iter().map(|detail| format!("- {}", detail.text)));
    let left_out = incidents.iter().map(Vec::len).sum::<usize>() - shown.len();
    lines.extend((left_out > 0).then(|| format!("- and {left_out} more")));
    let rows = Vec::from_iter(shown.iter().filter_map(|detail| detail.json.as_deref()));
    Notice {
        event: event.as_str().to_owned(),
        subject: format!("[vatn] {}: {}{count}", event.as_str(), line(alert, LONGEST_NAME)),
        text: lines.join("\n"),
        rows: Some(format!("[{}]", rows.join(","))),
        time_ms,
    }
}

pub(super) fn test(channel: &str, user: &str, time_ms: i64) -> Notice {
    Notice {
        event: "test".to_owned(),
        subject: format!("[vatn] test: {}", line(channel, LONGEST_NAME)),
        text: format!("{} has tested this channel.", line(user, LONGEST_NAME)),
        rows: None,
        time_ms,
    }
}
