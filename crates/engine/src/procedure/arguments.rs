//! A procedure's arguments, by name.

use std::collections::BTreeMap;

use arrow::array::Array;
use datafusion::scalar::ScalarValue;
use sqlparser::ast;
use vatn_base::{Error, Result, same_name};

use super::Procedure;
use super::options::Options;
use crate::session::{Action, Session};
use crate::syntax::parse_text;
use crate::transaction::{CATALOG, OpenTable};

#[derive(Debug, Clone, Default)]
pub struct Arguments {
    pub(crate) procedure: &'static str,
    /// The namespace of bare table names, if the call named one.
    namespace: Vec<String>,
    /// The catalog of every table name, if the call gives one.
    catalog: Option<String>,
    /// Those that were given and are not NULL.
    pub(crate) values: BTreeMap<&'static str, ScalarValue>,
}

impl Arguments {
    pub(super) async fn bind(
        session: &mut Session,
        procedure: &Procedure,
        scope: &[String],
        given: &[(Option<String>, ast::Expr)],
    ) -> Result<Self> {
        let mut arguments = Self { procedure: procedure.name, ..Self::default() };
        if same_name(&scope.join("."), CATALOG) {
            arguments.catalog = Some(CATALOG.to_owned());
        } else if !scope.is_empty() {
            let (path, namespace) = session.open_namespace(scope, Action::Read).await?;
            arguments.catalog =
                session.transaction.remote(&namespace).map(|remote| remote.catalog.name.clone());
            arguments.namespace = path;
        }
        let parameters = procedure.parameters;
        for (position, (name, value)) in given.iter().enumerate() {
            let parameter = name.as_ref().map_or(parameters.get(position), |name| {
                parameters.iter().find(|known| same_name(known, name))
            });
            let Some(parameter) = parameter else {
                let name = name.clone().unwrap_or_else(|| format!("number {}", position + 1));
                let error = Error::invalid(format!("{} has no argument {name}", procedure.name));
                return Err(error
                    .with_hint(format!("its arguments are ({})", parameters.join(", ")))
                    .suggest(&name, parameters));
            };
            if arguments.values.insert(parameter, session.value_of(value)?).is_some() {
                return Err(Error::invalid(format!("the argument {parameter} is given twice")));
            }
        }
        arguments.values.retain(|_, value| !value.is_null());
        Ok(arguments)
    }
}

/// Each reader gives `None` for an argument that was left out, and refuses one of another type.
impl Arguments {
    fn read<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&ScalarValue) -> Option<T>,
    ) -> Result<Option<T>> {
        let refusal = |value: &ScalarValue| {
            Error::invalid(format!("the argument {name} of {} must be {expected}", self.procedure))
                .because(format!("it is {value}"))
        };
        self.values.get(name).map(|value| convert(value).ok_or_else(|| refusal(value))).transpose()
    }

    pub(crate) fn required<T>(&self, name: &str, read: fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| self.missing(name))
    }

    pub(crate) fn missing(&self, name: &str) -> Error {
        Error::invalid(format!("{} needs the argument {name}", self.procedure))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.read(name, "text", |value| Some(value.try_as_str()??.to_owned()))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", |value| match value {
            ScalarValue::Boolean(flag) => *flag,
            _ => value.try_as_str()??.to_ascii_lowercase().parse().ok(),
        })
    }

    pub fn long(&self, name: &str) -> Result<Option<i64>> {
        self.read(name, "a whole number", |value| value.to_string().parse().ok())
    }

    pub(crate) fn longs(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.read(name, "an array of whole numbers", |value| {
            let ScalarValue::List(list) = value else { return None };
            texts(&list.value(0))?.iter().map(|text| text.parse().ok()).collect()
        })
    }

    pub(crate) fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        self.read(name, "an array of text", |value| {
            let ScalarValue::List(list) = value else { return None };
            texts(&list.value(0))
        })
    }

    pub fn map(&self, name: &str) -> Result<Option<BTreeMap<String, String>>> {
        self.read(name, "a map of text, such as map('key', 'value')", |value| {
            let ScalarValue::Map(map) = value else { return None };
            let pairs = map.value(0);
            Some(texts(pairs.column(0))?.into_iter().zip(texts(pairs.column(1))?).collect())
        })
    }

    /// In milliseconds since 1970.
    pub fn time(&self, session: &Session, name: &str) -> Result<Option<i64>> {
        self.values.get(name).map(|value| session.time_of(value.clone())).transpose()
    }

    pub(super) fn options(&self) -> Result<Options> {
        Ok(Options::new(self.procedure, self.map("options")?.unwrap_or_default()))
    }

    /// The parts of the name in the argument `table`.
    pub(crate) fn table_name(&self) -> Result<Vec<String>> {
        self.name("table")?.map(|name| self.in_scope(name)).ok_or_else(|| self.missing("table"))
    }

    /// The parts of a name, as they were given.
    pub(super) fn name(&self, argument: &str) -> Result<Option<Vec<String>>> {
        let noun = if argument.ends_with("database") { "database" } else { "table" };
        let parse = |text: String| {
            parse_text(&text, |syntax| syntax.name())
                .map_err(|e| e.context(format!("'{text}' is not the name of a {noun}")))
        };
        self.text(argument)?.map(parse).transpose()
    }

    /// A database's name, in the catalog that the call gives.
    pub(super) fn in_catalog(&self, name: Vec<String>) -> Vec<String> {
        let catalog = self.catalog.clone().filter(|_| name.len() == 1);
        catalog.into_iter().chain(name).collect()
    }

    /// A table's name, in the catalog or namespace that the call gives.
    pub(super) fn in_scope(&self, name: Vec<String>) -> Vec<String> {
        match &self.catalog {
            _ if name.len() == 1 && !self.namespace.is_empty() => [self.namespace.clone(), name].concat(),
            Some(catalog) if name.len() == 1 || !same_name(catalog, &name[0]) => {
                [vec![catalog.clone()], name].concat()
            }
            _ => name,
        }
    }

    /// Opens the table in the argument `table`, to change it.
    pub(crate) async fn table(&self, session: &mut Session) -> Result<OpenTable> {
        super::open_to_alter(session, &self.table_name()?).await
    }

    /// The same, giving only the catalog's entry.
    pub async fn table_object(&self, session: &mut Session) -> Result<vatn_catalog::Object> {
        Ok(self.table(session).await?.object)
    }

    /// Warns of those among `names`, which only tune Spark's workers, that were given.
    pub(super) fn warn_of_tuning(&self, session: &mut Session, names: &[&str]) {
        let given = names.iter().filter(|name| self.values.contains_key(**name));
        session.warnings.extend(given.map(|name| format!("{name} tunes Spark, and has no effect here")));
    }
}

/// Every value as text, unless one is NULL.
fn texts(array: &dyn Array) -> Option<Vec<String>> {
    let text = |row| ScalarValue::try_from_array(array, row).ok().filter(|value| !value.is_null());
    (0..array.len()).map(|row| Some(text(row)?.to_string())).collect()
}
