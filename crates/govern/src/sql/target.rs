//! What follows `ON`, and the privileges that each kind of object has.

use vatn_base::{ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Action, ForeignTarget, Privilege, Resource, Syntax, Token, spell};

use crate::directory::PRIVILEGES;

const KINDS: [(&str, Family); 16] = [
    ("DATABASE", Family::Namespace),
    ("SCHEMA", Family::Namespace),
    ("NAMESPACE", Family::Namespace),
    ("TABLE", Family::Relation),
    ("VIEW", Family::Relation),
    ("STORAGE", Family::Storage),
    ("CATALOG", Family::Catalog),
    ("PIPE", Family::Pipe),
    ("VOLUME", Family::Volume),
    ("JOB GROUP", Family::JobGroup),
    ("JOB", Family::Job),
    ("FUNCTION", Family::Function),
    ("ENDPOINT", Family::Endpoint),
    ("ALERT CHANNEL", Family::AlertChannel),
    ("ALERT", Family::Alert),
    ("SCALING RULE", Family::ScalingRule),
];

pub(crate) enum Target {
    Lake,
    Object(Family, Vec<String>),
}

/// A target that exists.
pub(crate) struct Found {
    pub(crate) id: ObjectId,
    /// `None` for the lake.
    pub(crate) object: Option<Object>,
    /// As in `the table demo.orders`.
    pub(crate) described: String,
    /// Set for a database's schema or table.
    pub(crate) foreign: Option<ForeignTarget>,
}

impl Target {
    pub(crate) fn parse(syntax: &mut Syntax) -> Result<Self> {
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
        // A table may be called `job`.
        let is_name = |syntax: &Syntax, word: &str| {
            ["TO", "FROM"].iter().any(|next| syntax.sees(&format!("{word} {next}")))
        };
        let family = KINDS
            .iter()
            .find(|(word, _)| !is_name(syntax, word) && syntax.eat(word))
            .map(|(_, family)| *family);
        Ok(Self::Object(family.unwrap_or(Family::Relation), syntax.name()?))
    }

    /// The same as [`open`](Self::open), but that it may be in a database. With `as_spelled` it need not exist there.
    pub(crate) async fn open_anywhere(
        &self,
        session: &mut Session,
        action: Action,
        as_spelled: bool,
    ) -> Result<Found> {
        if let Self::Object(family, name) = self
            && let Some(target) = session.foreign_target(*family, name, action, as_spelled).await?
        {
            let (object, described) =
                (target.object.clone(), format!("the {} {}", target.object.kind.as_str(), target.name));
            return Ok(Found { id: object.id, object: Some(object), described, foreign: Some(target) });
        }
        self.open(session, action).await
    }

    /// Finds the target, to own it or to describe it.
    pub(crate) async fn open(&self, session: &mut Session, action: Action) -> Result<Found> {
        let Self::Object(family, name) = self else {
            session.authorize(action, Resource::Lake).await?;
            return Ok(Found {
                id: ObjectId::ROOT,
                object: None,
                described: "the lake".to_owned(),
                foreign: None,
            });
        };
        match session.open_object(*family, name, action).await {
            Ok((name, object)) => {
                let described = format!("the {} {name}", object.kind.as_str());
                Ok(Found { id: object.id, object: Some(object), described, foreign: None })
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
    fn kind(&self) -> Option<Kind> {
        self.object.as_ref().map(|object| object.kind)
    }

    /// What `GRANT ALL` gives. The privileges that reach beyond the lake's tables must each be named.
    pub(crate) fn all(&self) -> &'static [Privilege] {
        use Privilege::{Alter, Create, Delete, Drop, Execute, Insert, Select, Update, Usage};
        match self.kind() {
            _ if self.foreign.is_some() => &[Select, Insert],
            Some(Kind::Table) => &[Select, Insert, Update, Delete, Alter, Drop],
            Some(Kind::View) => &[Select, Alter, Drop],
            Some(Kind::Storage) => &[Usage],
            Some(Kind::Volume) => &[Privilege::ReadVolume, Privilege::WriteVolume, Alter, Drop],
            Some(Kind::Pipe) => &[Insert, Alter, Drop],
            Some(Kind::Job | Kind::Function | Kind::Endpoint) => &[Execute, Alter, Drop],
            Some(Kind::JobGroup | Kind::AlertChannel) => &[Usage, Alter, Drop],
            Some(Kind::Alert | Kind::ScalingRule) => &[Alter, Drop],
            _ => &[Select, Insert, Update, Delete, Create, Alter, Drop],
        }
    }

    pub(crate) fn grantable(&self) -> Vec<Privilege> {
        match self.kind() {
            None => PRIVILEGES.into_iter().filter(|privilege| *privilege != Privilege::Usage).collect(),
            Some(Kind::Namespace) if self.foreign.is_none() => {
                [self.all(), &[Privilege::ReadVolume, Privilege::WriteVolume, Privilege::Execute]].concat()
            }
            Some(_) => self.all().to_vec(),
        }
    }
}
