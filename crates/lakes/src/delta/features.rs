//! What a table's protocol demands of its readers and writers, and which of that vatn can meet.

use vatn_base::{Error, Result};
use vatn_engine::external::Operation;

use super::actions::{Metadata, Protocol};
use super::shape::Shape;
use super::snapshot::Snapshot;

pub(super) const APPEND_ONLY: &str = "delta.appendOnly";
pub(super) const CHANGE_FEED: &str = "delta.enableChangeDataFeed";

/// Those of types only allow a column. One that vatn cannot read is refused with its column.
const FOR_READERS: [&str; 11] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

/// [`check_operation`] refuses what some of them rule out.
const FOR_WRITERS: [&str; 13] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "materializePartitionColumns",
    "rowTracking",
];

const WAY_OUT: &str = "do this with the engine that writes the table";

impl Protocol {
    pub(super) fn has(&self, feature: &str) -> bool {
        self.writer_features.iter().chain(&self.reader_features).flatten().any(|own| own == feature)
    }

    pub(super) fn maps_columns(&self) -> bool {
        self.min_reader_version == 2 || self.has("columnMapping")
    }

    pub(super) fn keeps_changes(&self, metadata: &Metadata) -> bool {
        metadata.is_on(CHANGE_FEED)
            && ((4..=6).contains(&self.min_writer_version) || self.has("changeDataFeed"))
    }
}

impl Snapshot {
    pub(super) fn states_times(&self) -> bool {
        self.protocol.has("inCommitTimestamp") && self.metadata.is_on("delta.enableInCommitTimestamps")
    }

    pub(super) fn numbers_rows(&self) -> bool {
        self.protocol.has("rowTracking") && !self.metadata.is_on("delta.rowTrackingSuspended")
    }
}

fn unknown(features: Option<&[String]>, known: &[&str]) -> Option<String> {
    let all = features.unwrap_or_default().iter().map(String::as_str);
    let unknown: Vec<_> = all.filter(|feature| !known.contains(feature)).collect();
    (!unknown.is_empty()).then(|| unknown.join(", "))
}

pub(super) fn check_reader(protocol: &Protocol, metadata: &Metadata) -> Result<()> {
    let what = if protocol.min_reader_version > 3 {
        format!("reader version {}", protocol.min_reader_version)
    } else if let Some(features) = unknown(protocol.reader_features.as_deref(), &FOR_READERS) {
        format!("reader feature {features}")
    } else if !metadata.format.provider.eq_ignore_ascii_case("parquet") {
        format!("file format {}", metadata.format.provider)
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!("the Delta {what} is not supported")).with_hint(
        "with the engine that writes the table, drop the feature or copy the rows to a table without it",
    ))
}

pub(super) fn check_writer(snapshot: &Snapshot) -> Result<()> {
    let (protocol, known) = (&snapshot.protocol, [&FOR_READERS[..], &FOR_WRITERS[..]].concat());
    check_reader(protocol, &snapshot.metadata)?;
    let other_formats = snapshot.metadata.setting("delta.universalFormat.enabledFormats");
    let what = if protocol.min_writer_version > 7 {
        format!("writer version {}", protocol.min_writer_version)
    } else if let Some(features) = unknown(protocol.writer_features.as_deref(), &known) {
        format!("writer feature {features}")
    } else if other_formats.is_some_and(|formats| !formats.is_empty()) {
        "property delta.universalFormat.enabledFormats".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!("the Delta {what} is not supported"))
        .with_hint("vatn can read the table; change it with the engine that writes it"))
}

pub(super) fn copies_rows(operation: Operation) -> bool {
    !matches!(operation, Operation::Append | Operation::Overwrite | Operation::Truncate)
}

pub(super) fn check_operation(snapshot: &Snapshot, shape: &Shape, operation: Operation) -> Result<()> {
    if snapshot.metadata.is_on(APPEND_ONLY) && !matches!(operation, Operation::Append | Operation::Optimize) {
        return Err(Error::invalid("rows of this Delta table cannot be changed or removed")
            .because(format!("its property {APPEND_ONLY} is true"))
            .with_hint("use INSERT INTO, or ALTER TABLE … UNSET TBLPROPERTIES"));
    }
    let makes_rows = !matches!(operation, Operation::Delete | Operation::Truncate | Operation::Optimize);
    let what = match (&shape.filled, &shape.void) {
        (Some(column), _) if makes_rows => format!("adding or updating rows of a Delta table with {column}"),
        (_, Some(column)) if operation != Operation::Truncate => {
            format!("writing to a Delta table with the void column {column}")
        }
        _ if snapshot.metadata.is_on("delta.enableRowTracking") && copies_rows(operation) => {
            "rewriting rows of a Delta table with rowTracking".to_owned()
        }
        _ if snapshot.protocol.has("clustering") && operation == Operation::Optimize => {
            "OPTIMIZE of a Delta table with clustering".to_owned()
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("{what} is not supported")).with_hint(WAY_OUT))
}
