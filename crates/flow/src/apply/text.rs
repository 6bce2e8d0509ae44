//! Statements as text: their variables, their digests and the names in them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use sqlparser::tokenizer::{Location, Token};
use vatn_base::{Error, Result, fold, quote_name, quote_text};

/// The tokens that mean something, or none if the text has none.
pub(super) fn tokens(text: &str) -> Vec<Token> {
    let all = vatn_dialect::tokenize(text).unwrap_or_default().into_iter().map(|token| token.token);
    all.filter(|token| !matches!(token, Token::Whitespace(_) | Token::EOF)).collect()
}

/// The same for any two texts that differ only in their spacing and comments.
pub(super) fn plain(text: &str) -> String {
    let mut plain = String::new();
    for token in tokens(text) {
        let joins =
            matches!(token, Token::Period | Token::Comma | Token::RParen) || plain.ends_with(['.', '(']);
        plain.extend((!joins && !plain.is_empty()).then_some(' '));
        plain += &match token {
            Token::Word(word) if word.quote_style.is_some() => quote_name(&word.value),
            Token::SingleQuotedString(text) => quote_text(&text),
            other => other.to_string(),
        };
    }
    plain
}

pub(super) fn digest(text: &str) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref()[..16])
}

/// Each dotted name in a statement, folded.
pub(super) fn names_in(text: &str) -> BTreeSet<Vec<String>> {
    let (mut names, mut goes_on) = (Vec::<Vec<String>>::new(), false);
    for token in tokens(text) {
        match (&token, names.last_mut()) {
            (Token::Word(word), Some(last)) if goes_on => last.push(fold(&word.value)),
            (Token::Word(word), _) => names.push(vec![fold(&word.value)]),
            _ => {}
        }
        goes_on = token == Token::Period;
    }
    names.into_iter().collect()
}

/// Where each `${NAME}` stands in a value, with that name. One written `$${NAME}` has none.
fn references(value: &str) -> Vec<(Range<usize>, Option<&str>)> {
    let is_name = |name: &&str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && !name.is_empty()
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    let found = value.match_indices("${").filter_map(|(at, _)| {
        let name = Some(value[at + 2..].split_once('}')?.0).filter(is_name)?;
        Some(if value[..at].ends_with('$') {
            (at - 1..at, None)
        } else {
            (at..at + name.len() + 3, Some(name))
        })
    });
    found.collect()
}

/// The environment variables that a file's texts name.
pub fn variables_in(file: &str) -> BTreeSet<String> {
    let tokens = vatn_engine::split_statements(file).into_iter().flat_map(|piece| tokens(piece.text));
    let values = tokens
        .filter_map(|token| if let Token::SingleQuotedString(text) = token { Some(text) } else { None });
    values
        .flat_map(|value| {
            Vec::from_iter(references(&value).into_iter().filter_map(|(_, name)| name.map(str::to_owned)))
        })
        .collect()
}

fn offset(text: &str, place: Location) -> usize {
    let start: usize =
        text.split_inclusive('\n').take(place.line.saturating_sub(1) as usize).map(str::len).sum();
    let within = text[start..].char_indices().nth(place.column.saturating_sub(1) as usize);
    within.map_or(text.len(), |(at, _)| start + at)
}

/// The statement with its variables' values. They stand only inside quoted texts, and stay text there.
pub(super) fn filled(text: &str, variables: &BTreeMap<String, String>) -> Result<String> {
    let (mut filled, mut done) = (String::new(), 0);
    for token in if text.contains("${") { vatn_dialect::tokenize(text)? } else { Vec::new() } {
        let Token::SingleQuotedString(value) = &token.token else { continue };
        let (mut new, found) = (value.clone(), references(value));
        for (range, name) in found.iter().rev() {
            let unset = |name| {
                Error::invalid(format!("the environment variable {name} is not set"))
                    .with_hint(format!("set it, or write $${{{name}}} for those very characters"))
            };
            let given = name.map(|name| variables.get(name).ok_or_else(|| unset(name))).transpose()?;
            new.replace_range(range.clone(), given.map_or("", String::as_str));
        }
        if !found.is_empty() {
            filled += &text[done..offset(text, token.span.start)];
            filled += &quote_text(&new);
            done = offset(text, token.span.end);
        }
    }
    Ok(filled + &text[done..])
}

/// Whether a password or a key is written out in the statement.
pub(super) fn spells_a_secret(text: &str) -> bool {
    let mut tokens = tokens(text);
    tokens.retain(|token| ![Token::Eq, Token::RArrow].contains(token));
    tokens.windows(2).any(|pair| {
        let key = match &pair[0] {
            Token::Word(word) => fold(&word.value),
            Token::SingleQuotedString(key) => fold(key),
            _ => String::new(),
        };
        let is_secret = ["password", "secret", "secret_access_key", "secret-access-key", "token", "credential"];
        let has_login = |url: &str| {
            url.split_once("://").and_then(|(_, rest)| rest.split_once('@')).is_some_and(|(login, _)| login.contains(':'))
        };
        matches!(&pair[1], Token::SingleQuotedString(value)
            if references(value).is_empty() && (is_secret.iter().any(|end| key.ends_with(end)) || has_login(value)))
    })
}
