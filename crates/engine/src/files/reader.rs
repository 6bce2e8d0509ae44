//! Files of any format as rows with one schema. Queries, loads and pipes all read them this way.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, Scalar};
use arrow::compute::{is_null, kernels::zip::zip};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use vatn_base::{Error, Result, same_name};
use vatn_formats::{Folders, Format, Input, Layout, NewColumns, Policy, ReadOptions, Sampling, Transcript};
use vatn_storage::FileInfo;

use super::input::{blocking, input};
use super::typed::TypedFiles;
use crate::Lift;
use crate::scan::ParquetScan;
use crate::session::{Monitor, Session};

const OPENINGS_IN_FLIGHT: usize = 16;
const FOLDERS: &str = "hive_partitioning";
const MEMBERS: &str = "members";

/// Which files to read, and how.
#[derive(Clone, Copy, Default)]
pub struct FileRequest<'a> {
    /// The caller has made sure that the principal may read them.
    pub files: &'a [FileInfo],
    /// In place of the one that the files' content shows.
    pub format: Option<Format>,
    pub options: &'a [(String, String)],
    /// The columns of the table that the rows are for. Text is parsed as their types.
    pub target: Option<&'a Schema>,
    pub policy: Policy,
}

/// Whether `name` is an option for reading files of some format.
pub fn is_read_option(name: &str) -> bool {
    [FOLDERS, MEMBERS].iter().any(|own| same_name(own, name))
        || Format::ALL.into_iter().any(|format| ReadOptions::knows(format, name))
}

/// Refuses options that are wrong whatever the files hold.
pub fn check_read_options(format: Option<Format>, options: &[(String, String)]) -> Result<()> {
    let mut options = options.to_vec();
    for (name, value) in
        options.extract_if(.., |(name, _)| [FOLDERS, MEMBERS].iter().any(|own| same_name(own, name)))
    {
        if same_name(&name, FOLDERS) {
            flag(FOLDERS, &value)?;
        }
    }
    let known =
        |format: &Format| options.iter().filter(|(name, _)| ReadOptions::knows(*format, name)).count();
    let likeliest = Format::ALL.into_iter().rev().max_by_key(known);
    format.or(likeliest).map_or(Ok(()), |format| ReadOptions::parse(format, &options).map(drop))
}

/// A file, or a member of a zip archive.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) input: Input,
    /// Its file's position in the request.
    pub(super) file: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Body {
    Text(Arc<Layout>),
    Typed(Arc<TypedFiles>),
    Parquet(Arc<ParquetScan>, Arc<SessionState>),
}

/// Some files whose columns are known. Clones are cheap.
#[derive(Debug, Clone)]
pub struct FileReader {
    format: Format,
    pub(super) body: Body,
    pub(super) parts: Arc<[Part]>,
    /// A row for each part, with the last columns of the schema: those that come from its folders.
    pub(super) folders: RecordBatch,
    /// Those as text, and the folders that are named for a column which some of the files have.
    pub(super) folder_names: Arc<Folders>,
    options: Arc<ReadOptions>,
    schema: SchemaRef,
    pub(super) zone: Arc<str>,
    pub(super) threads: usize,
    pub(super) monitor: Monitor,
    /// Set when a row shows that a guessed type was too narrow.
    pub(super) widened: Arc<Mutex<Option<Layout>>>,
}

pub(super) fn has_column(schema: &Schema, name: &str) -> bool {
    schema.fields().iter().any(|field| same_name(field.name(), name))
}

impl FileReader {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The reader to start again with, if this one failed only because its types were too narrow.
    pub fn widened(&self) -> Option<Self> {
        let layout = self.widened.lock().take()?;
        let own = layout.schema();
        Self { body: Body::Text(Arc::new(layout)), widened: Arc::default(), ..self.clone() }.over(&own).ok()
    }

    /// With the files' `own` columns, and then those of the folders that the files lack.
    fn over(mut self, own: &Schema) -> Result<Self> {
        let names = self.folders.schema();
        let lacking = (0..names.fields().len()).filter(|at| !has_column(own, names.field(*at).name()));
        self.folders = self.folders.project(&lacking.collect::<Vec<_>>()).lift()?;
        let fields = own.fields().iter().chain(self.folders.schema_ref().fields()).cloned();
        self.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(self)
    }

    /// How many of the columns come from the files themselves.
    pub(super) fn own_columns(&self) -> usize {
        self.schema.fields().len() - self.folders.num_columns()
    }

    /// `values` of a column that other files have, with this part's folder in place of those that it lacks.
    pub(super) fn filled(&self, part: usize, column: usize, values: ArrayRef) -> Result<ArrayRef> {
        let column = self.schema.field(column);
        let has_it = || match &self.body {
            Body::Text(layout) => layout.header_names(part, column.name()),
            Body::Typed(files) => files.has_column(part, column.name()),
            // The scan has seen to it.
            Body::Parquet(..) => true,
        };
        if values.null_count() == 0
            || !self.folder_names.keys().any(|key| same_name(key, column.name()))
            || has_it()
        {
            return Ok(values);
        }
        match self.folder_names.value(part, column, &self.options, &self.zone) {
            Some(Ok(value)) => zip(&is_null(&values).lift()?, &Scalar::new(value), &values).lift(),
            Some(Err(unfit)) if values.null_count() == values.len() => Err(unfit),
            // A folder such as `ts=2025-01` may only describe the values that the records have.
            _ => Ok(values),
        }
    }

    pub(super) fn folder_column(&self, column: usize) -> Option<&ArrayRef> {
        self.folders.columns().get(column.checked_sub(self.own_columns())?)
    }
}

/// How a read differs from that of a [`FileRequest`].
#[derive(Clone, Copy)]
pub(super) struct Manner<'a> {
    pub(super) sampling: Sampling,
    /// What to call all the files in a plan.
    pub(super) title: &'a str,
    /// What their sender calls the files, if they are uploads.
    pub(super) names: &'a [String],
}

impl Session {
    /// Looks at the files, and works out their format and columns.
    pub fn open_files<'a>(&'a mut self, request: FileRequest<'a>) -> crate::syntax::Running<'a, FileReader> {
        self.open_files_named(request, &[])
    }

    /// The same for uploads, which have the `names` that their sender gave them.
    pub fn open_files_named<'a>(
        &'a mut self,
        request: FileRequest<'a>,
        names: &'a [String],
    ) -> crate::syntax::Running<'a, FileReader> {
        Box::pin(
            self.open_files_as(request, Manner { sampling: Sampling::Sample, title: "the files", names }),
        )
    }

    pub(super) async fn open_files_as(
        &mut self,
        request: FileRequest<'_>,
        manner: Manner<'_>,
    ) -> Result<FileReader> {
        let mut options = request.options.to_vec();
        let mut take = |own: &str| {
            options.extract_if(.., |(name, _)| same_name(name, own)).last().map(|(_, value)| value)
        };
        let (members, reads_folders) =
            (take(MEMBERS), take(FOLDERS).map_or(Ok(true), |value| flag(FOLDERS, &value))?);
        let (parts, format) = self.parts_of(&request, manner.names, members).await?;
        let options =
            ReadOptions::parse(format, &options)?.with_policy(request.policy).keeping_texts(request.target);
        let (zone, target) = (self.zone().to_owned(), vatn_formats::with_columns(request.target));
        let names = parts.iter().map(|part| part.input.name.clone()).collect();
        let folders = Folders::of(names).keeping(|_| reads_folders);
        let has_place = |key: &str| {
            request.policy.new_columns == NewColumns::Anywhere
                || target.is_none_or(|target| has_column(target, key))
        };

        let inputs: Vec<_> = parts.iter().map(|part| part.input.clone()).collect();
        // Storing matches the fields of structs by position, unless the table is about to get new ones.
        let fixed = target.filter(|_| request.policy.new_columns != NewColumns::Anywhere);
        let mut body = match format {
            Format::Parquet => {
                let scan = ParquetScan::open(self, manner.title, request.files.to_vec(), fixed).await?;
                let mut in_order = self.state.clone();
                in_order.config_mut().set_extension(Arc::new(crate::scan::InOrder));
                Body::Parquet(Arc::new(scan), Arc::new(in_order))
            }
            Format::Avro | Format::Orc => {
                Body::Typed(Arc::new(TypedFiles::open(inputs, format, &options, &zone, fixed).await?))
            }
            _ => {
                let keys: Vec<_> = folders.keys().map(str::to_owned).collect();
                let text = Text {
                    inputs,
                    format,
                    options: options.clone(),
                    sampling: manner.sampling,
                    zone: zone.clone(),
                };
                let target = target.cloned();
                let (layout, warnings) = blocking(move || text.infer_beside(target, &keys)).await?;
                self.warnings.extend(warnings);
                Body::Text(Arc::new(layout))
            }
        };
        let own = match &body {
            Body::Text(layout) => layout.schema(),
            Body::Typed(files) => files.schema.clone(),
            Body::Parquet(scan, _) => scan.schema(),
        };
        let has_place = |key: &str| has_place(key) || has_column(&own, key);
        self.warnings.extend(folders.keys().filter(|key| !has_place(key)).map(|key| {
            format!("folders such as {key}=… are not read as a column {key}, because the table has none")
        }));
        let folder_names = Arc::new(folders.keeping(has_place));
        let added = Folders::clone(&folder_names).keeping(|key| !has_column(&own, key));
        let folders = added.rows(&options, &zone, target)?;
        if let Body::Parquet(scan, _) = &mut body {
            let value = |file, column: &Field| folder_names.value(file, column, &options, &zone);
            *scan = Arc::new(scan.with_constants(self, &folders, &value)?);
        }
        let reader = FileReader {
            format,
            body,
            parts: parts.into(),
            folders,
            folder_names,
            options: Arc::new(options),
            schema: own.clone(),
            zone: zone.into(),
            threads: self.state.config().target_partitions(),
            monitor: self.monitor.clone(),
            widened: Arc::default(),
        };
        reader.over(&own)
    }

    /// The files with each zip archive as its members, and the one format of them all.
    async fn parts_of(
        &self,
        request: &FileRequest<'_>,
        names: &[String],
        members: Option<String>,
    ) -> Result<(Vec<Part>, Format)> {
        let given = request.format.or(ReadOptions::describe_a_log(request.options).then_some(Format::Log));
        let looking = request.files.iter().enumerate().map(|(file, info)| {
            let (mut input, members) = (input(self, info), members.clone());
            input.name = names.get(file).cloned().unwrap_or(input.name);
            let detect = move |input: Input| {
                let format =
                    if given.is_none() && input.size > 0 { Some(Format::detect(&input)?) } else { None };
                if format == Some(Format::Parquet) && input.read_at.is_none() {
                    return Err(Error::unsupported(format!(
                        "{} is Parquet inside a zip archive",
                        input.name
                    ))
                    .with_hint("unpack it first"));
                }
                Ok((Part { input, file }, format))
            };
            blocking(move || match given {
                Some(Format::Parquet) => Ok(vec![detect(input)?]),
                _ => input.unpack_matching(members.as_deref())?.into_iter().map(detect).collect(),
            })
        });
        let looking = futures::stream::iter(looking.collect::<Vec<_>>()).buffered(OPENINGS_IN_FLIGHT);
        let parts: Vec<(Part, Option<Format>)> = looking.boxed().try_concat().await?;
        let mut found = parts.iter().filter_map(|(part, format)| Some((&part.input.name, (*format)?)));
        let first = found.next();
        if let Some((name, format)) = first
            && let Some((other, its)) = found.find(|(_, its)| *its != format)
        {
            return Err(Error::invalid(format!("{name} and {other} are not in the same format"))
                .because(format!("one is {}, and the other {}", format.described(), its.described()))
                .with_hint("load them separately; in a zip archive, the option members chooses some"));
        }
        let format = given.or(first.map(|(_, format)| format)).unwrap_or(Format::Csv);
        Ok((parts.into_iter().map(|(part, _)| part).collect(), format))
    }
}

pub(super) fn flag(option: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(Error::invalid(format!("the option {option} takes true or false, not {value:?}"))),
    }
}

/// Files whose types are guessed from their text.
struct Text {
    inputs: Vec<Input>,
    format: Format,
    options: ReadOptions,
    sampling: Sampling,
    zone: String,
}

impl Text {
    fn infer(&self, target: Option<&Schema>) -> Result<(Layout, Vec<String>)> {
        let Self { inputs, format, options, sampling, zone } = self;
        if !matches!(format, Format::Xml | Format::Excel) {
            let layout = Layout::infer(inputs.clone(), *format, options, *sampling, zone, target)?;
            let warnings = layout.warnings();
            return Ok((layout, warnings));
        }
        let json = Transcript::of(inputs.clone(), *format, options, zone, target)?;
        let infer = |target: Option<&Schema>| {
            Layout::infer(json.inputs.clone(), Format::Json, &json.options, *sampling, zone, target)
        };
        let layout = infer(target)
            .or_else(|error| json.bare_header().ok_or(error).and_then(|header| infer(Some(&header))))?;
        Ok((layout, json.warnings()))
    }

    /// Hive's text files have no header, and hold the table's columns but for the folders' `keys`.
    fn infer_beside(&self, target: Option<Schema>, keys: &[String]) -> Result<(Layout, Vec<String>)> {
        let (layout, warnings) = self.infer(target.as_ref())?;
        let Some(target) = target.filter(|target| keys.iter().any(|key| has_column(target, key))) else {
            return Ok((layout, warnings));
        };
        if layout.schema().fields().iter().any(|field| has_column(&target, field.name())) {
            return Ok((layout, warnings));
        }
        let inside =
            target.fields().iter().filter(|field| !keys.iter().any(|key| same_name(key, field.name())));
        self.infer(Some(&Schema::new(inside.cloned().collect::<Vec<_>>())))
    }
}
