//! The routes that senders read without a lock.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};

use super::table::RouteTable;

type Tables = BTreeMap<Arc<str>, Arc<RouteTable>>;

/// The route of each topic. Writers must exclude one another.
#[derive(Default)]
pub(crate) struct RouteCache(ArcSwap<Tables>);

impl RouteCache {
    #[inline]
    pub fn load(&self) -> Guard<Arc<Tables>> {
        self.0.load()
    }

    /// Sets each topic's route, or with `None` removes it. Returns the old routes, to be dropped.
    pub fn update(&self, changes: Vec<(Arc<str>, Option<Arc<RouteTable>>)>) -> Arc<Tables> {
        let mut tables = Tables::clone(&self.0.load());
        for (topic, table) in changes {
            if let Some(replaced) = tables.remove(&topic) {
                replaced.retire();
            }
            tables.extend(table.map(|table| (topic, table)));
        }
        self.0.swap(Arc::new(tables))
    }
}

/// The routes of a producer's first few topics, which can be read without an atomic write. Reading
/// the cache takes two, and they are a tenth of the cost of a small send.
///
/// A route stays pinned for the producer's life, so only a producer with one store pins any.
#[derive(Default)]
pub(crate) struct PinnedRoutes([OnceLock<Arc<RouteTable>>; 4]);

impl PinnedRoutes {
    #[inline(always)]
    pub fn get(&self, topic: &str) -> Option<&RouteTable> {
        let mut tables = self.0.iter().map_while(OnceLock::get);
        tables.find(|table| *table.topic == *topic && table.is_current()).map(|table| &**table)
    }

    /// Pins the table if there is a free slot, and gives it back.
    #[inline]
    pub fn offer<'t>(&self, table: &'t Arc<RouteTable>) -> &'t RouteTable {
        if let Some(slot) = self.0.iter().find(|slot| slot.get().is_none())
            && table.is_current()
            && self.get(&table.topic).is_none()
        {
            slot.get_or_init(|| table.clone());
        }
        table
    }
}
