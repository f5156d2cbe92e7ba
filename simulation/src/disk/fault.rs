//! This module counts operations, and picks the ones that fail.

/// A fault is what goes wrong at an operation.
///
/// A write that fails may have written any prefix, unless it lies within one sector, and the
/// removal of a tree may have removed any part. A file sync
/// that fails does as on Linux: any of the dirty sectors reach the disk and all count as clean, so
/// the others are lost at the next power cut unless they are written again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The operation fails with `EIO`. A mapped store cannot, and passes the fault on to the next
    /// operation.
    Once,
    /// The operation fails as with `Once`, and so does every later one until the process dies.
    ForGood,
    /// The process is killed. A write, a mapped store or the removal of a tree happens in part, and
    /// anything else not at all.
    Crash,
}

#[derive(Clone, Default)]
pub(super) struct Faults {
    pub operations: u64,
    pub armed: Option<(u64, Fault)>,
    broken: bool,
}

impl Faults {
    /// Counts a system call, and says what strikes it.
    pub fn at_call(&mut self) -> Option<Fault> {
        let fault = self.count(|_| true);
        self.broken |= fault == Some(Fault::ForGood);
        fault.or(self.broken.then_some(Fault::ForGood))
    }

    /// Counts a mapped store, and says whether the process dies in it.
    pub fn at_store(&mut self) -> bool {
        self.count(|fault| fault == Fault::Crash).is_some()
    }

    pub fn disarm(&mut self) {
        (self.armed, self.broken) = (None, false);
    }

    fn count(&mut self, applies: impl Fn(Fault) -> bool) -> Option<Fault> {
        let index = self.operations;
        self.operations += 1;
        self.armed.take_if(|(due, fault)| *due <= index && applies(*fault)).map(|(_, fault)| fault)
    }
}
