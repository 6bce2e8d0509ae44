//! The server's errors.

use vatn_base::{Error, ErrorKind};

use super::Reader;

/// The SQLSTATE of an `ErrorResponse`, and the error.
pub(super) fn read(body: &[u8]) -> (String, Error) {
    let (mut reader, mut fields) = (Reader::new(body), Vec::new());
    while let (Ok(code @ 1..), Ok(text)) = (reader.u8(), reader.terminated()) {
        // Until the session has begun, messages come in the server's own encoding.
        fields.push((code, String::from_utf8_lossy(text)));
    }
    let field = |wanted: u8| fields.iter().find(|(code, _)| *code == wanted).map(|(_, text)| text.as_ref());
    let state = field(b'C').unwrap_or("XX000");
    let mut error = Error::new(kind(state), format!("PostgreSQL says: {}", field(b'M').unwrap_or(state)));
    for cause in [b'D', b'W'].into_iter().filter_map(field) {
        error = error.because(cause);
    }
    (state.to_owned(), field(b'H').into_iter().fold(error, Error::with_hint))
}

fn kind(state: &str) -> ErrorKind {
    match (state, state.get(..2).unwrap_or_default()) {
        // The credentials that failed are the catalog's, not the caller's.
        ("42501", _) | (_, "28") => ErrorKind::Denied,
        ("3D000" | "3F000" | "42P01" | "42703" | "42704", _) => ErrorKind::NotFound,
        ("55006" | "55P03" | "53300", _) | (_, "40") => ErrorKind::Busy,
        ("53400", _) | (_, "54") => ErrorKind::Limit,
        ("25P03" | "25P04", _) | (_, "08" | "53" | "57" | "58") => ErrorKind::Unavailable,
        (_, "22" | "23") => ErrorKind::Data,
        (_, "0A") => ErrorKind::Unsupported,
        _ => ErrorKind::Invalid,
    }
}
