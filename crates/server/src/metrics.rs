//! The server's counters, and their text for Prometheus.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use vatn_flow::job::{self, RunState};
use vatn_ingest::pipe::Overview;

use crate::{Door, Settings, Shared};

/// The upper bounds of the buckets of requests' times, in seconds.
const BUCKETS: [f64; 8] = [0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, f64::INFINITY];

pub(crate) struct Metrics {
    started: Instant,
    doors: [Connections; Door::ALL.len()],
    /// By the route's pattern and never its path, so clients cannot make the map grow.
    routes: Mutex<BTreeMap<String, Route>>,
}

pub(crate) struct Connections {
    /// One is taken for as long as a connection lasts.
    pub places: Arc<Semaphore>,
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
}

#[derive(Default, Clone)]
struct Route {
    statuses: BTreeMap<u16, u64>,
    buckets: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Metrics {
    pub fn new(settings: &Settings) -> Self {
        let doors = Door::ALL.map(|_| Connections {
            places: Arc::new(Semaphore::new(settings.max_connections)),
            accepted: AtomicU64::new(0),
            refused: AtomicU64::new(0),
        });
        Self { started: Instant::now(), doors, routes: Mutex::default() }
    }

    pub fn door(&self, door: Door) -> &Connections {
        &self.doors[door as usize]
    }

    pub fn answered(&self, route: &str, status: u16, took: Duration) {
        let mut routes = self.routes.lock();
        let route = routes.entry(route.to_owned()).or_default();
        *route.statuses.entry(status).or_default() += 1;
        route.seconds += took.as_secs_f64();
        for (count, bound) in route.buckets.iter_mut().zip(BUCKETS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }
}

struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, series: impl Display, value: impl Display) {
        let _ = writeln!(self.0, "{series} {value}");
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: impl Display) {
        self.family(name, kind, help);
        self.sample(name, value);
    }

    fn by_door(&mut self, name: &str, kind: &str, help: &str, value: impl Fn(Door) -> u64) {
        self.family(name, kind, help);
        for door in Door::ALL {
            self.sample(format_args!("{name}{{door=\"{}\"}}", door.name()), value(door));
        }
    }

    fn pipes(&mut self, pipes: &[Overview]) {
        type Value = fn(&Overview) -> Option<f64>;
        let label = |pipe: &Overview| pipe.object.name.replace('\\', "\\\\").replace('"', "\\\"");
        let families: [(&str, &str, &str, Value); 7] = [
            ("rows_total", "counter", "Rows that a pipe has landed.", |pipe| Some(pipe.status.rows as f64)),
            ("rejects_total", "counter", "Bad rows set aside.", |pipe| Some(pipe.status.rejects as f64)),
            ("commits_total", "counter", "Commits with rows.", |pipe| Some(pipe.status.commits as f64)),
            ("lag", "gauge", "Messages or bytes yet to be read.", |pipe| {
                Some(pipe.status.report.lag? as f64)
            }),
            ("retained_log_bytes", "gauge", "The log that its source holds for it.", |pipe| {
                Some(pipe.retained_bytes? as f64)
            }),
            ("rows_per_second", "gauge", "The recent rate.", |pipe| Some(pipe.rows_per_second)),
            ("last_commit_timestamp_seconds", "gauge", "When rows last landed.", |pipe| {
                Some(pipe.status.last_commit_ms? as f64 / 1e3)
            }),
        ];
        for (name, kind, help, value) in families {
            self.family(&format!("vatn_pipe_{name}"), kind, help);
            for (pipe, value) in pipes.iter().filter_map(|pipe| Some((label(pipe), value(pipe)?))) {
                self.sample(format_args!("vatn_pipe_{name}{{pipe=\"{pipe}\"}}"), value);
            }
        }
        self.family("vatn_pipe_state", "gauge", "1 for the state that a pipe is in.");
        for (pipe, state) in pipes.iter().flat_map(|pipe| Overview::STATES.map(|state| (pipe, state))) {
            let series = format!("vatn_pipe_state{{pipe=\"{}\",state=\"{state}\"}}", label(pipe));
            self.sample(series, u8::from(pipe.state == state));
        }
    }

    /// Totals, since a lake may have thousands of jobs.
    fn jobs(&mut self, jobs: &[job::Overview]) {
        let count = |counts: fn(&&job::Overview) -> bool| jobs.iter().filter(counts).count();
        self.single("vatn_jobs", "gauge", "Jobs that are defined.", jobs.len());
        self.single("vatn_jobs_paused", "gauge", "Jobs that are paused.", count(|job| job.is_paused));
        self.single(
            "vatn_jobs_late",
            "gauge",
            "Jobs that are late.",
            count(|job| job.late_since_ms.is_some()),
        );
        self.family(
            "vatn_job_runs",
            "gauge",
            "Runs that have not ended, or have failed and not been made good.",
        );
        for state in
            RunState::ALL.into_iter().filter(|state| !state.has_ended() || *state == RunState::Failed)
        {
            let runs: i64 = jobs.iter().map(|job| job.count(state)).sum();
            self.sample(format_args!("vatn_job_runs{{state=\"{}\"}}", state.as_str()), runs);
        }
        self.family("vatn_job_attempts_total", "counter", "Attempts that have ended on this server.");
        for (outcome, count) in job::attempts_ended() {
            self.sample(format_args!("vatn_job_attempts_total{{outcome=\"{outcome}\"}}"), count);
        }
    }

    fn cache(&mut self, lake: &vatn_engine::Lake) {
        type Value = fn(&vatn_storage::CacheFigures) -> Option<f64>;
        let label =
            |name: &str| format!("{{worker=\"{}\"}}", name.replace('\\', "\\\\").replace('"', "\\\""));
        let workers = lake.cache_peers().map_or(Vec::new(), |peers| peers.figures());
        let mut nodes = vec![(String::new(), lake.cache().figures())];
        nodes.extend(workers.into_iter().map(|(name, figures)| (label(&name), figures)));
        let families: [(&str, &str, &str, Value); 9] = [
            ("hits_total", "counter", "Blocks that the data cache has served.", |node| {
                Some(node.hits as f64)
            }),
            ("misses_total", "counter", "Blocks that it has fetched.", |node| Some(node.misses as f64)),
            ("hit_rate", "gauge", "The share of hits since the start.", |node| node.hit_rate()),
            ("hit_bytes_total", "counter", "The bytes of the hits.", |node| Some(node.hit_bytes as f64)),
            ("miss_bytes_total", "counter", "The bytes of the misses.", |node| Some(node.miss_bytes as f64)),
            ("memory_bytes", "gauge", "What it holds in memory.", |node| Some(node.memory_bytes as f64)),
            ("disk_bytes", "gauge", "What its files take.", |node| Some(node.disk_bytes as f64)),
            ("disk_errors_total", "counter", "Failures of its disk.", |node| Some(node.disk_errors as f64)),
            ("disk_failing", "gauge", "1 while its disk cannot be used.", |node| {
                Some(node.disk_problem.is_some().into())
            }),
        ];
        for (name, kind, help, value) in families {
            self.family(&format!("vatn_cache_{name}"), kind, help);
            for (labels, value) in nodes.iter().filter_map(|(labels, node)| Some((labels, value(node)?))) {
                self.sample(format_args!("vatn_cache_{name}{labels}"), value);
            }
        }
    }

    fn requests(&mut self, routes: &BTreeMap<String, Route>) {
        let name = "vatn_http_requests_total";
        self.family(name, "counter", "HTTP requests answered.");
        for (pattern, route) in routes {
            for (status, count) in &route.statuses {
                self.sample(format_args!("{name}{{route=\"{pattern}\",status=\"{status}\"}}"), count);
            }
        }
        let name = "vatn_http_request_duration_seconds";
        self.family(name, "histogram", "Time until the head of the response.");
        for (pattern, route) in routes {
            for (count, bound) in route.buckets.iter().zip(BUCKETS) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".to_owned() };
                self.sample(format_args!("{name}_bucket{{route=\"{pattern}\",le=\"{bound}\"}}"), count);
            }
            self.sample(format_args!("{name}_sum{{route=\"{pattern}\"}}"), route.seconds);
            self.sample(
                format_args!("{name}_count{{route=\"{pattern}\"}}"),
                route.statuses.values().sum::<u64>(),
            );
        }
    }
}

pub(crate) fn render(shared: &Shared, pipes: &[Overview], jobs: &[job::Overview]) -> String {
    let (metrics, mut page) = (&shared.metrics, Page(String::new()));
    page.family("vatn_build_info", "gauge", "The server's version.");
    page.sample(concat!("vatn_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1);
    page.single("vatn_uptime_seconds", "gauge", "Time since the start.", metrics.started.elapsed().as_secs());
    if let Some(bytes) = resident_bytes() {
        page.single("process_resident_memory_bytes", "gauge", "Resident memory.", bytes);
    }
    let queries = shared.lake.activity().counts();
    page.single("vatn_queries_running", "gauge", "Statements that are running.", queries.running);
    page.single("vatn_queries_queued", "gauge", "Statements that wait their turn.", queries.queued);
    page.family("vatn_queries_total", "counter", "Statements that have ended.");
    for (state, count) in
        [("succeeded", queries.succeeded), ("failed", queries.failed), ("cancelled", queries.cancelled)]
    {
        page.sample(format_args!("vatn_queries_total{{state=\"{state}\"}}"), count);
    }
    page.single("vatn_query_seconds_total", "counter", "The time that they took.", queries.seconds);

    page.single("vatn_http_sessions", "gauge", "Sessions held open over HTTP.", shared.sessions.len());
    page.by_door("vatn_connections", "gauge", "Open connections.", |door| {
        (shared.settings.max_connections - metrics.door(door).places.available_permits()) as u64
    });
    page.by_door("vatn_connections_total", "counter", "Connections accepted.", |door| {
        metrics.door(door).accepted.load(Relaxed)
    });
    page.by_door("vatn_connections_refused_total", "counter", "Connections past the limit.", |door| {
        metrics.door(door).refused.load(Relaxed)
    });
    let routes = metrics.routes.lock().clone();
    page.requests(&routes);
    page.pipes(pipes);
    page.jobs(jobs);
    page.0.extend(shared.settings.more_metrics.iter().map(|lines| lines(&shared.lake)));
    page.cache(&shared.lake);
    page.0
}

/// On Linux.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}
