//! `system.users`, `roles`, `tokens` and `grants`, and `SHOW` of each.
//!
//! An administrator sees all. Others see themselves, their roles and tokens, the grants to those, and the
//! grants on what they own.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{Array, AsArray, RecordBatch};
use vatn_base::{Result, fold, same_name};
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::extend::{
    Action, Columns, Resource, Rule, Running, Statement, Syntax, SystemTable, boxed, parse_name,
};
use vatn_engine::{Outcome, Session};

use super::target::{Found, Target};
use super::{own_user, read};
use crate::authority::groups_of;
use crate::directory::{ADMIN_ID, Directory, catalog_of, property, stored, time};

pub(crate) const TABLES: &[SystemTable] = &[
    ("system.grants", |session| Box::pin(async move { ShowGrants::default().rows(session).await })),
    ("system.roles", |session| Box::pin(principals(session, Kind::Role))),
    ("system.tokens", |session| Box::pin(tokens(session))),
    ("system.users", |session| Box::pin(principals(session, Kind::User))),
    ("information_schema.role_table_grants", |session| Box::pin(table_grants(session))),
];

pub(super) const GRAMMAR: &[Rule] = &[
    ("SHOW GRANTS", |syntax| boxed(ShowGrants::clauses(syntax)?)),
    ("SHOW ROLES", |_| boxed(Show(TABLES[1]))),
    ("SHOW TOKENS", |_| boxed(Show(TABLES[2]))),
    ("SHOW USERS", |_| boxed(Show(TABLES[3]))),
];

struct Show(SystemTable);

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move { (self.0.1)(session).await.map(Outcome::batch) })
    }
}

/// The users and roles of which the session may know all.
async fn known(session: &mut Session, directory: &Directory) -> Result<BTreeSet<ObjectId>> {
    if session.is_administrator().await? {
        return Ok(directory.principals.keys().copied().collect());
    }
    let user = own_user(session, directory).await?.map(|user| user.id);
    let mut own = directory.acting_as(user, groups_of(session.acts_for()));
    // Under `as_of` the directory is an old one, in which the user may still be an administrator.
    own.remove(&ADMIN_ID);
    Ok(own)
}

async fn principals(session: &mut Session, kind: Kind) -> Result<RecordBatch> {
    let directory = read(session).await?;
    let known = known(session, &directory).await?;
    let mut rows: Vec<_> = known.iter().filter_map(|id| directory.principals.get(id)).collect();
    rows.retain(|principal| principal.kind == kind);
    rows.sort_by_key(|principal| fold(&principal.name));
    let roles = |principal: &Object| {
        let others = directory.with_roles([principal.id]).into_iter().filter(|id| *id != principal.id);
        Vec::from_iter(others.filter_map(|id| directory.name_of(id)).collect::<BTreeSet<_>>()).join(", ")
    };
    let mut columns = Columns::of(&rows)
        .text("name", |principal| Some(&principal.name))
        .text("roles", |principal| Some(roles(principal)).filter(|roles| !roles.is_empty()))
        .flag("is_administrator", |principal| Some(directory.with_roles([principal.id]).contains(&ADMIN_ID)));
    if kind == Kind::User {
        columns = columns.flag("has_password", |user| Some(directory.password_of(user).is_some()));
    }
    let clearance =
        |principal: &Object| directory.clearance_of(&directory.acting_as(Some(principal.id), &[]));
    columns
        .time("created_at", session.zone(), |principal| time(principal, stored::CREATED))
        .text("clearance", |principal| Some(clearance(principal).to_string()))
        .finish()
}

async fn tokens(session: &mut Session) -> Result<RecordBatch> {
    let directory = read(session).await?;
    let (known, now) = (known(session, &directory).await?, session.lake().ambient().now_ms());
    let mut rows: Vec<_> = directory
        .tokens
        .iter()
        .filter_map(|token| Some((token, directory.credentials.get(&token.name)?)))
        .collect();
    rows.retain(|(_, credential)| known.contains(&credential.user));
    rows.sort_by_key(|(token, _)| (time(token, stored::CREATED), token.version, &token.name));
    Columns::of(&rows)
        .text("id", |(token, _)| Some(&token.name))
        .text("user_name", |(_, credential)| directory.name_of(credential.user))
        .text("comment", |(token, _)| property(token, stored::COMMENT))
        .time("created_at", session.zone(), |(token, _)| time(token, stored::CREATED))
        .time("expires_at", session.zone(), |(_, credential)| credential.expires_ms)
        .flag("expired", |(_, credential)| Some(!credential.is_live(now)))
        .finish()
}

/// The grants on tables and views themselves, in the standard's columns.
async fn table_grants(session: &mut Session) -> Result<RecordBatch> {
    let all = ShowGrants::default().rows(session).await?;
    let text = |column: &str, row: usize| {
        let texts = all.column_by_name(column)?.as_string_opt::<i32>()?;
        texts.is_valid(row).then(|| texts.value(row))
    };
    let on_relation = |row: usize| {
        let is_whole =
            matches!(text("object_type", row)?, "table" | "view") && !text("privilege", row)?.contains('(');
        Some((row, parse_name(text("object_name", row).filter(|_| is_whole)?).ok()?))
    };
    Columns::of(&Vec::from_iter((0..all.num_rows()).filter_map(on_relation)))
        .text("grantor", |(row, _)| text("granted_by", *row))
        .text("grantee", |(row, _)| text("grantee", *row))
        .text("table_schema", |(_, name)| Some(name.split_last()?.1.join(".")))
        .text("table_name", |(_, name)| name.last())
        .text("privilege_type", |(row, _)| text("privilege", *row))
        .finish()
}

/// `ON` keeps the grants on an object and on those above it, and `TO` those to a grantee and its roles.
#[derive(Default)]
pub(crate) struct ShowGrants {
    on: Option<Target>,
    to: Option<(Option<Kind>, String)>,
}

impl ShowGrants {
    pub(crate) fn clauses(syntax: &mut Syntax) -> Result<Self> {
        let mut show = Self::default();
        while let Some(word) = syntax.eat_any(&["ON", "TO", "FOR"]) {
            match word {
                "ON" => show.on = Some(Target::parse(syntax)?),
                _ => show.to = Some(super::grants::grantee(syntax)?),
            }
        }
        Ok(show)
    }

    async fn grantees(
        &self,
        session: &mut Session,
        directory: &Directory,
    ) -> Result<Option<BTreeSet<ObjectId>>> {
        let Some((kind, name)) = &self.to else { return Ok(None) };
        let known = known(session, directory).await?;
        if !known.iter().filter_map(|id| directory.name_of(*id)).any(|own| same_name(own, name)) {
            session.authorize(Action::Administer, Resource::Lake).await?;
        }
        Ok(Some(directory.acting_as(Some(directory.find(name, *kind)?.id), &[])))
    }

    pub(crate) async fn rows(&self, session: &mut Session) -> Result<RecordBatch> {
        let directory = read(session).await?;
        let (known, grantees) =
            (known(session, &directory).await?, self.grantees(session, &directory).await?);
        let objects: HashMap<_, _> =
            session.visible_objects().await?.into_iter().map(|named| (named.1.id, named)).collect();
        let above = |id: &ObjectId| {
            let (_, object) = objects.get(id)?;
            matches!(object.kind, Kind::Namespace | Kind::Table | Kind::View | Kind::Volume | Kind::Function)
                .then_some(object.parent)
        };
        let reaching: Option<Vec<_>> = match &self.on {
            Some(target) => Some(match target.open_anywhere(session, Action::Describe, false).await? {
                Found { foreign: Some(target), id, .. } => {
                    vec![id, target.object.parent, target.catalog]
                }
                found => std::iter::successors(Some(found.id), above).collect(),
            }),
            None => None,
        };
        let (mut rows, now_ms) = (Vec::new(), session.lake().ambient().now_ms());
        for (grant, record) in &directory.grants {
            if !directory.holds(grant, now_ms)
                || grantees.as_ref().is_some_and(|wanted| !wanted.contains(&grant.grantee))
                || reaching.as_ref().is_some_and(|wanted| !wanted.contains(&grant.on))
            {
                continue;
            }
            let (kind, name, object) = match objects.get(&grant.on) {
                _ if grant.privilege.is_none() => ("role", directory.name_of(grant.on), None),
                _ if grant.on == ObjectId::ROOT => ("lake", Some("lake"), None),
                Some((name, object)) => (object.kind.as_str(), Some(name.as_str()), Some(object)),
                None => match catalog_of(record)
                    .and_then(|id| objects.get(&id))
                    .zip(property(record, stored::ON_KIND))
                {
                    Some(((_, catalog), kind)) => (kind, property(record, stored::ON_NAME), Some(catalog)),
                    None => continue,
                },
            };
            let on = object.map_or(Resource::Lake, Resource::Object);
            if known.contains(&grant.grantee) || session.may(Action::Own, on).await? {
                let mut privilege = grant.privilege_name().to_owned();
                if let Some((column, table)) = grant.column.zip(object) {
                    let metadata = session.table_of(table).await?.metadata;
                    let column = [metadata.schema()]
                        .into_iter()
                        .chain(metadata.schemas.iter().rev())
                        .find_map(|schema| schema.sql_name_of(column));
                    privilege += &format!(" ({})", column.unwrap_or_default());
                }
                rows.push((directory.name_of(grant.grantee), kind, name, privilege, grant, record));
            }
        }
        rows.sort_by_key(|(grantee, kind, name, _, grant, _)| {
            (*grantee, *kind, *name, grant.privilege, grant.column)
        });
        Columns::of(&rows)
            .text("grantee", |(grantee, ..)| *grantee)
            .text("privilege", |(.., privilege, _, _)| Some(privilege))
            .text("object_type", |(_, kind, ..)| Some(kind))
            .text("object_name", |(_, _, name, ..)| *name)
            .text("granted_by", |(.., record)| property(record, stored::GRANTED_BY))
            .time("expires_at", session.zone(), |(.., grant, _)| directory.lapse_of(grant))
            .finish()
    }
}

impl Statement for ShowGrants {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move { self.rows(session).await.map(Outcome::batch) })
    }
}
