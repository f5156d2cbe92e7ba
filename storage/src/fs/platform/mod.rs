//! This module holds what differs between operating systems. Linux has the fast paths; the others
//! are safe and plain.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(unix)]
mod sharing;
#[cfg(unix)]
mod unix;
#[cfg(unix)]
mod user;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use portable::*;
#[cfg(windows)]
pub(super) use windows::*;
#[cfg(unix)]
pub(super) use {sharing::*, unix::*, user::User};

/// A file system does one of these when a block that a file has is written again.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux is asked"))]
pub(super) enum Rewrites {
    InPlace,
    /// A block that a clone of the file shares is copied first.
    InPlaceUnlessShared,
    /// A rewrite takes a new block, or may do so for all that is known.
    ByCopy,
}
