//! Paths in the log are URIs, and locations are literal. Each is escaped or unescaped exactly once, here.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use vatn_base::{Error, Result};
use vatn_storage::Location;

pub(super) const LOG: &str = "_delta_log";
pub(super) const CHANGES: &str = "_change_data";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

fn has_scheme(path: &str) -> bool {
    path.split_once(":/").is_some_and(|(scheme, _)| {
        scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '-')
    })
}

/// Where the file is. One inside the table's folder is always spelt as the folder is.
pub(super) fn resolve(root: &Location, path: &str) -> Result<Location> {
    let unfit = || Error::corrupt(format!("the Delta log names the file '{path}', which is no plain path"));
    let plain = percent_decode_str(path).decode_utf8().map_err(|_| unfit())?;
    let parts: Vec<_> = plain.split('/').filter(|part| !part.is_empty() && *part != ".").collect();
    if parts.is_empty() || parts.contains(&"..") {
        return Err(unfit());
    }
    let whole = if has_scheme(path) {
        Location::parse(&plain).map_err(|e| e.context(format!("the Delta log names the file '{path}'")))?
    } else if path.starts_with('/') {
        root.parts().fold(root.clone(), |folder, _| folder.parent()).join(&parts.join("/"))
    } else {
        return Ok(root.join(&parts.join("/")));
    };
    let inside = whole.relative_to(root).map(|inside| root.join(inside));
    Ok(inside.unwrap_or(whole))
}

/// What actions about one file have in common. A path that leads nowhere is an error only while it is in the table.
pub(super) fn key(root: &Location, path: &str) -> String {
    resolve(root, path).map_or_else(|_| path.to_owned(), String::from)
}

/// How the log names a file that vatn has written.
pub(super) fn spell(root: &Location, file: &Location) -> Result<String> {
    let inside =
        file.relative_to(root).ok_or_else(|| Error::internal(format!("{file} lies outside {root}")))?;
    Ok(utf8_percent_encode(inside, ESCAPED).to_string())
}

pub(super) fn commit_file(root: &Location, version: i64) -> Location {
    root.join(&format!("{LOG}/{version:020}.json"))
}
