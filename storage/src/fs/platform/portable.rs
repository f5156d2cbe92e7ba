//! These stand in for the calls that only Linux has.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::MmapRaw;

use super::Rewrites;

pub const MSYNC_REACHES_THE_MEDIUM: bool = false;

pub fn allocate(_: &File, _: Range<usize>) -> io::Result<bool> {
    Ok(false)
}

pub fn rewrites(_: &File) -> io::Result<Rewrites> {
    Ok(Rewrites::ByCopy)
}

pub fn sync_file_system(_: &File) -> io::Result<()> {
    Ok(())
}

pub fn reports_failed_writes(_: &File) -> bool {
    false
}

pub fn route_to(_: &File) -> Option<PathBuf> {
    None
}

pub fn max_mappings() -> usize {
    1 << 16
}

pub fn address_limit_and_use() -> Option<(usize, usize)> {
    None
}

pub fn settle(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn keep_pages_small(_: &MmapRaw) {}

pub fn disable_read_ahead(_: &File) {}

pub fn load(_: &MmapRaw, _: Range<usize>, _: bool) -> io::Result<()> {
    Ok(())
}

pub fn prefault(_: &MmapRaw, _: Range<usize>) {}
