//! The simulated disk. Each row of the table uses only the rows below it.
//!
//! | Files | Job |
//! |---|---|
//! | `simulated_disk`, `tamper` | give tests their controls |
//! | `paths`, `file`, `mapping` | implement the engine's `Disk`, `File` and `Map` traits |
//! | `process`, `spy` | count each call, show it to the test, and fail it if a fault is due |
//! | `machine`, `fault` | hold all the state, behind one lock |
//! | `tree`, `durable_names` | model directories, and what a power cut leaves of them |
//! | `contents`, `image`, `blocks` | model one file's bytes and space, and what a power cut leaves |
//! | `call`, `odds` | name the kinds of call, and draw what survives a power cut |
//!
//! A new method of the engine's traits goes in the second row, and a new kind of failure in `fault`.

mod blocks;
mod call;
mod contents;
mod durable_names;
mod fault;
mod file;
mod image;
mod machine;
mod mapping;
mod odds;
mod paths;
mod process;
mod simulated_disk;
mod spy;
mod tamper;
#[cfg(test)]
mod tests;
mod tree;

pub use call::{Call, NO_DESCRIPTOR};
pub use fault::Fault;
pub use simulated_disk::SimulatedDisk;
