//! Walks over JSON text without parsing it.

use memchr::{memchr_iter, memchr3};

/// The offset after the string whose content starts at `at`. A line end stops a broken one.
pub(super) fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr3(b'"', b'\\', b'\n', bytes.get(at..)?)?;
        if bytes[at] != b'\\' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The end of a row at or after `from`, and whether that row is an element of an array.
pub(crate) fn record_end(bytes: &[u8], from: usize, mut in_array: bool) -> Option<(usize, bool)> {
    let rest = bytes.get(from..)?;
    if from > 0 && !in_array && bytes.trim_ascii_start().starts_with(b"{") {
        // No string holds a line feed, and only at the top can "{" follow "}" without a comma.
        let between_rows = |&at: &usize| {
            bytes[..at].trim_ascii_end().ends_with(b"}") && bytes[at..].trim_ascii_start().starts_with(b"{")
        };
        let line_ends = memchr_iter(b'\n', rest).map(|offset| from + offset + 1);
        if let Some(end) = line_ends.take(1000).find(between_rows) {
            return Some((end, false));
        }
    }
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(bytes, at)?,
            b'[' if depth == 0 && !in_array => in_array = true,
            b']' if depth == 0 => in_array = false,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                if depth == 0 && at >= from {
                    return Some((at, in_array));
                }
            }
            _ => {}
        }
    }
    None
}

/// Valid JSON without the spaces between its tokens.
pub(crate) fn compact(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        let open = rest.find('"').unwrap_or(rest.len());
        let end = string_end(rest.as_bytes(), open + 1).unwrap_or(rest.len());
        out.extend(rest[..open].split_ascii_whitespace());
        out.push_str(&rest[open..end]);
        rest = &rest[end..];
    }
    out
}
