//! Getting room back. What may be removed is ruled in `retention`, and what a refused write may give
//! up, and in which order, in `reclaimer`.

mod drop_oldest;
mod pass;
mod reclaimer;
mod removal;
mod retention;

pub(crate) use reclaimer::{Purpose, Reclaimer};
