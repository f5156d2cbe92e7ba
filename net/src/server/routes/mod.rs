//! The paths of the API. Each handler's comment is its entry in the description.

mod consuming;
mod groups;
mod letters;
mod messages;
mod params;
mod space;
mod status;
mod topics;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
use utoipa_axum::router::OpenApiRouter;

use super::guard::{self, Guard};
use super::{Context, HttpOptions, openapi};
use crate::Service;

/// With `is_trusted` the router is for callers who are known to be the store's user, or root.
pub(super) fn router(service: &Service, options: &HttpOptions, is_trusted: bool) -> Router {
    let guard = Arc::new(Guard::new(service.clone(), options.clone(), is_trusted));
    openapi::describe(all())
        .layer(middleware::from_fn_with_state(guard, guard::admit))
        .layer(DefaultBodyLimit::disable())
        .with_state(Context { service: service.clone() })
}

fn all() -> OpenApiRouter<Context> {
    let parts = [
        status::routes(),
        topics::routes(),
        space::routes(),
        messages::routes(),
        consuming::routes(),
        groups::routes(),
        letters::routes(),
    ];
    parts.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::merge)
}
