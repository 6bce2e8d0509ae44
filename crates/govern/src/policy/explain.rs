//! `EXPLAIN ACCESS`: what a user can and cannot do with an object, and why.
//!
//! The verdicts are those of the engine's own gate, asked as that user. Only the reasons are worked out here.

use vatn_base::{Result, same_name};
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::extend::{
    Action, Columns, Cover, PlanGuard, Privilege, Resource, Rule, Running, Standing, Statement, Syntax, boxed,
};
use vatn_engine::{Outcome, Session, owner_name};
use vatn_table::{Field, TableMetadata};

use super::{Level, Protection, Reader};
use crate::directory::{ADMIN_ID, Grant, owner_of};
use crate::sql::target::{Found, Target};

pub(super) const GRAMMAR: &[Rule] = &[("EXPLAIN ACCESS", Explain::parse)];

struct Explain {
    on: Target,
    user: Option<String>,
}

/// What it is about, the verdict, and the reason.
type Line = (String, &'static str, String);

impl Explain {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let user =
            |syntax: &mut Syntax| syntax.eat("FOR").then(|| crate::sql::grants::grantee(syntax)).transpose();
        let before = user(syntax)?;
        if !syntax.eat("TO") {
            syntax.expect("ON")?;
        }
        let on = Target::parse(syntax)?;
        let user = if before.is_some() { before } else { user(syntax)? };
        boxed(Self { on, user: user.map(|(_, name)| name) })
    }
}

/// One principal, and an object with those above it.
struct Case {
    who: String,
    /// What its objects record as their owner.
    owner: String,
    reader: Reader,
    /// Each one's id, description and owner.
    chain: Vec<(ObjectId, String, String)>,
}

impl Case {
    fn through(&self, grantee: ObjectId) -> String {
        match self.reader.directory.principals.get(&grantee) {
            Some(role) if role.kind == Kind::Role => format!("the role {}", role.name),
            _ => self.who.clone(),
        }
    }

    /// Why it needs no grant, if that is so.
    fn mastery(&self) -> Option<String> {
        if self.reader.grantees.contains(&ADMIN_ID) {
            return Some(format!("{} is an administrator", self.who));
        }
        let roles = self.reader.grantees.iter().filter_map(|id| self.reader.directory.principals.get(id));
        let own = Vec::from_iter(roles.map(owner_of).chain([self.owner.clone()]));
        let (_, what, owner) = self.chain.iter().find(|(.., owner)| own.contains(owner))?;
        Some(format!("{} owns {what}", owner_name(owner)))
    }

    fn granted(&self, privilege: Privilege, column: Option<&Field>) -> Option<String> {
        let (directory, column) = (&self.reader.directory, column.map(|field| field.id));
        let pairs = self.chain.iter().flat_map(|link| self.reader.grantees.iter().map(move |id| (link, *id)));
        let reasons = pairs.filter_map(|((on, what, _), grantee)| {
            let grant = Grant { grantee, on: *on, privilege: Some(privilege), column };
            let lapses = if directory.lapse_of(&grant).is_some() { ", for a while" } else { "" };
            let reason = format!("granted to {} on {what}{lapses}", self.through(grantee));
            directory.holds(&grant, self.reader.now_ms).then_some(reason)
        });
        self.mastery().or(Some(Vec::from_iter(reasons).join("; ")).filter(|reasons| !reasons.is_empty()))
    }

    fn privilege(&self, privilege: Privilege) -> Line {
        let name = privilege.as_str().to_owned();
        match self.granted(privilege, None) {
            Some(reason) => (name, "allowed", reason),
            None => {
                (name, "denied", format!("not granted to {} or to a role of theirs, here or above", self.who))
            }
        }
    }

    fn rows(&self, table: &Object, standing: Standing) -> Line {
        let protection = Protection::of(&self.reader.directory, table.id);
        let naming = protection.policies.iter().filter(|policy| self.reader.is_named_by(policy));
        let naming = naming.map(|policy| format!("row policy {}: {}", policy.name, policy.condition.sql));
        let naming = Vec::from_iter(naming).join("; or ");
        let (verdict, reason) = match (self.reader.policies(table.id, standing), self.mastery()) {
            _ if protection.is_damaged => ("none", "the table's policies cannot be read".to_owned()),
            _ if protection.policies.is_empty() => ("all", "the table has no row policy".to_owned()),
            (_, Some(mastery)) => ("all", mastery),
            (None, _) => ("all", naming),
            (Some(own), _) if own.is_empty() => {
                ("none", format!("no row policy of the table names {}", self.who))
            }
            _ => ("some", naming),
        };
        ("rows".to_owned(), verdict, reason)
    }

    fn columns(
        &self,
        table: &Object,
        standing: Standing,
        metadata: &TableMetadata,
        owner_asks: bool,
    ) -> Vec<Line> {
        let labels = Protection::of(&self.reader.directory, table.id).labels_in(metadata);
        let (covers, schema) = (self.reader.restriction(table, standing, metadata).covers, metadata.schema());
        let line = |field: &Field| {
            let (top, label) = (*schema.lineage_of(field.id)?.first()?, labels.get(&field.id));
            let level = label.map_or(Level::L0, |label| label.level);
            let inherited =
                if label.is_some_and(|label| label.is_inherited()) { " by inheritance" } else { "" };
            let classified =
                format!("classified {level}{inherited}, and the clearance is {}", self.reader.clearance);
            let grant =
                self.granted(Privilege::Select, None).or_else(|| self.granted(Privilege::Select, Some(top)));
            let (verdict, reason) = match (grant, covers.get(&field.id)) {
                _ if top.id != field.id && level == Level::L0 => return None,
                (None, _) => ("denied", "SELECT is not granted on it".to_owned()),
                (_, Some(Cover::Refusal(_))) => ("denied", format!("{classified}; it has no mask")),
                (_, Some(_)) => {
                    ("masked", format!("{classified}; its mask is {}", label?.mask()?.shown(owner_asks)))
                }
                (Some(grant), None) if level == Level::L0 => ("allowed", grant),
                (Some(_), None) => ("allowed", classified),
            };
            Some((format!("column {}", schema.name_of(field.id)?), verdict, reason))
        };
        schema.all_fields().into_iter().filter_map(line).collect()
    }

    /// The session acts as the principal.
    async fn of_table(&self, session: &mut Session, table: &Object, owner_asks: bool) -> Result<Vec<Line>> {
        let (mut lines, on) = (Vec::new(), Resource::Object(table));
        let standing = Standing {
            owns: self.mastery().is_some(),
            selects: self.granted(Privilege::Select, None).is_some(),
        };
        let actions = [
            (Privilege::Select, Action::Query),
            (Privilege::Insert, Action::Insert),
            (Privilege::Update, Action::UpdateSeen),
            (Privilege::Delete, Action::DeleteSeen),
            (Privilege::Alter, Action::Alter),
            (Privilege::Drop, Action::Drop),
        ];
        for (privilege, action) in actions {
            lines.push(match (self.privilege(privilege), session.may(action, on).await?) {
                ((name, "allowed", why), false) => {
                    (name, "denied", format!("{why}, but policies restrict {}", self.who))
                }
                ((name, "denied", _), true) => (name, "allowed", "granted on some columns".to_owned()),
                (line, _) => line,
            });
        }
        if session.may(Action::Query, on).await? {
            lines.push(self.rows(table, standing));
            let metadata = session.table_of(table).await?.metadata;
            lines.extend(self.columns(table, standing, &metadata, owner_asks));
            lines.push(match session.may(Action::Read, on).await? {
                true => ("files".to_owned(), "allowed", "no policy hides anything in them".to_owned()),
                false => (
                    "files".to_owned(),
                    "denied",
                    "they hold what is hidden; use SQL or Flight SQL".to_owned(),
                ),
            });
        }
        Ok(lines)
    }
}

impl Explain {
    /// The target and what is above it. One who has no privilege on it may still ask why.
    async fn locate(&self, session: &mut Session) -> Result<(Found, Vec<(ObjectId, String, String)>)> {
        let own = session.read_raw();
        let (found, all) =
            (self.on.open_anywhere(session, Action::Describe, false).await, session.visible_objects().await);
        session.read_as(own);
        // As the user, so that the error suggests no name that they may not see.
        let found = if found.is_ok() {
            found?
        } else {
            self.on.open_anywhere(session, Action::Describe, false).await?
        };
        let (all, mut chain, mut id) = (all?, Vec::new(), found.id);
        if let Some(target) = &found.foreign {
            chain.push((id, found.described.clone(), String::new()));
            chain.extend(
                (target.object.kind == Kind::Table)
                    .then(|| (target.object.parent, "its schema".to_owned(), String::new())),
            );
            id = target.catalog;
        }
        while let Some((name, object)) = all.iter().find(|(_, object)| object.id == id) {
            chain.push((id, format!("the {} {name}", object.kind.as_str()), object.owner.clone()));
            id = object.parent;
        }
        let is_beside = |object: &Object| object.kind != Kind::Namespace && object.parent == ObjectId::ROOT;
        if found.foreign.is_none() && !found.object.as_ref().is_some_and(is_beside) {
            chain.push((ObjectId::ROOT, "the lake".to_owned(), String::new()));
        }
        Ok((found, chain))
    }
}

impl Statement for Explain {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Describe, Resource::Lake).await?;
            let (found, chain) = self.locate(session).await?;
            let on = found.object.as_ref().map_or(Resource::Lake, Resource::Object);
            let owner_asks = session.may(Action::Own, on).await?;
            let mut reader = crate::authority::reader(session.lake(), session.acts_for()).await?;
            let (mut who, mut own) = (session.acts_for().name().to_owned(), None);
            if let Some(user) = self.user.as_ref().filter(|user| !same_name(user, &who)) {
                if let Some(refusal) = session.refusal(Action::Own, on).await? {
                    return Err(refusal);
                }
                let user = reader.directory.find(user, Some(Kind::User))?;
                let grantees = reader.directory.acting_as(Some(user.id), &[]);
                who = user.name.clone();
                reader = Reader::new(reader.directory, grantees, reader.now_ms);
                own = Some(session.act_as(&who).await?);
            }
            let case = Case { who, owner: session.owner().await?, reader, chain };
            let mut lines = match &found.object {
                Some(table) if table.kind == Kind::Table && found.foreign.is_none() => {
                    case.of_table(session, table, owner_asks).await?
                }
                _ => found.grantable().into_iter().map(|privilege| case.privilege(privilege)).collect(),
            };
            if let Some(own) = own {
                session.read_as(own);
            }
            if found.object.is_some_and(|object| object.kind == Kind::View) {
                let reason = "a view reads its tables with its reader's grants and policies";
                lines.push(("tables".to_owned(), "as each allows", reason.to_owned()));
            }
            Columns::of(&lines)
                .text("subject", |(subject, ..)| Some(subject))
                .text("access", |(_, verdict, _)| Some(verdict))
                .text("reason", |(.., reason)| Some(reason))
                .finish()
                .map(Outcome::batch)
        })
    }
}
