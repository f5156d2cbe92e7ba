//! A running subscription: its scheduler behind a lock, and the fronts that take calls from it.
//!
//! Whatever may give it work (an append, a timer, a worker that sees more than it can take) wakes
//! it, which sends it to the pool. A worker then runs its effects, and takes one call after another
//! until none is left. A program that takes the calls itself is a *taker*, for whom the worker only
//! starts them. Nobody holds a message that they are not running, so a slow call delays no other.
//!
//! | To change | Go to |
//! |---|---|
//! | how calls reach the program | `push`; `pull`, `taker` and `futures` |
//! | what follows a failure | `effects` |
//! | how a handler's sends are committed | `round`, `committing` |
//! | when a subscription stops or ends | `lifecycle`, and `Locked::end_if_stopped` |
//! | what a handle or a dispatcher can do | `instance`, `registry` |
//!
//! A worker holds a permit of the `BoundedPool` until it runs a handler, a hook or a filter. It
//! wakes tasks with its permit, so a waker must not block.
//!
//! Locks are taken in this order: the registry's or `reconfiguring`, a subscription's `StateLock`,
//! and then any one of the others. Only a filter runs under the `StateLock`, and none of the
//! program's code runs under the later locks.

mod active;
mod committing;
mod effects;
mod futures;
mod instance;
mod isolation;
mod lifecycle;
mod lock;
mod mailbox;
mod pull;
mod push;
mod registry;
mod round;
mod standby;
mod state;
mod taker;

pub(crate) use active::Front;
pub use committing::AckError;
pub(crate) use futures::drive;
pub(crate) use instance::Consumer;
pub use lifecycle::RunningCall;
pub(crate) use lifecycle::{Lifecycle, UNSUBSCRIBED};
pub(crate) use registry::{Registry, wait_for_all, wait_for_all_async};
pub(crate) use taker::{Responder, Subscribed, Taker};
