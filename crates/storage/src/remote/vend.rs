//! Temporary S3 keys that reach one folder, from STS's `AssumeRole`.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequestBody;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use vatn_base::{Error, ErrorKind, Result};

use super::client::{VEND_EXTERNAL_ID, VEND_ROLE, s3_credentials};
use super::diagnose::element;
use super::{Store, StoreSettings};
use crate::Location;
use crate::location::Protocol;

/// An hour is the most that every role allows.
const LIFETIME_S: i64 = 3600;
/// The most folders whose keys are kept.
const KEPT_KEYS: usize = 4096;
/// How long a service that has failed is left alone.
const PAUSE_MS: i64 = 10_000;
/// How long a refusal stands, which may concern one folder alone.
const REFUSAL_MS: i64 = 60_000;
const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 64 << 10;

/// What another engine needs to reach a folder, under the names of Iceberg's `FileIO` properties.
#[derive(Debug, Clone, Default)]
pub struct Vended {
    /// The endpoint, the region and the style of addresses. None of it is secret.
    pub config: BTreeMap<String, String>,
    pub keys: Option<TemporaryKeys>,
}

impl Vended {
    /// The config and the keys together.
    pub fn properties(&self) -> BTreeMap<String, String> {
        self.config.clone().into_iter().chain(self.keys.iter().flat_map(TemporaryKeys::properties)).collect()
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TemporaryKeys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: String,
}

impl fmt::Debug for TemporaryKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TemporaryKeys").field("expiration", &self.expiration).finish_non_exhaustive()
    }
}

impl TemporaryKeys {
    fn expires_ms(&self) -> Option<i64> {
        chrono::DateTime::parse_from_rfc3339(&self.expiration).ok().map(|time| time.timestamp_millis())
    }

    pub fn properties(&self) -> BTreeMap<String, String> {
        let keys = [
            ("s3.access-key-id", self.access_key_id.clone()),
            ("s3.secret-access-key", self.secret_access_key.clone()),
            ("s3.session-token", self.session_token.clone()),
        ];
        let expiry = self.expires_ms().map(|time| ("s3.session-token-expires-at-ms", time.to_string()));
        keys.into_iter().chain(expiry).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct Vendor {
    client: OnceCell<(reqwest::Client, AwsCredentialProvider)>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Keys or a refusal by policy, with the time until which that answer stands.
    kept: HashMap<String, (Option<TemporaryKeys>, i64)>,
    paused_until_ms: Option<i64>,
}

impl Vendor {
    pub(super) fn forget(&self) {
        *self.state.lock() = State::default();
    }
}

/// The session policy, which can only narrow what the store's own identity may do.
fn policy(folders: &[Location], write: bool, partition: &str) -> Result<String> {
    let (mut actions, mut statements) = (vec!["s3:GetObject"], Vec::new());
    if write {
        actions.extend(["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]);
    }
    for folder in folders {
        // Amazon has escapes for these, but a store that lacks them would read wildcards.
        if folder.as_str().contains(['*', '?', '$']) {
            return Err(Error::invalid(
                "a policy would read the *, ? or $ in the folder's name as a pattern",
            ));
        }
        let (bucket, inside) = (format!("arn:{partition}:s3:::{}", folder.bucket()), folder.join("*"));
        let listing = json!({"StringLike": {"s3:prefix": [inside.key()]}});
        statements.extend([
            json!({"Effect": "Allow", "Action": actions, "Resource": [format!("{bucket}/{}", inside.key())]}),
            json!({"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket], "Condition": listing}),
            json!({"Effect": "Allow", "Action": ["s3:GetBucketLocation"], "Resource": [bucket]}),
        ]);
    }
    Ok(json!({"Version": "2012-10-17", "Statement": statements}).to_string())
}

/// Amazon's name for the group of regions, and its domain.
fn partition(region: &str) -> (&'static str, &'static str) {
    match region {
        _ if region.starts_with("cn-") => ("aws-cn", "amazonaws.com.cn"),
        _ if region.starts_with("us-gov-") => ("aws-us-gov", "amazonaws.com"),
        _ => ("aws", "amazonaws.com"),
    }
}

/// MinIO and its kin answer STS at their S3 endpoint, and need no role.
fn service(settings: &StoreSettings) -> Result<url::Url> {
    let own = settings.s3_endpoint().filter(|endpoint| !endpoint.contains(".amazonaws.com"));
    let region = settings.s3_region();
    let address = match settings.get("aws_endpoint_url_sts").or(own) {
        Some(address) => address.to_owned(),
        None if settings.get(VEND_ROLE).is_some() => format!("https://sts.{region}.{}", partition(region).1),
        None => {
            return Err(Error::invalid("Amazon's STS needs a role to assume")
                .with_hint("set AWS_VEND_ROLE_ARN, or a storage's role-arn"));
        }
    };
    url::Url::parse(&address).map_err(|e| Error::invalid("the STS endpoint is not an address").because(e))
}

impl Store {
    /// How to reach `folder`, without keys.
    pub(crate) fn client_config(&self, folder: &Location) -> BTreeMap<String, String> {
        let settings = &self.identity.settings;
        if folder.protocol() != Protocol::S3 {
            return BTreeMap::new();
        }
        // Java and PyIceberg look for the region under different names.
        let mut config = vec![("s3.region", settings.s3_region()), ("client.region", settings.s3_region())];
        if let Some(endpoint) = settings.s3_endpoint() {
            let by_path = !settings.is_true("aws_virtual_hosted_style_request");
            config.push(("s3.endpoint", endpoint.trim_end_matches('/')));
            config.push(("s3.path-style-access", if by_path { "true" } else { "false" }));
        }
        config.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Keys for `folders` alone, with at least half of their life left. A failure is logged.
    pub(crate) async fn temporary_keys(
        &self,
        folders: &[Location],
        write: bool,
        now_ms: i64,
    ) -> Option<TemporaryKeys> {
        let (settings, folder) = (&self.identity.settings, folders.first()?);
        if folder.protocol() != Protocol::S3 || settings.is_true("aws_skip_signature") {
            return None;
        }
        let report = |error: &Error| {
            tracing::warn!(%folder, %error, "no temporary S3 keys can be given out, so clients need their own");
        };
        let policy = policy(folders, write, partition(settings.s3_region()).0).inspect_err(report).ok()?;
        {
            let state = self.vendor.state.lock();
            if let Some((keys, _)) = state.kept.get(&policy).filter(|(_, until)| now_ms < *until) {
                return keys.clone();
            }
            if state.paused_until_ms.is_some_and(|until| now_ms < until) {
                return None;
            }
        }
        let assumed = self.assume_role(folder, &policy).await.inspect_err(report);
        let mut state = self.vendor.state.lock();
        let (keys, stands_ms) = match assumed {
            Ok(keys) => {
                let life_ms =
                    keys.expires_ms().map_or(0, |expires| (expires - now_ms).min(LIFETIME_S * 1000));
                (Some(keys), life_ms / 2)
            }
            Err(e) if e.kind() == ErrorKind::Unavailable => {
                state.paused_until_ms = Some(now_ms + PAUSE_MS);
                return None;
            }
            Err(_) => (None, REFUSAL_MS),
        };
        if state.kept.len() >= KEPT_KEYS {
            state.kept.clear();
        }
        state.kept.insert(policy, (keys.clone(), now_ms + stands_ms));
        keys
    }

    async fn assume_role(&self, folder: &Location, policy: &str) -> Result<TemporaryKeys> {
        let settings = &self.identity.settings;
        let address = service(settings)?;
        let at = format!("STS at {}", address.origin().ascii_serialization());
        let failed = |cause: &dyn fmt::Display| Error::unavailable(format!("cannot use {at}")).because(cause);
        let connect = || async {
            let client =
                reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
            Ok::<_, Error>((client.build().map_err(|e| failed(&e))?, s3_credentials(&self.identity, folder)?))
        };
        let (client, credentials) = self.vendor.client.get_or_try_init(connect).await?;
        let credential = tokio::time::timeout(TIMEOUT, credentials.get_credential()).await;
        let credential = credential.map_err(|e| failed(&e))?.map_err(|_| failed(&"there are no keys"))?;

        let lifetime = LIFETIME_S.to_string();
        let fields = [
            ("Action", Some("AssumeRole")),
            ("Version", Some("2011-06-15")),
            ("DurationSeconds", Some(lifetime.as_str())),
            ("RoleSessionName", Some("vatn")),
            ("RoleArn", settings.get(VEND_ROLE)),
            ("ExternalId", settings.get(VEND_EXTERNAL_ID)),
            ("Policy", Some(policy)),
        ];
        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let mut request = http::Request::post(address.as_str())
            .header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(HttpRequestBody::from(body.clone()))
            .map_err(|e| failed(&e))?;
        AwsAuthorizer::new(&credential, "sts", settings.s3_region()).authorize(&mut request, None);

        let sent = client.post(address).headers(request.headers().clone()).body(body).send().await;
        let (mut response, mut answer) = (sent.map_err(|e| failed(&e.without_url()))?, Vec::new());
        while answer.len() < LONGEST_ANSWER
            && let Some(chunk) = response.chunk().await.map_err(|e| failed(&e.without_url()))?
        {
            answer.extend_from_slice(&chunk);
        }
        let (status, answer) = (response.status(), String::from_utf8_lossy(&answer));
        if !status.is_success() {
            // The message is left out, since it can quote the signed request.
            let cause = format!("{status} {}", element(&answer, "Code").unwrap_or_default());
            let refused = Error::denied(format!("{at} refused")).because(&cause);
            return Err(if status.is_client_error() { refused } else { failed(&cause) });
        }
        let credentials = answer.find("<Credentials>").map(|start| &answer[start..]);
        let keys = credentials.and_then(|xml| quick_xml::de::from_str(xml).ok());
        keys.ok_or_else(|| failed(&"its answer holds no keys"))
    }
}
