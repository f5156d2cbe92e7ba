//! A mapped file whose sync has failed must not be truncated. Records outlive their store, and so
//! may reach beyond the end that recovery then finds in such a file. Reading them after a
//! truncation would raise a signal.

use parking_lot::Mutex;

/// This lists the [identities](super::File::identity) of the guarded files of all stores in this
/// process.
static GUARDED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A guard keeps a file from being truncated for as long as it lives.
pub(super) struct TruncationGuard(u64);

impl TruncationGuard {
    pub fn new(identity: u64) -> Self {
        GUARDED.lock().push(identity);
        Self(identity)
    }

    /// Returns whether a file is guarded. `identity` costs a system call, so it is called only if
    /// some file is.
    pub fn protects(identity: impl FnOnce() -> Option<u64>) -> bool {
        let guarded = GUARDED.lock().clone();
        !guarded.is_empty() && identity().is_some_and(|identity| guarded.contains(&identity))
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        let mut guarded = GUARDED.lock();
        if let Some(index) = guarded.iter().position(|&identity| identity == self.0) {
            guarded.swap_remove(index);
        }
    }
}
