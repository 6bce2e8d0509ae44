//! `GRANT` and `REVOKE`, of privileges and of roles.

use std::collections::HashSet;

use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Object};
use vatn_engine::extend::{
    Action, ForeignTarget, Privilege, Resource, Rule, Running, Statement, Syntax, Token, boxed,
};
use vatn_engine::{Outcome, Session};
use vatn_table::FieldId;

use super::stamp::change_only;
use super::target::{Found, Target};
use super::{create, created_now, read, read_to_change};
use crate::directory::{ADMIN_ID, Directory, Grant, PRIVILEGES, PUBLIC_ID, stored};

pub(super) const GRAMMAR: &[Rule] =
    &[("GRANT", |syntax| Change::parse(syntax, true)), ("REVOKE", |syntax| Change::parse(syntax, false))];

pub(crate) enum What {
    Roles(Vec<String>),
    Privileges(Vec<Given>, Target),
}

/// A privilege, or `None` for `ALL`, and the columns that it is on, unless it is on all.
pub(crate) type Given = (Option<Privilege>, Vec<String>);

/// A name, and whether it is a user's or a role's if that is said.
pub(crate) type Grantee = (Option<Kind>, String);

pub(crate) struct Change {
    pub(crate) grants: bool,
    pub(crate) what: What,
    pub(crate) grantees: Vec<Grantee>,
}

pub(crate) fn privilege(syntax: &mut Syntax) -> Result<Given> {
    if syntax.eat_any(&["ALL PRIVILEGES", "ALL"]).is_some() {
        return Ok((None, Vec::new()));
    }
    let Some(found) = PRIVILEGES.into_iter().find(|known| syntax.eat(known.as_str())) else {
        return Err(no_privilege(&syntax.word()?));
    };
    if !syntax.sees_token(0, &Token::LParen) {
        return Ok((Some(found), Vec::new()));
    }
    if found != Privilege::Select {
        let what = format!("{} on some columns", found.as_str());
        return Err(syntax.unsupported(&what).with_hint("only SELECT is granted by the column"));
    }
    syntax.expect_token(&Token::LParen)?;
    let columns = syntax.list(Syntax::word)?;
    syntax.expect_token(&Token::RParen).map(|()| (Some(found), columns))
}

/// The ids of the columns that a grant names.
async fn column_ids(session: &mut Session, found: &Found, names: &[String]) -> Result<Vec<FieldId>> {
    let Some(table) =
        found.object.as_ref().filter(|object| object.kind == Kind::Table && found.foreign.is_none())
    else {
        return Err(Error::unsupported(format!(
            "a grant on some columns of {} is not supported",
            found.described
        ))
        .with_hint("only the columns of the lake's tables are granted one by one"));
    };
    let metadata = session.table_of(table).await?.metadata;
    names.iter().map(|name| Ok(metadata.schema().resolve(std::slice::from_ref(name))?.id)).collect()
}

/// Stages a grant, which lapses at `until_ms` if that is given. One that is there can only come to last longer.
/// The directory must have been read to be changed, and the caller has authorized this.
pub(crate) fn stage(session: &mut Session, directory: &Directory, grant: Grant, until_ms: Option<i64>) {
    stage_on(session, directory, grant, until_ms, None);
}

/// The lake has no object for a database's schema or table, so a grant on one records what it is on.
pub(crate) fn stage_on(
    session: &mut Session,
    directory: &Directory,
    grant: Grant,
    until_ms: Option<i64>,
    foreign: Option<&ForeignTarget>,
) {
    let mut properties = created_now(session);
    if let Some(ForeignTarget { name, object, catalog }) = foreign {
        let facts = [
            (stored::ON_CATALOG, catalog.to_string()),
            (stored::ON_KIND, object.kind.as_str().to_owned()),
            (stored::ON_NAME, name.clone()),
        ];
        properties.extend(facts.map(|(key, value)| (key.to_owned(), value)));
    }
    properties.insert(stored::GRANTED_BY.to_owned(), session.acts_for().name().to_owned());
    properties.extend(until_ms.map(|until| (stored::EXPIRES.to_owned(), until.to_string())));
    match (directory.grants.get(&grant), directory.lapse_of(&grant)) {
        (None, _) => create(session, Kind::Grant, &grant.name(), properties),
        (Some(record), Some(old)) if until_ms.is_none_or(|new| new > old) => {
            session.stage_properties(record, properties)
        }
        (Some(_), _) => {}
    }
}

fn no_privilege(word: &str) -> Error {
    let names = PRIVILEGES.map(Privilege::as_str);
    Error::syntax(format!("there is no privilege {word}"))
        .with_hint(format!("there are {} and ALL", names.join(", ")))
        .suggest(word, names)
}

pub(crate) fn grantee(syntax: &mut Syntax) -> Result<Grantee> {
    let alone = [Token::EOF, Token::SemiColon, Token::Comma].iter().any(|next| syntax.sees_token(1, next));
    let kinds = [("USER", Kind::User), ("ROLE", Kind::Role)];
    let kind = kinds.into_iter().find(|(word, _)| !alone && syntax.eat(word)).map(|(_, kind)| kind);
    Ok((kind, syntax.word()?))
}

fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names).join(", ")
}

impl Change {
    fn parse(syntax: &mut Syntax, grants: bool) -> Result<Box<dyn Statement>> {
        let what = if syntax.sees("ALL") || PRIVILEGES.iter().any(|known| syntax.sees(known.as_str())) {
            let privileges = syntax.list(privilege)?;
            syntax.expect("ON")?;
            What::Privileges(privileges, Target::parse(syntax)?)
        } else {
            syntax.eat("ROLE");
            let roles = syntax.list(Syntax::word)?;
            if syntax.sees("ON") {
                return Err(no_privilege(&roles[0]));
            }
            What::Roles(roles)
        };
        syntax.expect(if grants { "TO" } else { "FROM" })?;
        let grantees = syntax.list(grantee)?;
        syntax.refuse(&[
            ("WITH GRANT OPTION", "an object's owner and administrators grant on it"),
            ("WITH ADMIN OPTION", "administrators grant roles"),
        ])?;
        boxed(Self { grants, what, grantees })
    }

    fn grantees<'a>(&self, directory: &'a Directory) -> Result<Vec<&'a Object>> {
        self.grantees.iter().map(|(kind, name)| directory.find(name, *kind)).collect()
    }

    /// The grants that the statement means, and what to call them, if the principal may give and take those.
    pub(crate) async fn meant(
        &self,
        session: &mut Session,
        directory: &Directory,
    ) -> Result<(Vec<Grant>, String, Option<ForeignTarget>)> {
        match &self.what {
            What::Privileges(given, target) => {
                let found = target.open_anywhere(session, Action::Own, !self.grants).await?;
                let (meant, what) = self.of_privileges(session, directory, given, &found).await?;
                Ok((meant, what, found.foreign))
            }
            What::Roles(names) => {
                session.authorize(Action::Administer, Resource::Lake).await?;
                self.of_roles(directory, names).map(|(meant, what)| (meant, what, None))
            }
        }
    }

    async fn of_privileges(
        &self,
        session: &mut Session,
        directory: &Directory,
        given: &[Given],
        found: &Found,
    ) -> Result<(Vec<Grant>, String)> {
        let (grantable, mut privileges) = (found.grantable(), Vec::new());
        for (privilege, columns) in given {
            match privilege {
                None => {
                    let all = if self.grants { found.all() } else { &grantable };
                    privileges.extend(all.iter().map(|privilege| (*privilege, None)));
                }
                Some(privilege) if !columns.is_empty() => {
                    let ids = column_ids(session, found, columns).await?;
                    privileges.extend(ids.into_iter().map(|id| (*privilege, Some(id))));
                }
                Some(privilege) if grantable.contains(privilege) => privileges.push((*privilege, None)),
                Some(other) => {
                    let known = listed(grantable.iter().map(|privilege| privilege.as_str()));
                    return Err(Error::invalid(format!(
                        "{} has no privilege {}",
                        found.described,
                        other.as_str()
                    ))
                    .with_hint(format!("it has {known}")));
                }
            }
        }
        if !self.grants && privileges.contains(&(Privilege::Select, None)) {
            let on_columns = directory.column_grants.get(&found.id).into_iter().flatten();
            privileges.extend(on_columns.map(|grant| (Privilege::Select, grant.column)));
        }
        let mut meant = Vec::new();
        for grantee in self.grantees(directory)? {
            let grant = |(privilege, column): &(Privilege, Option<FieldId>)| Grant {
                grantee: grantee.id,
                on: found.id,
                privilege: Some(*privilege),
                column: *column,
            };
            meant.extend(privileges.iter().map(grant));
        }
        let name = |(privilege, columns): &Given| match privilege.map_or("ALL", Privilege::as_str) {
            name if columns.is_empty() => name.to_owned(),
            name => format!("{name} ({})", columns.join(", ")),
        };
        let names = Vec::from_iter(given.iter().map(name)).join(", ");
        Ok((meant, format!("{names} on {}", found.described)))
    }

    /// Each role goes to each grantee, so a cycle through several new grants implies one through a single one.
    fn of_roles(&self, directory: &Directory, names: &[String]) -> Result<(Vec<Grant>, String)> {
        let mut meant = Vec::new();
        for name in names {
            let role = directory.named(name).filter(|admin| admin.id == ADMIN_ID);
            let role = role.map_or_else(|| directory.find(name, Some(Kind::Role)), Ok)?;
            if role.id == PUBLIC_ID {
                return Err(Error::invalid("everybody has the role public, always"));
            }
            for grantee in self.grantees(directory)? {
                if grantee.id == ADMIN_ID {
                    return Err(Error::invalid("admin may do anything, and has no roles"));
                }
                if self.grants && directory.with_roles([role.id]).contains(&grantee.id) {
                    return Err(Error::invalid(format!("cannot grant {} to {}", role.name, grantee.name))
                        .because("a role cannot be a member of itself, at any depth"));
                }
                meant.push(Grant { grantee: grantee.id, on: role.id, privilege: None, column: None });
            }
        }
        Ok((meant, listed(names.iter().map(String::as_str))))
    }
}

impl Statement for Change {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let is_of_roles = matches!(self.what, What::Roles(_));
            let directory = if is_of_roles { read_to_change(session).await? } else { read(session).await? };
            let (meant, what, foreign) = self.meant(session, &directory).await?;
            change_only(session, &directory, meant.iter().map(|grant| grant.on).collect()).await?;
            let whom = listed(self.grantees.iter().map(|(_, name)| name.as_str()));
            if !self.grants {
                let held: Vec<_> = meant.iter().filter_map(|grant| directory.grants.get(grant)).collect();
                if held.is_empty() {
                    session.warn(format!(
                        "there was no such grant to {whom}; SHOW GRANTS also lists those through a role, a namespace or the lake"
                    ));
                }
                held.into_iter().for_each(|object| session.stage_drop(object));
                return Ok(Outcome::done(format!("Revoked {what} from {whom}")));
            }
            let mut seen = HashSet::new();
            for grant in meant.into_iter().filter(|grant| seen.insert(*grant)) {
                stage_on(session, &directory, grant, None, foreign.as_ref());
            }
            Ok(Outcome::done(format!("Granted {what} to {whom}")))
        })
    }
}
