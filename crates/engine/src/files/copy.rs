//! `COPY … TO`: a query's rows as one CSV, JSON or Parquet file, which appears whole or not at all.

use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::WriterProperties;
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_formats::{Compression, TextFormat, TextWriter, WriteOptions};
use vatn_storage::{Location, Upload};
use vatn_table::properties::{self, Properties};

use crate::provenance::{Derivation, files_at};
use crate::session::{Outcome, Rows, Session};
use crate::syntax::{Fragment, Rule, Running, Statement, Syntax, boxed};
use crate::{Lift, counted};

pub(crate) const GRAMMAR: &[Rule] = &[("COPY", parse)];

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let query = if syntax.eat_token(&Token::LParen) {
        let query = syntax.query()?;
        syntax.expect_token(&Token::RParen)?;
        query
    } else {
        let table = syntax.captured(Syntax::name)?.1;
        syntax.query_of(Fragment::of("SELECT * FROM")?.then(&table))?
    };
    syntax.refuse(&[("FROM", "to load files, write COPY INTO table FROM 'path'")])?;
    syntax.expect("TO")?;
    let (path, mut options) = (syntax.text()?, Vec::new());
    while !syntax.at_end() {
        syntax.refuse(&[("PARTITIONED BY", "COPY writes one file; create a partitioned table instead")])?;
        if syntax.eat("STORED AS") {
            options.push(("format".to_owned(), syntax.word()?));
        } else {
            syntax.eat_any(&["WITH", "OPTIONS"]);
            options
                .extend(syntax.properties()?.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
        }
    }
    boxed(CopyTo { query, path, options })
}

struct CopyTo {
    query: Box<ast::Query>,
    path: String,
    options: Vec<(String, String)>,
}

impl Statement for CopyTo {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let location = session.writable_file(&self.path).await?;
            let plan = session.plan_query(&self.query).await?;
            let copied = async { self.copy(session, location, session.stream_anywhere(&plan).await?).await };
            let rows = copied.await.map_err(|e| e.context(format!("cannot copy to {}", self.path)))?;
            if let Some(file) = files_at(std::slice::from_ref(&self.path)) {
                let columns = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
                let (target, plan) = (file.into(), Some(&plan));
                session.derive(Derivation { target, branch: None, plan, columns, pipe: None }).await?;
            }
            Ok(Outcome::Done {
                message: format!("Copied {} to {}", counted(rows, "row"), self.path),
                rows: Some(rows),
            })
        })
    }
}

impl CopyTo {
    async fn copy(&self, session: &Session, location: Location, rows: Rows) -> Result<u64> {
        if self.path.ends_with('/') {
            return Err(Error::invalid("COPY writes one file, and the path names a folder"));
        }
        let mut options = self.options.clone();
        let mut take = |wanted: &str| {
            options.extract_if(.., |(name, _)| name == wanted).last().map(|(_, value)| value.to_lowercase())
        };
        let (format, compression, name) =
            (take("format"), take("compression"), location.file_name().to_lowercase());
        let extension = name.rsplit('.').nth(usize::from(Compression::from_name(&name) != Compression::None));
        let mut upload = session.lake.storage().upload(location);
        let text_format = match format.as_deref().or(extension).unwrap_or_default() {
            "parquet" => {
                if let Some((name, _)) = options.first() {
                    return Err(Error::invalid(format!("there is no option {name} for Parquet files")));
                }
                let count = write_parquet(rows, compression, &mut upload).await?;
                return upload.finish().await.map(|()| count);
            }
            "csv" => TextFormat::Csv,
            "tsv" => {
                if options.iter().all(|(name, _)| name != "delimiter") {
                    options.push(("delimiter".to_owned(), "\t".to_owned()));
                }
                TextFormat::Csv
            }
            "json" | "jsonl" | "ndjson" => TextFormat::JsonLines,
            "json_array" => TextFormat::Json,
            other => {
                return Err(Error::unsupported(format!("writing the format '{other}' is not supported"))
                    .with_hint("add (FORMAT csv), or tsv, json, json_array or parquet"));
            }
        };
        let compression =
            compression.map_or(Ok(Compression::from_name(&name)), |name| Compression::parse(&name))?;
        let writer =
            TextWriter::new(rows.schema(), text_format, WriteOptions::parse(text_format, &options)?)?;
        let count = write_text(rows, writer, compression, &mut upload).await?;
        upload.finish().await.map(|()| count)
    }
}

async fn write_text(
    mut rows: Rows,
    mut writer: TextWriter,
    compression: Compression,
    upload: &mut Upload,
) -> Result<u64> {
    let (mut encoder, mut text, mut count) = (compression.encoder()?, Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        writer.write(&batch, &mut text)?;
        upload.write(encoder.push(&text)?.into()).await?;
        text.clear();
    }
    writer.finish(&mut text)?;
    upload.write(encoder.push(&text)?.into()).await?;
    upload.write(encoder.finish()?.into()).await.map(|()| count)
}

async fn write_parquet(mut rows: Rows, codec: Option<String>, upload: &mut Upload) -> Result<u64> {
    let columns = rows.schema().fields().iter().map(vatn_table::Field::from_arrow).collect::<Result<_>>()?;
    vatn_table::Schema::new(columns).validate(3)?;
    let settings: Properties =
        codec.map(|codec| (properties::CODEC.name.to_owned(), codec)).into_iter().collect();
    let properties: WriterProperties = vatn_table::write::writer_properties(&settings)?;
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let (mut writer, mut count) =
        (ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).lift()?, 0);
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
        writer.write(&batch).lift()?;
        upload.write(std::mem::take(writer.inner_mut()).into()).await?;
    }
    upload.write(writer.into_inner().lift()?.into()).await.map(|()| count)
}
