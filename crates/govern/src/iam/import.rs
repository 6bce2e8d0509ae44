//! `IMPORT GRANTS`: all of a policy's grants or none, each with the rights that `GRANT` takes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use vatn_base::{Error, Result, quote_text};
use vatn_catalog::{Family, Kind, ObjectId};
use vatn_engine::extend::{
    Action, Columns, ForeignTarget, Resource, Running, Statement, Syntax, boxed, parse_name,
};
use vatn_engine::{Outcome, Session};

use super::document::{Clause, Conditions, Meant, clauses, meaning_of};
use crate::directory::{Directory, Grant};
use crate::sql::grants::{Change, Grantee, What, grantee, stage_on};
use crate::sql::read_to_change;
use crate::sql::target::Target;

const LARGEST_FILE: usize = 16 << 20;
const KINDS: [(&str, Family); 15] = [
    ("namespace", Family::Namespace),
    ("database", Family::Namespace),
    ("table", Family::Relation),
    ("view", Family::Relation),
    ("volume", Family::Volume),
    ("pipe", Family::Pipe),
    ("storage", Family::Storage),
    ("catalog", Family::Catalog),
    ("job", Family::Job),
    ("job group", Family::JobGroup),
    ("function", Family::Function),
    ("endpoint", Family::Endpoint),
    ("alert", Family::Alert),
    ("alert channel", Family::AlertChannel),
    ("scaling rule", Family::ScalingRule),
];

struct Import {
    /// A query for the policy's text.
    query: String,
    /// For the statements that name no principal.
    to: Vec<Grantee>,
    replaces: bool,
    is_dry: bool,
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let query = match syntax.eat("FROM") {
        true => format!(
            "SELECT content FROM read_files({}, content => true) LIMIT 2",
            quote_text(&syntax.text()?)
        ),
        false => format!("SELECT {} LIMIT 2", syntax.text_of_expr()?),
    };
    let to = if syntax.eat("TO") { syntax.list(grantee)? } else { Vec::new() };
    boxed(Import { query, to, replaces: syntax.eat("REPLACE"), is_dry: syntax.eat("DRY RUN") })
}

/// What a resource and some actions on it come to, as `GRANT` has it.
fn what(resource: &str, actions: &[Meant], columns: &[String]) -> Result<What> {
    let (kind, name) = resource.split_once('/').unwrap_or((resource, ""));
    if name.contains('*') && !name.contains('`') {
        return Err(Error::unsupported(format!("the wildcard in {resource} is not supported"))
            .with_hint("namespace/NAME covers its tables, present and future, and lake covers all"));
    }
    let name =
        || parse_name(name).map_err(|e| e.context(format!("{resource} has no name that SQL could have")));
    let target = match KINDS.iter().find(|(known, _)| *known == kind) {
        Some((_, family)) => Target::Object(*family, name()?),
        None if ["lake", "*"].contains(&resource) => Target::Lake,
        None if kind == "role" && actions == [Meant::Member] && columns.is_empty() => {
            return Ok(What::Roles(vec![name()?.join(".")]));
        }
        None if kind == "role" => return Err(Error::invalid("the one action on a role is vatn:AssumeRole")),
        None => {
            let kinds = KINDS.map(|(kind, _)| kind).join(", ");
            return Err(Error::invalid(format!("there is no resource {resource}"))
                .with_hint(format!("write lake, or KIND/NAME with one of the kinds {kinds} and role")));
        }
    };
    let given = |action: &Meant| match action {
        Meant::Member => {
            Err(Error::invalid(format!("vatn:AssumeRole is an action on a role, and not on {resource}")))
        }
        Meant::One(privilege) if columns.is_empty() || privilege.as_str() == "SELECT" => {
            Ok((Some(*privilege), columns.to_vec()))
        }
        Meant::All if columns.is_empty() => Ok((None, Vec::new())),
        _ => Err(Error::invalid("only vatn:Select is granted by the column")),
    };
    Ok(What::Privileges(actions.iter().map(given).collect::<Result<_>>()?, target))
}

/// A grant that the policy asks for: when it lapses, what to call its object, and where in a database that is.
type Wanted = HashMap<Grant, (Option<i64>, String, Arc<Option<ForeignTarget>>)>;

impl Import {
    async fn policy(&self, session: &mut Session) -> Result<String> {
        let not_one = || Error::invalid("IMPORT GRANTS takes one policy, as a text or FROM one file");
        let Outcome::Rows(rows) = session.execute_within(&self.query).await? else { return Err(not_one()) };
        let mut batches: Vec<_> = rows.try_collect().await?;
        batches.retain(|batch| batch.num_rows() > 0);
        let [batch] = batches.as_slice() else { return Err(not_one()) };
        let text = arrow::compute::cast(batch.column(0), &DataType::Utf8).ok();
        let text = text.filter(|text| text.len() == 1 && text.is_valid(0)).ok_or_else(not_one)?;
        match text.as_string::<i32>().value(0) {
            text if text.len() > LARGEST_FILE => {
                Err(Error::limit(format!("a policy has at most {} MB", LARGEST_FILE >> 20)))
            }
            text => Ok(text.to_owned()),
        }
    }

    /// Adds the statement's grants, and gives its grantees.
    async fn add(
        &self,
        session: &mut Session,
        directory: &Directory,
        clause: Clause,
        wanted: &mut Wanted,
    ) -> Result<Vec<ObjectId>> {
        let principals = clause.principal.unwrap_or_default();
        let named = [(Kind::User, principals.user), (Kind::Role, principals.role)].into_iter();
        let named = named.flat_map(|(kind, names)| {
            names.unwrap_or_default().0.into_iter().map(move |name| (Some(kind), name))
        });
        let grantees = match (Vec::from_iter(named), self.to.as_slice()) {
            (named, []) if named.is_empty() => {
                return Err(Error::invalid("it has no Principal")
                    .with_hint("give one, or write IMPORT GRANTS … TO name"));
            }
            (named, []) => named,
            (named, to) if named.is_empty() => to.to_vec(),
            _ => return Err(Error::invalid("it has a Principal of its own, and so takes no TO")),
        };
        let Conditions { until, columns } = clause.condition.unwrap_or_default();
        let parse = |time: &str| {
            chrono::DateTime::parse_from_rfc3339(time)
                .map_err(|_| Error::invalid(format!("{time} is no time such as 2027-01-31T12:00:00Z")))
        };
        let until_ms = until.map(|until| parse(&until.time)).transpose()?.map(|time| time.timestamp_millis());
        let actions = clause.action.0.iter().map(|action| meaning_of(action)).collect::<Result<Vec<_>>>()?;
        let columns = columns.map(|on| on.columns.0).unwrap_or_default();
        for resource in &clause.resource.0 {
            let what = what(resource, &actions, &columns)?;
            if until_ms.is_some() && matches!(what, What::Roles(_)) {
                return Err(Error::unsupported("a role that is granted until some time is not supported"));
            }
            let change = Change { grants: true, what, grantees: grantees.clone() };
            let (meant, _, foreign) = change.meant(session, directory).await?;
            let foreign = Arc::new(foreign);
            for grant in meant {
                let (longest, ..) =
                    wanted.entry(grant).or_insert((until_ms, resource.clone(), foreign.clone()));
                *longest = longest.zip(until_ms).map(|(one, other)| one.max(other));
            }
        }
        grantees.iter().map(|(kind, name)| Ok(directory.find(name, *kind)?.id)).collect()
    }
}

/// Each new membership was checked against the old ones alone.
fn check_no_cycle(directory: &Directory, wanted: &Wanted) -> Result<()> {
    let new: Vec<_> = wanted.keys().filter(|grant| grant.privilege.is_none()).collect();
    for grant in &new {
        let mut above = directory.with_roles([grant.on]);
        while let Some(next) =
            new.iter().find(|next| above.contains(&next.grantee) && !above.contains(&next.on))
        {
            above.extend(directory.with_roles([next.on]));
        }
        if above.contains(&grant.grantee) {
            let name = directory.name_of(grant.grantee).unwrap_or_default();
            return Err(Error::invalid(format!("the policy would make the role {name} a member of itself")));
        }
    }
    Ok(())
}

impl Statement for Import {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let clauses = clauses(&self.policy(session).await?)?;
            let directory =
                if self.is_dry { crate::sql::read(session).await? } else { read_to_change(session).await? };
            if self.replaces {
                session.authorize(Action::Administer, Resource::Lake).await?;
            }
            let (mut wanted, mut grantees, now_ms) =
                (Wanted::new(), BTreeSet::new(), session.lake().ambient().now_ms());
            for (kind, name) in &self.to {
                grantees.insert(directory.find(name, *kind)?.id);
            }
            for (name, clause) in clauses {
                let added = Box::pin(self.add(session, &directory, clause, &mut wanted)).await;
                grantees.extend(added.map_err(|e| e.context(format!("cannot import {name}")))?);
            }
            wanted.retain(|_, (until_ms, ..)| until_ms.is_none_or(|until| until > now_ms));
            check_no_cycle(&directory, &wanted)?;

            // Each change, and how many grants it stands for, which differ only in their column.
            let mut changes = BTreeMap::<_, i64>::new();
            let mut note = |change, grant: &Grant, resource: String| {
                *changes
                    .entry((change, directory.name_of(grant.grantee), resource, grant.privilege_name()))
                    .or_default() += 1;
            };
            for (grant, (until_ms, resource, foreign)) in &wanted {
                let (held, lapse) = (directory.grants.get(grant), directory.lapse_of(grant));
                let is_shortened =
                    self.replaces && until_ms.is_some_and(|new| lapse.is_none_or(|old| new < old));
                let is_lengthened = lapse.is_some_and(|old| until_ms.is_none_or(|new| new > old));
                if held.is_none() || is_shortened || is_lengthened {
                    note("granted", grant, resource.clone());
                }
                match held.filter(|_| is_shortened) {
                    _ if self.is_dry => {}
                    Some(record) => {
                        let mut properties = record.properties.clone();
                        properties.extend(
                            until_ms.map(|until| {
                                (crate::directory::stored::EXPIRES.to_owned(), until.to_string())
                            }),
                        );
                        session.stage_properties(record, properties);
                    }
                    None => stage_on(session, &directory, *grant, *until_ms, Option::as_ref(foreign)),
                }
            }
            if self.replaces {
                let named = session.visible_objects().await?.into_iter();
                let mut names: HashMap<_, _> = named
                    .map(|(name, object)| (object.id, format!("{}/{name}", object.kind.as_str())))
                    .collect();
                names.insert(ObjectId::ROOT, "lake".to_owned());
                names.extend(
                    directory.principals.values().map(|role| (role.id, format!("role/{}", role.name))),
                );
                for (grant, record) in directory
                    .grants
                    .iter()
                    .filter(|(grant, _)| grantees.contains(&grant.grantee) && !wanted.contains_key(grant))
                {
                    if directory.holds(grant, now_ms) {
                        note(
                            "revoked",
                            grant,
                            names.get(&grant.on).cloned().unwrap_or_else(|| grant.on.to_string()),
                        );
                    }
                    if !self.is_dry {
                        session.stage_drop(record);
                    }
                }
            }
            Columns::of(&Vec::from_iter(changes))
                .text("change", |((change, ..), _)| Some(change))
                .text("grantee", |((_, grantee, ..), _)| *grantee)
                .text("privilege", |((.., privilege), _)| Some(privilege))
                .text("resource", |((_, _, resource, _), _)| Some(resource))
                .long("grants", |(_, count)| Some(*count))
                .finish()
                .map(Outcome::batch)
        })
    }
}
