//! The routes of a producer's first few topics, which can be read without an atomic write. The
//! cache takes two, and they are a tenth of the cost of a small send.
//!
//! A route stays here for the producer's life, so this is only for one whose store never changes.

use std::sync::{Arc, OnceLock};

use super::table::Table;

#[derive(Default)]
pub(crate) struct FirstRoutes([OnceLock<Arc<Table>>; 4]);

impl FirstRoutes {
    #[inline(always)]
    pub fn get(&self, topic: &str) -> Option<&Table> {
        let mut tables = self.0.iter().map_while(OnceLock::get);
        tables.find(|table| *table.topic == *topic && table.is_current()).map(|table| &**table)
    }

    #[inline]
    pub fn offer(&self, table: &Arc<Table>) {
        if let Some(slot) = self.0.iter().find(|slot| slot.get().is_none())
            && table.is_current()
            && self.get(&table.topic).is_none()
        {
            slot.get_or_init(|| table.clone());
        }
    }
}
