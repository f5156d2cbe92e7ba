//! What all the logs and indexes of one store share.

use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use crate::Clock;
use crate::disk::{Disk, Map};
use crate::flusher::Flusher;
use crate::log::Content;
use crate::recent::Recent;

/// A range that an appender will soon write, to be faulted in by another thread.
pub(crate) type Prefault = (Arc<dyn Map>, Range<usize>);

pub(crate) struct Context {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub random: Mutex<fastrand::Rng>,
    pub read_only: bool,
    pub flusher: Flusher,
    pub prefaulter: Sender<Prefault>,
    /// Segments that stay mapped although nobody is reading or writing them.
    pub idle_segments: Recent<Content>,
}

impl Context {
    /// Enough that seeking about a backlog rarely maps a segment twice.
    const MAX_IDLE_SEGMENTS: usize = 64;

    /// A context for looking at files without changing them, even while they are being written.
    pub fn read_only(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Self {
        Self {
            disk,
            clock,
            random: Mutex::new(fastrand::Rng::with_seed(0)),
            read_only: true,
            flusher: Flusher::new().0,
            prefaulter: crossbeam_channel::bounded(0).0,
            idle_segments: Recent::new(Self::MAX_IDLE_SEGMENTS),
        }
    }

    pub fn to_read_only(&self) -> Arc<Self> {
        Arc::new(Self::read_only(self.disk.clone(), self.clock.clone()))
    }
}
