//! A user's function as the catalog stores it.

use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};
use sqlparser::ast;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_dialect::{Formal, Given, Routine, RoutineBody};

use crate::Lake;
use crate::session::Session;
use crate::syntax::{Fragment, Running, Syntax, parse_text};

/// The property that holds a [`Function`], as JSON. It is part of the lake format.
const PROPERTY: &str = "function";

/// Makes a function in JavaScript callable in a zone, until the token is cancelled.
pub type ScriptCompiler = fn(&Lake, &str, &Function, &str, CancellationToken) -> Result<ScalarUDF>;
/// Makes a function in Python callable in the running statement, if the principal may run Python.
pub type PythonCompiler = for<'a> fn(&'a mut Session, &'a str, &'a Function) -> Running<'a, ScalarUDF>;

/// A parameter, or a column of a result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    pub name: String,
    /// As SQL spells it.
    #[serde(rename = "type")]
    pub ty: String,
    pub default: Option<String>,
    pub comment: Option<String>,
}

/// What is left out is whatever the body gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Returns {
    Value(Option<String>),
    Table(Vec<Declared>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Sql,
    JavaScript,
    /// Of temporary functions alone.
    Python,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Function {
    pub parameters: Vec<Declared>,
    pub returns: Returns,
    pub language: Language,
    pub body: String,
    pub is_deterministic: bool,
    /// Where the body's bare names are looked up.
    pub namespace: Vec<String>,
}

/// The type that SQL spells so, in a zone.
pub fn parse_type(text: &str, zone: &str) -> Result<arrow::datatypes::DataType> {
    parse_text(text, |syntax| syntax.query_type(zone))
}

impl Function {
    pub fn of(object: &Object) -> Result<Self> {
        serde_json::from_str(object.properties.get(PROPERTY).map_or("", String::as_str)).map_err(|e| {
            Error::unsupported(format!("cannot read the function {}", object.name))
                .because(e)
                .with_hint("upgrade vatn, or replace the function")
        })
    }

    pub fn store(&self, object: &mut Object) -> Result<()> {
        let json =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot store a function").because(e))?;
        object.properties.insert(PROPERTY.to_owned(), json);
        Ok(())
    }

    /// A query that reads and calls whatever the body does.
    pub(super) fn as_query(&self) -> Result<Box<ast::Query>> {
        match (self.language, &self.returns) {
            (Language::JavaScript | Language::Python, _) => Fragment::of("SELECT 1")?,
            (_, Returns::Table(_)) => Fragment::of(&self.body)?,
            (_, Returns::Value(_)) => Fragment::of("SELECT")?.group(&Fragment::of(&self.body)?),
        }
        .query("")
    }

    fn routine(
        &self,
        (name, own): (&str, &str),
        zone: &str,
        body: RoutineBody,
        given: Given,
    ) -> Result<Routine> {
        let formal = |declared: &Declared| {
            let default = declared.default.as_ref().map(|sql| parse_text(sql, |syntax| syntax.expr()));
            Ok(Formal {
                name: declared.name.clone(),
                ty: parse_type(&declared.ty, zone)?,
                default: default.transpose()?,
            })
        };
        Ok(Routine {
            name: name.to_owned(),
            qualifier: own.to_owned(),
            parameters: self.parameters.iter().map(formal).collect::<Result<_>>()?,
            body,
            sql: self.body.clone(),
            given,
        })
    }
}

impl Session {
    /// The function as the dialect takes it. `name` is its full one, and `own` the last part of that.
    pub(super) fn routine_of(
        &self,
        (name, own): (&str, &str),
        function: &Function,
        zone: &str,
        given: Given,
    ) -> Result<Routine> {
        let body = match (function.language, &function.returns) {
            (Language::Sql, Returns::Value(ty)) => RoutineBody::Value(
                Box::new(parse_text(&function.body, |syntax: &mut Syntax| syntax.expr_or_query())?),
                ty.as_ref().map(|ty| parse_type(ty, zone)).transpose()?,
            ),
            (Language::Sql, Returns::Table(columns)) => RoutineBody::Rows(
                parse_text(&function.body, |syntax| syntax.query())?,
                columns
                    .iter()
                    .map(|own| Ok((own.name.clone(), parse_type(&own.ty, zone)?)))
                    .collect::<Result<_>>()?,
            ),
            (Language::JavaScript, Returns::Value(Some(ty))) => {
                let compile = self.lake.extensions().script_compiler;
                let compile = compile.ok_or_else(|| Error::unsupported("this build runs no JavaScript"))?;
                let compiled = compile(&self.lake, name, function, zone, self.monitor.token())?;
                RoutineBody::Compiled(compiled.into(), parse_type(ty, zone)?)
            }
            (Language::JavaScript, _) => {
                return Err(Error::unsupported(
                    "a function in JavaScript gives one value, of a declared type",
                )
                .with_hint("write RETURNS and the type; for rows, return an ARRAY and explode it"));
            }
            (Language::Python, _) => return Err(kept_python(name)),
        };
        function.routine((name, own), zone, body, given)
    }

    pub(super) async fn python_routine(
        &mut self,
        names: (&str, &str),
        function: &Function,
    ) -> Result<Routine> {
        let Returns::Value(Some(ty)) = &function.returns else {
            return Err(Error::unsupported("a function in Python gives one value, of a declared type")
                .with_hint("write RETURNS and the type; for rows, return an ARRAY and explode it"));
        };
        let compile = self.lake.extensions().python_compiler;
        let compile = compile.ok_or_else(|| Error::unsupported("this build runs no Python"))?;
        let compiled = compile(self, names.0, function).await?;
        let body = RoutineBody::Compiled(compiled.into(), parse_type(ty, self.zone())?);
        function.routine(names, self.zone(), body, Given::default())
    }
}

/// A copy would run for every reader and writer, whether or not they may run Python.
pub(super) fn kept_python(name: &str) -> Error {
    Error::unsupported(format!("a mask, policy or check cannot call {name}, which is in Python"))
        .with_hint("write it in SQL or JavaScript")
}
