//! Hive's tables: folders of files, whose columns and partitions a catalog keeps.

pub(crate) mod blocking;
mod listing;
mod stored;
mod text;
mod typed;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;
use vatn_engine::external::{
    Committer, ExternalTable, Folder, HIVE, Layout, Listed, ListedFile, Opening, Partitions, Placement,
    RowReader, TableFormat, Wanted, partition_value,
};
use vatn_formats::HIVE_NULL;
use vatn_storage::{FileInfo, Location, Storage};
use vatn_table::{Field, FieldId, Partition};

use self::stored::Stored;

/// Hive's times carry no zone. They are taken to be in this one, so that a row is the same for every reader.
pub(super) const ZONE: &str = "UTC";
const LISTINGS_IN_FLIGHT: usize = 32;

pub(crate) struct Hive;

impl TableFormat for Hive {
    fn name(&self) -> &'static str {
        HIVE
    }

    fn open(&self, opening: Opening) -> Running<'_, Arc<dyn ExternalTable>> {
        Box::pin(async move {
            let padded = opening
                .placement
                .declared
                .as_ref()
                .map(|declared| opening.placement.padded(&declared.schema));
            let padded = padded.unwrap_or_default();
            let (Placement { location, options, declared, .. }, storage) =
                (opening.placement, opening.io.storage);
            let declared = declared.ok_or_else(|| Error::invalid("a Hive table needs a list of columns"))?;
            if opening.at.is_some() {
                return Err(Error::unsupported("time travel is not supported on a Hive table")
                    .because("it keeps no history")
                    .with_hint("leave out AS OF, and RESET as_of"));
            }
            let layout = Layout::new(declared.schema, declared.partition_by);
            let held = layout.schema.fields.iter().filter(|field| !layout.partition_by.contains(&field.id));
            let held: Arc<[Field]> = held.cloned().collect();
            let stored = Arc::new(Stored::of(&options, &held)?);
            listing::check_plain(&storage, &location).await?;
            let (partitions, listings) = (declared.partitions, Mutex::default());
            Ok(Arc::new(Table { layout, held, padded, stored, location, partitions, storage, listings })
                as Arc<dyn ExternalTable>)
        })
    }
}

type Listing = Arc<OnceCell<Vec<FileInfo>>>;

struct Table {
    layout: Layout,
    /// The columns that are in the files, in their order.
    held: Arc<[Field]>,
    padded: Vec<FieldId>,
    stored: Arc<Stored>,
    location: Location,
    partitions: Option<Arc<dyn Partitions>>,
    storage: Storage,
    /// Each folder is listed once, so that every scan of a statement reads the same files.
    listings: Mutex<HashMap<Location, Listing>>,
}

impl Table {
    fn partition_of(&self, folder: &Folder) -> Result<Partition> {
        if folder.values.len() != self.layout.partition_by.len() {
            return Err(Error::corrupt("it does not have one value for each partition column"));
        }
        let value = |(column, text): (&Field, &String)| {
            let text =
                if self.padded.contains(&column.id) { text.trim_end_matches(' ') } else { text.as_str() };
            (text != HIVE_NULL).then(|| partition_value(text, column, ZONE)).transpose()
        };
        self.layout.partition_columns().zip(&folder.values).map(value).collect()
    }

    async fn files_in(&self, folder: &Folder, partition: Partition) -> Result<Vec<ListedFile>> {
        let stored = match &folder.options {
            Some(options) => Arc::new(Stored::of(options, &self.held).map_err(|e| in_partition(e, folder))?),
            None => self.stored.clone(),
        };
        if !folder.location.is_within(&self.location) {
            listing::check_plain(&self.storage, &folder.location).await?;
        }
        let listing = self.listings.lock().entry(folder.location.clone()).or_default().clone();
        let files = listing.get_or_try_init(|| listing::data_files(&self.storage, &folder.location)).await?;
        let listed = |file: &FileInfo| {
            let reader = (!matches!(*stored, Stored::Parquet)).then(|| {
                let (stored, held, storage) = (stored.clone(), self.held.clone(), self.storage.clone());
                Arc::new(Reader { stored, held, storage, file: file.clone() }) as Arc<dyn RowReader>
            });
            ListedFile { reader, ..ListedFile::of(file.clone(), partition.clone()) }
        };
        Ok(files.iter().map(listed).collect())
    }
}

fn in_partition(error: Error, folder: &Folder) -> Error {
    error.context(format!("cannot read the partition in {}", folder.location))
}

impl ExternalTable for Table {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn files<'a>(&'a self, wanted: &'a Wanted) -> Running<'a, Listed> {
        Box::pin(async move {
            let folders = match &self.partitions {
                Some(partitions) => partitions.matching(wanted).await?,
                None => vec![Folder { values: Vec::new(), location: self.location.clone(), options: None }],
            };
            let mut listings = Vec::new();
            for folder in &folders {
                let partition = self.partition_of(folder).map_err(|e| in_partition(e, folder))?;
                if wanted.keeps_partition(&partition) {
                    listings.push(self.files_in(folder, partition).boxed());
                }
            }
            let files =
                futures::stream::iter(listings).buffered(LISTINGS_IN_FLIGHT).boxed().try_concat().await?;
            Ok(Listed { files, skipped: 0 })
        })
    }

    fn facts(&self) -> Vec<(String, String)> {
        vec![("Stored as".to_owned(), self.stored.name().to_owned())]
    }

    fn committer(&self) -> Result<&dyn Committer> {
        Err(Error::unsupported("writing to a Hive table is not supported").with_hint(
            "put files in its folder with COPY … TO, or make it an Iceberg table with CALL system.migrate",
        ))
    }
}

#[derive(Debug)]
struct Reader {
    stored: Arc<Stored>,
    held: Arc<[Field]>,
    storage: Storage,
    file: FileInfo,
}

impl RowReader for Reader {
    fn read(self: Arc<Self>, columns: Vec<Field>) -> BoxStream<'static, Result<RecordBatch>> {
        let input = blocking::input(&self.storage, &self.file);
        let wanted: Vec<_> =
            (0..self.held.len()).filter(|at| columns.iter().any(|it| it.id == self.held[*at].id)).collect();
        blocking::stream(move || match &*self.stored {
            Stored::Text(format) => text::batches(&input, format, &self.held, &wanted),
            Stored::Typed(format) => typed::batches(input, format, &self.held, &wanted),
            Stored::Parquet => Err(Error::internal("Parquet files are read by the scan itself")),
        })
    }

    fn iceberg_format(&self) -> Option<&'static str> {
        use self::typed::Typed::{Avro, Orc};
        matches!(*self.stored, Stored::Typed(Orc { by_position: false } | Avro { .. }))
            .then(|| self.stored.name())
    }
}
