//! `CREATE VOLUME`, `DROP VOLUME`, `SHOW VOLUMES` and `system.volumes`.

use arrow::array::RecordBatch;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, Syntax, SystemTable, boxed, spell, volume_name,
};
use vatn_engine::{Outcome, Session, owner_name};

/// The names of properties, which are part of the lake format.
const COMMENT: &str = "comment";
const CREATED: &str = "created-ms";

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE VOLUME", |syntax| Create::parse(syntax, false)),
    ("CREATE EXTERNAL VOLUME", |syntax| Create::parse(syntax, true)),
    ("DROP VOLUME", |syntax| {
        boxed(DropVolume {
            if_exists: syntax.eat("IF EXISTS"),
            name: syntax.name()?,
            purge: syntax.eat("PURGE"),
        })
    }),
    ("SHOW VOLUMES", |syntax| {
        boxed(Show(syntax.eat_any(&["IN", "FROM"]).map(|_| syntax.name()).transpose()?))
    }),
];

pub(super) const TABLES: &[SystemTable] = &[("system.volumes", |session| Box::pin(volumes(session, None)))];

struct Create {
    name: Vec<String>,
    if_not_exists: bool,
    location: Option<String>,
    comment: Option<String>,
}

impl Create {
    fn parse(syntax: &mut Syntax, is_external: bool) -> Result<Box<dyn Statement>> {
        let mut create = Self {
            if_not_exists: syntax.eat("IF NOT EXISTS"),
            name: syntax.name()?,
            location: None,
            comment: None,
        };
        while let Some(clause) = syntax.eat_any(&["LOCATION", "COMMENT"]) {
            let slot = if clause == "LOCATION" { &mut create.location } else { &mut create.comment };
            if slot.replace(syntax.text()?).is_some() {
                return Err(syntax.error(format!("{clause} is given twice")));
            }
        }
        if is_external && create.location.is_none() {
            return Err(syntax.expected("LOCATION"));
        }
        boxed(create)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, mut volume) = match session.new_volume(&self.name, self.location.as_deref()).await {
                Err(taken) if taken.kind() == ErrorKind::AlreadyExists && self.if_not_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: {}", taken.message())));
                }
                new => new?,
            };
            volume.properties.insert(CREATED.to_owned(), session.lake().ambient().now_ms().to_string());
            volume.properties.extend(self.comment.clone().map(|comment| (COMMENT.to_owned(), comment)));
            session.stage_create(&volume);
            Ok(Outcome::done(format!("Created volume {name}")))
        })
    }
}

struct DropVolume {
    name: Vec<String>,
    if_exists: bool,
    purge: bool,
}

impl Statement for DropVolume {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let volume = match session.open_volume(&self.name, Action::Drop).await {
                Err(none) if none.kind() == ErrorKind::NotFound && self.if_exists => {
                    session.authorize(Action::Read, Resource::Lake).await?;
                    return Ok(Outcome::done(format!("Nothing to do: {}", none.message())));
                }
                volume => volume?,
            };
            if !self.purge {
                session.stage_drop(&volume.object);
                return Ok(Outcome::done(format!(
                    "Dropped volume {}; its files stay in {}",
                    volume.name, volume.folder
                )));
            }
            if volume.object.home.is_none() {
                return Err(Error::denied(format!("cannot purge the volume {}", volume.name))
                    .because("vatn did not make its folder")
                    .with_hint("drop it without PURGE"));
            }
            session.stage_purge(&volume.object);
            Ok(Outcome::done(format!("Dropped volume {}", volume.name)))
        })
    }
}

/// Those of one namespace, or all.
struct Show(Option<Vec<String>>);

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let namespace = match &self.0 {
                Some(name) => {
                    Some(session.open_object(Family::Namespace, name, Action::Describe).await?.1.id)
                }
                None => None,
            };
            volumes(session, namespace).await.map(Outcome::batch)
        })
    }
}

async fn volumes(session: &mut Session, namespace: Option<vatn_catalog::ObjectId>) -> Result<RecordBatch> {
    let mut objects = session.visible_objects().await?;
    objects
        .retain(|(_, object)| object.kind == Kind::Volume && namespace.is_none_or(|id| id == object.parent));
    let rows: Vec<_> = objects.iter().map(|(name, volume)| (volume_name(name), volume)).collect();
    let lake = session.lake();
    Columns::of(&rows)
        .text("namespace", |(name, _)| Some(name.split_last()?.1.join(".")))
        .text("name", |(_, volume)| Some(&volume.name))
        .text("path", |(name, _)| Some(format!("volume://{}", spell(name))))
        .text("type", |(_, volume)| Some(if volume.home.is_some() { "managed" } else { "external" }))
        .text("location", |(_, volume)| lake.volume_folder(volume).ok().map(String::from))
        .text("owner", |(_, volume)| Some(owner_name(&volume.owner)))
        .text("comment", |(_, volume)| volume.properties.get(COMMENT))
        .time("created_at", session.zone(), |(_, volume)| volume.properties.get(CREATED)?.parse().ok())
        .finish()
}
