//! Reads files the way a load does, and shows the result as text.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use vatn_base::{Error, Result};
use vatn_formats::{Format, Input, Layout, Policy, ReadOptions, Reject, Sampling, display_column};

pub const LOCAL: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub fn instant(zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
}

pub fn pairs(options: &[(&str, &str)]) -> Vec<(String, String)> {
    options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[derive(Clone)]
pub struct Read {
    inputs: Vec<Input>,
    options: Vec<(String, String)>,
    target: Option<Schema>,
    zone: &'static str,
    sampling: Sampling,
    chunk_bytes: usize,
    format: Option<Format>,
    policy: Policy,
}

pub fn file(name: &str, bytes: impl AsRef<[u8]>) -> Read {
    input(Input::from_bytes(name, bytes.as_ref()))
}

pub fn input(input: Input) -> Read {
    let (options, sampling) = (Vec::new(), Sampling::Sample);
    Read {
        inputs: vec![input],
        options,
        target: None,
        zone: "UTC",
        sampling,
        chunk_bytes: 1 << 20,
        format: None,
        policy: Policy::default(),
    }
}

pub fn csv(bytes: impl AsRef<[u8]>) -> Read {
    file("a.csv", bytes)
}

pub fn json(bytes: impl AsRef<[u8]>) -> Read {
    file("a.json", bytes)
}

pub fn log(bytes: impl AsRef<[u8]>) -> Read {
    Read { format: Some(Format::Log), ..file("a.log", bytes) }
}

impl Read {
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    pub fn quarantine(self) -> Self {
        Self { policy: Policy { quarantine: true, ..self.policy }, ..self }
    }

    pub fn and(mut self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.inputs.push(Input::from_bytes(name, bytes.as_ref()));
        self
    }

    pub fn option(mut self, name: &str, value: &str) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }

    pub fn into_table(self, columns: &[(&str, DataType)]) -> Self {
        let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
        self.into_schema(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn into_schema(self, schema: Schema) -> Self {
        Self { target: Some(schema), ..self }
    }

    pub fn zone(self, zone: &'static str) -> Self {
        Self { zone, ..self }
    }

    pub fn thorough(self) -> Self {
        Self { sampling: Sampling::Thorough, ..self }
    }

    pub fn chunk_bytes(self, chunk_bytes: usize) -> Self {
        Self { chunk_bytes, ..self }
    }

    /// Guesses from the first row alone, and makes each later row a chunk.
    pub fn row_by_row(self) -> Self {
        self.option("sample_size", "1").chunk_bytes(1)
    }

    pub fn layout(&self) -> Result<Layout> {
        let inputs = self.inputs.iter().cloned().map(Input::unpack).collect::<Result<Vec<_>>>()?.concat();
        let format = self.format.map_or_else(|| Format::detect(&inputs[0]), Ok)?;
        let options = ReadOptions::parse(format, &self.options)?.with_policy(self.policy);
        let target = self.target.as_ref();
        let (inputs, format, options) = match format {
            Format::Xml | Format::Excel => {
                let json = vatn_formats::Transcript::of(inputs, format, &options, self.zone, target)?;
                (json.inputs, Format::Json, json.options)
            }
            _ => (inputs, format, options),
        };
        let layout = Layout::infer(inputs, format, &options, self.sampling, self.zone, target)?;
        Ok(layout.with_chunk_bytes(self.chunk_bytes))
    }

    /// The rows, and how often the read started again.
    pub fn load(&self) -> Result<(RecordBatch, usize)> {
        self.sift().map(|(batch, _, restarts)| (batch, restarts))
    }

    pub fn sift(&self) -> Result<(RecordBatch, Vec<Reject>, usize)> {
        let mut layout = self.layout()?;
        'attempts: for restarts in 0..=3 {
            let (mut batches, mut rejects) = (Vec::new(), Vec::new());
            for chunk in layout.chunks() {
                match layout.decode_rows(&chunk?, None) {
                    Ok(decoded) => {
                        batches.push(decoded.batch);
                        rejects.extend(decoded.rejects);
                    }
                    Err(failure) => {
                        layout = failure.widened.ok_or(failure.error)?;
                        continue 'attempts;
                    }
                }
            }
            return Ok((concat_batches(&layout.schema(), &batches).unwrap(), rejects, restarts));
        }
        panic!("the read started again more than three times")
    }

    #[track_caller]
    pub fn batch(&self) -> RecordBatch {
        match self.load() {
            Ok((batch, _)) => batch,
            Err(error) => panic!("{error}"),
        }
    }

    /// The columns with their types, then each row.
    #[track_caller]
    pub fn table(&self) -> Vec<String> {
        show(&self.batch())
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<String> {
        self.table().split_off(1)
    }

    #[track_caller]
    pub fn error(&self) -> Error {
        match self.load() {
            Ok((batch, _)) => panic!("no error, but {:?}", show(&batch)),
            Err(error) => error,
        }
    }

    #[track_caller]
    pub fn fails_with(&self, parts: &[&str]) {
        let text = self.error().to_string();
        assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
    }
}

pub fn show(batch: &RecordBatch) -> Vec<String> {
    let columns: Vec<_> = batch.columns().iter().map(|array| display_column(array).unwrap()).collect();
    let row = |row: usize| {
        let values = columns.iter().map(|column| column[row].as_deref().unwrap_or("∅"));
        values.collect::<Vec<_>>().join("|")
    };
    std::iter::once(fields(batch.schema().fields())).chain((0..batch.num_rows()).map(row)).collect()
}

fn fields(fields: &arrow::datatypes::Fields) -> String {
    let field = |field: &std::sync::Arc<Field>| format!("{} {}", field.name(), type_name(field.data_type()));
    fields.iter().map(field).collect::<Vec<_>>().join(", ")
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Utf8View => "text".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float64 => "double".into(),
        DataType::Date32 => "date".into(),
        DataType::Time64(_) => "time".into(),
        DataType::Timestamp(_, None) => "local".into(),
        DataType::Timestamp(..) => "instant".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::List(element) => format!("[{}]", type_name(element.data_type())),
        DataType::Struct(members) => format!("{{{}}}", fields(members)),
        other => other.to_string().to_lowercase(),
    }
}
