//! An image holds a file's bytes as sparse, shared sectors, so that keeping a version copies
//! nothing.

use std::ops::Range;
use std::sync::Arc;

use ferrylog_storage::seams::SECTOR_BYTES;

#[derive(Clone)]
pub(super) struct Sector {
    bytes: [u8; SECTOR_BYTES],
    /// The file had been truncated this often when the sector was written.
    epoch: u64,
}

/// A truncation zeroes the bytes from `size` on, in the sectors that were written before it.
#[derive(Clone, Copy)]
pub(super) struct Truncation {
    pub size: usize,
    /// The truncation began this epoch.
    pub epoch: u64,
}

impl Truncation {
    pub fn apply(self, index: usize, sector: &mut Arc<Sector>) {
        let kept = self.size.saturating_sub(index * SECTOR_BYTES);
        if sector.epoch < self.epoch && kept < SECTOR_BYTES {
            Arc::make_mut(sector).bytes[kept..].fill(0);
        }
    }
}

/// Returns the indices of the units that hold any of `bytes`.
pub(super) fn covering(bytes: Range<usize>, unit_bytes: usize) -> Range<usize> {
    if bytes.is_empty() { 0..0 } else { bytes.start / unit_bytes..bytes.end.div_ceil(unit_bytes) }
}

/// Returns the part of `bytes` that lies in a sector, counted from the sector's start.
fn within(bytes: &Range<usize>, index: usize) -> Range<usize> {
    let start = index * SECTOR_BYTES;
    bytes.start.saturating_sub(start)..(bytes.end - start).min(SECTOR_BYTES)
}

/// A sector that is absent reads as zeros.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub size: usize,
    sectors: Vec<Option<Arc<Sector>>>,
}

impl Image {
    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(range.len());
        for index in covering(range.clone(), SECTOR_BYTES) {
            let sector = self.get(index).map_or(&[0; SECTOR_BYTES], |sector| &sector.bytes);
            bytes.extend_from_slice(&sector[within(&range, index)]);
        }
        bytes
    }

    /// Returns a new version of a sector, with its part of a write of `bytes` to `position`.
    pub fn patched(&self, index: usize, position: usize, bytes: &[u8], epoch: u64) -> Arc<Sector> {
        let old = self.get(index).map_or([0; SECTOR_BYTES], |sector| sector.bytes);
        let mut sector = Sector { bytes: old, epoch };
        let part = within(&(position..position + bytes.len()), index);
        let source = &bytes[index * SECTOR_BYTES + part.start - position..][..part.len()];
        sector.bytes[part].copy_from_slice(source);
        Arc::new(sector)
    }

    pub fn put(&mut self, index: usize, sector: Arc<Sector>) {
        if self.sectors.len() <= index {
            self.sectors.resize(index + 1, None);
        }
        self.sectors[index] = Some(sector);
    }

    pub fn truncate(&mut self, truncation: Truncation) {
        self.size = truncation.size;
        for (index, slot) in self.sectors.iter_mut().enumerate().skip(self.size / SECTOR_BYTES) {
            slot.take_if(|sector| {
                index * SECTOR_BYTES >= self.size && sector.epoch < truncation.epoch
            });
            if let Some(sector) = slot {
                truncation.apply(index, sector);
            }
        }
    }

    pub fn holds(&self, index: usize) -> bool {
        self.get(index).is_some()
    }

    /// Returns the indices of the sectors that the image holds.
    pub fn written(&self) -> impl Iterator<Item = usize> {
        (0..self.sectors.len()).filter(|&index| self.holds(index))
    }

    fn get(&self, index: usize) -> Option<&Sector> {
        self.sectors.get(index)?.as_deref()
    }
}
