//! Who may take how much room: each topic under its cap, and the store on its disk.

mod quota;
mod reserve;
mod spares;

pub(crate) use quota::{Charge, Footprint, Quota, Tenant};
pub(crate) use reserve::{Need, Reserve};
