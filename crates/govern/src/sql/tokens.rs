//! `CREATE TOKEN` and `REVOKE TOKEN`.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};
use vatn_catalog::Kind;
use vatn_engine::extend::{Columns, Rule, Running, Statement, Syntax, boxed};
use vatn_engine::{Outcome, Session};

use super::{create, created_now, manageable, own_user, read_to_change};
use crate::DAY_MS;
use crate::directory::{property, stored};
use crate::secret;

pub(super) const GRAMMAR: &[Rule] =
    &[("CREATE TOKEN", Create::parse), ("REVOKE TOKEN", Revoke::parse), ("DROP TOKEN", Revoke::parse)];

/// A sign-in by SCRAM tries each of them.
const TOKENS_PER_USER: usize = 1000;
const LONGEST_COMMENT: usize = 1000;
const LONGEST_LIFE_DAYS: i64 = 36_500;
const UNITS: [(&str, i64); 5] =
    [("second", 1000), ("minute", 60_000), ("hour", 3_600_000), ("day", DAY_MS), ("week", 7 * DAY_MS)];

/// `30 DAYS`, `'30 days'` or `INTERVAL '30' DAY`, in milliseconds, if that is what comes next.
pub(crate) fn span(syntax: &mut Syntax) -> Result<Option<i64>> {
    syntax.eat("INTERVAL");
    let amount = if syntax.sees_text() { syntax.text()? } else { syntax.integer::<i64>()?.to_string() };
    let (count, unit) = match amount.trim().split_once(' ') {
        Some((count, unit)) => (count, unit.trim().to_lowercase()),
        None => (amount.trim(), syntax.word().unwrap_or_default().to_lowercase()),
    };
    let unit = UNITS.iter().find(|(name, _)| *name == unit.strip_suffix('s').unwrap_or(&unit));
    Ok(unit.and_then(|(_, unit_ms)| count.parse::<i64>().ok()?.checked_mul(*unit_ms)))
}

fn life(syntax: &mut Syntax) -> Result<i64> {
    span(syntax)?.filter(|life| (1..=LONGEST_LIFE_DAYS * DAY_MS).contains(life)).ok_or_else(|| {
        Error::invalid(format!("a token lives from 1 second to {LONGEST_LIFE_DAYS} days"))
            .with_hint("write EXPIRES IN 30 DAYS, or SECONDS, MINUTES, HOURS or WEEKS")
    })
}

#[derive(Default)]
struct Create {
    user: Option<String>,
    life_ms: Option<i64>,
    comment: Option<String>,
}

/// The one time that a token is shown.
struct Made {
    token: String,
    id: String,
    user: String,
    expires_ms: Option<i64>,
}

fn rows(made: &[Made], zone: &str) -> Result<RecordBatch> {
    Columns::of(made)
        .text("token", |made| Some(&made.token))
        .text("id", |made| Some(&made.id))
        .text("user_name", |made| Some(&made.user))
        .time("expires_at", zone, |made| made.expires_ms)
        .finish()
}

impl Create {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let mut create = Self::default();
        while !syntax.at_end() {
            match syntax.eat_any(&["FOR", "EXPIRES IN", "COMMENT"]) {
                Some("FOR") => create.user = Some(syntax.word()?),
                Some("COMMENT") => create.comment = Some(syntax.text()?),
                Some(_) => create.life_ms = Some(life(syntax)?),
                None => return Err(syntax.expected("FOR, EXPIRES IN or COMMENT")),
            }
        }
        if create.comment.as_ref().is_some_and(|comment| comment.len() > LONGEST_COMMENT) {
            return Err(Error::limit(format!("a token's comment has at most {LONGEST_COMMENT} bytes")));
        }
        boxed(create)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (directory, now) = (read_to_change(session).await?, session.lake().ambient().now_ms());
            let user = match &self.user {
                Some(name) => manageable(session, &directory, name).await?,
                None => own_user(session, &directory).await?.ok_or_else(|| {
                    Error::denied(format!("{} is not one of the lake's own users", session.acts_for().name()))
                        .with_hint("get tokens from the issuer that you signed in with")
                })?,
            };
            let mut kept = 0;
            for token in &directory.tokens {
                match directory.credentials.get(&token.name).filter(|known| known.user == user.id) {
                    Some(known) if known.is_live(now) => kept += 1,
                    Some(_) => session.stage_drop(token),
                    None => {}
                }
            }
            if kept >= TOKENS_PER_USER {
                return Err(Error::limit(format!(
                    "{} has {TOKENS_PER_USER} tokens, which is the limit",
                    user.name
                ))
                .with_hint("revoke some of those in system.tokens"));
            }
            let id = secret::new_id()?;
            let (token, expires_ms) = (secret::new_token(&id)?, self.life_ms.map(|life| now + life));
            let (_, verifier) = directory.salt_of(&user.name).derive(&token).await?;
            let facts = [
                (stored::USER, Some(user.id.to_string())),
                (stored::HASH, Some(hex::encode(secret::sha256(token.as_bytes())))),
                (stored::VERIFIER, Some(verifier.stored())),
                (stored::EXPIRES, expires_ms.map(|expires| expires.to_string())),
                (stored::COMMENT, self.comment.clone()),
            ];
            let mut properties = created_now(session);
            properties.extend(facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
            create(session, Kind::Token, &id, properties);
            if property(user, stored::HAD_CREDENTIAL).is_none() {
                let mut marked = user.properties.clone();
                marked.insert(stored::HAD_CREDENTIAL.to_owned(), true.to_string());
                session.stage_properties(user, marked);
            }
            rows(&[Made { token, id, user: user.name.clone(), expires_ms }], session.zone())
                .map(Outcome::batch)
        })
    }
}

struct Revoke {
    if_exists: bool,
    /// The token's id, or the token itself.
    given: String,
}

impl Revoke {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let if_exists = syntax.eat("IF EXISTS");
        // The usual error would quote what may be a token.
        let given = syntax
            .text()
            .map_err(|_| Error::syntax("syntax error: expected a token's id in single quotes"))?;
        boxed(Self { if_exists, given })
    }
}

impl Statement for Revoke {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let directory = read_to_change(session).await?;
            let id = secret::token_id(&self.given).unwrap_or(&self.given);
            let token = directory.tokens.iter().find(|token| token.name == id);
            let user = directory.credentials.get(id).and_then(|known| directory.name_of(known.user));
            let (Some(token), Some(user)) = (token, user) else {
                return match self.if_exists {
                    true => Ok(Outcome::done("Nothing to do: there is no such token")),
                    false => {
                        Err(Error::not_found("there is no such token")
                            .with_hint("system.tokens lists their ids"))
                    }
                };
            };
            manageable(session, &directory, user).await?;
            session.stage_drop(token);
            Ok(Outcome::done(format!("Revoked token {id} of {user}")))
        })
    }
}
