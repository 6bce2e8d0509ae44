//! The Hive Metastore's protocol, for Iceberg's Hive catalog. It reads calls and writes answers; [`Protocol`] does
//! the work.
//!
//! The protocol has no credentials, so every client acts as the one user that the settings name.

mod calls;
mod databases;
mod exceptions;
mod listing;
mod locks;
mod names;
mod records;
mod tables;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::codec::Framed;
use vatn_base::{Error, Result};
use vatn_engine::Lake;
use vatn_engine::extend::AuditEvent;
use vatn_engine::protocol::{HIVE_DOOR, Protocol, Refusal};
use vatn_lakes::hive::thrift::{ApplicationException, Codec, Fields, Message, MessageKind};

use crate::iceberg::one_line;
use crate::{Door, Listen, Settings, Shared};

/// The first byte of a SASL negotiation, and that of the answer which ends it.
const SASL_START: u8 = 1;
const SASL_BAD: u8 = 3;
const REFUSAL_TIME: Duration = Duration::from_secs(1);

type Answer<T> = Result<T, Refusal>;

/// Refuses to open the door for nobody.
pub(crate) async fn check_user(lake: &Lake, settings: &Settings) -> Result<()> {
    if settings.hive == Listen::Off {
        return Ok(());
    }
    let user = settings.hive_user.as_deref().ok_or_else(|| {
        Error::invalid("the hive door needs a user")
            .because("its protocol has no credentials, so all its clients act as one")
            .with_hint("give --hive-user, or hive_user in [server]")
    })?;
    let mut session = lake.session(user)?;
    session.owner().await.map(drop).map_err(|e| e.context("cannot open the hive door"))
}

pub(crate) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    crate::listen::accept(&shared, listener, Door::Hive, |socket, peer| greet(shared.clone(), socket, peer))
        .await;
}

async fn greet(shared: Arc<Shared>, socket: TcpStream, peer: SocketAddr) {
    let Some(acceptor) = shared.tls_acceptor(&[]) else { return converse(shared, socket, peer).await };
    let shaken = timeout(shared.settings.handshake_timeout, acceptor.accept(socket)).await;
    match shaken {
        Ok(Ok(stream)) => converse(shared, stream, peer).await,
        _ => tracing::warn!(%peer, "the hive door requires TLS, and a client did not complete the handshake"),
    }
}

async fn converse<S: AsyncRead + AsyncWrite + Unpin>(shared: Arc<Shared>, stream: S, peer: SocketAddr) {
    let mut framed = Framed::new(stream, Codec::new(shared.settings.max_request_bytes));
    loop {
        let received = shared.shutdown.run_until_cancelled(framed.next()).await.flatten();
        let call = match received {
            Some(Ok(call)) => call,
            Some(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                let message = one_line(&Codec::error(error));
                tracing::warn!(%peer, error = message, "the hive door cannot read a client's call");
                let _ = timeout(REFUSAL_TIME, turn_away(framed, message)).await;
                return;
            }
            Some(Err(_)) | None => return,
        };
        // Hive's client says `shutdown` as it closes, and waits for no answer. It means only its own connection.
        if call.kind != MessageKind::Call || call.name == "shutdown" {
            return;
        }
        let reply = shared.work(Box::pin(answer(shared.clone(), peer, call))).await;
        if framed.send(reply).await.is_err() {
            return;
        }
    }
}

/// Says why the stream cannot be read, in a form that the client will show.
async fn turn_away<S: AsyncRead + AsyncWrite + Unpin>(
    mut framed: Framed<S, Codec>,
    message: String,
) -> std::io::Result<u64> {
    if framed.read_buffer().first() == Some(&SASL_START) {
        let length = (message.len() as u32).to_be_bytes();
        let frame = [&[SASL_BAD][..], &length[..], message.as_bytes()].concat();
        framed.get_mut().write_all(&frame).await?;
    } else {
        let unread =
            Message { kind: MessageKind::Call, name: String::new(), sequence: 0, body: Fields::new() };
        framed.send(unread.refusal(ApplicationException::PROTOCOL_ERROR, &message)).await?;
    }
    let mut stream = framed.into_inner();
    stream.shutdown().await?;
    // To close with input unread would reset the connection, and lose the refusal.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

/// What the audit log says of a call that is no statement.
fn for_the_record(call: &Message) -> String {
    let claimed = call.body.get::<String>(1).ok().flatten().filter(|_| call.name == "set_ugi");
    format!("{} {}", call.name, claimed.unwrap_or_default()).escape_debug().collect()
}

async fn answer(shared: Arc<Shared>, peer: SocketAddr, call: Message) -> Message {
    let user = shared.settings.hive_user.as_deref().unwrap_or_default();
    let mut session = match shared.lake.session(user) {
        Ok(session) => session,
        Err(error) => return exceptions::thrown(&call, &error.into()),
    };
    session.set_client(HIVE_DOOR, peer);
    let mut entry = session.audit(AuditEvent::CATALOG, "HIVE CALL", &for_the_record(&call));
    let mut protocol = Protocol::new(session);
    let answered = calls::answer(&mut protocol, &shared.lake, user, &call.name, &call.body).await;
    match &answered {
        _ if protocol.has_run() => entry.discard(),
        Ok(_) => entry.succeed(None),
        Err(refusal) => drop(entry.fail(&refusal.error)),
    }
    match answered {
        Ok(result) => call.reply(result),
        Err(refusal) => exceptions::thrown(&call, &refusal),
    }
}
