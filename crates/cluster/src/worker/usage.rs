//! What the process uses, as Linux tells it. Elsewhere both figures are 0.

use std::fs::read_to_string;

use tokio::time::Instant;

/// Linux shows times in these, on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

fn cpu_seconds() -> Option<f64> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    // The program's name, in brackets, may hold spaces. User and system time are the 12th and 13th after it.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}

pub(super) fn resident_bytes() -> u64 {
    let status = read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    kilobytes.and_then(|number| number.parse::<u64>().ok()).unwrap_or(0) << 10
}

pub(super) struct CpuMeter {
    cores: f64,
    at: Instant,
    seconds: f64,
}

impl CpuMeter {
    /// A worker with fewer slots than cores is fully used when its slots are.
    pub fn new(slots: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(slots) as f64;
        Self { cores, at: Instant::now(), seconds: cpu_seconds().unwrap_or(0.0) }
    }

    /// The share of its cores that the process has used since the last call.
    pub fn share(&mut self) -> f64 {
        let (now, seconds) = (Instant::now(), cpu_seconds().unwrap_or(0.0));
        let share = (seconds - self.seconds) / ((now - self.at).as_secs_f64().max(0.01) * self.cores);
        (self.at, self.seconds) = (now, seconds);
        share.clamp(0.0, 1.0)
    }
}
