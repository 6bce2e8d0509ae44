//! `DROP TABLE`, `DROP VIEW`, and renaming either.

use vatn_base::Error;
use vatn_catalog::{Family, Kind};

use super::view::inspect::is_view;
use crate::procedure::{check_gc_enabled, why_not_owned};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, boxed, spell};
use crate::transaction::is_temporary;

pub(crate) const GRAMMAR: &[Rule] = &[
    ("DROP TABLE", |syntax| {
        boxed(DropRelation {
            kind: Kind::Table,
            if_exists: syntax.eat("IF EXISTS"),
            name: syntax.name()?,
            purge: syntax.eat("PURGE"),
        })
    }),
    ("DROP VIEW", |syntax| {
        boxed(DropRelation {
            kind: Kind::View,
            if_exists: syntax.eat("IF EXISTS"),
            name: syntax.name()?,
            purge: false,
        })
    }),
];

struct DropRelation {
    kind: Kind,
    if_exists: bool,
    name: Vec<String>,
    purge: bool,
}

impl Statement for DropRelation {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let noun = self.kind.as_str();
            if self.if_exists && session.find_relation(&self.name).await?.is_none() {
                session.authorize(Action::Read, Resource::Lake).await?;
                return Ok(Outcome::done(format!("Nothing to do: there is no {noun} {}", spell(&self.name))));
            }
            let (name, object) = session.open_relation(&self.name, self.kind, Action::Drop).await?;
            let external = session.lake.external_location(&object)?;
            if let Some(folder) = external.as_ref().filter(|_| self.purge) {
                return Err(Error::unsupported(format!("cannot purge the table {name}"))
                    .because(format!("it is an external table, and vatn deletes nothing in {folder}"))
                    .with_hint("drop it without PURGE"));
            }
            // Another catalog decides for itself what a purge deletes.
            if self.purge && !is_temporary(&object) && !session.transaction.is_remote(&object) {
                let open = session.open_table(&self.name, Action::Drop).await?;
                let owned =
                    why_not_owned(session, &open).await?.map_or(Ok(()), |reason| Err(Error::denied(reason)));
                owned.and_then(|()| check_gc_enabled(&open.table)).map_err(|e| {
                    e.context(format!("cannot purge the table {name}")).with_hint("drop it without PURGE")
                })?;
            }
            session.transaction.drop_object(&object, self.purge);
            let files = match session.lake.own_paths(&object)? {
                Some(paths) if self.kind == Kind::Table && !self.purge && !is_temporary(&object) => {
                    let folders = external.map_or_else(|| paths.folders(), |folder| vec![folder]);
                    let folders: Vec<_> = folders.iter().map(ToString::to_string).collect();
                    format!("; its files stay in {}", folders.join(" and "))
                }
                _ => String::new(),
            };
            Ok(Outcome::done(format!("Dropped {noun} {name}{files}")))
        })
    }
}

/// Only the catalog changes: the folder keeps its name.
pub(crate) struct Rename {
    pub(crate) kind: Kind,
    pub(crate) from: Vec<String>,
    pub(crate) to: Vec<String>,
}

impl Statement for Rename {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            // As in PostgreSQL, `ALTER TABLE` renames a view too, and tools rely on that.
            let kind = if is_view(session, &self.from).await? { Kind::View } else { self.kind };
            let (old_name, object) = session.open_relation(&self.from, kind, Action::Alter).await?;
            // As in Spark, a bare new name stays in the old namespace.
            let temporary = is_temporary(&object) && self.to.len() == 1;
            let namespace =
                if self.to.len() == 1 && !temporary { session.qualify(&self.from).0 } else { Vec::new() };
            let (mut path, parent, name) =
                session.place_for(&[namespace, self.to.clone()].concat(), temporary).await?;
            Session::check_same_lifetime(&object, parent)?;
            if parent != object.parent {
                // It would inherit the grants and the owner of its new namespace.
                session.authorize(Action::Own, Resource::Object(&object)).await?;
            }
            path.push(name.clone());
            if let Some(other) = session
                .transaction
                .child(parent, Family::Relation, &name)
                .await?
                .filter(|other| other.id != object.id)
            {
                return Err(Error::already_exists(format!(
                    "the {} {} already exists",
                    other.kind.as_str(),
                    spell(&path)
                )));
            }
            session.transaction.update(&object, |object| (object.parent, object.name) = (parent, name));
            Ok(Outcome::done(format!("Renamed {old_name} to {}", spell(&path))))
        })
    }
}
