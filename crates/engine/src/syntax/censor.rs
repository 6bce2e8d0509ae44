//! A statement's text without its secrets, for errors, logs and `system.queries`.
//!
//! It works on characters, because a statement that does not even tokenize may hold a password too.

use std::borrow::Cow;
use std::ops::Range;

use vatn_dialect::comment_length;

/// Among a statement's first words, these mean that any value in it may be secret.
const SUBJECTS: [&str; 6] = ["user", "role", "storage", "catalog", "token", "move_catalog"];
/// A value after a word or key that holds one of these is secret in any statement.
const KEYS: [&str; 7] = ["password", "passwd", "secret", "credential", "token", "tls_key", "tls-key"];
/// A URL with one of these is a credential itself.
const SIGNED: [&str; 4] = ["signature=", "sig=", "token=", "password="];
const OPEN_KEYS: [&str; 3] = ["type", "catalog-type", "region"];

pub(crate) struct Censored {
    /// With `*` for each character of a secret, so that lines and columns stay.
    pub(crate) text: String,
    /// As they were typed, with their quotes.
    pub(crate) secrets: Vec<String>,
}

impl Censored {
    /// The text for others to see, in which stars do not tell a secret's length.
    pub(crate) fn listed(&self) -> String {
        let mut listed = String::new();
        for next in self.text.chars() {
            if next != '*' || !listed.ends_with("***") {
                listed.push(next);
            }
        }
        listed
    }
}

/// The length of the word, quoted text, mark or comment that `rest` starts with, and whether it is code.
fn first_lexeme(rest: &str) -> Option<(usize, bool)> {
    let (first, bytes) = (rest.chars().next()?, rest.as_bytes());
    let through = |end: &str| rest[2..].find(end).map_or(rest.len(), |to| 2 + to + end.len());
    Some(match first {
        '-' if rest.starts_with("--") => (through("\n"), false),
        '/' if rest.starts_with("/*") => (comment_length(bytes).unwrap_or(rest.len()), false),
        '$' if rest.starts_with("$$") => (through("$$"), true),
        '\'' | '"' | '`' => {
            let (quote, mut end) = (first as u8, 1);
            while end < bytes.len() && (bytes[end] != quote || bytes.get(end + 1) == Some(&quote)) {
                end += if bytes[end] == quote || bytes[end] == b'\\' && first == '\'' { 2 } else { 1 };
            }
            ((end + 1).min(rest.len()), true)
        }
        _ => {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            (word.max(first.len_utf8()), !first.is_whitespace())
        }
    })
}

/// The words, quoted texts and marks of `sql`, without comments.
fn lexemes(sql: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    let all = std::iter::from_fn(move || {
        let (length, is_code) = first_lexeme(&sql[at..])?;
        at += length;
        Some(is_code.then_some(at - length..at))
    });
    all.flatten()
}

/// Whether a word starts as vatn's tokens do: with a prefix, and an id of 16 hexadecimal digits.
fn is_token(word: &str) -> bool {
    let rest =
        word.strip_prefix("vatn_").or(word.strip_prefix("vatns_")).and_then(|rest| rest.split_once('_'));
    rest.is_some_and(|(id, _)| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// `None` if the statement holds nothing that looks secret.
pub(crate) fn censor(sql: &str) -> Option<Censored> {
    let lower = sql.to_ascii_lowercase();
    if !SUBJECTS
        .iter()
        .chain(&KEYS)
        .chain(&["://", "vatn_", "vatns_", "channel"])
        .any(|word| lower.contains(word))
    {
        return None;
    }
    let lexemes = Vec::from_iter(lexemes(&lower));
    let word = |at: usize| lexemes.get(at).map_or("", |range| &lower[range.clone()]);
    let about_secrets = !["select", "with", "insert", "update", "delete", "merge"].contains(&word(0))
        && (0..5).any(|at| SUBJECTS.contains(&word(at)) || [word(at), word(at + 1)] == ["alert", "channel"]);
    let is_secret = |at: usize| {
        let (own, quoted) = (word(at), word(at).starts_with(['\'', '"', '`']) || word(at).starts_with("$$"));
        let before = || (0..at).rev().take(3).map(word);
        let key = before().find(|word| !["=", ">"].contains(word)).unwrap_or_default().trim_matches('\'');
        let is_key = word(at + 1) == "=";
        let has_login = own.split_once("://").is_some_and(|(_, rest)| {
            rest.contains('@') && rest.contains(':') || SIGNED.iter().any(|key| rest.contains(key))
        });
        // A token without quotes. A short-lived one has marks in it, and so is several words.
        let mut joined = (0..=at)
            .rev()
            .take(32)
            .take_while(|next| *next == at || lexemes[*next].end == lexemes[next + 1].start);
        if joined.any(|at| is_token(word(at))) && !quoted && own != ";" {
            return true;
        }
        if about_secrets {
            // A password without quotes, or with a stray one, runs to the statement's end.
            let is_value = quoted && !is_key || before().next() == Some("=");
            return is_value && !OPEN_KEYS.contains(&key) || (1..at.min(8)).any(|at| word(at) == "password");
        }
        own.starts_with('\'')
            && !is_key
            && (KEYS.iter().any(|secret| key.contains(secret)) || has_login || is_token(&own[1..]))
    };
    let (mut censored, mut done) = (Censored { text: String::new(), secrets: Vec::new() }, 0);
    for (at, range) in lexemes.iter().cloned().enumerate() {
        if !is_secret(at) {
            // The body of a job or a function is code too.
            if let Some(inside) = sql[range.clone()].strip_prefix("$$").and_then(censor) {
                censored.text += &sql[done..range.start + 2];
                censored.text += &inside.text;
                censored.secrets.extend(inside.secrets);
                done = range.end;
            }
            continue;
        }
        censored.text += &sql[done..range.start];
        let (secret, last) = (&sql[range.clone()], range.len() - 1);
        let keep = |at: usize, c: char| c == '\n' || [0, last].contains(&at) && "'\"`;".contains(c);
        censored.text.extend(secret.char_indices().map(|(at, c)| if keep(at, c) { c } else { '*' }));
        // Hiding a lone letter or mark, or the clause that an error names, would only garble the message.
        let is_telling = secret.len() > 2 && !secret.eq_ignore_ascii_case("clearance");
        censored.secrets.extend(is_telling.then(|| secret.to_owned()));
        done = range.end;
    }
    censored.text += &sql[done..];
    (done > 0).then_some(censored)
}

/// Whether the text holds what looks like a password or a key, or a value that is to be erased.
pub fn holds_secret(sql: &str) -> bool {
    censor(sql).is_some() || sql.split(';').any(is_erasure)
}

/// The statement with `?` for each text and number, and without its comments.
pub(crate) fn without_values(sql: &str) -> String {
    let (mut blank, mut done) = (String::new(), 0);
    for range in lexemes(sql) {
        let (between, own) = (&sql[done..range.start], &sql[range.clone()]);
        let is_value =
            own.starts_with(['\'', '"']) || own.starts_with("$$") || own.starts_with(char::is_numeric);
        blank += if between.trim().is_empty() { between } else { " " };
        blank += if is_value && !blank.ends_with('$') { "?" } else { own };
        done = range.end;
    }
    blank
}

/// Whether the statement is an `ERASE`, or was meant to be.
pub(crate) fn is_erasure(sql: &str) -> bool {
    let words = lexemes(sql).take(2).map(|range| &sql[range]);
    words
        .take_while(|word| word.chars().all(char::is_alphabetic))
        .any(|word| word.eq_ignore_ascii_case("erase"))
}

/// The text that `system.queries` and the audit log keep. Of an `ERASE` they keep no value.
pub fn for_the_record(sql: &str) -> Cow<'_, str> {
    if is_erasure(sql) {
        return without_values(sql).into();
    }
    censor(sql).map_or(sql.into(), |censored| censored.listed().into())
}
