//! The grammar of materialized views, and the statements on one that exists.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::ViewRefresh;
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, Token, boxed, counted, spell};
use vatn_engine::{Lake, Outcome, Session};

use super::definition::{Trigger, View, state_of};
use super::guard::Dropped;
use super::refresh::{Asked, Done, refresh};
use super::{create, overview};

pub(super) const REFRESH: &str = "REFRESH MATERIALIZED VIEW";
/// The longest error that is recorded, in characters.
const ERROR_LENGTH: usize = 2_000;

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE MATERIALIZED VIEW", |syntax| create::parse(syntax, false)),
    ("CREATE OR REPLACE MATERIALIZED VIEW", |syntax| create::parse(syntax, true)),
    (REFRESH, |syntax| {
        // No refresh ever holds up a reader.
        syntax.eat("CONCURRENTLY");
        let name = syntax.name()?;
        let asked = if syntax.eat("FULL") { Asked::Full } else { Asked::CatchUp };
        syntax.refuse(&[("WITH NO DATA", "drop the view, and create it WITH NO DATA")])?;
        syntax.eat("WITH DATA");
        boxed(Refresh { name, asked, records_failure: true })
    }),
    ("ALTER MATERIALIZED VIEW", Alter::parse),
    ("DROP MATERIALIZED VIEW", |syntax| {
        let (if_exists, name) = (syntax.eat("IF EXISTS"), syntax.name()?);
        // As with a table, nothing that reads it holds it back or goes with it.
        syntax.eat_any(&["CASCADE", "RESTRICT"]);
        boxed(DropView { if_exists, name, purge: syntax.eat("PURGE") })
    }),
    ("SHOW MATERIALIZED VIEWS", |_| boxed(overview::Show)),
    ("SHOW CREATE MATERIALIZED VIEW", |syntax| boxed(ShowCreate(syntax.name()?))),
];

/// How a view has fared, to follow its name, and the rows that were written.
pub(super) fn describe(done: &Done) -> (String, u64) {
    match done {
        Done::Nothing => ("is up to date".to_owned(), 0),
        Done::Incremental { changed, written } => {
            (format!("was refreshed incrementally, from {}", counted(*changed, "changed row")), *written)
        }
        Done::Full { reason, written } => (format!("was recomputed, because {reason}"), *written),
    }
}

/// If this fails, the catalog is away, and the statement's own error is all there is.
pub(super) async fn record_failure(lake: &Lake, failed: ViewRefresh, error: &Error) {
    let error = Some(error.to_string().chars().take(ERROR_LENGTH).collect());
    if let Ok(catalog) = lake.create_catalog().await {
        let _ =
            catalog.write_records(&ViewRefresh { error, ..failed }.store(), lake.ambient().now_ms()).await;
    }
}

pub(super) struct Refresh {
    pub(super) name: Vec<String>,
    pub(super) asked: Asked,
    /// Unset if the caller does that, who also sees how the commit ends.
    pub(super) records_failure: bool,
}

impl Statement for Refresh {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let mut view = View::open(session, &self.name, Action::Alter).await?;
            let (lake, started_ms) = (session.lake().clone(), session.lake().ambient().now_ms());
            let mut error = match refresh(session, &mut view, self.asked).await {
                Ok(done) => {
                    let (how, rows) = describe(&done);
                    return Ok(Outcome::Done { message: format!("{} {how}", view.name), rows: Some(rows) });
                }
                Err(error) => error.context(format!("cannot refresh the materialized view {}", view.name)),
            };
            if self.records_failure && !matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Cancelled) {
                let by = session.acts_for().name().to_owned();
                record_failure(
                    &lake,
                    ViewRefresh::new(view.object.id, &by, started_ms, lake.ambient().now_ms()),
                    &error,
                )
                .await;
            }
            if !overview::sees_errors(session, &view.object).await? {
                error = Error::new(error.kind(), error.message())
                    .with_hint("its owner finds the cause in system.materialized_view_refreshes");
            }
            Err(error)
        })
    }
}

enum Change {
    Trigger(Trigger),
    Options(Vec<(String, Option<String>)>),
    Rename(Vec<String>),
}

struct Alter {
    name: Vec<String>,
    change: Change,
}

impl Alter {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        syntax.refuse(&[
            ("AS", "use CREATE OR REPLACE MATERIALIZED VIEW"),
            ("SET TBLPROPERTIES", "ALTER TABLE sets the properties of its table"),
        ])?;
        let clauses = ["RENAME TO", "UNSET SCHEDULE", "UNSET TARGET LAG", "UNSET TARGET_LAG", "UNSET", "SET"];
        let change = match syntax.eat_any(&clauses) {
            Some("RENAME TO") => Change::Rename(syntax.name()?),
            Some("SET") if syntax.sees_token(0, &Token::LParen) => Change::Options(
                syntax.properties()?.into_iter().map(|(name, value)| (name, Some(value))).collect(),
            ),
            Some("SET") => match Trigger::parse(syntax)? {
                Some(trigger) => Change::Trigger(trigger),
                None => return Err(syntax.expected("SCHEDULE, TARGET LAG or options in parentheses")),
            },
            Some("UNSET") => Change::Options(
                syntax.parenthesized(Syntax::property_word)?.into_iter().map(|name| (name, None)).collect(),
            ),
            Some(_) => Change::Trigger(Trigger::OnDemand),
            None => return Err(syntax.expected("SET, UNSET, RENAME TO or OWNER TO")),
        };
        boxed(Self { name, change })
    }
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let mut view = View::open(session, &self.name, Action::Alter).await?;
            match &self.change {
                Change::Rename(to) => {
                    let rename = format!("ALTER TABLE {} RENAME TO {}", spell(&self.name), spell(to));
                    return session.execute_within(&rename).await;
                }
                Change::Trigger(trigger) => view.definition.trigger = trigger.clone(),
                Change::Options(options) => {
                    options
                        .iter()
                        .try_for_each(|(name, value)| view.definition.set(name, value.as_deref()))?;
                }
            }
            view.definition.typed = None;
            view.stage_definition(session)?;
            Ok(Outcome::done(format!("Altered materialized view {}", view.name)))
        })
    }
}

struct DropView {
    if_exists: bool,
    name: Vec<String>,
    purge: bool,
}

impl Statement for DropView {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let view = match View::open(session, &self.name, Action::Drop).await {
                Err(missing) if self.if_exists && missing.kind() == ErrorKind::NotFound => {
                    let name = spell(&self.name);
                    return Ok(Outcome::done(format!("Nothing to do: there is no materialized view {name}")));
                }
                opened => opened?,
            };
            let drop = format!("DROP TABLE {}{}", spell(&self.name), if self.purge { " PURGE" } else { "" });
            let mut dropped = vec![view.object.id];
            if let Some(id) = state_of(&view.object)
                && let Some(state) = session.object_by_id(id).await?
            {
                if self.purge {
                    session.stage_purge(&state)
                } else {
                    session.stage_drop(&state)
                }
                dropped.push(id);
            }
            session.stage_note(Dropped(dropped));
            session.stage_record(ViewRefresh::forget(view.object.id));
            Ok(match session.execute_within(&drop).await? {
                Outcome::Done { message, .. } => {
                    Outcome::done(message.replacen("table", "materialized view", 1))
                }
                rows => rows,
            })
        })
    }
}

struct ShowCreate(Vec<String>);

impl Statement for ShowCreate {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let view = View::open(session, &self.0, Action::Describe).await?;
            Outcome::text("create_statement", view.definition.statement(&view.name))
        })
    }
}
