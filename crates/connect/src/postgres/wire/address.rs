//! Where a server is, and how to be let in.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};
use vatn_base::{Error, Result};

use super::tls::Tls;
use crate::Settings;

/// The catalog's options. The first four may be parameters of the URI too.
pub(in crate::postgres) const OPTIONS: &[&str] =
    &["sslmode", "sslrootcert", "sslcert", "sslkey", "unbounded-numeric", "publication"];

const PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "channel_binding",
    "application_name",
    "connect_timeout",
    "dbname",
    "host",
    "port",
    "user",
];

/// It holds the password, so it prints as the host and port alone.
pub(in crate::postgres) struct Address {
    /// A name, an IP address, or the folder of a Unix socket.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) user: String,
    pub(super) password: Option<String>,
    pub(super) database: String,
    pub(super) application: String,
    pub(super) tls: Option<Tls>,
    /// Whether SCRAM must bind to the TLS channel (`true`), must not, or does if it can.
    pub(super) binds: Option<bool>,
    pub(super) patience: Duration,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

fn malformed(why: impl fmt::Display) -> Error {
    Error::invalid("the option uri is not a PostgreSQL URI")
        .because(why)
        .with_hint("write it as postgres://user@host:5432/database?sslmode=verify-full")
}

fn decoded(text: &str) -> Result<String> {
    let text =
        percent_decode_str(text).decode_utf8().map_err(|_| malformed("an escape in it is not UTF-8"))?;
    Ok(text.into_owned())
}

/// The parts of a URI, under the names of libpq's parameters.
fn parameters(uri: &str) -> Result<BTreeMap<String, String>> {
    let url = Url::parse(uri).map_err(malformed)?;
    if !matches!(url.scheme(), "postgres" | "postgresql") {
        return Err(malformed(format!("it starts with {}:", url.scheme())));
    }
    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => decoded(url.host_str().unwrap_or_default())?,
    };
    let parts = [
        ("host", host),
        ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
        ("user", decoded(url.username())?),
        ("dbname", decoded(url.path().trim_start_matches('/'))?),
    ];
    let mut given: BTreeMap<_, _> = parts.map(|(name, value)| (name.to_owned(), value)).into();
    given.retain(|_, value| !value.is_empty());
    // Unlike in a form, a plus sign is itself.
    for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if !PARAMETERS.contains(&name) {
            return Err(Error::invalid(format!("the URI's parameter {name} is not supported"))
                .with_hint(format!("the parameters are {}", PARAMETERS.join(", ")))
                .suggest(name, PARAMETERS));
        }
        given.insert(name.to_owned(), decoded(value)?);
    }
    Ok(given)
}

impl Address {
    pub(in crate::postgres) fn new(settings: &Settings) -> Result<Self> {
        let mut given = parameters(&settings.uri)?;
        given.extend(settings.options.iter().map(|(name, value)| ((*name).to_owned(), value.clone())));
        let get = |name: &str| given.get(name).map(String::as_str);
        let number = |name: &str| {
            let wrong = || malformed(format!("its {name} is not a number from 1 to 65535"));
            get(name).map(|text| text.parse().ok().filter(|n: &u16| *n > 0).ok_or_else(wrong)).transpose()
        };
        let host = get("host").ok_or_else(|| malformed("it names no host"))?;
        if host.contains(',') {
            return Err(Error::unsupported("a URI with several hosts is not supported")
                .with_hint("name the primary, or an address that leads to it"));
        }
        let files = ["sslrootcert", "sslcert", "sslkey"].map(get);
        let is_local = host.starts_with('/');
        if !settings.trusted && (is_local || files.iter().flatten().any(|file| *file != "system")) {
            return Err(Error::denied("only an administrator may name a file or a socket of this machine"));
        }
        let user = settings.user.as_deref().or(get("user")).ok_or_else(|| {
            Error::invalid("the catalog names no user")
                .with_hint("put one in the URI, or give the option user")
        })?;
        Ok(Self {
            host: host.to_owned(),
            port: number("port")?.unwrap_or(5432),
            user: user.to_owned(),
            password: settings.password.clone(),
            database: get("dbname").unwrap_or(user).to_owned(),
            application: get("application_name").unwrap_or("vatn").to_owned(),
            tls: Tls::new(get("sslmode"), files)?.filter(|_| !is_local),
            binds: match get("channel_binding") {
                None | Some("prefer") => None,
                Some("require") => Some(true),
                Some("disable") => Some(false),
                Some(_) => return Err(malformed("its channel_binding is not disable, prefer or require")),
            },
            patience: number("connect_timeout")?
                .map_or(settings.connect_timeout, |seconds| Duration::from_secs(seconds.into())),
        })
    }
}
