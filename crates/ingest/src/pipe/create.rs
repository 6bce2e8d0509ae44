//! `CREATE PIPE`, and the checks that every new definition passes.

use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result, quote_name};
use vatn_catalog::{CommitNumber, Family, Kind, Move, Object, ObjectId};
use vatn_engine::extend::{
    Action, Resource, Running, Statement, Syntax, boxed, check_name, parse_name, spell,
};
use vatn_engine::intake::Intake;
use vatn_engine::{Outcome, Session};

use super::definition::{BINDING, PausedBy, binding_of, connector, store_name, stored};
use super::options::{self, Options};
use super::{Connector, Direction, Feed, Landing, Pipe, mirror, recover, statements, table};
use crate::rejects;

struct Create {
    name: String,
    or_replace: bool,
    if_not_exists: bool,
    connector: &'static dyn Connector,
    table: Vec<String>,
    /// The table whose changes fill it.
    source: Option<Vec<String>>,
    options: Options,
    transform: Option<String>,
}

pub(super) fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
    boxed(definition(syntax, or_replace)?)
}

pub(super) fn parse_test(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    boxed(Test(definition(syntax, false)?))
}

fn definition(syntax: &mut Syntax, or_replace: bool) -> Result<Create> {
    if or_replace && syntax.sees("IF NOT EXISTS") {
        return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
    }
    let (if_not_exists, name) = (syntax.eat("IF NOT EXISTS"), statements::name(syntax)?);
    syntax.expect("INTO")?;
    let is_table = syntax.eat("TABLE");
    let into = syntax.name()?;
    syntax.expect("FROM")?;
    let is_outside =
        !is_table && crate::CONNECTORS.iter().any(|one| one.word().eq_ignore_ascii_case(&into.join(".")));
    let mut source = None;
    let (connector, table) = match syntax.eat("TABLE") {
        true if !is_outside => {
            source = Some(syntax.name()?);
            (connector(table::WORD, false)?, into)
        }
        true => (connector(&into.join("."), true)?, syntax.name()?),
        false => (connector(&syntax.word()?, false)?, into),
    };
    let mut options = Options::new();
    if connector.direction() == Direction::Mirrors {
        if syntax.at_end() || syntax.sees("WITH") {
            return Err(syntax.expected("the catalog's name"));
        }
        options.push((mirror::CATALOG.to_owned(), syntax.word()?));
    }
    while let Some(clause) = syntax.eat_any(&["WITH", "OPTIONS", "COMMENT"]) {
        match clause {
            "COMMENT" => options.push(("comment".to_owned(), syntax.text()?)),
            _ => options.extend(syntax.properties()?),
        }
    }
    let transform = if syntax.eat("AS") { Some(transform(syntax)?) } else { None };
    Ok(Create { name, or_replace, if_not_exists, connector, table, source, options, transform })
}

pub(super) fn transform(syntax: &mut Syntax) -> Result<String> {
    let text = syntax.remaining_text();
    syntax.query().map(|_| text)
}

/// Whether a table is there, and other sessions see it as this one does, which in a rehearsal they may not.
async fn is_as_committed(session: &mut Session, found: Option<Object>) -> Result<bool> {
    let Some(object) = found.filter(|object| object.pointer.is_some()) else { return Ok(false) };
    let committed = session.lake().load_table(&object).await?;
    Ok(session.table_of(&object).await?.metadata == committed.metadata)
}

/// Checks a definition with its owner's rights, and stores its options as the source spells them.
pub(super) fn check<'a>(
    session: &'a mut Session,
    object: &'a mut Object,
    table: Vec<String>,
) -> Running<'a, Feed> {
    Box::pin(async move {
        if let Some(name) = options::value(object, "rejects_table").and_then(|text| parse_name(text).ok()) {
            options::set_value(object, "rejects_table", spell(&session.name_in_full(&name)));
        }
        let mut pipe = Pipe::define(object.clone())?;
        pipe.destination.table = table;
        if pipe.mirrors() {
            mirror::bind(&session.lake().clone(), &mut pipe).await?;
        }
        let (pipe, lake) = (Arc::new(pipe), session.lake().clone());
        if pipe.publishes() && pipe.destination.transform.is_some() {
            return Err(Error::unsupported("a query in a pipe that publishes a table is not supported")
                .with_hint("publish a table that holds the query's rows"));
        }
        let (_, mut feed) = Landing::prepare(&lake, pipe.clone()).await?;
        let (owner, table) = (feed.session(), &pipe.destination.table);
        owner.start_work()?;
        let (mut is_seen, mut can_check) = (true, true);
        if session.in_transaction() {
            let found = session.find_table(table, Action::Describe).await?;
            is_seen = is_as_committed(session, found).await?;
            let source =
                options::value(object, table::SOURCE_ID).and_then(|id| id.parse().ok()).map(ObjectId);
            if let Some(id) = source {
                let found = session.object_by_id(id).await?;
                can_check = is_seen && is_as_committed(session, found).await?;
            }
        }
        if is_seen && pipe.publishes() {
            owner.open_object(Family::Relation, table, Action::Read).await?;
        } else if is_seen && pipe.fills_table() {
            Intake::new(pipe.destination.clone())?.check(owner).await?;
            if pipe.policy.quarantines {
                // Only to learn that the owner could. The caller's commit makes it.
                rejects::ensure_table(owner, &pipe.rejects_table(), table).await?;
            }
        }
        owner.undo_work().await;
        if can_check {
            pipe.connector.check(&mut feed).await?;
        }
        std::mem::take(&mut feed.shared.lock().warnings)
            .into_iter()
            .for_each(|warning| session.warn(warning));
        options::respell(pipe.connector, object, &feed.options);
        if pipe.policy.quarantines && !pipe.publishes() && session.owner().await? == object.owner {
            rejects::ensure_table(session, &pipe.rejects_table(), table).await?;
        }
        Ok(feed)
    })
}

impl Create {
    /// Gives a bare object its properties, and what it keeps of the pipe that it stands in for.
    async fn define(
        &self,
        session: &mut Session,
        mut object: Object,
        table: &[String],
        old: Option<&Object>,
    ) -> Result<(Object, Feed)> {
        object.properties.insert(stored::SOURCE.to_owned(), self.connector.word().to_owned());
        if self.connector.direction() == Direction::Publishes {
            object.properties.insert(stored::PUBLISHES.to_owned(), "true".to_owned());
        }
        object.properties.extend(self.transform.clone().map(|sql| (stored::TRANSFORM.to_owned(), sql)));
        store_name(&mut object, stored::TABLE, table);
        store_name(&mut object, stored::REJECTS, &rejects::beside(table));
        store_name(&mut object, stored::NAMESPACE, session.namespace_parts());
        old.into_iter().for_each(|old| inherit(old, &mut object));
        let mut given = self.options.clone();
        if let Some(source) = &self.source {
            given.push((table::SOURCE_ID.to_owned(), table::find(session, source).await?.id.to_string()));
        }
        options::apply(session, self.connector, &mut object, &given, &[]).await?;
        let feed = check(session, &mut object, table.to_vec()).await?;
        Ok((object, feed))
    }

    /// Makes the checks of a new pipe, which may stage its rejects table.
    async fn draft(&self, session: &mut Session) -> Result<Feed> {
        check_name(&self.name)?;
        let (id, owner) = (ObjectId(session.lake().ambient().uuid()), session.owner().await?);
        let bare = Object::new(id, Kind::Pipe, ObjectId::ROOT, &self.name, &owner);
        let (table, _) = self.target(session).await?;
        Ok(Box::pin(self.define(session, bare, &table, None)).await?.1)
    }

    /// The full name of its table, and the table if there is one. For a mirror it is a namespace's name.
    async fn target(&self, session: &mut Session) -> Result<(Vec<String>, Option<Object>)> {
        if self.connector.direction() == Direction::Mirrors {
            let mut name = session.name_in_full(&[self.table.as_slice(), &[String::new()]].concat());
            name.pop();
            return Ok((name, None));
        }
        let name = session.name_in_full(&self.table);
        // A temporary table would hide the one that the pipe fills.
        let found = match session.open_object(Family::Relation, &self.table, Action::Describe).await {
            Ok(_) => session.find_table(&name, Action::Describe).await?,
            Err(missing) if missing.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        Ok((name, found))
    }

    /// Stages the pipe, and tells whether it goes on from where the old one stood.
    async fn stage(&self, session: &mut Session, old: Option<Object>) -> Result<bool> {
        check_name(&self.name)?;
        let (lake, (table, found)) = (session.lake().clone(), self.target(session).await?);
        let old = match old {
            Some(old) => Some(Pipe::load(&lake, old).await?),
            None => None,
        };
        let is_same_table = |old: &Pipe| {
            let folded = |name: &[String]| name.iter().map(|part| vatn_base::fold(part)).collect::<Vec<_>>();
            folded(&old.destination.table) == folded(&table)
        };
        let is_same_kind = |old: &Pipe| {
            (old.connector.word(), old.connector.direction())
                == (self.connector.word(), self.connector.direction())
        };
        let (id, owner) = (ObjectId(lake.ambient().uuid()), session.owner().await?);
        let bare = Object::new(id, Kind::Pipe, ObjectId::ROOT, &self.name, &owner);
        if let Some(old) = old.as_ref().filter(|old| is_same_kind(old) && is_same_table(old)) {
            let is_orphan = old.session(&lake).await.is_err_and(|error| error.kind() == ErrorKind::Denied);
            let same = Object { properties: Default::default(), ..old.object.clone() };
            let object = if is_orphan { bare.clone() } else { same };
            let (object, _) = self.define(session, object, &table, Some(&old.object)).await?;
            if options::moved(self.connector, &old.object, &object).is_none() {
                session.rely_on(&old.object);
                match is_orphan {
                    true => take_over(session, &old.object, &object).await?,
                    false => session.stage_properties(&old.object, object.properties),
                }
                return Ok(true);
            }
        }
        let (object, mut feed) = self.define(session, bare, &table, None).await?;
        if let Some(old) = &old {
            mirror::release(session, &old.object, false).await?;
            session.stage_drop(&old.object);
        }
        let mut positions = self.connector.start(&mut feed, None).await?;
        positions.insert(recover::BORN.to_owned(), String::new());
        if self.connector.direction() == Direction::Pulls {
            positions.insert(recover::RESTARTED.to_owned(), String::new());
        }
        positions.extend(found.as_ref().map(|table| (BINDING.to_owned(), binding_of(table))));
        for (key, value) in positions {
            session.stage_move(Move { owner: object.id, key, old: None, new: Some(value), expires_ms: None });
        }
        session.stage_create(&object);
        Ok(false)
    }
}

/// An object's owner never changes, so a new one takes the positions of a pipe whose owner is gone. That one
/// cannot be moving them.
async fn take_over(session: &mut Session, old: &Object, new: &Object) -> Result<()> {
    let lake = session.lake().clone();
    for position in lake.create_catalog().await?.positions(CommitNumber::LATEST, old.id).await? {
        let value = match position.key.as_str() {
            recover::BORN => old.id.to_string(),
            recover::RESTARTED => recover::restarted_at(&position).0.to_string(),
            _ => position.value.clone(),
        };
        let (key, expires_ms) = (position.key, position.expires_ms);
        session.stage_move(Move { owner: new.id, key, old: None, new: Some(value), expires_ms });
    }
    session.stage_drop(old);
    session.stage_create(new);
    Ok(())
}

/// What a new definition keeps of the old: where its rejects are, and a pause that somebody has yet to end.
fn inherit(old: &Object, new: &mut Object) {
    let is_paused = PausedBy::of(old).is_some_and(|by| by != PausedBy::Error);
    let kept = [stored::REJECTS, stored::PAUSED_BY, stored::REASON];
    for name in &kept[..if is_paused { 3 } else { 1 }] {
        new.properties.extend(old.properties.get(*name).map(|value| ((*name).to_owned(), value.clone())));
    }
}

/// Makes the checks of `CREATE PIPE`, reaches for the pipe's other end, and keeps nothing.
struct Test(Create);

impl Statement for Test {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::CreatePipe, Resource::Lake).await?;
            session.refuse_in_transaction("TEST CREATE PIPE")?;
            let title = format!("pipe {}", quote_name(&self.0.name));
            let failed = |e: Error| e.context(format!("the {title} would not work"));
            let before = session.before_rows();
            let mut feed = Box::pin(self.0.draft(session)).await.map_err(failed)?;
            session.take_back_rows(before).await;
            let found = self.0.connector.probe(&mut feed).await.map_err(failed)?;
            let found = found.map_or_else(String::new, |found| format!(": {found}"));
            Ok(Outcome::done(format!("The {title} passes its checks{found}. Nothing was created")))
        })
    }
}

impl Statement for Create {
    fn rehearse<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            session.authorize(Action::CreatePipe, Resource::Lake).await?;
            if let Some(old) = statements::find(session, &self.name).await? {
                session.authorize(Action::Own, Resource::Object(&old)).await?;
            }
            Box::pin(self.draft(session)).await.map(drop)
        })
    }

    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::CreatePipe, Resource::Lake).await?;
            session.refuse_in_transaction("CREATE PIPE")?;
            let (old, title) =
                (statements::find(session, &self.name).await?, format!("pipe {}", quote_name(&self.name)));
            match &old {
                Some(_) if self.if_not_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: the {title} already exists")));
                }
                Some(old) if self.or_replace => session.authorize(Action::Own, Resource::Object(old)).await?,
                Some(_) => {
                    return Err(Error::already_exists(format!("the {title} already exists"))
                        .with_hint("add IF NOT EXISTS, or OR REPLACE"));
                }
                None => {}
            }
            let is_new = old.is_none();
            let staged = Box::pin(self.stage(session, old)).await;
            Ok(Outcome::done(match staged.map_err(|e| e.context(format!("cannot create the {title}")))? {
                _ if is_new => format!("Created {title}"),
                true => format!("Replaced {title}, which goes on from where it stood"),
                false => format!("Replaced {title}, which starts anew, as its source or table differs"),
            }))
        })
    }
}
