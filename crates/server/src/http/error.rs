//! Errors as responses.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use vatn_base::{Error, ErrorKind};
use vatn_flow::endpoint::retry_after;

use crate::api::{ErrorBody, name_and_status};

pub(crate) fn status_of(kind: ErrorKind) -> StatusCode {
    StatusCode::from_u16(name_and_status(kind).1).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// An error and its status, which is its kind's unless HTTP has a better one.
#[derive(Debug)]
pub(crate) struct Failure {
    pub error: Error,
    status: StatusCode,
}

impl Failure {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { error, status }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(status_of(error.kind()), error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = ([(header::CONTENT_TYPE, "application/json")], ErrorBody::text(&self.error));
        let mut response = (self.status(), body).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => {
                (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"vatn\""))
            }
            StatusCode::TOO_MANY_REQUESTS => {
                (header::RETRY_AFTER, retry_after(&self.error).unwrap_or(1).into())
            }
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}

/// What a client hears of a panic. The log has the rest.
pub(super) fn fault() -> Error {
    Error::internal("the request hit a fault in vatn").with_hint("please report it, with the server's log")
}
