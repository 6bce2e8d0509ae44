//! `GRANT` and `REVOKE`, of privileges and of roles.

use std::collections::HashSet;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::extend::{Action, Privilege, Resource, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session};

use super::target::Target;
use super::{create, created_now, read_to_change};
use crate::directory::{ADMIN_ID, Directory, Grant, PRIVILEGES, PUBLIC_ID, stored};

pub(super) const GRAMMAR: &[Rule] =
    &[("GRANT", |syntax| Change::parse(syntax, true)), ("REVOKE", |syntax| Change::parse(syntax, false))];

/// Grants on dropped objects wait for `RESTORE` to bring those back, until there are more than this.
const MOST_DORMANT: usize = 1000;

enum What {
    Roles(Vec<String>),
    /// `None` stands for `ALL`.
    Privileges(Vec<Option<Privilege>>, Target),
}

struct Change {
    grants: bool,
    what: What,
    grantees: Vec<(Option<Kind>, String)>,
}

fn privilege(syntax: &mut Syntax) -> Result<Option<Privilege>> {
    if syntax.eat_any(&["ALL PRIVILEGES", "ALL"]).is_some() {
        return Ok(None);
    }
    let Some(found) = PRIVILEGES.into_iter().find(|known| syntax.eat(known.as_str())) else {
        return Err(no_privilege(&syntax.word()?));
    };
    if syntax.sees_token(0, &Token::LParen) {
        return Err(syntax
            .unsupported("a grant on some columns")
            .with_hint("a grant covers the whole table"));
    }
    Ok(Some(found))
}

fn no_privilege(word: &str) -> Error {
    let names = PRIVILEGES.map(Privilege::as_str);
    Error::syntax(format!("there is no privilege {word}"))
        .with_hint(format!("there are {} and ALL", names.join(", ")))
        .suggest(word, names)
}

pub(super) fn grantee(syntax: &mut Syntax) -> Result<(Option<Kind>, String)> {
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

    /// The grants that the statement means, and what to call them.
    async fn of_privileges(
        &self,
        session: &mut Session,
        directory: &Directory,
        given: &[Option<Privilege>],
        target: &Target,
    ) -> Result<(Vec<Grant>, String)> {
        let found = target.open(session, Action::Own).await?;
        let (grantable, mut privileges) = (found.grantable(), Vec::new());
        for privilege in given {
            match privilege {
                None => privileges.extend(if self.grants { found.all() } else { &grantable }),
                Some(privilege) if grantable.contains(privilege) => privileges.push(*privilege),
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
        let mut meant = Vec::new();
        for grantee in self.grantees(directory)? {
            let grant = |privilege: &Privilege| Grant {
                grantee: grantee.id,
                on: found.id,
                privilege: Some(*privilege),
            };
            meant.extend(privileges.iter().map(grant));
        }
        let names = listed(given.iter().map(|privilege| privilege.map_or("ALL", Privilege::as_str)));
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
                meant.push(Grant { grantee: grantee.id, on: role.id, privilege: None });
            }
        }
        Ok((meant, listed(names.iter().map(String::as_str))))
    }
}

async fn forget_dormant(session: &mut Session, directory: &Directory) -> Result<()> {
    if directory.grants.len() <= MOST_DORMANT {
        return Ok(());
    }
    let mut living = HashSet::from([ObjectId::ROOT, Object::default_namespace().id]);
    for family in
        [Family::Namespace, Family::Relation, Family::Storage, Family::Catalog, Family::Pipe, Family::Volume]
    {
        living.extend(session.objects_of(family).await?.iter().map(|object| object.id));
    }
    let is_dormant = |grant: &Grant| grant.privilege.is_some() && !living.contains(&grant.on);
    let mut dormant: Vec<_> =
        directory.grants.iter().filter(|(grant, _)| is_dormant(grant)).map(|(_, object)| object).collect();
    dormant.sort_by_key(|object| std::cmp::Reverse(object.version));
    dormant.into_iter().skip(MOST_DORMANT).for_each(|object| session.stage_drop(object));
    Ok(())
}

impl Statement for Change {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let directory = read_to_change(session).await?;
            let (meant, what) = match &self.what {
                What::Privileges(given, target) => {
                    self.of_privileges(session, &directory, given, target).await?
                }
                What::Roles(names) => {
                    session.authorize(Action::Administer, Resource::Lake).await?;
                    self.of_roles(&directory, names)?
                }
            };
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
            for grant in
                meant.iter().filter(|grant| !directory.grants.contains_key(grant) && seen.insert(**grant))
            {
                let mut properties = created_now(session);
                properties.insert(stored::GRANTED_BY.to_owned(), session.acts_for().name().to_owned());
                create(session, Kind::Grant, &grant.name(), properties);
            }
            forget_dormant(session, &directory).await?;
            Ok(Outcome::done(format!("Granted {what} to {whom}")))
        })
    }
}
