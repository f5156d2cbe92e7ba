//! Those who wait for something to change.

use std::task::Waker;

/// Wakers that each fire once. Kept under the lock of what they watch, so no change is missed.
#[derive(Clone, Default)]
pub(crate) struct Watchers(Vec<Waker>);

impl Watchers {
    pub fn add(&mut self, waker: &Waker) {
        if !self.0.iter().any(|known| known.will_wake(waker)) {
            self.0.push(waker.clone());
        }
    }

    pub fn remove(&mut self, waker: &Waker) {
        self.0.retain(|known| !known.will_wake(waker));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Call this on watchers taken out from under their lock: a waker may run any code.
    pub fn wake(self) {
        self.0.into_iter().for_each(Waker::wake);
    }
}
