//! `CREATE`, `ALTER`, `DROP` and `SHOW` of storages and catalogs, which differ only in their options and checks.

use vatn_base::{Error, Result, quote_name};
use vatn_catalog::{Kind, Object, ObjectId};

use super::{catalog, check_name, storage};
use crate::remote::catalog::Type;
use crate::remote::options::Form;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE STORAGE", |syntax| create(Kind::Storage, syntax)),
    ("ALTER STORAGE", |syntax| alter(Kind::Storage, syntax)),
    ("DROP STORAGE", |syntax| drop_one(Kind::Storage, syntax)),
    ("SHOW CREATE STORAGE", |syntax| boxed(ShowCreate(Kind::Storage, syntax.word()?))),
    ("SHOW STORAGES", |_| boxed(storage::Show)),
    ("CREATE CATALOG", |syntax| create(Kind::Catalog, syntax)),
    ("TEST CREATE CATALOG", |syntax| boxed(Test(definition(Kind::Catalog, syntax)?))),
    ("ALTER CATALOG", |syntax| alter(Kind::Catalog, syntax)),
    ("DROP CATALOG", |syntax| drop_one(Kind::Catalog, syntax)),
    ("SHOW CREATE CATALOG", |syntax| boxed(ShowCreate(Kind::Catalog, syntax.word()?))),
];

pub(super) type Options = Vec<(String, String)>;

fn form(session: &Session, object: &Object) -> Result<Form> {
    match object.kind {
        Kind::Storage => Ok(crate::remote::storage::FORM),
        _ => Type::of_catalog(&session.lake, object).map(Type::form),
    }
}

fn create(kind: Kind, syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    boxed(definition(kind, syntax)?)
}

fn definition(kind: Kind, syntax: &mut Syntax) -> Result<Create> {
    let (if_not_exists, name, mut options) = (syntax.eat("IF NOT EXISTS"), syntax.word()?, Options::new());
    let clauses = ["WITH PROPERTIES", "WITH", "OPTIONS", "PROPERTIES", "LOCATION", "URL", "USING", "COMMENT"];
    while let Some(clause) = syntax.eat_any(&clauses) {
        match clause {
            "USING" => options.push(("type".to_owned(), syntax.property_word()?)),
            "LOCATION" | "URL" | "COMMENT" => options.push((clause.to_lowercase(), syntax.text()?)),
            _ => options.extend(syntax.properties()?),
        }
    }
    if options.is_empty() {
        return Err(syntax.expected("WITH and options in parentheses"));
    }
    Ok(Create { kind, name, if_not_exists, options })
}

fn alter(kind: Kind, syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let mut alter = Alter { kind, name: syntax.word()?, set: Vec::new(), unset: Vec::new() };
    syntax.refuse(&[("RENAME", "drop it, and create it under the other name")])?;
    while let Some(clause) = syntax.eat_any(&["SET", "WITH", "UNSET", "RESET"]) {
        syntax.eat_any(&["PROPERTIES", "OPTIONS"]);
        match clause {
            "SET" | "WITH" => alter.set.extend(syntax.properties()?),
            _ => alter.unset.extend(syntax.parenthesized(Syntax::property_word)?),
        }
    }
    if alter.set.is_empty() && alter.unset.is_empty() {
        return Err(syntax.expected("SET or UNSET, and options in parentheses"));
    }
    boxed(alter)
}

fn drop_one(kind: Kind, syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    boxed(DropOne { kind, if_exists: syntax.eat("IF EXISTS"), name: syntax.word()? })
}

fn title(kind: Kind, name: &str) -> String {
    format!("{} {}", kind.as_str(), quote_name(name))
}

impl Session {
    async fn open_attached(&mut self, kind: Kind, name: &str, action: Action) -> Result<Object> {
        // `ALTER` and `DROP` on a catalog are about its tables.
        let action = if kind == Kind::Catalog && action != Action::Describe { Action::Own } else { action };
        Ok(self.open_object(kind.family(), &[name.to_owned()], action).await?.1)
    }

    /// The storages or catalogs that the principal may see, in order of name.
    pub(crate) async fn attached(&mut self, kind: Kind) -> Result<Vec<Object>> {
        let mut seen = Vec::new();
        for object in self.transaction.of_family(kind.family()).await? {
            if self.may(Action::Describe, Resource::Object(&object)).await? {
                seen.push(object);
            }
        }
        seen.sort_by_cached_key(|object| vatn_base::fold(&object.name));
        Ok(seen)
    }

    async fn set_options(
        &mut self,
        form: &Form,
        object: &mut Object,
        set: &Options,
        unset: &[String],
    ) -> Result<()> {
        if form.reads_variables(set) && !self.is_administrator().await? {
            return Err(Error::denied(
                "only an administrator may take a secret from an environment variable",
            )
            .with_hint("give the secret itself, which is stored encrypted"));
        }
        form.apply(&self.lake, object, set, unset)
    }
}

struct Create {
    kind: Kind,
    name: String,
    if_not_exists: bool,
    options: Options,
}

impl Create {
    async fn define(&self, session: &mut Session) -> Result<Object> {
        let object = self.checked(session).await?;
        if self.kind == Kind::Catalog {
            catalog::greet(session, &object).await?;
        }
        Ok(object)
    }

    async fn checked(&self, session: &mut Session) -> Result<Object> {
        check_name(&self.name)?;
        let (id, owner) = (ObjectId(session.lake.ambient().uuid()), session.owner().await?);
        let mut object = Object::new(id, self.kind, ObjectId::ROOT, &self.name, &owner);
        if self.kind == Kind::Storage {
            session.set_options(&crate::remote::storage::FORM, &mut object, &self.options, &[]).await?;
            storage::admit(session, &mut object).await?;
        } else {
            let (kind, options) = catalog::screen(session, &self.name, &self.options).await?;
            let options = catalog::with_password_apart(kind, &options)?;
            session.set_options(&kind.form(), &mut object, &options, &[]).await?;
            catalog::admit(session, &mut object, true).await?;
        }
        Ok(object)
    }
}

impl Statement for Create {
    fn rehearse<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let action =
                if self.kind == Kind::Storage { Action::CreateStorage } else { Action::CreateCatalog };
            session.authorize(action, Resource::Lake).await?;
            self.define(session).await.map(drop)
        })
    }

    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let action =
                if self.kind == Kind::Storage { Action::CreateStorage } else { Action::CreateCatalog };
            session.authorize(action, Resource::Lake).await?;
            let title = title(self.kind, &self.name);
            session.refuse_in_transaction(&format!("creating the {title}"))?;
            if session.transaction.child(ObjectId::ROOT, self.kind.family(), &self.name).await?.is_some() {
                return match self.if_not_exists {
                    true => Ok(Outcome::done(format!("Nothing to do: the {title} already exists"))),
                    false => Err(Error::already_exists(format!("the {title} already exists"))
                        .with_hint("add IF NOT EXISTS")),
                };
            }
            let object =
                self.define(session).await.map_err(|e| e.context(format!("cannot create the {title}")))?;
            session.transaction.create(&object, None);
            Ok(Outcome::done(format!("Created {title}")))
        })
    }
}

/// Connects as the catalog would, and keeps nothing.
struct Test(Create);

impl Statement for Test {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::CreateCatalog, Resource::Lake).await?;
            let title = title(Kind::Catalog, &self.0.name);
            let failed = |e: Error| e.context(format!("the {title} would not work"));
            let object = self.0.checked(session).await.map_err(failed)?;
            let client = crate::remote::catalog::client(&session.lake, &object).map_err(failed)?;
            client.greet().await.map_err(failed)?;
            Ok(Outcome::done(format!("The {title} answers. Nothing was created")))
        })
    }
}

struct Alter {
    kind: Kind,
    name: String,
    set: Options,
    unset: Vec<String>,
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let old = session.open_attached(self.kind, &self.name, Action::Alter).await?;
            let (title, mut new) = (title(self.kind, &old.name), old.clone());
            session.refuse_in_transaction(&format!("altering the {title}"))?;
            let altered = async {
                let set = match self.kind {
                    Kind::Storage => self.set.clone(),
                    _ => catalog::with_password_apart(Type::of_catalog(&session.lake, &old)?, &self.set)?,
                };
                session.set_options(&form(session, &old)?, &mut new, &set, &self.unset).await?;
                match self.kind {
                    Kind::Storage => storage::check_options(session, &new).await,
                    _ => {
                        catalog::admit(session, &mut new, false).await?;
                        catalog::greet(session, &new).await
                    }
                }
            };
            altered.await.map_err(|e| e.context(format!("cannot alter the {title}")))?;
            session.transaction.update(&old, |object| object.properties = new.properties);
            Ok(Outcome::done(format!("Altered {title}")))
        })
    }
}

struct DropOne {
    kind: Kind,
    name: String,
    if_exists: bool,
}

impl Statement for DropOne {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let title = title(self.kind, &self.name);
            session.authorize(Action::Read, Resource::Lake).await?;
            if self.if_exists
                && session.transaction.child(ObjectId::ROOT, self.kind.family(), &self.name).await?.is_none()
            {
                return Ok(Outcome::done(format!("Nothing to do: there is no {title}")));
            }
            let object = session.open_attached(self.kind, &self.name, Action::Drop).await?;
            session.refuse_in_transaction(&format!("dropping the {title}"))?;
            if self.kind == Kind::Storage {
                storage::release(session, &object)
                    .await
                    .map_err(|e| e.context(format!("cannot drop the {title}")))?;
            }
            session.lake.catalogs().forget(object.id);
            session.transaction.drop_object(&object, false);
            Ok(Outcome::done(format!("Dropped {title}")))
        })
    }
}

struct ShowCreate(Kind, String);

impl Statement for ShowCreate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let object = session.open_attached(self.0, &self.1, Action::Describe).await?;
            Outcome::text("create_statement", form(session, &object)?.create_statement(&object))
        })
    }
}
