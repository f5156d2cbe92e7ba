//! The paths of the API. Each handler's comment is its entry in the description.

mod consuming;
mod groups;
mod letters;
mod messages;
mod status;
mod topics;

use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;

use super::Context;

pub(super) fn all() -> OpenApiRouter<Context> {
    let parts = [
        status::routes(),
        topics::routes(),
        messages::routes(),
        consuming::routes(),
        groups::routes(),
        letters::routes(),
    ];
    parts.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::merge)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OfTopic {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    topic: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OfGroup {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    topic: String,
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "billing")]
    group: String,
}
