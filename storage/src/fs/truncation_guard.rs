//! A mapped file whose sync has failed must not be truncated. Records outlive their store and may
//! lie beyond the end that recovery then finds, where reading them would raise a signal.

use parking_lot::Mutex;

/// These are the [identities](super::File::identity) of the guarded files in this process.
static GUARDED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A guard keeps a file from being truncated for as long as it lives.
pub(super) struct TruncationGuard(u64);

impl TruncationGuard {
    pub fn new(identity: u64) -> Self {
        GUARDED.lock().push(identity);
        Self(identity)
    }

    /// `identity` costs a system call, so it is called only if some file is guarded.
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
