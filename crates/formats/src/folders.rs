//! Columns that Hive and Spark keep in the names of folders, such as `dt=2025-01-01/`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take_arrays};
use arrow::datatypes::{DataType, Field, Schema};
use vatn_base::{Error, Result, same_name};

use crate::layout::{Column, Shape};
use crate::records::{Dialect, assemble};
use crate::value::{Builder, Cell, Customs, Evidence, Kind, Rules, is_scalar};
use crate::{ReadOptions, Reject};

/// What Hive names the folder of the rows that have no value.
pub const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Undoes Hive's escaping of a folder's name.
pub fn unescape_folder(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.split_at_checked(2).and_then(|(digits, rest)| Some((hex::decode(digits).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend(byte.into_iter().chain(rest.bytes())),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The `key=value` folders above some files. Where a key comes twice in a path, the inner folder counts.
#[derive(Clone, Debug, Default)]
pub struct Folders {
    paths: Vec<String>,
    /// Each key as it was first spelled, with its value for each file.
    columns: Vec<(String, Vec<Option<String>>)>,
}

impl Folders {
    pub fn of(paths: Vec<String>) -> Self {
        let mut columns: Vec<(String, Vec<_>)> = Vec::new();
        for (file, path) in paths.iter().enumerate() {
            let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
            for (key, value) in folders.split('/').filter_map(|folder| folder.split_once('=')) {
                let key = unescape_folder(key);
                if key.is_empty() {
                    continue;
                }
                let position =
                    columns.iter().position(|(known, _)| same_name(known, &key)).unwrap_or_else(|| {
                        columns.push((key, vec![None; paths.len()]));
                        columns.len() - 1
                    });
                columns[position].1[file] = (value != HIVE_NULL).then(|| unescape_folder(value));
            }
        }
        Self { paths, columns }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(key, _)| key.as_str())
    }

    #[must_use]
    pub fn keeping(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.columns.retain(|(key, _)| keep(key));
        self
    }

    /// The one value that a file's folders give to `column`, in its type, if they give any.
    pub fn value(
        &self,
        file: usize,
        column: &Field,
        options: &ReadOptions,
        time_zone: &str,
    ) -> Option<Result<ArrayRef>> {
        let (key, values) = self.columns.iter().find(|(key, _)| same_name(key, column.name()))?;
        let columns = vec![(key.clone(), vec![Some(values[file].clone()?)])];
        let one = Self { paths: vec![self.paths[file].clone()], columns };
        Some(one.rows(options, time_zone, Some(&Schema::new(vec![column.clone()]))).and_then(|row| {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(row.column(0), column.data_type(), &strict)
                .map_err(|e| unfit(&one.paths[0], key, e))
        }))
    }

    /// A path that has just these folders of one file.
    pub(crate) fn path_of(&self, file: usize) -> String {
        let escaped = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('=', "%3D");
        let folder = |(key, values): &(String, Vec<Option<String>>)| {
            format!("{}={}/", escaped(key), values[file].as_deref().map_or(HIVE_NULL.to_owned(), escaped))
        };
        self.columns.iter().map(folder).collect()
    }

    /// Notes one file's folders in rejects of one of its chunks, whose raw bytes lack those columns.
    pub fn note(&self, file: usize, rejects: &mut [Reject]) -> Result<()> {
        let Some(first) = rejects.first().filter(|_| !self.columns.is_empty()) else { return Ok(()) };
        let mut dialect = Dialect::parse(&first.dialect)?;
        dialect.folders = Some(Self::of(vec![self.path_of(file)]));
        let text = dialect.text();
        rejects.iter_mut().for_each(|reject| reject.dialect = text.clone());
        Ok(())
    }

    /// `batch` with the first file's columns that it lacks.
    pub(crate) fn beside(
        &self,
        batch: RecordBatch,
        rules: &Rules,
        target: Option<&Schema>,
    ) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
        let lacking = self.clone().keeping(|key| !fields.iter().any(|field| same_name(field.name(), key)));
        let (own, first) = (
            lacking.rows(&rules.options, &rules.zone_name, target)?,
            UInt32Array::from(vec![0; batch.num_rows()]),
        );
        let repeated = take_arrays(own.columns(), &first, None);
        arrays.extend(
            repeated.map_err(|error| Error::internal("cannot repeat a folder's value").because(error))?,
        );
        fields.extend(own.schema_ref().fields().iter().cloned());
        assemble(Arc::new(Schema::new(fields)), arrays, batch.num_rows())
    }

    /// A row for each file. A column that `target` has takes its name and type, and others that of their values.
    pub fn rows(
        &self,
        options: &ReadOptions,
        time_zone: &str,
        target: Option<&Schema>,
    ) -> Result<RecordBatch> {
        // The files' own habits do not reach the names of their folders.
        let mut plain = ReadOptions::default();
        (plain.all_text, plain.date_format) = (options.all_text, options.date_format.clone());
        plain.time_zone.clone_from(&options.time_zone);
        let rules = Rules::new(&plain, time_zone)?;
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (key, values) in &self.columns {
            let known =
                target.and_then(|target| target.fields().iter().find(|field| same_name(field.name(), key)));
            let name = known.map_or(key, |field| field.name());
            let array = self.array(name, values, known.map(|field| field.data_type()), &rules)?;
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        assemble(Arc::new(Schema::new(fields)), arrays, self.paths.len())
    }

    fn array(
        &self,
        name: &str,
        values: &[Option<String>],
        known: Option<&DataType>,
        rules: &Rules,
    ) -> Result<ArrayRef> {
        let (evidence, customs) =
            (Evidence::of_fields(values.iter().flatten().map(String::as_str), rules), Customs::new(b","));
        // What can be read two ways stays text, which loses nothing, unless the table says that it is not.
        let (data_type, style) = match known.filter(|known| is_scalar(known)) {
            Some(known) => {
                (Some(known.clone()), evidence.style(known, name, &customs, rules).unwrap_or_default())
            }
            None if rules.options.all_text || known.is_some() => Default::default(),
            None => evidence.guess(name, &customs, rules).unwrap_or_default(),
        };
        let field = Arc::new(Field::new(name, data_type.unwrap_or(DataType::Utf8View), true));
        let column = Column { field, path: name.to_owned(), style, shape: Shape::Scalar };
        let mut builder = Builder::new(&column, rules, values.len());
        for (value, path) in values.iter().zip(&self.paths) {
            let cell =
                value.as_deref().map_or(Cell::missing(0), |text| Cell { text, kind: Kind::Quoted, at: 0 });
            builder.extend([cell].into_iter()).map_err(|fault| unfit(path, name, fault.problem))?;
        }
        Ok(builder.finish())
    }
}

fn unfit(path: &str, column: &str, problem: impl std::fmt::Display) -> Error {
    Error::data(format!("{path}, column {column} of its folder: {problem}"))
        .with_hint("rename the folder, or pass hive_partitioning => false")
}
