//! Threads, timers and waits, which know nothing of messages.
//!
//! Work that blocks goes to a [`Pool`]. Work that mostly does not goes to a [`BoundedPool`], and
//! calls [`may_block`] before it runs any code of the program's.

mod bounded;
mod panics;
pub(crate) mod pool;
mod timers;
mod wake;

pub(crate) use bounded::{BoundedPool, may_block, may_wait_for_disk, must_yield, off_thread};
pub(crate) use panics::caught;
pub(crate) use pool::{Job, Pool};
pub(crate) use timers::{FOREVER, Timer, Timers, WakeTimer};
pub(crate) use wake::{Event, waker_fn};
