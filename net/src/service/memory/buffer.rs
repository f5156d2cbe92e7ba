//! A body or a reply as it is put together.

use std::io;

use bytes::Bytes;

use super::share::FREE_BYTES;
use super::{Charge, MIB, Share};
use crate::Result;

/// Bytes whose room is charged for before it is allocated.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
    /// It takes no spare room beyond this.
    max_bytes: usize,
}

impl Buffer {
    pub fn new(share: &Share, max_bytes: usize) -> Self {
        Self { bytes: Vec::new(), charge: share.charge(), max_bytes }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, more: &[u8]) -> Result<()> {
        if more.len() > self.bytes.capacity() - self.len() {
            self.grow(self.len() + more.len())?;
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let roomy = (needed + needed.clamp(256, MIB).max(needed / 4)).min(self.max_bytes);
        // Spare room must not cost a small one its exemption.
        let capacity = if needed <= FREE_BYTES { roomy.min(FREE_BYTES) } else { roomy }.max(needed);
        self.charge.set(capacity)?;
        self.bytes.reserve_exact(capacity - self.len());
        Ok(())
    }

    /// The bytes stay charged for until they are dropped.
    pub fn freeze(self) -> Bytes {
        let Self { mut bytes, mut charge, .. } = self;
        if bytes.capacity() > FREE_BYTES {
            bytes.shrink_to_fit();
            // Giving room back cannot fail.
            let _ = charge.set(bytes.capacity());
        }
        charge.attach_to(bytes.into())
    }
}

/// An error means that there is no room.
impl io::Write for Buffer {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.write_all(more).map(|()| more.len())
    }

    #[inline]
    fn write_all(&mut self, more: &[u8]) -> io::Result<()> {
        self.push(more).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
