//! What all the logs and status indexes of an owned store share.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::commit::Committer;
use crate::fs::{Disk, MapBudget};
use crate::runtime::Pool;
use crate::segment::Prefaulter;
use crate::space::Reserve;
use crate::types::Clock;

pub(crate) struct StoreContext {
    pub disk: Arc<dyn Disk>,
    pub mappings: Arc<MapBudget>,
    pub clock: Arc<dyn Clock>,
    pub random: Mutex<fastrand::Rng>,
    pub pool: Arc<Pool>,
    pub committer: Arc<Committer>,
    pub prefaulter: Prefaulter,
    pub reserve: Arc<Reserve>,
    /// This wakes the thread that removes what is no longer needed.
    pub reclaimer: Waker,
}
