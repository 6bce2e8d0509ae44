//! A statement's text without its secrets, for errors, logs and `system.queries`.
//!
//! It works on characters, because a statement that does not even tokenize may hold a password too.

use std::borrow::Cow;
use std::ops::Range;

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

/// The words, quoted texts and marks of `sql`, without comments.
fn lexemes(sql: &str) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(first) = sql[at..].chars().next() {
        let rest = &sql[at..];
        let through =
            |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |to| skip + to + end.len());
        let is_comment = rest.starts_with("--") || rest.starts_with("/*");
        let length = match first {
            _ if is_comment => through(2, if first == '-' { "\n" } else { "*/" }),
            '$' if rest.starts_with("$$") => through(2, "$$"),
            '\'' | '"' | '`' => {
                let (bytes, quote, mut end) = (rest.as_bytes(), first as u8, 1);
                while end < bytes.len() && (bytes[end] != quote || bytes.get(end + 1) == Some(&quote)) {
                    end += if bytes[end] == quote || bytes[end] == b'\\' && first == '\'' { 2 } else { 1 };
                }
                (end + 1).min(rest.len())
            }
            _ => rest
                .find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(rest.len())
                .max(first.len_utf8()),
        };
        if !first.is_whitespace() && !is_comment {
            found.push(at..at + length);
        }
        at += length;
    }
    found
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
    if !SUBJECTS.iter().chain(&KEYS).chain(&["://", "vatn_", "vatns_"]).any(|word| lower.contains(word)) {
        return None;
    }
    let lexemes = lexemes(&lower);
    let word = |at: usize| lexemes.get(at).map_or("", |range| &lower[range.clone()]);
    let about_secrets = !["select", "with", "insert", "update", "delete", "merge"].contains(&word(0))
        && (0..5).any(|at| SUBJECTS.contains(&word(at)));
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
            && (KEYS.iter().any(|secret| key.contains(secret))
                || has_login
                || own.starts_with("'vatn_")
                || is_token(&own[1..]))
    };
    let (mut censored, mut done) = (Censored { text: String::new(), secrets: Vec::new() }, 0);
    for range in (0..lexemes.len()).filter(|at| is_secret(*at)).map(|at| lexemes[at].clone()) {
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
    let mut rest = sql.trim_start();
    while let Some(end) = [("--", "\n"), ("/*", "*/")].iter().find(|(start, _)| rest.starts_with(start)) {
        rest = rest.split_once(end.1).map_or("", |(_, after)| after.trim_start());
    }
    let words = rest.split_whitespace().take(2);
    words
        .take_while(|word| word.chars().all(char::is_alphabetic))
        .any(|word| word.eq_ignore_ascii_case("erase"))
}

/// The text that `system.queries` and the audit log keep. Of an `ERASE` they keep no value.
pub(crate) fn for_the_record(sql: &str) -> Cow<'_, str> {
    match censor(sql) {
        _ if is_erasure(sql) => without_values(sql).into(),
        Some(censored) => censored.listed().into(),
        None => sql.into(),
    }
}
