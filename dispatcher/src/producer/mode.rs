//! The ways in which a caller can wait for a send.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The caller's thread may wait for anything.
    Blocking,
    /// The send blocks, and wants no sync.
    Deferred,
    /// The send may wait for anything, but not on the caller's thread.
    Async,
    /// The send is async, and is refused where it would wait for room.
    Try,
}

impl Mode {
    #[inline]
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocking | Self::Deferred)
    }
}
