//! `EXPORT GRANTS`: what `SHOW GRANTS` lists, as one policy.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, SecondsFormat};
use vatn_base::{Error, Result, quote_name};
use vatn_catalog::Kind;
use vatn_engine::extend::{Running, Statement, Syntax, boxed, parse_name};
use vatn_engine::{Outcome, Session};

use super::document::{
    Clause, Conditions, Document, OnColumns, Principals, Texts, Until, VERSION, action_of,
};
use crate::sql::tables::ShowGrants;

struct Export(ShowGrants);

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    boxed(Export(ShowGrants::clauses(syntax)?))
}

/// The grantee, the resource, when it lapses, and whether it is on some columns alone.
type Group = (String, String, Option<i64>, bool);

impl Statement for Export {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (grants, directory) = (self.0.rows(session).await?, crate::sql::read(session).await?);
            let column = |name| {
                grants.column_by_name(name).ok_or_else(|| Error::internal(format!("grants have no {name}")))
            };
            let texts = |name| column(name).map(|column| column.as_string::<i32>());
            let (grantee, privilege, kind, name) =
                (texts("grantee")?, texts("privilege")?, texts("object_type")?, texts("object_name")?);
            let expiry = column("expires_at")?.as_primitive::<TimestampMicrosecondType>();
            let mut groups = BTreeMap::<Group, BTreeSet<String>>::new();
            for row in 0..grants.num_rows() {
                let resource = match kind.value(row) {
                    "lake" => "lake".to_owned(),
                    "role" => format!("role/{}", quote_name(name.value(row))),
                    kind => format!("{kind}/{}", name.value(row)),
                };
                let (is_on_columns, item) =
                    match privilege.value(row).strip_suffix(')').and_then(|all| all.split_once(" (")) {
                        Some((_, column)) => (true, parse_name(column)?.concat()),
                        None => (false, action_of(privilege.value(row))),
                    };
                let until = expiry.is_valid(row).then(|| expiry.value(row));
                groups
                    .entry((grantee.value(row).to_owned(), resource, until, is_on_columns))
                    .or_default()
                    .insert(item);
            }
            let clause = |((grantee, resource, until, is_on_columns), items): (Group, BTreeSet<String>)| {
                let is_user = directory.named(&grantee).is_some_and(|known| known.kind == Kind::User);
                let (grantee, items) = (Some(Texts(vec![grantee])), Texts(Vec::from_iter(items)));
                let until = until.and_then(DateTime::from_timestamp_micros);
                let conditions = Conditions {
                    until: until
                        .map(|time| Until { time: time.to_rfc3339_opts(SecondsFormat::AutoSi, true) }),
                    columns: is_on_columns.then(|| OnColumns { columns: items.clone() }),
                };
                Clause {
                    sid: None,
                    effect: "Allow".to_owned(),
                    principal: Some(if is_user {
                        Principals { user: grantee, role: None }
                    } else {
                        Principals { user: None, role: grantee }
                    }),
                    action: if is_on_columns { Texts(vec![action_of("SELECT")]) } else { items },
                    resource: Texts(vec![resource]),
                    condition: (is_on_columns || until.is_some()).then_some(conditions),
                }
            };
            let statement: Vec<_> = groups.into_iter().map(clause).collect();
            let json = serde_json::to_string_pretty(&Document {
                version: Some(VERSION.to_owned()),
                id: None,
                statement,
            });
            Outcome::text("policy", json.map_err(|e| Error::internal("cannot write the policy").because(e))?)
        })
    }
}
