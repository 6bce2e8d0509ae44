//! A pipe's definition, as its object in the catalog holds it, and the table that it is bound to.

use std::sync::Arc;
use std::time::Duration;

use vatn_base::{Error, Result, parse_span, quote_name};
use vatn_catalog::{CommitNumber, Family, Object, ObjectId};
use vatn_engine::extend::{Action, Break, Resource, Running, spell};
use vatn_engine::intake::Destination;
use vatn_engine::{Lake, Session, owner_name, parse_size};

use super::{Connector, Direction, mirror, options};
use crate::rejects::Policy;

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// A commit's pin holds back the deletion of files for this long.
const LONGEST_COMMIT_INTERVAL: Duration = Duration::from_secs(3600);
const BATCH_BYTES: usize = 128 << 20;
const REJECTS_AN_HOUR: u64 = 1_000;

/// The names of a pipe's properties, beside its options.
pub(super) mod stored {
    pub(in crate::pipe) const SOURCE: &str = "source";
    pub(in crate::pipe) const PUBLISHES: &str = "publishes";
    /// These three hold the parts of a name, in JSON.
    pub(in crate::pipe) const TABLE: &str = "table";
    pub(in crate::pipe) const REJECTS: &str = "rejects";
    pub(in crate::pipe) const NAMESPACE: &str = "namespace";
    pub(in crate::pipe) const TRANSFORM: &str = "transform";
    pub(in crate::pipe) const PAUSED_BY: &str = "paused-by";
    pub(in crate::pipe) const REASON: &str = "reason";
}

/// The position that says which table the rows went to, and after which of its breaks. It is a position so
/// that the commit which creates the table can set it without altering the pipe.
pub(super) const BINDING: &str = "vatn.table";

pub(super) fn binding_of(table: &Object) -> String {
    format!("{} {}", table.id, Break::mark_of(table))
}

pub(super) fn is_frames(key: &str) -> bool {
    key.starts_with("vatn.")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PausedBy {
    User,
    Rejects,
    /// `RUN PIPE` and any `ALTER PIPE` try again.
    Error,
}

impl PausedBy {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Rejects => "rejects",
            Self::Error => "error",
        }
    }

    pub(super) fn of(pipe: &Object) -> Option<Self> {
        let by = pipe.properties.get(stored::PAUSED_BY)?;
        Some([Self::Rejects, Self::Error].into_iter().find(|own| own.as_str() == by).unwrap_or(Self::User))
    }

    pub(super) fn pause(self, pipe: &mut Object, reason: &str) {
        pipe.properties.insert(stored::PAUSED_BY.to_owned(), self.as_str().to_owned());
        pipe.properties.insert(stored::REASON.to_owned(), reason.to_owned());
    }
}

pub(super) fn unpause(pipe: &mut Object) {
    pipe.properties.retain(|name, _| name != stored::PAUSED_BY && name != stored::REASON);
}

pub(super) fn store_name(pipe: &mut Object, property: &str, name: &[String]) {
    pipe.properties.insert(property.to_owned(), serde_json::Value::from(name).to_string());
}

pub(super) fn stored_name(pipe: &Object, property: &str) -> Result<Vec<String>> {
    let name = pipe.properties.get(property).and_then(|text| serde_json::from_str(text).ok());
    name.ok_or_else(|| Error::corrupt(format!("the catalog has no {property} for the pipe {}", pipe.name)))
}

pub(super) fn connector(word: &str, publishes: bool) -> Result<&'static dyn Connector> {
    let all =
        || crate::CONNECTORS.iter().filter(|one| (one.direction() == Direction::Publishes) == publishes);
    all().find(|one| one.word().eq_ignore_ascii_case(word)).copied().ok_or_else(|| {
        let words: Vec<_> = all().map(|one| one.word()).collect();
        let way = if publishes { "into" } else { "from" };
        Error::unsupported(format!("a pipe {way} {} is not supported", word.to_uppercase()))
            .with_hint(format!("there are pipes {way} {}", words.join(", ")))
    })
}

pub(super) fn connector_of(pipe: &Object) -> Result<&'static dyn Connector> {
    let word = pipe.properties.get(stored::SOURCE).map_or("", String::as_str);
    connector(word, pipe.properties.contains_key(stored::PUBLISHES))
}

/// What has happened to a pipe's table, so that its rows no longer match the pipe's positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mishap {
    Broken(Break),
    Dropped,
}

/// One version of a pipe's definition.
pub struct Pipe {
    pub object: Object,
    pub connector: &'static dyn Connector,
    /// Its table, by the name that it has now, and the options on how rows get into it.
    pub destination: Destination,
    pub commit_interval: Duration,
    pub(crate) batch_bytes: usize,
    pub(crate) policy: Policy,
    pub(super) comment: Option<String>,
    zone: Option<String>,
    /// The options that are its source's, but for secrets.
    pub(super) own_options: Vec<(String, String)>,
    pub(super) binding: Option<String>,
    /// The table that it is bound to, unless that has been dropped.
    pub(crate) table: Option<Object>,
    pub(super) mishap: Option<Mishap>,
    /// The present name of the table whose changes it reads.
    pub(super) source: Option<Vec<String>>,
    /// A mirror's tables. Its destination names their namespace.
    pub(super) tables: Vec<mirror::Bound>,
    /// Whether it is a snapshot that has been taken.
    pub(super) is_finished: bool,
}

impl Pipe {
    /// Checks the common options. The table is the one that the definition names.
    pub(super) fn define(object: Object) -> Result<Self> {
        let mut destination = Destination::new(stored_name(&object, stored::TABLE)?);
        destination.transform = object.properties.get(stored::TRANSFORM).cloned();
        let mut pipe = Self {
            connector: connector_of(&object)?,
            destination,
            commit_interval: COMMIT_INTERVAL,
            batch_bytes: BATCH_BYTES,
            policy: Policy {
                quarantines: true,
                table: Some(stored_name(&object, stored::REJECTS)?),
                most: Some(REJECTS_AN_HOUR),
            },
            comment: None,
            zone: None,
            own_options: Vec::new(),
            binding: None,
            table: None,
            mishap: None,
            source: None,
            tables: Vec::new(),
            is_finished: false,
            object,
        };
        pipe.policy.quarantines = !pipe.mirrors();
        let given = options::plain(&pipe.object);
        let mut implied = pipe.connector.implied(&given);
        implied.retain(|(name, _)| given.iter().all(|(own, _)| own != name));
        for (name, value) in implied.into_iter().chain(given) {
            if !pipe.set(&name, &value)? {
                pipe.own_options.push((name, value));
            }
        }
        pipe.destination.origin = pipe.connector.dataset(&pipe.object.name, &pipe.own_options);
        pipe.destination.deletes_equal_rows |= pipe.connector.word() == super::table::WORD;
        pipe.destination.pipe = Some(pipe.object.name.clone());
        Ok(pipe)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let wants = |what: &str| Error::invalid(format!("the option {name} takes {what}, not {value:?}"));
        match name {
            "commit_interval" => {
                let span = parse_span(value).filter(|span| *span <= LONGEST_COMMIT_INTERVAL);
                self.commit_interval =
                    span.ok_or_else(|| wants("a time up to an hour, such as '1s' or '5m'"))?;
            }
            "comment" => self.comment = Some(value.to_owned()),
            _ if self.publishes() => return Ok(false),
            "batch_size" => {
                let size = parse_size(value).filter(|size| *size > 0);
                self.batch_bytes = size.ok_or_else(|| wants("a size, such as '64MB'"))?;
            }
            "time_zone" => self.zone = Some(value.to_owned()),
            _ if self.mirrors() => return Ok(false),
            _ => return Ok(self.policy.set(name, value)? || self.destination.set(name, value)?),
        }
        Ok(true)
    }

    /// The pipe with its table as it is at the latest commit.
    pub(crate) fn load(lake: &Lake, object: Object) -> Running<'_, Self> {
        Box::pin(async move {
            let (catalog, mut pipe) = (lake.create_catalog().await?, Self::define(object)?);
            if pipe.mirrors() {
                return mirror::bind(lake, &mut pipe).await.map(|()| pipe);
            }
            if let Some(id) = pipe.destination.origin.as_ref().and_then(vatn_catalog::Dataset::object)
                && let Some(source) = catalog.last_state(id).await?
            {
                pipe.source = Some(lake.full_name(&source).await?);
            }
            let Some(binding) = catalog.position(pipe.object.id, BINDING).await? else { return Ok(pipe) };
            let id = binding.value.split(' ').next().and_then(|id| id.parse().ok()).map(ObjectId);
            let id =
                id.ok_or_else(|| Error::corrupt(format!("the {} has a damaged position", pipe.title())))?;
            pipe.table = catalog.object(CommitNumber::LATEST, id).await?;
            let named = match &pipe.table {
                Some(table) => Some(table.clone()),
                None => catalog.last_state(id).await?,
            };
            if let Some(table) = named {
                pipe.destination.table = lake.full_name(&table).await?;
            }
            pipe.mishap = match &pipe.table {
                None => Some(Mishap::Dropped),
                // What a rollback means to a reader of changes is for its source to say.
                Some(table) if pipe.publishes() || binding_of(table) == binding.value => None,
                Some(table) => Some(Mishap::Broken(Break::last_of(table).unwrap_or(Break::Replaced))),
            };
            pipe.binding = Some(binding.value);
            Ok(pipe)
        })
    }

    /// The pipe of that name, whoever asks, at the latest commit.
    pub fn find<'a>(lake: &'a Lake, name: &'a str) -> Running<'a, Option<Arc<Self>>> {
        Box::pin(async move {
            let Some(catalog) = lake.catalog().await? else { return Ok(None) };
            match catalog.child(CommitNumber::LATEST, ObjectId::ROOT, Family::Pipe, name).await? {
                Some(object) => Ok(Some(Arc::new(Self::load(lake, object).await?))),
                None => Ok(None),
            }
        })
    }

    /// The pipe as it is now, unless it has been dropped.
    pub(crate) async fn latest(lake: &Lake, id: ObjectId) -> Result<Option<Arc<Self>>> {
        match lake.create_catalog().await?.object(CommitNumber::LATEST, id).await? {
            Some(object) => Ok(Some(Arc::new(Self::load(lake, object).await?))),
            None => Ok(None),
        }
    }

    /// Whether what was opened for `self` serves for `later` too.
    pub fn is_like(&self, later: &Self) -> bool {
        (self.object.id, self.object.version, &self.destination.table, self.mishap)
            == (later.object.id, later.object.version, &later.destination.table, later.mishap)
    }

    pub(crate) fn publishes(&self) -> bool {
        self.connector.direction() == Direction::Publishes
    }

    pub(crate) fn mirrors(&self) -> bool {
        self.connector.direction() == Direction::Mirrors
    }

    /// Whether its rows go into one table, and its bad rows into another.
    pub(crate) fn fills_table(&self) -> bool {
        !self.publishes() && !self.mirrors()
    }

    pub(crate) fn rejects_table(&self) -> Vec<String> {
        self.policy.table_for(&self.destination.table)
    }

    /// As in `pipe clicks`.
    pub(crate) fn title(&self) -> String {
        format!("pipe {}", quote_name(&self.object.name))
    }

    /// Refuses while the user has yet to say what a mishap of the table means for the position.
    pub(crate) fn check_table(&self) -> Result<()> {
        let Some(mishap) = self.mishap else { return Ok(()) };
        let (name, table) = (quote_name(&self.object.name), spell(&self.destination.table));
        let (what, rewind) = match mishap {
            Mishap::Dropped => ("dropped", ""),
            Mishap::Broken(Break::Replaced) => ("replaced", ""),
            Mishap::Broken(Break::WentTo(_)) => ("rolled back", "REWIND to read again what it has lost, or "),
        };
        if self.mirrors() {
            return Err(mirror::pause(self, what));
        }
        Err(Error::invalid(format!("the table {table} has been {what}")).with_hint(format!(
            "run ALTER PIPE {name} {rewind}KEEP POSITION to go on from here, or RESYNC to read everything again"
        )))
    }

    /// Why it is paused, if it is.
    pub fn pause(&self) -> Option<Error> {
        self.check_table().err().or_else(|| {
            let reason = self.object.properties.get(stored::REASON)?;
            Some(Error::invalid(reason))
        })
    }

    pub fn check_not_paused(&self) -> Result<()> {
        let Some(mut pause) = self.pause() else { return Ok(()) };
        if pause.hint().is_none() {
            pause = pause.with_hint(format!("run ALTER PIPE {} RESUME", quote_name(&self.object.name)));
        }
        if self.connector.direction() == Direction::IsPushed {
            // So that senders keep their rows, and try again.
            pause = pause.with_kind(vatn_base::ErrorKind::Unavailable);
        }
        Err(pause.context(format!("the {} is paused", self.title())))
    }

    /// Refuses unless the session may push rows: it needs `INSERT` on the pipe or on its table.
    pub fn authorize_push<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let resource = match &self.table {
                Some(table) if session.may(Action::Insert, Resource::Object(table)).await? => table,
                _ => &self.object,
            };
            session.authorize(Action::Insert, Resource::Object(resource)).await
        })
    }

    /// A session with the owner's rights, and the namespace and zone in which the pipe's names and times stand.
    pub(crate) fn session<'a>(&'a self, lake: &'a Lake) -> Running<'a, Session> {
        Box::pin(async move {
            let mut session = lake.session(owner_name(&self.object.owner))?;
            session.set_background("pipe");
            session.set_namespace(stored_name(&self.object, stored::NAMESPACE)?);
            self.check_owner(&mut session).await?;
            if let Some(zone) = &self.zone {
                session.configure(&format!("SET TIME ZONE {}", vatn_base::quote_text(zone))).await?;
            }
            Ok(session)
        })
    }

    /// Starts work in the owner's session, whose commit conflicts unless the pipe is still as it is here.
    pub(super) fn begin_work<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            session.start_work()?;
            session.check_changeable().await?;
            self.check_owner(session).await?;
            let (lake, at) = (session.lake().clone(), session.read_commit().await?);
            let now = lake.create_catalog().await?.object(at, self.object.id).await?;
            if now.is_none_or(|now| now.version != self.object.version) {
                return Err(Error::conflict("the pipe has changed"));
            }
            session.rely_on(&self.object);
            Ok(())
        })
    }

    /// A later user of the same name is not the owner.
    pub(crate) async fn check_owner(&self, session: &mut Session) -> Result<()> {
        match session.owner().await {
            Ok(owner) if owner == self.object.owner => Ok(()),
            Err(error) if error.kind() != vatn_base::ErrorKind::Unauthenticated => Err(error),
            _ => Err(Error::denied(format!(
                "a pipe runs with its owner's rights, and {} is not a user of the lake",
                owner_name(&self.object.owner)
            ))
            .with_hint("a user of the lake can take it over with CREATE OR REPLACE PIPE")),
        }
    }
}
