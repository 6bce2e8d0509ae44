//! What a load would find in uploaded files: their format, their columns, and their first rows, good and bad.

use std::sync::OnceLock;

use futures::TryStreamExt;
use serde::Serialize;
use vatn_base::{Error, Result};
use vatn_formats::{Format, Policy, Reject};
use vatn_table::Field;

use super::upload::{Uploaded, copies_of, in_clients_words};
use super::{FileReader, FileRequest};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement};

const MOST_ROWS: usize = 1_000;
/// Of a value, or of a bad row.
const LONGEST_TEXT: usize = 1_000;

#[derive(Debug, Clone)]
pub struct PreviewRequest {
    /// In place of the one that the files' content shows.
    pub format: Option<String>,
    pub options: Vec<(String, String)>,
    /// The most rows to give, and the most bad ones.
    pub rows: usize,
}

#[derive(Debug, Serialize)]
pub struct Preview {
    format: &'static str,
    columns: Vec<Column>,
    /// Values as text.
    rows: Vec<Vec<Option<String>>>,
    rejects: Vec<BadRow>,
}

#[derive(Debug, Serialize)]
struct Column {
    name: String,
    /// As a new table would have it.
    r#type: String,
}

#[derive(Debug, Serialize)]
struct BadRow {
    source: String,
    line: Option<u64>,
    column: Option<String>,
    reason: String,
    hint: Option<String>,
    raw: String,
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(LONGEST_TEXT) {
        text.truncate(end);
        text.push('…');
    }
    text
}

impl From<Reject> for BadRow {
    fn from(Reject { source, line, column, reason, hint, raw, .. }: Reject) -> Self {
        let raw = shortened(String::from_utf8_lossy(&raw).into_owned());
        Self { source, line, column, reason, hint, raw }
    }
}

fn word_for(format: Format) -> &'static str {
    match format {
        Format::Csv => "csv",
        Format::Json => "json",
        Format::Log => "log",
        Format::Parquet => "parquet",
        Format::Xml => "xml",
        Format::Avro => "avro",
        Format::Orc => "orc",
        Format::Excel => "excel",
    }
}

async fn first_rows(reader: &FileReader, most: usize) -> Result<Preview> {
    let mut columns = Vec::new();
    for field in reader.schema().fields() {
        columns.push(Column { name: field.name().clone(), r#type: Field::from_arrow(field)?.ty.to_string() });
    }
    let mut preview =
        Preview { format: word_for(reader.format()), columns, rows: Vec::new(), rejects: Vec::new() };
    let mut batches = reader.batches();
    while preview.rows.len() < most
        && preview.rejects.len() < most
        && let Some(batch) = batches.try_next().await?
    {
        let count = batch.rows.num_rows().min(most - preview.rows.len());
        let mut rows: Vec<Vec<Option<String>>> = vec![Vec::new(); count];
        for column in batch.rows.columns() {
            let values = vatn_formats::display_column(column.slice(0, count).as_ref())?;
            for (row, value) in rows.iter_mut().zip(values) {
                row.push(value.map(shortened));
            }
        }
        preview.rows.append(&mut rows);
        let room = most - preview.rejects.len();
        preview.rejects.extend(batch.rejects.into_iter().take(room).map(BadRow::from));
    }
    Ok(preview)
}

struct Looking<'a> {
    request: PreviewRequest,
    uploads: &'a [Uploaded],
    seen: OnceLock<Preview>,
}

impl Looking<'_> {
    async fn look(&self, session: &mut Session) -> Result<Preview> {
        if !(1..=MOST_ROWS).contains(&self.request.rows) {
            return Err(Error::invalid(format!("a preview has from 1 to {MOST_ROWS} rows")));
        }
        let files = copies_of(session, self.uploads).await?;
        let names: Vec<_> = self.uploads.iter().map(|upload| upload.name.clone()).collect();
        let request = FileRequest {
            files: &files,
            format: self.request.format.as_deref().map(Format::parse).transpose()?,
            options: &self.request.options,
            target: None,
            policy: Policy { quarantine: true, ..Policy::default() },
        };
        let mut reader = session.open_files_named(request, &names).await?;
        loop {
            let read = first_rows(&reader, self.request.rows).await;
            match read {
                Ok(preview) => return Ok(preview),
                Err(error) => reader = reader.widened().ok_or(error)?,
            }
        }
    }
}

impl Statement for Looking<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Session).await?;
            session.take_turn().await?;
            let preview = self.look(session).await.map_err(|error| in_clients_words(self.uploads, error))?;
            self.seen.get_or_init(|| preview);
            Ok(Outcome::done(""))
        })
    }
}

impl Session {
    /// Reads the start of `uploads` as a load into a new table would, and changes nothing.
    pub fn preview_uploads<'a>(
        &'a mut self,
        request: PreviewRequest,
        uploads: &'a [Uploaded],
    ) -> Running<'a, Preview> {
        Box::pin(async move {
            let looking = Looking { request, uploads, seen: OnceLock::new() };
            self.sql = "".into();
            self.run("PREVIEW", &looking).await?;
            looking.seen.into_inner().ok_or_else(|| Error::internal("the files were not read"))
        })
    }
}
