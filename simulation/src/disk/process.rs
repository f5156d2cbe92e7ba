//! Every call reaches the machine through a process, which counts it and may fail it. All calls
//! fail once the process is dead.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::call::{Call, NO_DESCRIPTOR, eio};
use super::durable_names::Inode;
use super::fault::Fault;
use super::machine::Machine;
use super::spy::Spy;

#[derive(Clone)]
pub(super) struct Process {
    machine: Arc<Mutex<Machine>>,
    spy: Arc<Spy>,
    generation: u64,
}

impl Process {
    /// Returns a handle of the current process.
    pub fn join(machine: Arc<Mutex<Machine>>, spy: Arc<Spy>) -> Self {
        let generation = {
            let mut machine = machine.lock();
            machine.crashed = false;
            machine.generation
        };
        Self { machine, spy, generation }
    }

    /// Records a system call that only gives advice. It cannot fail, and so is no operation.
    pub fn advise(&self) {
        self.spy.record(Call::Other);
    }

    /// Locks the machine, or fails if the process is dead.
    pub fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        if machine.generation == self.generation { Ok(machine) } else { Err(eio()) }
    }

    /// Makes a system call that a fault prevents altogether.
    pub fn call<T>(
        &self,
        call: Call,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        self.call_or_part(call, whole, |_| Ok(()))
    }

    /// Makes a system call that does `part` instead when a fault strikes it.
    pub fn call_or_part<T>(
        &self,
        call: Call,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
        part: impl FnOnce(&mut Machine) -> io::Result<()>,
    ) -> io::Result<T> {
        let now = self.machine.lock().faults.operations;
        self.spy.interrupt_if_due(now);
        let refusal = self.machine().map(drop).and_then(|()| self.spy.before(call)).err();

        let mut machine = self.machine()?;
        let fault = machine.faults.at_call();
        let Some(cause) = fault.map(|_| eio()).or(refusal) else { return whole(&mut machine) };
        let crashes = fault == Some(Fault::Crash);
        // A sync that the process did not live to make has not failed: its sectors stay dirty.
        let never_began = cause.kind() == NO_DESCRIPTOR || (crashes && call == Call::Sync);
        if !never_began {
            let _already_failing = part(&mut machine);
        }
        if crashes {
            machine.crash();
        }
        Err(cause)
    }
}

/// A pin keeps a file and its blocks after its removal. It must not be dropped with the machine
/// locked.
pub(super) struct Pin {
    pub process: Process,
    pub inode: Inode,
}

impl Pin {
    pub fn new(process: &Process, machine: &mut Machine, inode: Inode) -> Self {
        *machine.tree.pins.entry(inode).or_default() += 1;
        Self { process: process.clone(), inode }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.process.machine()
            && let Some(count @ 2..) = machine.tree.pins.remove(&self.inode)
        {
            machine.tree.pins.insert(self.inode, count - 1);
        }
    }
}
