//! `CREATE DATABASE`, `DROP DATABASE`, `ALTER DATABASE` and `USE`. `SCHEMA` and `NAMESPACE` mean the same.

use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_table::properties::COMMENT;

use super::location::LOCATION;
use super::{catalog, check_name};
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed, spell};
use crate::transaction::{CATALOG, RESERVED_NAMESPACES, Start};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE DATABASE", Create::parse),
    ("CREATE SCHEMA", Create::parse),
    ("CREATE NAMESPACE", Create::parse),
    ("DROP DATABASE", DropNamespace::parse),
    ("DROP SCHEMA", DropNamespace::parse),
    ("DROP NAMESPACE", DropNamespace::parse),
    ("ALTER DATABASE", Alter::parse),
    ("ALTER SCHEMA", Alter::parse),
    ("ALTER NAMESPACE", Alter::parse),
    ("USE", |syntax| {
        let mut name = syntax.name()?;
        if !syntax.at_end()
            && ["database", "schema", "namespace", "catalog"]
                .iter()
                .any(|word| same_name(word, &name.join(".")))
        {
            name = syntax.name()?;
        }
        boxed(Use(name))
    }),
];

impl Session {
    pub(crate) async fn check_namespace_name(&mut self, parent: ObjectId, name: &str) -> Result<()> {
        if parent == ObjectId::ROOT && RESERVED_NAMESPACES.iter().any(|reserved| same_name(reserved, name)) {
            return Err(Error::invalid(format!("the name {name} is reserved"))
                .with_hint(format!("no namespace may be called {}", RESERVED_NAMESPACES.join(", "))));
        }
        if parent == ObjectId::ROOT && self.transaction.child(parent, Family::Catalog, name).await?.is_some()
        {
            return Err(Error::already_exists(format!("a catalog is called {name}"))
                .with_hint("no namespace may share a catalog's name"));
        }
        check_name(name)
    }

    /// The namespace, made along with any missing parent if it does not exist.
    pub(crate) async fn ensure_namespace(&mut self, name: &[String]) -> Result<Object> {
        self.create_namespace(name, &[]).await
    }

    /// The same, with these properties if it is new.
    async fn create_namespace(&mut self, name: &[String], properties: &[(String, String)]) -> Result<Object> {
        let Start { namespace: mut found, parts, .. } = self.start_of(name).await?;
        for (part, depth) in parts.iter().zip(1..) {
            let parent = found.as_ref().map_or(ObjectId::ROOT, |parent| parent.id);
            let child = match self.transaction.child(parent, Family::Namespace, part).await? {
                Some(child) => child,
                None => {
                    let properties = if depth == parts.len() { properties } else { &[] };
                    self.add_namespace(found.as_ref(), part, properties).await?
                }
            };
            self.transaction.learnt.namespaces.insert(child.id, child.clone());
            found = Some(child);
        }
        found.ok_or_else(|| Error::invalid("a namespace's name is missing"))
    }

    async fn add_namespace(
        &mut self,
        parent: Option<&Object>,
        name: &str,
        properties: &[(String, String)],
    ) -> Result<Object> {
        let parent_id = parent.map_or(ObjectId::ROOT, |parent| parent.id);
        self.check_namespace_name(parent_id, name).await?;
        self.authorize(Action::Create, parent.map_or(Resource::Lake, Resource::Object)).await?;
        if let Some(remote) = parent.and_then(|parent| self.transaction.remote(parent)) {
            self.authorize_remote_properties(properties).await?;
            return self
                .transaction
                .create_remote_namespace(&remote, name, properties.iter().cloned().collect())
                .await;
        }
        let id = ObjectId(self.lake.ambient().uuid());
        let namespace = Object::new(id, Kind::Namespace, parent_id, name, &self.owner().await?);
        self.transaction.create(&namespace, None);
        self.set_namespace_properties(&namespace, properties, &[]).await.map(|()| namespace)
    }

    /// Refuses a catalog's name where a namespace's belongs.
    fn refuse_catalog(&self, namespace: &Object) -> Result<()> {
        if namespace.parent == ObjectId::ROOT && self.transaction.is_remote(namespace) {
            return Err(Error::invalid(format!("{} is a catalog, not a namespace", namespace.name))
                .with_hint("no namespace may share a catalog's name"));
        }
        Ok(())
    }
}

struct Create {
    name: Vec<String>,
    if_not_exists: bool,
    properties: Vec<(String, String)>,
}

impl Create {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let mut create =
            Self { if_not_exists: syntax.eat("IF NOT EXISTS"), name: syntax.name()?, properties: Vec::new() };
        let clauses = ["COMMENT", "LOCATION", "WITH DBPROPERTIES", "WITH PROPERTIES", "WITH"];
        while let Some(clause) = syntax.eat_any(&clauses) {
            create.properties.extend(match clause {
                "COMMENT" => vec![(COMMENT.to_owned(), syntax.text()?)],
                "LOCATION" => vec![(LOCATION.to_owned(), syntax.text()?)],
                _ => syntax.properties()?,
            });
        }
        boxed(create)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if let Some((path, namespace)) = session.find_namespace(&self.name).await? {
                session.authorize(Action::Read, Resource::Object(&namespace)).await?;
                session.refuse_catalog(&namespace)?;
                let exists = format!("the namespace {} already exists", spell(&path));
                return if self.if_not_exists {
                    Ok(Outcome::done(format!("Nothing to do: {exists}")))
                } else {
                    Err(Error::already_exists(exists).with_hint("add IF NOT EXISTS"))
                };
            }
            session.create_namespace(&self.name, &self.properties).await?;
            Ok(Outcome::done(format!("Created namespace {}", spell(Session::in_lake(&self.name)))))
        })
    }
}

struct DropNamespace {
    name: Vec<String>,
    if_exists: bool,
    cascade: bool,
}

impl DropNamespace {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        boxed(Self {
            if_exists: syntax.eat("IF EXISTS"),
            name: syntax.name()?,
            cascade: syntax.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE"),
        })
    }
}

pub(crate) fn refuse_default(namespace: &Object, verb: &str) -> Result<()> {
    if namespace.id == Object::default_namespace().id {
        return Err(Error::invalid(format!("the namespace default cannot be {verb}"))
            .because("every session starts in it"));
    }
    Ok(())
}

impl Statement for DropNamespace {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if self.if_exists && session.find_namespace(&self.name).await?.is_none() {
                session.authorize(Action::Read, Resource::Lake).await?;
                return Ok(Outcome::done(format!(
                    "Nothing to do: there is no namespace {}",
                    spell(&self.name)
                )));
            }
            let (path, namespace) = session.open_namespace(&self.name, Action::Drop).await?;
            refuse_default(&namespace, "dropped")?;
            session.refuse_catalog(&namespace)?;
            let done = Outcome::done(format!("Dropped namespace {}", spell(&path)));
            if let Some(remote) = session.transaction.remote(&namespace) {
                let dropped = catalog::drop_namespace(remote, self.cascade).await;
                return dropped
                    .map(|()| done)
                    .map_err(|e| e.context(format!("cannot drop the namespace {}", spell(&path))));
            }
            for (inner, object) in session.transaction.list().await?.under(&path) {
                if !self.cascade {
                    return Err(Error::invalid(format!("the namespace {} is not empty", spell(&path)))
                        .because(format!("it holds {}", spell(inner)))
                        .with_hint("add CASCADE to drop all that it holds; tables' files are kept"));
                }
                session.authorize(Action::Drop, Resource::Object(object)).await?;
                session.transaction.drop_object(object, false);
            }
            session.transaction.drop_object(&namespace, false);
            Ok(done)
        })
    }
}

struct Alter(Vec<String>, Alteration);

enum Alteration {
    Rename(String),
    Set(Vec<(String, String)>),
    Unset(Vec<String>),
}

impl Alter {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        let alteration = match syntax.eat_any(&[
            "RENAME TO",
            "SET LOCATION",
            "SET DBPROPERTIES",
            "SET PROPERTIES",
            "UNSET DBPROPERTIES",
            "UNSET PROPERTIES",
        ]) {
            Some("RENAME TO") => Alteration::Rename(syntax.word()?),
            Some("SET LOCATION") => Alteration::Set(vec![(LOCATION.to_owned(), syntax.text()?)]),
            Some(words) if words.starts_with("SET") => Alteration::Set(syntax.properties()?),
            Some(_) => Alteration::Unset(syntax.parenthesized(Syntax::property_word)?),
            None => {
                return Err(syntax.expected("RENAME TO, SET LOCATION, SET PROPERTIES or UNSET PROPERTIES"));
            }
        };
        boxed(Self(name, alteration))
    }
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (path, namespace) = session.open_namespace(&self.0, Action::Alter).await?;
            session.refuse_catalog(&namespace)?;
            match &self.1 {
                Alteration::Rename(name) => rename(session, &namespace, name).await?,
                Alteration::Set(properties) => change(session, &namespace, properties, &[]).await?,
                Alteration::Unset(names) => change(session, &namespace, &[], names).await?,
            }
            Ok(Outcome::done(format!("Altered namespace {}", spell(&path))))
        })
    }
}

async fn rename(session: &mut Session, namespace: &Object, name: &str) -> Result<()> {
    refuse_default(namespace, "renamed")?;
    session.transaction.refuse_remote(namespace, "renaming a namespace")?;
    session.check_namespace_name(namespace.parent, name).await?;
    let other = session.transaction.child(namespace.parent, Family::Namespace, name).await?;
    if other.is_some_and(|other| other.id != namespace.id) {
        return Err(Error::already_exists(format!("the namespace {name} already exists")));
    }
    session.transaction.update(namespace, |namespace| name.clone_into(&mut namespace.name));
    Ok(())
}

async fn change(
    session: &mut Session,
    namespace: &Object,
    set: &[(String, String)],
    unset: &[String],
) -> Result<()> {
    let Some(remote) = session.transaction.remote(namespace) else {
        return session.set_namespace_properties(namespace, set, unset).await;
    };
    session.authorize_remote_properties(set).await?;
    remote.tables()?.alter_namespace(&remote.path, set.iter().cloned().collect(), unset.to_vec()).await
}

struct Use(Vec<String>);

impl Statement for Use {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let name = if same_name(&self.0.join("."), CATALOG) {
                vec![CATALOG.to_owned(), Object::default_namespace().name]
            } else {
                self.0.clone()
            };
            let (path, namespace) = session.open_namespace(&name, Action::Read).await?;
            session.use_namespace(&path, &namespace);
            Ok(Outcome::done(format!("Using {}", session.namespace())))
        })
    }
}
