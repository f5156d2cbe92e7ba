//! A hook before each system call, for this crate's tests to count, hold up or fail them.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Call, SimulatedDisk};

type Hook = Arc<dyn Fn(Call) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Spy {
    calls: Mutex<Vec<Call>>,
    hook: Mutex<Option<Hook>>,
}

impl Spy {
    pub fn note(&self, call: Call) {
        self.calls.lock().push(call);
    }

    /// The hook may block, so no lock is held while it runs.
    pub fn see(&self, call: Call) -> io::Result<()> {
        self.note(call);
        let hook = self.hook.lock().clone();
        hook.map_or(Ok(()), |hook| hook(call))
    }
}

impl SimulatedDisk {
    pub(crate) fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.spy.calls.lock())
    }

    /// An error from the hook acts as [`Fault::Once`](super::Fault::Once) does, except that
    /// [`NO_DESCRIPTOR`](super::NO_DESCRIPTOR) leaves nothing half done.
    pub(crate) fn on_call(&self, hook: impl Fn(Call) -> io::Result<()> + Send + Sync + 'static) {
        *self.spy.hook.lock() = Some(Arc::new(hook));
    }

    /// Fails one call of this kind, after letting `skip` of them through.
    pub(crate) fn fail_once(&self, call: Call, skip: usize, kind: io::ErrorKind) {
        let seen = Mutex::new(0..);
        self.on_call(move |made| {
            if made == call && seen.lock().next() == Some(skip) { Err(kind.into()) } else { Ok(()) }
        });
    }
}
