//! Threads and waiting, for this crate and the dispatcher. Nothing here knows what is stored.

mod pool;
mod wait;

pub use pool::{Job, Pool, spawn_thread};
pub(crate) use wait::signal;
pub use wait::{Event, Waiters, block_on, wait_while, waker_fn};
