//! Running the steps: in one transaction as far as they can be, and then those that cannot.

use std::collections::HashMap;

use vatn_base::{Error, ErrorKind, Result, fold};
use vatn_catalog::{Applied, Kind};
use vatn_engine::{Piece, Session};

use super::definition::{self, Definition, Shape, at_place, first_of};
use super::live::{self, Live};
use super::step::{Action, Memo, Planner, Step, plan_id};
use super::{Request, form, order, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// It is to run after the commit.
    Later,
    Done,
    /// It is no longer in the lake, and so no part of the plan.
    Gone,
}

struct Work<'a> {
    step: Step,
    /// `None` for what is no longer defined.
    own: Option<Definition<'a>>,
    earlier: Option<Applied>,
    /// The positions of the work on what it names.
    needs: Vec<usize>,
    state: State,
}

impl Work<'_> {
    fn fault(&self, error: Error, request: &Request) -> Error {
        let Step { kind, name, action, .. } = &self.step;
        let Some(own) = &self.own else { return error.context(format!("cannot drop the {kind} {name}")) };
        let verb = if *action == Action::Create { "create" } else { "apply" };
        at_place(error, request, own.file, own.line, &format!("cannot {verb} the {kind} {name}"))
    }

    fn enter(&self, session: &mut Session) -> usize {
        session.set_namespace(
            self.own.as_ref().map_or_else(|| vec!["default".to_owned()], |own| own.namespace.clone()),
        );
        self.own.as_ref().map_or(1, |own| own.line)
    }

    async fn execute(&self, session: &mut Session) -> Result<()> {
        let line = self.enter(session);
        for text in &self.step.statements {
            session.execute_piece(&Piece { text, line }).await?;
        }
        Ok(())
    }

    /// Runs it in the transaction, and tells whether that has changed anything.
    async fn stage(&self, session: &mut Session) -> Result<bool> {
        let before = session.savepoint();
        let subject = match self.own.as_ref().map(|own| &own.shape) {
            Some(Shape::Object { .. } | Shape::Owner { .. }) => None,
            Some(Shape::Setting(subject)) => Some(subject.as_deref()),
            None => [form::GRANT, form::CLASSIFICATION, form::TIERING]
                .contains(&self.step.kind.as_str())
                .then_some(None),
        };
        let staged = async {
            let Some(subject) = subject else { return self.execute(session).await.map(|()| true) };
            let shown = live::relation(session, subject).await?;
            self.execute(session).await?;
            // Each change to grants also stamps the user admin.
            let has_changed =
                session.objects_changed_since(&before).iter().any(|object| object.kind != Kind::User);
            Ok(has_changed || shown != live::relation(session, subject).await?)
        };
        let staged = staged.await;
        if staged != Ok(true) {
            session.roll_back_to(&before);
        }
        staged
    }

    /// Whether another session, to which the transaction is hidden, would meet this error for want of it.
    fn explains(&self, error: &Error) -> bool {
        let Some(Shape::Object { path, .. }) = self.own.as_ref().map(|own| &own.shape) else { return false };
        let is_named = || path.last().is_some_and(|name| fold(&error.to_string()).contains(&fold(name)));
        self.step.action == Action::Change || self.step.action == Action::Create && is_named()
    }

    async fn rehearse(&self, session: &mut Session) -> Result<()> {
        let line = self.enter(session);
        for text in &self.step.statements {
            session.rehearse(&Piece { text, line }).await?;
        }
        Ok(())
    }
}

async fn plan<'a>(
    session: &mut Session,
    request: &'a Request,
    definitions: Vec<Definition<'a>>,
    owner: &str,
) -> Result<Vec<Work<'a>>> {
    let applied = match session.lake().catalog().await? {
        Some(catalog) => catalog.applied_definitions().await?,
        None => Vec::new(),
    };
    let own = applied.into_iter().filter(|applied| applied.owner == owner);
    let mut applied: HashMap<_, _> = own.map(|it| ((it.kind.clone(), fold(&it.name)), it)).collect();
    let (mut planner, mut defined, mut faults) =
        (Planner { request, live: Live::default() }, Vec::new(), Vec::new());
    for (own, needs) in order::sorted(definitions) {
        let earlier = applied.remove(&(own.kind.to_owned(), fold(&own.name)));
        let step = Box::pin(planner.step(session, &own, earlier.as_ref().map(Memo::of).as_ref())).await;
        let step = step.unwrap_or_else(|error| {
            let what = format!("cannot apply the {} {}", own.kind, own.name);
            faults.push(at_place(error, request, own.file, own.line, &what));
            Step::new(&own, Action::Unchanged, Vec::new())
        });
        let state = if step.statements.is_empty() { State::Done } else { State::Waiting };
        defined.push(Work { step, own: Some(own), earlier, needs, state });
    }
    first_of(faults)?;
    // They come first, so that a name is free for another kind of thing, and a grant that stays is given again.
    let mut left: Vec<_> =
        applied.into_values().filter(|applied| applied.project == request.project).collect();
    left.sort_by_cached_key(|applied| std::cmp::Reverse((form::rank(&applied.kind), fold(&applied.name))));
    let mut all = Vec::new();
    for applied in left {
        let (step, state) = match Box::pin(planner.leftover(session, &applied)).await? {
            Some(step) => (step, State::Waiting),
            None => (Step::of_leftover(&applied, Action::Drop, Vec::new()), State::Gone),
        };
        all.push(Work { step, own: None, earlier: Some(applied), needs: Vec::new(), state });
    }
    let first = all.len();
    defined.iter_mut().flat_map(|work| &mut work.needs).for_each(|need| *need += first);
    all.extend(defined);
    Ok(all)
}

/// Tries one piece of work in the transaction, and gives its new state.
async fn attempt(session: &mut Session, all: &mut [Work<'_>], at: usize) -> Result<State> {
    let (work, before) = (&all[at], session.savepoint());
    let is_kept = work.step.action == Action::NoLongerDefined;
    if is_kept && form::FORMS.iter().any(|form| form.noun == work.step.kind) {
        return Ok(State::Done);
    }
    let error = match Box::pin(work.stage(session)).await {
        // A grant that stays was revoked only to learn whether it is still there.
        Ok(true) if is_kept => {
            session.roll_back_to(&before);
            return Ok(State::Done);
        }
        Ok(true) => return Ok(State::Done),
        Ok(false) if work.own.is_none() => return Ok(State::Gone),
        Ok(false) => {
            all[at].step.action = Action::Unchanged;
            return Ok(State::Done);
        }
        Err(error) => error,
    };
    let is_missing = |error: &Error| error.kind() == ErrorKind::NotFound;
    let waits = work
        .needs
        .iter()
        .any(|need| all[*need].state == State::Later && all[*need].step.action == Action::Create);
    let error = match session.refuse_in_transaction("") {
        Err(refusal) if refusal.hint() == error.hint() => match work.rehearse(session).await {
            Err(error)
                if !is_missing(&error) || !work.needs.iter().any(|need| all[*need].explains(&error)) =>
            {
                error
            }
            _ => return Ok(State::Later),
        },
        _ => error,
    };
    match work.own {
        None if is_kept || is_missing(&error) => {
            Ok(if is_missing(&error) { State::Gone } else { State::Done })
        }
        Some(_) if waits && is_missing(&error) => Ok(State::Later),
        _ => Err(error),
    }
}

/// Lets namespaces that were to be dropped stay, and tells whether there were any.
fn keep_namespaces(all: &mut [Work<'_>], occupied: &[usize]) -> bool {
    for at in occupied {
        let Work { step, state, .. } = &mut all[*at];
        (step.action, *state) = (Action::NoLongerDefined, State::Done);
        step.notes = vec!["it stays, as it holds what the project did not define".to_owned()];
    }
    !occupied.is_empty()
}

/// What fails is tried again as long as anything else gets on, in case it needed that.
async fn stage_all(session: &mut Session, request: &Request, all: &mut [Work<'_>]) -> Result<Vec<usize>> {
    let mut later = Vec::new();
    loop {
        let (mut faults, mut occupied, mut gets_on) = (Vec::new(), Vec::new(), false);
        for at in 0..all.len() {
            if all[at].state != State::Waiting {
                continue;
            }
            match attempt(session, all, at).await {
                Ok(state) => {
                    (all[at].state, gets_on) = (state, true);
                    later.extend((state == State::Later).then_some(at));
                }
                Err(error) => {
                    let is_left = all[at].own.is_none() && all[at].step.kind == "namespace";
                    occupied.extend((is_left && error.kind() == ErrorKind::Invalid).then_some(at));
                    faults.push(all[at].fault(error, request));
                }
            }
        }
        if !faults.is_empty() && !gets_on && keep_namespaces(all, &occupied) {
            continue;
        }
        if faults.is_empty() || !gets_on {
            return first_of(faults).map(|()| later);
        }
    }
}

fn check_losses(request: &Request, all: &[Work<'_>]) -> Result<()> {
    let refused = all.iter().filter(|work| work.step.action == Action::Refused).map(|work| {
        let hint =
            "to keep a column under a new name, rename it with ALTER TABLE first; else allow data loss";
        work.fault(Error::denied(work.step.notes.join("; ")).with_hint(hint), request)
    });
    first_of(refused.collect())
}

/// Notes what is now in line with its definition, and what the lake has for it.
async fn remember(session: &mut Session, request: &Request, all: &[Work<'_>], owner: &str) -> Result<()> {
    let (lake, mut live, mut records) = (session.lake().clone(), Live::default(), Vec::new());
    for work in all.iter().filter(|work| matches!(work.state, State::Done | State::Gone)) {
        let Some(own) = work.own.as_ref() else {
            let is_gone = work.state == State::Gone || work.step.action == Action::Drop;
            records.extend(work.earlier.iter().filter(|_| is_gone).map(Applied::remove));
            continue;
        };
        let (earlier, declared) = (work.earlier.as_ref().map(Memo::of), work.step.declared.clone());
        let mut memo = Memo { declared, undo: own.undo.clone(), ..Memo::default() };
        match &own.shape {
            Shape::Object { form, path, .. } => {
                memo.live = text::digest(&Box::pin(live.of(session, form, path)).await?.unwrap_or_default());
                (memo.digest, memo.path) = (Memo::digest_for(earlier.as_ref(), own, &lake)?, path.clone());
            }
            Shape::Setting(Some(table)) if own.kind == form::TIERING => {
                memo.live = text::digest(&live::tiering(session, table).await?.unwrap_or_default());
                memo.digest = Memo::digest_for(earlier.as_ref(), own, &lake)?;
            }
            _ if own.undo.is_none() => continue,
            _ => {}
        }
        let is_here = |applied: &Applied| {
            (applied.project.as_str(), applied.place.as_str()) == (request.project.as_str(), own.file)
        };
        if earlier.as_ref() != Some(&memo) || !work.earlier.as_ref().is_some_and(is_here) {
            let applied = Applied {
                owner: owner.to_owned(),
                kind: own.kind.to_owned(),
                name: own.name.clone(),
                project: request.project.clone(),
                place: own.file.to_owned(),
                detail: serde_json::to_string(&memo).unwrap_or_default(),
                time_ms: 0,
            };
            records.push(applied.store());
        }
    }
    if records.is_empty() {
        return Ok(());
    }
    lake.create_catalog().await?.write_records(&records, lake.ambient().now_ms()).await
}

/// The plan has what is defined first, and nothing of what is gone.
fn in_plan<'w, 'a>(all: &'w [Work<'a>]) -> impl Iterator<Item = &'w Work<'a>> {
    let shown = move |is_defined| {
        all.iter().filter(move |work| work.own.is_some() == is_defined && work.state != State::Gone)
    };
    shown(true).chain(shown(false))
}

/// Runs what follows the commit. One that fails does not keep the others from running.
async fn follow(
    session: &mut Session,
    request: &Request,
    all: &mut [Work<'_>],
    later: &[usize],
) -> Result<()> {
    // A pipe that starts anew is another object, which has no grants yet.
    let is_again = |at: &usize| {
        let work = &all[*at];
        work.step.kind == form::GRANT
            && work.state == State::Done
            && work.needs.iter().any(|need| later.contains(need))
    };
    let again = Vec::from_iter((0..all.len()).filter(is_again));
    let mut faults = Vec::new();
    for at in later.iter().chain(&again) {
        match Box::pin(all[*at].execute(session)).await {
            Ok(()) => all[*at].state = State::Done,
            Err(error) => faults.push(all[*at].fault(error, request)),
        }
    }
    first_of(faults).map_err(|error| error.because("all else was applied"))
}

pub(super) async fn run(
    session: &mut Session,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<Vec<Step>> {
    let untouched = |error: Error| if request.is_dry { error } else { error.because("nothing was applied") };
    let definitions = definition::read(session, request, warnings).map_err(untouched)?;
    session.execute("BEGIN").await?;
    let owner = session.owner().await?;
    let mut all = Box::pin(plan(session, request, definitions, &owner)).await.map_err(untouched)?;
    let later = Box::pin(stage_all(session, request, &mut all)).await;
    // A step that is refused explains what fails after it.
    if later.is_err() || !request.is_dry {
        check_losses(request, &all).map_err(untouched)?;
    }
    let later = later.map_err(untouched)?;
    let steps: Vec<_> = in_plan(&all).map(|work| work.step.clone()).collect();
    if request.is_dry {
        return Ok(steps);
    }
    if request.plan_id.as_ref().is_some_and(|agreed| *agreed != plan_id(&steps)) {
        return Err(untouched(
            Error::invalid("the lake has changed since the plan was made").with_hint("run it again"),
        ));
    }
    session.take_warnings();
    session.execute("COMMIT").await?;
    let followed = Box::pin(follow(session, request, &mut all, &later)).await;
    warnings.extend(session.take_warnings());
    session.set_namespace(vec!["default".to_owned()]);
    Box::pin(remember(session, request, &all, &owner)).await?;
    followed.map(|()| steps)
}
