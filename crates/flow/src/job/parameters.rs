//! SQL with `:name` parameters, whose values are bound as constants and never pass through its text.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use vatn_base::{Error, Result, same_name};
use vatn_engine::Parameter;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedSql {
    /// With `$1`, `$2` and so on, padded so that errors point at the columns that were typed.
    text: String,
    /// For each of those, its place among the known names.
    used: Vec<usize>,
    /// Where in the text each mark is, with that same place.
    marks: Vec<(Range<usize>, usize)>,
}

/// Finds places in a text, from its start to its end.
struct Places<'a> {
    rest: std::str::CharIndices<'a>,
    at: Location,
}

impl Places<'_> {
    fn offset_of(&mut self, place: Location) -> usize {
        while self.at < place {
            self.at = match self.rest.next() {
                Some((_, '\n')) => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        self.rest.offset()
    }
}

/// Whether a colon belongs to what is before it, as in `STRUCT<a:INT>`.
fn follows_a_name(before: &[TokenWithSpan]) -> bool {
    let is_blank = |token: &&TokenWithSpan| matches!(token.token, Token::Whitespace(_));
    let mut solid = before.iter().rev().filter(|token| !is_blank(token)).map(|token| &token.token);
    match (before.last().map(|last| &last.token), solid.next(), solid.next(), solid.next()) {
        (_, Some(Token::Word(_)), Some(Token::Lt), Some(Token::Word(word)))
            if same_name(&word.value, "struct") =>
        {
            true
        }
        (Some(Token::Word(word)), ..) => {
            !["AND", "OR", "BETWEEN", "SELECT", "THEN", "ELSE"].iter().any(|key| same_name(&word.value, key))
        }
        (last, ..) => matches!(last, Some(Token::RParen | Token::RBracket)),
    }
}

impl NamedSql {
    pub fn parse(sql: &str, known: &[&str]) -> Result<Self> {
        let tokens = vatn_dialect::tokenize(sql)?;
        let (mut named, mut done) = (Self { text: String::new(), used: Vec::new(), marks: Vec::new() }, 0);
        let mut places = Places { rest: sql.char_indices(), at: Location::new(1, 1) };
        let hint = match known {
            [] => "there are none".to_owned(),
            _ => format!("write :{}", known.join(", :")),
        };
        for (at, token) in tokens.iter().enumerate() {
            let start = token.span.start;
            let point = |error: Error| error.pointing_at(sql, start.line as usize, start.column as usize);
            let (name, end) = match (&token.token, tokens.get(at + 1)) {
                (Token::Colon, Some(TokenWithSpan { token: Token::Word(word), span }))
                    if word.quote_style.is_none() && !follows_a_name(&tokens[..at]) =>
                {
                    (&word.value, span.end)
                }
                (Token::Placeholder(_) | Token::Question, _) => {
                    let error = Error::invalid(format!("there is no parameter {}", token.token));
                    return Err(point(error.because("parameters here have names").with_hint(hint)));
                }
                _ => continue,
            };
            let Some(index) = known.iter().position(|known| same_name(known, name)) else {
                let error = Error::invalid(format!("there is no parameter :{name}")).with_hint(hint);
                return Err(point(
                    error.suggest(&format!(":{name}"), known.iter().map(|it| format!(":{it}"))),
                ));
            };
            let number = named.used.iter().position(|used| *used == index).unwrap_or_else(|| {
                named.used.push(index);
                named.used.len() - 1
            });
            let (from, to) = (places.offset_of(start), places.offset_of(end));
            // A word must not run into the number's mark.
            let gap = if sql[..from].ends_with(char::is_alphanumeric) { " " } else { "" };
            let width = name.chars().count();
            named.text += &format!("{}{gap}", &sql[done..from]);
            let mark = named.text.len();
            named.text += &format!("${:<width$}", number + 1);
            named.marks.push((mark..named.text.len(), index));
            done = to;
        }
        named.text += &sql[done..];
        Ok(named)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text with a literal for each of the known names. These must be vatn's own, and never a user's.
    pub(super) fn with_literals(&self, literals: &[String]) -> String {
        let mut text = self.text.clone();
        for (mark, index) in self.marks.iter().rev() {
            text.replace_range(mark.clone(), &literals[*index]);
        }
        text
    }

    /// Whether it has the parameter at this place among the known ones.
    pub fn uses(&self, index: usize) -> bool {
        self.used.contains(&index)
    }

    /// What to run the text with, from a value for each of the known names.
    pub fn bind(&self, values: &[Parameter]) -> Vec<Parameter> {
        self.used.iter().filter_map(|index| values.get(*index).cloned()).collect()
    }
}
