//! Bearer tokens that an OpenID Connect issuer has signed.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value;
use vatn_base::{Error, Result};
use vatn_engine::extend::Proof;
use vatn_engine::{Lake, Principal};

use super::bad_token;

/// No user of the lake has a colon in its name, so the issuer can never speak for one.
const NAME_PREFIX: &str = "oidc:";
const LONGEST_NAME: usize = 255;
const LONGEST_TOKEN: usize = 64 << 10;
const LONGEST_ANSWER: usize = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// However many tokens name unknown keys, the issuer is asked no more often than this.
const FETCH_INTERVAL_MS: u64 = 10_000;
const KEYS_FRESH_MS: u64 = 600_000;
/// While the issuer is down, its last keys serve for so long.
const KEYS_USABLE_MS: u64 = 86_400_000;
const CLOCK_SLACK_MS: i64 = 30_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    issuer: Option<String>,
    audience: Option<String>,
    user_claim: Option<String>,
    groups_claim: Option<String>,
}

struct Keys {
    fetched_ms: i64,
    by_id: Vec<(Option<String>, DecodingKey)>,
}

pub(super) struct Issuer {
    url: String,
    audience: String,
    user_claim: String,
    groups_claim: String,
    keys: Mutex<Option<Arc<Keys>>>,
    /// When the issuer was last asked, and how that went. It is held while asking.
    asked: tokio::sync::Mutex<Option<(i64, Result<()>)>>,
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn trusted_url(text: &str) -> Result<Url> {
    let is_safe = |url: &Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
    Url::parse(text).ok().filter(is_safe).ok_or_else(|| {
        Error::invalid(format!("{text} cannot be trusted with the keys of an OIDC issuer"))
            .with_hint("give an https:// URL; http:// is only for this machine")
    })
}

async fn get(url: Url) -> Result<Value> {
    let failed =
        |cause: &dyn std::fmt::Display| Error::unavailable(format!("cannot read {url}")).because(cause);
    let client =
        reqwest::Client::builder().timeout(FETCH_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    let client = if is_loopback(&url) { client.no_proxy() } else { client };
    let sent = client.build().map_err(|e| failed(&e))?.get(url.clone()).send().await;
    let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(|e| failed(&e))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|e| failed(&e))? {
        body.extend(chunk);
        if body.len() > LONGEST_ANSWER {
            return Err(failed(&format!("the answer is longer than {LONGEST_ANSWER} bytes")));
        }
    }
    serde_json::from_slice(&body).map_err(|e| failed(&e))
}

/// The claim of that name, or else the one that its dots lead to, as in `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |inside, part| inside.get(part)))
}

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::unauthenticated("the OIDC token is not valid").because(cause)
}

impl Issuer {
    pub(super) fn configured(lake: &Lake) -> Result<Option<Self>> {
        let file: Section = lake.config_section("oidc")?;
        let setting = |name: &str, in_file| lake.variable(name).map(str::to_owned).or(in_file);
        let user_claim = setting("VATN_OIDC_USER_CLAIM", file.user_claim);
        let groups_claim = setting("VATN_OIDC_GROUPS_CLAIM", file.groups_claim);
        match (setting("VATN_OIDC_ISSUER", file.issuer), setting("VATN_OIDC_AUDIENCE", file.audience)) {
            (None, None) if user_claim.is_none() && groups_claim.is_none() => Ok(None),
            (Some(url), Some(audience)) => Ok(Some(Self {
                url: trusted_url(&url).map(|_| url)?,
                audience,
                user_claim: user_claim.unwrap_or_else(|| "sub".to_owned()),
                groups_claim: groups_claim.unwrap_or_else(|| "groups".to_owned()),
                keys: Mutex::default(),
                asked: Default::default(),
            })),
            _ => Err(Error::invalid("OIDC needs both an issuer and an audience")
                .with_hint("set issuer and audience under [oidc] in vatn.toml")),
        }
    }

    async fn fetch(&self, now_ms: i64) -> Result<()> {
        let discovery = format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let described = get(trusted_url(&discovery)?).await?;
        if described["issuer"] != self.url {
            return Err(Error::invalid(format!("{} calls itself {}", self.url, described["issuer"]))
                .with_hint("set issuer to exactly that"));
        }
        let set = get(trusted_url(described["jwks_uri"].as_str().unwrap_or("an absent jwks_uri"))?).await?;
        // A set may hold keys of other kinds and uses.
        let signing = |key: &Value| {
            let key = Jwk::deserialize(key).ok()?;
            let signs = matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature));
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| signs)?))
        };
        let by_id = set["keys"].as_array().into_iter().flatten().filter_map(signing).collect();
        *self.keys.lock() = Some(Arc::new(Keys { fetched_ms: now_ms, by_id }));
        Ok(())
    }

    /// The keys that a token with this key id may have been signed with.
    async fn keys_for(&self, id: Option<&String>, now_ms: i64) -> Result<Vec<DecodingKey>> {
        let known = |age_ms: u64| {
            let keys = self.keys.lock().clone().filter(|keys| keys.fetched_ms.abs_diff(now_ms) < age_ms)?;
            let fitting = keys.by_id.iter().filter(|(own, _)| id.is_none() || own.as_ref() == id);
            Some(fitting.map(|(_, key)| key.clone()).collect::<Vec<_>>()).filter(|keys| !keys.is_empty())
        };
        if let Some(keys) = known(KEYS_FRESH_MS) {
            return Ok(keys);
        }
        let mut asked = self.asked.lock().await;
        let answer = match asked.as_ref().filter(|(at, _)| at.abs_diff(now_ms) < FETCH_INTERVAL_MS) {
            Some((_, answer)) => answer.clone(),
            None => {
                // Recorded first, since a client that hangs up takes this future with it.
                *asked = Some((now_ms, Err(Error::unavailable("the last request for them was cut short"))));
                let answer = self.fetch(now_ms).await;
                let answer = answer.inspect_err(|error| tracing::warn!(%error, "cannot get the OIDC keys"));
                asked.insert((now_ms, answer)).1.clone()
            }
        };
        known(KEYS_USABLE_MS).ok_or_else(|| match answer {
            Ok(()) => refused("the issuer has no key with its id"),
            Err(e) => {
                e.context("cannot get the OIDC issuer's keys").with_kind(vatn_base::ErrorKind::Unavailable)
            }
        })
    }

    pub(super) async fn verify(&self, token: &str, now_ms: i64) -> Result<Principal> {
        let header = Some(token).filter(|token| token.len() <= LONGEST_TOKEN);
        let header =
            header.and_then(|token| jsonwebtoken::decode_header(token).ok()).ok_or_else(bad_token)?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refused("it is not signed with a private key"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.url]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["iss", "aud"]);
        // The library would read the machine's clock.
        validation.validate_exp = false;
        let mut decoded = Err(String::new());
        for key in self.keys_for(header.kid.as_ref(), now_ms).await? {
            decoded = decoded.or_else(|_| {
                jsonwebtoken::decode::<Value>(token, &key, &validation).map_err(|e| e.to_string())
            });
        }
        self.principal(&decoded.map_err(refused)?.claims, now_ms)
    }

    fn principal(&self, claims: &Value, now_ms: i64) -> Result<Principal> {
        let time = |name: &str| claims[name].as_f64().map(|seconds| (seconds * 1000.0) as i64);
        let expires_ms =
            time("exp").ok_or_else(|| refused("it has no expiry"))?.saturating_add(CLOCK_SLACK_MS);
        if expires_ms <= now_ms {
            return Err(refused("it has expired"));
        }
        if time("nbf").is_some_and(|start| now_ms + CLOCK_SLACK_MS < start) {
            return Err(refused("its time has not come"));
        }
        if self.user_claim == "email"
            && (claims["email_verified"] == false || claims["email_verified"] == "false")
        {
            return Err(refused("its email address is not verified"));
        }
        let is_name =
            |name: &&str| (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
        let name = claim(claims, &self.user_claim).and_then(Value::as_str).filter(is_name);
        let name = name.ok_or_else(|| refused(format!("its claim {} holds no name", self.user_claim)))?;
        let groups = match claim(claims, &self.groups_claim) {
            Some(Value::Array(groups)) => {
                groups.iter().filter_map(Value::as_str).map(str::to_owned).collect()
            }
            Some(Value::String(group)) => vec![group.clone()],
            _ => Vec::new(),
        };
        let proof = Proof { credential: None, expires_ms: Some(expires_ms), groups, sign_in: 0 };
        Ok(Principal::proven(&format!("{NAME_PREFIX}{name}"), proof))
    }
}
