//! Mapped files whose sync has failed. Records outlive their store, and so may reach beyond the end
//! that recovery then finds in such a file. Cutting it there would have them raise a signal.

use parking_lot::Mutex;

/// Their [identities](super::File::identity), over all stores in this process.
static STRANDED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// Marks a file for as long as this is kept.
pub(super) struct Stranded(u64);

impl Stranded {
    pub fn new(identity: u64) -> Self {
        STRANDED.lock().push(identity);
        Self(identity)
    }

    /// `identity` costs a system call, and is asked only if any file is marked.
    pub fn includes(identity: impl FnOnce() -> Option<u64>) -> bool {
        let marked = STRANDED.lock().clone();
        !marked.is_empty() && identity().is_some_and(|identity| marked.contains(&identity))
    }
}

impl Drop for Stranded {
    fn drop(&mut self) {
        let mut marked = STRANDED.lock();
        if let Some(index) = marked.iter().position(|&identity| identity == self.0) {
            marked.swap_remove(index);
        }
    }
}
