//! Static masking: `CREATE TABLE … AS`, reading as one with a lower clearance would.

use vatn_base::{ErrorKind, Result};
use vatn_engine::extend::{Running, Statement, Syntax, Token, boxed, spell};
use vatn_engine::{Outcome, Session};

use crate::policy::{Level, read_at};

struct MaskedCopy {
    level: Level,
    sql: String,
}

pub(super) fn parse(syntax: &mut Syntax, verb: &str) -> Result<Box<dyn Statement>> {
    let unless = if syntax.eat("IF NOT EXISTS") { "IF NOT EXISTS " } else { "" };
    let name = spell(&syntax.name()?);
    let level = if syntax.eat("FOR CLEARANCE") { Level::parse(syntax)? } else { Level::L0 };
    if syntax.at_end() || syntax.sees_token(0, &Token::LParen) {
        return Err(syntax.expected("FROM and a table, or AS and a query"));
    }
    let rest = match syntax.eat("FROM") {
        true => format!("AS SELECT * FROM {}", spell(&syntax.name()?)),
        false => syntax.take_rest(),
    };
    boxed(MaskedCopy { level, sql: format!("{verb} {unless}{name} {rest}") })
}

impl Statement for MaskedCopy {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let own = read_at(session, self.level).await?;
            let created = session.execute_within(&self.sql).await;
            session.read_as(own);
            created.map_err(|e| match e.kind() {
                ErrorKind::Denied if e.to_string().contains("has no mask") => {
                    e.with_hint("give the column a mask, or leave it out with AS SELECT * EXCEPT (…) FROM …")
                }
                _ => e,
            })
        })
    }
}
