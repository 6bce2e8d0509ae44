//! Users, roles, credentials and grants.
//!
//! [`plug`] adds their statements and system tables to a lake, and tells the engine what each principal
//! holds. The engine decides what that allows. An [`Authenticator`] turns what a client shows into a principal.
//!
//! It never trusts a caller's word for who it is, and never stores a password or a token.

mod audit;
mod authority;
mod directory;
mod discovery;
mod documents;
mod erase;
mod iam;
mod lineage;
mod mask;
mod personal;
mod policy;
mod quality;
mod requests;
mod secret;
mod sign_in;
mod sql;

use std::sync::Arc;

use futures::TryStreamExt;
use vatn_base::{Error, Result, quote_name};
use vatn_engine::{Extensions, Lake, Outcome, Principal};

pub use lineage::{Accepted, Sender, accept_event};
pub use quality::{run_timely_checks, watch_checks};
pub use sign_in::{Attempt, Authenticator, Issued, SCRAM_MECHANISM, Scram, SignedIn, WorkerToken};

const DAY_MS: i64 = 86_400_000;

pub fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend(sql::GRAMMAR);
    extensions.system_tables.extend([sql::TABLES, sql::objects::TABLES]);
    policy::plug(extensions);
    lineage::plug(extensions);
    discovery::plug(extensions);
    quality::plug(extensions);
    extensions.grammar.extend([iam::GRAMMAR, personal::GRAMMAR]);
    audit::plug(extensions);
    erase::plug(extensions);
    requests::plug(extensions);
    documents::plug(extensions);
    extensions.commit_guards.push(Arc::new(sql::stamp::Stamper));
    extensions.masks = Some(mask::Mask::of_text);
    extensions.authority = Some(Arc::new(authority::Latest::default()));
}

/// A new token for a user, which does not expire.
pub async fn create_token(lake: &Lake, user: &str) -> Result<String> {
    let mut session = lake.session_as(Principal::admin())?;
    let made = match session.execute(&format!("CREATE TOKEN FOR {}", quote_name(user))).await? {
        // To their end, or the statement would count as cancelled.
        Outcome::Rows(rows) => rows.try_collect::<Vec<_>>().await?.into_iter().next(),
        Outcome::Done { .. } => None,
    };
    let token = made.and_then(|row| arrow::util::display::array_value_to_string(row.column(0), 0).ok());
    token.ok_or_else(|| Error::internal("CREATE TOKEN gave no token"))
}
