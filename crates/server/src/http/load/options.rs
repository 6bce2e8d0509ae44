//! What a load is told, in the query string or in the fields of a form.

use axum::extract::Query;
use axum::http::Uri;
use vatn_base::{Error, Result};
use vatn_engine::{LoadMode, LoadRequest, PreviewRequest};

const NAMES: [&str; 10] =
    ["table", "mode", "format", "key", "partition_by", "on_error", "query", "option", "name", "preview"];
const MOST: usize = 256;

#[derive(Default)]
pub(super) struct Options {
    table: Option<String>,
    mode: Option<String>,
    format: Option<String>,
    /// Of a file that is the whole body.
    pub name: Option<String>,
    preview: Option<String>,
    key: Vec<String>,
    partition_by: Vec<String>,
    reader: Vec<(String, String)>,
    given: usize,
}

impl Options {
    pub fn from_uri(uri: &Uri) -> Result<Self> {
        let Query::<Vec<(String, String)>>(pairs) = Query::try_from_uri(uri)
            .map_err(|error| Error::invalid("cannot read the query string").because(error))?;
        let mut options = Self::default();
        pairs.into_iter().try_for_each(|(name, value)| options.set(&name, value))?;
        Ok(options)
    }

    pub fn set(&mut self, name: &str, value: String) -> Result<()> {
        self.given += 1;
        if self.given > MOST {
            return Err(Error::limit(format!("a load takes at most {MOST} parameters")));
        }
        let once = |slot: &mut Option<String>, value| match slot.replace(value) {
            Some(_) => Err(Error::invalid(format!("{name} is given twice"))),
            None => Ok(()),
        };
        match name {
            "table" => once(&mut self.table, value)?,
            "mode" => once(&mut self.mode, value)?,
            "format" => once(&mut self.format, value)?,
            "name" => once(&mut self.name, value)?,
            "preview" => once(&mut self.preview, value)?,
            "key" => self.key.push(value),
            "partition_by" => self.partition_by.push(value),
            "on_error" | "query" => self.reader.push((name.to_owned(), value)),
            "option" => {
                let (name, value) = (value.split_once('='))
                    .ok_or_else(|| Error::invalid("an option is NAME=VALUE, such as header=false"))?;
                self.reader.push((name.trim().to_owned(), value.to_owned()));
            }
            _ => {
                return Err(Error::invalid(format!("a load has no parameter {name}"))
                    .with_hint(format!("it has {}", NAMES.join(", ")))
                    .suggest(name, NAMES));
            }
        }
        Ok(())
    }

    /// What to show of the files, if they are not to be loaded.
    pub fn preview(&self) -> Result<Option<PreviewRequest>> {
        let Some(rows) = &self.preview else { return Ok(None) };
        if self.table.is_some()
            || self.mode.is_some()
            || !self.key.is_empty()
            || !self.partition_by.is_empty()
        {
            return Err(Error::invalid("a preview takes no table, mode, key or partition_by")
                .because("it only reads the files"));
        }
        let rows =
            rows.parse().map_err(|_| Error::invalid(format!("preview is a number of rows, not {rows}")))?;
        Ok(Some(PreviewRequest { format: self.format.clone(), options: self.reader.clone(), rows }))
    }

    /// The request, but for its files.
    pub fn request(&self) -> Result<LoadRequest> {
        let mode = match self.mode.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("append") => LoadMode::Append,
            Some("overwrite") => LoadMode::Overwrite,
            Some("upsert") => LoadMode::Upsert,
            Some(other) => {
                let error = Error::invalid(format!("there is no mode {other}"));
                return Err(error.with_hint("the modes are append, overwrite and upsert"));
            }
        };
        let no_table = || Error::invalid("the load names no table").with_hint("add ?table=NAMESPACE.TABLE");
        Ok(LoadRequest {
            files: Vec::new(),
            table: self.table.clone().ok_or_else(no_table)?,
            partition_by: self.partition_by.clone(),
            key: self.key.clone(),
            mode,
            format: self.format.clone(),
            options: self.reader.clone(),
        })
    }
}
