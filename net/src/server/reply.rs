//! Errors as responses.

use axum::Json;
use axum::http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::service::memory::Memory;
use crate::{Code, Error};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// What a route returns.
pub(super) type Reply<T> = Result<T, Refusal>;

/// An error that axum can send. It is a type apart, which keeps axum out of the crate's API.
pub(super) struct Refusal(pub Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let header = match error.code() {
            Code::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
            Code::Busy | Code::Closed | Code::TopicFull => Some([(RETRY_AFTER, "1")]),
            Code::TooSlow => Some([(CONNECTION, "close")]),
            _ => None,
        };
        let status = status(error.code());
        if matches!(status, StatusCode::INTERNAL_SERVER_ERROR | StatusCode::INSUFFICIENT_STORAGE) {
            tracing::error!(error = error.to_string(), "a request failed");
        }
        (status, header, Json(error)).into_response()
    }
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::Invalid | Code::ContainsNul => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::PathNotFound
        | Code::TopicNotFound
        | Code::GroupNotFound
        | Code::QueueNotFound
        | Code::LetterNotFound => StatusCode::NOT_FOUND,
        Code::TooSlow => StatusCode::REQUEST_TIMEOUT,
        Code::Conflict | Code::GroupInUse => StatusCode::CONFLICT,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::TopicFull => StatusCode::TOO_MANY_REQUESTS,
        Code::Busy | Code::Closed | Code::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        Code::OutcomeUnknown | Code::Damaged | Code::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Counts the reply's memory. Gives axum's own refusals, of a path, a method or a query, the form
/// that all others have.
pub(super) async fn finish(response: Response, memory: &Memory) -> Response {
    let (mut head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if !head.status.is_client_error() || head.headers.get(CONTENT_TYPE) == Some(&JSON) {
        return Response::from_parts(head, memory.count_reply(bytes).into());
    }
    let error = match head.status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            Error::new(Code::PathNotFound, "there is no such request; /openapi.json lists them")
        }
        _ => Error::new(Code::Invalid, String::from_utf8_lossy(&bytes)),
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_TYPE);
    (head, Json(error)).into_response()
}
