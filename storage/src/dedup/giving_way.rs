//! The few cases in which ids that still count are given up for room.
//!
//! Forgetting an id can store a duplicate, so as a rule a send is refused until ids expire. Those of
//! an endless window never do, and a topic that drops never refuses.

use std::sync::Arc;

use super::filter::DedupFilter;
use crate::space::Footprint;
use crate::types::{ENDLESS_DEDUP_IDS, Timestamp};

/// Gives up the oldest ids of a topic if they must give way to an append, which the cap has refused
/// with this footprint, or else the disk. Returns whether any went.
pub(crate) fn give_up_ids(filters: &[Arc<DedupFilter>], at_cap: Option<Footprint>) -> bool {
    let Some(quota) = filters.first().map(|filter| &filter.quota) else { return false };
    // Another program may be what fills the disk, so a window keeps its usual size there.
    let (must_give_way, least_kept) = match at_cap {
        Some(footprint) => (quota.ids_crowd_out(footprint), 0),
        None => (quota.endless_ids_outweigh_messages(), ENDLESS_DEDUP_IDS as u64),
    };
    let candidates = filters.iter().filter(|_| must_give_way);
    let oldest = candidates.filter_map(|it| Some((it.oldest_table(least_kept)?, it)));
    oldest.min_by_key(|(age, _)| *age).is_some_and(|(_, filter)| filter.give_up_oldest_table())
}

impl DedupFilter {
    /// The newest stamp in the oldest table, if at least this many ids follow that.
    fn oldest_table(&self, least_kept: u64) -> Option<Timestamp> {
        let window = self.window.lock();
        let head = &window.tables.all().first()?.table.head;
        let later = window.tables.ids() - head.ids + window.recent.len() as u64;
        (later >= least_kept).then_some(head.newest)
    }

    fn give_up_oldest_table(&self) -> bool {
        let (writer, mut window) = (self.writer.lock(), self.window.lock());
        let oldest = window.tables.all().first().map(|oldest| oldest.table.head.clone());
        let Some(head) = oldest.filter(|_| self.log.check_open().is_ok()) else { return false };
        tracing::warn!(
            topic = &*self.log.name.topic,
            queue = self.log.queue.0,
            ids = head.ids,
            "giving up the oldest dedup ids for lack of room, so their repeats will be stored"
        );
        writer.remove(window.tables.take(|listed| *listed.offsets() == head.offsets));
        self.update_charge(window);
        true
    }
}
