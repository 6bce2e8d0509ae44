//! MySQL's statements and types as tokens. A parser of whole statements would have to know every clause of
//! every release, and a statement that it refused could not be told from one that matters.

use crate::TableName;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// A keyword, a number, or a name without quotes.
    Word(String),
    Name(String),
    Text(String),
    Mark(char),
}

/// The parts of `sql_mode` that change how a statement is read.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Quoting {
    pub ansi_quotes: bool,
    pub no_backslash_escapes: bool,
}

pub(super) fn tokens(sql: &str, quoting: Quoting) -> impl Iterator<Item = Token> + '_ {
    let mut rest = sql;
    let mut in_versioned_comment = false;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\x0b');
            let dashes =
                rest.strip_prefix("--").is_some_and(|after| after.bytes().next().is_none_or(|c| c <= b' '));
            if let Some(inside) = rest.strip_prefix("/*!") {
                // The server ran what is inside. Where it did not, it logs a plain comment.
                rest = inside.trim_start_matches(|c: char| c.is_ascii_digit());
                in_versioned_comment = true;
            } else if let Some(inside) = rest.strip_prefix("/*") {
                rest = inside.split_once("*/").map_or("", |(_, after)| after);
            } else if let Some(after) = rest.strip_prefix("*/").filter(|_| in_versioned_comment) {
                (rest, in_versioned_comment) = (after, false);
            } else if dashes || rest.starts_with('#') {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
            } else {
                break;
            }
        }
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii();
        let (token, length) = match rest.chars().next()? {
            quote @ ('`' | '"' | '\'') => {
                let is_name = quote == '`' || (quote == '"' && quoting.ansi_quotes);
                let (text, length) = unquote(rest, quote, !is_name && !quoting.no_backslash_escapes);
                (if is_name { Token::Name(text) } else { Token::Text(text) }, length)
            }
            first if in_word(first) => {
                let length = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
                (Token::Word(rest[..length].to_owned()), length)
            }
            mark => (Token::Mark(mark), 1),
        };
        rest = &rest[length..];
        Some(token)
    })
}

/// What is between the quotes with which `sql` starts, and the length of the whole.
fn unquote(sql: &str, quote: char, has_escapes: bool) -> (String, usize) {
    let mut text = String::new();
    let mut chars = sql.char_indices().skip(1).peekable();
    while let Some((at, c)) = chars.next() {
        if c == quote && chars.next_if(|(_, next)| *next == quote).is_none() {
            return (text, at + 1);
        }
        text.push(match chars.next_if(|_| c == '\\' && has_escapes) {
            Some((_, '0')) => '\0',
            Some((_, 'n')) => '\n',
            Some((_, 'r')) => '\r',
            Some((_, 't')) => '\t',
            Some((_, escaped)) => escaped,
            None => c,
        });
    }
    (text, sql.len())
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

/// The tokens that are yet to be read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [Token]);

impl<'a> Cursor<'a> {
    /// Takes these keywords, if they all come next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        let mut rest = self.0;
        for keyword in keywords.split(' ') {
            match rest {
                [first, after @ ..] if first.is(keyword) => rest = after,
                _ => return false,
            }
        }
        self.0 = rest;
        true
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.eat(keywords))
    }

    pub fn eat_mark(&mut self, mark: char) -> bool {
        let found = self.0.first() == Some(&Token::Mark(mark));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    /// Whether these keywords come anywhere.
    pub fn has(self, keywords: &str) -> bool {
        (0..self.0.len()).any(|start| Self(&self.0[start..]).eat(keywords))
    }

    pub fn name(&mut self) -> Option<&'a str> {
        let [Token::Word(name) | Token::Name(name), rest @ ..] = self.0 else { return None };
        self.0 = rest;
        Some(name)
    }

    pub fn table(&mut self, schema: &str) -> Option<TableName> {
        let first = self.name()?;
        Some(if self.eat_mark('.') {
            TableName::new(first, self.name()?)
        } else {
            TableName::new(schema, first)
        })
    }

    /// Takes a pair of parentheses, if one comes next, and gives what is inside.
    pub fn group(&mut self) -> Option<Self> {
        let [Token::Mark('('), rest @ ..] = self.0 else { return None };
        let end = Self(rest).outer().find(|at| rest[*at] == Token::Mark(')'))?;
        self.0 = &rest[end + 1..];
        Some(Self(&rest[..end]))
    }

    /// The parts between commas.
    pub fn items(self) -> Vec<Self> {
        let commas = self.outer().filter(|at| self.0[*at] == Token::Mark(','));
        let mut start = 0;
        let cut = |end: usize| Self(&self.0[std::mem::replace(&mut start, end + 1)..end]);
        commas.chain([self.0.len()]).map(cut).collect()
    }

    /// The positions of the tokens that no parenthesis among these has opened before them.
    fn outer(self) -> impl Iterator<Item = usize> + 'a {
        let mut depth = 0_usize;
        (0..self.0.len()).filter(move |at| {
            let is_outer = depth == 0;
            match self.0[*at] {
                Token::Mark('(') => depth += 1,
                Token::Mark(')') => depth = depth.saturating_sub(1),
                _ => {}
            }
            is_outer
        })
    }
}
