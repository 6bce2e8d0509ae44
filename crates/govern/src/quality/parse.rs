//! The grammar of what follows `EXPECT`.

use vatn_base::{Error, Result, quote_text};
use vatn_engine::extend::{Syntax, Token, parse_name};

use super::check::{Bounds, Expectation};

type Name = Vec<String>;

/// What cannot be an [`Expectation`] until the tables are known.
pub(super) enum Typed {
    Known(Expectation),
    Expression(String),
    References { table: Name, columns: Option<Vec<Name>> },
}

pub(super) struct Expect {
    pub(super) columns: Vec<Name>,
    pub(super) typed: Typed,
    pub(super) rate: Option<Bounds>,
    pub(super) least_rows: u64,
}

const KINDS: &str =
    "a condition in parentheses, NOT NULL, VALUES, DISTRIBUTION, UNIQUE, FOREIGN KEY, FRESH or VOLUME";

fn some<T>(syntax: &mut Syntax, item: impl FnMut(&mut Syntax) -> Result<T>) -> Result<Vec<T>> {
    syntax.expect_token(&Token::LParen)?;
    let items = syntax.list(item)?;
    syntax.expect_token(&Token::RParen).map(|()| items)
}

fn columns(syntax: &mut Syntax) -> Result<Vec<Name>> {
    some(syntax, |syntax| syntax.name())
}

fn one_column(syntax: &mut Syntax) -> Result<Vec<Name>> {
    syntax.expect_token(&Token::LParen)?;
    let name = syntax.name()?;
    syntax.expect_token(&Token::RParen).map(|()| vec![name])
}

fn optional_column(syntax: &mut Syntax) -> Result<Vec<Name>> {
    if syntax.sees_token(0, &Token::LParen) { one_column(syntax) } else { Ok(Vec::new()) }
}

/// A number as it was typed.
fn number(syntax: &mut Syntax, what: &str) -> Result<(String, f64)> {
    let wrong = syntax.expected(what);
    let text = Some(()).filter(|()| !syntax.sees_text()).and_then(|()| syntax.property_word().ok());
    let digits = text.filter(|text| text.starts_with(|c: char| c.is_ascii_digit() || c == '.'));
    let parsed = digits.and_then(|text| text.parse().ok().map(|value: f64| (text, value)));
    parsed.filter(|(_, value)| value.is_finite()).ok_or(wrong)
}

fn literal(syntax: &mut Syntax) -> Result<String> {
    if let Some(word) = syntax.eat_any(&["TRUE", "FALSE"]) {
        return Ok(word.to_owned());
    }
    if syntax.sees_text() {
        return Ok(quote_text(&syntax.text()?));
    }
    let sign = if syntax.eat_token(&Token::Minus) { "-" } else { "" };
    Ok(format!("{sign}{}", number(syntax, "text in single quotes, a number, TRUE or FALSE")?.0))
}

fn bounds(syntax: &mut Syntax, highest: f64) -> Result<Bounds> {
    let percent = |syntax: &mut Syntax| {
        let too_high = syntax.error("a share is at most 100 PERCENT".to_owned());
        Some(number(syntax, "a number")?.1).filter(|percent| *percent <= highest).map(Some).ok_or(too_high)
    };
    let backwards = syntax.error("the lower bound is above the upper one".to_owned());
    let (least, most) = match syntax.eat_any(&["AT LEAST", "AT MOST", "BETWEEN"]) {
        Some("AT LEAST") => (percent(syntax)?, None),
        Some("AT MOST") => (None, percent(syntax)?),
        Some(_) => (percent(syntax)?, syntax.expect("AND").and_then(|()| percent(syntax))?),
        None => return Err(syntax.expected("AT LEAST, AT MOST or BETWEEN")),
    };
    syntax.expect("PERCENT")?;
    if least.zip(most).is_some_and(|(least, most)| least > most) {
        return Err(backwards);
    }
    Ok(Bounds { least, most })
}

fn references(syntax: &mut Syntax) -> Result<Typed> {
    syntax.expect("REFERENCES")?;
    let table = syntax.name()?;
    let columns = syntax.sees_token(0, &Token::LParen).then(|| columns(syntax)).transpose()?;
    Ok(Typed::References { table, columns })
}

impl Expect {
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Self> {
        use Typed::Known;
        let kind = syntax.eat_any(&[
            "NOT NULL",
            "VALUES",
            "DISTRIBUTION",
            "UNIQUE",
            "FOREIGN KEY",
            "FRESH",
            "VOLUME",
        ]);
        let (columns, typed) = match kind {
            Some("NOT NULL") => (columns(syntax)?, Known(Expectation::NotNull)),
            Some("VALUES") => {
                let column = one_column(syntax)?;
                syntax.expect("IN")?;
                (column, Known(Expectation::Values(some(syntax, literal)?)))
            }
            Some("DISTRIBUTION") => {
                let share = |syntax: &mut Syntax| {
                    let value = if syntax.eat("NULL") { "NULL".to_owned() } else { literal(syntax)? };
                    Ok((value, bounds(syntax, 100.0)?))
                };
                (one_column(syntax)?, Known(Expectation::Distribution(some(syntax, share)?)))
            }
            Some("UNIQUE") => (columns(syntax)?, Known(Expectation::Unique)),
            Some("FOREIGN KEY") => (columns(syntax)?, references(syntax)?),
            Some("FRESH") => {
                let column = optional_column(syntax)?;
                syntax.expect("WITHIN")?;
                (column, Known(Expectation::Fresh { within_ms: syntax.span_ms(1)? }))
            }
            Some(_) => (optional_column(syntax)?, Known(Expectation::Volume(bounds(syntax, f64::MAX)?))),
            None if syntax.sees_token(0, &Token::LParen) => {
                let mut texts = some(syntax, |syntax| syntax.text_of_expr())?;
                if texts.len() == 1 && !syntax.sees("REFERENCES") {
                    (Vec::new(), Typed::Expression(texts.remove(0)))
                } else {
                    let typed = references(syntax)?;
                    let name = |text: &String| {
                        parse_name(text).map_err(|_| Error::syntax(format!("{text} is not a column's name")))
                    };
                    (texts.iter().map(name).collect::<Result<_>>()?, typed)
                }
            }
            None => return Err(syntax.expected(KINDS)),
        };
        let is_of_rows =
            matches!(typed, Typed::Expression(_) | Known(Expectation::NotNull | Expectation::Values(_)));
        let rate = (is_of_rows && syntax.sees("AT LEAST")).then(|| bounds(syntax, 100.0)).transpose()?;
        let mut least_rows = 0;
        if (rate.is_some() || matches!(typed, Known(Expectation::Distribution(_)))) && syntax.eat("MINIMUM") {
            least_rows = syntax.integer()?;
            syntax.expect("ROWS")?;
        }
        Ok(Self { columns, typed, rate, least_rows })
    }
}
