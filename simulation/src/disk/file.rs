//! [`OpenFile`] implements the engine's calls on an open file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferrylog_storage::Result;
use ferrylog_storage::seams::{Access, File, Map, MapShare, MapWriter, SECTOR_BYTES};
use parking_lot::Mutex;

use super::blocks::Rewrites;
use super::call::Call;
use super::durable_names::Inode;
use super::machine::Machine;
use super::mapping::{Mapping, Writer};
use super::process::{Pin, Process};

pub(super) struct OpenFile {
    process: Process,
    inode: Inode,
    path: Mutex<PathBuf>,
    /// Only a reader keeps its descriptor. A real writer may have to reopen its path for any call,
    /// so a simulated writer always does.
    reader: Option<Pin>,
}

impl OpenFile {
    pub fn open(
        process: &Process,
        machine: &mut Machine,
        path: &Path,
        inode: Inode,
        access: Access,
    ) -> Arc<dyn File> {
        let reader = (access == Access::Read).then(|| Pin::new(process, machine, inode));
        Arc::new(Self { process: process.clone(), inode, path: Mutex::new(path.into()), reader })
    }

    fn check(&self, machine: &Machine, needed: Access) -> io::Result<()> {
        match (&self.reader, needed) {
            (Some(_), Access::Read) => Ok(()),
            (Some(_), Access::Write) => Err(ErrorKind::PermissionDenied.into()),
            (None, _) if machine.tree.find(&self.path.lock()).ok() == Some(self.inode) => Ok(()),
            (None, _) => Err(ErrorKind::NotFound.into()),
        }
    }

    fn call<T>(
        &self,
        call: Call,
        action: &'static str,
        needed: Access,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        self.call_or_part(call, action, needed, whole, |_| Ok(()))
    }

    fn call_or_part<T>(
        &self,
        call: Call,
        action: &'static str,
        needed: Access,
        whole: impl FnOnce(&mut Machine) -> io::Result<T>,
        part: impl FnOnce(&mut Machine) -> io::Result<()>,
    ) -> Result<T> {
        let result = self.process.call_or_part(
            call,
            |machine| self.check(machine, needed).and_then(|()| whole(machine)),
            |machine| self.check(machine, needed).and_then(|()| part(machine)),
        );
        result.map_err(|cause| {
            let action = if cause.kind() == ErrorKind::NotFound { "open" } else { action };
            call.error(action, &self.path(), cause)
        })
    }

    fn pin_for_mapping(&self, needed: Access) -> Result<Pin> {
        self.call(Call::Map, "map", needed, |machine| {
            Ok(Pin::new(&self.process, machine, self.inode))
        })
    }
}

impl File for OpenFile {
    fn path(&self) -> PathBuf {
        self.path.lock().clone()
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let renamed = self.process.call(Call::Rename, |machine| {
            let mut path = self.path.lock();
            machine.tree.rename(&path, to).map(|()| *path = to.into())
        });
        renamed.map_err(|cause| Call::Rename.error("rename", &self.path(), cause))
    }

    fn identity(&self) -> Result<u64> {
        self.call(Call::Other, "examine", Access::Read, |_| Ok(self.inode))
    }

    fn size(&self) -> Result<usize> {
        self.call(Call::Other, "measure", Access::Read, |machine| {
            Ok(machine.tree.file(self.inode)?.size())
        })
    }

    fn reserve(&self, size: usize) -> Result<bool> {
        self.call(Call::Reserve, "grow", Access::Write, |machine| {
            match machine.rewrites {
                Rewrites::InPlace => machine.reserve(self.inode, size)?,
                Rewrites::ByCopy => machine.tree.file(self.inode)?.resize(size),
            }
            Ok(machine.rewrites == Rewrites::InPlace)
        })
    }

    fn occupy(&self, size: usize) -> Result<()> {
        self.call(Call::Reserve, "grow", Access::Write, |machine| machine.reserve(self.inode, size))
    }

    fn truncate(&self, size: usize) -> Result<()> {
        self.call(Call::Truncate, "truncate", Access::Write, |machine| {
            machine.tree.file(self.inode).map(|file| file.resize(size))
        })
    }

    fn read(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        self.call(Call::Other, "read", Access::Read, |machine| {
            let file = machine.tree.file(self.inode)?;
            let range = position..position.saturating_add(len);
            let bytes = file.check_readable(range.clone()).map(|()| file.peek(range))?;
            machine.bytes_read += bytes.len() as u64;
            Ok(bytes)
        })
    }

    fn write(&self, position: usize, bytes: &[u8]) -> Result<()> {
        self.call_or_part(
            Call::Write,
            "write",
            Access::Write,
            |machine| machine.write(self.inode, position, bytes),
            |machine| {
                // The kernel copies a page at a time, so it never splits a write within a sector.
                let is_indivisible = position % SECTOR_BYTES + bytes.len() <= SECTOR_BYTES;
                if is_indivisible {
                    let whole_or_none = usize::from(machine.random.bool()) * bytes.len();
                    return machine.write(self.inode, position, &bytes[..whole_or_none]);
                }
                machine.write_prefix(self.inode, position, bytes)
            },
        )
    }

    fn sync(&self) -> Result<()> {
        self.call_or_part(
            Call::Sync,
            "sync",
            Access::Read,
            |machine| machine.tree.file(self.inode).map(|file| file.sync(usize::MAX)),
            |machine| machine.fail_sync(self.inode, usize::MAX),
        )
    }

    fn map(self: Arc<Self>, share: MapShare) -> Result<Arc<dyn Map>> {
        Ok(Arc::new(Mapping::published(self.pin_for_mapping(Access::Read)?, self, share)))
    }

    fn map_for_writing(self: Arc<Self>, share: MapShare) -> Result<Box<dyn MapWriter>> {
        Ok(Box::new(Writer::new(self.pin_for_mapping(Access::Write)?, self, share)))
    }

    fn has_been_cloned(&self) -> bool {
        false
    }

    fn sync_or_defer(&self) -> Result<()> {
        Ok(())
    }

    fn keep_descriptor(&self) -> Result<()> {
        Ok(())
    }

    fn forget_writes(&self) {}
}
