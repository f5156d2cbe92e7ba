//! The program's own code, other than the handler. None of it may take a worker down.

use std::sync::Arc;

use ferrylog_storage::{Loss, Record};

use crate::runtime::{caught, may_block};
use crate::types::failure::FailedAttempt;

type Code<T, R> = dyn Fn(&T) -> R + Send + Sync;

#[derive(Clone)]
pub(crate) struct Hook<T, R = ()>(Option<Arc<Code<T, R>>>);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Hooks {
    pub filter: Hook<Record, bool>,
    pub on_failure: Hook<FailedAttempt>,
    pub on_dead_letter: Hook<FailedAttempt>,
    pub on_loss: Hook<Loss>,
}

impl<T, R> Hook<T, R> {
    pub fn new(hook: impl Fn(&T) -> R + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(hook)))
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Returns `None` if there is no hook, or it panicked.
    #[inline]
    pub fn run(&self, event: &T) -> Option<R> {
        let hook = self.0.as_ref()?;
        may_block();
        caught(|| hook(event)).map_err(|panic| tracing::error!("a hook {}", panic.reason())).ok()
    }
}

impl<T, R> Default for Hook<T, R> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T, R> PartialEq for Hook<T, R> {
    fn eq(&self, other: &Self) -> bool {
        let address = |hook: &Self| hook.0.as_ref().map(|hook| Arc::as_ptr(hook).cast::<()>());
        address(self) == address(other)
    }
}
