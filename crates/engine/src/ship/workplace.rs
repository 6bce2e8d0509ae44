//! What it takes to scan and write without a lake: stores, caches and functions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vatn_base::{Ambient, Error, Result};
use vatn_exec::Switches;
use vatn_storage::{Location, Routes, Storage, Store, StoreSettings};
use vatn_table::read::FooterCache;
use vatn_table::{TableIo, TableMetadata};

use crate::Extensions;

/// The most stores and session states that are kept, of each.
const KEPT: usize = 64;

/// Bytes, which JSON holds as Base64.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Packed(pub Vec<u8>);

impl std::fmt::Debug for Packed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Packed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}

type Entries = BTreeMap<String, String>;

/// The way to some files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reach {
    /// The settings of named storages, each with a folder around its files. The rest are in the lake's own store.
    named: Vec<(Location, Entries)>,
    is_one_off: bool,
}

impl std::fmt::Debug for Reach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reach").finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
struct Folders(Vec<(Location, Store)>);

impl Folders {
    fn store_of(&self, file: &Location) -> Option<&Store> {
        let around = self.0.iter().filter(|(folder, _)| file.is_within(folder));
        around.max_by_key(|(folder, _)| folder.parts().count()).map(|(_, store)| store)
    }

    /// Widens the store's folder until it holds the file.
    fn add(&mut self, file: &Location, store: &Store) {
        match self.0.iter_mut().find(|(_, known)| known.is_same(store)) {
            Some((folder, _)) => {
                while !file.is_within(folder) && folder.parent() != *folder {
                    *folder = folder.parent();
                }
            }
            None => self.0.push((file.clone(), store.clone())),
        }
    }
}

impl Routes for Folders {
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>> {
        Box::pin(std::future::ready(Ok(self.store_of(location).cloned())))
    }
}

pub struct Workplace {
    io: TableIo,
    warehouse: Location,
    pub(crate) footers: FooterCache,
    pub(super) extensions: Extensions,
    stores: Mutex<HashMap<Entries, Store>>,
    states: Mutex<HashMap<(String, String), Arc<SessionState>>>,
}

impl std::fmt::Debug for Workplace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workplace").finish_non_exhaustive()
    }
}

fn kept<K: Eq + std::hash::Hash, V: Clone>(
    all: &Mutex<HashMap<K, V>>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<V> {
    if let Some(value) = all.lock().get(&key) {
        return Ok(value.clone());
    }
    let (value, mut all) = (make()?, all.lock());
    if all.len() >= KEPT {
        all.clear();
    }
    Ok(all.entry(key).or_insert(value).clone())
}

impl Workplace {
    pub fn new(storage: Storage, warehouse: Location, ambient: Ambient, extensions: Extensions) -> Self {
        let (footers, stores, states) = Default::default();
        Self { io: TableIo::new(storage, ambient), warehouse, footers, extensions, stores, states }
    }

    /// Drops what has been parsed of files, whose bounds may hold erased values.
    pub fn clear_caches(&self) {
        self.footers.clear();
    }

    /// The functions and rules that every session with these settings has, for one thread.
    pub fn state(&self, zone: &str, switches: Switches) -> Result<Arc<SessionState>> {
        kept(&self.states, (zone.to_owned(), switches.to_string()), || {
            let config = datafusion::prelude::SessionConfig::new().with_target_partitions(1);
            crate::session::settings::state_of(config, Arc::default(), zone, switches).map(Arc::new)
        })
    }

    pub fn function_codecs(&self) -> &[super::FunctionCodec] {
        &self.extensions.function_codecs
    }

    /// On the server: how a worker reaches files that `storage` does. A worker knows nothing of what a table may
    /// and may not read, so every path is asked for here.
    pub(crate) async fn reach(&self, storage: &Storage, files: Vec<&Location>) -> Result<Reach> {
        if storage.realm() != 0 {
            return Err(Error::unsupported("is in another catalog, whose keys stay with the server"));
        }
        let (own, mut folders, mut stores) = (self.io.storage.own_store(), Folders::default(), Vec::new());
        for file in &files {
            if file.local_path().is_some() && !file.is_within(&self.warehouse) {
                return Err(Error::unsupported("has files on the server's disk, outside the warehouse"));
            }
            let store = storage.store(file).await;
            let store = store.map_err(|_| Error::unsupported("has files that cannot be reached"))?;
            if !store.is_same(own) {
                folders.add(file, &store);
            }
            stores.push(store);
        }
        if !files
            .iter()
            .zip(&stores)
            .all(|(file, store)| folders.store_of(file).unwrap_or(own).is_same(store))
        {
            return Err(Error::unsupported("has files in storages that lie inside one another"));
        }
        let named = folders.0.into_iter().map(|(folder, store)| (folder, store.settings().entries().clone()));
        Ok(Reach { named: named.collect(), is_one_off: storage.is_one_off() })
    }

    /// On a worker.
    pub(crate) fn io(&self, reach: &Reach) -> Result<TableIo> {
        let (mut io, mut folders) = (self.io.clone(), Folders::default());
        for (folder, entries) in &reach.named {
            let store = kept(&self.stores, entries.clone(), || {
                let mut settings = StoreSettings::default();
                entries.iter().try_for_each(|(name, value)| settings.set(name, value))?;
                Ok(Store::new(
                    settings,
                    Some("a worker must reach each storage as the server does".to_owned()),
                ))
            })?;
            folders.0.push((folder.clone(), store));
        }
        io.storage = io.storage.routed(Arc::new(folders));
        if reach.is_one_off {
            io.storage = io.storage.one_off();
        }
        Ok(io)
    }

    /// A table's metadata without its history, which neither a scan nor a writer looks at.
    pub(crate) fn slim(metadata: &TableMetadata) -> Arc<TableMetadata> {
        Arc::new(TableMetadata {
            format_version: metadata.format_version,
            table_uuid: metadata.table_uuid,
            location: metadata.location.clone(),
            last_column_id: metadata.last_column_id,
            current_schema_id: metadata.current_schema_id,
            schemas: metadata.schemas.clone(),
            default_spec_id: metadata.default_spec_id,
            partition_specs: metadata.partition_specs.clone(),
            default_sort_order_id: metadata.default_sort_order_id,
            sort_orders: metadata.sort_orders.clone(),
            properties: metadata.properties.clone(),
            ..TableMetadata::default()
        })
    }
}
