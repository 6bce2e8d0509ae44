//! The lake's data cache: its settings, and the way to those of other processes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_storage::{CacheFigures, CacheSettings, DataCache, Location};

use super::Lake;

/// The caches of a server's workers.
pub trait CachePeers: Send + Sync {
    /// Makes each forget a folder, or else drop everything.
    fn forget(&self, folder: Option<Location>) -> BoxFuture<'_, Result<()>>;

    /// By the name of each worker.
    fn figures(&self) -> Vec<(String, CacheFigures)>;
}

#[derive(Default)]
pub(super) struct Peers(parking_lot::RwLock<Option<Arc<dyn CachePeers>>>);

impl std::fmt::Debug for Peers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Peers")
    }
}

/// `[cache]` in `vatn.toml`.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    memory: Option<toml::Value>,
    dir: Option<String>,
    size: Option<toml::Value>,
}

impl Section {
    pub(super) fn settings(
        self,
        lake: &Path,
        environment: &BTreeMap<String, String>,
    ) -> Result<CacheSettings> {
        let variable = |name: &str| environment.get(name).filter(|value| !value.is_empty()).cloned();
        let size = |key: &str, given: Option<toml::Value>, least: u64| {
            let name = format!("VATN_CACHE_{}", key.to_uppercase());
            let in_file = given.map(|value| match value {
                toml::Value::String(text) => text,
                toml::Value::Integer(bytes) => bytes.to_string(),
                toml::Value::Float(number) => number.to_string(),
                other => other.type_str().to_owned(),
            });
            let Some(text) = variable(&name).or(in_file) else { return Ok(None) };
            let bytes = crate::parse_size(&text).map(|bytes| bytes as u64).filter(|_| !text.starts_with('-'));
            let lacks_unit =
                |bytes: u64| (1..1 << 20).contains(&bytes) && !text.contains(char::is_alphabetic);
            bytes.filter(|bytes| *bytes >= least && !lacks_unit(*bytes)).map(Some).ok_or_else(|| {
                Error::invalid(format!("'{text}' cannot be the cache's {key}")).with_hint(format!(
                    "give {}MB or more, such as 2GB, in {name} or in [cache] of vatn.toml",
                    (least >> 20).max(1)
                ))
            })
        };
        let in_lake = self.dir.filter(|path| !path.is_empty()).map(|path| lake.join(path));
        let usual = CacheSettings::default();
        // Queries may take three quarters of the machine, and this an eighth.
        let memory = || usual.memory_bytes.min(crate::default_memory_limit() as u64 / 6);
        Ok(CacheSettings {
            memory_bytes: size("memory", self.memory, 0)?.unwrap_or_else(memory),
            folder: variable("VATN_CACHE_DIR").map(PathBuf::from).or(in_lake),
            disk_bytes: size("size", self.size, CacheSettings::LEAST_DISK_BYTES)?.unwrap_or(usual.disk_bytes),
        })
    }
}

/// What the environment alone says of the cache, for a process that has no lake.
pub fn cache_settings(environment: &BTreeMap<String, String>) -> Result<CacheSettings> {
    Section::default().settings(Path::new(""), environment)
}

impl Lake {
    pub fn cache(&self) -> &DataCache {
        &self.0.cache
    }

    pub fn set_cache_peers(&self, peers: Arc<dyn CachePeers>) {
        *self.0.cache_peers.0.write() = Some(peers);
    }

    pub fn cache_peers(&self) -> Option<Arc<dyn CachePeers>> {
        self.0.cache_peers.0.read().clone()
    }

    /// Empties every cache of the lake: this process's and its workers' now, and others' when they next look.
    pub async fn empty_caches(&self) -> Result<()> {
        match self.catalog().await? {
            Some(catalog) => catalog.empty_caches(self.ambient().now_ms()).await.map(drop)?,
            None => self.cache().wipe().await?,
        }
        self.clear_caches();
        self.follow_clearings().await
    }

    /// Empties this process's caches and its workers', if any process has asked for that since it last looked.
    pub async fn follow_clearings(&self) -> Result<()> {
        let Some(catalog) = self.catalog().await? else { return Ok(()) };
        let last_ms = catalog.caches_emptied_ms().await?;
        let is_news = last_ms > self.cache().last_erasure();
        let own = self.cache().follow_erasures(last_ms).await;
        if is_news {
            self.clear_caches();
        }
        match self.cache_peers().filter(|_| is_news) {
            Some(peers) => peers.forget(None).await.and(own),
            None => own,
        }
    }
}
