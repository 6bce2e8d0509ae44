//! `CALL ENDPOINT name(parameter => value, …) [PAGE [size] [AFTER 'cursor']]`.

use futures::{StreamExt, TryStreamExt};
use sqlparser::ast;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::{CommitNumber, Family, Object};
use vatn_dialect::engine_error;
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Parameter, Rows, Session};

use super::Endpoint;
use super::page::{self, Cursor};

pub(super) const GRAMMAR: &[Rule] = &[("CALL ENDPOINT …", Call::parse)];

struct Call {
    name: Vec<String>,
    arguments: Vec<(Option<String>, ast::Expr)>,
    /// The page's size and its cursor, where they are given.
    page: Option<(Option<ast::Expr>, Option<ast::Expr>)>,
}

/// An error in the rows may quote a value that the caller has no grant to read, and a hint may list columns.
fn withheld(endpoint: &str, error: Error, is_in_rows: bool) -> Error {
    use ErrorKind as K;
    match (error.kind(), is_in_rows) {
        (K::Data, _) | (K::Invalid | K::Syntax | K::Unsupported | K::NotFound, true) => {
            Error::data(format!("the query of the endpoint {endpoint} failed on a value"))
                .with_hint("its owner is told which, on making the same call")
        }
        (K::NotFound, false) => error
            .context(format!("the query of the endpoint {endpoint} names something that is not there"))
            .with_hint("its owner can replace it"),
        _ => error,
    }
}

impl Call {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let argument = |syntax: &mut Syntax| {
            let name = syntax.sees_token(1, &Token::RArrow).then(|| syntax.word()).transpose()?;
            syntax.eat_token(&Token::RArrow);
            Ok((name, syntax.expr()?))
        };
        let name = syntax.name()?;
        let arguments =
            if syntax.sees_token(0, &Token::LParen) { syntax.parenthesized(argument)? } else { Vec::new() };
        let mut page = None;
        if syntax.eat("PAGE") {
            let size = (!syntax.at_end() && !syntax.sees("AFTER")).then(|| syntax.expr()).transpose()?;
            page = Some((size, syntax.eat("AFTER").then(|| syntax.expr()).transpose()?));
        }
        boxed(Self { name, arguments, page })
    }

    /// The value of each parameter, where one is given.
    fn given(&self, session: &Session, name: &str, endpoint: &Endpoint) -> Result<Vec<Option<Parameter>>> {
        let known = &endpoint.parameters;
        let (mut given, names) =
            (vec![None; known.len()], Vec::from_iter(known.iter().map(|own| own.name.as_str())));
        let all =
            if names.is_empty() { "it has none".to_owned() } else { format!("it has {}", names.join(", ")) };
        for (position, (wanted, value)) in self.arguments.iter().enumerate() {
            let at = match wanted {
                Some(wanted) => names.iter().position(|own| same_name(own, wanted)).ok_or_else(|| {
                    Error::invalid(format!("the endpoint {name} has no parameter {wanted}"))
                        .with_hint(&all)
                        .suggest(wanted, &names)
                })?,
                None if position < known.len() => position,
                None => {
                    return Err(Error::invalid(format!("the endpoint {name} is given too many values"))
                        .with_hint(all));
                }
            };
            let value = session.value_of(value)?.to_array().map_err(engine_error)?;
            if given[at].replace(endpoint.typed(&known[at], &value)?).is_some() {
                return Err(Error::invalid(format!("the parameter {} is given twice", names[at])));
            }
        }
        match known.iter().zip(&given).find(|(own, given)| given.is_none() && own.default.is_none()) {
            Some((own, _)) => Err(Error::invalid(format!("the parameter {} is missing", own.name))
                .with_hint(format!("it is {}, and has no default", own.ty))),
            None => Ok(given),
        }
    }

    /// The page's size and the text of its cursor, unless all the rows are wanted.
    fn paging(&self, session: &Session, endpoint: &Endpoint) -> Result<Option<(usize, Option<String>)>> {
        let Some((size, cursor)) = &self.page else { return Ok(None) };
        let text = |expr: &Option<ast::Expr>| -> Result<Option<String>> {
            let value = expr.as_ref().map(|expr| session.value_of(expr)).transpose()?;
            Ok(value.filter(|value| !value.is_null()).map(|value| value.to_string()))
        };
        let most = endpoint.max_page_size;
        let size = match text(size)? {
            Some(text) => text.parse().ok().filter(|size| (1..=most).contains(size)).ok_or_else(|| {
                Error::invalid(format!("the page's size, _limit, must be from 1 to {most}, unlike '{text}'"))
            })?,
            None => endpoint.page_size,
        };
        Ok(Some((size, text(cursor)?)))
    }

    async fn answer(&self, session: &mut Session, object: &Object) -> Result<Outcome> {
        let (endpoint, lake, user) = (Endpoint::of(object)?, session.lake().clone(), session.owner().await?);
        let is_owner = session.may(Action::Own, Resource::Object(object)).await?;
        endpoint.rate_limit.map_or(Ok(()), |rate| rate.admit(&lake, object, user.clone()))?;
        let (given, paging) =
            (self.given(session, &object.name, &endpoint)?, self.paging(session, &endpoint)?);
        let purpose = format!("cursor {} {} {user} {given:?}", object.id, object.version.0);
        let cursor = match paging.as_ref().and_then(|(_, cursor)| cursor.as_ref()) {
            Some(text) => Cursor::open(&lake, text, &purpose)?,
            None => Cursor::first(session.commit_read().await?.0, lake.ambient().now_ms()),
        };
        let is_later_page = cursor.offset > 0;
        if is_later_page {
            session.read_at_commit(CommitNumber(cursor.commit)).await?;
        }
        let mut values = Vec::new();
        for (parameter, given) in endpoint.parameters.iter().zip(given) {
            match given {
                Some(value) => values.push(value),
                None => values.extend(endpoint.default_of(session, object, parameter, cursor.now_ms).await?),
            }
        }
        let (bound, name) = (endpoint.bind(&values)?, object.name.clone());
        let told = move |error: Error, is_in_rows: bool| match error.kind() {
            ErrorKind::NotFound if is_later_page => error
                .context("the tables are no longer kept as they were at the _cursor")
                .with_kind(ErrorKind::Invalid)
                .with_hint(page::START_AGAIN),
            _ if is_owner => error,
            _ => withheld(&name, error, is_in_rows),
        };
        let first = paging.as_ref().map(|(size, _)| (cursor.offset + size + 1, page::order_totally as _));
        let rows = session
            .published_rows(&endpoint.published(object, &bound, cursor.now_ms), first)
            .await
            .map_err(|error| told(error, false))?;
        let rows = Rows::received(rows.schema(), false, rows.map_err(move |error| told(error, true)).boxed());
        match paging {
            Some((size, _)) => page::read(rows, cursor, size, (&lake, &purpose)).await.map(Outcome::batch),
            None => Ok(Outcome::Rows(rows)),
        }
    }
}

impl Statement for Call {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            if !session.setting("as_of")?.is_empty() {
                return Err(Error::denied("an endpoint cannot be called while the session reads the past")
                    .with_hint("run RESET as_of first"));
            }
            let (_, object) = session.open_object(Family::Endpoint, &self.name, Action::Execute).await?;
            self.answer(session, &object).await
        })
    }
}
