//! Joining a server, and joining it again whenever the connection breaks.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use vatn_base::{Error, ErrorKind, Result};

use super::{Phase, Shared};
use crate::net::STRANGERS_BYTES;
use crate::net::frame::{self, MOST_BYTES, out_of_turn};
use crate::net::message::{Failure, FromServer, FromWorker, Profile, line};
use crate::net::tls::{self, Link};

/// How long the server may take over a step of joining, some of which wait for its catalog or store.
const STEP_TIME: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Why the worker is not joined.
pub(super) enum Setback {
    /// Trying again may help.
    Passing(Error),
    Final(Error),
}

impl From<io::Error> for Setback {
    fn from(error: io::Error) -> Self {
        Self::Passing(Error::unavailable(error.to_string()))
    }
}

impl From<Failure> for Setback {
    fn from(refusal: Failure) -> Self {
        let error = Error::from(refusal);
        match error.kind() {
            ErrorKind::Busy | ErrorKind::Unavailable => Self::Passing(error),
            _ => Self::Final(error),
        }
    }
}

/// From `--advertise`, which is a host with or without a port, and the address that the worker listens on.
pub(super) fn advertised(given: Option<&str>, bound: SocketAddr) -> Result<(Option<String>, u16)> {
    let Some(given) = given else {
        return Ok((
            Some(bound.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string()),
            bound.port(),
        ));
    };
    let (host, port) = match given.rsplit_once(':') {
        Some((host, port)) if given.parse::<IpAddr>().is_err() && !given.ends_with(']') => {
            (host, port.parse().ok())
        }
        _ => (given, Some(bound.port())),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
    match port {
        Some(port @ 1..) if is_host => Ok((Some(host.to_owned()), port)),
        _ => Err(Error::invalid(format!("cannot advertise {given}")).with_hint("give HOST or HOST:PORT")),
    }
}

fn machine_name(shared: &Shared) -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let name = name.as_ref().or(shared.settings.environment.get("HOSTNAME")).map(|name| name.trim());
    name.filter(|name| !name.is_empty()).unwrap_or("worker").to_owned()
}

async fn hear(link: &mut Link, most_bytes: usize) -> Result<(FromServer, Vec<u8>), Setback> {
    match frame::receive(link, most_bytes, STEP_TIME).await? {
        (FromServer::Refused(refusal), _) => Err(refusal.into()),
        heard => Ok(heard),
    }
}

impl Shared {
    pub(super) async fn live(self: Arc<Self>) -> Result<()> {
        let overdue = async {
            self.draining.cancelled().await;
            tokio::time::sleep(self.settings.drain_timeout).await;
        };
        tokio::select! {
            ended = self.stay_joined() => ended,
            () = overdue => {
                tracing::warn!("leaving at --drain-timeout; the server will compute again what it still needs");
                Ok(())
            }
        }
    }

    async fn stay_joined(self: &Arc<Self>) -> Result<()> {
        let (server, mut has_worked) = (&self.settings.join, false);
        loop {
            let Some(joined) = self.draining.run_until_cancelled(self.keep_joining(has_worked)).await else {
                return Ok(());
            };
            let (link, name, timeout) =
                joined.map_err(|error| error.context(format!("cannot join {server}")))?;
            tracing::info!(server, name, slots = self.settings.slots, "joined");
            self.phase.send_replace(Phase::Joined(name));
            has_worked = true;
            let ended = self.obey(link, timeout).await;
            self.phase.send_replace(Phase::Joining);
            match ended {
                Ok(()) => return Ok(()),
                Err(Setback::Final(error)) => {
                    return Err(error.context(format!("{server} has put this worker out")));
                }
                Err(Setback::Passing(error)) => {
                    tracing::warn!(server, reason = line(&error), "lost the server")
                }
            }
        }
    }

    async fn keep_joining(self: &Arc<Self>, has_worked: bool) -> Result<(Link, String, Duration)> {
        let (began, mut pause, mut logged) = (Instant::now(), FIRST_PAUSE, String::new());
        loop {
            let error = match self.join(has_worked).await {
                Ok(joined) => return Ok(joined),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(error)) => error,
            };
            if self.settings.join_timeout.is_some_and(|limit| began.elapsed() >= limit) {
                let hint = error
                    .hint()
                    .unwrap_or("check that a server runs there, with --cluster-listen")
                    .to_owned();
                return Err(error.with_hint(hint));
            }
            if logged != line(&error) {
                logged = line(&error);
                tracing::warn!(server = self.settings.join, reason = logged, "cannot join yet; trying on");
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Returns the connection, the worker's name, and how long a silence means death.
    async fn join(self: &Arc<Self>, has_worked: bool) -> Result<(Link, String, Duration), Setback> {
        let mut link = self.reach_server().await?;
        let (settings, (host, port)) = (&self.settings, self.advertised.clone());
        let profile = Profile {
            name: settings.name.clone().unwrap_or_else(|| machine_name(self)),
            may_rename: settings.name.is_none(),
            host,
            port,
            fingerprint: self.identity.fingerprint.clone(),
            slots: settings.slots,
            memory_limit: settings.memory_limit as u64,
        };
        frame::send(&mut link, &FromWorker::Token { token: self.token.reveal().to_owned(), profile }, &[])
            .await?;
        let (FromServer::Welcome { marker, timeout_ms }, welcome) = hear(&mut link, MOST_BYTES).await? else {
            return Err(out_of_turn().into());
        };
        let tried = self.tasks.spawn(self.clone().try_store(welcome, marker)).await;
        if let Err(error) = tried.map_err(io::Error::from)? {
            let error = error.context("the worker cannot reach the lake's warehouse");
            // The server's refusal shows that it has heard why.
            if frame::send(&mut link, &FromWorker::Unfit((&error).into()), &[]).await.is_ok() {
                let _ = hear(&mut link, STRANGERS_BYTES).await;
            }
            // The outage that cut it off from the server may have taken the store too.
            let is_passing = has_worked && error.kind() == ErrorKind::Unavailable;
            return Err(if is_passing { Setback::Passing(error) } else { Setback::Final(error) });
        }
        frame::send(&mut link, &FromWorker::Ready, &[]).await?;
        match hear(&mut link, STRANGERS_BYTES).await? {
            (FromServer::Admitted { name }, _) => Ok((link, name, Duration::from_millis(timeout_ms))),
            _ => Err(out_of_turn().into()),
        }
    }

    /// A connection to a server that has shown that it knows the token.
    async fn reach_server(&self) -> Result<Link, Setback> {
        let stranger = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Setback::Final(
                Error::invalid("that is not the cluster port of a vatn server")
                    .because(error)
                    .with_hint("give --join the HOST:PORT of the server's --cluster-listen"),
            ),
            _ => error.into(),
        };
        let mut link = tls::connect(&self.settings.join, None).await.map_err(stranger)?;
        let hello = FromWorker::Hello {
            version: self.settings.version.clone(),
            token_id: self.token.id().to_owned(),
        };
        frame::send(&mut link, &hello, &[]).await?;
        let binding = tls::binding(&link)?;
        match frame::receive(&mut link, STRANGERS_BYTES, STEP_TIME).await.map_err(stranger)?.0 {
            FromServer::Proof(Some(proof)) if self.token.is_proven_by(&proof, &binding) => Ok(link),
            FromServer::Refused(refusal) => Err(refusal.into()),
            _ => Err(Setback::Final(
                Error::unauthenticated("the server cannot show that it knows the token, which was not sent")
                    .because(
                        "the token is mistyped, revoked or of another lake, or a proxy ends TLS on the way",
                    )
                    .with_hint("vatn token create USER makes a new one; a proxy must pass TCP through"),
            )),
        }
    }

    async fn try_store(self: Arc<Self>, welcome: Vec<u8>, marker: Option<String>) -> Result<()> {
        let (storage, warehouse) = self.workshop.warehouse(&welcome)?;
        if let Some(marker) = marker {
            storage.head(&warehouse.join(&marker)).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    Error::not_found(format!("{warehouse} is not the same here as on the server"))
                        .because(line(&error))
                        .with_hint(match warehouse.local_path() {
                            Some(_) => {
                                "mount the folder at the same path, or keep the warehouse in an object store"
                            }
                            None => "give the worker the same endpoint as the server",
                        })
                }
                _ => error,
            })?;
            return storage.probe(&warehouse, &self.settings.ambient).await.clock_ahead_ms.map(drop);
        }
        // The server cannot write there either, so reading is enough.
        let probe = storage.probe(&warehouse, &self.settings.ambient).await;
        if probe.answers { Ok(()) } else { probe.clock_ahead_ms.map(drop) }
    }
}
