//! Errors in the spec's model. Clients act on the status and on the name of the exception.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use vatn_base::{Error, ErrorKind};
use vatn_engine::protocol::{Kind, Reason, Refusal};
use vatn_table::rest::{ErrorModel, ErrorResponse};

use crate::http::{Failure, status_of};

pub(super) struct Rejection {
    status: StatusCode,
    exception: &'static str,
    error: Error,
    /// The methods that the route takes.
    allowed: Option<String>,
}

impl Rejection {
    pub fn new(status: StatusCode, error: Error) -> Self {
        let exception = match (status.as_u16(), error.kind()) {
            (_, ErrorKind::CommitUnknown) => "CommitStateUnknownException",
            (_, ErrorKind::AlreadyExists) => "AlreadyExistsException",
            (401, _) => "NotAuthorizedException",
            (403, _) => "ForbiddenException",
            (404, _) => "NotFoundException",
            (405, _) | (_, ErrorKind::Unsupported) => "UnsupportedOperationException",
            (409, _) => "CommitFailedException",
            (413, _) => "PayloadTooLargeException",
            (429, _) => "TooManyRequestsException",
            (400, ErrorKind::Invalid) => "IllegalArgumentException",
            (..500, _) => "BadRequestException",
            (503, _) => "ServiceUnavailableException",
            _ => "ServiceFailureException",
        };
        Self { status, exception, error, allowed: None }
    }

    pub fn summary(&self) -> Error {
        Error::new(self.error.kind(), format!("the request was answered with {}", self.status))
    }

    pub fn allowing(self, methods: String) -> Self {
        Self { allowed: Some(methods), ..self }
    }

    /// A commit that lost every race has changed nothing, and its client may try again.
    pub fn of_commit(refusal: Refusal) -> Self {
        match refusal.error.kind() {
            ErrorKind::Limit => Self::new(StatusCode::CONFLICT, refusal.error),
            _ => refusal.into(),
        }
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Syntax | ErrorKind::Invalid | ErrorKind::Data | ErrorKind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            ErrorKind::CommitUnknown => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Unavailable | ErrorKind::Cancelled => StatusCode::SERVICE_UNAVAILABLE,
            other => status_of(other),
        };
        Self::new(status, error)
    }
}

impl From<Refusal> for Rejection {
    fn from(Refusal { error, reason }: Refusal) -> Self {
        let (status, exception) = match reason {
            None => return error.into(),
            Some(Reason::Missing(Kind::Table)) => (StatusCode::NOT_FOUND, "NoSuchTableException"),
            Some(Reason::Missing(Kind::View)) => (StatusCode::NOT_FOUND, "NoSuchViewException"),
            Some(Reason::Missing(_)) => (StatusCode::NOT_FOUND, "NoSuchNamespaceException"),
            Some(Reason::NamespaceNotEmpty) => (StatusCode::CONFLICT, "NamespaceNotEmptyException"),
            Some(Reason::Unprocessable) => (StatusCode::UNPROCESSABLE_ENTITY, "UnprocessableEntityException"),
        };
        Self { status, exception, error, allowed: None }
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self::new(failure.status(), failure.error)
    }
}

/// The message, causes and hint on one line, which is how clients show them.
pub(crate) fn one_line(error: &Error) -> String {
    let parts = [error.message()].into_iter().chain(error.causes().iter().map(String::as_str));
    let hint = error.hint().map(|hint| format!(" ({hint})"));
    parts.collect::<Vec<_>>().join(": ") + &hint.unwrap_or_default()
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let (message, code) = (one_line(&self.error), self.status.as_u16());
        if code >= 500 {
            tracing::warn!(error = message, "an Iceberg request failed");
        }
        let body = ErrorResponse { error: ErrorModel { message, kind: self.exception.to_owned(), code } };
        let body = serde_json::to_string(&body).unwrap_or_default();
        let mut response = (self.status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
        let extra = match code {
            401 => Some((header::WWW_AUTHENTICATE, "Bearer realm=\"vatn\"")),
            429 => Some((header::RETRY_AFTER, "1")),
            _ => self.allowed.as_deref().map(|methods| (header::ALLOW, methods)),
        };
        response
            .headers_mut()
            .extend(extra.and_then(|(name, text)| Some((name, HeaderValue::from_str(text).ok()?))));
        response
    }
}
