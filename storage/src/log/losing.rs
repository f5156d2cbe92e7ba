//! Recording what a drop or damage has cost a log and its groups.

use std::ops::Range;
use std::sync::Arc;

use super::Log;
use super::losses::{Losses, WHOLE_LOG};
use crate::space::{Need, Tenant};
use crate::{Loss, LossCause, Offset, Result, loss};

impl Log {
    pub fn losses(&self) -> Arc<Losses> {
        self.losses.lock().clone()
    }

    /// Durably changes the record of losses.
    pub fn change_losses(&self, change: impl FnOnce(&mut Losses)) -> Result<()> {
        let mut current = self.losses.lock();
        let mut losses = Losses::clone(&current);
        change(&mut losses);
        if losses != **current {
            self.check_open()?;
            self.context
                .reserve
                .draw(Need::Removal, || losses.save(&*self.context.disk, &self.dir))?;
            *current = Arc::new(losses);
        }
        Ok(())
    }

    /// Records that damaged records are gone for every reader.
    pub fn record_gap(&self, offsets: Range<Offset>) -> Result<()> {
        let (cause, first) = (self.damage_cause(), self.first());
        self.change_losses(|losses| {
            for offsets in losses.gaps(WHOLE_LOG).gaps(&offsets) {
                let messages = offsets.end - offsets.start;
                losses.add(
                    WHOLE_LOG,
                    Loss { queue: self.home.queue, offsets, messages, cause },
                    first,
                );
            }
        })
    }

    pub fn damage_cause(&self) -> LossCause {
        match self.home.tenant {
            Tenant::Messages => LossCause::Damaged,
            Tenant::DeadLetters => LossCause::DamagedDeadLetters,
        }
    }

    /// How many messages it holds.
    pub fn message_count(&self) -> u64 {
        let offsets = self.first()..self.visible_end();
        loss::count(&self.losses().gaps(WHOLE_LOG).gaps(&offsets).collect())
    }
}
