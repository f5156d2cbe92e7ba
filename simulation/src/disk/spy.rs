//! Lets a test record system calls, and run its own code before them.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::call::Call;

type Hook = Arc<dyn Fn(Call) -> io::Result<()> + Send + Sync>;
type Action = Box<dyn FnOnce() + Send>;

/// The test's code may block or use the disk, so the spy holds no lock while that code runs.
#[derive(Default)]
pub(super) struct Spy {
    record: Mutex<Option<Vec<Call>>>,
    hook: Mutex<Option<Hook>>,
    /// The action runs once, before the operation with this index or a later one.
    interruption: Mutex<Option<(u64, Action)>>,
}

impl Spy {
    /// Starts an empty record, and returns the previous one.
    pub fn restart_record(&self) -> Option<Vec<Call>> {
        self.record.lock().replace(Vec::new())
    }

    pub fn set_hook(&self, hook: Hook) {
        *self.hook.lock() = Some(hook);
    }

    pub fn interrupt_at(&self, operation: u64, action: Action) {
        *self.interruption.lock() = Some((operation, action));
    }

    pub fn interrupt_if_due(&self, now: u64) {
        let due = self.interruption.lock().take_if(|(operation, _)| *operation <= now);
        due.into_iter().for_each(|(_, action)| action());
    }

    pub fn record(&self, call: Call) {
        self.record.lock().iter_mut().for_each(|calls| calls.push(call));
    }

    /// Records the call, and returns the hook's error if the hook refuses it.
    pub fn before(&self, call: Call) -> io::Result<()> {
        self.record(call);
        let hook = self.hook.lock().clone();
        hook.map_or(Ok(()), |hook| hook(call))
    }
}
