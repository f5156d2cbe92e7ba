//! The way of every call to the machine: it is counted, may be failed, and dies with its process.

use std::io;

use parking_lot::MutexGuard;

use super::call::{Call, NO_DESCRIPTOR, eio};
use super::journal::Inode;
use super::machine::Machine;
use super::{Fault, SimulatedDisk};

#[derive(Clone)]
pub(super) struct Process {
    pub disk: SimulatedDisk,
    generation: u64,
}

impl Process {
    /// A handle of the current process.
    pub fn join(disk: &SimulatedDisk) -> Self {
        let mut machine = disk.machine.lock();
        machine.crashed = false;
        Self { disk: disk.clone(), generation: machine.generation }
    }

    /// Fails if the process is dead.
    pub fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.machine.lock();
        if machine.generation == self.generation { Ok(machine) } else { Err(eio()) }
    }

    /// A system call that a fault prevents altogether.
    pub fn call<T>(
        &self,
        call: Call,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> io::Result<T> {
        self.call_or_part(call, whole, |_| Ok(()))
    }

    /// A system call that does `part` instead when a fault strikes it.
    pub fn call_or_part<T>(
        &self,
        call: Call,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
        part: impl FnOnce(&mut Machine) -> io::Result<()>,
    ) -> io::Result<T> {
        let now = self.disk.operations();
        let due = self.disk.interruption.lock().take_if(|(operation, _)| *operation <= now);
        due.into_iter().for_each(|(_, action)| action());

        #[cfg(test)]
        let refusal = self.machine().map(drop).and_then(|()| self.disk.spy.see(call)).err();
        #[cfg(not(test))]
        let refusal = None;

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

/// Keeps a file and its blocks after its removal. It must not be dropped with the machine locked.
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
