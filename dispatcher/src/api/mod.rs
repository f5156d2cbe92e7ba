//! The handles that a program holds. They have the documentation, and pass each call down.

mod dispatcher;
mod handle;
mod receiver;

pub use dispatcher::{Dispatcher, Shutdown};
pub use handle::SubscriptionHandle;
pub use receiver::{Lease, LeaseRef, Receiver};
