//! The option `root`: rows that stand under a key of a wrapping object.
//!
//! Everything else is overwritten with spaces as it streams by, so that the rows keep their lines.

use vatn_base::{Error, Result, same_name};

/// Longer strings are not looked at as keys.
const MAX_KEY_BYTES: usize = 1024;
const MAX_WRAPPER_DEPTH: usize = 64;
/// How many other keys an error offers.
const KEYS_SHOWN: usize = 8;

#[derive(Default)]
pub(crate) struct Unwrapper {
    name: String,
    path: Vec<String>,
    line: u64,
    /// The brackets that are open outside the rows. Arrays on the way to the root are looked into.
    open: Vec<u8>,
    /// How many keys of the path lead to here.
    matched: usize,
    /// The next value is the root.
    armed: bool,
    /// Within the root: the bracket that closes it, and how many are open.
    inside: Option<(u8, usize)>,
    in_string: bool,
    escaped: bool,
    key: Vec<u8>,
    /// The wrapper at hand has the root.
    found: bool,
    other_keys: Vec<String>,
}

impl Unwrapper {
    pub fn new(name: &str, path: &[String]) -> Self {
        Self { name: name.to_owned(), path: path.to_vec(), line: 1, ..Self::default() }
    }

    /// Takes the next piece of the text. `last` says that it ends the text.
    pub fn blank(&mut self, piece: &mut [u8], last: bool) -> Result<()> {
        for byte in piece {
            if *byte == b'\n' {
                (self.line, self.in_string, self.escaped) = (self.line + 1, false, false);
            } else if !self.keeps(*byte)? {
                *byte = b' ';
            }
        }
        if last && !self.open.is_empty() {
            return Err(self.error("the JSON breaks off before its brackets are closed").with_hint(
                "look for a record with an unclosed quote or bracket; the file may also have been cut short",
            ));
        }
        Ok(())
    }

    fn keeps(&mut self, byte: u8) -> Result<bool> {
        if self.in_string {
            let escaped = std::mem::take(&mut self.escaped);
            (self.in_string, self.escaped) = (escaped || byte != b'"', !escaped && byte == b'\\');
            if self.in_string && self.inside.is_none() && self.key.len() < MAX_KEY_BYTES {
                self.key.push(byte);
            }
            return Ok(self.inside.is_some());
        }
        self.in_string = byte == b'"';
        if let Some((close, depth)) = self.inside {
            self.inside = match byte {
                b'{' | b'[' => Some((close, depth + 1)),
                b'}' | b']' if depth > 1 => Some((close, depth - 1)),
                b'}' | b']' if byte != close => return Err(self.unmatched()),
                b'}' | b']' => None,
                _ => self.inside,
            };
            return Ok(true);
        }
        if byte.is_ascii_whitespace() {
            return Ok(false);
        }
        // In ASCII each closing bracket stands two places after its opening one.
        match (std::mem::take(&mut self.armed), byte) {
            (true, b'{' | b'[') => self.inside = Some((byte + 2, 1)),
            (true, b'n') => {}
            (true, _) => return Err(self.error(&format!("{} holds no objects", self.path.join(".")))),
            (_, b'{' | b'[') if self.open.len() >= MAX_WRAPPER_DEPTH => {
                return Err(self.error(&format!("values nest deeper than the limit of {MAX_WRAPPER_DEPTH}")));
            }
            (_, b'{' | b'[') => self.open.push(byte + 2),
            (_, b'}' | b']') => self.close(byte)?,
            (_, b',') => {}
            _ if self.objects() == 0 => return Err(self.error("expected an object")),
            (_, b'"') => self.key.clear(),
            (_, b':') => self.follow_key(),
            _ => {}
        }
        Ok(self.inside.is_some())
    }

    fn objects(&self) -> usize {
        self.open.iter().filter(|&&close| close == b'}').count()
    }

    fn follow_key(&mut self) {
        let level = self.objects() - 1;
        self.matched = self.matched.min(level);
        if self.matched < level {
            return;
        }
        let quoted = format!("\"{}\"", String::from_utf8_lossy(&self.key));
        let key: String = serde_json::from_str(&quoted).unwrap_or_default();
        if !same_name(&key, &self.path[level]) {
            if self.other_keys.len() < KEYS_SHOWN {
                self.other_keys.push([&self.path[..level], &[key]].concat().join("."));
            }
        } else if level + 1 == self.path.len() {
            (self.armed, self.found) = (true, true);
        } else {
            self.matched += 1;
        }
    }

    fn close(&mut self, byte: u8) -> Result<()> {
        if self.open.pop() != Some(byte) {
            return Err(self.unmatched());
        }
        if byte == b'}' && self.objects() == 0 {
            let others = std::mem::take(&mut self.other_keys);
            if !std::mem::take(&mut self.found) {
                let error = self.error(&format!("the object has no key {}", self.path.join(".")));
                return Err(error.with_hint(match others.is_empty() {
                    true => "leave out the option root".to_owned(),
                    false => format!("correct the option root; there are {}", others.join(", ")),
                }));
            }
        }
        Ok(())
    }

    fn unmatched(&self) -> Error {
        self.error("this bracket does not match the one that is open")
            .with_hint("look above it for a record with an unclosed quote or a bracket too many or too few")
    }

    fn error(&self, problem: &str) -> Error {
        Error::data(format!("{}, line {}: {problem}", self.name, self.line))
    }
}
