//! Sign-ins, as the audit log hears of them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use parking_lot::Mutex;
use vatn_base::{Error, ErrorKind};
use vatn_catalog::AuditEvent;
use vatn_engine::Principal;

use super::Authenticator;
use crate::directory::owner_of;

/// A token comes with every request, so its use at one door from one address counts once in this time.
const SAME_SIGN_IN_MS: i64 = 3_600_000;
const MOST_REMEMBERED: usize = 10_000;

/// One try at a door.
#[derive(Debug, Clone, Copy)]
pub struct Attempt<'a> {
    pub door: &'static str,
    pub peer: SocketAddr,
    /// The name that came with a password, or `None` for a token alone.
    pub user: Option<&'a str>,
}

/// When each token was last recorded.
#[derive(Default)]
pub(super) struct Recent(Mutex<HashMap<(String, &'static str, IpAddr), i64>>);

impl Recent {
    fn is_new(&self, principal: &Principal, attempt: Attempt<'_>, now_ms: i64) -> bool {
        let (key, mut recent) = ((principal.key(), attempt.door, attempt.peer.ip()), self.0.lock());
        if recent.get(&key).is_some_and(|then| (0..SAME_SIGN_IN_MS).contains(&(now_ms - then))) {
            return false;
        }
        if recent.len() >= MOST_REMEMBERED {
            recent.clear();
        }
        recent.insert(key, now_ms);
        true
    }
}

impl Authenticator {
    /// Records how an attempt has ended.
    pub async fn record(&self, attempt: Attempt<'_>, ended: Result<&Principal, &Error>) {
        let now_ms = self.now_ms();
        if ended
            .is_ok_and(|principal| attempt.user.is_none() && !self.recent.is_new(principal, attempt, now_ms))
        {
            return;
        }
        let vouched =
            ended.ok().filter(|principal| principal.proof().is_some_and(|proof| proof.credential.is_none()));
        // People type their passwords where the name goes, so only a name that is a user's is kept.
        let principal = match (vouched, ended.map(Principal::name).ok().or(attempt.user)) {
            (Some(vouched), _) => Some(vouched.name().to_owned()),
            (None, Some(name)) => {
                self.latest.directory(&self.lake).await.ok().and_then(|all| all.user(name).map(owner_of))
            }
            (None, None) => None,
        };
        let outcome = match ended.map_err(Error::kind) {
            Ok(_) => AuditEvent::SUCCEEDED,
            Err(ErrorKind::Unavailable | ErrorKind::Internal | ErrorKind::Corrupt) => AuditEvent::FAILED,
            Err(_) => AuditEvent::DENIED,
        };
        self.lake.audit(AuditEvent {
            time_ms: now_ms,
            kind: AuditEvent::SIGN_IN.to_owned(),
            principal: principal.unwrap_or_default(),
            door: Some(attempt.door.to_owned()),
            address: Some(attempt.peer.to_string()),
            operation: "SIGN IN".to_owned(),
            outcome: outcome.to_owned(),
            error: ended.err().map(|error| error.message().to_owned()),
            ..AuditEvent::default()
        });
    }
}
