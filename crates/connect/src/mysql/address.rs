//! Where the server is, and how a connection to it is secured.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::{Host, Url};
use vatn_base::{Error, Result};

use super::connection::{Connection, failure};
use crate::Settings;

/// Each may also be a parameter of the URI.
pub(super) const OPTIONS: &[&str] =
    &["ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "ssl-server-name", "socket"];

const FORM: &str = "it reads mysql://USER:PASSWORD@HOST:3306/DATABASE";
const DEFAULT_PORT: u16 = 3306;
/// The protocol's own limit. An event of the binlog may be larger than the server's `max_allowed_packet`.
const LARGEST_PACKET: usize = 1 << 30;
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Whatever the server's defaults are, these give values and statements the meaning that the driver assumes.
/// A result may be left unread for long, while the lake takes in what has come.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, completion_type = 0, \
    sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615, sql_notes = 1, max_sort_length = 262144, \
    sort_buffer_size = 16777216, net_write_timeout = 86400 \
    /*!80003 , information_schema_stats_expiry = 0 */ \
    /*!80030 , show_gipk_in_create_table_and_information_schema = ON */";

/// It holds the password, and so cannot be printed.
pub(super) struct Address {
    options: Opts,
    /// Whether to go on without TLS if the server has none.
    tls_is_optional: bool,
    /// The host and port, or the socket.
    place: String,
    pub patience: Duration,
}

impl Address {
    pub fn new(settings: &Settings) -> Result<Self> {
        let malformed = || Error::invalid("the option uri is not a MySQL address").with_hint(FORM);
        let url = Url::parse(&settings.uri).map_err(|error| malformed().because(error))?;
        if url.scheme() != "mysql" || url.fragment().is_some() {
            return Err(malformed());
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(malformed().because("it names no host")),
        };
        let port = url.port().unwrap_or(DEFAULT_PORT);
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let user = settings.user.clone().or_else(|| decoded(url.username())).ok_or_else(|| {
            Error::invalid("a MySQL catalog needs a user")
                .with_hint("give the option user, or one in the uri")
        })?;

        let given = Given::new(settings, &url)?;
        let socket = given.path("socket")?.map(|path| path.display().to_string());
        let (tls, tls_is_optional) = given.tls()?;
        if socket.is_some() && tls.is_some() && !tls_is_optional {
            return Err(Error::invalid("a connection through a socket has no TLS")
                .with_hint("leave out the option socket, or those for TLS"));
        }
        let place =
            socket.clone().unwrap_or_else(|| format!("{}:{port}", url.host_str().unwrap_or_default()));
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(port)
            .user(Some(user))
            .pass(settings.password.clone())
            .db_name(decoded(url.path().trim_start_matches('/')))
            .ssl_opts(tls.filter(|_| socket.is_none()))
            .socket(socket)
            // The library would ask the server for the path of its socket, and sign in there on this machine.
            // It serves LOAD DATA LOCAL only through a handler, and is given none.
            .prefer_socket(false)
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(0))
            .stmt_cache_size(4)
            .tcp_keepalive(Some(KEEPALIVE))
            .setup(vec![SESSION]);
        Ok(Self { options: options.into(), tls_is_optional, place, patience: settings.connect_timeout })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            match Conn::new(self.options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls_is_optional =>
                {
                    Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)).await
                }
                outcome => outcome,
            }
        };
        let outcome = match tokio::time::timeout(self.patience, connecting).await {
            Ok(outcome) => outcome.map(Connection::new).map_err(refusal),
            Err(_) => Err(Error::unavailable(format!("it gave no answer in {:?}", self.patience))
                .with_hint("check the address, or raise the option connect-timeout")),
        };
        outcome.map_err(|error| error.context(format!("cannot connect to MySQL at {}", self.place)))
    }
}

fn refusal(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::invalid("the server does not offer TLS")
                .with_hint("give the server a certificate, or set the option ssl-mode to 'preferred'")
        }
        mysql_async::Error::Io(error) if error.to_string().contains("certificate") => {
            Error::unavailable(innermost(&error)).with_hint(
                "give the authority that signed the server's certificate as the option ssl-ca, and the \
                 certificate's name as ssl-server-name if it is not the host's",
            )
        }
        error => failure(error),
    }
}

/// The library repeats "Input/output error" at each level.
pub(super) fn innermost(error: &mysql_async::IoError) -> String {
    match error {
        mysql_async::IoError::Io(error) => error.to_string(),
        mysql_async::IoError::Tls(error) => error.to_string(),
    }
}

/// The driver's own options, from the catalog's or else from its URI.
struct Given {
    options: BTreeMap<&'static str, String>,
    trusted: bool,
}

impl Given {
    fn new(settings: &Settings, url: &Url) -> Result<Self> {
        let mut options = settings.options.clone();
        for (name, value) in url.query_pairs() {
            let known = OPTIONS.iter().find(|known| **known == name).ok_or_else(|| {
                Error::invalid(format!("the uri has the unknown parameter {name}"))
                    .with_hint(format!("it may have {}", OPTIONS.join(", ")))
            })?;
            options.entry(known).or_insert_with(|| value.into_owned());
        }
        Ok(Self { options, trusted: settings.trusted })
    }

    fn path(&self, option: &str) -> Result<Option<PathBuf>> {
        match self.options.get(option) {
            Some(_) if !self.trusted => Err(Error::denied(format!(
                "the option {option} names a file of this machine, which only an administrator may do"
            ))),
            path => Ok(path.map(PathBuf::from)),
        }
    }

    fn file(&self, option: &str) -> Result<Option<Vec<u8>>> {
        if self.options.get(option).is_some_and(|text| text.contains("-----BEGIN")) {
            return Err(Error::invalid(format!("the option {option} must name a file")));
        }
        let read = |path: PathBuf| {
            std::fs::read(&path).map_err(|error| {
                Error::invalid(format!("cannot read {}, which the option {option} names", path.display()))
                    .because(error)
            })
        };
        self.path(option)?.map(read).transpose()
    }

    /// What to ask of TLS, and whether the connection may do without.
    fn tls(&self) -> Result<(Option<SslOpts>, bool)> {
        let has = |option: &str| self.options.contains_key(option);
        let verifying = ["ssl-ca", "ssl-server-name"].into_iter().find(|option| has(option));
        let mode = match self.options.get("ssl-mode") {
            Some(mode) => mode.to_ascii_lowercase().replace('-', "_"),
            None if verifying.is_some() => "verify_identity".to_owned(),
            None if has("ssl-cert") => "required".to_owned(),
            None => "preferred".to_owned(),
        };
        let tls = match mode.as_str() {
            "disabled" | "preferred" | "required" => {
                let idle = verifying.or((mode == "disabled" && has("ssl-cert")).then_some("ssl-cert"));
                if let Some(option) = idle {
                    return Err(Error::invalid(format!(
                        "with ssl-mode '{mode}', {option} would have no effect"
                    ))
                    .with_hint("set ssl-mode to 'verify_identity'"));
                }
                SslOpts::default().with_danger_accept_invalid_certs(true)
            }
            "verify_identity" => self.verification()?,
            // The library's switch for it looks for words that rustls does not use.
            "verify_ca" => {
                return Err(Error::unsupported("the ssl-mode 'verify_ca' is not supported").with_hint(
                    "use 'verify_identity', with ssl-server-name if the certificate's name is not the host's",
                ));
            }
            _ => {
                return Err(Error::invalid(format!("'{mode}' is not an ssl-mode"))
                    .with_hint("it is 'disabled', 'preferred', 'required' or 'verify_identity'"));
            }
        };
        let identity = match (self.file("ssl-cert")?, self.file("ssl-key")?) {
            (Some(chain), Some(key)) => Some(ClientIdentity::new(chain.into(), key.into())),
            (None, None) => None,
            _ => return Err(Error::invalid("the options ssl-cert and ssl-key go together")),
        };
        Ok(((mode != "disabled").then(|| tls.with_client_identity(identity)), mode == "preferred"))
    }

    fn verification(&self) -> Result<SslOpts> {
        let own = self.file("ssl-ca")?;
        let tls = SslOpts::default()
            .with_disable_built_in_roots(own.is_some())
            .with_danger_tls_hostname_override(self.options.get("ssl-server-name").cloned());
        Ok(tls.with_root_certs(own.into_iter().map(Into::into).collect()))
    }
}
