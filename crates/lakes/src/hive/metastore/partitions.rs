//! A Hive table's partitions. They are pruned by their names, so only the records of those that may match are fetched.
//!
//! The metastore's own filters are not used: they compare most types as text, or not at all.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};
use vatn_base::{Error, Result, same_name};
use vatn_engine::extend::Running;
use vatn_engine::external::{Folder, Options, Partitions, Placement, Wanted, partition_value};
use vatn_formats::{HIVE_NULL, unescape_folder};
use vatn_storage::{Location, Storage};
use vatn_table::{Field, Predicate};

use super::client::Client;
use super::placement::absolute;
use crate::hive::files::ZONE;
use crate::hive::thrift::{Fields, Parameters, Partition, StorageDescriptor, Table};

/// As many as Hive's own client asks for at once.
const BATCH: usize = 300;
const NO_LIMIT: i16 = -1;

/// The options of a table's or a partition's files. As in Hive, a table's parameters count before its SerDe's, and a
/// partition's SerDe before both.
pub(super) fn options_of(under: &Parameters, over: &Parameters, storage: &StorageDescriptor) -> Options {
    let mut options = under.clone();
    options.extend(over.clone());
    for (name, class) in
        [(Placement::INPUT_FORMAT, &storage.input_format), (Placement::SERDE, &storage.serde.library)]
    {
        options.extend(class.clone().map(|class| (name.to_owned(), class)));
    }
    options
}

/// The values in `a=1/b=2`, if it has one for each key.
fn values_in(name: &str, keys: &[Field]) -> Option<Vec<String>> {
    let parts: Vec<_> = name.split('/').collect();
    let value = |(part, key): (&&str, &Field)| {
        let (name, value) = part.split_once('=')?;
        same_name(&unescape_folder(name), &key.name).then(|| unescape_folder(value))
    };
    parts.iter().zip(keys).map(value).collect::<Option<Vec<_>>>().filter(|_| parts.len() == keys.len())
}

/// False only if no row with these values is wanted.
fn may_match(values: &[String], keys: &[Field], wanted: &Wanted) -> bool {
    let typed = |(text, key): (&String, &Field)| {
        (text != HIVE_NULL).then(|| partition_value(text, key, ZONE)).transpose().ok()
    };
    wanted.predicate == Predicate::Always
        // It may be a `CHAR`'s padding.
        || values.iter().any(|value| value.ends_with(' '))
        || values
            .iter()
            .zip(keys)
            .map(typed)
            .collect::<Option<Vec<_>>>()
            .is_none_or(|it| wanted.keeps_partition(&it))
}

/// What a statement has fetched. It asks for nothing twice, so that each of its scans finds the same partitions.
#[derive(Default)]
struct Fetched {
    names: HashSet<String>,
    folders: BTreeMap<Vec<String>, Folder>,
}

/// Those that the metastore lists, wherever each lies.
pub(super) struct InMetastore {
    client: Arc<Client>,
    table: Table,
    keys: Vec<Field>,
    /// The table's, if a partition may be stored in a way of its own.
    options: Option<Options>,
    names: OnceCell<Vec<String>>,
    fetched: Mutex<Fetched>,
}

impl InMetastore {
    pub(super) fn new(client: Arc<Client>, table: Table, keys: Vec<Field>, options: Option<Options>) -> Self {
        Self { client, table, keys, options, names: OnceCell::new(), fetched: Mutex::default() }
    }

    fn about_table(&self) -> Fields {
        Fields::new().with(1, &self.table.database).with(2, &self.table.name)
    }

    fn folder(&self, partition: Partition) -> Result<Folder> {
        let Partition { values, storage, .. } = partition;
        let in_partition = |e: Error| e.context(format!("cannot read the partition ({})", values.join(", ")));
        if values.len() != self.keys.len() {
            return Err(in_partition(Error::corrupt(format!(
                "the table has {} partition columns",
                self.keys.len()
            ))));
        }
        let location = absolute(storage.location.as_deref().unwrap_or_default()).map_err(in_partition)?;
        let usual = &self.table.storage;
        let is_usual = |options: &Options| {
            storage.input_format == usual.input_format
                && storage.serde.library == usual.serde.library
                && storage.serde.parameters.iter().all(|(name, value)| options.get(name) == Some(value))
        };
        let options = self.options.as_ref().filter(|options| !is_usual(options));
        let options =
            options.map(|options| Arc::new(options_of(options, &storage.serde.parameters, &storage)));
        Ok(Folder { values, location, options })
    }

    async fn fetch(&self, wanted: &Wanted) -> Result<Vec<Folder>> {
        let list =
            || self.client.get::<Vec<String>>("get_partition_names", self.about_table().with(3, &NO_LIMIT));
        let names = self.names.get_or_try_init(list).await?;
        let mut fetched = self.fetched.lock().await;
        let mut missing = Vec::new();
        for name in names {
            if !fetched.names.contains(name)
                && values_in(name, &self.keys).is_none_or(|values| may_match(&values, &self.keys, wanted))
            {
                missing.push(name.clone());
            }
        }
        for batch in missing.chunks(BATCH) {
            let arguments = self.about_table().with(3, &batch.to_vec());
            for partition in self.client.get::<Vec<Partition>>("get_partitions_by_names", arguments).await? {
                let folder = self.folder(partition)?;
                fetched.folders.insert(folder.values.clone(), folder);
            }
            fetched.names.extend(batch.iter().cloned());
        }
        Ok(fetched.folders.values().cloned().collect())
    }
}

impl Partitions for InMetastore {
    fn matching<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Vec<Folder>> {
        Box::pin(self.fetch(wanted))
    }
}

/// The `key=value` folders under a table, for a data source whose partitions Spark does not register.
pub(super) struct InFolders {
    storage: Storage,
    root: Location,
    keys: Vec<Field>,
    found: OnceCell<Vec<Folder>>,
}

impl InFolders {
    pub(super) fn new(storage: Storage, root: Location, keys: Vec<Field>) -> Self {
        Self { storage, root, keys, found: OnceCell::new() }
    }

    async fn find(&self) -> Result<Vec<Folder>> {
        let mut folders = BTreeMap::new();
        for file in self.storage.list(&self.root).await? {
            let parts: Vec<_> =
                file.location.relative_to(&self.root).unwrap_or_default().split('/').collect();
            if parts
                .iter()
                .any(|part| part.starts_with('.') || (part.starts_with('_') && !part.contains('=')))
            {
                continue;
            }
            let name = parts[..self.keys.len().min(parts.len() - 1)].join("/");
            let values = values_in(&name, &self.keys).ok_or_else(|| {
                Error::data(format!("{} is in no folder of a partition", file.location))
                    .with_hint("move it, or register the partitions with Spark's MSCK REPAIR TABLE")
            })?;
            let location = self.root.join(&name);
            folders.insert(name, Folder { values, location, options: None });
        }
        Ok(folders.into_values().collect())
    }
}

impl Partitions for InFolders {
    fn matching<'a>(&'a self, _: &'a Wanted) -> Running<'a, Vec<Folder>> {
        Box::pin(async move { self.found.get_or_try_init(|| self.find()).await.cloned() })
    }
}
