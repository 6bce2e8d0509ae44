//! From a socket to a session: TLS, the start-up message and SCRAM.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::FutureExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use vatn_base::ErrorKind;
use vatn_engine::Principal;
use vatn_govern::{Attempt, SCRAM_MECHANISM};

use super::cancel::Cancellers;
use super::connection::Connection;
use super::failure::{Failure, Reply};
use super::wire::{Body, Wire};
use crate::{Door, Shared};

const PROTOCOL_3_0: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const SSL_REQUEST: i32 = 80_877_103;
const GSS_REQUEST: i32 = 80_877_104;

/// What a client said of itself.
pub(super) struct Greeting {
    pub(super) user: String,
    pub(super) database: String,
    pub(super) settings: Vec<(String, String)>,
}

pub(super) async fn converse(
    shared: Arc<Shared>,
    cancellers: Cancellers,
    socket: TcpStream,
    peer: SocketAddr,
) {
    let deadline = Instant::now() + shared.settings.handshake_timeout;
    let opening = timeout_at(deadline, open(&shared, &cancellers, socket));
    let Some(Ok(Some((mut wire, greeting)))) = shared.shutdown.run_until_cancelled(opening).await else {
        return;
    };
    let conversation = shared.clone();
    let conversation = async move {
        let shared = conversation;
        let signed_in = timeout_at(deadline, sign_in(&shared, &mut wire, &greeting.user, peer)).await;
        let too_slow = |_| Err(Failure::new("57014", "signing in took too long"));
        let ready = signed_in.unwrap_or_else(too_slow).and_then(|principal| {
            Ok((Connection::session(&shared, principal, peer)?, cancellers.register()?))
        });
        match ready {
            Ok((session, canceller)) => {
                Connection::new(shared, wire, session, canceller, peer, greeting).serve().await;
            }
            Err(failure) => wire.close(Some(&failure.fatal())).await,
        }
    };
    shared.work(conversation.boxed()).await;
}

/// The connection and its start-up message, unless it was refused or only came to cancel another's work.
async fn open(shared: &Shared, cancellers: &Cancellers, socket: TcpStream) -> Option<(Wire, Greeting)> {
    let mut wire = Wire::new(Box::new(socket));
    let (mut is_encrypted, mut asked) = (false, Vec::new());
    let greeting = loop {
        let message = wire.receive_startup().await.and_then(|mut body| Ok((body.int()?, body)));
        match message {
            Err(failure) => break Err(failure),
            // Older clients send it in the clear, whatever the first connection did.
            Ok((CANCEL_REQUEST, key)) => {
                cancellers.cancel(&key.0);
                wire.close(None).await;
                return None;
            }
            Ok((request @ (SSL_REQUEST | GSS_REQUEST), _)) if !asked.contains(&request) => {
                asked.push(request);
                let acceptor = shared.tls_acceptor(&[b"postgresql"]).filter(|_| request == SSL_REQUEST);
                wire.output.push(if acceptor.is_some() { b'S' } else { b'N' });
                wire.flush().await.ok()?;
                if let Some(acceptor) = acceptor {
                    wire = Wire::new(Box::new(acceptor.accept(wire.into_socket()?).await.ok()?));
                    is_encrypted = true;
                }
            }
            Ok(_) if shared.tls.is_some() && !is_encrypted => {
                break Err(Failure::new("28000", "this server takes only encrypted connections")
                    .with_hint("connect with sslmode=require or verify-full"));
            }
            Ok((version, body)) => break greeting(&mut wire, version, body),
        }
    };
    match greeting {
        Ok(greeting) => Some((wire, greeting)),
        Err(failure) => {
            wire.close(Some(&failure.fatal())).await;
            None
        }
    }
}

fn greeting(wire: &mut Wire, version: i32, mut body: Body) -> Reply<Greeting> {
    if version >> 16 != 3 {
        return Err(Failure::new("0A000", "the server speaks only version 3 of PostgreSQL's protocol"));
    }
    let mut greeting = Greeting { user: String::new(), database: String::new(), settings: Vec::new() };
    let mut extensions = Vec::new();
    while let Some(name) = Some(body.text()?).filter(|name| !name.is_empty()) {
        let value = body.text()?;
        match name.as_str() {
            "user" => greeting.user = value,
            "database" => greeting.database = value,
            "options" => greeting.settings.extend(options(&value)?),
            "replication" if matches!(value.as_str(), "false" | "off" | "no" | "0") => {}
            "replication" => return Err(Failure::new("0A000", "replication is not supported")),
            _ if name.starts_with("_pq_.") => extensions.push(name),
            // JDBC sends Java's GMT+8 with the sign of POSIX, as GMT-08:00.
            "TimeZone" if let Some(offset) = value.strip_prefix("GMT-") => {
                greeting.settings.push((name, format!("+{offset}")));
            }
            "TimeZone" if let Some(offset) = value.strip_prefix("GMT+") => {
                greeting.settings.push((name, format!("-{offset}")));
            }
            _ => greeting.settings.push((name, value)),
        }
    }
    if greeting.user.is_empty() {
        return Err(Failure::new("28000", "the client named no user"));
    }
    if version != PROTOCOL_3_0 || !extensions.is_empty() {
        wire.protocol_version(PROTOCOL_3_0, &extensions);
    }
    Ok(greeting)
}

/// The settings in `-c name=value --name=value`, where a backslash keeps a space.
fn options(text: &str) -> Reply<Vec<(String, String)>> {
    let text = text.replace("\\ ", "\0");
    let words = text.split_whitespace().filter(|word| *word != "-c");
    let setting = |word: &str| {
        let pair = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word).split_once('=');
        let (name, value) = pair.ok_or_else(|| Failure::new("42601", "options takes only -c name=value"))?;
        Ok((name.replace('-', "_"), value.replace('\0', " ")))
    };
    words.map(setting).collect()
}

async fn sign_in(shared: &Shared, wire: &mut Wire, user: &str, peer: SocketAddr) -> Reply<Principal> {
    async fn ask(wire: &mut Wire, step: u32, challenge: &str) -> Reply<Body> {
        wire.authentication(step, challenge.as_bytes());
        wire.flush().await?;
        match wire.receive().await? {
            (b'p', body) => Ok(body),
            _ => Err(Failure::protocol("the client did not answer the request for a password")),
        }
    }
    let refused = |error: vatn_base::Error| match error.kind() {
        ErrorKind::Unauthenticated => Failure { code: "28P01", ..error.into() },
        ErrorKind::Limit | ErrorKind::Busy => Failure { code: "28000", ..error.into() },
        _ => error.into(),
    };
    let mut first = ask(wire, 10, &format!("{SCRAM_MECHANISM}\0\0")).await?;
    if first.text()? != SCRAM_MECHANISM {
        return Err(Failure::new("28000", format!("the only way to sign in is {SCRAM_MECHANISM}")));
    }
    let first = first.value()?.unwrap_or_default();
    // A client that hangs up before this only wanted to know whether it needs a password.
    let (authenticator, attempt) =
        (&shared.authenticator, Attempt { door: Door::Postgres.name(), peer, user: Some(user) });
    let started = authenticator.scram_start(user, &first).await;
    if let Err(error) = &started {
        authenticator.record(attempt, Err(error)).await;
    }
    let (scram, challenge) = started.map_err(refused)?;
    let last = ask(wire, 11, &challenge).await?;
    let finished = authenticator.scram_finish(scram, &last.0, peer.ip()).await;
    authenticator.record(attempt, finished.as_ref().map(|(principal, _)| principal)).await;
    let (principal, proof) = finished.map_err(refused)?;
    wire.authentication(12, proof.as_bytes());
    wire.authentication(0, &[]);
    Ok(principal)
}
