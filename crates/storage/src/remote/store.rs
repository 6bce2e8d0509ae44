//! One endpoint with one identity, and the choice between several.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use parking_lot::{Mutex, RwLock};
use vatn_base::Result;

use super::vend::Vendor;
use super::{Bucket, StoreSettings};
use crate::Location;
use crate::cache::digest;

/// The most buckets of one store whose connections are kept.
const OPEN_BUCKETS: usize = 256;

/// Chooses the store of each location.
pub trait Routes: fmt::Debug + Send + Sync {
    /// The store to use, or `None` for the [`Storage`](crate::Storage)'s own. An error forbids the
    /// location, which may be a local one.
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>>;
}

/// S3 keys that can be replaced under the clients that use them, so that an upload outlives them.
pub(super) struct Keys(RwLock<Arc<AwsCredential>>);

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(self.0.read().clone())
    }
}

/// What every client of a store is built from.
#[derive(Debug, Default)]
pub(super) struct Identity {
    pub(super) settings: StoreSettings,
    keys: Option<Arc<Keys>>,
    /// The way out of a failure, where that is not to set an environment variable.
    pub(super) advice: Option<String>,
    /// Digests of the settings that say where the store is, and of all that are not S3's keys.
    pub(super) address: [u8; 32],
    rest: [u8; 32],
}

impl Identity {
    pub(super) fn reader(&self) -> [u8; 32] {
        let Some(keys) = self.keys.as_ref().map(|keys| keys.0.read().clone()) else { return self.rest };
        let token = keys.token.as_deref().unwrap_or_default();
        digest([&self.rest[..], keys.key_id.as_bytes(), keys.secret_key.as_bytes(), token.as_bytes()])
    }

    pub(super) fn keys(&self) -> Option<AwsCredentialProvider> {
        self.keys.clone().map(|keys| keys as AwsCredentialProvider)
    }
}

/// Settings and the connections made with them. Clones share both.
#[derive(Debug, Clone, Default)]
pub struct Store {
    pub(super) identity: Arc<Identity>,
    buckets: Arc<Mutex<HashMap<Location, Arc<Bucket>>>>,
    pub(super) vendor: Arc<Vendor>,
}

impl Store {
    /// `advice` tells the user where these settings can be corrected.
    pub fn new(settings: StoreSettings, advice: Option<String>) -> Self {
        let keys = settings.s3_keys().map(|keys| Arc::new(Keys(RwLock::new(Arc::new(keys)))));
        let (address, rest) = settings.digests();
        Self { identity: Arc::new(Identity { settings, keys, advice, address, rest }), ..Self::default() }
    }

    /// The store with other settings. If only the keys differ, its clients go on with the new ones.
    #[must_use]
    pub fn renewed(&self, settings: StoreSettings) -> Self {
        match (&self.identity.keys, settings.s3_keys()) {
            (Some(keys), Some(new)) if self.identity.settings.same_but_for_keys(&settings) => {
                if **keys.0.read() != new {
                    *keys.0.write() = Arc::new(new);
                    self.vendor.forget();
                }
                self.clone()
            }
            _ => Self::new(settings, self.identity.advice.clone()),
        }
    }

    pub fn settings(&self) -> &StoreSettings {
        &self.identity.settings
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.identity, &other.identity)
    }

    /// The S3 endpoint, unless it is Amazon's.
    pub fn s3_endpoint(&self) -> Option<&str> {
        self.identity.settings.s3_endpoint()
    }

    pub(crate) fn bucket(&self, location: &Location) -> Arc<Bucket> {
        let (mut buckets, name) = (self.buckets.lock(), location.with_key(""));
        if buckets.len() >= OPEN_BUCKETS && !buckets.contains_key(&name) {
            buckets.clear();
        }
        buckets.entry(name).or_insert_with(|| Arc::new(Bucket::new(self.identity.clone()))).clone()
    }
}
