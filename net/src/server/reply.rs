//! Errors as responses, and the memory that replies take.

use axum::http::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;

use crate::service::memory::{Buffer, Share};
use crate::{Code, Error, Result};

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
        | Code::OffsetNotFound
        | Code::TopicNotFound
        | Code::GroupNotFound
        | Code::QueueNotFound
        | Code::MessageNotFound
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

/// Marks a reply that was charged for as it was made.
#[derive(Clone)]
struct Counted;

/// A reply that is refused if there is no room for it.
pub(super) fn json(share: &Share, value: &impl Serialize) -> Result<Response> {
    let mut buffer = Buffer::new(share, usize::MAX);
    match serde_json::to_writer(&mut buffer, value) {
        Ok(()) => Ok(of(JSON, buffer)),
        Err(cause) if cause.is_io() => Err(share.busy()),
        Err(cause) => Err(Error::new(Code::Failed, cause)),
    }
}

pub(super) fn of(content_type: HeaderValue, buffer: Buffer) -> Response {
    ([(CONTENT_TYPE, content_type)], Extension(Counted), buffer.freeze()).into_response()
}

/// Counts the memory of any other reply. Gives axum's own refusals, of a path, a method or a query,
/// the form that all others have.
pub(super) async fn finish(response: Response, share: &Share) -> Response {
    let (mut head, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if !head.status.is_client_error() || head.headers.get(CONTENT_TYPE) == Some(&JSON) {
        let is_counted = head.extensions.remove::<Counted>().is_some();
        let bytes = if is_counted { bytes } else { share.count(bytes) };
        return Response::from_parts(head, bytes.into());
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
