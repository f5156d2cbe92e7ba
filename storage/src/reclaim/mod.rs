//! Getting room back: in the background by the rules of `retention`, and in `room` for a write that
//! has been refused.

mod drop_oldest;
mod evict;
mod pass;
mod reclaimer;
mod removal;
mod retention;
mod room;

pub(crate) use reclaimer::Reclaimer;
pub(crate) use room::Purpose;
