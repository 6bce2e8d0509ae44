//! What follows `ON`, and the privileges that each kind of object has.

use vatn_base::{ErrorKind, Result};
use vatn_catalog::{Family, Kind, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Privilege, Resource, Syntax, Token, spell};

use crate::directory::PRIVILEGES;

const KINDS: [(&str, Family); 9] = [
    ("DATABASE", Family::Namespace),
    ("SCHEMA", Family::Namespace),
    ("NAMESPACE", Family::Namespace),
    ("TABLE", Family::Relation),
    ("VIEW", Family::Relation),
    ("STORAGE", Family::Storage),
    ("CATALOG", Family::Catalog),
    ("PIPE", Family::Pipe),
    ("VOLUME", Family::Volume),
];

pub(super) enum Target {
    Lake,
    Object(Family, Vec<String>),
}

/// A target that exists.
pub(super) struct Found {
    pub(super) id: ObjectId,
    /// `None` for the lake.
    kind: Option<Kind>,
    /// As in `the table demo.orders`.
    pub(super) described: String,
}

impl Target {
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        syntax.refuse(&[(
            "ALL TABLES",
            "grant on the DATABASE, which covers its tables, present and future",
        )])?;
        if syntax.sees_token(1, &Token::Period) {
            return Ok(Self::Object(Family::Relation, syntax.name()?));
        }
        if syntax.eat_any(&["LAKE", "CATALOG LAKE"]).is_some() {
            return Ok(Self::Lake);
        }
        let family = KINDS.iter().find(|(word, _)| syntax.eat(word)).map(|(_, family)| *family);
        Ok(Self::Object(family.unwrap_or(Family::Relation), syntax.name()?))
    }

    /// Finds the target, to own it or to describe it.
    pub(super) async fn open(&self, session: &mut Session, action: Action) -> Result<Found> {
        let Self::Object(family, name) = self else {
            session.authorize(action, Resource::Lake).await?;
            return Ok(Found { id: ObjectId::ROOT, kind: None, described: "the lake".to_owned() });
        };
        match session.open_object(*family, name, action).await {
            Ok((name, object)) => {
                let described = format!("the {} {name}", object.kind.as_str());
                Ok(Found { id: object.id, kind: Some(object.kind), described })
            }
            Err(e) if e.kind() == ErrorKind::NotFound && *family == Family::Relation => {
                let is_namespace =
                    session.open_object(Family::Namespace, name, Action::Describe).await.is_ok();
                Err(if is_namespace { e.with_hint(format!("write ON DATABASE {}", spell(name))) } else { e })
            }
            Err(e) => Err(e),
        }
    }
}

impl Found {
    /// What `GRANT ALL` gives. The privileges that reach beyond the lake's tables must each be named.
    pub(super) fn all(&self) -> &'static [Privilege] {
        use Privilege::{Alter, Create, Delete, Drop, Insert, Select, Update, Usage};
        match self.kind {
            Some(Kind::Table) => &[Select, Insert, Update, Delete, Alter, Drop],
            Some(Kind::View) => &[Select, Alter, Drop],
            Some(Kind::Storage) => &[Usage],
            Some(Kind::Volume) => &[Privilege::ReadVolume, Privilege::WriteVolume, Alter, Drop],
            Some(Kind::Pipe) => &[Insert, Alter, Drop],
            _ => &[Select, Insert, Update, Delete, Create, Alter, Drop],
        }
    }

    pub(super) fn grantable(&self) -> Vec<Privilege> {
        match self.kind {
            None => PRIVILEGES.into_iter().filter(|privilege| *privilege != Privilege::Usage).collect(),
            Some(Kind::Namespace) => [self.all(), &[Privilege::ReadVolume, Privilege::WriteVolume]].concat(),
            Some(_) => self.all().to_vec(),
        }
    }
}
