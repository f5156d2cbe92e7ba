//! The lock on a subscription's state.
//!
//! Waking a task, or dropping its waker, can run any code, and that may use the subscription. So
//! both are put off until the lock is released.

use std::mem;
use std::ops::{Deref, DerefMut};

use parking_lot::MutexGuard;

use super::{Consumer, State};

#[derive(Default)]
pub(super) struct Afterwards(Vec<Box<dyn FnOnce() + Send>>);

impl Afterwards {
    pub fn push(&mut self, work: impl FnOnce() + Send + 'static) {
        self.0.push(Box::new(work));
    }
}

pub(super) struct Locked<'a>(MutexGuard<'a, State>);

impl Consumer {
    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(self.state.lock())
    }
}

impl Locked<'_> {
    #[inline(always)]
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let put_off = self.has_put_off().then(|| mem::take(&mut self.afterwards.0));
        MutexGuard::unlocked(&mut self.0, || {
            put_off.into_iter().flatten().for_each(|work| work());
            work()
        })
    }

    /// Lets any thread that waits for the lock have it first.
    pub fn let_others_in(&mut self) {
        self.catch_up();
        MutexGuard::bump(&mut self.0);
    }

    #[inline]
    fn has_put_off(&self) -> bool {
        !self.afterwards.0.is_empty()
    }

    #[inline]
    fn catch_up(&mut self) {
        if self.has_put_off() {
            self.unlocked(|| {});
        }
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.catch_up();
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}
