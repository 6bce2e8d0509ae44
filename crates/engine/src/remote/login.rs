//! Taking the password out of a database's URI, so that it is kept as other secrets are.

use percent_encoding::percent_decode_str;
use vatn_base::{Error, Result};

/// A parameter whose name holds one of these is taken for a secret.
const SECRET_WORDS: [&str; 5] = ["pass", "pwd", "secret", "token", "mechanismproperties"];

fn decoded(text: &str) -> Result<String> {
    let plain = percent_decode_str(text).decode_utf8();
    plain.map(String::from).map_err(|_| Error::invalid("the uri has escapes that are not UTF-8"))
}

/// The URI without its password, and the password. No error quotes either.
pub(crate) fn split_password(uri: &str) -> Result<(String, Option<String>)> {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let Some((scheme, rest)) = uri.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
        return Err(Error::invalid("the option uri is not a URI")
            .with_hint("write it as in postgres://user:password@host:5432/database"));
    };
    let (mut kept, mut password) = (rest.to_owned(), None);
    if let Some((login, server)) = rest.rsplit_once('@')
        && let Some((user, secret)) = login.split_once(':')
    {
        if login.contains(['/', '?', '#']) {
            return Err(Error::invalid("it is not clear where the password in the uri ends").with_hint(
                "write / ? # and @ as %2F %3F %23 and %40, or use the options user and password",
            ));
        }
        (kept, password) = (format!("{user}@{server}"), Some(decoded(secret)?));
    }
    let (place, query) = kept.split_once('?').unwrap_or((&kept, ""));
    let mut parameters = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        match decoded(name)?.to_lowercase() {
            name if name == "password" && password.is_none() => password = Some(decoded(value)?),
            name if SECRET_WORDS.iter().any(|word| name.contains(word)) => {
                return Err(Error::invalid(
                    "a parameter of the uri looks like a secret, and would be stored bare",
                )
                .with_hint("a catalog has one secret, its password"));
            }
            _ => parameters.push(parameter),
        }
    }
    let mark = if parameters.is_empty() { "" } else { "?" };
    Ok((
        format!("{scheme}://{place}{mark}{}", parameters.join("&")),
        password.filter(|text| !text.is_empty()),
    ))
}
