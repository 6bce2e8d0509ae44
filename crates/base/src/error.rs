//! The one error type: a kind for programs, and a message, cause and hint for people.

use std::fmt;

/// The result of anything in vatn that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement does not parse.
    Syntax,
    /// A request that is well formed but wrong: a bad option, a type mismatch.
    Invalid,
    /// A row or value that is malformed or does not fit its column.
    Data,
    /// A named object or file does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// A feature that vatn refuses by name.
    Unsupported,
    /// The credential is missing, wrong, expired or revoked.
    Unauthenticated,
    /// The caller, or its credential, may not do this.
    Denied,
    /// Another commit got there first, and nothing was changed.
    Conflict,
    /// A commit may or may not have landed. Nothing may be cleaned up after this.
    CommitUnknown,
    /// The object store or the catalog database failed.
    Unavailable,
    /// A stored file is not what its format says.
    Corrupt,
    /// A named limit was reached.
    Limit,
    /// The server has too much to do just now. Trying again later may work.
    Busy,
    /// The user cancelled the work.
    Cancelled,
    /// A fault in vatn or one of its libraries.
    Internal,
}

/// An error that says what failed, why, where, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<Parts>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Parts {
    kind: ErrorKind,
    message: String,
    causes: Vec<String>,
    excerpt: Option<String>,
    /// The line and column that the excerpt shows.
    place: Option<(usize, usize)>,
    hint: Option<String>,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),* $(,)?) => {$(
        #[doc = concat!("An error of kind [`ErrorKind::", stringify!($kind), "`].")]
        pub fn $name(message: impl Into<String>) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            kind,
            message: message.into(),
            causes: Vec::new(),
            excerpt: None,
            place: None,
            hint: None,
        }))
    }

    constructors! {
        syntax => Syntax,
        invalid => Invalid,
        data => Data,
        not_found => NotFound,
        already_exists => AlreadyExists,
        unsupported => Unsupported,
        unauthenticated => Unauthenticated,
        denied => Denied,
        conflict => Conflict,
        unavailable => Unavailable,
        corrupt => Corrupt,
        limit => Limit,
        internal => Internal,
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the statement was cancelled")
    }

    /// Adds a reason below those already given.
    #[must_use]
    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        self.0.causes.push(cause.to_string());
        self
    }

    /// Says what was being attempted. The old message becomes the first cause.
    #[must_use]
    pub fn context(mut self, message: impl Into<String>) -> Self {
        let cause = std::mem::replace(&mut self.0.message, message.into());
        self.0.causes.insert(0, cause);
        self
    }

    /// Sets the way out.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Hints at the candidate nearest to `wanted`, if any is near.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, wanted: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        match crate::nearest(wanted, candidates) {
            Some(near) => self.with_hint(format!("did you mean {}?", near.as_ref())),
            None => self,
        }
    }

    /// Shows the line of `text` that holds the fault, with a mark under it. Both numbers start at 1.
    #[must_use]
    pub fn pointing_at(mut self, text: &str, line: usize, column: usize) -> Self {
        const BEFORE: usize = 70;
        const AFTER: usize = 30;
        let Some(source) = line.checked_sub(1).and_then(|index| text.lines().nth(index)) else {
            return self;
        };
        let offset = column.saturating_sub(1).min(source.chars().count());
        let skipped = offset.saturating_sub(BEFORE);
        let shown: String = source
            .chars()
            .skip(skipped)
            .take(offset - skipped + AFTER)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let lead = format!("  line {line}, column {column}: {}", if skipped > 0 { "…" } else { "" });
        let indent = " ".repeat(lead.chars().count() + offset - skipped);
        self.0.excerpt = Some(format!("{lead}{shown}\n{indent}^"));
        self.0.place = Some((line, column));
        self
    }

    /// Takes secrets out: the excerpt is cut anew from `censored`, and each of `secrets` is hidden elsewhere.
    #[must_use]
    pub fn without_secrets(mut self, censored: &str, secrets: &[String]) -> Self {
        let parts = &mut *self.0;
        for text in [&mut parts.message].into_iter().chain(&mut parts.causes).chain(&mut parts.hint) {
            *text = secrets.iter().fold(std::mem::take(text), |text, secret| text.replace(secret, "'***'"));
        }
        parts.excerpt = None;
        match parts.place {
            Some((line, column)) => self.pointing_at(censored, line, column),
            None => self,
        }
    }

    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn causes(&self) -> &[String] {
        &self.0.causes
    }

    /// The lines that show where in a statement the fault is.
    pub fn excerpt(&self) -> Option<&str> {
        self.0.excerpt.as_deref()
    }

    /// The line and column of the fault, both from 1. A column counts characters.
    pub fn place(&self) -> Option<(usize, usize)> {
        self.0.place
    }

    /// Sets the [`excerpt`](Self::excerpt) of an error that another process made.
    #[must_use]
    pub fn with_excerpt(mut self, excerpt: String) -> Self {
        self.0.excerpt = Some(excerpt);
        self
    }

    /// Says `to` wherever the message, a cause or the hint says `from`.
    #[must_use]
    pub fn replacing(mut self, from: &str, to: &str) -> Self {
        let parts = &mut *self.0;
        for text in [&mut parts.message].into_iter().chain(&mut parts.causes).chain(&mut parts.hint) {
            *text = text.replace(from, to);
        }
        self
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        for cause in &self.0.causes {
            write!(f, "\n  cause: {cause}")?;
        }
        if let Some(excerpt) = &self.0.excerpt {
            write!(f, "\n{excerpt}")?;
        }
        if let Some(hint) = &self.0.hint {
            write!(f, "\n  hint: {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_turns_the_message_into_the_first_cause() {
        let error = Error::data("line 3: not a number").with_hint("fix it").context("cannot load a.csv");
        assert_eq!(error.to_string(), "cannot load a.csv\n  cause: line 3: not a number\n  hint: fix it");
        assert_eq!(error.kind(), ErrorKind::Data);
    }

    #[test]
    fn the_mark_stands_under_the_fault() {
        let text = Error::syntax("bad").pointing_at("SELECT 1\nFORM t", 2, 6).to_string();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[1], "  line 2, column 6: FORM t");
        assert_eq!(lines[2].find('^'), lines[1].rfind('t'));
    }
}
