//! Delta Lake: the log, as its `PROTOCOL.md` gives it. Rows go through vatn's own scan and writer.
//!
//! ```text
//! _delta_log -> Listing -> a checkpoint and the commits after it -> Snapshot -> Shape and files -> the scan
//! a statement's files -> Entry -> check against newer commits -> the next commit's file, if its name is free
//! ```

mod actions;
mod checkpoint;
mod commit;
mod conflicts;
mod create;
mod features;
mod feed;
mod files;
mod history;
mod listing;
mod log;
mod partitions;
mod paths;
mod properties;
mod shape;
mod snapshot;
mod stats;
mod table;
mod times;
mod vacuum;
mod vectors;

use std::sync::Arc;

use vatn_base::{Error, Result};
use vatn_engine::Extensions;
use vatn_engine::extend::Running;
use vatn_engine::external::{At, ExternalTable, Opening, Options, TableFormat, partition_value};
use vatn_table::{Field, Type, Value};

use self::feed::Feed;
use self::log::{Caches, Log};
use self::table::DeltaTable;

const NAME: &str = "delta";
const OPTIONS: [&str; 6] =
    ["version", "timestamp", "starting_version", "starting_timestamp", "ending_version", "ending_timestamp"];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.table_formats.push(Arc::new(Delta::default()));
    extensions.grammar.push(history::GRAMMAR);
    extensions.table_functions.push(history::FUNCTIONS);
}

#[derive(Default)]
struct Delta(Arc<Caches>);

impl Delta {
    fn log(&self, opening: &Opening) -> Log {
        Log { root: opening.placement.location.clone(), io: opening.io.clone(), caches: self.0.clone() }
    }
}

/// One end of the changes that `delta_scan` is asked for.
fn end_of_range(opening: &Opening, end: &str) -> Result<Option<At>> {
    let (options, time) = (&opening.placement.options, format!("{end}_timestamp"));
    match (options.get(&format!("{end}_version")), options.get(&time)) {
        (None, None) => Ok(None),
        (Some(version), None) => Ok(Some(At::Version(version.clone()))),
        (None, Some(text)) => {
            let column = Field::optional(time, Type::Timestamp { zoned: true, nanos: false });
            match partition_value(text, &column, &opening.zone)? {
                Value::Long(micros) => Ok(Some(At::Time(micros.div_euclid(1_000)))),
                _ => Err(Error::internal("a time is not a number")),
            }
        }
        (Some(_), Some(_)) => Err(Error::invalid(format!("give {end}_version or {end}_timestamp, not both"))),
    }
}

/// The first change that is asked for, if any is, and the version to open.
fn range(opening: &Opening) -> Result<(Option<At>, Option<At>)> {
    if let Some(unknown) = opening.placement.options.keys().find(|name| !OPTIONS.contains(&name.as_str())) {
        return Err(Error::invalid(format!("delta_scan has no option {unknown}"))
            .with_hint(format!("it takes {}", OPTIONS.join(", "))));
    }
    match (end_of_range(opening, "starting")?, end_of_range(opening, "ending")?, opening.at.clone()) {
        (None, None, at) => Ok((None, at)),
        (Some(from), to, None) => Ok((Some(from), to)),
        _ => Err(Error::invalid("these options of delta_scan do not go together").with_hint(
            "give version or timestamp for rows; for changes, give starting_version and perhaps ending_version",
        )),
    }
}

impl TableFormat for Delta {
    fn name(&self) -> &'static str {
        NAME
    }

    fn function(&self) -> Option<&'static str> {
        Some("delta_scan")
    }

    fn open(&self, opening: Opening) -> Running<'_, Arc<dyn ExternalTable>> {
        Box::pin(async move {
            let (from, at) = range(&opening)?;
            let table = DeltaTable::open(self.log(&opening), at, opening.zone.clone()).await?;
            let table: Arc<dyn ExternalTable> = match from {
                Some(from) => Arc::new(Feed::open(table, from).await?),
                None => Arc::new(table),
            };
            Ok(table)
        })
    }

    fn create(&self, opening: Opening, properties: Options) -> Running<'_, Arc<dyn ExternalTable>> {
        Box::pin(async move {
            let declared = opening.placement.declared.as_ref();
            let declared = declared.ok_or_else(|| Error::invalid("a new Delta table needs its columns"))?;
            let (log, first) =
                (self.log(&opening), create::before_first(&opening, declared, properties).await?);
            Ok(Arc::new(DeltaTable::of(log, Arc::new(first), opening.zone.clone())?)
                as Arc<dyn ExternalTable>)
        })
    }
}
