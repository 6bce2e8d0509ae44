//! The common and combined formats of web servers' access logs.

use std::borrow::Cow;

/// Pushes a value for each column. `None` if the line is in another layout.
pub(super) fn split<'a>(line: &'a str, values: &mut Vec<Cow<'a, str>>) -> Option<()> {
    let (client, rest) = line.split_once(' ')?;
    let (ident, rest) = rest.split_once(' ')?;
    // A user's name may hold spaces. One that starts with a dash means a field that this layout lacks.
    let (user, rest) = rest.split_once(" [").filter(|(user, _)| !user.starts_with("- "))?;
    let (time, rest) =
        rest.split_once(']').filter(|(time, _)| time.starts_with(|c: char| c.is_ascii_digit()))?;
    let (request, rest) = quoted(rest)?;
    let (status, rest) = number(rest)?;
    let (bytes, rest) = number(rest)?;
    let both = quoted(rest).and_then(|(referer, rest)| Some((referer, quoted(rest)?)));
    let (referer, (agent, extra)) = match both {
        Some(both) => both,
        // A line that breaks off within its quotes was cut short.
        None if rest.starts_with(" \"") && rest.matches('"').count() % 2 == 1 => return None,
        None => ("", ("", rest)),
    };
    // Scanners send anything. What is no request is kept whole, as the path.
    let parts = request
        .split_once(' ')
        .filter(|(method, _)| method.bytes().all(|b| b.is_ascii_uppercase() || b == b'-'));
    let (method, target) = parts.unwrap_or(("", request));
    let versioned =
        target.rsplit_once(' ').filter(|(_, protocol)| parts.is_some() && protocol.starts_with("HTTP/"));
    let (path, protocol) = versioned.unwrap_or((target, ""));
    let user = if user == "\"\"" { "" } else { user };
    let fields = [client, ident, user, time, method, path, protocol, status, bytes, referer, agent];
    values.extend(fields.map(|field| if field == "-" { Cow::Borrowed("") } else { unescaped(field) }));
    values.push(extra.trim().into());
    Some(())
}

/// A space and a field in quotes, and what follows.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(" \"")?;
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.as_bytes().get(at..)?)?;
        if text.as_bytes()[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        at += 2;
    }
}

/// A space and digits or a dash, and what follows.
fn number(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(' ')?;
    let (field, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
    (field == "-" || (!field.is_empty() && field.bytes().all(|byte| byte.is_ascii_digit())))
        .then_some((field, rest))
}

/// Undoes Apache's `\"` and nginx's `\x22`, unless that would give something other than printable text.
fn unescaped(field: &str) -> Cow<'_, str> {
    if !field.contains('\\') {
        return field.into();
    }
    let (mut out, mut rest) = (Vec::new(), field.as_bytes());
    while let [byte, tail @ ..] = rest {
        let mut code = [0];
        (code[0], rest) = match (byte, tail) {
            (b'\\', [sign @ (b'"' | b'\\'), after @ ..]) => (*sign, after),
            (b'\\', [b'x', high, low, after @ ..])
                if hex::decode_to_slice([*high, *low], &mut code).is_ok() =>
            {
                (code[0], after)
            }
            _ => (*byte, tail),
        };
        out.push(code[0]);
    }
    String::from_utf8(out)
        .ok()
        .filter(|text| !text.contains(char::is_control))
        .map_or(field.into(), Cow::Owned)
}
