//! The punctuation of a file, and where its quoted fields and records end.

use memchr::{memchr, memchr2};

use crate::ReadOptions;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub(super) quote: Option<u8>,
    /// Protects a quote or itself inside quotes. A doubled quote always works.
    pub(super) escape: Option<u8>,
    /// Spaces around a field are not part of it, and may come before its opening quote.
    pub(super) trim: bool,
}

impl Dialect {
    /// RFC 4180, but for what the options say.
    pub(super) fn told(options: &ReadOptions, delimiter: u8) -> Self {
        let quote = options.quote.unwrap_or(Some(b'"')).filter(|&quote| quote != delimiter);
        let escape = options.escape.flatten().filter(|&escape| Some(escape) != quote);
        Self { delimiter, quote, escape, trim: options.trim == Some(true) && delimiter != b' ' }
    }

    /// The options that give this dialect.
    pub fn options(&self) -> [(&'static str, String); 4] {
        let text = |byte: Option<u8>| byte.map(char::from).into_iter().collect();
        [
            ("delimiter", text(Some(self.delimiter))),
            ("quote", text(self.quote)),
            ("escape", text(self.escape)),
            ("trim", self.trim.to_string()),
        ]
    }

    /// Whether each line end in `bytes` ends a record.
    pub fn is_unquoted(&self, bytes: &[u8]) -> bool {
        self.quote.is_none_or(|quote| memchr(quote, bytes).is_none())
    }

    /// The quote that closes the one at `open`, and whether there are escapes in between.
    #[inline]
    pub(super) fn closing_quote(&self, bytes: &[u8], open: usize) -> Option<(usize, bool)> {
        let quote = bytes[open];
        let (mut at, mut escaped) = (open + 1, false);
        loop {
            let rest = bytes.get(at..)?;
            at += match self.escape {
                Some(escape) => memchr2(quote, escape, rest)?,
                None => memchr(quote, rest)?,
            };
            if self.is_escape(bytes, at, quote) {
                (at, escaped) = (at + 2, true);
            } else if bytes[at] == quote {
                return Some((at, escaped));
            } else {
                at += 1;
            }
        }
    }

    /// Whether the byte at `at`, inside quotes, is there to protect the next one.
    #[inline]
    pub(super) fn is_escape(&self, bytes: &[u8], at: usize, quote: u8) -> bool {
        let this = bytes[at];
        (this == quote || Some(this) == self.escape)
            && bytes.get(at + 1).is_some_and(|&next| next == quote || next == this)
    }

    /// A quote means something only at the start of a field: `5" pipe` is plain text.
    #[inline]
    fn opens_field(&self, bytes: &[u8], at: usize) -> bool {
        let before = bytes[..at].iter().rfind(|&&byte| !(self.trim && byte == b' '));
        before.is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
    }

    /// The offset after the first line end that is outside quotes and not before `from`.
    ///
    /// `bytes` starts with a record. Up to `from` only quotes are visited.
    pub fn record_end(&self, bytes: &[u8], from: usize) -> Option<usize> {
        let mut at = 0;
        let mut line_end = from + memchr2(b'\n', b'\r', bytes.get(from..)?)?;
        while let Some(offset) = self.quote.and_then(|quote| memchr(quote, &bytes[at..line_end])) {
            let open = at + offset;
            at = 1 + if self.opens_field(bytes, open) { self.closing_quote(bytes, open)?.0 } else { open };
            if at > line_end {
                line_end = at + memchr2(b'\n', b'\r', &bytes[at..])?;
            }
        }
        // After a carriage return the next byte must be in sight, as it may be the line feed.
        let is_pair = bytes[line_end] == b'\r' && *bytes.get(line_end + 1)? == b'\n';
        Some(line_end + 1 + usize::from(is_pair))
    }
}
