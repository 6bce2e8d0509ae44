//! What the lake has under a definition's name.

use std::collections::HashMap;

use futures::TryStreamExt;
use vatn_base::{ErrorKind, Result, fold};
use vatn_catalog::{Family, Kind, Object};
use vatn_engine::extend::{Action, Running, spell};
use vatn_engine::{Outcome, Session};

use super::form::{Form, Look};
use crate::lifecycle::Tiering;

/// The rows of a statement, as text.
pub(super) fn rows<'a>(session: &'a mut Session, sql: &'a str) -> Running<'a, Vec<Vec<String>>> {
    Box::pin(async move {
        let Outcome::Rows(mut batches) = session.execute(sql).await? else { return Ok(Vec::new()) };
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let columns = batch.columns().iter().map(vatn_dialect::to_text).collect::<Result<Vec<_>>>()?;
            let row = |at: usize| columns.iter().map(|column| column.value(at).to_owned()).collect();
            rows.extend((0..batch.num_rows()).map(row));
        }
        Ok(rows)
    })
}

pub(super) fn object<'a>(
    session: &'a mut Session,
    family: Family,
    path: &'a [String],
) -> Running<'a, Option<Object>> {
    Box::pin(async move {
        match session.open_object(family, path, Action::Describe).await {
            Ok((_, object)) => Ok(Some(object)),
            Err(missing) if missing.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    })
}

/// The definition of a table or view, if there is one.
pub(super) async fn relation(session: &mut Session, path: Option<&[String]>) -> Result<Option<String>> {
    let Some(path) = path else { return Ok(None) };
    let Some(object) = object(session, Family::Relation, path).await? else { return Ok(None) };
    let word = if object.kind == Kind::View { "VIEW" } else { "TABLE" };
    Ok(Some(rows(session, &format!("SHOW CREATE {word} {}", spell(path))).await?.concat().concat()))
}

/// A table's tiering rule, as the catalog keeps it.
pub(super) async fn tiering(session: &mut Session, path: &[String]) -> Result<Option<String>> {
    Ok(object(session, Family::Relation, path).await?.and_then(|table| Tiering::text_of(&table).cloned()))
}

/// Reads each kind's list once.
#[derive(Default)]
pub(super) struct Live(HashMap<&'static str, HashMap<String, String>>);

impl Live {
    /// A text that changes whenever the thing's definition does, or `None` if there is no such thing.
    pub(super) async fn of(
        &mut self,
        session: &mut Session,
        form: &Form,
        path: &[String],
    ) -> Result<Option<String>> {
        let Look::Listed(query) = form.look else {
            let Some(family) = form.family else { return Ok(None) };
            let is_view = form.noun == "view";
            let found = object(session, family, path).await?.filter(|it| (it.kind == Kind::View) == is_view);
            let show = format!("SHOW CREATE {} {}", form.words[0], spell(path));
            return Ok(match (found, form.look) {
                (None, _) => None,
                (Some(_), Look::ShowCreate) => Some(rows(session, &show).await?.concat().concat()),
                (Some(_), _) => Some(String::new()),
            });
        };
        let key = |name: &str| fold(&name.replace('`', ""));
        if !self.0.contains_key(form.noun) {
            let all = rows(session, query).await?.into_iter();
            self.0.insert(form.noun, all.map(|row| (key(&row[0]), row[1..].concat())).collect());
        }
        Ok(self.0[form.noun].get(&key(&path.join("."))).cloned())
    }
}
