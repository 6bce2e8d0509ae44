//! `CREATE ROW POLICY` and `DROP ROW POLICY`.

use vatn_base::{Error, Result, same_name};
use vatn_catalog::Kind;
use vatn_engine::extend::{Rule, Running, Statement, Syntax, Token, boxed, check_name};
use vatn_engine::{Outcome, Session};

use super::{Protection, RowPolicy, own_table};
use crate::directory::PUBLIC_ID;
use crate::sql::grants::grantee;
use crate::sql::read_to_change;

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE ROW POLICY", |syntax| Create::parse(syntax, false)),
    ("CREATE OR REPLACE ROW POLICY", |syntax| Create::parse(syntax, true)),
    ("DROP ROW POLICY", |syntax| {
        let (if_exists, name) = (syntax.eat("IF EXISTS"), syntax.word()?);
        boxed(Remove { if_exists, name, table: table(syntax)? })
    }),
    ("ALTER ROW POLICY", |syntax| {
        Err(syntax.unsupported("ALTER ROW POLICY").with_hint("use CREATE OR REPLACE ROW POLICY"))
    }),
];

/// Each is planned for each statement of those whom it names.
const MOST_POLICIES: usize = 1000;

fn table(syntax: &mut Syntax) -> Result<Vec<String>> {
    syntax.expect("ON")?;
    if !syntax.sees_token(1, &Token::Period) {
        syntax.eat("TABLE");
    }
    syntax.name()
}

struct Create {
    or_replace: bool,
    if_not_exists: bool,
    name: String,
    table: Vec<String>,
    /// With none, everybody.
    to: Vec<(Option<Kind>, String)>,
    condition: String,
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
        let (if_not_exists, name) = (!or_replace && syntax.eat("IF NOT EXISTS"), syntax.word()?);
        let table = table(syntax)?;
        syntax.refuse(&[
            ("AS RESTRICTIVE", "a row shows if any policy that names the reader holds"),
            ("FOR", "a policy binds every statement"),
        ])?;
        let to = if syntax.eat("TO") { syntax.list(grantee)? } else { Vec::new() };
        syntax.expect("USING")?;
        syntax.expect_token(&Token::LParen)?;
        let condition = syntax.text_of_expr()?;
        syntax.expect_token(&Token::RParen)?;
        syntax.refuse(&[("WITH CHECK", "CREATE CHECK guards the rows that are written")])?;
        boxed(Self { or_replace, if_not_exists, name, table, to, condition })
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, table) = own_table(session, &self.table).await?;
            check_name(&self.name)?;
            let directory = read_to_change(session).await?;
            let (mut protection, what) =
                (Protection::of(&directory, table.id), format!("row policy {} on {name}", self.name));
            let earlier = protection.policies.iter().position(|policy| same_name(&policy.name, &self.name));
            match earlier {
                Some(_) if self.if_not_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: the {what} already exists")));
                }
                Some(_) if !self.or_replace => {
                    return Err(Error::already_exists(format!("the {what} already exists"))
                        .with_hint("use CREATE OR REPLACE ROW POLICY"));
                }
                Some(earlier) => drop(protection.policies.remove(earlier)),
                None if protection.policies.len() >= MOST_POLICIES => {
                    return Err(Error::limit(format!("a table has at most {MOST_POLICIES} row policies"))
                        .with_hint("write one that looks current_user() up in a table"));
                }
                None => {}
            }
            let named = self.to.iter().map(|(kind, name)| Ok(directory.find(name, *kind)?.id.to_string()));
            let mut to = named.collect::<Result<Vec<_>>>()?;
            to.extend(self.to.is_empty().then(|| PUBLIC_ID.to_string()));
            let condition = session.formula(&table, &self.condition, None).await;
            let condition = condition.map_err(|e| e.context(format!("cannot create the {what}")))?;
            protection.policies.push(RowPolicy { name: self.name.clone(), to, condition });
            protection.stage(session, table.id)?;
            Ok(Outcome::done(format!("Created {what}")))
        })
    }
}

struct Remove {
    if_exists: bool,
    name: String,
    table: Vec<String>,
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, table) = own_table(session, &self.table).await?;
            let mut protection = Protection::of(&read_to_change(session).await?, table.id);
            let (policies, what) = (&mut protection.policies, format!("row policy {} on {name}", self.name));
            match policies.iter().position(|policy| same_name(&policy.name, &self.name)) {
                Some(position) => drop(policies.remove(position)),
                None if self.if_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: there is no {what}")));
                }
                None => {
                    return Err(Error::not_found(format!("there is no {what}"))
                        .suggest(&self.name, policies.iter().map(|policy| &policy.name)));
                }
            }
            if policies.is_empty() {
                session.warn(format!(
                    "{name} has no row policy left, so whoever may select from it sees every row"
                ));
            }
            protection.stage(session, table.id)?;
            Ok(Outcome::done(format!("Dropped {what}")))
        })
    }
}
