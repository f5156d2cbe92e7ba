//! The ways in which a caller can wait for a send.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Its thread may wait for anything.
    Blocking,
    /// As `Blocking`, and it wants no sync.
    Deferred,
    /// It may wait for anything, but not on its thread.
    Async,
    /// As `Async`, and it is refused where it would wait for room.
    Try,
}

impl Form {
    #[inline]
    pub fn blocks(self) -> bool {
        matches!(self, Self::Blocking | Self::Deferred)
    }
}
