//! Lines of `key=value` pairs.

use std::borrow::Cow;

use crate::json::{Slot, Tape};
use crate::source::Fault;
use crate::value::Kind;

/// A key by itself is a flag, and has no value.
type Pair<'a> = (&'a str, Option<(Kind, Cow<'a, str>)>);

/// The first pair of `text`, and what follows it.
fn pair(text: &str) -> Option<(Pair<'_>, &str)> {
    let is_key = |c: char| c.is_alphanumeric() || "_-./:@#[]".contains(c);
    let (key, rest) = text.split_at(text.find(|c| !is_key(c)).unwrap_or(text.len()));
    let (value, rest) = if let Some(inside) = rest.strip_prefix("=\"") {
        let mut end = 0;
        while *inside.as_bytes().get(end)? != b'"' {
            end += if inside.as_bytes()[end] == b'\\' { 2 } else { 1 };
        }
        // Most writers escape as JSON does. Other escapes stay as they are.
        let escaped =
            inside[..end].contains('\\').then(|| serde_json::from_str::<String>(&rest[1..end + 3]).ok());
        (Some((Kind::Quoted, escaped.flatten().map_or(inside[..end].into(), Cow::Owned))), &inside[end + 1..])
    } else if let Some(bare) = rest.strip_prefix('=') {
        let (value, rest) = bare.split_at(bare.find([' ', '\t']).unwrap_or(bare.len()));
        (Some((Kind::Bare, value.into())), rest)
    } else {
        (None, rest)
    };
    let ends = rest.is_empty() || rest.starts_with([' ', '\t']);
    (!key.is_empty() && ends).then(|| ((key, value), rest.trim_start()))
}

/// Any words are flags, so a line must start with a value to be told from prose.
fn pairs(line: &str) -> Option<Vec<Pair<'_>>> {
    let (mut pairs, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let next;
        (next, rest) = pair(rest)?;
        pairs.push(next);
    }
    pairs.first().is_some_and(|(_, value)| value.is_some()).then_some(pairs)
}

/// Whether the line has at least this many keys with values.
pub(super) fn has_values(line: &str, count: usize) -> bool {
    pairs(line).is_some_and(|pairs| pairs.iter().filter(|(_, value)| value.is_some()).count() >= count)
}

pub(super) fn row(tape: &mut Tape, line: &str, at: usize) -> Result<Slot, Fault> {
    let Some(pairs) = pairs(line) else {
        return Err(super::mismatch(at, line, "the preset logfmt").with_hint(
            "a line is pairs such as level=info msg=\"it works\"; look for a quote that is not closed",
        ));
    };
    let object = tape.open_object(at);
    for (key, value) in pairs {
        let (kind, value) = value.unwrap_or((Kind::Bare, "true".into()));
        let (key, value) = (tape.hold(key), tape.hold(&value));
        tape.add_entry(&key, kind, &value, at);
    }
    tape.close_object(object);
    Ok(object)
}
