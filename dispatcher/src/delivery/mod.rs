//! What a handler is given: a [`Delivery`] of one message, or a [`Batch`] of them.
//!
//! A delivery reaches its subscription only through the `Control` of its call. To give handlers a
//! new request, add it to [`Owner`].

mod batch;
mod control;
mod destinations;
mod single;

pub use batch::Batch;
pub(crate) use control::{Control, Owner, Scope};
pub(crate) use destinations::Destinations;
pub use single::Delivery;
