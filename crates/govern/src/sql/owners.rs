//! `ALTER … OWNER TO`.

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind};
use vatn_engine::extend::{
    Action, MATERIALIZED, Resource, Rule, Running, STATE_TABLE, Statement, Syntax, boxed,
};
use vatn_engine::{Outcome, Session};

use super::grants::grantee;
use super::read_to_change;
use crate::directory::{PUBLIC_ID, owner_of};

pub(super) const GRAMMAR: &[Rule] = &[
    ("ALTER TABLE … OWNER TO", |syntax| parse(syntax, Family::Relation)),
    ("ALTER VIEW … OWNER TO", |syntax| parse(syntax, Family::Relation)),
    ("ALTER MATERIALIZED VIEW … OWNER TO", |syntax| parse(syntax, Family::Relation)),
    ("ALTER DATABASE … OWNER TO", |syntax| parse(syntax, Family::Namespace)),
    ("ALTER SCHEMA … OWNER TO", |syntax| parse(syntax, Family::Namespace)),
    ("ALTER NAMESPACE … OWNER TO", |syntax| parse(syntax, Family::Namespace)),
    ("ALTER VOLUME … OWNER TO", |syntax| parse(syntax, Family::Volume)),
    ("ALTER STORAGE … OWNER TO", |syntax| parse(syntax, Family::Storage)),
    ("ALTER CATALOG … OWNER TO", |syntax| parse(syntax, Family::Catalog)),
    ("ALTER PIPE … OWNER TO", |syntax| parse(syntax, Family::Pipe)),
    ("ALTER JOB … OWNER TO", |syntax| parse(syntax, Family::Job)),
    ("ALTER JOB GROUP … OWNER TO", |syntax| parse(syntax, Family::JobGroup)),
    ("ALTER FUNCTION … OWNER TO", |syntax| parse(syntax, Family::Function)),
    ("ALTER ENDPOINT … OWNER TO", |syntax| parse(syntax, Family::Endpoint)),
    ("ALTER ALERT … OWNER TO", |syntax| parse(syntax, Family::Alert)),
    ("ALTER ALERT CHANNEL … OWNER TO", |syntax| parse(syntax, Family::AlertChannel)),
    ("ALTER SCALING RULE … OWNER TO", |syntax| parse(syntax, Family::ScalingRule)),
];

struct Transfer {
    family: Family,
    name: Vec<String>,
    to: (Option<Kind>, String),
}

fn parse(syntax: &mut Syntax, family: Family) -> Result<Box<dyn Statement>> {
    let name = syntax.name()?;
    syntax.expect("OWNER TO")?;
    boxed(Transfer { family, name, to: grantee(syntax)? })
}

impl Statement for Transfer {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            // Access is judged at the latest commit, so the rest of a transaction would see two owners.
            session.refuse_in_transaction("OWNER TO")?;
            let (name, object) = session.open_object(self.family, &self.name, Action::Own).await?;
            let (directory, noun) = (read_to_change(session).await?, object.kind.as_str());
            let mut kind = self.to.0;
            if object.properties.contains_key(MATERIALIZED)
                || matches!(
                    object.kind,
                    Kind::Pipe | Kind::Job | Kind::Endpoint | Kind::Alert | Kind::Function
                )
            {
                // It runs with its owner's rights, which are not the giver's to lend.
                session.authorize(Action::Administer, Resource::Lake).await?;
                kind = Some(Kind::User);
            }
            let owner = directory.find(&self.to.1, kind)?;
            if owner.id == PUBLIC_ID {
                return Err(Error::invalid("the role public cannot own anything")
                    .with_hint("GRANT ALL to it instead"));
            }
            session.stage_owner(&object, &owner_of(owner));
            if let Some(id) = object.properties.get(STATE_TABLE).and_then(|id| id.parse().ok())
                && let Some(totals) = session.object_by_id(vatn_catalog::ObjectId(id)).await?
            {
                session.stage_owner(&totals, &owner_of(owner));
            }
            Ok(Outcome::done(format!("The {noun} {name} now belongs to {}", owner.name)))
        })
    }
}
