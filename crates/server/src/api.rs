//! What `/api/v1` sends and receives, for the server and its Rust client alike.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use vatn_base::{Error, ErrorKind};
use vatn_engine::Session;

/// The header in which a request names its session.
pub const SESSION_HEADER: &str = "vatn-session";
/// The header that holds a [`Summary`].
pub const RESULT_HEADER: &str = "vatn-result";
pub const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
/// Stands where an Arrow stream's next message would, when the statement fails. It is a negative
/// length, which every reader refuses. An [`ErrorBody`] follows.
pub const ARROW_FAILURE: [u8; 8] = [0xff; 8];

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlRequest {
    pub sql: String,
    /// As they were written, so that numbers keep their digits.
    pub params: Option<Vec<Box<RawValue>>>,
    /// The line of the client's script on which `sql` starts, for errors to count from.
    pub line: Option<usize>,
    /// The client looks for an error at the end of the rows, so the transfer need not be broken off.
    #[serde(default)]
    pub inline_errors: bool,
    /// Refuses every statement that could change anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// What to `USE` first, spelled as in SQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// All that a request did, other than its rows.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub has_rows: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_plan: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows_affected: Option<u64>,
    pub warnings: Vec<String>,
    pub namespace: String,
    pub in_transaction: bool,
}

impl Summary {
    /// The session's state, with the warnings that it had not yet given.
    pub(crate) fn of(session: &mut Session) -> Self {
        Self {
            warnings: session.take_warnings(),
            namespace: session.namespace(),
            in_transaction: session.in_transaction(),
            ..Self::default()
        }
    }
}

/// The first line of the response that holds a session open.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub session: String,
    pub user: String,
    pub namespace: String,
}

/// Each later line of that response.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pulse {
    pub bytes_done: u64,
    pub bytes_total: u64,
    pub rows_written: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    error: Described,
}

#[derive(Debug, Serialize, Deserialize)]
struct Described {
    kind: String,
    message: String,
    causes: Vec<String>,
    excerpt: Option<String>,
    line: Option<usize>,
    column: Option<usize>,
    hint: Option<String>,
}

/// Each kind's name in JSON, and its HTTP status.
const KINDS: [(ErrorKind, &str, u16); 16] = [
    (ErrorKind::Internal, "internal", 500),
    (ErrorKind::Syntax, "syntax", 400),
    (ErrorKind::Invalid, "invalid", 400),
    (ErrorKind::Data, "data", 400),
    (ErrorKind::Unsupported, "unsupported", 400),
    (ErrorKind::Limit, "limit", 400),
    (ErrorKind::Unauthenticated, "unauthenticated", 401),
    (ErrorKind::Denied, "denied", 403),
    (ErrorKind::NotFound, "not_found", 404),
    (ErrorKind::AlreadyExists, "already_exists", 409),
    (ErrorKind::Conflict, "conflict", 409),
    (ErrorKind::Busy, "busy", 429),
    (ErrorKind::Cancelled, "cancelled", 499),
    (ErrorKind::CommitUnknown, "commit_unknown", 500),
    (ErrorKind::Corrupt, "corrupt", 500),
    (ErrorKind::Unavailable, "unavailable", 503),
];

pub(crate) fn name_and_status(kind: ErrorKind) -> (&'static str, u16) {
    let (_, name, status) = KINDS.into_iter().find(|(listed, ..)| *listed == kind).unwrap_or(KINDS[0]);
    (name, status)
}

impl ErrorBody {
    /// The error as a line of JSON.
    pub(crate) fn text(error: &Error) -> String {
        let error = Described {
            kind: name_and_status(error.kind()).0.to_owned(),
            message: error.message().to_owned(),
            causes: error.causes().to_vec(),
            excerpt: error.excerpt().map(str::to_owned),
            line: error.place().map(|(line, _)| line),
            column: error.place().map(|(_, column)| column),
            hint: error.hint().map(str::to_owned),
        };
        json_line(&Self { error })
    }
}

impl From<ErrorBody> for Error {
    fn from(ErrorBody { error: described }: ErrorBody) -> Self {
        let (kind, ..) = KINDS.into_iter().find(|(_, name, _)| *name == described.kind).unwrap_or(KINDS[0]);
        let error = described.causes.iter().fold(Self::new(kind, described.message), Self::because);
        let error = described.excerpt.into_iter().fold(error, Self::with_excerpt);
        described.hint.into_iter().fold(error, Self::with_hint)
    }
}

pub(crate) fn json_line(value: &impl Serialize) -> String {
    // Only a map whose keys are not text could fail, and none is sent.
    serde_json::to_string(value).unwrap_or_default() + "\n"
}
