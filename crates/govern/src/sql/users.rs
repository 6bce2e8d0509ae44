//! `CREATE USER`, `ALTER USER`, `DROP USER`, `CREATE ROLE` and `DROP ROLE`.

use vatn_base::{Error, Result};
use vatn_catalog::Kind;
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session};

use super::{Properties, create, created_now, manageable, new_user, read_to_change};
use crate::authority::is_by_password;
use crate::directory::{ADMIN_ID, PUBLIC_ID, property, stored};
use crate::policy::Level;
use crate::secret::{self, LONGEST_PASSWORD, Salt};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE USER", |syntax| Create::parse(syntax, Kind::User)),
    ("CREATE ROLE", |syntax| Create::parse(syntax, Kind::Role)),
    ("ALTER USER", |syntax| Alter::parse(syntax, Kind::User)),
    ("ALTER ROLE", |syntax| Alter::parse(syntax, Kind::Role)),
    ("DROP USER", |syntax| Remove::parse(syntax, Kind::User)),
    ("DROP ROLE", |syntax| Remove::parse(syntax, Kind::Role)),
];

/// PostgreSQL's limit, to which its clients may cut a name.
const LONGEST_NAME: usize = 63;

fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-.@/ ".contains(c);
    if name.trim() != name || !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(Error::invalid(format!("{name:?} cannot name a user or role")).with_hint(format!(
            "give 1 to {LONGEST_NAME} bytes of letters, digits, inner spaces and _ - . @ /"
        )));
    }
    Ok(())
}

/// What may follow a user's or role's name.
struct Clauses {
    password: Option<Option<String>>,
    clearance: Option<Level>,
}

/// `[WITH] PASSWORD 'text'` or `PASSWORD NULL`, and `CLEARANCE level`, which must end the statement.
///
/// A password may be anywhere in a statement that is wrong, so these errors quote none of it.
fn clauses(syntax: &mut Syntax, kind: Kind) -> Result<Clauses> {
    let cleared = |syntax: &mut Syntax| syntax.eat("CLEARANCE").then(|| Level::parse(syntax)).transpose();
    let wrong = || {
        Error::syntax("syntax error: expected PASSWORD, text in single quotes, and the end of the statement")
            .with_hint("write PASSWORD '…', or PASSWORD NULL for none")
    };
    let mut password = None;
    syntax.eat_any(&["WITH", "SET"]);
    let first = cleared(syntax)?;
    if kind == Kind::Role && !syntax.at_end() {
        return Err(Error::syntax("syntax error: a role has a name and a CLEARANCE, and nothing else")
            .with_hint("CREATE USER makes one who can sign in"));
    }
    if syntax.eat_any(&["PASSWORD", "ENCRYPTED PASSWORD", "IDENTIFIED BY"]).is_some() {
        syntax.eat_token(&Token::Eq);
        password = Some(if syntax.eat("NULL") { None } else { Some(syntax.text().map_err(|_| wrong())?) });
    }
    let clearance = if first.is_some() { first } else { cleared(syntax)? };
    let unsupported = [
        ("RENAME", "create another user, and drop this one"),
        ("SUPERUSER", "GRANT admin TO the user"),
        ("VALID UNTIL", "give the user a token that expires"),
    ];
    if let Some((words, hint)) = unsupported.into_iter().find(|(words, _)| syntax.sees(words)) {
        return Err(Error::unsupported(format!("{words} is not supported")).with_hint(hint));
    }
    if syntax.at_end() { Ok(Clauses { password, clearance }) } else { Err(wrong()) }
}

async fn set_password(user: &mut Properties, password: Option<&str>) -> Result<()> {
    for name in [stored::VERIFIER, stored::PASSWORD_ID, stored::PASSWORD_SET_BY] {
        user.remove(name);
    }
    let Some(password) = password else { return Ok(()) };
    if !(1..=LONGEST_PASSWORD).contains(&password.len()) || password.contains('\0') {
        return Err(Error::invalid(format!("a password has 1 to {LONGEST_PASSWORD} bytes, and no NUL"))
            .with_hint("write PASSWORD NULL for none"));
    }
    if secret::token_id(password).is_some() || crate::sign_in::is_short_lived(password) {
        return Err(Error::invalid("a password cannot have the form of a token"));
    }
    let salt = user.get(stored::SALT).and_then(|salt| Salt::parse(salt));
    let (_, verifier) = salt.ok_or_else(|| Error::corrupt("the user has no salt"))?.derive(password).await?;
    user.insert(stored::VERIFIER.to_owned(), verifier.stored());
    user.insert(stored::PASSWORD_ID.to_owned(), secret::new_id()?);
    user.insert(stored::HAD_CREDENTIAL.to_owned(), true.to_string());
    Ok(())
}

struct Create {
    kind: Kind,
    if_not_exists: bool,
    name: String,
    clauses: Clauses,
}

impl Create {
    fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
        let (if_not_exists, name) = (syntax.eat("IF NOT EXISTS"), syntax.word()?);
        boxed(Self { kind, if_not_exists, name, clauses: clauses(syntax, kind)? })
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Administer, Resource::Lake).await?;
            check_name(&self.name)?;
            if let Some(other) = read_to_change(session).await?.named(&self.name) {
                let exists = format!("the {} {} already exists", other.kind.as_str(), other.name);
                return match self.if_not_exists && other.kind == self.kind {
                    true => Ok(Outcome::done(format!("Nothing to do: {exists}"))),
                    false => {
                        Err(Error::already_exists(exists).with_hint("users and roles share their names"))
                    }
                };
            }
            let mut properties =
                if self.kind == Kind::User { new_user(session)? } else { created_now(session) };
            set_password(&mut properties, self.clauses.password.clone().flatten().as_deref()).await?;
            properties.extend(
                self.clauses.clearance.map(|level| (stored::CLEARANCE.to_owned(), level.to_string())),
            );
            create(session, self.kind, &self.name, properties);
            Ok(Outcome::done(format!("Created {} {}", self.kind.as_str(), self.name)))
        })
    }
}

struct Alter {
    kind: Kind,
    name: String,
    clauses: Clauses,
}

impl Alter {
    fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
        let (name, clauses) = (syntax.word()?, clauses(syntax, kind)?);
        if clauses.password.is_none() && clauses.clearance.is_none() {
            return Err(syntax.expected(if kind == Kind::User {
                "PASSWORD or CLEARANCE"
            } else {
                "CLEARANCE"
            }));
        }
        boxed(Self { kind, name, clauses })
    }
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let directory = read_to_change(session).await?;
            let user = match self.clauses.clearance {
                Some(_) => {
                    session.authorize(Action::Administer, Resource::Lake).await?;
                    directory.find(&self.name, Some(self.kind))?
                }
                None => manageable(session, &directory, &self.name).await?,
            };
            let mut properties = user.properties.clone();
            if let Some(level) = self.clauses.clearance {
                if [ADMIN_ID, PUBLIC_ID].contains(&user.id) {
                    return Err(Error::invalid("admin always has the clearance L5, and public L0"));
                }
                properties.insert(stored::CLEARANCE.to_owned(), level.to_string());
            }
            if let Some(password) = &self.clauses.password {
                set_password(&mut properties, password.as_deref()).await?;
                if let Some(proof) = session.acts_for().proof().filter(|proof| is_by_password(user, proof)) {
                    properties.insert(stored::PASSWORD_SET_BY.to_owned(), proof.sign_in.to_string());
                }
            }
            session.stage_properties(user, properties);
            Ok(Outcome::done(format!("Altered {} {}", self.kind.as_str(), user.name)))
        })
    }
}

struct Remove {
    kind: Kind,
    if_exists: bool,
    name: String,
}

impl Remove {
    fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
        boxed(Self { kind, if_exists: syntax.eat("IF EXISTS"), name: syntax.word()? })
    }
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Administer, Resource::Lake).await?;
            let (directory, noun) = (read_to_change(session).await?, self.kind.as_str());
            if self.if_exists && directory.named(&self.name).is_none() {
                return Ok(Outcome::done(format!("Nothing to do: there is no {noun} {}", self.name)));
            }
            let gone = directory.find(&self.name, Some(self.kind))?;
            if [ADMIN_ID, PUBLIC_ID].contains(&gone.id) {
                return Err(Error::invalid(format!(
                    "the {noun} {} is built in, and cannot be dropped",
                    gone.name
                )));
            }
            let id = gone.id.to_string();
            let tokens = directory.tokens.iter().filter(|token| property(token, stored::USER) == Some(&id));
            let grants =
                directory.grants.iter().filter(|(grant, _)| [grant.grantee, grant.on].contains(&gone.id));
            for object in tokens.chain(grants.map(|(_, object)| object)).chain([gone]) {
                session.stage_drop(object);
            }
            session.stage_record(vatn_catalog::Document::remove_private(&crate::directory::owner_of(gone)));
            Ok(Outcome::done(format!("Dropped {noun} {}", gone.name)))
        })
    }
}
