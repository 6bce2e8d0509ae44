//! Table functions: each takes a path or a name, and then named options.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::scalar::ScalarValue;
use futures::future::BoxFuture;
use vatn_base::{Error, Result};
use vatn_dialect::Argument;
use vatn_formats::Format;

use crate::session::Session;
use crate::syntax::Running;

type Provide = for<'a> fn(&'a mut Session, Call) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>>;

/// A function of another crate's, which makes its rows at once.
pub type TableFunction = (&'static str, for<'a> fn(&'a mut Session, Call) -> Running<'a, RecordBatch>);

static TABLE_FUNCTIONS: &[(&str, Provide)] = &[
    ("iceberg_scan", |session, call| Box::pin(crate::scan::outside::iceberg_scan(session, call))),
    ("read_avro", |session, call| Box::pin(crate::files::read(session, Format::Avro, call))),
    ("read_csv", |session, call| Box::pin(crate::files::read(session, Format::Csv, call))),
    ("read_excel", |session, call| Box::pin(crate::files::read(session, Format::Excel, call))),
    ("read_files", |session, call| Box::pin(crate::files::read_files(session, call))),
    ("read_json", |session, call| Box::pin(crate::files::read(session, Format::Json, call))),
    ("read_log", |session, call| Box::pin(crate::files::read(session, Format::Log, call))),
    ("read_orc", |session, call| Box::pin(crate::files::read(session, Format::Orc, call))),
    ("read_parquet", |session, call| Box::pin(crate::files::read(session, Format::Parquet, call))),
    ("read_xml", |session, call| Box::pin(crate::files::read(session, Format::Xml, call))),
    ("table_changes", |session, call| Box::pin(crate::dml::changes::table_changes(session, call))),
];

/// A table function's arguments, as text.
pub struct Call {
    pub function: String,
    /// Those without a name. An array counts as its elements.
    pub positional: Vec<String>,
    /// By name, in lower case.
    pub options: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn only_path(&self) -> Result<&str> {
        match self.positional.as_slice() {
            [path] => Ok(path),
            _ => Err(Error::invalid(format!(
                "{} takes one path, and then options as name => value",
                self.function
            ))),
        }
    }
}

impl Session {
    fn added_function(&self, name: &str) -> Option<&'static TableFunction> {
        self.lake.extensions().table_functions.iter().copied().flatten().find(|(known, _)| *known == name)
    }

    pub(crate) fn table_functions(&self) -> impl Iterator<Item = &'static str> {
        let added = self.lake.extensions().table_functions.iter().copied().flatten();
        let scans = self.lake.extensions().table_formats.iter().filter_map(|format| format.function());
        TABLE_FUNCTIONS.iter().map(|(name, _)| *name).chain(added.map(|(name, _)| *name)).chain(scans)
    }

    pub(crate) fn has_table_function(&self, name: &str) -> bool {
        self.table_functions().any(|known| known == name)
    }

    pub(super) async fn provide_function(
        &mut self,
        name: &str,
        arguments: &[Argument],
    ) -> Result<Arc<dyn TableProvider>> {
        let mut call = Call { function: name.to_owned(), positional: Vec::new(), options: Vec::new() };
        for Argument { name: option, value } in arguments {
            let null = || Error::invalid(format!("an argument of {name} cannot be NULL"));
            match (option, self.value_of(value)?) {
                (Some(option), _) => {
                    call.options.push((option.to_lowercase(), self.text_of(value)?.ok_or_else(null)?))
                }
                (None, ScalarValue::List(list)) => {
                    for element in vatn_formats::display_column(&list.value(0))? {
                        call.positional.push(element.ok_or_else(null)?);
                    }
                }
                (None, _) => call.positional.push(self.text_of(value)?.ok_or_else(null)?),
            }
        }
        if let Some((_, rows)) = self.added_function(name) {
            return crate::inspect::provider(rows(self, call).await?);
        }
        let function = TABLE_FUNCTIONS.iter().find(|(known, _)| *known == name);
        let formats = &self.lake.extensions().table_formats;
        let format =
            formats.iter().find(|format| format.function() == Some(name)).map(|format| format.name());
        let files =
            if name == "table_changes" { None } else { crate::provenance::files_at(&call.positional) };
        let provider = match (function, format) {
            (Some((_, provide)), _) => provide(self, call).await?,
            (None, Some(format)) => self.provide_external_function(format, &call).await?,
            (None, None) => return Err(Error::not_found(format!("there is no table function {name}"))),
        };
        Ok(match files {
            Some(files) => self.traced(provider, files.into()),
            None => provider,
        })
    }
}
