//! The server's end of a worker's connection: joining, and then orders one way and reports the other.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::{Lake, Principal};
use vatn_govern::{Attempt, Authenticator};

use super::Cluster;
use super::members::{Applicant, Outgoing};
use crate::net::frame::{self, Input, MOST_BYTES, Output, out_of_turn};
use crate::net::message::{FromServer, FromWorker, Outcome, Peer, Profile, line};
use crate::net::tls::{self, Identity, Link};
use crate::net::{HANDSHAKE, STRANGERS_BYTES, Stranger, pulse};
use crate::{VERSION, WorkerState, codec};

/// How long a worker may take to try the store.
const PROBE_TIME: Duration = Duration::from_secs(120);
/// How soon a revoked token or grant puts its worker out.
const RECHECK: Duration = Duration::from_secs(1);
/// The user that `system.workers` shows for a worker that the server has started. No user has this name.
const LOCAL_USER: &str = "";

pub(super) struct Door {
    lake: Lake,
    cluster: Cluster,
    identity: Identity,
    authenticator: Authenticator,
    /// Where the catalog's and the store's connections live.
    queries: Handle,
}

/// Takes the member out however its conversation ends.
struct Seat<'a> {
    cluster: &'a Cluster,
    member: u64,
    reason: String,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let reason = std::mem::take(&mut self.reason);
        self.cluster.change(|state| state.remove(self.member, WorkerState::Lost, reason));
    }
}

fn broken(error: io::Error) -> Error {
    Error::unavailable("the connection broke").because(error)
}

async fn hear(link: &mut Link, patience: Duration) -> Result<FromWorker> {
    Ok(frame::receive(link, STRANGERS_BYTES, patience).await.map_err(broken)?.0)
}

impl Door {
    pub fn new(lake: Lake, cluster: Cluster) -> Result<Self> {
        let (identity, authenticator) = (Identity::new()?, Authenticator::new(lake.clone())?);
        Ok(Self { lake, cluster, identity, authenticator, queries: Handle::current() })
    }

    async fn among_queries<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let ended = self.queries.spawn(work(self.clone())).await;
        ended.map_err(|error| Error::unavailable("the server is shutting down").because(error))?
    }

    pub async fn converse(self: Arc<Self>, Stranger { socket, address, place }: Stranger) {
        let is_remote = !address.ip().is_loopback()
            && socket.local_addr().is_ok_and(|own| own.ip().to_canonical() != address.ip());
        let Ok(mut link) = self.identity.accept(socket).await else { return };
        let (outbox, orders) = mpsc::unbounded_channel();
        let joined = async {
            let (principal, profile) = self.sign_in(&mut link, address).await?;
            drop(place);
            let host = profile.host.clone().unwrap_or_else(|| address.ip().to_string());
            let applicant = Applicant {
                user: principal.as_ref().map_or(LOCAL_USER, Principal::name).to_owned(),
                peer: Peer { host, port: profile.port, fingerprint: profile.fingerprint.clone() },
                profile,
                is_remote,
            };
            let admitted = match self.examine(&mut link, address, &applicant).await {
                Ok(()) => self.cluster.change(|state| state.admit(&applicant, outbox)),
                Err(error) => Err(error),
            };
            if let Err(error) = &admitted {
                self.cluster.change(|state| state.refuse(&applicant, line(error)));
            }
            Ok::<_, Error>((admitted?, principal))
        };
        match joined.await {
            Ok((member, principal)) => self.attend(link, member, principal, orders).await,
            Err(error) => {
                tracing::warn!(peer = %address, reason = line(&error), "a worker was refused");
                self.cluster.change(|state| state.totals.refused_workers += 1);
                let _ = frame::send(&mut link, &FromServer::Refused((&error).into()), &[]).await;
            }
        }
    }

    /// No principal comes back for the server's own token.
    async fn sign_in(
        self: &Arc<Self>,
        link: &mut Link,
        peer: SocketAddr,
    ) -> Result<(Option<Principal>, Profile)> {
        let FromWorker::Hello { version, token_id } = hear(link, HANDSHAKE).await? else {
            return Err(broken(out_of_turn()));
        };
        if version != VERSION {
            let version: String = version.escape_debug().take(40).collect();
            return Err(Error::unsupported(format!(
                "the worker is vatn {version}, and the server is vatn {VERSION}"
            ))
            .with_hint("run the same version on both"));
        }
        let (binding, local) = (tls::binding(link).map_err(broken)?, &self.cluster.0.local_token);
        let attempt = Attempt { door: "cluster", peer, user: None };
        let proof = if token_id == local.id() {
            Some(local.proof(&binding))
        } else {
            self.among_queries(|door| Box::pin(door.prove(token_id, binding, attempt))).await?
        };
        frame::send(link, &FromServer::Proof(proof), &[]).await.map_err(broken)?;
        proof.ok_or_else(unknown_token)?;
        let FromWorker::Token { token, profile } = hear(link, HANDSHAKE).await? else {
            return Err(broken(out_of_turn()));
        };
        if local.is(&token) {
            return Ok((None, profile));
        }
        let principal = self.among_queries(|door| Box::pin(door.authenticate(token, attempt))).await?;
        Ok((Some(principal), profile))
    }

    async fn prove(
        self: Arc<Self>,
        token_id: String,
        binding: [u8; 32],
        attempt: Attempt<'static>,
    ) -> Result<Option<[u8; 32]>> {
        let proof = self.authenticator.prove_to_worker(&token_id, &binding).await?;
        if proof.is_none() {
            self.authenticator.record(attempt, Err(&unknown_token())).await;
        }
        Ok(proof)
    }

    async fn authenticate(self: Arc<Self>, token: String, attempt: Attempt<'static>) -> Result<Principal> {
        let signed_in = match self.authenticator.bearer(&token, attempt.peer.ip()).await {
            Ok(principal) => self.authenticator.check_worker(&principal).await.map(|()| principal),
            Err(error) => Err(error),
        };
        self.authenticator.record(attempt, signed_in.as_ref()).await;
        signed_in
    }

    /// Finds out whether the worker can be reached, and can reach the warehouse.
    async fn examine(
        self: &Arc<Self>,
        link: &mut Link,
        from: SocketAddr,
        applicant: &Applicant,
    ) -> Result<()> {
        let (Applicant { profile, peer, .. }, address) = (applicant, applicant.peer.address());
        crate::worker::check_profile(&profile.name, profile.slots)?;
        let reached = if applicant.is_remote && peer.is_loopback() {
            Err(io::Error::other(format!("it calls from {}, and listens on loopback", from.ip())))
        } else {
            tls::connect(&address, Some(&peer.fingerprint)).await.map(drop)
        };
        reached.map_err(|cause| {
            Error::invalid(format!("the server cannot reach the worker at {address}"))
                .because(cause)
                .with_hint(
                    "give the worker --listen 0.0.0.0:PORT, open that port, and behind NAT give --advertise",
                )
        })?;
        // To read a file that the server has just written shows that both mean the same store.
        let name = format!(".vatn-worker-{}", self.lake.ambient().uuid().simple());
        let (marker, storage) = (self.lake.warehouse().join(&name), self.lake.storage().clone());
        let (file, store) = (marker.clone(), storage.clone());
        let written = self.queries.spawn(async move { store.write_hint(&file, "".into()).await }).await;
        let welcome = FromServer::Welcome {
            marker: matches!(written, Ok(Ok(()))).then_some(name),
            timeout_ms: self.cluster.0.settings.worker_timeout.as_millis() as u64,
        };
        let verdict = async {
            frame::send(link, &welcome, &codec::welcome(&self.lake)?).await.map_err(broken)?;
            match hear(link, PROBE_TIME).await? {
                FromWorker::Ready => Ok(()),
                FromWorker::Unfit(failure) => Err(failure.into()),
                _ => Err(broken(out_of_turn())),
            }
        };
        let verdict = verdict.await;
        let _ = self.queries.spawn(async move { storage.delete(&marker).await }).await;
        verdict
    }

    async fn attend(
        self: &Arc<Self>,
        link: Link,
        member: u64,
        principal: Option<Principal>,
        orders: mpsc::UnboundedReceiver<Outgoing>,
    ) {
        let mut seat =
            Seat { cluster: &self.cluster, member, reason: "its connection was dropped".to_owned() };
        let (mut input, mut output) = tokio::io::split(link);
        let expelled = tokio::select! {
            Err(error) = self.listen(&mut input, member) => Err(error),
            told = self.tell(&mut output, member, orders) => told.map(|()| None),
            error = self.until_revoked(principal) => Ok(Some(error)),
        };
        match expelled {
            Ok(None) => {}
            Ok(Some(error)) => {
                seat.reason = line(&error);
                drop(seat);
                let refusal = FromServer::Refused((&error).into());
                let _ = crate::net::within(HANDSHAKE, frame::send(&mut output, &refusal, &[])).await;
            }
            Err(error) => {
                seat.reason = error.to_string();
                return;
            }
        }
        // To close with input unread would reset the connection, and lose the last message.
        let _ = tokio::time::timeout(RECHECK, tokio::io::copy(&mut input, &mut tokio::io::sink())).await;
    }

    async fn until_revoked(self: &Arc<Self>, principal: Option<Principal>) -> Error {
        let Some(principal) = principal else { return std::future::pending().await };
        loop {
            tokio::time::sleep(RECHECK.min(pulse(self.cluster.0.settings.worker_timeout))).await;
            let principal = principal.clone();
            let check = |door: Arc<Self>| -> BoxFuture<'static, _> {
                Box::pin(async move { door.authenticator.check_worker(&principal).await })
            };
            // A catalog that is away for a while puts nobody out.
            if let Err(error) = self.among_queries(check).await
                && matches!(error.kind(), ErrorKind::Unauthenticated | ErrorKind::Denied)
            {
                return error;
            }
        }
    }

    /// Ends when the member has been taken out, and has been told all.
    async fn tell(
        &self,
        output: &mut Output,
        member: u64,
        mut orders: mpsc::UnboundedReceiver<Outgoing>,
    ) -> io::Result<()> {
        let (pulse, mut emptied_ms) = (pulse(self.cluster.0.settings.worker_timeout), 0);
        loop {
            let next = tokio::time::timeout(pulse, orders.recv()).await;
            match next.unwrap_or(Some(Outgoing::Plain(FromServer::Beat))) {
                None => return Ok(()),
                Some(Outgoing::Plain(message)) => frame::send(output, &message, &[]).await?,
                Some(Outgoing::Open(key, job)) => {
                    frame::send(output, &FromServer::Open(key), &job.envelope).await?
                }
                Some(Outgoing::Run(order, job, plan)) => {
                    match (job.encode)(&plan, order.partition).and_then(fitting) {
                        Ok(bytes) => frame::send(output, &FromServer::Run(order), &bytes).await?,
                        Err(error) => {
                            let failed = Outcome::Failed((&error).into());
                            self.cluster
                                .change(|state| state.hear_end(member, order.task, failed, Vec::new(), 0));
                        }
                    }
                }
            }
            // After the first message, which must be the welcome.
            let at_ms = self.lake.cache().last_erasure();
            if std::mem::replace(&mut emptied_ms, at_ms) != at_ms {
                frame::send(output, &FromServer::Emptied { at_ms }, &[]).await?;
            }
        }
    }

    async fn listen(&self, input: &mut Input, id: u64) -> io::Result<()> {
        let (cluster, settings) = (&self.cluster, &self.cluster.0.settings);
        let mut spooling = JoinSet::new();
        loop {
            let (message, payload) = frame::receive(input, MOST_BYTES, settings.worker_timeout).await?;
            if let FromWorker::Ended { task, outcome } = message {
                let most = settings.max_result_bytes;
                if let Some((peer, request)) =
                    cluster.change(|state| state.hear_end(id, task, outcome, payload, most))
                {
                    while spooling.try_join_next().is_some() {}
                    let cluster = cluster.clone();
                    spooling.spawn(async move {
                        let spooled = cluster.spool(peer, request).await;
                        cluster.change(|state| state.hear_spooled(task, spooled));
                    });
                }
                continue;
            }
            cluster.change(|state| {
                let Some(member) = state.members.get_mut(&id) else { return Ok(()) };
                match message {
                    FromWorker::Beat(usage) => member.hear(usage, state.ambient.now_ms()),
                    FromWorker::Draining => member.drain(),
                    FromWorker::Uncached { request, failure } => {
                        if let Some(asker) = member.uncaching.remove(&request) {
                            let _ = asker.send(failure.map_or(Ok(()), |failure| Err(failure.into())));
                        }
                    }
                    _ => return Err(out_of_turn()),
                }
                Ok(())
            })?;
        }
    }
}

fn unknown_token() -> Error {
    Error::unauthenticated("the token is not valid")
}

/// Keeps one large plan from breaking its worker's connection.
fn fitting(plan: Vec<u8>) -> Result<Vec<u8>> {
    if plan.len() > MOST_BYTES / 2 {
        return Err(Error::limit(format!("a task's plan takes {} bytes", plan.len()))
            .with_hint("SET execution = 'local' runs it on the server"));
    }
    Ok(plan)
}
