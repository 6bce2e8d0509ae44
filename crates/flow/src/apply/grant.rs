//! A `GRANT` as one grant for each of its privileges and grantees, so that each can come and go alone.

use vatn_base::{Result, quote_name};
use vatn_catalog::Family;
use vatn_engine::extend::{Syntax, Token, spell};

use super::definition::in_full;
use super::form::{self, Scope};

pub(super) struct Grant {
    /// A role, or a privilege and its object.
    pub(super) what: String,
    pub(super) grantee: String,
}

/// A role's name, or the words of a privilege with its columns.
fn given(syntax: &mut Syntax) -> Result<(Vec<String>, String)> {
    let mut words = vec![syntax.word()?];
    let ends = |syntax: &Syntax| {
        syntax.sees("ON")
            || syntax.sees("TO")
            || [Token::Comma, Token::LParen].iter().any(|end| syntax.sees_token(0, end))
    };
    while !ends(syntax) {
        words.push(syntax.word()?);
    }
    if !syntax.sees_token(0, &Token::LParen) {
        return Ok((words, String::new()));
    }
    let columns = syntax.parenthesized(|syntax| syntax.word().map(|column| quote_name(&column)))?;
    Ok((words, format!(" ({})", columns.join(", "))))
}

fn target(syntax: &mut Syntax, namespace: &[String]) -> Result<String> {
    let is_name = |syntax: &Syntax| {
        syntax.sees_token(1, &Token::Period)
            || form::FORMS.iter().flat_map(|form| form.words).any(|word| syntax.sees(&format!("{word} TO")))
    };
    if !syntax.sees_token(1, &Token::Period) && syntax.eat_any(&["LAKE", "CATALOG LAKE"]).is_some() {
        return Ok("LAKE".to_owned());
    }
    let (form, name) = (if is_name(syntax) { None } else { form::eat(syntax) }, syntax.name()?);
    Ok(match form.map(|(form, _)| form).filter(|form| form.family != Some(Family::Relation)) {
        None => spell(&in_full(name, namespace)),
        Some(form) if form.scope == Scope::Namespace => {
            format!("{} {}", form.words[0], spell(&in_full(name, namespace)))
        }
        Some(form) => format!("{} {}", form.words[0], spell(&name)),
    })
}

/// What follows `GRANT`, in a statement that parses.
pub(super) fn split(syntax: &mut Syntax, namespace: &[String]) -> Result<Vec<Grant>> {
    let given = syntax.list(given)?;
    let on = if syntax.eat("ON") { Some(target(syntax, namespace)?) } else { None };
    syntax.expect("TO")?;
    let grantees = syntax.list(|syntax| {
        let alone = [Token::EOF, Token::Comma].iter().any(|next| syntax.sees_token(1, next));
        let kind = if alone { None } else { syntax.eat_any(&["USER", "ROLE"]) };
        Ok(kind.map(|kind| format!("{kind} ")).unwrap_or_default() + &quote_name(&syntax.word()?))
    })?;
    let mut grants = Vec::new();
    for (words, columns) in given {
        let what = match (&on, words.last()) {
            (None, Some(role)) => format!("ROLE {}", quote_name(role)),
            _ => format!(
                "{}{columns} ON {}",
                words.join(" ").to_uppercase(),
                on.as_deref().unwrap_or_default()
            ),
        };
        grants.extend(grantees.iter().map(|grantee| Grant { what: what.clone(), grantee: grantee.clone() }));
    }
    Ok(grants)
}
