//! Threads, timers, and the bridge between blocking code and futures.

mod blocking;
mod panics;
pub(crate) mod pool;
mod timers;

pub(crate) use blocking::off_thread;
pub(crate) use panics::caught;
pub(crate) use pool::{Job, Pool};
pub(crate) use timers::{FOREVER, Timer, Timers};
