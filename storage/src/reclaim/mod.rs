//! Getting room back. What may be removed is ruled in `retention`, and what a refused write may give
//! up, and in which order, in `room`.

mod drop_oldest;
mod pass;
mod reclaimer;
mod removal;
mod retention;
mod room;

pub(crate) use reclaimer::Reclaimer;
pub(crate) use room::Purpose;
