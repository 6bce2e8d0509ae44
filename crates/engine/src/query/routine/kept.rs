//! The copies of functions that masks, row policies and checks keep.
//!
//! What guards a table may change only by the will of that table's owner. So it never looks a function up again,
//! and whoever replaces or drops one changes nothing of what it hides or refuses.

use serde::{Deserialize, Serialize};
use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_dialect::Given;

use super::definition::kept_python;
use super::{Function, Language, Routines, unusable};
use crate::ddl::view::Inside;
use crate::session::Session;
use crate::session::access::Lookup;
use crate::syntax::{Fragment, Running};

/// Its JSON is part of the lake format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptFunction {
    /// The name by which it is called.
    called: Vec<String>,
    /// Its full name, and the last part of that, when the copy was made.
    name: String,
    own: String,
    id: String,
    function: Function,
    pub(crate) tables: Vec<Lookup>,
    pub(crate) callees: Vec<Self>,
}

impl KeptFunction {
    fn reads_tables(&self) -> bool {
        !self.tables.is_empty() || self.callees.iter().any(Self::reads_tables)
    }
}

impl Session {
    pub(crate) fn keep_functions<'a>(&'a mut self, query: &'a ast::Query) -> Running<'a, Vec<KeptFunction>> {
        Box::pin(async move {
            let mut kept = Vec::new();
            for called in vatn_dialect::calls(&self.state, query) {
                let Some((name, object, function)) = self.callable(&called).await? else { continue };
                if function.language == Language::Python {
                    return Err(kept_python(&name));
                }
                let body = function.as_query()?;
                let inside = Inside::enter(self, &object, function.namespace.clone(), "".into())?;
                let tables = inside.session.lookups_of(&body).await.map_err(|e| unusable(&name, e))?;
                let callees = inside.session.keep_functions(&body).await.map_err(|e| unusable(&name, e))?;
                kept.push(KeptFunction {
                    called,
                    name,
                    own: object.name.clone(),
                    id: object.id.to_string(),
                    function,
                    tables,
                    callees,
                });
            }
            Ok(kept)
        })
    }

    /// Copies of the functions that a check's expression calls.
    pub fn functions_for_check<'a>(&'a mut self, sql: &'a str) -> Running<'a, Vec<KeptFunction>> {
        Box::pin(async move {
            let kept =
                self.keep_functions(&*Fragment::of("SELECT")?.group(&Fragment::of(sql)?).query("")?).await?;
            match kept.iter().find(|function| function.reads_tables()) {
                Some(KeptFunction { name, .. }) => {
                    Err(Error::unsupported(format!("a check cannot call {name}, which reads a table"))
                        .with_hint(
                            "to look in another table, write EXPECT (columns) REFERENCES table (columns)",
                        ))
                }
                None => Ok(kept),
            }
        })
    }

    /// Kept functions that read no table.
    pub(crate) fn plain_routines(&self, kept: &[KeptFunction]) -> Result<Routines> {
        let routine = |kept: &KeptFunction| {
            let given = Given { tables: Vec::new(), routines: self.plain_routines(&kept.callees)? };
            Ok((
                kept.called.clone(),
                self.routine_of((&kept.name, &kept.own), &kept.function, self.zone(), given)?,
            ))
        };
        kept.iter().map(routine).collect()
    }

    /// Kept functions, whose tables are read as a policy's own subqueries are.
    pub(crate) fn kept_routines<'a>(
        &'a mut self,
        all: &'a [KeptFunction],
        author: &'a str,
        zone: &'a str,
    ) -> Running<'a, Routines> {
        Box::pin(async move {
            let mut routines = Vec::new();
            for kept in all {
                let tables = self.lookups(author, &kept.tables).await?;
                let given =
                    Given { tables, routines: self.kept_routines(&kept.callees, author, zone).await? };
                routines.push((
                    kept.called.clone(),
                    self.routine_of((&kept.name, &kept.own), &kept.function, zone, given)?,
                ));
            }
            Ok(routines)
        })
    }
}
