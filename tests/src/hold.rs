//! Keeping a thread inside a call to the simulated disk.

use std::sync::mpsc;
use std::thread;

use ferrylog_simulation::SimulatedDisk;

use crate::Inbox;

/// Stops one system call until this is dropped.
#[derive(Debug)]
pub struct Hold {
    /// Whether the call came from another thread than the test's, which is never stopped.
    reached: Inbox<bool>,
    _release: mpsc::Sender<()>,
}

impl Hold {
    /// The first call after this many more operations.
    pub fn at(disk: &SimulatedDisk, step: u64) -> Self {
        let (reached, (_release, released)) = (Inbox::default(), mpsc::channel());
        let (report, test) = (reached.clone(), thread::current().id());
        disk.interrupt_at(disk.operations() + step, move || {
            let is_elsewhere = thread::current().id() != test;
            report.put(is_elsewhere);
            if is_elsewhere {
                released.recv().unwrap_err();
            }
        });
        Self { reached, _release }
    }

    /// Waits until a thread is stopped there.
    #[track_caller]
    pub fn await_call(&self) {
        assert!(self.reached.take(), "the test's own thread called the disk");
    }
}
