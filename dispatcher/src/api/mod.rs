//! The handles that a program holds. They have the documentation, and pass each call down.

mod dispatcher;
mod handle;
mod producer;
mod receiver;
mod transaction;

pub use dispatcher::{Dispatcher, Shutdown};
pub use handle::SubscriptionHandle;
pub use producer::Producer;
pub use receiver::{Lease, LeaseRef, Receiver};
pub use transaction::Transaction;
