//! Accounting for room: what each topic takes of its cap, and the store of its disk.
//!
//! This layer only counts and refuses. What is given up when room runs out is up to `reclaim`.

mod charges;
mod footprint;
mod quota;
mod reserve;
mod spares;

pub(crate) use charges::Charges;
pub(crate) use footprint::Footprint;
pub(crate) use quota::Quota;
pub use quota::RoomDemand;
pub(crate) use reserve::{Priority, Reserve};
