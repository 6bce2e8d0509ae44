//! Table functions: each takes a path or a name, and then named options.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::scalar::ScalarValue;
use futures::future::BoxFuture;
use vatn_base::{Error, Result};
use vatn_dialect::Argument;
use vatn_formats::Format;

use crate::session::Session;

type Provide = for<'a> fn(&'a mut Session, Call) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>>;

pub(crate) static TABLE_FUNCTIONS: &[(&str, Provide)] = &[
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
pub(crate) struct Call {
    pub(crate) function: String,
    /// Those without a name. An array counts as its elements.
    pub(crate) positional: Vec<String>,
    /// By name, in lower case.
    pub(crate) options: Vec<(String, String)>,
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
        let function = TABLE_FUNCTIONS.iter().find(|(known, _)| *known == name);
        function.ok_or_else(|| Error::not_found(format!("there is no table function {name}")))?.1(self, call)
            .await
    }
}
