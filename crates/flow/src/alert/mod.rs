//! Alerts: conditions that are looked at now and then, and messages when they start and cease to hold.
//!
//! ```text
//! condition -> findings -> incidents, old and new -> notices -> one write: incidents and outbox -> channel
//! ```
//!
//! An evaluation's write lands only on top of the one before it, so each notice enters the outbox once, whatever
//! races or crashes. Sending is at least once, under an id that does not change.

mod channel;
mod condition;
mod definition;
mod evaluate;
mod finding;
mod incidents;
mod jobs;
mod notice;
mod outbox;
mod serve;
mod statements;
mod tables;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::extend::{Action, Resource, Syntax, check_name};
use vatn_engine::{Extensions, Outcome, Session};

pub(crate) use serve::background;
pub use serve::watch_alerts_once;

const SECOND_MS: i64 = 1_000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
/// The properties that alerts and channels both have.
const COMMENT: &str = "comment";
const CREATED: &str = "created-ms";

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([channel::GRAMMAR, statements::GRAMMAR, tables::GRAMMAR]);
    extensions.system_tables.push(tables::TABLES);
}

/// What `CREATE` says before the definition itself.
struct Heading {
    name: String,
    or_replace: bool,
    if_not_exists: bool,
}

impl Heading {
    /// Also gives the statement's text from the name on.
    fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<(Self, String)> {
        if or_replace && syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
        }
        let (if_not_exists, text) = (syntax.eat("IF NOT EXISTS"), syntax.remaining_text());
        Ok((Self { name: name(syntax)?, or_replace, if_not_exists }, text))
    }

    /// The object that is to be replaced, if any, or the outcome of a statement that has nothing to do.
    async fn existing(&self, session: &mut Session, kind: Kind) -> Result<Result<Option<Object>, Outcome>> {
        check_name(&self.name)?;
        match session.find_beside(kind.family(), &self.name).await? {
            Some(old) if !self.or_replace => {
                let taken = format!("the {} {} already exists", kind.as_str(), old.name);
                if self.if_not_exists {
                    return Ok(Err(Outcome::done(format!("Nothing to do: {taken}"))));
                }
                Err(Error::already_exists(taken).with_hint("add OR REPLACE, or choose another name"))
            }
            found => Ok(Ok(found)),
        }
    }

    fn new_object(&self, session: &Session, kind: Kind, owner: &str) -> Object {
        let ambient = session.lake().ambient();
        let mut object = Object::new(ObjectId(ambient.uuid()), kind, ObjectId::ROOT, &self.name, owner);
        object.properties.insert(CREATED.to_owned(), ambient.now_ms().to_string());
        object
    }

    /// Stages `new`, in the place of `old` if there is one.
    fn stage(session: &mut Session, old: Option<&Object>, new: Object) -> Outcome {
        let verb = if old.is_some() { "Replaced" } else { "Created" };
        let outcome = Outcome::done(format!("{verb} {} {}", new.kind.as_str(), new.name));
        match old {
            Some(old) => session.stage_properties(old, new.properties),
            None => session.stage_create(&new),
        }
        outcome
    }
}

/// The name of something that lies beside the namespaces, in which a dot is only a letter.
fn name(syntax: &mut Syntax) -> Result<String> {
    Ok(syntax.name()?.join("."))
}

async fn open(session: &mut Session, family: Family, name: &str, action: Action) -> Result<Object> {
    Ok(session.open_object(family, &[name.to_owned()], action).await?.1)
}

/// What `DROP` names, or `None` if that is not there and need not be.
async fn to_drop(
    session: &mut Session,
    family: Family,
    name: &str,
    if_exists: bool,
) -> Result<Option<Object>> {
    if if_exists && session.find_beside(family, name).await?.is_none() {
        return session.authorize(Action::Read, Resource::Lake).await.map(|()| None);
    }
    open(session, family, name, Action::Drop).await.map(Some)
}

/// Those of a family that the principal may see, in order of name.
async fn visible(session: &mut Session, family: Family) -> Result<Vec<Object>> {
    let mut seen = Vec::new();
    for object in session.objects_of(family).await? {
        if session.may(Action::Describe, Resource::Object(&object)).await? {
            seen.push(object);
        }
    }
    seen.sort_by_cached_key(|object| vatn_base::fold(&object.name));
    Ok(seen)
}

/// A text as one line of at most so many characters, so that it can pass for no other line or header.
fn line(text: &str, longest: usize) -> String {
    let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let mut line: String = text.chars().take(longest).map(|c| if is_break(c) { ' ' } else { c }).collect();
    if text.chars().nth(longest).is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// An error as it is stored and sent: without its hint, and the text that it points into.
fn reason(error: &Error) -> String {
    let causes = error.causes().iter().map(String::as_str);
    line(&Vec::from_iter([error.message()].into_iter().chain(causes)).join(": "), 1_000)
}

/// The same, of an error that a job or a pipe has recorded as text.
fn gist(recorded: &str) -> String {
    let mut lines = recorded.lines();
    let message = lines.next();
    let causes = lines.filter_map(|cause| cause.strip_prefix("  cause: "));
    Vec::from_iter(message.into_iter().chain(causes)).join(": ")
}
