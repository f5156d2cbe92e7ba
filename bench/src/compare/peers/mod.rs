//! The peers' side of each workload, each at its fastest setting with a like promise.

pub mod commitlog;
pub mod okaywal;
pub mod raft_engine;
pub mod sqlite;
pub mod yaque;

/// As ferrylog's, and larger than yaque's own default, so that it rolls less.
const SEGMENT_BYTES: usize = 64 << 20;
