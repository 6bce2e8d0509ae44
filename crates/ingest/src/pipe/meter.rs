//! What a runner says of its pipe while all is well.

use std::collections::VecDeque;

use vatn_catalog::{ObjectId, Report};
use vatn_engine::Lake;

/// The rate is that of the commits within this time.
pub(super) const RATE_MS: i64 = 10_000;

#[derive(Default)]
pub(super) struct Meter {
    /// When each recent commit began, and its rows.
    recent: VecDeque<(i64, u64)>,
    rows_per_minute: Option<i64>,
    reported: Option<Report>,
}

impl Meter {
    pub(super) fn measure(&mut self, lake: &Lake, began_ms: i64, rows: u64) {
        let now = lake.ambient().now_ms();
        self.recent.retain(|(began, _)| (0..RATE_MS).contains(&(now - began)));
        self.recent.push_back((began_ms, rows));
        let rows: u64 = self.recent.iter().map(|(_, rows)| rows).sum();
        let span_ms = self.recent.front().map_or(0, |(first, _)| now - first).max(1_000);
        self.rows_per_minute = Some(rows as i64 * 60_000 / span_ms);
    }

    /// Reports the lag and the rate, unless it has said just that. It is a best effort.
    pub(super) async fn report(&mut self, lake: &Lake, pipe: ObjectId, lag: Option<u64>) {
        let lag = lag.map(|lag| lag.try_into().unwrap_or(i64::MAX));
        let report = Report { lag, rows_per_minute: self.rows_per_minute, is_retrying: false, error: None };
        if self.reported.as_ref() != Some(&report)
            && let Ok(catalog) = lake.create_catalog().await
            && catalog.report_on_pipe(pipe, &report, lake.ambient().now_ms()).await.is_ok()
        {
            self.reported = Some(report);
        }
    }
}
