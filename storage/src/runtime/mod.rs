//! Threads, and waiting. Nothing here knows what is stored.

mod pool;
mod wait;

pub(crate) use pool::Pool;
pub use pool::spawn_thread;
pub(crate) use wait::signal;
pub use wait::{WaitQueue, Waiters, block_on, wait_while};
