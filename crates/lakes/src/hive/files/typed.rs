//! ORC and Avro files, which carry their own columns.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, TimeUnit};
use arrow::error::ArrowError;
use serde_json::Value as Json;
use vatn_base::{Error, Result, same_name};
use vatn_engine::external::Options;
use vatn_formats::{Batches, Format, Input, Julian, OrcFile, ReadOptions, TypedFile};
use vatn_table::{Field, Type};

use super::stored::{acid_refusal, is_set};

const ACID_COLUMNS: [&str; 6] =
    ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"];
const SPARK_TYPE: &str = "spark.sql.catalyst.type";
const ALL_DAYS: Julian = Julian { dates: true, instants: true, local_times: true };

#[derive(Debug)]
pub(super) enum Typed {
    Orc {
        by_position: bool,
    },
    Avro {
        /// The columns that are not simply NULL in a file that lacks them. `None` if that is not known.
        filled_in: Option<Vec<String>>,
    },
}

impl Typed {
    pub(super) fn orc(options: &Options) -> Self {
        Self::Orc { by_position: is_set(options, "orc.force.positional.evolution") }
    }

    pub(super) fn avro(options: &Options) -> Result<Self> {
        let given = |name: &str| options.get(name).filter(|text| *text != "none");
        let Some(literal) = given("avro.schema.literal") else {
            return Ok(Self::Avro { filled_in: given("avro.schema.url").is_none().then(Vec::new) });
        };
        let schema: Json = serde_json::from_str(literal)
            .map_err(|e| Error::invalid("the property avro.schema.literal is not JSON").because(e))?;
        let fields = schema["fields"].as_array().into_iter().flatten();
        let special = fields.filter(|field| !field["default"].is_null() || !field["aliases"].is_null());
        Ok(Self::Avro {
            filled_in: Some(special.filter_map(|field| field["name"].as_str()).map(str::to_owned).collect()),
        })
    }

    /// Where a file has the table's column at `position`.
    fn find(&self, stored: &[&str], column: &Field, position: usize) -> Result<Option<usize>> {
        let exact = stored.iter().position(|name| *name == column.name);
        let named = exact.or_else(|| stored.iter().position(|name| same_name(name, &column.name)));
        // Before version 2, Hive gave an ORC file's columns no names.
        let is_nameless =
            |name: &&str| name.strip_prefix("_col").is_some_and(|rest| rest.parse::<u32>().is_ok());
        match self {
            Self::Orc { by_position } if *by_position || stored.iter().all(is_nameless) => {
                Ok((position < stored.len()).then_some(position))
            }
            Self::Avro { filled_in }
                if named.is_none() && filled_in.as_ref().is_none_or(|all| all.iter().any(|it| same_name(it, &column.name))) =>
            {
                Err(Error::unsupported(format!("the file lacks the column {}", column.name))
                    .because("the table's Avro schema may give it a default or an alias, and those are not supported")
                    .with_hint("create an external table over the files with no Avro schema, where it is NULL"))
            }
            _ => Ok(named),
        }
    }
}

fn internal(error: ArrowError) -> Error {
    Error::internal("cannot make the table's columns from a file's").because(error)
}

/// The `columns` at the `wanted` positions that the file has, under the table's names.
pub(super) fn batches(input: Input, typed: &Typed, columns: &[Field], wanted: &[usize]) -> Result<Batches> {
    let format = if matches!(typed, Typed::Orc { .. }) { Format::Orc } else { Format::Avro };
    let file = TypedFile::open(input.clone(), format, &ReadOptions::default())?;
    let stored: Vec<_> = file.schema().fields().iter().map(|field| field.name().as_str()).collect();
    if matches!(typed, Typed::Orc { .. }) && stored == ACID_COLUMNS {
        return Err(acid_refusal().because("the file has the columns of one"));
    }
    let mut found = Vec::new();
    for position in wanted {
        let column = &columns[*position];
        found.extend(typed.find(&stored, column, *position)?.map(|at| (at, column)));
    }
    found.sort_unstable_by_key(|(at, _)| *at);
    let field = |(at, column): &(usize, &Field)| {
        let stored = file.schema().field(*at).data_type();
        // Spark keeps a time with no zone as a number.
        let is_time = format == Format::Orc
            && *stored == DataType::Int64
            && column.ty == Type::Timestamp { zoned: false, nanos: false }
            && OrcFile::of(&input)?.fields().get(*at).is_some_and(|field| {
                field.metadata().get(SPARK_TYPE).is_some_and(|ty| ty == "timestamp_ntz")
            });
        let ty = if is_time { DataType::Timestamp(TimeUnit::Microsecond, None) } else { stored.clone() };
        Ok(ArrowField::new(&column.name, ty, true))
    };
    let schema = Arc::new(ArrowSchema::new(found.iter().map(field).collect::<Result<Vec<_>>>()?));
    let batches = file.batches(&found.iter().map(|(at, _)| *at).collect::<Vec<_>>())?;
    // Few files have an early day, so only those are asked for their calendar.
    let is_julian: OnceCell<Result<bool>> =
        if matches!(typed, Typed::Orc { .. }) { OnceCell::new() } else { OnceCell::from(Ok(false)) };
    Ok(Box::new(batches.map(move |batch| {
        let batch: RecordBatch = batch?;
        let mut columns = batch.columns().to_vec();
        for (column, field) in columns.iter_mut().zip(schema.fields()) {
            if let Some(relabelled) = ALL_DAYS.relabel(column).map_err(internal)?
                && is_julian.get_or_init(|| OrcFile::of(&input).map(|file| file.has_julian_days())).clone()?
            {
                *column = relabelled;
            }
            if column.data_type() != field.data_type() {
                *column = cast(column.as_ref(), field.data_type()).map_err(internal)?;
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(internal)
    })))
}
