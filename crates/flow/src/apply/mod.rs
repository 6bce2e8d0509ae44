//! `CALL system.apply`: bringing the lake in line with files of definitions.
//!
//! ```text
//! files -> definitions, in order of need -> a step for each, from the lake as it is -> one transaction
//! ```
//!
//! The plan is that very transaction, rolled back. What cannot be part of one is checked in it, and follows it.

mod definition;
mod form;
mod grant;
mod live;
mod order;
mod perform;
mod step;
mod table;
mod text;

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Action, Arguments, Columns, Procedure, Resource, SystemTable};
use vatn_engine::{Extensions, Outcome, Session, owner_name};

pub use self::text::variables_in;

const PROCEDURES: &[Procedure] = &[Procedure {
    name: "apply",
    parameters: &["files", "secrets", "project", "prune", "allow_data_loss", "dry_run", "plan_id"],
    run: |session, arguments| Box::pin(apply(session, arguments)),
}];

const TABLES: &[SystemTable] = &[("system.applied", |session| Box::pin(applied(session)))];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.procedures.push(PROCEDURES);
    extensions.system_tables.push(TABLES);
}

struct Request {
    /// The text of each, by its name.
    files: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    project: String,
    prunes: bool,
    allows_data_loss: bool,
    is_dry: bool,
    /// The plan that the user has agreed to.
    plan_id: Option<String>,
}

/// The argument as a map, or as the text of a JSON object, which a parameter can carry.
fn texts(arguments: &Arguments, name: &str) -> Result<Option<BTreeMap<String, String>>> {
    let Ok(Some(json)) = arguments.text(name) else { return arguments.map(name) };
    let wrong = |_| Error::invalid(format!("the argument {name} of apply must be a JSON object of texts"));
    serde_json::from_str(&json).map(Some).map_err(wrong)
}

async fn apply(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    session.authorize(Action::Read, Resource::Lake).await?;
    session.refuse_in_transaction("apply")?;
    session.check_changeable().await?;
    let flag = |name| arguments.flag(name).map(|flag| flag.unwrap_or(false));
    let request = Request {
        files: texts(&arguments, "files")?.ok_or_else(|| Error::invalid("apply needs the argument files"))?,
        variables: texts(&arguments, "secrets")?.unwrap_or_default(),
        project: arguments.text("project")?.unwrap_or_else(|| "default".to_owned()),
        prunes: flag("prune")?,
        allows_data_loss: flag("allow_data_loss")?,
        is_dry: flag("dry_run")?,
        plan_id: arguments.text("plan_id")?,
    };
    vatn_engine::extend::check_name(&request.project)?;
    // It is the same user's, in no namespace or zone that the caller has chosen. The call has had its turn.
    let mut inner = session.lake().session_as(session.acts_for().clone())?;
    inner.set_background("apply");
    let mut warnings = Vec::new();
    let done = Box::pin(perform::run(&mut inner, &request, &mut warnings)).await;
    if inner.in_transaction() {
        inner.execute("ROLLBACK").await?;
    }
    warnings.into_iter().for_each(|warning| session.warn(warning));
    let steps = done?;
    let id = step::plan_id(&steps);
    Columns::of(&steps)
        .text("action", |step| Some(step.action.as_str()))
        .text("kind", |step| Some(&step.kind))
        .text("name", |step| Some(&step.name))
        .text("place", |step| Some(&step.place))
        .text("detail", |step| Some(step.notes.join("; ")).filter(|notes| !notes.is_empty()))
        .text("plan_id", |_| Some(&id))
        .finish()
        .map(Outcome::batch)
}

async fn applied(session: &mut Session) -> Result<RecordBatch> {
    let mut all = match session.lake().catalog().await? {
        Some(catalog) => catalog.applied_definitions().await?,
        None => Vec::new(),
    };
    if !session.is_administrator().await? {
        let own = session.owner().await?;
        all.retain(|applied| applied.owner == own);
    }
    Columns::of(&all)
        .text("project", |applied| Some(&applied.project))
        .text("kind", |applied| Some(&applied.kind))
        .text("name", |applied| Some(&applied.name))
        .text("file", |applied| Some(&applied.place))
        .text("applied_by", |applied| Some(owner_name(&applied.owner)))
        .time("applied_at", session.zone(), |applied| Some(applied.time_ms))
        .finish()
}
