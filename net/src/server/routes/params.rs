//! The parameters that several paths have.

use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfTopic {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    pub topic: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfGroup {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    pub topic: String,
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "billing")]
    pub group: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfQueue {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    pub topic: String,
    #[param(maximum = 4095, example = 0)]
    pub queue: u32,
}
