//! Building a query from pieces of the user's statement.
//!
//! The pieces stay tokens, so users' text can never become SQL, and errors still point at what was typed.

use std::ops::ControlFlow;

use sqlparser::ast;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};
use vatn_base::Result;

use super::Syntax;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Fragment(Vec<TokenWithSpan>);

impl Fragment {
    /// SQL of our own, which has no place in the user's statement.
    pub(crate) fn of(sql: &str) -> Result<Self> {
        Self::default().sql(sql)
    }

    pub(crate) fn sql(mut self, sql: &str) -> Result<Self> {
        let tokens = vatn_dialect::tokenize(sql)?.into_iter();
        self.0.extend(tokens.map(|token| TokenWithSpan::new(token.token, Span::empty())));
        Ok(self)
    }

    #[must_use]
    pub(crate) fn then(mut self, next: &Self) -> Self {
        self.0.extend(next.0.iter().cloned());
        self
    }

    /// Appends `inner` in parentheses.
    #[must_use]
    pub(crate) fn group(mut self, inner: &Self) -> Self {
        self.0.push(TokenWithSpan::wrap(Token::LParen));
        self = self.then(inner);
        self.0.push(TokenWithSpan::wrap(Token::RParen));
        self
    }

    /// Makes text of each word in double quotes that is not known to be a name.
    #[must_use]
    pub(crate) fn double_quotes_as_text(mut self, is_name: impl Fn(&str) -> bool) -> Self {
        for token in &mut self.0 {
            if let Token::Word(word) = &token.token
                && word.quote_style == Some('"')
                && !is_name(&word.value)
            {
                token.token = Token::SingleQuotedString(word.value.clone());
            }
        }
        self
    }

    /// The parameter that it is, if it is nothing else.
    pub(crate) fn as_parameter(&self) -> Option<ast::Expr> {
        let mut tokens = self.0.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
        match (&tokens.next()?.token, tokens.next()) {
            (Token::Placeholder(name), None) => Some(ast::Expr::value(ast::Value::Placeholder(name.clone()))),
            _ => None,
        }
    }

    /// Whether it is nothing but a column's name, which cannot fail to evaluate.
    pub(crate) fn is_name(&self) -> bool {
        self.0
            .iter()
            .all(|token| matches!(token.token, Token::Word(_) | Token::Period | Token::Whitespace(_)))
            && self.0.iter().filter(|token| matches!(token.token, Token::Word(_))).count()
                == self.0.iter().filter(|token| token.token == Token::Period).count() + 1
    }

    /// An expression with `qualifier` before each bare name, or `None` if it reads a column of `absent`.
    /// One with a subquery or a lambda, whose names have other scopes, is left as it is.
    pub(crate) fn qualified(&self, qualifier: &str, absent: &str) -> Result<Option<Self>> {
        let mut reads_absent = false;
        let (expr, mut spans) = (Syntax::new(self.0.clone(), "").expr()?, Vec::new());
        let scoped = ast::visit_expressions(&expr, |expr| {
            use ast::Expr::{Exists, Identifier, InSubquery, Lambda, Subquery};
            match expr {
                Subquery(_) | InSubquery { .. } | Exists { .. } | Lambda(_) => return ControlFlow::Break(()),
                Identifier(name) if name.span != Span::empty() => spans.push(name.span),
                ast::Expr::CompoundIdentifier(parts) => {
                    reads_absent |= parts[0].span != Span::empty()
                        && vatn_base::same_name(&parts[0].value, absent.trim_matches('`'));
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        let mut qualified = Self::default();
        for token in &self.0 {
            if scoped.is_continue() && spans.contains(&token.span) {
                qualified = qualified.sql(&format!("{qualifier}."))?;
            }
            qualified.0.push(token.clone());
        }
        Ok((scoped.is_break() || !reads_absent).then_some(qualified))
    }

    pub(crate) fn query(self, sql: &str) -> Result<Box<ast::Query>> {
        let mut syntax = Syntax::new(self.0, sql);
        let query = syntax.query()?;
        syntax.end().map(|()| query)
    }
}

impl Syntax<'_> {
    /// Parses with `parse`, and also returns the tokens that it took.
    pub(crate) fn captured<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Fragment)> {
        let start = self.parser.index();
        let parsed = parse(self)?;
        let tokens = (start..self.parser.index()).map(|index| self.parser.token_at(index).clone());
        Ok((parsed, Fragment(tokens.filter(|token| token.token != Token::EOF).collect())))
    }

    /// Parses a query made from pieces of this statement.
    pub(crate) fn query_of(&self, fragment: Fragment) -> Result<Box<ast::Query>> {
        fragment.query(self.sql)
    }

    pub(crate) fn expr_fragment(&mut self) -> Result<Fragment> {
        Ok(self.captured(Self::expr)?.1)
    }

    fn text_from(&self, start: Location) -> &str {
        let line_start: usize =
            self.sql.split_inclusive('\n').take(start.line.saturating_sub(1) as usize).map(str::len).sum();
        let line = &self.sql[line_start..];
        line.char_indices().nth(start.column.saturating_sub(1) as usize).map_or("", |(at, _)| &line[at..])
    }

    /// An expression as it was typed, to be kept.
    pub fn text_of_expr(&mut self) -> Result<String> {
        let start = self.peek(0).span.start;
        let Fragment(mut tokens) = self.expr_fragment()?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        if tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_))) {
            return Err(vatn_base::Error::invalid("an expression that is kept cannot have parameters"));
        }
        let (text, rest) =
            (self.text_from(start), self.text_from(tokens.last().map_or(start, |last| last.span.end)));
        Ok(text[..text.len() - rest.len()].to_owned())
    }

    /// The statement's text from the next token to its end.
    pub fn remaining_text(&self) -> String {
        let rest = self.text_from(self.peek(0).span.start);
        rest.trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned()
    }
}
