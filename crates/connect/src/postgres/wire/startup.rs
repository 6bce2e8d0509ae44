//! Reaching the server, signing in, and pinning the settings on which values' spelling depends.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use vatn_base::{Error, Result};

use super::{Address, Connection, Reader, Socket, garbled, unsendable};

const OLDEST_VERSION: u32 = 13;
/// A silent peer is probed after this long, and as often.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The scale of `money` is asked for first, since it is the locale's.
const PINNED: &str = "SELECT pg_catalog.scale('0'::pg_catalog.money::pg_catalog.numeric); SET lc_monetary = 'C'; \
    SET DateStyle = 'ISO, YMD'; SET IntervalStyle = 'iso_8601'; SET TimeZone = 'UTC'; SET extra_float_digits = 3; \
    SET bytea_output = 'hex'; SET standard_conforming_strings = on; SET array_nulls = on; \
    SET idle_in_transaction_session_timeout = 0";

/// A copy takes as long as it takes, and must fail rather than miss rows that a policy hides.
const FOR_PIPES: &str = "; SET statement_timeout = 0; SET lock_timeout = 0; SET row_security = off; SET jit = off; \
    SET max_parallel_workers_per_gather = 0; \
    SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings WHERE name = 'transaction_timeout'";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::postgres) enum Mode {
    Queries,
    Copying,
    Replication,
}

fn unreachable(error: std::io::Error) -> Error {
    Error::unavailable(error.to_string())
        .with_hint("check the URI's host and port, and that the server is running")
}

/// A socket, encrypted if it is to be, and then the hash of the server's certificate.
async fn dial(address: &Address) -> Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
    #[cfg(unix)]
    if address.host.starts_with('/') {
        let path = format!("{}/.s.PGSQL.{}", address.host, address.port);
        return Ok((Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?), None));
    }
    let mut socket = TcpStream::connect((address.host.as_str(), address.port)).await.map_err(unreachable)?;
    let probes = TcpKeepalive::new().with_time(KEEP_ALIVE).with_interval(KEEP_ALIVE);
    socket.set_nodelay(true).and(SockRef::from(&socket).set_tcp_keepalive(&probes)).map_err(unreachable)?;
    let Some(tls) = &address.tls else { return Ok((Box::new(socket), None)) };
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(unreachable)?;
    match socket.read_u8().await.map_err(unreachable)? {
        b'S' => tls.wrap(&address.host, socket).await,
        b'N' if !tls.is_required => Ok((Box::new(socket), None)),
        b'N' => Err(Error::denied("the server does not offer TLS, which sslmode asks for")
            .with_hint("turn on ssl in the server, or on a network that you trust use sslmode=disable")),
        b'E' => Err(Error::unavailable("the server cannot take a connection just now")),
        _ => Err(garbled().with_hint("check the URI's port")),
    }
}

/// Asks the server to stop a backend's work. There is no answer.
pub(super) async fn cancel(address: Arc<Address>, (process, key): (i32, i32)) {
    let asking = async {
        let (mut socket, mut request) = (dial(&address).await.ok()?.0, BytesMut::new());
        frontend::cancel_request(process, key, &mut request);
        socket.write_all(&request).await.and(socket.flush().await).ok()?;
        socket.read_u8().await.ok()
    };
    _ = tokio::time::timeout(address.patience, asking).await;
}

impl Connection {
    pub(in crate::postgres) async fn open(address: &Arc<Address>, mode: Mode) -> Result<Self> {
        let late = |_| {
            Err(Error::unavailable(format!("it did not answer within {:?}", address.patience))
                .with_hint("check the URI's host and port, or raise the option connect-timeout"))
        };
        let opening = Box::pin(Self::start(address, mode));
        let opened = tokio::time::timeout(address.patience, opening).await.unwrap_or_else(late);
        opened.map_err(|error| error.context(format!("cannot connect to PostgreSQL at {address}")))
    }

    async fn start(address: &Arc<Address>, mode: Mode) -> Result<Self> {
        let (socket, certificate) = dial(address).await?;
        let mut connection = Self::new(address.clone(), socket);
        let parameters = [
            ("user", address.user.as_str()),
            ("database", &address.database),
            ("application_name", &address.application),
            ("client_encoding", "UTF8"),
        ];
        let replication = (mode == Mode::Replication).then_some(("replication", "database"));
        frontend::startup_message(parameters.into_iter().chain(replication), &mut connection.output)
            .map_err(unsendable)?;
        connection.sign_in(certificate.filter(|_| address.binds != Some(false))).await?;
        loop {
            match connection.next().await? {
                b'K' => {
                    let mut reader = Reader::new(connection.body());
                    connection.backend = (reader.i32()?, reader.i32()?);
                }
                b'Z' => break,
                _ => {}
            }
        }
        if connection.version < OLDEST_VERSION {
            let version = connection.version;
            return Err(Error::unsupported(format!(
                "its version is {version}, and vatn needs {OLDEST_VERSION} or later"
            )));
        }
        let settings = format!("{PINNED}{}", if mode == Mode::Queries { "" } else { FOR_PIPES });
        connection.money_scale = connection.run(&settings).await?.first().ok_or_else(garbled)?.parse(0)?;
        Ok(connection)
    }

    /// Sends what is waiting, and gives the server's next step of authentication with its data.
    async fn challenge(&mut self) -> Result<(u32, Vec<u8>)> {
        self.flush().await?;
        if self.next().await? != b'R' {
            return Err(garbled());
        }
        let mut reader = Reader::new(self.body());
        Ok((reader.u32()?, reader.rest().to_vec()))
    }

    async fn sign_in(&mut self, certificate: Option<Vec<u8>>) -> Result<()> {
        let address = self.address.clone();
        let (method, data) = self.challenge().await?;
        let offers = |mechanism: &str| {
            method == 10 && data.split(|byte| *byte == 0).any(|own| own == mechanism.as_bytes())
        };
        if address.binds == Some(true) && !(certificate.is_some() && offers(SCRAM_SHA_256_PLUS)) {
            return Err(Error::denied("the server does not offer the channel binding that the URI requires"));
        }
        let password = address.password.as_ref().map(String::as_bytes).ok_or_else(|| {
            Error::denied(format!("the server wants a password for {}", address.user))
                .with_hint("give the option password, or password-env")
        });
        match method {
            0 => return Ok(()),
            3 => frontend::password_message(password?, &mut self.output).map_err(unsendable)?,
            5 => {
                let salt = *data.first_chunk().ok_or_else(garbled)?;
                let hash = md5_hash(address.user.as_bytes(), password?, salt);
                frontend::password_message(hash.as_bytes(), &mut self.output).map_err(unsendable)?;
            }
            _ if offers(SCRAM_SHA_256) || offers(SCRAM_SHA_256_PLUS) => {
                let (mechanism, binding) = match certificate {
                    Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                        (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                self.scram(mechanism, ScramSha256::new(password?, binding)).await?;
            }
            _ => {
                return Err(Error::unsupported(
                    "the server asks for GSSAPI, SSPI or OAuth, which vatn does not speak",
                )
                .with_hint("let this user sign in by scram-sha-256 or cert, in pg_hba.conf"));
            }
        }
        if self.challenge().await?.0 == 0 { Ok(()) } else { Err(garbled()) }
    }

    async fn scram(&mut self, mechanism: &str, mut scram: ScramSha256) -> Result<()> {
        let unproven =
            |error| Error::denied("the server did not prove that it knows the password").because(error);
        frontend::sasl_initial_response(mechanism, scram.message(), &mut self.output).map_err(unsendable)?;
        let (11, data) = self.challenge().await? else { return Err(garbled()) };
        scram.update(&data).map_err(unproven)?;
        frontend::sasl_response(scram.message(), &mut self.output).map_err(unsendable)?;
        let (12, data) = self.challenge().await? else { return Err(garbled()) };
        scram.finish(&data).map_err(unproven)
    }
}
