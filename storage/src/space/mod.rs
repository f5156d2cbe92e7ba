//! Who may take how much room: each topic under its cap, and the store on its disk.

mod charge;
mod quota;
mod reserve;
mod spares;

pub(crate) use charge::Charge;
pub(crate) use quota::{Footprint, Quota, Tenant};
pub(crate) use reserve::{Need, Reserve};
