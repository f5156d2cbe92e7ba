//! The public handles. Each only checks its arguments, and calls the layers below.

mod claim;
mod group;
pub mod internals;
mod progress;
mod queue;
mod reader;
#[cfg(feature = "simulation")]
pub mod seams;
mod snapshots;
mod store;
mod topic;
mod transaction;

pub use claim::GroupClaim;
pub use group::Group;
pub use progress::Progress;
pub use queue::Queue;
pub use reader::Reader;
pub use store::Store;
pub use topic::Topic;
pub use transaction::StoreTransaction;
