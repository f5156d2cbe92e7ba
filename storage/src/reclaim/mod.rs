//! Getting room back. What may be removed is ruled in `retention`, and what a refused write may give
//! up, and in which order, in `room`.

mod dropping;
mod pass;
mod readers;
mod reclaimer;
mod removal;
mod retention;
mod rewriting;
mod room;

pub(crate) use dropping::truncate;
pub(crate) use pass::{compact, rewrite_whole};
pub(crate) use reclaimer::Reclaimer;
pub(crate) use room::Purpose;
