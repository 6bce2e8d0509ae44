//! Which columns of a Parquet file count early days in the Julian calendar, by the marks that its writer left.

use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::statistics::Statistics;
use vatn_formats::Julian;

use super::Footer;

impl Footer {
    fn mark(&self, name: &str) -> Option<&str> {
        let marks = self.metadata.file_metadata().key_value_metadata()?;
        marks.iter().find(|mark| mark.key == name).map(|mark| mark.value.as_deref().unwrap_or_default())
    }

    /// Whether the writer was a Spark before `release`, or a later one that left the mark `legacy`.
    fn is_of_old_spark(&self, release: &str, legacy: &str) -> bool {
        match self.mark("org.apache.spark.version") {
            Some(version) => version < release || self.mark(legacy).is_some(),
            // Spark's first releases left only their schema, which other writers copy along with a newer library.
            None => {
                let minor = self
                    .java_library()
                    .and_then(|version| version.strip_prefix("1.")?.split('.').next()?.parse::<u32>().ok());
                self.mark("org.apache.spark.sql.parquet.row.metadata").is_some()
                    && minor.is_some_and(|minor| minor <= 10)
            }
        }
    }

    fn java_library(&self) -> Option<&str> {
        self.metadata.file_metadata().created_by()?.strip_prefix("parquet-mr version ")
    }

    /// Hive names its calendar since version 4. Version 3, which names its zone, has the new one.
    fn is_of_old_hive(&self) -> bool {
        let is_hives = self.metadata.file_metadata().schema_descr().name() == "hive_schema"
            && self.java_library().is_some();
        match self.mark("writer.date.proleptic") {
            Some(is_new) => is_new == "false",
            None => is_hives && self.mark("writer.time.zone").is_none(),
        }
    }

    /// False only if the statistics show that a leaf has no such day.
    fn may_be_early(&self, leaf: usize, per_day: i64) -> bool {
        self.metadata.row_groups().iter().any(|group| {
            let figures = group.column(leaf).statistics();
            let least = match figures {
                Some(Statistics::Int32(figures)) => figures.min_opt().map(|least| i64::from(*least)),
                Some(Statistics::Int64(figures)) => figures.min_opt().copied(),
                _ => None,
            };
            let is_empty =
                figures.and_then(Statistics::null_count_opt) == Some(group.column(leaf).num_values() as u64);
            !is_empty && least.is_none_or(|least| least < Julian::END * per_day)
        })
    }

    fn may_be_julian(&self, leaf: usize) -> bool {
        let column = self.metadata.file_metadata().schema_descr().column(leaf);
        let per_day = match (column.physical_type(), column.converted_type()) {
            (PhysicalType::INT96, _) => {
                return self.is_of_old_hive() || self.is_of_old_spark("3.1", "org.apache.spark.legacyINT96");
            }
            (_, ConvertedType::DATE) => 1,
            (_, ConvertedType::TIMESTAMP_MILLIS) => 86_400_000,
            (_, ConvertedType::TIMESTAMP_MICROS) => 86_400_000_000,
            _ => return false,
        };
        (self.is_of_old_hive() || self.is_of_old_spark("3.0", "org.apache.spark.legacyDateTime"))
            && self.may_be_early(leaf, per_day)
    }

    /// What must be relabelled in the top-level column `root`, if anything may.
    pub fn julian(&self, root: usize) -> Option<Julian> {
        let (leaves, mut found) = (self.metadata.file_metadata().schema_descr(), None::<Julian>);
        for leaf in self.leaves(root).filter(|leaf| self.may_be_julian(*leaf)) {
            let (julian, is_date) =
                (found.get_or_insert_default(), leaves.column(leaf).converted_type() == ConvertedType::DATE);
            julian.dates |= is_date;
            julian.instants |= !is_date;
        }
        found
    }

    /// As far as statistics tell, of which `INT96` has none.
    pub fn has_julian_days(&self) -> bool {
        let leaves = self.metadata.file_metadata().schema_descr().columns();
        leaves
            .iter()
            .enumerate()
            .any(|(leaf, column)| column.physical_type() != PhysicalType::INT96 && self.may_be_julian(leaf))
    }
}
