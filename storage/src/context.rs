//! What all the logs and indexes of one store share.

use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use crate::Clock;
use crate::disk::{Disk, Map, MapBudget};
use crate::flusher::Flusher;
use crate::parallel::Parallel;
use crate::space::Reserve;

/// A range that an appender will soon write, to be faulted in by another thread.
pub(crate) type Prefault = (Arc<dyn Map>, Range<usize>);

/// Is told how many more bytes of messages have been checked or copied.
pub(crate) type Meter = Arc<dyn Fn(u64) + Send + Sync>;

pub(crate) struct Context {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub random: Mutex<fastrand::Rng>,
    pub read_only: bool,
    pub parallel: Parallel,
    pub flusher: Flusher,
    pub prefaulter: Sender<Prefault>,
    /// Wakes the thread that removes what is no longer needed.
    pub reclaimer: Sender<()>,
    pub mappings: MapBudget,
    pub reserve: Reserve,
    pub meter: Option<Meter>,
}

impl Context {
    /// A context for looking at files without changing them, even while they are being written.
    pub fn read_only(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, parallel: Parallel) -> Self {
        Self {
            reserve: Reserve::none(disk.clone()),
            meter: None,
            disk,
            clock,
            random: Mutex::new(fastrand::Rng::with_seed(0)),
            read_only: true,
            parallel,
            flusher: Flusher::new().0,
            prefaulter: crossbeam_channel::bounded(0).0,
            reclaimer: crossbeam_channel::bounded(0).0,
            // A mapping would raise a signal if the owner, another process, truncated the file.
            mappings: MapBudget::new(0),
        }
    }

    pub fn count_progress(&self, bytes: u64) {
        self.meter.iter().for_each(|meter| meter(bytes));
    }

    pub fn wake_reclaimer(&self) {
        // If the channel is full, it is about to wake anyway.
        let _ = self.reclaimer.try_send(());
    }

    pub fn to_read_only(&self) -> Arc<Self> {
        let context = Self::read_only(self.disk.clone(), self.clock.clone(), self.parallel);
        Arc::new(Self { meter: self.meter.clone(), ..context })
    }
}
