//! How a worker and a server come to trust each other, with nothing in common but the worker's token.
//!
//! The server goes first. It signs a value that is unique to their TLS session with the token's hash, which
//! only the lake's catalog holds. So a worker shows its token to no stranger, nor to one in the middle.

use std::fmt;

use subtle::ConstantTimeEq;
use vatn_base::{Error, Result};
use vatn_catalog::ObjectId;
use vatn_engine::Principal;
use vatn_engine::extend::{Authority, Privilege};

use super::Authenticator;
use crate::secret;

/// A lasting token, as a worker holds it.
#[derive(Clone)]
pub struct WorkerToken {
    id: String,
    text: String,
}

impl fmt::Debug for WorkerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerToken").field("id", &self.id).finish_non_exhaustive()
    }
}

impl WorkerToken {
    /// `None` for text that CREATE TOKEN could not have made.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self { id: secret::token_id(text)?.to_owned(), text: text.to_owned() })
    }

    /// One that no catalog knows.
    pub fn random() -> Result<Self> {
        let id = secret::new_id()?;
        Ok(Self { text: secret::new_token(&id)?, id })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    pub fn is(&self, shown: &str) -> bool {
        secret::hashes_to(shown.as_bytes(), &secret::sha256(self.text.as_bytes()))
    }

    /// What a server that knows this token answers in the TLS session that `binding` stands for.
    pub fn proof(&self, binding: &[u8]) -> [u8; 32] {
        secret::sign(&secret::sha256(self.text.as_bytes()), binding)
    }

    pub fn is_proven_by(&self, proof: &[u8; 32], binding: &[u8]) -> bool {
        self.proof(binding).ct_eq(proof).into()
    }
}

impl Authenticator {
    /// [`WorkerToken::proof`], if the lake has a token with this id.
    pub async fn prove_to_worker(&self, token_id: &str, binding: &[u8]) -> Result<Option<[u8; 32]>> {
        let directory = self.latest.directory(&self.lake).await?;
        let hash = directory.credentials.get(token_id).and_then(|credential| credential.hash);
        Ok(hash.map(|hash| secret::sign(&hash, binding)))
    }

    /// Refuses unless the principal's token still holds, and it may be a worker.
    pub async fn check_worker(&self, principal: &Principal) -> Result<()> {
        let (rights, needed) = (self.latest.rights(&self.lake, principal).await?, Privilege::JoinCluster);
        if rights.administrator
            || rights.grants.iter().any(|grants| grants.contains(&(ObjectId::ROOT, needed)))
        {
            return Ok(());
        }
        let (who, needed) = (vatn_base::quote_name(principal.name()), needed.as_str());
        Err(Error::denied(format!("{who} lacks the privilege {needed} on the lake"))
            .with_hint(format!("an administrator can run GRANT {needed} ON LAKE TO {who}")))
    }
}
