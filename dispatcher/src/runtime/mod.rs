//! Threads and timers, which know nothing of messages. The pool and the waits are the storage's.
//!
//! Work that blocks goes to a [`Pool`]. Work that mostly does not goes to a [`BoundedPool`], and
//! calls [`may_block`] before it runs any code of the program's.

mod bounded;
mod panics;
mod timers;

pub(crate) use ferrylog_storage::internals::{Event, Job, Pool, spawn_thread, waker_fn};

pub(crate) use bounded::{BoundedPool, may_block, may_wait_for_disk, must_yield, off_thread};
pub(crate) use panics::caught;
pub(crate) use timers::{FOREVER, Timers, WakeTimer};
