//! An endpoint as the catalog stores it, and its query with values in place.

use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_dialect::{Parameters, assign_array};
use vatn_engine::extend::{Declared, Published, parse_type};
use vatn_engine::{Parameter, Session};

use super::Rate;
use crate::job::NamedSql;

/// The property that holds an [`Endpoint`], as JSON. It is part of the lake format.
const PROPERTY: &str = "endpoint";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// As SQL spells it.
    #[serde(rename = "type")]
    pub ty: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Endpoint {
    pub parameters: Vec<Declared>,
    pub(super) query: String,
    /// Those of the session that made it.
    pub(super) namespace: Vec<String>,
    pub zone: String,
    /// What its query gave when it was made.
    pub columns: Vec<Column>,
    pub page_size: usize,
    pub max_page_size: usize,
    pub rate_limit: Option<Rate>,
}

fn parse_query(sql: &str) -> Result<Box<ast::Query>> {
    vatn_dialect::parser(vatn_dialect::tokenize(sql)?)
        .parse_query()
        .map_err(|e| vatn_dialect::syntax_error(e, sql))
}

/// A query, ready to be planned as an endpoint's.
pub(super) struct Bound {
    sql: String,
    query: Box<ast::Query>,
    parameters: Arc<Parameters>,
}

impl Endpoint {
    pub(super) fn of(object: &Object) -> Result<Self> {
        serde_json::from_str(object.properties.get(PROPERTY).map_or("", String::as_str)).map_err(|e| {
            Error::unsupported(format!("cannot read the endpoint {}", object.name))
                .because(e)
                .with_hint("upgrade vatn, or replace the endpoint")
        })
    }

    pub(super) fn store(&self, object: &mut Object) -> Result<()> {
        let json = serde_json::to_string(self)
            .map_err(|e| Error::internal("cannot store an endpoint").because(e))?;
        object.properties.insert(PROPERTY.to_owned(), json);
        Ok(())
    }

    pub(super) fn named(&self) -> Result<NamedSql> {
        NamedSql::parse(&self.query, &Vec::from_iter(self.parameters.iter().map(|own| own.name.as_str())))
    }

    /// `values` has one for each parameter.
    pub(super) fn bind(&self, values: &[Parameter]) -> Result<Bound> {
        let named = self.named()?;
        let parameters = Arc::new(Parameters::new(&named.bind(values)));
        // Errors point into the text that has the parameters' names.
        Ok(Bound { query: parse_query(named.text())?, sql: self.query.clone(), parameters })
    }

    pub(super) fn published<'a>(
        &'a self,
        object: &'a Object,
        bound: &'a Bound,
        now_ms: i64,
    ) -> Published<'a> {
        let Bound { sql, query, parameters } = bound;
        Published {
            object,
            namespace: &self.namespace,
            zone: &self.zone,
            sql,
            query,
            parameters: parameters.clone(),
            now_ms,
        }
    }

    /// The first of `values` as a column of the parameter's type would store it.
    pub(super) fn typed(&self, parameter: &Declared, values: &ArrayRef) -> Result<Parameter> {
        let (name, ty) = (&parameter.name, &parameter.ty);
        let typed = assign_array(values, name, &parse_type(ty, &self.zone)?).map_err(|e| {
            let cause = e.message().strip_prefix(&format!("column {name}: ")).unwrap_or(e.message());
            Error::invalid(format!("the parameter {name} must be {ty}")).because(cause)
        })?;
        Parameter::from_array(&typed, 0)
    }

    /// A default such as `current_date()` is worked out in the endpoint's zone, and is the same on every page.
    pub(super) async fn default_of(
        &self,
        session: &mut Session,
        object: &Object,
        parameter: &Declared,
        now_ms: i64,
    ) -> Result<Option<Parameter>> {
        let Some(default) = &parameter.default else { return Ok(None) };
        let sql = format!("SELECT ({default})");
        let bound = Bound { query: parse_query(&sql)?, sql, parameters: Arc::default() };
        let rows: Vec<_> = session
            .published_rows(&self.published(object, &bound, now_ms), None)
            .await?
            .try_collect()
            .await?;
        let row = rows
            .iter()
            .find(|batch| batch.num_rows() > 0)
            .ok_or_else(|| Error::internal("a default has no value"))?;
        self.typed(parameter, row.column(0)).map(Some)
    }
}
