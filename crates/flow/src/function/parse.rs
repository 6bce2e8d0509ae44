//! What follows a function's name.

use std::ops::ControlFlow;

use sqlparser::ast;
use vatn_base::{Error, Result, same_name};
use vatn_dialect::type_name;
use vatn_engine::extend::{Declared, Function, Language, Returns, Syntax, Token};

const MOST_DECLARED: usize = 255;
const LONGEST_BODY: usize = 1 << 20;

/// A function as it was typed. Its namespace, and whatever was left for the body to tell, are still to come.
pub(super) struct Written {
    pub(super) function: Function,
    pub(super) is_deterministic: Option<bool>,
    pub(super) comment: Option<String>,
    /// Unless it is said to contain SQL and no more.
    pub(super) may_read: bool,
}

/// `name TYPE [DEFAULT constant] [COMMENT 'text']`.
pub(crate) fn declared(syntax: &mut Syntax) -> Result<Declared> {
    let (name, ty) = (syntax.word()?, type_name(&syntax.query_type("UTC")?));
    syntax.refuse(&[("NOT NULL", "test for NULL in the body")])?;
    let default = syntax.eat("DEFAULT").then(|| syntax.text_of_expr()).transpose()?;
    Ok(Declared { name, ty, default, comment: syntax.eat("COMMENT").then(|| syntax.text()).transpose()? })
}

/// `noun` is what they are.
pub(crate) fn refuse_repeats(all: &[Declared], noun: &str) -> Result<()> {
    if all.len() > MOST_DECLARED {
        return Err(Error::limit(format!("there can be {MOST_DECLARED} {noun}s at most")));
    }
    let repeated = all
        .iter()
        .enumerate()
        .find(|(at, own)| all[..*at].iter().any(|other| same_name(&other.name, &own.name)));
    repeated.map_or(Ok(()), |(_, own)| Err(Error::invalid(format!("the {noun} {} is named twice", own.name))))
}

fn parameters(syntax: &mut Syntax) -> Result<Vec<Declared>> {
    syntax.refuse(&[("AS", "a function is written in SQL or JavaScript, not as a Java class")])?;
    let parameters = syntax.parenthesized(declared)?;
    refuse_repeats(&parameters, "parameter")?;
    match parameters.iter().skip_while(|own| own.default.is_none()).find(|own| own.default.is_none()) {
        Some(own) => {
            Err(Error::invalid(format!("the parameter {} needs a DEFAULT, as one before it has", own.name)))
        }
        None => Ok(parameters),
    }
}

fn returns(syntax: &mut Syntax) -> Result<Returns> {
    if !syntax.eat("RETURNS") {
        return Ok(Returns::Value(None));
    }
    if !syntax.eat("TABLE") {
        return Ok(Returns::Value(Some(type_name(&syntax.query_type("UTC")?))));
    }
    let columns =
        if syntax.sees_token(0, &Token::LParen) { syntax.parenthesized(declared)? } else { Vec::new() };
    refuse_repeats(&columns, "column")?;
    match columns.iter().find(|column| column.default.is_some()) {
        Some(column) => Err(Error::invalid(format!("the column {} cannot have a DEFAULT", column.name))),
        None => Ok(Returns::Table(columns)),
    }
}

/// The text of an expression or a query, which ends the statement.
fn sql_body(syntax: &mut Syntax, returns: &Returns) -> Result<String> {
    let text = syntax.remaining_text();
    let body = match returns {
        Returns::Table(_) => ast::Expr::Subquery(syntax.query()?),
        Returns::Value(_) => syntax.expr_or_query()?,
    };
    let parameter = ast::visit_expressions(&body, |expr| match expr {
        // A branch's name travels as one, with its quotes.
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. })
            if !name.starts_with('\'') =>
        {
            ControlFlow::Break(name.clone())
        }
        _ => ControlFlow::Continue(()),
    });
    match parameter.break_value() {
        Some(name) => Err(Error::invalid(format!("a function's body cannot have the parameter {name}"))
            .with_hint("write its own parameters by their bare names")),
        None => Ok(text),
    }
}

impl Written {
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        let (parameters, returns) = (parameters(syntax)?, returns(syntax)?);
        let (mut language, mut is_deterministic, mut comment, mut reads) = (None, None, None, None);
        let clauses =
            ["LANGUAGE", "DETERMINISTIC", "NOT DETERMINISTIC", "COMMENT", "CONTAINS SQL", "READS SQL DATA"];
        while let Some(clause) = syntax.eat_any(&clauses) {
            let is_repeated = match clause {
                "LANGUAGE" => {
                    let known = syntax.eat_any(&["SQL", "JAVASCRIPT", "JS", "PYTHON"]).ok_or_else(|| {
                        let typed = syntax.remaining_text();
                        let name = typed.split_whitespace().next().unwrap_or_default().to_uppercase();
                        syntax
                            .unsupported(&format!("a function in {name}"))
                            .with_hint("the languages are SQL, JAVASCRIPT and PYTHON")
                    })?;
                    let known = match known {
                        "SQL" => Language::Sql,
                        "PYTHON" => Language::Python,
                        _ => Language::JavaScript,
                    };
                    language.replace(known).is_some()
                }
                "COMMENT" => comment.replace(syntax.text()?).is_some(),
                "CONTAINS SQL" | "READS SQL DATA" => reads.replace(clause).is_some(),
                _ => is_deterministic.replace(clause == "DETERMINISTIC").is_some(),
            };
            if is_repeated {
                return Err(syntax.error(format!("{clause} repeats or contradicts an earlier clause")));
            }
        }
        syntax.refuse(&[
            ("SQL SECURITY", "a function always has its caller's rights; an endpoint lends its owner's"),
            ("RETURNS NULL", "a function is called for NULL too; test for it in the body"),
        ])?;
        let body = match language.unwrap_or(Language::Sql) {
            Language::JavaScript | Language::Python => syntax.expect("AS").and_then(|()| syntax.program())?,
            Language::Sql if syntax.eat("RETURN") => sql_body(syntax, &returns)?,
            Language::Sql => {
                return Err(syntax
                    .expected("RETURN")
                    .with_hint("write RETURN expression, or LANGUAGE JAVASCRIPT AS $$ … $$"));
            }
        };
        if body.len() > LONGEST_BODY {
            return Err(Error::limit(format!("a function's body has at most {}MB", LONGEST_BODY >> 20)));
        }
        let function = Function {
            parameters,
            returns,
            language: language.unwrap_or(Language::Sql),
            body,
            is_deterministic: is_deterministic.unwrap_or(true),
            namespace: Vec::new(),
        };
        Ok(Self { function, is_deterministic, comment, may_read: reads != Some("CONTAINS SQL") })
    }
}
