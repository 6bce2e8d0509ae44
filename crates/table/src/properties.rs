//! The table properties that vatn acts on, with Iceberg's names and their defaults.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::str::FromStr;

use vatn_base::{Error, Result};

pub type Properties = BTreeMap<String, String>;

/// A property whose text parses as `T`.
#[derive(Debug)]
pub struct Property<T> {
    pub name: &'static str,
    pub default: &'static str,
    expected: &'static str,
    parsed: PhantomData<T>,
}

impl<T: FromStr> Property<T> {
    pub fn get(&self, properties: &Properties) -> Result<T> {
        self.parse(properties.get(self.name).map_or(self.default, String::as_str))
    }

    /// The value that the table itself sets, where the default is someone else's to choose.
    pub fn given(&self, properties: &Properties) -> Result<Option<T>> {
        properties.get(self.name).map(|text| self.parse(text)).transpose()
    }

    /// For a property whose name goes on with a column's.
    pub(crate) fn of_column(&self, column: &str, properties: &Properties) -> Result<T> {
        self.parse(properties.get(&format!("{}{column}", self.name)).map_or(self.default, String::as_str))
    }

    pub fn parse(&self, text: &str) -> Result<T> {
        text.trim().to_ascii_lowercase().parse().map_err(|_| {
            Error::invalid(format!("'{text}' is not a value of the table property {}", self.name))
                .with_hint(format!("give {}", self.expected))
        })
    }
}

macro_rules! words {
    ($(#[$doc:meta] $name:ident { $($variant:ident = $word:pat),* })*) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl FromStr for $name {
            type Err = ();

            fn from_str(text: &str) -> Result<Self, ()> {
                match text { $($word => Ok(Self::$variant),)* _ => Err(()) }
            }
        }
    )*};
}

words! {
    /// How a statement takes rows out of a data file.
    RowMode { CopyOnWrite = "copy-on-write", MergeOnRead = "merge-on-read" }
    /// Whether rows that arrive during a statement make it run again.
    Isolation { Serializable = "serializable", Snapshot = "snapshot" }
    /// The compression of Parquet pages.
    Codec { Zstd = "zstd", Snappy = "snappy", Gzip = "gzip", Lz4 = "lz4" | "lz4_raw", Brotli = "brotli", None = "uncompressed" | "none" }
    /// The format of new data files.
    FileFormat { Parquet = "parquet" }
}

/// Which statistics a column gets in manifests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metrics {
    None,
    Counts,
    /// Counts, and bounds cut to this many characters or bytes.
    Bounds(usize),
}

impl FromStr for Metrics {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Bounds(usize::MAX)),
            _ => (text.strip_prefix("truncate(").and_then(|rest| rest.strip_suffix(')')))
                .and_then(|length| length.parse().ok().filter(|length| *length > 0))
                .map(Self::Bounds)
                .ok_or(()),
        }
    }
}

/// A part of a whole: above 0, and at most 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).map(Self).ok_or(())
    }
}

/// A probability: above 0, and below 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Chance(pub f64);

impl FromStr for Chance {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|chance| *chance > 0.0 && *chance < 1.0).map(Self).ok_or(())
    }
}

macro_rules! properties {
    ($($constant:ident: $ty:ty = $name:literal, $default:literal, $expected:expr;)*) => {
        $(pub const $constant: Property<$ty> =
            Property { name: $name, default: $default, expected: $expected, parsed: PhantomData };)*

        /// The name, default and allowed values of each property.
        pub const ALL: &[(&str, &str, &str)] = &[$(($name, $default, $expected)),*];

        fn validate_known(name: &str, value: &str) -> Result<()> {
            match name { $($name => $constant.parse(value).map(drop),)* _ => Ok(()) }
        }
    };
}

const BYTES: &str = "a number of bytes";
const COUNT: &str = "a whole number";
const POSITIVE: &str = "a whole number, 1 or more";
const MILLISECONDS: &str = "a number of milliseconds";
const FLAG: &str = "true or false";
const MODE: &str = "merge-on-read or copy-on-write";
const LEVEL: &str = "serializable or snapshot";

properties! {
    FILE_FORMAT: FileFormat = "write.format.default", "parquet", "parquet, the one format that vatn writes";
    TARGET_FILE_BYTES: std::num::NonZeroUsize = "write.target-file-size-bytes", "536870912", BYTES;
    ROW_GROUP_BYTES: std::num::NonZeroUsize = "write.parquet.row-group-size-bytes", "134217728", BYTES;
    PAGE_BYTES: std::num::NonZeroUsize = "write.parquet.page-size-bytes", "1048576", BYTES;
    PAGE_ROWS: std::num::NonZeroUsize = "write.parquet.page-row-limit", "20000", COUNT;
    DICTIONARY_BYTES: std::num::NonZeroUsize = "write.parquet.dict-size-bytes", "2097152", BYTES;
    DELTA: bool = "write.parquet.delta-encodings.enabled", "false", FLAG;
    BLOOM: bool = "write.parquet.bloom-filter-enabled.column.", "false", FLAG;
    BLOOM_FPP: Chance = "write.parquet.bloom-filter-fpp.column.", "0.01", "a number above 0 and below 1";
    BLOOM_NDV: std::num::NonZeroU64 = "write.parquet.bloom-filter-ndv.column.", "524288", POSITIVE;
    BLOOM_BYTES: std::num::NonZeroUsize = "write.parquet.bloom-filter-max-bytes", "1048576", BYTES;
    CODEC: Codec = "write.parquet.compression-codec", "zstd", "zstd, snappy, gzip, lz4, brotli or uncompressed";
    COMPRESSION_LEVEL: u8 = "write.parquet.compression-level", "1", "a level of the codec";
    METRICS: Metrics = "write.metadata.metrics.default", "truncate(16)", "none, counts, truncate(N) or full";
    METRICS_COLUMNS: usize = "write.metadata.metrics.max-inferred-column-defaults", "100", COUNT;
    SKETCHED: bool = "write.statistics.enabled", "true", FLAG;
    DELETE_MODE: RowMode = "write.delete.mode", "copy-on-write", MODE;
    UPDATE_MODE: RowMode = "write.update.mode", "copy-on-write", MODE;
    MERGE_MODE: RowMode = "write.merge.mode", "copy-on-write", MODE;
    DELETE_ISOLATION: Isolation = "write.delete.isolation-level", "serializable", LEVEL;
    UPDATE_ISOLATION: Isolation = "write.update.isolation-level", "serializable", LEVEL;
    MERGE_ISOLATION: Isolation = "write.merge.isolation-level", "serializable", LEVEL;
    METADATA_VERSIONS: usize = "write.metadata.previous-versions-max", "100", COUNT;
    DELETE_OLD_METADATA: bool = "write.metadata.delete-after-commit.enabled", "true", FLAG;
    MERGE_MANIFESTS: bool = "commit.manifest-merge.enabled", "true", FLAG;
    MANIFESTS_TO_MERGE: usize = "commit.manifest.min-count-to-merge", "100", COUNT;
    MANIFEST_BYTES: std::num::NonZeroUsize = "commit.manifest.target-size-bytes", "8388608", BYTES;
    COMMIT_TIMEOUT_MS: u64 = "commit.retry.total-timeout-ms", "1800000", MILLISECONDS;
    SNAPSHOT_AGE_MS: i64 = "history.expire.max-snapshot-age-ms", "432000000", MILLISECONDS;
    SNAPSHOTS_TO_KEEP: usize = "history.expire.min-snapshots-to-keep", "1", COUNT;
    REF_AGE_MS: i64 = "history.expire.max-ref-age-ms", "9223372036854775807", MILLISECONDS;
    GC_ENABLED: bool = "gc.enabled", "true", FLAG;
    MAINTAINED: bool = "maintenance.enabled", "true", FLAG;
    COMPACTED: bool = "maintenance.compaction.enabled", "true", FLAG;
    SMALL_FILES: std::num::NonZeroU32 = "maintenance.min-input-files", "5", POSITIVE;
    DELETE_FILES: std::num::NonZeroU32 = "maintenance.delete-file-threshold", "1", POSITIVE;
    DELETED_SHARE: Share = "maintenance.delete-ratio-threshold", "0.1", "a number above 0, and at most 1";
    SPARE_MANIFESTS: std::num::NonZeroU32 = "maintenance.manifest-threshold", "20", POSITIVE;
    MAX_SNAPSHOTS: std::num::NonZeroUsize = "maintenance.max-snapshots", "1000", POSITIVE;
    FLINK_JOBS: usize = "maintenance.flink-jobs", "32", COUNT;
    ORPHAN_AGE_MS: u64 = "maintenance.orphan-age-ms", "259200000", MILLISECONDS;
    GRACE_MS: u64 = "maintenance.grace-ms", "3600000", MILLISECONDS;
    TIME_TO_LIVE: String = "vatn.ttl", "", "a span of time, such as 30 days";
    TIME_COLUMN: String = "vatn.lifecycle.column", "", "the name of a column that the table is partitioned by";
    TIME_ZONE: String = "vatn.lifecycle.time-zone", "UTC", "a time zone, such as Asia/Shanghai";
}

/// What comes before a column's name in a property's.
const OF_COLUMN: &str = ".column.";
pub const COMMENT: &str = "comment";
pub const FORMAT_VERSION: &str = "format-version";
/// The column whose greatest value decides which row of a key an upsert keeps.
pub const SEQUENCE_COLUMN: &str = "write.upsert.sequence-column";
pub const NAME_MAPPING: &str = "schema.name-mapping.default";
pub const COLUMN_METRICS_PREFIX: &str = "write.metadata.metrics.column.";

/// Checks a property that a user sets. Those of other engines pass unread.
pub fn validate(name: &str, value: &str) -> Result<()> {
    let elsewhere = ["write.data.path", "write.metadata.path", "write.location-provider.impl"];
    if elsewhere.contains(&name) || name.starts_with("encryption.") {
        return Err(Error::unsupported(format!("the table property {name} is not supported"))
            .because("vatn keeps a table's files unencrypted, inside the table's own folder"));
    }
    match name {
        NAME_MAPPING => crate::schema::NameMapping::parse(value).map(drop),
        _ if name.starts_with(COLUMN_METRICS_PREFIX) => METRICS.parse(value).map(drop),
        // A misspelt switch would leave on what its owner means to turn off.
        crate::lifecycle::EXPIRED_BEFORE => Ok(()),
        _ if ["maintenance.", "vatn.ttl", "vatn.lifecycle.", "vatn.tier"]
            .iter()
            .any(|own| name.starts_with(own))
            && ALL.iter().all(|(known, ..)| *known != name) =>
        {
            Err(Error::invalid(format!("there is no table property {name}"))
                .with_hint("system.table_properties lists those that vatn acts on")
                .suggest(name, ALL.iter().map(|(known, ..)| known)))
        }
        _ => validate_known(name.find(OF_COLUMN).map_or(name, |at| &name[..at + OF_COLUMN.len()]), value),
    }
}
