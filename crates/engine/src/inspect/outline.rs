//! What a lake holds, for the doors whose protocols have their own ways to list it.

use std::sync::{Arc, OnceLock};

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object};
use vatn_table::Field;
use vatn_table::properties::COMMENT;

use crate::ddl::view;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Running, Statement, spell};
use crate::transaction::{CATALOG, is_temporary};

/// The namespaces, tables and views that the user may see, in order of their names.
#[derive(Debug, Default)]
pub struct Outline {
    /// Each with its dotted name.
    pub namespaces: Vec<(String, Object)>,
    pub relations: Vec<RelationOutline>,
    /// The dotted name of the session's namespace.
    pub current: String,
}

#[derive(Debug)]
pub struct RelationOutline {
    /// The dotted name, or `None` for one of the session's temporary tables and views.
    pub namespace: Option<String>,
    pub object: Object,
    /// Empty unless it was asked for and could be read.
    pub definition: Definition,
}

#[derive(Debug, Default)]
pub struct Definition {
    pub columns: Vec<Field>,
    /// Where the columns of the primary key are among `columns`.
    pub key: Vec<usize>,
    pub comment: Option<String>,
    /// A view's query.
    pub sql: Option<String>,
    /// The current snapshot's `total-records` and `total-files-size`, for one who may read the table.
    pub rows: Option<i64>,
    pub bytes: Option<i64>,
}

type Wanted<'a> = &'a (dyn Fn(&Object) -> bool + Send + Sync);

struct Survey<'a> {
    wanted: Wanted<'a>,
    outline: OnceLock<Outline>,
}

impl Session {
    /// Lists the lake, and reads the definition of each table and view that is `wanted`.
    pub fn outline<'a>(&'a mut self, wanted: Wanted<'a>) -> Running<'a, Outline> {
        Box::pin(async move {
            let survey = Survey { wanted, outline: OnceLock::new() };
            let entry = self.audit(vatn_catalog::AuditEvent::CATALOG, "LIST CATALOG", "");
            let ran = self.run_unlisted(&survey, Arc::default()).await;
            entry.end(&ran);
            ran?;
            survey.outline.into_inner().ok_or_else(|| Error::internal("the lake was not listed"))
        })
    }
}

impl Statement for Survey<'_> {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let listing = session.visible().await?;
            let namespaces = listing.of(Family::Namespace).map(|(path, it)| (path.join("."), it.clone()));
            let (namespaces, mut relations) = (namespaces.collect(), Vec::new());
            for (path, object) in listing.of(Family::Relation) {
                let namespace = (!is_temporary(object)).then(|| path[..path.len() - 1].join("."));
                let mut found = Definition::default();
                if (self.wanted)(object) {
                    // The name must lead into the lake whichever catalog is current.
                    let name =
                        [namespace.iter().map(|_| CATALOG.to_owned()).collect(), path.clone()].concat();
                    // One table that cannot be read must not hide the others.
                    match definition(session, &name, object).await {
                        Ok(definition) => found = definition,
                        Err(error) => session.warn(format!("cannot describe {}: {error}", spell(path))),
                    }
                }
                relations.push(RelationOutline { namespace, object: object.clone(), definition: found });
            }
            self.outline.get_or_init(|| Outline {
                namespaces,
                relations,
                current: session.namespace.join("."),
            });
            Ok(Outcome::done(""))
        })
    }
}

async fn definition(session: &mut Session, name: &[String], object: &Object) -> Result<Definition> {
    if object.kind == Kind::View {
        let metadata = session.open_view(name, Action::Describe).await?.metadata;
        return Ok(Definition {
            columns: view::inspect::columns(session, name).await?,
            comment: metadata.properties.get(COMMENT).cloned(),
            sql: metadata.definition().ok().map(|definition| definition.sql),
            ..Definition::default()
        });
    }
    session.authorize(Action::Describe, Resource::Object(object)).await?;
    let may_read = session.may(Action::Read, Resource::Object(object)).await?;
    let metadata = session.transaction.table(object).await?.metadata;
    let schema = metadata.schema();
    let total = |key: &str| match metadata.head(vatn_table::MAIN) {
        _ if !may_read => None,
        Some(id) => metadata.snapshot(id).ok()?.summary.get(key)?.parse().ok(),
        None => Some(0),
    };
    let position = |id| schema.fields.iter().position(|field| field.id == id);
    Ok(Definition {
        columns: schema.fields.clone(),
        // A key with a nested field in it is no key of the columns alone.
        key: schema
            .identifier_field_ids
            .iter()
            .copied()
            .map(position)
            .collect::<Option<_>>()
            .unwrap_or_default(),
        comment: metadata.properties.get(COMMENT).cloned(),
        sql: None,
        rows: total("total-records"),
        bytes: total("total-files-size"),
    })
}
