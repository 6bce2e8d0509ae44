//! `add_files`: Parquet files join a table where they lie. They are never deleted.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use datafusion::scalar::ScalarValue;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parquet::basic::Type as PhysicalType;
use vatn_base::{Error, Result, same_name};
use vatn_formats::{HIVE_NULL, unescape_folder as unescape};
use vatn_storage::{FileInfo, Location};
use vatn_table::properties::{self, Properties};
use vatn_table::read::{Binder, Footer};
use vatn_table::schema::{NameMapping, file_field_id};
use vatn_table::write::describe_parquet;
use vatn_table::{Change, DataFile, Field, Operation, Partition, Table, Transform, Type, Update, Value};

use super::register::owned_folders;
use super::{Arguments, Procedure};
use crate::Lift;
use crate::inspect::Columns;
use crate::lake::without_links;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::parse_text;

const FOOTERS_IN_FLIGHT: usize = 16;

pub(super) const PROCEDURES: &[Procedure] = &[Procedure {
    name: "add_files",
    parameters: &["table", "source_table", "partition_filter", "check_duplicate_files", "parallelism"],
    run: |session, arguments| Box::pin(add_files(session, arguments)),
}];

fn source_path(text: &str) -> Result<String> {
    match parse_text(text, |syntax| syntax.name()).as_deref() {
        Ok([format, path]) if same_name(format, "parquet") => Ok(path.clone()),
        _ => Err(Error::unsupported(format!("adding files from {text} is not supported"))
            .with_hint("give Parquet files, as source_table => '`parquet`.`path`'")),
    }
}

/// The value in the last folder above `file` that is named `column=value`.
fn folder_value(file: &Location, column: &str) -> Option<String> {
    let mut pairs = file.as_str().rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    pairs.find(|(name, _)| same_name(&unescape(name), column)).map(|(_, value)| unescape(value))
}

/// Whether a column's statistics in the file mean the same as the table's would.
pub(crate) fn has_plain_statistics(stored: &DataType, physical: PhysicalType, ty: &Type) -> bool {
    use DataType::{Boolean, Date32, Decimal128, Float32, Float64, Int32, Int64, Timestamp, Utf8, Utf8View};
    match (stored, ty) {
        (Boolean, Type::Boolean) | (Int32, Type::Int | Type::Long) | (Int64, Type::Long) => true,
        (Float32, Type::Float) | (Float64, Type::Double) | (Date32, Type::Date) => true,
        (Utf8 | Utf8View, Type::String) => true,
        (Decimal128(_, own), Type::Decimal { scale, .. }) => *own == *scale as i8,
        (Timestamp(TimeUnit::Microsecond, _), Type::Timestamp { nanos: false, .. }) => {
            physical == PhysicalType::INT64
        }
        _ => false,
    }
}

/// Readers go by a file's ids if it has any, so below a column they must say what the names say.
fn check_nested(field: &Field, stored: &ArrowField, has_ids: bool) -> Result<()> {
    let children: Fields = match stored.data_type() {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(element) => [element.clone()].into(),
        DataType::Map(entry, _) => return check_nested(field, entry, has_ids),
        _ => return Ok(()),
    };
    let is_struct = matches!(field.ty, Type::Struct(_));
    for (position, child) in field.ty.children().iter().enumerate() {
        let by_name = || children.iter().find(|own| same_name(own.name(), &child.name));
        let by_id = children.iter().find(|own| file_field_id(own) == Some(child.id));
        let own = if is_struct { by_name() } else { children.get(position) };
        if is_struct && has_ids && by_id != own {
            return Err(other_id(child));
        }
        if let Some(own) = own {
            if child.required && own.is_nullable() {
                return Err(may_be_null(child));
            }
            check_nested(child, own, has_ids)?;
        }
    }
    Ok(())
}

fn other_id(field: &Field) -> Error {
    Error::data(format!("its field ids, or the table's name mapping, give {} another meaning", field.name))
        .with_hint("copy its rows with INSERT INTO … SELECT * FROM read_parquet(…)")
}

fn may_be_null(field: &Field) -> Error {
    Error::data(format!("it may hold nulls in the NOT NULL column {}", field.name))
}

struct Import<'a> {
    table: &'a Table,
    mapping: NameMapping,
    /// The columns that the table is partitioned by.
    columns: Vec<&'a Field>,
}

impl<'a> Import<'a> {
    fn new(table: &'a Table) -> Result<Self> {
        let schema = table.metadata.schema();
        if !schema.identifier_field_ids.is_empty() {
            return Err(Error::unsupported("the table has a primary key, which added files could break")
                .with_hint("use INSERT INTO … SELECT * FROM read_parquet(…)"));
        }
        let mut columns = Vec::new();
        for field in &table.metadata.spec().fields {
            let column = schema.fields.iter().find(|column| column.id == field.source_id);
            columns.push(column.filter(|_| field.transform == Transform::Identity).ok_or_else(|| {
                Error::unsupported(format!("the partition field {} is not a plain column", field.name))
                    .with_hint("use INSERT INTO … SELECT * FROM read_parquet(…)")
            })?);
        }
        let mut mapping = table.metadata.name_mapping()?.unwrap_or_default();
        mapping.follow(&schema.fields);
        Ok(Self { table, mapping, columns })
    }

    fn keep_matching(&self, files: &mut Vec<FileInfo>, filter: BTreeMap<String, String>) -> Result<()> {
        for (name, value) in filter {
            if !self.columns.iter().any(|column| same_name(&column.name, &name)) {
                return Err(Error::invalid(format!(
                    "partition_filter names {name}, which is no partition column"
                )));
            }
            files.retain(|file| folder_value(&file.location, &name).as_ref() == Some(&value));
        }
        Ok(())
    }

    fn partition(&self, session: &Session, file: &Location) -> Result<Partition> {
        let value = |column: &&Field| match folder_value(file, &column.name) {
            None => Err(Error::data(format!("it is in no folder named {}=…", column.name))),
            Some(text) if text == HIVE_NULL && column.required => Err(may_be_null(column)),
            Some(text) if text == HIVE_NULL => Ok(None),
            Some(text) => {
                let ty = column.ty.query_type(session.zone())?;
                let value = session.convert(ScalarValue::from(text.as_str()), &column.name, &ty)?;
                let value = Value::from_array(&value.to_array().lift()?, 0, &column.ty);
                value.map(Some).ok_or_else(|| Error::data(format!("'{text}' is no value of {}", column.name)))
            }
        };
        self.columns.iter().map(value).collect()
    }

    /// Checks that the file reads as rows of the table, and describes it.
    fn describe(&self, session: &Session, file: &FileInfo, footer: &Footer) -> Result<DataFile> {
        let (metadata, stored) = (&self.table.metadata, footer.schema.fields());
        let placed = DataFile { partition: self.partition(session, &file.location)?, ..DataFile::default() };
        let binder = Binder::by_id(session.zone(), stored, Some(&self.mapping))?
            .in_partition(metadata.spec(), &placed);
        let has_ids = stored.iter().any(|field| file_field_id(field).is_some());
        let leaves = footer.metadata.file_metadata().schema_descr();
        let (mut ids, mut held) = (vec![None; leaves.num_columns()], Vec::new());
        for field in &metadata.schema().fields {
            let bound = binder.bind(field, stored)?.stored().map(|(position, _)| position);
            let named = stored.iter().position(|own| same_name(own.name(), &field.name));
            if bound != named && (has_ids || named.is_some()) {
                return Err(other_id(field));
            }
            let Some(position) = bound else { continue };
            let own = &stored[position];
            check_nested(field, own, has_ids)?;
            let leaf = (0..ids.len()).find(|leaf| leaves.get_column_root_idx(*leaf) == position);
            let leaf = leaf.filter(|_| field.ty.is_primitive());
            let has_no_nulls = |leaf: usize| {
                let mut groups = footer.metadata.row_groups().iter();
                groups
                    .all(|group| group.column(leaf).statistics().and_then(|s| s.null_count_opt()) == Some(0))
            };
            if field.required && own.is_nullable() && !leaf.is_some_and(has_no_nulls) {
                return Err(may_be_null(field));
            }
            if let Some(leaf) = leaf
                && has_plain_statistics(own.data_type(), leaves.column(leaf).physical_type(), &field.ty)
            {
                ids[leaf] = Some(field.id);
            }
            held.push(field.id);
        }
        if held.is_empty() {
            return Err(Error::data("it has none of the table's columns"));
        }
        let full = Properties::from([(properties::METRICS.name.to_owned(), "full".to_owned())]);
        let exact = describe_parquet(&footer.metadata, &ids, metadata.schema(), &full)?;
        // Scans skip a file by its partition, so a column that the file holds too must agree with it.
        for (column, value) in self.columns.iter().zip(&placed.partition) {
            let agrees = exact.column(column.id).is_some_and(|stats| {
                let is_value = |bound: &Option<bytes::Bytes>| {
                    bound.as_ref().and_then(|bound| Value::from_bytes(bound, &column.ty)) == *value
                };
                let nulls = if value.is_some() { 0 } else { exact.rows };
                stats.nulls == Some(nulls) && is_value(&stats.lower) && is_value(&stats.upper)
            });
            if held.contains(&column.id) && exact.rows > 0 && !agrees {
                return Err(Error::data(format!(
                    "its column {} may hold other values than its folder's name says",
                    column.name
                )));
            }
        }
        Ok(DataFile {
            path: file.location.as_str().to_owned(),
            bytes: file.size as i64,
            spec_id: metadata.default_spec_id,
            partition: placed.partition.clone(),
            ..describe_parquet(&footer.metadata, &ids, metadata.schema(), &metadata.properties)?
        })
    }
}

async fn add_files(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    arguments.warn_of_tuning(session, &["parallelism"]);
    let open = session.open_for_writing(&arguments.table_name()?, Action::Insert).await?;
    let path = source_path(&arguments.required("source_table", Arguments::text)?)?;
    session.transaction.refuse_remote(&open.object, arguments.procedure)?;
    // It sets the table's name mapping, and ties the table to files that are not its own.
    session.authorize(Action::Alter, Resource::Object(&open.object)).await?;
    let import =
        Import::new(&open.table).map_err(|e| e.context(format!("cannot add files to {}", open.name)))?;
    let mut files = session.readable_files(&path).await?;
    import.keep_matching(&mut files, arguments.map("partition_filter")?.unwrap_or_default())?;
    if files.is_empty() {
        return Err(Error::not_found(format!("there is no file to add in {path}")));
    }
    let refusal = |file: &FileInfo| format!("cannot add {} to {}", file.location, open.name);
    if arguments.flag("check_duplicate_files")? == Some(false) {
        session
            .warnings
            .push("duplicates are checked anyway: Iceberg lets a table list a file once".to_owned());
    }
    let mut known = HashSet::new();
    for entry in open.table.live_entries(open.head()).await? {
        known.insert(without_links(&open.table.locate(&entry.file.path)?));
    }
    let owned = owned_folders(session).await?;
    for file in &files {
        let place = without_links(&file.location);
        let is_owned = |place: &Location| owned.iter().any(|(home, _)| place.relative_to(home).is_some());
        let reachable = session.lake.check_same_storage(&file.location, open.table.paths.folder()).await;
        reachable.map_err(|e| e.context(refusal(file)).with_hint("use INSERT INTO … SELECT"))?;
        if session.lake.is_own_file(&place).await?
            || is_owned(&place)
            || is_owned(&file.location)
            || open.table.locate(file.location.as_str())? != file.location
        {
            return Err(Error::denied(refusal(file))
                .because("it lies in a table's folder, where clean-up could delete it")
                .with_hint("copy it elsewhere first, or use INSERT INTO … SELECT"));
        }
        if !known.insert(place) {
            return Err(Error::already_exists(refusal(file))
                .because("the table has it already")
                .with_hint("to add its rows again, use INSERT INTO … SELECT * FROM read_parquet(…)"));
        }
    }
    let lake = session.lake.clone();
    let opening: Vec<_> = files
        .iter()
        .map(|file| lake.footers().open(lake.storage(), &file.location, file.size, &file.version).boxed())
        .collect();
    let mut readers = futures::stream::iter(opening).buffered(FOOTERS_IN_FLIGHT);
    let mut change = Change::new(&open.table, &open.branch, Operation::Append);
    for file in &files {
        let Some(reader) = readers.try_next().await? else { break };
        change
            .added
            .push(import.describe(session, file, &reader.footer).map_err(|e| e.context(refusal(file)))?);
    }
    let partitions = change.added.iter().map(|file| &file.partition).collect::<HashSet<_>>().len();

    let (then, branch, mapping) =
        (open.table.metadata.clone(), open.branch.clone(), import.mapping.to_json());
    let edit = move |table: &Table| {
        let now = &table.metadata;
        if now.schema() != then.schema() || now.head(&branch) != then.head(&branch) {
            return Err(Error::conflict("the table changed while the files were being checked"));
        }
        Ok(vec![Update::SetProperties([(properties::NAME_MAPPING.to_owned(), mapping.clone())].into())])
    };
    let mapped = session.transaction.edit(&open, edit).await?;
    session.transaction.change(&mapped, change);
    if let Some(folder) = crate::provenance::files_at(&[path]) {
        let names: Vec<_> =
            open.table.metadata.schema().fields.iter().map(|field| field.name.clone()).collect();
        let plan = session.plan_of_source(folder.into(), &names)?;
        session.derive_by_name(&open, &plan, None).await?;
    }
    Columns::of(&[()])
        .long("added_files_count", |()| Some(files.len() as i64))
        .long("changed_partition_count", |()| Some(partitions as i64))
        .finish()
        .map(Outcome::batch)
}
