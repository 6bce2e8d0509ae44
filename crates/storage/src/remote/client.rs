//! Settings and credentials, and the clients built from them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};
use vatn_base::{Error, Result};

use super::store::Identity;
use crate::Location;
use crate::cache::digest;
use crate::location::Protocol;

const METADATA_DISABLED: &str = "aws_ec2_metadata_disabled";
/// The role that temporary keys are drawn from, and the id that its trust policy may ask for.
pub(super) const VEND_ROLE: &str = "aws_vend_role_arn";
pub(super) const VEND_EXTERNAL_ID: &str = "aws_vend_external_id";
const S3_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// Endpoints and credentials, under the lower-case names of the usual environment variables.
#[derive(Clone, Default)]
pub struct StoreSettings(BTreeMap<String, String>);

impl fmt::Debug for StoreSettings {
    /// Shows names alone: the values may be secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl StoreSettings {
    /// Whether `name` is a setting of some store, such as `AWS_REGION`.
    pub fn knows(name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        [METADATA_DISABLED, VEND_ROLE, VEND_EXTERNAL_ID].contains(&name.as_str())
            || super::hdfs::SETTINGS.contains(&name.as_str())
            || name.starts_with("aws_") && name.parse::<AmazonS3ConfigKey>().is_ok()
            || name.starts_with("google_") && name.parse::<GoogleConfigKey>().is_ok()
            || name.starts_with("azure_") && name.parse::<AzureConfigKey>().is_ok()
    }

    /// Sets or replaces one setting. An empty value unsets it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if !Self::knows(name) {
            let usual = ["aws_endpoint_url", "aws_region", "aws_access_key_id", "aws_secret_access_key"];
            return Err(Error::invalid(format!("there is no storage setting {name}")).suggest(name, usual));
        }
        if value.chars().any(char::is_control) && !name.to_ascii_lowercase().starts_with("google_") {
            return Err(Error::invalid(format!("the storage setting {name} holds a control character"))
                .with_hint("look for a line end that was copied with the value"));
        }
        let name = match name.to_ascii_lowercase() {
            name if name == "aws_endpoint" => "aws_endpoint_url".to_owned(),
            name if name == "aws_token" => "aws_session_token".to_owned(),
            name => name,
        };
        match value {
            "" => self.0.remove(&name),
            _ => self.0.insert(name, value.to_owned()),
        };
        Ok(())
    }

    /// Every setting, secrets too.
    pub fn entries(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn s3_region(&self) -> &str {
        self.get("aws_region").or(self.get("aws_default_region")).unwrap_or("us-east-1")
    }

    pub(super) fn s3_keys(&self) -> Option<AwsCredential> {
        let [key_id, secret_key, token] = S3_KEYS.map(|name| self.get(name).map(str::to_owned));
        Some(AwsCredential { key_id: key_id?, secret_key: secret_key?, token })
    }

    pub(super) fn same_but_for_keys(&self, other: &Self) -> bool {
        let is_setting = |(name, _): &(&String, &String)| !S3_KEYS.contains(&name.as_str());
        self.0.iter().filter(is_setting).eq(other.0.iter().filter(is_setting))
    }

    /// Of the settings that may say where a store is, and of all but S3's keys.
    pub(super) fn digests(&self) -> ([u8; 32], [u8; 32]) {
        let of = |wanted: &dyn Fn(&str) -> bool| {
            let settings = self.0.iter().filter(|(name, _)| wanted(name));
            digest(settings.flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]))
        };
        let is_address =
            |name: &str| !name.starts_with("aws_") || name.contains("endpoint") || name.contains("region");
        (of(&is_address), of(&|name| !S3_KEYS.contains(&name)))
    }

    pub(super) fn s3_endpoint(&self) -> Option<&str> {
        self.get("aws_endpoint_url_s3").or(self.get("aws_endpoint_url"))
    }

    /// The store behind `location`, for messages.
    pub(super) fn describe(&self, location: &Location) -> String {
        match (location.protocol(), self.s3_endpoint()) {
            (Protocol::S3, Some(endpoint)) => format!("the store at {endpoint}"),
            (Protocol::S3, None) => "Amazon S3".to_owned(),
            (Protocol::Gcs, _) => "Google Cloud Storage".to_owned(),
            (Protocol::Hdfs, _) => "HDFS".to_owned(),
            _ => "Azure Storage".to_owned(),
        }
    }

    fn with_prefix<'a, K: std::str::FromStr>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (K, &'a String)> {
        let named = self.0.iter().filter(move |(name, _)| name.starts_with(prefix));
        named.filter_map(|(name, value)| Some((name.parse().ok()?, value)))
    }
}

/// How long a client keeps trying.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    Brief,
    Long,
}

/// The store's keys, or the source of its role's.
pub(super) fn s3_credentials(identity: &Identity, location: &Location) -> Result<AwsCredentialProvider> {
    if let Some(keys) = identity.keys() {
        return Ok(keys);
    }
    let client = s3(identity, location, ClientOptions::new())?.build();
    let client =
        client.map_err(|e| Error::invalid(format!("cannot set up the store for {location}")).because(e))?;
    Ok(client.credentials().clone())
}

/// Where requests about a bucket go, as the library works it out.
pub(super) fn s3_bucket_address(identity: &Identity, location: &Location) -> Result<String> {
    let (settings, bucket) = (&identity.settings, location.bucket());
    let endpoint =
        s3(identity, location, ClientOptions::new())?.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
    Ok(match (endpoint, settings.is_true("aws_virtual_hosted_style_request")) {
        (Some(endpoint), true) => endpoint,
        (Some(endpoint), false) => format!("{endpoint}/{bucket}"),
        (None, true) => format!("https://{bucket}.s3.{}.amazonaws.com", settings.s3_region()),
        (None, false) => format!("https://s3.{}.amazonaws.com/{bucket}", settings.s3_region()),
    })
}

pub(super) fn connect(
    identity: &Identity,
    location: &Location,
    patience: Patience,
) -> Result<Arc<dyn ObjectStore>> {
    let settings = &identity.settings;
    let (max_retries, longest_wait_ms, total_s) = match patience {
        Patience::Brief => (5, 300, 3),
        Patience::Long => (12, 5_000, 120),
    };
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_millis(longest_wait_ms),
        base: 2.0,
    };
    let retry = RetryConfig { backoff, max_retries, retry_timeout: Duration::from_secs(total_s) };
    let options = ClientOptions::new()
        .with_connect_timeout(Duration::from_secs(3))
        .with_timeout(Duration::from_secs(90));
    let unusable = |cause| Error::invalid(format!("cannot set up the store for {location}")).because(cause);
    Ok(match location.protocol() {
        Protocol::Gcs => {
            let builder = GoogleCloudStorageBuilder::new().with_client_options(options).with_retry(retry);
            let builder = settings.with_prefix("google_").fold(builder, |b, (k, v)| b.with_config(k, v));
            Arc::new(builder.with_bucket_name(location.bucket()).build().map_err(unusable)?)
        }
        Protocol::Azure => {
            let plain = settings.0.iter().any(|(k, v)| k.starts_with("azure_") && v.starts_with("http://"));
            let builder = MicrosoftAzureBuilder::new().with_client_options(options.with_allow_http(plain));
            let mut builder = settings.with_prefix("azure_").fold(builder, |b, (k, v)| b.with_config(k, v));
            // Hadoop's spelling is container@account.dfs.core.windows.net.
            let (container, host) = location.bucket().split_once('@').unwrap_or((location.bucket(), ""));
            if let Some((account, _)) = host.split_once('.') {
                builder = builder.with_account(account);
            }
            Arc::new(builder.with_container_name(container).with_retry(retry).build().map_err(unusable)?)
        }
        _ => Arc::new(s3(identity, location, options)?.with_retry(retry).build().map_err(unusable)?),
    })
}

fn s3(identity: &Identity, location: &Location, options: ClientOptions) -> Result<AmazonS3Builder> {
    let settings = &identity.settings;
    let sources = [
        "aws_access_key_id",
        "aws_web_identity_token_file",
        "aws_container_credentials_relative_uri",
        "aws_container_credentials_full_uri",
        "aws_skip_signature",
    ];
    // It becomes part of an address, where any other character could lead to another host or path.
    if !location.bucket().chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        || location.bucket().starts_with('.')
    {
        return Err(Error::invalid(format!("{} cannot be the name of a bucket", location.bucket())));
    }
    let endpoint = settings.s3_endpoint();
    if endpoint.is_none() && !location.scheme().starts_with("s3") {
        return Err(Error::invalid(format!("{location} needs an endpoint"))
            .with_hint("set AWS_ENDPOINT_URL to the store's S3-compatible address"));
    }
    if settings.is_true(METADATA_DISABLED) && sources.iter().all(|name| settings.get(name).is_none()) {
        return Err(Error::denied(format!("there are no credentials for {location}")).with_hint(
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket",
        ));
    }
    let plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    let builder = AmazonS3Builder::new().with_client_options(options.with_allow_http(plain));
    let builder = settings.with_prefix("aws_").fold(builder, |b, (key, value)| b.with_config(key, value));
    let builder = builder.with_bucket_name(location.bucket());
    let builder = identity.keys().into_iter().fold(builder, AmazonS3Builder::with_credentials);
    let Some(endpoint) = endpoint else {
        return Ok(builder);
    };
    let url = url::Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let Some(url) = url.filter(|url| url.password().is_none()) else {
        return Err(Error::invalid("the S3 endpoint is not a plain http:// or https:// address")
            .with_hint("set AWS_ENDPOINT_URL to an address such as http://localhost:9000"));
    };
    let bucket_first = format!("://{}.", location.bucket());
    let endpoint = match url.as_str().trim_end_matches('/') {
        url if settings.is_true("aws_virtual_hosted_style_request") && !url.contains(&bucket_first) => {
            url.replacen("://", &bucket_first, 1)
        }
        url => url.to_owned(),
    };
    if url::Url::parse(&endpoint).is_err() {
        return Err(Error::invalid(format!("{endpoint} is not an address"))
            .because("a virtual-hosted address puts the bucket before the host, which must then be a name")
            .with_hint("set AWS_VIRTUAL_HOSTED_STYLE_REQUEST=false"));
    }
    Ok(builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint))
}
