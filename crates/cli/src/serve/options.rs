//! A server's settings. Each is a flag, and a key of `[server]` in `vatn.toml` that the flag overrides.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_cluster::SchedulerSettings;
use vatn_engine::{Lake, QueryLimits};
use vatn_server::{Console, Listen, Settings, TlsFiles};

use super::log;
use crate::quantity::{Size, Span};

/// The files that `build.rs` has listed.
static CONSOLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
const QUEUED_QUERIES: u32 = 256;
const FEWEST_RUNNING_QUERIES: usize = 16;

#[derive(Debug, Args, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    /// Where HTTP and the Iceberg REST catalog listen, or off [default: 127.0.0.1:8181]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,

    /// Where the PostgreSQL wire listens, or off [default: 127.0.0.1:5433]
    #[arg(long, value_name = "ADDR")]
    pg_listen: Option<Address>,

    /// Where Flight SQL listens, or off [default: 127.0.0.1:32010]
    #[arg(long, value_name = "ADDR")]
    flight_listen: Option<Address>,

    /// Where the Hive Metastore's protocol listens, or off. It asks for no credential [default: off]
    #[arg(long, value_name = "ADDR")]
    hive_listen: Option<Address>,

    /// The user as whom all its clients act
    #[arg(long, value_name = "USER")]
    hive_user: Option<String>,

    /// Where workers join, or off [default: off]
    #[arg(long, value_name = "ADDR")]
    cluster_listen: Option<Address>,

    /// Serve the console from this folder of built files [default: those in the binary]
    #[arg(long, value_name = "DIR")]
    console_dir: Option<PathBuf>,

    /// The certificate that every door presents, then its chain, as PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// How many statements run at once [default: twice the cores, and at least 16]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_running_queries: Option<NonZeroU32>,

    /// How many more may wait their turn [default: 256]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_queued_queries: Option<u32>,

    /// The longest that a statement may take, such as 10m [default: 0, no limit]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    query_timeout: Option<Span>,

    /// The most memory that a statement may use, such as 2GB [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    query_memory: Option<Size>,

    /// The most memory that all statements together may use [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    total_query_memory: Option<Size>,

    /// The largest request, other than an upload [default: 16MB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    max_request_size: Option<Size>,

    /// The most that one load may upload [default: 10GB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    max_upload_size: Option<Size>,

    /// Connections to each door [default: 1000]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_connections: Option<NonZeroU32>,

    /// Sessions that outlive a request [default: 256]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_sessions: Option<NonZeroU32>,

    /// How long running work may go on after SIGTERM or Ctrl-C [default: 20s]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    shutdown_grace: Option<Span>,

    /// How long a worker may be silent before it counts as dead [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    worker_timeout: Option<Span>,

    /// How long a statement waits for a new worker once the last has gone [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    worker_grace: Option<Span>,

    /// The largest result that workers may hand to one statement, compressed [default: 100GB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    max_cluster_result: Option<Size>,

    /// The form of the log on standard error [default: text]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub(super) log_format: Option<log::Format>,

    /// The least that is logged [default: info]
    #[arg(long, value_enum, value_name = "LEVEL")]
    pub(super) log_level: Option<log::Level>,
}

/// Flags for `[oidc]`.
#[derive(Debug, Args)]
#[command(next_help_heading = "OpenID Connect")]
pub(crate) struct Oidc {
    /// Take bearer tokens that this issuer has signed
    #[arg(long, value_name = "URL")]
    oidc_issuer: Option<String>,

    /// The audience that they must name
    #[arg(long, value_name = "NAME")]
    oidc_audience: Option<String>,

    /// The claim that names the user [default: sub]
    #[arg(long, value_name = "CLAIM")]
    oidc_user_claim: Option<String>,

    /// The claim whose groups are the user's roles [default: groups]
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
}

impl Oidc {
    /// Each flag stands in for the variable that overrides the file.
    pub fn put_in(&self, environment: &mut BTreeMap<String, String>) {
        let flags = [
            ("VATN_OIDC_ISSUER", &self.oidc_issuer),
            ("VATN_OIDC_AUDIENCE", &self.oidc_audience),
            ("VATN_OIDC_USER_CLAIM", &self.oidc_user_claim),
            ("VATN_OIDC_GROUPS_CLAIM", &self.oidc_groups_claim),
        ];
        environment
            .extend(flags.into_iter().filter_map(|(name, flag)| Some((name.to_owned(), flag.clone()?))));
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Address(Listen);

impl Address {
    /// `None` for `off`.
    pub fn host_and_port(self) -> Option<String> {
        match self.0 {
            Listen::Off => None,
            Listen::At(address) | Listen::IfFree(address) => Some(address),
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(Listen::Off));
        }
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        match port.parse::<u16>() {
            Ok(port) if host.is_empty() => Ok(Self(Listen::At(format!("127.0.0.1:{port}")))),
            Ok(_) if !host.contains('/') => Ok(Self(Listen::At(text.to_owned()))),
            _ => Err("expected HOST:PORT, such as 0.0.0.0:8181, a port on loopback, or off"),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl Options {
    /// What `vatn.toml` says. Its paths start from the lake's folder.
    pub fn of(lake: &Lake) -> Result<Self> {
        let file: Self = lake.config_section("server")?;
        let in_lake = |path: Option<PathBuf>| path.map(|path| lake.folder().join(path));
        Ok(Self {
            console_dir: in_lake(file.console_dir),
            tls_cert: in_lake(file.tls_cert),
            tls_key: in_lake(file.tls_key),
            ..file
        })
    }

    pub(super) fn over(self, file: Self) -> Self {
        Self {
            listen: self.listen.or(file.listen),
            pg_listen: self.pg_listen.or(file.pg_listen),
            flight_listen: self.flight_listen.or(file.flight_listen),
            hive_listen: self.hive_listen.or(file.hive_listen),
            hive_user: self.hive_user.or(file.hive_user),
            cluster_listen: self.cluster_listen.or(file.cluster_listen),
            console_dir: self.console_dir.or(file.console_dir),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            max_running_queries: self.max_running_queries.or(file.max_running_queries),
            max_queued_queries: self.max_queued_queries.or(file.max_queued_queries),
            query_timeout: self.query_timeout.or(file.query_timeout),
            query_memory: self.query_memory.or(file.query_memory),
            total_query_memory: self.total_query_memory.or(file.total_query_memory),
            max_request_size: self.max_request_size.or(file.max_request_size),
            max_upload_size: self.max_upload_size.or(file.max_upload_size),
            max_connections: self.max_connections.or(file.max_connections),
            max_sessions: self.max_sessions.or(file.max_sessions),
            shutdown_grace: self.shutdown_grace.or(file.shutdown_grace),
            worker_timeout: self.worker_timeout.or(file.worker_timeout),
            worker_grace: self.worker_grace.or(file.worker_grace),
            max_cluster_result: self.max_cluster_result.or(file.max_cluster_result),
            log_format: self.log_format.or(file.log_format),
            log_level: self.log_level.or(file.log_level),
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        let tls = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificates), Some(key)) => Some(TlsFiles { certificates, key }),
            (None, None) => None,
            _ => {
                return Err(Error::invalid("TLS needs both a certificate and its key")
                    .with_hint("give --tls-cert and --tls-key, or tls_cert and tls_key in [server]"));
            }
        };
        let console = match self.console_dir.clone() {
            None => Console::Embedded(CONSOLE),
            Some(folder) if folder.join("index.html").is_file() => Console::Folder(folder),
            Some(folder) => {
                return Err(Error::invalid(format!("{} holds no built console", folder.display()))
                    .with_hint("npm run build in console/ makes console/dist"));
            }
        };
        let default = Settings::default();
        let door = |address: &Option<Address>, default| address.clone().map_or(default, |address| address.0);
        Ok(Settings {
            http: door(&self.listen, default.http),
            postgres: door(&self.pg_listen, default.postgres),
            flight: door(&self.flight_listen, default.flight),
            hive: door(&self.hive_listen, default.hive),
            hive_user: self.hive_user.clone(),
            console,
            tls,
            max_request_bytes: self.max_request_size.map_or(default.max_request_bytes, |size| size.0),
            max_upload_bytes: self.max_upload_size.map_or(default.max_upload_bytes, |size| size.0 as u64),
            max_connections: self.max_connections.map_or(default.max_connections, count),
            max_sessions: self.max_sessions.map_or(default.max_sessions, count),
            shutdown_grace: self.shutdown_grace.map_or(default.shutdown_grace, |span| span.0),
            more_metrics: vec![vatn_cluster::metrics],
            ..default
        })
    }

    /// `None` if the server takes no workers.
    pub(super) fn scheduler(&self) -> Result<Option<SchedulerSettings>> {
        let Some(listen) = self.cluster_listen.clone().and_then(Address::host_and_port) else {
            return Ok(None);
        };
        let default = SchedulerSettings::default();
        let worker_timeout = self.worker_timeout.map_or(default.worker_timeout, |span| span.0);
        if worker_timeout.as_secs() == 0 {
            return Err(Error::invalid("worker_timeout must be at least 1s"));
        }
        Ok(Some(SchedulerSettings {
            listen,
            worker_timeout,
            worker_grace: self.worker_grace.map_or(default.worker_grace, |span| span.0),
            max_result_bytes: self.max_cluster_result.map_or(default.max_result_bytes, |size| size.0 as u64),
        }))
    }

    pub(super) fn query_limits(&self) -> QueryLimits {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let memory = self.query_memory.map(|size| size.0);
        let enough = vatn_engine::default_memory_limit().max(memory.unwrap_or(0));
        QueryLimits {
            running: self.max_running_queries.map_or(FEWEST_RUNNING_QUERIES.max(2 * cores), count),
            queued: self.max_queued_queries.unwrap_or(QUEUED_QUERIES) as usize,
            timeout: self.query_timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero()),
            memory,
            total_memory: Some(self.total_query_memory.map_or(enough, |size| size.0)),
        }
    }
}

fn count(number: NonZeroU32) -> usize {
    number.get() as usize
}
