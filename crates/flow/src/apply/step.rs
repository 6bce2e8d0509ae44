//! What is to be done about each definition, and about each that the files no longer have.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, fold, quote_text, same_name};
use vatn_catalog::{Applied, Family};
use vatn_engine::extend::{Syntax, Token, parse_text, spell};
use vatn_engine::{Lake, Session, owner_name};
use vatn_table::properties::{COMMENT, Properties};

use super::definition::{Definition, Shape};
use super::form::{FORMS, Form, GRANT, Means, TIERING};
use super::live::{self, Live};
use super::table::{self, Declared};
use super::{Request, text};

const SEALED_FOR: &str = "applied definition";
const LOCATION: &str = "location";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    Change,
    Unchanged,
    /// A change that would lose data, and has not been allowed to.
    Refused,
    NoLongerDefined,
    Drop,
}

impl Action {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Change => "change",
            Self::Unchanged => "unchanged",
            Self::Refused => "refused",
            Self::NoLongerDefined => "no longer defined",
            Self::Drop => "drop",
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) place: String,
    /// For people. They hold no variable's value.
    pub(super) notes: Vec<String>,
    pub(super) statements: Vec<String>,
    pub(super) declared: Declared,
}

pub(super) fn plan_id(steps: &[Step]) -> String {
    let changes = steps.iter().filter(|step| step.action != Action::Unchanged);
    text::digest(&format!(
        "{:?}",
        Vec::from_iter(changes.map(|step| (step.action, &step.kind, &step.name, &step.notes)))
    ))
}

/// What the catalog keeps of a definition that has been applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memo {
    /// Of its text, and encrypted if that had variables, since a password can be guessed from a digest.
    pub(super) digest: String,
    /// Of what the lake then had, to tell whether it has been changed by hand.
    pub(super) live: String,
    pub(super) declared: Declared,
    pub(super) path: Vec<String>,
    pub(super) undo: Option<String>,
}

fn digest_of(own: &Definition<'_>) -> String {
    text::digest(&format!("{} {}", spell(&own.namespace), text::plain(&own.starting(""))))
}

impl Memo {
    pub(super) fn of(applied: &Applied) -> Self {
        serde_json::from_str(&applied.detail).unwrap_or_default()
    }

    fn is_of(&self, own: &Definition<'_>, lake: &Lake) -> bool {
        let digest = digest_of(own);
        self.digest == digest || own.has_variables && lake.unseal(&self.digest, SEALED_FOR) == Ok(digest)
    }

    /// The digest to keep, which is the earlier one if that still holds.
    pub(super) fn digest_for(earlier: Option<&Self>, own: &Definition<'_>, lake: &Lake) -> Result<String> {
        match earlier.filter(|earlier| earlier.is_of(own, lake)) {
            Some(earlier) => Ok(earlier.digest.clone()),
            None if own.has_variables => lake.seal(&digest_of(own), SEALED_FOR),
            None => Ok(digest_of(own)),
        }
    }
}

/// The options, comment and location that follow the name of a namespace, a storage or a catalog.
fn options(syntax: &mut Syntax) -> Result<Properties> {
    let mut options = Properties::new();
    syntax.name()?;
    while !syntax.at_end() {
        match syntax.eat_any(&["COMMENT", "LOCATION", "URL", "USING"]) {
            Some("USING") => options.extend([("type".to_owned(), syntax.property_word()?)]),
            Some("COMMENT") => options.extend([(COMMENT.to_owned(), syntax.text()?)]),
            Some(_) => options.extend([(LOCATION.to_owned(), syntax.text()?)]),
            None if syntax.sees_token(0, &Token::LParen) => options.extend(syntax.properties()?),
            None => drop(syntax.word()?),
        }
    }
    Ok(options)
}

impl Step {
    pub(super) fn new(own: &Definition<'_>, action: Action, statements: Vec<String>) -> Self {
        let (kind, name, place) = (own.kind.to_owned(), own.name.clone(), own.place());
        Self { action, kind, name, place, notes: Vec::new(), statements, declared: Declared::new() }
    }

    pub(super) fn of_leftover(applied: &Applied, action: Action, statements: Vec<String>) -> Self {
        let Applied { kind, name, place, .. } = applied.clone();
        Self { action, kind, name, place, notes: Vec::new(), statements, declared: Declared::new() }
    }

    /// Notes something that only `CREATE` can say, and refuses to change it.
    fn fix(&mut self, what: &str, value: Option<&str>, earlier: Option<&Memo>) -> Result<()> {
        let digest = value.map(text::digest);
        if earlier.is_some_and(|earlier| earlier.declared.get(what) != digest.as_ref())
            && self.action != Action::Create
        {
            return Err(Error::unsupported(format!("its {what} cannot be changed"))
                .with_hint("define another under a new name, or drop this one yourself"));
        }
        self.declared.extend(digest.map(|digest| (what.to_owned(), digest)));
        Ok(())
    }

    fn alter(&mut self, start: &str, clauses: impl IntoIterator<Item = String>) {
        for clause in clauses {
            self.action = Action::Change;
            self.statements.push(if clause.starts_with("COMMENT") {
                clause.clone()
            } else {
                format!("{start} {clause}")
            });
            self.notes.push(clause);
        }
    }
}

pub(super) struct Planner<'a> {
    pub(super) request: &'a Request,
    pub(super) live: Live,
}

impl Planner<'_> {
    async fn table(
        &self,
        session: &mut Session,
        own: &Definition<'_>,
        step: &mut Step,
        earlier: Option<&Memo>,
    ) -> Result<()> {
        let Shape::Object { rest, path, .. } = &own.shape else { return Ok(()) };
        let (new, named) = session.table_defined_by(rest)?;
        let (tokens, is_location) =
            (text::tokens(rest), |word: &Token| same_name(&word.to_string(), LOCATION));
        let location = tokens
            .windows(2)
            .find(|pair| is_location(&pair[0]) && matches!(pair[1], Token::SingleQuotedString(_)));
        step.fix(LOCATION, location.map(|pair| pair[1].to_string()).as_deref(), earlier)?;
        let old = match live::object(session, Family::Relation, path)
            .await?
            .filter(|_| step.action != Action::Create)
        {
            Some(object) => session.table_of(&object).await?.metadata,
            None => new.clone().into(),
        };
        let declared = earlier.filter(|_| step.action != Action::Create).map(|memo| memo.declared.clone());
        let difference = table::difference(&own.name, &old, (&new, named), &declared.unwrap_or_default());
        step.declared.extend(difference.declared);
        step.alter(&format!("ALTER TABLE {}", own.name), difference.clauses);
        let is_refused = !difference.losses.is_empty() && !self.request.allows_data_loss;
        if let Some(values) = difference.rewrite {
            let limit = if self.request.is_dry || is_refused { " LIMIT 0" } else { "" };
            step.statements.push(format!(
                "{}\nAS SELECT {values} FROM {}{limit}",
                own.starting("CREATE OR REPLACE"),
                own.name
            ));
            step.notes.extend(difference.losses.iter().filter(|loss| !loss.ends_with("dropped")).cloned());
            step.action = Action::Change;
        }
        if is_refused {
            (step.action, step.notes) = (Action::Refused, difference.losses);
        }
        Ok(())
    }

    /// `is_same` says whether its text and the lake are as they were when it was last applied.
    async fn settings(
        session: &mut Session,
        own: &Definition<'_>,
        step: &mut Step,
        earlier: Option<&Memo>,
        is_same: bool,
    ) -> Result<()> {
        let Shape::Object { form, rest, path, .. } = &own.shape else { return Ok(()) };
        let mut wanted = parse_text(rest, options)?;
        let mut take = |names: &[&str]| {
            let is_named = |key: &&String| names.iter().any(|name| same_name(name, &key.replace('_', "-")));
            let key = wanted.keys().find(is_named)?.clone();
            wanted.remove(&key)
        };
        let location = take(if form.noun == "storage" {
            &[LOCATION, "url", "uri", "path"][..]
        } else {
            &[LOCATION][..]
        });
        step.fix(LOCATION, location.as_deref(), earlier)?;
        if form.means == Means::Options {
            for name in ["type", "catalog-type"] {
                step.fix(name, take(&[name]).as_deref(), earlier)?;
            }
        }
        let (declared, start) =
            (earlier.map(|memo| memo.declared.clone()), format!("ALTER {} {}", form.words[0], own.name));
        let declared = declared.unwrap_or_default();
        let (has, word) = match form.means {
            Means::Namespace => {
                (live::object(session, Family::Namespace, path).await?.map(|it| it.properties), " PROPERTIES")
            }
            // Secrets cannot be read back, so all are given again.
            _ => {
                let keys = declared
                    .keys()
                    .filter_map(|key| Some((key.split_once(' ')?.1.to_owned(), quote_text(key))));
                (Some(keys.collect()), "")
            }
        };
        let [set, unset] =
            table::property_changes(&has.unwrap_or_default(), &wanted, &declared, &mut step.declared);
        if step.action == Action::Create || is_same && form.means == Means::Options {
            return Ok(());
        }
        let lists = [("UNSET", unset), ("SET", set)].into_iter().filter(|(_, list)| !list.is_empty());
        step.alter(&start, lists.map(|(verb, list)| format!("{verb}{word} ({list})")));
        step.notes.retain(|_| form.means == Means::Namespace);
        Ok(())
    }

    async fn object(
        &mut self,
        session: &mut Session,
        own: &Definition<'_>,
        (form, rest, path): (&Form, &str, &[String]),
        earlier: Option<&Memo>,
    ) -> Result<Step> {
        let live = self.live.of(session, form, path).await?;
        let mut step = match live {
            None => Step::new(own, Action::Create, vec![own.starting("CREATE")]),
            Some(_) => Step::new(own, Action::Unchanged, Vec::new()),
        };
        let is_as_left = |memo: &Memo| live.as_deref().map(text::digest).as_ref() == Some(&memo.live);
        let is_as_written = earlier.is_some_and(|memo| memo.is_of(own, session.lake()));
        let is_spelled_so = |live: &String| {
            let plain = |text: &str| {
                text::plain(text).replacen(" OR REPLACE", "", 1).replacen(" IF NOT EXISTS", "", 1)
            };
            plain(live) == plain(&own.starting("CREATE"))
        };
        let is_same = match earlier {
            Some(memo) => is_as_written && is_as_left(memo),
            None => live.as_ref().is_some_and(is_spelled_so),
        };
        match form.means {
            Means::Table => self.table(session, own, &mut step, earlier).await?,
            Means::Namespace | Means::Options => {
                Self::settings(session, own, &mut step, earlier, is_same).await?
            }
            Means::Nothing => step.fix("definition", Some(&text::plain(rest)), earlier)?,
            _ if live.is_none() || is_same => {}
            Means::Replace => {
                (step.action, step.statements) = (Action::Change, vec![own.starting("CREATE OR REPLACE")])
            }
            Means::Principal => {
                let is_cleared = text::names_in(rest).contains(&vec![fold("clearance")]);
                let statement = own.starting("ALTER") + if is_cleared { "" } else { "\nCLEARANCE L0" };
                (step.action, step.statements) = (Action::Change, vec![statement]);
            }
        }
        if step.action == Action::Change && step.notes.is_empty() {
            step.notes.extend(match earlier {
                Some(_) if is_as_written => Some("it has been changed in the lake".to_owned()),
                Some(_) => None,
                None => Some("it was made by other means".to_owned()),
            });
        }
        for (name, value) in
            self.request.variables.iter().filter(|(_, value)| own.has_variables && !value.is_empty())
        {
            step.notes.iter_mut().for_each(|note| *note = note.replace(value, &format!("${{{name}}}")));
        }
        Ok(step)
    }

    /// A setting is only known to change something once it has run.
    pub(super) async fn step(
        &mut self,
        session: &mut Session,
        own: &Definition<'_>,
        earlier: Option<&Memo>,
    ) -> Result<Step> {
        let run = |action| Step::new(own, action, vec![own.text.clone()]);
        Ok(match &own.shape {
            Shape::Object { form, rest, path, .. } => {
                self.object(session, own, (form, rest, path), earlier).await?
            }
            // It writes to a store, so it cannot be tried out.
            Shape::Setting(Some(table)) if own.kind == TIERING => {
                let live = live::tiering(session, table).await?.map(|rule| text::digest(&rule));
                match (live, earlier) {
                    (None, _) => run(Action::Create),
                    (Some(live), Some(memo)) if live == memo.live && memo.is_of(own, session.lake()) => {
                        Step::new(own, Action::Unchanged, Vec::new())
                    }
                    _ => run(Action::Change),
                }
            }
            Shape::Setting(_) if own.undo.is_some() && (earlier.is_none() || own.kind == GRANT) => {
                run(Action::Create)
            }
            Shape::Setting(_) => run(Action::Change),
            Shape::Owner { family, path, owner } => match live::object(session, *family, path).await? {
                Some(object) if same_name(owner_name(&object.owner), owner) => {
                    Step::new(own, Action::Unchanged, Vec::new())
                }
                _ => Step { notes: vec![format!("OWNER TO {owner}")], ..run(Action::Change) },
            },
        })
    }

    /// `None` if the lake no longer has it either.
    pub(super) async fn leftover(
        &mut self,
        session: &mut Session,
        applied: &Applied,
    ) -> Result<Option<Step>> {
        let (memo, form) = (Memo::of(applied), FORMS.iter().find(|form| form.noun == applied.kind));
        if let Some(form) = form
            && self.live.of(session, form, &memo.path).await?.is_none()
        {
            return Ok(None);
        }
        let holds_data = form.is_some_and(|form| form.holds_data);
        let note = match self.request {
            _ if holds_data && !(self.request.prunes && self.request.allows_data_loss) => {
                Some("it stays, unless you prune and allow data loss")
            }
            Request { prunes: false, .. } => Some("it stays, unless you prune"),
            _ => None,
        };
        let action = if note.is_some() { Action::NoLongerDefined } else { Action::Drop };
        let notes = Vec::from_iter(note.map(str::to_owned));
        Ok(memo.undo.map(|undo| Step { notes, ..Step::of_leftover(applied, action, vec![undo]) }))
    }
}
