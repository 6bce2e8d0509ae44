//! Our statements, parsed on the dialect's tokens. Queries and expressions are the dialect's own.

mod censor;
mod columns;
mod fragment;

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};
use vatn_base::{Error, Result, quote_name};
use vatn_dialect::Piece;

pub(crate) use censor::{censor, is_erasure, without_values};
pub use censor::{for_the_record, holds_secret};
pub(crate) use columns::{ColumnDefinition, TransformOf};
pub(crate) use fragment::Fragment;

use crate::session::{Outcome, Session};

/// Every feature's statements. The rule with the most words that match wins.
const GRAMMAR: &[&[Rule]] = &[
    crate::activity::statements::GRAMMAR,
    crate::ddl::namespace::GRAMMAR,
    crate::ddl::create::GRAMMAR,
    crate::ddl::alter::GRAMMAR,
    crate::ddl::attached::GRAMMAR,
    crate::ddl::drop::GRAMMAR,
    crate::ddl::replace::GRAMMAR,
    crate::ddl::view::GRAMMAR,
    crate::dml::GRAMMAR,
    crate::external::GRAMMAR,
    crate::files::copy::GRAMMAR,
    crate::inspect::show::GRAMMAR,
    crate::procedure::GRAMMAR,
    crate::query::GRAMMAR,
    crate::session::settings::GRAMMAR,
    crate::transaction::restore::GRAMMAR,
    crate::transaction::statements::GRAMMAR,
    crate::write::insert::GRAMMAR,
];

/// The words that start a statement, and the parser of the rest. `…` stands for a name, and the parser then
/// starts at the first of those.
pub type Rule = (&'static str, fn(&mut Syntax) -> Result<Box<dyn Statement>>);

/// A statement's work. It is spelled out, because under `async_trait`'s lifetime bounds the compiler proves
/// anew for each statement that the whole syntax tree is `Send`, which takes it minutes in all.
pub type Running<'a, T> = futures::future::BoxFuture<'a, Result<T>>;

pub trait Statement: Send + Sync {
    /// Does the work, staging any change in the session's transaction. It may be run again after a conflict.
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome>;

    /// For one that cannot be part of a transaction: checks what it can inside one, with no effect outside it.
    fn rehearse<'a>(&'a self, _session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// The query that the statement would run, for `EXPLAIN`.
    fn plan<'a>(&'a self, _session: &'a mut Session) -> Running<'a, LogicalPlan> {
        Box::pin(async move {
            Err(Error::unsupported("EXPLAIN is not supported for this statement")
                .with_hint("it takes a query, INSERT, UPDATE, DELETE or MERGE"))
        })
    }
}

pub fn boxed(statement: impl Statement + 'static) -> Result<Box<dyn Statement>> {
    Ok(Box::new(statement))
}

/// A name of several parts, as SQL spells it.
pub fn spell(name: &[String]) -> String {
    name.iter().map(|part| quote_name(part)).collect::<Vec<_>>().join(".")
}

pub(crate) struct Parsed {
    pub(crate) operation: &'static str,
    pub(crate) statement: Box<dyn Statement>,
    pub(crate) parameters: usize,
}

/// Parses one statement, by the engine's rules and `added` ones. `sql` is the piece's text moved down to its line.
pub(crate) fn parse(piece: &Piece<'_>, sql: &str, added: &[&'static [Rule]]) -> Result<Parsed> {
    let mut tokens = vatn_dialect::tokenize(piece.text).or_else(|_| vatn_dialect::tokenize(sql))?;
    for token in &mut tokens {
        token.span.start.line += piece.line.saturating_sub(1) as u64;
        token.span.end.line += piece.line.saturating_sub(1) as u64;
    }
    let parameters = vatn_dialect::number_parameters(&mut tokens)?;
    let mut syntax = Syntax { added, ..Syntax::new(tokens, sql) };
    let (operation, statement) = syntax.statement()?;
    while syntax.eat_token(&Token::SemiColon) {}
    syntax.end()?;
    if parameters > 0 && operation.ends_with("VIEW") {
        return Err(Error::invalid("a view cannot have parameters").because("it keeps the text of its query"));
    }
    Ok(Parsed { operation, statement, parameters })
}

/// Parses all of `text` with `parse`.
pub fn parse_text<T>(text: &str, parse: impl FnOnce(&mut Syntax) -> Result<T>) -> Result<T> {
    let mut syntax = Syntax::new(vatn_dialect::tokenize(text)?, text);
    let parsed = parse(&mut syntax)?;
    syntax.end().map(|()| parsed)
}

/// A place in a statement.
pub struct Syntax<'a> {
    parser: Parser<'static>,
    sql: &'a str,
    added: &'a [&'static [Rule]],
    /// Whether text may be in double quotes too, as in the statements that Hive's users have.
    pub(crate) is_hives: bool,
}

impl<'a> Syntax<'a> {
    fn new(tokens: Vec<TokenWithSpan>, sql: &'a str) -> Self {
        Self { parser: vatn_dialect::parser(tokens), sql, added: &[], is_hives: false }
    }

    pub fn statement(&mut self) -> Result<(&'static str, Box<dyn Statement>)> {
        if self.sees_query() {
            return Ok(("SELECT", boxed(crate::query::Select(self.query()?))?));
        }
        let added = self.added;
        let rules = || GRAMMAR.iter().chain(added).copied().flatten();
        let matching = rules().filter_map(|rule| Some((self.matches(rule.0)?, rule)));
        if let Some((start, (_, parse))) = matching.max_by_key(|(_, (words, _))| words.len()) {
            self.eat(start);
            return Ok((start, parse(self)?));
        }
        let typed = |count: usize| {
            (0..count)
                .map(|ahead| self.peek(ahead).token.to_string())
                .collect::<Vec<_>>()
                .join(" ")
                .to_uppercase()
        };
        let known_verb =
            rules().any(|(words, _)| words.split(' ').next().is_some_and(|verb| self.sees(verb)));
        let starts =
            rules().filter_map(|(words, _)| words.split(" …").next()).chain(["SELECT", "WITH", "VALUES"]);
        let (typed, starts): (_, Vec<_>) = match known_verb {
            true => (typed(2), starts.collect()),
            false => (typed(1), starts.filter_map(|words| words.split(' ').next()).collect()),
        };
        Err(match vatn_base::nearest(&typed, starts) {
            _ if self.at_end() => self.expected("a statement"),
            Some(near) => self
                .error(format!("no statement starts with {typed}"))
                .with_hint(format!("did you mean {near}?")),
            None => self.unsupported(&format!("the statement {typed}")),
        })
    }

    /// The words that a rule starts with, if the statement goes on as the rule's do.
    fn matches(&self, rule: &'static str) -> Option<&'static str> {
        let (mut ahead, start) = (0, rule.split(" …").next()?);
        for word in rule.split(' ') {
            let is_name = word == "…" && matches!(self.peek(ahead).token, Token::Word(_));
            if !is_name && !self.is_word(ahead, word) {
                return None;
            }
            ahead += 1;
            while is_name && self.sees_token(ahead, &Token::Period) {
                ahead += 2;
            }
        }
        Some(start)
    }

    fn peek(&self, ahead: usize) -> &TokenWithSpan {
        self.parser.peek_nth_token_ref(ahead)
    }

    fn is_word(&self, ahead: usize, word: &str) -> bool {
        matches!(&self.peek(ahead).token, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word))
    }

    /// Whether these words, separated by spaces, come next.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| self.is_word(ahead, word))
    }

    pub fn sees_token(&self, ahead: usize, token: &Token) -> bool {
        self.peek(ahead).token == *token
    }

    pub fn sees_text(&self) -> bool {
        matches!(self.peek(0).token, Token::SingleQuotedString(_))
    }

    pub fn sees_query(&self) -> bool {
        let depth = (0..).take_while(|ahead| self.sees_token(*ahead, &Token::LParen)).count();
        let is_column =
            depth > 0 && [Token::Comma, Token::RParen].iter().any(|after| self.sees_token(depth + 1, after));
        !is_column
            && ["SELECT", "WITH", "VALUES", "FROM", "TABLE"].iter().any(|word| self.is_word(depth, word))
    }

    /// Passes over the rest of the statement, and gives its text.
    pub fn take_rest(&mut self) -> String {
        let rest = self.remaining_text();
        while !self.at_end() {
            self.parser.advance_token();
        }
        rest
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(0).token, Token::EOF | Token::SemiColon)
    }

    fn end(&self) -> Result<()> {
        if self.sees_token(0, &Token::EOF) { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    pub fn eat_any<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        words.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.expected(word)) })
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.expected(&token.to_string())) }
    }

    fn point(&self, error: Error) -> Error {
        match self.peek(0) {
            TokenWithSpan { token: Token::EOF, .. } => {
                let lines = self.sql.trim_end().lines();
                error.pointing_at(
                    self.sql,
                    lines.clone().count(),
                    lines.last().map_or(0, |line| line.chars().count()) + 1,
                )
            }
            TokenWithSpan { span, .. } => {
                error.pointing_at(self.sql, span.start.line as usize, span.start.column as usize)
            }
        }
    }

    /// A syntax error at the next token.
    pub fn error(&self, message: String) -> Error {
        self.point(Error::syntax(format!("syntax error: {message}")))
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = if self.sees_token(0, &Token::EOF) {
            "the end of the statement".to_owned()
        } else {
            self.peek(0).token.to_string()
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn unsupported(&self, what: &str) -> Error {
        self.point(Error::unsupported(format!("{what} is not supported")))
    }

    /// Refuses by name whichever of these clauses comes next.
    pub fn refuse(&self, clauses: &[(&str, &str)]) -> Result<()> {
        clauses
            .iter()
            .find(|(words, _)| self.sees(words))
            .map_or(Ok(()), |(words, hint)| Err(self.unsupported(words).with_hint(*hint)))
    }

    fn lift<T>(&mut self, parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        parse(&mut self.parser).map_err(|e| vatn_dialect::syntax_error(e, self.sql))
    }

    pub fn query(&mut self) -> Result<Box<ast::Query>> {
        if self.eat("TABLE") {
            let name = self.captured(Self::name)?.1;
            return self.query_of(Fragment::of("SELECT * FROM")?.then(&name));
        }
        self.lift(Parser::parse_query)
    }

    pub fn expr(&mut self) -> Result<ast::Expr> {
        self.lift(Parser::parse_expr)
    }

    /// An expression, or a query of one value without its parentheses.
    pub fn expr_or_query(&mut self) -> Result<ast::Expr> {
        match self.sees_query() && !self.sees_token(0, &Token::LParen) {
            true => self.query().map(ast::Expr::Subquery),
            false => self.expr(),
        }
    }

    /// Text between `$$` and `$$`, or in single quotes.
    pub fn program(&mut self) -> Result<String> {
        self.take("a program between $$ and $$", |token| match token {
            Token::DollarQuotedString(quoted) if quoted.tag.is_none() => Some(quoted.value.clone()),
            Token::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn table_factor(&mut self) -> Result<ast::TableFactor> {
        self.lift(Parser::parse_table_factor)
    }

    fn take<T>(&mut self, what: &str, pick: impl FnOnce(&Token) -> Option<T>) -> Result<T> {
        let picked = pick(&self.peek(0).token).ok_or_else(|| self.expected(what))?;
        self.parser.advance_token();
        Ok(picked)
    }

    pub fn word(&mut self) -> Result<String> {
        self.take(
            "a name",
            |token| if let Token::Word(word) = token { Some(word.value.clone()) } else { None },
        )
    }

    /// A dotted name.
    pub fn name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.word()?];
        while self.eat_token(&Token::Period) {
            parts.push(self.word()?);
        }
        Ok(parts)
    }

    fn sees_hives_text(&self) -> bool {
        self.is_hives && matches!(&self.peek(0).token, Token::Word(word) if word.quote_style == Some('"'))
    }

    pub fn text(&mut self) -> Result<String> {
        if self.sees_hives_text() {
            let written = self.word()?.replace("\\'", "'").replace('\'', "\\'");
            return parse_text(&format!("'{written}'"), |syntax| syntax.text());
        }
        self.take("text in single quotes", |token| {
            if let Token::SingleQuotedString(text) = token { Some(text.clone()) } else { None }
        })
    }

    pub fn integer<T: std::str::FromStr>(&mut self) -> Result<T> {
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        self.take("a whole number in range", |token| match token {
            Token::Number(digits, _) => format!("{sign}{}", digits.trim_end_matches('L')).parse().ok(),
            _ => None,
        })
    }

    /// `INTERVAL '5' MINUTE`, `5 MINUTES` or `'5 minutes'`, in milliseconds, of which there must be `least_ms`.
    pub fn span_ms(&mut self, least_ms: i64) -> Result<i64> {
        let wrong = self.expected("a span of time, such as INTERVAL '1' HOUR or '90 minutes'");
        self.eat("INTERVAL");
        let Ok(amount) = self.property_word() else { return Err(wrong) };
        let units =
            ["SECOND", "SECONDS", "MINUTE", "MINUTES", "HOUR", "HOURS", "DAY", "DAYS", "WEEK", "WEEKS"];
        let text = format!("{amount} {}", self.eat_any(&units).unwrap_or_default());
        let span = vatn_base::parse_span(text.trim()).filter(|_| text.contains(char::is_alphabetic));
        span.map(|span| span.as_millis() as i64).filter(|ms| *ms >= least_ms).ok_or(wrong)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses, which may be empty.
    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = if self.sees_token(0, &Token::RParen) { Vec::new() } else { self.list(item)? };
        self.expect_token(&Token::RParen).map(|()| items)
    }

    /// A property's key or value: text, a number, or a dotted name.
    pub fn property_word(&mut self) -> Result<String> {
        match self.peek(0).token.clone() {
            Token::Number(..) => self.take("a number", |token| Some(token.to_string())),
            Token::Word(_) if !self.sees_hives_text() => Ok(self.name()?.join(".")),
            _ => self.text(),
        }
    }

    /// `('key' = 'value', …)`. The `=` may be left out, and a key alone is `true`.
    pub fn properties(&mut self) -> Result<Vec<(String, String)>> {
        self.parenthesized(|syntax| {
            let key = syntax.property_word()?;
            let assigned = syntax.eat_token(&Token::Eq) || syntax.eat_token(&Token::RArrow);
            let bare =
                !assigned && [Token::Comma, Token::RParen].iter().any(|next| syntax.sees_token(0, next));
            Ok((key, if bare { "true".to_owned() } else { syntax.property_word()? }))
        })
    }
}
