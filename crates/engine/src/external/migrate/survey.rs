//! Which of a table's files Iceberg can read as they are, and what a manifest says of each. Parquet's rows are not read.

use std::collections::{BTreeMap, HashSet};

use futures::{FutureExt, StreamExt, TryStreamExt};
use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type as ParquetType;
use vatn_base::{Error, ErrorKind, Result};
use vatn_storage::{Location, Storage};
use vatn_table::read::{Footer, Outline};
use vatn_table::schema::NameMapping;
use vatn_table::{DataFile, Field, FieldId};

use super::Terms;
use super::naming::Naming;
use super::target::Destination;
use crate::external::describe::Describer;
use crate::external::{HIVE, Layout, ListedFile, Opened};
use crate::{Lake, counted};

pub(super) const FOOTERS_IN_FLIGHT: usize = 32;
/// So many files' requests are prepared at a time.
pub(super) const FILES_AT_A_TIME: usize = 1024;

/// Why a file is rewritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unfit {
    Deletes,
    Format,
    Types,
    Lists,
    Ids,
    Names,
    Columns,
    Twice,
    Calendar,
}

impl Unfit {
    fn reason(self) -> &'static str {
        match self {
            Self::Deletes => "with deleted rows",
            Self::Format => "with logs, or in a form that Iceberg does not read",
            Self::Types => "with a type that Iceberg does not read as its column's",
            Self::Lists => "with a list in an old form that other Iceberg engines misread",
            Self::Ids => "whose field ids are not the table's",
            Self::Names => "in which a name means another column than in other files",
            Self::Columns => "without a column that Iceberg needs",
            Self::Twice => "that another partition has too",
            Self::Calendar => "with days before 1582 in the Julian calendar",
        }
    }
}

enum Seen {
    Parquet(Footer),
    /// With its format.
    Other(&'static str, Outline),
    Unfit(Unfit),
    Missing,
}

/// Whether a list's element is itself the repeated field, by Parquet's rules for old writers such as Avro's.
fn is_of_two_levels(list: &ParquetType) -> bool {
    list.get_fields().iter().any(|repeated| {
        repeated.is_primitive()
            || repeated.get_fields().len() != 1
            || repeated.name() == "array"
            || repeated.name().strip_suffix("_tuple") == Some(list.name())
    })
}

/// Whether a list has two levels, which Iceberg's Java reader follows past the end of a row, or a field is repeated
/// with no list or map around it, as Protocol Buffers' writers leave them.
fn has_old_list(group: &ParquetType) -> bool {
    if group.is_primitive() {
        return false;
    }
    let kind = group.get_basic_info().converted_type();
    let wraps = [ConvertedType::LIST, ConvertedType::MAP, ConvertedType::MAP_KEY_VALUE].contains(&kind);
    kind == ConvertedType::LIST && is_of_two_levels(group)
        || group.get_fields().iter().any(|child| {
            let info = child.get_basic_info();
            !wraps && info.has_repetition() && info.repetition() == Repetition::REPEATED
                || has_old_list(child)
        })
}

/// `columns` are those that the source has in its files.
async fn look(storage: &Storage, file: &ListedFile, columns: &[Field]) -> Result<Seen> {
    if !file.deleted.is_empty() {
        return Ok(Seen::Unfit(Unfit::Deletes));
    }
    let Some(reader) = &file.reader else {
        let footer = Footer::read_alone(storage, &file.location, file.bytes).await?;
        return Ok(match has_old_list(footer.metadata.file_metadata().schema()) {
            true => Seen::Unfit(Unfit::Lists),
            false if footer.has_julian_days() => Seen::Unfit(Unfit::Calendar),
            false => Seen::Parquet(footer),
        });
    };
    let Some(format) = reader.iceberg_format() else { return Ok(Seen::Unfit(Unfit::Format)) };
    let mut outline = Outline::read(storage, &file.location, file.bytes, format).await?;
    if outline.has_julian_days {
        return Ok(Seen::Unfit(Unfit::Calendar));
    }
    // The source's own reader has its say too, since it refuses what it would read wrongly.
    if outline.rows.is_some() {
        reader.clone().read(Vec::new()).try_next().await?;
    } else {
        let (mut batches, mut rows) = (reader.clone().read(columns.to_vec()), 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
        }
        outline.rows = Some(rows);
    }
    Ok(Seen::Other(format, outline))
}

async fn see(storage: &Storage, file: &ListedFile, columns: &[Field], may_be_missing: bool) -> Result<Seen> {
    if may_be_missing && storage.head(&file.location).await.is_err_and(|e| e.kind() == ErrorKind::NotFound) {
        return Ok(Seen::Missing);
    }
    match look(storage, file, columns).await {
        // The source's scan may make sense of it, as of a size that is recorded wrongly. If not, it says why.
        Err(e) if matches!(e.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
            Ok(Seen::Unfit(Unfit::Format))
        }
        Err(e) if e.kind() == ErrorKind::NotFound => {
            Err(e.with_hint("to leave out files that are gone, pass ignore_missing_files => true"))
        }
        seen => seen,
    }
}

/// The source's layout under the table's ids.
fn renumbered(source: &Layout, destination: &Destination) -> Layout {
    fn renumber(fields: &mut [Field], own: &[Field]) {
        for (field, own) in fields.iter_mut().zip(own) {
            field.id = own.id;
            renumber(field.ty.children_mut(), own.ty.children());
        }
    }
    let (metadata, mut stored) = (&destination.metadata, source.stored.clone());
    renumber(&mut stored, &metadata.schema().fields);
    let partition_by = metadata.spec().fields.iter().map(|field| field.source_id).collect();
    Layout { schema: metadata.schema().clone(), partition_by, stored, by_id: true }
}

pub(super) struct Survey {
    /// The files that stay, but those with no rows.
    pub(super) kept: Vec<DataFile>,
    /// Those to rewrite.
    pub(super) unfit: Vec<ListedFile>,
    pub(super) mapping: NameMapping,
    /// The highest id that the files or the mapping use.
    pub(super) last_id: FieldId,
    /// How many files are unfit for each reason, and the first of them.
    reasons: BTreeMap<Unfit, (u64, Location)>,
    missing: Vec<Location>,
}

impl Survey {
    pub(super) async fn of(
        lake: &Lake,
        opened: &Opened,
        destination: &Destination,
        files: &[ListedFile],
        terms: &Terms,
    ) -> Result<Self> {
        let (source, metadata) = (opened.layout(), &destination.metadata);
        let is_logged = opened.placement.format != HIVE;
        let mut naming = Naming::new(source, metadata.schema(), metadata.last_column_id, is_logged);
        let mut describer = Describer::new(&renumbered(source, destination));
        describer.settings.clone_from(&metadata.properties);
        let mut columns = source.schema.fields.clone();
        columns.retain(|field| !source.partition_by.contains(&field.id));
        let (mut kept, mut unfit, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        let (mut reasons, mut paths) = (BTreeMap::new(), HashSet::new());
        for files in files.chunks(FILES_AT_A_TIME) {
            let mut looks = Vec::new();
            for file in files {
                destination.check_reach(lake, &file.location).await?;
                looks.push(see(&destination.storage, file, &columns, terms.ignores_missing).boxed());
            }
            let mut looks = futures::stream::iter(looks).buffered(FOOTERS_IN_FLIGHT).boxed();
            for file in files {
                let Some(seen) = looks.try_next().await? else { break };
                let described = match seen {
                    Seen::Missing => {
                        missing.push(file.location.clone());
                        continue;
                    }
                    Seen::Unfit(why) => Err(why),
                    _ if !paths.insert(&file.location) => Err(Unfit::Twice),
                    Seen::Parquet(footer) => match naming.admit(footer.schema.fields(), "PARQUET") {
                        Ok(()) => Ok(describer.describe(&footer)?),
                        Err(why) => Err(why),
                    },
                    Seen::Other(format, outline) => {
                        naming.admit(&outline.fields, format).map(|()| DataFile {
                            format: format.to_owned(),
                            rows: outline.rows.unwrap_or(0) as i64,
                            split_offsets: outline.split_offsets,
                            ..DataFile::default()
                        })
                    }
                };
                match described {
                    Ok(described) => kept.extend(placed(file, described)?),
                    Err(why) => {
                        reasons.entry(why).or_insert_with(|| (0_u64, file.location.clone())).0 += 1;
                        unfit.push(file.clone());
                    }
                }
            }
        }
        let Naming { mut mapping, last_id, .. } = naming;
        mapping.follow(&metadata.schema().fields);
        Ok(Self { kept, unfit, mapping, last_id, reasons, missing })
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let rewritten = self.reasons.iter().map(|(why, (count, first))| {
            format!("rewrote {} {}, such as {first}", counted(*count, "file"), why.reason())
        });
        let missing = self.missing.first().map(|first| {
            format!("left out {}, such as {first}", counted(self.missing.len() as u64, "missing file"))
        });
        rewritten.chain(missing).collect()
    }
}

/// The manifest's entry, unless the file has no rows.
fn placed(file: &ListedFile, described: DataFile) -> Result<Option<DataFile>> {
    if let Some(recorded) = file.rows.filter(|recorded| *recorded != described.rows as u64) {
        return Err(Error::corrupt(format!(
            "{} holds {} rows, where {recorded} were recorded",
            file.location, described.rows
        )));
    }
    let (path, bytes, partition) =
        (file.location.as_str().to_owned(), file.bytes as i64, file.partition.clone());
    Ok(Some(DataFile { path, bytes, partition, ..described }).filter(|file| file.rows > 0))
}
